"""The one path from tables to nodes and edges, whichever source they came from."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import edge_table, node_table, sources
from pyg_dagnn.data.cells import (
    MISSING,
    Texts,
    find,
    id_order,
    is_number,
    look_alikes,
    without_zeros,
)
from pyg_dagnn.data.merging import merge_rows
from pyg_dagnn.data.messages import ALIKE, ALONE, brief, option
from pyg_dagnn.data.node_table import Columns, Layout
from pyg_dagnn.data.reading import UNKNOWN_NODES, Reading
from pyg_dagnn.data.sources import Source, headers
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.rows import Rows
from pyg_dagnn.data.table import Key, Table, nullable


class Nodes(NamedTuple):
    table: Table  # its rows in the order of the nodes
    id: int
    added: np.ndarray  # which of them only the edges name


def read_structure(
    edges: Source,
    nodes: Source | None,
    reading: Reading,
    keys: Sequence[Key | None] = (),
    like: Layout | None = None,
) -> tuple[Data, Nodes | None]:
    """A graph without features, and its node table.

    `keys` are the table's columns that have other roles than the id. A model that is to
    predict passes `like`, the layout of the tables that it was trained on.
    """
    reading = reading.after(like.reading) if like else reading
    taken = like.taken if like else {}
    table = column = likely = first = None
    if nodes is not None:
        known = like.names if like and like.header else ()
        table = open_nodes(nodes, reading, [reading.id, *keys], known=known)
        column = node_table.given_id(table, reading.id, like)
        likely = node_table.likely_ids(table, column)
        first = node_table.first_number(table, column)

    graph = _open_edges(edges, reading, likely, first, taken)
    ends, weights = edge_table.choose_columns(graph.edges, reading, likely, taken)
    graph = edge_table.obey_format(graph, ends, reading)
    places, names = graph.edges.encoded(ends)
    for end in ends:
        graph.edges.check_digits(end, names)
    if table is None and graph.nodes is not None:
        table, column = graph.nodes, 0
        if reading.id is not None:  # edges refer to the file's own ids, as n0, n1...
            column = table.column(reading.id, 'id')
            names = table.text(column).take(find(names, table.text(0)))
    elif table is not None and column is None:
        wanted = graph.nodes.text(0) if graph.is_matrix and graph.nodes else names
        table, column = node_table.find_id(table, wanted, names, keys)

    if table is None or column is None:
        ids, found = _distinct(names, reading.unknown_nodes == 'add')
        listed = len(ids)
    else:
        ids = node_table.read_ids(table, column)
        listed = len(ids)
        if reading.unknown_nodes == 'add':
            table, ids = _with_unknown(table, column, ids, names)
        found = find(names, ids)
    order = id_order(ids)
    ids = ids.take(order)
    number = np.full(len(ids) + 1, -1, np.int32)  # the last is for what was not found
    number[order] = np.arange(len(ids))
    numbers = number[found][places]
    if (found < 0).any():
        numbers = _without_unknown(graph.edges, ends, numbers, names, table, reading)

    pa.default_memory_pool().release_unused()
    data = _connect(graph, numbers, ids, weights, reading)
    roles = zip(('source', 'target', 'weight'), (*ends, weights))
    data.taken = {role: graph.edges.names[c] for role, c in roles if c is not None}
    if nodes is None:
        for group in look_alikes(ids)[:3]:
            data.notes.append(f'{ALIKE}: {brief(group)}')
    if table is None or column is None:
        return data, None
    data.notes = table.notes + data.notes
    data.warnings = table.warnings + data.warnings
    data.taken['id'] = table.names[column] or 'the row names'
    table.frame = table.frame.iloc[order]
    return data, Nodes(table, column, order >= listed)


def layout_of(data: Data, columns: Columns, reading: Reading) -> Layout:
    # A file with NumPy's numbers would not load.
    given = {name: np.array(value).item() for name, value in reading.given().items()}
    taken = {r: n for r, n in data.taken.items() if r in ('source', 'target', 'weight')}
    given['directed'] = data.directed
    return Layout(**vars(columns), reading=given, taken=taken)


def open_nodes(
    source: Source,
    reading: Reading,
    keys: Sequence[Key | None],
    ids: Texts | None = None,
    known: Sequence[str] = (),
) -> Table:
    """`known` is the header that the table had in training."""
    found = sources.load(source, 'nodes', reading)
    if isinstance(found, Rows):
        header = reading.nodes_header
        if header is None and reading.trained is not None:
            header = headers.as_trained(found, reading.trained.nodes_header, known)
        table = headers.node_table(found, header, [*keys, *known], ids)
    elif isinstance(found, Table):
        table = found
    else:
        assert found.nodes is not None
        table = found.nodes
    if table.frame.empty:
        table.fail('no rows.')
    reading.apply_to(table)
    return table


def _open_edges(
    source: Source,
    reading: Reading,
    ids: Texts | None,
    first: int | None,
    taken: Mapping[str, str],
) -> Graph:
    found = sources.load(source, 'edges', reading, first)
    if isinstance(found, Table):
        found = edge_table.from_table(found, reading, first or 0)
    elif isinstance(found, Rows):
        if reading.trained and headers.has_no_edges(
            found
        ):  # new nodes may have none yet
            return Graph(edge_table.empty(found.name, reading))
        found = edge_table.from_rows(found, reading, ids, first or 0, taken)
    for table in found.edges, found.nodes:
        if table is not None:
            reading.apply_to(table)
    return found


def _connect(
    graph: Graph, numbers: np.ndarray, ids: Texts, weights: int | None, reading: Reading
) -> Data:
    directed = bool(graph.directed if reading.directed is None else reading.directed)
    both_ways = not directed or graph.directed is False
    merged = merge_rows(
        graph.edges, numbers, len(ids), weights, both_ways, reading.merge
    )
    index = torch.from_numpy(merged.edge_index)
    data = Data(edge_index=index, num_nodes=len(ids), directed=directed)
    if merged.weight is not None:
        data.edge_weight = torch.from_numpy(merged.weight)
    data.node_ids = ids.to_numpy(zero_copy_only=False).tolist()
    data.notes = graph.edges.notes + merged.notes
    data.warnings = graph.edges.warnings
    linked = np.zeros(len(ids), bool)
    linked[merged.edge_index[:1] if both_ways else merged.edge_index] = True
    if not linked.all():
        alone = ids.take(np.flatnonzero(~linked)).to_pylist()
        data.notes.append(f'{ALONE}: {brief(alone, 3)}')
    return data


def _distinct(names: Texts, missing_too: bool) -> tuple[Texts, np.ndarray]:
    """The nodes that the edges name, and each name's place among them.

    Beside a `2`, `2.0` is no node of its own. Nor is `NULL`, unless `missing_too`.
    """
    ids = pc.unique(names)
    whole = without_zeros(ids)
    own = pc.invert(pc.is_in(ids, pa.array([''] if missing_too else _no_ids(ids))))
    if not whole.equals(ids):
        twin = pc.and_(pc.not_equal(whole, ids), pc.is_in(whole, ids))
        own = pc.and_not(own, twin)
    ids = ids.filter(own)
    return ids, np.arange(len(ids)) if len(ids) == len(names) else find(names, ids)


def _no_ids(ids: Texts) -> list[str]:
    """Words for a missing end. Among other words, `NA` may be Namibia or sodium."""
    words = ['', '\\N', *MISSING]
    if not all(is_number(id) or id in words for id in ids[:100].to_pylist()):
        words.remove('NA')
    return words


def _with_unknown(
    table: Table, column: int, ids: Texts, names: Texts
) -> tuple[Table, Texts]:
    """With a blank row for each node that only the edges name."""
    new, _ = _distinct(names.filter(pa.array(find(names, ids) < 0)), True)
    if len(new) == 0:
        return table, ids
    ids = pa.array([*ids.to_pylist(), *new.to_pylist()], ids.type)
    lines = table.frame.index.max() + 1 + np.arange(len(new))
    frame = table.frame.set_axis(range(table.width), axis=1).apply(nullable)
    frame = frame.reindex([*frame.index, *lines])
    frame[column] = pd.array(ids, pd.ArrowDtype(ids.type))
    table.frame = frame
    table.notes.append(f'added {len(new):,} nodes that only the edges name')
    return table, ids


def _without_unknown(
    edges: Table,
    ends: list[int],
    numbers: np.ndarray,
    names: Texts,
    nodes: Table | None,
    reading: Reading,
) -> np.ndarray:
    """Drop the edges to nodes that the table lacks, if the user has said so."""
    unknown: np.ndarray = (numbers[0] < 0) | (numbers[1] < 0)
    count = f'{unknown.sum():,} of {len(unknown):,} edges'
    if reading.unknown_nodes == 'drop' and not unknown.all():
        edges.notes.append(f'dropped {count}, which name unknown nodes')
        edges.frame = edges.frame[~unknown]
        return numbers[:, ~unknown]
    row = int(unknown.argmax())
    column = ends[int(numbers[0, row] >= 0)]
    name = edges.cell(row, column)
    drop, add = (option('unknown_nodes', way) for way in UNKNOWN_NODES)
    if not name:
        edges.fail(
            f'the id is empty. To leave such rows out, pass {drop}.', row, column
        )
    if nodes is None:
        advice = f'If it is none, pass {drop}, and if it is one, {add}.'
        edges.fail(f'is {name!r} a node? It ends {count}. {advice}', row, column)
    holders = [c for c in range(nodes.width) if node_table.holds(nodes, c, names)]
    if holders and (better := nodes.names[holders[-1]]):
        fix = f'Another column has them all: pass {option("id", better)}.'
    elif re.match('[#%]', name):
        fix = edge_table.comment_hint()
    else:
        fix = f'Pass {drop} or {add}.'
    problem = f'node {name!r} is not in the node table. {count} name unknown nodes.'
    edges.fail(f'{problem} {fix}', row, column)
