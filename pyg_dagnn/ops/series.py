"""A polynomial in a matrix, times x, with its gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.modes import is_compiling, is_traced, is_transformed
from pyg_dagnn.ops import definitions, library
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.hops import as_channels, check_operands, hop


def series(matrix: CSR, x: Tensor, c: Tensor, node_dim: int = -2) -> Tensor:
    """The sum over k = 0..K of c[k] A^k x, in memory that does not depend on K.

    x: [*, N, C], c: [K + 1] -> [*, N, C]
    """
    if x.dim() > 2:
        return as_channels(lambda x: series(matrix, x, c), x, node_dim)
    check_operands(matrix, x)
    if matrix.shape[0] != matrix.shape[1] or c.dim() != 1 or c.size(0) == 0:
        raise ValueError(
            'A series needs a square matrix and coefficients of shape [K + 1], '
            f'got {matrix.shape} and {list(c.shape)}.'
        )
    dtype = matrix.value.dtype
    inputs = (x.to(dtype), c.to(dtype).to(x.device, non_blocking=c.is_cpu))
    if is_compiling():
        arrays = (matrix.rowptr, matrix.col, matrix.value)
        return library.series(*arrays, *inputs, False).to(x.dtype)
    return _Series.apply(matrix, *inputs).to(x.dtype)


class _Series(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: CSR, x: Tensor, c: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(x if c.requires_grad else None, c)
        return backend_for(x).series(matrix, x, c)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, c = ctx.saved_tensors
        if x is None:  # constant coefficients: the same series of the transpose
            if is_transformed(grad):
                return (
                    None,
                    series_hop_by_hop(ctx.matrix, grad, c, transpose=True),
                    None,
                )
            return None, _Series.apply(ctx.matrix.t(), grad, c), None
        if is_traced(grad):
            unfused = partial(series_hop_by_hop, ctx.matrix)
            return None, *traced_gradients(unfused, (x, c), grad)
        return None, *backend_for(x).series_backward(ctx.matrix.t(), x, c, grad)


def series_hop_by_hop(
    matrix: CSR, x: Tensor, c: Tensor, transpose: bool = False
) -> Tensor:
    return definitions.series(partial(hop, matrix, transpose=transpose), x, c)
