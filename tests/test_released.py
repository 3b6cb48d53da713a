"""Programs and files of releases. Commit d00bef8 wrote released/, and 5e745e0 *-v2."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import GCNConv, NodePredictor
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


def second_tables():
    random, n = np.random.default_rng(0), np.arange(60)
    nodes = pd.DataFrame({'id': n, 'size': random.normal(size=60).round(3)})
    nodes['city'] = np.array(['Oslo', 'Rome', 'Lima'])[n % 3]
    nodes['day'] = [f'{k % 28 + 1}.{k % 12 + 1}.2020' for k in n]
    nodes['price'] = nodes['size'] + n % 3
    return nodes, pd.DataFrame({'source': n, 'target': (n + 3) % 60})


@pytest.mark.parametrize('name', ['model-v2.pt', 'predictor-v2.pickle'])
def test_a_predictor_of_the_second_release(name):
    if name.endswith('.pt'):
        predictor = NodePredictor.load(RELEASED / name)
    elif pd.__version__ < '3':
        pytest.skip('pandas 3 wrote its tables')
    else:
        predictor = pickle.loads((RELEASED / name).read_bytes())
        assert predictor.explain().index[0] in ('size', 'city')
    want = json.loads((RELEASED / 'predictions-v2.json').read_text())
    assert predictor.predict(*second_tables()).value.tolist() == pytest.approx(
        want, abs=1e-5
    )


def test_a_checkpoint_of_the_second_release_resumes_to_its_result(run):
    shutil.copy(RELEASED / 'checkpoint-v2.pt', 'checkpoint.pt')
    # Without dropout: its masks followed SciPy's order of the nodes, which varies.
    flags = '--hidden 4 --K 2 --dropout 0 --epochs 14 --checkpoint checkpoint.pt'
    assert run(f'train {flags} --json')['test_accuracy'] == pytest.approx(332 / 1500)
    losses = torch.load('checkpoint.pt')['history'][-1][:2]
    assert losses == pytest.approx([2.107329, 2.147828], abs=1e-5)
