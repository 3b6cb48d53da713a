"""struc2vec's distances: dynamic time warping between rings of degrees."""

import math
from typing import Any, NamedTuple

import numpy as np

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.threads import parallel_for, thread_count

NODES_A_CALL = 512  # bounds the wait after Ctrl-C, as PAIRS_A_CALL does
PAIRS_A_CALL = 8192


class Rings(NamedTuple):
    """Ring k of node u is entries start[u * layers + k] up to the next start.

    It lists the degrees of the nodes at distance k in order, each with its count.
    """

    layers: int
    start: Array
    degree: Array
    times: Array


def find_rings(
    rowptr: Array, col: Array, layers: int, compress: bool, bar: Any
) -> Rings:
    n = len(rowptr) - 1
    # A lone node counts as degree 1, which keeps ratios finite.
    degrees, kind = np.unique(np.maximum(np.diff(rowptr), 1), return_inverse=True)
    threads = thread_count(n * len(col))
    seen, queue = np.full((2, threads, n), -1, np.int32)
    batch = max(min(NODES_A_CALL, (1 << 24) // (layers * len(degrees))), 1)
    sizes, kinds, counts = [], [], []
    for low in range(0, n, batch):
        tally = np.zeros((min(batch, n - low), layers, len(degrees)), np.int32)
        _tally(threads, rowptr, col, kind, low, seen, queue, tally)
        found = tally.nonzero()
        repeats = 1 if compress else tally[found]
        sizes.append((np.count_nonzero(tally, 2) if compress else tally.sum(2)).ravel())
        kinds.append(degrees[found[2]].astype(np.float32).repeat(repeats))
        counts.append(tally[found] if compress else np.ones(len(kinds[-1]), np.int32))
        bar.update(len(tally))
    start = np.concatenate([[0], np.concatenate(sizes).cumsum()])
    return Rings(layers, start, np.concatenate(kinds), np.concatenate(counts))


def distances(rings: Rings, pairs: Array, bar: Any) -> Array:
    """f_k for each pair, [pairs, layers]. It is infinite once either ring is empty."""
    out = np.full((len(pairs), rings.layers), np.inf, np.float32)
    longest = int(np.diff(rings.start).max())
    threads = thread_count(out.size * longest)
    rows = np.empty((threads, longest + 32))
    for low in range(0, len(pairs), PAIRS_A_CALL):
        part = slice(low, low + PAIRS_A_CALL)
        _distances(threads, rings, pairs[part], rows, out[part])
        bar.update(len(out[part]))
    return out


@helper
def _search(
    t: int,
    rowptr: Array,
    col: Array,
    kind: Array,
    low: int,
    seen: Array,
    queue: Array,
    tally: Array,
) -> None:
    """Count each kind of degree at each distance, breadth first."""
    visitor, line, layers = seen[t], queue[t], tally.shape[1]
    for n in range(t, len(tally), len(seen)):
        root = low + n
        visitor[root], line[0], head, tail = root, root, 0, 1
        tally[n, 0, kind[root]] = 1
        for k in range(1, layers):
            ring = range(head, tail)
            head = tail
            for at in ring:
                for e in range(rowptr[line[at]], rowptr[line[at] + 1]):
                    if visitor[col[e]] != root:
                        visitor[col[e]], line[tail] = root, col[e]
                        tally[n, k, kind[col[e]]] += 1
                        tail += 1


@helper
def _warp(R: Rings, a: int, b: int, row: Array) -> float:
    """The cheapest alignment of two rings. `row` is one row of the usual table."""
    first, size = R.start[b], R.start[b + 1] - R.start[b]
    for j in range(size):
        row[j] = math.inf
    for i in range(R.start[a], R.start[a + 1]):
        diagonal, left = 0.0 if i == R.start[a] else math.inf, math.inf
        for j in range(size):
            x, y = R.degree[i], R.degree[first + j]
            cost = abs(x - y) / min(x, y) * max(R.times[i], R.times[first + j])
            left = cost + min(left, min(diagonal, row[j]))
            diagonal, row[j] = row[j], left
    return row[size - 1]


@helper
def _accumulate(t: int, R: Rings, pairs: Array, rows: Array, out: Array) -> None:
    for n in range(t, len(pairs), len(rows)):
        f = 0.0
        for k in range(R.layers):
            a, b = pairs[n, 0] * R.layers + k, pairs[n, 1] * R.layers + k
            if R.start[a] == R.start[a + 1] or R.start[b] == R.start[b + 1]:
                break
            f += _warp(R, a, b, rows[t])
            out[n, k] = f


@kernel
def _tally(threads: int, *args: Any) -> None:
    parallel_for(_search, threads, threads, args)


@kernel
def _distances(threads: int, *args: Any) -> None:
    parallel_for(_accumulate, threads, threads, args)
