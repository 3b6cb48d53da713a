"""Which two columns of an edge table are the ends. A name must fit the cells too."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.messages import option
from pyg_dagnn.data.sources import headers
from pyg_dagnn.data.table import Table, role

_TIME = re.compile(r'(1[89]|20)\d\d(\.0)?$|\d+([-/.])\d+\3\d|\d{4}-\d\d$|\d\d?:\d\d')


def find_ends(
    table: Table, columns: list[int], ids: Texts | None, weight_open: bool
) -> list[int]:
    """`columns` are those that could be ends, and `ids` the likely nodes."""
    pairs = headers.named_ends(table)
    if not pairs:
        return _unnamed(table, columns, ids, weight_open)
    ends = pairs[0]
    others = [c for c in columns if c not in ends and not is_edge_id(table, c)]
    are_nodes = ids is not None and all(_holds_ids(table, c, ids) for c in ends)
    if len(pairs) > 1 or (not are_nodes and _may_be_a_span(table, ends, others)):
        _ask(table)
    if role(table.names[ends[0]]) in ('head', 'u'):  # either may come first
        return sorted(ends)
    return ends


def is_edge_id(table: Table, column: int) -> bool:
    return role(table.names[column]) in ('id', 'key', 'edgeid')


def _may_be_a_span(table: Table, ends: list[int], others: list[int]) -> bool:
    """Whether `from` and `to` may say when two other columns were joined."""
    if role(table.names[ends[0]]) != 'from' or len(others) < 2:
        return False
    if all(map(_TIME.match, filter(None, table.sample(ends[0])))):
        return True
    start, stop = map(table.floats, ends)
    rises = not np.isnan(start).all() and not (start > stop).any()
    return rises and others[1] < min(ends)


def _unnamed(
    table: Table, columns: list[int], ids: Texts | None, weight_open: bool
) -> list[int]:
    """The first two columns, unless another could as well be an end."""
    if len(columns) < 2:
        table.fail('an edge list needs two columns, for the source and the target.')
    if len(columns) == 2:
        return columns
    if ids is not None:
        known = [column for column in columns[:10] if _holds_ids(table, column, ids)]
        if len(known) == 2 and (
            known == columns[:2] or not all(map(is_number, table.sample(known[1])))
        ):
            return known
    a, b, c = ({*table.sample(column)} for column in columns[:3])
    if columns[0] == 0 and table.counts_rows and len(a) > 2:
        # A path or a tree counts up as well, but its targets are among its sources.
        is_tree = len(a) < 20 and len(b - a) <= 1 and len(b & c) < 2
        sure = is_tree or any(is_number(x) and not x.isdecimal() for x in c)
    elif len(columns) == 3 and weight_open and any(map(is_number, c)):
        sure = all(map(is_number, a)) == all(map(is_number, b)) or not table.counts_rows
    else:
        sure = pc.any(pc.is_in(*map(table.text, columns[:2]))).as_py()
    if table.header is None and _may_list_neighbours(table):
        table.fail(
            'each line may be an edge, or a node and its neighbours. For edges, pass '
            f'{option("source", 1)} and {option("target", 2)}. For neighbours, give '
            'the file the suffix .adjlist.'
        )
    if not sure:
        _ask(table)
    return columns[:2]


def _may_list_neighbours(table: Table) -> bool:
    """Each node starts one line, and the third column names many of them too."""
    top = [table.sample(column) for column in range(3)]
    if len({*top[0]}) < len(top[0]) or len({*top[2]}) <= max(len(top[2]) / 4, 1):
        return False
    if any(len({*row}) < 3 for row in zip(*top)):
        return False
    nodes = table.text(0)
    return all(pc.all(pc.is_in(table.text(c), nodes)).as_py() for c in (2, 1))


def _holds_ids(table: Table, column: int, ids: Texts) -> bool:
    return bool((find(pa.array(table.sample(column), ids.type), ids) >= 0).all())


def _ask(table: Table) -> None:
    advice = f'Name them with {option("source")} and {option("target")}.'
    table.fail(f'cannot tell which columns are the ends of the edges. {advice}')
