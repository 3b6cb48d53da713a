import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from pyg_dagnn.embedding.base import out_edges
from pyg_dagnn.embedding.line import EdgeSampler
from pyg_dagnn.embedding.walks import CHUNK_STEPS, END, sample, walker, walks
from tests.oracle import random_graph


def graph(index, weight=None, n=None):
    index = torch.as_tensor(index)
    weight = None if weight is None else torch.as_tensor(weight)
    return out_edges(
        Data(edge_index=index, edge_weight=weight, num_nodes=n or int(index.max()) + 1)
    )


@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize(
    'p, q', [(1, 1), (0.25, 4), (2, 0.5), (0.01, 100), (100, 0.01), (100, 100), (1, 8)]
)
def test_second_order_steps_have_the_exact_distribution(p, q, weighted):
    index, weight = random_graph(6, 22)
    assert len(index[0].bincount().unique()) > 2  # so either row can be the shorter
    A = np.zeros((6, 6))
    A[tuple(index)] = weight if weighted else 1
    G = walker(graph(index, weight if weighted else None), p, q)
    steps = sample(G, np.arange(120_000) % 6, 3, seed=0)
    counts = np.zeros((6, 6, 6))
    np.add.at(counts, tuple(steps.T), 1)
    for t, v in index.t().tolist():
        want = A[v] * np.where(np.arange(6) == t, 1 / p, np.where(A[t] > 0, 1, 1 / q))
        want, total = want / want.sum(), counts[t, v].sum()
        error = np.sqrt(total * want * (1 - want))
        assert total > 500
        assert (abs(counts[t, v] - total * want) <= 4.5 * error + (want > 0)).all()


def test_direction_and_dead_ends():
    steps = sample(walker(graph([[1], [2]])), np.arange(3), 3, seed=0)
    assert steps.tolist() == [[0, END, END], [1, 2, END], [2, END, END]]
    cycle = sample(
        walker(graph([[0, 1, 2, 3], [1, 2, 3, 0]]), 0.1, 9), np.arange(4), 20, 0
    )
    assert (np.diff(cycle) % 4 == 1).all()


def test_weights_steer_walks_and_line_and_zero_is_no_edge():
    star = graph([[0, 0, 0], [1, 2, 3]], [99.0, 1, 0])
    for targets in (
        sample(walker(star), np.zeros(100_000, int), 2, seed=0)[:, 1],
        EdgeSampler(star).draw(100_000, np.random.default_rng(0))[:, 1],
    ):
        assert np.bincount(targets) / 100_000 == pytest.approx(
            [0, 0.99, 0.01], abs=0.0015
        )


def test_a_huge_star_takes_linear_memory_and_any_thread_count(set_threads):
    spokes = torch.stack([torch.zeros(50_000).long(), torch.arange(1, 50_001)])
    G, results = walker(graph(torch.cat([spokes, spokes.flip(0)], 1)), q=2), []
    assert sum(part.nbytes for part in G if isinstance(part, np.ndarray)) < 24 * 100_000
    for threads in 1, 3:
        set_threads(threads)
        chunks = list(walks(G, 1, 10, np.random.default_rng(0)))
        assert max(chunk.size for chunk in chunks) <= CHUNK_STEPS
        results.append(np.concatenate(chunks))
    assert np.array_equal(*results)
    assert np.array_equal(np.sort(results[0][:, 0]), np.arange(50_001))
