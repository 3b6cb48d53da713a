"""From a user's tables to a graph that is ready to train on, or to predict for."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from pyg_dagnn.data import load_dataset, node_table, stratified_split
from pyg_dagnn.data.cells import MISSING
from pyg_dagnn.data.datasets import LARGER, draw_split
from pyg_dagnn.data.messages import UsageError, brief, option
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import Source
from pyg_dagnn.data.structure import Nodes, layout_of, read_structure
from pyg_dagnn.data.table import Key, Table
from pyg_dagnn.prediction import columns, drift, features, target
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.schema import Schema

TASKS = ('classify', 'regress')
FILES = 'files'


class Problem(NamedTuple):
    data: Data  # y holds classes or -1, or else standardised numbers or NaN
    schema: Schema
    origin: np.ndarray  # the feature that each column of x came from
    ids: pd.Series  # as the user gave them, indexed by their rows
    table: Table | None = None
    places: Sequence[int] = ()  # the table's column for each feature
    name: str = FILES  # or that of a data set, whose presets apply
    split_kind: str = 'stratified'

    @property
    def warnings(self) -> list[str]:
        """What the user has to hear. `data.notes` are what they may want to."""
        return self.data.get('warnings', [])

    def split(self, seed: int) -> Data:
        """A shallow copy of the graph with its three masks."""
        if self.split_kind == 'public':
            return copy.copy(self.data)
        if self.split_kind == 'random':
            return draw_split(self.name, self.data, seed)
        return _stratified(self.data, seed)

    def in_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A row for each node, by its id and in the order of the user's table."""
        frame = frame.set_axis(pd.Index(self.ids, name='id'))
        return frame.iloc[self.ids.index.argsort()]


def of_dataset(name: str, root: str | None, split: str | None) -> Problem:
    if name in LARGER and split == 'public':
        raise UsageError(f'{name} has no public split.')
    kind = 'random' if name in LARGER else split or 'public'
    data = load_dataset(name, root)
    origin, ids = np.arange(data.num_features), pd.Series(range(data.num_nodes))
    return Problem(data, Schema.of(data), origin, ids, name=name, split_kind=kind)


def for_training(
    edges: Source,
    nodes: Source | None,
    label: Key | None = None,
    task: str | None = None,
    split: Key | None = None,
    ignore: Sequence[Key] = (),
    unlabelled: Sequence[str] | None = None,
    reading: Reading | None = None,
) -> Problem:
    if task not in (None, *TASKS):
        raise UsageError(f'task must be one of {TASKS}, got {task!r}.')
    reading = reading or Reading()
    ignore = [ignore] if isinstance(ignore, (str, int)) else ignore
    data, found = _required(
        read_structure(edges, nodes, reading, [label, split, *ignore])
    )
    table = found.table
    roles = node_table.choose_columns(table, found.id, label, split, ignore)
    if not roles.answers:
        table.fail(f'say which column to predict with {option("label")}.')
    named = table.named(['split'])
    if (
        split is None
        and named is not None
        and named in roles.features
        and _is_split(table, named)
    ):
        roles.features.remove(named)
        roles.answers.append(named)

    schema, notes = columns.learn(table, roles)
    schema.directed = data.directed
    layout = layout_of(data, roles, reading)
    schema.reading, schema.taken = layout.reading, layout.taken
    schema.counts_rows = reading.merge == 'sum' and 'weight' not in layout.taken
    if unlabelled is not None:
        schema.unlabelled = (
            [unlabelled] if isinstance(unlabelled, str) else [*map(str, unlabelled)]
        )

    column = roles.answers[0]
    labels, more = node_table.read_labels(table, column, unlabelled)
    known = seen = (labels != '').to_numpy()
    _add_answers(data, table, roles.answers, known)
    if 'train_mask' in data:
        if not data.train_mask.any():
            table.fail('no node with a label is in train.', None, roles.answers[1])
        seen = known & ~data.test_mask.numpy()
    data.notes += notes + more + target.learn(table, column, labels, seen, task, schema)
    target.encode(table, column, labels, schema, data)

    blocks = features.encode(table, schema.columns, schema)
    problem = _with_features(data, found, schema.columns, blocks, schema)
    schema.width = data.num_features
    schema.profile = drift.profile(blocks, data, float(known.mean()))
    if telling := target.telling_columns(data, schema, problem.origin, seen):
        problem.warnings.append(
            f'{brief(telling)} alone gives the label away. If it will not be known '
            f'when you predict, leave it out with {option("ignore")}'
        )
    return problem


def for_prediction(
    edges: Source,
    nodes: Source | None,
    classifier: Classifier,
    unlabelled: Sequence[str] | None,
    reading: Reading,
) -> Problem:
    """Read as in training, unless the tables or the user say otherwise.

    If the model takes labels, `y` has the table's, and the masks its split.
    """
    schema = classifier.schema
    like = schema.layout
    data, found = _required(read_structure(edges, nodes, reading, (), like))
    table = found.table
    roles = node_table.match_columns(table, found.id, like)
    blocks = features.encode(table, roles, schema)
    problem = _with_features(data, found, roles, blocks, schema)
    data.warnings += drift.of_graph(data, schema) + drift.of_columns(blocks, schema)
    if classifier.takes_labels and roles.answers:
        column = roles.answers[0]
        unlabelled = schema.unlabelled if unlabelled is None else unlabelled
        unlabelled = MISSING if unlabelled is None else unlabelled
        labels, _ = node_table.read_labels(table, column, unlabelled)
        target.encode(table, column, labels, schema, data)
        _add_answers(data, table, roles.answers, np.ones(len(labels), bool))
        new = labels[(labels != '') & ~target.labelled(data.y).numpy()]
        if len(new):
            problem.warnings.append(
                f'{len(new):,} labels that the model lacks count as unknown: '
                f'{brief(sorted({*new}))}'
            )
    return problem


def _required(read: tuple[Data, Nodes | None]) -> tuple[Data, Nodes]:
    data, found = read
    if found is None:
        raise ValueError(f'The edges come with no node table. Pass {option("nodes")}.')
    if data.edge_weight is not None:
        data.edge_weight = data.edge_weight.float()
    return data, found


def _add_answers(
    data: Data, table: Table, answers: list[int], known: np.ndarray
) -> None:
    for role, column in zip(('label', 'split'), answers):
        data.taken[role] = table.names[column]
    for column in answers[1:]:
        for name, mask in node_table.read_split(table, column).items():
            data[name] = torch.from_numpy(mask & known)


def _with_features(
    data: Data,
    nodes: Nodes,
    roles: node_table.Columns,
    blocks: list[features.Encoded],
    schema: Schema,
) -> Problem:
    table = nodes.table
    data.x, origin = features.joined(blocks, data.num_nodes)
    ids = table.frame.iloc[:, nodes.id]
    if table.unit == 'line':
        ids = pd.Series(data.node_ids, ids.index)
    kind = 'given' if 'train_mask' in data else 'stratified'
    return Problem(data, schema, origin, ids, table, roles.features, FILES, kind)


def _stratified(data: Data, seed: int) -> Data:
    """`stratified_split`, for numbers too, and where no test node has a label."""
    strata = copy.copy(data)
    del strata.node_ids  # which `Data.to` would visit one by one
    if data.y.is_floating_point():
        strata.y = -data.y.isnan().long()
    untested = 'test_mask' in data and not data.test_mask.any()
    if untested:
        strata.test_mask = data.train_mask
    strata = stratified_split(strata, seed)
    strata.y = data.y
    if untested:
        strata.test_mask = data.test_mask
    return strata


def _is_split(table: Table, column: int) -> bool:
    found = {text.casefold() for text in table.text(column).to_pylist()}
    parts = {node_table.SPLITS.get(text) for text in found}
    return None not in parts and parts != {0}
