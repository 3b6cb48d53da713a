"""A product on a GPU, as bags of rows that torch sums. The host never waits for it.

Our own kernels would need the graph checked against their copy, and that is a wait.
"""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn.functional import embedding_bag

from .storage import SparseStorage


def product(
    storage: SparseStorage, value: Tensor | None, x: Tensor, mean: bool
) -> Tensor | None:
    if x.numel() == 0 or storage.col().numel() == 0:
        return None
    rows = x.narrow(-2, 0, storage.sparse_size(1)).movedim(-2, 0)
    out = _Product.apply(storage, False, value, rows.flatten(1))
    if mean:
        out = out / storage.rowcount().clamp(min=1)[:, None]
    return out.view(-1, *rows.shape[1:]).movedim(0, -2)


class _Context(FunctionCtx):
    storage: SparseStorage
    transpose: bool
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]


class _Product(torch.autograd.Function):
    """The gradient of `embedding_bag` itself would sort the entries at each step."""

    @staticmethod
    def forward(
        ctx: _Context,
        storage: SparseStorage,
        transpose: bool,
        value: Tensor | None,
        x: Tensor,
    ) -> Tensor:
        ctx.storage, ctx.transpose = storage, transpose
        ctx.save_for_backward(value, x if ctx.needs_input_grad[2] else None)  # type: ignore[arg-type]
        index, offsets = storage.col(), storage.rowptr()
        if transpose:
            order = storage.csr2csc()
            index, offsets = storage.row().index_select(0, order), storage.colptr()
            value = None if value is None else value.index_select(0, order)
        return embedding_bag(
            index, x, offsets[:-1], mode='sum', per_sample_weights=value
        )

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        storage, (value, x) = ctx.storage, ctx.saved_tensors
        grad_value = grad_x = None
        if ctx.needs_input_grad[2]:
            row, col = storage.row(), storage.col()
            row, col = (col, row) if ctx.transpose else (row, col)
            grad_value = (grad.index_select(0, row) * x.index_select(0, col)).sum(1)
        if ctx.needs_input_grad[3]:
            grad_x = _Product.apply(
                storage, not ctx.transpose, value, grad.contiguous()
            )
        return None, None, grad_value, grad_x
