"""Whether skipping a call to a module could hide anything from its user."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import LabelPropagation, Linear

from pyg_dagnn.internals import is_hooked, own_parameters

LinearLayer = Linear | torch.nn.Linear
_WITHOUT_GRADIENTS = LabelPropagation.forward  # which PyG wraps in `no_grad`
KNOWN_VERSIONS = ('2.6.', '2.7.', '2.8.')  # of PyG, whose code we have checked
LIBRARIES = ('torch.', 'torch_geometric.', 'pyg_dagnn.')


def is_plain(x: object) -> bool:
    """Whether it is a dense tensor that does nothing special."""
    is_usual = type(x) is Tensor or type(x) is torch.nn.Parameter
    return is_usual and x.layout == torch.strided  # type: ignore[attr-defined]


def overrides(module: object, cls: type, method: str) -> bool:
    """Whether a subclass, the instance or a patch has replaced a method of `cls`."""
    function = getattr(cls, method)
    if getattr(type(module), method) is not function or method in module.__dict__:
        return True
    return not is_as_written(cls, method, function)


def is_unchanged(cls: type, methods: tuple[str, ...]) -> bool:
    """Whether it is a library's class, with these methods and all that they call."""
    found = _callees(cls, methods, tuple(map(functools.partial(getattr, cls), methods)))
    return found is not None and _are_libraries(tuple(map(dict.get, *found)))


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


@torch.compiler.assume_constant_result
def is_as_written(cls: type, name: str, function: object) -> bool:
    """By its globals and its code, which `functools.wraps` does not copy."""
    if not isinstance(function, FunctionType) or function.__code__.co_name != name:
        return False
    for owner in cls.__mro__:
        if name in vars(owner):
            home, module = function.__globals__['__name__'], owner.__module__
            generated = f'{module}_{owner.__name__}_{name}'  # by PyG, from a template
            return module.startswith(LIBRARIES) and home in (module, generated)
    return False


@functools.lru_cache(256)
def _callees(
    cls: type, methods: tuple[str, ...], functions: tuple[FunctionType, ...]
) -> tuple[list[dict[str, object]], list[str]] | None:
    """The globals and the names of what these methods call, if they are as written."""
    if not cls.__module__.startswith(LIBRARIES):
        return None
    functions = tuple(map(_unwrapped, functions))
    if not all(map(functools.partial(is_as_written, cls), methods, functions)):
        return None
    found, waiting = {}, list(functions)
    while waiting:
        function = waiting.pop()
        space = function.__globals__
        for name in function.__code__.co_names:
            callee = space.get(name)
            is_function = callable(callee) and not isinstance(callee, type)
            if is_function and (id(space), name) not in found:
                found[id(space), name] = space
                if isinstance(callee, FunctionType) and _is_pygs(callee):
                    waiting.append(callee)
    return list(found.values()), [name for _, name in found]


def _unwrapped(function: FunctionType) -> FunctionType:
    if function is _WITHOUT_GRADIENTS:
        return getattr(function, '__wrapped__', function)
    return getattr(function, '__func__', function)  # of a class method


@functools.lru_cache(256)
def _are_libraries(functions: tuple[object, ...]) -> bool:
    homes = (
        f.__globals__['__name__'] if isinstance(f, FunctionType) else type(f).__module__
        for f in functions
    )
    known = (*LIBRARIES, 'torch_scatter.', 'torch_sparse.', 'typing.', 'builtins.')
    return all(f'{home}.'.startswith(known) for home in homes)


def _is_pygs(function: FunctionType) -> bool:
    return function.__globals__['__name__'].startswith('torch_geometric.')
