"""The hops as registered operators, for torch.compile and torch.export.

Eager calls go around these, because an operator takes only tensors: it has to
schedule the matrix at each call and transpose it at each backward pass.
"""

from typing import Any, Optional

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.library import WAITS
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.ops import cpu
from pyg_dagnn.ops.backend import backend_for

Tensors = tuple[Tensor, Tensor, Tensor]


def _matrix(rowptr: Tensor, col: Tensor, value: Tensor, cols: int) -> CSR:
    used = int(rowptr[-1])  # `graph.library.compress` pads the entries
    return CSR(rowptr, col[:used], value[:used], cols)


@torch.library.custom_op('pyg_dagnn::hop', mutates_args=(), tags=WAITS)
def hop(
    rowptr: Tensor, col: Tensor, value: Tensor, cols: int, x: Tensor, transpose: bool
) -> Tensor:
    matrix = _matrix(rowptr, col, value, cols)
    matrix = matrix.t() if transpose else matrix
    if x.size(0) != matrix.shape[1]:
        raise ValueError(f'x has {x.size(0)} rows, but needs {matrix.shape[1]}.')
    return backend_for(x).product(matrix, x)


@hop.register_fake
def _(
    rowptr: Tensor, col: Tensor, value: Tensor, cols: int, x: Tensor, transpose: bool
) -> Tensor:
    return x.new_empty(cols if transpose else rowptr.size(0) - 1, x.size(1))


def _save_hop(ctx: Any, inputs: Any, output: Tensor) -> None:
    *arrays, ctx.cols, _, ctx.transpose = inputs
    ctx.save_for_backward(*arrays)


def _hop_backward(ctx: Any, grad: Tensor) -> Any:
    grad_x = hop(*ctx.saved_tensors, ctx.cols, grad, not ctx.transpose)
    return None, None, None, None, grad_x, None


hop.register_autograd(_hop_backward, setup_context=_save_hop)


@torch.library.custom_op('pyg_dagnn::series', mutates_args=(), tags=WAITS)
def series(
    rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor, c: Tensor, transpose: bool
) -> Tensor:
    matrix = _matrix(rowptr, col, value, x.size(0))
    return backend_for(x).series(matrix.t() if transpose else matrix, x, c)


@series.register_fake
def _(rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor, *args: Any) -> Tensor:
    return x.new_empty(x.shape)


@torch.library.custom_op('pyg_dagnn::series_backward', mutates_args=(), tags=WAITS)
def series_backward(
    rowptr: Tensor,
    col: Tensor,
    value: Tensor,
    x: Tensor,
    c: Tensor,
    transpose: bool,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    matrix = _matrix(rowptr, col, value, x.size(0))
    matrix = matrix if transpose else matrix.t()
    return backend_for(x).series_backward(matrix, x, c, grad)


@series_backward.register_fake
def _(
    rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor, c: Tensor, *args: Any
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), c.new_empty(c.shape)


def _save_series(ctx: Any, inputs: Any, output: Tensor) -> None:
    *arrays, x, c, ctx.transpose = inputs
    ctx.save_for_backward(*arrays, x if ctx.needs_input_grad[4] else None, c)


def _series_backward(ctx: Any, grad: Tensor) -> Any:
    *arrays, x, c = ctx.saved_tensors
    if x is None:
        grads = series(*arrays, grad, c, not ctx.transpose), None
    else:
        grads = series_backward(*arrays, x, c, ctx.transpose, grad)
    return None, None, None, *grads, None


series.register_autograd(_series_backward, setup_context=_save_series)


@torch.library.custom_op('pyg_dagnn::gated_hops', mutates_args=(), tags=WAITS)
def gated_hops(
    rowptr: Tensor,
    col: Tensor,
    value: Tensor,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hop_slots: int,
    gate_slots: int,
) -> Tensors:
    matrix, backend = _matrix(rowptr, col, value, x.size(0)), backend_for(x)
    return backend.gated_forward(matrix, x, s.reshape(-1), b, K, hop_slots, gate_slots)


@gated_hops.register_fake
def _(rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor, *args: Any) -> Tensors:
    (rows, width), (hop_slots, gate_slots) = x.shape, args[-2:]
    if x.is_cpu and backend_for(x) is cpu:
        width = tiling(int(width), x.element_size())[0]
    hops, gates = x.new_empty(hop_slots, rows, width), x.new_empty(gate_slots, rows)
    return x.new_empty(x.shape), hops, gates


@torch.library.custom_op('pyg_dagnn::gated_hops_backward', mutates_args=(), tags=WAITS)
def gated_hops_backward(
    rowptr: Tensor,
    col: Tensor,
    value: Tensor,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hops: Optional[Tensor],
    gates: Tensor,
    grad: Tensor,
) -> Tensors:
    matrix, backend = _matrix(rowptr, col, value, x.size(0)), backend_for(x)
    s = s.reshape(-1)
    if len(gates) != K + 1:  # exported for inference, and differentiated after all
        gates = backend.gated_forward(matrix, x, s, b, K, 2, K + 1)[2]
    grad_x, grad_s, grad_b = backend.gated_backward(matrix, x, s, hops, gates, grad)
    return grad_x, grad_s.clone(), grad_b.clone()  # outputs may not share memory


@gated_hops_backward.register_fake
def _(rowptr: Tensor, col: Tensor, value: Tensor, x: Tensor, *args: Any) -> Tensors:
    return x.new_empty(x.shape), x.new_empty(x.size(1)), x.new_empty(())


def _save_gated(ctx: Any, inputs: Any, output: Tensors) -> None:
    *tensors, ctx.K, hop_slots, _ = inputs
    _, hops, gates = output
    ctx.mark_non_differentiable(hops, gates)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, hops if hop_slots == ctx.K else None, gates)


def _gated_backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
    *tensors, hops, gates = ctx.saved_tensors
    grad_x, grad_s, grad_b = gated_hops_backward(*tensors, ctx.K, hops, gates, grad)
    s, b = tensors[-2:]
    grads = (grad_x, grad_s.reshape(s.shape), grad_b.reshape(b.shape))
    return None, None, None, *grads, None, None, None


gated_hops.register_autograd(_gated_backward, setup_context=_save_gated)
