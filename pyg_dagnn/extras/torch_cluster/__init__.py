"""torch-cluster's functions. A `batch` has each point's cloud, in ascending order.

`num_workers` changes no result: the kernels run on torch's threads. TorchScript
compiles these functions, and a trace holds their operators.
"""

from typing import Optional, Union

import torch
from torch import Tensor

from pyg_dagnn.extras import names
from pyg_dagnn.extras.finder import VERSIONS

from . import operators

__all__ = [
    '__version__',
    'fps',
    'graclus_cluster',
    'grid_cluster',
    'knn',
    'knn_graph',
    'nearest',
    'neighbor_sampler',
    'radius',
    'radius_graph',
    'random_walk',
]
__version__ = VERSIONS['torch_cluster']
cuda_version = -1


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """PyG 2.6 looks for the word batch_size in this text."""
    ptr_x, ptr_y = _offsets(batch_x, batch_size), _offsets(batch_y, batch_size)
    return torch.ops.torch_cluster.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    flow: str = 'source_to_target',
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    ptr = _offsets(batch, batch_size)
    pairs = torch.ops.torch_cluster.knn(
        x, x, ptr, ptr, k, cosine, num_workers, not loop
    )
    return _as_edges(pairs, flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    ptr_x, ptr_y = _offsets(batch_x, batch_size), _offsets(batch_y, batch_size)
    return torch.ops.torch_cluster.radius(
        x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers
    )


def radius_graph(
    x: Tensor,
    r: float,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = 'source_to_target',
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """As in torch-cluster, one more neighbour takes the place of a loop not found."""
    most = max_num_neighbors if loop else max_num_neighbors + 1
    pairs = radius(x, x, r, batch, batch, most, num_workers, batch_size)
    if not loop:
        pairs = pairs.index_select(1, (pairs[0] != pairs[1]).nonzero().squeeze(1))
    return _as_edges(pairs, flow)


def nearest(
    x: Tensor,
    y: Tensor,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
) -> Tensor:
    return torch.ops.torch_cluster.nearest(x, y, _offsets(batch_x), _offsets(batch_y))


def fps(
    src: Tensor,
    batch: Optional[Tensor] = None,
    ratio: Union[Tensor, float, None] = None,
    random_start: bool = True,
    batch_size: Optional[int] = None,
    ptr: Union[Tensor, list[int], None] = None,
) -> Tensor:
    if isinstance(ptr, Tensor):
        offsets: Optional[Tensor] = ptr
    elif isinstance(ptr, list):
        offsets = torch.tensor(ptr)
    else:
        offsets = _offsets(batch, batch_size)
    if isinstance(ratio, Tensor):
        share = ratio
    elif ratio is None:
        share = torch.full([1], 0.5)
    else:
        share = torch.tensor(ratio)
    return torch.ops.torch_cluster.fps(src, offsets, share, random_start)


def grid_cluster(
    pos: Tensor,
    size: Tensor,
    start: Optional[Tensor] = None,
    end: Optional[Tensor] = None,
) -> Tensor:
    return torch.ops.torch_cluster.grid(pos, size, start, end)


def graclus_cluster(
    row: Tensor,
    col: Tensor,
    weight: Optional[Tensor] = None,
    num_nodes: Optional[int] = None,
) -> Tensor:
    # In random order, so that no neighbour is favoured among equals.
    shuffled = torch.randperm(row.size(0), device=row.device)
    order = shuffled[row[shuffled].argsort(stable=True)]
    edges = row[order], col[order], None, num_nodes, False
    rowptr, col = torch.ops.torch_cluster.compress(*edges)
    weight = None if weight is None else weight[order]
    return torch.ops.torch_cluster.graclus(rowptr, col, weight)


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
    coalesced: bool = True,
    num_nodes: Optional[int] = None,
    return_edge_indices: bool = False,
) -> Union[Tensor, tuple[Tensor, Tensor]]:
    """`coalesced` sorts the edges, and they are then numbered in that order."""
    rowptr, col = torch.ops.torch_cluster.compress(
        row, col, start, num_nodes, coalesced
    )
    nodes, edges = torch.ops.torch_cluster.random_walk(
        rowptr, col, start, walk_length, p, q, return_edge_indices
    )
    if return_edge_indices:
        return nodes, edges
    return nodes


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """The places of `size` entries in each of these rows, or up to 1 of that share."""
    first = rowptr.index_select(0, start)
    degree = rowptr.index_select(0, start + 1) - first
    count = (degree * size).ceil() if size <= 1 else degree.clamp(max=int(size))
    row = torch.repeat_interleave(degree)
    total = row.size(0)
    nth = torch.arange(total, device=row.device) - (degree.cumsum(0) - degree)[row]
    shuffled = (row * total + torch.randperm(total, device=row.device)).argsort()
    return (first[row] + nth[shuffled])[nth < count[row]]


def _as_edges(pairs: Tensor, flow: str) -> Tensor:
    if flow not in ['source_to_target', 'target_to_source']:
        raise ValueError(f"flow is source_to_target or target_to_source, got '{flow}'.")
    return pairs.flip(0) if flow == 'source_to_target' else pairs


def _offsets(index: Optional[Tensor], size: Optional[int] = None) -> Optional[Tensor]:
    return None if index is None else torch.ops.torch_cluster.offsets(index, size)


names.add_modules(
    __name__,
    {
        'fps': 'fps',
        'graclus': 'graclus_cluster',
        'grid': 'grid_cluster',
        'knn': 'knn knn_graph',
        'nearest': 'nearest',
        'radius': 'radius radius_graph',
        'rw': 'random_walk',
        'sampler': 'neighbor_sampler',
        'testing': names.TESTING,
        'typing': 'WITH_PTR_LIST',
    },
    names.testing(torch.float16),
    {'WITH_PTR_LIST': True},
)
