"""The walks that an embedding trains on."""

from collections.abc import Iterator

import numpy as np

from pyg_dagnn.embedding.base import next_seed
from pyg_dagnn.graph.walks import Walker, sample
from pyg_dagnn.jit.compiler import Array

CHUNK_STEPS = 1 << 18  # bounds memory, and the wait after Ctrl-C


def walks(
    G: Walker, rounds: int, length: int, random: np.random.Generator
) -> Iterator[Array]:
    """Chunks of [walks, length]. Each round starts once from every node, shuffled."""
    size = max(CHUNK_STEPS // length, 1)
    for _ in range(rounds):
        starts = random.permutation(G.nodes)
        for low in range(0, G.nodes, size):
            yield sample(G, starts[low : low + size], length, next_seed(random))
