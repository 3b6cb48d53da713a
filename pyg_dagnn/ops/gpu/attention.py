"""The steps of attention in Triton. `ops.portable` defines the results.

A program owns one head of one row, held as W >= C lanes, and reads E of its entries at
a time. Nothing is atomic, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from pyg_dagnn.graph.csr import CSR

TILE = 1024  # numbers that a program loads at once
MAX_ENTRIES = 32  # most rows are shorter
WARPS = 2


def edge_dots(entries: CSR, targets: Tensor, sources: Tensor) -> Tensor:
    out = sources.new_empty(len(entries.col), sources.size(1))
    tensors = (targets, sources, None, None, out)
    return _launch(scores, entries, tensors, *sources.shape[1:])


def additive_scores(
    entries: CSR, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    out = sources.new_empty(len(entries.col), sources.size(1))
    tensors = (targets, sources, att, att.new_full((1,), slope), out)
    return _launch(scores, entries, tensors, *sources.shape[1:])


def weighted_sum(entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
    out = x.new_empty(entries.shape[0], *x.shape[1:])
    tensors = (entries.value, weight, None, x, None, out)
    return _launch(sums, entries, tensors, *x.shape[1:])


def slope_sums(
    entries: CSR, weight: Tensor, own: Tensor, other: Tensor, slope: float
) -> Tensor:
    out = own.new_empty(own.shape)
    tensors = (entries.value, weight, own, other, own.new_full((1,), slope), out)
    return _launch(sums, entries, tensors, *own.shape[1:])


def edge_softmax(entries: CSR, scores: Tensor) -> Tensor:
    tensors = (scores, scores.new_empty(scores.shape))
    return _launch(softmax, entries, tensors, scores.size(1), 1)


def edge_softmax_backward(entries: CSR, weight: Tensor, grad: Tensor) -> Tensor:
    tensors = (weight, grad, weight.new_empty(weight.shape))
    return _launch(softmax_backward, entries, tensors, weight.size(1), 1)


def _launch(
    kernel: triton.JITFunction,
    entries: CSR,
    tensors: tuple[Tensor | None, ...],
    heads: int,
    channels: int,
) -> Tensor:
    """Fill the last of the tensors."""
    out = tensors[-1]
    assert out is not None
    if out.numel() == 0 or len(entries.col) == 0:
        return out.zero_()
    width = triton.next_power_of_2(channels)
    sizes = (heads, channels, width, max(min(TILE // width, MAX_ENTRIES), 1))
    arrays = [None if x is None else x.contiguous() for x in tensors]
    with torch.cuda.device_of(out):
        run(
            kernel,
            entries.shape[0] * heads,
            entries.rowptr,
            entries.col,
            *arrays,
            *sizes,
        )
    return out


def run(kernel: triton.JITFunction, programs: int, *args: Tensor | int | None) -> None:
    kernel[(programs,)](*args, num_warps=WARPS)


@triton.jit
def _task(rowptr: tensor, H: constexpr) -> tensor:
    """This program's row of a node array, its head, and its first and last entry."""
    task = tl.program_id(0).to(tl.int64)
    return task, task % H, tl.load(rowptr + task // H), tl.load(rowptr + task // H + 1)


@triton.jit
def _neighbours(
    x: tensor, col: tensor, e: tensor, used: tensor, h: tensor,
    H: constexpr, C: constexpr, W: constexpr,
) -> tensor:  # fmt: skip
    """One head of the sources of some entries, with zeros beyond them."""
    c, j = tl.arange(0, W)[None, :], tl.load(col + e, used, 0).to(tl.int64)
    return tl.load(x + (j[:, None] * H + h) * C + c, used[:, None] & (c < C), 0)


@triton.jit
def scores(
    rowptr: tensor, col: tensor, targets: tensor, sources: tensor,
    att: tensor, slope: tensor, out: tensor,
    H: constexpr, C: constexpr, W: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """targets_i . sources_j, or given att, att . leaky_relu(targets_i + sources_j)."""
    task, h, start, stop = _task(rowptr, H)
    c = tl.arange(0, W)[None, :]
    own = tl.load(targets + task * C + c, c < C, 0)
    while start < stop:
        e = start + tl.arange(0, E)
        other = _neighbours(sources, col, e, e < stop, h, H, C, W)
        if att is None:
            terms = own * other
        else:
            z = own + other
            terms = tl.load(att + h * C + c, c < C, 0) * tl.where(
                z > 0, z, z * tl.load(slope)
            )
        tl.store(out + e * H + h, tl.sum(terms, 1), e < stop)
        start += E


@triton.jit
def sums(
    rowptr: tensor, col: tensor, place: tensor, weight: tensor,
    own: tensor, x: tensor, slope: tensor, out: tensor,
    H: constexpr, C: constexpr, W: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """The sum of weight_e x_j, or given own, of weight_e leaky_relu'(own_i + x_j)."""
    task, h, start, stop = _task(rowptr, H)
    c = tl.arange(0, W)
    terms = tl.zeros((E, W), out.dtype.element_ty)
    while start < stop:
        e = start + tl.arange(0, E)
        at = tl.load(place + e, e < stop, 0).to(tl.int64)
        w = tl.load(weight + at * H + h, e < stop, 0)[:, None]
        other = _neighbours(x, col, e, e < stop, h, H, C, W)
        if own is None:
            terms += w * other
        else:
            z = tl.load(own + task * C + c, c < C, 0)[None, :] + other
            terms += tl.where(z > 0, w, w * tl.load(slope))
        start += E
    tl.store(out + task * C + c, tl.sum(terms, 0), c < C)


@triton.jit
def softmax(
    rowptr: tensor, col: tensor, score: tensor, out: tensor,
    H: constexpr, C: constexpr, W: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """Three sweeps: for the greatest score, for the sum, and for the weights."""
    _, h, start, stop = _task(rowptr, H)
    tops, at = tl.full((E,), -float('inf'), out.dtype.element_ty), start
    while at < stop:
        e = at + tl.arange(0, E)
        tops = tl.maximum(tops, tl.load(score + e * H + h, e < stop, -float('inf')))
        at += E
    top, parts, at = tl.max(tops, 0), tl.zeros((E,), out.dtype.element_ty), start
    while at < stop:
        e = at + tl.arange(0, E)
        parts += tl.exp(tl.load(score + e * H + h, e < stop, -float('inf')) - top)
        at += E
    whole = tl.sum(parts, 0)
    while start < stop:
        e = start + tl.arange(0, E)
        weight = tl.exp(tl.load(score + e * H + h, e < stop, top) - top) / whole
        tl.store(out + e * H + h, weight, e < stop)
        start += E


@triton.jit
def softmax_backward(
    rowptr: tensor, col: tensor, weight: tensor, grad: tensor, out: tensor,
    H: constexpr, C: constexpr, W: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """weight (grad - the row's weighted mean of grad)"""
    _, h, start, stop = _task(rowptr, H)
    parts, at = tl.zeros((E,), out.dtype.element_ty), start
    while at < stop:
        e = at + tl.arange(0, E)
        w = tl.load(weight + e * H + h, e < stop, 0)
        parts += w * tl.load(grad + e * H + h, e < stop, 0)
        at += E
    mean = tl.sum(parts, 0)
    while start < stop:
        e = start + tl.arange(0, E)
        w = tl.load(weight + e * H + h, e < stop, 0)
        g = tl.load(grad + e * H + h, e < stop, 0)
        tl.store(out + e * H + h, w * (g - mean), e < stop)
        start += E
