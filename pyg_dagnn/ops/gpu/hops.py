"""Buffers and launches for the Triton kernels. `ops.portable` defines the results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.ops.gpu import kernels
from pyg_dagnn.ops.gpu.schedule import schedule

MAX_CHANNELS = 1024  # a gate needs a whole row in one program's registers
TILE = 2048  # numbers that a program loads at once
ENTRIES = 4
NARROW_ENTRIES = 16
WARPS = 4


class _Launch:
    """A kernel with every argument bound but the step."""

    def __init__(self, kernel: Any, programs: int, *args: Any) -> None:
        self.kernel, self.grid, self.args = kernel, (programs, 1, 1), args
        self.again: Any = None

    def __call__(self, k: int) -> None:
        if self.again is not None:
            return self.again(k, *self.args)
        compiled = self.kernel[self.grid](k, *self.args, num_warps=WARPS)
        if compiled is not None:  # the interpreter compiles nothing
            # Looking the kernel up again would take longer than a small hop runs.
            self.again = compiled[self.grid]
            self.args = tuple(
                arg.data_ptr() if isinstance(arg, Tensor) else arg for arg in self.args
            )


def _lanes(channels: int) -> int:
    return 1 << (channels - 1).bit_length()


class _Sweep:
    """Steps that multiply the previous state, x or one in the ring, by a matrix."""

    def __init__(self, matrix: CSR, x: Tensor, ring: Tensor, slots: int) -> None:
        self.table, segments = matrix.structure.derive(schedule)
        rows, channels, count = matrix.shape[0], x.size(1), segments.size(1)
        width = _lanes(channels)
        self.states = (x, ring, max(slots, 1), rows)
        self.entries = (matrix.col, matrix.value, x.new_empty(count, channels))
        step = min(NARROW_ENTRIES if width <= 16 else ENTRIES, TILE // width)
        block = max(TILE // (width * step), 1)
        self.programs = -(-rows // block)
        self.sizes = (channels, width, block, step, count > 0)
        self.segments = None
        if count:
            step = min(TILE // width, 64)
            args = (
                *self.states,
                segments,
                *self.entries,
                count,
                channels,
                width,
                1,
                step,
            )
            self.segments = _Launch(kernels.segments, count, *args)

    def bind(self, kernel: Any, *args: Any) -> _Launch:
        args = (*self.states, self.table, *self.entries, *args, *self.sizes)
        return _Launch(kernel, self.programs, *args)

    def run(self, launch: _Launch, steps: Iterable[int]) -> None:
        for k in steps:
            if self.segments:
                self.segments(k)
            launch(k)


def product(matrix: CSR, x: Tensor) -> Tensor:
    out = x.new_empty(matrix.shape[0], x.size(1))
    if out.numel() == 0:
        return out
    with torch.cuda.device_of(x):
        sweep = _Sweep(matrix, x.contiguous(), out, 1)
        sweep.run(sweep.bind(kernels.product), [1])
    return out


def series(matrix: CSR, x: Tensor, c: Tensor) -> Tensor:
    out, ring, K = x.new_empty(x.shape), x.new_empty(2, *x.shape), len(c) - 1
    c = c.contiguous()  # a launch keeps only the address
    with torch.cuda.device_of(x):
        sweep = _Sweep(matrix, x.contiguous(), ring, 2)
        step = sweep.bind(kernels.series, c, K, out)
        step(1)
        sweep.run(step, range(2, K + 2))
    return out


def series_backward(
    transpose: CSR, x: Tensor, c: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    x, c = x.contiguous(), c.contiguous()
    grad_x, ring = torch.empty_like(x), x.new_empty(2, *x.shape)
    with torch.cuda.device_of(x):
        sweep = _Sweep(transpose, grad.contiguous(), ring, 2)
        dots = x.new_empty(len(c), sweep.programs)
        walk = sweep.bind(kernels.walk, c, x, dots, grad_x)
        walk(0)
        sweep.run(walk, range(1, len(c)))
    return grad_x, dots.sum(1)


def gated_forward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hop_slots: int,
    gate_slots: int,
) -> tuple[Tensor, Tensor, Tensor]:
    out, hops = x.new_empty(x.shape), x.new_empty(hop_slots, *x.shape)
    gates, s = x.new_empty(gate_slots, x.size(0)), s.contiguous()
    with torch.cuda.device_of(x):
        sweep = _Sweep(matrix, x.contiguous(), hops, hop_slots)
        blend = sweep.bind(kernels.blend, s, b, gates, gate_slots, out)
        blend(0)
        sweep.run(blend, range(1, K + 1))
    return out, hops, gates


def gated_backward(
    matrix: CSR, x: Tensor, s: Tensor, hops: Tensor | None, gates: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    (rows, channels), K = x.shape, gates.size(0) - 1
    x, s, grad = x.contiguous(), s.contiguous(), grad.contiguous()
    grad_x, ring = torch.empty_like(x), x.new_empty(2, rows, channels)
    block = min(TILE // _lanes(channels), 128)
    slopes, sums = torch.empty_like(gates), x.new_empty(-(-rows // block), channels + 1)
    args = (grad, gates, slopes, sums, channels, _lanes(channels), block)
    with torch.cuda.device_of(x):
        if hops is not None:
            _Launch(kernels.slope, len(sums), x, hops, max(K, 1), rows, K + 1, *args)(0)
        else:
            sweep = _Sweep(matrix, x, ring, 2)
            hop = sweep.bind(kernels.product)
            slope = _Launch(kernels.slope, len(sums), *sweep.states, 1, *args)
            slope(0)
            for k in range(1, K + 1):
                sweep.run(hop, [k])
                slope(k)
        back = _Sweep(matrix.t(), grad, ring, 2)
        horner = back.bind(kernels.horner, s, gates, slopes, K, grad_x)
        horner(1)
        back.run(horner, range(2, K + 2))
    total = sums.sum(0)
    return grad_x, total[:-1], total[-1]
