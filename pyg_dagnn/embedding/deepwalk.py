"""DeepWalk and node2vec: random walks, read as sentences by skip-gram."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pyg_dagnn.embedding.base import Embedding, next_seed, setting
from pyg_dagnn.embedding.skipgram import SkipGram
from pyg_dagnn.embedding.walks import walker, walks
from pyg_dagnn.graph import CSR
from pyg_dagnn.graph.walks import END, Walker


@dataclass(kw_only=True)
class WalkEmbedding(Embedding):
    walks_per_node: int = setting(10, 'walks that start at each node')
    walk_length: int = setting(80, 'nodes in a walk')
    window: int = setting(10, 'the farthest that a context reaches')
    negatives: int = setting(5, 'noise nodes for each window')
    hierarchical_softmax: bool = setting(False, 'use it in place of negative sampling')
    epochs: int = setting(1, 'passes over the same walks')
    lr: float = setting(0.025, 'the first learning rate; it falls linearly')

    def _walker(self, graph: CSR) -> Walker:
        return walker(graph)

    def _fit(self, graph: CSR, random: np.random.Generator) -> Tensor:
        G, seed = self._walker(graph), next_seed(random)
        # Walks are never kept: one round estimates how often each node occurs.
        counts = np.zeros(G.nodes)
        for chunk in walks(G, 1, self.walk_length, np.random.default_rng(seed)):
            counts += np.bincount(chunk[chunk != END], minlength=G.nodes)

        total = self.epochs * self.walks_per_node * G.nodes
        negatives = 0 if self.hierarchical_softmax else self.negatives
        model = SkipGram(counts, self.dim, negatives, self.lr, total, random)
        with self._progress(total, 'walk') as bar:
            for _ in range(self.epochs):
                again = np.random.default_rng(seed)
                for chunk in walks(G, self.walks_per_node, self.walk_length, again):
                    model.train_walks(chunk, self.window)
                    bar.update(len(chunk))
        return model.vectors()


@dataclass(kw_only=True)
class DeepWalk(WalkEmbedding):
    """DeepWalk (Perozzi, Al-Rfou and Skiena 2014): steps follow the edges' weights.

    The paper's setting is the default with `hierarchical_softmax=True, lr=0.025`.
    """

    walks_per_node: int = setting(80, 'walks that start at each node')
    walk_length: int = setting(40, 'nodes in a walk')
    lr: float = setting(0.01, 'the first learning rate; it falls linearly')


@dataclass(kw_only=True)
class Node2Vec(WalkEmbedding):
    """node2vec (Grover and Leskovec 2016).

    After the step t -> v, the edge v -> x has its weight times 1 / p if x is t, 1 if
    t -> x is an edge, and 1 / q otherwise.
    """

    p: float = setting(1.0, 'below 1, walks step back more often')
    q: float = setting(1.0, 'above 1, walks stay local; below 1, they go outward')

    def _walker(self, graph: CSR) -> Walker:
        return walker(graph, self.p, self.q)
