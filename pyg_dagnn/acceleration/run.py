"""Carries out a plan, and has the functions that its steps call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_dagnn import ops
from pyg_dagnn.acceleration.scope import current_scope
from pyg_dagnn.acceleration.vocabulary import OPERATIONS, Function
from pyg_dagnn.dispatch.product import pattern_product
from pyg_dagnn.graph import CSR, Ends, Pattern
from pyg_dagnn.jit.buffers import view
from pyg_dagnn.ops import messages
from pyg_dagnn.ops.attention import weighted_sum
from pyg_dagnn.ops.cpu.generate import FACTOR, FIXED, Formula
from pyg_dagnn.ops.hops import as_channels

# Terms up to so many times their typical difference cost it 6 of float32's 24 bits.
MAX_CANCELLATION = 64
SAMPLED_EDGES = 64


class Slot(int):
    """The result of the step of this number, or an input, counted down from -1."""


class Step(NamedTuple):
    function: Callable[..., object]
    args: tuple[object, ...]  # slots and plain values
    done: tuple[Slot, ...]  # the results that no later step reads


def steps(plan: Sequence[Step], *inputs: object) -> Tensor:
    values: list[object] = [None] * len(plan) + list(inputs[::-1])
    for n, (function, args, done) in enumerate(plan):
        values[n] = function(*[values[a] if type(a) is Slot else a for a in args])
        for slot in done:
            values[slot] = None
    return values[len(plan) - 1]  # type: ignore[return-value]


def product(
    scalings: Sequence[str],
    mean: bool,
    axis: int,
    dtype: torch.dtype,
    x: Tensor,
    sources: Ends,
    targets: Ends,
    *factors: Tensor | float,
) -> Tensor:
    """The sum of x_j, times or over each of the factors, in float32 at least."""
    pattern, wide = (
        _pattern(sources, targets),
        torch.promote_types(dtype, torch.float32),
    )
    if not factors:
        return pattern_product(pattern, None, x, axis, mean)

    weight = x.new_ones((1,) * x.dim(), dtype=wide)
    for op, factor in zip(scalings, factors):
        weight = OPERATIONS[op].function(weight, factor).to(wide)
    shape = [*x.shape[:-1], 1]
    shape[axis] = edges = sources.index.size(0)
    if weight.numel() == weight.size(axis):
        weight = weight.reshape(-1, 1).expand(edges, 1)
    else:
        weight = weight.expand(shape).movedim(axis, 0).flatten(1)
    if weight.size(1) == 1:
        return pattern_product(pattern, weight.squeeze(1), x.to(dtype), axis, mean)
    weight = pattern.averaged(weight) if mean else weight
    return as_channels(partial(_by_head, pattern, weight), x.to(dtype), axis)


def kernel(
    formula: Formula,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    is_listed: bool,
    sources: Ends,
    targets: Ends,
    *operands: Tensor | float,
) -> Tensor:
    matrices = []
    for x, (rows, columns) in zip(operands, formula.operands):
        x = torch.as_tensor(x, dtype=dtype, device='cpu')
        is_one_row = rows == FIXED and columns != FACTOR
        is_matrix = x.dim() == 2 and not is_one_row
        matrices.append(x if is_matrix else x.reshape(1 if is_one_row else len(x), -1))
    width, function = torch.Size(shape).numel(), partial(_in_torch, formula)
    if is_listed:
        out = messages.on_listed_edges(
            formula, function, sources, targets, width, *matrices
        )
    else:
        rows_of = tuple(rows for rows, _ in formula.operands)
        message = messages.Message(function, rows_of, formula.reduce, width)
        definition = partial(
            messages.whole, message, sources.index, targets.index, targets.size
        )
        edges = _pattern(sources, targets).numbers
        out = messages.on_kernels(formula, definition, edges, width, *matrices)
    return out if len(shape) == 1 else out.view(len(out), *shape)


def blocks(
    message: messages.Message,
    compiled: bool,
    sources: Ends,
    targets: Ends,
    *operands: Tensor,
) -> Tensor:
    sort = partial(_pattern, sources, targets)
    return messages.in_blocks(message, sources, targets, sort, compiled, *operands)


def broadcast(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.expand(1, *shape)


def _pattern(sources: Ends, targets: Ends) -> Pattern:
    pattern = Pattern.between(sources, targets)
    if (scope := current_scope()) is not None:
        scope.held.append(pattern)
    return pattern


def _by_head(pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
    heads = x.unflatten(1, (weight.size(1), -1))
    return weighted_sum(pattern, pattern.sorted(weight), heads).flatten(1).to(x.dtype)


def _in_torch(formula: Formula, *operands: Tensor) -> Tensor:
    values = list(operands)
    for name, numbers in formula.steps:
        args: list[Tensor | float] = [values[n] for n in numbers]
        if name == 'linear':
            del args[2:]  # the transpose, which only a backward kernel reads
        if name in ('elu', 'leaky_relu'):
            args[1] = values[numbers[1]].item()
        values.append(
            OPERATIONS['matmul' if name == 'linear' else name].function(*args)
        )
    return values[-1]


def _dense(x: CSR) -> Tensor:
    return x.value.new_zeros(x.shape).index_put_((x.row(), x.col), x.value)


class Cancels(Exception):
    """The two terms of a difference are far larger than it is."""


def _unless_cancelling(
    weight: Tensor,
    op: str,
    a: Tensor | CSR,
    a_ends: Ends,
    b: Tensor | CSR,
    b_ends: Ends,
) -> Tensor:
    """The weight, if W a - W b keeps nearly all the digits of W (a - b)."""
    step = len(a_ends.index) // SAMPLED_EDGES + 1
    with torch.no_grad():
        terms = _rows(a, a_ends.index[::step]), _rows(b, b_ends.index[::step])
        sizes = OPERATIONS[op].function(*terms).abs().flatten(1).amax(1)
        sizes = sizes[sizes > 0]  # equal rows, as on a self-loop, cancel exactly
        largest = max(_largest(x) for x in ((a,) if a is b else (a, b)))
        if not largest <= MAX_CANCELLATION * sizes.median():
            raise Cancels
    return weight


def _rows(x: Tensor | CSR, index: Tensor) -> Tensor:
    if isinstance(x, Tensor):
        return x.index_select(0, index)
    matrix = csr_array((view(x.value), view(x.col), view(x.rowptr)), x.shape)
    return torch.from_numpy(matrix[view(index)].toarray())


def _largest(x: Tensor | CSR) -> float:
    numbers = x if isinstance(x, Tensor) else x.value
    return max(map(abs, map(float, numbers.aminmax()))) if numbers.numel() else 0.0


def _used(x: Tensor, ends: Ends, axis: int) -> Tensor:
    if len(ends.unused) == 0:
        return x
    other = x.index_select(axis, ends.index[:1].expand(len(ends.unused)))
    return x.index_copy(axis, ends.unused, other)


def _finite(x: Tensor, ends: Ends, axis: int) -> Tensor:
    is_finite = x.detach().index_select(axis, ends.unused).sum().isfinite()
    return x if is_finite else _used(x, ends, axis)


def _counts(ends: Ends, how: str, dtype: torch.dtype) -> Tensor:
    """How often a constant goes into each node's sum or mean."""
    return (ends.degree if how == 'sum' else ends.degree > 0).to(dtype)[:, None]


FUNCTIONS: dict[str, Function] = {
    **{name: operation.function for name, operation in OPERATIONS.items()},
    'counts': _counts,
    'dense': _dense,
    'finite': _finite,
    'gather': lambda x, ends, axis: x.index_select(axis, ends.index),
    'narrow': torch.nn.functional.linear,
    'reduce': lambda m, ends, axis, how: scatter(m, ends.index, axis, ends.size, how),
    'sparse_linear': lambda x, weight, bias: ops.sparse_linear(x, weight, bias, 0.0),
    'unless_cancelling': _unless_cancelling,
    'used': _used,
}
