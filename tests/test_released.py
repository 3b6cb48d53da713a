"""Programs and files of releases. Commit d00bef8 wrote released/, and 5e745e0 *-v2."""

from pathlib import Path

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import GCNConv
from pyg_dagnn.nn.base import GCNLayer
from tests.oracle import dense_adjacency, random_graph

RELEASED = Path(__file__).parent / 'released'


@pytest.mark.parametrize('script', [False, True])
def test_pickled_modules(script):
    saved = torch.load(RELEASED / 'modules.pt', weights_only=False)
    for module, want in zip(saved['modules'], saved['outputs'], strict=True):
        module = torch.jit.script(module) if script else module
        assert_close(module(*saved['inputs']), want)


def test_every_module_pickled_by_the_second_release():
    saved = torch.load(RELEASED / 'modules-v2.pt', weights_only=False)
    for module, want in zip(saved['modules'], saved['outputs'], strict=True):
        assert_close(module(*saved['inputs']), want)


class TwoHops(GCNLayer):
    def forward(self, x: Tensor, edge_index: Adj, weight: OptTensor = None) -> Tensor:
        adj = self._adjacency(x, edge_index, weight, 3)
        return self._hop(self._hop(x, adj), adj)


def test_a_layer_written_on_gcn_layer():
    layer, x, graph = TwoHops(), torch.randn(9, 3).double(), random_graph()
    want = dense_adjacency(layer, *graph, 9).matrix_power(2) @ x
    assert_close(layer(x, *graph), want)
    assert_close(torch.jit.script(layer)(x, *graph), want)
    assert isinstance(GCNConv(1, 1), GCNLayer)
