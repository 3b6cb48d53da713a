"""Real processes, which talk over loopback only."""

import copy
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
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
from pyg_dagnn.cli import main, train_sharded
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


def free_port():
    with socket.create_server(('127.0.0.1', 0)) as probe:
        return probe.getsockname()[1]


def as_rank(env, log, work, *args):
    os.environ.update(env)
    torch.set_num_threads(1)
    with (
        open(f'{log}.out', 'w', 1) as sys.stdout,
        open(f'{log}.err', 'w', 1) as sys.stderr,
    ):
        try:
            sys.exit(work(*args))
        except Exception:
            traceback.print_exc()
            sys.exit(1)


@pytest.fixture
def start(tmp_path):
    """Start a process for each rank, set up as torchrun does it."""
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload(['pyg_dagnn.cli.train_sharded'])  # imports once

    def start(ranks, *work):
        job = {
            'MASTER_ADDR': '127.0.0.1',
            'MASTER_PORT': free_port(),
            'WORLD_SIZE': ranks,
        }
        for rank in range(ranks):
            env = os.environ | job | {'RANK': rank, 'LOCAL_RANK': rank}
            env, log = {k: str(v) for k, v in env.items()}, str(tmp_path / str(rank))
            process = context.Process(
                target=as_rank, name=log, args=(env, log, *work), daemon=True
            )
            process.start()
            yield process

    return lambda *args: list(start(*args))


def output(process, stream):
    process.join(300)
    return Path(f'{process.name}.{stream}').read_text()


def finish(processes):
    errors = [output(process, 'err') for process in processes]
    assert all(process.exitcode == 0 for process in processes), '\n'.join(errors)
    return [output(process, 'out') for process in processes]


def read_slowly(arguments):
    """Rank 1 takes longer to read its shard than --timeout allows a silent rank."""
    load = train_sharded.load_shard
    train_sharded.load_shard = lambda *args: time.sleep(6 * args[1]) or load(*args)
    return main(arguments)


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
def test_ranks_match_one_process(ranks, start):
    finish(start(ranks, compare_with_one_process))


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


def test_an_earlier_set_of_shards_stays_whole_until_the_new_one_is(tmp_path):
    def ids():
        return {load_shard(tmp_path, rank, 2).graph_id for rank in range(2)}

    def stopped():
        yield next(partition(communities(seed=1), 2))
        assert ids() == before  # what a kill would leave now
        raise KeyboardInterrupt

    save_shards(partition(communities(), 2), tmp_path)
    before = ids()
    with pytest.raises(KeyboardInterrupt):
        save_shards(stopped(), tmp_path)
    with pytest.raises(ValueError, match='would hold numpy'):
        save_shards(partition(communities(seed=1), 2, {'a': np.float64(1)}), tmp_path)
    assert (ids(), len(list(tmp_path.iterdir()))) == (before, 2)


def test_a_lost_rank_ends_the_job_which_then_resumes_exactly(start, tmp_path):
    assert main(['partition', '--parts', '2', '--out', str(tmp_path)]) == 0
    train = f'train --shards {tmp_path} --json --K 3 --epochs 80 --early-stopping 0'
    command = f'{train} --checkpoint {tmp_path}/unbroken.pt --timeout 5'
    unbroken = finish(start(2, read_slowly, command.split()))

    checkpoint = tmp_path / 'checkpoint.pt'
    command = f'{train} --checkpoint {checkpoint}'
    first, second = start(2, main, command.split())
    while not checkpoint.exists() and first.is_alive():
        time.sleep(0.005)
    second.kill()
    assert 'lost contact with another rank' in output(first, 'err')
    assert first.exitcode == 1
    state = torch.load(checkpoint)
    assert 10 <= len(state['history']) < 80
    state['history'][0][0] = -1.0  # survives only if the job does not start afresh
    torch.save(state, checkpoint)

    model = tmp_path / 'model.pt'
    resumed = finish(start(2, main, f'{command} --save {model}'.split()))
    assert resumed == [unbroken[0], '']
    history = torch.load(checkpoint)['history']
    assert history[0][0] == -1
    assert history[1:] == torch.load(tmp_path / 'unbroken.pt')['history'][1:]
    data = load_dataset('digits')
    right = Classifier.load(model).predict(data).argmax(1) == data.y
    assert right[data.test_mask].float().mean() == pytest.approx(
        json.loads(resumed[0])['test_accuracy'], abs=1e-3
    )


def test_appnp_under_torchrun():
    launch = '-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1'
    train = '-m pyg_dagnn train --model appnp --json --epochs 60'
    command = f'{launch} --master-port {free_port()} {train}'
    out = subprocess.check_output([sys.executable, *command.split()])
    assert json.loads(out)['test_accuracy'] > 0.82  # 0.78 without the graph
