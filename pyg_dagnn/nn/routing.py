"""Picks the fastest way to run a layer that hides nothing from its user."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import Linear
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation

from pyg_dagnn.graph.edges import EDGE_INDEX, form_of, needs_gradient, weight_of
from pyg_dagnn.graph.tracing import is_compiling
from pyg_dagnn.ops.backend import needs_plain_torch
from pyg_dagnn.ops.product import SUMS

HOOKS, PRODUCT, FUSED = 'hooks', 'message_and_aggregate', 'fused'
MIN_GPU_EDGES = 1_000_000  # below this, a sort's launches outlast an [E, C] tensor


class Route(NamedTuple):
    name: str
    """`'hooks'`, `'message_and_aggregate'` or `'fused'`."""
    reason: str
    """What rules out a faster route."""


def route_of_call(layer: Any, x: Tensor, adj: Any, edge_weight: Any) -> Route:
    """What the layer makes of the operator that it prepares."""
    if calls(layer, 'propagate'):
        fused = form_of(adj) != EDGE_INDEX and layer.fuse and not layer.explain
        return Route(PRODUCT if fused else HOOKS, 'the layer calls propagate itself')
    route = route_of_hop(layer, x, adj, edge_weight)
    if route.name == FUSED and layer._one_hop:
        return Route(PRODUCT, 'nothing needs the individual messages')
    if route.name == FUSED and (reason := layer._between_hops()):
        return Route(PRODUCT, reason)
    return route


def route_of_hop(layer: Any, x: Tensor, adj: Any, edge_weight: Any) -> Route:
    sparse = form_of(adj) != EDGE_INDEX
    if reason := sparse and _calls_for_product(layer):
        return Route(PRODUCT, reason)
    weight = weight_of(adj, edge_weight)
    if reason := _needs_messages(layer, x, weight):
        return Route(HOOKS, reason)
    if reason := needs_propagate(layer):
        # As in PyG, `propagate` sends an edge_index through `message`.
        return Route(PRODUCT if sparse else HOOKS, reason)
    if layer._one_hop and x.is_cuda and not sparse and not _repays_sorting(layer, adj):
        return Route(HOOKS, 'on a GPU, one hop on a small graph is faster unsorted')
    if layer._overrides('update'):
        return Route(PRODUCT, 'update is overridden')
    if needs_gradient(weight):
        return Route(PRODUCT, 'the edge weights need gradients')
    return Route(FUSED, 'nothing needs the individual hops')


def needs_propagate(layer: Any) -> str | None:
    """Why a hop has to go through `propagate`, with an adjacency in PyG's form."""
    if layer._fused_user_args != ['x'] or layer.inspector.get_param_dict('update'):
        return 'a step takes arguments that propagate collects'
    if _reduction(layer) != ('sum' if layer.aggr in SUMS else layer.aggr):
        return 'aggr is not a plain sum'
    return _watched(layer, 'propagate') or _watched(layer, 'message_and_aggregate')


def has_own_messages(layer: Any) -> bool:
    """Whether `message_and_aggregate` no longer equals the two steps it fuses."""
    changed = layer._overrides('message') or layer._overrides('aggregate')
    return changed and not layer._overrides('message_and_aggregate')


def unfusable_gate(proj: Any) -> str | None:
    if not is_plain_linear(proj) or len(proj.weight) != 1:
        return 'proj is hooked, replaced or not yet initialised'
    return None


def _calls_for_product(layer: Any) -> str | None:
    """Why a sparse input takes `message_and_aggregate` at any price, as in PyG."""
    if layer.explain or not layer.fuse or has_own_messages(layer):
        return None
    kinds = ((SUMS, SumAggregation), (('mean',), MeanAggregation))
    if any((layer.aggr in s) != isinstance(layer.aggr_module, c) for s, c in kinds):
        return 'aggr and aggr_module disagree, and a sparse input follows aggr'
    return _watched(layer, 'message_and_aggregate')


def _needs_messages(layer: Any, x: Tensor, weight: Any) -> str | None:
    if reason := _watched(layer, 'message') or _watched(layer, 'aggregate'):
        return reason
    if layer.explain:
        return 'an explainer masks the messages'
    if _reduction(layer) is None:
        return 'aggr is not a plain sum'
    if not layer.fuse:
        return 'fuse is False'
    if layer.decomposed_layers > 1:
        return 'decomposed_layers is above 1'
    if needs_gradient(weight) and (is_compiling() or needs_propagate(layer)):
        return 'the edge weights need gradients'
    return needs_plain_torch(x)


def _reduction(layer: Any) -> str | None:
    """What `aggregate` computes, if the kernels can. A mean is a scaling of rows."""
    if acts_as(layer.aggr_module, SumAggregation):
        return 'sum'
    mean = acts_as(layer.aggr_module, MeanAggregation) and not is_compiling()
    return 'mean' if mean else None


def _repays_sorting(layer: Any, edge_index: Tensor) -> bool:
    return (
        (layer.cached and layer.normalize)
        or torch.compiler.is_compiling()
        or edge_index.size(-1) >= MIN_GPU_EDGES
        or torch.are_deterministic_algorithms_enabled()  # the hooks add atomically
    )


def _watched(layer: Any, step: str) -> str | None:
    if layer._overrides(step):
        return f'{step} is overridden'
    state = layer.__dict__
    if state[f'_{step}_forward_pre_hooks'] or state[f'_{step}_forward_hooks']:
        return f'{step} has a hook'
    return None


def calls(module: Any, name: str) -> bool:
    """Whether a method that the user wrote calls the method `name`."""
    methods = (f for key, f in own_methods(module).items() if key != name)
    return any(name in f.__code__.co_names for f in methods)


def own_methods(module: Module) -> dict[str, Any]:
    """The module's methods that come from neither torch, PyG nor this package."""
    libraries = ('torch.', 'torch_geometric.', 'pyg_dagnn.')
    return {
        name: inspect.unwrap(f)
        for cls in reversed(type(module).__mro__)
        if not cls.__module__.startswith(libraries)
        for name, f in vars(cls).items()
        if inspect.isfunction(f)
    }


def is_plain_linear(module: Any) -> bool:
    """Whether reading the module's weight and bias is as good as calling it."""
    linear = acts_as(module, Linear) or acts_as(module, torch.nn.Linear)
    return linear and 'weight' in module._parameters  # not computed at each use


def acts_as(module: Any, cls: Any) -> bool:
    """Whether calling `module` runs the `forward` of `cls`, and nothing else."""
    inherited = isinstance(module, cls) and type(module).forward is cls.forward
    return inherited and not is_hooked(module)


def is_hooked(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or 'forward' in module.__dict__
    )
