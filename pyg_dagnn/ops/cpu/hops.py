"""Buffers and sweeps around the hop kernels. `ops.portable` defines the results."""

import numpy as np
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, tensor, view
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import hop_kernels as kernels
from pyg_dagnn.ops.cpu.schedule import schedule


class _Sweep:
    """What stays the same from hop to hop: the matrix, the padding, the threads."""

    def __init__(self, matrix: CSR, x: Tensor) -> None:
        self.A = A = matrix.derive(schedule)
        self.channels, self.dtype = x.size(1), A.value.dtype
        self.width, self.lanes = tiling(self.channels, x.element_size())
        self.threads = thread_count((A.col.size + A.order.size) * self.width)
        self.hubs = np.empty((A.segment_row.size, self.width), self.dtype)

    def multiply(self, x: Array, out: Array) -> Array:
        kernels.product(self.threads, self.A, x, self.hubs, out, self.lanes)
        return out

    def rows(self, *count: int) -> Array:
        return array(*count, self.A.order.size, self.width, dtype=self.dtype)

    def padded(self, x: Tensor) -> Array:
        return self._resized(view(x).reshape(-1, self.channels), self.width)

    def trimmed(self, x: Array) -> Tensor:
        return tensor(self._resized(x, self.channels))

    def _resized(self, x: Array, width: int) -> Array:
        if x.shape[1] == width:
            return x
        out = array(len(x), width, dtype=self.dtype)
        kernels.copy_rows(x, out)
        return out


def product(matrix: CSR, x: Tensor) -> Tensor:
    sweep = _Sweep(matrix, x)
    return sweep.trimmed(sweep.multiply(sweep.padded(x), sweep.rows()))


def series(matrix: CSR, x: Tensor, c: Tensor) -> Tensor:
    sweep = _Sweep(matrix, x)
    out = sweep.rows()
    args = (sweep.padded(x), sweep.hubs, view(c), out, sweep.rows(), sweep.lanes)
    kernels.series(sweep.threads, sweep.A, *args)
    return sweep.trimmed(out)


def series_backward(
    transpose: CSR, x: Tensor, c: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    sweep = _Sweep(transpose, x)
    grad_x, grad_c = sweep.rows(), np.empty(len(c), sweep.dtype)
    inputs = (sweep.padded(grad), sweep.hubs, view(c), sweep.padded(x))
    buffers = (sweep.rows(2), np.empty(sweep.A.blocks), grad_x, grad_c)
    kernels.walk(sweep.threads, sweep.A, *inputs, *buffers, sweep.lanes)
    return sweep.trimmed(grad_x), tensor(grad_c)


def gated_forward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hop_slots: int,
    gate_slots: int,
) -> tuple[Tensor, Tensor, Tensor]:
    sweep = _Sweep(matrix, x)
    out, hops = sweep.rows(), sweep.rows(hop_slots)
    gates = array(gate_slots, len(out), dtype=out.dtype)
    args = (K, sweep.padded(s), b.item(), hops, gates, out, sweep.lanes)
    kernels.blend(sweep.threads, sweep.A, sweep.padded(x), sweep.hubs, *args)
    return sweep.trimmed(out), tensor(hops), tensor(gates)


def gated_backward(
    matrix: CSR, x: Tensor, s: Tensor, hops: Tensor | None, gates: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    sweep, g = _Sweep(matrix, x), view(gates)
    K, slopes, G = len(g) - 1, np.empty_like(g), [sweep.rows(), sweep.rows()]
    grad_s = np.zeros((sweep.A.blocks, sweep.width), g.dtype)  # a row for each task
    hop, weight, grad_out = sweep.padded(x), sweep.padded(s), sweep.padded(grad)

    def find_slopes(H: Array, k: int) -> None:
        args = (H, grad_out, g[k:], slopes[k:], grad_s, sweep.lanes)
        kernels.slope(sweep.threads, sweep.A, *args)

    find_slopes(hop[None], 0)
    if hops is not None:
        find_slopes(view(hops), 1)
    else:
        for k in range(1, K + 1):
            hop = sweep.multiply(hop, G[k % 2])
            find_slopes(hop[None], k)

    back = _Sweep(matrix.t(), x)
    args = (back.hubs, weight, grad_out, g, slopes, back.lanes)
    kernels.horner(back.threads, back.A, *G, *args)
    total = grad_s[:, : sweep.channels].sum(0, dtype=np.float64).astype(g.dtype)
    return sweep.trimmed(G[0]), tensor(total), tensor(slopes).sum()
