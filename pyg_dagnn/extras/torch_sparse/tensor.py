"""The methods of `SparseTensor` that TorchScript compiles, as PyG's layers call them.

They hold only torch's own operations, so a scripted layer loads without this package.
The other methods are the functions of the files beside this one.
"""

from typing import Optional

import torch
from torch import Tensor

from .storage import SparseStorage, checked_size


class Eager:
    """Gets the methods that TorchScript need not compile, from `__init__.py`."""


class SparseTensor(Eager):
    storage: SparseStorage

    def __init__(
        self,
        row: Optional[Tensor] = None,
        rowptr: Optional[Tensor] = None,
        col: Optional[Tensor] = None,
        value: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        self.storage = SparseStorage(
            row,
            rowptr,
            col,
            value,
            sparse_sizes,
            is_sorted=is_sorted,
            trust_data=trust_data,
        )

    @staticmethod
    def from_storage(storage: SparseStorage) -> 'SparseTensor':
        sizes = storage.sparse_sizes()
        out = SparseTensor(storage.row(), None, storage.col(), None, sizes, True, True)
        out.storage = storage
        return out

    @staticmethod
    def from_edge_index(
        edge_index: Tensor,
        edge_attr: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> 'SparseTensor':
        row, col = edge_index[0], edge_index[1]
        return SparseTensor(
            row, None, col, edge_attr, sparse_sizes, is_sorted, trust_data
        )

    @staticmethod
    def from_dense(mat: Tensor, has_value: bool = True) -> 'SparseTensor':
        is_entry = (mat != 0).flatten(2).any(2) if mat.dim() > 2 else mat != 0
        index = is_entry.nonzero().t()
        value = mat[index[0], index[1]] if has_value else None
        sizes = mat.size(0), mat.size(1)
        return SparseTensor(index[0], None, index[1], value, sizes, True, True)

    def coo(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        return self.storage.row(), self.storage.col(), self.storage.value()

    def csr(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        return self.storage.rowptr(), self.storage.col(), self.storage.value()

    def csc(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        order, value = self.storage.csr2csc(), self.storage.value()
        value = None if value is None else value[order]
        return self.storage.colptr(), self.storage.row()[order], value

    def has_value(self) -> bool:
        return self.storage.has_value()

    def set_value(
        self, value: Optional[Tensor], layout: Optional[str] = None
    ) -> 'SparseTensor':
        row, col, _ = self.coo()
        out = SparseTensor(row, None, col, None, self.sparse_sizes(), True, True)
        out.storage = self.storage.set_value(value, layout)
        return out

    def set_value_(
        self, value: Optional[Tensor], layout: Optional[str] = None
    ) -> 'SparseTensor':
        self.storage.set_value_(value, layout)
        return self

    def fill_value(
        self, fill_value: float, dtype: Optional[torch.dtype] = None
    ) -> 'SparseTensor':
        value = torch.full([self.nnz()], fill_value, dtype=dtype, device=self.device())
        return self.set_value(value, 'coo')

    def sparse_sizes(self) -> tuple[int, int]:
        return self.storage.sparse_sizes()

    def sparse_size(self, dim: int) -> int:
        return self.storage.sparse_size(dim)

    def sizes(self) -> list[int]:
        sizes, value = list(self.sparse_sizes()), self.storage.value()
        return sizes if value is None else sizes + list(value.shape[1:])

    def size(self, dim: int) -> int:
        return self.sizes()[dim]

    def dim(self) -> int:
        return len(self.sizes())

    def nnz(self) -> int:
        return self.storage.col().numel()

    def device(self) -> torch.device:
        return self.storage.col().device

    def is_cuda(self) -> bool:
        return self.storage.col().is_cuda

    def requires_grad(self) -> bool:
        value = self.storage.value()
        return value is not None and value.requires_grad

    def to_dense(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        """As in torch-sparse, entries that repeat do not add up."""
        value = self.storage.values_or_ones(dtype)
        place = self.storage.row(), self.storage.col()
        return value.new_zeros(self.sizes()).index_put_(place, value)

    def to_torch_sparse_csr_tensor(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        rowptr, col = self.storage.rowptr(), self.storage.col()
        if col.is_cpu:  # where torch's product crashes on a stray index
            checked_size(col, self.sparse_size(1), 'col')
        value = self.storage.values_or_ones(dtype)
        return torch.sparse_csr_tensor(
            rowptr, col, value, self.sizes(), device=col.device
        )


def entries_at(
    src: SparseTensor, place: Tensor
) -> tuple[Tensor, Tensor, Optional[Tensor]]:
    """The entries at these places, or where a mask is true."""
    row, col, value = src.coo()
    return row[place], col[place], None if value is None else value[place]
