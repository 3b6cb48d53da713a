"""Seeded divisions of the nodes into training, validation and test."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask


def random_split(
    data: Data, seed: int, per_class: int = 20, val: int = 500, test: int = 1000
) -> Data:
    """The paper's random split: `per_class` training nodes from each class, then
    `val` and `test` nodes from the rest. Returns a shallow copy with new masks."""
    order = _shuffled(data, seed)
    chosen = _rank_in_class(data.y[order]) < per_class
    rest = order[~chosen]
    if len(rest) < val + test:
        raise ValueError(
            f'{len(rest)} labelled nodes are left after {per_class} a class, too few '
            f'for {val} in validation and {test} in test.'
        )
    return _with_masks(data, order[chosen], rest[:val], rest[val : val + test])


def _shuffled(data: Data, seed: int) -> Tensor:
    """The labelled nodes in random order."""
    nodes = (data.y >= 0).nonzero().squeeze(1)
    generator = torch.Generator().manual_seed(seed)
    return nodes[torch.randperm(len(nodes), generator=generator)]


def _rank_in_class(y: Tensor) -> Tensor:
    """How many earlier entries have the same label."""
    labels, order = y.sort(stable=True)
    rank = torch.arange(len(y), device=y.device) - torch.searchsorted(labels, labels)
    return rank[order.argsort()]


def _with_masks(data: Data, train: Tensor, val: Tensor, test: Tensor) -> Data:
    data = copy.copy(data)
    for name, nodes in ('train', train), ('val', val), ('test', test):
        data[f'{name}_mask'] = index_to_mask(nodes, data.num_nodes)
    return data
