"""The layers and `fit` on a GPU. tests/ops has the operators' own GPU cases."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_dagnn import DAGNN, GCN, TrainConfig, cost, fit
from pyg_dagnn.ops.backend import can_run_triton
from pyg_dagnn.training import step
from tests.acceleration import helpers
from tests.oracle import (
    FORMS,
    ONE_HOP,
    assert_same,
    build,
    communities,
    dense_layer,
    in_form,
    needs_gpu,
    random_graph,
)

pytestmark = needs_gpu


@pytest.fixture(autouse=True, params=['portable', 'triton'])
def backend(request, monkeypatch):
    monkeypatch.setenv('PYG_DAGNN_PORTABLE', str(int(request.param == 'portable')))
    monkeypatch.setattr(cost.GPU_SORT, 'least', 0)


@pytest.fixture
def graph():
    return [tensor.cuda() for tensor in random_graph()]


@pytest.fixture
def x():
    return torch.randn(9, 3, dtype=torch.float64, device='cuda', requires_grad=True)


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('fuse', [True, False])
def test_layers_match_the_oracle(cls, form, fuse, graph, x):
    layer, adj = build(cls).cuda(), in_form(form, *graph, 9)
    layer.fuse = fuse
    assert (layer.route(x, *adj).name == 'hooks') != fuse
    want = dense_layer(layer, x, *graph, form)
    assert_same(layer(x, *adj), want, [x, *layer.parameters()])


@pytest.mark.parametrize('aggr', ['add', 'mean'])
def test_learned_weights_and_means(kind, aggr, graph, x):
    layer, inputs = build(kind, aggr=aggr).cuda(), [x, graph[1].requires_grad_()]
    assert layer.route(x, *graph).name == 'message_and_aggregate'
    got, layer.fuse = layer(x, *graph), False
    assert_same(got, layer(x, *graph), inputs)


@pytest.mark.parametrize('cached', [False, True])
def test_a_small_graph_is_sorted_only_to_be_used_again(
    cls, cached, graph, x, monkeypatch
):
    monkeypatch.setattr(cost.GPU_SORT, 'least', 31)
    layer = build(cls, cached=cached).cuda()
    assert (layer.route(x, *graph).name == 'hooks') == (cls in ONE_HOP and not cached)
    assert_same(layer(x, *graph), dense_layer(layer, x, *graph), [x])


@pytest.mark.parametrize('n, channels', [(0, 3), (4, 3), (4, 1024), (4, 1500)])
def test_no_edges_and_wide_rows(kind, n, channels):
    layer, graph = build(kind, channels).cuda(), [t.cuda() for t in random_graph(n, 0)]
    x = torch.randn(n, channels, dtype=torch.float64, device='cuda', requires_grad=True)
    assert_same(layer(x, *graph), dense_layer(layer, x, *graph), [x])


def test_a_cache_follows_its_layer_and_then_never_waits_for_the_host(kind, graph, x):
    layer = build(kind, cached=True)
    want = layer(x.cpu(), *random_graph()).cuda()
    layer.cuda()(x, *graph).sum().backward()
    torch.cuda.set_sync_debug_mode('error')
    try:
        out = layer(x, *graph)
        out.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert_close(out, want)


def test_bad_input_is_caught_before_a_kernel(cls, graph, x):
    with pytest.raises(IndexError, match='node 8'):
        build(cls).cuda()(x[:5], *graph)
    with pytest.raises(ValueError, match='negative degree'):
        build(cls).cuda()(x, graph[0], -9 * graph[1])


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_autocast(kind, dtype, graph, x):
    layer = build(kind).float().cuda()
    for parameter in layer.parameters():
        parameter.data /= 4
    with torch.autocast('cuda', dtype):
        out = layer(x.float(), graph[0])
    eps = torch.finfo(dtype).eps
    assert_same(out, dense_layer(layer, x, graph[0]), [x], rtol=4 * eps, atol=4 * eps)


@pytest.mark.parametrize('mode', ['default', 'reduce-overhead'])
def test_compile(kind, mode, x):
    torch.compiler.reset()
    layer = build(kind).cuda()
    compiled = torch.compile(layer, fullgraph=True, mode=mode)
    for seed in range(4):  # a CUDA graph is recorded at the second call
        graph = [tensor.cuda() for tensor in random_graph(seed=seed)]
        want = dense_layer(layer, x, *graph)
        assert_same(compiled(x, *graph), want, [x, *layer.parameters()])


def test_sparse_features(graph, x):
    model, x = DAGNN(3, 16, 2).double().cuda().eval(), x.detach().relu()
    assert_same(
        model(x.to_sparse(), *graph), model(x, *graph), list(model.parameters())
    )
    assert model.train()(x.to_sparse(), *graph).isfinite().all()


@pytest.mark.parametrize('consistency', [0, 1])
@pytest.mark.parametrize(
    'make',
    [
        lambda: DAGNN(60, 16, 3, cached=True),
        lambda: GCN(60, 16, 2, 3, 0.5, cached=True),
    ],
)
def test_a_replayed_epoch_equals_a_launched_one(make, consistency, monkeypatch):
    data, histories, can_replay = communities().cuda(), [], step.can_replay
    config = TrainConfig(
        epochs=40, early_stopping=0, consistency=consistency, drop_node=0.2
    )
    for replay in True, False:

        def choose(task, replay=replay):
            assert can_replay(task)
            return replay

        monkeypatch.setattr(step, 'can_replay', choose)
        torch.manual_seed(1)
        histories.append(torch.tensor(fit(make().cuda(), data, config).history))
    assert_close(*histories, rtol=1e-4, atol=1e-4)
    assert histories[0][-1, -1] > 0.8


@pytest.mark.parametrize('conv', [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv])
@pytest.mark.parametrize('large', [False, True])
def test_accelerate_sorts_only_a_large_graph(conv, large, monkeypatch):
    monkeypatch.setattr(cost.GPU_SORT, 'least', 0 if large else 10**6)
    x = torch.randn(3000, 40, dtype=torch.float64, device='cuda', requires_grad=True)
    index = torch.randint(3000, (2, 20_000), device='cuda')
    found = helpers.compare(helpers.Net(conv).cuda(), x, index)
    kernels = large and can_run_triton(x.device)
    assert helpers.names(found) == {'fused' if kernels else 'pyg'}
