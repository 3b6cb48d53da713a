"""One sampler for first-order, second-order and multilayer random walks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyg_dagnn.embedding.alias import UNIFORM, alias_tables
from pyg_dagnn.embedding.base import next_seed
from pyg_dagnn.graph import CSR
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.random import draw, stream, uniform
from pyg_dagnn.jit.threads import parallel_for, thread_count

CHUNK_STEPS = 1 << 18  # bounds memory, and the wait after Ctrl-C
END = -1  # pads a walk that reached a node with no way out
MIN_TRIALS = 8


class Walker(NamedTuple):
    """A graph of states. State s stands for node s % nodes, in layer s // nodes."""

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


def walker(graph: CSR, p: float = 1, q: float = 1, nodes: int | None = None) -> Walker:
    rowptr, weight = graph.rowptr.numpy(), graph.value.numpy()
    tables = UNIFORM if (weight == weight[:1]).all() else alias_tables(weight, rowptr)
    total, top = np.zeros((2, 0 if p == q == 1 else graph.shape[0]))
    if total.size and weight.size:
        rows = np.flatnonzero(np.diff(rowptr))
        total[rows] = np.add.reduceat(weight, rowptr[rows], dtype=np.float64)
        top[rows] = np.maximum.reduceat(weight, rowptr[rows])
    col, (keep, alias), nodes = graph.col.numpy(), tables, nodes or graph.shape[0]
    return Walker(rowptr, col, weight, keep, alias, nodes, 1 / p, 1 / q, total, top)


def walks(
    G: Walker, rounds: int, length: int, random: np.random.Generator
) -> Iterator[Array]:
    """Chunks of [walks, length]. Each round starts once from every node, shuffled."""
    size = max(CHUNK_STEPS // length, 1)
    for _ in range(rounds):
        starts = random.permutation(G.nodes)
        for low in range(0, G.nodes, size):
            yield sample(G, starts[low : low + size], length, next_seed(random))


def sample(G: Walker, starts: Array, length: int, seed: int) -> Array:
    out = np.full((len(starts), length), END, np.int32)
    _sample(thread_count(32 * out.size), G, starts, seed, out)
    return out


@helper
def _find(G: Walker, source: int, target: int) -> int:
    """The entry of an edge, or -1."""
    low, high = G.rowptr[source], G.rowptr[source + 1]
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
    if G.out < 1 and degree * G.top[here] < G.total[here]:
        level, shared = G.out, (1 - G.out) * degree * G.top[here]
    way_back = _find(G, here, previous) if G.back > level else -1
    back = (G.back - level) * G.weight[way_back] if way_back >= 0 else 0.0
    whole, floor = back + shared + level * G.total[here], min(1.0, G.back, G.out)
    for _ in range(MIN_TRIALS + stop - start):
        state, part = uniform(state)
        if part * whole < back:
            return state, way_back
        state, u = uniform(state)
        if part * whole < back + shared:
            state, v = uniform(state)
            candidate = G.col[first + min(int(v * degree), degree - 1)]
            e = _find(G, here, candidate) if candidate != previous else -1
            if e >= 0 and u * G.top[here] < G.weight[e]:
                return state, e
        else:
            state, e = draw(state, start, stop, G.keep, G.alias)
            if u * level < floor or u * level < _bias(G, previous, G.col[e]):
                return state, e
    total, chosen = 0.0, start
    for e in range(start, stop):
        weight = G.weight[e] * _bias(G, previous, G.col[e])
        total += weight
        state, u = uniform(state)
        if u * total < weight:
            chosen = e
    return state, chosen


@helper
def _walk(n: int, G: Walker, starts: Array, seed: int, out: Array) -> None:
    state, previous, here, count = stream(seed, n), -1, starts[n], 1
    out[n, 0] = here
    layered = G.rowptr.size - 1 > G.nodes
    while count < out.shape[1] and G.rowptr[here] < G.rowptr[here + 1]:
        if previous < 0 or G.back == G.out == 1:
            state, e = draw(state, G.rowptr[here], G.rowptr[here + 1], G.keep, G.alias)
        else:
            state, e = _biased_step(G, previous, here, state)
        previous, here = here, G.col[e]
        if not layered or here // G.nodes == previous // G.nodes:  # not between layers
            out[n, count] = here % G.nodes if layered else here
            count += 1


@kernel
def _sample(threads: int, G: Walker, starts: Array, seed: int, out: Array) -> None:
    parallel_for(_walk, len(out), threads, (G, starts, seed, out))
