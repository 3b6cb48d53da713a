"""Every layer against the dense oracle."""

import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_dagnn import DAGNNProp, GCNConv, GPRProp, TAGConv
from tests.oracle import (
    EQUATIONS,
    FORMS,
    ONE_HOP,
    SPARSE_FORMS,
    assert_same,
    build,
    dense_adjacency,
    dense_layer,
    graphs,
    in_form,
    random_graph,
)

PRODUCT = 'message_and_aggregate'
ROUTES = [
    *((cls, route) for cls in EQUATIONS for route in ('hooks', PRODUCT)),
    *((cls, 'fused') for cls in EQUATIONS if cls not in (*ONE_HOP, TAGConv)),
]
SETTINGS = st.sampled_from(
    [
        {},
        {'improved': True},
        {'add_self_loops': False},
        {'normalize': False},
        {'bias': False, 'out': 2},
        {'out': 2},
    ]
)


def on_route(cls, route, **kwargs):
    layer = build(cls, **kwargs)
    layer.fuse = route != 'hooks'
    if route == PRODUCT and cls not in (*ONE_HOP, TAGConv):
        layer.update = lambda inputs: inputs
    return layer


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.filterwarnings('ignore:As in PyG')
@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('cls, route', ROUTES)
@given(graph=graphs(), settings=SETTINGS, weighted=st.booleans())
def test_every_route_and_form_matches_the_oracle(
    cls, route, form, graph, settings, weighted
):
    n, index, weight = graph
    weight = weight if weighted else None
    layer, x, adj = (
        on_route(cls, route, **settings),
        features(n, 3),
        in_form(form, index, weight, n),
    )
    assert layer.route(x, *adj).name == route
    want = dense_layer(layer, x, index, weight, form)
    assert_same(layer(x, *adj), want, [x, *layer.parameters()])


@pytest.mark.parametrize('aggr', ['mean', 'max'])
@pytest.mark.parametrize('form', FORMS)
def test_dagnn_repeats_pygs_hop_for_any_aggregation(aggr, form):
    (index, weight), x = random_graph(loops=False), features(9, 3)
    prop, hop = build(DAGNNProp, aggr=aggr), pyg.LGConv(aggr=aggr, normalize=False)
    edges = pyg.conv.gcn_conv.gcn_norm(index, weight, 9)
    hops = [x]
    for _ in range(3):
        hops.append(hop(hops[-1], *edges))
    want = sum(prop.proj(h).sigmoid() * h for h in hops)
    assert_same(prop(x, *in_form(form, index, weight, 9)), want, [x])


@pytest.mark.parametrize('cls, route', ROUTES)
def test_gradcheck(cls, route):
    layer, adj, x = on_route(cls, route), random_graph(5, 11), features(5, 3)
    assert torch.autograd.gradcheck(lambda x: layer(x, *adj), [x])
    assert torch.autograd.gradgradcheck(lambda x: layer(x, *adj), [x], fast_mode=True)


@pytest.mark.parametrize('cls, route', ROUTES)
def test_reverse_flow(cls, route):
    layer = on_route(cls, route, flow='target_to_source')
    adj, x = random_graph(), features(9, 3)
    assert_same(layer(x, *adj), dense_layer(layer, x, *adj), [x])


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('cls, route', ROUTES)
@pytest.mark.parametrize('node_dim', [-2, 0])
def test_a_batch_equals_a_loop(cls, route, form, node_dim):
    layer = on_route(cls, route, node_dim=node_dim)
    adj, x = in_form(form, *random_graph(), 9), features(2, 9, 3)
    got = layer(x.movedim(1, node_dim), *adj).movedim(node_dim, 1)
    assert_same(
        got, torch.stack([layer(one, *adj) for one in x]), [x, *layer.parameters()]
    )


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('cls, route', ROUTES)
def test_degenerate_sizes(cls, route, form):
    sizes = (1, 1, 3, 2), (4, 0, 3, 2), (0, 0, 3, 2), (4, 5, 1, 2), (4, 5, 3, 0)
    for n, edges, channels, K in sizes:
        layer, x = on_route(cls, route, channels=channels, K=K), features(n, channels)
        index, weight = random_graph(n, edges)
        got = layer(x, *in_form(form, index, weight, n))
        assert got.shape == (n, channels)
        assert_same(got, dense_layer(layer, x, index, weight, form), [x])


@pytest.mark.parametrize('form', FORMS)
def test_one_edge_runs_from_source_to_target(form):
    conv = GCNConv(1, 1, normalize=False, bias=False).double()
    torch.nn.init.ones_(conv.lin.weight)
    adj = in_form(form, torch.tensor([[0], [1]]), None, 2)
    assert conv(torch.tensor([[5.0], [7.0]]).double(), *adj).tolist() == [[0], [5]]


@pytest.mark.parametrize('form', ['EdgeIndex', *SPARSE_FORMS])
@pytest.mark.parametrize('route', ['hooks', 'message_and_aggregate'])
def test_rectangular_adjacency(form, route):
    conv, x = on_route(GCNConv, route, normalize=False), features(3, 3)
    index, weight = (
        torch.tensor([[0, 2, 2], [4, 0, 4]]),
        torch.tensor([2.0, 3, 5]).double(),
    )
    A = weight.new_zeros(6, 3).index_put((index[1], index[0]), weight)
    got = conv(x, *in_form(form, index, weight, 3, targets=6))
    assert_same(got, A @ conv.lin(x) + conv.bias, [x])


@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize('out', [2, 3])
def test_sparse_features(cls, layout, out):
    layer, adj = build(cls, out=out), random_graph()
    x = torch.randn(9, 3).double().relu()
    got, want = layer(x.to_sparse(layout=layout), *adj), dense_layer(layer, x, *adj)
    assert_close(got, want)
    if parameters := list(layer.parameters()):
        assert_same(got, want, parameters)


def test_decomposed_layers(cls):
    layer, adj, x = build(cls, decomposed_layers=2), random_graph(), features(9, 3)
    widths = []
    layer.register_message_forward_hook(lambda _, __, out: widths.append(out.size(1)))
    assert_same(layer(x, *adj), dense_layer(layer, x, *adj), [x])
    assert set(widths) == {1, 2}


def test_hop_weights_are_the_gates():
    prop, adj, x = build(DAGNNProp), random_graph(), features(9, 3)
    A = dense_adjacency(prop, *adj, 9)
    hops = torch.stack([A.matrix_power(k) @ x for k in range(4)], 1)
    assert_same(prop.hop_weights(x, *adj), prop.proj(hops).sigmoid()[..., 0], [x])


@pytest.mark.parametrize('portable', '01')
@pytest.mark.parametrize(
    'aggr, learned', [('add', False), ('mean', False), ('add', True)]
)
def test_no_fused_route_builds_a_row_for_each_edge(
    cls, aggr, learned, portable, monkeypatch
):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            out = op(*args, **kwargs or {})
            self.size = max(self.size, out.numel() if torch.is_tensor(out) else 0)
            return out

    monkeypatch.setenv('PYG_DAGNN_PORTABLE', portable)
    monkeypatch.setattr('pyg_dagnn.ops.portable.MIN_PIECE', 1)
    layer, adj = build(cls, 7, aggr=aggr), random_graph(30, 800)
    adj[1].requires_grad_(learned)
    with Largest() as largest:
        layer(features(30, 7), *adj).sum().backward()
    assert 0 < largest.size < 800 * 7


def test_improved_without_weights_warns_and_changes_nothing(cls):
    layer, (index, _), x = build(cls), random_graph(), features(9, 3)
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        plain = layer(x, index)
    layer.improved = True
    with pytest.warns(UserWarning, match='improved=True has no effect'):
        assert_close(layer(x, index), plain)


@pytest.mark.parametrize('form', SPARSE_FORMS)
def test_edge_weight_beside_a_sparse_adjacency_warns_and_is_ignored(cls, form):
    layer, (index, weight), x = build(cls), random_graph(), features(9, 3)
    (adj_t,) = in_form(form, index, weight, 9)
    with pytest.warns(UserWarning, match='edge_weight is ignored'):
        assert_close(layer(x, adj_t, 2 * weight), layer(x, adj_t))


@pytest.mark.parametrize(
    'name, value',
    [
        ('improved', True),
        ('normalize', False),
        ('add_self_loops', False),
        ('flow', 'target_to_source'),
        ('K', 5),
    ],
)
def test_settings_changed_after_construction(cls, name, value):
    layer, adj, x = build(cls), random_graph(), features(9, 3)
    layer(x, *adj)
    if hasattr(layer, name) and (cls, name) != (GPRProp, 'K'):
        setattr(layer, name, value)
    assert_close(layer(x, *adj), dense_layer(layer, x, *adj))


@pytest.mark.parametrize('form', ['edge_index', 'csr'])
@pytest.mark.parametrize(
    'name, value',
    [
        ('aggr', 'mean'),
        ('aggr_module', pyg.MaxAggregation()),
        ('aggr_module', pyg.MeanAggregation()),
    ],
)
def test_aggregation_changed_after_construction_acts_as_in_pyg(form, name, value):
    ours, theirs = build(GCNConv), build(pyg.GCNConv)
    theirs.load_state_dict(ours.state_dict())
    for layer in ours, theirs:
        setattr(layer, name, value)
    adj, x = in_form(form, *random_graph(), 9), features(9, 3)
    assert_close(ours(x, *adj), theirs(x, *adj))
