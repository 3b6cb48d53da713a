"""Rows of text in columns, for the reports of `run`, which must not import torch."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    formats = [f'{side}{width}' for side, width in zip(sides, widths)]
    return '\n'.join('  '.join(map(format, row, formats)).rstrip() for row in rows)
