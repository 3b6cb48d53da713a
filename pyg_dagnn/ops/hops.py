"""One hop and K gated hops, with their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.internals import direct
from pyg_dagnn.modes import is_compiling, is_differentiated, is_traced, is_transformed
from pyg_dagnn.ops import cpu, definitions, library, zero_rows
from pyg_dagnn.ops.backend import backend_for, traced_gradients


def hop(matrix: CSR, x: Tensor, transpose: bool = False) -> Tensor:
    """A x, or A^T x, summed in the matrix's dtype. x: [columns, C] -> [rows, C]."""
    check_operands(matrix, x, transpose)
    if x.dtype != matrix.value.dtype:
        return hop(matrix, x.to(matrix.value.dtype), transpose).to(x.dtype)
    # torch can record a registered operator, and loop it over a batch.
    if is_transformed(x):
        arrays = (matrix.rowptr, matrix.col, matrix.value)
        return library.hop(*arrays, matrix.shape[1], x, transpose)
    if is_differentiated(x):
        return _hop(matrix, x, transpose)
    return product(matrix, x, transpose)


def product(matrix: CSR, x: Tensor, transpose: bool) -> Tensor:
    """The hop's numbers alone. With a transpose, x is mostly a gradient."""
    backend = backend_for(x)
    if transpose and backend is cpu:
        out = zero_rows.transposed_hop(matrix, x)
        if out is not None:
            return out
    return backend.product(matrix.t() if transpose else matrix, x)


def gated_hops(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor | None,
    K: int,
    recompute: bool = False,
    node_dim: int = -2,
) -> Tensor:
    """The sum over k = 0..K of sigmoid(H_k s + b) H_k, where H_k = A^k x.

    x: [*, N, C] -> [*, N, C]. Training keeps K arrays of that size, or with `recompute`
    only the [K + 1, N] gates, at the price of a third sweep. Inference keeps nothing.
    """
    if x.dim() > 2:  # each graph in a batch has its own gates
        x = x.movedim(node_dim, -2)
        outs = [gated_hops(matrix, one, s, b, K, recompute) for one in x.flatten(0, -3)]
        out = torch.stack(outs).view(x.shape) if outs else x.clone()
        return out.movedim(-2, node_dim)
    check_operands(matrix, x)
    if matrix.shape[0] != matrix.shape[1] or s.numel() != x.size(1) or K < 0:
        raise ValueError(
            f'Gated hops need a square matrix, K >= 0 and {x.size(1)} gate weights, '
            f'got shape {matrix.shape}, K = {K} and {s.numel()} weights.'
        )
    if s.device != x.device:
        raise ValueError(f'x is on {x.device}, but the gate is on {s.device}.')
    dtype = matrix.value.dtype
    b = x.new_zeros(1) if b is None else b
    inputs = (x.to(dtype), s.to(dtype), b.to(dtype))
    training = torch.is_grad_enabled() and any(t.requires_grad for t in inputs)
    slots = (K if training and not recompute else min(K, 2), K + 1 if training else 1)
    if is_compiling():
        arrays = (matrix.rowptr, matrix.col, matrix.value)
        return library.gated_hops(*arrays, *inputs, K, *slots)[0].to(x.dtype)
    return _GatedHops.apply(matrix, *inputs, K, *slots).to(x.dtype)


def as_channels(
    multiply: Callable[[Tensor], Tensor], x: Tensor, node_dim: int
) -> Tensor:
    """Graphs in a batch share the matrix, so to a product they are just channels."""
    if x.dim() == 2:
        return multiply(x)
    x = x.movedim(node_dim, 0)
    out = multiply(x.flatten(1)).unflatten(1, x.shape[1:])
    return out.movedim(0, node_dim).contiguous()


def check_operands(matrix: CSR, x: Tensor, transpose: bool = False) -> None:
    columns = matrix.shape[0 if transpose else 1]
    if x.ndim != 2 or x.shape[0] != columns:
        raise ValueError(f'The matrix has {columns} columns, but x is {list(x.shape)}.')
    if x.device != matrix.value.device:
        raise ValueError(
            f'x is on {x.device}, but the matrix is on {matrix.value.device}.'
        )


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: CSR, x: Tensor, transpose: bool) -> Tensor:
        ctx.matrix, ctx.transpose = matrix, transpose
        return backend_for(x).product(matrix.t() if transpose else matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, hop(ctx.matrix, grad, not ctx.transpose), None


_hop = direct(_Hop)


class _GatedHops(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: CSR, x: Tensor, s: Tensor, b: Tensor, K: int, *slots: int
    ) -> Tensor:
        backend = backend_for(x)
        out, hops, gates = backend.gated_forward(matrix, x, s.reshape(-1), b, K, *slots)
        ctx.matrix, ctx.backend = matrix, backend
        ctx.save_for_backward(x, s, b, hops if len(hops) == K else None, gates)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, s, b, hops, gates = ctx.saved_tensors
        if is_traced(grad):
            unfused = partial(gated_hop_by_hop, ctx.matrix, len(gates) - 1)
            grads = traced_gradients(unfused, (x, s, b), grad)
        else:
            args = (ctx.matrix, x, s.reshape(-1), hops, gates, grad)
            grads = ctx.backend.gated_backward(*args)
        grad_x, grad_s, grad_b = grads
        grad_s, grad_b = grad_s.reshape(s.shape), grad_b.reshape(b.shape)
        return None, grad_x, grad_s, grad_b, None, None, None


def gated_hop_by_hop(matrix: CSR, K: int, x: Tensor, s: Tensor, b: Tensor) -> Tensor:
    def score(rows: Tensor) -> Tensor:
        return (rows * s.reshape(-1)).sum(1, keepdim=True) + b

    return definitions.gated(partial(hop, matrix), x, score, K)
