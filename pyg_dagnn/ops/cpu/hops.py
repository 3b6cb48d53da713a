"""Buffers and sweeps around the hop kernels. `ops.portable` defines the results.

Given the `reach` of a `graph.near.Near`, a sweep yields only the wanted rows, which
come first, and each of its hops stops where those rows no longer depend on it.
"""

import functools
from collections.abc import Callable

import numpy as np
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, empty, tensor, view
from pyg_dagnn.jit.compiler import Array, for_one_signature
from pyg_dagnn.jit.simd import Lanes, ragged, tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import hop_kernels as kernels
from pyg_dagnn.ops.cpu.padding import resized
from pyg_dagnn.ops.cpu.schedule import schedule

Reach = Array | None
MIN_ROW_WORK = 20  # in one hop, a narrower row takes as long: finding it is the work
MIN_SLAB_CHANNELS = 256
MAX_SLAB_BYTES = 8 << 20  # a series holds three, and a larger one leaves the L3 cache


class _Sweep:
    """What stays the same from hop to hop: the matrix, the width, the threads.

    Padding rows to whole tiles takes two copies. Only gated hops repay that.
    """

    def __init__(
        self, matrix: CSR, x: Tensor, K: int = 0, reach: Reach = None, pad: bool = False
    ) -> None:
        self.A = A = matrix.derive(schedule)
        self.channels, self.dtype, self.whole = x.size(1), A.value.dtype, reach is None
        self.width, self.lanes = tiling(self.channels, x.element_size())
        self.threads = thread_count((A.col.size + A.order.size) * self.width)
        if not pad and self.width != self.channels:
            self.width, self.lanes = self.channels, ragged(self.lanes)
        self.hubs = np.empty((A.segment_row.size, self.width), self.dtype)
        self.wanted = self.gated = A.order.size
        if reach is None:
            self.blocks = _everywhere(A.blocks, K)  # within each number of steps
        else:
            self.wanted, self.blocks = int(reach[0]), -(-reach // A.block_rows)
            self.gated = min(int(self.blocks[0]) * A.block_rows, A.order.size)

    def multiply(self, x: Array, out: Array) -> Array:
        kernels.product(self.threads, self.A, x, self.hubs, out, self.lanes)
        return out

    def rows(self, *count: int, size: int | None = None) -> Array:
        out = array(*count, size or self.A.order.size, self.width, dtype=self.dtype)
        if not self.whole:  # a hop may read rows that the one before it skipped
            out.fill(0)
        return out

    def padded(self, x: Tensor, size: int = 0) -> Array:
        """With zeros up to the full width, and up to `size` rows."""
        numbers = view(x).reshape(-1, self.channels)
        if len(numbers) >= size:
            return resized(numbers, self.width, self.threads, self.lanes)
        out = self.rows(size=size)
        out[: len(numbers), : self.channels] = numbers
        return out

    def trimmed(self, x: Array) -> Tensor:
        return tensor(resized(x, self.channels, self.threads, self.lanes))


@functools.lru_cache
def _everywhere(blocks: int, K: int) -> Array:
    return np.full(K + 1, blocks)


def product(matrix: CSR, x: Tensor) -> Tensor:
    """On a small graph each line of Python shows, so what repeats is done once."""
    A, numbers = matrix.derive(schedule), view(x)
    rows, channels, dtype = matrix.shape[0], numbers.shape[1], numbers.dtype
    out, hubs = (
        empty(rows, channels, dtype=x.dtype),
        np.empty((A.segment_row.size, channels), dtype),
    )
    width, lanes, run = _product_for(channels, dtype, A.value.dtype)
    threads = thread_count((A.col.size + rows) * max(width, MIN_ROW_WORK))
    run(threads, A, numbers, hubs, view(out), lanes)
    return out


@functools.cache
def _product_for(
    channels: int, *dtypes: np.dtype
) -> tuple[int, Lanes, Callable[..., None]]:
    width, lanes = tiling(channels, dtypes[0].itemsize)
    return (
        width,
        lanes if width == channels else ragged(lanes),
        for_one_signature(kernels.product),
    )


def series(matrix: CSR, x: Tensor, c: Tensor, reach: Reach = None) -> Tensor:
    if reach is None and len(c) > 2 and (slab := _slab(x)):
        whole = empty(*x.shape, dtype=x.dtype)
        for part, target in zip(x.detach().split(slab, 1), whole.split(slab, 1)):
            target.copy_(series(matrix, part, c))
        return whole
    sweep = _Sweep(matrix, x, len(c) - 1, reach)
    out = sweep.rows()
    args = (view(x), sweep.hubs, view(c), out, sweep.rows(), sweep.lanes)
    kernels.series(sweep.threads, sweep.A, sweep.blocks, *args)
    return tensor(out if sweep.whole else out[: sweep.wanted])


def _slab(x: Tensor) -> int:
    """How many of many channels go through all K hops together, to stay in cache."""
    column = len(x) * x.element_size()
    if x.size(1) < MIN_SLAB_CHANNELS or 32 * column > MAX_SLAB_BYTES:
        return 0
    return 64 if 64 * column <= MAX_SLAB_BYTES // 8 else 32


def series_backward(
    transpose: CSR, x: Tensor, c: Tensor, grad: Tensor, reach: Reach = None
) -> tuple[Tensor, Tensor]:
    sweep = _Sweep(transpose, x, len(c) - 1, reach)
    grad_x, grad_c = sweep.rows(), np.empty(len(c), sweep.dtype)
    inputs = (sweep.padded(grad, len(x)), sweep.hubs, view(c), view(x))
    buffers = (sweep.rows(2), np.zeros(sweep.A.blocks), grad_x, grad_c)
    kernels.walk(sweep.threads, sweep.A, sweep.blocks, *inputs, *buffers, sweep.lanes)
    return tensor(grad_x), tensor(grad_c)


def gated_forward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hop_slots: int,
    gate_slots: int,
) -> tuple[Tensor, Tensor, Tensor]:
    sweep = _Sweep(matrix, x, K, pad=True)
    hops = sweep.rows(hop_slots)
    out, gates = _blend(sweep, x, s, b, hops, hops[:0], gate_slots)
    return out, tensor(hops), gates


def gated_rows_forward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    reach: Array,
    kept: int,
    gate_slots: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the wanted rows of the first `kept` hops, from hop 0 on."""
    sweep = _Sweep(matrix, x, len(reach) - 1, reach, pad=True)
    hops = array(kept, sweep.gated, sweep.width, dtype=sweep.dtype)
    out, gates = _blend(sweep, x, s, b, sweep.rows(2), hops, gate_slots)
    return out, tensor(hops), gates


def _blend(
    sweep: _Sweep, x: Tensor, s: Tensor, b: Tensor, ring: Array, kept: Array, slots: int
) -> tuple[Tensor, Tensor]:
    out = array(sweep.gated, sweep.width, dtype=sweep.dtype)
    gates = array(slots, sweep.gated, dtype=sweep.dtype)
    args = (sweep.padded(s), b.item(), ring, kept, gates, out, sweep.lanes)
    kernels.blend(
        sweep.threads, sweep.A, sweep.blocks, sweep.padded(x), sweep.hubs, *args
    )
    return sweep.trimmed(out[: sweep.wanted]), tensor(gates)


def gated_backward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    hops: Tensor | None,
    gates: Tensor,
    grad: Tensor,
    reach: Reach = None,
) -> tuple[Tensor, Tensor, Tensor]:
    g, K = view(gates), len(gates) - 1
    sweep, slopes = _Sweep(matrix, x, K, reach, pad=True), np.empty_like(g)
    G = [sweep.rows(), sweep.rows()]
    grad_s = np.zeros((sweep.blocks[0], sweep.width), g.dtype)  # a row for each task
    weight, grad_out = sweep.padded(s), sweep.padded(grad, sweep.gated)
    hop = sweep.padded(x if hops is None else x[: sweep.gated])

    def find_slopes(H: Array, k: int) -> None:
        args = (H, grad_out, g[k:], slopes[k:], grad_s, sweep.lanes)
        kernels.slope(sweep.threads, len(grad_s), sweep.A, *args)

    find_slopes(hop[None], 0)
    if hops is not None:
        find_slopes(view(hops), 1)
    else:
        for k in range(1, K + 1):
            hop = sweep.multiply(hop, G[k % 2])
            find_slopes(hop[None], k)
        for buffer in () if sweep.whole else G:
            buffer.fill(0)

    back = _Sweep(matrix.t(), x, pad=True)  # of the same size, so with the same blocks
    args = (back.hubs, weight, grad_out, g, slopes, back.lanes)
    kernels.horner(back.threads, back.A, sweep.blocks, *G, *args)
    total = grad_s[:, : sweep.channels].sum(0, dtype=np.float64).astype(g.dtype)
    return sweep.trimmed(G[0]), tensor(total), tensor(np.asarray(slopes.sum()))
