"""Backward passes that skip a gradient's rows of zeros, as most are with few labels.

Zero times a NaN or an infinity is a NaN, so rows are skipped only beside finite
numbers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn import cost, internals
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import can_view, empty, view
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops.cpu import row_kernels as kernels
from pyg_dagnn.ops.nonzeros import is_finite

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def transposed_hop(matrix: CSR, grad: Tensor) -> Tensor | None:
    """A^T grad, or None if the whole hop is as fast."""
    if not cost.pays(cost.ZERO_ROWS_HOP, matrix.col.numel() * grad.size(1)):
        return None
    if (rows := _used_rows(grad, cost.USED_ROWS_HOP)) is None or not matrix.derive(
        is_finite
    ):
        return None
    out = empty(matrix.shape[1], grad.size(1), dtype=grad.dtype).zero_()
    kernels.push(*map(view, (matrix.rowptr, matrix.col, matrix.value, rows, grad, out)))
    return out


def _used_rows(grad: Tensor, route: cost.Threshold) -> Tensor | None:
    if type(grad) is not Tensor or grad.layout != torch.strided or not can_view(grad):
        return None
    if is_traced(grad) or internals.dispatch_modes() or internals.is_forward_mode():
        return None
    rows = empty(len(grad), dtype=torch.int64)
    count = kernels.used_rows(view(grad), route.most, view(rows))
    return rows[:count] if count >= 0 and cost.pays(route, count / len(grad)) else None


class _Context(FunctionCtx):
    is_row_major: bool
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        # As torch does, so that the same edits in place are errors.
        for_x, for_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if for_weight else None, weight if for_x else None)  # type: ignore[arg-type]
        ctx.set_materialize_grads(False)
        ctx.is_row_major = weight.is_contiguous()
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        if grad is None:
            return None, None, None
        x, weight = saved = ctx.saved_tensors
        rows = _used_rows(grad, cost.USED_ROWS)
        if rows is None or not all(t is None or t.sum().isfinite() for t in saved):
            return _gradients(ctx, grad, x, weight)
        x = x if x is None else x.index_select(0, rows)
        part, *others = _gradients(ctx, grad.index_select(0, rows), x, weight)
        if part is not None:
            whole = empty(len(grad), part.size(1), dtype=part.dtype).zero_()
            part = whole.index_copy_(0, rows, part)
        return part, others[0], others[1]


def _gradients(
    ctx: _Context, grad: Tensor, x: Tensor | None, weight: Tensor | None
) -> Gradients:
    grad_x = None if weight is None else grad.mm(weight)
    grad_weight = None
    if x is not None:
        grad_weight = grad.t().mm(x) if ctx.is_row_major else x.t().mm(grad).t()
    return grad_x, grad_weight, grad.sum(0) if ctx.needs_input_grad[2] else None


linear = internals.direct(_Linear)  # `F.linear` on matrices
