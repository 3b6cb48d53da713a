"""The two methods that are replaced for the whole process.

A model is accelerated when it is called, however it was made, copied or loaded. So what
is saved of it can be plain.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from weakref import WeakValueDictionary

import torch
from torch.nn import Module
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn import internals
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.everywhere import Observer
from pyg_dagnn.sizes import MIN_SIZE, size_of

_TORCHS_CALL = getattr(Module, internals.CALL)
_SEEN: WeakValueDictionary[int, Module] = WeakValueDictionary()
# Models whose calls were too small to gain, or were traced, as by `to_hetero`.
_WAITING: WeakValueDictionary[int, Module] = WeakValueDictionary()
_running: ContextVar[Module | None] = ContextVar('running', default=None)  # of those
_LARGE: WeakValueDictionary[int, Module] = WeakValueDictionary()
_observer = Observer()


def apply(observer: Observer) -> None:
    global _observer
    _observer = observer
    setattr(Module, internals.CALL, _call)
    setattr(DataLoader, internals.ITERATOR, _iterate)
    overrides.enable_everywhere()


def _call(self: Module, /, *args: object, **kwargs: object) -> object:
    """An accelerated module has a method of its own, which comes before this one."""
    may_have_layers = internals.children(self) or isinstance(self, MessagePassing)
    if not may_have_layers or torch.compiler.is_compiling() or id(self) in _SEEN:
        return _TORCHS_CALL(self, *args, **kwargs)
    if id(self) in _WAITING or _is_pygs(self):
        values = (*args, *kwargs.values())
        is_tiny = 0 < size_of(values) < MIN_SIZE and id(self) not in _LARGE
        if is_tiny or any(isinstance(x, torch.fx.Proxy) for x in values):
            return _wait(self, args, kwargs)
        from pyg_dagnn.everywhere.models import adopt

        _WAITING.pop(id(self), None)
        if (outer := _running.get()) is not None:
            _LARGE[id(outer)] = outer  # it keeps its graph elsewhere than in arguments
        if (call := adopt(self, args, kwargs, _observer)) is not None:
            return call(*args, **kwargs)
    _SEEN[id(self)] = self
    return _TORCHS_CALL(self, *args, **kwargs)


def _wait(
    model: Module, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    _WAITING[id(model)] = model
    if _running.get() is not None:
        return _TORCHS_CALL(model, *args, **kwargs)
    _observer.before_small_call(model)
    token = _running.set(model)
    try:
        return _TORCHS_CALL(model, *args, **kwargs)
    finally:
        _running.reset(token)


def _is_pygs(model: Module) -> bool:
    if internals.is_replica(model) or internals.uncompiled(model) is not model:
        return False
    return any(isinstance(module, MessagePassing) for module in model.modules())


def _iterate(self: DataLoader) -> Iterator[object]:
    from pyg_dagnn.batching import loaders

    return loaders.iterate(self)
