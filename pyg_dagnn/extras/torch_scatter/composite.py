"""Reductions that take more than one pass."""

import math
from typing import Optional

import torch
from torch import Tensor

from .scatter import scatter_sum
from .utils import broadcast, group_sizes, into, result_shape


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    unbiased: bool = True,
) -> Tensor:
    size = result_shape(src, index, dim, out, dim_size)[dim]
    total = scatter_sum(src, index, dim, None, size)
    count = group_sizes(index, total, dim).clamp(min=1).to(total.dtype)
    deviation = src - (total / count).gather(dim, broadcast(index, src, dim))
    squares = scatter_sum(deviation.square(), index, dim, out, size)
    if unbiased:
        count = (count - 1).clamp(min=1)
    return (squares / (count + 1e-6)).sqrt()  # torch-scatter's own guard


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    eps: float = 1e-12,
) -> Tensor:
    """Zero for a group that is empty, or has only -inf."""
    shape = result_shape(src, index, dim, out, dim_size)
    start = src.new_full(shape, -math.inf) if out is None else out.clone()
    greatest = _greatest(src, index, dim, start)
    shift = torch.where(greatest.isinf(), 0, greatest)
    terms = (src - shift.gather(dim, broadcast(index, src, dim))).exp()
    total = (start - shift).exp() + scatter_sum(terms, index, dim, None, shape[dim])
    return into(out, torch.where(greatest.isneginf(), 0, (total + eps).log() + shift))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: Optional[int] = None
) -> Tensor:
    terms = _shifted(src, index, dim, dim_size).exp()
    total = scatter_sum(terms, index, dim, None, dim_size)
    return terms / total.gather(dim, broadcast(index, src, dim))


def scatter_log_softmax(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    eps: float = 1e-12,
    dim_size: Optional[int] = None,
) -> Tensor:
    scores = _shifted(src, index, dim, dim_size)
    total = scatter_sum(scores.exp(), index, dim, None, dim_size)
    return scores - (total + eps).log().gather(dim, broadcast(index, src, dim))


def _shifted(src: Tensor, index: Tensor, dim: int, dim_size: Optional[int]) -> Tensor:
    """So that each group's greatest is zero."""
    start = src.new_full(result_shape(src, index, dim, None, dim_size), -math.inf)
    return src - _greatest(src, index, dim, start).gather(
        dim, broadcast(index, src, dim)
    )


def _greatest(src: Tensor, index: Tensor, dim: int, start: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError('This needs floating-point numbers. Pass src.float().')
    index = broadcast(index, src, dim)
    return start.detach().scatter_reduce(dim, index, src.detach(), 'amax')
