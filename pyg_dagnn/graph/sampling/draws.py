"""Picks edges from the rows of some nodes. Each row has a random stream of its own."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_dagnn.graph.host import on_cpu
from pyg_dagnn.graph.rows import (
    BAD_WEIGHT,
    STRAY_NODE,
    UNSORTED_TIME,
    as_indices,
    entries_of,
    no_fault,
    note,
    report,
)
from pyg_dagnn.graph.sampling.numbering import NODE, NODE_BITS
from pyg_dagnn.jit.buffers import array, view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.random import below, draw_seed, stream, uniform
from pyg_dagnn.jit.simd import pointer, prefetch_one
from pyg_dagnn.jit.threads import parallel_for, thread_count

TASK_ROWS = 256
DRAW_WORK = 64  # a draw and its miss of the cache cost so many multiply-adds
SCAN_COST = 8  # passing an entry costs as much as so many of Floyd's comparisons
NO_TIMES = np.empty(0, np.int64)


class Relation(NamedTuple):
    """A row of edges for each node of type `target`, from nodes of type `source`."""

    rowptr: Tensor
    col: Tensor
    source: str = ''
    target: str = ''
    node_time: Tensor | None = None  # of the sources
    edge_time: Tensor | None = None
    weight: Tensor | None = None


class Rule(NamedTuple):
    replace: bool = False
    latest: bool = False  # whether to take only the last edges before the limit
    limit: Array = NO_TIMES  # the latest time that each seed may see


class Edges(NamedTuple):
    source: Array  # keys, until they are numbered
    target: Array
    entry: Array  # in `col`


NO_EDGES = Edges(*np.empty((3, 0), np.int64))


class _Graph(NamedTuple):
    rowptr: Array
    col: Array
    sources: int
    time: Array
    by_node: bool
    weight: Array


class _Rows(NamedTuple):
    keys: Array
    first: int  # the place of keys[0]
    wanted: int
    start: Array
    stop: Array
    offset: Array  # of each row's draws in the result


def draw(
    relation: Relation,
    keys: Array,
    first: int,
    count: int,
    rule: Rule,
    sources: int,
    before: Edges = NO_EDGES,
) -> Edges:
    """`count` edges of each node, or all of them for -1 or if it has no more.

    They come after those `before`, which are fewer, and so cheaper to copy.
    """
    G, fault = _checked(relation, sources), no_fault()
    start, stop, offset = np.zeros((3, len(keys) + 1), np.int64)
    rows = _Rows(keys, first, count, start, stop, offset)
    _measure(thread_count(len(keys) * DRAW_WORK), G, rows, rule, fault)
    report(fault, len(G.rowptr) - 1)
    size = int(offset[-1])
    both = Edges(*(array(len(old) + size, dtype=np.int64) for old in before))
    for part, old in zip(both, before):
        part[: len(old)] = old
    out = Edges(*(part[len(before.entry) :] for part in both))
    score = np.empty(size if G.weight.size else 0)
    seed = draw_seed() if count > 0 else 0
    _draw(thread_count(size * DRAW_WORK), G, rows, rule, seed, out, score, fault)
    report(fault, G.sources)
    return both


def numbers(x: Tensor) -> Array:
    """Times or weights, in a type that the kernels take."""
    if x.dim() != 1:
        raise ValueError(f'Expected one number each, got shape {list(x.shape)}.')
    is_half = x.is_floating_point() and x.element_size() < 4
    return view(on_cpu(x).float() if is_half else on_cpu(x))


def _checked(relation: Relation, sources: int) -> _Graph:
    rowptr, col, _, _, node_time, edge_time, weight = relation
    for name, values in ('times', edge_time), ('weights', weight):
        if values is not None and len(values) != len(col):
            raise ValueError(f'There are {len(col)} edges, but {len(values)} {name}.')
    time = NO_TIMES if edge_time is None else numbers(edge_time)
    if node_time is not None:
        time, sources = numbers(node_time), min(sources, len(node_time))
    weights = np.empty(0, np.float32) if weight is None else numbers(weight)
    rows = as_indices(rowptr), as_indices(col)
    return _Graph(*rows, sources, time, node_time is not None, weights)


@helper
def _of_task(task: int, rows: _Rows) -> range:
    return range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, rows.keys.size))


@helper
def _time(G: _Graph, e: int) -> float:
    """A stray node gets another's time here, and is reported if it is drawn."""
    return G.time[min(max(G.col[e], 0), G.time.size - 1) if G.by_node else e]


@helper
def _measure_rows(task: int, G: _Graph, rows: _Rows, rule: Rule, fault: Array) -> None:
    for n in _of_task(task, rows):
        prefetch_one(G.rowptr, rows.keys[n] & NODE)
    for n in _of_task(task, rows):
        start, stop = entries_of(G.rowptr, G.col, rows.keys[n] & NODE, fault)
        if G.time.size and start < stop:
            low, limit = start, rule.limit[rows.keys[n] >> NODE_BITS]
            while low < stop:
                middle = (low + stop) >> 1
                if _time(G, middle) <= limit:
                    low = middle + 1
                else:
                    stop = middle
            if rule.latest and rows.wanted >= 0:
                start = max(start, stop - rows.wanted)
        size = stop - start
        if rows.wanted >= 0 and size > 0:
            size = rows.wanted if rule.replace else min(rows.wanted, size)
        rows.start[n], rows.stop[n], rows.offset[n + 1] = start, stop, size


@kernel
def _measure(threads: int, G: _Graph, rows: _Rows, rule: Rule, fault: Array) -> None:
    tasks = (rows.keys.size + TASK_ROWS - 1) // TASK_ROWS
    parallel_for(_measure_rows, tasks, threads, (G, rows, rule, fault))
    for n in range(rows.keys.size):
        rows.offset[n + 1] += rows.offset[n]


@helper
def _distinct(state: np.uint64, size: int, out: Array) -> None:
    """Floyd's draw, or for a large share of the row, one pass over it."""
    chosen, count = pointer(out), 0
    if out.size * out.size <= SCAN_COST * size:
        for last in range(size - out.size, size):
            state, choice = below(state, last + 1)
            is_taken = False
            for n in range(count):
                is_taken |= chosen[n] == choice
            chosen[count] = last if is_taken else choice
            count += 1
        return
    for e in range(size):
        state, choice = below(state, size - e)
        if choice < out.size - count:
            chosen[count] = e
            count += 1


@helper
def _distinct_by_weight(
    state: np.uint64, weight: Array, out: Array, score: Array
) -> None:
    """Each edge arrives after an exponential wait at its rate, and the first win."""
    for e in range(weight.size):
        state, u = uniform(state)
        wait = -math.log1p(-u) / weight[e] if weight[e] else math.inf
        at = min(e, out.size - 1)
        if e < out.size or wait < score[at]:
            while at and wait < score[at - 1]:
                out[at], score[at] = out[at - 1], score[at - 1]
                at -= 1
            out[at], score[at] = e, wait


@helper
def _repeated_by_weight(
    state: np.uint64, weight: Array, total: float, out: Array
) -> None:
    """Uniform numbers come in rising order, so that one pass serves them all."""
    e, reached, rest = 0, np.float64(weight[0]), 1.0
    for n in range(out.size):
        state, u = uniform(state)
        rest *= (1 - u) ** (1 / (out.size - n))
        while reached <= (1 - rest) * total and reached < total:
            e += 1
            reached += weight[e]
        out[n] = e


@helper
def _by_weight(
    state: np.uint64, weight: Array, replace: bool, out: Array, score: Array
) -> bool:
    total = 0.0
    for w in weight:
        total += w if w >= 0 else math.nan
    if not 0 < total < math.inf:
        return False
    if replace:
        _repeated_by_weight(state, weight, total, out)
    else:
        _distinct_by_weight(state, weight, out, score)
    return True


@helper
def _are_in_order(G: _Graph, entries: Array, limit: float) -> bool:
    """Bisection took the row to be sorted. What was drawn must bear that out."""
    for n in range(entries.size):
        a, b = entries[max(n - 1, 0)], entries[n]
        is_falling = _time(G, min(a, b)) > _time(G, max(a, b))
        if is_falling or not _time(G, b) <= limit:
            return False
    return True


@helper
def _draw_rows(
    task: int,
    G: _Graph,
    rows: _Rows,
    rule: Rule,
    seed: int,
    out: Edges,
    score: Array,
    fault: Array,
) -> None:
    """First all the choices, so that their columns arrive from memory together."""
    col, entry = pointer(G.col), pointer(out.entry)
    source, target = pointer(out.source), pointer(out.target)
    for n in _of_task(task, rows):
        start, low, high = rows.start[n], rows.offset[n], rows.offset[n + 1]
        size, state = rows.stop[n] - start, stream(seed, n)
        if rows.wanted < 0 or low == high or (high - low == size and not rule.replace):
            for at in range(low, high):
                entry[at] = at - low
        elif G.weight.size:
            weight, chosen = G.weight[start : start + size], out.entry[low:high]
            if not _by_weight(state, weight, rule.replace, chosen, score[low:high]):
                note(fault, BAD_WEIGHT, rows.keys[n] & NODE)
                return
        elif rule.replace:
            for at in range(low, high):
                state, entry[at] = below(state, size)
        else:
            _distinct(state, size, out.entry[low:high])
        for at in range(low, high):
            entry[at] += start
            prefetch_one(G.col, entry[at])

    for n in _of_task(task, rows):
        key, low, high = rows.keys[n], rows.offset[n], rows.offset[n + 1]
        for at in range(low, high):
            node = col[entry[at]]
            if not 0 <= node < G.sources:
                note(fault, STRAY_NODE, node)
            source[at], target[at] = key & ~NODE | node, rows.first + n
        if G.time.size:
            limit = rule.limit[key >> NODE_BITS]
            if not _are_in_order(G, out.entry[low:high], limit):
                note(fault, UNSORTED_TIME, key & NODE)


@kernel
def _draw(
    threads: int,
    G: _Graph,
    rows: _Rows,
    rule: Rule,
    seed: int,
    out: Edges,
    score: Array,
    fault: Array,
) -> None:
    tasks = (rows.keys.size + TASK_ROWS - 1) // TASK_ROWS
    parallel_for(_draw_rows, tasks, threads, (G, rows, rule, seed, out, score, fault))
