"""Diagonal k, which has the entries with col - row = k."""

from typing import Optional

import torch
from torch import Tensor

from .tensor import SparseTensor, entries_at


def remove_diag(src: SparseTensor, k: int = 0) -> SparseTensor:
    row, col, _ = src.coo()
    row, col, value = entries_at(src, (col - row != k).nonzero().squeeze(1))
    return SparseTensor(row, None, col, value, src.sparse_sizes(), True, True)


def set_diag(
    src: SparseTensor, values: Optional[Tensor] = None, k: int = 0
) -> SparseTensor:
    """As in torch-sparse, a matrix without values gets none."""
    row, col, value = remove_diag(src, k).coo()
    rows, cols = src.sparse_sizes()
    first = max(-k, 0)
    new = torch.arange(first, max(min(rows, cols - k), first), device=row.device)
    # Merging keeps the order, at a third of the cost of a sort.
    before = (row - first + (col - row > k)).clamp(0, len(new))
    old_place = torch.arange(len(row), device=row.device) + before
    is_new = torch.ones(len(row) + len(new), dtype=torch.bool, device=row.device)
    new_place = is_new.index_fill_(0, old_place, 0).nonzero().squeeze(1)
    place = torch.cat([old_place, new_place])
    if value is not None:
        shape = [len(new)] + list(value.shape[1:])
        values = (
            value.new_ones(shape) if values is None else values.to(value).expand(shape)
        )
        value = _merged(value, values, place)
    row, col = _merged(row, new, place), _merged(col, new + k, place)
    return SparseTensor(row, None, col, value, (rows, cols), True, True)


def fill_diag(src: SparseTensor, fill_value: float, k: int = 0) -> SparseTensor:
    value = src.storage.value()
    return set_diag(src, None if value is None else value.new_full([], fill_value), k)


def get_diag(src: SparseTensor) -> Tensor:
    row, col, _ = src.coo()
    value, is_diagonal = src.storage.values_or_ones(), row == col
    out = value.new_zeros([min(src.sparse_sizes())] + src.sizes()[2:])
    return out.index_copy_(0, row[is_diagonal], value[is_diagonal])


def _merged(old: Tensor, new: Tensor, place: Tensor) -> Tensor:
    both = torch.cat([old, new])
    return torch.empty_like(both).index_copy_(0, place, both)
