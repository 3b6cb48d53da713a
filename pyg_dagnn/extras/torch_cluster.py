"""torch-cluster's functions. A `batch` has each point's cloud, in ascending order.

`num_workers` changes no result: the kernels run on torch's threads.
"""

import math

import torch
from torch import Tensor

from pyg_dagnn.extras.registry import Operators

__version__ = '1.6.3'

operator = Operators('torch_cluster')


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """PyG 2.6 looks for the word batch_size in this text."""
    from pyg_dagnn.ops import points

    ptr_x, ptr_y = _offsets(batch_x, batch_size), _offsets(batch_y, batch_size)
    return points.nearest(x, y, ptr_x, ptr_y, k, cosine=cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = 'source_to_target',
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return _graph(x, _offsets(batch, batch_size), k, math.inf, loop, flow, cosine)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    from pyg_dagnn.ops import points

    ptr_x, ptr_y = _offsets(batch_x, batch_size), _offsets(batch_y, batch_size)
    return points.nearest(x, y, ptr_x, ptr_y, max_num_neighbors, r)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = 'source_to_target',
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return _graph(
        x, _offsets(batch, batch_size), max_num_neighbors, r, loop, flow, False
    )


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.closest(x, y, _offsets(batch_x), _offsets(batch_y))


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    from pyg_dagnn.ops import points

    offsets = _offsets(batch, batch_size) if ptr is None else torch.as_tensor(ptr)
    return points.farthest(src, offsets, 0.5 if ratio is None else ratio, random_start)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.voxels(pos, size, start, end)


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    from pyg_dagnn.graph.clustering import graclus
    from pyg_dagnn.graph.csr import offsets_of

    # In random order, so that no neighbour is favoured among equals.
    shuffled = torch.randperm(len(row), device=row.device)
    order = shuffled[row[shuffled].argsort(stable=True)]
    rowptr = offsets_of(row[order], _node_count(num_nodes, row, col))
    return graclus(rowptr, col[order], None if weight is None else weight[order])


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`coalesced` sorts the edges, and they are then numbered in that order."""
    from pyg_dagnn.graph import walks
    from pyg_dagnn.graph.csr import offsets_of

    size = _node_count(num_nodes, row, col, start)
    key = row * size + col
    if coalesced and (key[1:] < key[:-1]).any():
        order = key.argsort(stable=True)
        row, col = row[order], col[order]
    rowptr = offsets_of(row, size)
    out = walks.random_walk(rowptr, col, start, walk_length, p, q, return_edge_indices)
    return out if return_edge_indices else out[0]


@operator(
    '(Tensor rowptr, Tensor col, Tensor start, int walk_length, float p, float q)'
    ' -> (Tensor, Tensor)'
)
def _random_walk(
    rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float, q: float
) -> tuple[Tensor, Tensor]:
    from pyg_dagnn.graph import walks

    return walks.random_walk(rowptr, col, start, walk_length, p, q, with_edges=True)


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """The places of `size` entries in each of these rows, or below 1 of that share."""
    first = rowptr.index_select(0, start)
    degree = rowptr.index_select(0, start + 1) - first
    count = (degree * size).ceil() if size < 1 else degree.clamp(max=int(size))
    row = torch.repeat_interleave(degree)
    nth = torch.arange(len(row), device=row.device) - (degree.cumsum(0) - degree)[row]
    shuffled = (row * len(row) + torch.randperm(len(row), device=row.device)).argsort()
    return (first[row] + nth[shuffled])[nth < count[row]]


def _graph(
    x: Tensor, ptr: Tensor | None, k: int, r: float, loop: bool, flow: str, cosine: bool
) -> Tensor:
    from pyg_dagnn.ops import points

    if flow not in ('source_to_target', 'target_to_source'):
        raise ValueError(f"flow is source_to_target or target_to_source, got '{flow}'.")
    pairs = points.nearest(x, x, ptr, ptr, k, r, not loop, cosine)
    return pairs.flip(0) if flow == 'source_to_target' else pairs


def _node_count(given: int | None, *indices: Tensor) -> int:
    most = max((int(index.max()) for index in indices if len(index)), default=-1)
    return most + 1 if given is None else given


def _offsets(index: Tensor | None, size: int | None = None) -> Tensor | None:
    if index is None:
        return None
    from pyg_dagnn.graph.csr import offsets_of

    return offsets_of(index, size)
