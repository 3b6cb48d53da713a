"""Sums and products, entry by entry. A dense operand is one row or one column."""

from typing import Optional, Union

import torch
from torch import Tensor

from .storage import is_by_column
from .tensor import SparseTensor

Operand = Union[Tensor, SparseTensor]


def add(src: SparseTensor, other: Operand) -> SparseTensor:
    if isinstance(other, Tensor):
        return add_nnz(src, _at_entries(src, other), 'coo')
    (row, col, value), (other_row, other_col, other_value) = src.coo(), other.coo()
    row, col = torch.cat([row, other_row]), torch.cat([col, other_col])
    both: Optional[Tensor] = None  # as in torch-sparse, unless both have values
    if value is not None and other_value is not None:
        both = torch.cat([value, other_value])
    total = SparseTensor(row, None, col, both, _joint_sizes(src, other))
    return SparseTensor.from_storage(total.storage.coalesce())


def mul(src: SparseTensor, other: Operand) -> SparseTensor:
    if isinstance(other, Tensor):
        return mul_nnz(src, _at_entries(src, other), 'coo')
    if not (src.storage.is_coalesced() and other.storage.is_coalesced()):
        raise ValueError('Both matrices must be coalesced.')
    (row, col, value), (other_row, other_col, other_value) = src.coo(), other.coo()
    if value is None or other_value is None:
        raise ValueError('Both matrices must have values.')
    sizes = _joint_sizes(src, other)
    key, other_key = row * sizes[1] + col, other_row * sizes[1] + other_col
    shared = torch.isin(key, other_key)
    value = value[shared] * other_value[torch.isin(other_key, key)]
    return SparseTensor(row[shared], None, col[shared], value, sizes, True, True)


def add_nnz(
    src: SparseTensor, other: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    other, value = _in_order(src, other, layout), src.storage.value()
    return src.set_value(
        other + 1 if value is None else value + other.to(value.dtype), 'coo'
    )


def mul_nnz(
    src: SparseTensor, other: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    other, value = _in_order(src, other, layout), src.storage.value()
    return src.set_value(
        other if value is None else value * other.to(value.dtype), 'coo'
    )


def add_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return _overwritten(src, add_nnz(src, _at_entries(src, other), 'coo'))


def mul_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return _overwritten(src, mul_nnz(src, _at_entries(src, other), 'coo'))


def add_nnz_(
    src: SparseTensor, other: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    return _overwritten(src, add_nnz(src, other, layout))


def mul_nnz_(
    src: SparseTensor, other: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    return _overwritten(src, mul_nnz(src, other, layout))


def _overwritten(src: SparseTensor, result: SparseTensor) -> SparseTensor:
    """Whoever shares the values sees the new ones, unless autograd needs the old."""
    old, new = src.storage.value(), result.storage.values_or_ones()
    return src.set_value_(
        new if old is None or new.requires_grad else old.copy_(new), 'coo'
    )


def _in_order(src: SparseTensor, values: Tensor, layout: Optional[str]) -> Tensor:
    is_each = values.dim() > 0 and len(values) == src.nnz()
    return values[src.storage.csc2csr()] if is_by_column(layout) and is_each else values


def _at_entries(src: SparseTensor, other: Tensor) -> Tensor:
    rows, cols = src.sparse_sizes()
    if other.dim() > 1 and other.size(0) == rows and other.size(1) == 1:
        return other.squeeze(1).index_select(0, src.storage.row())
    if other.dim() > 1 and other.size(0) == 1 and other.size(1) == cols:
        return other.squeeze(0).index_select(0, src.storage.col())
    raise ValueError(
        f'A dense operand must be [{rows}, 1] or [1, {cols}], got {other.shape}.'
    )


def _joint_sizes(a: SparseTensor, b: SparseTensor) -> tuple[int, int]:
    return max(a.size(0), b.size(0)), max(a.size(1), b.size(1))
