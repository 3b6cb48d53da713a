"""The steps of attention in Triton. `ops.portable` defines the results.

Each step is a sweep over one of the terms below. A term gets its inputs, and where to
read them: at the target i, at the source j, at the edge e, or at the head h alone.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.ops.gpu.sweeps import by_entry, by_row


def edge_dots(entries: CSR, targets: Tensor, sources: Tensor) -> Tensor:
    return by_entry(_dot, entries, _shape(sources), targets, sources)


def additive_scores(
    entries: CSR, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    inputs = (targets, sources, att, att.new_full((1,), slope))
    return by_entry(_additive, entries, _shape(sources), *inputs)


def weighted_sum(entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
    return by_row(_weighted, entries, _shape(x), weight, x)


def slope_sums(
    entries: CSR, weight: Tensor, own: Tensor, other: Tensor, slope: float
) -> Tensor:
    inputs = (weight, own, other, own.new_full((1,), slope))
    return by_row(_sloped, entries, _shape(own), *inputs)


def edge_softmax(entries: CSR, scores: Tensor) -> Tensor:
    shape = (scores.size(1), 1)
    top = by_row(_plain, entries, shape, scores, greatest=True)
    total = by_row(_raised, entries, shape, scores, top)
    return by_entry(_share, entries, shape, scores, top, total)


def edge_softmax_backward(entries: CSR, weight: Tensor, grad: Tensor) -> Tensor:
    shape = (weight.size(1), 1)
    mean = by_row(_plain, entries, shape, weight * grad)
    return by_entry(_centred, entries, shape, weight, grad, mean)


def _shape(x: Tensor) -> tuple[int, int]:
    return x.size(1), x.size(2)


@triton.jit
def _at(x: tensor, cells: tensor) -> tensor:
    return tl.load(x + cells[0], cells[1], 0)


@triton.jit
def _dot(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    targets, sources = inputs
    return _at(targets, i) * _at(sources, j)


@triton.jit
def _additive(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    targets, sources, att, slope = inputs
    z = _at(targets, i) + _at(sources, j)
    return _at(att, h) * tl.where(z > 0, z, z * tl.load(slope))


@triton.jit
def _weighted(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    weight, x = inputs
    return _at(weight, e) * _at(x, j)


@triton.jit
def _sloped(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    weight, own, other, slope = inputs
    w = _at(weight, e)
    return tl.where(_at(own, i) + _at(other, j) > 0, w, w * tl.load(slope))


@triton.jit
def _plain(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    return _at(inputs[0], e)


@triton.jit
def _raised(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    scores, top = inputs
    return tl.exp(_at(scores, e) - _at(top, i))


@triton.jit
def _share(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    scores, top, total = inputs
    return tl.exp(_at(scores, e) - _at(top, i)) / _at(total, i)


@triton.jit
def _centred(inputs: tensor, i: tensor, j: tensor, e: tensor, h: tensor) -> tensor:
    weight, grad, mean = inputs
    return _at(weight, e) * (_at(grad, e) - _at(mean, i))
