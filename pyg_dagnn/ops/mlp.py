"""Dropout, linear, ReLU, dropout, linear on sparse features, as one operator."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.random import draw_seed
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops import cpu
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.cpu import mlp_kernels as kernels
from pyg_dagnn.ops.dropout import dropout
from pyg_dagnn.ops.linear import (
    by_feature,
    features,
    like_weight,
    sparse_linear,
)

Seeds = tuple[int, int]


def sparse_mlp(
    x: CSR, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float
) -> Tensor:
    """The weights are those of two `Linear` layers; `p` is 0 outside training."""
    seeds = (draw_seed(), draw_seed()) if p else (0, 0)
    parameters = (w1, b1, w2, b2)
    if not _fits_kernels(x, *parameters):
        return unfused_mlp(x, p, seeds, *parameters)
    if p or torch.is_grad_enabled():
        return _MLP.apply(x, p, seeds, *parameters)
    call = _Call(x, *parameters, training=False)
    kernels.infer(*call.args)
    return tensor(call.out)


def unfused_mlp(
    x: CSR, p: float, seeds: Seeds, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor
) -> Tensor:
    hidden = dropout(sparse_linear(x, w1, b1, p, seeds[0]), p, True, seeds[1])
    return torch.nn.functional.linear(hidden, w2, b2)


def _fits_kernels(x: CSR, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> bool:
    """The hidden row must fill one tile exactly, and every size must agree."""
    hidden, classes = w1.size(0), w2.size(0)
    shapes = ((hidden, x.shape[1]), (hidden,), (classes, hidden), (classes,))
    return (
        x.value.is_cpu
        and backend_for(w1) is cpu
        and hidden % kernels.SLICE == 0
        and hidden * w1.element_size() <= 256
        and x.col.size(0) < 2**31
        and all(
            t.shape == shape and t.dtype == x.value.dtype
            for t, shape in zip((w1, b1, w2, b2), shapes)
        )
    )


class _Call:
    """The arguments that both forward kernels begin with."""

    def __init__(
        self, x: CSR, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, training: bool
    ) -> None:
        self.X, (rows, hidden) = features(x, training), (x.shape[0], w1.size(0))
        self.out = np.empty((rows, w2.size(0)), self.X.value.dtype)
        self.threads = thread_count((self.X.col.size + rows) * hidden)
        self.blocks = -(-rows // kernels.BLOCK_ROWS)
        self.lanes = tiling(hidden, self.out.itemsize)[1]
        weights = (by_feature(w1, hidden), view(b1)[None], view(w2), view(b2))
        self.args = (self.threads, self.blocks, self.X, *weights, self.out, self.lanes)


class _MLP(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: CSR, p: float, seeds: Seeds, *parameters: Tensor
    ) -> Tensor:
        w1, b1, w2, b2 = parameters
        call = _Call(x, w1, b1, w2, b2, training=True)
        hidden = array(x.shape[0], w1.size(0), dtype=call.out.dtype)
        scale = hidden.dtype.type(1 / (1 - p))
        kernels.forward(*call.args, hidden, seeds, int(p * 2**32), scale)
        ctx.unfused = partial(unfused_mlp, x, p, seeds)
        ctx.state = (call.threads, call.blocks, call.X, call.lanes, scale)
        ctx.save_for_backward(*parameters, tensor(hidden), x.origin)
        return tensor(call.out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        w1, b1, w2, b2, hidden, _ = ctx.saved_tensors
        if is_traced(grad):
            return (
                None,
                None,
                None,
                *traced_gradients(ctx.unfused, (w1, b1, w2, b2), grad),
            )
        threads, blocks, X, lanes, scale = ctx.state
        classes, units = w2.shape
        grad_hidden = array(*hidden.shape, dtype=scale.dtype)
        sums = array(blocks, classes + 1, units, dtype=scale.dtype)
        grad_w1 = array(w1.size(1), units, dtype=scale.dtype)
        args = (view(grad), view(hidden), view(w2), scale, grad_hidden, sums, grad_w1)
        kernels.backward(threads, X, *args, lanes, *kernels.slices(grad_w1, threads))
        total = sums.sum(0)
        grads = (like_weight(grad_w1, w1), tensor(total[-1]), tensor(total[:-1]))
        return None, None, None, *grads, grad.sum(0)
