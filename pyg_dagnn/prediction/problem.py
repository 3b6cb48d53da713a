"""From a user's tables to a graph that is ready to train on, or to predict for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import node_table
from pyg_dagnn.data.formats import Source
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.structure import read_structure
from pyg_dagnn.data.table import Key, Table
from pyg_dagnn.prediction import features, target
from pyg_dagnn.training.classifier import Classifier, Schema
from pyg_dagnn.training.presets import MODELS

TASKS = ('classify', 'regress')


class Problem(NamedTuple):
    data: Data  # y holds classes or -1, or else standardised numbers or NaN
    schema: Schema
    origin: np.ndarray  # the feature that each column of x came from
    ids: pd.Series  # as the user gave them, indexed by their rows


def for_training(
    edges: Source,
    nodes: Source | None,
    label: Key | None = None,
    task: str | None = None,
    split: Key | None = None,
    ignore: Sequence[Key] = (),
    unlabelled: Sequence[str] | None = None,
    **options: Any,
) -> Problem:
    if task not in (None, *TASKS):
        raise ValueError(f'task must be one of {TASKS}, got {task!r}.')
    ignore = [ignore] if isinstance(ignore, (str, int)) else ignore
    data, table, id = _read(edges, nodes, keys=[label, split, *ignore], **options)
    columns = node_table.choose_columns(table, id, label, split, ignore)
    if not columns.answers:
        table.fail(f'say which column to predict with {option("label")}.')
    named = table.named(['split'])
    if split is None and named in columns.features and _is_split(table, named):
        columns.features.remove(named)
        columns.answers.append(named)
    schema, notes = features.learn(table, columns)
    schema.unlabelled = (
        [unlabelled]
        if isinstance(unlabelled, str)
        else unlabelled and [*map(str, unlabelled)]
    )
    schema.directed, column = data.directed, columns.answers[0]
    data.taken |= {
        r: table.names[c] for r, c in zip(('label', 'split'), columns.answers)
    }

    labels, more = node_table.read_labels(table, column, unlabelled)
    known = (labels != '').to_numpy()
    data.notes += notes + more
    for parts in columns.answers[1:]:
        for name, mask in node_table.read_split(table, parts).items():
            data[name] = torch.from_numpy(mask & known)
    seen = known & ~data.test_mask.numpy() if 'test_mask' in data else known
    if (task or target.task_of(table, column, labels[seen])) == 'classify':
        _, schema.class_names, more = node_table.read_classes(table, column, labels)
        data.notes += more
        if table.frame.dtypes.iloc[column].kind in 'biuf':
            values = dict(
                zip(labels, table.frame.iloc[:, column].convert_dtypes().tolist())
            )
            schema.class_values = [values[name] for name in schema.class_names]
    else:
        schema.unit = features.unit_of(labels[seen])
        values = target.amounts(table, column, labels, schema.unit)[seen]
        if len({*values}) < 2:
            table.fail('two different labels are needed.', None, column)
        schema.target = float(values.mean()), float(values.std())
    data.y = target.encode(table, column, labels, schema)
    problem = _with_features(data, table, id, schema.columns, schema)
    schema.width = data.num_features
    if telling := target.telling_columns(data, schema, problem.origin, seen):
        data.notes.append(
            f'warning: {brief(telling)} alone gives the label away. If it will not be '
            f'known when you predict, leave it out with {option("ignore")}'
        )
    return problem


def for_prediction(
    edges: Source,
    nodes: Source | None,
    classifier: Classifier,
    unlabelled: Sequence[str] | None = None,
    **options: Any,
) -> Problem:
    """If the model takes labels, `y` has the table's, and the masks its split."""
    schema = classifier.schema
    options = {'directed': schema.directed} | options
    data, table, id = _read(edges, nodes, like=schema.columns, **options)
    columns = node_table.match_columns(table, id, schema.columns)
    if classifier.takes_labels and columns.answers:
        column, unlabelled = columns.answers[0], unlabelled or schema.unlabelled
        labels = node_table.read_labels(table, column, unlabelled)[0]
        data.y = target.encode(table, column, labels, schema)
        data.taken['label'] = table.names[column]
        new = sorted({*labels} - {'', *schema.class_names})
        if new and schema.target is None:
            data.notes.append(
                f'took labels that the model lacks as unknown: {brief(new)}'
            )
        for parts in columns.answers[1:]:
            for name, mask in node_table.read_split(table, parts).items():
                data[name] = torch.from_numpy(mask)
    return _with_features(data, table, id, columns, schema)


def labelled(y: torch.Tensor) -> torch.Tensor:
    return ~y.isnan() if y.is_floating_point() else y >= 0


def check_model(model: str, schema: Schema) -> None:
    if not (schema.columns.features or MODELS[model].from_structure):
        raise ValueError(
            f'{model} needs features, but has none. Pass {option("model", "auto")}.'
        )


def _read(
    edges: Source, nodes: Source | None, **options: Any
) -> tuple[Data, Table, int]:
    data, found = read_structure(edges, nodes, **options)
    if found is None:
        raise ValueError(f'The edges come with no node table. Pass {option("nodes")}.')
    if data.edge_weight is not None:
        data.edge_weight = data.edge_weight.float()
    return data, *found


def _with_features(
    data: Data, table: Table, id: int, columns: node_table.Columns, schema: Schema
) -> Problem:
    matrix, origin = features.encode(table, columns, schema)
    data.x, ids = features.to_tensor(matrix), table.frame.iloc[:, id]
    if table.unit == 'line':
        ids = pd.Series(data.node_ids, ids.index)
    return Problem(data, schema, origin, ids)


def _is_split(table: Table, column: Any) -> bool:
    found = {text.casefold() for text in table.text(column).to_pylist()}
    return found <= node_table.SPLITS.keys() and bool(found & {'train', 'training'})
