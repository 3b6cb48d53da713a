"""Whether skipping a call to a module could hide anything from its user."""

import inspect
from collections.abc import Callable

import torch
from torch.nn import Module
from torch.nn.modules import module as registry
from torch_geometric.nn import Linear, MessagePassing

LinearLayer = Linear | torch.nn.Linear


def is_hooked(module: Module) -> bool:
    """Whether a hook runs with its call: its own, or one on all modules."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_backward_pre_hooks
        or registry._global_backward_hooks
    )


def step_is_hooked(layer: MessagePassing, step: str) -> bool:
    """Whether one of PyG's hooks watches a step, such as `message`."""
    state = layer.__dict__
    return bool(state[f'_{step}_forward_pre_hooks'] or state[f'_{step}_forward_hooks'])


def overrides(module: Module, cls: type[Module], method: str) -> bool:
    """Whether a subclass or the instance has replaced a method of `cls`."""
    inherited = getattr(type(module), method) is getattr(cls, method)
    return not inherited or method in module.__dict__


def acts_as(module: Module, cls: type[Module]) -> bool:
    """Whether calling `module` runs the `forward` of `cls`, and nothing else."""
    if not isinstance(module, cls):
        return False
    return not overrides(module, cls, 'forward') and not is_hooked(module)


def is_plain_linear(module: Module) -> bool:
    """Whether reading the module's weight and bias is as good as calling it."""
    linear = acts_as(module, Linear) or acts_as(module, torch.nn.Linear)
    return linear and 'weight' in module._parameters  # not computed at each use


def own_methods(module: Module) -> dict[str, Callable[..., object]]:
    """The module's methods that come from neither torch, PyG nor this package."""
    libraries = ('torch.', 'torch_geometric.', 'pyg_dagnn.')
    return {
        name: method
        for cls in reversed(type(module).__mro__)
        if not cls.__module__.startswith(libraries)
        for name, method in vars(cls).items()
        if inspect.isfunction(method)
    }


def has_compiled_part(model: Module) -> bool:
    """Whether torch.compile wraps one of its modules, or compiled one in place."""
    return any(
        '_orig_mod' in module._modules or module._compiled_call_impl is not None
        for module in model.modules()
    )
