"""Where each group has its greatest or least number."""

import math

import torch
from torch import Tensor

from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer
from pyg_dagnn.jit.threads import parallel_for, thread_count
from pyg_dagnn.modes import values_are_readable

KERNEL_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64)
MIN_SHARED_WIDTH = 8  # in narrower rows, reading the index is most of the work


def has_kernel(x: Tensor, index: Tensor) -> bool:
    fits = x.dtype in KERNEL_TYPES and index.dtype in (torch.int32, torch.int64)
    is_plain = type(x) is Tensor and x.is_cpu and index.is_cpu
    return fits and is_plain and values_are_readable(x)


def winners(
    x: Tensor, index: Tensor, dim: int, size: int, start: Tensor | None, is_max: bool
) -> Tensor:
    """For `size` groups along `dim`, the first place that beats `start` by most.

    `index` has the shape of x. A group with no such place gets `x.size(dim)`.
    """
    x, index = x.movedim(dim, 0), index.movedim(dim, 0)
    best = empty(size, *x.shape[1:], dtype=x.dtype)
    if start is not None:
        best.copy_(start.detach().movedim(dim, 0))
    elif x.is_floating_point():
        best.fill_(-math.inf if is_max else math.inf)
    else:
        best.fill_(torch.iinfo(x.dtype).min if is_max else torch.iinfo(x.dtype).max)
    width, index = x[0].numel(), index.reshape(len(x), -1)
    is_by_row = index.stride(1) == 0 or width == 1
    low, high = map(int, torch.aminmax(index[:, 0] if is_by_row else index))
    if low < 0 or high >= size:
        raise IndexError(f'index has {low if low < 0 else high}, outside [0, {size}).')
    if is_by_row:
        found = _of_rows(
            x.reshape(-1, width), index[:, 0], best.view(-1, width), is_max
        )
    else:  # each number is a row, in a group of its own column
        index = (index.long() * width + torch.arange(width, device='cpu')).flatten()
        found = _of_rows(x.reshape(-1, 1), index, best.view(-1, 1), is_max) // width
    return found.view(best.shape).movedim(0, dim).contiguous()


def _of_rows(x: Tensor, index: Tensor, best: Tensor, is_max: bool) -> Tensor:
    winner = empty(*best.shape, dtype=torch.int64).fill_(len(x))
    threads = thread_count(x.numel()) if x.size(1) >= MIN_SHARED_WIDTH else 1
    _scan(threads, view(x), view(index), view(best), view(winner), is_max)
    return winner


@helper
def _scan_groups(
    task: int,
    tasks: int,
    x: Array,
    index: Array,
    best: Array,
    winner: Array,
    is_max: bool,
) -> None:
    low, high = task * len(best) // tasks, (task + 1) * len(best) // tasks
    for e in range(index.size):
        if low <= index[e] < high:
            new, old = pointer(x[e]), pointer(best[index[e]])
            rows = pointer(winner[index[e]])
            for c in range(x.shape[1]):
                wins = new[c] > old[c] if is_max else new[c] < old[c]
                old[c] = new[c] if wins else old[c]
                rows[c] = e if wins else rows[c]


@kernel
def _scan(
    threads: int, x: Array, index: Array, best: Array, winner: Array, is_max: bool
) -> None:
    args = (threads, x, index, best, winner, is_max)
    parallel_for(_scan_groups, threads, threads, args)
