"""Tensors as arrays for the kernels, and memory for them to write to.

torch owns all that a user may get. `Tensor.numpy` and `torch.from_numpy` would leave a
storage that cannot be resized, which reversible layers and sharding rely on.
"""

import ctypes
import mmap

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from pyg_dagnn.internals import is_tracing
from pyg_dagnn.jit.compiler import Array

HUGE = 4 << 20  # bytes; from here on, huge pages pay
_NAMES = 'bool uint8 int8 int16 int32 int64 float16 float32 float64'.split()
_TORCH = {np.dtype(name): getattr(torch, name) for name in _NAMES}
_NUMPY = {dtype: kind.str for kind, dtype in _TORCH.items()}
_CPU = torch.device('cpu')
_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, 'MADV_HUGEPAGE') else None


class _Owner:
    """What keeps an array's memory alive."""

    __slots__ = ('__array_interface__', 'tensor')
    __array_interface__: dict[str, object]
    tensor: Tensor


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """`torch.empty` on the CPU, on huge pages when it is large.

    Those fill several times as fast, and spare random reads most TLB misses.
    """
    if is_tracing():  # which would record this tensor, and not what a kernel writes
        raise RuntimeError("torch.jit.trace cannot record pyg_dagnn's kernels.")
    out = torch.empty(shape, dtype=dtype, device=_CPU)
    if out.nbytes >= HUGE and _madvise is not None:
        start = out.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        _madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(out.nbytes), mmap.MADV_HUGEPAGE
        )
    return out


def array(*shape: int, dtype: DTypeLike) -> Array:
    """`np.empty`, aligned to the cache's lines, which `tensor` takes without a copy."""
    return view(empty(*shape, dtype=_TORCH[np.dtype(dtype)]))


def can_view(x: Tensor) -> bool:
    """Whether `view` takes it without a copy."""
    return x.is_cpu and x.dtype in _NUMPY and x.is_contiguous()


def view(x: Tensor) -> Array:
    """The tensor's numbers in C order, without a copy if they are so already."""
    if not (x.data_ptr() and x.is_contiguous()) or x.is_neg():
        if x.numel() == 0:
            return np.empty(x.shape, _NUMPY[x.dtype])
        if hasattr(x, 'as_tensor'):  # PyG's `Index` only wraps its numbers
            x = x.as_tensor()
        x = x.detach().clone(memory_format=torch.contiguous_format)
        if x.is_cpu and not x.data_ptr():
            raise TypeError(f'These kernels cannot read a {type(x).__name__}.')
    if not x.is_cpu:
        raise ValueError(f'These kernels run on a CPU, but a tensor is on {x.device}.')
    owner = _Owner()
    owner.tensor = x
    owner.__array_interface__ = {
        'data': (x.data_ptr(), False),
        'shape': x.shape,
        'typestr': _NUMPY[x.dtype],
    }
    return np.asarray(owner)


def tensor(numbers: Array) -> Tensor:
    """The memory of `array` itself, if these numbers are all of it. Else a copy."""
    owner = numbers.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Owner) and owner.tensor.numel() == numbers.size:
        whole = owner.tensor
        if numbers.flags.c_contiguous:
            same = whole.shape == numbers.shape
            return (whole if same else whole.view(numbers.shape)).detach()
        if numbers.ndim == 2 and numbers.flags.f_contiguous:
            return whole.view(numbers.shape[::-1]).t().detach()
    return torch.from_numpy(numbers).clone(memory_format=torch.contiguous_format)
