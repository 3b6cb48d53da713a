"""Sees torch's calls on real tensors, where a recording has to start from one.

Those are features that are mostly zeros, wherever they are kept, and the edges' own
features. It also sees dropout on other rows, which our kernel then draws. A mode of
torch sees the calls, so the user's tensors stay as they are.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pyg_dagnn import internals, modes, ops
from pyg_dagnn.acceleration.expression import EDGES
from pyg_dagnn.acceleration.record import copy_of, of_features
from pyg_dagnn.acceleration.rewrite import SPARSE
from pyg_dagnn.acceleration.run import Features
from pyg_dagnn.acceleration.scope import Scope, current_scope
from pyg_dagnn.acceleration.stand_in import apply, stand_in_for
from pyg_dagnn.acceleration.vocabulary import SPELLINGS, Function, everywhere
from pyg_dagnn.dispatch.modules import is_plain
from pyg_dagnn.jit.random import draw_seed
from pyg_dagnn.ops.nonzeros import Findings, is_finite, looks_sparse, nonzeros

MAX_CALLS = 100  # of torch; a model that has shown no features by then is left alone
MIN_DROPPED = 8192  # numbers; torch drops fewer before our kernel has begun


class Watch(TorchFunctionMode):
    """On from a model's start. It slows each call of torch, so unless it `is_useful` by
    the first layer, it is off but for the layers that ask for it."""

    is_on = False
    calls = 0
    has_seen_dropout = False

    def __init__(self, expects_dropout: bool) -> None:
        self.findings = Findings()
        self.expects_dropout = expects_dropout

    def is_useful(self) -> bool:
        return self.expects_dropout or self.findings.are_sparse

    def turn(self, on: bool) -> None:
        if on and not self.is_on:
            internals.push_mode(self)
            self.is_on = True
        elif self.is_on and not on:
            self.is_on = not internals.pop_mode(self)

    def __torch_function__(
        self,
        func: Function,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if not torch.compiler.is_dynamo_compiling():
            self.calls += 1
            if func in _STARTS and {*types} <= {Tensor} and (scope := current_scope()):
                out = _start(scope, func, args, kwargs)
                if out is not None:
                    return out
        return func(*args, **kwargs)


WATCH: ContextVar[Watch | None] = ContextVar('watch', default=None)


def watched(module: Module, x: Tensor) -> Tensor:
    """`module(x)` in a copy of a layer, whose other calls of torch need no watching."""
    watch = WATCH.get()
    if watch is None or watch.is_on or type(x) is not Tensor or not looks_sparse(x):
        return module(x)
    watch.turn(True)
    try:
        return module(x)
    finally:
        watch.turn(False)


def is_wanted(arguments: Iterable[object]) -> bool:
    """Whether a layer's arguments have sparse features, or features for its edges."""
    edges, rows = set(), set()
    for value in arguments:
        for x in value if type(value) is tuple else (value,):
            if type(x) is Tensor and x.dim() == 2:
                if not x.is_floating_point():
                    edges.add(x.size(1))
                elif looks_sparse(x):
                    return True
                else:
                    rows.add(x.size(0))
    return not edges.isdisjoint(rows)


def _start(
    scope: Scope, func: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Tensor | None:
    if func is F.dropout:
        return _dropout(scope, *args, **kwargs)  # type: ignore[arg-type]
    try:
        words = SPELLINGS[func](*args, **kwargs)
    except (AttributeError, TypeError):
        return None
    match words:
        case ('linear', Tensor() as x, Tensor() as weight, Tensor() | None as bias) if (
            is_plain(x)
        ):
            return _linear(scope, x, weight, bias)
        case ('mul', Tensor() as a, Tensor() | int() | float() as b) if scope.is_layer:
            return _scaled(scope, a, b) if a.dim() == 2 else _scaled(scope, b, a)
    return None


def _dropout(
    scope: Scope,
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor | None:
    if inplace or not (training and isinstance(p, float) and 0 < p < 1):
        return None
    if (watch := WATCH.get()) is None:
        return None
    watch.has_seen_dropout = True
    mode = modes.now()
    if not (scope.memory.dropout and is_plain(x) and mode.may_draw()):
        return None
    if looks_sparse(x) and (out := _sparse_dropout(scope, mode, x, p)) is not None:
        return out
    fits = x.numel() >= MIN_DROPPED and x.is_cpu and x.is_contiguous()
    return ops.dropout(x, p) if fits and watch.expects_dropout else None


def _sparse_dropout(
    scope: Scope, mode: modes.Mode, x: Tensor, p: float
) -> Tensor | None:
    if internals.has_compiled_part(scope.module):
        return None  # a compiler cannot look into a stand-in
    if (matrix := nonzeros(x, p=p)) is None or not matrix.derive(is_finite):
        return None
    return stand_in_for(of_features(scope, mode, Features(matrix, p, draw_seed())))


def _linear(
    scope: Scope, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor | None:
    if x.dim() == 2 and x.size(0) == scope.edges and x.is_floating_point():
        return apply(scope, 'linear', (x, weight, bias), copy_of(x, EDGES))
    if not (looks_sparse(x) and modes.now().may_reorder()):
        return None
    fits = is_plain(weight) and weight.dim() == 2 and weight.is_cpu and len(weight) > 0
    if bias is not None:
        fits = (
            fits
            and is_plain(bias)
            and (*bias.shape, bias.dtype) == (len(weight), x.dtype)
        )
    if not fits or (matrix := nonzeros(x, weight)) is None:
        return None
    scope.gains[SPARSE] = None
    return ops.sparse_linear(matrix, weight, bias, 0.0)


def _scaled(scope: Scope, x: Tensor | float, factor: Tensor | float) -> Tensor | None:
    """As GINConv scales its own rows, ahead of a linear layer."""
    if isinstance(factor, Tensor) and factor.numel() > 1:
        return None
    if not (isinstance(x, Tensor) and looks_sparse(x)):
        return None
    mode = modes.now()
    if not mode.may_reorder() or internals.has_compiled_part(scope.module):
        return None
    if (matrix := nonzeros(x)) is None:
        return None
    start = of_features(scope, mode, Features(matrix))
    return apply(scope, 'mul', (x, factor), start)


_STARTS = {F.dropout, F.linear}
_STARTS |= {f for name in ('matmul', 'mm', 'mul') for f in everywhere(name)}
