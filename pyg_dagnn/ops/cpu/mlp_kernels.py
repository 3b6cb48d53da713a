"""A linear layer, and DAGNN's two-layer MLP, on sparse features.

`w1` is [features, hidden] and `w2` is [classes, hidden]. In the MLP, `lanes` spans
a hidden row, which stays in registers. Dropout makes the choices of `dropout_kernels`.
"""

from typing import Any, NamedTuple

import numpy as np

from pyg_dagnn.jit.buffers import array
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import random_bits, u32
from pyg_dagnn.jit.simd import (
    Lanes,
    length,
    load,
    pointer,
    store,
    total,
    where_positive,
    zeros,
)
from pyg_dagnn.jit.threads import parallel_for

BLOCK_ROWS = 128
SLICE = 16  # hidden units, one cache line of them: the least for a task of `grad_w1`


def slices(grad_w1: Array, threads: int) -> tuple[Array, Lanes]:
    """Room for each task's columns of `grad_w1`, and the lanes that span them.

    Each task reads all entries, so it takes two slices if they last.
    """
    features, width = grad_w1.shape
    size = 2 * SLICE if width % (2 * SLICE * threads) == 0 else SLICE
    room = array(width // size, features, size, dtype=grad_w1.dtype)
    return room, (False,) * (size // 4)


class Features(NamedTuple):
    """A CSR matrix, and the entries that survive dropout.

    Row i's survivors are `kept[rowptr[i] : kept_stop[i]]`.
    """

    rowptr: Array
    col: Array
    value: Array
    width: int  # if dropout goes by the place in the dense matrix, and else 0
    kept: Array
    kept_stop: Array


@helper
def _choose(X: Features, low: int, high: int, seed: int, cut: int) -> None:
    rowptr, col = pointer(X.rowptr), pointer(X.col)
    value, kept = pointer(X.value), pointer(X.kept)
    for i in range(low, high if X.width else low):
        for e in range(rowptr[i], rowptr[i + 1]):
            kept[e] = i * X.width + col[e]
    for e in range(rowptr[low], rowptr[high]):
        key = np.int64(kept[e]) if X.width else e
        kept[e] = (random_bits(seed, key) >= u32(cut)) | (value[e] - value[e] != 0)
    for i in range(low, high):
        stop = rowptr[i]
        for e in range(rowptr[i], rowptr[i + 1]):
            survives = kept[e]
            kept[stop] = e  # always written, so there is no branch
            stop += survives
        X.kept_stop[i] = stop


@helper
def _linear(
    block: int,
    X: Features,
    w: Array,
    b: Array,
    out: Array,
    seed: int,
    cut: int,
    scale: Any,
    lanes: Lanes,
) -> None:
    """out = dropout(X) w + b. With no room for `kept`, nothing is dropped."""
    low, high = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(out))
    if X.kept_stop.size:
        _choose(X, low, high, seed, cut)
    col, value, kept = pointer(X.col), pointer(X.value), pointer(X.kept)
    for c in range(0, w.shape[1], length(lanes)):
        for i in range(low, high):
            row = zeros(w, lanes)
            if X.kept_stop.size:
                for n in range(X.rowptr[i], X.kept_stop[i]):
                    row += value[kept[n]] * load(w, col[kept[n]], c, lanes)
            else:
                for e in range(X.rowptr[i], X.rowptr[i + 1]):
                    row += value[e] * load(w, col[e], c, lanes)
            store(out, i, c, scale * row + load(b, 0, c, lanes))


@helper
def _classify(row: Any, w2: Array, b2: Array, out: Array, i: int, lanes: Lanes) -> None:
    bias, logits = pointer(b2), pointer(out)
    for c in range(len(w2)):
        logits[i * len(w2) + c] = bias[c] + total(row * load(w2, c, 0, lanes))


@helper
def _infer(
    block: int,
    X: Features,
    w1: Array,
    b1: Array,
    w2: Array,
    b2: Array,
    out: Array,
    lanes: Lanes,
) -> None:
    rowptr, col, value = pointer(X.rowptr), pointer(X.col), pointer(X.value)
    for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(out))):
        row = load(b1, 0, 0, lanes)
        for e in range(rowptr[i], rowptr[i + 1]):
            row += value[e] * load(w1, col[e], 0, lanes)
        _classify(where_positive(row, row), w2, b2, out, i, lanes)


@helper
def _forward(
    block: int,
    X: Features,
    w1: Array,
    b1: Array,
    w2: Array,
    b2: Array,
    out: Array,
    lanes: Lanes,
    hidden: Array,
    seeds: tuple[int, int],
    cut: int,
    scale: Any,
) -> None:
    low, high = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(out))
    _choose(X, low, high, seeds[0], cut)
    col, value, kept = pointer(X.col), pointer(X.value), pointer(X.kept)
    for i in range(low, high):
        row = zeros(w1, lanes)
        for n in range(X.rowptr[i], X.kept_stop[i]):
            row += value[kept[n]] * load(w1, col[kept[n]], 0, lanes)
        row = scale * row + load(b1, 0, 0, lanes)
        store(hidden, i, 0, where_positive(row, row))
    units = pointer(hidden)
    for n in range(low * hidden.shape[1], high * hidden.shape[1]):
        units[n] *= scale if random_bits(seeds[1], n) >= u32(cut) else scale - scale
    for i in range(low, high):
        _classify(load(hidden, i, 0, lanes), w2, b2, out, i, lanes)


@helper
def _backward(
    block: int,
    grad: Array,
    hidden: Array,
    w2: Array,
    scale: Any,
    grad_hidden: Array,
    sums: Array,
    lanes: Lanes,
) -> None:
    """`sums[block]` gets this block's share of w2's gradient, then that of b1."""
    low, high = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(grad))
    classes, grads = len(w2), pointer(grad)
    for i in range(low, high):
        row = zeros(w2, lanes)
        for c in range(classes):
            row += grads[i * classes + c] * load(w2, c, 0, lanes)
        store(grad_hidden, i, 0, where_positive(load(hidden, i, 0, lanes), scale * row))
    for c in range(classes):
        row = zeros(w2, lanes)
        for i in range(low, high):
            row += grads[i * classes + c] * load(hidden, i, 0, lanes)
        store(sums[block], c, 0, row)
    row = zeros(w2, lanes)
    for i in range(low, high):
        row += load(grad_hidden, i, 0, lanes)
    store(sums[block], classes, 0, row)


@helper
def _scatter(
    task: int,
    X: Features,
    grad: Array,
    scale: Any,
    grad_w1: Array,
    room: Array,
    lanes: Lanes,
) -> None:
    """grad_w1 = dropout(X)^T grad. Tasks own columns, so none needs a transpose.

    They sum apart, since a core also fetches the cache lines beside those it writes.
    """
    col, value, kept = pointer(X.col), pointer(X.value), pointer(X.kept)
    own, c = room[task], task * length(lanes)
    for j in range(len(own)):
        store(own, j, 0, zeros(grad, lanes))
    for i in range(len(grad)):
        row = scale * load(grad, i, c, lanes)
        for n in range(X.rowptr[i], X.kept_stop[i]):
            j = col[kept[n]]
            store(own, j, 0, load(own, j, 0, lanes) + value[kept[n]] * row)
    for j in range(len(own)):
        store(grad_w1, j, c, load(own, j, 0, lanes))


@kernel
def linear(threads: int, blocks: int, *args: Any) -> None:
    parallel_for(_linear, blocks, threads, args)


@kernel
def scatter(threads: int, *args: Any) -> None:
    parallel_for(_scatter, len(args[-2]), threads, args)


@helper
def _transpose(task: int, tasks: int, x: Array, out: Array) -> None:
    rows, cols = min(x.shape[0], out.shape[1]), min(x.shape[1], out.shape[0])
    source, target = pointer(x), pointer(out)
    for left in range(task * cols // tasks, (task + 1) * cols // tasks, 16):
        right = min(left + 16, (task + 1) * cols // tasks)
        for top in range(0, rows, 16):
            for j in range(left, right):
                for i in range(top, min(top + 16, rows)):
                    target[j * out.shape[1] + i] = source[i * x.shape[1] + j]


@kernel
def transpose(threads: int, x: Array, out: Array) -> None:
    """out = x^T where both have room, in tiles. torch is several times as slow."""
    parallel_for(_transpose, threads, threads, (threads, x, out))


@kernel
def infer(threads: int, blocks: int, *args: Any) -> None:
    parallel_for(_infer, blocks, threads, args)


@kernel
def forward(threads: int, blocks: int, *args: Any) -> None:
    parallel_for(_forward, blocks, threads, args)


@kernel
def backward(
    threads: int,
    X: Features,
    grad: Array,
    hidden: Array,
    w2: Array,
    scale: Any,
    grad_hidden: Array,
    sums: Array,
    grad_w1: Array,
    lanes: Lanes,
    room: Array,
    part: Lanes,
) -> None:
    args = (grad, hidden, w2, scale, grad_hidden, sums, lanes)
    parallel_for(_backward, len(sums), threads, args)
    scattered = (X, grad_hidden, scale, grad_w1, room, part)
    parallel_for(_scatter, len(room), threads, scattered)
