"""Reductions of the entries that there are: all of them, or along one dimension."""

from typing import Optional

import torch
from torch import Tensor

from pyg_dagnn.extras.torch_scatter import scatter

from .storage import reduce_rows
from .tensor import SparseTensor


def sum(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, 'sum')


def mean(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, 'mean')


def min(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, 'min')


def max(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, 'max')


def reduction(
    src: SparseTensor, dim: Optional[int] = None, reduce: str = 'sum'
) -> Tensor:
    value, how = src.storage.values_or_ones(), 'sum' if reduce == 'add' else reduce
    if dim is None:
        return _dense(value.flatten(), 0, how)
    dim = dimension(src, dim)
    if dim > 1:
        return _dense(value, dim - 1, how)
    size = src.sparse_size(1 - dim)
    if how != 'sum' and not src.has_value():  # as in torch-sparse, even where empty
        return torch.ones(size, device=src.device())
    if dim == 0:
        return scatter(value, src.storage.col(), 0, None, size, how)
    return reduce_rows(value, src.storage.row(), 0, size, how)


def _dense(value: Tensor, dim: int, how: str) -> Tensor:
    if how == 'sum':
        return value.sum(dim)
    if how == 'mean':
        return value.mean(dim)
    return value.amin(dim) if how == 'min' else value.amax(dim)


def dimension(src: SparseTensor, dim: int) -> int:
    if dim < -src.dim() or dim >= src.dim():
        raise IndexError(f'There is no dimension {dim} among {src.dim()}.')
    return dim % src.dim()
