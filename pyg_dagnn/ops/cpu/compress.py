"""The non-zeros of a dense matrix. One pass marks them, and a second copies them."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import count_ones
from pyg_dagnn.jit.simd import load, nonzero_bits, pointer
from pyg_dagnn.jit.threads import parallel_for, thread_count

BLOCK_ROWS = 128
SAMPLED_ROWS = 16
WORD = 64  # numbers that one word of marks stands for
_WHOLE = (False,) * (WORD // 4)
_RAGGED = (0,) * (WORD // 4)


def sampled_density(x: Tensor) -> float:
    step = max(x.size(0) // SAMPLED_ROWS, 1)
    numbers, step = (view(x), step) if x.is_contiguous() else (view(x[::step]), 1)
    return _density(numbers, step)


def is_equal(x: Tensor, matrix: CSR) -> bool:
    """Whether these are still its non-zeros. One pass, which writes nothing."""
    differs, entries = np.zeros(1, np.bool_), (matrix.rowptr, matrix.col, matrix.value)
    _compare(thread_count(x.numel()), view(x), *map(view, entries), differs)
    return not differs[0]


def nonzeros(x: Tensor, max_density: float) -> CSR | None:
    """None if more than this share of x is not zero. A NaN is not."""
    numbers = view(x)
    rows, width = numbers.shape
    threads = thread_count(numbers.size)
    marks = np.empty((rows, -(-width // WORD)), np.uint64)
    rowptr = np.zeros(rows + 1, np.int64)
    _mark(threads, numbers, marks, rowptr)
    if rowptr[-1] > max_density * numbers.size:
        return None
    col = array(rowptr[-1], dtype=np.int32)
    value = array(rowptr[-1], dtype=numbers.dtype)
    _copy(threads, numbers, marks, rowptr, col, value)
    return CSR(tensor(rowptr), tensor(col), tensor(value), width)


@helper
def _count(x: Array, i: int) -> int:
    count, whole = 0, x.shape[1] // WORD * WORD
    for j in range(0, whole, WORD):
        count += count_ones(nonzero_bits(load(x, i, j, _WHOLE)))
    return count + count_ones(nonzero_bits(load(x, i, whole, _RAGGED)))


@kernel
def _density(x: Array, step: int) -> float:
    count = 0
    for i in range(0, len(x), step):
        count += _count(x, i)
    return count / (len(range(0, len(x), step)) * x.shape[1])


@helper
def _compare_block(
    block: int, x: Array, rowptr: Array, col: Array, value: Array, differs: Array
) -> None:
    cols, values = pointer(col), pointer(value)
    for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
        if differs[0]:
            return
        row, wrong = pointer(x[i]), _count(x, i) != rowptr[i + 1] - rowptr[i]
        for e in range(rowptr[i], rowptr[i + 1]):
            wrong |= row[cols[e]] != values[e]
        if wrong:
            differs[0] = True


@kernel
def _compare(
    threads: int, x: Array, rowptr: Array, col: Array, value: Array, differs: Array
) -> None:
    blocks = (len(x) + BLOCK_ROWS - 1) // BLOCK_ROWS
    parallel_for(_compare_block, blocks, threads, (x, rowptr, col, value, differs))


@helper
def _mark_block(block: int, x: Array, marks: Array, rowptr: Array) -> None:
    whole = x.shape[1] // WORD
    for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
        words, count = pointer(marks[i]), 0
        for n in range(whole):
            words[n] = nonzero_bits(load(x, i, n * WORD, _WHOLE))
            count += count_ones(words[n])
        if whole < marks.shape[1]:
            words[whole] = nonzero_bits(load(x, i, whole * WORD, _RAGGED))
            count += count_ones(words[whole])
        rowptr[i + 1] = count


@helper
def _copy_block(
    block: int, x: Array, marks: Array, rowptr: Array, col: Array, value: Array
) -> None:
    cols, values = pointer(col), pointer(value)
    for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
        words, row, e = pointer(marks[i]), pointer(x[i]), rowptr[i]
        for n in range(marks.shape[1]):
            word = words[n]
            while word:
                j = n * WORD + np.int64(trailing_zeros(word))
                cols[e] = j
                values[e] = row[j]
                e += 1
                word &= word - np.uint64(1)


@kernel
def _mark(threads: int, x: Array, marks: Array, rowptr: Array) -> None:
    blocks = (len(x) + BLOCK_ROWS - 1) // BLOCK_ROWS
    parallel_for(_mark_block, blocks, threads, (x, marks, rowptr))
    for i in range(len(x)):
        rowptr[i + 1] += rowptr[i]


@kernel
def _copy(
    threads: int, x: Array, marks: Array, rowptr: Array, col: Array, value: Array
) -> None:
    blocks = (len(x) + BLOCK_ROWS - 1) // BLOCK_ROWS
    parallel_for(_copy_block, blocks, threads, (x, marks, rowptr, col, value))
