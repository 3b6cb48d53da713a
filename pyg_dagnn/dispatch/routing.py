"""Picks the fastest way to run a layer that hides nothing from its user."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.dispatch.layer import HopLayer
from pyg_dagnn.dispatch.modules import (
    LinearLayer,
    acts_as,
    is_plain_linear,
    step_is_hooked,
)
from pyg_dagnn.graph.edges import EDGE_INDEX, form_of, needs_gradient, weight_of
from pyg_dagnn.graph.tracing import is_compiling
from pyg_dagnn.ops.backend import can_run_triton, needs_plain_torch
from pyg_dagnn.ops.product import SUMS

HOOKS, PRODUCT, FUSED = 'hooks', 'message_and_aggregate', 'fused'
MIN_GPU_EDGES = 1_000_000  # below this, a sort's launches outlast an [E, C] tensor
_SMALL_FOR_A_GPU = 'on a GPU, one hop on a small graph is faster unsorted'


class Route(NamedTuple):
    name: str
    """`'fused'`, `'message_and_aggregate'`, `'hooks'`, or `'pyg'` for PyG's own."""
    reason: str
    """What it rests on, or what rules out a faster route."""


LAST: WeakKeyDictionary[Module, Route] = WeakKeyDictionary()  # of each layer's call
BY_HAND = Route(HOOKS, 'the layer calls propagate itself')


def route_of_call(
    layer: HopLayer, x: Tensor, adj: Adj, edge_weight: OptTensor
) -> Route:
    if LAST.get(layer) is BY_HAND:
        fused = form_of(adj) != EDGE_INDEX and layer.fuse and not layer.explain
        return Route(PRODUCT if fused else HOOKS, BY_HAND.reason)
    return _of_all_hops(layer, route_of_hop(layer, x, adj, edge_weight))


def note_prepare(layer: HopLayer, route: Route) -> None:
    if not is_compiling():
        LAST[layer] = _of_all_hops(layer, route)


def note_propagate(layer: HopLayer) -> None:
    """A layer that has never prepared an operator calls `propagate` itself."""
    if not is_compiling():
        LAST.setdefault(layer, BY_HAND)


def _of_all_hops(layer: HopLayer, route: Route) -> Route:
    """What the layer makes of hops on this route."""
    if route.name == FUSED and layer._one_hop:
        return Route(PRODUCT, 'nothing needs the individual messages')
    if route.name == FUSED and (reason := layer._between_hops()):
        return Route(PRODUCT, reason)
    return route


def route_of_hop(layer: HopLayer, x: Tensor, adj: Adj, edge_weight: OptTensor) -> Route:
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
        return Route(HOOKS, _SMALL_FOR_A_GPU)
    if layer._overrides('update'):
        return Route(PRODUCT, 'update is overridden')
    if needs_gradient(weight):
        return Route(PRODUCT, 'the edge weights need gradients')
    return Route(FUSED, 'nothing needs the individual hops')


def needs_propagate(layer: HopLayer) -> str | None:
    """Why a hop has to go through `propagate`, with an adjacency in PyG's form."""
    if layer._fused_user_args != ['x'] or layer.inspector.get_param_dict('update'):
        return 'a step takes arguments that propagate collects'
    if reduction(layer) != ('sum' if layer.aggr in SUMS else layer.aggr):
        return 'aggr is not a plain sum'
    return _watched(layer, 'propagate') or _watched(layer, 'message_and_aggregate')


def has_own_messages(layer: HopLayer) -> bool:
    """Whether `message_and_aggregate` no longer equals the two steps it fuses."""
    changed = layer._overrides('message') or layer._overrides('aggregate')
    return changed and not layer._overrides('message_and_aggregate')


def unfusable_gate(proj: LinearLayer) -> str | None:
    if not is_plain_linear(proj) or len(proj.weight) != 1:
        return 'proj is hooked, replaced or not yet initialised'
    return None


def _calls_for_product(layer: HopLayer) -> str | None:
    """Why a sparse input takes `message_and_aggregate` at any price, as in PyG."""
    if layer.explain or not layer.fuse or has_own_messages(layer):
        return None
    kinds = ((SUMS, SumAggregation), (('mean',), MeanAggregation))
    if any((layer.aggr in s) != isinstance(layer.aggr_module, c) for s, c in kinds):
        return 'aggr and aggr_module disagree, and a sparse input follows aggr'
    return _watched(layer, 'message_and_aggregate')


def _needs_messages(layer: HopLayer, x: Tensor, weight: OptTensor) -> str | None:
    if reason := _watched(layer, 'message') or _watched(layer, 'aggregate'):
        return reason
    if layer.explain:
        return 'an explainer masks the messages'
    if reduction(layer) is None:
        return 'aggr is not a plain sum'
    if not layer.fuse:
        return 'fuse is False'
    if layer.decomposed_layers > 1:
        return 'decomposed_layers is above 1'
    if needs_gradient(weight) and (is_compiling() or needs_propagate(layer)):
        return 'the edge weights need gradients'
    return needs_plain_torch(x)


def reduction(layer: MessagePassing) -> str | None:
    """What `aggregate` computes, if the kernels can. A mean is a scaling of rows."""
    if acts_as(layer.aggr_module, SumAggregation):
        return 'sum'
    mean = acts_as(layer.aggr_module, MeanAggregation) and not is_compiling()
    return 'mean' if mean else None


def why_not_on_device(x: Tensor, edges: int) -> str | None:
    """Why PyG's own gather and scatter are the faster ones where x is, if they are."""
    if x.is_cpu:
        return None
    if not (x.is_cuda and can_run_triton(x.device)):
        return f'there are no kernels for {x.device}'
    return _SMALL_FOR_A_GPU if edges < MIN_GPU_EDGES else None


def _repays_sorting(layer: HopLayer, edge_index: Tensor) -> bool:
    return (
        (layer.cached and layer.normalize)
        or torch.compiler.is_compiling()
        or edge_index.size(-1) >= MIN_GPU_EDGES
        or torch.are_deterministic_algorithms_enabled()  # the hooks add atomically
    )


def _watched(layer: HopLayer, step: str) -> str | None:
    if layer._overrides(step):
        return f'{step} is overridden'
    if step_is_hooked(layer, step):
        return f'{step} has a hook'
    return None
