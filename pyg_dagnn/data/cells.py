"""Numbers from a table's cells, with either decimal mark."""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from pyg_dagnn.data.table import Chunk, Table

_NUMBER = re.compile(r'[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?', re.IGNORECASE)
_LARGEST = np.finfo(np.float32).max


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def numbers(
    table: Table, chunk: Chunk, columns: Sequence[int], advice: str = ''
) -> np.ndarray:
    """The columns in float64, or an error at the first cell that is not a number."""
    cells = chunk.cells[:, columns]

    def fail(at: int, problem: str) -> NoReturn:
        row, column = divmod(at, len(columns))
        table.fail(problem, chunk.lines[row], columns[column])

    text = '\n'.join(cells.ravel())
    if table.decimal is None:
        table.decimal, doubt = _decimal_mark(text, table.sep)
        if doubt is not None:
            at = text.count('\n', 0, doubt)
            fail(
                at, f'{cells.flat[at]!r} is ambiguous. Pass --decimal . or --decimal ,'
            )

    mark = table.decimal or '.'
    other = ',' if mark == '.' else '.'
    if table.dialect.decimal:  # only then may the other mark group thousands
        text = re.sub(rf'(?<=\d)\{other}(?=\d{{3}}(?!\d))', '', text)
    if other in text:
        at = text.count('\n', 0, text.index(other))
        if is_number(cell := cells.flat[at].strip()):
            fail(at, f'{cell!r} does not fit the mark {mark!r}. Pass --decimal.')
    texts = (
        text.replace(mark, '.')
        .replace('\N{MINUS SIGN}', '-')
        .replace('_', '?')
        .split('\n')
    )
    try:
        values = np.array(texts, np.float64)
    except ValueError:
        values = np.array([_float(cell) for cell in texts])
    for at in np.flatnonzero(~(np.abs(values) <= _LARGEST))[:1]:
        cell = cells.flat[at].strip()
        found = f'{cell!r} is not a finite number' if cell else 'the cell is empty'
        fail(at, f'{found}.{advice}')
    return values.reshape(cells.shape)


def _decimal_mark(text: str, sep: str) -> tuple[str | None, int | None]:
    """The mark that the numbers show, and the place of one that could be either."""
    usual = ',' if sep == ';' else '.'
    marked = {
        m: re.search(rf'(?m)^[ +-]*\d*\{m}\d+([eE][-+]?\d+)? *$', text)
        for m in '.,'
        if m in text
    }
    if marked.get(usual):
        return usual, None
    other = '.' if usual == ',' else ','
    if not (first := marked.get(other)):
        return None, None
    grouped = rf'(?m)^[ +-]*[1-9]\d{{0,2}}\{other}\d{{3}} *$'  # 1,234: or a thousand?
    return other, None if other in re.sub(grouped, '', text) else first.start()


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
