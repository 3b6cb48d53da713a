"""The fastest way to run one of our layers that hides nothing from its user."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import (
    MeanAggregation,
    SumAggregation,
)
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import cost, plain
from pyg_dagnn.graph.edges import EDGE_INDEX, form_of, needs_gradient, weight_of
from pyg_dagnn.modes import is_compiling, needs_plain_torch
from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.ops.product import SUMS
from pyg_dagnn.plain import (
    LinearLayer,
    is_plain_linear,
)

HOOKS, PRODUCT, FUSED, PYG = 'hooks', 'message_and_aggregate', 'fused', 'pyg'


class Route(NamedTuple):
    name: str
    """`'fused'`, `'message_and_aggregate'`, `'hooks'`, or `'pyg'` for PyG's own."""
    reason: str
    """What it rests on, or what rules out a faster route."""


LAST: WeakKeyDictionary[Module, Route] = WeakKeyDictionary()  # of each layer's call
FOR_PYG = Route(FUSED, "it runs in place of one of PyG's")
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
        return Route(HOOKS, cost.GPU_SORT.otherwise)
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
    return _why_custom(layer, 'propagate') or _why_custom(
        layer, 'message_and_aggregate'
    )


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
    return _why_custom(layer, 'message_and_aggregate')


def _needs_messages(layer: HopLayer, x: Tensor, weight: OptTensor) -> str | None:
    if reason := _why_custom(layer, 'message') or _why_custom(layer, 'aggregate'):
        return reason
    if reason := plain.why_sliced(layer):
        return reason
    if reduction(layer) is None:
        return 'aggr is not a plain sum'
    if not layer.fuse:
        return 'fuse is False'
    if needs_gradient(weight) and (is_compiling() or needs_propagate(layer)):
        return 'the edge weights need gradients'
    return needs_plain_torch(x)


def reduction(layer: MessagePassing) -> str | None:
    """`sum` or `mean`, if the sparse product computes what `aggr_module` does."""
    how = plain.aggregation(layer)
    return how if how == 'sum' or (how == 'mean' and not is_compiling()) else None


def _repays_sorting(layer: HopLayer, edge_index: Tensor) -> bool:
    return (
        (layer.cached and layer.normalize)
        or torch.compiler.is_compiling()
        or cost.pays(cost.GPU_SORT, edge_index.size(-1))
        or torch.are_deterministic_algorithms_enabled()  # the hooks add atomically
    )


def _why_custom(layer: HopLayer, step: str) -> str | None:
    if layer._overrides(step):
        return f'{step} is overridden'
    before, after = plain.HOOKS[step]
    if layer.__dict__[before] or layer.__dict__[after]:
        return f'{step} has a hook'
    return None
