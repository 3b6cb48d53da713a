import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.data import Data

import pyg_dagnn
from pyg_dagnn import ops
from tests.acceleration.helpers import C, N, Net, bag_of_words, edges, leaf


class OnData(Net):
    def __init__(self):
        super().__init__(p=0.5)
        self.norm = torch.nn.BatchNorm1d(3).double()

    def forward(self, data):
        data.x = self.last = self.norm(super().forward(data.x, data.edge_index))
        return {'out': data.x}


def test_it_changes_nothing_and_finds_no_difference():
    model, data = OnData(), Data(bag_of_words(), edges())
    model(copy.copy(data))
    state, x, seed = copy.deepcopy(model.state_dict()), data.x, torch.get_rng_state()
    found = pyg_dagnn.compare(model, data)
    assert max(found.output_difference, found.gradient_difference) < 1e-12
    assert_close(model.state_dict(), state)
    assert data.x is x and torch.equal(seed, torch.get_rng_state())
    assert all(p.grad is None for p in model.parameters())
    assert pyg_dagnn.routes(model)['first'].reason == 'it is not accelerated'
    for cost in found.plain, found.accelerated:
        assert [*cost.shares] == ['first', 'second', '(the rest)']
        assert sum(cost.shares.values()) == pytest.approx(1)
    assert 'fused: message is a weighted sum' in str(found)


def test_it_finds_a_wrong_result(monkeypatch):
    total = ops.weighted_sum
    monkeypatch.setattr(ops, 'weighted_sum', lambda *args: 1.5 * total(*args))
    found = pyg_dagnn.compare(pyg.SimpleConv(), leaf(N, C), edge_index=edges())
    assert (found.output_difference, found.gradient_difference) == pytest.approx(
        (0.5, 0.5)
    )
    without = pyg_dagnn.compare(pyg.SimpleConv(), leaf(N, C).detach(), edges())
    assert without.gradient_difference is None


def test_it_counts_the_bytes_of_the_messages():
    index = torch.randint(N, (2, 5000))
    found = pyg_dagnn.compare(pyg.SimpleConv(), leaf(N, 64), index)
    assert 1 <= found.plain.memory / (5000 * 64 * 8) < 3
