"""A GPU with nothing set: each automatic choice, and the command."""

import json
import socket
import subprocess
import sys

import pandas as pd
import pytest
import torch
import torch_cluster
import torch_scatter
from torch.testing import assert_close
from torch_sparse import SparseTensor

from pyg_dagnn import APPNP, DAGNN, GCNConv, NodePredictor, TrainConfig, fit
from pyg_dagnn.cli import main
from pyg_dagnn.ops.backend import backend_for
from pyg_dagnn.training.presets import MODELS
from pyg_dagnn.training.replay import Replay
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import Task
from tests.oracle import (
    assert_same,
    build,
    communities,
    dense_layer,
    needs_gpu,
    random_graph,
)

pytestmark = needs_gpu


def test_triton_is_chosen():
    pytest.importorskip('triton')
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip('needs Ampere or later')
    assert backend_for(torch.ones(1, 1, device='cuda')).__name__.endswith('gpu')


def test_a_small_graph_takes_the_hooks():
    conv, graph = build(GCNConv).cuda(), [tensor.cuda() for tensor in random_graph()]
    x = torch.randn(9, 3, dtype=torch.float64, device='cuda', requires_grad=True)
    assert conv.route(x, *graph).name == 'hooks'
    assert_same(conv(x, *graph), dense_layer(conv, x, *graph), [x])


def test_the_extras_give_the_cpus_results():
    def results(device):
        torch.manual_seed(0)
        x = torch.randint(9, (3000, 16)).float().to(device).requires_grad_()
        batch = torch.randint(5, (3000,)).sort().values.to(device)
        row, col = torch_cluster.knn_graph(x, 20, batch)
        A = SparseTensor(row=row, col=col, value=torch.rand(len(row)).to(device))
        ptr = torch.arange(0, 3000, 7, device=device)
        sums = [A @ x, A.matmul(x, 'mean'), torch_scatter.segment_csr(x, ptr)]
        return [
            row,
            torch_cluster.radius_graph(x, 11.0, batch),
            torch_cluster.fps(x, batch),
            torch_cluster.random_walk(row, col, batch, 3),
            *sums,
            *torch.autograd.grad(sum(each.square().mean() for each in sums), x),
        ]

    assert_close(results('cuda'), [x.cuda() for x in results('cpu')])


def test_node_predictor():
    data = communities()
    nodes = pd.DataFrame(data.x.numpy()).assign(label=data.y.numpy())
    edges = pd.DataFrame(data.edge_index.t().numpy())
    predictor = NodePredictor(device='cuda').fit(nodes, edges)
    assert (predictor.predict(nodes, edges).label == nodes.label).mean() > 0.9
    assert len(predictor.explain()) == 61


def test_replay_is_chosen_and_learns():
    model, data = DAGNN(60, 16, 3, cached=True).cuda(), communities().cuda()
    assert isinstance(Step(Task(model, data), TrainConfig()).run, Replay)
    assert fit(model, data, TrainConfig(epochs=60)).test_accuracy > 0.8


def test_fit_under_autocast():
    with torch.autocast('cuda'):
        result = fit(
            DAGNN(60, 16, 3).cuda(), communities().cuda(), TrainConfig(epochs=60)
        )
    assert result.test_accuracy > 0.8


def test_edge_dropout():
    prop, loops = (
        APPNP(3, 0.0, 0.5, add_self_loops=False),
        torch.arange(4000).repeat(2, 1),
    )
    out = prop(torch.ones(4000, 1, device='cuda'), loops.cuda())
    assert out.unique().tolist() == [0, 8]


@pytest.mark.parametrize('model', [name for name in MODELS if name != 'mlp'])
def test_the_command(model, tmp_path, capsys):
    assert main(f'train --model {model} --device cuda --json'.split()) == 0
    assert json.loads(capsys.readouterr().out)['test_accuracy'] > 0.82


def test_predict_agrees_with_the_cpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ''.join(f'{n},{n % 2 + n / 100},{"ab"[n % 2]}\n' for n in range(40))
    (tmp_path / 'nodes.csv').write_text(f'id,x,label\n{rows}')
    rows = ''.join(f'{n},{n + 2},0.5\n' for n in range(38))
    (tmp_path / 'edges.csv').write_text(f'source,target,weight\n{rows}')
    files, labels = '--edges edges.csv --nodes nodes.csv', []
    assert main(f'train {files} --label label --device cuda --save m.pt'.split()) == 0
    for device in 'cpu', 'cuda':
        assert (
            main(f'predict m.pt {files} --out out.csv --device {device}'.split()) == 0
        )
        lines = (tmp_path / 'out.csv').read_text().splitlines()
        labels.append([line.split(',')[1] for line in lines])
    assert labels[0] == labels[1]


def test_nccl_on_each_gpu(monkeypatch):
    for name in 'GLOO_SOCKET_IFNAME', 'NCCL_SOCKET_IFNAME':
        monkeypatch.setenv(name, 'lo')
    with socket.create_server(('127.0.0.1', 0)) as probe:
        port = probe.getsockname()[1]
    command = f'-m torch.distributed.run --master-addr 127.0.0.1 --master-port {port}'
    command += ' --nproc-per-node gpu -m pyg_dagnn train --device cuda --json'
    out = subprocess.check_output([sys.executable, *command.split()], timeout=300)
    assert json.loads(out.splitlines()[-1])['test_accuracy'] > 0.82
