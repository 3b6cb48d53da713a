"""A table that is no list of edges, but a matrix of their weights."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import MISSING, find, is_number, where
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.sources import headers
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.matrices import from_matrix
from pyg_dagnn.data.table import Table, role

_NO_LOOP = ('', '-', '\u2013', '\u2014', '.', 'x', 'X', *MISSING)  # on the diagonal


def as_matrix(table: Table, first: int, directed: bool | None) -> Graph | None:
    """The matrix, if that is the table's one reading. `first` numbers a bare one."""
    return _of_two_sides(table, first) or _square(table, first, directed)


def _of_two_sides(table: Table, first: int) -> Graph | None:
    """Its rows and its columns are different nodes, such as people and events."""
    skip = int(
        table.header is not None
        and (table.row_names == 1 or not is_number(table.cell(0, 0)))
    )
    size, width = len(table.frame), table.width - skip
    if size < 2 or width < 2 or headers.named_ends(table) or table.row_names > 1:
        return None
    top = [cell for c in range(skip, table.width)[:20] for cell in table.sample(c)]
    flags = sum(cell in ('', '0', '1', '0.0', '1.0') for cell in top)
    is_binary = flags == len(top)
    has_row_names = table.row_names == 1 and not is_number(table.cell(0, 0))
    # Mostly zeros and ones are a matrix even beside a stray cell, which is then named.
    is_numeric = all(is_number(cell) or (skip and not cell) for cell in top)
    if not (is_numeric or (has_row_names and flags > len(top) / 2)):
        return None
    if not (has_row_names or (is_binary and width >= 4 - skip)):
        return None
    ids = [*table.text(0).to_pylist(), *table.names[1:]] if skip else first
    if isinstance(ids, list) and len({*ids}) < len(ids):
        return None
    if size == width and (
        isinstance(ids, int) or _are_in_order(table, ids[:size], skip)
    ):
        return None
    A = np.stack([_numbers(table, c) for c in range(skip, table.width)], 1)
    if size == width and (np.array_equal(A, A.T) or not A.diagonal().any()):
        return None  # the same nodes may have two kinds of name
    if (
        not is_binary
        and width <= 3
        and all(map(str.isdecimal, table.sample(1) + table.sample(2)))
    ):
        table.fail(
            f'this may be a matrix, or {size} edges. For edges, pass '
            f'{option("source")} and {option("target")}. List the entries of so '
            'narrow a matrix as edges.'
        )
    return _graph(table, A, ids)


def _square(table: Table, first: int, directed: bool | None) -> Graph | None:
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
    A = np.stack([_numbers(table, c, n, is_named) for n, c in enumerate(columns)], 1)
    if is_named and directed is None and size > 2 and _is_half(table, columns):
        table.fail(
            'one half of this matrix is blank. If its edges go both ways, pass '
            f'{option("directed", False)}, and if not, {option("directed", True)}.'
        )
    return _graph(table, A, ids or first)


def _graph(table: Table, A: np.ndarray, ids: list[str] | int) -> Graph:
    totals = [len(each) > 3 and _ends_in_totals(each) for each in (A, A.T)]
    is_named = isinstance(ids, list) and 'total' in (
        ids[len(A) - 1].casefold(),
        ids[-1].casefold(),
    )
    if all(totals) or (is_named and any(totals)):
        table.fail('this matrix ends in a row or column of totals. Delete those.')
    graph = from_matrix(table.name, A, ids)
    note = 'took the edges as a {} by {} matrix'.format(*A.shape)
    graph.edges.notes += [*table.notes, note]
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


def _is_half(table: Table, columns: list[int]) -> bool:
    """Whether one triangle is written out, and the other left blank."""
    blank = np.isnan(np.stack([table.floats(column) for column in columns], 1))
    above = np.triu_indices(len(blank), 1)
    return {blank[above].mean(), blank.T[above].mean()} == {0, 1}


def _numbers(
    table: Table, column: int, node: int | None = None, may_be_blank: bool = True
) -> np.ndarray:
    """A column, in which a node's own cell may be a mark that it has no loop."""
    values = table.floats(column).copy()
    if may_be_blank and np.isnan(values).any():
        values[where(pc.equal(table.text(column), ''))] = 0
    if node is not None and table.cell(node, column) in _NO_LOOP:
        values[node] = 0
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        table.fail(f'{table.cell(row, column)!r} is not a finite number.', row, column)
    return values
