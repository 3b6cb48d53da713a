"""Turns acceleration on and off, for one model and nothing else."""

import math
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import TypeVar

import torch
from torch.nn import Module
from torch.utils.data import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn import internals
from pyg_dagnn.acceleration import layers
from pyg_dagnn.acceleration.features import MAX_CALLS, WATCH, Watch
from pyg_dagnn.acceleration.scope import CURRENT, Memory, Scope, current_scope
from pyg_dagnn.acceleration.stand_in import StandIn, replaced
from pyg_dagnn.batching import loaders
from pyg_dagnn.dispatch.layer import HopLayer
from pyg_dagnn.dispatch.modules import own_methods
from pyg_dagnn.dispatch.routing import PYG, Route
from pyg_dagnn.ops.nonzeros import FINDINGS, Findings
from pyg_dagnn.sizes import size_of

M = TypeVar('M', bound=Module)
T = TypeVar('T', bound=Module | loaders.Loader)
Function = Callable[..., object]
# By their ids, the modules that were put back, which `pyg-dagnn run` then leaves alone.
DECLINED: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


def accelerate(model: T, enabled: bool = True, *, dropout: bool = True) -> T:
    r"""Run a PyG model faster, with its code unchanged and its results up to rounding.

    Each `message` is recorded and planned, so that it needs no tensor with a row for
    each edge. Dropout and linear layers visit only the non-zeros of sparse features.
    A `DataLoader` gives the same batches, without a loop over their graphs.

    Args:
        model: Any module, a single layer or a loader. It is changed, and returned.
        enabled: If false, put it back as it was.
        dropout: Draw dropout's masks in the kernels. They have torch's distribution,
            but a seed gives others than torch's.
    """
    if isinstance(model, DataLoader):
        loaders.switch(model, enabled)
        return model
    if not isinstance(model, Module):
        raise TypeError(
            'accelerate takes a DataLoader or a torch.nn.Module, got '
            f'{type(model).__name__}.'
        )
    if enabled and isinstance(model, torch.jit.ScriptModule):
        raise TypeError('A scripted model cannot be accelerated. Pass the original.')
    unknown = set()
    for module in model.modules():
        _remove(module.__dict__)
        if not enabled:
            DECLINED[id(module)] = module
        elif not isinstance(module, torch.jit.ScriptModule):
            Call(module, dropout).install()
            if isinstance(module, MessagePassing):
                unknown.add(layers.unknown_insides(module))
    for reason in filter(None, unknown):
        warnings.warn(f'{reason}, so the layers run as in PyG.', stacklevel=2)
    return model


def call_of(module: Module) -> 'Call | None':
    found = module.__dict__.get(internals.CALL)
    return found if isinstance(found, Call) else None


class Call:
    """Takes the place of the method that runs one module's hooks and `forward`.

    Only the instance has it, so classes see no change.
    """

    route: Route | None = None  # of a layer's last call
    findings: Findings | None = None  # of the last call that began at this module
    is_whole = True  # TorchScript takes the module's methods away
    drops = True  # until a large training call has had no dropout
    unknown: str | None = '?'

    def __init__(self, module: Module, dropout: bool) -> None:
        # A cycle through the module would keep its weights in memory. The one through
        # its state ends with it, and lets `load().encode(x)` outlive the module.
        self.module = weakref.ref(module, partial(_remove, module.__dict__))
        self.cls = type(module)
        self.state = module.__dict__
        self.memory = Memory(dropout)
        self.is_layer = isinstance(module, MessagePassing)
        self._if_tiny = None if isinstance(module, HopLayer) else layers.TINY

    def install(self) -> None:
        module = self._module()
        module.__dict__.update(
            {
                internals.CALL: self,
                internals.REPLICATE: self.replicate,
                '__reduce_ex__': self.reduce,
            }
        )
        for name, function in _entrances(module).items():
            module.__dict__.setdefault(name, Method(self, function))
            module.__dict__['__prepare_scriptable__'] = self.prepare_scriptable

    def __call__(self, *args: object, **kwargs: object) -> object:
        module = self.module()
        if torch.compiler.is_dynamo_compiling():
            return getattr(type(module), internals.CALL)(module, *args, **kwargs)
        # A module that was made from a copy of this one's `__dict__` has us too.
        caller = sys._getframe(1).f_locals.get('self')
        if (
            caller is not module
            and isinstance(caller, Module)
            and call_of(caller) is self
        ):
            return self._renewed(caller)(*args, **kwargs)
        module = self._module() if module is None else module
        if not self.is_whole:
            return self._renewed(module)(*args, **kwargs)

        own = module.__dict__.get('forward')
        if internals.is_hooked(module) or internals.is_tracing():
            return _unseen(module, args, kwargs)
        is_usual = own is None or type(own) is Method
        forward = type(module).forward if is_usual else _own_forward
        return self.run(module, forward, args, kwargs)

    def run(
        self,
        module: Module,
        function: Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        """`function(module, ...)`, which is `forward` or another of its methods."""
        scope, watch = current_scope(), WATCH.get()
        if watch is None:
            return self._begin(module, function, args, kwargs)
        if self.is_layer and (scope is None or scope.module is not module):
            return self._run_layer(module, watch, function, args, kwargs)
        if scope is None:
            if watch.is_on:
                scope = Scope(module, self.memory, is_layer=False)
                return scope.call(function, (module, *args), kwargs)
        elif not scope.is_layer:
            if watch.calls > MAX_CALLS and not watch.is_useful():
                watch.turn(False)
        elif args and type(args[0]) is StandIn and module is scope.module.aggr_module:
            with internals.without_overrides():
                out = layers.aggregate(*args, **kwargs)  # type: ignore[arg-type]
            if out is not None:
                return out
        return function(module, *args, **kwargs)

    def _begin(
        self,
        module: Module,
        function: Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        """The outermost call. Small arguments are watched only while features that are
        kept elsewhere turn up."""
        if torch.compiler.is_exporting():
            return function(module, *args, **kwargs)
        is_large = not self.is_layer and _size(args, kwargs) >= layers.MIN_SIZE
        may_drop = is_large and self.drops and self.memory.dropout and module.training
        watch, before = Watch(may_drop), self.findings
        self.findings = watch.findings
        tokens = WATCH.set(watch), FINDINGS.set(watch.findings)
        if is_large or (not self.is_layer and (before is None or before.are_sparse)):
            watch.turn(True)
        try:
            return self.run(module, function, args, kwargs)
        finally:
            if watch.is_on:
                watch.turn(False)
            if may_drop:
                self.drops = watch.has_seen_dropout
            WATCH.reset(tokens[0])
            FINDINGS.reset(tokens[1])

    def _run_layer(
        self,
        layer: MessagePassing,
        watch: Watch,
        function: Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if was_on := watch.is_on:
            watch.turn(False)
        if self.unknown == '?':  # a module that is being unpickled has no state yet
            self.unknown = layers.unknown_insides(layer)
        try:
            size = _size(args, kwargs)
            if self.unknown or size < layers.MIN_SIZE or size <= self.memory.too_small:
                self.route = Route(PYG, self.unknown) if self.unknown else self._if_tiny
                return function(layer, *args, **kwargs)
            out, self.route = layers.call(layer, self.memory, function, args, kwargs)
            if self.route == layers.TINY and size < math.inf:
                self.memory.too_small = size
            return out
        finally:
            if was_on or watch.is_on:
                outer = current_scope()
                is_wanted = watch.is_useful() or bool(outer and outer.is_layer)
                watch.turn(was_on and is_wanted)

    def reduce(self, protocol: int) -> tuple[object, ...]:
        """The module's `__reduce_ex__`: a copy gets a `Call` of its own."""
        recipe = self.plain_recipe(protocol)
        return (restore, (recipe[0], recipe[1], self.memory.dropout), *recipe[2:])

    def plain_recipe(self, protocol: int) -> tuple[object, ...]:
        return tuple(_plain_copy(self._module()).__reduce_ex__(protocol))

    def replicate(self) -> Module:
        """For `DataParallel`, whose replicas run as in PyG."""
        return getattr(_plain_copy(self._module()), internals.REPLICATE)()

    def prepare_scriptable(self) -> Module:
        """TorchScript reads plain methods. The next call puts ours back."""
        module, self.is_whole = self._module(), False
        _remove_methods(module.__dict__)
        prepare = getattr(module, '__prepare_scriptable__', None)
        return module if prepare is None else prepare()

    def __deepcopy__(self, memo: dict[int, object]) -> 'Call':
        """In a deep copy of a `__dict__`. It finds its module at the first call."""
        return type(self)(Module(), self.memory.dropout)

    def _renewed(self, module: Module) -> 'Call':
        _remove(module.__dict__)
        call = type(self)(module, self.memory.dropout)
        call.install()
        return call

    def _module(self) -> Module:
        module = self.module()
        if module is None:
            module = object.__new__(self.cls)
            module.__dict__ = self.state
        return module


class Method:
    """A module's own method, which people may call in place of the module."""

    def __init__(self, call: Call, function: Function) -> None:
        self._call = call
        self._function = function

    def __call__(self, *args: object, **kwargs: object) -> object:
        module = self._call._module()
        if torch.compiler.is_dynamo_compiling():
            return self._function(module, *args, **kwargs)
        function = getattr(type(module), self._function.__name__, self._function)
        return self._call.run(module, function, args, kwargs)

    @property
    def __wrapped__(self) -> Function:
        return MethodType(self._function, self._call._module())

    def __getattr__(self, name: str) -> object:
        if name in ('_call', '_function', '__deepcopy__', '__setstate__'):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def restore(make: Callable[..., M], args: Sequence[object], dropout: bool) -> M:
    """Pickles of accelerated modules name this function, so it stays here."""
    module = make(*args)
    Call(module, dropout).install()
    return module


def _entrances(module: Module) -> dict[str, Function]:
    """The methods that gain from a scope of their own, if they are called directly."""
    found = {}
    for name, function in own_methods(module).items():
        words = ' '.join(function.__code__.co_names).lower()
        is_step = name != 'forward' and hasattr(MessagePassing, name)
        if not is_step and ('drop' in words or 'propagate' in words):
            found[name] = function
    if isinstance(module, MessagePassing) and not isinstance(module, HopLayer):
        found['forward'] = type(module).forward
    return {
        n: f
        for n, f in found.items()
        if getattr(f, '__name__', '') == n and getattr(type(module), n) is f
    }


def _size(args: Sequence[object], kwargs: Mapping[str, object]) -> float:
    return size_of((*args, *kwargs.values()) if kwargs else args)


def _own_forward(module: Module, *args: object, **kwargs: object) -> object:
    return module.forward(*args, **kwargs)


def _unseen(
    module: Module, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Hooks get plain tensors, since `forward` ends its own scope before they run."""
    args, kwargs = replaced((args, kwargs), lambda x: x.settle())
    token = CURRENT.set(None)
    try:
        return getattr(type(module), internals.CALL)(module, *args, **kwargs)
    finally:
        CURRENT.reset(token)


def _plain_copy(module: M) -> M:
    plain = object.__new__(type(module))
    plain.__dict__.update(module.__dict__)
    _remove(plain.__dict__)
    return plain


def _remove_methods(state: dict[str, object]) -> None:
    for name, value in list(state.items()):
        is_ours = type(value) is MethodType and isinstance(value.__self__, Call)
        if type(value) is Method or (is_ours and name == '__prepare_scriptable__'):
            del state[name]


def _remove(state: dict[str, object], *_: object) -> None:
    if isinstance(state.get(internals.CALL), Call):
        _remove_methods(state)
        for name in internals.CALL, internals.REPLICATE, '__reduce_ex__':
            del state[name]
