"""What all five methods promise."""

import networkx
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import from_networkx, to_undirected

from pyg_dagnn.embedding import LINE, SDNE, DeepWalk, Node2Vec, Struc2Vec, score
from pyg_dagnn.embedding.sdne import Autoencoder
from tests.oracle import communities


@pytest.fixture(params=[DeepWalk, Node2Vec, LINE, Struc2Vec, SDNE])
def method(request):
    return request.param


@pytest.mark.parametrize('edges', [[[1], [2]], [[1, 2], [2, 1]], [[1], [1]], [[], []]])
def test_every_node_gets_a_finite_row(method, edges):
    data = Data(edge_index=torch.tensor(edges).long(), num_nodes=3)
    vectors = method(dim=7).fit(data).vectors
    assert (vectors.shape, vectors.dtype) == ((3, 7), torch.float32)
    assert vectors.isfinite().all() and not vectors.requires_grad
    assert not vectors[0].any()  # it has no edge


def test_a_single_node(method):
    data = Data(edge_index=torch.zeros(2, 1).long(), num_nodes=1)
    assert method(dim=8).fit(data).vectors.isfinite().all()


def test_the_seed_alone_fixes_the_result_on_one_thread(method, set_threads):
    set_threads(1)
    data, state = communities(30), torch.get_rng_state()
    first, again, other = (method(dim=8, seed=s).fit(data).vectors for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    'embedding',
    [
        DeepWalk(dim=16),
        DeepWalk(dim=16, walks_per_node=10, hierarchical_softmax=True),
        Node2Vec(dim=16, q=0.5),
        LINE(dim=16, order='first'),
        LINE(dim=16, order='second'),
        SDNE(dim=16, epochs=100),
    ],
)
def test_communities_come_apart(embedding):
    y = torch.arange(120) % 3
    edges = ((y[:, None] == y) & (torch.rand(120, 120) < 0.2)).nonzero().t()
    assert (
        score(
            embedding.fit(Data(edge_index=to_undirected(edges), num_nodes=120)).vectors,
            y,
        ).micro
        > 0.9
    )


@pytest.mark.parametrize('weight', [-1, torch.nan])
def test_a_bad_weight_names_its_edge(method, weight):
    data = Data(
        edge_index=torch.tensor([[0, 2], [1, 0]]),
        edge_weight=torch.tensor([1, weight]),
        num_nodes=3,
    )
    with pytest.raises(ValueError, match='Edge 2 -> 0 has the weight'):
        method().fit(data)


def test_only_the_ratios_of_the_weights_count(method, set_threads):
    set_threads(1)
    data = communities(30)
    weight, results = torch.rand(data.num_edges, dtype=torch.float64), []
    for scale in 1, 2.0**-170, 2.0**170:
        data.edge_weight = scale * weight
        results.append(method(dim=8).fit(data).vectors)
    assert results[0].any()
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_a_networkx_graph_and_its_weights(set_threads):
    set_threads(1)
    graph, embedding = networkx.les_miserables_graph(), LINE(dim=8, samples_per_node=50)
    data = from_networkx(graph)
    with pytest.warns(UserWarning, match='data.edge_weight = data.weight'):
        unweighted = embedding.fit(data).vectors
    data.edge_weight = data.weight
    want = embedding.fit(data).vectors
    assert torch.equal(embedding.fit(graph).vectors, want)
    assert not torch.equal(unweighted, want)
    with pytest.raises(TypeError, match='got list'):
        embedding.fit([(0, 1)])


def test_a_default_type_of_float64(method):
    data = communities(30)
    torch.set_default_dtype(torch.float64)
    try:
        assert method(dim=8).fit(data).vectors.dtype == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize('size, steps', [(0, 12), (6500, 2)])
def test_an_epoch_of_sdne_has_few_steps_unless_told(size, steps, monkeypatch):
    batches, loss = [], Autoencoder.loss
    monkeypatch.setattr(
        Autoencoder, 'loss', lambda *a: batches.append(a[2]) or loss(*a)
    )
    data = Data(edge_index=torch.randint(13_000, (2, 100)), num_nodes=13_000)
    SDNE(dim=4, hidden=4, epochs=1, batch_size=size).fit(data)
    assert (len(batches), sum(map(len, batches))) == (steps, 13_000)


def test_bad_indices_and_settings(method):
    with pytest.raises(IndexError, match='node 3'):
        method().fit(Data(edge_index=torch.tensor([[0], [3]]), num_nodes=3))
    for setting in (
        {'dim': 0},
        {'dim': 2.5},
        {'seed': -1},
        {'lr': torch.nan},
        {'dim': 10**20},
    ):
        with pytest.raises(ValueError, match=f'{next(iter(setting))} must be'):
            method(**setting)


def test_the_scorer_on_random_and_on_perfect_vectors():
    assert score(torch.randn(1000, 8), torch.arange(1000) % 4).micro == pytest.approx(
        0.25, abs=0.04
    )
    labels = torch.rand(300, 5) < 0.3
    assert score(9 * labels.float(), labels) == (1, 1)
