"""What a matrix is like, and the marks on its values."""

import torch
from torch import Tensor

from .slicing import t
from .tensor import SparseTensor


def dtype(src: SparseTensor) -> torch.dtype:
    value = src.storage.value()
    return torch.float32 if value is None else value.dtype


def is_floating_point(src: SparseTensor) -> bool:
    return dtype(src).is_floating_point


def numel(src: SparseTensor) -> int:
    return src.storage.values_or_ones().numel()


def density(src: SparseTensor) -> float:
    return src.nnz() / max(src.size(0) * src.size(1), 1)


def sparsity(src: SparseTensor) -> float:
    return 1 - density(src)


def avg_row_length(src: SparseTensor) -> float:
    return src.nnz() / src.size(0)


def avg_col_length(src: SparseTensor) -> float:
    return src.nnz() / src.size(1)


def bandwidth(src: SparseTensor) -> int:
    return int(_off_diagonal(src).max())


def avg_bandwidth(src: SparseTensor) -> float:
    return float(_off_diagonal(src).float().mean())


def bandwidth_proportion(src: SparseTensor, bandwidth: int) -> float:
    return int((_off_diagonal(src) <= bandwidth).sum()) / src.nnz()


def is_coalesced(src: SparseTensor) -> bool:
    return src.storage.is_coalesced()


def is_quadratic(src: SparseTensor) -> bool:
    return src.size(0) == src.size(1)


def is_symmetric(src: SparseTensor) -> bool:
    return __eq__(src, t(src))


def requires_grad_(
    src: SparseTensor, requires_grad: bool = True, dtype: torch.dtype | None = None
) -> SparseTensor:
    if requires_grad and not src.has_value():
        fill_value_(src, 1.0, dtype)
    src.storage.values_or_ones().requires_grad_(requires_grad)
    return src


def fill_value_(
    src: SparseTensor, fill_value: float, dtype: torch.dtype | None = None
) -> SparseTensor:
    return src.set_value_(src.fill_value(fill_value, dtype).storage.value(), 'coo')


def detach_(src: SparseTensor) -> SparseTensor:
    src.storage.values_or_ones().detach_()
    return src


def __eq__(src: SparseTensor, other: object) -> bool:
    if not isinstance(other, SparseTensor) or src.sizes() != other.sizes():
        return False
    pairs = zip(src.coo(), other.coo())
    return all(a is b if a is None or b is None else a.equal(b) for a, b in pairs)


def __repr__(src: SparseTensor) -> str:
    named = zip(('row', 'col', 'val'), src.coo())
    lines = [
        f'{k}={x}'.replace('\n', '\n    ') + ',' for k, x in named if x is not None
    ]
    lines.append(
        f'size={tuple(src.sizes())}, nnz={src.nnz()}, density={density(src):.2%})'
    )
    return 'SparseTensor(' + '\n'.join(lines).replace('\n', '\n' + ' ' * 13)


def _off_diagonal(src: SparseTensor) -> Tensor:
    return (src.storage.row() - src.storage.col()).abs()
