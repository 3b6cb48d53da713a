"""The product with an adjacency in any of PyG's sparse forms."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import spmm

from pyg_dagnn.graph import CSR, Graph, read_edges
from pyg_dagnn.graph.edges import needs_gradient, weight_of
from pyg_dagnn.modes import needs_plain_torch
from pyg_dagnn.ops.hops import as_channels, hop

SUMS = ('add', 'sum')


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
