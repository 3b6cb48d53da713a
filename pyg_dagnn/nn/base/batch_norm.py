"""A BatchNorm ahead of a linear layer, without the normalised copy of its input."""

from typing import Protocol, TypeGuard, cast

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module

from pyg_dagnn import cost, ops
from pyg_dagnn.plain import LinearLayer, acts_as, is_plain_linear


class WholeNorm(Protocol):
    """A `BatchNorm1d` that has every optional part."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float
    eps: float
    training: bool


def normed_linear(x: Tensor, norm: Module | None, lin: LinearLayer, p: float) -> Tensor:
    """`lin(dropout(norm(x)))`, where `norm` may be None."""
    narrow = is_plain_linear(lin) and cost.pays(cost.FOLDED_NORM, len(lin.weight))
    fits = narrow and ops.is_plain_constant(x) and len(x) > 1
    if fits and _is_plain(norm, x) and norm.training:
        return _learning(x, norm, lin, p)
    return lin(ops.dropout(x if norm is None else norm(x), p))


def is_fixed(norm: Module | None, x: Tensor) -> bool:
    """Whether `norm` is one affine map, whatever its input."""
    return norm is None or (_is_plain(norm, x) and not norm.training)


def folded(norm: Module | None, lin: LinearLayer) -> tuple[Tensor, Tensor]:
    """The weight and the bias of `lin(norm(x))`, for a fixed `norm`."""
    if norm is None:
        return lin.weight, lin.bias
    fixed = cast(WholeNorm, norm)
    a = fixed.weight * (fixed.running_var + fixed.eps).rsqrt()
    return lin.weight * a, lin(fixed.bias - a * fixed.running_mean)


def _learning(x: Tensor, norm: WholeNorm, lin: LinearLayer, p: float) -> Tensor:
    mean, var = torch.batch_norm_update_stats(
        x, norm.running_mean, norm.running_var, norm.momentum
    )
    norm.num_batches_tracked += 1
    a = (var + norm.eps).rsqrt()
    out = ops.affine_linear(x, a, -a * mean, norm.weight, norm.bias, lin.weight, p)
    return out if lin.bias is None else out + lin.bias


def _is_plain(norm: Module | None, x: Tensor) -> TypeGuard[WholeNorm]:
    """Whether it is torch's own, and has every part, of the type and width of x."""
    if not isinstance(norm, BatchNorm1d) or not acts_as(norm, BatchNorm1d):
        return False
    if not norm.track_running_stats or norm.momentum is None:
        return False
    parts = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return all(
        part is not None and (part.dtype, part.shape) == (x.dtype, x.shape[1:])
        for part in parts
    )
