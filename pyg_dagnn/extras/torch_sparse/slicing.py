"""Parts of a matrix, and its entries in other places."""

from types import EllipsisType
from typing import Optional

import numpy as np
import torch
from torch import Tensor

from .reduce import dimension
from .storage import SparseStorage, checked_size, ind2ptr, is_by_column
from .tensor import SparseTensor, entries_at

Index = int | slice | list[int] | np.ndarray | Tensor | EllipsisType


def t(src: SparseTensor) -> SparseTensor:
    col, row, value = entries_at(src, src.storage.csr2csc())
    return SparseTensor(row, None, col, value, (src.size(1), src.size(0)), True, True)


def index_select(src: SparseTensor, dim: int, idx: Tensor) -> SparseTensor:
    dim = dimension(src, dim)
    if dim > 1:
        return src.set_value(
            src.storage.values_or_ones().index_select(dim - 1, idx), 'coo'
        )
    checked_size(idx, src.size(dim), 'idx')
    idx = idx.to(src.device(), torch.int64)
    ptr = src.storage.rowptr() if dim == 0 else src.storage.colptr()
    count = ptr[idx + 1] - ptr[idx]
    new = torch.repeat_interleave(count)
    shift = ptr[idx] - ind2ptr(new, len(idx))[:-1]
    place = torch.arange(len(new), device=idx.device) + shift[new]
    if dim == 0:
        _, col, value = entries_at(src, place)
        return SparseTensor(new, None, col, value, (len(idx), src.size(1)), True, True)
    row, _, value = entries_at(src, src.storage.csr2csc()[place])
    return SparseTensor(row, None, new, value, (src.size(0), len(idx)), False, True)


def masked_select(src: SparseTensor, dim: int, mask: Tensor) -> SparseTensor:
    if list(mask.shape) != [src.size(dim)]:
        raise IndexError(
            f'The mask must have {src.size(dim)} places, got {mask.shape}.'
        )
    return index_select(src, dim, mask.nonzero().squeeze(1))


def narrow(src: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    start = start + src.size(dim) if start < 0 else start
    return index_select(
        src, dim, torch.arange(start, start + length, device=src.device())
    )


def select(src: SparseTensor, dim: int, idx: int) -> SparseTensor:
    return narrow(src, dim, idx, 1)


def permute(src: SparseTensor, perm: Tensor) -> SparseTensor:
    return index_select(index_select(src, 0, perm), 1, perm)


def index_select_nnz(
    src: SparseTensor, idx: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    row, col, value = entries_at(
        src, src.storage.csr2csc()[idx] if is_by_column(layout) else idx
    )
    return SparseTensor(row, None, col, value, src.sparse_sizes(), False, True)


def masked_select_nnz(
    src: SparseTensor, mask: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    return index_select_nnz(src, mask, layout)


def __narrow_diag__(
    src: SparseTensor, start: tuple[int, int], length: tuple[int, int]
) -> SparseTensor:
    return narrow(narrow(src, 0, start[0], length[0]), 1, start[1], length[1])


def __getitem__(src: SparseTensor, index: Index | tuple[Index, ...]) -> SparseTensor:
    """Each dimension is indexed by itself, and none is dropped."""
    parts = list(index) if isinstance(index, tuple) else [index]
    dim = 0
    for n, part in enumerate(parts):
        if part is Ellipsis:
            dim = src.dim() - (len(parts) - n - 1)
            continue
        if not (isinstance(part, slice) and part == slice(None)):
            places = torch.arange(src.size(dim), device=src.device())[part]
            src = index_select(src, dim, places.reshape(-1))
        dim += 1
    return src


def sparse_resize(src: SparseTensor, sparse_sizes: tuple[int, int]) -> SparseTensor:
    return SparseTensor.from_storage(src.storage.sparse_resize(sparse_sizes))


def sparse_reshape(src: SparseTensor, num_rows: int, num_cols: int) -> SparseTensor:
    row, col, value = src.coo()
    like = torch.empty(src.sparse_sizes(), device='meta').view(num_rows, num_cols)
    rows, cols = like.shape
    place = row * src.size(1) + col
    return SparseTensor(
        place // cols, None, place % cols, value, (rows, cols), True, True
    )


def coalesce(src: SparseTensor, reduce: str = 'sum') -> SparseTensor:
    return SparseTensor.from_storage(src.storage.coalesce(reduce))


def to_symmetric(src: SparseTensor, reduce: str = 'sum') -> SparseTensor:
    (row, col, value), size = src.coo(), max(src.sparse_sizes())
    row, col = torch.cat([row, col]), torch.cat([col, row])
    value = None if value is None else torch.cat([value, value])
    both = SparseStorage(row, None, col, value, (size, size), trust_data=True)
    return SparseTensor.from_storage(both.coalesce(reduce))
