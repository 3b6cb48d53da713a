"""Reductions of the ranges between offsets. A given `out` is overwritten."""

from typing import Optional

import torch
from torch import Tensor

from .extremes import extreme_of_ranges
from .segment_coo import gather_coo, segment_coo
from .utils import into


def segment_csr(
    src: Tensor, indptr: Tensor, out: Optional[Tensor] = None, reduce: str = 'sum'
) -> Tensor:
    if reduce in ['min', 'max']:
        return _extreme(src, indptr, out, reduce == 'max')[0]
    index = _index(indptr, src.size(indptr.dim() - 1))
    result = segment_coo(src, index, None, _groups(indptr), reduce)
    return into(out, _inside(result, indptr))


def segment_sum_csr(
    src: Tensor, indptr: Tensor, out: Optional[Tensor] = None
) -> Tensor:
    return segment_csr(src, indptr, out, 'sum')


segment_add_csr = segment_sum_csr


def segment_mean_csr(
    src: Tensor, indptr: Tensor, out: Optional[Tensor] = None
) -> Tensor:
    return segment_csr(src, indptr, out, 'mean')


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Optional[Tensor] = None
) -> tuple[Tensor, Tensor]:
    return _extreme(src, indptr, out, False)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Optional[Tensor] = None
) -> tuple[Tensor, Tensor]:
    return _extreme(src, indptr, out, True)


def gather_csr(src: Tensor, indptr: Tensor, out: Optional[Tensor] = None) -> Tensor:
    dim, count = indptr.dim() - 1, _groups(indptr) - 1
    if src.size(dim) != count:
        raise ValueError(
            f'indptr has {count} ranges, but src has {src.size(dim)} rows.'
        )
    if out is not None:
        size = out.size(dim)
    else:
        size = int(indptr.max()) if indptr.numel() > 0 else 0
    index = _index(indptr, size)
    rest = src.dim() - indptr.dim()
    result = gather_coo(torch.constant_pad_nd(src, [0, 0] * rest + [0, 1]), index)
    if out is None:
        return result
    is_outside = (index == count).view(list(index.shape) + [1] * rest)
    return out.copy_(torch.where(is_outside, out, result))


def _extreme(
    src: Tensor, indptr: Tensor, out: Optional[Tensor], is_max: bool
) -> tuple[Tensor, Tensor]:
    dim = indptr.dim() - 1
    index = _index(indptr, src.size(dim))
    result, arg = extreme_of_ranges(src, index, dim, _groups(indptr), is_max)
    return into(out, _inside(result, indptr)), _inside(arg, indptr)


def _index(indptr: Tensor, size: int) -> Tensor:
    """The range of each place. Those outside all ranges make one more, at the end."""
    if indptr.is_cpu:
        if bool(((indptr < 0) | (indptr > size)).any()):
            raise IndexError(f'indptr must lie in [0, {size}].')
        if bool((indptr.diff() < 0).any()):
            raise ValueError('indptr must not fall.')
    else:  # the host would wait for a check, so the device gets an index to refuse
        indptr = indptr.masked_fill(indptr.diff(prepend=indptr[..., :1]) < 0, -1)
    starts = indptr.new_zeros(list(indptr.shape[:-1]) + [size + 1])
    starts.scatter_add_(-1, indptr, torch.ones_like(indptr))
    return (starts[..., :size].cumsum(-1) - 1) % _groups(indptr)


def _groups(indptr: Tensor) -> int:
    """The ranges, and the one for all that is outside them."""
    return max(indptr.size(-1), 1)


def _inside(result: Tensor, indptr: Tensor) -> Tensor:
    return result.narrow(indptr.dim() - 1, 0, _groups(indptr) - 1).contiguous()
