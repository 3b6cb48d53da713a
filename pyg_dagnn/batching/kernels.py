"""Each takes a range of each row for each graph."""

from pyg_dagnn.jit.compiler import Array, kernel
from pyg_dagnn.jit.simd import pointer


@kernel
def measure(offsets: Array, graphs: Array, length: int, sizes: Array) -> bool:
    """False unless each graph has a range within `length`."""
    for n, g in enumerate(graphs):
        if not (
            0 <= g < offsets.size - 1 and 0 <= offsets[g] <= offsets[g + 1] <= length
        ):
            return False
        sizes[n] = offsets[g + 1] - offsets[g]
    return True


@kernel
def copy(whole: Array, offsets: Array, graphs: Array, unit: int, out: Array) -> None:
    """Rows of bytes, of which an offset counts `unit`."""
    for row in range(len(whole)):
        at = 0
        for g in graphs:
            source, target = (
                pointer(whole[row, offsets[g] * unit :]),
                pointer(out[row, at:]),
            )
            size = (offsets[g + 1] - offsets[g]) * unit
            for n in range(size):
                target[n] = source[n]
            at += size


@kernel
def shift(joined: Array, sizes: Array, incs: Array) -> None:
    """joined [rows, all sizes, width], incs [graphs, rows or 1]"""
    width = joined.shape[2]
    for row in range(len(joined)):
        numbers, at = pointer(joined[row]), 0
        for g in range(sizes.size):
            inc = incs[g, row % incs.shape[1]]
            for n in range(at, at + sizes[g] * width):
                numbers[n] += inc
            at += sizes[g] * width
