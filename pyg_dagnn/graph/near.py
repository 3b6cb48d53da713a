"""The part of a graph that K hops need, when only some rows are wanted."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph import kernels
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import empty, tensor, view
from pyg_dagnn.jit.compiler import Array

KEPT = 4  # neighbourhoods for each matrix: enough for training, validation and test


class Near(NamedTuple):
    """The nodes within K steps of the wanted ones, nearest first."""

    nodes: Tensor
    matrix: CSR  # between them. The rows of the farthest are not needed, and empty
    reach: Array  # reach[d] nodes lie within d steps
    repeats: Tensor | None  # the place of each wanted node, if some are wanted twice


def read_index(index: Any, size: int) -> Tensor:
    """A mask or node numbers, of the right type and shape."""
    if not isinstance(index, Tensor):
        raise TypeError(
            f'index must be a tensor, got {type(index).__name__}. '
            'Convert it with torch.as_tensor(index).'
        )
    mask = index.dtype == torch.bool and index.shape == (size,)
    if not mask and (index.dim() != 1 or index.dtype not in (torch.int32, torch.int64)):
        raise ValueError(
            f'index must hold {size} booleans or a list of node numbers, got '
            f'{index.dtype} of shape {list(index.shape)}.'
        )
    return index


def select(x: Tensor, index: Any, node_dim: int) -> Tensor:
    """x[index] along `node_dim`, or all of x without an index."""
    if index is None:
        return x
    index = read_index(index, x.size(node_dim))
    return x.movedim(node_dim, 0)[index].movedim(0, node_dim)


def neighbourhood(matrix: CSR, index: Tensor, K: int) -> Near:
    """Found once for each index. They are told apart by their content."""
    known, index = matrix.derive(_no_neighbourhoods), read_index(index, matrix.shape[0])
    for other, hops, near in tuple(known):
        if (hops, other.dtype) == (K, index.dtype) and torch.equal(other, index):
            return near
    with torch.inference_mode(False):  # training could not save inference tensors
        entry = (index.clone(), K, _search(matrix, view(index), K))
    known[:] = [entry, *known[: KEPT - 1]]
    return entry[-1]


def _no_neighbourhoods(_: CSR) -> list[tuple[Tensor, int, Near]]:
    return []


def _search(matrix: CSR, index: Array, K: int) -> Near:
    size = matrix.shape[0]
    wanted = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
    for stray in wanted[(wanted < -size) | (wanted >= size)][:1]:
        raise IndexError(f'index refers to node {stray}, but there are {size} nodes.')
    wanted = wanted % size

    old = [part.numpy() for part in (matrix.rowptr, matrix.col, matrix.value)]
    nodes, place = np.empty(size, np.int64), np.full(size, -1, np.int32)
    reach, rowptr = np.empty(K + 1, np.int64), np.zeros(size + 1, np.int64)
    kernels.search(*old[:2], wanted, nodes, place, reach, rowptr)
    count = int(reach[-1])
    nodes, rowptr = nodes[:count], rowptr[: count + 1]
    col = empty(int(rowptr[-1]), dtype=torch.int32)
    value = empty(len(col), dtype=matrix.value.dtype)
    kernels.renumber(*old, nodes, place, rowptr, col.numpy(), value.numpy())
    repeats = None if reach[0] == len(wanted) else tensor(place[wanted])
    return Near(tensor(nodes), CSR(tensor(rowptr), col, value, count), reach, repeats)
