"""The one cache of graphs: what was built from one is found again by its content.

Neither a version nor an address would notice an edit through `.data`, NumPy or a parent
tensor. Nothing here keeps a result alive: whoever wants to find it again holds it.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from ctypes import CDLL, c_size_t, c_void_p
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from pyg_dagnn.internals import LIBRARY

T = TypeVar('T')

_memcmp = getattr(CDLL(LIBRARY), 'memcmp', None)
# By a key and the tensors' sizes: each result, and the copies that it was built from.
_BUILT: dict[Hashable, dict[weakref.ref[object], list[Tensor]]] = {}


def recall(key: Hashable, tensors: Sequence[Tensor], build: Callable[..., T]) -> T:
    """`build(*copies of tensors)`, or a living result for this key and equal ones."""
    for tensor in tensors:
        key = (key, tensor.shape, tensor.dtype, tensor.device)
    for reference, copies in list(_BUILT.get(key, {}).items()):  # threads may add more
        result = reference()
        if result is not None and all(map(_equal, copies, tensors)):
            return result  # type: ignore[return-value]
    with torch.inference_mode(False):  # a later training step may save it
        copies = [t.detach().clone() for t in tensors]
        built = build(*copies)
    _BUILT.setdefault(key, {})[weakref.ref(built, partial(_forget, _BUILT, key))] = (
        copies
    )
    return built


def _forget(
    built: dict[Hashable, dict[weakref.ref[object], list[Tensor]]],
    key: Hashable,
    reference: weakref.ref[object],
) -> None:
    entries = built.get(key, {})
    entries.pop(reference, None)
    if not entries:
        built.pop(key, None)


def _equal(a: Tensor, b: Tensor) -> bool:
    """The C library compares several times as fast as torch."""
    is_flat = a.is_cpu and a.is_contiguous() and b.is_contiguous() and not b.is_neg()
    if _memcmp is None or not (is_flat and b.data_ptr()):
        return torch.equal(a, b)
    return not _memcmp(
        c_void_p(a.data_ptr()), c_void_p(b.data_ptr()), c_size_t(a.nbytes)
    )
