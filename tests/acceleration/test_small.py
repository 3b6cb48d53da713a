"""Batches of small graphs, with the users' thresholds."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear

from pyg_dagnn import accelerate, routes
from pyg_dagnn.acceleration.messages import lower
from tests.acceleration.helpers import compare, leaf

pytestmark = pytest.mark.real_sizes
NODES, EDGES, WIDTH = 900, 2500, 45


def batch():
    return leaf(NODES, WIDTH), torch.randint(NODES - 1, (2, EDGES))


@pytest.mark.parametrize('threads', [1, 2])
@pytest.mark.parametrize('train_eps', [False, True])
@pytest.mark.parametrize('bonds', [None, WIDTH, 3])
def test_gin_and_gine(bonds, train_eps, threads, set_threads):
    set_threads(threads)
    args = (Linear(WIDTH, 4), 0.3, train_eps)
    if bonds is None:
        found = compare(pyg.GINConv(*args), *batch())
    else:
        layer = pyg.GINEConv(*args, edge_dim=None if bonds == WIDTH else bonds)
        found = compare(layer, *batch(), leaf(EDGES, bonds))
    assert found[''] == ('fused', lower.UNSORTED)


@pytest.mark.parametrize(
    'options',
    [{'aggr': 'mean'}, {'flow': 'target_to_source'}],
)
def test_other_settings_are_honoured(options):
    assert compare(pyg.GINConv(Linear(WIDTH, 4), **options), *batch())[''].name == 'pyg'


def test_other_arguments_get_pygs_answer_or_its_error():
    layer, (x, index) = pyg.GINEConv(Linear(WIDTH, 4)), batch()
    compare(layer, x, index, leaf(1, WIDTH))
    compare(layer, (x, x + 1), index, leaf(EDGES, WIDTH))
    with pytest.raises(ValueError, match='dimensionalities'):
        accelerate(layer)(x, index, leaf(EDGES, 3))
    with pytest.raises(IndexError):
        layer(x[:-2], index, leaf(EDGES, WIDTH))


def test_gcn():
    assert compare(pyg.GCNConv(WIDTH, 8), *batch())[''].name == 'fused'


def test_no_verdict_sticks_to_a_call_of_another_size():
    """The first call has the larger tensors, and the second the larger graph."""
    layer, (x, index) = accelerate(pyg.SimpleConv()), batch()
    found = []
    for inputs in [(leaf(40_000, WIDTH), index), (x, index.repeat(1, 30))] * 2:
        layer(*inputs)
        found.append(routes(layer)[''].name)
    assert found == ['pyg', 'fused'] * 2
