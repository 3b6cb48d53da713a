"""The skip-gram trainer, with negative sampling or hierarchical softmax."""

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.embedding import skipgram_kernels as kernels
from pyg_dagnn.embedding.alias import UNIFORM, alias_tables
from pyg_dagnn.embedding.base import next_seed
from pyg_dagnn.jit.buffers import array
from pyg_dagnn.jit.compiler import Array, kernel
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.jit.threads import thread_count

LAST_RATE = 1e-4  # of the first


class SkipGram:
    """Learns from `total` examples, walks or pairs, as its rate falls linearly.

    Args:
        counts: How often each node occurs. Noise follows counts^0.75.
        negatives: Noise nodes for each example; 0 selects hierarchical softmax.
        tied: Use one table for both ends of a pair.
    """

    def __init__(
        self,
        counts: Array,
        dim: int,
        negatives: int,
        lr: float,
        total: int,
        random: np.random.Generator,
        tied: bool = False,
    ) -> None:
        self.dim, self.lr, self.total, self.done, self.random = (
            dim,
            lr,
            total,
            0,
            random,
        )
        # The width decides what a seed draws, so it is the same on any processor.
        width, self.lanes = tiling(dim, 4, vector=8)
        vectors = array(len(counts), width, dtype=np.float32)
        random.random(dtype=np.float32, out=vectors)
        vectors -= 0.5
        vectors *= (np.arange(width) < dim) / np.float32(dim)  # the padding stays zero
        contexts = vectors
        if not tied:
            contexts = array(*vectors.shape, dtype=np.float32)
            contexts.fill(0)

        noise, self.outputs = UNIFORM, negatives + 1
        parent = np.full(0 if negatives else 2 * len(counts) - 1, -1, np.int64)
        branch = np.zeros(len(parent), np.uint8)
        if negatives:
            noise = alias_tables(counts**0.75)
        else:
            weight = np.concatenate(
                [np.maximum(counts, 1.0), np.zeros(len(counts) - 1)]
            )
            self.outputs = _huffman(
                weight, counts.argsort(kind='stable'), parent, branch
            )
        self.model = kernels.Model(vectors, contexts, negatives, *noise, parent, branch)

    def train_walks(self, walks: Array, window: int) -> None:
        """Each node is predicted from its neighbours in the walk."""
        window = min(window, walks.shape[1])
        threads, scratch = self._scratch(walks.size * window, 2 * window + 1)
        rest = (self._rates(len(walks)), next_seed(self.random), self.lanes)
        kernels.train_windows(threads, self.model, scratch, walks, window, *rest)

    def train_pairs(self, pairs: Array) -> None:
        """The second node of each row is predicted from the first."""
        threads, scratch = self._scratch(len(pairs), 1)
        rest = (self._rates(len(pairs)), next_seed(self.random), self.lanes)
        kernels.train_pairs(threads, self.model, scratch, pairs, *rest)

    def vectors(self) -> Tensor:
        return torch.from_numpy(self.model.vectors[:, : self.dim])

    def _rates(self, count: int) -> Array:
        self.done += count
        left = 1 - np.arange(self.done - count, self.done) / self.total
        return self.lr * np.maximum(left, LAST_RATE)

    def _scratch(self, pairs: int, inputs: int) -> tuple[int, kernels.Scratch]:
        width = self.model.vectors.shape[1]
        threads, outputs = thread_count(pairs * self.outputs * width), self.outputs
        gap = 64  # keeps threads off each other's cache lines
        return threads, kernels.Scratch(
            inputs=np.zeros((threads, inputs + gap), np.int64),
            outputs=np.zeros((threads, outputs + gap), np.int64),
            labels=np.zeros((threads, outputs + gap), np.float32),
            errors=np.zeros((threads, inputs * outputs + gap), np.float32),
            before=array(threads, inputs + outputs + 2, width, dtype=np.float32),
        )


@kernel
def _huffman(weight: Array, order: Array, parent: Array, branch: Array) -> int:
    """Join the two lightest trees until one is left, and return its height.

    Leaves in `order` and inner nodes as they are made are both sorted by weight.
    """
    leaves, leaf, inner = len(order), 0, len(order)
    for new in range(leaves, len(parent)):
        for side in range(2):
            if leaf < leaves and (inner == new or weight[order[leaf]] <= weight[inner]):
                child, leaf = order[leaf], leaf + 1
            else:
                child, inner = inner, inner + 1
            parent[child], branch[child] = new, side
            weight[new] += weight[child]
    height, node = 0, order[0]  # the lightest leaf is a deepest one
    while parent[node] >= 0:
        height, node = height + 1, parent[node]
    return height
