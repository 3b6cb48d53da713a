import math

import pyg_lib
import pytest
import torch
import torch_cluster
from torch.testing import assert_close
from torch_geometric import nn

from pyg_dagnn.ops import point_blocks, points, splines
from pyg_dagnn.ops.cpu import points as on_cpu


@pytest.fixture(params=['tiles', 'tree', 'blocks', 'small blocks'])
def search(request, monkeypatch, set_threads):
    set_threads(2)
    monkeypatch.setattr(on_cpu, 'USUAL_BALL', 2)
    if request.param == 'tree':
        monkeypatch.setattr(on_cpu, 'MIN_TREE_POINTS', 1)
        monkeypatch.setattr(on_cpu, 'TREE_POINTS_PER_NEIGHBOUR', 1)
        monkeypatch.setattr(on_cpu, 'MAX_FOUND', 500)
    if 'blocks' in request.param:
        monkeypatch.setenv('PYG_DAGNN_PORTABLE', '1')
    if request.param == 'small blocks':
        monkeypatch.setattr(point_blocks, 'BLOCK', 15_000)


def clouds(*sizes, width=3, dtype=torch.float64):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return torch.rand(len(batch), width, dtype=dtype), batch


def by_definition(x, y, batch_x, batch_y, k, r=math.inf, loop=True):
    distance = (y[:, None].double() - x).norm(dim=2)
    distance[batch_y[:, None] != batch_x] = math.inf
    if not loop:
        distance.fill_diagonal_(math.inf)
    if r < math.inf:
        is_near = distance < r
        return (is_near & (is_near.cumsum(1) <= k)).nonzero().t()
    distance, order = distance.sort(stable=True)
    i, nth = (distance[:, :k] < r).nonzero().t()
    return torch.stack([i, order[i, nth]])


@pytest.mark.parametrize('k', [1, 20, 63, 64, 10**9])
@pytest.mark.parametrize('width', [1, 3, 17])
def test_nearest_points_are_those_of_the_definition(k, width, search):
    x, batch = clouds(5, 0, 64, 65, 400, 1, width=width)
    y, other = clouds(3, 2, 0, 9, 9, 1, 4, width=width)
    assert nn.knn(x, y, k, batch, other).equal(by_definition(x, y, batch, other, k))
    want = by_definition(x, x, batch, batch, k, loop=False)
    assert nn.knn_graph(x, k, batch).equal(want.flip(0))
    r = 0.3 * width**0.5
    want = by_definition(x, y, batch, other, k, r)
    assert nn.radius(x, y, torch.tensor(r), batch, other, k).equal(want)
    want = by_definition(x, x, batch, batch, k + 1, r)
    got = torch_cluster.radius_graph(x, r, batch, False, k, 'target_to_source')
    assert got.equal(want[:, want[0] != want[1]])
    ptr = torch.searchsorted(batch, torch.arange(7))
    got = torch.ops.pyg.radius(x, x, ptr, ptr, r, k, 1, True)
    assert got.equal(by_definition(x, x, batch, batch, k, r, loop=False))


CALLS = {
    'knn': lambda x, b: (x, x[::2], 3, b, b[::2]),
    'knn_graph': lambda x, b: (x, 3, b),
    'radius': lambda x, b: (x, x[::2], 0.5, b, b[::2]),
    'radius_graph': lambda x, b: (x, 0.5, b),
    'nearest': lambda x, b: (x, x.flip(1), b, b),
    'fps': lambda x, b: (x, b, 0.3),
    'grid_cluster': lambda x, b: (x, x[0] + 0.1),
    'graclus_cluster': lambda x, b: (x[:, 0].argsort(), x[:, 1].argsort()),
    'random_walk': lambda x, b: (x[:, 0].argsort(), x[:, 1].argsort(), b, 4),
    'neighbor_sampler': lambda x, b: (b, x[:, 0].argsort().cumsum(0), 2.0),
}


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning', 'ignore::FutureWarning')
@pytest.mark.parametrize('how', ['trace', 'script'])
@pytest.mark.parametrize('name', CALLS)
def test_a_recorded_call_is_right_for_other_points(name, how):
    def call(x, batch):
        return function(*CALLS[name](x, batch))

    def seeded(run):
        torch.manual_seed(1)
        return run(*other)

    function, other = getattr(torch_cluster, name), clouds(9, 30, 7)
    want = seeded(call)
    if how == 'script':
        function = torch.jit.script(function)
    else:
        call = torch.jit.trace(call, clouds(10, 12), check_trace=False)
    assert seeded(call).equal(want)


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning', 'ignore::FutureWarning')
def test_a_trace_holds_an_operator_or_is_refused():
    x, other = torch.rand(2, 20, 3)
    traced = torch.jit.trace(lambda x: pyg_lib.ops.knn(x, x, k=2), x)
    assert traced(other).equal(pyg_lib.ops.knn(other, other, k=2))
    with pytest.raises(RuntimeError, match='cannot record'):
        torch.jit.trace(lambda x: points.nearest(x, x, None, None, 2), x)


def test_points_far_from_the_origin_keep_their_order(search):
    x = 1000 + torch.randperm(200)[:, None].expand(200, 64) ** 2 / 1024
    batch = torch.zeros(200).long()
    want = by_definition(x, x, batch, batch, 2)
    assert nn.knn(x, x, 2).equal(want)


def test_equal_points_still_give_k_neighbours(search):
    index = torch_cluster.knn_graph(torch.zeros(100, 2), 3)
    assert (index[1].bincount() == 3).all() and (index[0] != index[1]).all()


@pytest.mark.parametrize('block', [2000, 1 << 23])
@pytest.mark.parametrize('kind', ['grid', 'far apart', 'one', 'rough product'])
def test_blocks_give_what_the_kernels_give(kind, block, monkeypatch):
    """On whole numbers, so that distances are exact, and many of them tie."""
    x, batch = clouds(0, 3, 300, 0, 40, 41, 1, 0, width=5, dtype=torch.float32)
    x = (x * {'grid': 3, 'one': 0}.get(kind, 200)).floor()
    if kind == 'far apart':
        x[::2] += 100_000
    if kind == 'rough product':  # as under torch.set_float32_matmul_precision('high')
        exact = point_blocks._lower_bounds
        rough = lambda b: exact(b) + 3000 * torch.randn(*b.own.shape, b.x.size(1))  # noqa: E731
        monkeypatch.setattr(point_blocks, '_lower_bounds', rough)
    ptr = torch.searchsorted(batch, torch.arange(9))

    def results():
        torch.manual_seed(0)
        with torch.autocast('cpu'):
            return [
                points.farthest(x % 1000, ptr, 0.3, True),
                points.nearest(x, x, ptr, ptr, 12, skip_self=True),
                points.within(x, x, ptr, ptr, 2.0, 7, skip_self=True),
                points.within(x, x, ptr, ptr, math.inf, 50),
            ]

    want = results()
    monkeypatch.setenv('PYG_DAGNN_PORTABLE', '1')
    monkeypatch.setattr(point_blocks, 'BLOCK', block)
    monkeypatch.setattr(on_cpu, 'kernels', None)
    assert_close(results(), want)


def test_cosine_ignores_length():
    x, y = torch.randn(2, 50, 4).double()
    want = torch.cosine_similarity(y[:, None], x, dim=2).topk(3).indices
    assert nn.knn(x, y, 3, cosine=True)[1].equal(want.flatten())


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_each_point_of_fps_is_the_farthest_left(dtype, search):
    x, batch = clouds(1, 0, 64, 700, dtype=dtype)
    chosen = nn.fps(x, batch, 0.25)
    assert batch[chosen].bincount().tolist() == [1, 0, 16, 175]
    for cloud in 2, 3:
        taken = chosen[batch[chosen] == cloud]
        distance = (x[batch == cloud, None] - x[taken]).square().sum(2).cummin(1).values
        assert distance.argmax(0)[:-1].equal(taken[1:] - (batch < cloud).sum())
    assert len({int(nn.fps(x, ratio=0.01)[0]) for _ in range(5)}) > 1


def test_voxels_keep_clouds_apart():
    pos = torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]])
    batch = torch.tensor([0, 0, 0, 1, 1])
    assert nn.voxel_grid(pos, 5.0, batch).tolist() == [0, 5, 3, 6, 7]


@pytest.mark.parametrize('degree', [1, 2, 3])
def test_splines_sum_to_one_and_keep_a_line_straight(degree):
    pseudo = torch.rand(30, 2).double()
    basis, index = splines.spline_basis(
        pseudo, torch.tensor([5, 6]), torch.ones(2), degree
    )
    assert_close(basis.sum(1), torch.ones(30).double())
    line = pseudo[:, 0] * (5 - degree) + (degree - 1) / 2
    assert_close((basis * (index % 5)).sum(1), line)
    x, weight = torch.randn(30, 2).double(), torch.randn(30, 2, 3).double()
    want = torch.einsum('es,ei,esio->eo', basis, x, weight[index])
    assert_close(splines.spline_weighting(x, weight, basis, index), want)


@pytest.mark.parametrize(
    'make',
    [
        lambda: nn.DynamicEdgeConv(nn.MLP([6, 4]), 3),
        lambda: nn.GravNetConv(3, 4, 2, 2, 3),
    ],
)
def test_layers_that_build_their_graph(make):
    layer, (x, batch) = make(), clouds(10, 12, dtype=torch.float32)
    assert_close(layer(x.requires_grad_(), batch)[:10], layer(x[:10]))


@pytest.mark.parametrize(
    'call, words',
    [
        (lambda x: nn.knn_graph(x / 0, 2), 'NaN'),
        (lambda x: nn.knn(x, x[:, :2], 2), 'coordinates'),
        (lambda x: nn.knn_graph(x, 2, torch.tensor([0, 0, 1])), 'each of the 4 points'),
        (lambda x: nn.knn(x, x, 2, torch.tensor([0, 0, 1, 1])), 'both batch_x'),
        (lambda x: torch_cluster.knn_graph(x, 2, torch.tensor([1, 0, 0, 1])), 'sorted'),
        (lambda x: torch_cluster.radius_graph(x, 1, flow='up'), 'flow'),
        (lambda x: nn.fps(x, ratio=1.5), 'ratio'),
        (
            lambda x: nn.nearest(x, x, torch.arange(4), torch.zeros(4).long()),
            'none in y',
        ),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(torch.rand(4, 3))


@pytest.mark.parametrize('k', [5, 49, 100, 300])
def test_many_neighbours_of_points_in_order(k, monkeypatch):
    """One cloud goes to the tree, between two that do not."""
    monkeypatch.setattr(on_cpu, 'MIN_TREE_POINTS', 800)
    monkeypatch.setattr(on_cpu, 'TREE_POINTS_PER_NEIGHBOUR', 1)
    x, ptr = (
        clouds(2000, width=1)[0].sort(0).values,
        torch.tensor([0, 700, 1600, 2000]),
    )
    found = points.nearest(x, x, ptr, ptr, k)[1].view(-1, k)
    for low, high in zip(ptr, ptr[1:]):
        want = (x[low:high] - x[low:high].t()).abs().topk(k, largest=False).indices
        assert found[low:high].equal(low + want)
