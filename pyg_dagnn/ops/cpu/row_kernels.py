"""Finds the rows that are not all zeros, and hops from those alone."""

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer

SAMPLED_ROWS = 64


@helper
def _is_used(x: Array, i: int) -> bool:
    """A NaN counts."""
    row, count = pointer(x[i]), 0
    for c in range(x.shape[1]):
        count += row[c] != 0
    return count > 0


@kernel
def used_rows(x: Array, most: float, rows: Array) -> int:
    """Lists and counts them. Gives -1 if a sample has more than that share of them."""
    sample, count = range(0, len(x), len(x) // SAMPLED_ROWS + 1), 0
    for i in sample:
        count += _is_used(x, i)
    if count > most * len(sample):
        return -1
    count = 0
    for i in range(len(x)):
        rows[count] = i
        count += _is_used(x, i)
    return count


@kernel
def push(
    rowptr: Array, col: Array, value: Array, rows: Array, x: Array, out: Array
) -> None:
    """out += A^T x, from these rows of x."""
    for i in rows:
        source = pointer(x[i])
        for e in range(rowptr[i], rowptr[i + 1]):
            target, weight = pointer(out[col[e]]), value[e]
            for c in range(x.shape[1]):
                target[c] += weight * source[c]
