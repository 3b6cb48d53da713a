"""GATConv, GATv2Conv and TransformerConv on the attention operator.

Each function takes the layer and the arguments of its `forward`. It raises `Refused`,
before it runs any part of the layer, where the general rule or PyG must do the work.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import GATConv, GATv2Conv, MessagePassing, TransformerConv
from torch_geometric.utils import add_self_loops, remove_self_loops

from pyg_dagnn.acceleration import messages
from pyg_dagnn.acceleration.deferred import StandIn
from pyg_dagnn.acceleration.rules import is_plain
from pyg_dagnn.acceleration.scope import Refused, current_scope
from pyg_dagnn.dispatch import cache
from pyg_dagnn.dispatch.modules import is_plain_linear
from pyg_dagnn.dispatch.routing import reduction, why_not_on_device
from pyg_dagnn.graph import Pattern
from pyg_dagnn.graph.recall import recall
from pyg_dagnn.ops import attention as ops

Nodes = Tensor | tuple[Tensor, Tensor | None]
GAIN = 3  # PyG's attention costs this many of its sums, so a smaller graph repays us


def gat(
    layer: GATConv,
    x: Nodes,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    size: tuple[int, int] | None = None,
    return_attention_weights: bool | None = None,
) -> Tensor:
    """score_ij = leaky_relu(att_src . h_j + att_dst . h_i + att_edge . h_ij)"""
    x_src, x_dst = _pair(x)
    _check(layer, edge_index, return_attention_weights, x_src, x_dst)
    shape = (len(x_src if x_dst is None else x_dst), len(x_src))
    if size is not None:
        if (
            size[0] != shape[1]
            or not size[1]
            or (x_dst is not None and size[1] != shape[0])
        ):
            raise Refused('size differs from the sizes of x')
        shape = (size[1], size[0])
    loops = min(shape) if layer.add_self_loops else None
    edges = None
    if edge_attr is None or layer.lin_edge is None:
        pattern = _pattern(layer, edge_index, shape, loops)
    else:
        pattern, edges = _edge_scores(layer, edge_index, edge_attr, shape, loops)

    h_src = _heads(layer, (layer.lin or layer.lin_src)(x_src))
    if x_dst is None:
        (a,) = _per_head(h_src, layer.att_src)
        b = a.new_zeros(shape[0], layer.heads)
    elif x_dst is x_src and layer.lin is not None:
        a, b = _per_head(h_src, layer.att_src, layer.att_dst)
    else:
        h_dst = _heads(layer, (layer.lin or layer.lin_dst)(x_dst))
        (a,) = _per_head(h_src, layer.att_src)
        (b,) = _per_head(h_dst, layer.att_dst)
    scores = ops.sum_scores(pattern, b, a, layer.negative_slope, edges)
    out = _attend(layer, pattern, scores, h_src, layer.att_src.dtype)
    return _with_residual(layer, out, x_dst)


def gat_v2(
    layer: GATv2Conv,
    x: Nodes,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Tensor:
    """score_ij = att . leaky_relu(left_j + right_i)"""
    x_src, x_dst = _both(x, edge_attr is not None)
    _check(layer, edge_index, return_attention_weights, x_src, x_dst)
    shape = (len(x_dst), len(x_src))
    loops = min(shape) if layer.add_self_loops else None
    pattern = _pattern(layer, edge_index, shape, loops)

    left = right = _heads(layer, layer.lin_l(x_src))
    if not (layer.share_weights and x_dst is x_src):
        right = _heads(layer, layer.lin_r(x_dst))
    scores = ops.additive_scores(
        pattern, right, left, layer.att[0], layer.negative_slope
    )
    out = _attend(layer, pattern, scores, left, layer.att.dtype)
    return _with_residual(layer, out, x_dst)


def transformer(
    layer: TransformerConv,
    x: Nodes,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Tensor:
    """score_ij = query_i . key_j / sqrt(C)"""
    x_src, x_dst = _both(x, edge_attr is not None or layer.lin_edge is not None)
    _check(layer, edge_index, return_attention_weights, x_src, x_dst)
    pattern = _pattern(layer, edge_index, (len(x_dst), len(x_src)), None)

    query = _heads(layer, layer.lin_query(x_dst))
    key = _heads(layer, layer.lin_key(x_src))
    value = _heads(layer, layer.lin_value(x_src))
    scores = ops.dot_scores(pattern, query, key) / math.sqrt(layer.out_channels)
    widened = key.is_cuda and torch.is_autocast_enabled('cuda')  # as its `sum` is there
    out = _attend(
        layer, pattern, scores, value, torch.float32 if widened else key.dtype
    )
    if not layer.root_weight:
        return out
    skip = layer.lin_skip(x_dst)
    if layer.lin_beta is None:
        return out + skip
    beta = layer.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
    return beta * skip + (1 - beta) * out


FORWARDS: dict[Callable[..., object], Callable[..., Tensor]] = {
    GATConv.forward: gat,
    GATv2Conv.forward: gat_v2,
    TransformerConv.forward: transformer,
}


def _pair(x: Nodes) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _both(x: Nodes, has_edge_features: bool) -> tuple[Tensor, Tensor]:
    x_src, x_dst = _pair(x)
    if has_edge_features:
        raise Refused('its edge features have a row for each edge')
    if x_dst is None:
        raise Refused('the targets have no features')
    return x_src, x_dst


def _check(
    layer: MessagePassing,
    edge_index: Tensor,
    return_weights: bool | None,
    x_src: Tensor,
    x_dst: Tensor | None,
) -> None:
    if return_weights is not None:
        raise Refused('return_attention_weights is set')
    if layer.flow != 'source_to_target' or reduction(layer) != 'sum':
        raise Refused("flow or aggr is not the layer's default")
    for x in (x_src,) if x_dst is None else (x_src, x_dst):
        dense = is_plain(x) or isinstance(x, StandIn)
        if not (dense and x.dim() == 2 and x.is_floating_point() and len(x)):
            raise Refused('x is not a dense floating-point matrix')
    usual = is_plain(edge_index) and edge_index.dtype == torch.int64
    if not usual or edge_index.shape[:-1] != (2,) or edge_index.device != x_src.device:
        raise Refused('the graph is not a plain edge_index')
    edges = edge_index.size(1)
    if not messages.repays(GAIN * edges, layer.heads * layer.out_channels):
        raise Refused(messages.TOO_SMALL)
    if reason := why_not_on_device(x_src, edges):
        raise Refused(reason)


def _pattern(
    layer: MessagePassing, edge_index: Tensor, shape: tuple[int, int], loops: int | None
) -> Pattern:
    """With PyG's self-loops on the first `loops` nodes, in place of the graph's own."""

    def build(index: Tensor) -> Pattern:
        if loops is not None:
            index, _ = add_self_loops(remove_self_loops(index)[0], num_nodes=loops)
        return Pattern(index[0], index[1], shape)

    try:
        pattern = recall(('attention', shape, loops), [edge_index], build)
    except IndexError as error:
        raise Refused(str(error)) from None  # PyG raises its own
    cache.hold(layer, pattern)
    return pattern


def _edge_scores(
    layer: GATConv,
    edge_index: Tensor,
    edge_attr: Tensor,
    shape: tuple[int, int],
    loops: int | None,
) -> tuple[Pattern, Tensor]:
    """att_edge . lin_edge(edge_attr), with the two folded into one weight a head."""
    lin = layer.lin_edge
    if not is_plain_linear(lin) or lin.bias is not None or edge_attr.dim() > 2:
        raise Refused('lin_edge is hooked, replaced or not yet initialised')
    pattern = _pattern(layer, edge_index, shape, loops)
    if loops is not None:
        edge_index, edge_attr = remove_self_loops(edge_index, edge_attr)
        _, edge_attr = add_self_loops(edge_index, edge_attr, layer.fill_value, loops)
    if len(edge_attr) != len(pattern.source):
        raise Refused('edge_attr does not have a row for each edge')
    weight = lin.weight.view(layer.heads, layer.out_channels, -1)
    folded = (weight * layer.att_edge[0, :, :, None]).sum(1)
    return pattern, F.linear(edge_attr.reshape(len(edge_attr), -1), folded)


def _heads(layer: MessagePassing, x: Tensor) -> Tensor:
    return x.view(-1, layer.heads, layer.out_channels)


def _per_head(x: Tensor, *atts: Tensor) -> tuple[Tensor, ...]:
    """Each (x * att).sum(-1), from one product that makes nothing as large as x."""
    weight = torch.cat([torch.block_diag(*att[0]) for att in atts])
    with torch.autocast(x.device.type, enabled=False):
        return F.linear(x.flatten(1).to(weight.dtype), weight).chunk(len(atts), 1)


def _attend(
    layer: MessagePassing,
    pattern: Pattern,
    scores: Tensor,
    values: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """The heads, joined. `dtype` is the type that PyG's weights would have."""
    p, scope = layer.dropout if layer.training else 0.0, current_scope()
    if p == 0 or (0 < p < 1 and scope is not None and scope.dropout):
        out = ops.attention(pattern, scores, values, p)
    else:
        mask = F.dropout(torch.ones_like(scores, dtype=dtype), p)
        weight = ops.edge_softmax(pattern, scores) * pattern.sorted(mask)
        out = ops.weighted_sum(pattern, weight, values)
    out = out.to(torch.promote_types(dtype, values.dtype))
    return out.flatten(1) if layer.concat else out.mean(dim=1)


def _with_residual(layer: GATConv | GATv2Conv, out: Tensor, x: Tensor | None) -> Tensor:
    if layer.res is not None and x is not None:
        out = out + layer.res(x)
    return out if layer.bias is None else out + layer.bias
