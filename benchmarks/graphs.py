"""Generated graphs. Each is seeded, undirected, and has shuffled node ids."""

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph import CSR, Graph, read_edges

ARXIV = (169_343, 1_166_243)  # the nodes and undirected edges of ogbn-arxiv
PRODUCTS = (2_449_029, 61_859_140)  # and of ogbn-products


def heavy_tailed(nodes: int, edges: int, seed: int = 0) -> Tensor:
    """Both ends are drawn with a probability that falls as rank^(-2/3)."""
    random = np.random.default_rng(seed)
    name, index = random.permutation(nodes), np.empty((2, 2 * edges), np.int64)
    for end in 0, 1:
        rank = random.random(edges)
        rank **= 3
        rank *= nodes
        index[end, :edges] = rank
    for end in 0, 1:
        index[end, :edges] = index[1 - end, edges:] = name[index[end, :edges]]
    return torch.from_numpy(index)


def small_batch(seed: int, graphs: int = 128) -> tuple[Tensor, int]:
    """Rings of 20 to 40 nodes with a few chords: about the shape of molecules."""
    random, parts, total = np.random.default_rng(seed), [], 0
    for size in random.integers(20, 41, graphs):
        ring = np.stack([np.arange(size), np.roll(np.arange(size), 1)])
        parts.append(total + np.hstack([ring, random.integers(size, size=(2, 3))]))
        total += int(size)
    index = torch.from_numpy(np.hstack(parts))
    return torch.cat([index, index.flip(0)], 1), total


def sampled(index: Tensor, nodes: int, seed: int) -> tuple[Tensor, int]:
    """Two hops of up to ten incoming edges a node, from 512 seed nodes."""
    generator = torch.Generator().manual_seed(seed)
    index = index[:, torch.randperm(index.size(1), generator=generator)]
    target, order = index[1].sort(stable=True)
    rank = torch.arange(len(target)) - torch.searchsorted(target, target)
    index = index[:, order[rank < 10]]
    seeds = torch.randperm(nodes, generator=generator)[:512]
    near = torch.cat([seeds, index[0, torch.isin(index[1], seeds)]])
    names, index = index[:, torch.isin(index[1], near)].unique(return_inverse=True)
    return index, len(names)


def matrix_of(index: Tensor, nodes: int) -> CSR:
    """The normalised adjacency."""
    graph = Graph(read_edges(index, None, nodes), normalize=True, fill=1.0)
    return graph.matrix(torch.float32, index.device)
