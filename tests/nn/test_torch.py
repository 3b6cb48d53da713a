"""The layers under torch's transforms and compilers."""

import io
import pickle

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap
from torch.testing import assert_close

from pyg_dagnn import APPNP, DAGNN, GCN, DAGNNProp, GCNConv, GPRProp, SGConv, TAGConv
from pyg_dagnn.graph import read_edges
from pyg_dagnn.nn.base.scripting import LOOPS
from tests.oracle import (
    EQUATIONS,
    ONE_HOP,
    Heat,
    assert_same,
    build,
    dense_layer,
    in_form,
    random_graph,
)

INDEX, WEIGHT = random_graph()


@pytest.fixture
def x():
    torch.compiler.reset()
    return torch.randn(9, 3, dtype=torch.float64, requires_grad=True)


def dual(f, *args):
    with forward_ad.dual_level():
        out = f(*(forward_ad.make_dual(arg, arg.cos()) for arg in args))
        return forward_ad.unpack_dual(out).tangent


TRANSFORMS = {
    'grad': lambda f, x, w: grad(lambda x, w: f(x, w).square().sum(), (0, 1))(x, w),
    'vmap x': lambda f, x, w: vmap(f, (0, None))(torch.stack([x, 2 * x]), w),
    'vmap weights': lambda f, x, w: vmap(f, (None, 0))(x, torch.stack([w, w * w])),
    'jvp': lambda f, x, w: jvp(f, (x, w), (x.cos(), w.cos())),
    'dual': dual,
    'jacobian': lambda f, x, w: torch.autograd.functional.jacobian(
        lambda x: f(x, w), x, vectorize=True
    ),
    'hessian': lambda f, x, w: torch.autograd.functional.hessian(
        lambda x: f(x, w).square().sum(), x
    ),
}


@pytest.mark.parametrize('cached', [False, True])
@pytest.mark.parametrize('name', TRANSFORMS)
def test_function_transforms(kind, name, cached, x):
    layer, x = build(kind, cached=cached), x.detach()
    plain = layer(x, INDEX, WEIGHT)
    got = TRANSFORMS[name](lambda x, w: layer(x, INDEX, w), x, WEIGHT)
    assert_close(
        got, TRANSFORMS[name](lambda x, w: dense_layer(layer, x, INDEX, w), x, WEIGHT)
    )
    assert_close(layer(x, INDEX, WEIGHT), plain)


@pytest.mark.parametrize(
    'cls, cached',
    [*((cls, False) for cls in EQUATIONS), (GCNConv, True), (DAGNNProp, True)],
)
def test_compile_keeps_the_fused_operators(cls, cached, x):
    called = set()

    def backend(module, inputs):
        called.update(str(node.target) for node in module.graph.nodes)
        return torch._dynamo.lookup_backend('aot_eager')(module, inputs)

    layer = build(cls, cached=cached, out=2)
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for run in compiled, compiled, layer:
        want = dense_layer(layer, x, INDEX, WEIGHT)
        assert_same(run(x, INDEX, WEIGHT), want, [x, *layer.parameters()])
    operator = 'gated_hops' if cls is DAGNNProp else 'series'
    operator = 'hop' if cls in (*ONE_HOP, TAGConv) else operator
    assert f'pyg_dagnn.{operator}.default' in called


@pytest.mark.parametrize('cls', [GCNConv, APPNP, DAGNNProp])
def test_compile_with_changing_graphs(cls, x):
    layer = build(cls)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend='aot_eager')
    for n in 9, 6, 7:
        graph = random_graph(n, 2 * n)
        assert_same(compiled(x[:n], *graph), dense_layer(layer, x[:n], *graph), [x])
    with pytest.raises(IndexError, match='node 8'):
        compiled(x[:7], INDEX, WEIGHT)


def test_compile_on_the_hooks_route(kind, x):
    layer, weight = build(kind), WEIGHT.clone().requires_grad_()
    got = torch.compile(layer, fullgraph=True, backend='aot_eager')(x, INDEX, weight)
    assert_same(got, dense_layer(layer, x, INDEX, weight), [x, weight])


def test_inductor_compiles_a_model_of_each_operator(x):
    conv, prop, model = (
        build(GCNConv),
        build(GPRProp),
        DAGNN(3, 4, 3, K=3, dropout=0, recompute=True).double(),
    )

    def both(x):
        return model(prop(conv(x, INDEX), INDEX), INDEX, WEIGHT)

    assert_same(
        torch.compile(both, fullgraph=True)(x), both(x), [x, *model.parameters()]
    )


@pytest.mark.parametrize('hop_slots', [2, 3])
def test_opcheck(hop_slots, x):
    operators = torch.ops.pyg_dagnn
    args = (*read_edges(INDEX, WEIGHT, 9), True, 1.0, torch.float64)
    torch.library.opcheck(operators.compress.default, args)
    matrix = operators.compress(*args)
    torch.library.opcheck(operators.hop.default, (*matrix, 9, x, hop_slots == 2))
    c = torch.randn(4, dtype=torch.float64, requires_grad=hop_slots == 2)
    torch.library.opcheck(operators.series.default, (*matrix, x, c, hop_slots == 2))
    gate = tuple(build(DAGNNProp).parameters())
    torch.library.opcheck(
        operators.gated_hops.default, (*matrix, x, *gate, 3, hop_slots, 4)
    )


@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    'make', [lambda: GCNConv(3, 2), lambda: DAGNN(3, 16, 2), lambda: SGConv(3, 2)]
)
def test_compile_with_sparse_features(make, layout, x):
    model, x = make().double().eval(), x.detach().relu()
    got = torch.compile(model, backend='aot_eager')(x.to_sparse(layout=layout), INDEX)
    assert_same(got, model(x, INDEX), list(model.parameters()))


def test_no_operator_is_recorded_in_a_cuda_graph():
    names = 'compress hop series series_backward gated_hops gated_hops_backward'
    for name in names.split():
        assert (
            torch.Tag.cudagraph_unsafe
            in getattr(torch.ops.pyg_dagnn, name).default.tags
        )


@pytest.mark.parametrize(
    'make, sparse',
    [
        (lambda: DAGNN(3, 16, 2), False),
        (lambda: DAGNN(3, 16, 2), True),
        (lambda: GCN(3, 4, 2, 2), True),
        (lambda: GPRProp(2), False),
        (lambda: APPNP(2, 0.1), False),
    ],
)
def test_vmap_over_a_backward_pass(make, sparse, x):
    model = make().double()
    out = model(x.detach().to_sparse() if sparse else x, INDEX)
    leaves = [*model.parameters(), *[x] * (not sparse)]
    probes = torch.randn(2, *out.shape, dtype=out.dtype)

    def backward(probe):
        return torch.autograd.grad(out, leaves, probe, retain_graph=True)

    want = [torch.stack(grads) for grads in zip(*map(backward, probes))]
    assert_close(list(vmap(backward)(probes)), want)


@pytest.mark.parametrize(
    'form, normalize',
    [
        ('edge_index', True),
        ('edge_index', False),
        ('csr', True),
        pytest.param('SparseTensor', True, marks=pytest.mark.torch_sparse),
    ],
)
@pytest.mark.parametrize('cls', [cls for cls in EQUATIONS if cls.__module__ in LOOPS])
def test_script(cls, form, normalize, x):
    # Scripted, PyG adds no loops to torch.sparse, and torch-sparse is float32 only.
    loops = normalize and form not in ('coo', 'csr')
    layer = build(cls, cached=True, normalize=normalize, add_self_loops=loops).float()
    x, adj = x.float(), in_form(form, INDEX, WEIGHT.float(), 9)
    want, route = layer(x, *adj), layer.route(x, *adj)
    scripted, file = torch.jit.script(layer), io.BytesIO()
    if form == 'edge_index':  # a loaded script does not know the class SparseTensor
        torch.jit.save(scripted, file)
        scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_same(scripted(x, *adj), want, [x])
    assert layer.route(x, *adj) == route
    assert_close(layer(x, *adj), want)


def test_scripting_changes_no_class_and_is_not_saved(x):
    layer = build(GCNConv)
    classes = [dict(vars(cls)) for cls in GCNConv.__mro__[:4]]
    torch.jit.script(layer)
    now = [dict(vars(cls)) for cls in GCNConv.__mro__[:4]]
    for before, after in zip(classes, now):
        assert before.items() <= after.items()
        assert after.keys() - before.keys() <= {'__annotations__'}
    copy = pickle.loads(pickle.dumps(layer))
    assert vars(copy).keys() == vars(build(GCNConv)).keys()
    assert_close(copy(x, INDEX), layer(x, INDEX))


def test_a_scripted_layer_freezes(x):
    layer = build(GCNConv).eval()
    frozen = torch.jit.freeze(torch.jit.script(layer))
    assert_close(frozen(x, INDEX), dense_layer(layer, x, INDEX))


def test_a_forward_that_prepares_cannot_be_scripted():
    with pytest.raises(NotImplementedError, match='torch.export'):
        torch.jit.script(build(Heat))


class Doubling(GCNConv):
    def message(self, x_j: torch.Tensor) -> torch.Tensor:
        return 2 * x_j


class Summing(GCNConv):
    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.propagate(edge_index, x=x, edge_weight=None)


@pytest.mark.parametrize(
    'make',
    [
        lambda: DAGNN(3, 4, 2),
        lambda: GCN(3, 4, 2),
        lambda: Doubling(3, 3),
        lambda: Summing(3, 3),
    ],
)
def test_script_models_and_subclasses(make, x):
    model = make().double().eval()
    assert_close(torch.jit.script(model)(x, INDEX), model(x, INDEX))
