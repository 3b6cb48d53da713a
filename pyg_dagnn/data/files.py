"""A user's files as a PyG graph."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import edge_list, node_table
from pyg_dagnn.data.cells import is_number
from pyg_dagnn.data.ids import Numbering
from pyg_dagnn.data.node_table import ID_NAMES, Columns, Key
from pyg_dagnn.data.table import Dialect, Table, brief, trimmed

File = str | os.PathLike[str]


def read_graph(
    edges: File,
    nodes: File | None = None,
    *,
    label: Key | None = None,
    id: Key | None = None,
    split: Key | None = None,
    ignore: Sequence[Key] = (),
    weight: Key | None = None,
    directed: bool = False,
    merge: str | None = None,
    edges_header: bool | None = None,
    nodes_header: bool | None = None,
    like: Columns | None = None,
    dtype: torch.dtype = torch.float32,
    **dialect: str | None,
) -> Data:
    """Read an edge list, and perhaps a node table. docs/own-graph.md has the formats.

    Columns go by name, or by position: 1 is the first and -1 the last.

    Args:
        edges: Source, target and perhaps a weight.
        nodes: An id, numeric features, and perhaps a label. Without it, the nodes are
            those that the edges name.
        label: The column of classes, where blank means unlabelled. By default, one
            called `label` or `class`, if there is one.
        id: The column of ids; the first by default.
        split: A column that holds `train`, `val`, `test` or nothing.
        ignore: Columns that are no features.
        weight: The edge list's column of weights, or `'none'`.
        directed: Do not add each edge's reverse.
        merge: `'sum'`, `'mean'` or `'max'`, for an edge with several weights.
        edges_header, nodes_header: Whether the file has a header, if that is unclear.
        like: A saved model's `columns`: read just its features, in its order.
        dtype: The type of `x`.
        **dialect: `sep`, `decimal`, `comments` and `encoding`, for both files.

    Returns:
        A graph with `edge_index`, `node_ids` (sorted, so row order never matters) and
        `notes` on what was merged or dropped. If the files have them: `edge_weight`;
        `x` and `feature_names`; `y` (-1 if unlabelled) and `class_names`; the masks.
    """
    if merge not in (None, *edge_list.MERGES):
        raise ValueError(f'merge must be one of {edge_list.MERGES}, got {merge!r}.')
    style = Dialect(
        **{key: value for key, value in dialect.items() if value is not None}
    )
    data, ids, notes, tables = Data(), None, [], [Table(edges, style)]

    if nodes is not None:
        tables.append(table := Table(nodes, style))
        names = [
            label,
            id,
            split,
            *ignore,
            *(like.names if like and like.header else ()),
        ]
        notes += node_table.find_header(table, nodes_header, names)
        if like is None:
            columns = node_table.choose_columns(table, id, label, split, ignore)
        else:
            columns = node_table.match_columns(table, like, id)
        ids = _add_nodes(data, table, columns, dtype)
        notes += _look_alikes(data.get('class_names', []))

    notes += edge_list.find_header(tables[0], edges_header, ids)
    rows = edge_list.read_rows(tables[0], ids, weight)
    index, weights, changes = edge_list.merge_rows(tables[0], rows, directed, merge)
    data.edge_index, data.num_nodes = torch.from_numpy(index), len(rows.ids)
    if weights is not None:
        data.edge_weight = torch.from_numpy(weights)
    data.node_ids = rows.ids.tolist()
    notes += [
        f'skipped {t.comments:,} comment lines of {t.path.name}'
        for t in tables
        if t.comments
    ]
    alone = np.flatnonzero(np.bincount(index.ravel(), minlength=len(rows.ids)) == 0)
    if len(alone):
        changes.append(f'nodes without edges: {brief(rows.ids[alone].tolist(), 3)}')
    data.notes = notes + changes
    return data


def _add_nodes(
    data: Data, table: Table, columns: Columns, dtype: torch.dtype
) -> pd.Index:
    wide = np.dtype(np.float64 if dtype == torch.float64 else np.float32)
    nodes = node_table.read_nodes(table, columns, wide)
    data.x = torch.from_numpy(np.ascontiguousarray(nodes.x)).to(dtype)
    data.columns, data.feature_names = columns, columns.feature_names
    if nodes.labels is not None:
        data.class_names = sorted(set(nodes.labels) - {''})
        y = pd.Index(data.class_names, object).get_indexer(
            pd.Index(nodes.labels, object)
        )
        data.y = torch.from_numpy(y).long()
    if nodes.split is not None:
        for code, name in enumerate(('train', 'val', 'test'), 1):
            data[f'{name}_mask'] = torch.from_numpy(nodes.split == code) & (data.y >= 0)
    return nodes.ids


def _look_alikes(classes: list[str]) -> list[str]:
    """Notes on classes that may be one class, typed in two ways."""
    groups = defaultdict(list)
    for name in classes:
        groups[unicodedata.normalize('NFKC', name).casefold().rstrip('.')].append(name)
    return [
        f'kept apart classes that look alike: {brief(names)}'
        for names in groups.values()
        if len(names) > 1
    ]


def read_labels(
    path: File, node_ids: Sequence[str], **dialect: str | None
) -> tuple[torch.Tensor, list[str]]:
    """Rows of (node, label), several for a node if it has several labels.

    Returns a boolean matrix [nodes, classes], and the names of the classes.
    """
    table = Table(path, Dialect(**{k: v for k, v in dialect.items() if v is not None}))
    ids = pd.Index(node_ids, object)
    first = next((n for n, row in table.top() if row and row[0] in ids), 0)
    above = table.sample[first - 1] if first else ['']
    if len(above) > 1 and (
        is_number(above[0])
        or above[0].casefold() not in ID_NAMES
        and any(row[1:2] == above[1:2] for row in table.sample[first:])
    ):
        first -= 1  # no header, but a row whose node is unknown
    table.begin(first, False)
    if table.width != 2:
        table.fail(f'{table.width} columns, but labels come as node and label.')

    numbering, nodes, labels = Numbering(ids), [], []
    for chunk in table.chunks():
        node, found = numbering.numbers(chunk.cells[:, 0]), chunk.text(1)
        for row in np.flatnonzero((node < 0) & (found != ''))[:1]:
            name = trimmed(chunk.cells[row, 0])
            table.fail(f'node {name!r} is not in the edge list.', chunk.lines[row], 0)
        nodes.append(node[found != ''])
        labels.append(found[found != ''])
    codes, classes = pd.factorize(np.concatenate(labels), sort=True)
    if len(classes) < 2:
        table.fail('fewer than two classes.')
    matrix = torch.zeros(len(ids), len(classes), dtype=torch.bool)
    matrix[np.concatenate(nodes), codes] = True
    return matrix, list(classes)
