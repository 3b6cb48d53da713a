"""The one router: the fastest way to run a layer that hides nothing from its user."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import (
    MaxAggregation,
    MeanAggregation,
    MinAggregation,
    SumAggregation,
)
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.dispatch.layer import HopLayer
from pyg_dagnn.dispatch.modules import (
    LinearLayer,
    is_as_written,
    is_plain_linear,
    is_unchanged,
    overrides,
)
from pyg_dagnn.graph.edges import EDGE_INDEX, form_of, needs_gradient, weight_of
from pyg_dagnn.internals import is_hooked
from pyg_dagnn.modes import is_compiling, needs_plain_torch
from pyg_dagnn.ops.backend import can_run_triton
from pyg_dagnn.ops.product import SUMS

HOOKS, PRODUCT, FUSED, PYG = 'hooks', 'message_and_aggregate', 'fused', 'pyg'
MIN_WORK = 700_000  # edges times channels; PyG does less before we have a plan
EDGE_WORK = 32  # to PyG, finding an edge's rows costs as much as this many channels
NARROW = 16  # torch scatters fewer channels on a slower path
MIN_NEW_WORK = 2_000_000  # edges times channels, if each call has a new graph to sort
# With fewer edges for each node than this, work on nodes is no saving.
MIN_DEGREE = {'sources': 2, 'targets': 1}
TOO_SMALL = 'the graph is too small to gain'
_STEPS = ('propagate', 'message', 'aggregate', 'message_and_aggregate', 'edge_update')
_HOOKS = {
    step: (f'_{step}_forward_pre_hooks', f'_{step}_forward_hooks') for step in _STEPS
}
STATE = [
    '_explain',
    '_decomposed_layers',
    *(n for names in _HOOKS.values() for n in names),
]
_AGGREGATIONS = {
    SumAggregation: 'sum',
    MeanAggregation: 'mean',
    MaxAggregation: 'max',
    MinAggregation: 'min',
}
_REDUCING = ('forward', 'reduce')
MIN_GPU_EDGES = 1_000_000  # below this, a sort's launches outlast an [E, C] tensor
_SMALL_FOR_A_GPU = 'on a GPU, one hop on a small graph is faster unsorted'


class Route(NamedTuple):
    name: str
    """`'fused'`, `'message_and_aggregate'`, `'hooks'`, or `'pyg'` for PyG's own."""
    reason: str
    """What it rests on, or what rules out a faster route."""


LAST: WeakKeyDictionary[Module, Route] = WeakKeyDictionary()  # of each layer's call
VOUCHED = Route(FUSED, "it stands in for one of PyG's, which has been routed")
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
    if reason := _why_sliced(layer):
        return reason
    if reduction(layer) is None:
        return 'aggr is not a plain sum'
    if not layer.fuse:
        return 'fuse is False'
    if needs_gradient(weight) and (is_compiling() or needs_propagate(layer)):
        return 'the edge weights need gradients'
    return needs_plain_torch(x)


def aggregation(layer: MessagePassing, is_special: bool = False) -> str | None:
    """What `aggr_module` computes, if it is plain.

    Given offsets or on a GPU, `is_special`, PyG may break a maximum's ties another way.
    """
    module = layer.aggr_module
    how = _AGGREGATIONS.get(type(module))
    if how is None or is_hooked(module) or (is_special and how in ('max', 'min')):
        return None
    if torch.compiler.is_compiling():  # which guards on the functions by itself
        return (
            None if any(overrides(module, type(module), n) for n in _REDUCING) else how
        )
    is_own = 'forward' in module.__dict__ or 'reduce' in module.__dict__
    return how if not is_own and is_unchanged(type(module), _REDUCING) else None


def reduction(layer: MessagePassing) -> str | None:
    """The same, if the sparse product can do it. A mean is a scaling of rows."""
    how = aggregation(layer)
    return how if how == 'sum' or (how == 'mean' and not is_compiling()) else None


def why_watched(layer: MessagePassing) -> str | None:
    """Why somebody has to get the messages of one of PyG's layers, as plain tensors."""
    state = layer.__dict__
    for step, (before, after) in _HOOKS.items():
        if state[before] or state[after]:
            return f'{step} has a hook'
    if not is_as_written(type(layer), '_index_select', type(layer)._index_select):
        return '_index_select is overridden'
    return _why_sliced(layer)


def why_not_worth(x: Tensor, edges: int, channels: int) -> str | None:
    """Why PyG's own gather and scatter are the faster ones where x is, if they are."""
    work = edges * ((channels if channels >= NARROW else 2 * NARROW) + EDGE_WORK)
    if work <= MIN_WORK:
        return TOO_SMALL
    if x.is_cpu:
        return None
    if not (x.is_cuda and can_run_triton(x.device)):
        return f'there are no kernels for {x.device}'
    return _SMALL_FOR_A_GPU if edges < MIN_GPU_EDGES else None


def why_not_for(edges: int, nodes: int, kind: str) -> str | None:
    if edges < MIN_DEGREE[kind] * nodes:
        return f'there are too few edges for so many {kind}'
    return None


def _why_sliced(layer: MessagePassing) -> str | None:
    if layer._explain:
        return 'an explainer masks the messages'
    return 'decomposed_layers is above 1' if layer._decomposed_layers > 1 else None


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
    before, after = _HOOKS[step]
    if layer.__dict__[before] or layer.__dict__[after]:
        return f'{step} has a hook'
    return None
