"""A graph on a device, for the kernels that read it on the CPU.

It is copied once. Later calls compare it on its device, which is far quicker.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from pyg_dagnn.graph.recall import recall

T = TypeVar('T')
# By memory and not by tensor, as each `edge_index[0]` is a new one.
_KEPT: WeakKeyDictionary[UntypedStorage, dict[Hashable, object]] = WeakKeyDictionary()


def on_cpu(x: Tensor) -> Tensor:
    """Nobody may write to the result."""
    return x if x.is_cpu else kept(on_cpu, [x], lambda copy: copy.cpu())


def kept(key: Hashable, tensors: Sequence[Tensor], build: Callable[..., T]) -> T:
    """`recall`, whose result lasts as long as the first tensor's memory."""
    result, first = recall(key, tensors, build), tensors[0]
    place = key, first.storage_offset(), first.shape
    _KEPT.setdefault(first.untyped_storage(), {})[place] = result
    return result
