"""One hop whose edge weights need gradients: that is one dot product an edge."""

from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR, Edges
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.hops import check_operands


def weighted_hop(matrix: CSR, edges: Edges, x: Tensor) -> Tensor:
    """`hop(matrix, x)`, where `matrix` holds these checked edges as constants."""
    check_operands(matrix, x)
    assert edges.weight is not None
    weight, wide = (t.to(matrix.value.dtype) for t in (edges.weight, x))
    return _WeightedHop.apply(matrix, edges.source, edges.target, weight, wide).to(
        x.dtype
    )


class _WeightedHop(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: CSR, source: Tensor, target: Tensor, weight: Tensor, x: Tensor
    ) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(source, target, weight, x)
        return backend_for(x).product(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        source, target, weight, x = ctx.saved_tensors
        if is_traced(grad):

            def unfused(weight: Tensor, x: Tensor) -> Tensor:
                out = x.new_zeros(ctx.matrix.shape[0], x.size(1))
                return out.index_add(0, target, weight[:, None] * x[source])

            return None, None, None, *traced_gradients(unfused, (weight, x), grad)
        backend, grad_x = backend_for(x), None
        if ctx.needs_input_grad[-1]:
            grad_x = backend.product(ctx.matrix.t(), grad)
        return None, None, None, backend.dots(grad, target, x, source), grad_x
