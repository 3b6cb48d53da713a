"""Dense float64 references, written from the equations, and inputs to try them on."""

import pytest
import torch
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_dagnn import DAGNNProp, GCNConv

needs_torch_sparse = pytest.mark.skipif(
    not WITH_TORCH_SPARSE, reason='torch-sparse is not installed'
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='no CUDA device')

SPARSE_TENSOR = pytest.param('SparseTensor', marks=needs_torch_sparse)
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


def dense_layer(layer, x, index, weight=None, form='edge_index'):
    A, x = dense_adjacency(layer, index, weight, x.size(-2), form), x.double()
    if isinstance(layer, GCNConv):
        out = A @ x @ layer.lin.weight.double().t()
        return out if layer.bias is None else out + layer.bias.double()
    b = 0 if layer.proj.bias is None else layer.proj.bias.double()
    return dense_gated(A, x, layer.proj.weight.double(), b, layer.K)


def build(cls, channels=3, K=3, **kwargs):
    """Either layer or a subclass, in float64, with no parameter left at zero."""
    layer = cls(
        channels, K if issubclass(cls, DAGNNProp) else channels, **kwargs
    ).double()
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
