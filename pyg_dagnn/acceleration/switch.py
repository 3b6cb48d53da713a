"""Turns acceleration on and off, for one model and nothing else."""

import contextlib
import copy
import math
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import TypeVar

import torch
from torch.nn import (
    Module,
    MultiheadAttention,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from torch.utils.data import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn import internals
from pyg_dagnn.acceleration import features, layers, overrides, stand_in
from pyg_dagnn.acceleration.scope import CURRENT, Memory, Scope, current_scope
from pyg_dagnn.acceleration.stand_in import StandIn, replaced
from pyg_dagnn.batching import loaders
from pyg_dagnn.batching.loaders import with_own_state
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
# These take another path for a tensor of any subclass.
_CHOOSE_BY_TYPE = (MultiheadAttention, TransformerEncoder, TransformerEncoderLayer)


def accelerate(model: T, enabled: bool = True, *, dropout: bool = True) -> T:
    r"""Run a PyG model faster, with its code unchanged and its results up to rounding.

    Each `message` is recorded and planned, so that it needs no tensor with a row for
    each edge. Dropout and linear layers visit only the non-zeros of sparse features.
    A `DataLoader` gives the same batches, without a loop over their graphs.

    Args:
        model: Any module, a single layer or a loader. It is changed, and returned.
        enabled: If false, put it back as it was.
        dropout: If false, leave dropout to torch. The masks are the same either way.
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
    was_large = True  # whether the last call that began here had a large tensor
    unknown: str | None = '?'

    def __init__(self, module: Module, dropout: bool) -> None:
        # A cycle through the module would keep its weights in memory. The one through
        # its state ends with it, and lets `load().encode(x)` outlive the module.
        self.module = weakref.ref(module, partial(_remove, module.__dict__))
        self.cls = type(module)
        self.state = module.__dict__
        self.dropout = bool(dropout)
        self.memory = Memory()
        self.asks_for_plain_tensors = isinstance(module, _CHOOSE_BY_TYPE)
        self.is_layer = isinstance(module, MessagePassing)
        self._if_tiny = None if isinstance(module, HopLayer) else layers.TINY

    def install(self) -> None:
        for part in overrides, features, stand_in:
            part.register()
        module, self.is_whole = self._module(), True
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
            self.install()
        return self.call_module(module, args, kwargs)

    def call_module(
        self, module: Module, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        own = module.__dict__.get('forward')
        is_seen = internals.is_hooked(module) or internals.is_tracing()
        if is_seen or self.asks_for_plain_tensors:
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
        if overrides.ACTIVE.get(None) is not self.dropout:
            token = overrides.ACTIVE.set(self.dropout)
            try:
                return self.run(module, function, args, kwargs)
            finally:
                overrides.ACTIVE.reset(token)
        scope, findings = current_scope(), FINDINGS.get()
        if findings is None:
            return self._begin(module, function, args, kwargs)
        if self.is_layer and (scope is None or scope.module is not module):
            return self._run_layer(module, findings, function, args, kwargs)
        if scope is None:
            if internals.has_our_key():
                scope = Scope(module, self.memory, is_layer=False)
                return scope.call(function, (module, *args), kwargs)
        elif args and type(args[0]) is StandIn and _aggregates(scope, module):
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
        """The outermost call. Its tensors may be kept elsewhere than in its arguments,
        so the last call also says whether its operators are worth a look."""
        if torch.compiler.is_exporting():
            return function(module, *args, **kwargs)
        is_large = self.was_large or _size(args, kwargs) >= layers.MIN_SIZE
        before, findings = self.findings, Findings()
        self.findings = findings
        token, had_key = FINDINGS.set(findings), internals.has_our_key()
        internals.set_our_key(is_large)
        try:
            return self.run(module, function, args, kwargs)
        finally:
            internals.set_our_key(had_key)
            FINDINGS.reset(token)
            del before  # which kept the last scan of the features for this call
            self.was_large = findings.are_sparse or findings.has_large_graph

    def _run_layer(
        self,
        layer: MessagePassing,
        findings: Findings,
        function: Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if self.unknown == '?':  # a module that is being unpickled has no state yet
            self.unknown = layers.unknown_insides(layer)
        had_key = internals.has_our_key()
        internals.set_our_key(False)
        try:
            size = _size(args, kwargs)
            if self.unknown or size < layers.MIN_SIZE or size <= self.memory.too_small:
                self.route = Route(PYG, self.unknown) if self.unknown else self._if_tiny
                return function(layer, *args, **kwargs)
            findings.has_large_graph = True
            out, self.route = layers.call(layer, self.memory, function, args, kwargs)
            if self.route == layers.TINY and size < math.inf:
                self.memory.too_small = size
            return out
        finally:
            internals.set_our_key(had_key)

    def reduce(self, protocol: int) -> tuple[object, ...]:
        """The module's `__reduce_ex__`: a copy gets a `Call` of its own."""
        recipe = self.plain_recipe(protocol)
        return (restore, (recipe[0], recipe[1], self.dropout), *recipe[2:])

    def plain_recipe(self, protocol: int) -> tuple[object, ...]:
        with _plain(self._module()) as module:
            return with_own_state(module.__reduce_ex__(protocol))

    def replicate(self) -> Module:
        """For `DataParallel`, whose replicas run as in PyG."""
        with _plain(self._module()) as module:
            return getattr(module, internals.REPLICATE)()

    def prepare_scriptable(self) -> Module:
        """TorchScript reads plain methods. The next call puts ours back."""
        module, self.is_whole = self._module(), False
        _remove_methods(module.__dict__)
        prepare = getattr(module, '__prepare_scriptable__', None)
        return module if prepare is None else prepare()

    def __deepcopy__(self, memo: dict[int, object]) -> 'Call':
        """In a deep copy of a `__dict__`. It finds its module at the first call."""
        return type(self)(Module(), self.dropout)

    def _renewed(self, module: Module) -> 'Call':
        _remove(module.__dict__)
        call = type(self)(module, self.dropout)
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

    def __reduce__(self) -> tuple[object, ...]:
        """As a bound method's."""
        return getattr, (self._call._module(), self._function.__name__)

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        call, name = self._call, self._function.__name__
        if id(call) in memo:  # as a part of the module's `__dict__`
            return Method(copy.deepcopy(call, memo), self._function)
        return getattr(copy.deepcopy(call._module(), memo), name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (
            other.__wrapped__ if type(other) is Method else other
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    @property
    def __wrapped__(self) -> Function:
        return MethodType(self._function, self._call._module())

    def __getattr__(self, name: str) -> object:
        if name in ('_call', '_function'):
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


def _aggregates(scope: Scope, module: Module) -> bool:
    return scope.is_layer and module is scope.module.aggr_module


@contextlib.contextmanager
def _plain(module: M) -> Iterator[M]:
    """Without us, for a moment. A plain copy would run the class's `__del__`."""
    before = dict(module.__dict__)
    _remove(module.__dict__)
    ours = {name: x for name, x in before.items() if name not in module.__dict__}
    try:
        yield module
    finally:
        module.__dict__.update(ours)


def _remove_methods(state: dict[str, object]) -> None:
    call = state.get(internals.CALL)
    for name, value in list(state.items()):
        if (
            type(value) is Method
            and value._call is call
            and value._function.__name__ == name
        ):
            del state[name]
    if getattr(state.get('__prepare_scriptable__'), '__self__', None) is call:
        state.pop('__prepare_scriptable__', None)


def _remove(state: dict[str, object], *_: object) -> None:
    if isinstance(state.get(internals.CALL), Call):
        _remove_methods(state)
        for name in internals.CALL, internals.REPLICATE, '__reduce_ex__':
            del state[name]
