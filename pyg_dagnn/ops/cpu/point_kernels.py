"""Distances within clouds of points, a tile of points at a time.

`columns` has a row for each coordinate, and `TILE` columns to spare. Distances come
from differences, since |a|² - 2ab + |b|² loses the digits that tell near points apart.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.lanes import splat
from pyg_dagnn.jit.simd import (
    Row,
    by_sign,
    load,
    nonzero_bits,
    pointer,
    store,
    where_positive,
    zeros,
)
from pyg_dagnn.jit.threads import parallel_for

TILE = 64
_LANES = (False,) * (TILE // 4)
_PART = 48  # of the k nearest, for one row of lanes
_ONE = np.uint64(1)


class Search(NamedTuple):
    columns: Array
    ptr: Array  # where each cloud of those points starts
    queries: Array
    query_ptr: Array
    bound: float  # of a squared distance
    own: Array  # for each query, the point that it must not find, or -1
    is_ball: bool  # it takes the first that are within the bound, and not the nearest
    found: Array  # [queries, k]
    length: Array  # of each row of `found`
    distance: Array  # scratch, with a row for each task
    best: Array  # the same


@helper
def _squared(columns: Array, first: int, point: Array) -> Row:
    total = zeros(columns, _LANES)
    for c in range(point.size):
        difference = point[c] - load(columns, c, first, _LANES)
        total += difference * difference
    return total


@helper
def _at_most(bound: float, row: Row) -> np.uint64:
    """A bit for each number that is at most a finite bound."""
    above = where_positive(row - splat(bound, row), splat(1, row))
    return ~nonzero_bits(above)


@helper
def _kth_bound(distance: Array, task: int, size: int, k: int, scratch: Array) -> float:
    """At least k distances are no greater. A large k takes sets of tiles."""
    parts, bound = (k + _PART - 1) // _PART, 0.0
    if (parts + 1) * TILE > size:
        return math.inf
    for part in range(parts):
        least = load(distance, task, part * TILE, _LANES)
        for first in range((part + parts) * TILE, size, parts * TILE):
            row = load(distance, task, first, _LANES)
            least = by_sign(least - row, row, least)
        bound = max(bound, _kth_lane(least, (k + parts - 1) // parts, scratch, task))
    return bound


@helper
def _kth_lane(least: Row, k: int, scratch: Array, task: int) -> float:
    store(scratch, task, 0, least)
    rank, one = zeros(scratch, _LANES), splat(1, least)
    for n in range(TILE):
        rank += where_positive(least - splat(scratch[task, n], least), one)
    lanes, bound = _at_most(k - 1, rank), 0.0
    while lanes:
        bound = max(bound, scratch[task, np.int64(trailing_zeros(lanes))])
        lanes &= lanes - _ONE
    return bound


@helper
def _make_room(best: Array, found: Array, last: int, distance: float) -> int:
    """Points that come in order go a long way: bisect, and move the rest at once."""
    at = np.searchsorted(best[:last], distance, 'right')
    distances, points = pointer(best), pointer(found)
    for n in range(last, at, -1):
        distances[n] = distances[n - 1]
    for n in range(last, at, -1):
        points[n] = points[n - 1]
    return int(at)


@helper
def _search_one(task: int, S: Search, i: int, start: int, size: int) -> int:
    """Fill the query's row of `found`, and return its length."""
    distance, best = pointer(S.distance[task]), pointer(S.best[task])
    found, k = pointer(S.found[i]), S.found.shape[1]
    for first in range(0, size, TILE):
        store(S.distance, task, first, _squared(S.columns, start + first, S.queries[i]))
    store(S.distance, task, size, splat(math.inf, zeros(S.columns, _LANES)))
    if start <= S.own[i] < start + size:
        distance[S.own[i] - start] = math.inf
    bound, count = min(S.bound, _kth_bound(S.distance, task, size, k, S.best)), 0
    for first in range(0, size, TILE):
        near = _at_most(bound, load(S.distance, task, first, _LANES))
        while near:
            j = first + np.int64(trailing_zeros(near))
            near &= near - _ONE
            at = min(count, k - 1)
            if count < k or distance[j] < best[at]:
                if at > _PART and distance[j] < best[at - _PART]:
                    at = _make_room(S.best[task], S.found[i], at, distance[j])
                while at and distance[j] < best[at - 1]:
                    best[at], found[at] = best[at - 1], found[at - 1]
                    at -= 1
                best[at], found[at] = distance[j], start + j
                count = min(count + 1, k)
    return count


@helper
def _first_within(S: Search, i: int, start: int, size: int) -> int:
    found, k, count = pointer(S.found[i]), S.found.shape[1], 0
    for first in range(start, start + size, TILE):
        near = _at_most(S.bound, _squared(S.columns, first, S.queries[i]))
        while near and count < k:
            j = first + np.int64(trailing_zeros(near))
            near &= near - _ONE
            found[count] = j
            if j < start + size and j != S.own[i]:
                count += 1
        if count == k:
            break
    return count


@helper
def _search(task: int, S: Search) -> None:
    tasks, cloud = len(S.distance), 0
    for i in range(task * S.length.size // tasks, (task + 1) * S.length.size // tasks):
        while S.query_ptr[cloud + 1] <= i:
            cloud += 1
        start = S.ptr[cloud]
        size = S.ptr[cloud + 1] - start
        if S.is_ball:
            S.length[i] = _first_within(S, i, start, size)
        else:
            S.length[i] = _search_one(task, S, i, start, size)


@kernel
def search(threads: int, S: Search) -> None:
    parallel_for(_search, len(S.distance), threads, (S,))


@kernel
def pairs(first: int, found: Array, count: Array, out: Array) -> None:
    """A column of `out` for each point that a query has found, from query `first`."""
    queries, points, e = pointer(out[0]), pointer(out[1]), 0
    for i in range(count.size):
        row = pointer(found[i])
        for n in range(count[i]):
            queries[e], points[e] = first + i, row[n]
            e += 1


@helper
def _farthest(
    cloud: int,
    x: Array,
    columns: Array,
    ptr: Array,
    out_ptr: Array,
    out: Array,
    scratch: Array,
) -> None:
    start, size = ptr[cloud], ptr[cloud + 1] - ptr[cloud]
    lanes = start + 2 * TILE * cloud  # a tile for the greatest, then the distances
    base = lanes + TILE
    for j in range(size + TILE):
        scratch[0, base + j] = math.inf if j < size else -1
    for n in range(out_ptr[cloud] + 1, out_ptr[cloud + 1]):
        greatest, point = zeros(columns, _LANES), x[out[n - 1]]
        for first in range(0, size, TILE):
            old = load(scratch, 0, base + first, _LANES)
            new = _squared(columns, start + first, point)
            new = by_sign(old - new, new, old)
            store(scratch, 0, base + first, new)
            greatest = by_sign(new - greatest, new, greatest)
        store(scratch, 0, lanes, greatest)
        top = scratch[0, lanes]
        for j in range(1, TILE):
            top = max(top, scratch[0, lanes + j])
        for first in range(0, size, TILE):
            equal = ~nonzero_bits(top - load(scratch, 0, base + first, _LANES))
            if equal:
                out[n] = start + first + np.int64(trailing_zeros(equal))
                break


@kernel
def farthest(
    threads: int,
    x: Array,
    columns: Array,
    ptr: Array,
    out_ptr: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Each cloud's part of `out` arrives with its first point."""
    args = (x, columns, ptr, out_ptr, out, scratch)
    parallel_for(_farthest, ptr.size - 1, threads, args)
