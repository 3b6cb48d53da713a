"""What moved one node's prediction: its columns, and its neighbours."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor
from tqdm import tqdm

from pyg_dagnn.data.cells import find
from pyg_dagnn.prediction import answers, scores, target
from pyg_dagnn.prediction.features import to_matrix, to_tensor
from pyg_dagnn.prediction.problem import Problem
from pyg_dagnn.training.classifier import Classifier

DONORS = 8  # rows from across a column's range, whose cells stand in for the node's
MAX_NEIGHBOURS = 200  # each costs a pass over the graph
MIN_EFFECT = 1e-4  # on a probability; below it, the order is mostly rounding
Predict = Callable[..., float]


def of_node(classifier: Classifier, problem: Problem, id: object) -> pd.DataFrame:
    """`kind`, `name`, `value` and `effect`, with the largest effects first.

    An effect is how far the value, or the probability of the predicted class, falls if
    the node has other nodes' cells in that column, or loses its edges with that node.
    """
    data, schema = problem.data, classifier.schema
    ids = pa.array(data.node_ids, pa.large_string())
    (node,) = find(pa.array([str(id)], ids.type), ids)
    if node < 0:
        raise ValueError(f'There is no node {str(id)!r} in the table.')
    known = answers.shown_to(node, data)
    out = classifier.outputs(data, known)[[node]]
    guess = None if schema.target else int(scores.classes(out, schema)[0])

    def predict(**changes: Tensor) -> float:
        out = classifier.outputs(copy.copy(data).update(changes), known)[[node]]
        return float(target.decode(out, schema)[0] if guess is None else out[0, guess])

    whole = predict()
    rows = [
        *_columns(problem, node, predict),
        *_neighbours(problem, node, known, predict),
    ]
    frame = pd.DataFrame(rows, columns=['kind', 'name', 'value', 'effect'])
    frame['effect'] = whole - frame['effect']
    if guess is not None and frame['effect'].abs().max() < MIN_EFFECT:
        problem.warnings.append(
            'no one column or neighbour moves this prediction, so their order says '
            'little: several causes may each suffice'
        )
    frame = frame.sort_values('effect', key=abs, ascending=False, kind='stable')
    frame.attrs['prediction'] = whole if guess is None else schema.class_names[guess]
    return frame.reset_index(drop=True)


def _columns(
    problem: Problem, node: int, predict: Predict
) -> Iterator[tuple[str, str, str, float]]:
    table, trained = problem.table, problem.schema.columns
    assert table is not None
    X, whole = to_matrix(problem.data.x).tocsc(), predict()
    for feature, name in enumerate(
        tqdm(trained.feature_names, 'explain', disable=None, leave=False)
    ):
        own = np.flatnonzero(problem.origin == feature)
        block = X[:, own].tocsr()
        order = np.argsort(block @ np.arange(1, len(own) + 1), kind='stable')
        donors = order[((np.arange(DONORS) + 0.5) / DONORS * len(order)).astype(int)]
        steps = block[donors].toarray() - block[node].toarray()
        total = 0.0
        for step, count in zip(*np.unique(steps, axis=0, return_counts=True)):
            change = scipy.sparse.csc_matrix(
                (step, (np.full(len(own), node), own)), X.shape
            )
            total += count * (predict(x=to_tensor(X + change)) if step.any() else whole)
        yield 'column', name, table.cell(node, problem.places[feature]), total / DONORS


def _neighbours(
    problem: Problem, node: int, known: Tensor, predict: Predict
) -> Iterator[tuple[str, object, str, float]]:
    """Each with its label, if the model was shown that."""
    data, schema = problem.data, problem.schema
    source, goal = data.edge_index
    weight = (
        torch.ones(len(source)).float()
        if data.edge_weight is None
        else data.edge_weight
    )
    into = (goal == node) & (source != node)
    near = source[into][weight[into].argsort(descending=True, stable=True)]
    if len(near) > MAX_NEIGHBOURS:
        problem.warnings.append(
            f'only the {MAX_NEIGHBOURS} heaviest of its {len(near):,} edges are tried'
        )
    for other in tqdm(
        near[:MAX_NEIGHBOURS].tolist(), 'explain', disable=None, leave=False
    ):
        gone = (source == other) & (goal == node)
        if not data.directed:
            gone |= (source == node) & (goal == other)
        changes = {'edge_index': data.edge_index[:, ~gone]}
        if data.edge_weight is not None:
            changes['edge_weight'] = weight[~gone]
        label = ''
        if known[other]:
            label = (
                f'{data.amounts[other]:g}'
                if schema.target
                else schema.class_names[data.y[other]]
            )
        yield 'neighbour', problem.ids.iloc[other], label, predict(**changes)
