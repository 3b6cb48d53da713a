"""Buffers around the generated kernels. Operands are matrices of one float type."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR, Ends
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import for_one_signature
from pyg_dagnn.jit.simd import Lanes, ragged, tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import generate
from pyg_dagnn.ops.cpu.generate import (
    FACTOR,
    FIXED,
    SOURCE,
    TARGET,
    TASKS,
    WIDE,
    Formula,
)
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
    for own, numbers in _sweeps(formula, tuple(wanted), TARGET).items():
        matrix = edges if own == TARGET else edges.t()
        blocks = matrix.derive(schedule).blocks
        rooms = [_room(operands[n], *formula.operands[n], blocks) for n in numbers]
        _run(_kernel(formula, own, numbers), matrix, operands, out, share, *rooms)
        for n, room in zip(numbers, rooms):
            grads[n] = _gradient(room, operands[n], formula.operands[n][0], blocks)
    return grads


def listed_forward(
    formula: Formula,
    sources: Ends,
    targets: Ends,
    operands: Sequence[Tensor],
    width: int,
) -> Tensor:
    """The sum of the messages, with no sort."""
    out = operands[0].new_zeros(targets.size, width)
    _run_listed(formula, TARGET, (), sources, targets, *operands, out)
    return out


def listed_backward(
    formula: Formula,
    sources: Ends,
    targets: Ends,
    operands: Sequence[Tensor],
    wanted: Sequence[bool],
    grad: Tensor,
) -> list[Tensor | None]:
    grads: list[Tensor | None] = [None] * len(operands)
    for own, numbers in _sweeps(formula, tuple(wanted), SOURCE).items():
        rooms = [_room(operands[n], *formula.operands[n], TASKS) for n in numbers]
        for n, room in zip(numbers, rooms):
            if formula.operands[n][0] == own:
                room.zero_()
        _run_listed(formula, own, numbers, sources, targets, *operands, grad, *rooms)
        for n, room in zip(numbers, rooms):
            grads[n] = _gradient(room, operands[n], formula.operands[n][0], TASKS)
    return grads


@functools.cache
def _sweeps(
    formula: Formula, wanted: tuple[bool, ...], main: str
) -> dict[str, tuple[int, ...]]:
    """The operands whose gradients a sweep for each end makes. The `main` end also
    takes those that belong to neither."""
    found: dict[str, tuple[int, ...]] = {}
    for n, (rows, _) in enumerate(formula.operands):
        own = rows if rows in (SOURCE, TARGET) else main
        if wanted[n]:
            found[own] = (*found.get(own, ()), n)
    return found


def _gradient(room: Tensor, x: Tensor, rows: str, blocks: int) -> Tensor:
    if rows == FIXED:
        return room.unflatten(0, (blocks, -1))[:, : len(x)].sum(0)
    return room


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


def _run_listed(
    formula: Formula,
    own: str,
    wanted: tuple[int, ...],
    sources: Ends,
    targets: Ends,
    *tensors: Tensor,
) -> None:
    out = tensors[len(formula.operands)]
    run, lanes = _listed_kernel(formula, own, wanted, out.size(1), out.dtype)
    threads = thread_count(sources.numbers.size * out.size(1) * len(tensors))
    size = (sources if own == SOURCE else targets).size
    run(threads, lanes, size, sources.numbers, targets.numbers, *map(view, tensors))


@functools.cache
def _listed_kernel(
    formula: Formula, own: str, wanted: tuple[int, ...], width: int, dtype: torch.dtype
) -> tuple[Callable[..., None], Lanes]:
    run = generate.compiled(generate.listed_source(formula, own, wanted))
    return for_one_signature(run), _lanes(width, dtype)


def _lanes(channels: int, dtype: torch.dtype) -> Lanes:
    width, lanes = tiling(channels, dtype.itemsize)
    return lanes if width == channels else ragged(lanes)


def _run(
    kernel: Callable[..., None],
    edges: CSR,
    operands: Sequence[Tensor],
    *results: Tensor,
) -> None:
    channels = results[0].size(1)
    threads = thread_count(len(edges.col) * channels * len(operands))
    is_far = max(map(torch.numel, operands)) >= MIN_PREFETCH_SIZE
    lanes = _lanes(channels, results[0].dtype)
    arrays = map(view, (*operands, *results))
    kernel(threads, edges.derive(schedule), is_far, lanes, *arrays)
