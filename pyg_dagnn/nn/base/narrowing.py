"""(Â X) W = Â (X W), so a linear layer that narrows X is cheaper ahead of the hops."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import cost, ops
from pyg_dagnn.graph.edges import needs_gradient, weight_of
from pyg_dagnn.nn.base import cache
from pyg_dagnn.nn.base.features import check_features, check_input, dense
from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.nn.base.operator import Operator, Part
from pyg_dagnn.ops.nonzeros import nonzeros
from pyg_dagnn.plain import LinearLayer, is_plain, is_plain_linear


def may_go_first(lin: LinearLayer, A: Operator, x: Tensor) -> bool:
    """Whether that is cheaper, and neither a hook nor autocast's types could tell."""
    check_input(x, lin)
    unseen = A.is_linear and not torch.is_autocast_enabled(x.device.type)
    return unseen and is_plain_linear(lin) and cost.narrows(lin.weight)


def project(x: Tensor, lins: list[LinearLayer]) -> list[Tensor]:
    """x W for each layer, without its bias, from one pass over x."""
    weights = [lin.weight for lin in lins]
    if len(weights) > 1:
        return list(times(x, torch.cat(weights)).chunk(len(weights), -1))
    return [times(x, weights[0])]


def linear_of_series(
    layer: HopLayer, c: list[float], x: Tensor, edge_index: Adj, edge_weight: OptTensor
) -> Tensor:
    """`layer.lin(A.series(x, c))`. As in PyG, a cached layer keeps the series."""
    check_features(x, layer.node_dim, type(layer).__name__)
    lin, slot = layer.lin, layer._caches[-1]
    whole = not isinstance(edge_index, Part)
    weight = weight_of(edge_index, edge_weight) if whole else edge_weight
    if isinstance(kept := cache.recall(layer, slot, x, weight), Tensor):
        cache.check_nodes(kept.shape[layer.node_dim], x.shape[layer.node_dim])
        if (kept.dtype, kept.device) == (x.dtype, x.device):
            return lin(kept)

    A = layer.prepare(x, edge_index, edge_weight)
    if keep := cache.may_keep(layer, x, weight):
        cache.clear(layer)  # so that clearing the series by hand renews the graph too
    keep = keep and len(c) > 1  # without a hop, there is nothing to save
    if may_go_first(lin, A, x) and not keep:
        out = A.series(times(x, lin.weight, copied=True), c)
        return out if lin.bias is None else out + lin.bias
    series = A.series(x, c)
    if keep:
        setattr(layer, slot, _for_training(series))
    return lin(series)


def times(x: Tensor, weight: Tensor, copied: bool = False) -> Tensor:
    """x W^T, visiting only the non-zeros of a sparse x.

    In PyG's order, x may be edited before the backward pass. So it is `copied`.
    """
    if matrix := nonzeros(x, weight):
        return ops.sparse_linear(matrix, weight, None, 0)
    if copied and is_plain(x) and needs_gradient(weight):
        x = x.clone()
    return torch.nn.functional.linear(dense(x), weight)


def _for_training(x: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or not x.is_inference():
        return x.detach()
    with torch.inference_mode(False):
        return x.clone()
