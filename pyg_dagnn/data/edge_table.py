"""A table of edges: which columns are its ends and its weight."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pyg_dagnn.data.adjacency import as_matrix, refuse_near_matrix
from pyg_dagnn.data.cells import Texts, is_number
from pyg_dagnn.data.ends import find_ends, is_edge_id
from pyg_dagnn.data.messages import option
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import headers
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.rows import Rows
from pyg_dagnn.data.table import Table

EARLIEST_TIME = 1e7  # 20240131, or seconds since 1970
_ID_SPACE = re.compile(r':(?:START|END)_ID\((.+)\)$')  # Neo4j's


def from_rows(
    rows: Rows,
    reading: Reading,
    ids: Texts | None,
    first: int,
    taken: Mapping[str, str],
) -> Graph:
    """An edge list, one of KONECT's, or a dense matrix."""
    keys = [reading.source, reading.target, reading.weight]
    header = reading.edges_header
    if header is None and reading.trained is not None:
        header = headers.as_trained(rows, reading.trained.edges_header, taken.values())
    table = headers.edge_table(rows, header, keys, ids)
    if ids is None and rows.comments and reading.comments is None:
        _refuse_ids_like_comments(table)
    kind = rows.comments.get(1, '').split()[:1]  # KONECT's word for its graph
    if kind == ['bip']:
        _keep_apart(table, {0: 'r', 1: 'c'})
    if kind in (['sym'], ['asym'], ['bip']):
        return Graph(table, directed=True if kind == ['asym'] else None)
    return from_table(table, reading, first)


def from_table(table: Table, reading: Reading, first: int) -> Graph:
    """An edge list or a dense matrix."""
    reading.apply_to(table)
    if reading.source is None and reading.weight in (None, 'none'):
        if matrix := as_matrix(table, first, reading.directed):
            return matrix
        refuse_near_matrix(table)
    if reading.source is None and not headers.named_ends(table):
        table = _with_ends_of_interactions(table)
    return Graph(table)


def obey_format(graph: Graph, ends: list[int], reading: Reading) -> Graph:
    """Take Neo4j's word for the kinds of node, and Gephi's for the direction."""
    table = graph.edges
    spaces = [_ID_SPACE.findall(table.names[column]) for column in ends]
    two_sides = all(spaces) and spaces[0] != spaces[1]
    if two_sides and pc.any(pc.is_in(*map(table.text, ends))).as_py():
        _keep_apart(table, {c: f'{name}:' for c, (name,) in zip(ends, spaces)})
        table.notes.append('ids recur on both sides, so each got its side in front')

    column = table.named(['type'])
    if column is None or graph.directed is not None or reading.directed is False:
        return graph
    kinds = pc.utf8_lower(table.text(column))
    found = {*pc.unique(kinds).to_pylist()}
    if 'directed' not in found or found - {'directed', 'undirected', 'mutual'}:
        return graph
    source, target = map(table.text, ends)
    both_ways = pc.and_(pc.not_equal(kinds, 'directed'), pc.not_equal(source, target))
    order = [*range(table.width)]
    order[ends[0]], order[ends[1]] = ends[1], ends[0]
    back = table.frame.iloc[np.asarray(both_ways), order]
    if len(back):
        table.frame = pd.concat(
            [table.frame, back.set_axis(table.frame.columns, axis=1)]
        )
    return graph._replace(directed=True)


def empty(name: str, reading: Reading) -> Table:
    """No edges, under the names that the user has given."""
    columns = [reading.source or 'source', reading.target or 'target']
    if reading.weight not in (None, 'none'):
        columns.append(reading.weight)
    return Table.of(name, pd.DataFrame(columns=[*map(str, columns)]), index=False)


def comment_hint() -> str:
    keep = option('comments', '')
    return f'Lines that start with # or % are comments, unless you pass {keep}.'


def choose_columns(
    table: Table, reading: Reading, ids: Texts | None, taken: Mapping[str, str]
) -> tuple[list[int], int | None]:
    """The two ends, and the weight. Where the table does not show them, ask.

    `taken` has the names that had these roles in training, which rank next to flags.
    """
    before = {key: table.names.index(n) for key, n in taken.items() if n in table.names}
    unweighted = reading.weight == 'none'
    if reading.weight is None:
        unweighted = bool(taken) and 'weight' not in taken
        weight = before.get('weight', table.named(headers.WEIGHTS))
    else:
        weight = None if unweighted else table.column(reading.weight, 'weight')
    skip = table.row_names if table.width >= table.row_names + 2 else 0
    columns = list(range(skip, table.width))

    if reading.source is not None and reading.target is not None:
        ends = [
            table.column(reading.source, 'source'),
            table.column(reading.target, 'target'),
        ]
    elif 'source' in before and 'target' in before:
        ends = [before['source'], before['target']]
    else:
        spare = [column for column in columns if column != weight or len(columns) == 2]
        ends = find_ends(table, spare, ids, weight is None)
    if ends[0] == ends[1] or (reading.weight is not None and weight in ends):
        table.fail('the source, the target and the weight must be different columns.')
    if unweighted:
        return ends, None
    if weight is not None and weight not in ends:
        return ends, weight
    others = [column for column in columns if column not in ends and column > min(ends)]
    return ends, _unnamed_weight(table, others, max(ends), columns[0])


def _with_ends_of_interactions(table: Table) -> Table:
    column = table.named(headers.INTERACTION_NAMES)
    if column is None:
        return table
    do_all_fit = all(map(headers.INTERACTION.fullmatch, table.sample(column)))
    if not do_all_fit and table.named(('interaction', 'sharedinteraction')) is None:
        return table
    ends = []
    for row, name in enumerate(table.text(column).to_pylist()):
        match = headers.INTERACTION.fullmatch(name)
        if match is None or headers.INTERACTION.fullmatch(match['target']):
            table.fail(f'cannot tell the ends of the edge {name!r}.', row, column)
        ends.append(match.groups())
    both = pd.DataFrame(
        ends, table.frame.index, ['source', 'target'], 'string[pyarrow]'
    )
    frame = pd.concat([table.frame, both], axis=1)
    return replace(table, frame=frame, header=[*table.names, *both])


def _keep_apart(table: Table, sides: Mapping[int, str]) -> None:
    for column, side in sides.items():
        table.set_text(column, pc.utf8_replace_slice(table.text(column), 0, 0, side))


def _unnamed_weight(
    table: Table, others: list[int], last_end: int, first: int
) -> int | None:
    """The third of three nameless columns, unless it may hold times."""
    nameless = not table.header or all(map(is_number, table.names[first:]))
    for column in others:
        sample = [cell for cell in table.sample(column) if cell]
        numeric = bool(sample) and all(map(is_number, sample))
        is_time = numeric and np.mean(table.floats(column) >= EARLIEST_TIME) >= 0.5
        if nameless and others == [last_end + 1] and not is_time:
            return column
        if numeric and not is_edge_id(table, column):
            advice = (
                f'{option("weight")} with its column, or {option("weight", "none")}'
            )
            table.fail(f'is this the weight? Pass {advice}.', 0, column)
    return None


def _refuse_ids_like_comments(table: Table) -> None:
    """Had such an id come first in its line, we would have skipped that line."""
    for column in range(min(table.width, 3)):
        for row in np.flatnonzero(table.frame.iloc[:, column].str.match('[#%]'))[:1]:
            problem = f'{table.cell(row, column)!r} looks like a comment.'
            table.fail(f'{problem} {comment_hint()}', row, column)
