"""What torch's functions do with stand-ins. A rule that returns None settles them.

    linear(dropout(x))  visits only the non-zeros of x
    linear(A x)         is A linear(x), if that narrows the rows

Scaling and adding are put off too, so that `message` can weigh x_j, and so that the
linear layer of GINConv or ChebConv still finds the hop.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_dagnn.acceleration.deferred import Deferred, StandIn, defer
from pyg_dagnn.acceleration.features import Features
from pyg_dagnn.acceleration.scope import Mode, current_scope
from pyg_dagnn.acceleration.terms import (
    Factor,
    Messages,
    Sparse,
    Step,
    Term,
)
from pyg_dagnn.dispatch.narrowing import narrows
from pyg_dagnn.ops.dropout import draw_seed
from pyg_dagnn.ops.nonzeros import nonzeros

MAX_STEPS = 8  # each use of a term repeats its steps, so a longer one is computed
Operation = Callable[..., Tensor]


def term_of(x: object) -> Term | None:
    """The term that a stand-in is waiting for."""
    if isinstance(x, Deferred) and x.is_waiting() and x.term.steps <= MAX_STEPS:
        return x.term
    if isinstance(x, Features) and Mode.now().may_reorder():
        matrix = nonzeros(x)
        return None if matrix is None else Sparse(matrix)
    return None


def is_plain(x: object) -> bool:
    if not isinstance(x, Tensor) or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    return x.layout == torch.strided


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor | None:
    if not (isinstance(p, (int, float)) and 0 <= p < 1):
        return None
    if p == 0 or not training:
        return input
    scope = current_scope()
    if inplace or not (scope and scope.dropout and Mode.now().may_draw()):
        return None
    if not isinstance(input, Features) or (matrix := nonzeros(input, p=p)) is None:
        return None
    return defer(Sparse(matrix, p, draw_seed()), input.shape, input.dtype, input)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not (isinstance(input, StandIn) and Mode.now().may_reorder()):
        return None
    if not _fits(weight, input, 2) or weight.size(1) != input.size(-1):
        return None
    if bias is not None and not (_fits(bias, input, 1) and len(bias) == len(weight)):
        return None
    term, scope = term_of(input), current_scope()
    if term is None or scope is None or isinstance(term, Messages):
        return None
    if isinstance(term, Sparse):
        scope.remarks['the features are sparse'] = None
    elif narrows(weight):
        scope.remarks['a linear layer goes first'] = None
    else:
        return None
    return term.linear(weight, bias)


def matmul(left: Tensor, right: Tensor) -> Tensor | None:
    if is_plain(right) and left.dim() == right.dim() == 2:
        return linear(left, right.t())
    return None


def multiply(left: object, right: object) -> Tensor | None:
    if isinstance(left, StandIn):
        return scale(torch.mul, left, right)
    return scale(torch.mul, right, left)


def scale(function: Operation, x: object, factor: object) -> Tensor | None:
    """x times or over a factor that is the same for all the channels of a row."""
    if isinstance(factor, (int, float)):
        factor = torch.tensor(factor, dtype=torch.float64, device='cpu')
    if not (isinstance(x, StandIn) and isinstance(factor, Tensor) and is_plain(factor)):
        return None
    if not _scales_rows(factor, x) or (term := term_of(x)) is None:
        return None
    dtype = torch.result_type(x, factor)
    if not factor.is_floating_point():
        factor = factor.to(dtype)
    if isinstance(term, Messages):
        if term.shape != x.shape:
            return None
        step: Step = term.scaled(function, Factor(factor))
    elif dtype == x.dtype:
        step = Step(function, term, Factor(factor))
    else:
        return None
    return defer(step, x.shape, dtype, x, factor)


def combine(function: Operation, left: object, right: object) -> Tensor | None:
    """The sum or the difference of two stand-ins."""
    if not (isinstance(left, StandIn) and isinstance(right, StandIn)):
        return None
    if (left.shape, left.dtype, left.device) != (
        right.shape,
        right.dtype,
        right.device,
    ):
        return None
    terms = [term for term in map(term_of, (left, right)) if term is not None]
    if len(terms) < 2 or any(isinstance(term, Messages) for term in terms):
        return None
    return defer(Step(function, *terms), left.shape, left.dtype, left, right)


def reshape(x: Tensor, *sizes: int, **options: object) -> Tensor | None:
    """Messages into heads, or back."""
    term = x.term if isinstance(x, Deferred) and x.is_waiting() else None
    if not isinstance(term, Messages) or term.origin.dim != 0:
        return None
    if options or not all(isinstance(size, int) for size in sizes):
        return None
    shape = torch.empty(x.shape, device='meta').view(*sizes).shape
    if len(shape) < 2 or shape[0] != len(x):
        return None
    view = defer(term.reshaped(shape), shape, x.dtype, x)
    view.viewed = x
    return view


def convert(
    function: Operation, x: Tensor, *args: object, **kwargs: object
) -> Tensor | None:
    """Features stay what they are through a conversion that has nothing to do."""
    return function(x, *args, **kwargs) if isinstance(x, Features) else None


def _fits(parameter: Tensor, x: Tensor, dim: int) -> bool:
    same = (parameter.dtype, parameter.device) == (x.dtype, x.device)
    return (
        is_plain(parameter) and same and parameter.dim() == dim and len(parameter) > 0
    )


def _scales_rows(factor: Tensor, x: Tensor) -> bool:
    if factor.is_complex() or factor.dim() > x.dim():
        return False
    if factor.dim() == 0:
        return factor.is_cpu or factor.device == x.device
    sizes = zip(reversed(factor.shape), reversed((*x.shape[:-1], 1)))
    return factor.device == x.device and all(size in (1, full) for size, full in sizes)


def _binary(rule: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    """The rule for a call without options, such as `alpha` or `out`."""
    return lambda *args, **kwargs: None if kwargs or len(args) != 2 else rule(*args)


def _spellings(name: str, *operators: str) -> list[Operation]:
    return [getattr(torch, name), *(getattr(Tensor, n) for n in (name, *operators))]


StandIn.rules = {
    F.dropout: dropout,
    F.linear: linear,
    Tensor.reshape: reshape,
    Tensor.view: reshape,
    **dict.fromkeys(_spellings('matmul', '__matmul__'), _binary(matmul)),
    **dict.fromkeys(_spellings('mm'), _binary(matmul)),
    **dict.fromkeys(_spellings('mul', '__mul__', '__rmul__'), _binary(multiply)),
    **dict.fromkeys(
        _spellings('div', '__truediv__'), _binary(partial(scale, torch.div))
    ),
    **dict.fromkeys(_spellings('add', '__add__'), _binary(partial(combine, torch.add))),
    **dict.fromkeys(_spellings('sub', '__sub__'), _binary(partial(combine, torch.sub))),
    **{f: partial(convert, f) for f in (Tensor.contiguous, Tensor.float, Tensor.to)},
}
