"""torch's dropout on a CPU, bit for bit, with its generator run in our kernel.

Each function returns None, with the generator as it was, where torch has to draw.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn import internals
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.jit.buffers import array, empty, view
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.modes import is_transformed
from pyg_dagnn.ops.cpu import twister
from pyg_dagnn.ops.cpu.twister import LANES, STATE

# How `Generator.get_state` begins.
_HEAD = np.dtype(
    [
        ('seed', 'u8'),
        ('left', 'i4'),
        ('seeded', 'i4'),
        ('next', 'u8'),
        ('x', 'u8', STATE),
    ]
)


def bernoulli_(x: Tensor, p: float, generator: torch.Generator) -> Tensor | None:
    """`x.bernoulli_(p)`, which draws in the order of x's memory."""
    flat = _in_memory_order(x)
    if flat is None or (keep := draws(x.numel(), p, generator)) is None:
        return None
    flat.copy_(keep.view(flat.shape))
    return x


def dropout(x: Tensor, p: float) -> Tensor | None:
    """`F.dropout(x, p)` for a contiguous x of float32 or float64, in a single pass."""
    keep = draws(x.numel(), 1 - p, torch.default_generator)
    return None if keep is None else _scale(x, keep, p)


def sparse_dropout(x: CSR, p: float, is_by_column: bool) -> CSR | None:
    """`F.dropout` of the dense form of a finite x, whose columns are in order."""
    rows, cols = x.shape
    if is_by_column:
        keep = draws(rows * cols, 1 - p, torch.default_generator)
        keep = None if keep is None else keep.view(cols, rows)[x.col, x.row()]
    else:
        keep = draws(rows * cols, 1 - p, torch.default_generator, x.derive(_places))
    if keep is None:
        return None
    old = x.rowptr, x.col, x.value
    rowptr, col, value = (empty(len(part) + 1, dtype=part.dtype) for part in old)
    new = view(rowptr), view(col), view(value)
    twister.select(tuple(map(view, old)), view(keep), _factor(x.value, p), new)
    count = new[0][rows]
    return CSR(rowptr[:-1], col[:count], value[:count], cols)


def draws(
    size: int, p: float, generator: torch.Generator, places: Tensor | None = None
) -> Tensor | None:
    """`size` draws as bytes, or only those at the ascending `places`."""
    return _draws(size, p, generator, places) if agrees_with_torch() else None


@functools.cache
def agrees_with_torch() -> bool:
    """torch has drawn with MKL's generator before, and may do so again."""
    ours, torchs = torch.Generator('cpu'), torch.Generator('cpu')
    size = 3 * STATE + 1
    want = torch.empty(size, dtype=torch.float32, device='cpu')
    kernel = internals.own_kernel('bernoulli_.float', 'CPU')
    kernel(internals.ON_CPU, want, 0.3, generator=torchs)
    got = _draws(size, 0.3, ours, None)
    is_same = got is not None and got.float().equal(want)
    return is_same and ours.get_state().equal(torchs.get_state())


def _draws(
    size: int, p: float, generator: torch.Generator, places: Tensor | None
) -> Tensor | None:
    state = generator.get_state()
    before = view(state).tobytes()
    head = view(state)[: _HEAD.itemsize].view(_HEAD)
    words, room = array(2, twister.WINDOW, dtype=np.int32).view(np.uint32)
    words[:STATE] = head['x'][0]
    count = size if places is None else len(places)
    keep = empty(count + LANES, dtype=torch.uint8)
    used, cut = STATE + 1 - int(head['left'][0]), math.ceil(p * 2**53)
    if places is None:
        used = twister.draw_all(words, used, cut, size, view(keep))
    else:
        used = twister.draw_some(words, used, cut, size, view(keep), view(places), room)
    head['x'], head['left'], head['next'] = words[:STATE], STATE + 1 - used, used
    if view(generator.get_state()).tobytes() != before:
        return None  # another thread has drawn the same words
    generator.set_state(state)
    return keep[:count]


def _in_memory_order(x: Tensor) -> Tensor | None:
    """x with its dimensions so ordered that it is contiguous, if it can be."""
    out = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    return out if out.is_contiguous() else None


def _places(x: CSR) -> Tensor:
    return x.row() * x.shape[1] + x.col


def _factor(x: Tensor, p: float) -> np.floating:
    """As torch rounds it."""
    kind = np.float32 if x.dtype == torch.float32 else np.float64
    return kind(1) / kind(1 - p)


class _Context(FunctionCtx):
    p: float
    saved_tensors: tuple[Tensor, ...]


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, x: Tensor, keep: Tensor, p: float) -> Tensor:
        out = empty(*x.shape, dtype=x.dtype)
        args = view(x).ravel(), view(keep), _factor(x, p), view(out).ravel()
        twister.scale(thread_count(x.numel()), *args)
        ctx.p = p
        ctx.save_for_backward(keep)
        return out

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor, None, None]:
        (keep,) = ctx.saved_tensors
        if (
            is_transformed(grad)
            or type(grad) is not Tensor
            or grad.layout != torch.strided
        ):
            noise = keep.view(grad.shape).to(grad.dtype) / (1 - ctx.p)
            return grad * noise, None, None
        return _Scale.apply(grad, keep, ctx.p), None, None


_scale = internals.direct(_Scale)
