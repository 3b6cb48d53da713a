"""Products. With a dense matrix, a sum or a mean makes no row for each entry."""

from typing import Optional

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from pyg_dagnn.extras.torch_scatter.extremes import extreme_of_ranges

from . import bags
from .formats import to_torch_sparse_coo_tensor
from .storage import reduce_rows
from .tensor import SparseTensor

# By a matrix's columns, what `recall` will find again if they are still the same.
_HELD = WeakTensorKeyDictionary()


def matmul(src: SparseTensor, other: Tensor, reduce: str = 'sum') -> Tensor:
    """other [*, columns, C] -> [*, rows, C]. Unless scripted, it may be sparse too."""
    if not torch.jit.is_scripting():  # noqa: SIM102, as TorchScript skips only this form
        if isinstance(other, SparseTensor):
            return spspmm(src, other, reduce)
    return spmm(src, other, reduce)


def spmm(src: SparseTensor, other: Tensor, reduce: str = 'sum') -> Tensor:
    row, _, value = src.coo()
    if src.dim() != 2 or other.dim() < 2 or other.size(-2) < src.size(1):
        raise ValueError(f'{src.sizes()} cannot be multiplied by {other.shape}.')
    if reduce not in ['sum', 'add', 'mean', 'min', 'max']:
        raise ValueError(f"reduce must be sum, mean, min or max, got '{reduce}'.")
    value = None if value is None else value.to(other.dtype)
    out: Optional[Tensor] = None
    if not torch.jit.is_scripting():
        out = _on_kernel(src, value, other, reduce)
    if out is None:
        out = reduce_rows(_messages(src, other), row, -2, src.size(0), reduce)
    return out


def spmm_sum(src: SparseTensor, other: Tensor) -> Tensor:
    return spmm(src, other, 'sum')


def spmm_mean(src: SparseTensor, other: Tensor) -> Tensor:
    return spmm(src, other, 'mean')


def spmm_min(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Also the entry that each number is from."""
    row = src.storage.row()
    return extreme_of_ranges(_messages(src, other), row, -2, src.size(0), False)


def spmm_max(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    row = src.storage.row()
    return extreme_of_ranges(_messages(src, other), row, -2, src.size(0), True)


def _messages(src: SparseTensor, other: Tensor) -> Tensor:
    rows, value = other.index_select(-2, src.storage.col()), src.storage.value()
    return rows if value is None else rows * value.to(other.dtype)[:, None]


def spspmm(src: SparseTensor, other: SparseTensor, reduce: str = 'sum') -> SparseTensor:
    if reduce not in ('sum', 'add'):
        raise NotImplementedError(f"Two sparse matrices have no product by '{reduce}'.")
    if src.size(1) != other.size(0):
        raise ValueError(f'{src.sizes()} cannot be multiplied by {other.sizes()}.')
    dtype = torch.promote_types(
        src.storage.values_or_ones().dtype, other.storage.values_or_ones().dtype
    )
    factors = (to_torch_sparse_coo_tensor(x, dtype).coalesce() for x in (src, other))
    out = torch.sparse.mm(*factors).coalesce()
    sizes = src.size(0), other.size(1)
    value = out.values() if src.has_value() or other.has_value() else None
    return SparseTensor.from_edge_index(out.indices(), value, sizes)


def spspmm_sum(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    return spspmm(src, other)


spmm_add, spspmm_add = spmm_sum, spspmm_sum


def _on_kernel(
    src: SparseTensor, value: Optional[Tensor], x: Tensor, reduce: str
) -> Optional[Tensor]:
    if reduce in ('min', 'max') or torch.compiler.is_compiling():
        return None
    from pyg_dagnn import modes, ops
    from pyg_dagnn.graph import Ends, Pattern, recall

    if not x.is_floating_point() or modes.active_transform() or modes.is_compiling():
        return None
    if not x.is_cpu:
        return bags.product(src.storage, value, x, reduce == 'mean')
    (row, col, _), held = src.coo(), dict[int, object]()
    token = recall.HELD.set(held)
    try:
        ends = Ends.shared(col, x.size(-2)), Ends.shared(row, src.size(0))
        weight = None if value is None else value[:, None]
        out = ops.weighted_sum(Pattern.between(*ends), weight, x, -2, reduce == 'mean')
    finally:
        recall.HELD.reset(token)
    _HELD[col] = held
    return out
