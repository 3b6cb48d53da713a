"""Gets the calls of one module, through entries in its `__dict__`. No class changes."""

import contextlib
import copy
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MethodType

import torch
from torch import nn
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_dagnn import cost, internals
from pyg_dagnn.acceleration import conv, overrides
from pyg_dagnn.acceleration.messages import propagate, stand_in
from pyg_dagnn.acceleration.messages.scope import CURRENT, Memory, Scope
from pyg_dagnn.acceleration.models import features
from pyg_dagnn.batching.loaders import with_own_state
from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.nn.base.routing import FUSED, PYG, Route
from pyg_dagnn.ops.nonzeros import FINDINGS, Findings
from pyg_dagnn.plain import own_methods

Function = Callable[..., object]
Args = Sequence[object]
Kwargs = Mapping[str, object]
# By their ids, the modules that were put back, which `pyg-dagnn run` then leaves alone.
LEFT_ALONE: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
_TOO_SMALL = Route(PYG, cost.CALL.otherwise)
# These take another path for a tensor of any subclass.
_CHOOSE_BY_TYPE = (
    nn.MultiheadAttention,
    nn.TransformerEncoder,
    nn.TransformerEncoderLayer,
)


def call_of(module: Module) -> 'Call | None':
    found = module.__dict__.get(internals.CALL)
    return found if isinstance(found, Call) else None


class Call:
    """Takes the place of the method that runs a module's hooks and its `forward`."""

    route: Route | None = None  # of a layer's last call
    findings: Findings | None = None  # of the last call that began at this module
    after_call: Callable[[Module], None] | None = None  # for a report
    is_large: bool | None = None  # whether a call has had a large tensor, anywhere
    is_installed = False

    def __init__(self, module: Module, dropout: bool) -> None:
        # A cycle through the module would keep its weights in memory. The one through
        # its state ends with it, and lets `load().encode(x)` outlive the module.
        self.reference = weakref.ref(module, partial(_at_death, module.__dict__))
        self.cls = type(module)
        self.state = module.__dict__
        self.dropout = bool(dropout)
        self.memory = Memory()
        self.is_layer = isinstance(module, MessagePassing)

    def __call__(self, *args: object, **kwargs: object) -> object:
        module = self.reference()
        if torch.compiler.is_dynamo_compiling():
            return getattr(type(module), internals.CALL)(module, *args, **kwargs)
        if module is None or self._holders() != self._usual_holders:
            # Somebody has copied the module's `__dict__`, so another may be calling.
            caller = sys._getframe(1).f_locals.get('self')
            if (
                isinstance(caller, Module)
                and caller is not module
                and call_of(caller) is self
            ):
                uninstall(caller.__dict__)
                return type(self)(caller, self.dropout).install()(*args, **kwargs)
            module = self.module()
        if not self.is_installed:
            self.install()

        is_seen = internals.is_hooked(module) or internals.is_tracing()
        if is_seen or isinstance(module, _CHOOSE_BY_TYPE):
            out = _with_plain_tensors(module, args, kwargs)
        else:
            own = self.state.get('forward')
            is_usual = own is None or type(own) is Method
            forward = type(module).forward if is_usual else _own_forward
            out = self.run(module, conv.OTHERS.get(forward, forward), args, kwargs)
        if self.after_call is not None:
            self.after_call(module)
        return out

    def run(
        self, module: Module, function: Function, args: Args, kwargs: Kwargs
    ) -> object:
        """`function(module, ...)`, which is `forward` or another of its methods."""
        findings, scope = FINDINGS.get(), CURRENT.get()
        if findings is None or overrides.ACTIVE.get(None) is not self.dropout:
            return self._begin(module, function, args, kwargs)
        if self.is_layer and (scope is None or scope.module is not module):
            return self._run_layer(module, findings, function, args, kwargs)
        if scope is None:
            if internals.has_our_key():
                return Scope(module, self.memory, False).call(
                    function, (module, *args), kwargs
                )
        elif scope.edges and module is scope.module._modules.get('aggr_module'):
            return propagate.aggregate(
                scope, partial(function, module), *args, **kwargs
            )
        return function(module, *args, **kwargs)

    def _begin(
        self, module: Module, function: Function, args: Args, kwargs: Kwargs
    ) -> object:
        """The outermost call, or one with another option for dropout."""
        if torch.compiler.is_exporting():
            return function(module, *args, **kwargs)
        had_key, findings = internals.has_our_key(), FINDINGS.get()
        if findings is None:
            findings = self.findings = Findings()
            # Its tensors may be kept elsewhere than in its arguments, so it has one
            # look.
            internals.set_our_key(self.is_large is not False or _is_large(args, kwargs))
        tokens = FINDINGS.set(findings), overrides.ACTIVE.set(self.dropout)
        try:
            return self.run(module, function, args, kwargs)
        finally:
            internals.set_our_key(had_key)
            FINDINGS.reset(tokens[0])
            overrides.ACTIVE.reset(tokens[1])
            self.is_large = (
                self.is_large or findings.are_sparse or findings.has_large_graph
            )

    def _run_layer(
        self,
        layer: MessagePassing,
        findings: Findings,
        function: Function,
        args: Args,
        kwargs: Kwargs,
    ) -> object:
        if not _is_large(args, kwargs):
            self.route = None if isinstance(layer, HopLayer) else _TOO_SMALL
            return function(layer, *args, **kwargs)
        findings.has_large_graph = True
        scope = Scope(layer, self.memory, True)
        if function in conv.LAYERS:
            function = partial(conv.run, scope, function)
        out = scope.call(propagate.run, (scope, function, args, kwargs), {})
        if scope.is_fused():
            self.route = Route(FUSED, '; '.join([*scope.gains, *scope.obstacles]))
        elif isinstance(layer, HopLayer):
            self.route = None  # it has noted its own
        else:
            self.route = Route(
                PYG, '; '.join(scope.obstacles) or 'it gathered no rows of channels'
            )
        return out

    # Getting in, and staying out of copies

    def install(self) -> 'Call':
        for part in overrides, features, stand_in:
            part.register()
        module, self.is_installed = self.module(), True
        self.state[internals.CALL] = self
        self.state[internals.REPLICATE] = self.replicate
        self.state['__reduce_ex__'] = self.reduce
        for name, function in _entrances(module).items():
            self.state.setdefault(name, Method(self, function))
            self.state['__prepare_scriptable__'] = self.prepare_scriptable
        self._usual_holders = self._holders()
        return self

    def module(self) -> Module:
        module = self.reference()
        if module is None:
            module = object.__new__(self.cls)
            module.__dict__ = self.state
        return module

    def reduce(self, protocol: int) -> tuple[object, ...]:
        """The module's `__reduce_ex__`, as it is without us."""
        with _uninstalled(self.module()) as module:
            return with_own_state(module.__reduce_ex__(protocol))

    def replicate(self) -> Module:
        """For `DataParallel`, whose replicas run as in PyG."""
        with _uninstalled(self.module()) as module:
            return getattr(module, internals.REPLICATE)()

    def prepare_scriptable(self) -> Module:
        """TorchScript reads plain methods. The next call puts ours back."""
        module, self.is_installed = self.module(), False
        _remove_methods(self.state)
        prepare = getattr(module, '__prepare_scriptable__', None)
        return module if prepare is None else prepare()

    def __deepcopy__(self, memo: dict[int, object]) -> 'Call':
        """In a deep copy of a `__dict__`. It finds its module at the first call."""
        return type(self)(Module(), self.dropout)

    def _holders(self) -> int:
        """It rises with each copy of the module's `__dict__`."""
        return sys.getrefcount(self.state.get('__reduce_ex__'))


class Method:
    """A module's own method, which people may call in place of the module.

    It behaves as a bound method, which would make a cycle with its module.
    """

    def __init__(self, call: Call, function: Function) -> None:
        self._call = call
        self._function = function

    def __call__(self, *args: object, **kwargs: object) -> object:
        module = self._call.module()
        if torch.compiler.is_dynamo_compiling():
            return self._function(module, *args, **kwargs)
        function = getattr(type(module), self._function.__name__, self._function)
        return self._call.run(module, function, args, kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self._call.module(), self._function.__name__)

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        call, name = self._call, self._function.__name__
        if id(call) in memo:  # as a part of the module's `__dict__`
            return Method(copy.deepcopy(call, memo), self._function)
        return getattr(copy.deepcopy(call.module(), memo), name)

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
        return MethodType(self._function, self._call.module())

    def __getattr__(self, name: str) -> object:
        if name in ('_call', '_function'):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def _at_death(
    state: dict[str, object], _: object, is_late: Callable[[], bool] = sys.is_finalizing
) -> None:
    if not is_late():  # as Python ends, this file's names may be gone
        uninstall(state)


def uninstall(state: dict[str, object]) -> None:
    """Take our entries out of a module's `__dict__`."""
    if isinstance(state.get(internals.CALL), Call):
        _remove_methods(state)
        for name in internals.CALL, internals.REPLICATE, '__reduce_ex__':
            del state[name]


def _entrances(module: Module) -> dict[str, Function]:
    """The methods through which a user may reach a layer without calling a module."""
    is_whole = '_modules' in module.__dict__  # or it is being unpickled
    if is_whole and not any(isinstance(m, MessagePassing) for m in module.modules()):
        return {}
    found = {
        name: function
        for name, function in own_methods(module).items()
        if name == 'forward' or not (name[0] == '_' or hasattr(MessagePassing, name))
    }
    if isinstance(module, MessagePassing) and not isinstance(module, HopLayer):
        found['forward'] = type(module).forward
    return {
        name: function
        for name, function in found.items()
        if getattr(function, '__name__', '') == name
        and getattr(type(module), name) is function
    }


def _is_large(args: Args, kwargs: Kwargs) -> bool:
    return cost.pays(
        cost.CALL, cost.size_of((*args, *kwargs.values()) if kwargs else args)
    )


def _own_forward(module: Module, *args: object, **kwargs: object) -> object:
    return module.forward(*args, **kwargs)


def _with_plain_tensors(module: Module, args: Args, kwargs: Kwargs) -> object:
    """torch's own call, outside any scope, so that no hook gets a stand-in."""
    args, kwargs = stand_in.replaced((args, kwargs), stand_in.StandIn.materialize)
    token = CURRENT.set(None)
    try:
        return getattr(type(module), internals.CALL)(module, *args, **kwargs)
    finally:
        CURRENT.reset(token)


@contextlib.contextmanager
def _uninstalled(module: Module) -> Iterator[Module]:
    """For a moment. A plain copy of it would run the class's `__del__`."""
    before = dict(module.__dict__)
    uninstall(module.__dict__)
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
