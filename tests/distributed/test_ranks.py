"""Real processes, which talk over loopback only."""

import copy
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_dagnn import (
    APPNP,
    DAGNN,
    GCN,
    DAGNNProp,
    GCNConv,
    GPRProp,
    LGConv,
    SGConv,
    TAGConv,
    TrainConfig,
    fit,
)
from pyg_dagnn.cli import main
from pyg_dagnn.data import load_dataset
from pyg_dagnn.distributed import fit_shard, load_shard, partition, save_shards
from pyg_dagnn.nn.models import Decoupled
from pyg_dagnn.training.classifier import Classifier
from tests.oracle import communities
from tests.test_released import RELEASED

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='names the device lo')


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', 'lo')
    monkeypatch.setenv('OMP_NUM_THREADS', '1')


def start(ranks, *arguments, cwd=None):
    """A process for each rank, set up as torchrun does it."""
    with socket.create_server(('127.0.0.1', 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {
        'MASTER_ADDR': '127.0.0.1',
        'MASTER_PORT': str(port),
        'WORLD_SIZE': str(ranks),
    }
    return [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=env | {'RANK': str(rank), 'LOCAL_RANK': str(rank)},
            cwd=cwd,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        for rank in range(ranks)
    ]


def finish(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert not any(process.returncode for process in processes), outputs
    return [out for out, _ in outputs]


class Differences(DAGNNProp):
    def message(self, x_i, x_j, edge_weight):
        return edge_weight.view(-1, 1) * (x_j - x_i / 2)


class Squashed(GPRProp):
    def update(self, inputs):
        return inputs.tanh()


class OwnWeights(torch.nn.Module):
    """Learns a function of the weights, and leaves them out of its second layer."""

    def __init__(self):
        super().__init__()
        self.conv, self.prop = GCNConv(60, 3), LGConv()
        self.power = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, x, edge_index, edge_weight):
        return self.prop(self.conv(x, edge_index, edge_weight**self.power), edge_index)


def on(prop):
    return Decoupled(60, 16, 3, 0, lambda: prop)


MODELS = [
    lambda: DAGNN(60, 32, 3, K=4, dropout=0),
    lambda: DAGNN(60, 16, 3, K=2, dropout=0, add_self_loops=False),
    lambda: DAGNN(60, 16, 3, K=2, dropout=0, improved=True),
    lambda: DAGNN(60, 16, 3, K=2, dropout=0, normalize=False),
    lambda: DAGNN(60, 16, 3, K=2, dropout=0, aggr='mean'),
    lambda: DAGNN(60, 16, 3, K=2, dropout=0, aggr='max', cached=True),
    lambda: on(Differences(3, 2)),
    lambda: on(Squashed(2)),
    lambda: on(APPNP(3, 0.1)),
    lambda: on(APPNP(3, 0.1, dropout=1.0)),
    lambda: GCN(60, 16, 2, 3, cached=True),
    lambda: SGConv(60, 3, K=2, cached=True),
    lambda: TAGConv(60, 3),
    OwnWeights,
]


def compare_with_one_process():
    """Runs on every rank."""
    dist.init_process_group('gloo')
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    data = communities()
    data.x, data.edge_weight = data.x.double(), torch.rand(data.num_edges).double()
    data.edge_index[0, :40] = torch.randint(120, (40,))  # one connected graph
    data.edge_index[:, 40:46] = torch.tensor([3, 3, 50, 70, 90, 119])  # and loops
    data.train_mask[next(partition(data, ranks)).nodes] = False
    shards = list(partition(data, ranks))
    counts = [int(shard.masks[0].sum()) for shard in shards]
    assert counts[0] == 0 and len(set(counts)) == ranks

    # Without dropout the passes agree, but they still differ from their sharpened mean.
    for make, consistency in [(MODELS[0], 2), *((make, 0) for make in MODELS)]:
        torch.manual_seed(0)
        whole, part = make().double(), make().double()
        if rank == 0:  # the other ranks get its weights
            part.load_state_dict(whole.state_dict())
        config = TrainConfig(epochs=4, consistency=consistency, ramp=0)
        results = fit_shard(part, shards[rank], config), fit(whole, data, config)
        assert_close(*(torch.tensor(result.history) for result in results))
        assert_close(part.state_dict(), whole.state_dict())
        graph = data.x, data.edge_index, data.edge_weight
        assert_close(part(*graph), whole(*graph))

    if ranks == 2:
        torch.manual_seed(0)
        data, model = communities(48, features=24), GCN(24, 8, 2, 3)
        twin, shard = copy.deepcopy(model), load_shard(RELEASED, rank, ranks)
        results = fit_shard(model, shard, config), fit(twin, data, config)
        assert_close(*(torch.tensor(result.history) for result in results))
    for name, message in ('graph_id', 'same graph'), ('order_id', 'different orders'):
        with pytest.raises(ValueError, match=message):
            fit_shard(part, replace(shards[rank], **{name: rank}), config)
    dist.destroy_process_group()


@pytest.mark.parametrize('ranks', [2, 3])
def test_ranks_match_one_process(ranks, pytestconfig):
    code = 'from tests.distributed.test_ranks import *; compare_with_one_process()'
    finish(start(ranks, '-c', code, cwd=pytestconfig.rootpath))


@pytest.fixture
def one_rank():
    dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)
    yield load_shard(RELEASED, 0, 1)
    dist.destroy_process_group()


def test_a_checkpoint_of_version_1_resumes_to_that_releases_result(one_rank, tmp_path):
    path = shutil.copy(RELEASED / 'checkpoint-v1.pt', tmp_path)
    config = TrainConfig(epochs=14, early_stopping=0)
    with pytest.raises(ValueError, match=r'settings \(prop.K\)'):
        fit_shard(DAGNN(24, 16, 3, K=3), one_rank, config, checkpoint=path)
    result = fit_shard(DAGNN(24, 16, 3, K=2), one_rank, config, checkpoint=path)
    assert result.history[-1] == pytest.approx((0.986064, 0.992688, 5 / 12, 0.5))
    with pytest.raises(ValueError, match='prop.aggr'):
        fit_shard(DAGNN(24, 16, 3, 2, aggr='mean'), one_rank, config, checkpoint=path)


@pytest.mark.parametrize(
    'make, message',
    [
        (lambda: TAGConv(24, 3), 'version 1.*Partition the graph again'),
        (lambda: GCNConv(24, 3, flow='target_to_source'), 'flip'),
        (lambda: pyg.GCNConv(24, 3), 'only the nodes of one shard'),
        (lambda: GCN(24, 8, 2, 3, norm='batch_norm'), 'BatchNorm would see'),
        (lambda: GCN(24, 8, 2, 3, norm='layer_norm'), 'LayerNorm would see'),
    ],
)
def test_what_a_shard_cannot_honour_is_refused(one_rank, make, message):
    with pytest.raises(ValueError, match=message):
        fit_shard(make(), one_rank, TrainConfig(epochs=1))


def test_the_order_finds_locality_and_only_boundary_rows_travel():
    data, path = communities(), torch.randperm(120)
    data.edge_index = torch.stack([path[:-1], path[1:]])
    assert sorted(len(shard.send) for shard in partition(data, 3)) == [0, 1, 1]
    assert [len(shard.nodes) for shard in partition(data, 120)] == [1] * 120


def test_shards_for_another_number_of_ranks(tmp_path):
    save_shards(partition(communities(), 2), tmp_path)
    with pytest.raises(ValueError, match='shards for 2 ranks, but the job has 3'):
        load_shard(tmp_path, 0, 3)


def test_a_lost_rank_ends_the_job_which_then_resumes_exactly(tmp_path):
    assert main(['partition', '--parts', '2', '--out', str(tmp_path)]) == 0
    command = [
        '-m',
        'pyg_dagnn',
        'train',
        '--shards',
        tmp_path,
        '--json',
        '--K',
        3,
        '--epochs',
        80,
        '--early-stopping',
        0,
    ]
    checkpoint = tmp_path / 'checkpoint.pt'
    unbroken = finish(start(2, *command, '--checkpoint', tmp_path / 'unbroken.pt'))

    first, second = start(2, *command, '--checkpoint', checkpoint)
    while not checkpoint.exists() and first.poll() is None:
        time.sleep(0.005)
    second.send_signal(signal.SIGKILL)
    second.communicate()
    assert 'lost contact with another rank' in first.communicate(timeout=120)[1]
    assert first.returncode == 1
    state = torch.load(checkpoint)
    assert 10 <= len(state['history']) < 80
    state['history'][0][0] = -1.0  # survives only if the job does not start afresh
    torch.save(state, checkpoint)

    model = tmp_path / 'model.pt'
    resumed = finish(start(2, *command, '--checkpoint', checkpoint, '--save', model))
    assert resumed == [unbroken[0], '']
    history = torch.load(checkpoint)['history']
    assert history[0][0] == -1
    assert history[1:] == torch.load(tmp_path / 'unbroken.pt')['history'][1:]
    data = load_dataset('digits')
    right = Classifier.load(model).predict(data).argmax(1) == data.y
    assert right[data.test_mask].float().mean() == pytest.approx(
        json.loads(resumed[0])['test_accuracy'], abs=1e-3
    )


def test_cora_under_torchrun(data_root):
    with socket.create_server(('127.0.0.1', 0)) as probe:
        port = probe.getsockname()[1]
    launch = '-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1'
    launch += f' --master-port {port}'
    train = f'-m pyg_dagnn train --dataset Cora --root {data_root} --json --epochs 400'
    out = subprocess.check_output([sys.executable, *launch.split(), *train.split()])
    assert json.loads(out)['test_accuracy'] > 0.825
