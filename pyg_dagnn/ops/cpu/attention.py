"""The steps of attention. `ops.portable` defines the results.

Node arrays are [N H, C]: a row for each node and head. Edge arrays are [E, H], and the
value of a matrix's entry is its row in them. Each task owns a block of the matrix's
rows. docs/kernels.md derives the backward pass.
"""

import numpy as np
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import exp
from pyg_dagnn.jit.simd import (
    Lanes,
    by_sign,
    length,
    load,
    pointer,
    ragged,
    store,
    tiling,
    total,
    zeros,
)
from pyg_dagnn.jit.threads import parallel_for, thread_count
from pyg_dagnn.ops.cpu.schedule import SEGMENT, Schedule, bounds, schedule

NUMBER_WORK = 16  # what one edge and head costs beside its channels, in multiply-adds


def edge_dots(entries: CSR, targets: Tensor, sources: Tensor) -> Tensor:
    A, lanes, threads = _plan(entries, sources)
    out = array(A.col.size, sources.size(1), dtype=view(sources).dtype)
    _edge_dots(threads, A, _rows(targets), _rows(sources), out, lanes)
    return tensor(out)


def additive_scores(
    entries: CSR, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    A, lanes, threads = _plan(entries, sources)
    out = array(A.col.size, sources.size(1), dtype=view(sources).dtype)
    rows = (_rows(targets), _rows(sources), view(att))
    _additive_scores(threads, A, *rows, out.dtype.type(slope), out, lanes)
    return tensor(out)


def slope_sums(
    entries: CSR, weight: Tensor, own: Tensor, other: Tensor, slope: float
) -> Tensor:
    A, lanes, threads = _plan(entries, other)
    out = array(*own.shape, dtype=view(weight).dtype)
    rows = (_rows(own), _rows(other), out.dtype.type(slope), _flat(out))
    _slope_sums(threads, A, view(weight), *rows, lanes)
    return tensor(out)


def weighted_sum(entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
    A, lanes, threads = _plan(entries, x)
    out = array(entries.shape[0], *x.shape[1:], dtype=view(weight).dtype)
    _weighted_sum(threads, A, view(weight), _rows(x), _flat(out), lanes)
    return tensor(out)


def edge_softmax(entries: CSR, scores: Tensor) -> Tensor:
    numbers = view(scores)
    out = array(*numbers.shape, dtype=numbers.dtype)
    threads = thread_count(out.size * NUMBER_WORK)
    _edge_softmax(threads, entries.derive(schedule), numbers, out)
    return tensor(out)


def edge_softmax_backward(entries: CSR, weight: Tensor, grad: Tensor) -> Tensor:
    numbers = view(weight)
    out = array(*numbers.shape, dtype=numbers.dtype)
    threads = thread_count(out.size * NUMBER_WORK)
    _softmax_backward(threads, entries.derive(schedule), numbers, view(grad), out)
    return tensor(out)


def _plan(entries: CSR, x: Tensor) -> tuple[Schedule, Lanes, int]:
    _, heads, channels = x.shape
    width, lanes = tiling(channels, x.element_size())
    threads = thread_count(len(entries.col) * heads * (width + NUMBER_WORK))
    lanes = lanes if width == channels else ragged(lanes)
    return entries.derive(schedule), lanes, threads


def _rows(x: Tensor) -> Array:
    return _flat(view(x))


def _flat(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


@helper
def _dots_block(
    block: int, A: Schedule, targets: Array, sources: Array, out: Array, lanes: Lanes
) -> None:
    """out[e, h] = targets[i, h] . sources[j, h]"""
    low, high = bounds(block, A)
    rowptr, col, scores, H = (
        pointer(A.rowptr),
        pointer(A.col),
        pointer(out),
        out.shape[1],
    )
    for n in range(low, high):
        i = A.order[n]
        for h in range(H):
            for c in range(0, sources.shape[1], length(lanes)):
                own = load(targets, i * H + h, c, lanes)
                for e in range(rowptr[i], rowptr[i + 1]):
                    part = total(own * load(sources, col[e] * H + h, c, lanes))
                    scores[e * H + h] = scores[e * H + h] + part if c else part


@helper
def _additive_block(
    block: int,
    A: Schedule,
    targets: Array,
    sources: Array,
    att: Array,
    slope: float,
    out: Array,
    lanes: Lanes,
) -> None:
    """out[e, h] = att[h] . leaky_relu(targets[i, h] + sources[j, h])"""
    low, high = bounds(block, A)
    rowptr, col, scores, H = (
        pointer(A.rowptr),
        pointer(A.col),
        pointer(out),
        out.shape[1],
    )
    for n in range(low, high):
        i = A.order[n]
        for h in range(H):
            for c in range(0, sources.shape[1], length(lanes)):
                own = load(targets, i * H + h, c, lanes)
                weight = load(att, h, c, lanes)
                for e in range(rowptr[i], rowptr[i + 1]):
                    z = own + load(sources, col[e] * H + h, c, lanes)
                    part = total(weight * (by_sign(z, 1, slope) * z))
                    scores[e * H + h] = scores[e * H + h] + part if c else part


@helper
def _slopes_block(
    block: int,
    A: Schedule,
    weight: Array,
    own: Array,
    other: Array,
    slope: float,
    out: Array,
    lanes: Lanes,
) -> None:
    """out[i, h] = the sum of weight[e, h] leaky_relu'(own[i, h] + other[j, h])"""
    low, high = bounds(block, A)
    rowptr, col, place = pointer(A.rowptr), pointer(A.col), pointer(A.value)
    weights, H = pointer(weight), weight.shape[1]
    for n in range(low, high):
        i = A.order[n]
        for h in range(H):
            for c in range(0, out.shape[1], length(lanes)):
                here = load(own, i * H + h, c, lanes)
                row = zeros(out, lanes)
                for start in range(rowptr[i], rowptr[i + 1], SEGMENT):
                    part = zeros(out, lanes)
                    for e in range(start, min(start + SEGMENT, rowptr[i + 1])):
                        w = weights[place[e] * H + h]
                        z = here + load(other, col[e] * H + h, c, lanes)
                        part += by_sign(z, w, w * slope)
                    row += part
                store(out, i * H + h, c, row)


@helper
def _sum_block(
    block: int, A: Schedule, weight: Array, x: Array, out: Array, lanes: Lanes
) -> None:
    """out[i, h] = the sum of weight[e, h] x[j, h]. Segments keep a hub's sum exact."""
    low, high = bounds(block, A)
    rowptr, col, place = pointer(A.rowptr), pointer(A.col), pointer(A.value)
    weights, H = pointer(weight), weight.shape[1]
    for n in range(low, high):
        i = A.order[n]
        for h in range(H):
            for c in range(0, out.shape[1], length(lanes)):
                row = zeros(out, lanes)
                for start in range(rowptr[i], rowptr[i + 1], SEGMENT):
                    part = zeros(out, lanes)
                    for e in range(start, min(start + SEGMENT, rowptr[i + 1])):
                        w = weights[place[e] * H + h]
                        part += w * load(x, col[e] * H + h, c, lanes)
                    row += part
                store(out, i * H + h, c, row)


@helper
def _softmax_block(block: int, A: Schedule, scores: Array, out: Array) -> None:
    low, high = bounds(block, A)
    rowptr, s, w, H = pointer(A.rowptr), pointer(scores), pointer(out), out.shape[1]
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(H if stop > start else 0):
            top = s[start * H + h]
            for e in range(start, stop):
                top = s[e * H + h] if s[e * H + h] > top else top
            for e in range(start, stop):
                w[e * H + h] = s[e * H + h] - top
    for k in range(rowptr[low] * H, rowptr[high] * H):  # on its own, this is vectorised
        w[k] = exp(w[k])
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(H):
            whole = np.float64(0)
            for e in range(start, stop):
                whole += w[e * H + h]
            share = out.dtype.type(1 / whole)
            for e in range(start, stop):
                w[e * H + h] *= share


@helper
def _softmax_backward_block(
    block: int, A: Schedule, weight: Array, grad: Array, out: Array
) -> None:
    """out = weight (grad - the row's weighted mean of grad)"""
    low, high = bounds(block, A)
    rowptr, H = pointer(A.rowptr), out.shape[1]
    w, g, result = pointer(weight), pointer(grad), pointer(out)
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(H):
            whole = np.float64(0)
            for e in range(start, stop):
                whole += w[e * H + h] * g[e * H + h]
            mean = out.dtype.type(whole)
            for e in range(start, stop):
                result[e * H + h] = w[e * H + h] * (g[e * H + h] - mean)


@kernel
def _edge_dots(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_dots_block, A.blocks, threads, (A, *args))


@kernel
def _additive_scores(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_additive_block, A.blocks, threads, (A, *args))


@kernel
def _slope_sums(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_slopes_block, A.blocks, threads, (A, *args))


@kernel
def _weighted_sum(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_sum_block, A.blocks, threads, (A, *args))


@kernel
def _edge_softmax(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_softmax_block, A.blocks, threads, (A, *args))


@kernel
def _softmax_backward(threads: int, A: Schedule, *args: object) -> None:
    parallel_for(_softmax_backward_block, A.blocks, threads, (A, *args))
