"""A table of edges: which columns are its ends and its weight."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.messages import option
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import headers
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.matrices import from_matrix
from pyg_dagnn.data.sources.rows import Rows
from pyg_dagnn.data.table import Table, role

WEIGHTS = 'weight weights w value count score strength similarity'.split()
EARLIEST_TIME = 1e7  # 20240131, or seconds since 1970


def from_rows(rows: Rows, reading: Reading, ids: Texts | None, first: int) -> Graph:
    """An edge list, one of KONECT's, or a dense matrix."""
    keys = [reading.source, reading.target, reading.weight]
    table = headers.edge_table(rows, reading.edges_header, keys, ids)
    table.decimal = reading.decimal
    kind = rows.comments.get(1, '').split()[:1]  # KONECT's word for its graph
    is_konect = kind in (['sym'], ['asym'], ['bip'])
    if not any(keys) and not is_konect and (graph := _as_matrix(table, first)):
        return graph
    if ids is None and rows.comments and reading.comments is None:
        _refuse_ids_like_comments(table)
    if kind == ['bip']:
        for column, side in enumerate('rc'):
            names = pc.utf8_replace_slice(table.text(column), 0, 0, side)
            table.frame.isetitem(column, pd.array(names, pd.ArrowDtype(names.type)))
    return Graph(table, directed=True if kind == ['asym'] else None)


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
        weight = before.get('weight', table.named(WEIGHTS))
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
        ends = _named_ends(table) or _unnamed_ends(table, spare, ids, weight is None)
    if ends[0] == ends[1] or (reading.weight is not None and weight in ends):
        table.fail('the source, the target and the weight must be different columns.')
    if unweighted:
        return ends, None
    if weight is not None and weight not in ends:
        return ends, weight
    others = [column for column in columns if column not in ends and column > min(ends)]
    return ends, _unnamed_weight(table, others, max(ends), columns[0])


def _named_ends(table: Table) -> list[int] | None:
    source, target = table.named(headers.SOURCES), table.named(headers.TARGETS)
    if source is None or target is None:
        return None
    if role(table.names[source]) in ('head', 'u'):  # either may come first
        return sorted([source, target])
    return [source, target]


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
        if numeric and role(table.names[column]) not in ('id', 'key', 'edgeid'):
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


def _as_matrix(table: Table, first: int) -> Graph | None:
    """A square table of numbers, perhaps with the nodes' names around it."""
    size = len(table.frame)
    skip = table.width - size
    if size < 3 or skip not in (0, 1):
        return None
    ids = table.text(0).to_pylist() if skip else table.header
    framed = skip == 1 and ids == table.names[1:]
    if not framed and (
        table.named(headers.SOURCES) is not None or skip > table.row_names
    ):
        return None
    columns = range(skip, table.width)
    if not all(is_number(table.cell(0, column)) for column in columns):
        return None

    # Three or four edges with as many columns are square too.
    A = np.stack([table.floats(column) for column in columns], 1)
    hollow = not A.diagonal().any()
    is_binary = bool(np.isin(A, (0, 1)).all())
    sure = size > 4 or np.array_equal(A, A.T)
    sure = sure or (hollow and (size == 4 or framed or is_binary))
    if not sure and (table.counts_rows if framed else hollow):
        table.fail(
            f'this may be a matrix, or {size} edges. For edges, pass '
            f'{option("source")} and {option("target")}. A matrix needs the names of '
            'its rows and columns.'
        )
    if not (sure or framed):
        return None
    A = np.stack([table.numbers(column) for column in columns], 1)
    graph = from_matrix(table.name, A, ids or first)
    graph.edges.notes += [*table.notes, f'took the edges as a {size} by {size} matrix']
    return graph


def _unnamed_ends(
    table: Table, columns: list[int], ids: Texts | None, weight_open: bool
) -> list[int]:
    """The first two columns, unless another could as well be an end."""
    if len(columns) < 2:
        table.fail('an edge list needs two columns, for the source and the target.')
    if len(columns) == 2:
        return columns
    samples = {column: {*table.sample(column)} for column in columns[:10]}
    if ids is not None:
        known = [
            column
            for column, sample in samples.items()
            if (find(pa.array(sample, ids.type), ids) >= 0).all()
        ]
        if len(known) == 2 and (
            known == columns[:2] or not all(map(is_number, samples[known[1]]))
        ):
            return known
    a, b, c = (samples[column] for column in columns[:3])
    if columns[0] == 0 and table.counts_rows and len(a) > 2:
        # A path or a tree counts up as well, but its targets are among its sources.
        is_tree = len(a) < 20 and len(b - a) <= 1 and len(b & c) < 2
        sure = is_tree or any(is_number(x) and not x.isdecimal() for x in c)
    elif len(columns) == 3 and weight_open and any(map(is_number, c)):
        sure = all(map(is_number, a)) == all(map(is_number, b)) or not table.counts_rows
    else:
        sure = pc.any(pc.is_in(*map(table.text, columns[:2]))).as_py()
    if not sure:
        advice = f'Name them with {option("source")} and {option("target")}.'
        table.fail(f'cannot tell which columns are the ends of the edges. {advice}')
    return columns[:2]
