"""Calls of the four packages on seeded input. It never imports pyg_dagnn.

Run as a script where the real packages are, it saves their answers.
"""

import functools
import importlib
import inspect
import itertools
import operator
import pkgutil
import sys

import numpy as np
import pyg_lib
import torch
import torch_cluster
import torch_scatter
import torch_sparse
from torch_geometric import loader
from torch_geometric.data import Data, HeteroData
from torch_sparse import SparseTensor

CASES = {}


def case(**grid):
    def register(function):
        for values in itertools.product(*grid.values()):
            name = '-'.join(map(str, (function.__name__, *values)))
            CASES[name] = functools.partial(function, **dict(zip(grid, values)))

    return register


def answer(name):
    global random
    random = np.random.default_rng(0)
    return plain(CASES[name]())


def plain(x):
    if isinstance(x, SparseTensor):
        return plain([*x.coo(), x.sizes()])
    if isinstance(x, (Data, HeteroData)):
        return plain(x.to_dict())
    if isinstance(x, dict):
        return {str(key): plain(value) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return [plain(value) for value in x]
    return x.detach().to_dense() if isinstance(x, torch.Tensor) else x


def floats(*shape):
    return torch.tensor(random.normal(size=shape))


def ints(high, *shape):
    return torch.tensor(random.integers(high, size=shape))


def with_gradients(out, *leaves):
    first = out[0] if isinstance(out, tuple) else out
    first = first.storage.value() if isinstance(first, SparseTensor) else first
    if not first.requires_grad or first.numel() == 0:
        return out
    return out, torch.autograd.grad(first, leaves, floats(*first.shape))


def as_set(pairs):
    return pairs.unique(dim=1) if pairs.numel() else pairs


# torch_scatter

SHAPES = {  # of src and of index, and the dimension
    'flat': ((20,), (20,), 0),
    'rows': ((20, 9), (20,), 0),
    'middle': ((2, 20, 3), (20,), -2),
    'last': ((3, 20), (20,), -1),
    'each': ((20, 3), (20, 3), 0),
    'batched': ((2, 20, 3), (2, 20), 1),
}
REDUCTIONS = ['sum', 'add', 'mean', 'min', 'max']


@case(
    how=[*REDUCTIONS, 'mul'],
    shape=SHAPES,
    size=[None, 9],
    kind=['float', 'ties', 'int'],
)
def scatter(how, shape, size, kind):
    shape, index_shape, dim = SHAPES[shape]
    src, index = floats(*shape), ints(7, *index_shape)
    src = src if kind == 'float' else ints(4, *shape) * 2 - 3
    src = src if kind == 'int' else src.double().requires_grad_()
    out = getattr(torch_scatter, f'scatter_{how}')(src, index, dim, None, size)
    return with_gradients(out, src), torch_scatter.scatter(
        src, index, dim, None, size, how
    )


@case(how=[*REDUCTIONS, 'mul', 'std'], shape=SHAPES)
def scatter_into(how, shape):
    shape, index_shape, dim = SHAPES[shape]
    src, index, size = floats(*shape), ints(7, *index_shape), list(shape)
    size[dim] = 9
    out = floats(*size).abs()
    return getattr(torch_scatter, f'scatter_{how}')(src, index, dim, out), out


@case(how=REDUCTIONS, size=[None, 3])
def scatter_nothing(how, size):
    return getattr(torch_scatter, f'scatter_{how}')(
        floats(0, 2), ints(1, 0), 0, None, size
    )


@case(how=['min', 'max'])
def scatter_infinities(how):
    src = torch.tensor([-np.inf, np.inf, np.nan, 1, np.nan])
    return getattr(torch_scatter, f'scatter_{how}')(src, torch.tensor([0, 1, 2, 2, 3]))


@case(how=['std', 'logsumexp', 'softmax', 'log_softmax'], shape=SHAPES)
def composite(how, shape):
    shape, index_shape, dim = SHAPES[shape]
    src, index = floats(*shape).requires_grad_(), ints(2, *index_shape) * 2
    return with_gradients(
        getattr(torch_scatter, f'scatter_{how}')(src, index, dim), src
    )


@case()
def biased_std():
    return torch_scatter.scatter_std(floats(20), ints(15, 20), unbiased=False)


def segments(shape, form):
    shape, index_shape, _ = SHAPES[shape]
    if form == 'coo':
        return floats(*shape), ints(7, *index_shape).sort().values
    return floats(*shape), ints(21, *index_shape[:-1], 12).sort().values


@case(
    how=REDUCTIONS, form=['coo', 'csr'], shape=['flat', 'rows', 'batched'], whole=[0, 1]
)
def segment(how, form, shape, whole):
    src, index = segments(shape, form)
    src = (3 * src).long() if whole else src.requires_grad_()
    if form == 'csr':  # the real gradient is not defined outside the ranges
        index[..., 0], index[..., -1] = 0, 20
    out = getattr(torch_scatter, f'segment_{how}_{form}')(src, index)
    same = getattr(torch_scatter, f'segment_{form}')(src, index, reduce=how)
    return with_gradients(out, src), same


@case(how=REDUCTIONS, form=['coo', 'csr'])
def segment_into(how, form):
    (src, index), out = segments('rows', form), floats(11, 9)
    return getattr(torch_scatter, f'segment_{form}')(src, index, out, reduce=how), out


@case(form=['coo', 'csr'], shape=['flat', 'rows', 'batched'])
def gather(form, shape):
    like, index = segments(shape, form)
    if form == 'csr':
        index[..., 0], index[..., -1] = 0, 20
    src = floats(*index.shape[:-1], 11, *like.shape[index.dim() :]).requires_grad_()
    return with_gradients(getattr(torch_scatter, f'gather_{form}')(src, index), src)


# torch_sparse


def matrix(rows=6, cols=6, kind='float'):
    index = (
        (ints(3, rows, cols) == 0).nonzero().t() if kind != 'empty' else ints(1, 2, 0)
    )
    index = index[:, random.permutation(index.size(1))]
    value = floats(index.size(1), *[2] * (kind == 'wide'))
    return SparseTensor.from_edge_index(
        index, None if kind == 'none' else value, (rows, cols)
    )


def each(A):
    return floats(A.nnz(), *A.sizes()[2:])


METHODS = {
    'forms': lambda A: (A.coo(), A.csr(), A.csc(), A.t(), A.to_dense(), A.numel()),
    'sizes': lambda A: (
        A.sizes(),
        A.sparse_sizes(),
        A.dim(),
        A.nnz(),
        A.is_quadratic(),
    ),
    'density': lambda A: (
        A.density(),
        A.sparsity(),
        A.avg_row_length(),
        A.avg_col_length(),
    ),
    'caches': lambda A: [
        getattr(A.storage, name)()
        for name in 'rowptr rowcount colptr colcount csr2csc csc2csr'.split()
    ],
    'types': lambda A: (
        A.float(),
        A.long(),
        A.to(torch.float32),
        A.type_as(ints(1, 1)),
    ),
    'copies': lambda A: (A.copy(), A.clone(), A.detach(), A.cpu(), A.clone() == A),
    'values': lambda A: (
        A.set_value(each(A), 'csc'),
        A.fill_value(2.0),
        A.set_value(None),
    ),
    'diag': lambda A: [
        (
            A.remove_diag(k),
            A.set_diag(torch.ones_like(A.to_dense().diagonal(k).movedim(-1, 0)), k),
        )
        for k in (-2, 0, 1)
    ],
    'get_diag': lambda A: (A.get_diag(), A.set_diag(floats(5, *A.sizes()[2:]))),
    'narrow': lambda A: (A.narrow(0, 1, 3), A.narrow(1, -3, 2), A.select(0, 2)),
    'index': lambda A: [A.index_select(d, torch.tensor([4, 0, 4])) for d in (0, 1)],
    'mask': lambda A: [A.masked_select(d, ints(2, A.size(d)) > 0) for d in (0, 1)],
    'mask_nnz': lambda A: A.masked_select_nnz(ints(2, A.nnz()) > 0, 'csc'),
    'index_nnz': lambda A: A.index_select_nnz(torch.arange(0, A.nnz(), 2), 'coo'),
    'getitem': lambda A: (A[1], A[1:4, :3], A[[2, 0]], A[:, torch.tensor([3, 1])]),
    'permute': lambda A: A[:5].permute(torch.tensor([3, 1, 0, 4, 2])),
    'resize': lambda A: (A.sparse_resize((8, 9)), A.sparse_reshape(-1, 7)),
    'symmetric': lambda A: [A.to_symmetric(how) for how in ('sum', 'mean', 'max')],
    'is_symmetric': lambda A: (A.is_symmetric(), A.to_symmetric().is_symmetric()),
    'reduce': lambda A: [
        getattr(A, how)(dim) for how in ('sum', 'mean', 'min', 'max') for dim in (0, 1)
    ],
    'cat': lambda A: [torch_sparse.cat([A, A[1:, 1:]], dim) for dim in (0, 1, (0, 1))],
    'add': lambda A: A + A.t(),
    'by_entry': lambda A: (A.add_nnz(each(A), 'coo'), A.mul_nnz(each(A), 'coo')),
    'in_place': lambda A: (A.add_nnz_(each(A), 'coo').mul_nnz_(each(A), 'coo'), A),
}


@case(name=METHODS, kind=['float', 'none', 'wide', 'empty'])
def method(name, kind):
    return METHODS[name](matrix(7, 5, kind))


@case(
    name=['add', 'mul', 'iadd', 'imul'], kind=['float', 'none'], shape=[(7, 1), (1, 5)]
)
def with_dense(name, kind, shape):
    A, x = matrix(7, 5, kind), floats(*shape)
    return x * A, x + A, getattr(operator, name)(A, x)


@case(kind=['float', 'none', 'empty'], k=[-2, 0, 1])
def fill_diag(kind, k):
    return matrix(7, 5, kind).fill_diag(3.0, k)


@case()
def whole_matrix():
    A, B = matrix(), matrix()
    widths = A.bandwidth(), A.avg_bandwidth(), A.bandwidth_proportion(2)
    return A.sum(), A.mean(), A.min(), A.max(), A * B, widths, repr(A[:2].float())


@case()
def repeated_entries():
    A = SparseTensor.from_edge_index(ints(4, 2, 40), torch.ones(40).double())
    products = A @ floats(4, 2), A.sum(0), A.set_value(None).coalesce()
    return A, A.to_dense(), A.get_diag(), A.set_diag(), A.is_coalesced(), products


@case()
def conversions():
    A = matrix(7, 5)
    coo, csr = A.to_torch_sparse_coo_tensor(), A.to_torch_sparse_csr_tensor()
    back = [
        SparseTensor.from_dense(A.to_dense()),
        SparseTensor.from_torch_sparse_coo_tensor(coo),
        SparseTensor.from_torch_sparse_csr_tensor(csr, has_value=False),
        *(SparseTensor.from_scipy(A.to_scipy(form)) for form in ('coo', 'csr', 'csc')),
    ]
    return coo, csr, A.to_torch_sparse_csc_tensor(), back, SparseTensor.eye(3, 4)


@case(how=REDUCTIONS, kind=['float', 'none'], batch=[(), (2,)])
def product(how, kind, batch):
    A, x = matrix(7, 5, kind), floats(*batch, 5, 3).requires_grad_()
    leaves = [x] if kind == 'none' else [x, A.requires_grad_().storage.value()]
    return with_gradients(torch_sparse.matmul(A, x, how), *leaves)


@case(left=['float', 'none'], right=['float', 'none'])
def sparse_product(left, right):
    return matrix(7, 5, left).float() @ matrix(5, 6, right).float()


@case(count=[0, 30], how=['add', 'mean', 'min', 'max'])
def coalesce(count, how):
    index, value = ints(4, 2, count), floats(count, 2).requires_grad_()
    out = torch_sparse.coalesce(index, value, 4, 5, how)
    return with_gradients(out[::-1], value), torch_sparse.coalesce(index, None, 4, 5)


@case()
def functions():
    A, B = (torch_sparse.coalesce(ints(4, 2, 12), floats(12), 4, 4) for _ in 'AB')
    return (
        torch_sparse.transpose(*A, 4, 4),
        torch_sparse.spadd(*A, *B, 4, 4),
        torch_sparse.spspmm(*A, *B, 4, 4, 4),
        torch_sparse.spmm(ints(4, 2, 30), floats(30), 4, 4, floats(4, 3)),
        torch_sparse.from_scipy(torch_sparse.to_scipy(*A, 4, 4)),
        torch_sparse.from_torch_sparse(
            torch_sparse.to_torch_sparse(*A, 4, 4).coalesce()
        ),
        torch_sparse.eye(3),
    )


@case()
def parts():
    A, nodes = matrix(9, 9), torch.tensor([1, 4, 5, 8])
    return (
        A.sample_adj(nodes.flip(0), -1),
        A.saint_subgraph(nodes),
        A.reverse_cuthill_mckee(),
    )


# torch_cluster, and splines


def clouds(sizes, width):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return floats(len(batch), width), batch


SIZES = [(150,), (3, 0, 70, 200, 1)]


@case(sizes=SIZES, width=[1, 3, 20], k=[1, 7, 70], loop=[False, True])
def knn(sizes, width, k, loop):
    (x, batch), (y, other) = clouds(sizes, width), clouds([4] * len(sizes), width)
    graph = torch_cluster.knn_graph(x, k, batch, loop)
    return graph, torch_cluster.knn(x, y, k, batch, other)


@case(sizes=SIZES, r=[0.0, 0.8, 2.0], flow=['source_to_target', 'target_to_source'])
def radius(sizes, r, flow):
    (x, batch), (y, other) = clouds(sizes, 3), clouds([4] * len(sizes), 3)
    x = (2 * x).round() / 2  # some lie on the boundary, and on each other
    graph = torch_cluster.radius_graph(x, r, batch, max_num_neighbors=500, flow=flow)
    return as_set(graph), as_set(torch_cluster.radius(x, y, r, batch, other, 500))


@case(sizes=[(150,), (3, 70, 200, 1)], ratio=[0.07, 0.3, 1.0])
def fps(sizes, ratio):
    x, batch = clouds(sizes, 3)
    return torch_cluster.fps(x, batch, ratio, random_start=False)


@case()
def nearest():
    (x, batch), (y, other) = clouds((30, 70), 3), clouds((4, 9), 3)
    return torch_cluster.nearest(x, y, batch, other), torch_cluster.nearest(x, y)


@case(bounds=[0, 1, 2])
def grid(bounds):
    limits = [-torch.ones(3).double(), 4 * torch.ones(3).double()][:bounds]
    return torch_cluster.grid_cluster(floats(50, 3), floats(3).abs() + 0.3, *limits)


@case()
def walks_without_a_choice():
    row, col, start = torch.tensor([[2, 0, 1], [3, 1, 2], [0, 2, 3]])
    return torch_cluster.random_walk(
        row, col, start, 4, 2, 0.5, return_edge_indices=True
    )


@case(degree=[1, 2, 3], width=[1, 3])
def splines(degree, width):
    if hasattr(pyg_lib.ops, 'spline_basis'):
        home = pyg_lib.ops
    else:  # before pyg-lib 0.6
        import torch_spline_conv as home
    pseudo = floats(20, width).sigmoid().requires_grad_()
    size = torch.tensor([5, 4, 6])[:width]
    is_open = torch.tensor([1, 0, 1], dtype=torch.uint8)[:width]
    basis = home.spline_basis(pseudo, size, is_open, degree)
    x, weight = floats(20, 2).requires_grad_(), floats(120, 2, 3).requires_grad_()
    out = home.spline_weighting(x, weight, *basis)
    return basis, with_gradients(out, pseudo, x, weight)


# Loaders, with so many neighbours allowed that nothing is left to chance


def graph(hetero):
    def edges(sources, targets):
        index = torch.stack([ints(sources, 60), ints(targets, 60)])
        index = index[:, index[1].argsort(stable=True)]
        return {'edge_index': index, 'stamp': torch.tensor(random.permutation(60))}

    def nodes(count):
        return {'x': floats(count, 2), 'time': torch.tensor(random.permutation(count))}

    if not hetero:
        return Data(**nodes(30), **edges(30, 30))
    data = HeteroData(a=nodes(30), b=nodes(20), lonely=nodes(2))
    for source, target in 'ab', 'ba', 'aa':
        sizes = data[source].num_nodes, data[target].num_nodes
        data[source, 'to', target].update(edges(*sizes))
    return data


OPTIONS = {
    'plain': {'is_sorted': True},
    'disjoint': {'is_sorted': True, 'disjoint': True},
    'bidirectional': {'is_sorted': True, 'subgraph_type': 'bidirectional'},
    'node_time': {'time_attr': 'time'},
    'edge_time': {'time_attr': 'stamp', 'input_time': torch.tensor([10, 30, 50, 60])},
    'last': {'time_attr': 'time', 'temporal_strategy': 'last', 'num_neighbors': [2, 1]},
}


@case(option=OPTIONS, hetero=[False, True])
def neighbor_loader(option, hetero):
    seeds = torch.tensor([7, 3, 20, 11])
    options = {'num_neighbors': [-1, 100, -1], 'batch_size': 3} | OPTIONS[option]
    nodes = ('a', seeds) if hetero else seeds
    return list(loader.NeighborLoader(graph(hetero), input_nodes=nodes, **options))


@case()
def induced():
    options = {'subgraph_type': 'induced', 'is_sorted': True, 'batch_size': 8}
    return list(loader.NeighborLoader(graph(False), [-1, -1], **options))


@case(hetero=[False, True], disjoint=[False, True])
def link_loader(hetero, disjoint):
    pairs = ints(20, 2, 5)
    pairs = (('a', 'to', 'b'), pairs) if hetero else pairs
    options = {'batch_size': 3, 'is_sorted': True, 'disjoint': disjoint}
    return list(loader.LinkNeighborLoader(graph(hetero), [-1, -1], pairs, **options))


@case()
def older_loaders():
    data = graph(False).coalesce()
    shadow = loader.ShaDowKHopSampler(data, 2, 100, batch_size=8)
    return list(loader.NeighborSampler(data.edge_index, [-1, -1], batch_size=8)), list(
        shadow
    )


@case(csc=[False, True])
def samplers(csc):
    (rowptr, col, _), seed = matrix(9, 9).csr(), torch.tensor([4, 1])
    kind, sampler = ('a', 'to', 'b'), pyg_lib.sampler
    graph = {kind: rowptr}, {kind: col}, {'b' if csc else 'a': seed}, {kind: [-1]}
    return (
        sampler.neighbor_sample(rowptr, col, seed, [-1, -1], csc=csc),
        sampler.hetero_neighbor_sample(*graph, csc=csc),
        sampler.subgraph(rowptr, col, seed),
    )


# Inputs at the edge of what the real packages take


@case(how=['min', 'max'], fill=[torch.inf, torch.nan])
def no_winner(how, fill):
    x = torch.tensor([fill, fill, 1.0]) * (1 if how == 'min' else -1)
    row, col = torch.tensor([[0, 0, 2], [0, 1, 2]])
    A, ptr = SparseTensor(row, None, col), torch.tensor([0, 2, 2, 3])
    return (
        torch_sparse.matmul(A, x[:, None], how),
        torch_scatter.segment_csr(x, ptr, None, how),
        torch_scatter.segment_coo(x, row, None, None, how),
        torch_sparse.coalesce(torch.stack([row, row]), x, 3, 3, how),
        [getattr(A.set_value(x, 'coo'), how)(dim) for dim in (0, 1)],
    )


@case()
def storage_of_a_matrix():
    A = matrix()
    storage = A.storage
    A.set_value_(floats(A.nnz()), 'coo')
    first = storage.value()
    A.fill_value_(2.0)
    others = storage.sparse_resize((20, 30)), storage.sparse_reshape(1, -1)
    others += (torch_sparse.SparseStorage.empty(),)
    return first, storage.value(), [*map(SparseTensor.from_storage, others)]


@case()
def loose_shapes():
    index, x = torch.tensor([[0, 1, 1], [1, 0, 1]]), floats(4, 2)
    return (
        SparseTensor(index[0], None, index[1]) @ x,
        torch_sparse.spmm(index, floats(3, 3), 2, 4, x),
        torch_sparse.spmm(index, floats(3, 3), 2, 4, floats(3, 4, 2)),
        torch_scatter.segment_csr(x[:0], index[0, :0]),
    )


@case()
def an_edit_after_a_maximum():
    x = floats(9, 2).requires_grad_()
    src = x * 1
    out = torch_scatter.scatter_max(src, ints(3, 9), 0)
    src.zero_()
    return with_gradients(out, x)


@case()
def sample_with_an_empty_row():
    torch.manual_seed(0)
    return SparseTensor(torch.tensor([0, 0, 2]), None, torch.arange(3)).sample(4)


@case(name='spmm_sum spmm_add spmm_mean spmm_min spmm_max'.split())
def products_by_name(name):
    A = matrix()
    return getattr(sys.modules['torch_sparse.matmul'], name)(A, floats(A.size(1), 2))


@case()
def dense_operators():
    ops, x, ptr = pyg_lib.ops, floats(8, 3).float(), torch.tensor([0, 5, 5, 8])
    weight, bias = floats(3, 3, 2).float(), floats(3, 2).float()
    pairs = x, x + 5, ints(8, 6), ints(8, 6)
    return (
        ops.segment_matmul(x, ptr, weight, bias),
        ops.grouped_matmul([x, x[:2]], [*weight[:2]], [*bias[:2]]),
        [getattr(ops, f'sampled_{n}')(*pairs) for n in ('add', 'sub', 'mul', 'div')],
        ops.index_sort(ints(4, 9)),
        ops.softmax_csr(x, ptr),
    )


PACKAGES = ('pyg_lib', 'torch_scatter', 'torch_sparse', 'torch_cluster')
# What a loop or a test of the build has left in a real module.
LEFTOVERS = {'cuda_spec', 'is_cuda', 'is_not_hip', 'library', 'tmp', *PACKAGES}


def public_names():
    """By module, the names that it has neither from Python nor from torch."""
    found = {}
    for package in map(sys.modules.get, PACKAGES):
        below = pkgutil.walk_packages(package.__path__, f'{package.__name__}.')
        for name in package.__name__, *(each.name for each in below):
            if not name.endswith('_cpu'):  # the compiled libraries do not import
                names = vars(importlib.import_module(name)).items()
                found[name] = [n for n, x in names if is_own(n, x)]
    for cls in SparseTensor, torch_sparse.SparseStorage:
        found[f'torch_sparse:{cls.__name__}'] = [n for n in vars(cls) if n[0] != '_']
    return found


def is_own(name, value):
    home = getattr(value, '__module__', PACKAGES[0])
    home = value.__name__ if inspect.ismodule(value) else home
    return name[0] != '_' and name not in LEFTOVERS and home.startswith(PACKAGES)


if __name__ == '__main__':
    answers = {}
    for name in CASES:
        try:
            answers[name] = answer(name)
        except Exception as error:
            answers[name] = error
    stars = {name: sys.modules[name].__all__ for name in PACKAGES}
    saved = {'answers': answers, 'names': public_names(), 'stars': stars}
    torch.save(saved | {'pickle': matrix().fill_cache_()}, sys.argv[1])
