"""`accelerate` for a whole process that never asks for it, as under `pyg-dagnn run`.

A model is accelerated when it is called, however it was made, copied or loaded. So what
is saved of it can be plain.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Protocol
from weakref import WeakValueDictionary

import torch
from torch.nn import Module
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn import cost, internals
from pyg_dagnn.acceleration import overrides

Args = Sequence[object]
Kwargs = Mapping[str, object]


class Observer(Protocol):
    """Hears of the outermost module of each model, and changes nothing."""

    def before_first_call(self, model: Module, args: Args, kwargs: Kwargs) -> None: ...

    def before_small_call(self, model: Module) -> None: ...

    def after_call(self, model: Module) -> None: ...


_TORCHS_CALL = getattr(Module, internals.CALL)
# By their ids, since a module may define equality.
_WITHOUT_GAIN: WeakValueDictionary[int, Module] = WeakValueDictionary()
_WAITING: WeakValueDictionary[int, Module] = WeakValueDictionary()  # for a large call
_LARGE: WeakValueDictionary[int, Module] = WeakValueDictionary()  # in one of its layers
_RUNNING: ContextVar[Module | None] = ContextVar('waiting', default=None)
_observer: Observer | None = None


def start(observer: Observer | None = None) -> None:
    """Replace the methods that call a module and that start an epoch."""
    global _observer
    _observer = observer
    setattr(Module, internals.CALL, _call)
    setattr(DataLoader, internals.ITERATOR, _iterate)
    overrides.enable_everywhere()


def _call(self: Module, /, *args: object, **kwargs: object) -> object:
    """An accelerated module has a method of its own, which comes before this one."""
    may_have_layers = internals.children(self) or isinstance(self, MessagePassing)
    if (
        not may_have_layers
        or torch.compiler.is_compiling()
        or id(self) in _WITHOUT_GAIN
    ):
        return _TORCHS_CALL(self, *args, **kwargs)
    if id(self) in _WAITING or _has_layers(self):
        values = (*args, *kwargs.values())
        size = cost.size_of(values)
        is_small = (
            size > 0 and not cost.pays(cost.CALL, size) and id(self) not in _LARGE
        )
        if is_small or any(isinstance(x, torch.fx.Proxy) for x in values):
            return _wait(self, args, kwargs)
        if _adopt(self, args, kwargs):
            return getattr(self, internals.CALL)(*args, **kwargs)
    _WITHOUT_GAIN[id(self)] = self
    return _TORCHS_CALL(self, *args, **kwargs)


def _has_layers(model: Module) -> bool:
    if internals.is_replica(model) or internals.uncompiled(model) is not model:
        return False
    return any(isinstance(module, MessagePassing) for module in model.modules())


def _wait(model: Module, args: Args, kwargs: Kwargs) -> object:
    _WAITING[id(model)] = model
    if _RUNNING.get() is not None:
        return _TORCHS_CALL(model, *args, **kwargs)
    if _observer is not None:
        _observer.before_small_call(model)
    token = _RUNNING.set(model)
    try:
        return _TORCHS_CALL(model, *args, **kwargs)
    finally:
        _RUNNING.reset(token)


def _adopt(model: Module, args: Args, kwargs: Kwargs) -> bool:
    """Accelerate it, unless it is to be left alone."""
    from pyg_dagnn.acceleration.models.call import LEFT_ALONE, Call, call_of

    def is_free(module: Module) -> bool:
        is_taken = id(module) in LEFT_ALONE or call_of(module) is not None
        return not (is_taken or isinstance(module, torch.jit.ScriptModule))

    if not is_free(model):
        return False
    if (outer := _RUNNING.get()) is not None:
        _LARGE[id(outer)] = outer  # it keeps its graph elsewhere than in its arguments
    if _observer is not None:
        _observer.before_first_call(model, args, kwargs)
    for module in model.modules():
        call = Call(module, True).install() if is_free(module) else call_of(module)
        if call is not None and _observer is not None:
            call.after_call = _observer.after_call if module is model else None
    return True


def _iterate(self: DataLoader) -> Iterator[object]:
    from pyg_dagnn.batching import loaders

    return loaders.iterate(self)
