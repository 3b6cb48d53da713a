"""torch's own operators as `pyg-dagnn run` has them, against torch's, on one thread."""

import random
from collections.abc import Iterator
from functools import partial

import torch
from torch_geometric.nn import SortAggregation
from torch_geometric.utils import _negative_sampling, negative_sampling

from benchmarks.harness import Row, Work, race
from pyg_dagnn import accelerate
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.acceleration.overrides import negative_sampling as sampling
from pyg_dagnn.data import load_dataset


def timed(ours: Work, plain: Work, rival: str = 'torch') -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times = race({'ours': ours, rival: plain}, 15)
    torch.set_num_threads(threads)
    for label, ms in times.items():
        yield {'contender': label, 'ms': ms, 'MiB': ''}


def dropout(_: str) -> Iterator[Row]:
    x, plain = torch.randn(19_717, 256), torch.nn.Dropout()
    return timed(partial(accelerate(torch.nn.Dropout()), x), partial(plain, x))


def spmm(compressed: bool, _: str) -> Iterator[Row]:
    index = load_dataset('Photo').edge_index
    A = torch.sparse_coo_tensor(index, torch.rand(index.size(1))).coalesce()
    A = A.to_sparse_csr() if compressed else A
    x, probe = torch.randn(2, A.size(0), 64)
    x.requires_grad_()

    def plain() -> None:
        torch.autograd.grad(torch.spmm(A, x), x, probe)

    def ours() -> None:
        token = overrides.ACTIVE.set(True)
        plain()
        overrides.ACTIVE.reset(token)

    overrides.register()
    return timed(ours, plain)


def negative_edges(_: str) -> Iterator[Row]:
    index, pygs = load_dataset('Cora').edge_index, dict(vars(_negative_sampling))

    def plain() -> None:
        vars(_negative_sampling).update(pygs)
        negative_sampling(index)

    def ours() -> None:
        sampling.register()
        negative_sampling(index)

    random.seed(0)
    return timed(ours, plain, 'PyG')


def sort_pool(_: str) -> Iterator[Row]:
    batch = torch.repeat_interleave(torch.randint(20, 750, (32,)))
    x = torch.randn(len(batch), 769, requires_grad=True)
    ours, plain = accelerate(SortAggregation(300)), SortAggregation(300)
    works = (lambda m=m: m(x, batch).sum().backward() for m in (ours, plain))
    return timed(*works, 'PyG')


WORK = {
    'Dropout on 19,717 × 256 numbers': dropout,
    'torch.spmm on Photo, COO': partial(spmm, False),
    'torch.spmm on Photo, CSR': partial(spmm, True),
    'negative_sampling on Cora': negative_edges,
    'SortAggregation of 32 graphs': sort_pool,
}
