"""A sheet of a workbook, whose cells keep their types."""

import importlib.util

import pandas as pd

from pyg_dagnn.data.sources import packing
from pyg_dagnn.data.sources.rows import SAMPLE_ROWS, Row, Rows, trimmed


class Sheet(Rows):
    """The only sheet, or the one called `what`, without its empty rows and margins."""

    def __init__(self, name: str, content: bytes, what: str) -> None:
        if not importlib.util.find_spec('openpyxl'):
            raise ModuleNotFoundError(
                'Reading .xlsx needs openpyxl: pip install openpyxl'
            )
        file = packing.archive(content)
        book = pd.read_excel(
            file, None, header=None, dtype=object, keep_default_na=False
        )
        sheets = {
            title.casefold(): cells for title, cells in book.items() if cells.size
        }
        if len(sheets) != 1 and what not in sheets:
            raise ValueError(f'it needs a single sheet, or one called {what!r}')
        cells = sheets.get(what, next(iter(sheets.values())))

        texts = cells.map(lambda cell: '' if pd.isna(cell) else str(cell).strip())
        filled = texts != ''
        # A title may stand in the margin, to the left of the table.
        in_table = filled[filled.sum(axis=1) > 1].any()
        if not in_table.any():
            raise ValueError('it has only one column')
        columns = slice(in_table.idxmax(), in_table[::-1].idxmax())
        rows = filled.any(axis=1)
        self.cells = cells.where(filled, None).loc[rows, columns]
        self.texts = texts.loc[rows, columns]
        sample = [trimmed(row) for row in self.texts[:SAMPLE_ROWS].to_numpy().tolist()]
        super().__init__(name, self.cells.index.to_numpy() + 1, sample)

    def recurs(self, n: int, cells: Row) -> bool:
        return bool(self.texts[n + 1 :].isin({*cells} - {''}).any(axis=None))

    def repeats(self, n: int) -> bool:
        return bool((self.texts[n + 1 :] == self.texts.iloc[n]).all(axis=1).any())

    def _cells(self, start: int, width: int) -> pd.DataFrame:
        body = self.cells[start:]
        for line in body.index[body.iloc[:, width:].notna().any(axis=1)][:1]:
            self.fail(f"a cell lies beyond the table's {width} columns.", line + 1)
        for line in body.index[body.isna().all(axis=1)][:1]:
            self.fail('a cell lies outside the table.', line + 1)
        return body.iloc[:, :width].apply(_typed)


def _typed(cells: pd.Series) -> pd.Series:
    """A sheet's numbers are all floats, so large ones must not pass for integers."""
    if any(isinstance(cell, int) and abs(cell) >= 2**53 for cell in cells):
        return cells.map(lambda cell: float(cell) if isinstance(cell, int) else cell)
    return cells.convert_dtypes()
