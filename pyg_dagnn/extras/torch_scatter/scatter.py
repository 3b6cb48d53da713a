"""out[index[e]] = reduce over e of src[e], along `dim`. A given `out` takes part."""

from typing import Optional

from torch import Tensor

from .extremes import extreme
from .utils import broadcast, group_sizes, result_shape


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    if out is None:
        out = src.new_zeros(result_shape(src, index, dim, None, dim_size))
    return out.scatter_add_(dim, broadcast(index, src, dim), src)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    if out is None:
        out = src.new_ones(result_shape(src, index, dim, None, dim_size))
    product = out.clone().scatter_reduce(dim, broadcast(index, src, dim), src, 'prod')
    return out.copy_(product)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    total = scatter_sum(src, index, dim, out, dim_size)
    count = group_sizes(index, total, dim).clamp(min=1)
    if total.is_floating_point() or total.is_complex():
        return total.div_(count)
    return total.div_(count, rounding_mode='floor')


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    return extreme(src, index, dim, out, dim_size, False)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    return extreme(src, index, dim, out, dim_size, True)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    reduce: str = 'sum',
) -> Tensor:
    if reduce in ['sum', 'add']:
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == 'mul':
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == 'mean':
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ['min', 'max']:
        return extreme(src, index, dim, out, dim_size, reduce == 'max')[0]
    raise ValueError(f"reduce must be sum, mul, mean, min or max, got '{reduce}'.")
