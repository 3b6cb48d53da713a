"""Whether a tensor, a module or a layer is plain: skipping its code hides nothing."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import LabelPropagation, Linear, MessagePassing, aggr

from pyg_dagnn.internals import is_hooked, own_parameters

LinearLayer = Linear | torch.nn.Linear
KNOWN_VERSIONS = ('2.6.', '2.7.', '2.8.')  # of PyG, whose code we have checked
LIBRARIES = ('torch.', 'torch_geometric.', 'pyg_dagnn.')
_TRUSTED = {'torch', 'torch_geometric', 'pyg_dagnn', 'torch_scatter', 'torch_sparse'}
_TRUSTED |= {'typing_extensions', *sys.stdlib_module_names}
_WITHOUT_GRADIENTS = LabelPropagation.forward  # which PyG wraps in `no_grad`
_STEPS = ('propagate', 'message', 'aggregate', 'message_and_aggregate', 'edge_update')
HOOKS = {s: (f'_{s}_forward_pre_hooks', f'_{s}_forward_hooks') for s in _STEPS}
_AGGREGATIONS = {
    aggr.SumAggregation: 'sum',
    aggr.MeanAggregation: 'mean',
    aggr.MaxAggregation: 'max',
    aggr.MinAggregation: 'min',
}
_REDUCING = ('forward', 'reduce')


def is_plain(x: object) -> bool:
    """Whether it is a dense tensor that does nothing special."""
    is_usual = type(x) is Tensor or type(x) is torch.nn.Parameter
    return is_usual and x.layout == torch.strided  # type: ignore[attr-defined]


# Modules


def overrides(module: object, cls: type, method: str) -> bool:
    """Whether a subclass, the instance or a patch has replaced a method of `cls`."""
    function = getattr(cls, method)
    if getattr(type(module), method) is not function or method in module.__dict__:
        return True
    return not is_as_written(cls, method, function)


def acts_as(module: Module, cls: type[Module]) -> bool:
    """Whether calling `module` runs the `forward` of `cls`, and nothing else."""
    if not isinstance(module, cls):
        return False
    return not overrides(module, cls, 'forward') and not is_hooked(module)


def is_plain_linear(module: Module) -> bool:
    """Whether reading the module's weight and bias is as good as calling it."""
    linear = acts_as(module, Linear) or acts_as(module, torch.nn.Linear)
    return linear and 'weight' in own_parameters(module)  # not computed at each use


def own_methods(module: Module) -> dict[str, Callable[..., object]]:
    """The module's methods that come from neither torch, PyG nor this package."""
    return {
        name: method
        for cls in reversed(type(module).__mro__)
        if not cls.__module__.startswith(LIBRARIES)
        for name, method in vars(cls).items()
        if inspect.isfunction(method)
    }


# Layers


def aggregation(layer: MessagePassing) -> str | None:
    """What `aggr_module` computes, if it is plain: sum, mean, max or min."""
    module = layer._modules.get('aggr_module')
    cls = type(module)
    if cls not in _AGGREGATIONS or is_hooked(module):
        return None
    if torch.compiler.is_compiling():  # which guards on the functions by itself
        is_changed = any(overrides(module, cls, name) for name in _REDUCING)
    else:
        is_own = 'forward' in module.__dict__ or 'reduce' in module.__dict__
        is_changed = is_own or not is_unchanged(cls, _REDUCING)
    return None if is_changed else _AGGREGATIONS[cls]


def why_messages_are_needed(layer: MessagePassing) -> str | None:
    """Who has to get the messages of one of PyG's layers as plain tensors."""
    state, cls = layer.__dict__, type(layer)
    for step, (before, after) in HOOKS.items():
        if state[before] or state[after]:
            return f'{step} has a hook'
    if not is_as_written(cls, '_index_select', cls._index_select):
        return '_index_select is overridden'
    return why_sliced(layer)


def why_sliced(layer: MessagePassing) -> str | None:
    if layer._explain:
        return 'an explainer masks the messages'
    return 'decomposed_layers is above 1' if layer._decomposed_layers > 1 else None


# Patches


@torch.compiler.assume_constant_result
def is_as_written(cls: type, name: str, function: object) -> bool:
    return isinstance(function, FunctionType) and _is_as_written(cls, name, function)


def is_unchanged(cls: type, methods: tuple[str, ...]) -> bool:
    """Whether it is a library's class, and nobody has patched these methods or any
    function that they could call."""
    found = _helpers(cls, methods, *[getattr(cls, name) for name in methods])
    return found is not None and _are_trusted(*map(dict.get, *found))


@functools.lru_cache(1024)
def _is_as_written(cls: type, name: str, function: FunctionType) -> bool:
    """By its globals, which `functools.wraps` does not copy."""
    home = getattr(function, '__globals__', {}).get('__name__')
    if home is None or function.__code__.co_name != name:
        return False
    owner = next(each for each in cls.__mro__ if name in vars(each))
    generated = f'{owner.__module__}_{owner.__name__}_{name}'  # by PyG, from a template
    is_libraries = owner.__module__.startswith(LIBRARIES)
    return is_libraries and home in (owner.__module__, generated)


@functools.lru_cache(256)
def _helpers(
    cls: type, names: tuple[str, ...], *methods: FunctionType
) -> tuple[list[dict[str, object]], list[str]] | None:
    """The namespace and the name of each function in these methods' modules, and in the
    modules of PyG that those come from. None if a method is not as written."""
    functions = [*map(_unwrapped, methods)]
    is_libraries = cls.__module__.startswith(LIBRARIES)
    if not (
        is_libraries and all(map(is_as_written, [cls] * len(names), names, functions))
    ):
        return None
    spaces = {id(f.__globals__): f.__globals__ for f in functions}
    found, waiting = [], list(spaces.values())
    while waiting:
        space = waiting.pop()
        for name, value in list(space.items()):
            if (
                not callable(value)
                or isinstance(value, type)
                or _home(value) == 'typing'
            ):
                continue
            found.append((space, name))
            is_pygs = (
                isinstance(value, FunctionType) and _home(value) == 'torch_geometric'
            )
            if is_pygs and id(value.__globals__) not in spaces:
                spaces[id(value.__globals__)] = value.__globals__
                waiting.append(value.__globals__)
    return [space for space, _ in found], [name for _, name in found]


def _unwrapped(function: FunctionType) -> FunctionType:
    if function is _WITHOUT_GRADIENTS:
        return getattr(function, '__wrapped__', function)
    return getattr(function, '__func__', function)  # of a class method


@functools.lru_cache(256)
def _are_trusted(*functions: object) -> bool:
    return all(_home(function) in _TRUSTED for function in functions)


def _home(function: object) -> str:
    """The package that defines it. A partial function is anybody's."""
    if isinstance(function, FunctionType):
        return function.__globals__['__name__'].partition('.')[0]
    if isinstance(function, functools.partial):
        return ''
    return type(function).__module__.partition('.')[0]
