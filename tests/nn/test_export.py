"""Whatever records a call must give a program that is right for another graph."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from pyg_dagnn import DAGNN, GCN, DAGNNProp, GCNConv, GPRProp, LabelPropagation, SGConv
from tests.oracle import EQUATIONS, assert_same, build, dense_layer, random_graph

pytestmark = pytest.mark.filterwarnings(
    'ignore::torch.jit.TracerWarning', 'ignore:A cached', 'ignore::FutureWarning'
)


def inputs(n, edges, seed):
    index, weight = random_graph(n, edges, seed)
    return torch.randn(n, 3, dtype=torch.float64), index, weight


RECORDERS = {
    'trace': lambda layer, args: torch.jit.trace(layer, args, check_trace=False),
    'make_fx': lambda layer, args: make_fx(layer)(*args),
    'export': lambda layer, args: torch.export.export(layer, args).module(),
}


@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('name', RECORDERS)
def test_neither_a_kernel_nor_a_cache_becomes_a_constant(cls, name, weighted):
    layer = build(cls, cached=True, out=2)
    first, other = (inputs(9, 30, seed)[: 2 + weighted] for seed in (0, 1))
    want = layer(*first)
    with pytest.warns(UserWarning, match='exported without its cache'), torch.no_grad():
        program = RECORDERS[name](layer, first)
    x = other[0].requires_grad_()
    assert_same(program(*other), dense_layer(layer, *other), [x])
    assert_close(layer(first[0], *other[1:]), want)  # the cache is as it was


def test_export_keeps_the_fused_operators(kind):
    program = torch.export.export(build(kind), inputs(9, 30, 0))
    assert 'pyg_dagnn' in str(program.graph)


@pytest.mark.parametrize('sparse', [False, True])
def test_make_fx_records_the_backward_pass_of_an_earlier_call(kind, sparse):
    model, (x, *graph) = DAGNN(3, 16, 3).double(), inputs(9, 30, 0)
    model.prop = build(kind)
    out = model(x.to_sparse() if sparse else x, *graph)

    def backward(probe):
        return torch.autograd.grad(out, model.lin1.weight, probe, retain_graph=True)

    program, probe = make_fx(backward)(torch.ones_like(out)), torch.randn_like(out)
    assert_close(program(probe), backward(probe))


def test_symbolic_trace_takes_a_layer_as_a_leaf():
    class Tracer(torch.fx.Tracer):
        def is_leaf_module(self, module, name):
            return True

    model, args = DAGNN(3, 4, 2).double().eval(), inputs(9, 30, 0)
    with pytest.raises(TypeError, match='leaf module'):
        torch.fx.symbolic_trace(build(GCNConv))
    assert_close(
        torch.fx.GraphModule(model, Tracer().trace(model))(*args), model(*args)
    )


class Every(torch.nn.Module):
    """Several layers in one file, since each export takes seconds."""

    def __init__(self, layers):
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x, edge_index, edge_weight):
        outs = [layer(x, edge_index, edge_weight=edge_weight) for layer in self.layers]
        return torch.cat([*outs, self.layers[0](x, edge_index)], 1)


@pytest.mark.parametrize('dynamo', [False, True])
def test_onnx(dynamo, tmp_path):
    onnxruntime = pytest.importorskip('onnxruntime')
    layers = [
        build(cls, K=2)
        for cls in ([GCNConv, GPRProp, DAGNNProp, SGConv] if dynamo else EQUATIONS)
    ]
    layers += (
        [] if dynamo else [DAGNN(3, 16, 2, K=2), GCN(3, 4, 2), LabelPropagation(2, 0.5)]
    )
    model, path = Every(layers).float().eval(), tmp_path / 'model.onnx'
    first, other = (
        (x.float(), index, weight.float())
        for x, index, weight in (inputs(9, 30, 0), inputs(7, 25, 1))
    )
    want = model(*other)
    for layer in layers[:4]:
        layer.cached = True
    model(*first)

    axes = {'x': {0: 'N'}, 'edge_index': {1: 'E'}, 'edge_weight': {0: 'E'}}
    sizes = {'dynamic_shapes' if dynamo else 'dynamic_axes': axes}
    torch.onnx.export(
        model,
        first,
        path,
        input_names=list(axes),
        opset_version=18,
        dynamo=dynamo,
        **sizes,
    )
    feed = {name: tensor.numpy() for name, tensor in zip(axes, other)}
    (got,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert_close(torch.from_numpy(got), want)


def test_the_path_of_three_nodes_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip('onnxruntime')
    conv, path = GCNConv(1, 1), tmp_path / 'conv.onnx'
    torch.nn.init.ones_(conv.lin.weight)
    args = torch.ones(3, 1), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    torch.onnx.export(conv, args, path, input_names=['x', 'index'], dynamo=False)
    feed = {'x': args[0].numpy(), 'index': args[1].numpy()}
    (got,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert got.ravel().tolist() == pytest.approx([0.908, 1.150, 0.908], abs=1e-3)
