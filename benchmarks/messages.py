"""Layers whose messages are no weighted sums, after `accelerate` and without it."""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from benchmarks import layers, pyg_models
from benchmarks.accelerated import timed
from benchmarks.harness import Row, Work
from pyg_dagnn.acceleration.models.comparison import with_kernels

Make = Callable[[], Module]
# Each with the numbers that it takes for an edge.
LAYERS: dict[str, tuple[Make, int]] = {
    'GINEConv': (lambda: nn.GINEConv(Linear(64, 64)), 64),
    'SAGEConv with a max': (lambda: nn.SAGEConv(64, 64, aggr='max'), 0),
    'ResGatedGraphConv': (lambda: nn.ResGatedGraphConv(64, 64), 0),
    'CGConv': (lambda: nn.CGConv(64, 16), 16),
    "A user's MPNN": (lambda: pyg_models.MPNN(64, 16), 16),
    'EdgeConv': (
        lambda: nn.EdgeConv(Sequential(Linear(128, 64), ReLU(), Linear(64, 64))),
        0,
    ),
}


def race(
    layer: Module, x: Tensor, *graph: Tensor, compiled: bool = True
) -> Iterator[Row]:
    """Forward and backward."""
    layer, probe = layer.to(x.device), torch.randn_like(x.requires_grad_())
    contenders = {'ours': with_kernels(layer), 'PyG, edge_index': layer}
    with torch.no_grad():
        got, want = (model(x, *graph) for model in contenders.values())
    assert (got - want).abs().max() <= 1e-4 * want.abs().max()
    if compiled:
        contenders['PyG, compiled'] = torch.compile(copy.deepcopy(layer))

    def work(model: Module) -> Work:
        return lambda: model(x, *graph).backward(probe)

    return timed({label: work(m) for label, m in contenders.items()}, x.device.type)


def one_layer(
    make: Make, features: int, name: str, device: str, width: int = 64
) -> Iterator[Row]:
    index, nodes = layers.graph(name, device)
    edge_attr = (
        [torch.randn(index.size(1), features, device=device)] if features else []
    )
    return race(make(), torch.randn(nodes, width, device=device), index, *edge_attr)


def relations(cls: type[nn.RGCNConv], device: str, **options: int) -> Iterator[Row]:
    """FB15k-237 with its inverse relations. Compiling 474 of them does not end."""
    path = Path(os.environ['PYG_DAGNN_DATA']) / 'fb15k-237' / 'triples.npz'
    head, kind, tail = torch.from_numpy(np.load(path)['train']).long().t().to(device)
    index = torch.stack([torch.cat([head, tail]), torch.cat([tail, head])])
    x = torch.randn(14_541, 64, device=device)
    layer = cls(64, 64, 474, **options)
    return race(layer, x, index, torch.cat([kind, kind + 237]), compiled=False)


def users_dagnn(device: str) -> Iterator[Row]:
    index, nodes = layers.graph('PubMed', device)
    x = torch.randn(nodes, 3, device=device)
    return race(pyg_models.UsersDAGNN(3, 20), x, *gcn_norm(index, num_nodes=nodes))


WORK = {
    **{
        f'{layer} layer, {name}': partial(one_layer, *how, name)
        for layer, how in LAYERS.items()
        for name in ('Photo', 'PubMed')
    },
    'NNConv layer of 32, PubMed': partial(
        one_layer,
        lambda: nn.NNConv(32, 32, Linear(16, 32 * 32)),
        16,
        'PubMed',
        width=32,
    ),
    'RGCNConv layer, FB15k-237': partial(relations, nn.RGCNConv),
    'RGCNConv layer, 30 bases': partial(relations, nn.RGCNConv, num_bases=30),
    'RGCNConv layer, 4 blocks': partial(relations, nn.RGCNConv, num_blocks=4),
    'FastRGCNConv layer, 16 blocks': partial(relations, nn.FastRGCNConv, num_blocks=16),
    "A user's DAGNN layer, PubMed": users_dagnn,
}
