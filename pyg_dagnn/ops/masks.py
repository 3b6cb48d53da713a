"""x[..., mask] in one pass, where torch lists the mask's places and then gathers."""

import torch
from torch import Tensor

from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import Array, kernel
from pyg_dagnn.jit.simd import pointer

AS_INTEGERS = {
    4: torch.int32,
    8: torch.int64,
}  # by size, so two kernels serve all types


def select(x: Tensor, mask: Tensor) -> Tensor:
    """x is contiguous, and mask has a flag for each place along its last dimension."""
    flags, bits = view(mask.view(torch.uint8)), AS_INTEGERS[x.element_size()]
    out = empty(*x.shape[:-1], _count(flags), dtype=x.dtype)
    if out.numel():
        rows, results = (view(t.view(bits)).reshape(-1, t.size(-1)) for t in (x, out))
        _select(rows, flags, results)
    return out


@kernel
def _count(flags: Array) -> int:
    start, count = pointer(flags), 0
    for n in range(flags.size):
        count += start[n] != 0
    return count


@kernel
def _select(x: Array, flags: Array, out: Array) -> None:
    start = pointer(flags)
    for i in range(len(x)):
        source, target, n, count = pointer(x[i]), pointer(out[i]), 0, 0
        while count < out.shape[1] and n < flags.size:
            target[count] = source[n]  # always written, so there is no branch
            count += start[n] != 0
            n += 1
