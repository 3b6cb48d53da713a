"""Batches of small graphs, and sampled batches."""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import trim_to_layer

from benchmarks import extras_work, pyg_models
from benchmarks.accelerated import CLOSE
from benchmarks.harness import Row, Work, race
from pyg_dagnn import accelerate, hops
from pyg_dagnn.acceleration.models.comparison import with_kernels
from pyg_dagnn.graph.sampling import Relation, Subgraph


def mutagenicity() -> TUDataset:
    return TUDataset(Path(os.environ['PYG_DAGNN_DATA']) / 'tu', 'Mutagenicity')


def rows(works: dict[str, Work], rounds: int = 7) -> Iterator[Row]:
    for label, ms in race(works, rounds).items():
        yield {'contender': label, 'ms': ms, 'MiB': ''}


def collating(
    size: int, holder: Callable[[TUDataset], object], _: str
) -> Iterator[Row]:
    """A shuffled epoch. PyG has cached each graph by the time that it is timed."""
    ours, plain = (DataLoader(holder(mutagenicity()), size, shuffle=True) for _ in 'ab')
    return rows({'ours': partial(list, accelerate(ours)), 'PyG': partial(list, plain)})


def step(model: Module) -> Callable[[Tensor, Tensor], None]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def learn(out: Tensor, y: Tensor) -> None:
        F.cross_entropy(out, y).backward()
        optimizer.step()
        optimizer.zero_grad()

    return learn


def molecules(conv: str, size: int, device: str) -> Iterator[Row]:
    def epoch(model: Module, loader: DataLoader) -> Work:
        learn = step(model)

        def work() -> None:
            for batch in loader:
                batch = batch.to(device)
                learn(model(batch), batch.y)

        return work

    ours, plain = (DataLoader(mutagenicity(), size, shuffle=True) for _ in 'ab')
    batch = next(iter(plain)).to(device)
    model = pyg_models.Molecules(conv, batch.num_features, batch.num_edge_features)
    fast = with_kernels(model.to(device))
    torch.testing.assert_close(fast(batch), model(batch), **CLOSE)
    return rows({'ours': epoch(fast, accelerate(ours)), 'PyG': epoch(model, plain)})


def sampled_batch(rowptr: Tensor, col: Tensor) -> Data:
    seeds = torch.randperm(len(rowptr) - 1)[: extras_work.SEEDS]
    found = Subgraph({'': Relation(rowptr, col)}, {'': seeds})
    found.grow({'': extras_work.FAN_OUT})
    return Data(
        torch.randn(len(found.nodes()), 128),
        torch.stack(found.drawn()[:2]),
        y=torch.randint(40, seeds.shape),
        num_sampled_nodes=found.node_counts[''],
        num_sampled_edges=found.edge_counts[''],
    )


class ByHops(pyg_models.SAGE):
    def forward(self, batch: Data) -> Tensor:
        x = batch.x
        for conv, (edge_index, size) in zip(self.convs, hops(batch)):
            x = x if conv is self.convs[0] else x.relu()
            x = conv((x, x[: size[1]]), edge_index)
        return x


def trimmed(model: ByHops, batch: Data) -> Tensor:
    x, index = batch.x, batch.edge_index
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    for n, conv in enumerate(model.convs):
        x, index, _ = trim_to_layer(n, *counts, x, index)
        x = conv(x.relu() if n else x, index)
    return x[: len(batch.y)]


def whole(model: ByHops, batch: Data) -> Tensor:
    return pyg_models.SAGE.forward(model, batch.x, batch.edge_index)[: len(batch.y)]


def sampled(device: str) -> Iterator[Row]:
    """A step on a new batch of cnr-2000, sampled ahead of time."""
    graph = extras_work.crawl()
    batches = [sampled_batch(*graph).to(device) for _ in range(4)]
    model = ByHops(128, 256, 256, 40).to(device)
    ways = {
        'ours': (with_kernels(model), Module.__call__),
        'PyG': (copy.deepcopy(model), whole),
        'trim_to_layer': (copy.deepcopy(model), trimmed),
        'hops without accelerate': (model, Module.__call__),
    }
    for each, call in ways.values():
        torch.testing.assert_close(call(each, batches[0]), model(batches[0]), **CLOSE)

    def work(model: ByHops, call: Callable[[ByHops, Data], Tensor]) -> Work:
        learn, turns = step(model), cycle(batches)
        return lambda: learn(call(model, batch := next(turns)), batch.y)

    return rows({label: work(*way) for label, way in ways.items()})


WORK = {
    **{f'Collating, {n} graphs': partial(collating, n, copy.copy) for n in (32, 128)},
    'Collating a list, 128 graphs': partial(collating, 128, list),
    **{
        f'{conv}, {n} graphs': partial(molecules, conv, n)
        for conv in ('GINEConv', 'GCNConv')
        for n in (32, 128)
    },
    'SAGE on a sampled batch': sampled,
}
