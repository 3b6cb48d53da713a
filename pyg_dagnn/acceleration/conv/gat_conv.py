"""GATConv, GATv2Conv and TransformerConv on the attention operator.

Each function takes the scope, the layer and the arguments of its `forward`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import GATConv, GATv2Conv, MessagePassing, TransformerConv
from torch_geometric.utils import add_self_loops, remove_self_loops

from pyg_dagnn import cost
from pyg_dagnn.acceleration.conv.checks import check_features, check_graph
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.cost import Declined
from pyg_dagnn.graph import Pattern
from pyg_dagnn.graph.recall import recall
from pyg_dagnn.nn.base.routing import reduction
from pyg_dagnn.ops import attention as ops
from pyg_dagnn.plain import is_plain

Nodes = Tensor | tuple[Tensor, Tensor | None]


def gat(
    scope: Scope,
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
            raise Declined('size differs from the sizes of x')
        shape = (size[1], size[0])
    loops = min(shape) if layer.add_self_loops else None
    edges = None
    if edge_attr is None or layer.lin_edge is None:
        pattern = _pattern(edge_index, shape, loops)
    else:
        pattern, edges = _edge_scores(layer, edge_index, edge_attr, shape, loops)

    residual = _residual(layer, x_dst)
    h_src = _heads(layer, layer.lin_src if layer.lin is None else layer.lin, x_src)
    if x_dst is None:
        (a,) = _per_head(h_src, layer.att_src)
        b = a.new_zeros(shape[0], layer.heads)
    elif isinstance(x, Tensor) and layer.lin is not None:
        a, b = _per_head(h_src, layer.att_src, layer.att_dst)
    else:
        h_dst = _heads(layer, layer.lin_dst if layer.lin is None else layer.lin, x_dst)
        (a,) = _per_head(h_src, layer.att_src)
        (b,) = _per_head(h_dst, layer.att_dst)
    scores = ops.sum_scores(pattern, b, a, layer.negative_slope, edges)
    out = _attend(layer, pattern, scores, h_src, layer.att_src.dtype)
    return _finished(layer, out, residual)


def gat_v2(
    scope: Scope,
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
    pattern = _pattern(edge_index, shape, loops)

    residual = _residual(layer, x_dst)
    left = right = _heads(layer, layer.lin_l, x_src)
    if not (layer.share_weights and isinstance(x, Tensor)):
        right = _heads(layer, layer.lin_r, x_dst)
    scores = ops.additive_scores(
        pattern, right, left, layer.att[0], layer.negative_slope
    )
    out = _attend(layer, pattern, scores, left, layer.att.dtype)
    return _finished(layer, out, residual)


def transformer(
    scope: Scope,
    layer: TransformerConv,
    x: Nodes,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    return_attention_weights: bool | None = None,
) -> Tensor:
    """score_ij = query_i . (key_j + h_ij) / sqrt(C), where h = lin_edge(edge_attr)"""
    x_src, x_dst = _both(x, (edge_attr is None) != (layer.lin_edge is None))
    _check(layer, edge_index, return_attention_weights, x_src, x_dst)
    if edge_attr is not None:
        count = edge_index.size(1)
        cost.require(cost.EDGE_ATTENTION, count * layer.heads * layer.out_channels)
        cost.require(cost.SOURCES, count / len(x_src))
    pattern = _pattern(edge_index, (len(x_dst), len(x_src)), None)
    edges = None if edge_attr is None else _as_sources(layer, pattern, edge_attr)

    query = _heads(layer, layer.lin_query, x_dst)
    key = _heads(layer, layer.lin_key, x_src)
    value = _heads(layer, layer.lin_value, x_src)
    scores = ops.dot_scores(pattern, query, key)
    if edges is not None:
        scores = scores + ops.dot_scores(edges[0], query, edges[1])
    scores = scores / math.sqrt(layer.out_channels)
    widened = key.is_cuda and torch.is_autocast_enabled('cuda')  # as its `sum` is there
    dtype = torch.float32 if widened else key.dtype
    out = _attend(layer, pattern, scores, value, dtype, edges)
    if not layer.root_weight:
        return out
    skip = layer.lin_skip(x_dst)
    if layer.lin_beta is None:
        return out + skip
    beta = layer.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
    return beta * skip + (1 - beta) * out


def _pair(x: Nodes) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _both(x: Nodes, has_edge_features: bool) -> tuple[Tensor, Tensor]:
    x_src, x_dst = _pair(x)
    if has_edge_features:
        raise Declined('its edge features have a row for each edge')
    if x_dst is None:
        raise Declined('the targets have no features')
    return x_src, x_dst


def _check(
    layer: MessagePassing,
    edge_index: Tensor,
    return_weights: bool | None,
    x_src: Tensor,
    x_dst: Tensor | None,
) -> None:
    if return_weights is not None:
        raise Declined('return_attention_weights is set')
    if layer.flow != 'source_to_target' or reduction(layer) != 'sum':
        raise Declined("flow or aggr is not the layer's default")
    if layer.node_dim != 0 or not 0 <= layer.dropout <= 1:
        raise Declined('node_dim or dropout is not a usual one')
    for x in (x_src,) if x_dst is None else (x_src, x_dst):
        check_features(x)
        if x.dim() != 2:
            raise Declined('x is not a matrix')
    check_graph(
        edge_index,
        x_src,
        cost.ATTENTION * (layer.heads * layer.out_channels + cost.EDGE),
    )


def _pattern(edge_index: Tensor, shape: tuple[int, int], loops: int | None) -> Pattern:
    """With PyG's self-loops on the first `loops` nodes, in place of the graph's own."""

    def build(index: Tensor) -> Pattern:
        if loops is not None:
            index, _ = add_self_loops(remove_self_loops(index)[0], num_nodes=loops)
        return Pattern(index[0], index[1], shape)

    try:
        return recall(('attention', shape, loops), [edge_index], build)
    except IndexError as error:
        raise Declined(str(error)) from None  # PyG raises its own


def _edge_scores(
    layer: GATConv,
    edge_index: Tensor,
    edge_attr: Tensor,
    shape: tuple[int, int],
    loops: int | None,
) -> tuple[Pattern, Tensor]:
    """att_edge . lin_edge(edge_attr), with the two folded into one weight a head."""
    lin = layer.lin_edge
    if not is_plain(edge_attr) or edge_attr.size(0) != edge_index.size(1):
        raise Declined('edge_attr does not have a dense row for each edge')
    if lin.bias is not None or edge_attr.dim() > 2 or edge_attr.is_complex():
        raise Declined('lin_edge has a bias, or edge_attr is not a real matrix')
    pattern = _pattern(edge_index, shape, loops)
    if loops is not None:
        edge_index, edge_attr = remove_self_loops(edge_index, edge_attr)
        _, edge_attr = add_self_loops(edge_index, edge_attr, layer.fill_value, loops)
    weight = lin.weight.view(layer.heads, layer.out_channels, -1)
    folded = (weight * layer.att_edge[0, :, :, None]).sum(1)
    return pattern, F.linear(edge_attr.reshape(len(edge_attr), -1), folded)


def _as_sources(
    layer: TransformerConv, pattern: Pattern, edge_attr: Tensor
) -> tuple[Pattern, Tensor]:
    """The graph from each edge to its target, and the rows of those edges.

    Its entries are in the order of the pattern's, so the two share their scores.
    """
    count = len(pattern.target)
    if not is_plain(edge_attr) or edge_attr.shape[:-1] != (count,):
        raise Declined('edge_attr does not have a dense row for each edge')

    def build() -> Pattern:
        numbers = torch.arange(count, device=pattern.target.device)
        return Pattern(numbers, pattern.target, (pattern.shape[0], count))

    return recall((pattern, 'edges'), (), build), _heads(
        layer, layer.lin_edge, edge_attr
    )


def _heads(layer: MessagePassing, lin: Module, x: Tensor) -> Tensor:
    return lin(x).view(-1, layer.heads, layer.out_channels)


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
    edges: tuple[Pattern, Tensor] | None = None,
) -> Tensor:
    """The heads, joined. `dtype` is the type that PyG's weights would have."""
    mask = None
    if layer.training and layer.dropout > 0:
        mask = F.dropout(scores.new_ones(scores.shape, dtype=dtype), layer.dropout)
    out = ops.attention(pattern, scores, values, mask)
    if edges is not None:
        out = out + ops.attention(edges[0], scores, edges[1], mask)
    out = out.to(torch.promote_types(dtype, values.dtype))
    return out.flatten(1) if layer.concat else out.mean(dim=1)


def _residual(layer: GATConv | GATv2Conv, x: Tensor | None) -> Tensor | None:
    return None if layer.res is None or x is None else layer.res(x)


def _finished(
    layer: GATConv | GATv2Conv, out: Tensor, residual: Tensor | None
) -> Tensor:
    out = out if residual is None else out + residual
    return out if layer.bias is None else out + layer.bias
