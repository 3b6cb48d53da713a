"""Each rule and each formula by itself, and random messages, against PyG in float64."""

import copy
import inspect
import math
import random

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from pyg_dagnn import accelerate, cost, routes
from pyg_dagnn.acceleration.messages import lower, record, rewrite
from pyg_dagnn.acceleration.messages.scope import Memory
from pyg_dagnn.acceleration.messages.vocabulary import OPERATIONS
from pyg_dagnn.acceleration.models.comparison import with_kernels
from pyg_dagnn.graph import Pattern
from pyg_dagnn.ops.cpu import elementwise, generate
from pyg_dagnn.ops.cpu.elementwise import is_on_disk
from pyg_dagnn.ops.cpu.formulas import FORMULAS
from tests.acceleration.helpers import C, E, N, bag_of_words, compare, edges, leaf
from tests.oracle import assert_same

WIDE = 40


class Layer(pyg.MessagePassing):
    def __init__(self, send, finish=None, width=C, **kwargs):
        super().__init__(**kwargs)
        self.send, self.finish = send, finish
        self.one, self.two = Linear(width, width), Linear(2 * width, width)
        self.of_edges, self.narrow = Linear(3, width), Linear(width, 2)
        self.row = torch.nn.Parameter(torch.randn(width))

    def forward(self, x, edge_index, e=None):
        out = self.propagate(edge_index, x=x, e=e)
        return self.finish(self, out) if self.finish else out

    def message(self, x_i, x_j, e):
        return self.send(self, x_i, x_j, e)


# A message, and what follows its sum.
CASES = {
    rewrite.multiply_only_nonzeros: (lambda m, i, j, e: m.one(j).relu(), None),
    rewrite.hoist_to_nodes: (lambda m, i, j, e: j.exp() * i.tanh(), None),
    rewrite.split_linear_over_cat: (
        lambda m, i, j, e: m.two(torch.cat([i, j], 1)),
        None,
    ),
    rewrite.split_linear_over_difference: (
        lambda m, i, j, e: m.one(j - i).relu(),
        None,
    ),
    rewrite.add_at_each_end_first: (lambda m, i, j, e: i + j + i, None),
    rewrite.sink_linear_past_sum: (lambda m, i, j, e: m.one(i * j), None),
    rewrite.sink_view_past_sum: (
        lambda m, i, j, e: (i * j).view(E, 2, -1).flatten(1),
        None,
    ),
    rewrite.narrow_first: (
        lambda m, i, j, e: j,
        lambda m, out: m.narrow(out / 2 - out),
    ),
}


@pytest.mark.parametrize('aggr', ['sum', 'mean'])
@pytest.mark.parametrize('rule', rewrite.RULES, ids=lambda rule: rule.__name__)
def test_a_rule_fires_and_is_an_identity(rule, aggr, monkeypatch):
    def spy(e):
        fired.append(rule(e))
        return fired[-1]

    fired = []
    monkeypatch.setattr(rewrite, 'RULES', {spy: None})
    lower.plan_for.cache_clear()
    if rule is rewrite.multiply_only_nonzeros:  # of what was hoisted
        rewrite.RULES[rewrite.hoist_to_nodes] = None
    x = bag_of_words() if rule is rewrite.multiply_only_nonzeros else leaf(N, WIDE)
    try:
        compare(Layer(*CASES[rule], width=WIDE, aggr=aggr), x, edges())
    finally:
        lower.plan_for.cache_clear()
    assert any(fired)


# With kernels. Inputs are numbered as they are met: rows, their ends, then weights.
PLANS = {
    rewrite.multiply_only_nonzeros: """
        v0 = sparse_linear(x0, x2, x3)
        v1 = used(v0, x1, 0)
        v2 = relu(v1)
        v3 = product(v2, x1, x4)
    """,
    rewrite.hoist_to_nodes: """
        v0 = used(x0, x1, 0)
        v1 = exp(v0)
        v2 = used(x2, x3, 0)
        v3 = tanh(v2)
        v4 = kernel(x1, x3, v1, v3)
    """,
    rewrite.split_linear_over_cat: """
        v0 = used(x0, x1, 0)
        v1 = columns(x4, 0, 40)
        v2 = linear(v0, v1, x5)
        v3 = used(x2, x3, 0)
        v4 = columns(x4, 40, 80)
        v5 = linear(v3, v4, None)
        v6 = kernel(x3, x1, v2, v5)
    """,
    rewrite.split_linear_over_difference: """
        v0 = used(x0, x1, 0)
        v1 = unless_cancelling(x4, 'sub', x0, x1, x2, x3)
        v2 = linear(v0, v1, x5)
        v3 = used(x2, x3, 0)
        v4 = neg(v1)
        v5 = linear(v3, v4, None)
        v6 = kernel(x1, x3, v2, v5)
    """,
    rewrite.add_at_each_end_first: """
        v0 = used(x0, x1, 0)
        v1 = add(v0, v0)
        v2 = kernel(x3, x1, v1, x2)
    """,
    rewrite.sink_linear_past_sum: """
        v0 = kernel(x3, x1, x0, x2)
        v1 = linear(v0, x4, None)
        v2 = counts(x1, 'sum', torch.float64)
        v3 = mul(v2, x5)
        v4 = add(v1, v3)
    """,
    rewrite.sink_view_past_sum: """
        v0 = kernel(x3, x1, x0, x2)
        v1 = view(v0, 2, 20)
        v2 = view(v1, 40)
    """,
    rewrite.narrow_first: """
        v0 = finite(x0, x1, 0)
        v1 = linear(v0, x3, None)
        v2 = product(v1, x1, x2)
        v3 = div(v2, 2)
        v4 = sub(v3, v2)
        v5 = add(v4, x4)
    """,
}


@pytest.mark.parametrize('rule', rewrite.RULES, ids=lambda rule: rule.__name__)
def test_the_plan_of_a_rule(rule, monkeypatch):
    def spy(*args):
        plans.append(lower.plan_for(*args))
        return plans[-1]

    plans = []
    monkeypatch.setattr(record, 'plan_for', spy)
    x = bag_of_words() if rule is rewrite.multiply_only_nonzeros else leaf(N, WIDE)
    accelerate(Layer(*CASES[rule], width=WIDE).double())(x, edges())
    assert str(plans[-1]) == inspect.cleandoc(PLANS[rule]).strip()


@pytest.mark.parametrize('value', [0, torch.nan])
def test_a_node_without_edges_may_hold_anything(value):
    x = leaf(N, WIDE).detach().abs()
    x[-1] = value
    x.requires_grad_()
    for case in (
        (lambda m, i, j, e: m.one(j.log()) * i, None),
        CASES[rewrite.narrow_first],
    ):
        compare(Layer(*case, width=WIDE), x, edges())


UNARY = {
    'abs': torch.abs,
    'clamp': lambda x: x.clamp(-0.5, 1),
    'cos': torch.cos,
    'elu': lambda x: F.elu(x, 0.7),
    'exp': lambda x: x.tanh().exp(),
    'gelu': F.gelu,
    'layer_norm': lambda x: F.layer_norm(x, [x.size(1)]),
    'leaky_relu': lambda x: F.leaky_relu(x, 0.2),
    'log': lambda x: (x.square() + 1).log(),
    'log1p': lambda x: x.abs().log1p(),
    'mean': lambda x: x - x.mean(1, keepdim=True),
    'neg': lambda x: -x,
    'norm': lambda x: x * (x.square() + 1).norm(dim=1, keepdim=True),
    'normalize': lambda x: F.normalize(x.square() + 1),
    'pow': lambda x: x**3,
    'reciprocal': lambda x: (x.square() + 1).reciprocal(),
    'relu': F.relu,
    'rsqrt': lambda x: (x.square() + 1).rsqrt(),
    'sigmoid': torch.sigmoid,
    'silu': F.silu,
    'sin': torch.sin,
    'softmax': lambda x: x.softmax(-1),
    'softplus': F.softplus,
    'sqrt': lambda x: (x**2 + 1).sqrt(),
    'square': torch.square,
    'sum': lambda x: x * x.sum(-1).unsqueeze(-1),
    'tanh': torch.tanh,
    'to': lambda x: x.to(torch.float64),
    'view': lambda x: (x.view(E, 2, -1) * 0.5).flatten(1),
    'columns': lambda x: x * x[:, 1:2],
    'matmul': lambda x: (x.unsqueeze(1) @ x.unsqueeze(2)).squeeze(1) * x,
}
BINARY = {
    'add': torch.add,
    'sub': lambda a, b: 1 - a - b,
    'mul': torch.mul,
    'div': lambda a, b: a / (2 / (b.square() + 1)),
    'maximum': torch.maximum,
    'minimum': torch.minimum,
}


def test_the_whole_vocabulary_is_drawn_from():
    assert {*UNARY, *BINARY, 'cat', 'linear'} == {*OPERATIONS} >= {*FORMULAS}


def drawn(generator, depth, names):
    """A function of the layer, x_i, x_j and the edges' features."""
    if depth == 0:
        return generator.choice(
            [
                lambda m, i, j, e: i,
                lambda m, i, j, e: j,
                lambda m, i, j, e: j * e[:, :1],
                lambda m, i, j, e: j + m.row,
                lambda m, i, j, e: m.of_edges(e) + j,
            ]
        )
    kind = generator.choice(['unary', 'unary', 'binary', 'binary', 'linear'])
    a, b = (drawn(generator, depth - 1, names) for _ in range(2))
    if kind == 'linear' and 'linear' in names:
        if generator.random() < 0.5:
            return lambda *x: x[0].one(a(*x))
        return lambda *x: x[0].two(torch.cat([a(*x), b(*x)], -1))
    table = UNARY if kind == 'unary' else BINARY
    function = table[generator.choice([name for name in table if name in names])]
    return lambda *x: function(*(f(*x) for f in ((a,) if kind == 'unary' else (a, b))))


def awkward(seed, layer):
    """Repeated edges and repeated rows make ties. One graph in three has a NaN."""
    x, e = leaf(N, C).detach(), leaf(E, 3).detach()
    with FlopCounterMode(display=False) as products:
        layer.double()(x, edges(), e)
    # BLAS rounds equal rows differently by their place, so even PyG's ties are chance.
    if not products.get_total_flops():
        x[5], e[3] = x[6], e[4]
    if seed % 3 == 0:
        x[seed % N, 1] = torch.nan
    return x.requires_grad_(), edges(seed=seed), e.requires_grad_()


@pytest.mark.parametrize('seed', range(160))
def test_a_random_message(seed):
    send = drawn(random.Random(seed), 1 + seed % 3, OPERATIONS)
    aggr = ['sum', 'mean', 'max', 'min'][seed % 4]
    layer = Layer(send, aggr=aggr)
    route = compare(layer, *awkward(seed, layer), calls=1)['']
    assert route.name == 'fused' and 'needs' not in route.reason


@pytest.mark.parametrize('seed', range(8))
def test_a_random_message_in_a_kernel(seed, kernels):
    tail = drawn(random.Random(seed), 2, FORMULAS)
    layer = Layer(
        lambda m, i, j, e: tail(m, i, j, e) * i,
        aggr=['sum', 'mean', 'max', 'min'][seed % 4],
    )
    for each in seed, 3 * seed, seed + 100:
        route = compare(layer, *awkward(each, layer), calls=1)['']
        assert lower.KERNEL in route.reason


@pytest.fixture
def unsorted(monkeypatch, kernels):
    """Each graph counts as small and new."""
    monkeypatch.setattr(cost.SORT, 'least', math.inf)
    monkeypatch.setattr(
        Memory, 'fingerprints', property(lambda _: {()}, lambda *_: None), raising=False
    )
    monkeypatch.setattr(cost.UNSORTED, 'least', 0)
    monkeypatch.delattr(Pattern, '__init__')  # nothing is sorted


UNSORTED = [
    lambda m, i, j, e: j * e[:, :1],
    lambda m, i, j, e: (m.of_edges(e) + j).relu() * m.row,
    lambda m, i, j, e: m.one((i * j).tanh()) * j,
    *(drawn(random.Random(seed), 2, FORMULAS) for seed in range(2)),
]


@pytest.mark.parametrize('n', range(len(UNSORTED)))
def test_a_small_graph_is_not_sorted(n, unsorted):
    layer = Layer(UNSORTED[n], aggr=['sum', 'mean'][n % 2])
    for seed in 1, 3:
        assert lower.UNSORTED in compare(layer, *awkward(seed, layer))[''].reason
    x, index, e = awkward(1, layer)
    assert torch.autograd.gradgradcheck(
        accelerate(layer), (x, index, e), fast_mode=True
    )


def test_a_small_graph_is_not_recorded_again_in_vain(unsorted):
    layer, args = Layer(lambda m, i, j, e: j, aggr='max'), (leaf(N, C), edges())
    assert compare(layer, *args)[''] == ('pyg', cost.SORT.otherwise)


def every_formula(m, i, j, e):
    """Each in a channel of its own, so that one's error cannot hide behind another."""
    z, out = j * e + i, 0
    for n, name in enumerate(FORMULAS):
        value = UNARY[name](z) if name in UNARY else BINARY[name](z, i)
        out = out + value * (torch.arange(z.size(1)) == n).to(z.dtype)
    return out


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_every_formula_over_its_whole_range(dtype, kernels, monkeypatch):
    monkeypatch.setattr(cost.EXPRESSION, 'most', 999)
    sizes = torch.logspace(-12, 2.5, 300, dtype=dtype)
    e = torch.cat([sizes, -sizes, sizes[:1] * 0])[:, None].repeat(1, len(FORMULAS))
    x, nodes = torch.zeros(2 * len(e), len(FORMULAS), dtype=dtype), torch.arange(len(e))
    x[: len(e)] = 1
    index = torch.stack([nodes, nodes + len(e)])
    monkeypatch.setattr(cost.SOURCES, 'least', 0)
    monkeypatch.setattr(cost.TARGETS, 'least', 0)
    layer, found = Layer(every_formula), []
    for enabled in False, True:
        out = accelerate(layer, enabled)(x, index, e.requires_grad_())
        found.append((out, torch.autograd.grad(out.sum(), e)[0]))
    assert lower.KERNEL in routes(layer)[''].reason
    eps = torch.finfo(dtype).eps
    assert_close(found[1][0], found[0][0], rtol=8 * eps, atol=1e-37)
    assert_close(found[1][1], found[0][1], rtol=32 * eps, atol=4 * eps)


@pytest.mark.parametrize('compiled', [False, True])
def test_a_maximum_of_zero_shares_its_gradient_as_in_pyg(compiled, monkeypatch):
    monkeypatch.setattr(cost.COMPILE, 'least', 0 if compiled else 10**9)
    x = torch.randint(-1, 2, (N, C)).double().requires_grad_()
    compare(pyg.SAGEConv(C, 2, aggr='max'), x, edges())


@pytest.mark.parametrize('compiled', [False, True])
@pytest.mark.parametrize('name', ['ResGatedGraphConv', 'EdgeConv'])
def test_second_derivatives_and_a_checkpoint(name, compiled, monkeypatch):
    monkeypatch.setattr(cost.COMPILE, 'least', 0 if compiled else 10**9)
    mlp = torch.nn.Sequential(Linear(2 * C, C), torch.nn.Tanh(), Linear(C, C))
    layer = (
        pyg.EdgeConv(mlp) if name == 'EdgeConv' else getattr(pyg, name)(C, C)
    ).double()
    x, found = leaf(N, C), []
    plain, fast = layer, accelerate(copy.deepcopy(layer))
    for layer in plain, fast:
        (grad,) = torch.autograd.grad(
            layer(x, edges()).sin().sum(), x, create_graph=True
        )
        saved = torch.utils.checkpoint.checkpoint(
            layer, x, edges(), use_reentrant=False
        )
        found.append(grad.square().sum() + saved.square().sum())
    assert_same(found[1], found[0], [x, *fast.parameters()], [x, *plain.parameters()])


@pytest.mark.real_sizes
def test_a_layer_compiles_after_counted_work(set_threads):
    plain = pyg.ResGatedGraphConv(8, 72).double()
    x, index = leaf(3000, 8), torch.randint(3000, (2, 100_000))
    index[1, :9000] = 7  # a hub
    want = plain(x, index)
    layer, reasons = accelerate(pyg.ResGatedGraphConv(8, 72).double()), []
    layer.load_state_dict(plain.state_dict())
    with torch.no_grad():
        for _ in range(cost.COMPILE.least // (100_000 * 6 * (72 + cost.STEP)) + 1):
            layer(x, index)
            reasons.append(routes(layer)[''].reason)
    assert {*reasons[:-1]} == {lower.BLOCKS} and reasons[-1] == lower.KERNEL
    outs = []
    for threads in 1, 2:
        set_threads(threads)
        outs.append(layer(x, index))
    assert_same(outs[0], want, [x, *layer.parameters()], [x, *plain.parameters()])
    assert_close(*outs)


def test_a_kernel_on_disk_is_used_at_the_first_call(monkeypatch):
    monkeypatch.setattr(elementwise, 'is_on_disk', is_on_disk)
    layer, args = pyg.ResGatedGraphConv(C, C), (leaf(N, C), edges())
    with_kernels(layer.double())(*args)
    elementwise._was_compiled.cache_clear()  # as in a new process
    assert compare(layer, *args, calls=1)[''].reason == lower.KERNEL


@pytest.mark.parametrize('width, in_kernel', [(5, True), (32, True), (33, False)])
def test_a_linear_layer_on_a_row_that_fits_the_registers(width, in_kernel, kernels):
    layer = Layer(lambda m, i, j, e: m.one((i * j).tanh()) * j, width=width, aggr='max')
    reason = compare(layer, leaf(N, width), edges())[''].reason
    assert reason == (lower.KERNEL if in_kernel else lower.BLOCKS)


@pytest.mark.parametrize('steps', [1, 30, 200])
def test_numba_can_look_up_a_kernel_of_any_length(steps):
    """It does so for its cache, and a line inside a string would not parse."""
    negations = tuple(('neg', (n,)) for n in range(steps))
    formula = generate.Formula(((generate.SOURCE, generate.WIDE),), negations, 'sum')
    kernel = generate.compiled(generate.forward_source(formula))
    assert inspect.getsourcelines(kernel.py_func)[1] == 1
