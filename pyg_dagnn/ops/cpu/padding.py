"""Rows padded with zeros to whole tiles, and trimmed again. torch is slow at both."""

import functools

import numpy as np

from pyg_dagnn.jit.buffers import array
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import Lanes, length, load, store, where_positive
from pyg_dagnn.jit.threads import parallel_for

BLOCK_ROWS = 256


def resized(x: Array, width: int, threads: int, lanes: Lanes) -> Array:
    """x with `width` columns. The greater of the two widths must be whole tiles."""
    if x.shape[1] == width:
        return x
    out = array(len(x), width, dtype=x.dtype)
    _resize(threads, x, _shared(x.shape[1], width, x.itemsize), out, lanes)
    return out


@functools.cache
def _shared(old: int, new: int, itemsize: int) -> Array:
    """A row that is one in the columns which both widths have."""
    return (np.arange(max(old, new)) < min(old, new)).astype(f'f{itemsize}')[None]


@helper
def _block(block: int, x: Array, shared: Array, out: Array, lanes: Lanes) -> None:
    """A whole tile runs on into the next narrow rows, so the last go one by one."""
    low, high = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))
    narrow, wide = min(x.shape[1], out.shape[1]), shared.shape[1]
    last = max(high - (wide - 1) // narrow, low)
    for i in range(low, last):
        for c in range(0, wide, length(lanes)):
            row = where_positive(load(shared, 0, c, lanes), load(x, i, c, lanes))
            store(out, i, c, row)
    for i in range(last, high):
        for c in range(out.shape[1]):
            out[i, c] = x[i, c] if c < narrow else 0


@kernel
def _resize(threads: int, x: Array, shared: Array, out: Array, lanes: Lanes) -> None:
    blocks = (len(x) + BLOCK_ROWS - 1) // BLOCK_ROWS
    parallel_for(_block, blocks, threads, (x, shared, out, lanes))
