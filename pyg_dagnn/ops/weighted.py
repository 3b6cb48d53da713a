"""One hop with given weights. Their gradient is one dot product for each edge."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR, Edges, Pattern
from pyg_dagnn.graph.edges import needs_gradient
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.hops import as_channels, check_operands, hop


def pattern_product(
    pattern: Pattern, weight: Tensor | None, x: Tensor, node_dim: int, mean: bool
) -> Tensor:
    """The sum or the mean of each target's sources, each times its edge's weight."""
    wide = torch.promote_types(x.dtype, torch.float32)
    if weight is None:
        return as_channels(partial(hop, pattern.unweighted(wide, mean)), x, node_dim)
    weight = pattern.averaged(weight.to(wide)) if mean else weight.to(wide)
    matrix = pattern.weighted(weight)
    if needs_gradient(weight):
        multiply = partial(weighted_hop, matrix, pattern.edges(weight))
        return as_channels(multiply, x, node_dim)
    return as_channels(partial(hop, matrix), x, node_dim)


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
