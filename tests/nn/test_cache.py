import copy
import gc
import pickle

import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn.graph import CSR
from tests.oracle import (
    FORMS,
    KEEP_FEATURES,
    assert_same,
    build,
    dense_layer,
    in_form,
    random_graph,
)


@pytest.fixture
def x():
    return torch.randn(9, 3, dtype=torch.float64, requires_grad=True)


def test_the_first_graph_is_kept_until_a_reset(cls, x):
    layer, first, second = build(cls, cached=True), random_graph(), random_graph(seed=1)
    want = layer(x, *first)
    for tensor in first:
        tensor.zero_()
    layer.fuse = False  # another route has only the cache to go by
    assert_close(layer(x, *second), want)
    layer.reset_parameters()
    assert_close(layer(x, *second), dense_layer(layer, x, *second))


def test_nothing_is_cached_without_normalising(cls, x):
    layer, second = build(cls, cached=True, normalize=False), random_graph(seed=1)
    layer(x, *random_graph())
    assert_close(layer(x, *second), dense_layer(layer, x, *second))


@pytest.mark.parametrize('form', FORMS)
def test_another_form_is_fine_and_another_size_is_not(cls, form, x):
    layer, graph = build(cls, cached=True), random_graph(3, 5, loops=False)
    want = layer(x[:3], *graph)
    assert_close(layer(x[:3], *in_form(form, *graph, 3)), want)
    for n in 2, 4:
        with pytest.raises(
            ValueError, match=f'cached a graph of 3 nodes, but x has {n}'
        ):
            layer(x[:n], *in_form(form, *random_graph(n, 2), n))
    assert_close(layer(x[:3], *graph), want)


@pytest.mark.parametrize(
    'change', [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_survives_copies_and_a_wider_dtype(cls, change, x):
    layer, index = build(cls, cached=True).float(), random_graph()[0]
    layer(x.float(), index)
    layer = change(layer).to('cpu').double()
    assert_close(layer(x, index), dense_layer(layer, x, index), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize('mode', [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize('fuse_first', [True, False])
@pytest.mark.parametrize('fuse_then', [True, False])
def test_filled_without_gradients_then_trained(cls, mode, fuse_first, fuse_then, x):
    layer, graph = build(cls, cached=True, add_self_loops=False), random_graph()
    x.requires_grad_(cls not in KEEP_FEATURES)
    layer.fuse = fuse_first
    with mode():
        layer(x, *graph)
    layer.fuse = fuse_then
    leaves = [t for t in (x, *layer.parameters()) if t.requires_grad]
    assert_same(layer(x, *graph), dense_layer(layer, x, *graph), leaves)


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('cached', [False, True])
def test_learnable_weights_over_two_steps(cls, form, cached, x):
    route = 'message_and_aggregate'
    layer, (index, raw) = build(cls, cached=cached), random_graph()
    raw.requires_grad_()
    for _ in range(2):
        with torch.no_grad():
            got = layer(x, *in_form(form, index, raw.exp(), 9))
            assert_close(got, dense_layer(layer, x, index, raw.exp(), form))
        adj = in_form(form, index, raw.exp(), 9)
        assert layer.route(x, *adj) == (route, 'the edge weights need gradients')
        assert_same(
            layer(x, *adj), dense_layer(layer, x, index, raw.exp(), form), [raw, x]
        )
        raw.data += torch.rand_like(raw)


def test_a_node_with_no_edges_gives_the_weights_no_nan(cls, x):
    layer, (index, weight) = build(cls, add_self_loops=False), random_graph(9, 4)
    weight.requires_grad_()
    assert_same(layer(x, index, weight), dense_layer(layer, x, index, weight), [weight])


@pytest.mark.parametrize('aggr', ['add', 'mean'])
def test_derivatives_of_learnable_weights_on_the_kernels(kind, aggr, x):
    layer, (index, weight) = build(kind, K=2, aggr=aggr), random_graph(9, 14)
    inputs = [x, weight.requires_grad_()]
    assert layer.route(x, index, weight).name == 'message_and_aggregate'

    def call(x, weight):
        return layer(x, index, weight)

    assert torch.autograd.gradcheck(call, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    got, layer.fuse = call(torch.stack([x, -x]), weight), False
    assert_same(got, call(torch.stack([x, -x]), weight), inputs)


@pytest.mark.parametrize('learned', [False, True])
def test_uncached_layers_sort_a_graph_once_and_see_any_edit(
    cls, x, learned, monkeypatch
):
    sorts, sort = [], CSR.from_entries
    monkeypatch.setattr(CSR, 'from_entries', lambda *a: sorts.append(1) or sort(*a))
    layers, (index, weight) = [build(cls), build(cls)], random_graph(seed=77)
    weight.requires_grad_(learned)
    gc.collect()  # other tests' layers may hold this graph
    for layer in 2 * layers:
        layer(x, index, weight)
    assert len(sorts) == 1
    for tensor, other in zip((index, weight), random_graph(seed=78)):
        tensor.detach().numpy()[:] = other  # behind torch's back
        assert_same(layer(x, index, weight), dense_layer(layer, x, index, weight), [x])
