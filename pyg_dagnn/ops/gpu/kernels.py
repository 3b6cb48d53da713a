"""Triton kernels for one hop, and for the steps of a series and of K gated hops.

A program owns R whole rows, held as W >= C lanes, and reads E entries of each at
a time. Nothing is atomic, so results repeat. Every kernel takes the step k first
and finds its arrays from that: state 0 is `x`, and later states go round `ring`.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _state(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor, C: constexpr
) -> tensor:
    state = x
    if k > 0:
        state = ring + ((k - 1) % slots).to(tl.int64) * n * C
    return state


@triton.jit
def _cells(row: tensor, live: tensor, C: constexpr, W: constexpr) -> tensor:
    """The offsets of whole rows, and which of them exist."""
    c = tl.arange(0, W)[None, :]
    return row[:, None] * C + c, live[:, None] & (c < C)


@triton.jit
def _tasks(table: tensor, n: tensor, R: constexpr) -> tensor:
    """This program's columns of a schedule table, their rows, and which exist."""
    task = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)
    return table + task, tl.load(table + task, task < n, 0), task < n


@triton.jit
def _gather(
    task: tensor, live: tensor, n: tensor,
    col: tensor, value: tensor, x: tensor, hubs: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> tensor:  # fmt: skip
    """R rows of A x."""
    n = n.to(tl.int64)
    c, step = tl.arange(0, W)[None, None, :], tl.arange(0, E)[None, :]
    start, length = (
        tl.load(task + n, live, 0),
        tl.load(task + 2 * n, live, 0).to(tl.int32),
    )
    terms = tl.zeros((R, E, W), x.dtype.element_ty)
    done, most = 0, tl.max(length)
    while done < most:
        e, used = start[:, None] + done + step, done + step < length[:, None]
        j, weight = tl.load(col + e, used, 0).to(tl.int64), tl.load(value + e, used, 0)
        rows = tl.load(x + j[:, :, None] * C + c, used[:, :, None] & (c < C), 0)
        terms += weight[:, :, None] * rows
        done += E
    if HUBS:
        start, length = (
            tl.load(task + 4 * n, live, 0),
            tl.load(task + 5 * n, live, 0).to(tl.int32),
        )
        done, most = 0, tl.max(length)
        while done < most:
            e, used = start[:, None] + done + step, done + step < length[:, None]
            terms += tl.load(
                hubs + e[:, :, None] * C + c, used[:, :, None] & (c < C), 0
            )
            done += E
    return tl.sum(terms, 1)


@triton.jit(do_not_specialize=['k', 'slots', 'n', 'count'])
def segments(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor, count: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """Sum the hubs' segments of A state[k - 1]."""
    task, row, live = _tasks(table, count, R)
    previous = _state(k - 1, x, ring, slots, n, C)
    sums = _gather(task, live, count, col, value, previous, hubs, C, W, R, E, False)
    at, inside = _cells(row, live, C, W)
    tl.store(hubs + at, sums, inside)


@triton.jit(do_not_specialize=['k', 'slots', 'n'])
def product(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> None:  # fmt: skip
    """state[k] = A state[k - 1]."""
    task, row, live = _tasks(table, n, R)
    previous = _state(k - 1, x, ring, slots, n, C)
    hop = _gather(task, live, n, col, value, previous, hubs, C, W, R, E, HUBS)
    at, inside = _cells(row, live, C, W)
    tl.store(_state(k, x, ring, slots, n, C) + at, hop, inside)


@triton.jit(do_not_specialize=['k', 'slots', 'n', 'K'])
def series(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor,
    coefficients: tensor, K: tensor, out: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> None:  # fmt: skip
    """state[k] = A state[k - 1] + c x: Horner's rule, in the steps of `horner`."""
    task, row, live = _tasks(table, n, R)
    at, inside = _cells(row, live, C, W)
    c = tl.load(coefficients + (K + 1 - k))
    total = tl.where(c == 0, 0, c * tl.load(x + at, inside, 0))
    if k > 1:
        previous = _state(k - 1, x, ring, slots, n, C)
        total += _gather(task, live, n, col, value, previous, hubs, C, W, R, E, HUBS)
    if k <= K:
        out = _state(k, x, ring, slots, n, C)
    tl.store(out + at, total, inside)


@triton.jit(do_not_specialize=['k', 'slots', 'n'])
def walk(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor,
    coefficients: tensor, other: tensor, dots: tensor, out: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> None:  # fmt: skip
    """state[k] = hop = A state[k - 1]; out += c hop; dots[k, program] = hop . other."""
    task, row, live = _tasks(table, n, R)
    at, inside = _cells(row, live, C, W)
    so_far = tl.load(out + at, inside & (k > 0), 0)
    if k > 0:
        previous = _state(k - 1, x, ring, slots, n, C)
        hop = _gather(task, live, n, col, value, previous, hubs, C, W, R, E, HUBS)
        tl.store(_state(k, x, ring, slots, n, C) + at, hop, inside)
    else:
        hop = tl.load(x + at, inside, 0)
    c = tl.load(coefficients + k)
    tl.store(out + at, so_far + tl.where(c == 0, 0, c * hop), inside)
    dot = tl.sum(tl.sum(hop * tl.load(other + at, inside, 0), 1), 0)
    tl.store(dots + k.to(tl.int64) * tl.num_programs(0) + tl.program_id(0), dot)


@triton.jit(do_not_specialize=['k', 'slots', 'n', 'gate_slots'])
def blend(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor,
    s: tensor, b: tensor, gates: tensor, gate_slots: tensor, out: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> None:  # fmt: skip
    """state[k] = hop = A state[k - 1]; gate = sigmoid(hop s + b); out += gate hop."""
    task, row, live = _tasks(table, n, R)
    at, inside = _cells(row, live, C, W)
    so_far = tl.load(out + at, inside & (k > 0), 0)
    if k > 0:
        previous = _state(k - 1, x, ring, slots, n, C)
        hop = _gather(task, live, n, col, value, previous, hubs, C, W, R, E, HUBS)
        tl.store(_state(k, x, ring, slots, n, C) + at, hop, inside)
    else:
        hop = tl.load(x + at, inside, 0)
    c = tl.arange(0, W)[None, :]
    score = tl.sum(tl.where(c < C, hop * tl.load(s + c, c < C, 0), 0), 1) + tl.load(b)
    gate = 1 / (1 + tl.exp(-score))
    tl.store(gates + (k % gate_slots).to(tl.int64) * n + row, gate, live)
    tl.store(out + at, so_far + gate[:, None] * hop, inside)


@triton.jit(do_not_specialize=['k', 'slots', 'n', 'steps'])
def slope(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor, steps: tensor,
    grad: tensor, gates: tensor, slopes: tensor, sums: tensor,
    C: constexpr, W: constexpr, R: constexpr,
) -> None:  # fmt: skip
    """slope = (grad . hop) gate (1 - gate), for `steps` hops from k on.

    This program's row of `sums` gains its share of the gradients of s and of b.
    """
    program = tl.program_id(0).to(tl.int64)
    row, c = program * R + tl.arange(0, R), tl.arange(0, W)
    at, inside = _cells(row, row < n, C, W)
    grad_out, stop = tl.load(grad + at, inside, 0), k + steps
    grad_s, grad_b = tl.zeros((R, W), grad_out.dtype), tl.zeros((R,), grad_out.dtype)
    sums, later = sums + program * (C + 1), k > 0
    while k < stop:
        hop = tl.load(_state(k, x, ring, slots, n, C) + at, inside, 0)
        gate = tl.load(gates + k.to(tl.int64) * n + row, row < n, 0)
        a = tl.sum(grad_out * hop, 1) * gate * (1 - gate)
        tl.store(slopes + k.to(tl.int64) * n + row, a, row < n)
        grad_s += a[:, None] * hop
        grad_b += a
        k += 1
    new_s = tl.load(sums + c, (c < C) & later, 0) + tl.sum(grad_s, 0)
    new_b = tl.load(sums + C, later, 0) + tl.sum(grad_b, 0)
    tl.debug_barrier()  # several warps read what one of them is about to write
    tl.store(sums + c, new_s, c < C)
    tl.store(sums + C, new_b)


@triton.jit(do_not_specialize=['k', 'slots', 'n', 'K'])
def horner(
    k: tensor, x: tensor, ring: tensor, slots: tensor, n: tensor,
    table: tensor, col: tensor, value: tensor, hubs: tensor,
    s: tensor, gates: tensor, slopes: tensor, K: tensor, out: tensor,
    C: constexpr, W: constexpr, R: constexpr, E: constexpr, HUBS: constexpr,
) -> None:  # fmt: skip
    """state[k] = A state[k - 1] + gate x + slope s, where x is the output's gradient.

    Step 1 serves hop K and has no product; step K + 1 serves hop 0 and fills `out`.
    """
    task, row, live = _tasks(table, n, R)
    at, inside = _cells(row, live, C, W)
    c, node = tl.arange(0, W)[None, :], (K + 1 - k).to(tl.int64) * n + row
    total = tl.load(gates + node, live, 0)[:, None] * tl.load(x + at, inside, 0)
    total += tl.load(slopes + node, live, 0)[:, None] * tl.load(s + c, c < C, 0)
    if k > 1:
        previous = _state(k - 1, x, ring, slots, n, C)
        total += _gather(task, live, n, col, value, previous, hubs, C, W, R, E, HUBS)
    if k <= K:
        out = _state(k, x, ring, slots, n, C)
    tl.store(out + at, total, inside)
