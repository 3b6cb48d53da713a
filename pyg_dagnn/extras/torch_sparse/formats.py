"""A matrix from and to the forms of torch and SciPy."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .storage import checked_size
from .tensor import SparseTensor

if TYPE_CHECKING:
    from scipy.sparse import spmatrix


def from_torch_sparse_coo_tensor(mat: Tensor, has_value: bool = True) -> SparseTensor:
    mat = mat.coalesce()
    value, sizes = mat.values() if has_value else None, (mat.size(0), mat.size(1))
    return SparseTensor.from_edge_index(mat.indices(), value, sizes)


def from_torch_sparse_csr_tensor(mat: Tensor, has_value: bool = True) -> SparseTensor:
    rowptr, col = mat.crow_indices().long(), mat.col_indices().long()
    value, sizes = mat.values() if has_value else None, (mat.size(0), mat.size(1))
    return SparseTensor(None, rowptr, col, value, sizes)


def from_scipy(mat: 'spmatrix', has_value: bool = True) -> SparseTensor:
    mat = mat.tocsr().tocoo()  # which adds up entries that repeat
    row, col = (torch.tensor(index, dtype=torch.int64) for index in (mat.row, mat.col))
    value = torch.tensor(mat.data) if has_value else None
    return SparseTensor(row, None, col, value, mat.shape)


def eye(
    M: int,
    N: int | None = None,
    has_value: bool = True,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    fill_cache: bool = False,
) -> SparseTensor:
    sizes = M, M if N is None else N
    index = torch.arange(min(sizes), device=device)
    out = SparseTensor(index, None, index, None, sizes, True, True)
    if fill_cache:
        out.storage.fill_cache_()  # type: ignore[attr-defined]
    return out.set_value(out.storage.values_or_ones(dtype), 'coo') if has_value else out


def to_torch_sparse_coo_tensor(
    src: SparseTensor, dtype: torch.dtype | None = None
) -> Tensor:
    index, value = torch.stack(_checked(src)), src.storage.values_or_ones(dtype)
    return torch.sparse_coo_tensor(index, value, src.sizes(), check_invariants=False)


def to_torch_sparse_csc_tensor(
    src: SparseTensor, dtype: torch.dtype | None = None
) -> Tensor:
    (row, _), order = _checked(src), src.storage.csr2csc()
    entries = src.storage.colptr(), row[order], src.storage.values_or_ones(dtype)[order]
    return torch.sparse_csc_tensor(*entries, src.sizes(), check_invariants=False)


def to_scipy(
    src: SparseTensor, layout: str | None = None, dtype: torch.dtype | None = None
) -> 'spmatrix':
    from scipy.sparse import coo_matrix

    row, col, value = (
        x.numpy(force=True) for x in (*_checked(src), src.storage.values_or_ones(dtype))
    )
    return coo_matrix((value, (row, col)), src.sizes()).asformat(layout)


def _checked(src: SparseTensor) -> tuple[Tensor, Tensor]:
    row, col, _ = src.coo()
    checked_size(row, src.size(0), 'row')
    checked_size(col, src.size(1), 'col')
    return row, col
