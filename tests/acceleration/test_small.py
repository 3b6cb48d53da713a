"""Batches of small graphs, and dropout on hidden rows, with the users' thresholds."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch.testing import assert_close

from pyg_dagnn import accelerate, routes
from pyg_dagnn.acceleration import layers, lower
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
    assert found[''] == ('fused', lower.LISTED)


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


def test_only_a_larger_call_is_looked_at_again(monkeypatch):
    calls, call = [], layers.call
    monkeypatch.setattr(layers, 'call', lambda *a: calls.append(1) or call(*a))
    layer, (x, index) = accelerate(pyg.SimpleConv()), batch()
    for times in 1, 1, 8:
        layer(x, index.repeat(1, times))
    assert len(calls) == 2 and routes(layer)[''].name == 'fused'


class Hidden(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.SimpleConv()

    def forward(self, x, edge_index):
        self.rows = self.conv(x, edge_index).relu()
        return F.dropout(self.rows, 0.25, self.training)


def test_dropout_on_hidden_rows():
    (x, index), outs = batch(), []
    models = accelerate(Hidden()), accelerate(Hidden(), dropout=False), Hidden()
    for model in models[0], *models:
        torch.manual_seed(0)
        outs.append(model(x, index))
    assert (
        outs[0].equal(outs[1]) and outs[2].equal(outs[3]) and not outs[0].equal(outs[2])
    )
    rows = models[0].rows
    (factor,) = torch.autograd.grad(outs[1].sum(), rows)
    assert_close(outs[1], rows * factor)
    assert factor.unique().tolist() == pytest.approx([0, 4 / 3])
    assert factor.mean().item() == pytest.approx(1, abs=0.01)
    assert models[0].eval()(x, index).equal(models[0].rows)
