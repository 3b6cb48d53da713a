"""A DataFrame that knows where it came from, so that errors can name the cell."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from pyg_dagnn.data import cells
from pyg_dagnn.data.cells import OTHER_MARK, Texts
from pyg_dagnn.data.messages import brief, option, short

Key = str | int
_LARGEST = np.finfo(np.float32).max


@dataclass
class Table:
    """Columns go by position from 0. The frame's index holds each row's line."""

    name: str
    frame: pd.DataFrame
    header: list[str] | None
    unit: str = 'row'
    hidden: int = 0  # 1 if column 0 is a DataFrame's index, which users do not count
    decimal: str | None = None
    usual_decimal: str = '.'
    doubt: str = ''  # about the separator, for any later error
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.width = self.frame.shape[1]
        self.names = self.header or [f'column {n + 1}' for n in range(self.width)]
        # Whether the first column goes 0, 1, 2... or 1, 2, 3..., and whether it is the
        # nameless one that pandas and R add.
        top, (first, second) = self.sample(0), map(role, [*self.names, ''][:2])
        self.counts_rows = top in (
            [str(n + s) for n in range(len(top))] for s in (0, 1)
        )
        self.has_row_names = first in ('', 'unnamed0') and second not in (
            '',
            'unnamed1',
        )

    @classmethod
    def of(cls, name: str, frame: pd.DataFrame, index: bool = True) -> 'Table':
        """With `index`, that becomes the first column, as `to_csv` would have it."""
        levels = list(frame.index.names) if index else []
        header = ['' if key is None else str(key) for key in (*levels, *frame.columns)]
        frame = frame.reset_index(drop=not index, allow_duplicates=True)
        return cls(name, frame.set_axis(frame.index + 1), header, hidden=len(levels))

    def column(self, key: Key, argument: str) -> int:
        """A column by name, in any letter case, or by position: 1 is first, -1 last."""
        folded, most = (
            [n.casefold() for n in self.header or ()],
            self.width - self.hidden,
        )
        if (name := str(key).strip().casefold()) in folded:
            return folded.index(name)
        if re.fullmatch(r'-?\d+', name) and 1 <= abs(int(name)) <= most:
            return int(name) + (self.hidden - 1 if int(name) > 0 else self.width)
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
        return next((roles.index(name) for name in names if name in roles), None)

    def text(self, column: int, rows: slice = slice(None)) -> Texts:
        return cells.trimmed(_raw(self.frame.iloc[rows, column]))

    def encoded(self, columns: Sequence[int]) -> tuple[np.ndarray, Texts]:
        """Each cell's place [columns, rows] in a list of texts, and that list."""
        chunks = [c for n in columns for c in _raw(self.frame.iloc[:, n]).chunks]
        texts = pa.chunked_array(chunks, pa.large_string())
        if len(texts) == 0:  # pyarrow 15 cannot combine no chunks
            return np.zeros((len(columns), 0), int), texts
        codes = texts.dictionary_encode().combine_chunks()
        places = np.asarray(codes.indices).reshape(len(columns), -1)
        return places, cells.trimmed(codes.dictionary)

    def floats(self, column: int, unit: str = '') -> np.ndarray:
        """float64, with NaN for a cell that is blank, no number or without `unit`."""
        series = self.frame.iloc[:, column]
        if series.dtype.kind in 'biuf' and not unit:
            return series.to_numpy(np.float64, na_value=np.nan)
        texts, usual = _raw(series), self.usual_decimal
        if (self._mark or usual) == '.' and not unit:
            with suppress(pa.ArrowInvalid):  # the common case, ten times as fast
                return np.asarray(texts.cast(pa.float64()))
        (places,), texts = self.encoded([column])
        texts = cells.without_unit(texts, unit) if unit else texts
        mark = self._mark or cells.shown_mark(texts, usual)
        values = cells.parse(texts, mark or usual)
        others = cells.parse(texts, OTHER_MARK[mark or usual])
        unclear = ~np.isnan(others) & (np.isnan(values) if mark else values != others)
        for row in np.flatnonzero(unclear[places])[:1]:
            problem = f'does not fit the mark {mark!r}' if mark else 'is ambiguous'
            advice = f'Pass {option("decimal", ".")} or {option("decimal", ",")}'
            self.fail(f'{self.cell(row, column)!r} {problem}. {advice}', row, column)
        return values[places]

    def numbers(self, column: int, advice: str = '') -> np.ndarray:
        """`floats`, or an error at the first cell that is not a finite number."""
        values = self.floats(column)
        for row in np.flatnonzero(~(np.abs(values) <= _LARGEST))[:1]:
            cell = self.cell(row, column)
            found = f'{cell!r} is not a finite number' if cell else 'the cell is empty'
            self.fail(f'{found}.{advice}', row, column)
        return values

    def sample(self, column: int) -> list[str]:
        return self.text(column, slice(200)).to_pylist()

    def cell(self, row: int, column: int) -> str:
        return short(self.text(column, slice(row, row + 1))[0].as_py())

    @cached_property
    def _mark(self) -> str | None:
        if self.decimal:
            return self.decimal
        top = self.frame.iloc[: max(1_000_000 // self.width, 1)].iloc[:10_000]
        texts = [_raw(s) for _, s in top.items() if s.dtype.kind not in 'biuf']
        chunks = pa.chunked_array(
            [c for t in texts for c in t.chunks], pa.large_string()
        )
        return cells.shown_mark(chunks, self.usual_decimal)

    def place(self, row: int) -> str:
        return f'{self.unit} {self.frame.index[row]}'

    def fail(
        self, problem: str, row: int | None = None, column: int | None = None
    ) -> NoReturn:
        place = [self.name] if row is None else [self.name, self.place(row)]
        if column is not None:
            name = f' ({short(self.header[column])})' if self.header else ''
            number = column + 1 - self.hidden
            place.append(f'column {number}{name}' if number > 0 else 'the index')
        raise ValueError(
            f'{", ".join(place).replace(" ()", "")}: {problem}{self.doubt}'
        )


def role(name: str) -> str:
    """A column's name without case, punctuation, or what Neo4j adds to it."""
    name = re.sub(r':(int|long|float|double|string)$|\(.*\)$', '', name.casefold())
    return re.sub(r'^.*:(?=(start_|end_)?id$)|[\W_]', '', name)


def _raw(series: pd.Series) -> pa.ChunkedArray:
    """Any column as text. Whole floats lose their `.0`, and what is missing is ''."""
    if series.dtype != pd.ArrowDtype(pa.large_string()):
        series = series.convert_dtypes().astype('string')
    return pa.table({'': series})[0].cast(pa.large_string()).fill_null('')
