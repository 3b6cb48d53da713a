"""Memory for kernels to write to."""

import math

import torch
from torch import Tensor

import numpy as np

_HUGE = 4 << 20  # from this size NumPy asks Linux for huge pages; torch never does


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """`torch.empty` on the CPU, on huge pages when it is large.

    Those fill several times as fast, and spare random reads most TLB misses.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE:
        return torch.empty(shape, dtype=dtype, device='cpu')
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64  # rows then straddle as few cache lines as they can
    numbers = raw[start : start + size].view(str(dtype).removeprefix('torch.'))
    return torch.from_numpy(numbers.reshape(shape))
