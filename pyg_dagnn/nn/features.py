"""Node features, dense or sparse, on their way into a layer."""

from typing import Any

import torch
from torch import Tensor

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.nn.routing import is_plain_linear
from pyg_dagnn.ops.backend import needs_plain_torch


def check_features(x: Any, channels: int, node_dim: int, layer: str) -> None:
    """`channels` is below 1 while a lazy layer has seen no input."""
    if isinstance(x, (tuple, list)):
        raise ValueError(
            f"'{layer}' received a tuple of node features, but takes one tensor. For a "
            'bipartite graph, use GCNConv(normalize=False) on a rectangular adj_t.'
        )
    if not isinstance(x, Tensor) or not (x.is_floating_point() or x.is_complex()):
        kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f'x must be a floating-point tensor, got {kind}. '
            'Convert it with torch.as_tensor(x).float().'
        )
    if x.dim() < 2 or 0 < channels != x.size(-1):
        raise ValueError(
            f'x must have shape [N, {channels if channels > 0 else "C"}], '
            f'got {list(x.shape)}.'
        )
    if not -x.dim() <= node_dim < x.dim() - 1 or node_dim == -1:
        raise ValueError(
            f'node_dim={node_dim} does not fit x of shape {list(x.shape)}, whose last '
            'dimension holds the channels.'
        )


def dense(x: Tensor) -> Tensor:
    # Compiled by torch 2.8 to 2.11, `to_dense` on a dense tensor loses its gradient.
    return x if x.layout == torch.strided else x.to_dense()


def compressed(x: Tensor) -> Tensor:
    """A sparse copy of constant features, which `linear` need not convert again."""
    sparse: Any = x.detach().to_sparse_coo().coalesce()
    sparse._matrix = _as_matrix(sparse)
    return sparse


def drop_rows(x: Tensor, p: float) -> Tensor:
    """Dropout of whole nodes."""
    scale = torch.dropout(
        torch.ones(x.size(0), dtype=x.dtype, device=x.device), p, True
    )
    matrix = getattr(x, '_matrix', None)
    if matrix is None:
        return x * scale[:, None]
    value = matrix.value * scale.index_select(0, x.indices()[0])
    sparse: Any = torch.sparse_coo_tensor(
        x.indices(),
        value.to(x.dtype),
        x.shape,
        is_coalesced=True,
        check_invariants=False,
    )
    sparse._matrix = CSR(matrix.rowptr, matrix.col, value, x.size(1))
    return sparse


def linear(x: Tensor, lin: Any, dropout: float = 0.0) -> Tensor:
    """`lin(dropout(x))`, visiting only the non-zeros of a sparse x."""
    if matrix := _constant_matrix(x, lin):
        return ops.sparse_linear(matrix, lin.weight, lin.bias, dropout)
    if isinstance(x, Tensor) and (dropout or x.dim() > 2):
        x = dense(x)
    return lin(ops.dropout(x, dropout) if dropout else x)


def mlp(x: Tensor, lin1: Any, lin2: Any, dropout: float) -> Tensor:
    """Dropout, `lin1`, ReLU, dropout, `lin2`: one operator if x is sparse."""
    plain = all(is_plain_linear(lin) and lin.bias is not None for lin in (lin1, lin2))
    if plain and (matrix := _constant_matrix(x, lin1)):
        parameters = (lin1.weight, lin1.bias, lin2.weight, lin2.bias)
        return ops.sparse_mlp(matrix, *parameters, dropout)
    return lin2(ops.dropout(linear(x, lin1, dropout), dropout, relu=True))


def _constant_matrix(x: Tensor, lin: Any) -> CSR | None:
    """Sparse features as a matrix, if the kernels may stand in for `lin`."""
    if not isinstance(x, Tensor) or x.layout == torch.strided or x.dim() != 2:
        return None
    if x.requires_grad or needs_plain_torch(x) or not is_plain_linear(lin):
        return None
    if x.dtype != lin.weight.dtype:
        return None  # `lin` reports it
    return getattr(x, '_matrix', None) or _as_matrix(x)


def _as_matrix(x: Tensor) -> CSR:
    return CSR.from_tensor(x, torch.promote_types(x.dtype, torch.float32))
