"""Dense float64 references, written from the equations, and inputs to try them on."""

import inspect
import math

import pytest
import torch
import torch_geometric
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from pyg_dagnn import (
    APPNP,
    DAGNNProp,
    GCNConv,
    GPRProp,
    LGConv,
    Propagation,
    SGConv,
    SSGConv,
    TAGConv,
)

needs_to_hetero = pytest.mark.skipif(
    torch_geometric.__version__.startswith('2.6'),
    reason="PyG 2.6's own to_hetero fails on torch 2.8",
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='no CUDA device')

SPARSE_TENSOR = pytest.param('SparseTensor', marks=pytest.mark.torch_sparse)
SPARSE_FORMS = ['coo', 'csr', 'csc', SPARSE_TENSOR]
FORMS = ['edge_index', 'EdgeIndex', *SPARSE_FORMS]


def random_graph(n=9, edges=30, seed=0, loops=True):
    """Directed and weighted, with no repeated edge, in no particular order."""
    generator = torch.Generator().manual_seed(seed)
    cells = torch.randperm(n * n, generator=generator)[:edges]
    index = torch.stack([cells // max(n, 1), cells % max(n, 1)])
    if not loops:
        index = index[:, index[0] != index[1]]
    return index, torch.rand(
        index.size(1), generator=generator, dtype=torch.float64
    ) + 0.1


@st.composite
def graphs(draw):
    n = draw(st.integers(1, 12))
    return n, *random_graph(n, draw(st.integers(0, n * n)), draw(st.integers(0, 999)))


def in_form(form, index, weight, n, targets=None):
    """The arguments that follow x in a layer's call."""
    size = (n if targets is None else targets, n)
    if form == 'edge_index':
        return index, weight
    if form == 'EdgeIndex':
        return EdgeIndex(index, sparse_size=size[::-1]), weight
    if form == 'SparseTensor':
        return (SparseTensor(index[1], None, index[0], weight, size),)
    if weight is None:
        weight = torch.ones(index.size(1), dtype=torch.float64, device=index.device)
    adj_t = torch.sparse_coo_tensor(index.flip(0), weight, size).coalesce()
    return (adj_t.to_sparse(layout=getattr(torch, f'sparse_{form}')),)


def dense_adjacency(layer, index, weight, n, form='edge_index'):
    """The matrix that `layer` should multiply by, with a row for each target."""
    source, target = index if layer.flow == 'source_to_target' else index.flip(0)
    ones = torch.ones(index.size(1), dtype=torch.float64, device=index.device)
    blank = ones.new_zeros(n, n)
    A = blank.index_put(
        (target, source), ones if weight is None else weight.double(), True
    )
    if not layer.normalize:
        return A
    if layer.add_self_loops:
        listed = form in ('edge_index', 'EdgeIndex')
        fill = 2.0 if layer.improved and not (listed and weight is None) else 1.0
        eye = torch.eye(n, dtype=A.dtype, device=A.device)
        if listed:
            A = A + fill * eye * (blank.index_put((target, source), ones) == 0)
        else:
            A = (A * (1 - eye) if form == 'SparseTensor' else A) + fill * eye
    degree = A.sum(1)
    scale = torch.where(degree > 0, degree.clamp(min=1e-30) ** -0.5, 0)
    return scale[:, None] * A * scale


def dense_series(A, x, coefficients):
    return sum(c * A.matrix_power(k) @ x for k, c in enumerate(coefficients))


def dense_gated(A, x, s, b, K):
    hops = [torch.linalg.matrix_power(A, k) @ x for k in range(K + 1)]
    return sum(torch.sigmoid((hop * s).sum(-1, keepdim=True) + b) * hop for hop in hops)


class Heat(Propagation):
    """A user's layer."""

    def __init__(self, K, t, **kwargs):
        super().__init__(**kwargs)
        self.K, self.t = K, t

    def forward(self, x, edge_index, edge_weight=None):
        c = [
            math.exp(-self.t) * self.t**k / math.factorial(k) for k in range(self.K + 1)
        ]
        return self.prepare(x, edge_index, edge_weight).series(x, c)


def dense_appnp(layer, A, x):
    out = x
    for _ in range(layer.K):
        out = (1 - layer.alpha) * A @ out + layer.alpha * x
    return out


def dense_ssg(layer, A, x):
    hops = sum(A.matrix_power(k + 1) @ x / layer.K for k in range(layer.K))
    return affine(layer.alpha * x + (1 - layer.alpha) * hops, layer.lin)


def dense_heat(layer, A, x):
    term = out = x
    for k in range(1, layer.K + 1):
        term = layer.t * A @ term / k
        out = out + term
    return out / math.exp(layer.t)


def affine(x, lin):
    return x @ lin.weight.double().t() + bias(lin)


def bias(module):
    return 0 if module.bias is None else module.bias.double()


# Each layer's equation. A layer that is listed here meets every contract test.
EQUATIONS = {
    GCNConv: lambda m, A, x: A @ affine(x, m.lin) + bias(m),
    DAGNNProp: lambda m, A, x: dense_gated(
        A, x, m.proj.weight.double(), bias(m.proj), m.K
    ),
    GPRProp: lambda m, A, x: dense_series(A, x, m.coefficients.double()),
    APPNP: dense_appnp,
    SGConv: lambda m, A, x: affine(A.matrix_power(m.K) @ x, m.lin),
    SSGConv: dense_ssg,
    TAGConv: lambda m, A, x: (
        bias(m)
        + sum(affine(A.matrix_power(k) @ x, lin) for k, lin in enumerate(m.lins))
    ),
    LGConv: lambda m, A, x: A @ x,
    Heat: dense_heat,
}
ONE_HOP = (GCNConv, LGConv)
KEEP_FEATURES = (SGConv, SSGConv)  # their cache holds the hops' result, not the graph


def equation(layer, A, x):
    cls = next(cls for cls in type(layer).__mro__ if cls in EQUATIONS)
    return EQUATIONS[cls](layer, A, x.double())


def dense_layer(layer, x, index, weight=None, form='edge_index'):
    return equation(layer, dense_adjacency(layer, index, weight, x.size(-2), form), x)


def build(cls, channels=3, K=3, out=None, **kwargs):
    """Any layer, ours or PyG's, in float64, with no parameter left at zero."""
    sizes = {
        'channels': channels,
        'in_channels': channels,
        'out_channels': out or channels,
    }
    values = sizes | {'K': K, 'num_layers': K, 'alpha': 0.3, 't': 1.5}
    named = inspect.signature(cls).parameters
    later = {
        name: kwargs.pop(name)
        for name in ('improved', 'normalize', 'add_self_loops', 'bias')
        if name in kwargs and name not in named
    }
    layer = cls(**{k: v for k, v in values.items() if k in named} | kwargs).double()
    for name in later.keys() - {'bias'}:
        setattr(layer, name, later[name])
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def assert_same(got, want, inputs, wanted_inputs=None, **tolerance):
    """Compare two outputs, and their gradients along one random direction."""
    probe = torch.randn_like(got)
    results = [
        [out, *torch.autograd.grad(out, leaves, probe.to(out), materialize_grads=True)]
        for out, leaves in ((got, inputs), (want, wanted_inputs or inputs))
    ]
    for a, b in zip(*results):
        torch.testing.assert_close(a, b.to(a), **tolerance)


def communities(n=120, classes=3, features=60, seed=0):
    """An easy task with mostly-zero features, where edges join equal labels."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % classes
    topical = torch.arange(features) % classes == y[:, None]
    x = (torch.rand(n, features, generator=generator) < 0.05 + 0.12 * topical).float()
    source = torch.randint(n, (4 * n,), generator=generator)
    target = (source + classes * torch.randint(1, 9, (4 * n,), generator=generator)) % n
    part = torch.arange(n) * 4 // n
    return Data(
        x=x,
        edge_index=torch.stack([source, target]),
        y=y,
        train_mask=part == 0,
        val_mask=part == 1,
        test_mask=part > 1,
    )
