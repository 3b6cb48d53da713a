"""A table that is no list of edges, but a square matrix of their weights."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pyg_dagnn.data.cells import MISSING, find, is_number
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.sources import headers
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.matrices import from_matrix
from pyg_dagnn.data.table import Table, role

_NO_LOOP = ('', '-', '\u2013', '\u2014', '.', 'x', 'X', *MISSING)  # on the diagonal


def as_matrix(table: Table, first: int) -> Graph | None:
    """The matrix, if that is the table's one reading. `first` numbers a bare one."""
    size = len(table.frame)
    skip = table.width - size  # the columns ahead of the numbers
    if size < 2 or not 0 <= skip <= table.row_names + 1:
        return None
    ids = table.text(skip - 1).to_pylist() if skip else table.header
    order = _columns_of(ids, table.names[skip:]) if skip and ids else None
    is_named = order is not None and not (table.counts_rows and skip == 1)
    if not is_named and size < 3:
        return None
    if order is None and (headers.named_ends(table) or skip > table.row_names):
        return None
    columns = [skip + n for n in (range(size) if order is None else order)]
    top = [table.cell(0, column) for column in columns]
    if not is_named and not all(map(is_number, top[top[0] in _NO_LOOP :])):
        return None
    if not is_named and not _is_no_edge_list(table, columns, order is not None):
        return None
    if order is None and skip and ids and not _are_in_order(table, ids, skip):
        table.fail(
            f'the rows of this matrix are {brief(ids, 3)}, but its columns are '
            f'{brief(table.names[skip:], 3)}. Give both the same names.'
        )
    A = np.stack([_numbers(table, n, column) for n, column in enumerate(columns)], 1)
    if size > 3 and all(_ends_in_totals(each) for each in (A, A.T)):
        table.fail('the last row and column of this matrix are totals. Delete them.')
    graph = from_matrix(table.name, A, ids or first)
    graph.edges.notes += [*table.notes, f'took the edges as a {size} by {size} matrix']
    graph.edges.warnings += table.warnings
    return graph


def refuse_near_matrix(table: Table) -> None:
    """One with totals, or another stray row or column, is no list of edges either."""
    if not 3 <= len(table.frame) <= 2 * table.width or headers.named_ends(table):
        return
    names = {*table.names}
    least = 5 if any(map(is_number, names)) else 3  # pandas numbers nameless columns
    for column in 0, table.width - 1:
        rows = {*table.text(column).to_pylist()}
        if table.header and len(rows & names) >= max(least, table.width / 2):
            table.fail(
                'rows and columns share their names, as in a matrix. That needs its '
                'names in the first column, and one row and one column for each node, '
                f'with no totals. For edges, pass {option("source")} and '
                f'{option("target")}.'
            )


def _columns_of(rows: list[str], columns: list[str]) -> list[int] | None:
    """The column of each row's node, if both have the same names."""
    order = find(*(pa.array(names, pa.large_string()) for names in (rows, columns)))
    return order.tolist() if sorted(order) == [*range(len(rows))] else None


def _are_in_order(table: Table, ids: list[str], skip: int) -> bool:
    """One side is only numbered, or R has respelled `1` as `X1` and `a b` as `a.b`."""
    names, size = table.names[skip:], len(ids)
    for side in ids, [name.removeprefix('V') for name in names]:
        if any(side == [*map(str, range(n, n + size))] for n in (0, 1)):
            return True
    return all(role(name).endswith(role(id)) for id, name in zip(ids, names))


def _ends_in_totals(A: np.ndarray) -> bool:
    return bool(A[-1, -1]) and np.allclose(A[-1], A[:-1].sum(0), atol=0)


def _is_no_edge_list(table: Table, columns: list[int], is_numbered: bool) -> bool:
    """Three or four edges with as many columns are square too."""
    A = np.nan_to_num(np.stack([table.floats(column) for column in columns], 1))
    size, hollow = len(A), not A.diagonal().any()
    if size > 4 or np.array_equal(A, A.T):
        return True
    if hollow and (size == 4 or is_numbered or np.isin(A, (0, 1)).all()):
        return True
    if hollow or is_numbered:
        table.fail(
            f'this may be a matrix, or {size} edges. For edges, pass '
            f'{option("source")} and {option("target")}. A matrix needs the names of '
            'its rows and columns.'
        )
    return False


def _numbers(table: Table, node: int, column: int) -> np.ndarray:
    """A node's column, whose own cell may be a mark that it has no loop."""
    if table.cell(node, column) not in _NO_LOOP:
        return table.numbers(column)
    others = table.frame.iloc[np.arange(len(table.frame)) != node, [column]]
    rest = replace(table, frame=others, header=[table.names[column]], hidden=0)
    if np.isfinite(rest.floats(0)).all():
        return np.insert(rest.floats(0), node, 0)
    row = int(np.isfinite(rest.floats(0)).argmin())
    row += row >= node
    table.fail(f'{table.cell(row, column)!r} is not a finite number.', row, column)
