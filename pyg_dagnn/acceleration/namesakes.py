"""PyG's layers that we have too run our `forward`, on their own parameters.

That saves normalising the graph at each call, and makes K hops one operator.
"""

from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import nn
from pyg_dagnn.acceleration.deferred import StandIn
from pyg_dagnn.acceleration.rules import is_plain
from pyg_dagnn.dispatch import cache
from pyg_dagnn.dispatch.routing import why_not_on_device

NAMESAKES = {
    getattr(pyg, ours.__name__).forward: ours
    for ours in (nn.APPNP, nn.GCNConv, nn.LGConv, nn.SGConv, nn.SSGConv, nn.TAGConv)
}
_WHERE_PYG_HAS_NONE = {'add_self_loops': False, 'improved': False, 'normalize': True}
_NO_CACHE = dict.fromkeys(
    ['_cached_edge_index', '_cached_adj_t', '_cached_x', '_cached_h']
)


class Arguments(NamedTuple):
    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None = None


def run_as(
    cls: type[nn.Propagation], layer: MessagePassing, given: Arguments
) -> Tensor | None:
    """`cls.forward` on the layer's state, or None wherever the two could differ."""
    state = _WHERE_PYG_HAS_NONE | layer.__dict__
    if state.get('cached') and state['normalize']:
        if state.get('_cached_edge_index') is None:
            return None  # PyG fills its own cache
        given = Arguments(given.x, *state['_cached_edge_index'])
        state['normalize'] = state['add_self_loops'] = False
    if (layer.training and state.get('dropout')) or not _are_usual(*given):
        return None
    if given.edge_weight is None:
        state['improved'] = False  # which has no effect then, and would warn
    state.pop('propagate', None)  # an explainer leaves one behind
    ours = object.__new__(cls)
    ours.__dict__ = state | _NO_CACHE | {'cached': False}
    try:
        out = cls.forward(ours, *given)
    except (IndexError, TypeError, ValueError):
        return None  # PyG has its own answer to bad input
    cache.hold(layer, ours)
    return out


def _are_usual(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> bool:
    if not (is_plain(x) or isinstance(x, StandIn)) or not x.is_floating_point():
        return False
    if not is_plain(edge_index) or edge_index.dtype != torch.int64:
        return False
    if edge_index.device != x.device or why_not_on_device(x, edge_index.size(-1)):
        return False
    if edge_weight is None:
        return True
    # Of a node's repeated self-loops, PyG uses one and gives all of them its gradient.
    constant = is_plain(edge_weight) and not edge_weight.requires_grad
    return constant and edge_weight.dim() == 1
