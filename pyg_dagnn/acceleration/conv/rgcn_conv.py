"""RGCNConv and FastRGCNConv, without a pass over the graph for each relation.

    out_i = sum over r of W_r (sum or mean of x_j over the edges j -> i of relation r)

One sparse product gives a row for each (relation, target) that occurs. Those of one
relation lie together and take one dense product, and a second sparse one adds them up.
"""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import FastRGCNConv, RGCNConv

from pyg_dagnn import cost, modes, ops
from pyg_dagnn.acceleration.conv.checks import check_features, check_graph
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.cost import Declined
from pyg_dagnn.graph import Pattern
from pyg_dagnn.graph.csr import check_range
from pyg_dagnn.graph.recall import recall
from pyg_dagnn.nn.base import routing
from pyg_dagnn.ops.segments import segment_matmul
from pyg_dagnn.plain import is_plain


class Relations:
    def __init__(
        self, edge_index: Tensor, edge_type: Tensor, shape: tuple[int, int], count: int
    ) -> None:
        (source, target), targets = edge_index, shape[0]
        check_range(target, targets)
        check_range(edge_type, count)
        pairs, pair = (edge_type * targets + target).unique(return_inverse=True)
        self.sizes = (pairs // targets).bincount(minlength=count).tolist()
        self.to_pairs = Pattern(source, pair, (len(pairs), shape[1]))
        numbers = torch.arange(len(pairs), device=pairs.device)
        self.to_targets = Pattern(numbers, pairs % targets, (targets, len(pairs)))


def rgcn(
    scope: Scope,
    layer: RGCNConv,
    x: Tensor | tuple[Tensor, Tensor],
    edge_index: Tensor,
    edge_type: Tensor | None = None,
) -> Tensor:
    sources, targets = x if isinstance(x, tuple) else (x, x)
    mean = _check(layer, sources, targets, edge_index, edge_type)
    assert edge_type is not None
    shape, count = (len(targets), len(sources)), layer.num_relations
    try:
        build = partial(Relations, shape=shape, count=count)
        graph = recall((Relations, shape, count), (edge_index, edge_type), build)
    except IndexError as error:
        raise Declined(str(error)) from None  # PyG has its own answer

    weight = layer.weight
    if layer.num_bases is not None:
        weight = (layer.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
    if layer.num_blocks is None:
        weight = weight.unsqueeze(1)
    rows = ops.hop(graph.to_pairs.unweighted(weight.dtype, mean), sources[:])
    rows = segment_matmul(rows, weight, graph.sizes)
    out = ops.hop(graph.to_targets.unweighted(weight.dtype, False), rows)
    if layer.root is not None:
        out = out + targets @ layer.root
    return out if layer.bias is None else out + layer.bias


def _check(
    layer: RGCNConv,
    sources: Tensor,
    targets: Tensor,
    index: Tensor,
    kind: Tensor | None,
) -> bool:
    """Returns whether it takes means."""
    for x in sources, targets:
        check_features(x)
        if layer.node_dim != 0:
            raise Declined('node_dim is not the usual one')
        if x.dim() != 2 or x.dtype != layer.weight.dtype or x.element_size() < 4:
            raise Declined(
                'x is not a matrix of float32 or float64, as the weights are'
            )
    if sources.size(1) != layer.in_channels_l or modes.now().autocast:
        raise Declined('x does not fit the weights, or autocast is on')
    if torch.get_default_dtype().itemsize > sources.element_size():
        raise Declined("torch's default type would widen the result")
    edges = max(index.size(-1), 1) if is_plain(index) else 1
    work = sources.size(1) + layer.num_relations * cost.RELATION // edges
    check_graph(index, sources, work)
    if (
        kind is None
        or not is_plain(kind)
        or (kind.shape, kind.dtype, kind.device)
        != (index.shape[1:], index.dtype, index.device)
    ):
        raise Declined('edge_type is not one number of type long for each edge')
    how = layer.aggr if type(layer) is FastRGCNConv else routing.reduction(layer)
    if how not in ('add', 'sum', 'mean') or layer.flow != 'source_to_target':
        raise Declined('aggr is not a sum or a mean, or the flow is reversed')
    return how == 'mean'
