"""The compressed sparse row matrix that every operator multiplies by."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_dagnn.graph import kernels
from pyg_dagnn.internals import rows_to_offsets
from pyg_dagnn.jit.buffers import empty, view

T = TypeVar('T')

MAX_NODES = 2**31 - 1  # columns are int32; offsets into them are int64


class CSR:
    """A constant matrix, perhaps rectangular, that is valid by construction.

    Row i has `value[e]` in column `col[e]`, for e from `rowptr[i]` to
    `rowptr[i + 1]`. Columns may be unsorted, and repeated ones add up. The
    constructor trusts its arguments; the class methods check theirs.
    """

    origin: Tensor | None = None  # the torch.sparse tensor that it is a copy of
    was_dense = False  # if so, dropout on it draws the mask of the dense tensor

    def __init__(self, rowptr: Tensor, col: Tensor, value: Tensor, cols: int) -> None:
        self.rowptr, self.col, self.value = rowptr, col, value
        self.shape = (rowptr.size(0) - 1, cols)
        self._derived: dict[Any, Any] = {}

    @classmethod
    def from_entries(
        cls,
        row: Tensor,
        col: Tensor,
        value: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
        diagonal: Tensor | None = None,
    ) -> 'CSR':
        """Compress entries, whose values default to one.

        A `diagonal` takes the place of the entries with `row == col`.
        """
        check_range(row, shape[0])
        check_range(col, shape[1])
        if not row.is_cpu:
            return cls._sorted(row, col, value, shape, dtype, diagonal)
        room = row.numel() + (0 if diagonal is None else shape[0])
        rowptr = empty(shape[0] + 1, dtype=torch.int64)
        cols, values = empty(room, dtype=torch.int32), empty(room, dtype=dtype)
        weight, loop = (
            values[:0] if part is None else part.detach().to(dtype)
            for part in (value, diagonal)
        )
        tensors = (row, col, weight, loop, rowptr, cols, values)
        kernels.compress(*map(view, tensors))
        used = int(rowptr[-1])
        return cls(rowptr, cols[:used], values[:used], shape[1])

    @classmethod
    def from_rows(cls, rowptr: Tensor, col: Tensor, value: Tensor, cols: int) -> 'CSR':
        """From compressed rows, which it keeps. torch checks none of its own."""
        return cls(rowptr.long(), _checked_copy(rowptr, col, value, cols), value, cols)

    @classmethod
    def from_tensor(cls, x: Tensor, dtype: torch.dtype) -> 'CSR':
        """A copy of the non-zeros of a dense or torch.sparse matrix."""
        x = x.detach()
        if x.layout == torch.sparse_csr:  # compressed already, but torch checks nothing
            rowptr, col, value = x.crow_indices(), x.col_indices(), x.values()
            col = _checked_copy(rowptr, col, value, x.size(1))
            rowptr = _copy(rowptr, torch.int64)
        else:
            entries = x.to_sparse_coo().coalesce()
            (row, col), value = entries.indices(), entries.values()
            check_range(row, x.size(0))
            check_range(col, x.size(1))
            rowptr, col = rows_to_offsets(row, x.size(0)), _copy(col, torch.int32)
        matrix = cls(rowptr, col, _copy(value, dtype), x.size(1))
        matrix.origin = x
        return matrix

    @classmethod
    def _sorted(
        cls,
        row: Tensor,
        col: Tensor,
        value: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
        diagonal: Tensor | None = None,
    ) -> 'CSR':
        """`from_entries` in torch alone, for any device."""
        value = torch.ones_like(row, dtype=dtype) if value is None else value.detach()
        if diagonal is not None:
            keep = (row != col).nonzero().squeeze(1)
            nodes = torch.arange(shape[0], device=row.device)
            row, col = torch.cat([row[keep], nodes]), torch.cat([col[keep], nodes])
            value = torch.cat([value[keep].to(dtype), diagonal])
        row, order = row.sort(stable=True)
        rowptr = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device))
        return cls(rowptr, col[order].int(), value[order].to(dtype), shape[1])

    @property
    def structure(self) -> 'CSR':
        """The matrix with these entries that keeps what does not depend on values."""
        return self

    def row(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.rowptr.diff(), output_size=self.col.size(0))

    def t(self) -> 'CSR':
        """The transpose, which is built once."""
        return self.derive(type(self)._transpose)

    def averaged(self) -> 'CSR':
        """With each row divided by its number of entries."""
        value = self.value / self.rowptr.diff()[self.row()]
        return CSR(self.rowptr, self.col, value, self.shape[1])

    def derive(self, build: Callable[['CSR'], T]) -> T:
        """`build(self)`, computed once and kept with the matrix."""
        if build not in self._derived:
            with torch.inference_mode(False):  # a later training step may save it
                self._derived[build] = build(self)
        return self._derived[build]

    def _transpose(self) -> 'CSR':
        rows, cols = self.shape
        dtype = self.value.dtype
        if not self.col.is_cpu:
            return CSR._sorted(self.col, self.row(), self.value, (cols, rows), dtype)
        rowptr = self.rowptr.new_zeros(cols + 1)
        col = empty(self.col.size(0), dtype=torch.int32)
        value = empty(self.col.size(0), dtype=dtype)
        tensors = (self.rowptr, self.col, self.value, rowptr, col, value)
        kernels.transpose(*map(view, tensors))
        return CSR(rowptr, col, value, rows)


def _copy(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _checked_copy(rowptr: Tensor, col: Tensor, value: Tensor, cols: int) -> Tensor:
    if col.is_cpu and col.size(0) == value.size(0) and cols <= MAX_NODES:
        out = empty(col.size(0), dtype=torch.int32)
        if kernels.copy_if_valid(view(rowptr), view(col), cols, view(out)):
            return out
    check_rows(rowptr, col, value, cols)
    return _copy(col, torch.int32)


def offsets_of(index: Tensor, size: int | None = None) -> Tensor:
    """Where each number starts in a sorted index."""
    if (index[1:] < index[:-1]).any():
        raise ValueError('A batch vector, or the rows of the edges, must be sorted.')
    if size is None:
        size = int(index[-1]) + 1 if len(index) else 0
    check_range(index, size)
    return rows_to_offsets(index, size)


def check_rows(rowptr: Tensor, col: Tensor, value: Tensor, cols: int) -> None:
    check_range(col, cols)
    if (
        rowptr[0] != 0
        or (rowptr.diff() < 0).any()
        or not rowptr[-1] == len(col) == len(value)
    ):
        raise ValueError("A sparse matrix's row offsets do not match its entries.")


def check_range(index: Tensor, size: int) -> None:
    """Kernels check no bounds, so every index passes through here first."""
    if size > MAX_NODES:
        raise ValueError(f'The graph has {size:,} nodes; the limit is {MAX_NODES:,}.')
    if index.numel() == 0:
        return
    low, high = map(int, torch.aminmax(index))
    if low < 0 or high >= size:
        raise IndexError(
            f'edge_index refers to node {low if low < 0 else high}, but there are '
            f'{size} nodes. Indices must lie in [0, {size}).'
        )
