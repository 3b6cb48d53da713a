"""A BatchNorm ahead of a linear layer, without the normalised copy of its input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d

from pyg_dagnn import ops
from pyg_dagnn.nn.routing import acts_as, is_plain_linear

MAX_UNITS = 64  # the kernels are built for a narrow layer


def normed_linear(x: Tensor, norm: Any, lin: Any, p: float) -> Tensor:
    """`lin(dropout(norm(x)))`, where `norm` may be None."""
    narrow = is_plain_linear(lin) and len(lin.weight) <= MAX_UNITS
    learns = _is_plain(norm, x) and norm.training
    if not (narrow and learns and ops.is_plain_constant(x) and len(x) > 1):
        return lin(ops.dropout(x if norm is None else norm(x), p))
    mean, var = torch.batch_norm_update_stats(
        x, norm.running_mean, norm.running_var, norm.momentum
    )
    norm.num_batches_tracked += 1
    a = (var + norm.eps).rsqrt()
    out = ops.affine_linear(x, a, -a * mean, norm.weight, norm.bias, lin.weight, p)
    return out if lin.bias is None else out + lin.bias


def is_fixed(norm: Any, x: Tensor) -> bool:
    """Whether `norm` is one affine map, whatever its input."""
    return norm is None or (_is_plain(norm, x) and not norm.training)


def folded(norm: Any, lin: Any) -> tuple[Tensor, Tensor]:
    """The weight and the bias of `lin(norm(x))`, for a fixed `norm`."""
    if norm is None:
        return lin.weight, lin.bias
    a = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return lin.weight * a, lin(norm.bias - a * norm.running_mean)


def _is_plain(norm: Any, x: Tensor) -> bool:
    """Whether it is torch's own, and has every part, of the type and width of x."""
    if not acts_as(norm, BatchNorm1d) or not norm.track_running_stats:
        return False
    parts = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return norm.momentum is not None and all(
        part is not None and (part.dtype, part.shape) == (x.dtype, x.shape[1:])
        for part in parts
    )
