"""Kernels for one hop, and for the steps of a series and of K gated hops.

Dense matrices are C-ordered, and whole tiles of `lanes` unless those are ragged. Each
task owns one block of output rows, and `blocks[d]` of them lie within d steps of the
wanted rows. docs/kernels.md derives the backward pass.
"""

from typing import Any

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import sigmoid
from pyg_dagnn.jit.simd import (
    Lanes,
    length,
    load,
    pointer,
    prefetch,
    store,
    total,
    zeros,
)
from pyg_dagnn.jit.threads import parallel_for
from pyg_dagnn.ops.cpu.schedule import SEGMENT, Schedule, bounds

LOOKAHEAD = 16  # entries between asking for a row and needing it
MIN_PREFETCH_SIZE = 1 << 19  # numbers; a smaller x is in cache already


@helper
def _gather(A: Schedule, start: int, stop: int, x: Array, c: int, lanes: Lanes) -> Any:
    """The sum of value[e] x[col[e]] over some entries, for the tile at column c."""
    col, value = pointer(A.col), pointer(A.value)
    row = zeros(x, lanes)
    far = x.size >= MIN_PREFETCH_SIZE and stop + LOOKAHEAD <= A.col.size
    for e in range(start, stop):
        if far:
            prefetch(x, col[e + LOOKAHEAD], c, lanes)
        row += value[e] * load(x, col[e], c, lanes)
    return row


@helper
def _segment(n: int, A: Schedule, x: Array, hubs: Array, lanes: Lanes) -> None:
    for c in range(0, x.shape[1], length(lanes)):
        store(
            hubs, n, c, _gather(A, A.segment_start[n], A.segment_stop[n], x, c, lanes)
        )


@helper
def _product(
    block: int, A: Schedule, x: Array, hubs: Array, out: Array, lanes: Lanes
) -> None:
    """out = A x, given the sums of the hubs' segments."""
    low, high = bounds(block, A)
    rowptr, order = pointer(A.rowptr), pointer(A.order)
    for c in range(0, x.shape[1], length(lanes)):
        for n in range(low, high):
            i = order[n]
            stop = min(rowptr[i + 1], rowptr[i] + SEGMENT)
            store(out, i, c, _gather(A, rowptr[i], stop, x, c, lanes))
        if A.segment_row.size:
            for n in range(A.block_segment[block], A.block_segment[block + 1]):
                i = A.segment_row[n]
                store(out, i, c, load(out, i, c, lanes) + load(hubs, n, c, lanes))


@helper
def _add(block: int, A: Schedule, c: Any, x: Array, out: Array) -> None:
    """out += c x. A zero adds nothing, not even a NaN."""
    low, high = bounds(block, A)
    source, target = pointer(x), pointer(out)
    if c != 0:
        for n in range(low * x.shape[1], high * x.shape[1]):
            target[n] += c * source[n]


@helper
def _clear(block: int, A: Schedule, out: Array) -> None:
    low, high = bounds(block, A)
    target = pointer(out)
    for n in range(low * out.shape[1], high * out.shape[1]):
        target[n] = 0


@helper
def _series(
    block: int,
    A: Schedule,
    previous: Array,
    hubs: Array,
    out: Array,
    advance: bool,
    c: Any,
    x: Array,
    lanes: Lanes,
) -> None:
    """out = A previous + c x."""
    if advance:
        _product(block, A, previous, hubs, out, lanes)
    else:
        _clear(block, A, out)
    _add(block, A, c, x, out)


@helper
def _walk(
    block: int,
    A: Schedule,
    previous: Array,
    hubs: Array,
    hop: Array,
    advance: bool,
    c: Any,
    x: Array,
    dots: Array,
    out: Array,
    lanes: Lanes,
) -> None:
    """hop = A previous; out += c hop; dots[block] = hop . x."""
    if advance:
        _product(block, A, previous, hubs, hop, lanes)
    else:
        _clear(block, A, out)
    _add(block, A, c, hop, out)
    low, high = bounds(block, A)
    row = zeros(x, lanes)
    for j in range(0, x.shape[1], length(lanes)):
        for i in range(low, high):
            row += load(hop, i, j, lanes) * load(x, i, j, lanes)
    dots[block] = total(row)


@helper
def _blend(
    block: int,
    A: Schedule,
    previous: Array,
    hubs: Array,
    hop: Array,
    advance: bool,
    s: Array,
    b: float,
    kept: Array,
    gates: Array,
    out: Array,
    lanes: Lanes,
) -> None:
    """kept = hop = A previous; gate = sigmoid(hop s + b); out += gate hop."""
    if advance:
        _product(block, A, previous, hubs, hop, lanes)
    low, high = bounds(block, A)
    high = min(high, len(out))  # later rows are not wanted
    for c in range(0, kept.shape[1], length(lanes)):
        for i in range(low, min(high, len(kept))):
            store(kept, i, c, load(hop, i, c, lanes))
    gate = pointer(gates)
    for i in range(low, high):
        gate[i] = b
    for c in range(0, hop.shape[1], length(lanes)):
        weight = load(s, 0, c, lanes)
        for i in range(low, high):
            gate[i] += total(weight * load(hop, i, c, lanes))
    for i in range(low, high):  # on its own, this loop is vectorised across rows
        gate[i] = sigmoid(gate[i])
    for c in range(0, hop.shape[1], length(lanes)):
        for i in range(low, high):
            so_far = load(out, i, c, lanes) if advance else zeros(out, lanes)
            store(out, i, c, so_far + gate[i] * load(hop, i, c, lanes))


@helper
def _slope(
    block: int,
    A: Schedule,
    hops: Array,
    grad: Array,
    gates: Array,
    slopes: Array,
    grad_s: Array,
    lanes: Lanes,
) -> None:
    """slope = (grad . hop) gate (1 - gate); grad_s += slope hop, for each hop."""
    low, high = bounds(block, A)
    for k in range(hops.shape[0]):
        hop, gate, slope = hops[k], pointer(gates[k]), pointer(slopes[k])
        for i in range(low, high):
            slope[i] = 0
        for c in range(0, hop.shape[1], length(lanes)):
            for i in range(low, high):
                slope[i] += total(load(grad, i, c, lanes) * load(hop, i, c, lanes))
        for i in range(low, high):
            slope[i] *= gate[i] * (gates.dtype.type(1) - gate[i])
        for c in range(0, hop.shape[1], length(lanes)):
            row = zeros(hop, lanes)
            for i in range(low, high):
                row += slope[i] * load(hop, i, c, lanes)
            store(grad_s, block, c, load(grad_s, block, c, lanes) + row)


@helper
def _horner(
    block: int,
    A: Schedule,
    previous: Array,
    hubs: Array,
    out: Array,
    advance: bool,
    s: Array,
    grad: Array,
    gates: Array,
    slopes: Array,
    lanes: Lanes,
) -> None:
    """out = A previous + gate grad + slope s."""
    if advance:
        _product(block, A, previous, hubs, out, lanes)
    low, high = bounds(block, A)
    high = min(high, len(grad))  # later rows were not wanted
    gate, slope = pointer(gates), pointer(slopes)
    for c in range(0, out.shape[1], length(lanes)):
        weight = load(s, 0, c, lanes)
        for i in range(low, high):
            row = load(out, i, c, lanes) if advance else zeros(out, lanes)
            row += gate[i] * load(grad, i, c, lanes)
            store(out, i, c, row + slope[i] * weight)


@kernel
def product(
    threads: int, A: Schedule, x: Array, hubs: Array, out: Array, lanes: Lanes
) -> None:
    parallel_for(_segment, len(hubs), threads, (A, x, hubs, lanes))
    parallel_for(_product, A.blocks, threads, (A, x, hubs, out, lanes))


@kernel
def series(
    threads: int,
    A: Schedule,
    blocks: Array,
    x: Array,
    hubs: Array,
    c: Array,
    out: Array,
    spare: Array,
    lanes: Lanes,
) -> None:
    """Horner's rule, from hop K down to hop 0."""
    K = len(c) - 1
    for k in range(K, -1, -1):
        previous, current = (out, spare) if k % 2 else (spare, out)
        if k < K:
            parallel_for(_segment, len(hubs), threads, (A, previous, hubs, lanes))
        args = (A, previous, hubs, current, k < K, c[k], x, lanes)
        parallel_for(_series, blocks[k], threads, args)


@kernel
def walk(
    threads: int,
    A: Schedule,
    blocks: Array,
    grad: Array,
    hubs: Array,
    c: Array,
    x: Array,
    ring: Array,
    dots: Array,
    grad_x: Array,
    grad_c: Array,
    lanes: Lanes,
) -> None:
    """The backward sweep of a series with learned coefficients, on the transpose A."""
    hop = grad
    for k in range(len(c)):
        previous = hop
        if k:
            hop = ring[k % 2]
            parallel_for(_segment, len(hubs), threads, (A, previous, hubs, lanes))
        args = (A, previous, hubs, hop, k > 0, c[k], x, dots, grad_x, lanes)
        parallel_for(_walk, blocks[k], threads, args)
        grad_c[k] = dots.sum()


@kernel
def blend(
    threads: int,
    A: Schedule,
    blocks: Array,
    x: Array,
    hubs: Array,
    s: Array,
    b: float,
    hops: Array,
    kept: Array,
    gates: Array,
    out: Array,
    lanes: Lanes,
) -> None:
    """The forward sweep. `hops` and `gates` are rings, and `kept` may be empty."""
    hop, K = x, len(blocks) - 1
    for k in range(K + 1):
        previous, gate = hop, gates[k % len(gates)]
        if k:
            hop = hops[(k - 1) % len(hops)]
            parallel_for(_segment, len(hubs), threads, (A, previous, hubs, lanes))
        copy = kept[k] if len(kept) else out[:0]
        args = (A, previous, hubs, hop, k > 0, s, b, copy, gate, out, lanes)
        parallel_for(_blend, blocks[K - k], threads, args)


@kernel
def slope(threads: int, blocks: int, *args: Any) -> None:
    parallel_for(_slope, blocks, threads, args)


@kernel
def horner(
    threads: int,
    A: Schedule,
    blocks: Array,
    out: Array,
    spare: Array,
    hubs: Array,
    s: Array,
    grad: Array,
    gates: Array,
    slopes: Array,
    lanes: Lanes,
) -> None:
    """The backward sweep, from hop K down to hop 0, on the transpose A."""
    K = len(gates) - 1
    for k in range(K, -1, -1):
        previous, current = (out, spare) if k % 2 else (spare, out)
        if k < K:
            parallel_for(_segment, len(hubs), threads, (A, previous, hubs, lanes))
        args = (A, previous, hubs, current, k < K, s, grad, gates[k], slopes[k], lanes)
        parallel_for(_horner, blocks[K - k], threads, args)
