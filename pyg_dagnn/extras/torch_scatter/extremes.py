"""A maximum or a minimum, and where it is. Of equal ones, the first gets the gradient.

As in torch-scatter, a NaN never wins, and neither does the worst infinity. A group with
no winner is zero, at the place `src.size(dim)`.
"""

import math
from typing import Optional

import torch
from torch import Tensor

from .utils import broadcast, into, result_shape


def extreme(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Optional[Tensor],
    dim_size: Optional[int],
    is_max: bool,
) -> tuple[Tensor, Tensor]:
    shape, count = result_shape(src, index, dim, out, dim_size), src.size(dim)
    start = src.new_zeros(shape) if out is None else out.clone()
    if src.numel() == 0:
        return into(out, start + src.sum().to(src.dtype)), index.new_full(shape, count)
    index = broadcast(index, src, dim)
    arg: Optional[Tensor] = None
    if not torch.jit.is_scripting():
        arg = _on_kernel(src.detach(), index, dim, shape[dim], out, is_max)
    if arg is None:
        arg = _in_torch(src.detach(), index, dim, shape, out, is_max)
    winners = src.gather(dim, arg.clamp(max=count - 1))
    return into(out, torch.where(arg < count, winners, start)), arg


def _in_torch(
    src: Tensor,
    index: Tensor,
    dim: int,
    shape: list[int],
    out: Optional[Tensor],
    is_max: bool,
) -> Tensor:
    count, worst = src.size(dim), -math.inf if is_max else math.inf
    if src.is_floating_point():
        src = src.masked_fill(src.isnan(), worst)
    how = 'amax' if is_max else 'amin'
    best = src.new_zeros(shape).scatter_reduce(dim, index, src, how, include_self=False)
    wins = (src == best.gather(dim, index)) & (src != worst)
    if out is not None:
        given = out.gather(dim, index)
        wins = wins & (src > given if is_max else src < given)
    place = broadcast(torch.arange(count, device=src.device), src, dim)
    place = torch.where(wins, place, count)
    return place.new_full(shape, count).scatter_reduce(dim, index, place, 'amin')


def _on_kernel(
    src: Tensor, index: Tensor, dim: int, size: int, out: Optional[Tensor], is_max: bool
) -> Optional[Tensor]:
    if torch.compiler.is_compiling():
        return None
    from pyg_dagnn.ops import extremes

    if not extremes.has_kernel(src, index):
        return None
    return extremes.winners(src, index, dim, size, out, is_max)
