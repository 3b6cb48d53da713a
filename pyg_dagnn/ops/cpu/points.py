"""Near and far points on the CPU: by our kernels, or in a large cloud by a tree."""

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


def pairs(
    x: Tensor,
    y: Tensor,
    ptr_x: list[int],
    ptr_y: list[int],
    k: int,
    r: float | None,
    skip_self: bool,
) -> Tensor:
    """The k nearest, or with a radius the first k within it."""
    own = np.arange(len(y)) if skip_self else np.full(len(y), -1)
    clouds = _Clouds(view(x), _array(ptr_x), view(y), _array(ptr_y), own)
    parts = []
    for first, found, count in _search(clouds, k, r):
        parts.append(array(2, int(count.sum()), dtype=np.int64))
        kernels.pairs(first, found, count, parts[-1])
    return tensor(parts[0]) if len(parts) == 1 else torch.cat([*map(tensor, parts)], 1)


def farthest(x: Tensor, ptr: list[int], out_ptr: list[int], first: Tensor) -> Tensor:
    points, offsets, out_offsets = view(x), _array(ptr), _array(out_ptr)
    count = np.diff(out_offsets)
    out = first.repeat_interleave(torch.from_numpy(count))
    scratch = np.empty((1, len(x) + 2 * TILE * len(count)), points.dtype)
    threads = thread_count(int(np.diff(offsets) @ count) * x.size(1))
    kernels.farthest(
        threads, points, _columns(points), offsets, out_offsets, view(out), scratch
    )
    return out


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


def _array(ptr: list[int]) -> Array:
    return np.array(ptr, np.int64)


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
