"""Rows of cells, from text or from a sheet, before their header is known."""

from collections import Counter
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from pyg_dagnn.data.table import Table

Row = list[str]
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
MAX_COLUMNS = 100_000


class Rows:
    """Neither empty rows nor comments are among them.

    `numbers` are their lines in the file. `sample` has the first rows as trimmed text,
    less the empty cells at the end, which serves only to find the header.
    """

    unit = 'row'
    sep = ','
    comments: dict[int, str] = {}  # by line

    def __init__(self, name: str, numbers: np.ndarray, sample: list[Row]) -> None:
        self.name = name
        self.numbers = numbers
        self.sample = sample
        self.width = usual_width(sample)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def top(self) -> list[tuple[int, Row]]:
        """The rows that could be the header, with their places."""
        rows = enumerate(self.sample[: MAX_TITLE_ROWS + 1])
        return [(n, row) for n, row in rows if len(row) > 1]

    def table(self, start: int, header: Row | None) -> Table:
        """The rows from `start` on. The caller has found the header."""
        if start >= len(self):
            self.fail('a header but no rows.' if header else 'no rows.')
        body = self.sample[start:]
        width = max(len(header or body[0]), len(body[0]), usual_width(body))
        if width > MAX_COLUMNS:
            self.fail(f'over the limit of {MAX_COLUMNS:,} columns.')
        frame = self._cells(start, width).set_axis(self.numbers[start:])
        names = header and (header + [''] * frame.shape[1])[: frame.shape[1]]
        table = Table(self.name, frame, names, self.unit)
        file = Path(self.name).name
        for line, row in zip(self.numbers[:start], self.sample):
            if row is not header:
                table.warnings.append(f'skipped line {line} of {file} as a title')
        if self.comments:
            table.notes.append(
                f'skipped {len(self.comments):,} comment lines of {file}'
            )
        return table

    def recurs(self, n: int, cells: Row) -> bool:
        """Whether a row after row n holds one of these cells."""
        raise NotImplementedError

    def repeats(self, n: int) -> bool:
        """Whether a later row equals row n."""
        raise NotImplementedError

    def lacks_first_name(self, n: int) -> bool:
        """Whether row n is a header that has no name for the row names below it."""
        return False

    def remarks_above(self, n: int) -> list[Row]:
        """The cells of the comments above row n, nearest first. One may be a header."""
        return []

    def fail(self, problem: str, line: int | np.integer | None = None) -> NoReturn:
        place = f', {self.unit} {line}' if line else ''
        raise ValueError(f'{self.name}{place}: {problem}')

    def _cells(self, start: int, width: int) -> pd.DataFrame:
        raise NotImplementedError


def usual_width(rows: list[Row]) -> int:
    """The widest common length: a blank last cell makes a row look shorter."""
    counts = Counter(map(len, reversed(rows)))
    usual = max(counts, key=counts.__getitem__, default=0)
    return usual + 1 if counts[usual + 1] > 1 else usual


def trimmed(cells: Row) -> Row:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
