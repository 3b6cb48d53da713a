"""Dropout, linear layers and masks on real tensors, during a model's call.

A recording may start there: from features that are mostly zeros, wherever they are
kept, or from the edges' own features. A large linear layer gets a backward pass that
skips rows of zeros. A dispatch key shows us just these operators, ahead of autograd. No
other operator pays for it, and no check of torch's sees it.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from pyg_dagnn import cost, internals, modes, ops
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.acceleration.messages.expression import EDGES
from pyg_dagnn.acceleration.messages.record import copy_of, kind_of, of_features
from pyg_dagnn.acceleration.messages.scope import SPARSE, current_scope
from pyg_dagnn.acceleration.messages.stand_in import apply, stand_in_for
from pyg_dagnn.jit.buffers import can_view
from pyg_dagnn.ops import bernoulli, masks, zero_rows
from pyg_dagnn.ops.nonzeros import is_finite, looks_sparse, nonzeros
from pyg_dagnn.plain import is_plain


def dropout(x: Tensor, p: float, train: bool) -> Tensor | None:
    if not (train and 0 < p < 1 and overrides.ACTIVE.get(False) and _is_usual(x)):
        return None
    if not x.is_cpu or x.dtype not in (torch.float32, torch.float64):
        return None
    if looks_sparse(x) and (out := _sparse_dropout(x, p)) is not None:
        return out
    fits = cost.pays(cost.DRAWS, x.numel()) and x.is_contiguous()
    return bernoulli.dropout(x, p) if fits else None


def _sparse_dropout(x: Tensor, p: float) -> Tensor | None:
    scope, is_by_column = current_scope(), x.stride(0) < x.stride(1)
    if scope is None or internals.has_compiled_part(scope.module):
        return None  # a compiler cannot look into a stand-in
    if x.stride(0) == x.stride(1) or 0 in x.stride():
        return None  # its numbers have no one order in memory
    if (matrix := nonzeros(x, p=p)) is None or not matrix.derive(is_finite):
        return None
    if (matrix := bernoulli.sparse_dropout(matrix, p, is_by_column)) is None:
        return None
    return stand_in_for(of_features(scope, modes.now(), matrix, is_by_column))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if (scope := current_scope()) is None or not _is_usual(x) or x.dim() != 2:
        return None
    if len(x) == scope.edges and x.is_floating_point() and _widens(weight):
        edges = copy_of(x, kind_of(x, EDGES), scope.edges)
        return apply(scope, 'linear', (x, weight, bias), edges)
    if not cost.pays(cost.SCAN, x.numel()):
        return None
    is_sparse = looks_sparse(x)
    if not (is_sparse or torch.is_grad_enabled()):
        return None
    if not (is_plain(weight) and weight.dim() == 2 and weight.is_cpu and len(weight)):
        return None
    if bias is not None and not (is_plain(bias) and bias.is_cpu):
        return None
    if bias is not None and (bias.shape, bias.dtype) != (weight.shape[:1], x.dtype):
        return None
    if is_sparse and (matrix := nonzeros(x, weight)) is not None:
        scope.gains[SPARSE] = None
        return ops.sparse_linear(matrix, weight, bias, 0.0)
    return zero_rows.linear(x, weight, bias) if _may_skip_rows(x, weight) else None


def _may_skip_rows(x: Tensor, weight: Tensor) -> bool:
    if not cost.pays(cost.ZERO_ROWS, x.numel() * weight.size(0)):
        return False
    is_wide = x.dtype == weight.dtype and x.dtype in (torch.float32, torch.float64)
    is_learned = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    return is_wide and is_learned and x.is_cpu and x.is_contiguous()


def matmul(x: Tensor, other: Tensor) -> Tensor | None:
    return linear(x, other.t()) if _is_usual(other) and other.dim() == 2 else None


def index(x: Tensor, indices: list[Tensor | None]) -> Tensor | None:
    """Edges by a mask, as PyG drops self-loops, pools a graph or takes a subgraph."""
    mask = indices[-1] if len(indices) == x.dim() and indices else None
    if (
        mask is None
        or mask.dtype != torch.bool
        or not cost.pays(cost.MASK, mask.numel())
    ):
        return None
    if any(other is not None for other in indices[:-1]) or mask.shape != x.shape[-1:]:
        return None
    if x.requires_grad or x.is_complex() or x.element_size() not in masks.AS_INTEGERS:
        return None
    is_usual = all(_is_usual(t) and can_view(t) and not t.is_neg() for t in (x, mask))
    return masks.select(x, mask) if is_usual else None


OPERATORS: dict[str, Callable[..., Tensor | None]] = {
    'dropout': dropout,
    'index.Tensor': index,
    'linear': linear,
    'matmul': matmul,
    'mm': matmul,
}


@functools.cache
def register() -> None:
    internals.register(None, internals.OUR_KEY, torch.library.fallthrough_kernel)
    for name, function in OPERATORS.items():
        internals.register(name, internals.OUR_KEY, _kernel(name, function))


def _kernel(name: str, function: Callable[..., Tensor | None]) -> Callable[..., Tensor]:
    packet, _, overload = name.partition('.')
    operator = getattr(getattr(torch.ops.aten, packet), overload or 'default')

    @torch.compiler.disable
    def kernel(keys: internals.Keys, *args: object) -> Tensor:
        with internals.without_overrides():
            out = function(*args) if modes.may_replace_operators() else None
            return internals.after_our_key(operator, keys, args) if out is None else out

    return kernel


def _is_usual(x: Tensor) -> bool:
    return is_plain(x) and not x.is_nested


def _widens(weight: Tensor) -> bool:
    """Otherwise its result is cheaper to copy than its input."""
    return weight.dim() == 2 and weight.size(0) >= weight.size(1)
