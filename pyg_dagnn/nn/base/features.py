"""Node features, dense or sparse, on their way into a layer."""

import torch
from torch import Tensor

from pyg_dagnn import ops
from pyg_dagnn.ops.nonzeros import nonzeros
from pyg_dagnn.plain import LinearLayer, is_plain_linear


def check_features(x: Tensor, node_dim: int, layer: str) -> None:
    if isinstance(x, (tuple, list)):
        raise ValueError(
            f"'{layer}' received a tuple of node features, but normalises by the "
            'degrees of one set of nodes. For a bipartite relation, use '
            'torch_geometric.nn.GraphConv or SAGEConv.'
        )
    if isinstance(x, torch.fx.Proxy):
        raise TypeError(
            f"torch.fx.symbolic_trace cannot enter '{layer}', whose work depends on "
            'its input. Make it a leaf module of your tracer, or use make_fx.'
        )
    if not isinstance(x, Tensor) or not (x.is_floating_point() or x.is_complex()):
        kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f'x must be a floating-point tensor, got {kind}. '
            'Convert it with torch.as_tensor(x).float().'
        )
    if x.dim() < 2:
        raise ValueError(f'x must have shape [N, C], got {list(x.shape)}.')
    if not -x.dim() <= node_dim < x.dim() - 1 or node_dim == -1:
        raise ValueError(
            f'node_dim={node_dim} does not fit x of shape {list(x.shape)}, whose last '
            'dimension holds the channels.'
        )


def check_input(x: Tensor, lin: LinearLayer, any_type: bool = False) -> None:
    """Whether x fits a linear layer. A lazy or a custom one speaks for itself."""
    if is_plain_linear(lin):
        check_weight(x, lin.weight, any_type)


def check_weight(x: Tensor, weight: Tensor, any_type: bool = False) -> None:
    if x.dtype != weight.dtype and not (
        any_type or torch.is_autocast_enabled(x.device.type)
    ):
        raise TypeError(
            f'x is {x.dtype}, but the weights are {weight.dtype}. Pass '
            f'x.to({weight.dtype}), or convert the model with .to({x.dtype}).'
        )
    if x.size(-1) != weight.size(1):
        raise ValueError(
            f'x must have shape [N, {weight.size(1)}], got {list(x.shape)}.'
        )


def dense(x: Tensor) -> Tensor:
    # Compiled by torch 2.10 or 2.11, `to_dense` on a dense tensor loses its gradient.
    return x if x.layout == torch.strided else x.to_dense()


def linear(x: Tensor, lin: LinearLayer, dropout: float = 0.0) -> Tensor:
    """`lin(dropout(x))`, visiting only the non-zeros of a sparse x."""
    check_input(x, lin)
    if is_plain_linear(lin) and (matrix := nonzeros(x, lin.weight, dropout)):
        out = ops.sparse_linear(matrix, lin.weight, lin.bias, dropout)
        is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
        return out.to(torch.get_autocast_dtype(x.device.type)) if is_cast else out
    if dropout or x.dim() > 2:
        x = dense(x)
    return lin(ops.dropout(x, dropout) if dropout else x)


def mlp(x: Tensor, lin1: LinearLayer, lin2: LinearLayer, dropout: float) -> Tensor:
    """Dropout, `lin1`, ReLU, dropout, `lin2`: one operator if x is sparse."""
    plain = all(is_plain_linear(lin) and lin.bias is not None for lin in (lin1, lin2))
    if plain and (matrix := nonzeros(x, lin1.weight, dropout)):
        parameters = (lin1.weight, lin1.bias, lin2.weight, lin2.bias)
        return ops.sparse_mlp(matrix, *parameters, dropout)
    return lin2(ops.dropout(linear(x, lin1, dropout), dropout, relu=True))
