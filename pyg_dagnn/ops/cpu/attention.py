"""The steps of attention. `ops.portable` defines the results.

Heads go in groups that fill a tile. A node array has a row for each node and group, and
an edge array one for each edge and group, with a number for each of its `heads`. The
value of a matrix's entry is its edge's place. Each task owns a block of the matrix's
rows. docs/kernels.md derives the backward pass.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.scalar import exp
from pyg_dagnn.jit.simd import (
    MAX_TILE_BYTES,
    Lanes,
    Row,
    by_sign,
    exactly,
    length,
    load,
    pointer,
    prefetch,
    ragged,
    spread,
    store,
    tiling,
    totals,
    zeros,
)
from pyg_dagnn.jit.threads import parallel_for, thread_count
from pyg_dagnn.ops.cpu.hop_kernels import LOOKAHEAD, MIN_PREFETCH_SIZE
from pyg_dagnn.ops.cpu.schedule import SEGMENT, Schedule, bounds, schedule

NUMBER_WORK = 16  # what one edge and head costs beside its channels, in multiply-adds
MAX_GROUP = 8  # heads; each size is another variant to compile


def edge_dots(entries: CSR, targets: Tensor, sources: Tensor) -> Tensor:
    plan = _Plan.of(entries, sources)
    out = array(len(entries.col), sources.size(1), dtype=view(sources).dtype)
    rows = (plan.nodes(view(targets)), plan.nodes(view(sources)))
    _edge_dots(plan.threads, plan.A, *rows, plan.edges(out), *plan.sizes)
    return tensor(out)


def additive_scores(
    entries: CSR, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    plan = _Plan.of(entries, sources)
    out = array(len(entries.col), sources.size(1), dtype=view(sources).dtype)
    rows = [plan.nodes(view(x)) for x in (targets, sources, att)]
    _additive_scores(plan.threads, plan.A, *rows, slope, plan.edges(out), *plan.sizes)
    return tensor(out)


def slope_sums(
    entries: CSR, weight: Tensor, own: Tensor, other: Tensor, slope: float
) -> Tensor:
    plan = _Plan.of(entries, other)
    out = array(*own.shape, dtype=view(weight).dtype)
    rows = [plan.nodes(x) for x in (view(own), view(other), out)]
    _slope_sums(
        plan.threads, plan.A, plan.edges(view(weight)), slope, *rows, *plan.sizes
    )
    return tensor(out)


def weighted_sum(entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
    plan = _Plan.of(entries, x)
    out = array(entries.shape[0], *x.shape[1:], dtype=view(weight).dtype)
    rows = (plan.nodes(view(x)), plan.nodes(out))
    _weighted_sum(plan.threads, plan.A, plan.edges(view(weight)), *rows, *plan.sizes)
    return tensor(out)


def edge_softmax(entries: CSR, scores: Tensor) -> Tensor:
    return _by_row(_edge_softmax, entries, view(scores))


def edge_softmax_backward(entries: CSR, weight: Tensor, grad: Tensor) -> Tensor:
    return _by_row(_softmax_backward, entries, view(weight), view(grad))


def _by_row(run: Callable[..., None], entries: CSR, *inputs: Array) -> Tensor:
    out = array(*inputs[0].shape, dtype=inputs[0].dtype)
    heads = exactly(math.gcd(out.shape[1], MAX_GROUP))
    run(
        thread_count(out.size * NUMBER_WORK),
        entries.derive(schedule),
        *inputs,
        out,
        heads,
    )
    return tensor(out)


class _Plan(NamedTuple):
    A: Schedule
    threads: int
    group: int  # the heads in one
    width: int  # and its channels
    sizes: tuple[int, Lanes, Lanes]  # the groups, a group's heads, and a tile

    @classmethod
    def of(cls, entries: CSR, x: Tensor) -> '_Plan':
        _, heads, channels = x.shape
        group = 1
        if channels & (channels - 1) == 0:  # a power of two
            fit = max(MAX_TILE_BYTES // (channels * x.element_size()), 1)
            group = math.gcd(heads, MAX_GROUP, fit)
        width = group * channels
        padded, lanes = tiling(width, x.element_size())
        if width < padded:
            lanes = exactly(width) if width < 3 else ragged(lanes)
        threads = thread_count(len(entries.col) * heads * (channels + NUMBER_WORK))
        sizes = (heads // group, exactly(group), lanes)
        return cls(entries.derive(schedule), threads, group, width, sizes)

    def nodes(self, x: Array) -> Array:
        return x.reshape(-1, self.width)

    def edges(self, x: Array) -> Array:
        return x.reshape(-1, self.group)


@helper
def _ask_ahead(
    x: Array, rows: Array, e: int, G: int, g: int, c: int, lanes: Lanes
) -> None:
    """Start fetching the tile of x that a later entry needs."""
    if x.size >= MIN_PREFETCH_SIZE and e + LOOKAHEAD < rows.size:
        prefetch(x, pointer(rows)[e + LOOKAHEAD] * G + g, c, lanes)


@helper
def _dots_block(
    block: int,
    A: Schedule,
    targets: Array,
    sources: Array,
    out: Array,
    G: int,
    heads: Lanes,
    lanes: Lanes,
) -> None:
    """out[e] = targets[i] . sources[j]"""
    low, high = bounds(block, A)
    rowptr, col = pointer(A.rowptr), pointer(A.col)
    for n in range(low, high):
        i = A.order[n]
        for g in range(G):
            for c in range(0, sources.shape[1], length(lanes)):
                own = load(targets, i * G + g, c, lanes)
                for e in range(rowptr[i], rowptr[i + 1]):
                    _ask_ahead(sources, A.col, e, G, g, c, lanes)
                    part = totals(own * load(sources, col[e] * G + g, c, lanes), heads)
                    if c:
                        part += load(out, e * G + g, 0, heads)
                    store(out, e * G + g, 0, part)


@helper
def _additive_block(
    block: int,
    A: Schedule,
    targets: Array,
    sources: Array,
    att: Array,
    slope: float,
    out: Array,
    G: int,
    heads: Lanes,
    lanes: Lanes,
) -> None:
    """out[e] = att . leaky_relu(targets[i] + sources[j])"""
    low, high = bounds(block, A)
    rowptr, col = pointer(A.rowptr), pointer(A.col)
    for n in range(low, high):
        i = A.order[n]
        for g in range(G):
            for c in range(0, sources.shape[1], length(lanes)):
                own, weight = load(targets, i * G + g, c, lanes), load(att, g, c, lanes)
                for e in range(rowptr[i], rowptr[i + 1]):
                    _ask_ahead(sources, A.col, e, G, g, c, lanes)
                    z = own + load(sources, col[e] * G + g, c, lanes)
                    part = totals(weight * by_sign(z, z, slope * z), heads)
                    if c:
                        part += load(out, e * G + g, 0, heads)
                    store(out, e * G + g, 0, part)


@helper
def _slopes_block(
    block: int,
    A: Schedule,
    weight: Array,
    slope: float,
    own: Array,
    other: Array,
    out: Array,
    G: int,
    heads: Lanes,
    lanes: Lanes,
) -> None:
    """out[i] = the sum of weight[e] leaky_relu'(own[i] + other[j])"""
    low, high = bounds(block, A)
    rowptr, col, place = pointer(A.rowptr), pointer(A.col), pointer(A.value)
    for n in range(low, high):
        i = A.order[n]
        for g in range(G):
            for c in range(0, out.shape[1], length(lanes)):
                here, row = load(own, i * G + g, c, lanes), zeros(out, lanes)
                for start in range(rowptr[i], rowptr[i + 1], SEGMENT):
                    part = zeros(out, lanes)
                    for e in range(start, min(start + SEGMENT, rowptr[i + 1])):
                        _ask_ahead(weight, A.value, e, G, g, 0, heads)
                        _ask_ahead(other, A.col, e, G, g, c, lanes)
                        w = spread(load(weight, place[e] * G + g, 0, heads), lanes)
                        z = here + load(other, col[e] * G + g, c, lanes)
                        part += by_sign(z, w, slope * w)
                    row += part
                store(out, i * G + g, c, row)


@helper
def _sum_block(
    block: int,
    A: Schedule,
    weight: Array,
    x: Array,
    out: Array,
    G: int,
    heads: Lanes,
    lanes: Lanes,
) -> None:
    """out[i] = the sum of weight[e] x[j]. Segments keep a hub's sum precise."""
    low, high = bounds(block, A)
    rowptr, col, place = pointer(A.rowptr), pointer(A.col), pointer(A.value)
    for n in range(low, high):
        i = A.order[n]
        for g in range(G):
            for c in range(0, out.shape[1], length(lanes)):
                row = zeros(out, lanes)
                for start in range(rowptr[i], rowptr[i + 1], SEGMENT):
                    part = zeros(out, lanes)
                    for e in range(start, min(start + SEGMENT, rowptr[i + 1])):
                        _ask_ahead(weight, A.value, e, G, g, 0, heads)
                        _ask_ahead(x, A.col, e, G, g, c, lanes)
                        w = spread(load(weight, place[e] * G + g, 0, heads), lanes)
                        part += w * load(x, col[e] * G + g, c, lanes)
                    row += part
                store(out, i * G + g, c, row)


@helper
def _row_sum(start: int, stop: int, x: Array, h: int, heads: Lanes) -> Row:
    whole = zeros(x, heads)
    for first in range(start, stop, SEGMENT):
        part = zeros(x, heads)
        for e in range(first, min(first + SEGMENT, stop)):
            part += load(x, e, h, heads)
        whole += part
    return whole


@helper
def _softmax_block(
    block: int, A: Schedule, scores: Array, out: Array, heads: Lanes
) -> None:
    low, high = bounds(block, A)
    rowptr, numbers, H = pointer(A.rowptr), pointer(out), out.shape[1]
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(0, H if stop > start else 0, length(heads)):
            top = load(scores, start, h, heads)
            for e in range(start + 1, stop):
                score = load(scores, e, h, heads)
                top = by_sign(score - top, score, top)
            for e in range(start, stop):
                store(out, e, h, load(scores, e, h, heads) - top)
    for k in range(rowptr[low] * H, rowptr[high] * H):  # on its own, this is vectorised
        numbers[k] = exp(numbers[k])
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(0, H, length(heads)):
            share = 1 / _row_sum(start, stop, out, h, heads)
            for e in range(start, stop):
                store(out, e, h, share * load(out, e, h, heads))


@helper
def _softmax_backward_block(
    block: int, A: Schedule, weight: Array, grad: Array, out: Array, heads: Lanes
) -> None:
    """out = weight (grad - the row's weighted mean of grad)"""
    low, high = bounds(block, A)
    rowptr, H = pointer(A.rowptr), out.shape[1]
    w, g, numbers = pointer(weight), pointer(grad), pointer(out)
    for k in range(rowptr[low] * H, rowptr[high] * H):
        numbers[k] = w[k] * g[k]
    for n in range(low, high):
        start, stop = rowptr[A.order[n]], rowptr[A.order[n] + 1]
        for h in range(0, H, length(heads)):
            mean = _row_sum(start, stop, out, h, heads)
            for e in range(start, stop):
                excess = load(grad, e, h, heads) - mean
                store(out, e, h, load(weight, e, h, heads) * excess)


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
