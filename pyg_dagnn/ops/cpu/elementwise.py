"""Buffers around the generated kernels. Operands are matrices of one float type."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.simd import ragged, tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import generate
from pyg_dagnn.ops.cpu.generate import FACTOR, FIXED, SOURCE, TARGET, WIDE, Formula
from pyg_dagnn.ops.cpu.hop_kernels import MIN_PREFETCH_SIZE
from pyg_dagnn.ops.cpu.outer import HELD
from pyg_dagnn.ops.cpu.schedule import schedule


def forward(
    formula: Formula, edges: CSR, operands: Sequence[Tensor], width: int, training: bool
) -> tuple[Tensor, Tensor]:
    """The result, and how many share each maximum. `edges` holds the edges' numbers."""
    out = empty(edges.shape[0], width, dtype=operands[0].dtype)
    counts = training and formula.reduce in ('max', 'min')
    ties = empty(edges.shape[0] if counts else 0, width, dtype=out.dtype)
    _run(_kernel(formula, TARGET, ()), edges, operands, out, ties)
    return out, ties


def backward(
    formula: Formula,
    edges: CSR,
    operands: Sequence[Tensor],
    wanted: Sequence[bool],
    out: Tensor,
    share: Tensor,
) -> list[Tensor | None]:
    """`share` is the gradient of one message that counts towards `out`."""
    grads: list[Tensor | None] = [None] * len(operands)
    for own in TARGET, SOURCE:
        numbers = tuple(
            n
            for n, (rows, _) in enumerate(formula.operands)
            if wanted[n] and (rows == SOURCE) == (own == SOURCE)
        )
        if not numbers:
            continue
        matrix = edges if own == TARGET else edges.t()
        blocks = matrix.derive(schedule).blocks
        rooms = [_room(operands[n], *formula.operands[n], blocks) for n in numbers]
        _run(_kernel(formula, own, numbers), matrix, operands, out, share, *rooms)
        for n, room in zip(numbers, rooms):
            if formula.operands[n][0] == FIXED:
                room = room.unflatten(0, (blocks, -1))[:, : len(operands[n])].sum(0)
            grads[n] = room
    return grads


def _room(x: Tensor, rows: str, columns: str, blocks: int) -> Tensor:
    """For the gradient of x. Each task has its own for what all the edges share."""
    if rows == FIXED:
        return x.new_zeros(
            blocks * (len(x) + 2 * HELD * (columns == FACTOR)), x.size(1)
        )
    room = empty(*x.shape, dtype=x.dtype)
    return room if columns == WIDE else room.zero_()


@functools.cache
def _kernel(formula: Formula, own: str, wanted: tuple[int, ...]) -> Callable[..., None]:
    if wanted:
        return generate.compiled(generate.backward_source(formula, own, wanted))
    return generate.compiled(generate.forward_source(formula))


def _run(
    kernel: Callable[..., None],
    edges: CSR,
    operands: Sequence[Tensor],
    *results: Tensor,
) -> None:
    channels = results[0].size(1)
    width, lanes = tiling(channels, results[0].element_size())
    threads = thread_count(len(edges.col) * width * len(operands))
    is_far = max(map(torch.numel, operands)) >= MIN_PREFETCH_SIZE
    lanes = lanes if width == channels else ragged(lanes)
    arrays = map(view, (*operands, *results))
    kernel(threads, edges.derive(schedule), is_far, lanes, *arrays)
