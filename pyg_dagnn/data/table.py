"""A delimited text file, as people save it, in chunks of cells with line numbers."""

import csv
import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from pyg_dagnn.data.output import unescape

MAX_BYTES = 2 << 30  # of text, unpacked: some 150 million edges
CHUNK_CELLS = 200_000  # more would be slower: their strings outgrow the cache
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
SEPARATORS = ('\t', ';', ',', ' ')  # a comma or a space may be part of a cell
_DIGITS = re.compile(r'[\t;, ]-?\d+([.,]\d+)?[\t;,]')  # a number among other cells
_DECIMAL_COMMA = re.compile(r'[-+]?\d+,\d+([eE][-+]?\d+)?')
COMMENT_HINT = (
    " Lines that start with # or % are comments, unless you pass --comments ''."
)


@dataclass(frozen=True)
class Dialect:
    """How files are written. None means to tell from the file."""

    sep: str | None = None
    decimal: str | None = None
    comments: str | None = None
    encoding: str = 'utf-8'

    def __post_init__(self) -> None:
        if self.sep is not None and len(self.sep) != 1:
            raise ValueError(f'The separator must be one character, got {self.sep!r}.')
        if self.decimal not in (None, '.', ','):
            raise ValueError(
                f"The decimal mark must be '.' or ',', got {self.decimal!r}."
            )
        try:
            ''.encode(self.encoding)
        except LookupError:
            raise ValueError(f'Unknown encoding {self.encoding!r}.') from None


class Chunk(NamedTuple):
    cells: np.ndarray  # [rows, columns] of str
    lines: np.ndarray  # each row's line in the file

    def text(self, column: int) -> np.ndarray:
        return np.array([*map(trimmed, self.cells[:, column])], object)


class Table:
    """Finds the separator from a sample, in which the caller then finds the header."""

    def __init__(self, path: str | os.PathLike[str], dialect: Dialect) -> None:
        self.path, self.dialect = Path(path), dialect
        self.header: list[str] | None = None
        self.start = 0  # rows above the data
        self.decimal = dialect.decimal
        self.doubt = ''  # about the separator, for any later error
        self._check_size()
        sample = list(islice(self._lines(), SAMPLE_ROWS))
        if not sample:
            self.fail('no rows.' + (COMMENT_HINT if self.comments else ''))
        self.lines, texts = zip(*sample)
        self.sep = dialect.sep or max(SEPARATORS, key=lambda sep: _fit(texts, sep))
        self.sample = _split(texts, self.sep)
        self.width = _usual_width(self.sample)
        if self.width < 2:
            self.fail('only one column. Name the separator with --sep.', self.lines[-1])
        if not dialect.sep and self.sep != ' ':
            self.doubt = _doubt(texts, self.sep)

    def begin(self, row: int, header: bool) -> list[str]:
        """Start at a row of the sample. Returns notes on what that leaves out."""
        self.start = row + header
        if self.start >= len(self.sample):
            self.fail('a header but no rows.')
        self.width = max(map(len, self.sample[row : self.start + 1]))
        self.width = max(
            self.width if header else 0, _usual_width(self.sample[self.start :])
        )
        if header:
            self.header = (self.sample[row] + [''] * self.width)[: self.width]
        return [
            f'skipped the title on line {line} of {self.path.name}'
            for line in self.lines[:row]
        ]

    def top(self) -> Iterator[tuple[int, list[str]]]:
        """The rows among which the table begins."""
        return enumerate(self.sample[: MAX_TITLE_ROWS + 1])

    def column(self, key: str | int, flag: str) -> int:
        """A column by name, in any letter case, or by position: 1 is first, -1 last."""
        if (found := self.named([str(key)])) is not None:
            return found
        if re.fullmatch(r'-?\d+', str(key)) and 1 <= abs(int(key)) <= self.width:
            return int(key) - 1 if int(key) > 0 else self.width + int(key)
        names = (
            f'columns: {brief(self.header)}' if self.header else 'no header was found'
        )
        self.fail(
            f'no column {key!r} ({names}). Give {flag} a name, or a position from 1 '
            f'to {self.width}, or -1 for the last.'
        )

    def named(self, names: Sequence[str]) -> int | None:
        folded = [name.casefold() for name in self.header or ()]
        wanted = (name.strip().casefold() for name in names)
        return next((folded.index(name) for name in wanted if name in folded), None)

    def chunks(self) -> Iterator[Chunk]:
        rows = islice(self._lines(), self.start, None)
        while True:
            lines, texts = [], []
            for line, text in islice(rows, max(CHUNK_CELLS // self.width, 1)):
                lines.append(line)
                texts.append(text)
            if not texts:
                return
            yield Chunk(self._parse(texts, lines), np.array(lines))

    def fail(
        self, problem: str, line: int | None = None, column: int | None = None
    ) -> NoReturn:
        place = str(self.path) + (f', line {line}' if line else '')
        if column is not None:
            name = (
                f' ({self.header[column]})'
                if self.header and self.header[column]
                else ''
            )
            place += f', column {column + 1}{name}'
        raise ValueError(f'{place}: {problem}{self.doubt}')

    def _parse(self, texts: list[str], lines: list[int]) -> np.ndarray:
        try:
            # The first row fixes the width; one spare column takes trailing separators.
            cells = pd.read_csv(
                io.StringIO(
                    self.sep.join('_' * (self.width + 1)) + '\n' + ''.join(texts)
                ),
                sep=r'\s+' if self.sep == ' ' else self.sep,
                header=None,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                low_memory=False,
            ).to_numpy()[1:]
            if len(cells) == len(texts) and not ''.join(cells[:, -1]).strip():
                return cells[:, :-1]
        except pd.errors.ParserError:
            pass
        rows = _split(texts, self.sep)  # slower, but it can say which line is wrong
        for line, text, row in zip(lines, texts, rows):
            if text.count('"') % 2:
                self.fail('a quotation mark is not closed on its line.', line)
            if len(row) > self.width:
                self.fail(
                    f'{len(row)} cells, but the table has {self.width} columns. Quote '
                    'cells that hold the separator, or name it with --sep.',
                    line,
                )
        return np.array([row + [''] * (self.width - len(row)) for row in rows], object)

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, less comments and empty rows."""
        marks = '#%' if self.dialect.comments is None else self.dialect.comments
        self.comments = 0
        try:
            with io.TextIOWrapper(self._open(), self.dialect.encoding) as file:
                for number, line in enumerate(file, 1):
                    if line[0].isalnum() and '\0' not in line:  # nearly every line
                        yield number, line
                        continue
                    content = line.lstrip('\ufeff \t,;\n')
                    if not content or not content.strip('" \t,;\n'):
                        continue
                    if content[0] in marks and line.lstrip('\ufeff ')[0] in marks:
                        self.comments += 1
                    elif '\0' in line:
                        raise UnicodeError
                    else:
                        yield number, line if number > 1 else line.lstrip('\ufeff')
        except UnicodeError:
            self.fail(
                f'not {self.dialect.encoding} text. Name its encoding with --encoding, '
                'such as cp1252 or utf-16, or save it as CSV.'
            )

    def _open(self) -> io.BufferedReader:
        opener: Any = gzip.open if self.path.suffix.lower() == '.gz' else open
        return opener(self.path, 'rb')

    def _check_size(self) -> None:
        try:
            with self._open() as file:
                if not self.path.is_file():
                    self.fail('not a regular file, and it has to be read twice.')
                file.seek(MAX_BYTES)
                if file.read(1):
                    self.fail(f'over the limit of {MAX_BYTES / 2**30:g} GiB of text.')
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            self.fail(f'not a whole gzip file ({error}).')


def trimmed(cell: str) -> str:
    return unescape(cell.strip())


def brief(names: Sequence[str], most: int = 8) -> str:
    more = f' and {len(names) - most:,} more' if len(names) > most else ''
    return ', '.join(names[:most]) + more


def _split(texts: Sequence[str], sep: str) -> list[list[str]]:
    """Trimmed cells, less the empty ones at the end of each row."""
    rows = []
    for text in texts:
        text = text.replace('\t', ' ').strip() if sep == ' ' else text
        try:
            cells = next(csv.reader([text], delimiter=sep, skipinitialspace=True))
        except csv.Error:  # one huge cell: the separator is another
            cells = [text]
        rows.append([cell.strip() for cell in cells])
        while rows[-1] and not rows[-1][-1]:
            rows[-1].pop()
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    """The widest common length: a blank last cell makes a row look shorter."""
    counts = Counter(map(len, reversed(rows)))
    usual = counts.most_common(1)[0][0]
    return usual + 1 if counts[usual + 1] > 1 else usual


def _fit(texts: Sequence[str], sep: str) -> float:
    """The share of rows that a separator divides alike, leaving out likely titles."""
    rows, top = _split(texts, sep), min(len(texts) // 2, MAX_TITLE_ROWS)
    usual = _usual_width(rows[top:])
    marks = Counter(text.count(sep) for text in texts[top:]).most_common(1)[0][0]
    fits = []
    for n, (row, text) in enumerate(zip(rows, texts)):
        if n >= top or _DIGITS.search(text):
            # Blank last cells shorten a row, but mostly keep their separators.
            alike = 0 <= usual - len(row) <= (n >= top) or text.count(sep) == marks
            fits.append(len(row) > 1 and alike)
    return sum(fits) / len(fits)


def _doubt(texts: Sequence[str], sep: str) -> str:
    """Name another separator that divides the rows as well, decimals aside."""
    for other in ',;'.replace(sep, ''):
        if _fit(texts, other) >= _fit(texts, sep) and any(
            other in cell and not _DECIMAL_COMMA.fullmatch(cell)
            for row in _split(texts, sep)
            for cell in row
        ):
            return f' Cells were split at {sep!r}; if {other!r} is meant, pass --sep.'
    return ''
