"""Buffers around the generated kernels. Operands are matrices of one float type."""

import functools
from collections.abc import Callable, Sequence

import torch
from numba.core.dispatcher import Dispatcher
from torch import Tensor

from pyg_dagnn.graph import CSR, Ends
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import for_one_signature, is_cached
from pyg_dagnn.jit.simd import MAX_TILE_BYTES, Lanes, ragged, tiling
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
    _run(formula, TARGET, (), edges, operands, out, ties)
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
        _run(formula, own, numbers, matrix, operands, out, share, *rooms)
        for n, room in zip(numbers, rooms):
            grads[n] = _gradient(room, operands[n], formula.operands[n][0], blocks)
    return grads


def is_on_disk(
    formula: Formula, width: int, dtype: torch.dtype, is_unsorted: bool
) -> bool:
    """Whether an earlier run has compiled the forward kernel."""
    return _was_compiled(_kernel(formula, TARGET, (), is_unsorted, width, dtype)[0])


_was_compiled = functools.cache(is_cached)


def unsorted_forward(
    formula: Formula,
    sources: Ends,
    targets: Ends,
    operands: Sequence[Tensor],
    width: int,
) -> Tensor:
    """The sum of the messages, with no sort."""
    out = operands[0].new_zeros(targets.size, width)
    _run_unsorted(formula, TARGET, (), sources, targets, *operands, out)
    return out


def unsorted_backward(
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
        _run_unsorted(formula, own, numbers, sources, targets, *operands, grad, *rooms)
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
def _kernel(
    formula: Formula,
    own: str,
    wanted: tuple[int, ...],
    is_unsorted: bool,
    width: int,
    dtype: torch.dtype,
) -> tuple[Dispatcher, Callable[..., None], Lanes]:
    """For these rows alone, so that its name on disk says whether it has compiled."""
    if is_unsorted:
        source = generate.unsorted_source(formula, own, wanted)
    elif wanted:
        source = generate.backward_source(formula, own, wanted)
    else:
        source = generate.forward_source(formula)
    lanes = _lanes(width, dtype)
    kernel = generate.compiled(f'{source}\n# {lanes} of {dtype}')
    return kernel, for_one_signature(kernel) if is_unsorted else kernel, lanes


def _run_unsorted(
    formula: Formula,
    own: str,
    wanted: tuple[int, ...],
    sources: Ends,
    targets: Ends,
    *tensors: Tensor,
) -> None:
    out = tensors[len(formula.operands)]
    _, run, lanes = _kernel(formula, own, wanted, True, out.size(1), out.dtype)
    threads = thread_count(sources.numbers.size * out.size(1) * len(tensors))
    size = (sources if own == SOURCE else targets).size
    run(threads, lanes, size, sources.numbers, targets.numbers, *map(view, tensors))


def _lanes(channels: int, dtype: torch.dtype) -> Lanes:
    """A power of two, since a formula is computed on all of a row's room."""
    most = MAX_TILE_BYTES // dtype.itemsize
    tile = min(max(1 << (channels - 1).bit_length(), 4), most)
    if channels > most and 0 < channels % most <= most // 2:
        tile = most // 2
    lanes = tiling(tile, dtype.itemsize)[1]
    return ragged(lanes) if channels % tile else lanes


def _run(
    formula: Formula,
    own: str,
    wanted: tuple[int, ...],
    edges: CSR,
    operands: Sequence[Tensor],
    *results: Tensor,
) -> None:
    channels = results[0].size(1)
    threads = thread_count(len(edges.col) * channels * len(operands))
    is_far = max(map(torch.numel, operands)) >= MIN_PREFETCH_SIZE
    _, kernel, lanes = _kernel(formula, own, wanted, False, channels, results[0].dtype)
    arrays = map(view, (*operands, *results))
    kernel(threads, edges.derive(schedule), is_far, lanes, *arrays)
