"""Carries out a plan, and has the functions that its steps call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_dagnn import cost, ops
from pyg_dagnn.acceleration.messages.vocabulary import OPERATIONS, Function
from pyg_dagnn.graph import CSR, Ends, Pattern
from pyg_dagnn.jit.buffers import view
from pyg_dagnn.ops import messages
from pyg_dagnn.ops.cpu.generate import FACTOR, FIXED, Formula

SAMPLED_EDGES = 64


class Slot(int):
    """The result of the step of this number, or an input, counted down from -1."""


class Step(NamedTuple):
    function: Callable[..., object]
    args: tuple[object, ...]  # slots and plain values
    done: tuple[Slot, ...]  # the results that no later step reads
    name: str


def steps(plan: Sequence[Step], *inputs: object) -> Tensor:
    values: list[object] = [None] * len(plan) + list(inputs[::-1])
    for n, (function, args, done, _) in enumerate(plan):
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
    pattern, edges = Pattern.between(sources, targets), sources.count
    if not factors:
        return ops.weighted_sum(pattern, None, x, axis, mean)
    weight = factors[0]
    is_ready = (
        isinstance(weight, Tensor) and weight.shape == (edges, 1) and x.dim() == 2
    )
    if not (is_ready and scalings == ('mul',)):
        weight = _weight(scalings, factors, x, axis, edges, dtype)
    x = x if x.dtype == dtype else x.to(dtype)
    return ops.weighted_sum(pattern, cast(Tensor, weight), x, axis, mean)


def _weight(
    scalings: Sequence[str],
    factors: Sequence[Tensor | float],
    x: Tensor,
    axis: int,
    edges: int,
    dtype: torch.dtype,
) -> Tensor:
    """The product of the factors: a row for each edge, and a column for each head."""
    wide = torch.promote_types(dtype, torch.float32)
    weight = x.new_ones((1,) * x.dim(), dtype=wide)
    for op, factor in zip(scalings, factors):
        weight = OPERATIONS[op].function(weight, factor).to(wide)
    if weight.numel() == weight.size(axis):
        return weight.reshape(-1, 1).expand(edges, 1)
    shape = [*x.shape[:-1], 1]
    shape[axis] = edges
    return weight.expand(shape).movedim(axis, 0).flatten(1)


def kernel(
    formula: Formula,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    is_unsorted: bool,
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
    if is_unsorted:
        out = messages.on_unsorted_edges(
            formula, function, sources, targets, width, *matrices
        )
    else:
        rows_of = tuple(rows for rows, _ in formula.operands)
        message = messages.Message(function, rows_of, formula.reduce, width)
        definition = partial(
            messages.whole, message, sources.index, targets.index, targets.size
        )
        edges = Pattern.between(sources, targets).numbers
        out = messages.on_kernels(formula, definition, edges, width, *matrices)
    return out if len(shape) == 1 else out.view(len(out), *shape)


def blocks(
    message: messages.Message,
    compiled: bool,
    sources: Ends,
    targets: Ends,
    *operands: Tensor,
) -> Tensor:
    sort = partial(Pattern.between, sources, targets)
    return messages.in_blocks(message, sources, targets, sort, compiled, *operands)


def broadcast(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.expand(1, *shape)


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
        if not cost.pays(cost.SPLIT, float(largest / sizes.median())):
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
