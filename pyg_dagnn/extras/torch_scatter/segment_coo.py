"""A scatter along the last dimension of `index`."""

from typing import Optional

from torch import Tensor

from .extremes import extreme
from .scatter import scatter_sum
from .utils import broadcast, group_sizes, into


def segment_sum_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    return scatter_sum(src, index, index.dim() - 1, out, dim_size)


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    total = segment_sum_coo(src, index, out, dim_size)
    count = group_sizes(index, total, index.dim() - 1).clamp(min=1)
    if total.is_floating_point():
        return total.div_(count)
    return total.div_(count, rounding_mode='trunc')  # where `scatter_mean` rounds down


def segment_min_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    return extreme(src, index, index.dim() - 1, out, dim_size, False)


def segment_max_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    return extreme(src, index, index.dim() - 1, out, dim_size, True)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    reduce: str = 'sum',
) -> Tensor:
    if reduce in ['sum', 'add']:
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == 'mean':
        return segment_mean_coo(src, index, out, dim_size)
    if reduce in ['min', 'max']:
        return extreme(src, index, index.dim() - 1, out, dim_size, reduce == 'max')[0]
    raise ValueError(f"reduce must be sum, mean, min or max, got '{reduce}'.")


def gather_coo(src: Tensor, index: Tensor, out: Optional[Tensor] = None) -> Tensor:
    dim, shape = index.dim() - 1, list(src.shape)
    if dim == 0:
        return into(out, src.index_select(0, index))
    shape[dim] = index.size(dim)
    like = src.new_empty([]).expand(shape)
    return into(out, src.gather(dim, broadcast(index, like, dim)))
