"""The walks that an embedding trains on."""

from collections.abc import Iterator

import numpy as np

from pyg_dagnn.embedding.alias import UNIFORM, alias_tables
from pyg_dagnn.embedding.base import next_seed
from pyg_dagnn.graph import CSR
from pyg_dagnn.graph.walks import END, Walker, walk
from pyg_dagnn.jit.compiler import Array

CHUNK_STEPS = 1 << 18  # bounds memory, and the wait after Ctrl-C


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


def sample(G: Walker, starts: Array, length: int, seed: int) -> Array:
    out = np.full((len(starts), length), END, np.int32)
    walk(G, starts, seed, out, np.empty((0, 0), np.int64))
    return out


def walks(
    G: Walker, rounds: int, length: int, random: np.random.Generator
) -> Iterator[Array]:
    """Chunks of [walks, length]. Each round starts once from every node, shuffled."""
    size = max(CHUNK_STEPS // length, 1)
    for _ in range(rounds):
        starts = random.permutation(G.nodes)
        for low in range(0, G.nodes, size):
            yield sample(G, starts[low : low + size], length, next_seed(random))
