"""The step after BatchNorm's statistics, dropout and a linear layer, as one operator.

The features are dense and constant, so the backward pass needs nothing of their size
but themselves. docs/kernels.md derives it.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_dagnn.jit.buffers import array, empty, view
from pyg_dagnn.jit.random import draw_seed
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.modes import is_compiling, is_traced, needs_plain_torch
from pyg_dagnn.ops import cpu
from pyg_dagnn.ops.backend import backend_for, traced_gradients
from pyg_dagnn.ops.cpu import affine_kernels as kernels
from pyg_dagnn.ops.dropout import dropout

MAX_TASKS = 16  # each sums a gradient of its own


def is_plain_constant(x: Tensor) -> bool:
    """Whether x is a dense matrix for the CPU kernels, and nothing follows its use."""
    return (
        not (is_compiling() or x.requires_grad or needs_plain_torch(x))
        and (x.layout, x.dim()) == (torch.strided, 2)
        and x.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled('cpu')
        and backend_for(x) is cpu
    )


def scale_rows(x: Tensor, factor: Tensor) -> Tensor:
    """x [N, C] times a constant [N, 1], on huge pages if it is large."""
    out = empty(*x.shape, dtype=x.dtype) if is_plain_constant(x) else None
    return torch.mul(x, factor, out=out)


def affine_linear(
    x: Tensor,
    a: Tensor,
    b: Tensor,
    gamma: Tensor,
    beta: Tensor,
    weight: Tensor,
    p: float,
) -> Tensor:
    """dropout(gamma (a x + b) + beta) W^T, for a plain constant x and constant a, b."""
    w = F.pad(weight.t(), (0, -len(weight) % kernels.TILE))
    return _Affine.apply(x, a, b, p, draw_seed() if p else 0, gamma, beta, w)[
        :, : len(weight)
    ]


def _unfused(
    x: Tensor,
    a: Tensor,
    b: Tensor,
    p: float,
    seed: int,
    gamma: Tensor,
    beta: Tensor,
    w: Tensor,
) -> Tensor:
    return dropout(gamma * (a * x + b) + beta, p, seed=seed) @ w


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        a: Tensor,
        b: Tensor,
        p: float,
        seed: int,
        gamma: Tensor,
        beta: Tensor,
        w: Tensor,
    ) -> Tensor:
        ctx.noise = p, seed
        ctx.save_for_backward(x, a, b, gamma, beta, w)
        out = empty(len(x), w.size(1), dtype=x.dtype)
        args = (gamma * a, gamma * b + beta, w / (1 - p), out)
        _run(kernels.forward, x, p, seed, *args)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, a, b, gamma, beta, w), (p, seed) = ctx.saved_tensors, ctx.noise
        if is_traced(grad):
            unfused = partial(_unfused, x, a, b, p, seed)
            return *[None] * 5, *traced_gradients(unfused, (gamma, beta, w), grad)
        parts = w.new_zeros(2, _tasks(x), *w.shape)
        _run(kernels.backward, x, p, seed, a, b, grad, *parts)
        P, Q = parts.sum(1) / (1 - p)
        grad_w = gamma[:, None] * P + beta[:, None] * Q
        return *[None] * 5, (w * P).sum(1), (w * Q).sum(1), grad_w


def _tasks(x: Tensor) -> int:
    return min(-(-len(x) // kernels.BLOCK_ROWS), MAX_TASKS)


def _run(kernel: Any, x: Tensor, p: float, seed: int, *args: Tensor) -> None:
    numbers, threads = view(x), thread_count(x.numel() * kernels.TILE)
    room = array(_tasks(x), 2, kernels.BLOCK_ROWS, x.size(1), dtype=numbers.dtype)
    kernel(threads, room, numbers, seed, int(p * 2**32), *map(view, args))
