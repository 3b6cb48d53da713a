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


@kernel
def sparse(
    rowptr: Array,
    col: Array,
    value: Array,
    seed: int,
    cut: int,
    scale: Any,
    keep: Array,
    new_rowptr: Array,
    new_col: Array,
    new_value: Array,
) -> int:
    """Copy the entries that survive, and return their number."""
    cols, values, kept = pointer(col), pointer(value), pointer(keep)
    new_cols, new_values = pointer(new_col), pointer(new_value)
    for e in range(col.size):  # a NaN or an infinity stays, as in dense dropout
        kept[e] = (random_bits(seed, e) >= u32(cut)) | (values[e] - values[e] != 0)
    count = new_rowptr[0] = 0
    for i in range(rowptr.size - 1):
        for e in range(rowptr[i], rowptr[i + 1]):
            new_cols[count] = e - rowptr[i]  # always written, so there is no branch
            count += kept[e]
        for n in range(new_rowptr[i], count):
            e = rowptr[i] + new_cols[n]
            new_cols[n], new_values[n] = cols[e], scale * values[e]
        new_rowptr[i + 1] = count
    return count
