"""The other K-hop layers, forward and backward, against PyG's and sparse products.

Where PyG's layer can cache its graph, both do. Every rival on a sparse product is
normalised ahead of time, and narrows its features first as our layers do.
"""

import math
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from benchmarks import baselines
from benchmarks.harness import Row
from benchmarks.layers import Forward, compare, graph
from pyg_dagnn import APPNP, Propagation, SSGConv, TAGConv
from pyg_dagnn.nn.appnp import pagerank

SIZES = {'PubMed': (500, 3), 'large': (128, 40)}  # features and classes
K = 10


class Heat(Propagation):
    """The user's layer of docs/own-layer.md."""

    def __init__(self, c: list[float]) -> None:
        super().__init__(cached=True)
        self.c = c

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.prepare(x, edge_index).series(x, self.c)


class TextbookHeat(baselines.TextbookProp):
    def forward(self, x: Tensor, edge_index: Tensor, c: list[float]) -> Tensor:
        self.norm = self.norm or gcn_norm(edge_index, num_nodes=x.size(0))
        out = c[0] * x
        for weight in c[1:]:
            x = self.propagate(self.norm[0], x=x, weight=self.norm[1])
            out = out + weight * x
        return out


def appnp(name: str, device: str) -> Iterator[Row]:
    (index, n), classes = graph(name, device), SIZES[name][1]
    ours, theirs = (cls(K, 0.1, cached=True) for cls in (APPNP, pyg.APPNP))
    rivals = baselines.sparse_series(index, n, pagerank(0.1, K))
    return _race(ours, theirs, rivals, index, torch.randn(n, classes, device=device))


def heat(name: str, device: str) -> Iterator[Row]:
    (index, n), classes = graph(name, device), SIZES[name][1]
    c = [math.exp(-3) * 3**k / math.factorial(k) for k in range(K + 1)]
    theirs = partial(TextbookHeat(None, K), c=c)
    rivals = baselines.sparse_series(index, n, c)
    return _race(Heat(c), theirs, rivals, index, torch.randn(n, classes, device=device))


def ssg_conv(name: str, device: str) -> Iterator[Row]:
    """Not cached, or no call but the first would make a hop."""
    (index, n), sizes = graph(name, device), SIZES[name]
    ours, theirs = (cls(*sizes, 0.1, K).to(device) for cls in (SSGConv, pyg.SSGConv))
    theirs.lin = lin = ours.lin

    def rival(series: Forward, x: Tensor) -> Tensor:
        return series(F.linear(x, lin.weight)) + lin.bias

    series = baselines.sparse_series(index, n, [0.1] + [0.9 / K] * K)
    rivals = {label: partial(rival, one) for label, one in series.items()}
    return _race(ours, theirs, rivals, index, torch.randn(n, sizes[0], device=device))


def tag_conv(name: str, device: str) -> Iterator[Row]:
    (index, n), sizes = graph(name, device), SIZES[name]
    ours, theirs = (cls(*sizes, K=3).to(device) for cls in (TAGConv, pyg.TAGConv))
    theirs.lins, theirs.bias = ours.lins, ours.bias

    def rival(product: Forward, x: Tensor) -> Tensor:
        weight = torch.cat([lin.weight for lin in ours.lins])
        *terms, out = F.linear(x, weight).chunk(4, 1)
        for term in reversed(terms):
            out = product(out.contiguous()).add_(term)
        return out + ours.bias

    products = baselines.sparse_products(index, n, loops=False)
    rivals = {label: partial(rival, one) for label, one in products.items()}
    return _race(ours, theirs, rivals, index, torch.randn(n, sizes[0], device=device))


def _race(
    ours: Propagation, theirs, rivals: dict[str, Forward], index: Tensor, x: Tensor
) -> Iterator[Row]:
    forwards = {
        'ours': lambda x: ours(x, index),
        'PyG, edge_index': lambda x: theirs(x, index),
    }
    return compare(forwards | rivals, [ours], x, 3 if len(x) > 10**5 else 7)


LAYERS = {'APPNP': appnp, 'Heat': heat, 'SSGConv': ssg_conv, 'TAGConv': tag_conv}
