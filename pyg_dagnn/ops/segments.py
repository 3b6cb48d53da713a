"""A matrix of its own for each run of rows, as for the relations of a graph."""

from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops.backend import traced_gradients


def segment_matmul(x: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
    """The first sizes[0] rows of x times weight[0], and so on.

    A matrix is block-diagonal: x [N, B I], weight [segments, B, I, O] -> [N, B O]
    """
    return _SegmentMatmul.apply(sizes, x, weight)


def _by_block(x: Tensor, blocks: int, sizes: list[int]) -> tuple[Tensor, ...]:
    """Views [B, rows, I] of each segment."""
    return x.unflatten(1, (blocks, -1)).transpose(0, 1).split(sizes, 1)


def _definition(sizes: list[int], x: Tensor, weight: Tensor) -> Tensor:
    parts = map(torch.bmm, _by_block(x, weight.size(1), sizes), weight)
    return torch.cat(list(parts), 1).transpose(0, 1).flatten(1)


def _product(sizes: list[int], x: Tensor, weight: Tensor) -> Tensor:
    _, blocks, _, width = weight.shape
    shape = (len(x), blocks * width)
    out = empty(*shape, dtype=x.dtype) if x.is_cpu else x.new_empty(shape)
    parts = zip(_by_block(x, blocks, sizes), weight, _by_block(out, blocks, sizes))
    for rows, matrix, result in parts:
        torch.bmm(rows, matrix, out=result)
    return out


class _Context(FunctionCtx):
    sizes: list[int]
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]


class _SegmentMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, sizes: list[int], x: Tensor, weight: Tensor) -> Tensor:
        ctx.sizes = sizes
        ctx.save_for_backward(x, weight)
        return _product(sizes, x, weight)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        sizes, (x, weight) = ctx.sizes, ctx.saved_tensors
        if is_traced(grad):
            definition = partial(_definition, sizes)
            return None, *traced_gradients(definition, (x, weight), grad)
        grad, grad_x, grad_weight = grad.contiguous(), None, None
        if ctx.needs_input_grad[1]:
            grad_x = _product(sizes, grad, weight.mT)
        if ctx.needs_input_grad[2]:
            grad_weight = weight.new_empty(weight.shape)
            inputs, grads = (_by_block(t, weight.size(1), sizes) for t in (x, grad))
            for rows, part, result in zip(inputs, grads, grad_weight):
                torch.bmm(rows.mT, part, out=result)
        return None, grad_x, grad_weight
