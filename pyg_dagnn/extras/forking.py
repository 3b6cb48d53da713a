"""Loads the sampler's kernels before workers fork, or each would at each epoch."""

import functools
from collections.abc import Callable

import torch
from torch_geometric.loader import LinkLoader, NodeLoader

from pyg_dagnn import internals


def load_kernels_first() -> None:
    for cls in NodeLoader, LinkLoader:
        pygs = getattr(cls, internals.ITERATOR)
        setattr(cls, internals.ITERATOR, _with_kernels(pygs))


def _with_kernels(pygs: Callable[[NodeLoader], object]) -> Callable[..., object]:
    @functools.wraps(pygs)
    def iterate(loader: NodeLoader) -> object:
        if loader.num_workers:
            _sample_once()
        return pygs(loader)

    return iterate


@functools.cache
def _sample_once() -> None:
    """It takes all neighbours, and so draws no random number."""
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    rowptr = torch.arange(2, device='cpu')
    Subgraph({'': Relation(rowptr, rowptr[:1])}, {'': rowptr[:1]}).grow({'': [-1]})
