"""Delimited text, as people save it, on its way to a table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from tqdm import tqdm

from pyg_dagnn.data.cells import where
from pyg_dagnn.data.messages import option
from pyg_dagnn.data.table import Table

MAX_COLUMNS = 100_000
MAX_LINE = 4 << 20  # bytes
BLOCK = 16 << 20  # bytes parsed at once
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
SEPARATORS = ('\t', ';', ',', ' ')  # a comma or a space may be part of a cell
_DIGITS = re.compile(r'[\t;, ]-?\d+([.,]\d+)?[\t;,]')  # a number among other cells
_DECIMAL_COMMA = re.compile(r'[-+]?\d+,\d+([eE][-+]?\d+)?')


@dataclass(frozen=True)
class Dialect:
    """How files are written. None means to tell from the file."""

    sep: str | None = None
    decimal: str | None = None
    comments: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.sep is not None and len(self.sep) != 1:
            raise ValueError(f'The separator must be one character, got {self.sep!r}.')
        if self.decimal not in (None, '.', ','):
            raise ValueError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
        try:
            ''.encode(self.encoding or 'utf-8')
        except LookupError:
            raise ValueError(f'Unknown encoding {self.encoding!r}.') from None


class Text:
    """A file's rows, less comments and empty ones, and a sample of them in cells."""

    def __init__(self, name: str, content: bytes, dialect: Dialect) -> None:
        self.name, self.dialect = name, dialect
        marks = '#%' if dialect.comments is None else dialect.comments
        comment = f'^ *[{re.escape(marks)}]' if marks else r'^\z'
        lines, numbers = self._lines(content, comment)
        unused = where(pc.match_substring_regex(lines, rf'{comment}|^[\s,;"]*$'))
        self.comments = {
            n: line.strip().lstrip(marks).strip()
            for n, line in zip(numbers[unused].tolist(), lines.take(unused).to_pylist())
            if re.match(comment, line)
        }
        used = np.ones(len(lines), bool)
        used[unused] = False
        self.rows = lines.filter(pa.array(used)) if len(unused) else lines
        self.numbers, self.texts = numbers[used], self.rows[:SAMPLE_ROWS].to_pylist()
        self.sep = dialect.sep or max(SEPARATORS, key=lambda s: _fit(self.texts, s))
        self.sample = [self.split(text) for text in self.texts]
        self.width = _usual_width(self.sample)
        self.top = [
            (n, row)
            for n, row in enumerate(self.sample[: MAX_TITLE_ROWS + 1])
            if len(row) > 1
        ]

    def split(self, text: str) -> list[str]:
        return _split(text, self.sep)

    def fail(self, problem: str, line: Any = None) -> NoReturn:
        raise ValueError(f'{self.name}{f", line {line}" if line else ""}: {problem}')

    def table(self, start: int, header: list[str] | None) -> Table:
        """The rows from `start` on. The caller has found the header."""
        if start >= len(self.rows):
            self.fail('a header but no rows.' if header else 'no rows.')
        body = self.sample[start:]
        width = max(len(header or body[0]), len(body[0]), _usual_width(body))
        if self.width < 2:
            self.fail(f'only one column. Name the separator with {option("sep")}.')
        if width > MAX_COLUMNS:
            self.fail(f'over the limit of {MAX_COLUMNS:,} columns.')
        step = max(BLOCK // max(map(len, self.texts)), 1)
        blocks = range(start, len(self.rows), step)
        parts = [
            self._parse(at, step, width)
            for at in tqdm(blocks, 'Reading', disable=None, leave=False, delay=1)
        ]
        frame = pa.concat_tables(parts).to_pandas(types_mapper=pd.ArrowDtype)
        notes = [
            f'skipped the title on line {line} of {Path(self.name).name}'
            for line, row in zip(self.numbers[:start], self.sample)
            if row is not header
        ]
        if self.comments:
            count = len(self.comments)
            notes.append(f'skipped {count:,} comment lines of {Path(self.name).name}')
        return Table(
            self.name,
            frame.set_axis(self.numbers[start:]),
            header and (header + [''] * width)[:width],
            'line',
            decimal=self.dialect.decimal,
            usual_decimal=',' if self.sep == ';' else '.',
            doubt='' if self.dialect.sep else _doubt(self.texts, self.sep),
            notes=notes,
        )

    def _lines(self, content: bytes, comment: str) -> tuple[pa.Array, np.ndarray]:
        """Lines with their numbers. One goes on while a quoted cell is open."""
        encoding = self.dialect.encoding or 'utf-8'
        try:
            text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
        except UnicodeError:
            text = '\0'
        if '\0' in text:
            self.fail(
                f'not {encoding} text. Name its encoding with {option("encoding")}, '
                'such as cp1252 or utf-16, or save it as CSV.'
            )
        data = text.lstrip('\ufeff').encode() + b'\n' * (not text.endswith('\n'))
        starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == 10) + 1)
        for n in np.flatnonzero(np.diff(starts) > MAX_LINE)[:1]:
            limit = f'{MAX_LINE >> 20} MiB and {MAX_COLUMNS:,} columns'
            self.fail(f'a line may hold {limit} at most.', n + 1)

        def lines_at(starts: np.ndarray) -> pa.Array:
            buffers = map(pa.py_buffer, (starts, data))
            return pa.LargeStringArray.from_buffers(len(starts) - 1, *buffers)

        lines, begins = lines_at(starts), np.ones(len(starts), bool)
        quotes = np.asarray(pc.count_substring(lines, '"')) if b'"' in data else 0
        odd = iter(np.flatnonzero(quotes % 2))
        for n in odd:
            line = lines[n].as_py()
            if re.search(r'(^|[\t;,])"([^"]|"")*$', line) and not re.match(
                comment, line
            ):
                end = next(odd, n)
                if end == n or not re.match(r'([^"]|"")*"[\t;,\n]', lines[end].as_py()):
                    self.fail('a quotation mark is not closed.', n + 1)
                begins[n + 1 : end + 1] = False
        return lines_at(starts[begins]), np.flatnonzero(begins[:-1]) + 1

    def _parse(self, start: int, count: int, width: int) -> pa.Table:
        rows, names = self.rows[start : start + count], [*map(str, range(width))]
        offsets = np.frombuffer(rows.buffers()[1], np.int64)[rows.offset :]
        block = rows.buffers()[2][offsets[0] : offsets[len(rows)]].to_pybytes()
        pads = (b'\n ', b'  ', b'\t') if self.sep == ' ' else (b' "',)
        padded = block[:1] == b' ' or any(p[-1:] in block and p in block for p in pads)
        if self.sep.isascii() and not padded:
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(
                    pa.py_buffer(block),
                    pyarrow.csv.ReadOptions(
                        column_names=names, block_size=MAX_LINE + 1
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.sep, newlines_in_values=True
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.large_string())
                    ),
                )
                if len(table) == len(rows):
                    return table
        # pyarrow takes neither padding nor ragged rows, and cannot name the bad line.
        cells = [self.split(text) for text in rows.to_pylist()]
        for line, row in zip(self.numbers[start:], cells):
            if len(row) > width:
                self.fail(
                    f'{len(row)} cells, but the table has {width} columns. Quote cells '
                    f'that hold the separator, or name it with {option("sep")}.',
                    line,
                )
            row += [''] * (width - len(row))
        return pa.table([pa.array(c, pa.large_string()) for c in zip(*cells)], names)


def _split(text: str, sep: str) -> list[str]:
    """Trimmed cells, less the empty ones at the end."""
    text = text.replace('\t', ' ').strip() if sep == ' ' else text
    try:
        cells = next(csv.reader([text], delimiter=sep, skipinitialspace=True))
    except (
        csv.Error
    ):  # one huge cell, or a line break outside quotes: another separator
        cells = [text]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _usual_width(rows: list[list[str]]) -> int:
    """The widest common length: a blank last cell makes a row look shorter."""
    counts = Counter(map(len, reversed(rows)))
    usual = max(counts, key=counts.__getitem__, default=0)
    return usual + 1 if counts[usual + 1] > 1 else usual


def _fit(texts: Sequence[str], sep: str) -> float:
    """The share of rows that a separator divides alike, leaving out likely titles."""
    rows, top = [_split(t, sep) for t in texts], min(len(texts) // 2, MAX_TITLE_ROWS)
    usual, marks = _usual_width(rows[top:]), Counter(t.count(sep) for t in texts[top:])
    fits = []
    for n, (row, text) in enumerate(zip(rows, texts)):
        if n >= top or _DIGITS.search(text):
            # Blank last cells shorten a row, but mostly keep their separators.
            alike = text.count(sep) == marks.most_common(1)[0][0]
            fits.append(len(row) > 1 and (alike or 0 <= usual - len(row) <= (n >= top)))
    return sum(fits) / max(len(fits), 1)


def _doubt(texts: Sequence[str], sep: str) -> str:
    """Name another separator that divides the rows as well, decimals aside."""
    for other in ',;'.replace(sep, '') if sep != ' ' else '':
        if _fit(texts, other) >= _fit(texts, sep) and any(
            other in cell and not _DECIMAL_COMMA.fullmatch(cell)
            for text in texts
            for cell in _split(text, sep)
        ):
            return f' Cells were split at {sep!r}; for {other!r}, pass {option("sep")}.'
    return ''
