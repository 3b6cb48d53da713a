"""`torch.ops.torch_cluster`. A `ptr` has the offsets of the clouds in a batch."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pyg_dagnn.extras.registry import Operators

operator = Operators('torch_cluster')
_CLOUDS = 'Tensor x, Tensor y, Tensor? ptr_x, Tensor? ptr_y'


@operator('(Tensor index, int? size) -> Tensor')
def offsets(index: Tensor, size: int | None) -> Tensor:
    from pyg_dagnn.graph.csr import offsets_of

    return offsets_of(index, size)


@operator(
    f'({_CLOUDS}, int k, bool cosine, int workers, bool skip_self=False) -> Tensor'
)
def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    cosine: bool,
    workers: int,
    skip_self: bool = False,
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.nearest(x, y, ptr_x, ptr_y, k, skip_self=skip_self, cosine=cosine)


@operator(f'({_CLOUDS}, float r, int most, int workers) -> Tensor')
def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    most: int,
    workers: int,
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.within(x, y, ptr_x, ptr_y, r, most)


@operator(f'({_CLOUDS}) -> Tensor')
def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    from pyg_dagnn.ops import points

    return points.closest(x, y, ptr_x, ptr_y)


@operator('(Tensor src, Tensor? ptr, Tensor ratio, bool random_start) -> Tensor')
def fps(src: Tensor, ptr: Tensor | None, ratio: Tensor, random_start: bool) -> Tensor:
    from pyg_dagnn.ops import points

    return points.farthest(src, ptr, ratio, random_start)


@operator('(Tensor pos, Tensor size, Tensor? start, Tensor? end) -> Tensor')
def grid(pos: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None) -> Tensor:
    from pyg_dagnn.ops import points

    return points.voxels(pos, size, start, end)


@operator('(Tensor rowptr, Tensor col, Tensor? weight) -> Tensor')
def graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    from pyg_dagnn.graph import clustering

    return clustering.graclus(rowptr, col, weight)


@operator(
    '(Tensor rowptr, Tensor col, Tensor start, int walk_length, float p, float q,'
    ' bool with_edges=True) -> (Tensor, Tensor)'
)
def random_walk(
    rowptr: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float,
    q: float,
    with_edges: bool = True,
) -> tuple[Tensor, Tensor]:
    from pyg_dagnn.graph import walks

    return walks.random_walk(rowptr, col, start, walk_length, p, q, with_edges)


@operator(
    '(Tensor row, Tensor col, Tensor? start, int? size, bool sort) -> (Tensor, Tensor)'
)
def compress(
    row: Tensor, col: Tensor, start: Tensor | None, size: int | None, sort: bool
) -> tuple[Tensor, Tensor]:
    """`rowptr` and `col`, for all the nodes that the indices name."""
    if size is None:
        named = [
            index for index in (row, col, start) if index is not None and len(index)
        ]
        size = max((int(index.max()) for index in named), default=-1) + 1
    if start is None or col.is_cpu:
        return _compressed(row, col, size, sort)
    from pyg_dagnn.graph.host import kept

    rows = kept((compress, size, sort), [row, col], partial(_for_walks, size, sort))
    return rows.rowptr, rows.col


@dataclass(eq=False)
class _Rows:
    """`recall` holds its results weakly, which a tuple does not allow."""

    rowptr: Tensor
    col: Tensor


def _for_walks(size: int, sort: bool, row: Tensor, col: Tensor) -> _Rows:
    """Walks are taken on the CPU."""
    return _Rows(*(x.cpu() for x in _compressed(row, col, size, sort)))


def _compressed(
    row: Tensor, col: Tensor, size: int, sort: bool
) -> tuple[Tensor, Tensor]:
    key = row * size + col
    if sort and (key[1:] < key[:-1]).any():
        order = key.argsort(stable=True)
        row, col = row[order], col[order]
    return offsets(row, size), torch.clone(col)
