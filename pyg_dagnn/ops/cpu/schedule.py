"""How the rows of a matrix are shared out among threads.

The schedule depends on the matrix alone, so results never depend on the number
of threads.
"""

from typing import NamedTuple

import numpy as np

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer

SEGMENT = 4096  # longer rows are cut up, so that a hub occupies every thread
MAX_BLOCK_ROWS = 256  # a block stays in cache from its product to its gates
BLOCK_ENTRIES = 8192  # denser matrices get shorter blocks, and so still enough tasks
SORTED_LENGTHS = 32  # beyond this, one mispredicted branch a row no longer shows
MAX_SORTED_ENTRIES = 1 << 17  # more leave the cache, and are quicker read in order
NO_HUBS = np.empty(0, np.int64)


class Schedule(NamedTuple):
    """A CSR matrix in blocks of rows, each of them one task."""

    rowptr: Array
    col: Array
    value: Array
    blocks: int
    block_rows: int
    order: Array  # the rows of each block, in the order in which to visit them
    # What a row holds after its first SEGMENT entries is summed ahead, in segments.
    segment_row: Array
    segment_start: Array
    segment_stop: Array
    block_segment: Array  # the first segment of each block


def schedule(matrix: CSR) -> Schedule:
    if matrix.structure is not matrix:
        return matrix.structure.derive(schedule)._replace(value=matrix.value.numpy())
    rowptr, col, value = matrix.rowptr.numpy(), matrix.col.numpy(), matrix.value.numpy()
    rows = matrix.shape[0]
    block_rows = min(max(BLOCK_ENTRIES * rows // max(col.size, 1), 1), MAX_BLOCK_ROWS)
    blocks = -(-rows // block_rows)
    order = np.empty(rows, np.int32)
    lengths = SORTED_LENGTHS if col.size <= MAX_SORTED_ENTRIES else 0
    longest = _sort_blocks(rowptr, block_rows, order, np.empty(lengths + 2, np.int64))

    row = start = stop = first = NO_HUBS
    if longest > SEGMENT:
        extra = np.maximum(np.diff(rowptr) - 1, 0) // SEGMENT
        row = np.repeat(np.arange(rows), extra)
        nth = np.arange(row.size) - np.searchsorted(row, row) + 1
        start = rowptr[row] + nth * SEGMENT
        stop = np.minimum(start + SEGMENT, rowptr[row + 1])
        first = np.searchsorted(row, np.arange(blocks + 1) * block_rows)
    return Schedule(
        rowptr, col, value, blocks, block_rows, order, row, start, stop, first
    )


@helper
def bounds(block: int, A: Schedule) -> tuple[int, int]:
    """The first row of a block, and the one after its last."""
    return block * A.block_rows, min((block + 1) * A.block_rows, A.order.size)


@kernel
def _sort_blocks(rowptr: Array, block_rows: int, order: Array, bins: Array) -> int:
    """Sort each block's rows by length, and return the greatest length.

    The loop over a row then mostly runs as often as the one before it, which
    the processor predicts.
    """
    starts, cursor = pointer(rowptr), pointer(bins)
    cap, longest = bins.size - 2, 0
    for low in range(0, order.size, block_rows):
        high = min(low + block_rows, order.size)
        for n in range(bins.size):
            cursor[n] = 0 if n else low
        for i in range(low, high):
            longest = max(longest, starts[i + 1] - starts[i])
            cursor[min(starts[i + 1] - starts[i], cap) + 1] += 1
        for n in range(1, bins.size):
            cursor[n] += cursor[n - 1]
        for i in range(low, high):
            n = min(starts[i + 1] - starts[i], cap)
            order[cursor[n]] = i
            cursor[n] += 1
    return longest
