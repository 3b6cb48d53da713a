"""`torch_scatter` and `SparseTensor` against dense definitions."""

import copy
import pickle

import pytest
import torch
import torch_scatter
import torch_sparse
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric import EdgeIndex, nn
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import ToSparseTensor
from torch_sparse import SparseTensor

from pyg_dagnn.graph import Pattern
from tests.acceleration.helpers import compare, leaf
from tests.oracle import random_graph


@pytest.mark.parametrize('how', ['min', 'max'])
@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize('each', [False, True])
def test_the_first_of_equal_extremes_wins(how, dtype, each, set_threads):
    set_threads(2)
    src = torch.randint(-50, 50, (5000, 64)).to(dtype)
    index = torch.randint(4, src.shape if each else (5000,))
    function = getattr(torch_scatter, f'scatter_{how}')
    member = index.view(5000, -1) == torch.arange(5)[:, None, None]
    want, place = getattr(src.where(member, 99 if how == 'min' else -99), how)(1)
    want[4], place[4] = 0, 5000
    for form in function, torch.jit.script(function):
        assert_close(form(src, index, 0, None, 5), (want, place))


@pytest.mark.parametrize('how', 'sum mul mean min max std logsumexp softmax'.split())
def test_scatter_is_the_dense_reduction_of_each_group(how):
    src = torch.randn(3, 4, 2, dtype=torch.float64, requires_grad=True)
    index, order = torch.arange(3).repeat_interleave(4), torch.randperm(12)

    def ours(src):
        out = getattr(torch_scatter, f'scatter_{how}')(
            src.view(12, 2)[order], index[order], 0
        )
        return out[0] if isinstance(out, tuple) else out

    dense = {'mul': 'prod', 'min': 'amin', 'max': 'amax'}.get(how, how)
    want = getattr(src, dense)(1)
    want = want.view(12, 2)[order] if how == 'softmax' else want
    assert_close(ours(src), want, rtol=1e-6, atol=1e-9)  # the guard of `scatter_std`
    assert gradcheck(ours, src)


def test_segments_leave_out_what_is_outside():
    src, ptr = torch.tensor([9.0, 1, 2, 4, 9]), torch.tensor([1, 3, 3, 4])
    assert torch_scatter.segment_csr(src, ptr).tolist() == [3, 0, 4]
    assert torch_scatter.segment_max_csr(src, ptr)[1].tolist() == [2, 5, 3]
    assert torch_scatter.gather_csr(src[1:4], ptr, src.clone()).tolist() == [
        9,
        1,
        1,
        4,
        9,
    ]
    assert nn.SumAggregation()(src.view(1, 5, 1), ptr=ptr).flatten().tolist() == [
        3,
        0,
        4,
    ]


@pytest.mark.parametrize('how', ['sum', 'mean', 'max'])
@pytest.mark.parametrize('stray', [-1, 3])
def test_an_index_out_of_range_is_an_error(how, stray):
    x, index = torch.ones(3, 2), torch.tensor([0, stray, 1])
    with pytest.raises((IndexError, RuntimeError)):
        torch_scatter.scatter(x, index, 0, dim_size=3, reduce=how)
    with pytest.raises(IndexError):
        torch_scatter.segment_csr(x[:2], index, reduce=how)
    with pytest.raises(IndexError):
        SparseTensor(torch.arange(3), None, index, None, (3, 3))
    A = SparseTensor(torch.arange(3), None, index, None, (3, 3), trust_data=True)
    with pytest.raises((IndexError, RuntimeError)):
        A.matmul(x, how)
    with pytest.raises(IndexError):
        nn.SimpleConv(how)(x, A)


@pytest.mark.parametrize('how', ['sum', 'mean'])
def test_the_product_and_its_gradients(how):
    index, value = random_graph(9, 30)
    x = torch.randn(2, 9, 3, dtype=torch.float64, requires_grad=True)

    def product(value, x):
        return SparseTensor.from_edge_index(index, value, (10, 9)).matmul(x, how)

    dense = torch.zeros(10, 9).double().index_put_(tuple(index), value, accumulate=True)
    count = (
        index[0].bincount(minlength=10).clamp(min=1)[:, None] if how == 'mean' else 1
    )
    assert_close(product(value, x), dense @ x / count)
    inputs = value.clone().requires_grad_(), x
    assert gradcheck(product, inputs) and gradgradcheck(product, inputs, fast_mode=True)


def test_the_product_sorts_once_and_sees_each_edit(monkeypatch):
    built, build = [], Pattern.__init__
    monkeypatch.setattr(Pattern, '__init__', lambda *a: built.append(build(*a)))
    A, x = SparseTensor.from_dense(torch.rand(4, 4).tril()), torch.randn(4, 2)
    for edited in A.storage.value(), A.storage.value(), A.storage.col():
        edited.numpy()[-1] -= 1
        assert_close(A @ x, A.to_torch_sparse_coo_tensor() @ x)
    assert len(built) == 2


def test_pygs_own_index_types_serve_as_tensors():
    index, x = random_graph()[0], torch.randn(9, 2)
    row, col = EdgeIndex(index).sort_by('row').values
    got, want = SparseTensor(row, None, col), SparseTensor.from_edge_index(index)
    assert_close(got @ x, want @ x)
    assert_close(
        *(torch_scatter.scatter_max(col, i)[0] for i in (row, row.as_tensor()))
    )
    assert got.random_walk(row, 2).shape == (len(row), 3)


@pytest.mark.parametrize('how', ['sum', 'mean'])
def test_accelerate_plans_an_aggregate_that_calls_it(how):
    class Layer(nn.SimpleConv):
        def aggregate(self, inputs, index, dim_size):
            return torch_scatter.scatter(inputs, index, 0, None, dim_size, how)

    found = compare(Layer(), leaf(1000, 32), torch.randint(1000, (2, 30_000)))
    assert found[''] == ('fused', 'message is a weighted sum')


def test_a_sparse_product_has_gradients():
    A, B = (torch.rand(4, 4).double().tril().requires_grad_() for _ in 'AB')
    got = (SparseTensor.from_dense(A) @ SparseTensor.from_dense(B)).to_dense()
    assert_close(got, A @ B)
    (ours,), (dense,) = (torch.autograd.grad(out.sum(), A) for out in (got, A @ B))
    assert_close(ours, dense.tril())


def test_pickles_name_torch_sparse_and_not_us():
    A = SparseTensor.from_dense(torch.rand(4, 3)).fill_cache_()
    A @ torch.ones(3, 2)
    saved = pickle.dumps(A)
    assert b'torch_sparse.tensor' in saved and b'pyg_dagnn' not in saved
    assert pickle.loads(saved) == A == copy.deepcopy(A)


def test_graphs_with_an_adj_t_batch_and_come_apart():
    graphs = [Data(torch.randn(n, 2), random_graph(n, 6)[0]) for n in (4, 5)]
    graphs = list(map(ToSparseTensor(), graphs))
    batch = Batch.from_data_list(graphs)
    assert_close(
        batch.adj_t.to_dense(), torch.block_diag(*(g.adj_t.to_dense() for g in graphs))
    )
    assert batch[1].adj_t == graphs[1].adj_t


@pytest.mark.parametrize('conv', [nn.GCNConv, nn.FeaStConv, nn.SAGEConv])
def test_pygs_layers_take_it_scripted_too(conv):
    layer, x, index = conv(3, 2), torch.randn(9, 3), random_graph(loops=False)[0]
    adj_t = SparseTensor.from_edge_index(index.flip(0), None, (9, 9))
    assert_close(layer(x, adj_t), layer(x, index))
    assert_close(torch.jit.script(layer)(x, adj_t), layer(x, index))


def test_what_is_lacking_is_named():
    A = SparseTensor.eye(2)
    with pytest.raises(NotImplementedError, match='max'):
        torch_sparse.matmul(A, A, 'max')
    with pytest.raises(ValueError, match='median'):
        torch_scatter.scatter(torch.ones(1), torch.zeros(1).long(), reduce='median')
    with pytest.raises(AttributeError, match='dist_neighbor_sample'):
        _ = torch.ops.pyg.dist_neighbor_sample


def test_torch_compile_steps_around_the_kernels():
    def model(x, batch):
        source, target = nn.knn_graph(x, 2, batch)
        best = torch_scatter.scatter_max(x[source], target, 0, dim_size=8)[0]
        return SparseTensor(target, None, source, None, (8, 8)) @ best

    inputs = torch.randn(8, 3), torch.arange(8) // 4
    assert_close(torch.compile(model, backend='eager')(*inputs), model(*inputs))
