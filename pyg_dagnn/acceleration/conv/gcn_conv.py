"""GCNConv, and PyG's other layers that we have too, as ours on their parameters.

That saves normalising the graph at each call, and makes K hops one operator.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import cost, nn
from pyg_dagnn.acceleration.conv.checks import check_features, check_graph
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.cost import Declined
from pyg_dagnn.nn.base import routing
from pyg_dagnn.plain import is_plain

# The settings of ours that PyG's layer lacks, and so never reads.
_FIXED = {'improved': False, 'normalize': True, 'add_self_loops': False}
SETTINGS = {
    'GCNConv': (),
    'APPNP': ('improved',),
    'SGConv': ('improved', 'normalize'),
    'SSGConv': ('improved', 'normalize'),
    'TAGConv': ('improved', 'add_self_loops'),
    'LGConv': ('improved', 'add_self_loops'),
    'LabelPropagation': ('improved', 'normalize', 'add_self_loops'),
}
_CACHES = ('_cached_edge_index', '_cached_adj_t', '_cached_x', '_cached_h')
_FOR_PYG = dict.fromkeys(_CACHES) | {'cached': False, '_is_for_pyg': True}


def forward_of(ours: type[nn.Propagation]) -> Callable[..., Tensor]:
    return partial(_labels if ours is nn.LabelPropagation else _hops, ours)


def _hops(
    ours: type[nn.Propagation],
    scope: Scope,
    layer: MessagePassing,
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
) -> Tensor:
    check_features(x)
    state, name = _state(ours, layer), ours.__name__
    if name in ('SGConv', 'SSGConv'):
        if layer.cached or state.get('_cached_x', state.get('_cached_h')) is not None:
            raise Declined('it keeps the result of its hops')
    elif name in ('GCNConv', 'APPNP') and layer.normalize:
        if layer._cached_edge_index is not None:
            edge_index, edge_weight = layer._cached_edge_index
            state |= {'normalize': False, 'add_self_loops': False}
        elif layer.cached:
            raise Declined('it fills its cache')
    if name == 'APPNP' and layer.training and layer.dropout > 0:
        raise Declined('it drops edges')
    if edge_weight is None:
        state['improved'] = False  # which has no effect then, and would warn
    hops = 1 if name in ('GCNConv', 'LGConv') else layer.K
    width = layer.out_channels if name == 'GCNConv' else x.size(-1)
    _check(
        x,
        edge_index,
        edge_weight,
        hops * width + cost.NORMALISING * bool(state['normalize']),
    )
    return _run(ours, state, x, edge_index, edge_weight)


def _labels(
    ours: type[nn.Propagation],
    scope: Scope,
    layer: MessagePassing,
    y: Tensor,
    edge_index: Tensor,
    mask: Tensor | None = None,
    edge_weight: Tensor | None = None,
    post_step: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    if not (is_plain(y) and y.dtype == torch.int64 and y.dim() == 1):
        check_features(y)
    if y.dim() > 2 or (layer.node_dim, layer.flow) != (-2, 'source_to_target'):
        raise Declined('y, node_dim or flow is not a usual one')
    if edge_weight is not None and (
        post_step is not None or edge_weight.dtype != y.dtype
    ):
        raise Declined('its weights may change, or are of another type')
    _check(y, edge_index, edge_weight, layer.num_layers * cost.NORMALISING)
    if not y.is_floating_point() and (y < 0).any():
        raise Declined('a label is negative')
    state = _state(ours, layer)
    return _run(ours, state, y, edge_index, mask, edge_weight, post_step)


def _state(ours: type[nn.Propagation], layer: MessagePassing) -> dict[str, object]:
    if routing.reduction(layer) != ('sum' if layer.aggr == 'add' else layer.aggr):
        raise Declined('aggr is not a plain sum or mean')
    return layer.__dict__ | {name: _FIXED[name] for name in SETTINGS[ours.__name__]}


def _check(x: Tensor, edge_index: Tensor, weight: Tensor | None, channels: int) -> None:
    check_graph(edge_index, x, channels)
    # Of a node's repeated self-loops, PyG uses one and gives all of them its gradient.
    if weight is None:
        return
    if not is_plain(weight) or weight.dim() != 1 or not weight.is_floating_point():
        raise Declined('its weights are not a list of real numbers')
    if weight.requires_grad:
        raise Declined('its weights are learned')


def _run(ours: type[nn.Propagation], state: dict[str, object], *args: object) -> Tensor:
    layer = object.__new__(ours)
    layer.__dict__.update(state | _FOR_PYG)
    try:
        return ours.forward(layer, *args)
    except (IndexError, TypeError, ValueError) as error:
        raise Declined(str(error)) from None  # PyG has its own answer to bad input
