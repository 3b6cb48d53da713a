"""A maximum or a minimum, and where it is. Of equal ones, the first gets the gradient.

As in torch-scatter, a NaN never wins, and neither does the worst infinity. A group with
no winner is zero, at the place `src.size(dim)`.
"""

import math
from typing import Optional

import torch
from torch import Tensor

from .utils import broadcast, group_sizes, into, result_shape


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
    winners = _taken(src, dim, arg.clamp(max=count - 1))
    return into(out, torch.where(arg < count, winners, start)), arg


def _taken(src: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather`, which would keep src for its gradient, and so forbid an edit of it."""
    if not src.requires_grad:
        return src.gather(dim, index)
    rows = src.movedim(dim, 0).reshape(src.size(dim), -1)
    chosen = index.movedim(dim, 0)
    columns = torch.arange(rows.size(1), device=src.device)
    out = rows[chosen.reshape(-1, rows.size(1)), columns]
    return out.view(chosen.shape).movedim(0, dim)


def extreme_of_ranges(
    src: Tensor, index: Tensor, dim: int, size: int, is_max: bool
) -> tuple[Tensor, Tensor]:
    """As the real packages have it for offsets: only an empty group is zero, and
    another with no winner is the worst finite number."""
    out, arg = extreme(src, index, dim, None, size, is_max)
    if src.numel() == 0:
        return out, arg
    if src.is_floating_point():
        worst = src.new_full([], -math.inf if is_max else math.inf).nan_to_num()
    else:
        worst = src.min() if is_max else src.max()
    is_lost = (arg == src.size(dim)) & (group_sizes(index, out, dim) > 0)
    return torch.where(is_lost, worst, out), arg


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
