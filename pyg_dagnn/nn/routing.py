"""Picks the fastest way to run a layer that hides nothing from its user."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import Linear
from torch_geometric.nn.aggr import SumAggregation

from pyg_dagnn.graph.edges import EDGE_INDEX, form_of
from pyg_dagnn.nn.product import SUMS, needs_gradient
from pyg_dagnn.nn.propagation import Propagation
from pyg_dagnn.ops.backend import needs_plain_torch

HOOKS, PRODUCT, FUSED = 'hooks', 'message_and_aggregate', 'fused'
MIN_GPU_EDGES = 1_000_000  # below this, a sort's launches outlast an [E, C] tensor


class Route(NamedTuple):
    name: str
    """`'hooks'`, `'message_and_aggregate'` or `'fused'`."""
    reason: str
    """What rules out a faster route."""


def choose_route(
    layer: Propagation, x: Tensor, adj: Any, weight: Any, gate: Any
) -> Route:
    """`gate` is None for a one-hop layer."""
    sparse = form_of(adj) != EDGE_INDEX
    if reason := sparse and _calls_for_product(layer):
        return Route(PRODUCT, reason)
    if reason := _needs_messages(layer, x, weight):
        return Route(HOOKS, reason)
    if reason := needs_propagate(layer):
        # As in PyG, `propagate` sends an edge_index through `message`.
        return Route(PRODUCT if sparse else HOOKS, reason)
    if gate is None:
        if x.is_cuda and not sparse and not _repays_sorting(layer, adj):
            return Route(HOOKS, 'on a GPU, one hop on a small graph is faster unsorted')
        return Route(PRODUCT, 'nothing needs the individual messages')
    if reason := _watched(layer, 'update'):
        return Route(PRODUCT, reason)
    if not is_plain_linear(gate) or len(gate.weight) != 1:
        return Route(PRODUCT, 'proj is hooked, replaced or not yet initialised')
    return Route(FUSED, 'nothing needs the individual hops')


def needs_propagate(layer: Propagation) -> str | None:
    """Why a hop has to go through `propagate`, with an adjacency in PyG's form."""
    if layer._fused_user_args != ['x'] or layer.inspector.get_param_dict('update'):
        return 'a step takes arguments that propagate collects'
    if layer.aggr not in SUMS or type(layer.aggr_module) is not SumAggregation:
        return 'aggr is not a plain sum'
    return _watched(layer, 'propagate') or _watched(layer, 'message_and_aggregate')


def has_own_messages(layer: Propagation) -> bool:
    """Whether `message_and_aggregate` no longer equals the two steps it fuses."""
    changed = is_overridden(layer, 'message') or is_overridden(layer, 'aggregate')
    return changed and not is_overridden(layer, 'message_and_aggregate')


def _calls_for_product(layer: Propagation) -> str | None:
    """Why a sparse input takes `message_and_aggregate` at any price, as in PyG."""
    if layer.explain or not layer.fuse or has_own_messages(layer):
        return None
    if (layer.aggr in SUMS) != (type(layer.aggr_module) is SumAggregation):
        return 'aggr and aggr_module disagree, and a sparse input follows aggr'
    return _watched(layer, 'message_and_aggregate')


def _needs_messages(layer: Propagation, x: Tensor, weight: Any) -> str | None:
    if reason := _watched(layer, 'message') or _watched(layer, 'aggregate'):
        return reason
    if layer.explain:
        return 'an explainer masks the messages'
    if type(layer.aggr_module) is not SumAggregation or is_hooked(layer.aggr_module):
        return 'aggr is not a plain sum'
    if not layer.fuse:
        return 'fuse is False'
    if layer.decomposed_layers > 1:
        return 'decomposed_layers is above 1'
    if needs_gradient(weight):
        return 'the edge weights need gradients'
    return needs_plain_torch(x)


def _repays_sorting(layer: Propagation, edge_index: Tensor) -> bool:
    return (
        (layer.cached and layer.normalize)
        or torch.compiler.is_compiling()
        or edge_index.size(-1) >= MIN_GPU_EDGES
        or torch.are_deterministic_algorithms_enabled()  # the hooks add atomically
    )


def _watched(layer: Propagation, step: str) -> str | None:
    if is_overridden(layer, step):
        return f'{step} is overridden'
    if step != 'update' and (
        getattr(layer, f'_{step}_forward_pre_hooks')
        or getattr(layer, f'_{step}_forward_hooks')
    ):
        return f'{step} has a hook'
    return None


def is_overridden(layer: Propagation, step: str) -> bool:
    inherited = getattr(type(layer), step) is getattr(Propagation, step)
    return not inherited or step in layer.__dict__


def is_plain_linear(module: Module) -> bool:
    """Whether reading the module's weight and bias is as good as calling it."""
    return type(module) in (Linear, torch.nn.Linear) and not is_hooked(module)


def is_hooked(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or 'forward' in module.__dict__
    )
