import itertools
import math

import pyg_lib
import pytest
import torch
import torch_cluster
from scipy.stats import chisquare
from torch_geometric import loader, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import dropout_path, to_undirected
from torch_sparse import SparseTensor

from tests.oracle import random_graph

sample = pyg_lib.sampler.neighbor_sample
TRIALS = 20_000


def draws(degree, count, **options):
    """[TRIALS, count] of the edges of one node."""
    rowptr = torch.tensor([0] + [degree] * (degree + 1))
    seeds = torch.zeros(TRIALS).long()
    return sample(rowptr, torch.arange(degree), seeds, [count], **options)[3].view(
        TRIALS, -1
    )


def assert_distributed(outcomes, chances):
    counts = outcomes.flatten().bincount(minlength=len(chances)).double()
    chances = torch.as_tensor(chances, dtype=torch.float64)
    assert not counts[chances == 0].any()
    expected = chances / chances.sum() * counts.sum()
    assert chisquare(counts[chances > 0], expected[chances > 0]).pvalue > 1e-3


@pytest.mark.parametrize('degree, count', [(6, 1), (7, 3), (12, 10)])
def test_each_set_of_neighbours_is_as_likely(degree, count):
    sets = (2 ** draws(degree, count)).sum(1)
    assert_distributed(sets, [n.bit_count() == count for n in range(2**degree)])


@pytest.mark.parametrize('weight', [None, [0.0, 1, 2, 0, 5, 0]])
def test_draws_with_replacement_are_independent(weight):
    weight, chance = weight and torch.tensor(weight), torch.tensor(weight or [1.0] * 6)
    low, high = draws(6, 2, replace=True, edge_weight=weight).sort().values.t()
    pairs = chance.outer(chance)
    assert_distributed(6 * low + high, (pairs.triu() + pairs.triu(1)).flatten())


def test_weighted_draws_without_replacement_go_one_after_another():
    weight, chances = torch.tensor([1.0, 0, 2, 5, 0.5]), torch.zeros(32)
    for a, b in itertools.permutations(range(5), 2):
        chances[2**a + 2**b] += weight[a] * weight[b] / (weight.sum() - weight[a])
    assert_distributed((2 ** draws(5, 2, edge_weight=weight)).sum(1), chances)


def test_a_temporal_draw_is_uniform_up_to_the_seeds_time():
    times = {'edge_time': torch.arange(8), 'seed_time': torch.full([TRIALS], 4)}
    assert_distributed(draws(8, 2, disjoint=True, **times), [1] * 5 + [0] * 3)
    last = draws(8, 2, disjoint=True, temporal_strategy='last', **times)
    assert (last == torch.tensor([3, 4])).all()


def test_hgt_draws_by_the_square_of_the_budget():
    data = HeteroData(a={'num_nodes': 3}, b={'num_nodes': 2})
    data['a', 'to', 'b'].edge_index = torch.tensor([[0, 1, 0, 1, 2], [0, 0, 1, 1, 1]])
    batches = loader.HGTLoader(data, {'a': [1], 'b': [0]}, 'b', batch_size=2)
    drawn = torch.cat([batches([0, 1])['a'].n_id for _ in range(600)])
    assert_distributed(drawn, [(5 / 6) ** 2, (5 / 6) ** 2, (1 / 3) ** 2])


@pytest.mark.parametrize('p, q', [(1, 1), (0.2, 3), (4, 0.25), (0.01, 100)])
def test_walks_take_unsorted_rows_with_repeats(p, q):
    row = torch.tensor([0, 0, 0, 1, 1, 1, 1, 1, 1, 2, 3, 4])
    col = torch.tensor([3, 1, 2, 4, 0, 2, 0, 3, 4, 0, 0, 0])
    start = torch.zeros(TRIALS).long()
    walks, edges = torch_cluster.random_walk(
        row, col, start, 2, p, q, False, None, True
    )
    assert row[edges].equal(walks[:, :-1]) and col[edges].equal(walks[:, 1:])
    assert_distributed(walks[walks[:, 1] == 1, 2], [2 / p, 0, 1, 1, 2 / q])


def graph(hetero=False, nodes=60, edges=600):
    def relation():
        index = torch.randint(nodes, (2, edges))
        stamp, weight = torch.randint(50, (edges,)), torch.rand(edges)
        return {'edge_index': index, 'stamp': stamp, 'weight': weight}

    def store():
        return {'x': torch.randn(nodes, 2), 'time': torch.randint(50, (nodes,))}

    if not hetero:
        return Data(**store(), **relation())
    relations = {(a, 'to', b): relation() for a, b in ('ab', 'ba', 'aa')}
    return HeteroData({'a': store(), 'b': store(), **relations})


def relations(batch, data):
    if isinstance(batch, Data):
        return [(batch, batch, batch, data)]
    return [(batch[k[0]], batch[k], batch[k[2]], data[k]) for k in batch.edge_types]


def assert_is_part(batch, data):
    for source, edges, target, whole in relations(batch, data):
        ends = source.n_id[edges.edge_index[0]], target.n_id[edges.edge_index[1]]
        assert torch.stack(ends).equal(whole.edge_index[:, edges.e_id])


@pytest.mark.parametrize('hetero', [False, True])
@pytest.mark.parametrize('link', [False, True])
@pytest.mark.parametrize(
    'options',
    [
        {},
        {'replace': True},
        {'disjoint': True},
        {'weight_attr': 'weight'},
        {'subgraph_type': 'induced'},
        {'time_attr': 'time'},
        {'time_attr': 'time', 'weight_attr': 'weight', 'replace': True},
        {'time_attr': 'stamp'},
        {'time_attr': 'stamp', 'temporal_strategy': 'last'},
    ],
    ids=str,
)
def test_a_batch_is_a_part_of_the_graph_with_nothing_later(options, link, hetero):
    data, time = graph(hetero), options.get('time_attr')
    limit = torch.randint(50, (20,)) if time else None
    if link:
        pairs = torch.randint(60, (2, 20))
        pairs = (('a', 'to', 'b'), pairs) if hetero else pairs
        options = options | {'edge_label_time': limit, 'batch_size': 20}
        batches = loader.LinkNeighborLoader(data, [3, 2], pairs, **options)
    else:
        seeds = ('a', torch.arange(20)) if hetero else torch.arange(20)
        batches = loader.NeighborLoader(
            data, [3, 2], seeds, limit, batch_size=20, **options
        )
    (batch,) = batches
    assert_is_part(batch, data)
    for source, edges, target, whole in relations(batch, data):
        j, i = edges.edge_index
        if options.get('subgraph_type'):
            ends = whole.edge_index
            inside = torch.isin(ends[0], source.n_id) & torch.isin(ends[1], target.n_id)
            assert len(i) == inside.sum()
        else:
            assert 0 < i.bincount().max() <= 3 and len(i) == sum(
                edges.num_sampled_edges
            )
        if time or options.get('disjoint'):
            assert source.batch[j].equal(target.batch[i])
        if time:
            seen = edges.stamp if time == 'stamp' else source.time[j]
            assert (seen <= limit[target.batch[i]]).all()


def test_times_that_are_not_sorted_are_refused():
    data = graph().sort(sort_by_row=False)
    limit = torch.full([60], 25)
    options = {'time_attr': 'stamp', 'is_sorted': True, 'batch_size': 60}
    with pytest.raises(ValueError, match='not sorted by time'):
        list(loader.NeighborLoader(data, [5], None, limit, **options))


def test_a_seed_fixes_a_large_sample_on_any_number_of_threads(set_threads):
    data = graph(nodes=50_000, edges=500_000)
    batches, found = loader.NeighborLoader(data, [5, 5], batch_size=3000), []
    for threads, seed in (1, 0), (2, 0), (2, 1):
        set_threads(threads)
        torch.manual_seed(seed)
        found.append(next(iter(batches)))
        assert_is_part(found[-1], data)
        assert len(found[-1].n_id.unique()) == len(found[-1].n_id)
    assert found[0].e_id.equal(found[1].e_id) and not found[1].e_id.equal(found[2].e_id)


def test_a_seed_that_comes_twice_keeps_both_its_rows():
    data = graph()
    (batch,) = loader.NeighborLoader(data, [-1], torch.tensor([5, 5, 7]), batch_size=3)
    assert batch.n_id[:3].tolist() == [5, 5, 7]
    assert_is_part(batch, data)


def test_hgt_batches():
    data = graph(hetero=True)
    for batch in loader.HGTLoader(data, [4, 3], 'a', batch_size=30):
        assert (batch['a'].num_nodes, batch['b'].num_nodes) == (37, 7)
        assert len(batch['a'].n_id.unique()) == 37
        assert_is_part(batch, data)


@pytest.mark.parametrize(
    'make',
    [
        lambda d: loader.ShaDowKHopSampler(d, 2, 3, batch_size=20),
        lambda d: loader.ShaDowKHopSampler(d, 1, 3, replace=True, batch_size=20),
        lambda d: loader.GraphSAINTNodeSampler(d, 20, 2, sample_coverage=2, log=False),
        lambda d: loader.GraphSAINTEdgeSampler(d, 20, 2),
        lambda d: loader.GraphSAINTRandomWalkSampler(d, 10, 2, 2),
        lambda d: loader.ClusterLoader(
            loader.ClusterData(d, 4, log=False), batch_size=2
        ),
        lambda d: loader.ClusterLoader(loader.ClusterData(d, 3, True, log=False)),
    ],
)
def test_subgraph_loaders_keep_each_edge_with_its_ends(make):
    data = graph()
    data.node, data.edge_ends = torch.arange(60), data.edge_index.t()
    for batch in make(data):
        assert batch.num_edges and batch.node[batch.edge_index].equal(
            batch.edge_ends.t()
        )


def test_the_older_sampler():
    index = graph().edge_index
    for _, nodes, hops in loader.NeighborSampler(index, [3, 2], batch_size=20):
        for (edges, e_id, _), most in zip(hops, (2, 3), strict=True):
            assert (
                nodes[edges].equal(index[:, e_id]) and edges[1].bincount().max() == most
            )


@pytest.mark.parametrize('weighted', [False, True])
def test_metis_cuts_the_bridge(weighted):
    clique = torch.combinations(torch.arange(10)).t()
    index = torch.cat([2 * clique, 2 * clique + 1, torch.tensor([[0, 3], [1, 3]])], 1)
    A = SparseTensor.from_edge_index(index, torch.ones(index.size(1)), (20, 20))
    _, ptr, order = A.partition(2, weighted=weighted)
    assert ptr.tolist() == [0, 10, 20] and len((order[:10] % 2).unique()) == 1


@pytest.mark.parametrize('weighted', [False, True])
def test_graclus_leaves_no_two_neighbours_single(weighted):
    index, weight = to_undirected(*random_graph(40, 70))
    cluster = nn.graclus(index, weight if weighted else None, 40)
    size = cluster.bincount()[cluster]
    pairs = {(int(cluster[i]), i) for i in range(40) if cluster[i] != i}
    assert size.max() == 2 and pairs <= {*map(tuple, index.t().tolist())}
    assert not ((size[index] == 1).all(0) & (index[0] != index[1])).any()


def test_graclus_takes_the_heaviest_edge():
    ring = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
    index, weight = to_undirected(ring, torch.tensor([1.0, 5, 1, 5]))
    assert torch_cluster.graclus_cluster(*index, weight).tolist() == [0, 1, 1, 0]


def test_neighbor_sampler_draws_a_count_or_a_share():
    start, rowptr = torch.tensor([2, 0]), torch.tensor([0, 3, 3, 9])
    for size, counts in (2, [2, 2]), (0.5, [2, 3]), (1.0, [3, 6]):
        edges = torch_cluster.neighbor_sampler(start, rowptr, size)
        assert (edges.unique() >= 3).long().bincount().tolist() == counts


@pytest.mark.parametrize('p', [1, 0.5])
def test_node2vec_and_dropout_path(p):
    index = to_undirected(torch.stack([torch.arange(30), torch.arange(30).roll(1)]))
    model = nn.Node2Vec(index, 4, 5, 3, p=p)
    walks, negatives = next(iter(model.loader(batch_size=8)))
    assert set((walks.diff() % 30).unique().tolist()) == {1, 29}
    assert model.loss(walks, negatives).isfinite()
    assert 0 < dropout_path(index)[0].size(1) < 60


@pytest.mark.parametrize(
    'rowptr, col, seed, error',
    [
        ([0, 1, 2], [1, 0], [2], IndexError),
        ([0, 1, 2], [1, 0], [-1], IndexError),
        ([0, 1, 2], [2, 0], [0], IndexError),
        ([0, 1, 2], [-1, 0], [0], IndexError),
        ([0, 1, 2], [2**40, 0], [0], IndexError),
        ([0, 9, 2], [1, 0], [0], ValueError),
        ([-5, 1, 2], [1, 0], [0], ValueError),
    ],
)
def test_an_index_out_of_range_is_an_error(rowptr, col, seed, error):
    graph = torch.tensor(rowptr), torch.tensor(col), torch.tensor(seed)
    with pytest.raises(error):
        sample(*graph, [1])
    with pytest.raises(error):
        pyg_lib.sampler.subgraph(*graph)
    with pytest.raises(error):
        pyg_lib.sampler.random_walk(*graph, 3, 0.5, 2.0)


@pytest.mark.parametrize('weight', [[1, -1, 1], [1, math.nan, 1], [0, 0, 0], [1, 1]])
def test_bad_weights_are_an_error(weight):
    with pytest.raises(ValueError, match='weights'):
        draws(3, 2, edge_weight=torch.tensor(weight))
