"""Scaled and shifted dense features, dropout and a linear layer, in one pass.

`w` is [features, units], in whole tiles. Tasks take blocks of rows in turn, and each
has two blocks of `room`. Dropout's mask M makes the choices of `dropout_kernels`.
"""

from typing import Any

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import random_bits, u32
from pyg_dagnn.jit.simd import load, pointer, store, zeros
from pyg_dagnn.jit.threads import parallel_for

TILE = 32  # units; two such rows fit in the registers
BLOCK_ROWS = 32
_LANES = (False,) * (TILE // 4)


@helper
def _mask(
    x: Array, low: int, seed: int, cut: int, a: Array, b: Array, room: Array
) -> int:
    """room = M (a x + b) and M, for the block at row `low`. Returns its rows."""
    rows, width = min(BLOCK_ROWS, len(x) - low), x.shape[1]
    for i in range(rows):
        numbers, z, mask = pointer(x[low + i]), pointer(room[0, i]), pointer(room[1, i])
        for j in range(width):
            mask[j] = random_bits(seed, (low + i) * width + j) >= u32(cut)
        for j in range(width):
            z[j] = mask[j] * (pointer(a)[j] * numbers[j] + pointer(b)[j])
    return rows


@helper
def _forward(
    task: int,
    room: Array,
    x: Array,
    seed: int,
    cut: int,
    a: Array,
    b: Array,
    w: Array,
    out: Array,
) -> None:
    z, width = pointer(room[task]), x.shape[1]
    for low in range(task * BLOCK_ROWS, len(x), len(room) * BLOCK_ROWS):
        rows = _mask(x, low, seed, cut, a, b, room[task])
        for c in range(0, w.shape[1], TILE):
            for i in range(0, rows, 2):  # two rows share each load of w
                k = min(i + 1, rows - 1)
                first = second = zeros(w, _LANES)
                for j in range(width):
                    row = load(w, j, c, _LANES)
                    first += z[i * width + j] * row
                    second += z[k * width + j] * row
                store(out, low + i, c, first)
                store(out, low + k, c, second)


@helper
def _backward(
    task: int,
    room: Array,
    x: Array,
    seed: int,
    cut: int,
    a: Array,
    b: Array,
    grad: Array,
    P: Array,
    Q: Array,
) -> None:
    z, mask, width = pointer(room[task, 0]), pointer(room[task, 1]), x.shape[1]
    for low in range(task * BLOCK_ROWS, len(x), len(room) * BLOCK_ROWS):
        rows = _mask(x, low, seed, cut, a, b, room[task])
        for c in range(0, grad.shape[1], TILE):
            for j in range(width):
                p, q = load(P[task], j, c, _LANES), load(Q[task], j, c, _LANES)
                for i in range(rows):
                    row = load(grad, low + i, c, _LANES)
                    p += z[i * width + j] * row
                    q += mask[i * width + j] * row
                store(P[task], j, c, p)
                store(Q[task], j, c, q)


@kernel
def forward(threads: int, *args: Any) -> None:
    """out = (M (a x + b)) w."""
    parallel_for(_forward, len(args[0]), threads, args)


@kernel
def backward(threads: int, *args: Any) -> None:
    """P += (M (a x + b))^T grad and Q += M^T grad, in one part for each task."""
    parallel_for(_backward, len(args[0]), threads, args)
