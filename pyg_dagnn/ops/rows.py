"""Some rows of a series or of gated hops, from only the work that they depend on."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.near import Near, neighbourhood
from pyg_dagnn.modes import is_compiling, is_traced
from pyg_dagnn.ops import cpu
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.hops import check_operands, gated_hop_by_hop
from pyg_dagnn.ops.series import series_hop_by_hop


def can_take_rows(x: Tensor, index: Any) -> bool:
    """Elsewhere, all rows are computed and then selected."""
    if is_compiling() or not (isinstance(index, Tensor) and index.is_cpu and x.is_cpu):
        return False
    some = bool(index.any()) if index.dtype == torch.bool else index.numel() > 0
    return some and x.dim() == 2 and backend_for(x) is cpu


def series_rows(matrix: CSR, x: Tensor, c: Tensor, index: Tensor) -> Tensor:
    """`series(matrix, x, c)[index]`"""
    return _rows(
        _Series, matrix, x, len(c) - 1, index, c.to(x.device, matrix.value.dtype)
    )


def gated_rows(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor | None,
    K: int,
    recompute: bool,
    index: Tensor,
) -> Tensor:
    """`gated_hops(...)[index]`. Training keeps the hops of those rows alone."""
    s, b = (t.to(matrix.value.dtype) for t in (s, x.new_zeros(1) if b is None else b))
    training = torch.is_grad_enabled() and any(t.requires_grad for t in (x, s, b))
    slots = (K + 1 if training and not recompute else 0, K + 1 if training else 1)
    return _rows(_Gated, matrix, x, K, index, s.reshape(-1), b, *slots)


def _rows(
    function: Any, matrix: CSR, x: Tensor, K: int, index: Tensor, *args: Any
) -> Tensor:
    check_operands(matrix, x)
    near = neighbourhood(matrix, index, K)
    out = function.apply(
        near, x.index_select(0, near.nodes).to(matrix.value.dtype), *args
    )
    return (out if near.repeats is None else out[near.repeats]).to(x.dtype)


class _Series(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, near: Near, x: Tensor, c: Tensor) -> Tensor:
        ctx.near = near
        ctx.save_for_backward(x, c)
        return cpu.series(near.matrix, x, c, near.reach)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        near, (x, c) = ctx.near, ctx.saved_tensors
        if is_traced(grad):
            unfused = partial(series_hop_by_hop, near.matrix)
            return None, *_traced(unfused, near, (x, c), grad)
        return None, *cpu.series_backward(near.matrix.t(), x, c, grad, near.reach)


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, near: Near, x: Tensor, s: Tensor, b: Tensor, *slots: int
    ) -> Tensor:
        out, hops, gates = cpu.gated_rows_forward(
            near.matrix, x, s, b, near.reach, *slots
        )
        ctx.near = near
        ctx.save_for_backward(x, s, b, hops if len(hops) else None, gates)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        near, (x, s, b, hops, gates) = ctx.near, ctx.saved_tensors
        if is_traced(grad):
            unfused = partial(gated_hop_by_hop, near.matrix, len(near.reach) - 1)
            return None, *_traced(unfused, near, (x, s, b), grad), None, None
        hops = None if hops is None else hops[1:]
        args = (near.matrix, x, s, hops, gates, grad, near.reach)
        grad_x, grad_s, grad_b = cpu.gated_backward(*args)
        return None, grad_x, grad_s, grad_b.reshape(b.shape), None, None


def _traced(unfused: Any, near: Near, inputs: Any, grad: Tensor) -> tuple[Tensor, ...]:
    return traced_gradients(lambda *a: unfused(*a)[: near.reach[0]], inputs, grad)
