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


def walker(graph: CSR, p: float = 1, q: float = 1, nodes: int | None = None) -> Walker:
    rowptr, weight = graph.rowptr.numpy(), graph.value.numpy()
    tables = UNIFORM if (weight == weight[:1]).all() else alias_tables(weight, rowptr)
    return Walker(
        rowptr,
        graph.col.numpy(),
        weight,
        *tables,
        nodes or graph.shape[0],
        1 / p,
        1 / q,
    )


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
    """node2vec's step, by rejection.

    If that has cost as much as reading the whole row, it reads the row instead. Both
    ways are exact, so extreme p and q cost time in proportion to the degree at worst.
    """
    start, stop = G.rowptr[here], G.rowptr[here + 1]
    ceiling, floor = max(1.0, G.back, G.out), min(1.0, G.back, G.out)
    for _ in range(MIN_TRIALS + stop - start):
        state, e = draw(state, start, stop, G.keep, G.alias)
        state, u = uniform(state)
        if u * ceiling < floor or u * ceiling < _bias(G, previous, G.col[e]):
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
