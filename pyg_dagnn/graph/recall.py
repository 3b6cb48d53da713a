"""What was built from a graph is found again by the graph's content.

Neither a version nor an address would notice an edit through `.data`, NumPy or a parent
tensor. Nothing here keeps a result alive: whoever wants to find it again holds it.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

T = TypeVar('T')

_ORIGINS: WeakKeyDictionary[object, tuple[object, list[Tensor]]] = WeakKeyDictionary()


def recall(key: object, tensors: Sequence[Tensor], build: Callable[..., T]) -> T:
    """`build(*copies of tensors)`, or a living result for this key and equal ones."""
    key = (key, [(t.shape, t.dtype, t.device) for t in tensors])
    for reference in _ORIGINS.keyrefs():  # a copy, which other threads cannot change
        if (result := reference()) is not None:
            known, copies = _ORIGINS[result]
            if known == key and all(map(_equal, copies, tensors)):
                return cast(T, result)
    with torch.inference_mode(False):  # a later training step may save it
        copies = [t.detach().clone() for t in tensors]
        built = build(*copies)
    _ORIGINS[built] = (key, copies)
    return built


def _equal(a: Tensor, b: Tensor) -> bool:
    if a.is_cpu and a.dtype != torch.bfloat16:  # NumPy compares several times as fast
        return bool((a.numpy() == b.numpy(force=True)).all())
    return torch.equal(a, b)
