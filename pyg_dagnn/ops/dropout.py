"""Dropout on dense and on sparse features."""

from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.random import draw_seed
from pyg_dagnn.jit.scalar import HASH_FACTORS
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.modes import is_compiling, is_transformed, needs_plain_torch
from pyg_dagnn.ops.cpu import dropout_kernels as kernels


def dropout(x: Tensor, p: float, relu: bool = False, seed: int | None = None) -> Tensor:
    """Training-mode dropout, after a ReLU if asked. One pass and no stored mask."""
    if p and seed is not None and (is_compiling() or not x.is_cpu):
        return _masked(x, x if relu else None, p, seed)
    if (
        p == 0
        or not isinstance(x, Tensor)
        or not x.is_cpu
        or x.dtype not in (torch.float32, torch.float64)
        or is_compiling()
        or needs_plain_torch(x)
    ):
        return torch.nn.functional.dropout(x.relu() if relu else x, p, p > 0)
    seed = draw_seed() if seed is None else seed
    return _Dropout.apply(x, x.detach() if relu else None, p, seed)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, sign: Tensor | None, p: float, seed: int
    ) -> Tensor:
        out = empty(*x.shape, dtype=x.dtype)
        numbers = view(x).ravel()
        signs = numbers[:0] if sign is None else view(sign).ravel()
        scale = numbers.dtype.type(1 / (1 - p))
        args = (numbers, signs, seed, int(p * 2**32), scale, view(out).ravel())
        kernels.dense(thread_count(numbers.size), *args)
        ctx.p, ctx.seed = p, seed
        ctx.save_for_backward(sign)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (sign,) = ctx.saved_tensors
        if is_transformed(grad):
            return _masked(grad, sign, ctx.p, ctx.seed), None, None, None
        return _Dropout.apply(grad, sign, ctx.p, ctx.seed), None, None, None


def _masked(x: Tensor, sign: Tensor | None, p: float, seed: int) -> Tensor:
    """`_Dropout` in plain torch."""
    index = torch.arange(x.numel(), device=x.device).view(x.shape)
    keep = _random_bits(seed, index) >= int(p * 2**32)
    return x * (keep if sign is None else keep & ~(sign <= 0)) * (1 / (1 - p))


def drop_entries(x: CSR, p: float, seed: int) -> CSR:
    """The choices that the kernels make for a sparse matrix, in plain torch."""
    if x.was_dense:
        index = x.row() * x.shape[1] + x.col
    else:
        index = torch.arange(x.col.size(0), device=x.col.device)
    keep = _random_bits(seed, index) >= int(p * 2**32)
    return CSR(x.rowptr, x.col, x.value * keep * (1 / (1 - p)), x.shape[1])


def _random_bits(seed: int, index: Tensor) -> Tensor:
    """`jit.scalar.random_bits` in torch."""
    low = 2**32 - 1
    bits = (index + (seed & low)) & low
    bits = ((bits ^ (bits >> 16)) * HASH_FACTORS[0]) & low ^ (seed >> 32)
    bits = ((bits ^ (bits >> 15)) * HASH_FACTORS[1]) & low
    return bits ^ (bits >> 16)
