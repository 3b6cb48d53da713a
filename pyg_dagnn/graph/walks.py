"""One sampler for first-order, second-order and multilayer random walks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.rows import as_indices, entries_of, no_fault, report
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.random import below, draw, draw_seed, stream, uniform
from pyg_dagnn.jit.simd import pointer, prefetch_one
from pyg_dagnn.jit.threads import parallel_for, thread_count

END = -1  # pads a walk that reached a node with no way out
MIN_TRIALS = 8
TASK_WALKS = 64


class Walker(NamedTuple):
    """A graph of states. State s stands for node s % nodes, in layer s // nodes.

    Without weights, it is a caller's raw graph, whose rows may be unsorted or repeat.
    """

    rowptr: Array
    col: Array
    weight: Array
    keep: Array
    alias: Array
    nodes: int
    back: float  # 1 / p
    out: float  # 1 / q
    total: Array  # of each row's weights, for biased walks
    top: Array  # the greatest of them


class _Walks(NamedTuple):
    nodes: Array
    edges: Array  # empty unless they are wanted
    fault: Array
    state: Array  # of each walk's random stream
    here: Array
    previous: Array
    entry: Array
    length: Array


@torch.compiler.disable
def random_walk(
    rowptr: Tensor,
    col: Tensor,
    start: Tensor,
    steps: int,
    p: float = 1.0,
    q: float = 1.0,
    with_edges: bool = False,
) -> tuple[Tensor, Tensor]:
    """Nodes [S, steps + 1], and the entries [S, steps] that were taken, if wanted.

    A walk stays at a node with no way out, by the entry -1. Only what is visited is
    checked, so the time does not grow with the graph.
    """
    if steps < 0 or not (p > 0 and q > 0):
        raise ValueError(
            f'A walk needs walk_length >= 0, p > 0 and q > 0, got {steps}, {p} and {q}.'
        )
    none, no_alias = np.empty(0), np.empty(0, np.int32)
    rows = as_indices(rowptr), as_indices(col)
    G = Walker(*rows, none, none, no_alias, len(rowptr) - 1, 1 / p, 1 / q, none, none)
    nodes = empty(len(start), steps + 1, dtype=torch.int64).fill_(END)
    edges = empty(len(start) * with_edges, steps, dtype=torch.int64).fill_(END)
    walk(G, as_indices(start), draw_seed(), view(nodes), view(edges))
    _stay(view(nodes))
    return nodes.to(start), edges.to(start)


def walk(G: Walker, starts: Array, seed: int, out: Array, edges: Array) -> None:
    """Fill a row of `out` for each start, and of `edges` unless that is empty."""
    state, rest = np.empty(len(out), np.uint64), np.empty((3, len(out)), np.int64)
    W = _Walks(out, edges, no_fault(), state, starts.astype(np.int64), *rest)
    _sample(thread_count(32 * out.size), G, W, seed)
    report(W.fault, G.rowptr.size - 1)


@helper
def _find(G: Walker, source: int, target: int) -> int:
    """The entry of an edge, or -1."""
    low, high = G.rowptr[source], G.rowptr[source + 1]
    if G.weight.size == 0:
        cols, found = pointer(G.col), -1
        for e in range(low, high):
            found = max(found, e if cols[e] == target else -1)
        return found
    while low < high:
        middle = (low + high) >> 1
        if G.col[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low if low < G.rowptr[source + 1] and G.col[low] == target else -1


@helper
def _bias(G: Walker, previous: int, candidate: int) -> float:
    if candidate == previous:
        return G.back
    return 1.0 if G.out == 1 or _find(G, previous, candidate) >= 0 else G.out


@helper
def _biased_step(G: Walker, previous: int, here: int, state: Any) -> tuple[Any, int]:
    """node2vec's step, by rejection under an envelope of three parts.

    The whole row lies under one flat `level`. What the way back has above that is a
    part of its own. So is what shared neighbours have above it, if they are quicker
    to find from the previous node's row. Once all this has cost as much as reading the
    row, it reads the row instead. Every way is exact.
    """
    start, stop = G.rowptr[here], G.rowptr[here + 1]
    first, degree = G.rowptr[previous], G.rowptr[previous + 1] - G.rowptr[previous]
    level, shared = max(1.0, G.out), 0.0
    mass = G.total[here] if G.weight.size else 1.0
    if G.weight.size == 0:
        level = max(level, G.back)
    elif G.out < 1 and degree * G.top[here] < mass:
        level, shared = G.out, (1 - G.out) * degree * G.top[here]
    way_back = _find(G, here, previous) if G.back > level else -1
    back = (G.back - level) * G.weight[way_back] if way_back >= 0 else 0.0
    whole, floor = back + shared + level * mass, min(1.0, G.back, G.out)
    for _ in range(MIN_TRIALS + stop - start):
        state, part = uniform(state)
        if part * whole < back:
            return state, way_back
        state, u = uniform(state)
        if part * whole < back + shared:
            state, nth = below(state, degree)
            candidate = G.col[first + nth]
            e = _find(G, here, candidate) if candidate != previous else -1
            if e >= 0 and u * G.top[here] < G.weight[e]:
                return state, e
        else:
            state, e = draw(state, start, stop, G.keep, G.alias)
            if u * level < floor or u * level < _bias(G, previous, G.col[e]):
                return state, e
    total, chosen = 0.0, start
    for e in range(start, stop):
        weight = _bias(G, previous, G.col[e]) * (G.weight[e] if G.weight.size else 1)
        total += weight
        state, u = uniform(state)
        if u * total < weight:
            chosen = e
    return state, chosen


@helper
def _step(G: Walker, W: _Walks, n: int) -> int:
    """The entry that walk n takes next, or END."""
    start, stop = entries_of(G.rowptr, G.col, W.here[n], W.fault)
    if W.length[n] == W.nodes.shape[1] or start == stop:
        return END
    if W.previous[n] < 0 or G.back == G.out == 1:
        W.state[n], e = draw(W.state[n], start, stop, G.keep, G.alias)
    else:
        W.state[n], e = _biased_step(G, W.previous[n], W.here[n], W.state[n])
    prefetch_one(G.col, e)
    return e


@helper
def _move(G: Walker, W: _Walks, n: int) -> None:
    previous, here = W.here[n], G.col[W.entry[n]]
    W.previous[n], W.here[n] = previous, here
    prefetch_one(G.rowptr, here)
    if W.edges.size:
        W.edges[n, W.length[n] - 1] = W.entry[n]
    layered = G.rowptr.size - 1 > G.nodes
    if not layered or here // G.nodes == previous // G.nodes:  # not between layers
        W.nodes[n, W.length[n]] = here % G.nodes if layered else here
        W.length[n] += 1


@helper
def _walk_together(task: int, G: Walker, W: _Walks, seed: int) -> None:
    """In step, so that the processor waits for all their rows at once."""
    low, high = task * TASK_WALKS, min((task + 1) * TASK_WALKS, len(W.nodes))
    for n in range(low, high):
        W.state[n], W.previous[n], W.length[n] = stream(seed, n), -1, 1
        W.nodes[n, 0] = W.here[n]
    is_moving = True
    while is_moving:
        for n in range(low, high):
            W.entry[n] = _step(G, W, n)
        is_moving = False
        for n in range(low, high):
            if W.entry[n] != END:
                _move(G, W, n)
                is_moving = True


@kernel
def _sample(threads: int, G: Walker, W: _Walks, seed: int) -> None:
    tasks = (len(W.nodes) + TASK_WALKS - 1) // TASK_WALKS
    parallel_for(_walk_together, tasks, threads, (G, W, seed))


@kernel
def _stay(walks: Array) -> None:
    for walk in walks:
        if walk[-1] == END:
            for n in range(1, walk.size):
                walk[n] = walk[n - 1] if walk[n] == END else walk[n]
