"""The operators behind the two fast routes, for any adjacency form and shape of x."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import spmm

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR, Graph, read_edges
from pyg_dagnn.graph.edges import weight_of
from pyg_dagnn.ops.backend import needs_plain_torch

SUMS = ('add', 'sum')


def sparse_product(adj_t: Any, x: Tensor, node_dim: int, reduce: str) -> Tensor:
    """adj_t @ x along `node_dim`."""
    if x.dim() > 2:  # graphs in a batch share the matrix, so they are just channels
        x = x.movedim(node_dim, 0)
        out = sparse_product(adj_t, x.flatten(1), 0, reduce)
        return out.unflatten(1, x.shape[1:]).movedim(0, node_dim).contiguous()

    if not isinstance(adj_t, CSR):
        weight = weight_of(adj_t, None)
        if reduce not in SUMS or needs_gradient(weight) or needs_plain_torch(x):
            return spmm(adj_t, x, reduce)
        graph = Graph(read_edges(adj_t, None, x.size(0)), normalize=False, fill=None)
        adj_t = graph.matrix(x.dtype, x.device)
    return ops.hop(adj_t, x)


def gated_product(
    matrix: CSR, x: Tensor, node_dim: int, proj: Any, K: int, recompute: bool
) -> Tensor:
    """`ops.gated_hops` along `node_dim`, with the gate of the linear layer `proj`."""
    if x.dim() == 2:
        return ops.gated_hops(matrix, x, proj.weight, proj.bias, K, recompute)
    if x.numel() == 0:
        return x.clone()
    x = x.movedim(node_dim, -2)  # each graph in a batch has its own gates
    outs = [
        gated_product(matrix, one, 0, proj, K, recompute) for one in x.flatten(0, -3)
    ]
    return torch.stack(outs).view(x.shape).movedim(-2, node_dim)


def needs_gradient(weight: Any) -> bool:
    return (
        isinstance(weight, Tensor) and weight.requires_grad and torch.is_grad_enabled()
    )
