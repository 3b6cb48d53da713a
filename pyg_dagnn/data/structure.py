"""The one path from tables to nodes and edges, whichever format they came from."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import edge_list, headers, node_table
from pyg_dagnn.data.cells import Texts, find, id_order, look_alikes, without_zeros
from pyg_dagnn.data.formats import Graph, Source, load
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.node_table import Columns
from pyg_dagnn.data.table import Key, Table
from pyg_dagnn.data.text import Dialect, Text


class Nodes(NamedTuple):
    table: Table  # its rows in the order of the nodes
    id: int


def read_structure(
    edges: Source,
    nodes: Source | None = None,
    *,
    keys: Iterable[Key | None] = (),
    like: Columns | None = None,
    id: Key | None = None,
    source: Key | None = None,
    target: Key | None = None,
    weight: Key | None = None,
    directed: bool | None = None,
    merge: str | None = None,
    edges_header: bool | None = None,
    nodes_header: bool | None = None,
    **dialect: str | None,
) -> tuple[Data, Nodes | None]:
    """A graph without features, and its node table. `keys` are more of its columns."""
    for name in dialect.keys() - vars(Dialect()):
        raise TypeError(f'Unknown argument {name!r}.')
    if merge not in (None, *edge_list.MERGES):
        raise ValueError(f'merge must be one of {edge_list.MERGES}, got {merge!r}.')
    style, table, likely, column = Dialect(**dialect), None, None, None
    if nodes is not None:
        names = [id, *keys, *(like.names if like and like.header else ())]
        table = open_nodes(nodes, style, nodes_header, names)
        if id is not None:
            column = table.column(id, 'id')
        elif like is not None:
            column = node_table.trained_id(table, like)
        likely = _likely_ids(table, column)

    graph = _open_edges(
        edges, style, edges_header, [source, target, weight], likely, like
    )
    ends, weights = edge_list.choose_columns(
        graph.edges, source, target, weight, likely
    )
    found, names = graph.edges.encoded(ends)
    if table is None and graph.nodes is not None:
        table, column = graph.nodes, 0
        if id is not None:  # edges refer to the file's own ids, as igraph's n0, n1...
            column = table.column(id, 'id')
            names = table.text(column).take(find(names, table.text(0)))
    if table is None:
        ids = _distinct(names)
    else:
        column = node_table.id_column(table, names) if column is None else column
        ids = node_table.read_ids(table, column)
    order = id_order(ids)
    ids = ids.take(order)
    found = find(names, ids)[found]
    for row, end in np.argwhere((found < 0).T)[:1] if (found < 0).any() else ():
        graph.edges.fail(_unknown(graph.edges.cell(row, ends[end])), row, ends[end])

    pa.default_memory_pool().release_unused()
    directed = bool(graph.directed if directed is None else directed)
    both_ways = not directed or graph.directed is False
    index, values, changes = edge_list.merge_rows(
        graph.edges, found, len(ids), weights, both_ways, merge
    )
    data = Data(
        edge_index=torch.from_numpy(index), num_nodes=len(ids), directed=directed
    )
    if values is not None:
        data.edge_weight = torch.from_numpy(values)
    data.node_ids = ids.to_pylist()
    linked = np.zeros(len(ids), bool)
    linked[index[:1] if both_ways else index] = True
    alone = np.flatnonzero(~linked)
    if len(alone):
        changes.append(f'nodes without edges: {brief(ids.take(alone).to_pylist(), 3)}')
    if nodes is None:
        alike = [brief(group) for group in look_alikes(ids)[:3]]
        changes += [f'kept apart ids that look alike: {group}' for group in alike]
    data.notes = (table.notes if table else []) + graph.edges.notes + changes
    roles = zip(('source', 'target', 'weight'), (*ends, weights))
    data.taken = {role: graph.edges.names[c] for role, c in roles if c is not None}
    if table is None or column is None:
        return data, None
    data.taken['id'] = table.names[column] or 'the row names'
    table.frame = table.frame.iloc[order]
    return data, Nodes(table, column)


def open_nodes(
    source: Source,
    style: Dialect,
    header: bool | None,
    keys: Iterable[Key | None],
    ids: Texts | None = None,
) -> Table:
    found = load(source, 'nodes', style)
    if isinstance(found, Text):
        return headers.node_table(found, header, keys, ids)
    table: Any = found.nodes if isinstance(found, Graph) else found
    if table.frame.empty:
        table.fail('no rows.')
    return table


def _open_edges(
    source: Source,
    style: Dialect,
    header: bool | None,
    keys: list[Key | None],
    ids: Texts | None,
    like: Columns | None,
) -> Graph:
    first = None if ids is None else int(not pc.any(pc.equal(ids, '0')).as_py())
    found = load(source, 'edges', style, first)
    if not isinstance(found, Text):
        return found if isinstance(found, Graph) else Graph(found)
    if like is not None and headers.has_no_edges(found):  # new nodes may have none yet
        frame = pd.DataFrame(columns=[str(key or n) for n, key in enumerate(keys)])
        return Graph(Table.of(found.name, frame.iloc[:, : 2 + bool(keys[2])], False))
    graph = edge_list.from_text(found, header, keys, ids, first or 0)
    if ids is None and found.comments and style.comments is None:
        for column in range(min(graph.edges.width, 3)):
            for row in np.flatnonzero(
                graph.edges.frame.iloc[:, column].str.match('[#%]')
            )[:1]:
                problem = f'{graph.edges.cell(row, column)!r} looks like a comment.'
                graph.edges.fail(problem + _comment_hint(), row, column)
    return graph


def _likely_ids(table: Table, column: int | None) -> Texts:
    """Enough to tell an edge from a header, before the column of ids is settled."""
    column = table.named(headers.ID_NAMES) if column is None else column
    numbered = table.has_row_names and table.counts_rows
    columns = range(1 + numbered) if column is None else [column]
    return table.encoded(list(columns))[1]


def _distinct(names: Texts) -> Texts:
    """The nodes that the edges name. Beside a `2`, `2.0` is no node of its own."""
    names = pc.unique(names)
    whole = without_zeros(names)
    own = pc.not_equal(names, '')
    if not whole.equals(names):
        own = pc.and_not(
            own, pc.and_(pc.not_equal(whole, names), pc.is_in(whole, names))
        )
    return names.filter(own)


def _unknown(name: str) -> str:
    hint = _comment_hint() if name.startswith(('#', '%')) else ''
    return (
        f'node {name!r} is not in the node table.{hint}' if name else 'the id is empty.'
    )


def _comment_hint() -> str:
    keep = option('comments', '')
    return f' Lines that start with # or % are comments, unless you pass {keep}.'
