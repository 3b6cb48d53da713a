"""The same operations on a matrix that is given as `index` [2, E] and `value` [E]."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from . import formats
from .arithmetic import add
from .matmul import spmm as times_dense
from .matmul import spspmm as times_sparse
from .slicing import coalesce as coalesced_matrix
from .storage import reduce_rows
from .tensor import SparseTensor

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

Entries = tuple[Tensor, Tensor | None]


def coalesce(
    index: Tensor, value: Tensor | None, m: int, n: int, op: str = 'add'
) -> Entries:
    return _entries(coalesced_matrix(_matrix(index, value, m, n), op))


def transpose(
    index: Tensor, value: Tensor | None, m: int, n: int, coalesced: bool = True
) -> Entries:
    return coalesce(index.flip(0), value, n, m) if coalesced else (index.flip(0), value)


def eye(
    m: int, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Entries:
    return _entries(formats.eye(m, dtype=dtype, device=device))


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    matrix = matrix.to(torch.promote_types(value.dtype, matrix.dtype))
    if value.dim() > 1:  # a row of values for each head
        messages = matrix.index_select(-2, index[1]) * value.unsqueeze(-1)
        return reduce_rows(messages, index[0], -2, m, 'sum')
    src = SparseTensor.from_edge_index(index, value, (m, n), is_sorted=True)
    return times_dense(src, matrix)  # which does not rely on the order


def spspmm(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> Entries:
    """The factors are always coalesced, which is what `coalesced` asks for."""
    return _entries(
        times_sparse(_matrix(indexA, valueA, m, k), _matrix(indexB, valueB, k, n))
    )


def spadd(
    indexA: Tensor, valueA: Tensor, indexB: Tensor, valueB: Tensor, m: int, n: int
) -> Entries:
    return _entries(add(_matrix(indexA, valueA, m, n), _matrix(indexB, valueB, m, n)))


def to_torch_sparse(index: Tensor, value: Tensor, m: int, n: int) -> Tensor:
    return torch.sparse_coo_tensor(index, value, (m, n), check_invariants=True)


def from_torch_sparse(A: Tensor) -> Entries:
    A = A.coalesce()
    return A.indices(), A.values()


def to_scipy(index: Tensor, value: Tensor, m: int, n: int) -> 'spmatrix':
    src = SparseTensor.from_edge_index(index, value, (m, n), is_sorted=True)
    return formats.to_scipy(src, 'coo')


def from_scipy(A: 'spmatrix') -> Entries:
    A = A.tocoo()
    index = torch.stack([torch.tensor(A.row), torch.tensor(A.col)])
    return index.long(), torch.tensor(A.data)


def _matrix(index: Tensor, value: Tensor | None, m: int, n: int) -> SparseTensor:
    return SparseTensor.from_edge_index(index, value, (int(m), int(n)))


def _entries(src: SparseTensor) -> Entries:
    row, col, value = src.coo()
    return torch.stack([row, col]), value
