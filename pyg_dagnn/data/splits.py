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


def per_class_split(data: Data, seed: int, among: Tensor) -> Data:
    """Of each class in the mask `among`, 20 train, 30 validate and the rest test."""
    order = _shuffled(data, seed)
    order = order[among[order]]
    rank = _rank_in_class(data.y[order])
    parts = rank < 20, (rank >= 20) & (rank < 50), rank >= 50
    return _with_masks(data, *(order[part] for part in parts))


def stratified_split(data: Data, seed: int) -> Data:
    """Divide each class 60 : 20 : 20. Returns a shallow copy with new masks.

    Every class has a training node. One of three or more is in all three parts, and
    classes of two take turns to lend a node to validation and to test. If `data` has
    masks already they stand, and an empty validation set is drawn from training.
    """
    order = _shuffled(data, seed)
    given = 'train_mask' in data
    if given:
        if not (data.train_mask.any() and data.test_mask.any()):
            raise ValueError('The split needs labelled nodes in both train and test.')
        if data.val_mask.any():
            return copy.copy(data)
        order = order[data.train_mask[order]]

    y = data.y[order]
    counts = y.bincount()
    rank, size = _rank_in_class(y), counts[y]
    val = test = (size / 5).round().clamp(min=1) * (size > 1)
    if not given:
        turn = ((counts == 2).cumsum(0) % 2)[y]
        val, test = val.where(size != 2, turn), test.where(size != 2, 1 - turn)
    held = val if given else val + test
    test_nodes = (
        data.test_mask.nonzero()[:, 0]
        if given
        else order[(val <= rank) & (rank < held)]
    )
    parts = order[rank >= held], order[rank < val], test_nodes
    if not all(len(part) for part in parts):
        raise ValueError(
            f'{len(order)} labelled nodes in {int(counts.count_nonzero())} classes '
            'are too few to hold any out. Label at least three nodes of one class.'
        )
    return _with_masks(data, *parts)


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
