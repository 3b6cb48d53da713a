"""Lines of text to cells. pyarrow parses them, once they are regular enough for it."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyg_dagnn.data.sources.rows import MAX_COLUMNS, Row, trimmed

MAX_LINE = 4 << 20  # bytes
_MARK = '\x1f'  # ASCII's own separator, which starts each cell of a tidy line
_QUOTED = r'"(?:[^"]|"")*"'
_WHOLE = rf'^(?:{_MARK}(?:(?:{_QUOTED}|[^"{_MARK}\n])[^{_MARK}\n]*)?)*$'
_EMPTY_AT_THE_END = rf'(?:{_MARK}(?:"\s*")?\s*)+$'


class BadLine(ValueError):
    """A line has too many cells, or none if its quotes do not fit the separator."""

    def __init__(self, row: int, cells: int) -> None:
        self.row = row
        self.cells = cells


def parse(lines: pa.Array, sep: str, width: int) -> pa.Table:
    """`width` columns of text. Short rows end in blanks."""
    block = _joined(lines)
    if sep.isascii() and not _is_padded(block, sep):
        with suppress(pa.ArrowInvalid):
            table = _read_csv(block, sep, width)
            if len(table) == len(lines):
                return table
    lines, counts = _tidy(lines, sep)
    for row in np.flatnonzero((counts > width) | (counts < 0))[:1]:
        raise BadLine(int(row), max(int(counts[row]), 0))
    return _read_tidy(lines, counts, width)


def split(texts: list[str], sep: str) -> list[Row]:
    """For a look at a few lines. One that the separator does not fit stays whole."""
    lines, counts = _tidy(pa.array(texts, pa.large_string()), sep)
    rows = [[text] for text in texts]
    fitting = np.flatnonzero((counts >= 0) & (counts <= MAX_COLUMNS))
    if len(fitting):
        counts = counts[fitting]
        table = _read_tidy(lines.take(fitting), counts, max(counts.max(), 1))
        for n, row in zip(fitting, zip(*(cells.to_pylist() for cells in table))):
            rows[n] = trimmed(list(row))
    return rows


def _tidy(lines: pa.Array, sep: str) -> tuple[pa.Array, np.ndarray]:
    """Without padding, and with a mark ahead of each cell. Broken lines count -1."""
    gap = r'[ \t]+' if sep == ' ' else re.escape(sep) + ' *'
    lines = pc.utf8_replace_slice(pc.utf8_rtrim(lines, '\n'), 0, 0, sep)
    lines = pc.replace_substring_regex(lines, f'{gap}({_QUOTED})?', _MARK + r'\1')
    lines = pc.replace_substring_regex(lines, _EMPTY_AT_THE_END, '')
    is_whole = np.asarray(pc.match_substring_regex(lines, _WHOLE))
    return lines, np.where(is_whole, np.asarray(pc.count_substring(lines, _MARK)), -1)


def _read_tidy(lines: pa.Array, counts: np.ndarray, width: int) -> pa.Table:
    mark, end, nothing = (pa.scalar(text, lines.type) for text in (_MARK, '\n', ''))
    blanks = pc.binary_repeat(mark, pa.array(width - counts))
    block = _joined(pc.binary_join_element_wise(lines, blanks, end, nothing))
    table = _read_csv(block, _MARK, width + 1).remove_column(0)
    return table.rename_columns([str(n) for n in range(width)])


def _read_csv(block: bytes, sep: str, width: int) -> pa.Table:
    names = [str(n) for n in range(width)]
    return pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE),
        pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values=b'"' in block),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string())
        ),
    )


def _joined(lines: pa.Array) -> bytes:
    _, offsets, content = lines.buffers()
    offsets = np.frombuffer(offsets, np.int64)[lines.offset :]
    return content[offsets[0] : offsets[len(lines)]].to_pybytes()


def _is_padded(block: bytes, sep: str) -> bool:
    pads = (b'\n ', b'  ', b'\t') if sep == ' ' else (b' "',)
    # A search for one byte is many times as fast, and mostly settles it.
    return block[:1] == b' ' or any(pad[-1:] in block and pad in block for pad in pads)
