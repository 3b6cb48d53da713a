"""`index=` gives exactly those rows of the whole result, and their gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_dagnn import APPNP, DAGNN, DAGNNProp, GPRProp
from pyg_dagnn.graph import near
from tests.oracle import assert_same, build, dense_layer, graphs, random_graph

LAYERS = [(APPNP, {}), (GPRProp, {}), (DAGNNProp, {}), (DAGNNProp, {'recompute': True})]
GRAPH, ROWS = random_graph(), torch.tensor([7, 2])


@pytest.fixture(params=LAYERS, ids=['APPNP', 'GPRProp', 'DAGNNProp', 'recompute'])
def make(request):
    cls, options = request.param
    return lambda **kwargs: build(cls, **options, **kwargs)


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@given(graph=graphs(), K=st.integers(0, 4), fuse=st.booleans(), data=st.data())
def test_any_mask_or_list_of_nodes(make, graph, K, fuse, data):
    (n, *adj), layer = graph, make(K=K)
    layer.fuse, x = fuse, features(n, 3)
    nodes = torch.tensor(data.draw(st.lists(st.integers(-n, n - 1))), dtype=torch.long)
    for index in nodes, nodes.int(), torch.rand(n) < 0.4:
        want = dense_layer(layer, x, *adj)[index]
        assert_same(layer(x, *adj, index=index), want, [x, *layer.parameters()])


@pytest.mark.parametrize('wanted', [3, 700])
@pytest.mark.parametrize('channels', [3, 70])
def test_many_blocks_a_hub_and_threads(make, channels, wanted, set_threads):
    n, layer, results = 9000, make(channels=channels, K=6, cached=True), []
    edges = torch.randint(n, (2, 80_000))
    edges[1, :9000], edges[0, 9000:18_000] = 5, 6
    edges[:, 18_000:] = edges[0, 18_000:] // torch.tensor([[1], [2]])  # a deep tree
    x, index = features(n, channels), torch.randperm(n)[:wanted]
    index[0], leaves = 5, [x, *layer.parameters()]
    for threads in 1, 3:
        set_threads(threads)
        out = layer(x, edges, index=index)
        results.append((out, torch.autograd.grad(out, leaves, out, True)))
    assert_close(*results, rtol=0, atol=0)
    assert_same(out, layer(x, edges)[index], leaves)
    with torch.no_grad():
        assert_close(layer(x, edges, index=index), out)


def test_derivatives(make):
    layer, x = make(), features(9, 3)

    def rows(x):
        return layer(x, *GRAPH, index=ROWS)

    assert torch.autograd.gradcheck(rows, [x], check_batched_grad=True)
    assert torch.autograd.gradgradcheck(rows, [x], fast_mode=True)


def test_training_keeps_the_hops_of_one_block_of_rows():
    edges, x = torch.randint(5000, (2, 50_000)), features(5000, 4)

    def kept(K):
        out = build(DAGNNProp, 4, K)(x, edges, index=ROWS)
        return sum(t.numel() for t in out.grad_fn.saved_tensors)

    assert kept(21) - kept(20) == 256 * (4 + 1)


def test_a_neighbourhood_is_found_once_and_follows_its_index(make, monkeypatch):
    searches, search = [], near._search
    monkeypatch.setattr(near, '_search', lambda *a: searches.append(1) or search(*a))
    layer, x, index = make(cached=True, aggr='mean'), features(9, 3), ROWS.clone()
    with torch.inference_mode():
        layer(x, *GRAPH, index=index)
    for first in 7, 0:
        index[0] = first
        assert_same(layer(x, *GRAPH, index=index), layer(x, *GRAPH)[index], [x])
    assert len(searches) == 2


def test_a_batch_a_compiler_and_a_script(make):
    layer, x = make(), features(2, 9, 3)
    want = layer(x, *GRAPH)[:, ROWS]
    assert_close(layer(x, *GRAPH, index=ROWS), want)
    torch.compiler.reset()
    for other in (
        torch.compile(layer, backend='eager', fullgraph=True),
        torch.jit.script(layer),
    ):
        assert_close(other(x[0], *GRAPH, index=ROWS), want[0])


def test_a_hook_on_the_gate_sees_every_row():
    model, rows = DAGNN(3, 4, 2, K=2).double().eval(), []
    want = model(x := features(9, 3), *GRAPH)[ROWS]
    assert_close(model(x, *GRAPH, index=ROWS), want)
    model.prop.proj.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    assert_close(model(x, *GRAPH, index=ROWS), want)
    assert rows == [9] * 3


@pytest.mark.parametrize('fuse', [True, False])
@pytest.mark.parametrize(
    'index, error, message',
    [
        (torch.tensor([9]), IndexError, '9'),
        (torch.tensor([-10]), IndexError, '-10'),
        (torch.ones(8, dtype=torch.bool), ValueError, r'9 booleans.*\[8\]'),
        (torch.ones(2), ValueError, 'float32'),
        (torch.ones(2, 1).long(), ValueError, r'\[2, 1\]'),
        ([1], TypeError, 'got list'),
    ],
)
def test_a_bad_index(make, fuse, index, error, message):
    layer = make()
    layer.fuse = fuse
    with pytest.raises(error, match=message):
        layer(features(9, 3), *GRAPH, index=index)
