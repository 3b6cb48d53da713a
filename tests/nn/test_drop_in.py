"""One contract for every layer that PyG has too: its arguments, state and numbers."""

import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close

import pyg_dagnn
from pyg_dagnn import APPNP, GPRProp, LabelPropagation, SGConv, SSGConv, TAGConv, ops
from tests.oracle import FORMS, assert_same, build, graphs, in_form, random_graph

NAMES = sorted({*pyg_dagnn.nn.__all__} & {*dir(pyg)} - {'GCN'})  # which is a model
SETTINGS = [
    {},
    {'improved': True},
    {'add_self_loops': False},
    {'normalize': False},
    {'bias': False},
]
GRAPH = random_graph()
X = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)).double()


def pair(name, settings=(), **kwargs):
    """Our layer and PyG's, with one state and those settings that PyG's takes."""
    named = inspect.signature(getattr(pyg, name)).parameters
    kwargs |= {key: settings[key] for key in settings if key in named}
    if 'kwargs' not in named:
        kwargs.pop('aggr', None)
    ours, theirs = (build(getattr(home, name), **kwargs) for home in (pyg_dagnn, pyg))
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize('name', NAMES)
def test_arguments_and_repr(name):
    for method in '__init__', 'forward':
        signatures = [
            inspect.signature(getattr(getattr(home, name), method)).parameters.values()
            for home in (pyg_dagnn, pyg)
        ]
        ours, theirs = ([(p.name, p.default) for p in s] for s in signatures)
        assert ours[: len(theirs)] == theirs
    ours, theirs = pair(name)
    assert repr(ours) == repr(theirs)
    assert type(ours).__bases__ == (pyg_dagnn.Propagation,)


@pytest.mark.filterwarnings('ignore:As in PyG', 'ignore:Converting sparse')
@pytest.mark.parametrize('form', [form for form in FORMS if form != 'csc'])
@pytest.mark.parametrize('aggr', ['add', 'mean', 'max'])
@pytest.mark.parametrize('name', NAMES)
@given(
    graph=graphs(),
    settings=st.sampled_from(SETTINGS),
    weighted=st.booleans(),
    fuse=st.booleans(),
    out=st.sampled_from([2, 4]),
)
def test_numbers(name, form, aggr, graph, settings, weighted, fuse, out):
    n, index, weight = graph
    if form in ('edge_index', 'EdgeIndex'):  # repeated edges and loops too
        index, weight = index.repeat(1, 2), torch.cat([weight, weight.flip(0)])
    adj, *rest = in_form(form, index, weight if weighted else None, n)
    kwargs = dict(zip(['edge_weight'], rest))
    ours, theirs = pair(name, settings, aggr=aggr, out=out)
    ours.fuse, x = fuse, torch.randn(n, 3, dtype=torch.float64, requires_grad=True)
    got, want = (layer(x, adj, **kwargs) + 0 * x.sum() for layer in (ours, theirs))
    inputs = ([x, *layer.parameters()] for layer in (ours, theirs))
    # PyG's LabelPropagation normalises an unweighted graph in float32.
    loose = {'rtol': 1e-6, 'atol': 1e-6} if name == 'LabelPropagation' else {}
    assert_same(got, want, *inputs, **loose)


@pytest.mark.parametrize('autocast', [False, True])
@pytest.mark.parametrize('weight', [None, torch.float32, torch.float64])
@pytest.mark.parametrize('name', NAMES)
def test_types(name, weight, autocast):
    ours, theirs = (layer.float() for layer in pair(name, {'bias': False}, out=2))
    args, kwargs = (
        (X.float(), GRAPH[0]),
        {'edge_weight': weight and GRAPH[1].to(weight)},
    )
    with torch.autocast('cpu', enabled=autocast):
        got = ours(*args, **kwargs)
        if weight == torch.float64 and isinstance(ours, (SGConv, SSGConv, TAGConv)):
            assert got.isfinite().all()  # PyG's linear layer refuses its own hops
        else:
            assert got.dtype == theirs(*args, **kwargs).dtype


@pytest.mark.parametrize('name', NAMES)
def test_hooks_see_pygs_hops(name):
    seen = [], []
    for layer, hops in zip(pair(name, out=2), seen):
        layer.register_propagate_forward_hook(
            lambda _, __, out, hops=hops: hops.append(out.clone())
        )
        layer(X, GRAPH[0], edge_weight=GRAPH[1])
    assert seen[0]
    assert_close(*seen)


@pytest.mark.parametrize(
    'name, slot', [('SGConv', '_cached_x'), ('SSGConv', '_cached_h')]
)
def test_a_cached_series_stands_in_for_x_and_the_graph(name, slot):
    layers, other = pair(name, cached=True, out=2), random_graph(seed=1)
    first = [layer(X, *GRAPH) for layer in layers]
    assert_close([layer(2 * X, *other) for layer in layers], first)
    assert_close(*(getattr(layer, slot) for layer in layers))
    for layer in layers:
        setattr(layer, slot, None)
    assert_close(*(layer(2 * X, *other) for layer in layers))


@pytest.mark.parametrize('cls', [SGConv, SSGConv, TAGConv])
def test_a_narrowing_layer_goes_first_unless_it_is_transformed(cls, monkeypatch):
    widths, product, series = [], ops.cpu.product, ops.cpu.series
    for name, op in ('product', product), ('series', series):
        monkeypatch.setattr(
            ops.cpu,
            name,
            lambda A, x, *c, op=op: widths.append(x.size(1)) or op(A, x, *c),
        )
    layer = build(cls, out=2)
    want = layer(X, *GRAPH)
    assert set(widths) == {2}
    widths.clear()
    (layer.lins[1] if cls is TAGConv else layer.lin).register_forward_hook(
        lambda *_: None
    )
    assert_close(layer(X, *GRAPH), want)
    assert set(widths) == {3}


@pytest.mark.parametrize('fuse', [True, False])
def test_the_last_hop_alone_leaves_a_nan_behind(fuse):
    ours, theirs = pair('SGConv', {'add_self_loops': False}, K=1)
    ours.fuse, x, swap = fuse, X[:2].clone(), torch.tensor([[0, 1], [1, 0]])
    x[0] = torch.nan
    assert_close(ours(x, swap), theirs(x, swap), equal_nan=True)


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('fuse', [True, False])
def test_appnp_drops_edges_afresh_at_each_hop(form, fuse):
    loops = torch.arange(4000).repeat(2, 1)
    prop = APPNP(K=3, alpha=0.0, dropout=0.5, add_self_loops=False, cached=True)
    prop.fuse, x = fuse, torch.ones(4000, 1, dtype=torch.float64)
    adj = in_form(form, loops, None, 4000)
    out = prop(x, *adj)
    assert out.unique().tolist() == [0, 8]  # masks that added up would give 64
    assert (out > 0).double().mean() == pytest.approx(1 / 8, abs=0.02)
    assert prop.route(x, *adj).name != 'fused'
    assert_close(prop.eval()(x, *adj), x)


def test_one_hop_of_appnp_drops_the_edges_that_pyg_drops():
    outs, x = [], X.clone().requires_grad_()
    for layer in pair('APPNP', K=1, dropout=0.4):
        torch.manual_seed(1)
        outs.append(layer(x, *GRAPH))
    assert_same(*outs, [x])


def test_a_learned_alpha():
    (ours, theirs), alpha = pair('APPNP'), torch.tensor(0.2).double().requires_grad_()
    ours.alpha = theirs.alpha = alpha
    assert_same(ours(X, *GRAPH), theirs(X, *GRAPH), [alpha])


def test_an_alpha_for_each_node():
    ours, theirs = pair('APPNP')
    ours.alpha = theirs.alpha = alpha = torch.rand(9, 1).double().requires_grad_()
    assert_same(ours(X, *GRAPH), theirs(X, *GRAPH), [alpha])


@pytest.mark.parametrize('cls', [SGConv, SSGConv, TAGConv])
def test_a_hook_on_all_modules_sees_the_linear_layers(cls):
    layer, seen = build(cls, out=2), []
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        layer(X, *GRAPH)
    assert set(getattr(layer, 'lins', None) or [layer.lin]) <= set(seen)


def test_label_propagation_of_integer_scores():
    y = torch.nn.functional.one_hot(torch.arange(9) % 3)
    want = pyg.LabelPropagation(3, 0.8)(y, GRAPH[0])
    assert_close(LabelPropagation(3, 0.8)(y, GRAPH[0]), want)


@pytest.mark.filterwarnings('error:edge_weight')
def test_weights_keep_label_propagation_from_normalising_a_sparse_adjacency():
    (adj_t,) = in_form('csr', *GRAPH, 9)
    want = pyg.LabelPropagation(3, 0.8)(X, adj_t, edge_weight=GRAPH[1])
    assert_close(LabelPropagation(3, 0.8)(X, adj_t, edge_weight=GRAPH[1]), want)


def test_gpr_starts_as_appnp():
    prop = GPRProp(4, alpha=0.25).double()
    assert {k: v.shape for k, v in prop.state_dict().items()} == {'coefficients': (5,)}
    assert_close(prop(X, *GRAPH), pyg.APPNP(4, 0.25)(X, *GRAPH))


@pytest.mark.parametrize('post_step', [None, torch.tanh])
@pytest.mark.parametrize('mask', [None, torch.arange(9) < 4, torch.tensor([7, 0, 2])])
def test_label_propagation_of_classes(mask, post_step):
    y = torch.arange(9) % 3
    want = pyg.LabelPropagation(3, 0.8)(y, GRAPH[0], mask, None, post_step)
    prop = LabelPropagation(3, 0.8)
    assert_close(prop(y, GRAPH[0], mask, None, post_step), want)
    y[5] = -1  # unlabelled
    if mask is None:
        with pytest.raises(ValueError, match='negative class'):
            prop(y, GRAPH[0])
    else:
        assert_close(prop(y, GRAPH[0], mask, None, post_step), want)
