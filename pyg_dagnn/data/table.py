"""A table of typed cells that knows where it came from, so errors can name the cell."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data import cells
from pyg_dagnn.data.cells import OTHER_MARK, Texts
from pyg_dagnn.data.messages import brief, option, short

Key = str | int
SAMPLE_ROWS = 200
_LARGEST = np.finfo(np.float32).max
_TEXT = pa.large_string()
_ROW_NAMES = re.compile(r'(Unnamed: 0(\.\d+)?)?', re.IGNORECASE)


@dataclass
class Table:
    """Columns go by position from 0. The frame's index holds each row's line."""

    name: str
    frame: pd.DataFrame
    header: list[str] | None
    unit: str = 'row'
    hidden: int = 0  # the leading columns that users do not count: a DataFrame's index
    decimal: str | None = None
    usual_decimal: str = '.'
    trained_decimal: str | None = None  # settles what the cells leave open
    doubt: str = ''  # about the separator, for any later error
    caption: int | None = None  # a column whose name the format has for another use
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of rows dropped on a guess

    def __post_init__(self) -> None:
        self.width = self.frame.shape[1]
        self.names = self.header or [f'column {n + 1}' for n in range(self.width)]
        self.row_names = _count_row_names(self.names)
        top = self.sample(0)
        # Whether the first column goes 0, 1, 2... or 1, 2, 3...
        self.counts_rows = any(
            top == [str(n + start) for n in range(len(top))] for start in (0, 1)
        )

    @classmethod
    def of(cls, name: str, frame: pd.DataFrame, index: bool = True) -> 'Table':
        """With `index`, that becomes the first column, as `to_csv` would have it."""
        if index and frame.index.name is not None and frame.index.name in frame:
            copy = frame[frame.index.name]
            if isinstance(copy, pd.Series) and copy.tolist() == frame.index.tolist():
                frame = frame.drop(columns=frame.index.name)
        levels = list(frame.index.names) if index else []
        header = ['' if key is None else str(key) for key in (*levels, *frame.columns)]
        frame = frame.reset_index(drop=not index, allow_duplicates=True)
        return cls(name, frame.set_axis(frame.index + 1), header, hidden=len(levels))

    def with_row_numbers(self) -> 'Table':
        """As a DataFrame with its default index would be."""
        numbers = pd.Series(range(len(self.frame)), self.frame.index)
        frame = pd.concat([numbers, self.frame], axis=1)
        return replace(self, frame=frame, header=['', *self.names], hidden=1)

    def find(self, key: Key | None) -> int | None:
        """A column by name, in any letter case, or by position: 1 is first, -1 last."""
        if key is None:
            return None
        name = str(key).strip().casefold()
        folded = [other.casefold() for other in self.header or ()]
        if name in folded:
            return folded.index(name)
        if (
            re.fullmatch(r'-?\d+', name)
            and 1 <= abs(int(name)) <= self.width - self.hidden
        ):
            return int(name) + (self.hidden - 1 if int(name) > 0 else self.width)
        return None

    def column(self, key: Key, argument: str) -> int:
        """`find`, or an error that names the option."""
        if (column := self.find(key)) is not None:
            return column
        most = self.width - self.hidden
        found = (
            f'columns: {brief(self.header)}' if self.header else 'no header was found'
        )
        self.fail(
            f'no column {key!r} ({found}). Give {option(argument)} a name, or a '
            f'position from 1 to {most}, or -1 for the last.'
        )

    def named(self, names: Iterable[str]) -> int | None:
        """The column with the earliest of these names, which are in `role`'s form."""
        roles = [role(name) for name in self.header or ()]
        if self.caption is not None:
            roles[self.caption] = ''
        return next((roles.index(name) for name in names if name in roles), None)

    def text(self, column: int, rows: slice = slice(None)) -> Texts:
        """Any column's cells as names. Whole floats lose their `.0`; a blank is ''."""
        return cells.trimmed(_as_text(self.frame.iloc[rows, column]))

    def encoded(self, columns: Sequence[int]) -> tuple[np.ndarray, Texts]:
        """Each cell's place [columns, rows] in a list of texts, and that list."""
        chunks = [c for n in columns for c in _as_text(self.frame.iloc[:, n]).chunks]
        return _encoded(pa.chunked_array(chunks, _TEXT), len(columns))

    def floats(self, column: int, unit: str = '') -> np.ndarray:
        """float64, with NaN for a cell that is blank, no number or without `unit`."""
        series = self.frame.iloc[:, column]
        if series.dtype.kind in 'biuf' and not unit:
            return series.to_numpy(np.float64, na_value=np.nan)
        numbers, texts = _split_by_type(series)
        values = self._parsed(texts, column, unit)
        if numbers is None or unit:
            return values
        return np.where(np.isnan(numbers), values, numbers)

    def numbers(self, column: int, advice: str = '') -> np.ndarray:
        """`floats`, or an error at the first cell that is not a finite number."""
        values = self.floats(column)
        for row in np.flatnonzero(~(np.abs(values) <= _LARGEST))[:1]:
            cell = self.cell(row, column)
            found = f'{cell!r} is not a finite number' if cell else 'the cell is empty'
            self.fail(f'{found}.{advice}', row, column)
        return values

    def check_digits(self, column: int, ids: Texts) -> None:
        """Refuse a column of `ids` that has been through floats too short for them."""
        series = self.frame.iloc[:, column]
        lost = [
            row for id in cells.rounded(ids)[:1] for row in self.rows_with(column, id)
        ]
        if 'float' in pd.api.types.infer_dtype(series):
            digits = 24 if getattr(series.dtype, 'itemsize', 8) == 4 else 53
            lost += [*np.flatnonzero(np.abs(self.floats(column)) >= 2**digits)[:1]]
        for row in lost[:1]:
            self.fail(
                f'the id {self.cell(row, column)} is a float that has lost its last '
                'digits. Load and save the ids as text or as integers.',
                row,
                column,
            )

    def set_text(self, column: int, texts: Texts) -> None:
        self.frame.isetitem(column, pd.array(texts, pd.ArrowDtype(texts.type)))

    def sample(self, column: int) -> list[str]:
        return self.text(column, slice(SAMPLE_ROWS)).to_pylist()

    def cell(self, row: int, column: int) -> str:
        return short(self.text(column, slice(row, row + 1))[0].as_py())

    def rows_with(self, column: int, text: str) -> np.ndarray:
        """The rows whose cell is this text, untrimmed."""
        return cells.where(pc.equal(_as_text(self.frame.iloc[:, column]), text))

    def place(self, row: int) -> str:
        return f'{self.unit} {self.frame.index[row]}'

    def fail(
        self, problem: str, row: int | None = None, column: int | None = None
    ) -> NoReturn:
        place = [self.name] if row is None else [self.name, self.place(row)]
        if column is not None and column < self.hidden:
            place.append('the index')
        elif column is not None:
            name = self.header[column] if self.header else ''
            title = f' ({short(name)})' if name else ''
            place.append(f'column {column + 1 - self.hidden}{title}')
        raise ValueError(f'{", ".join(place)}: {problem}{self.doubt}')

    def _parsed(self, texts: pa.ChunkedArray, column: int, unit: str) -> np.ndarray:
        """The numbers in text cells, by the table's decimal mark."""
        usual = self.trained_decimal or self.usual_decimal
        mark = self.decimal or self._shown_mark
        if (mark or usual) == '.' and not unit:
            with suppress(pa.ArrowInvalid):  # the common case, ten times as fast
                return np.asarray(texts.cast(pa.float64()))
        (places,), distinct = _encoded(texts, 1)
        if unit:
            distinct = cells.without_unit(distinct, unit)
        mark = mark or cells.shown_mark(distinct, usual) or self.trained_decimal
        values = cells.parse(distinct, mark or usual)
        others = cells.parse(distinct, OTHER_MARK[mark or usual])
        unclear = ~np.isnan(others) & (np.isnan(values) if mark else values != others)
        for row in np.flatnonzero(unclear[places])[:1]:
            problem = f'does not fit the mark {mark!r}' if mark else 'is ambiguous'
            advice = f'Pass {option("decimal", ".")} or {option("decimal", ",")}'
            self.fail(f'{self.cell(row, column)!r} {problem}. {advice}', row, column)
        return values[places]

    @cached_property
    def _shown_mark(self) -> str | None:
        """The decimal mark, if the text cells at the top of the table show it."""
        rows = min(max(1_000_000 // self.width, 1), 10_000)
        chunks = []
        for _, series in self.frame.iloc[:rows].items():
            if series.dtype.kind not in 'biufmM':
                chunks += _split_by_type(series)[1].chunks
        usual = self.trained_decimal or self.usual_decimal
        return cells.shown_mark(pa.chunked_array(chunks, _TEXT), usual)


def role(name: str) -> str:
    """A column's name without case, punctuation, or what Neo4j adds to it."""
    name = re.sub(r':(int|long|float|double|string)$|\(.*\)$', '', name.casefold())
    return re.sub(r'^.*:(?=(start_|end_)?id$)|[\W_]', '', name)


def _count_row_names(names: list[str]) -> int:
    """pandas and R add a nameless first column, and pandas another at each saving."""
    if len(names) > 1 and role(names[1]) in ('', 'unnamed1'):
        return 0  # the other columns have no names either
    count = 0
    while count < len(names) and _ROW_NAMES.fullmatch(names[count]):
        count += 1
    return count


def nullable(series: pd.Series) -> pd.Series:
    """In a type that has room for blanks. Whole floats become integers."""
    is_text = series.dtype == pd.ArrowDtype(_TEXT)  # which pandas 2.2.0 cannot convert
    return series if is_text else series.convert_dtypes()


def _as_text(series: pd.Series) -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if series.dtype != pd.ArrowDtype(_TEXT):
        series = series.convert_dtypes().astype('string')
    return pa.table({'': series})[0].cast(_TEXT).fill_null('')


def _split_by_type(series: pd.Series) -> tuple[np.ndarray | None, pa.ChunkedArray]:
    """The cells that are numbers already, if any can be, and those that are text."""
    if series.dtype != object and pd.api.types.is_string_dtype(series.dtype):
        return None, _as_text(series)
    values = series.tolist()
    is_number = [isinstance(value, (Real, Decimal, np.bool_)) for value in values]
    numbers = [float(value) if yes else np.nan for value, yes in zip(values, is_number)]
    texts = [value if isinstance(value, str) else '' for value in values]
    return np.array(numbers, np.float64), pa.chunked_array([texts], _TEXT)


def _encoded(texts: pa.ChunkedArray, columns: int) -> tuple[np.ndarray, Texts]:
    if len(texts) == 0:  # pyarrow 15 cannot combine no chunks
        return np.zeros((columns, 0), int), texts
    chunks = texts.dictionary_encode().chunks  # which share one dictionary
    places = np.concatenate([np.asarray(chunk.indices) for chunk in chunks])
    return places.reshape(columns, -1), cells.trimmed(chunks[-1].dictionary)
