"""Copies, types, devices and caches. Each method is both a storage's and a matrix's."""

import copy as copying
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from .storage import SparseStorage
from .tensor import SparseTensor

Sparse = TypeVar('Sparse', SparseStorage, SparseTensor)
Device = torch.device | str | int
CACHES = ('rowcount', 'colptr', 'colcount', 'csr2csc', 'csc2csr')


def copy(src: Sparse) -> Sparse:
    return _mapped(src, lambda x: x)


def clone(src: Sparse) -> Sparse:
    return _mapped(src, torch.clone)


def detach(src: Sparse) -> Sparse:
    return _mapped(src, torch.detach)


def type(src: Sparse, dtype: torch.dtype, non_blocking: bool = False) -> Sparse:
    out, value = copy(src), _storage(src).value()
    if value is not None:
        out.set_value_(value.to(dtype, non_blocking), 'coo')
    return out


def type_as(src: Sparse, tensor: Tensor, non_blocking: bool = False) -> Sparse:
    return type(src, tensor.dtype, non_blocking)


def to_device(src: Sparse, device: Device, non_blocking: bool = False) -> Sparse:
    return _mapped(src, lambda x: x.to(device, non_blocking=non_blocking))


def device_as(src: Sparse, tensor: Tensor, non_blocking: bool = False) -> Sparse:
    return to_device(src, tensor.device, non_blocking)


def to(
    src: Sparse,
    *args: Device | torch.dtype | Tensor | bool | None,
    device: Device | None = None,
    dtype: torch.dtype | None = None,
    non_blocking: bool = False,
) -> Sparse:
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, torch.dtype):
            dtype = arg
        elif isinstance(arg, bool):
            non_blocking = arg
        else:
            device = arg
    src = src if dtype is None else type(src, dtype, non_blocking)
    return src if device is None else to_device(src, device, non_blocking)


def cpu(src: Sparse) -> Sparse:
    return to_device(src, 'cpu')


def cuda(
    src: Sparse, device: Device | None = None, non_blocking: bool = False
) -> Sparse:
    return to_device(src, 'cuda' if device is None else device, non_blocking)


def pin_memory(src: Sparse) -> Sparse:
    return _mapped(src, Tensor.pin_memory)


def is_pinned(src: Sparse) -> bool:
    return all(x.is_pinned() for x in _tensors(src).values())


def share_memory_(src: Sparse) -> Sparse:
    for x in _tensors(src).values():
        x.share_memory_()
    return src


def is_shared(src: Sparse) -> bool:
    return all(x.is_shared() for x in _tensors(src).values())


def fill_cache_(src: Sparse) -> Sparse:
    for name in CACHES:
        getattr(_storage(src), name)()
    return src


def clear_cache_(src: Sparse) -> Sparse:
    for name in CACHES:
        setattr(_storage(src), f'_{name}', None)
    return src


def cached_keys(src: Sparse) -> list[str]:
    return [name for name in CACHES if has(src, name)]


def num_cached_keys(src: Sparse) -> int:
    return len(cached_keys(src))


def has(src: Sparse, name: str) -> bool:
    return f'_{name}' in _tensors(src)


def _storage(src: Sparse) -> SparseStorage:
    return src.storage if isinstance(src, SparseTensor) else src


def _tensors(src: Sparse) -> dict[str, Tensor]:
    return {k: x for k, x in vars(_storage(src)).items() if isinstance(x, Tensor)}


def _mapped(src: Sparse, function: Callable[[Tensor], Tensor]) -> Sparse:
    storage = copying.copy(_storage(src))
    vars(storage).update({k: function(x) for k, x in _tensors(src).items()})
    return (
        SparseTensor.from_storage(storage) if isinstance(src, SparseTensor) else storage
    )
