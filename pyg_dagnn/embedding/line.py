"""LINE: skip-gram on the edges themselves."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.embedding.alias import alias_tables
from pyg_dagnn.embedding.base import Embedding, setting
from pyg_dagnn.embedding.skipgram import SkipGram
from pyg_dagnn.graph import CSR
from pyg_dagnn.jit.compiler import Array

CHUNK = 1 << 18
ORDERS = {'first': [True], 'second': [False], 'both': [True, False]}  # one table?


@dataclass(kw_only=True)
class LINE(Embedding):
    """LINE (Tang et al. 2015).

    The first order brings the ends of an edge together. The second brings together
    nodes that point at the same nodes. With both, each gets half of `dim`; they are
    trained apart, scaled to unit length and joined.
    """

    order: str = setting('both', 'first, second or both')
    samples_per_node: int = setting(2000, 'edges drawn for each order, over the nodes')
    negatives: int = setting(5, 'noise nodes for each edge')
    lr: float = setting(0.025, 'the first learning rate; it falls linearly')

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order not in ORDERS:
            raise ValueError(
                f'order must be first, second or both, got {self.order!r}.'
            )
        if self.dim < len(ORDERS[self.order]):
            raise ValueError('dim must be 2 or more to hold both orders.')

    def _fit(self, graph: CSR, random: np.random.Generator) -> Tensor:
        sampler, orders = EdgeSampler(graph), ORDERS[self.order]
        total, parts = self.samples_per_node * graph.shape[0], []
        with self._progress(total * len(orders), 'edge') as bar:
            for n, tied in enumerate(orders):
                dim = (self.dim + n) // len(orders)
                model = SkipGram(
                    sampler.degree, dim, self.negatives, self.lr, total, random, tied
                )
                for done in range(0, total, CHUNK):
                    pairs = sampler.draw(min(CHUNK, total - done), random)
                    model.train_pairs(pairs)
                    bar.update(len(pairs))
                parts.append(torch.nn.functional.normalize(model.vectors()))
        return torch.cat(parts, dim=1)


class EdgeSampler:
    """Draws edges in proportion to weight, which therefore never scales a gradient."""

    def __init__(self, graph: CSR) -> None:
        self.edges = torch.stack([graph.row().int(), graph.col], 1).numpy()
        weight = graph.value.numpy()
        self.tables = alias_tables(weight)
        # In and out, so that a node with no way out can still be noise.
        self.degree = np.bincount(self.edges.ravel(), weight.repeat(2), graph.shape[0])

    def draw(self, count: int, random: np.random.Generator) -> Array:
        slot = random.integers(len(self.edges), size=count)
        stands = random.random(count, np.float32) < self.tables.keep[slot]
        return self.edges.take(np.where(stands, slot, self.tables.alias[slot]), axis=0)
