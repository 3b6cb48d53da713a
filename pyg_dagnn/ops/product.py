"""out_i = sum over edges j -> i of w_ji x_j, for a graph in any form."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import spmm

from pyg_dagnn.graph import CSR, Graph, Pattern, read_edges
from pyg_dagnn.graph.edges import needs_gradient, weight_of
from pyg_dagnn.modes import needs_plain_torch
from pyg_dagnn.ops import attention
from pyg_dagnn.ops.hops import as_channels, hop

SUMS = ('add', 'sum')


def weighted_sum(
    pattern: Pattern, weight: Tensor | None, x: Tensor, node_dim: int, mean: bool
) -> Tensor:
    """In float32 at least. `weight` is [E, H], for H equal parts of each row.

    Constant weights make a matrix. Any others are the last step of attention.
    """
    if x.dim() != 2:
        return as_channels(
            partial(weighted_sum, pattern, weight, node_dim=0, mean=mean), x, node_dim
        )
    wide = torch.float64 if x.dtype == torch.float64 else torch.float32
    if weight is None:
        return hop(pattern.unweighted(wide, mean), x)
    weight = weight if weight.dtype == wide else weight.to(wide)
    if weight.size(1) == 1 and not needs_gradient(weight):
        return hop(pattern.weighted(weight, mean), x)
    # torch's gradient of a gather is several times as fast on a list as on a column.
    weight = pattern.averaged(weight) if mean else weight
    weight = pattern.sorted(weight.squeeze(1)).reshape(weight.shape)
    heads = x.unflatten(1, (weight.size(1), -1))
    return attention.weighted_sum(pattern, weight, heads).flatten(1).to(x.dtype)


def sparse_product(adj_t: Adj, x: Tensor, node_dim: int, reduce: str) -> Tensor:
    """adj_t @ x along `node_dim`."""
    if torch.jit.is_scripting():
        return spmm(adj_t, x, reduce)
    else:
        return _product(adj_t, x, node_dim, reduce)


def _product(adj_t: Adj, x: Tensor, node_dim: int, reduce: str) -> Tensor:
    if x.dim() > 2:
        return as_channels(lambda x: _product(adj_t, x, 0, reduce), x, node_dim)
    if not isinstance(adj_t, CSR):
        weight = weight_of(adj_t, None)
        if reduce not in SUMS or needs_gradient(weight) or needs_plain_torch(x):
            return spmm(adj_t, x, reduce)
        graph = Graph(read_edges(adj_t, None, x.size(0)), normalize=False, fill=None)
        adj_t = graph.matrix(x.dtype, x.device)
    return hop(adj_t, x)
