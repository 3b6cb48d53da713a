"""torch's operators inside an accelerated model, against torch's own."""

import gc
import math
import random

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import _negative_sampling, negative_sampling, spmm

from pyg_dagnn import accelerate, cost
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.acceleration.conv import sort_aggregation
from pyg_dagnn.acceleration.overrides import negative_sampling as sampling
from pyg_dagnn.acceleration.overrides import sparse_mm
from pyg_dagnn.graph import CSR
from pyg_dagnn.ops import hops, masks, zero_rows
from tests.acceleration.helpers import C, N, bag_of_words, compare, edges, leaf


@pytest.fixture
def calls(monkeypatch):
    """Lists what one of our functions returns."""

    def calls(owner, name):
        def spy(*args, **kwargs):
            seen.append(ours(*args, **kwargs))
            return seen[-1]

        seen, ours = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, spy)
        return seen

    return calls


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    for name in 'COO_PRODUCT CSR_PRODUCT ZERO_ROWS ZERO_ROWS_HOP MASK'.split():
        monkeypatch.setattr(getattr(cost, name), 'least', -math.inf)
    overrides.register()


def as_under_run(function, *args):
    token = overrides.ACTIVE.set(True)
    try:
        return function(*args)
    finally:
        overrides.ACTIVE.reset(token)


def matrix(layout='coo'):
    """With repeated entries, an empty row and an empty column."""
    index = torch.stack([torch.randint(n, (60,)) for n in (8, 11)])
    a = torch.sparse_coo_tensor(index, torch.randn(60).double(), (9, 12))
    return a if layout == 'coo' else getattr(a.coalesce(), f'to_sparse_{layout}')()


PRODUCTS = {
    'spmm': torch.spmm,
    'sparse.mm': torch.sparse.mm,
    '@': lambda a, x: a @ x,
    'a strided x': lambda a, x: torch.mm(a, x.t().contiguous().t()),
    'a checkpoint': lambda a, x: checkpoint(
        lambda x: (a @ x).sin(), x, use_reentrant=False
    ),
}


def with_gradients(function, a, x):
    out = function(a, x)
    (grad,) = torch.autograd.grad(out.square().sum(), x)
    return out, grad, out.stride()


@pytest.mark.parametrize('layout', ['coo', 'csr', 'csc'])
@pytest.mark.parametrize('name', PRODUCTS)
def test_a_sparse_product(name, layout, calls):
    args, seen = (PRODUCTS[name], matrix(layout), leaf(12, 5)), calls(hops, 'product')
    want = with_gradients(*args)
    assert not seen
    assert_close(as_under_run(with_gradients, *args), want)
    assert len(seen) >= 2


@pytest.mark.parametrize('reduce', ['sum', 'mean', 'amax'])
@pytest.mark.parametrize('indices', [torch.int32, torch.int64])
def test_a_product_with_a_reduction(reduce, indices, calls):
    a = matrix('csr')
    parts = a.crow_indices().to(indices), a.col_indices().to(indices), a.values()
    a, seen = torch.sparse_csr_tensor(*parts, a.shape), calls(hops, 'product')
    args = lambda a, x: torch.sparse.mm(a, x, reduce), a, leaf(12, 5)
    assert_close(as_under_run(with_gradients, *args), with_gradients(*args))
    assert len(seen) == (0 if reduce == 'amax' else 2)


@pytest.mark.parametrize('reduce', ['sum', 'mean'])
def test_learned_values_and_second_derivatives(reduce):
    def run(a, x):
        a = a.detach().requires_grad_()
        out = spmm(a, x, reduce).square().sum()
        grad_a, grad_x = torch.autograd.grad(out, (a, x))
        (slope,) = torch.autograd.grad(
            (a.detach() @ x).sin().sum(), x, create_graph=True
        )
        return grad_a.to_dense(), grad_x, torch.autograd.grad(slope.square().sum(), x)

    args = matrix('csr'), leaf(12, 5)
    assert_close(as_under_run(run, *args), run(*args))


@pytest.mark.parametrize('layout', ['coo', 'csr'])
def test_a_matrix_is_built_once_while_it_is_equal_and_alive(layout, calls):
    a, x = matrix(layout), leaf(12, 5)
    built = calls(CSR, 'from_entries' if layout == 'coo' else 'from_rows')
    for _ in range(2):
        as_under_run(with_gradients, torch.mm, a, x)
    assert len(built) == 1
    (a._values() if layout == 'coo' else a.values()).numpy()[3] = 7
    assert_close(as_under_run(torch.mm, a, x), a.to_dense() @ x)
    gc.collect()
    before = len(sparse_mm._HELD)
    del a
    gc.collect()
    assert len(sparse_mm._HELD) == before - 1


def test_what_torch_refuses_or_scales_is_torchs():
    a, x = matrix(), leaf(12, 5)
    stray = torch.sparse_coo_tensor([[0], [12]], [1.0], (9, 12)).double()
    for args in (a, x[1:]), (a, x.float()), (stray, x):
        with pytest.raises(RuntimeError):
            as_under_run(torch.mm, *args)
    start = leaf(9, 5)
    got = as_under_run(lambda: torch.addmm(start, a, x, beta=2, alpha=3))
    assert_close(got, 2 * start + 3 * a.to_dense() @ x)
    assert_close(as_under_run(torch.mm, a, a.t()), torch.mm(a, a.t()))


class Calling(torch.nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)

    def forward(self, *args):
        return self.function(*self.parts, *args)


@pytest.mark.parametrize('poison', [None, 'x', 'weight', 'edges'])
@pytest.mark.parametrize('value', [math.nan, math.inf])
def test_rows_of_zeros_are_skipped_beside_finite_numbers(poison, value, calls):
    def forward(first, conv, last, x, index, weight):
        return last(conv(first(x), index, weight) @ first.weight)[:1]

    conv = pyg.GCNConv(C, C, normalize=False)
    model = Calling(forward, torch.nn.Linear(C, C), conv, torch.nn.Linear(C, 2))
    x, weight = leaf(200, C), torch.rand(600).double()
    index = torch.stack([torch.arange(600) * 7 % 200, torch.arange(600) // 3])
    if poison:
        {'x': x, 'weight': model.parts[2].weight, 'edges': weight}[poison].data[-1] = (
            value
        )
    seen = calls(zero_rows, '_used_rows')
    compare(model, x, index, weight, calls=1)
    assert any(rows is not None and len(rows) == 1 for rows in seen)


@pytest.mark.parametrize('portable', '01')
def test_the_portable_hop_takes_no_kernel_for_rows_of_zeros(
    portable, calls, monkeypatch
):
    monkeypatch.setenv('PYG_DAGNN_PORTABLE', portable)
    seen, a, grad = (
        calls(zero_rows, 'transposed_hop'),
        matrix(),
        torch.zeros(9, 5).double(),
    )
    grad[0] = 1
    out = hops.hop(CSR.from_tensor(a, a.dtype), grad, transpose=True)
    assert_close(out, a.to_dense().t() @ grad)
    assert bool(seen) == (portable == '0')


def test_rows_of_zeros_on_sparse_features(calls):
    seen = calls(zero_rows, 'transposed_hop')
    compare(
        Calling(lambda lin, x: lin(x)[:2], torch.nn.Linear(40, C)), bag_of_words(99)
    )
    assert any(out is not None for out in seen)


def test_a_linear_layer_has_second_derivatives(calls):
    seen, model = calls(zero_rows, 'linear'), accelerate(Calling(F.linear))
    assert torch.autograd.gradgradcheck(model, (leaf(5, 3), leaf(2, 3), leaf(2)))
    assert seen


@pytest.mark.parametrize('dtype', [torch.int64, torch.float32, torch.float16])
@pytest.mark.parametrize('share', [0, 0.5, 1])
def test_a_mask(dtype, share, calls):
    def forward(x, mask):
        return (
            x[:, mask],
            x[0][mask],
            x.t()[mask],
            x[..., mask],
            x[:, ::2][:, mask[::2]],
        )

    args, seen = (
        ((torch.rand(2, 99) * 9).to(dtype), torch.rand(99) < share),
        calls(masks, 'select'),
    )
    model = accelerate(Calling(forward))
    assert_close(model(*args), forward(*args), check_stride=share > 0, rtol=0, atol=0)
    assert len(seen) == (0 if dtype == torch.float16 else 3)
    with pytest.raises(IndexError):
        model(args[0], args[1][1:])


@pytest.mark.parametrize('k', [1, 4, 50])
@pytest.mark.parametrize('last', [0.5, math.nan, -1e30])
def test_sort_aggregation(k, last, calls):
    x = torch.randint(3, (N, C)).double()  # with ties
    x[-1, 0], batch = last, torch.randint(1, 4, (N,)).sort().values
    seen = calls(sort_aggregation, 'to_dense_batch')
    compare(pyg.SortAggregation(k), x.requires_grad_(), batch, None, 5, calls=1)
    assert len(seen) == (last == 0.5)


def test_a_sparse_adj_t_in_pygs_layer(calls):
    seen, ones = calls(hops, 'product'), torch.ones(edges().size(1)).double()
    adj_t = torch.sparse_coo_tensor(edges(), ones, (N, N)).coalesce().to_sparse_csr()
    compare(pyg.SAGEConv(C, 2), leaf(N, C), adj_t, calls=1)
    assert seen


@pytest.mark.parametrize('nodes', [100, 3000, 70_000, (500, 900)])
@pytest.mark.parametrize('options', [{}, {'force_undirected': True}])
def test_negative_sampling_has_pygs_draws(nodes, options, calls, monkeypatch):
    def drawn():
        random.seed(1)
        return negative_sampling(index, nodes, **options), random.random()

    index = torch.randint(100, (2, 1000))
    want, seen = drawn(), calls(sampling, '_distinct')
    for name in 'sample', 'np':  # so that they are put back
        monkeypatch.setattr(_negative_sampling, name, vars(_negative_sampling)[name])
    sampling.register()
    assert_close(drawn(), want, rtol=0, atol=0)
    assert bool(seen) == (nodes != 100)
