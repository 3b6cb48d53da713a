"""What the tables looked like in training, and how later ones differ from that."""

from typing import Any

import numpy as np
from torch_geometric.data import Data

from pyg_dagnn.data.messages import brief, short
from pyg_dagnn.prediction.features import Encoded
from pyg_dagnn.training.schema import Schema

Profile = dict[str, Any]  # plain values
TAIL = 0.01  # a column's usual range leaves out this share at each end
MIN_RISE = 0.1  # of a share of the rows; less moves few predictions
MAX_LISTED = 5  # columns for each kind of difference
_WORDS = {
    'blank': 'are blank',
    'unseen': 'are new to the model',
    'outside': 'lie outside the usual range',
}


def profile(blocks: list[Encoded], data: Data, labelled: float) -> Profile:
    columns = []
    for block in blocks:
        usual = None
        if block.values is not None and not np.isnan(block.values).all():
            usual = np.nanquantile(
                block.values, [TAIL, 1 - TAIL], method='nearest'
            ).tolist()
        columns.append({'range': usual} | _shares(block, usual))
    degree = data.num_edges / data.num_nodes
    return {'columns': columns, 'degree': degree, 'labelled': labelled}


def of_columns(blocks: list[Encoded], schema: Schema) -> list[str]:
    """A sentence for each share that has risen. Early model files have no profile."""
    found: dict[str, list[tuple[str, str]]] = {kind: [] for kind in _WORDS}
    then = schema.profile.get('columns', ())
    for name, block, before in zip(schema.columns.feature_names, blocks, then):
        for kind, share in _shares(block, before['range']).items():
            if share > before[kind] + MIN_RISE:
                span = (
                    ' ({:.6g} to {:.6g})'.format(*before['range'])
                    if kind == 'outside'
                    else ''
                )
                text = (
                    f'{share:.0%} of the cells of {short(name)} {_WORDS[kind]}{span}, '
                    f'against {before[kind]:.0%} in training'
                )
                found[kind].append((name, text))
    sentences = []
    for kind, columns in found.items():
        sentences += [text for _, text in columns[:MAX_LISTED]]
        if more := [name for name, _ in columns[MAX_LISTED:]]:
            sentences.append(
                f'more cells than in training also {_WORDS[kind]} in {brief(more)}'
            )
    return sentences


def of_graph(data: Data, schema: Schema) -> list[str]:
    sentences = []
    if 'weight' in schema.taken and data.edge_weight is None and data.num_edges:
        name = schema.taken['weight']
        sentences.append(
            f'the model was trained with weights ({name}), but these edges have none'
        )
    if data.directed != schema.directed:
        kind = 'directed' if schema.directed else 'undirected'
        sentences.append(f'the model was trained on {kind} edges, and these are not')
    degree, before = data.num_edges / data.num_nodes, schema.profile.get('degree', 0)
    if degree < before / 2:
        sentences.append(
            f'a node has {degree:.3g} edges on average, against {before:.3g} before'
        )
    return sentences


def of_labels(labelled: float, schema: Schema) -> list[str]:
    """For a model that takes labels, of which this share is known."""
    before = schema.profile.get('labelled', 0)
    if labelled == 0:
        return [
            'the model takes known labels, but the table has none, so it scores lower'
        ]
    if labelled < before / 4:
        return [
            f'the model takes known labels, but {labelled:.0%} of the nodes have one, '
            f'against {before:.0%} in training'
        ]
    return []


def _shares(block: Encoded, usual: list[float] | None) -> dict[str, float]:
    shares = {'blank': float(block.blank.mean())}
    if block.unseen is not None:
        shares['unseen'] = float(block.unseen.mean())
    if block.values is not None and usual is not None:
        slack = 1e-6 * max(
            map(abs, usual)
        )  # for a table that was saved with fewer digits
        outside = (block.values < usual[0] - slack) | (block.values > usual[1] + slack)
        shares['outside'] = float(outside.mean())
    return shares
