"""struc2vec: walks on a multilayer graph of structural similarity."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array

from pyg_dagnn.embedding.base import from_scipy, setting, to_scipy
from pyg_dagnn.embedding.deepwalk import WalkEmbedding
from pyg_dagnn.embedding.rings import distances, find_rings
from pyg_dagnn.embedding.walks import walker
from pyg_dagnn.graph import CSR
from pyg_dagnn.graph.walks import Walker
from pyg_dagnn.jit.compiler import Array

MAX_NODES_FOR_ALL_PAIRS = 5000


@dataclass(kw_only=True)
class Struc2Vec(WalkEmbedding):
    """struc2vec (Ribeiro, Saverese and Figueiredo 2017).

    Nodes come close if their surroundings have the same shape, however far apart
    they are. Direction, weights and self-loops are ignored.
    """

    hierarchical_softmax: bool = setting(True, 'use it in place of negative sampling')
    layers: int = setting(7, 'rings to compare, from distance 0 up')
    stay: float = setting(0.3, 'the probability that a step stays in its layer')
    compress_rings: bool = setting(True, 'compare rings as (degree, count) pairs')
    all_pairs: bool = setting(False, 'compare all nodes, not 2 log n near in degree')

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stay > 1:
            raise ValueError(f'stay must be 1 at most, got {self.stay}.')

    def _walker(self, graph: CSR) -> Walker:
        n, A = graph.shape[0], to_scipy(graph).astype(bool)
        if self.all_pairs and n > MAX_NODES_FOR_ALL_PAIRS:
            raise ValueError(
                f'all_pairs takes up to {MAX_NODES_FOR_ALL_PAIRS} nodes, got {n}.'
            )
        A = diags_array(np.ones(n), dtype=bool) < (A + A.T)
        rowptr, col = A.indptr.astype(np.int64), A.indices.astype(np.int32)
        with self._progress(n, 'node') as bar:
            rings = find_rings(
                rowptr, col, min(self.layers, n), self.compress_rings, bar
            )
        pairs = (
            np.stack(np.triu_indices(n, 1), 1) if self.all_pairs else similar_pairs(A)
        )
        with self._progress(len(pairs), 'pair') as bar:
            f = distances(rings, pairs, bar)
        return walker(from_scipy(multilayer(n, pairs, f, self.stay)), nodes=n)


def similar_pairs(A: csr_array) -> Array:
    """Each node with the log n before it and after it, in order of degree.

    Ties go by the neighbours' degrees, so that look-alikes meet even where thousands
    of nodes share a degree.
    """
    n, degree = A.shape[0], np.diff(A.indptr).astype(np.float64)
    around = A @ degree
    order = np.lexsort((A @ around, around, degree))
    gaps = range(1, min(math.ceil(math.log2(n)) + 1, n))
    parts = [np.stack([order[:-gap], order[gap:]], 1) for gap in gaps]
    return np.concatenate([np.empty((0, 2), np.int64), *parts])


def multilayer(n: int, pairs: Array, f: Array, stay: float) -> csr_array:
    """Transition probabilities between states, where state k n + u is u in layer k."""
    blocks, ups = [], []
    for distance in f.T:
        defined = np.isfinite(distance)
        (u, v), distance = (
            pairs[defined].T,
            np.tile(distance[defined], 2).astype(np.float64),
        )
        u, v = np.r_[u, v], np.r_[v, u]
        least = np.full(n, np.inf)
        np.minimum.at(least, u, distance)
        weight = np.exp(least[u] - distance)  # exp(-f) itself would underflow
        blocks.append(
            csr_array((weight / np.bincount(u, weight, n)[u], (u, v)), (n, n))
        )
        weight = np.exp(distance.min(initial=np.inf) - distance)
        above_mean = np.bincount(u, weight > weight.sum() / max(len(u), 1), n)
        ups.append(np.log(above_mean + math.e))

    within = block_diag(blocks, format='csr')
    exists, size = np.diff(within.indptr) > 0, within.shape[0]
    up = np.concatenate(ups) * np.r_[exists[n:], np.zeros(n)]
    down = exists * (np.arange(size) >= n)
    moves = up + down
    share = (1 - stay) / np.maximum(moves, 1)
    result = diags_array(np.where(moves > 0, stay, 1.0)) @ within
    if size > n:
        result += diags_array([(up * share)[:-n], (down * share)[n:]], offsets=[n, -n])
    return csr_array(result, dtype=np.float32)
