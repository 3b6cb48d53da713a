"""Near and far points in clouds, of which `ptr` has the offsets."""

import math
from itertools import pairwise
from types import ModuleType

import torch
from torch import Tensor

from pyg_dagnn.internals import is_tracing
from pyg_dagnn.ops import cpu, point_blocks
from pyg_dagnn.ops.backend import backend_for
from pyg_dagnn.ops.cpu import points


def nearest(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    skip_self: bool = False,
    cosine: bool = False,
) -> Tensor:
    """For each point of y, the k nearest of x in its cloud, the nearest first.

    x [N, D], y [M, D] -> [2, pairs] of a number in y and one in x
    """
    if cosine:  # among unit vectors, the nearest has the greatest cosine
        x, y = (torch.nn.functional.normalize(z.detach(), dim=-1) for z in (x, y))
    return _pairs(x, y, ptr_x, ptr_y, k, None, skip_self)


def within(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    k: int,
    skip_self: bool = False,
) -> Tensor:
    """The same for those closer than r: the k with the lowest numbers, in that order.

    So a crowded ball keeps its reach, and has the points of torch-cluster on a GPU.
    """
    if not r >= 0:
        raise ValueError(f'A radius cannot be negative, got {r}.')
    return _pairs(x, y, ptr_x, ptr_y, k, float(r), skip_self)


@torch.compiler.disable
def _pairs(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    r: float | None,
    skip_self: bool,
) -> Tensor:
    if k < 0:
        raise ValueError(f'A count of neighbours cannot be negative, got {k}.')
    if len(x) == 0 or len(y) == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    dtype = torch.promote_types(x.dtype, y.dtype)
    is_same, x = y is x, _points(x, dtype)
    y = x if is_same else _points(y, dtype)
    if x.size(1) != y.size(1):
        raise ValueError(f'x has {x.size(1)} coordinates, but y has {y.size(1)}.')
    if x.device != y.device:
        raise ValueError(f'x is on {x.device}, but y is on {y.device}.')
    ptr, query_ptr = _offsets(ptr_x, len(x)), _offsets(ptr_y, len(y))
    if (ptr_x is None) != (ptr_y is None) and max(len(ptr), len(query_ptr)) > 2:
        raise ValueError('There are several clouds, so pass both batch_x and batch_y.')
    ptr += ptr[-1:] * (len(query_ptr) - len(ptr))  # y's last clouds may have none in x
    k = min(k, max(stop - start for start, stop in pairwise(ptr)))
    if k == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    return _backend(x).pairs(x, y, ptr, query_ptr, k, r, skip_self)


def closest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    """For each point of x, the nearest of y in its cloud."""
    found = nearest(y, x, ptr_y, ptr_x, 1)[1]
    if len(found) < len(x):
        raise ValueError('A cloud has points in x, but none in y.')
    return found


@torch.compiler.disable
def farthest(
    x: Tensor, ptr: Tensor | None, ratio: float | Tensor, random_start: bool
) -> Tensor:
    """A share of each cloud, each point the farthest from those before it."""
    x, offsets = _points(x, x.dtype), _offsets(ptr, len(x))
    starts = torch.tensor(offsets, device='cpu')
    size, first = starts.diff(), starts[:-1]
    ratio = torch.as_tensor(ratio, dtype=torch.float32, device='cpu')
    if ratio.numel() not in (1, len(size)) or not ((ratio > 0) & (ratio <= 1)).all():
        raise ValueError(
            f'ratio must lie in (0, 1], once or for each cloud, got {ratio.tolist()}.'
        )
    count = (size * ratio.flatten()).ceil().long().minimum(size)
    if random_start:
        draws = torch.randint(2**62, size.shape, device='cpu')
        first = first + draws % size.clamp(min=1)
    return _backend(x).farthest(x, offsets, [0, *count.cumsum(0).tolist()], first)


def voxels(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The cell of each point in a grid, numbered along the first axis first."""
    if len(pos) == 0:
        return pos.new_empty(0, dtype=torch.int64)
    pos = pos.detach().reshape(len(pos), -1)
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    if not size.numel() == start.numel() == end.numel() == pos.size(1):
        raise ValueError(f'size, start and end must each have {pos.size(1)} numbers.')
    if not (size > 0).all():
        raise ValueError(f'A voxel must have a positive size, got {size.tolist()}.')
    cells = ((end - start) / size).long() + 1
    stride = torch.cat([cells.new_ones(1), cells[:-1].cumprod(0)])
    return (((pos - start) / size).long() * stride).sum(1)


def _backend(x: Tensor) -> ModuleType:
    if is_tracing():  # which would record this batch's sizes
        raise RuntimeError("torch.jit.trace cannot record pyg_dagnn's kernels.")
    return points if x.is_cpu and backend_for(x) is cpu else point_blocks


def _points(x: Tensor, dtype: torch.dtype) -> Tensor:
    dtype, width = torch.promote_types(dtype, torch.float32), math.prod(x.shape[1:])
    x = x.detach().to(dtype).reshape(len(x), width).contiguous()
    most = math.sqrt(torch.finfo(dtype).max / max(width, 1)) / 8
    if x.numel() and not torch.stack(x.aminmax()).abs().max() < most:
        raise ValueError(
            'A point is NaN, infinite or too far out to measure distances.'
        )
    return x


def _offsets(ptr: Tensor | None, size: int) -> list[int]:
    offsets = [0, size] if ptr is None else ptr.cpu().long().tolist()
    if offsets[0] != 0 or offsets[-1] != size or offsets != sorted(offsets):
        raise ValueError(
            f'batch must give each of the {size} points its cloud, in ascending order.'
        )
    return offsets
