"""The part of a sampled batch that each layer needs."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import EdgeType

Size = tuple[int, int]
Hop = tuple[Tensor, Size]
HeteroHop = tuple[dict[EdgeType, Tensor], dict[EdgeType, Size]]


def hops(batch: Data | HeteroData) -> list[Hop] | list[HeteroHop]:
    """A `NeighborLoader` batch's `(edge_index, size)` for each layer, outermost first.

    `size` is (sources, targets), and the targets are the first of the sources. So each
    layer computes only the rows that the next one reads, and the last one the seeds.
    Each `edge_index` is a view of the batch's first edges. For `HeteroData`, both are
    dicts by edge type.
    """
    if not isinstance(batch, (Data, HeteroData)):
        raise TypeError(f'hops takes a sampled batch, got {type(batch).__name__}.')
    if isinstance(batch, Data):
        return _hops(batch, batch, batch)
    found = {k: _hops(batch[k[0]], batch[k], batch[k[2]]) for k in batch.edge_types}
    layers = []
    for layer in zip(*found.values(), strict=True):
        indices, sizes = zip(*layer)
        layers.append((dict(zip(found, indices)), dict(zip(found, sizes))))
    return layers


def _hops(source: BaseStorage, edges: BaseStorage, target: BaseStorage) -> list[Hop]:
    ends = _totals(edges, 'num_sampled_edges')
    sources, targets = (_totals(s, 'num_sampled_nodes') for s in (source, target))
    if 'edge_index' not in edges:
        raise ValueError('hops needs a batch with an edge_index.')
    index, found = edges.edge_index, []
    is_in_order = ends[-1] == index.size(1)
    for hop in range(1, len(ends)):
        size = sources[hop + 1], targets[hop]
        is_in_order &= _lie_within(
            index[:, ends[hop - 1] : ends[hop]], size, targets[hop - 1]
        )
        found.append((index[:, : ends[hop]], size))
    if not is_in_order:
        raise ValueError(
            "The batch's edges are not in the order of their hops. A transform may "
            'have sorted, added or dropped some: apply it to the graph before sampling.'
        )
    return found[::-1]


def _totals(store: BaseStorage, key: str) -> Sequence[int]:
    if key not in store:
        raise ValueError(
            f'The batch has no {key}, so its edges are not in the order of their hops. '
            "Sample it with a NeighborLoader and subgraph_type='directional'."
        )
    return [0, *accumulate(map(int, store[key]))]


def _lie_within(index: Tensor, size: Size, first_target: int) -> bool:
    if index.size(1) == 0:
        return True
    low, high = torch.aminmax(index[1])
    return bool(first_target <= low and high < size[1] and index[0].max() < size[0])
