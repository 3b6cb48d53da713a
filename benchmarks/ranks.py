"""Each rank's peak memory and traffic in one epoch on the large graph, on loopback."""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from torch_geometric.data import Data

from benchmarks import graphs
from benchmarks.harness import measure, publish, write
from pyg_dagnn import DAGNN, TrainConfig
from pyg_dagnn.distributed import load_shard, partition, save_shards
from pyg_dagnn.distributed.train import ShardTask
from pyg_dagnn.training.step import Step

FEATURES, CLASSES, K = 128, 40, 16


def one_epoch(rank: int, ranks: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(
        'gloo', f'file://{folder}/meet', rank=rank, world_size=ranks
    )
    model, facts = DAGNN(FEATURES, 64, CLASSES, K), {}

    def work(name: str) -> None:
        shard = load_shard(f'{folder}/{name}', rank, ranks)
        with ShardTask(model, shard) as task:
            task.block.bytes_sent = 0
            Step(task, TrainConfig())(0)
        facts.update(
            rows=len(shard.nodes),
            halo=sum(shard.receive_counts),
            sent=task.block.bytes_sent,
        )

    work('tiny')  # loads the kernels and torch's own lazy parts
    facts['peak'] = measure(lambda: work('large'))[1]
    torch.save(facts, f'{folder}/{rank}.pt')
    dist.destroy_process_group()


def labelled(n: int, edges: int) -> Data:
    part, index = torch.arange(n) % 3, graphs.heavy_tailed(n, edges)
    masks = {
        f'{name}_mask': part == i for i, name in enumerate(('train', 'val', 'test'))
    }
    return Data(
        torch.randn(n, FEATURES), index, y=torch.randint(CLASSES, (n,)), **masks
    )


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
    rows = []
    for ranks in 1, 2, 4:
        with tempfile.TemporaryDirectory() as folder:
            for name, size in ('tiny', (99, 999)), ('large', graphs.ARXIV):
                save_shards(partition(labelled(*size), ranks), f'{folder}/{name}')
            torch.multiprocessing.spawn(one_epoch, (ranks, folder), ranks)
            facts = [torch.load(f'{folder}/{rank}.pt') for rank in range(ranks)]
        most = {key: max(fact[key] for fact in facts) for key in facts[0]}
        rows.append(
            {
                'Ranks': ranks,
                'Own rows': float(most['rows']),
                'Halo rows': float(most['halo']),
                'Peak MiB': most['peak'],
                'MiB sent an epoch': most['sent'] / 2**20,
            }
        )
    write('ranks', rows)
    publish('ranks', rows)
