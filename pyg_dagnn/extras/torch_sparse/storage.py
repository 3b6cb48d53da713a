"""The entries of a sparse matrix, sorted by row and then by column.

Its attributes are those of torch-sparse's class, so each loads the other's pickles.
TorchScript compiles all of this class.
"""

import warnings
from typing import Optional

import torch
from torch import Tensor

from pyg_dagnn.extras.torch_scatter import scatter
from pyg_dagnn.extras.torch_scatter.extremes import extreme_of_ranges

layouts = ['coo', 'csr', 'csc']


def ind2ptr(index: Tensor, size: int) -> Tensor:
    return torch.cat([index.new_zeros(1), _counts(index, size).cumsum(0)])


def ptr2ind(ptr: Tensor, size: int) -> Tensor:
    if int(ptr[0]) != 0 or int(ptr[-1]) != size or bool((ptr.diff() < 0).any()):
        raise ValueError(f'The offsets must rise from 0 to {size}.')
    return torch.repeat_interleave(ptr.diff(), output_size=size)


def _counts(index: Tensor, size: int) -> Tensor:
    return index.new_zeros(size).index_add_(0, index, torch.ones_like(index))


def checked_size(index: Tensor, size: Optional[int], name: str) -> int:
    """`size`, or the least that holds the index."""
    if index.numel() == 0:
        return 0 if size is None else size
    low, high = torch.aminmax(index)
    if size is None:
        size = int(high) + 1
    if int(low) < 0 or int(high) >= size:
        stray = int(low) if int(low) < 0 else int(high)
        raise IndexError(f'{name} has the index {stray}, outside [0, {size}).')
    return size


def _size(index: Tensor, size: Optional[int], name: str, is_trusted: bool) -> int:
    if index.dim() != 1 or index.dtype != torch.int64:
        raise ValueError(f'{name} must be a list of integers of type long.')
    return size if size is not None and is_trusted else checked_size(index, size, name)


def get_layout(layout: Optional[str] = None) -> str:
    if layout is None:
        warnings.warn("No layout was given, so it is 'coo'.", stacklevel=4)
        return 'coo'
    if layout not in ['coo', 'csr', 'csc']:
        raise ValueError(f"layout must be coo, csr or csc, got '{layout}'.")
    return layout


def is_by_column(layout: Optional[str]) -> bool:
    return get_layout(layout) == 'csc'


def reduce_rows(src: Tensor, row: Tensor, dim: int, size: int, reduce: str) -> Tensor:
    """`scatter`, with the answers that torch-sparse has from `segment_csr`."""
    if reduce in ['min', 'max']:
        return extreme_of_ranges(src, row, dim, size, reduce == 'max')[0]
    return scatter(src, row, dim, None, size, reduce)


class Eager:
    """Gets the methods that TorchScript need not compile, from `__init__.py`."""


class SparseStorage(Eager):
    def __init__(
        self,
        row: Optional[Tensor] = None,
        rowptr: Optional[Tensor] = None,
        col: Optional[Tensor] = None,
        value: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        rowcount: Optional[Tensor] = None,
        colptr: Optional[Tensor] = None,
        colcount: Optional[Tensor] = None,
        csr2csc: Optional[Tensor] = None,
        csc2csr: Optional[Tensor] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        if col is None or (row is None and rowptr is None):
            raise ValueError('A SparseTensor needs col, and either row or rowptr.')
        rows: Optional[int] = None if sparse_sizes is None else sparse_sizes[0]
        cols: Optional[int] = None if sparse_sizes is None else sparse_sizes[1]
        if rowptr is not None:
            if rows is not None and rowptr.numel() != rows + 1:
                raise ValueError(f'{rows} rows need {rows + 1} offsets in rowptr.')
            rows = rowptr.numel() - 1
            if row is None:
                row = ptr2ind(rowptr, col.numel())
        assert row is not None
        if row.shape != col.shape or (value is not None and len(value) != len(col)):
            raise ValueError('row, col and value must be equally long.')
        sizes = _size(row, rows, 'row', trust_data), _size(col, cols, 'col', trust_data)
        if not is_sorted:
            key = row * sizes[1] + col
            if bool((key[1:] < key[:-1]).any()):
                order = key.argsort(stable=True)
                row, col = row.index_select(0, order), col.index_select(0, order)
                value = None if value is None else value.index_select(0, order)
                csr2csc, csc2csr = None, None
        self._row: Optional[Tensor] = row.contiguous()
        self._rowptr: Optional[Tensor] = rowptr
        self._col = col.contiguous()
        self._value: Optional[Tensor] = value
        self._sparse_sizes = sizes
        self._rowcount: Optional[Tensor] = rowcount
        self._colptr: Optional[Tensor] = colptr
        self._colcount: Optional[Tensor] = colcount
        self._csr2csc: Optional[Tensor] = csr2csc
        self._csc2csr: Optional[Tensor] = csc2csr

    def row(self) -> Tensor:
        row = self._row
        if row is None:  # in a pickle of torch-sparse's
            rowptr = self._rowptr
            assert rowptr is not None
            row = ptr2ind(rowptr, len(self._col))
            self._row = row
        return row

    def col(self) -> Tensor:
        return self._col

    def value(self) -> Optional[Tensor]:
        return self._value

    def values_or_ones(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        value = self._value
        if value is None:
            return torch.ones(len(self._col), dtype=dtype, device=self._col.device)
        return value if dtype is None else value.to(dtype)

    def has_value(self) -> bool:
        return self._value is not None

    def sparse_sizes(self) -> tuple[int, int]:
        return self._sparse_sizes

    def sparse_size(self, dim: int) -> int:
        return self._sparse_sizes[dim]

    def rowptr(self) -> Tensor:
        rowptr = self._rowptr
        if rowptr is None:
            rowptr = ind2ptr(self.row(), self._sparse_sizes[0])
            self._rowptr = rowptr
        return rowptr

    def rowcount(self) -> Tensor:
        count = self._rowcount
        if count is None:
            count = self.rowptr().diff()
            self._rowcount = count
        return count

    def colptr(self) -> Tensor:
        colptr = self._colptr
        if colptr is None:
            colptr = ind2ptr(self._col, self._sparse_sizes[1])
            self._colptr = colptr
        return colptr

    def colcount(self) -> Tensor:
        count = self._colcount
        if count is None:
            count = self.colptr().diff()
            self._colcount = count
        return count

    def csr2csc(self) -> Tensor:
        order = self._csr2csc
        if order is None:
            order = self._col.argsort(stable=True)
            self._csr2csc = order
        return order

    def csc2csr(self) -> Tensor:
        order = self._csc2csr
        if order is None:
            order = self.csr2csc().argsort()
            self._csc2csr = order
        return order

    def copy(self) -> 'SparseStorage':
        return SparseStorage(
            self._row,
            self._rowptr,
            self._col,
            self._value,
            self._sparse_sizes,
            self._rowcount,
            self._colptr,
            self._colcount,
            self._csr2csc,
            self._csc2csr,
            is_sorted=True,
            trust_data=True,
        )

    def set_value_(
        self, value: Optional[Tensor], layout: Optional[str] = None
    ) -> 'SparseStorage':
        if value is not None:
            if len(value) != len(self._col):
                raise ValueError(
                    f'There are {len(self._col)} entries, not {len(value)}.'
                )
            if is_by_column(layout):
                value = value.index_select(0, self.csc2csr())
        self._value = value
        return self

    def set_value(
        self, value: Optional[Tensor], layout: Optional[str] = None
    ) -> 'SparseStorage':
        return self.copy().set_value_(value, layout)

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> 'SparseStorage':
        entries = self.row(), None, self._col, self._value, sparse_sizes
        return SparseStorage(*entries, None, None, None, None, None, True, False)

    def is_coalesced(self) -> bool:
        key = self.row() * self._sparse_sizes[1] + self._col
        return bool((key[1:] > key[:-1]).all())

    def coalesce(self, reduce: str = 'add') -> 'SparseStorage':
        row, col, value = self.row(), self._col, self._value
        is_first = torch.ones_like(col, dtype=torch.bool)
        is_first[1:] = (row[1:] != row[:-1]) | (col[1:] != col[:-1])
        row, col = row[is_first], col[is_first]
        if value is not None and len(col) < len(value):
            value = reduce_rows(value, is_first.cumsum(0) - 1, 0, len(col), reduce)
        entries = row, None, col, value, self._sparse_sizes
        return SparseStorage(*entries, None, None, None, None, None, True, True)
