"""A user's files or DataFrames as a PyG graph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import node_table
from pyg_dagnn.data.cells import find
from pyg_dagnn.data.messages import brief, option, warn_of
from pyg_dagnn.data.node_table import Layout
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import Source
from pyg_dagnn.data.sources.headers import ID_NAMES, LABEL_NAMES
from pyg_dagnn.data.structure import Nodes, layout_of, open_nodes, read_structure
from pyg_dagnn.data.table import Key, Table


def read_graph(
    edges: Source,
    nodes: Source | None = None,
    *,
    label: Key | None = None,
    split: Key | None = None,
    ignore: Sequence[Key] = (),
    unlabelled: Sequence[str] | None = None,
    like: Layout | None = None,
    dtype: torch.dtype | None = None,
    id: Key | None = None,
    source: Key | None = None,
    target: Key | None = None,
    weight: Key | None = None,
    directed: bool | None = None,
    merge: str | None = None,
    unknown_nodes: str | None = None,
    edges_header: bool | None = None,
    nodes_header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    comments: str | None = None,
    encoding: str | None = None,
) -> Data:
    """Read edges, and perhaps a node table. docs/files.md has the formats.

    Columns go by name, or by position: 1 is the first and -1 the last.

    Args:
        edges: A file, a DataFrame or a networkx graph.
        nodes: A file or a DataFrame with an id, numeric features, and perhaps a label.
            Without it, the graph's own nodes and their attributes serve.
        label: The column of classes; by default, one called `label` or `class`.
        split: A column that holds `train`, `val`, `test` or nothing.
        ignore: Columns that are no features.
        unlabelled: Labels that mean none, as a blank does, in place of `NA` and such.
        like: A saved model's `columns`: read as in its training, and just its features.
        dtype: The type of `x`. By default float32, unless that would flatten a column.
        id, source, target: The columns of ids and of the edges' ends, if unclear.
        weight: The edges' column of weights, or `'none'`.
        directed: Do not add each edge's reverse. By default, as the format says.
        merge: `'sum'`, `'mean'` or `'max'`, for an edge with several weights.
            Without weights, `'sum'` counts the rows of each edge.
        unknown_nodes: `'drop'` the edges to nodes that the table lacks, or `'add'`
            those nodes, with zeros as their features.
        edges_header, nodes_header: Whether the file has a header, if unclear.
        sep, comments, encoding: How text files are written.
        decimal: The decimal mark of numbers that are text, in any source.

    Returns:
        A graph with `edge_index`, `directed`, `node_ids` (sorted, so row order never
        matters), the columns `taken` for each role, and `notes` on what was merged or
        dropped. If the files have them: `edge_weight`; `x` and `feature_names`; `y`
        (-1 if unlabelled) and `class_names`; the masks.
    """
    ignore = [ignore] if isinstance(ignore, (str, int)) else ignore
    keys = [label, split, *ignore]
    reading = Reading(
        id, source, target, weight, directed, merge, unknown_nodes,
        edges_header, nodes_header, sep, decimal, comments, encoding,
    )  # fmt: skip
    data, found = read_structure(edges, nodes, reading, keys, like)
    warn_of(data.pop('warnings'))
    if found is None or nodes is None and found.table.width == 1:
        if like or unlabelled or any(key is not None for key in keys):
            raise ValueError(f'The nodes have no columns. Pass {option("nodes")}.')
        return data
    table = found.table
    if like is not None:
        columns = replace(node_table.match_columns(table, found.id, like), answers=[])
    else:
        columns = node_table.choose_columns(table, found.id, label, split, ignore)
    # A graph's own attributes are often names or colours.
    if nodes is None and like is None:
        numeric = [c for c in columns.features if np.isfinite(table.floats(c)).all()]
        if unused := [table.names[c] for c in columns.features if c not in numeric]:
            data.notes.append(
                f'left out attributes that are not numbers: {brief(unused)}'
            )
        columns = replace(columns, features=numeric)
    elif not columns.features:
        table.fail('no feature columns. `pyg-dagnn embed` makes features from edges.')
    if columns.features:
        data.x = _features(found, columns.features, dtype)
    data.columns = layout_of(data, columns, reading)
    data.feature_names = columns.feature_names
    if columns.answers:
        _add_answers(data, table, columns.answers, unlabelled)
    return data


def _features(
    nodes: Nodes, columns: list[int], dtype: torch.dtype | None
) -> torch.Tensor:
    table, listed = nodes.table, ~nodes.added
    if nodes.added.any():
        table = replace(table, frame=table.frame[listed])
    x = torch.zeros(len(listed), len(columns), dtype=dtype or torch.float32)
    rows = torch.from_numpy(listed) if nodes.added.any() else slice(None)
    advice = f' Features must be numbers; leave a column out with {option("ignore")}.'
    for n, column in enumerate(columns):
        values = table.numbers(column, advice)
        if dtype is None and _is_flattened(values):
            problem = 'float32 cannot tell its values apart.'
            table.fail(f'{problem} Pass dtype=torch.float64.', None, column)
        x[rows, n] = torch.tensor(values, dtype=x.dtype)
    return x


def _is_flattened(values: np.ndarray) -> bool:
    """Whether float32 closes many of the gaps between them, as between time stamps."""
    distinct = np.unique(values)
    is_gap = np.diff(distinct) > 1e-13 * np.abs(distinct[1:])  # and no rounding error
    is_closed = np.diff(distinct.astype(np.float32)) == 0
    return bool(is_gap.any() and is_closed[is_gap].mean() >= 0.25)


def _add_answers(
    data: Data, table: Table, columns: list[int], unlabelled: Sequence[str] | None
) -> None:
    labels, notes = node_table.read_labels(table, columns[0], unlabelled)
    y, data.class_names, more = node_table.read_classes(table, columns[0], labels)
    data.y, data.notes = torch.from_numpy(y), data.notes + notes + more
    data.taken |= {role: table.names[c] for role, c in zip(('label', 'split'), columns)}
    for column in columns[1:]:
        for name, mask in node_table.read_split(table, column).items():
            data[name] = torch.from_numpy(mask) & (data.y >= 0)


def read_labels(
    path: Source,
    node_ids: Sequence[str],
    *,
    id: Key | None = None,
    label: Key | None = None,
    unlabelled: Sequence[str] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    comments: str | None = None,
    encoding: str | None = None,
) -> tuple[torch.Tensor, list[str]]:
    """Rows of (node, label), several for a node if it has several labels.

    The options are those of :func:`read_graph`.

    Returns:
        A boolean matrix [nodes, classes], and the names of the classes.
    """
    reading = Reading(
        id, sep=sep, decimal=decimal, comments=comments, encoding=encoding
    )
    matrix, classes, _, warnings = label_matrix(
        path, node_ids, reading, label, unlabelled
    )
    warn_of(warnings)
    return matrix, classes


def label_matrix(
    path: Source,
    node_ids: Sequence[str],
    reading: Reading,
    label: Key | None,
    unlabelled: Sequence[str] | None,
) -> tuple[torch.Tensor, list[str], list[str], list[str]]:
    """`read_labels`, notes on what it took, and warnings."""
    id, ids = reading.id, pa.array(node_ids, pa.large_string())
    table = open_nodes(path, reading, [id, label, *LABEL_NAMES], ids)
    skip = table.row_names if table.width >= table.row_names + 2 else 0
    columns = list(range(skip, table.width))
    answer = table.named(LABEL_NAMES) if label is None else table.column(label, 'label')
    node = table.named(ID_NAMES) if id is None else table.column(id, 'id')
    if node is None:
        node = next(column for column in columns if column != answer)
    if answer is None and len(columns) > 2:
        table.fail(f'{len(columns)} columns. Name the labels with {option("label")}.')
    if answer is None:
        answer = next(column for column in columns if column != node)

    labels, notes = node_table.read_labels(table, answer, unlabelled)
    y, classes, more = node_table.read_classes(table, answer, labels)
    found = find(table.text(node), ids)
    for row in np.flatnonzero((found < 0) & (y >= 0))[:1]:
        table.fail(
            f'node {table.cell(row, node)!r} is not in the edge list.', row, node
        )
    matrix = torch.zeros(len(ids), len(classes), dtype=torch.bool)
    matrix[found[y >= 0], y[y >= 0]] = True
    taken = f'id: {table.names[node] or "the row names"}; label: {table.names[answer]}'
    return matrix, classes, [taken, *notes, *more], table.warnings
