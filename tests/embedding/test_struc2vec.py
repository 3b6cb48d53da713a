import functools
import itertools
import math

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.utils import from_networkx
from tqdm import tqdm

from pyg_dagnn.embedding import Struc2Vec
from pyg_dagnn.embedding.base import out_edges
from pyg_dagnn.embedding.rings import distances, find_rings
from pyg_dagnn.embedding.struc2vec import multilayer


def plain_f(graph, u, v, layers, compress):
    def ring(node, k):
        at = nx.descendants_at_distance(graph, node, k)
        degrees = sorted(graph.degree[other] for other in at)
        if compress:
            return [(d, degrees.count(d)) for d in sorted(set(degrees))]
        return [(d, 1) for d in degrees]

    def warp(a, b):
        @functools.cache
        def best(i, j):
            if i < 0 or j < 0:
                return 0 if i == j else math.inf
            (x, m), (y, n) = a[i], b[j]
            cost = (max(x, y) / min(x, y) - 1) * max(m, n)
            return cost + min(best(i - 1, j), best(i, j - 1), best(i - 1, j - 1))

        return best(len(a) - 1, len(b) - 1) if a and b else math.inf

    return list(
        itertools.accumulate(warp(ring(u, k), ring(v, k)) for k in range(layers))
    )


@pytest.mark.parametrize('compress', [True, False])
def test_f_k_against_a_plain_dynamic_program(compress):
    graph, bar = nx.karate_club_graph(), tqdm(disable=True)
    A = nx.to_scipy_sparse_array(graph)
    rings = find_rings(
        A.indptr.astype(np.int64), A.indices.astype(np.int32), 6, compress, bar
    )
    pairs = np.stack(np.triu_indices(34, 1), 1)[::7].copy()
    want = [plain_f(graph, u, v, 6, compress) for u, v in pairs]
    np.testing.assert_allclose(distances(rings, pairs, bar), want, rtol=1e-5)


def test_transitions_of_a_small_multilayer_graph():
    f = np.array([[0, 900], [1, 901], [2, np.inf]])
    got = multilayer(3, np.array([[0, 1], [0, 2], [1, 2]]), f, stay=0.3).toarray()
    near = 1 / (1 + math.exp(-1))
    assert got[0] == pytest.approx([0, 0.3 * near, 0.3 * (1 - near), 0.7, 0, 0])
    assert got[3] == pytest.approx([0.7, 0, 0, 0, 0.3 * near, 0.3 * (1 - near)])
    got = multilayer(2, np.array([[0, 1]]), np.zeros((1, 3)), stay=0.3).toarray()
    assert got[2] == pytest.approx([0.35, 0, 0, 0.3, 0.35, 0])  # up: log(0 + e) = 1


def test_a_large_star_has_finite_rows_that_sum_to_one():
    G = Struc2Vec()._walker(out_edges(from_networkx(nx.star_graph(2000))))
    lengths = np.diff(G.rowptr)
    assert lengths[:2001].all()
    np.testing.assert_allclose(
        np.add.reduceat(G.weight, G.rowptr[:-1][lengths > 0]), 1, rtol=1e-5
    )


@pytest.mark.parametrize('all_pairs', [False, True])
def test_each_barbell_node_is_nearest_to_its_own_structural_class(
    all_pairs, set_threads
):
    set_threads(1)
    data = from_networkx(nx.barbell_graph(10, 10))
    vectors = Struc2Vec(all_pairs=all_pairs).fit(data).vectors
    kind = torch.minimum(torch.arange(30), 29 - torch.arange(30)).clamp(min=8)
    nearest = torch.cdist(vectors, vectors).fill_diagonal_(math.inf).argmin(1)
    assert kind[nearest].tolist() == kind.tolist()
