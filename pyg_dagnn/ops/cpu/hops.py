"""Buffers and sweeps around the hop kernels. `ops.portable` defines the results."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu import hop_kernels as kernels
from pyg_dagnn.ops.cpu.schedule import schedule


class _Sweep:
    """What stays the same from hop to hop: the matrix, the padding, the threads."""

    def __init__(self, matrix: CSR, x: Tensor) -> None:
        self.A = A = matrix.derive(schedule)
        self.channels, self.dtype = x.size(1), x.dtype
        self.width, self.lanes = tiling(self.channels, x.element_size())
        self.threads = thread_count((A.col.size + A.order.size) * self.width)
        self.hubs = np.empty((A.segment_row.size, self.width), A.value.dtype)

    def run(self, kernel: Any, x: Array, *args: Any, advance: bool = True) -> None:
        """Run a kernel that begins by multiplying x, unless `advance` is false."""
        if advance and self.hubs.size:
            kernels.segments(self.threads, self.A, x, self.hubs, self.lanes)
        kernel(self.threads, self.A, x, self.hubs, *args, self.lanes)

    def rows(self, *count: int) -> Tensor:
        return empty(*count, self.A.order.size, self.width, dtype=self.dtype)

    def padded(self, x: Tensor) -> Array:
        x = x.detach()
        if self.width != self.channels:
            x = torch.nn.functional.pad(x, (0, self.width - self.channels))
        return x.contiguous().numpy()

    def trimmed(self, x: Tensor) -> Tensor:
        if self.width == self.channels:
            return x
        return x[:, : self.channels].clone(memory_format=torch.contiguous_format)


def product(matrix: CSR, x: Tensor) -> Tensor:
    sweep = _Sweep(matrix, x)
    out = sweep.rows()
    sweep.run(kernels.product, sweep.padded(x), out.numpy())
    return sweep.trimmed(out)


def gated_forward(
    matrix: CSR, x: Tensor, s: Tensor, b: Tensor, K: int, hop_slots: int, gate_slots: int
) -> tuple[Tensor, Tensor, Tensor]:
    sweep = _Sweep(matrix, x)
    out, hops = sweep.rows(), sweep.rows(hop_slots)
    gates = empty(gate_slots, x.size(0), dtype=x.dtype)
    H, g, total = hops.numpy(), gates.numpy(), out.numpy()
    weight, bias = sweep.padded(s[None]), b.item()

    hop = sweep.padded(x)
    for k in range(K + 1):
        previous, hop = hop, H[(k - 1) % hop_slots] if k else hop
        args = (hop, k > 0, weight, bias, g[k % gate_slots], total)
        sweep.run(kernels.blend, previous, *args, advance=k > 0)
    return sweep.trimmed(out), hops, gates


def gated_backward(
    matrix: CSR, x: Tensor, s: Tensor, hops: Tensor | None, gates: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    sweep, K = _Sweep(matrix, x), gates.size(0) - 1
    slopes, buffers = empty(*gates.shape, dtype=x.dtype), [sweep.rows(), sweep.rows()]
    grad_s = x.new_zeros(sweep.A.blocks, sweep.width)  # a row for each task
    g, a, G = gates.numpy(), slopes.numpy(), [buffer.numpy() for buffer in buffers]
    weight, grad_out, hop = sweep.padded(s[None]), sweep.padded(grad), sweep.padded(x)

    def find_slopes(H: Array, k: int) -> None:
        args = (H, grad_out, g[k:], a[k:], grad_s.numpy(), sweep.lanes)
        kernels.slope(sweep.threads, sweep.A, *args)

    find_slopes(hop[None], 0)
    if hops is not None:
        find_slopes(hops.numpy(), 1)
    else:
        for k in range(1, K + 1):
            sweep.run(kernels.product, hop, G[k % 2])
            hop = G[k % 2]
            find_slopes(hop[None], k)

    back = _Sweep(matrix.t(), x)
    for k in range(K, -1, -1):
        args = (G[k % 2], k < K, weight, grad_out, g[k], a[k])
        back.run(kernels.horner, G[1 - k % 2], *args, advance=k < K)
    return sweep.trimmed(buffers[0]), grad_s.sum(0)[: x.size(1)], slopes.sum()
