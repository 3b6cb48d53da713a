"""Real processes, which talk over loopback only."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from pyg_dagnn import DAGNN, TrainConfig, fit
from pyg_dagnn.cli import main
from pyg_dagnn.data import load_dataset
from pyg_dagnn.distributed import fit_shard, load_shard, partition, save_shards
from pyg_dagnn.distributed.train import ShardTask
from pyg_dagnn.training.classifier import Classifier
from tests.oracle import communities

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


def compare_with_one_process():
    """Runs on every rank."""
    dist.init_process_group('gloo')
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    data = communities()
    data.x, data.edge_weight = data.x.double(), torch.rand(data.num_edges).double()
    data.edge_index[0, :40] = torch.randint(120, (40,))  # one connected graph
    data.train_mask[next(partition(data, ranks)).nodes] = False
    shards = list(partition(data, ranks))
    counts = [int(shard.masks[0].sum()) for shard in shards]
    assert counts[0] == 0 and len(set(counts)) == ranks

    whole, part = (DAGNN(60, 32, 3, K=4, dropout=0).double() for _ in range(2))
    part.load_state_dict(whole.state_dict())
    logits = whole(data.x, data.edge_index, data.edge_weight)
    want = torch.nn.functional.cross_entropy(
        logits[data.train_mask], data.y[data.train_mask]
    )
    want.backward()
    with ShardTask(part, shards[rank]) as task:
        task.backward(loss := task.loss(task.logits()))
        assert_close(*([p.grad for p in m.parameters()] for m in (part, whole)))
    got = task.total(loss.detach())
    assert_close(got, want)

    config = TrainConfig(epochs=8)
    results = fit_shard(part, shards[rank], config), fit(whole, data, config)
    assert_close(*(torch.tensor(result.history) for result in results))
    assert_close(part.state_dict(), whole.state_dict())
    dist.destroy_process_group()


@pytest.mark.parametrize('ranks', [2, 3])
def test_ranks_match_one_process(ranks, pytestconfig):
    code = 'from tests.distributed.test_ranks import *; compare_with_one_process()'
    finish(start(ranks, '-c', code, cwd=pytestconfig.rootpath))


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
