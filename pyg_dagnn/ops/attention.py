"""Attention over a graph's edges, in memory for one number an edge and head.

    out_i = sum over j of dropout(softmax_j(score_ij)) v_j

Node tensors are [N, H, C]. Edge tensors are [E, H], in the order of `Pattern.entries`.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn.functional import leaky_relu

from pyg_dagnn.graph import CSR, Pattern
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops import portable
from pyg_dagnn.ops.backend import backend_for, traced_gradients


def attention(
    pattern: Pattern, scores: Tensor, values: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The operator above. A node with no edges gets zeros.

    `mask` has dropout's factors, in the order of the pattern's edges.
    """
    weight = edge_softmax(pattern, scores)
    weight = weight if mask is None else weight * pattern.sorted(mask)
    return weighted_sum(pattern, weight, values)


def dot_scores(pattern: Pattern, targets: Tensor, sources: Tensor) -> Tensor:
    """targets_i . sources_j, as in TransformerConv."""
    return _Dots.apply(pattern.entries, *_nodes(pattern, targets, sources))


def sum_scores(
    pattern: Pattern,
    targets: Tensor,
    sources: Tensor,
    slope: float,
    edges: Tensor | None = None,
) -> Tensor:
    """leaky_relu(targets_i + sources_j + edges_ij), as in GATConv.

    These have one number a head, and `edges` is in the order of the pattern's edges.
    """
    # b_i + a_j = (b_i, 1) . (1, a_j)
    left = torch.stack([targets, torch.ones_like(targets)], -1)
    right = torch.stack([torch.ones_like(sources), sources], -1)
    scores = dot_scores(pattern, left, right)
    if edges is not None:
        scores = scores + pattern.sorted(edges)
    return leaky_relu(scores, slope)


def additive_scores(
    pattern: Pattern, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    """att . leaky_relu(targets_i + sources_j), as in GATv2Conv. att: [H, C]"""
    if att.shape != sources.shape[1:]:
        raise ValueError(
            f'att must be {list(sources.shape[1:])}, got {list(att.shape)}.'
        )
    targets, sources = _nodes(pattern, targets, sources)
    targets, sources, att = _alike(pattern, targets, sources, att)
    return _Additive.apply(pattern.entries, slope, targets, sources, att)


def edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    """Over the edges into each target."""
    _check_edges(pattern, scores)
    return _Softmax.apply(pattern.entries, *_alike(pattern, scores))


def weighted_sum(pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
    """The sum over j of weight_ij x_j for each head, in float32 at least."""
    _check_edges(pattern, weight)
    if x.dim() != 3 or x.shape[:2] != (pattern.shape[1], weight.size(1)):
        want = f'[{pattern.shape[1]}, {weight.size(1)}, C]'
        raise ValueError(f'The values must be {want}, got {list(x.shape)}.')
    return _Sum.apply(pattern.entries, *_alike(pattern, weight, x))


def _check_edges(pattern: Pattern, x: Tensor) -> None:
    if x.dim() != 2 or len(x) != len(pattern.source):
        raise ValueError(
            f'There are {len(pattern.source)} edges, but their numbers are '
            f'{list(x.shape)}. They must be [edges, heads].'
        )


def _nodes(pattern: Pattern, targets: Tensor, sources: Tensor) -> list[Tensor]:
    same = targets.dim() == 3 and targets.shape[1:] == sources.shape[1:]
    if not same or (len(targets), len(sources)) != pattern.shape:
        rows, columns = pattern.shape
        raise ValueError(
            f'Targets and sources must be [{rows}, H, C] and [{columns}, H, C], got '
            f'{list(targets.shape)} and {list(sources.shape)}.'
        )
    return _alike(pattern, targets, sources)


def _alike(pattern: Pattern, *tensors: Tensor) -> list[Tensor]:
    """In the one type that the kernels get."""
    device = pattern.source.device
    if any(x.device != device or not x.is_floating_point() for x in tensors):
        raise ValueError(f'Attention needs floating-point tensors on {device}.')
    double = any(x.dtype == torch.float64 for x in tensors)
    return [x.to(torch.float64 if double else torch.float32) for x in tensors]


class _Context(FunctionCtx):
    entries: CSR
    slope: float
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]


Gradients = tuple[Tensor | None, ...]


def _traced(formula: Callable[..., Tensor], ctx: _Context, grad: Tensor) -> Gradients:
    return traced_gradients(partial(formula, ctx.entries), ctx.saved_tensors, grad)


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, entries: CSR, targets: Tensor, sources: Tensor
    ) -> Tensor:
        ctx.entries = entries
        ctx.save_for_backward(targets, sources)
        return backend_for(sources).edge_dots(entries, targets, sources)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> Gradients:
        if is_traced(grad):
            return None, *_traced(portable.edge_dots, ctx, grad)
        targets, sources = ctx.saved_tensors
        total = backend_for(sources).weighted_sum
        return (
            None,
            total(ctx.entries, grad, sources),
            total(ctx.entries.t(), grad, targets),
        )


class _Additive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, entries: CSR, slope: float, *inputs: Tensor) -> Tensor:
        ctx.entries, ctx.slope = entries, slope
        ctx.save_for_backward(*inputs)
        return backend_for(inputs[1]).additive_scores(entries, *inputs, slope)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> Gradients:
        if is_traced(grad):
            formula = partial(portable.additive_scores, slope=ctx.slope)
            return None, None, *_traced(formula, ctx, grad)
        targets, sources, att = ctx.saved_tensors
        sums = backend_for(sources).slope_sums
        left = sums(ctx.entries, grad, targets, sources, ctx.slope)
        right = sums(ctx.entries.t(), grad, sources, targets, ctx.slope)
        # leaky_relu(z) is its slope times z, so att needs no sweep of its own.
        grad_att = (left * targets).sum(0) + (right * sources).sum(0)
        return None, None, left.mul_(att), right.mul_(att), grad_att


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, entries: CSR, scores: Tensor) -> Tensor:
        weight = backend_for(scores).edge_softmax(entries, scores)
        ctx.entries = entries
        ctx.save_for_backward(weight)
        return weight

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> Gradients:
        (weight,) = ctx.saved_tensors
        backend = portable if is_traced(grad) else backend_for(weight)
        return None, backend.edge_softmax_backward(ctx.entries, weight, grad)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
        ctx.entries = entries
        ctx.save_for_backward(weight, x)
        return backend_for(x).weighted_sum(entries, weight, x)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> Gradients:
        if is_traced(grad):
            return None, *_traced(portable.weighted_sum, ctx, grad)
        weight, x = ctx.saved_tensors
        backend, grad = backend_for(x), grad.contiguous()
        grad_weight = grad_x = None
        if ctx.needs_input_grad[1]:
            grad_weight = backend.edge_dots(ctx.entries, grad, x)
        if ctx.needs_input_grad[2]:
            grad_x = backend.weighted_sum(ctx.entries.t(), weight, grad)
        return None, grad_weight, grad_x
