"""Near and far points in clouds, of which `ptr` has the offsets. It runs on the CPU."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import point_kernels as kernels
from pyg_dagnn.ops.cpu.point_kernels import TILE

# A cloud is all compared sooner than a tree finds k in it, unless it has so many
# points,
MIN_TREE_POINTS = 16384
TREE_POINTS_PER_NEIGHBOUR = 400  # and so many for each of the k,
TREE_DIMENSIONS = 5  # and twice as many for each dimension beyond these.
MAX_FOUND = 1 << 22  # places for neighbours at a time
USUAL_BALL = 128  # points; room for more is made only once a ball has them
MAX_CROWDING = 8  # a ball with so many times the points wanted is scanned sooner
TASKS_PER_THREAD = 8  # so that clouds of unequal size are shared out evenly


Found = tuple[int, Array, Array]  # the first query, their rows of points, and lengths


class _Clouds(NamedTuple):
    points: Array
    ptr: Array
    queries: Array
    query_ptr: Array
    own: Array  # for each query, the point that it must not find, or -1


def nearest(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    skip_self: bool = False,
    cosine: bool = False,
) -> Tensor:
    """For each point of y, the k nearest of x in its cloud, the nearest first.

    x [N, D], y [M, D] -> [2, pairs] of a number in y and one in x
    """
    if cosine:  # among unit vectors, the nearest has the greatest cosine
        x, y = (torch.nn.functional.normalize(z.detach(), dim=-1) for z in (x, y))
    return _pairs(x, y, ptr_x, ptr_y, k, None, skip_self)


def within(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    k: int,
    skip_self: bool = False,
) -> Tensor:
    """The same for those closer than r: the k with the lowest numbers, in that order.

    So a crowded ball keeps its reach, and has the points of torch-cluster on a GPU.
    """
    if not r >= 0:
        raise ValueError(f'A radius cannot be negative, got {r}.')
    return _pairs(x, y, ptr_x, ptr_y, k, float(r), skip_self)


@torch.compiler.disable
def _pairs(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    r: float | None,
    skip_self: bool,
) -> Tensor:
    if k < 0:
        raise ValueError(f'A count of neighbours cannot be negative, got {k}.')
    if len(x) == 0 or len(y) == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    dtype = torch.promote_types(x.dtype, y.dtype)
    points = _points(x, dtype)
    queries = points if y is x else _points(y, dtype)
    if points.shape[1] != queries.shape[1]:
        raise ValueError(
            f'x has {points.shape[1]} coordinates, but y has {queries.shape[1]}.'
        )
    ptr, query_ptr = _offsets(ptr_x, len(x)), _offsets(ptr_y, len(y))
    if (ptr_x is None) != (ptr_y is None) and max(len(ptr), len(query_ptr)) > 2:
        raise ValueError('There are several clouds, so pass both batch_x and batch_y.')
    if len(ptr) < len(query_ptr):  # y's last clouds have no points in x
        ptr = np.pad(ptr, (0, len(query_ptr) - len(ptr)), 'edge')
    largest = int(np.diff(ptr).max(initial=0))
    k = min(k, largest)
    if k == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    own = np.arange(len(y)) if skip_self else np.full(len(y), -1)
    parts = []
    for first, found, count in _search(
        _Clouds(points, ptr, queries, query_ptr, own), k, r
    ):
        parts.append(array(2, int(count.sum()), dtype=np.int64))
        kernels.pairs(first, found, count, parts[-1])
    out = tensor(parts[0]) if len(parts) == 1 else torch.cat([*map(tensor, parts)], 1)
    return out.to(x.device)


def _search(clouds: _Clouds, k: int, r: float | None) -> Iterator[Found]:
    """Large clouds by a tree, and each stretch of the others by tiles."""
    points, ptr, queries, query_ptr, _ = clouds
    least = max(MIN_TREE_POINTS, 0 if r is not None else TREE_POINTS_PER_NEIGHBOUR * k)
    least <<= min(max(points.shape[1] - TREE_DIMENSIONS, 0), 24)
    done, searches = 0, _Searches(clouds, k, r)
    for cloud in np.flatnonzero(np.diff(ptr[: len(query_ptr)]) >= least):
        yield from searches.by_tiles(done, query_ptr[cloud])
        yield from searches.by_tree(int(cloud))
        done = query_ptr[cloud + 1]
    yield from searches.by_tiles(done, len(queries))


def closest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    """For each point of x, the nearest of y in its cloud."""
    found = nearest(y, x, ptr_y, ptr_x, 1)[1]
    if len(found) < len(x):
        raise ValueError('A cloud has points in x, but none in y.')
    return found


@torch.compiler.disable
def farthest(
    x: Tensor, ptr: Tensor | None, ratio: float | Tensor, random_start: bool
) -> Tensor:
    """A share of each cloud, each point the farthest from those before it."""
    points, offsets = _points(x, x.dtype), _offsets(ptr, len(x))
    size = torch.from_numpy(np.diff(offsets))
    ratio = torch.as_tensor(ratio, dtype=torch.float32, device='cpu')
    if ratio.numel() not in (1, len(size)) or not ((ratio > 0) & (ratio <= 1)).all():
        raise ValueError(
            f'ratio must lie in (0, 1], once or for each cloud, got {ratio.tolist()}.'
        )
    count = (size * ratio.flatten()).ceil().long().minimum(size)
    out_ptr = np.append(0, count.cumsum(0))
    first = torch.from_numpy(offsets[:-1])
    if random_start:
        first = first + torch.randint(2**62, size.shape, device='cpu') % size.clamp(
            min=1
        )
    out = first.repeat_interleave(count)
    scratch = np.empty((1, len(x) + 2 * TILE * len(size)), points.dtype)
    threads = thread_count(int((size * count).sum()) * points.shape[1])
    kernels.farthest(
        threads, points, _columns(points), offsets, out_ptr, view(out), scratch
    )
    return out.to(x.device)


def voxels(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The cell of each point in a grid, numbered along the first axis first."""
    if len(pos) == 0:
        return pos.new_empty(0, dtype=torch.int64)
    pos = pos.detach().reshape(len(pos), -1)
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    if not size.numel() == start.numel() == end.numel() == pos.size(1):
        raise ValueError(f'size, start and end must each have {pos.size(1)} numbers.')
    if not (size > 0).all():
        raise ValueError(f'A voxel must have a positive size, got {size.tolist()}.')
    cells = ((end - start) / size).long() + 1
    stride = torch.cat([cells.new_ones(1), cells[:-1].cumprod(0)])
    return (((pos - start) / size).long() * stride).sum(1)


def _points(x: Tensor, dtype: torch.dtype) -> Array:
    dtype = torch.promote_types(dtype, torch.float32)
    points = view(x.detach().to('cpu', dtype)).reshape(len(x), math.prod(x.shape[1:]))
    most = math.sqrt(torch.finfo(dtype).max / max(points.shape[1], 1)) / 2
    if not -most < points.min(initial=0) <= points.max(initial=0) < most:
        raise ValueError(
            'A point is NaN, infinite or too far out to measure distances.'
        )
    return points


def _offsets(ptr: Tensor | None, size: int) -> Array:
    if ptr is None:
        return np.array([0, size], np.int64)
    offsets = view(ptr.to('cpu', torch.int64))
    if offsets[0] != 0 or offsets[-1] != size or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(
            f'batch must give each of the {size} points its cloud, in ascending order.'
        )
    return offsets


def _columns(points: Array) -> Array:
    columns = np.zeros((points.shape[1], len(points) + TILE), points.dtype)
    columns[:, : len(points)] = points.T
    return columns


class _Searches:
    """The two ways to answer queries."""

    def __init__(self, clouds: _Clouds, k: int, r: float | None) -> None:
        self.clouds, self.k, self.r = clouds, k, r
        self.columns = _columns(clouds.points)

    def by_tiles(self, start: int, stop: int) -> Iterator[Found]:
        """Compares these queries with all the points of their clouds."""
        (points, ptr, queries, query_ptr, own), k, r = self.clouds, self.k, self.r
        largest, kind = int(np.diff(ptr).max()), np.finfo(points.dtype)
        squared = float(kind.max) if r is None else min(r * r, float(kind.max))
        bound = np.nextafter(kind.dtype.type(squared), -kind.max)
        width, low = k if r is None else min(k, USUAL_BALL), start
        while low < stop:
            high = min(low + max(MAX_FOUND // width, 1), stop)
            threads = thread_count((high - low) * max(largest, TILE) * points.shape[1])
            tasks = threads * TASKS_PER_THREAD
            distance = np.empty((tasks, largest + 2 * TILE), kind.dtype)
            best = np.empty((tasks, width + TILE), kind.dtype)
            found = np.empty((high - low, width), np.int32)
            count = np.empty(high - low, np.int64)
            wanted = queries[low:high], query_ptr - low, bound, own[low:high]
            results = found, count, distance, best
            kernels.search(
                threads,
                kernels.Search(self.columns, ptr, *wanted, r is not None, *results),
            )
            if width < k and count.max() == width:
                width = min(4 * width, k)  # and these queries again
            else:
                yield low, found, count
                low = high

    def by_tree(self, cloud: int) -> Iterator[Found]:
        from scipy.spatial import KDTree

        points, ptr, queries, query_ptr, own = self.clouds
        k, r, workers = self.k, self.r, torch.get_num_threads()
        start, stop = ptr[cloud : cloud + 2]
        tree = KDTree(points[start:stop], 32, balanced_tree=False)
        most, reach = k + 1, math.inf if r is None else r
        if r is not None:
            wanted = queries[query_ptr[cloud] : query_ptr[cloud + 1]]
            most = tree.query_ball_point(
                wanted, r, workers=workers, return_length=True
            ).max(initial=1)
            if most > min(MAX_CROWDING * k, (stop - start) / TREE_POINTS_PER_NEIGHBOUR):
                yield from self.by_tiles(*query_ptr[cloud : cloud + 2])
                return
        size = max(MAX_FOUND // most, 1)
        for low in range(query_ptr[cloud], query_ptr[cloud + 1], size):
            high = min(low + size, query_ptr[cloud + 1])
            nth = np.arange(most) + 1
            _, index = tree.query(
                queries[low:high], nth, distance_upper_bound=reach, workers=workers
            )
            index = start + (index if r is None else np.sort(index, axis=1))
            keep = (index < stop) & (index != own[low:high, None])
            keep &= keep.cumsum(1) <= k
            count = keep.sum(1)
            found = np.empty((high - low, most), np.int32)
            found[np.arange(most) < count[:, None]] = index[keep]
            yield low, found, count
