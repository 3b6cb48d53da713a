"""The tensor that a user's code gets in place of x_j, a sum or dropped features.

An operation of the vocabulary gives another stand-in. Any other use materializes it: it
becomes, in place, the plain tensor that PyG would have had there.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeGuard, TypeVar, cast

import torch
from torch import Tensor

from pyg_dagnn import cost, internals, modes
from pyg_dagnn.acceleration.messages.autograd import step
from pyg_dagnn.acceleration.messages.expression import EDGES, NODES, ROWS, Kind, infer
from pyg_dagnn.acceleration.messages.record import (
    Record,
    borrowed,
    copy_of,
    kind_of,
    of_nodes,
)
from pyg_dagnn.acceleration.messages.scope import Scope, current_scope
from pyg_dagnn.acceleration.messages.vocabulary import (
    IN_PLACE,
    OPERATIONS,
    SAME,
    SPELLINGS,
    Function,
)
from pyg_dagnn.graph import CSR
from pyg_dagnn.plain import is_plain

T = TypeVar('T')

NARROWED = 'a linear layer goes first'
_UNDER_AUTOCAST = ('mul', 'div', 'view')  # which it leaves as they are
_PLAIN_VALUES = (int, float, bool, str, tuple, torch.dtype, type(None))
_PROPERTIES = (
    'device dtype is_cpu is_cuda is_meta is_sparse layout ndim requires_grad shape'
)
_METHODS = (
    '__len__ dim element_size is_complex is_contiguous is_floating_point numel size'
)
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
}
_MAKERS = {Tensor.new_empty, Tensor.new_full, Tensor.new_ones, Tensor.new_zeros}


class StandIn(Tensor):
    """It has its record's shape, strides, type and node in autograd's graph.

    So code that torch does not show us, such as TorchScript or an `autograd.Function`,
    gets the right numbers through the dispatcher, and passes the right gradient back.
    """

    sums: ClassVar[dict[Function, Callable[..., Tensor | None]]] = {}  # of `propagate`

    record: Record
    real_one: Tensor | None = None  # which it becomes once C++ lets go of it
    edits = 0  # of its own, which `real_one` has in its history
    viewed: Tensor | None = None
    views: Sequence[weakref.ref[Tensor]] = ()

    @classmethod
    def __torch_function__(
        cls,
        func: Function,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in _METADATA or torch.compiler.is_dynamo_compiling():
            with internals.without_subclasses():
                return func(*args, **kwargs)
        return cls._handle(func, args, kwargs)

    @classmethod
    @torch.compiler.disable
    def _handle(
        cls, func: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        with internals.without_overrides():
            if func in _MAKERS and type(args[0]) is StandIn:
                return func(
                    torch.empty(0, dtype=args[0].dtype, device=args[0].device),
                    *args[1:],
                    **kwargs,
                )
            if func is Tensor.expand_as and type(args[0]) is not StandIn:
                return cast(Tensor, args[0]).expand(cast(Tensor, args[1]).shape)
            if (out := attempt(func, args, kwargs)) is not None:
                return out
            if (
                func in cls.sums
                and (out := cls.sums[func](*args, **kwargs)) is not None
            ):
                return out
            name = getattr(func, '__name__', '')
            remaining: dict[int, StandIn] = {}  # by the tensor that goes in its place

            def unwrapped(x: StandIn) -> Tensor:
                if x.real_one is None and x.record.kind[2] == EDGES:
                    x.record.scope.blame(name)
                out = x.materialize()
                if type(x) is StandIn:
                    remaining[id(out)] = x
                return out

            args, kwargs = replaced(args, unwrapped), replaced(kwargs, unwrapped)
            if remaining:
                result = func(*args, **kwargs)
                return remaining.get(id(result), result)
        return func(*args, **kwargs)  # other subclasses now have their say

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Function,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        def numbers(x: StandIn) -> Tensor:
            use(x.record)
            with internals.without_overrides():
                return x.plain().detach()

        return func(*replaced(args, numbers), **replaced(kwargs or {}, numbers))

    def materialize(self) -> Tensor:
        """Become a plain tensor. If C++ holds this one, return the plain one."""
        with internals.without_overrides():
            if type(self.viewed) is StandIn:
                self.viewed.materialize()  # and with it all of its views
            if type(self) is not StandIn:
                return self
            real = self.plain()
            if internals.edits(self) > self.edits:  # by code that torch did not show us
                self.edits = internals.edits(self)
                with torch.enable_grad():
                    real.copy_(self)  # the same numbers, with the history of the edit
            views = [reference() for reference in self.views]
            self.views = ()
            if internals.swap(self, real):
                self.record.placeholder = None
                self.__dict__.clear()
                self.__class__ = Tensor  # type: ignore[assignment]
                real = self
            for view in views:
                if type(view) is StandIn:
                    view.materialize()
        return real

    def plain(self) -> Tensor:
        """The plain tensor, which is computed once."""
        if self.real_one is None:
            self.real_one = self._computed() if self.viewed is None else self._viewed()
            if self.record.node is not None:
                self.record.node.is_held = True
            if internals.is_held(self):  # by C++, which may take its memory
                self.data = self.real_one.detach()
        return self.real_one

    def _computed(self) -> Tensor:
        record = self.record
        if not record.users and record.mode == modes.now():
            return record.result()
        record.numbers()  # for the records that depend on it, ahead of any edit
        record.is_filled = True
        return cast(Tensor, record.placeholder)

    def _viewed(self) -> Tensor:
        record, base = self.record, self.viewed
        assert base is not None and record.base is not None
        view = record.view_of(base.plain() if type(base) is StandIn else base)
        if record.placeholder is None or not record.base.is_filled:
            return view
        record.placeholder.data = view.detach()
        record.is_filled = True
        return record.placeholder


@functools.cache
def register() -> None:
    """`x.data = stand_in` takes its memory, and tells us only by this one question."""
    operator = getattr(torch.ops.aten, internals.SAME_KIND).default

    def kernel(_: internals.Keys, x: Tensor, other: Tensor) -> bool:
        with internals.without_overrides():
            if type(other) is StandIn:
                use(other.record)
                other.data = other.plain().detach()
            return operator.decompose(x, other)

    internals.register(internals.SAME_KIND, internals.SUBCLASS_KEY, kernel)


def replaced(value: T, function: Callable[[StandIn], Tensor]) -> T:
    """With `function` of each stand-in in its place, also in containers."""
    out: object = value
    if isinstance(value, StandIn):
        out = function(value)
    elif isinstance(value, dict):
        items = {key: replaced(x, function) for key, x in value.items()}
        out = items if type(value) is dict else value
    elif isinstance(value, (tuple, list)):
        parts = [replaced(x, function) for x in value]
        # Any other kind stays itself, and has what became of its stand-ins in place.
        out = type(value)(parts) if type(value) in (tuple, list) else value
    return cast(T, out)


def stand_in_for(record: Record) -> StandIn:
    """It comes after the record's placeholder, which it can then become."""
    layout = record.shape, record.strides, record.kind[1], record.device
    make = functools.partial(internals.without_numbers, StandIn, *layout)
    if record.placeholder is None:
        out = cast(StandIn, make())
    else:
        out = cast(StandIn, step((None, None, make), record.placeholder))
    out.record, record.stand_in = record, weakref.ref(out)
    record.scope.add(record.stand_in)
    return out


def is_lazy(x: object, mode: modes.Mode) -> TypeGuard[StandIn]:
    """Whether x is a stand-in whose record may be used in place of it."""
    if type(x) is not StandIn or x.real_one is not None or x.record.mode != mode:
        return False
    return x.viewed is None or is_lazy(x.viewed, mode)


def use(record: Record | None) -> None:
    while record is not None:
        record.users += 1
        record = record.base


def attempt(
    func: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Tensor | None:
    """What a call of one of torch's functions gives, if it can be recorded."""
    scope, options = current_scope(), dict(kwargs)
    in_place = options.pop('inplace', False) or func in IN_PLACE
    spelling = SPELLINGS.get(IN_PLACE.get(func, func))
    if scope is None or spelling is None:
        return None
    try:
        words = spelling(*args, **options)
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return None  # torch has an option that we lack, or an error to raise
    if words is None:
        return None
    if words[0] == SAME:
        return cast(Tensor, words[1])
    if not in_place:
        return apply(scope, str(words[0]), words[1:])
    x = args[0]
    if (
        type(x) is not StandIn
        or x.viewed is not None
        or x.views
        or x.record.kind[2] != EDGES
    ):
        return None
    out = apply(scope, str(words[0]), words[1:])
    if type(out) is not StandIn or (out.shape, out.dtype) != (x.shape, x.dtype):
        return None
    if not internals.swap(x, out):
        return None
    x.record, out.record = out.record, x.record
    x.record.stand_in, out.record.stand_in = out.record.stand_in, None
    return x


def apply(
    scope: Scope, op: str, args: Sequence[object], first: Record | None = None
) -> Tensor | None:
    """Record an operation, if it can be. `first` stands for a real first argument."""
    mode, operation = modes.now(), OPERATIONS[op]
    operands = [arg.record if type(arg) is StandIn else arg for arg in args]
    operands[0] = first or operands[0]
    lead = next((x for x in operands if type(x) is Record), None)
    if lead is None or not cost.pays(cost.EXPRESSION, lead.size):
        return None
    shape, _, on = lead.kind
    axis = shape.index(ROWS) - len(shape)
    if (operation.channels and axis == -1) or (op == 'view' and shape[0] != ROWS):
        return None
    if mode.autocast and op not in _UNDER_AUTOCAST:
        return None

    kinds: list[Kind | None] = []
    values: list[object] = []
    for n, (arg, x) in enumerate(zip(args, operands)):
        if type(x) is Record:
            is_usable = x is first or is_lazy(arg, mode)
            if not is_usable or (x.kind[2], x.rows) != (on, lead.rows):
                return None
            if (n and not operation.aligned) or (
                x.strides and not _is_row_major(arg, operation.aligned)
            ):
                return None
            kinds.append(x.kind)
        elif type(x) in _PLAIN_VALUES:
            kinds.append(None)
        elif (kind := _kind_beside(lead, axis, x, operation.aligned)) is not None:
            kinds.append(kind)
        else:
            return None
        values.append(None if kinds[-1] else x)
    try:
        result = infer(op, tuple(kinds), *values)
    except (IndexError, RuntimeError, TypeError):
        return None  # torch raises its own error
    if result[0].count(ROWS) != 1 or not result[1].is_floating_point:
        return None

    if on == NODES:
        if not _lets_linear_pass(scope, mode, op, args, kinds, result):
            return None
        if op == 'linear':
            return _narrowed(scope, mode, lead, operands, kinds, result)
    for n, (x, kind) in enumerate(zip(operands, kinds)):
        if type(x) is Record:
            if not operation.is_view:
                use(x)
        elif kind is not None:
            is_on_nodes = kind[2] == NODES
            x = cast(Tensor, x)
            operands[n] = (
                of_nodes(scope, mode, x, axis)
                if is_on_nodes
                else copy_of(x, kind, lead.rows)
            )
    out = Record(result, lead.rows, lead.device).of(scope, mode, op, operands)
    if not operation.is_view:
        return stand_in_for(out.for_later())
    base, view = cast(StandIn, args[0]), stand_in_for(out.as_view(lead))
    view.viewed, base.views = base, (*base.views, weakref.ref(view))
    return view


def _kind_beside(lead: Record, axis: int, x: object, is_aligned: bool) -> Kind | None:
    """Of a real operand, unless it has no place in a record."""
    if not (isinstance(x, Tensor) and is_plain(x) and x.numel()):
        return None
    if (x.device != lead.device and (x.dim() or not x.is_cpu)) or not _is_row_major(
        x, is_aligned
    ):
        return None
    if not is_aligned or x.dim() < -axis or x.size(axis) == 1:
        return kind_of(x)
    is_narrow = cost.pays(cost.EDGE_OPERAND, x.numel() / math.prod(lead.shape))
    if x.size(axis) != lead.rows or not is_narrow:
        return None
    return kind_of(x, lead.kind[2], axis)


def _is_row_major(x: object, matters: bool) -> bool:
    """torch lays an elementwise result out in the order of its operands."""
    if not matters or not isinstance(x, Tensor) or x.is_contiguous():
        return True
    strides = [step for size, step in zip(x.shape, x.stride()) if size > 1 and step]
    return all(a > b for a, b in itertools.pairwise(strides))


# Narrowing: (A x) W = A (x W). A sum on nodes waits only for what may lead to that.


def _lets_linear_pass(
    scope: Scope,
    mode: modes.Mode,
    op: str,
    args: Sequence[object],
    kinds: Sequence[Kind | None],
    result: Kind,
) -> bool:
    """Whether a linear layer could go ahead of this operation, or is it."""
    if not mode.may_reorder():
        return False
    if op == 'linear':
        return kinds[1] is not None and len(kinds[1][0]) == 2
    is_learned = any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
    if is_learned and not scope.is_layer:
        return False  # it would outlive the nodes of the layers that use it
    is_alike = [kind is not None and kind[:2] == result[:2] for kind in kinds]
    is_factor = [kind is None or kind[0][-1:] in ((), (1,)) for kind in kinds]
    match op:
        case 'add' | 'sub':
            return all(is_alike)
        case 'mul' if is_alike[1] and is_factor[0]:
            return True
        case 'mul' | 'div':
            return is_alike[0] and is_factor[1]
    return False


def _narrowed(
    scope: Scope,
    mode: modes.Mode,
    x: Record,
    operands: list[object],
    kinds: Sequence[Kind | None],
    result: Kind,
) -> Tensor | None:
    """The linear layer's result at once, if it is cheaper ahead of the sums in x."""
    edges, rows = _beneath(x, set())
    is_short = cost.pays(cost.NARROWING, x.size)
    if not (is_short and cost.narrows(cast(Tensor, operands[1]), x.rows, rows, edges)):
        return None
    if edges:
        scope.gains[NARROWED] = None
    for n, (tensor, kind) in enumerate(zip(operands, kinds)):
        if isinstance(tensor, Tensor) and kind is not None:
            operands[n] = borrowed(tensor, kind)
    use(x)
    return Record(result, x.rows, x.device).of(scope, mode, 'narrow', operands).result()


def _beneath(x: Record, seen: set[int]) -> tuple[int, float]:
    """The edges of its sums, and the dense rows that those start from."""
    shape, _, on = x.kind
    if id(x) in seen or shape[-1:] in ((), (1,)) or on is None:
        return 0, 0
    seen.add(id(x))
    if x.value is not None:
        return 0, x.rows
    if x.op == 'dense':
        return 0, len(cast(CSR, x.args[0]).col) / shape[1]
    parts = [_beneath(arg, seen) for arg in x.args if type(arg) is Record]
    edges = sum(part[0] for part in parts) + (x.rows if x.op == 'gather' else 0)
    return edges, sum(part[1] for part in parts)
