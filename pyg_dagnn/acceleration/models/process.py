"""`accelerate` for a whole process that never asks for it, as under `pyg-dagnn run`.

A model is accelerated when it is called, however it was made, copied or loaded. So what
is saved of it can be plain. Until one can gain, neither PyG nor Numba is imported.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.data import DataLoader

from pyg_dagnn import cost, internals
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.imports import after_import, import_pyg

Args = Sequence[object]
Kwargs = Mapping[str, object]


class Observer(Protocol):
    """Hears of the outermost module of each model, and changes nothing."""

    def before_first_call(self, model: Module, args: Args, kwargs: Kwargs) -> None: ...

    def before_small_call(self, model: Module) -> None: ...

    def after_call(self, model: Module) -> None: ...


_LAYERS = ('MessagePassing', 'SortAggregation')
_TORCHS_CALL = getattr(Module, internals.CALL)
# By their ids, since a module may define equality.
_WITH_LAYERS: WeakValueDictionary[int, Module] = WeakValueDictionary()
_WITHOUT_LAYERS: WeakValueDictionary[int, Module] = WeakValueDictionary()
_AROUND: WeakValueDictionary[int, Module] = WeakValueDictionary()  # a part that gains
_RUNNING: ContextVar[Module | None] = ContextVar('waiting', default=None)
_observer: Observer | None = None


def start(observer: Observer | None = None) -> None:
    """Replace the methods that call a module and that start an epoch."""
    global _observer
    _observer = observer
    setattr(Module, internals.CALL, _call)
    after_import('torch_geometric', _enter_pyg)
    overrides.enable_everywhere()


def _enter_pyg() -> None:
    from torch_geometric.loader import DataLoader

    from pyg_dagnn.acceleration.overrides import negative_sampling

    setattr(DataLoader, internals.ITERATOR, _iterate)
    negative_sampling.register()


def _call(self: Module, /, *args: object, **kwargs: object) -> object:
    """An accelerated module has a method of its own, which comes before this one."""
    if torch.compiler.is_dynamo_compiling():
        return _TORCHS_CALL(self, *args, **kwargs)
    has_layers = _has_layers(self)
    values = (*args, *kwargs.values()) if kwargs else args
    may_gain = _may_gain(self, has_layers, values)
    if may_gain and _adopt(self, args, kwargs):
        return getattr(self, internals.CALL)(*args, **kwargs)
    if _RUNNING.get() is not None:
        return _TORCHS_CALL(self, *args, **kwargs)
    if _observer is not None and has_layers and not may_gain:
        _observer.before_small_call(self)
    token = _RUNNING.set(self)
    try:
        return _TORCHS_CALL(self, *args, **kwargs)
    finally:
        _RUNNING.reset(token)


def _has_layers(model: Module) -> bool:
    if id(model) not in _WITHOUT_LAYERS and id(model) not in _WITH_LAYERS:
        pyg = sys.modules.get('torch_geometric.nn')
        layers = tuple(getattr(pyg, name, ()) for name in _LAYERS)
        found = any(isinstance(module, layers) for module in model.modules())
        (_WITH_LAYERS if found else _WITHOUT_LAYERS)[id(model)] = model
        return found
    return id(model) not in _WITHOUT_LAYERS


def _may_gain(model: Module, has_layers: bool, values: Args) -> bool:
    """From a large graph, or from sparse features. Overrides need no model."""
    if has_layers:
        size = cost.size_of(values)
        if size == 0 or cost.pays(cost.CALL, size):
            return True
    for x in values:
        if type(x) is Tensor and cost.pays(cost.SCAN, x.numel()) and _looks_sparse(x):
            return next(model.parameters(), None) is not None  # and is not a loss
    return id(model) in _AROUND


def _looks_sparse(x: Tensor) -> bool:
    is_matrix = x.dim() == 2 and x.layout == torch.strided and not x.is_nested
    if not (is_matrix and x.is_cpu and x.is_floating_point()) or x.requires_grad:
        return False
    if (
        internals.is_tracing()
        or internals.is_transforming()
        or internals.dispatch_modes()
    ):
        return False
    with internals.without_overrides():
        rows = x[:: len(x) // 4 + 1]
        return cost.pays(cost.SPARSE_ONCE, int(rows.count_nonzero()) / rows.numel())


def _adopt(model: Module, args: Args, kwargs: Kwargs) -> bool:
    """Accelerate it, unless it is to be left alone."""
    import_pyg()
    from pyg_dagnn.acceleration.models.call import LEFT_ALONE, Call, call_of

    def is_free(module: Module) -> bool:
        is_taken = id(module) in LEFT_ALONE or call_of(module) is not None
        return not (is_taken or isinstance(module, torch.jit.ScriptModule))

    is_wrapped = internals.is_replica(model) or internals.uncompiled(model) is not model
    is_traced = any(isinstance(x, torch.fx.Proxy) for x in (*args, *kwargs.values()))
    if is_wrapped or is_traced or torch.compiler.is_compiling() or not is_free(model):
        return False
    if (outer := _RUNNING.get()) is not None:
        _AROUND[id(outer)] = outer  # it keeps its data elsewhere than in its arguments
    if _observer is not None:
        _observer.before_first_call(model, args, kwargs)
    for module in model.modules():
        call = Call(module, True).install() if is_free(module) else call_of(module)
        if call is not None and _observer is not None:
            call.after_call = _observer.after_call if module is model else None
    return True


def _iterate(self: DataLoader[object]) -> Iterator[object]:
    from pyg_dagnn.batching import loaders

    return loaders.iterate(self)
