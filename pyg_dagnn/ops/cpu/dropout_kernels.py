"""Dropout whose choice for a number depends only on the seed and its position."""

from typing import Any

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import random_bits, u32
from pyg_dagnn.jit.simd import pointer
from pyg_dagnn.jit.threads import parallel_for

CHUNK = 16384  # numbers in one task


@helper
def _dense(
    task: int, x: Array, sign: Array, seed: int, cut: int, scale: Any, out: Array
) -> None:
    numbers, signs, results = pointer(x), pointer(sign), pointer(out)
    zero = scale - scale
    for n in range(task * CHUNK, min((task + 1) * CHUNK, x.size)):
        factor = scale if random_bits(seed, n) >= u32(cut) else zero
        result = factor * numbers[n]
        results[n] = zero if sign.size and signs[n] <= zero else result


@kernel
def dense(threads: int, *args: Any) -> None:
    """out = dropout(x), and zero wherever `sign`, unless empty, is not positive."""
    parallel_for(_dense, (args[0].size + CHUNK - 1) // CHUNK, threads, args)
