"""The extras away from the CPU. `meta` holds no numbers, so any read there fails."""

import gc

import pytest
import torch
import torch_scatter
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_cluster import operators
from torch_sparse import SparseTensor

from pyg_dagnn.graph import host
from pyg_dagnn.graph.sampling import Relation, Subgraph
from pyg_dagnn.ops import points
from tests.device import META, Device
from tests.oracle import random_graph

SEARCHES = {
    'knn': lambda x, ptr: points.nearest(x, x, ptr, ptr, 5, skip_self=True),
    'cosine': lambda x, ptr: points.nearest(x.exp(), x[:9], None, None, 2, cosine=True),
    'radius': lambda x, ptr: points.within(x, x, ptr, ptr, 1.5, 7),
    'nearest': lambda x, ptr: points.closest(x + 0.25, x, ptr, ptr),
    'fps': lambda x, ptr: points.farthest(x, ptr, 0.5, False),
    'grid': lambda x, ptr: points.voxels(x, x[0] + 2),
}


@pytest.mark.parametrize('name', SEARCHES)
def test_points_stay_on_their_device(name):
    x, ptr = torch.rand(200, 3), torch.tensor([0, 0, 70, 200])
    x = x if name == 'cosine' else (4 * x).floor()
    with Device() as device:
        found = SEARCHES[name](x.to(META), ptr.to(META))
    assert max(device.copied, default=0) <= len(ptr)
    assert found.held.equal(SEARCHES[name](x, ptr))


def walk(edge_index, start):
    rows = operators.compress(*edge_index, start, None, True)
    return operators.random_walk(*rows, start, 1, 1.0, 1.0)[0][:, 1].cpu()


def sample(edge_index, start):
    relation = Relation(edge_index[0], edge_index[1, :-1], weight=edge_index[0, 1:])
    return Subgraph({'': relation}, {'': start}).grow({'': [1]}).nodes()[1:]


@pytest.mark.parametrize('step', [walk, sample])
def test_a_graph_is_copied_once_and_again_after_an_edit(step):
    ring = torch.stack([torch.arange(99), torch.arange(1, 100) % 98])
    with Device() as device:
        edge_index, start = ring.to(META), torch.tensor([3]).to(META)
        assert step(edge_index, start).tolist() == [4]
        device.copied.clear()
        assert step(edge_index, start).tolist() == [4]
        assert max(device.copied, default=0) < 9
        edge_index.held[1, 3] = 7
        assert step(edge_index, start).tolist() == [7]
    del edge_index, start
    gc.collect()
    assert not host._KEPT


def on_meta(*shape):
    return torch.empty(shape, device=META, requires_grad=True)


@pytest.mark.parametrize(
    'name', [n for n in torch_scatter.__all__ if n.startswith(('sc', 'se', 'ga'))]
)
def test_given_its_size_a_reduction_reads_nothing(name):
    src, index = on_meta(6, 3), torch.empty(6, dtype=torch.int64, device=META)
    options = {'dim': 0, 'dim_size': 4}
    if name == 'gather_csr':
        src, options = on_meta(5, 3), {'out': torch.empty(9, 3, device=META)}
    elif name.startswith(('segment', 'gather')):
        options = {'dim_size': 4} if name[0] == 's' and 'coo' in name else {}
    out = getattr(torch_scatter, name)(src, index, **options)
    (out[0] if type(out) is tuple else out).sum().backward()
    assert src.grad.shape == src.shape


@pytest.mark.parametrize('indptr', [[0, 4, 2], [0, 2, 9], [-1, 2]])
def test_a_device_itself_refuses_bad_offsets(indptr):
    with Device(), pytest.raises(RuntimeError, match='out of bounds'):
        torch_scatter.segment_csr(torch.ones(5).to(META), torch.tensor(indptr).to(META))


@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('how', ['sum', 'mean', 'min', 'max'])
def test_a_product_reads_nothing(how, weighted):
    row, col = torch.empty(2, 30, dtype=torch.int64, device=META)
    value, x = on_meta(30) if weighted else None, on_meta(9, 3)
    A = SparseTensor(row, None, col, value, (10, 9), is_sorted=True, trust_data=True)
    with torch.profiler.profile() as profile:
        out = A.matmul(x, how)
        out.sum().backward()
    assert out.shape == (10, 3) and x.grad.shape == x.shape
    called = {event.name for event in profile.events()}
    assert ('aten::embedding_bag' in called) == (how in ('sum', 'mean'))


@pytest.mark.parametrize('how', ['sum', 'mean'])
def test_a_devices_product_is_the_cpus(how):
    from torch_sparse import bags  # which the real package lacks

    index, value = random_graph(9, 30)
    A = SparseTensor.from_edge_index(index, value, (10, 9))
    x = torch.randn(2, 11, 3, dtype=torch.float64, requires_grad=True)

    def product(value, x):
        return bags.product(A.storage, value, x, how == 'mean')

    assert_close(product(A.storage.value(), x), A.matmul(x, how))
    assert_close(product(None, x), A.set_value(None).matmul(x, how))
    inputs = A.storage.value().clone().requires_grad_(), x
    assert gradcheck(product, inputs) and gradgradcheck(product, inputs, fast_mode=True)
