"""The one cache of graphs: what was built from one is found again by its content.

Neither a version nor an address would notice an edit through `.data`, NumPy or a parent
tensor. Nothing here keeps a result alive: whoever wants to find it again holds it.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar, cast

import torch
from torch import Tensor

from pyg_dagnn.jit.buffers import view

T = TypeVar('T')

# By a key and the tensors' sizes: each result, and the copies that it was built from.
_BUILT: dict[Hashable, dict[weakref.ref[object], list[Tensor]]] = {}


def recall(key: Hashable, tensors: Sequence[Tensor], build: Callable[..., T]) -> T:
    """`build(*copies of tensors)`, or a living result for this key and equal ones."""
    key = (key, *[(t.shape, t.dtype, t.device) for t in tensors])
    for reference, copies in list(_BUILT.get(key, {}).items()):  # threads may add more
        result = reference()
        if result is not None and all(map(_equal, copies, tensors)):
            return cast(T, result)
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
    if a.is_cpu and a.dtype != torch.bfloat16:  # NumPy compares several times as fast
        return bool((view(a) == view(b)).all())
    return torch.equal(a, b)
