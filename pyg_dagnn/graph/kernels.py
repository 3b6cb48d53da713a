"""Sorts and searches that build CSR arrays on the CPU. Indices are already checked."""

import math

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer


@helper
def _counts_to_starts(rowptr: Array) -> None:
    """Turn row i's count in rowptr[i + 1] into its start.

    Placing each entry at rowptr[i + 1]++ then leaves a finished row pointer.
    """
    start = 0
    for i in range(1, rowptr.size):
        count = rowptr[i]
        rowptr[i] = start
        start += count


@kernel
def compress(
    row: Array,
    source: Array,
    weight: Array,
    loop: Array,
    rowptr: Array,
    col: Array,
    value: Array,
) -> None:
    """Sort entries by row, keeping their order within it.

    An empty `weight` means ones. Unless `loop` is empty, it replaces the diagonal.
    """
    cursor, cols, values = pointer(rowptr[1:]), pointer(col), pointer(value)
    for i in range(rowptr.size):
        rowptr[i] = loop.size > 0 and i > 0
    for e in range(row.size):
        cursor[row[e]] += loop.size == 0 or row[e] != source[e]
    _counts_to_starts(rowptr)
    for e in range(row.size):
        i, j = row[e], source[e]
        if loop.size == 0 or i != j:
            at = cursor[i]
            cursor[i] = at + 1
            cols[at] = j
            values[at] = weight[e] if weight.size else 1
    for i in range(loop.size):
        cols[cursor[i]] = i
        values[cursor[i]] = loop[i]
        cursor[i] += 1


@kernel
def normalize(
    rowptr: Array, col: Array, value: Array, degree: Array, scale: Array
) -> None:
    """Replace A by D^-1/2 A D^-1/2, and report the row sums D in `degree`."""
    cols, values, scales = pointer(col), pointer(value), pointer(scale)
    for i in range(degree.size):
        total = 0.0
        for e in range(rowptr[i], rowptr[i + 1]):
            total += values[e]
        degree[i] = total
        scales[i] = 0.0 if total == 0 else 1 / math.sqrt(total)
    for i in range(degree.size):
        for e in range(rowptr[i], rowptr[i + 1]):
            values[e] *= scales[i] * scales[cols[e]]


@kernel
def transpose(
    rowptr: Array,
    col: Array,
    value: Array,
    t_rowptr: Array,
    t_col: Array,
    t_value: Array,
) -> None:
    """Fill the `t_` arrays with the transpose. `t_rowptr` arrives as zeros."""
    cursor, cols, values = pointer(t_rowptr[1:]), pointer(col), pointer(value)
    t_cols, t_values = pointer(t_col), pointer(t_value)
    for e in range(col.size):
        cursor[cols[e]] += 1
    _counts_to_starts(t_rowptr)
    for i in range(rowptr.size - 1):
        for e in range(rowptr[i], rowptr[i + 1]):
            at = cursor[cols[e]]
            cursor[cols[e]] = at + 1
            t_cols[at] = i
            t_values[at] = values[e]


@kernel
def copy_if_valid(rowptr: Array, col: Array, cols: int, out: Array) -> bool:
    """Copy the columns and check all of a caller's matrix, in one pass."""
    is_valid = rowptr.size > 0 and rowptr[0] == 0 and rowptr[-1] == col.size
    for i in range(rowptr.size - 1):
        is_valid &= rowptr[i] <= rowptr[i + 1]
    for e in range(col.size):
        is_valid &= (col[e] >= 0) & (col[e] < cols)
        out[e] = col[e]
    return is_valid


@kernel
def take(x: Array, index: Array, out: Array) -> None:
    """On single numbers, `index_select` is several times slower."""
    numbers = pointer(x)
    for n in range(index.size):
        out[n] = numbers[index[n]]


@kernel
def search(
    rowptr: Array,
    col: Array,
    wanted: Array,
    nodes: Array,
    place: Array,
    reach: Array,
    new_rowptr: Array,
) -> None:
    """Breadth first from `wanted`: node i moves to place[i], which starts at -1."""
    count = done = 0
    for i in wanted:
        if place[i] < 0:
            nodes[count], place[i] = i, count
            count += 1
    reach[0] = count
    for steps in range(1, reach.size):
        for n in range(done, reach[steps - 1]):
            start, stop = rowptr[nodes[n]], rowptr[nodes[n] + 1]
            new_rowptr[n + 1] = new_rowptr[n] + stop - start
            for e in range(start, stop):
                if place[col[e]] < 0:
                    nodes[count], place[col[e]] = col[e], count
                    count += 1
        done, reach[steps] = reach[steps - 1], count
    for n in range(done, count):
        new_rowptr[n + 1] = new_rowptr[n]


@kernel
def renumber(
    rowptr: Array,
    col: Array,
    value: Array,
    nodes: Array,
    place: Array,
    new_rowptr: Array,
    new_col: Array,
    new_value: Array,
) -> None:
    """Copy the rows that `search` made room for."""
    for n in range(nodes.size):
        shift = rowptr[nodes[n]] - new_rowptr[n]
        for e in range(new_rowptr[n], new_rowptr[n + 1]):
            new_col[e], new_value[e] = place[col[e + shift]], value[e + shift]
