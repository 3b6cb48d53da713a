"""Cells that hold lists, also once pandas or NumPy has written them as text."""

import ast
import re

import numpy as np
import pandas as pd

from pyg_dagnn.data.cells import MISSING
from pyg_dagnn.data.table import Table

LISTS = (list, tuple, np.ndarray)
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = r'[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?inf|nan|None'
# NumPy 2 writes its scalars as np.float32(0.5), and long arrays with a gap.
_ITEM = re.compile(rf'(?:np\.\w+\()?({_TEXT}|{_NUMBER}|\.\.\.)')
_BRACKETED = re.compile(r'\[.*\]|\(.*,.*\)', re.DOTALL)


def holds_lists(cells: pd.Series) -> bool:
    return cells.dtype.kind == 'O' and any(
        isinstance(cell, LISTS) for cell in cells.dropna()[:1]
    )


def with_lists(table: Table, column: int) -> pd.Series:
    """The column, with lists for its texts if every one of them spells a list."""
    cells = table.frame.iloc[:, column]
    if cells.dtype.kind not in 'OU' or holds_lists(cells):
        return cells
    lists: list[list[str | float] | None] = []
    for row, text in enumerate(table.text(column).to_pylist()):
        if text in ('', *MISSING):
            lists.append(None)
            continue
        if not _BRACKETED.fullmatch(text) or _ITEM.sub('', text).strip('[](), \n'):
            return cells
        items = _ITEM.findall(text)
        if '...' in items:
            problem = 'this list was cut short when it was saved. Save it as Parquet.'
            table.fail(problem, row, column)
        lists.append([*map(_value, items)])
    return pd.Series(lists, cells.index, object) if any(lists) else cells


def _value(item: str) -> str | float:
    if item[0] in '\'"':
        return str(ast.literal_eval(item))
    return np.nan if item == 'None' else float(item)
