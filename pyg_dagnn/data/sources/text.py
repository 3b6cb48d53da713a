"""Delimited text, as people save it, on its way to a table."""

import io
import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from pyg_dagnn.data.cells import where
from pyg_dagnn.data.messages import option, short
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources.parsing import MAX_LINE, BadLine, parse, split
from pyg_dagnn.data.sources.rows import (
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    SAMPLE_ROWS,
    Row,
    Rows,
    usual_width,
)
from pyg_dagnn.data.table import Table

BLOCK = 16 << 20  # bytes parsed at once
SEPARATORS = ('\t', ';', ',', ' ')  # a comma or a space may be part of a cell
_DIGITS = re.compile(r'[\t;, ]-?\d+([.,]\d+)?[\t;,]')  # a number among other cells
_DECIMAL_COMMA = re.compile(r'[-+]?\d+,\d+([eE][-+]?\d+)?')
_EMPTY = ' \t\n\r\f,;"'  # a row of nothing but these has no cells
_LIKE_AN_ID = re.compile(r' *[#%]\w')
_OPENS_A_CELL = re.compile(r'(^|[\t;,])"([^"]|"")*$')
_CLOSES_A_CELL = re.compile(r'([^"]|"")*"[\t;,\n]')


def decode(name: str, content: bytes, reading: Reading) -> bytes:
    """As UTF-8 without a BOM, in lines that all end in a line feed."""
    encodings = [reading.encoding or 'utf-8']
    if reading.encoding is None and reading.trained and reading.trained.encoding:
        encodings.append(reading.trained.encoding)  # second, as it may fit any bytes
    for encoding in encodings:
        with suppress(UnicodeError):
            text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
            if '\0' not in text:
                break
    else:
        raise ValueError(
            f'{name}: not {encoding} text. Name its encoding with '
            f'{option("encoding")}, such as cp1252 or utf-16, or save it as CSV.'
        )
    content = text.lstrip('\ufeff').encode()
    return content if content.endswith(b'\n') else content + b'\n'


class Text(Rows):
    """Only delimited text has a dialect: a separator, comments and quotes."""

    unit = 'line'

    def __init__(self, name: str, content: bytes, reading: Reading) -> None:
        self.name = name
        self.reading = reading
        lines, numbers = self._lines(content)
        self.comments = {}
        self._marked: dict[int, str] = {}  # the comments that may be rows, by line
        used = np.ones(len(lines), bool)
        for n in self._perhaps_unused(lines):
            line = lines[n].as_py()
            if self._is_comment(line):
                remark = line.strip().lstrip(reading.comment_marks).strip()
                self.comments[int(numbers[n])] = remark
                if reading.comments is None and _LIKE_AN_ID.match(line):
                    self._marked[int(numbers[n])] = line
            used[n] = False
        self.lines = lines if used.all() else lines.filter(pa.array(used))
        self.texts = self.lines[:SAMPLE_ROWS].to_pylist()
        trained = reading.trained and reading.trained.sep
        choices = (trained, *SEPARATORS) if trained else SEPARATORS
        self.sep = reading.sep or max(choices, key=lambda sep: _fit(self.texts, sep))
        super().__init__(name, numbers[used], split(self.texts, self.sep))
        is_too_wide = (
            t.count(sep) >= MAX_COLUMNS for t in self.texts for sep in choices
        )
        if self.width < 2 and any(is_too_wide):
            self.fail(f'over the limit of {MAX_COLUMNS:,} columns.')

    def table(self, start: int, header: Row | None) -> Table:
        if self.width < 2 and start < len(self):
            self.fail(f'only one column. Name the separator with {option("sep")}.')
        table = super().table(start, header)
        self._ask_of_rows_like_comments(start, table.width, header)
        table.usual_decimal = ',' if self.sep == ';' else '.'
        if self.reading.sep is None:
            table.doubt = _doubt(self.texts, self.sep)
        return table

    def recurs(self, n: int, cells: Row) -> bool:
        names = '|'.join(re.escape(cell) for cell in cells[:20] if cell)
        edge = rf'\s*"?\s*(^|$|{re.escape(self.sep)})\s*"?\s*'
        found = pc.match_substring_regex(self.lines[n + 1 :], f'{edge}({names}){edge}')
        return bool(names and pc.any(found).as_py())

    def repeats(self, n: int) -> bool:
        return bool(pc.any(pc.equal(self.lines[n + 1 :], self.lines[n])).as_py())

    def lacks_first_name(self, n: int) -> bool:
        """R's `write.table` quotes its header and its row names."""
        row, below = self.sample[n], self.sample[n + 1 :]
        quoted = self.sep.join(f'"{cell}"' for cell in row) == self.texts[n].strip()
        longer = bool(below) and all(len(other) == len(row) + 1 for other in below)
        return quoted and longer and all(text[0] == '"' for text in self.texts[n:])

    def remarks_above(self, n: int) -> list[Row]:
        above = [text for line, text in self.comments.items() if line < self.numbers[n]]
        nearest = above[: -MAX_TITLE_ROWS - 1 : -1]
        # NumPy writes the header that it is given, whatever separates the cells.
        seps = [self.sep] if self.sep != ' ' else [',', ' ']
        return [row for rows in zip(*(split(nearest, s) for s in seps)) for row in rows]

    def _ask_of_rows_like_comments(
        self, start: int, width: int, header: Row | None
    ) -> None:
        """`#ai,bo` fits a table of two columns, and so may be an edge."""
        # Any two words fit where spaces separate, and so does a header above the rows.
        top = self.numbers[start - (start > 0 and header is not None)]
        if not (texts := [*self._marked.values()]):
            return
        for line, text, row in zip(self._marked, texts, split(texts, self.sep)):
            fits = 1 < len(row) <= width and (
                len(row) == width or text.count(self.sep) == width - 1
            )
            is_among_rows = line > top and self.sep != ' '
            if fits and (is_among_rows or self.recurs(start - 1, row[1:])):
                self.fail(
                    f'is {short(text.strip())!r} a row or a comment? Pass '
                    f'{option("comments", "")} or {option("comments", "#%")}.',
                    line,
                )

    def _is_comment(self, line: str) -> bool:
        return line.lstrip(' ').startswith(tuple(self.reading.comment_marks))

    def _perhaps_unused(self, lines: pa.Array) -> np.ndarray:
        """The comments and the empty rows. A line's first byte rules out most."""
        marks = self.reading.comment_marks
        _, offsets, content = lines.buffers()
        starts = np.frombuffer(offsets, np.int64)[:-1]
        first = np.frombuffer(content, np.uint8)[starts]
        suspects = np.flatnonzero(np.isin(first, list((marks + _EMPTY).encode())))
        pattern = f'^[{_EMPTY}]*$'
        if marks:
            pattern += f'|^ *[{re.escape(marks)}]'
        return suspects[where(pc.match_substring_regex(lines.take(suspects), pattern))]

    def _lines(self, content: bytes) -> tuple[pa.Array, np.ndarray]:
        """Lines with their numbers. One goes on while a quoted cell is open."""
        ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord('\n'))
        starts = np.concatenate([[0], ends + 1], dtype=np.int64)
        for n in np.flatnonzero(np.diff(starts) > MAX_LINE)[:1].tolist():
            limit = f'{MAX_LINE >> 20} MiB and {MAX_COLUMNS:,} columns'
            self.fail(f'a line may hold {limit} at most.', n + 1)
        lines = _lines_at(starts, content)
        if b'"' not in content:
            return lines, np.arange(1, len(starts))

        begins = np.ones(len(starts), bool)
        odd = iter(np.flatnonzero(np.asarray(pc.count_substring(lines, '"')) % 2))
        for n in odd:
            line = lines[n].as_py()
            if _OPENS_A_CELL.search(line) and not self._is_comment(line):
                end = next(odd, n)
                if end == n or not _CLOSES_A_CELL.match(lines[end].as_py()):
                    self.fail('a quotation mark is not closed.', n + 1)
                begins[n + 1 : end + 1] = False
        return _lines_at(starts[begins], content), np.flatnonzero(begins[:-1]) + 1

    def _cells(self, start: int, width: int) -> pd.DataFrame:
        step = max(BLOCK // max(map(len, self.texts)), 1)
        blocks = range(start, len(self), step)
        bar = tqdm(blocks, 'Reading', disable=None, leave=False, delay=1)
        parts = [self._parse(at, step, width) for at in bar]
        return pa.concat_tables(parts).to_pandas(types_mapper=pd.ArrowDtype)

    def _parse(self, start: int, count: int, width: int) -> pa.Table:
        try:
            return parse(self.lines[start : start + count], self.sep, width)
        except BadLine as bad:
            problem = 'its quotation marks do not enclose whole cells'
            if bad.cells:
                problem = f'{bad.cells} cells, but the table has {width} columns'
            self.fail(
                f'{problem}. Quote cells that hold the separator, or name it with '
                f'{option("sep")}.',
                self.numbers[start + bad.row],
            )


def _lines_at(starts: np.ndarray, content: bytes) -> pa.Array:
    buffers = map(pa.py_buffer, (starts, content))
    return pa.LargeStringArray.from_buffers(len(starts) - 1, *buffers)


def _fit(texts: list[str], sep: str) -> float:
    """The share of rows that a separator divides alike, leaving out likely titles."""
    if not texts:
        return 0.0
    rows = split(texts, sep)
    top = min(len(texts) // 2, MAX_TITLE_ROWS)
    usual = usual_width(rows[top:])
    ((marks, _),) = Counter(text.count(sep) for text in texts[top:]).most_common(1)
    fits = []
    for n, (row, text) in enumerate(zip(rows, texts)):
        if n < top and not _DIGITS.search(text):
            continue
        # Blank last cells shorten a row, but mostly keep their separators.
        shortened = n >= top and len(row) == usual - 1
        alike = text.count(sep) == marks or len(row) == usual or shortened
        fits.append(len(row) > 1 and alike)
    return sum(fits) / len(fits)


def _doubt(texts: list[str], sep: str) -> str:
    """Name another separator that divides the rows as well, decimals aside."""
    for other in ',;'.replace(sep, '') if sep != ' ' else '':
        if _fit(texts, other) >= _fit(texts, sep) and any(
            other in cell and not _DECIMAL_COMMA.fullmatch(cell)
            for row in split(texts, sep)
            for cell in row
        ):
            return f' Cells were split at {sep!r}; for {other!r}, pass {option("sep")}.'
    return ''
