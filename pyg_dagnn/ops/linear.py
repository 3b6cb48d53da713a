"""Dropout and a linear layer on sparse features, as one operator."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.jit.random import draw_seed
from pyg_dagnn.jit.simd import MAX_TILE_BYTES, tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.modes import is_compiling, is_traced
from pyg_dagnn.ops import cpu, zero_rows
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.cpu import mlp_kernels as kernels
from pyg_dagnn.ops.cpu.padding import resized
from pyg_dagnn.ops.dropout import drop_entries
from pyg_dagnn.ops.hops import check_operands, hop

MOVE_WORK = 8  # moving one number by itself costs so many multiply-adds


def sparse_linear(
    x: CSR, weight: Tensor, bias: Tensor | None, p: float, seed: int | None = None
) -> Tensor:
    """dropout(x) W^T + b for constant sparse x, in time linear in its non-zeros.

    A dropped zero is still zero, so this has the distribution of dense dropout.
    """
    check_operands(x, weight.t())
    seed = (draw_seed() if p else 0) if seed is None else seed
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    fits = weight.dtype == bias.dtype == x.value.dtype and bias.shape == (len(weight),)
    if (
        not fits
        or is_compiling()
        or backend_for(weight) is not cpu
        or len(x.col) >= 2**31
    ):
        return _unfused(x, p, seed, weight, bias)
    return _Linear.apply(x, p, seed, torch.is_grad_enabled(), weight, bias)


def _unfused(x: CSR, p: float, seed: int, weight: Tensor, bias: Tensor) -> Tensor:
    return hop(drop_entries(x, p, seed) if p else x, weight.t()) + bias


def features(x: CSR, training: bool) -> kernels.Features:
    kept = np.empty(len(x.col) if training else 0, np.int32)
    stop = np.empty(x.shape[0] if training else 0, np.int64)
    width = x.shape[1] if x.was_dense else 0
    return kernels.Features(
        x.rowptr.numpy(), x.col.numpy(), x.value.numpy(), width, kept, stop
    )


def by_feature(weight: Tensor, width: int) -> Array:
    """W^T, padded to `width` columns."""
    if len(weight) == width and weight.t().is_contiguous():  # as `fit` stores it
        return view(weight.t())
    numbers = view(weight)
    out = array(weight.size(1), width, dtype=numbers.dtype)
    out[:, len(weight) :] = 0
    kernels.transpose(thread_count(MOVE_WORK * out.size), numbers, out)
    return out


def like_weight(grad: Array, weight: Tensor) -> Tensor:
    """The gradient of `by_feature(weight)`, in the shape and the order of `weight`."""
    if grad.shape[1] == len(weight) and weight.t().is_contiguous():
        return tensor(grad.T)
    out = array(*weight.shape, dtype=grad.dtype)
    kernels.transpose(thread_count(MOVE_WORK * out.size), grad, out)
    return tensor(out)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: CSR,
        p: float,
        seed: int,
        training: bool,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        X, units = features(x, training or p > 0), len(weight)
        width, lanes = _tiling(units, weight.element_size())
        threads, dtype = thread_count((len(X.col) + x.shape[0]) * width), X.value.dtype
        out, scale = array(x.shape[0], width, dtype=dtype), dtype.type(1 / (1 - p))
        w, b = by_feature(weight, width), resized(view(bias)[None], width, 1, lanes)
        blocks = -(-len(out) // kernels.BLOCK_ROWS)
        kernels.linear(
            threads, blocks, X, w, b, out, seed, int(p * 2**32), scale, lanes
        )
        ctx.unfused, ctx.state = partial(_unfused, x, p, seed), (X, threads, scale)
        ctx.whole = None if p else x
        ctx.save_for_backward(x.origin)  # torch then notices its edits
        # The gradients do not depend on these, so the optimiser may step first.
        ctx.like = weight.detach(), bias.detach()
        return tensor(resized(out, units, threads, lanes))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (_,), (weight, bias) = ctx.saved_tensors, ctx.like
        X, threads, scale = ctx.state
        if is_traced(grad):
            return *[None] * 4, *traced_gradients(ctx.unfused, (weight, bias), grad)
        grad_b = grad.sum(0) if ctx.needs_input_grad[-1] else None
        if ctx.whole and (few := zero_rows.transposed_hop(ctx.whole, grad)) is not None:
            return *[None] * 4, torch.empty_like(weight).copy_(few.t()), grad_b
        width, lanes = _tiling(len(weight), weight.element_size())
        grad_w = array(weight.size(1), width, dtype=scale.dtype)
        padded = resized(view(grad), width, threads, lanes)
        room, part = kernels.slices(grad_w, threads)
        kernels.scatter(threads, X, padded, scale, grad_w, room, part)
        return *[None] * 4, like_weight(grad_w, weight), grad_b


def _tiling(units: int, itemsize: int) -> tuple[int, Any]:
    """Tiles that are also whole slices of the backward pass."""
    width = -(-units // kernels.SLICE) * kernels.SLICE
    tile = max(
        t for t in (16, 32, 64) if width % t == 0 and t * itemsize <= MAX_TILE_BYTES
    )
    return width, tiling(tile, itemsize)[1]
