"""Memory for kernels to write to."""

import ctypes
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.jit.compiler import Array

_HUGE = 4 << 20  # from this size NumPy asks Linux for huge pages; torch never does
_SMALL = 4 << 10  # aligning less than this costs more than it saves


def array(*shape: int, dtype: Any) -> Array:
    """`np.empty`, aligned so that rows straddle as few cache lines as they can."""
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape) * itemsize
    if size < _SMALL or shape[-1] * itemsize % 16:  # such rows straddle them anyway
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64
    return np.ndarray(shape, dtype, raw, start)


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """`torch.empty` on the CPU, on huge pages when it is large.

    Those fill several times as fast, and spare random reads most TLB misses.
    """
    if math.prod(shape) * dtype.itemsize < _HUGE:
        return torch.empty(shape, dtype=dtype, device='cpu')
    # Integers of the same size stand in, since NumPy lacks some of torch's types.
    return torch.from_numpy(array(*shape, dtype=f'i{dtype.itemsize}')).view(dtype)


def view(x: Tensor) -> Array:
    """The tensor's numbers in C order, without a copy if they are so already."""
    return x.contiguous().numpy(force=True)


def tensor(numbers: Array) -> Tensor:
    # NumPy gives an empty array zero strides, which torch's compilers reject.
    result = torch.from_numpy(numbers)
    return result if numbers.size else result.new_empty(numbers.shape)
