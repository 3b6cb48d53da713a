"""Stochastic gradient steps for skip-gram, with no locks between threads.

Every objective here is logistic regression of some input rows against some output
rows. Doing a whole window at once keeps one side in registers, and lets the
sigmoids be vectorised.
"""

from typing import Any, NamedTuple

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.random import draw, stream, uniform
from pyg_dagnn.jit.scalar import f32, sigmoid
from pyg_dagnn.jit.simd import Lanes, length, load, pointer, prefetch, store, total
from pyg_dagnn.jit.threads import parallel_for


class Model(NamedTuple):
    vectors: Array
    contexts: Array  # or the tree's inner nodes; may be `vectors` itself
    negatives: int  # 0 selects hierarchical softmax
    keep: Array  # alias tables of the noise
    alias: Array
    parent: Array  # of each leaf, then of each inner node; -1 at the root
    branch: Array  # 0 or 1: which child of its parent


class Scratch(NamedTuple):
    """A row of each array for each thread."""

    inputs: Array
    outputs: Array
    labels: Array
    errors: Array
    before: Array


@helper
def update(
    M: Model, S: Scratch, t: int, n: int, m: int, rate: Any, lanes: Lanes
) -> None:
    """One step on the logistic loss of n inputs against m labelled outputs."""
    inputs, outputs = pointer(S.inputs[t]), pointer(S.outputs[t])
    labels, errors, before = pointer(S.labels[t]), pointer(S.errors[t]), S.before[t]
    width = M.vectors.shape[1]
    for c in range(0, width, length(lanes)):
        for j in range(m):
            output = load(M.contexts, outputs[j], c, lanes)
            store(before, j, c, output)
            for i in range(n):
                score = total(output * load(M.vectors, inputs[i], c, lanes))
                errors[j * n + i] = errors[j * n + i] + score if c else score
    for k in range((n * m + 31) // 32 * 32):  # whole vectors: there is room to spare
        errors[k] = sigmoid(errors[k])
    for j in range(m):
        for i in range(n):
            errors[j * n + i] = rate * (labels[j] - errors[j * n + i])
    for c in range(0, width, length(lanes)):
        for i in range(n):
            store(before, m + i, c, load(M.vectors, inputs[i], c, lanes))
        for j in range(m):
            row = load(M.contexts, outputs[j], c, lanes)
            for i in range(n):
                row += errors[j * n + i] * load(before, m + i, c, lanes)
            store(M.contexts, outputs[j], c, row)
        for i in range(n):
            row = load(M.vectors, inputs[i], c, lanes)
            for j in range(m):
                row += errors[j * n + i] * load(before, j, c, lanes)
            store(M.vectors, inputs[i], c, row)


@helper
def _targets(
    M: Model, S: Scratch, t: int, node: int, state: Any, lanes: Lanes
) -> tuple[Any, int]:
    """List the outputs that stand for `node`: it and some noise, or its tree path."""
    outputs, labels, m = pointer(S.outputs[t]), pointer(S.labels[t]), 0
    if M.negatives:
        outputs[0], labels[0], m = node, 1, 1
        for _ in range(M.negatives):
            state, noise = draw(state, 0, M.keep.size, M.keep, M.alias)
            outputs[m], labels[m] = noise, 0
            m += noise != node
    else:
        while M.parent[node] >= 0:
            outputs[m], labels[m] = M.parent[node] - len(M.vectors), M.branch[node]
            node, m = M.parent[node], m + 1
    for j in range(m):
        for c in range(0, M.vectors.shape[1], length(lanes)):
            prefetch(M.contexts, outputs[j], c, lanes)
    return state, m


@helper
def _windows(
    t: int,
    M: Model,
    S: Scratch,
    walks: Array,
    window: int,
    rates: Array,
    seed: int,
    lanes: Lanes,
) -> None:
    inputs = pointer(S.inputs[t])
    for w in range(t, len(walks), len(S.inputs)):
        walk, size, state = pointer(walks[w]), walks.shape[1], stream(seed, w)
        while walk[size - 1] < 0:
            size -= 1
        for at in range(size if size > 1 else 0):
            state, m = _targets(M, S, t, walk[at], state, lanes)
            state, u = uniform(state)
            reach, n = 1 + int(u * window), 0  # so that near nodes count for more
            for other in range(max(at - reach, 0), min(at + reach + 1, size)):
                inputs[n] = walk[other]
                n += other != at
            update(M, S, t, n, m, f32(rates[w]), lanes)


@helper
def _pairs(
    t: int, M: Model, S: Scratch, pairs: Array, rates: Array, seed: int, lanes: Lanes
) -> None:
    for w in range(t, len(pairs), len(S.inputs)):
        S.inputs[t, 0] = pairs[w, 0]
        _, m = _targets(M, S, t, pairs[w, 1], stream(seed, w), lanes)
        update(M, S, t, 1, m, f32(rates[w]), lanes)


@kernel
def train_windows(threads: int, *args: Any) -> None:
    parallel_for(_windows, threads, threads, args)


@kernel
def train_pairs(threads: int, *args: Any) -> None:
    parallel_for(_pairs, threads, threads, args)
