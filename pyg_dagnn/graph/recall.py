"""The one cache of graphs: what was built from one is found again by its content.

Neither a version nor an address would notice an edit through `.data`, NumPy or a parent
tensor. Nothing here keeps a result alive. Whoever wants to find it again holds it, most
simply by putting a dict into `HELD`, which then gets all that is recalled.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from ctypes import CDLL, c_size_t, c_void_p
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from pyg_dagnn.internals import LIBC

T = TypeVar('T')
# Each with the copies that it was built from.
Results = dict[weakref.ref[object], list[Tensor]]

HELD: ContextVar[dict[int, object] | None] = ContextVar('held', default=None)
MAX_HELD = 16  # or weights that change at each of many hops would all be kept
_BUILT: dict[Hashable, Results] = {}
_memcmp = getattr(CDLL(LIBC), 'memcmp', None)
if _memcmp is not None:
    _memcmp.argtypes = c_void_p, c_void_p, c_size_t


def recall(key: Hashable, tensors: Sequence[Tensor], build: Callable[..., T]) -> T:
    """`build(*copies of tensors)`, or a living result for this key and equal ones."""
    result: object = find(key, tensors)
    if result is None:
        with torch.inference_mode(False):  # a later training step may save it
            copies = [x.detach().clone() for x in tensors]
            result = build(*copies)
        hold(result)
        key = _with_sizes(key, tensors)
        forget = partial(_forget, _BUILT, key)
        _BUILT.setdefault(key, {})[weakref.ref(result, forget)] = copies
    return result  # type: ignore[return-value]


def find(key: Hashable, tensors: Sequence[Tensor]) -> object | None:
    if (results := _BUILT.get(_with_sizes(key, tensors))) is not None:
        for reference, copies in list(results.items()):  # threads may add more
            result = reference()
            if result is not None and all(map(_equal, copies, tensors)):
                return hold(result)
    return None


def hold(result: T) -> T:
    if (held := HELD.get()) is not None:
        held[id(result)] = held.pop(id(result), result)  # the latest come last
        if len(held) > MAX_HELD:
            del held[next(iter(held))]
    return result


def _with_sizes(key: Hashable, tensors: Sequence[Tensor]) -> Hashable:
    for x in tensors:
        key = (key, x.shape, x.dtype, x.is_cpu or x.device)
    return key


def _forget(
    built: dict[Hashable, Results], key: Hashable, reference: weakref.ref[object]
) -> None:
    results = built.get(key, {})
    results.pop(reference, None)
    if not results:
        built.pop(key, None)


def _equal(a: Tensor, b: Tensor) -> bool:
    """The C library compares several times as fast as torch."""
    is_flat = a.is_cpu and a.is_contiguous() and b.is_contiguous() and not b.is_neg()
    if _memcmp is None or not is_flat or not (start := b.data_ptr()):
        return torch.equal(a, b)
    return not _memcmp(a.data_ptr(), start, a.nbytes)
