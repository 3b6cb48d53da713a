"""Turns acceleration on and off, for one model and nothing else."""

import copy
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_dagnn.acceleration import layers
from pyg_dagnn.acceleration.features import mark_features
from pyg_dagnn.acceleration.scope import Mode, NoScope, Scope, current_scope
from pyg_dagnn.dispatch import cache
from pyg_dagnn.dispatch.modules import is_hooked
from pyg_dagnn.dispatch.routing import LAST, Route
from pyg_dagnn.graph.tracing import is_compiling
from pyg_dagnn.nn import Propagation
from pyg_dagnn.ops.backend import active_transform

M = TypeVar('M', bound=Module)
_ATTRIBUTES = ('_call_impl', '__reduce_ex__', '_replicate_for_data_parallel')


def accelerate(model: M, enabled: bool = True, *, dropout: bool = True) -> M:
    r"""Run a PyG model on the fused kernels, with its code and its results unchanged.

    Wherever `message` returns :math:`w_{ij} \mathbf{x}_j` and a sum or a mean follows,
    one sparse product runs. Dropout and linear layers visit only the non-zeros of
    sparse features, and a linear layer that narrows the rows goes ahead of the hop.

    Args:
        model: Any module, or a single layer. It is changed in place, and returned.
        enabled: If false, put it back as it was.
        dropout: Draw the masks for sparse features and for attention in the kernels.
            They have torch's distribution, but a seed gives others than torch's.
    """
    if not isinstance(model, Module):
        raise TypeError(
            f'accelerate takes a torch.nn.Module, got {type(model).__name__}.'
        )
    if enabled and isinstance(model, torch.jit.ScriptModule):
        raise TypeError('A scripted model cannot be accelerated. Pass the original.')
    unknown = set()
    for module in model.modules():
        _remove(module)
        if enabled and not isinstance(module, torch.jit.ScriptModule):
            Call(module, dropout).install()
            if isinstance(module, MessagePassing):
                unknown.add(layers.unknown_insides(module))
    for reason in filter(None, unknown):
        warnings.warn(f'{reason}, so the layers run as in PyG.', stacklevel=2)
    return model


class Routes(dict[str, Route]):
    """Prints as a table."""

    def __str__(self) -> str:
        names = [name or '(the model)' for name in self]
        left = max(map(len, names), default=0)
        middle = max((len(route.name) for route in self.values()), default=0)
        return '\n'.join(
            f'{name:{left}}  {route.name:{middle}}  {route.reason}'
            for name, route in zip(names, self.values())
        )


def routes(model: Module) -> Routes:
    """The route of each `MessagePassing` layer's last call, and why, by its name."""
    found = Routes()
    for name, layer in model.named_modules():
        if not isinstance(layer, MessagePassing):
            continue
        if isinstance(layer, Propagation) or '_call_impl' in layer.__dict__:
            reason = 'it has not been called, or only under a compiler'
            found[name] = LAST.get(layer, Route('none', reason))
        else:
            found[name] = Route(layers.PYG, 'it is not accelerated')
    return found


class Call:
    """Takes the place of one module's `_call_impl`, which runs its hooks and `forward`.

    Only the instance has it, so classes, signatures and TorchScript see no change.
    """

    def __init__(self, module: Module, dropout: bool) -> None:
        self.module = weakref.ref(module)  # a cycle would keep the weights in memory
        self.dropout = dropout
        ours = isinstance(module, Propagation)  # which picks its own route
        self.is_layer = isinstance(module, MessagePassing) and not ours
        self._unfusable: set[tuple[object, ...]] = set()

    def install(self) -> None:
        methods = (self, self.reduce, self.replicate)
        self._module().__dict__.update(zip(_ATTRIBUTES, methods))

    def __call__(self, *args: Tensor, **kwargs: Tensor) -> object:
        module = self._module()
        call = type(module)._call_impl
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        hooked = is_hooked(module)
        if not self.is_layer and not hooked and current_scope() is not None:
            return call(module, *args, **kwargs)

        if self.is_layer and not hooked and layers.is_tiny((*args, *kwargs.values())):
            LAST[module] = layers.TINY
            return call(module, *args, **kwargs)

        if reason := 'it has a hook' if hooked else self._why_not(module):
            if self.is_layer:
                LAST[module] = Route(layers.PYG, reason)
            with NoScope():
                return call(module, *args, **kwargs)

        with Scope(module, self.dropout) as scope:
            mark_features(scope, (args, kwargs))
            if not self.is_layer:
                return call(module, *args, **kwargs)
            return self._run_layer(module, scope, args, kwargs)

    def _run_layer(
        self,
        layer: MessagePassing,
        scope: Scope,
        args: Sequence[Tensor],
        kwargs: Mapping[str, Tensor],
    ) -> object:
        # Stand-ins slow an unfusable message down, so it gets them once for each kind
        # of call. A checkpoint needs its two runs to be alike, and so always gets them.
        kind = (
            layer.training,
            *kwargs,
            *(x is None for x in (*args, *kwargs.values())),
        )
        if kind in self._unfusable and not Mode.now().checkpoint:
            LAST[layer] = layers.UNFUSABLE
            return type(layer)._call_impl(layer, *args, **kwargs)
        out = layers.run(layer, scope, args, kwargs)
        LAST[layer] = route = layers.route_taken(scope)
        if route == layers.UNFUSABLE:
            self._unfusable.add(kind)
        return out

    def reduce(self, protocol: int) -> tuple[object, ...]:
        """The module's `__reduce_ex__`: a copy gets a `Call` of its own."""
        plain = _plain_copy(self._module())
        recipe = plain.__reduce_ex__(protocol)
        return (restore, (recipe[0], recipe[1], self.dropout), *recipe[2:])

    def replicate(self) -> Module:
        """For `DataParallel`, whose replicas run as in PyG."""
        return _plain_copy(self._module())._replicate_for_data_parallel()

    def __deepcopy__(self, memo: dict[int, object]) -> 'Call':
        return Call(copy.deepcopy(self._module(), memo), self.dropout)

    @cached_property
    def _unknown(self) -> str | None:
        return layers.unknown_insides(self._module())

    def _module(self) -> Module:
        module = self.module()
        assert module is not None
        return module

    def _why_not(self, module: Module) -> str | None:
        if reason := 'make_fx is recording' if is_compiling() else active_transform():
            return reason
        return (self._unknown or layers.why_not(module)) if self.is_layer else None


def restore(make: Callable[..., M], args: Sequence[object], dropout: bool) -> M:
    """Pickles of accelerated modules name this function, so it stays here."""
    module = make(*args)
    Call(module, dropout).install()
    return module


def _plain_copy(module: M) -> M:
    plain = object.__new__(type(module))
    plain.__dict__.update(module.__dict__)
    _remove(plain)
    return plain


def _remove(module: Module) -> None:
    if isinstance(module.__dict__.get('_call_impl'), Call):
        for name in _ATTRIBUTES:
            del module.__dict__[name]
        LAST.pop(module, None)
        cache.hold(module, None)
