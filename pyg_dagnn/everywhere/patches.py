"""The two methods that are replaced for the whole process.

A model is accelerated at its first call, however it was made, copied or loaded. So what
is saved of it can be plain.
"""

from collections.abc import Iterator
from weakref import WeakValueDictionary

import torch
from torch.nn import Module
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn import internals
from pyg_dagnn.everywhere import Observer

_TORCHS_CALL = getattr(Module, internals.CALL)
_SEEN: WeakValueDictionary[int, Module] = WeakValueDictionary()
_observer: Observer | None = None


def apply(observer: Observer | None) -> None:
    global _observer
    _observer = observer
    setattr(Module, internals.CALL, _call)
    setattr(DataLoader, internals.ITERATOR, _iterate)


def _call(self: Module, /, *args: object, **kwargs: object) -> object:
    """An accelerated module has a method of its own, which comes before this one."""
    may_have_layers = internals.has_children(self) or isinstance(self, MessagePassing)
    if not may_have_layers or torch.compiler.is_compiling() or id(self) in _SEEN:
        return _TORCHS_CALL(self, *args, **kwargs)
    if any(isinstance(x, torch.fx.Proxy) for x in (*args, *kwargs.values())):
        return _TORCHS_CALL(self, *args, **kwargs)  # as `to_hetero` reads it
    _SEEN[id(self)] = self
    if internals.CALL not in vars(self) and _is_pygs(self):
        from pyg_dagnn.everywhere.models import adopt

        if (call := adopt(self, args, kwargs, _observer)) is not None:
            return call(*args, **kwargs)
    return _TORCHS_CALL(self, *args, **kwargs)


def _is_pygs(model: Module) -> bool:
    if internals.is_replica(model) or internals.uncompiled(model) is not model:
        return False
    return any(isinstance(module, MessagePassing) for module in model.modules())


def _iterate(self: DataLoader) -> Iterator[object]:
    from pyg_dagnn.batching import loaders

    return loaders.iterate(self)
