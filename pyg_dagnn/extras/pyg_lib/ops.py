"""Point clouds and splines. A `ptr` has the offsets of the clouds in a batch.

`num_workers` changes no result: the kernels run on torch's threads.
"""

from torch import Tensor

from pyg_dagnn.extras.registry import Operators

from .dense import (  # noqa: F401
    grouped_matmul,
    index_sort,
    sampled_add,
    sampled_div,
    sampled_mul,
    sampled_sub,
    segment_matmul,
    softmax_csr,
)

operator = Operators('pyg')
_CLOUDS = 'Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None'


@operator(f'({_CLOUDS}, int k=1, bool cosine=False, int num_workers=1) -> Tensor')
def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.nearest(x, y, ptr_x, ptr_y, k, cosine=cosine)


@operator(
    f'({_CLOUDS}, float r=1.0, int max_num_neighbors=32, int num_workers=1,'
    ' bool ignore_same_index=False) -> Tensor'
)
def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.within(x, y, ptr_x, ptr_y, r, max_num_neighbors, ignore_same_index)


@operator(f'({_CLOUDS}) -> Tensor')
def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.closest(x, y, ptr_x, ptr_y)


@operator('(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor')
def fps(
    src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.farthest(src, ptr, ratio, random_start)


@operator('(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor')
def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    from pyg_dagnn.ops import points

    return points.voxels(pos, size, start, end)


@operator('(Tensor rowptr, Tensor col, Tensor? weight=None) -> Tensor')
def graclus_cluster(
    rowptr: Tensor, col: Tensor, weight: Tensor | None = None
) -> Tensor:
    from pyg_dagnn.graph.clustering import graclus

    return graclus(rowptr, col, weight)


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    from pyg_dagnn.ops import splines

    return splines.spline_basis(pseudo, kernel_size, is_open_spline, degree)


def spline_weighting(
    x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor
) -> Tensor:
    from pyg_dagnn.ops import splines

    return splines.spline_weighting(x, weight, basis, weight_index)
