"""The tensor that a user's code gets in place of x_j, a sum or dropped features.

An operation of the vocabulary gives another stand-in. Any other use settles it: it
becomes, in place, the plain tensor that PyG would have had there.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeGuard, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn import internals, modes
from pyg_dagnn.acceleration import narrowing
from pyg_dagnn.acceleration.expression import EDGES, NODES, ROWS
from pyg_dagnn.acceleration.record import (
    Record,
    borrowed,
    copy_of,
    note,
    note_view,
    of_nodes,
)
from pyg_dagnn.acceleration.scope import Scope, current_scope
from pyg_dagnn.acceleration.vocabulary import (
    IN_PLACE,
    OPERATIONS,
    SAME,
    SPELLINGS,
    Function,
)
from pyg_dagnn.dispatch.modules import is_plain

T = TypeVar('T')

MAX_SIZE = 200  # operations in one expression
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
    """It has the size, the type and the place in autograd's graph of its record.

    So code that torch does not show us, such as TorchScript or an `autograd.Function`,
    gets the right numbers through the dispatcher, and passes the right gradient back.
    """

    sums: ClassVar[dict[Function, Callable[..., Tensor | None]]] = {}  # see `layers`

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
        with internals.without_overrides():
            if func in _METADATA or torch.compiler.is_dynamo_compiling():
                return func(*args, **kwargs)
        return cls._handle(func, args, kwargs)

    @classmethod
    @torch.compiler.disable
    def _handle(
        cls, func: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        with internals.without_overrides():
            if func in _MAKERS and type(args[0]) is StandIn:
                return func(args[0].record.sample, *args[1:], **kwargs)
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

            def plain(x: StandIn) -> Tensor:
                if x.real_one is None and x.record.on == EDGES:
                    x.record.scope.blame(name)
                out = x.settle()
                if type(x) is StandIn:
                    remaining[id(out)] = x
                return out

            args, kwargs = replaced(args, plain), replaced(kwargs, plain)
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
                return x.hand_over().detach()

        return func(*replaced(args, numbers), **replaced(kwargs or {}, numbers))

    def settle(self) -> Tensor:
        """Become a plain tensor. If C++ holds this one, return the plain one."""
        with internals.without_overrides():
            if type(self.viewed) is StandIn:
                self.viewed.settle()  # and with it all of its views
            if type(self) is not StandIn:
                return self
            real = self.hand_over()
            if internals.edits(self) > self.edits:  # by code that torch did not show us
                self.edits = internals.edits(self)
                with torch.enable_grad():
                    real.copy_(self)  # the same numbers, with the history of the edit
            views = [reference() for reference in self.views]
            self.views = ()
            if internals.swap(self, real):
                self.record.place = None
                self.__dict__.clear()
                self.__class__ = Tensor  # type: ignore[assignment]
                real = self
            for view in views:
                if type(view) is StandIn:
                    view.settle()
        return real

    def hand_over(self) -> Tensor:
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
        record.is_placed = True
        return cast(Tensor, record.place)

    def _viewed(self) -> Tensor:
        record, base = self.record, self.viewed
        assert base is not None and record.base is not None
        view = record.view_of(base.hand_over() if type(base) is StandIn else base)
        if record.place is None or not record.base.is_placed:
            return view
        record.place.data = view.detach()
        record.is_placed = True
        return record.place


@functools.cache
def register() -> None:
    """`x.data = stand_in` takes its memory, and tells us only by this one question."""
    operator = getattr(torch.ops.aten, internals.SAME_KIND).default

    def kernel(_: internals.Keys, x: Tensor, other: Tensor) -> bool:
        with internals.without_overrides():
            if type(other) is StandIn:
                use(other.record)
                other.data = other.hand_over().detach()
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
    if record.place is None:
        out = _without_numbers(record)
    else:
        out = cast(StandIn, _cover(record, record.place))
    out.record, record.stand_in = record, weakref.ref(out)
    record.scope.add(record.stand_in)
    return out


def is_waiting(x: object, mode: modes.Mode) -> TypeGuard[StandIn]:
    """Whether x is a stand-in whose record may be used in place of it."""
    if type(x) is not StandIn or x.real_one is not None or x.record.mode != mode:
        return False
    return x.viewed is None or is_waiting(x.viewed, mode)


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
        or x.record.on != EDGES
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
    scope: Scope, op: str, args: Sequence[object], start: Record | None = None
) -> Tensor | None:
    """Record an operation. `start` is a copy of args[0], if that has to be the lead."""
    mode, operation, lead = modes.now(), OPERATIONS[op], start
    operands = list(args)
    for n, arg in enumerate(args):
        if type(arg) is StandIn:
            if not is_waiting(arg, mode) or (n and not operation.aligned):
                return None
            lead = lead or arg.record
            operands[n] = arg.record
            if (arg.record.on, arg.record.rows) != (lead.on, lead.rows):
                return None
        elif not (is_plain(arg) and arg.numel()) and type(arg) not in _PLAIN_VALUES:  # type: ignore[attr-defined]
            return None
    if (
        lead is None
        or lead.size > MAX_SIZE
        or (mode.autocast and op not in _UNDER_AUTOCAST)
    ):
        return None
    axis = lead.sample.shape.index(ROWS) - lead.sample.dim()
    if (operation.channels and axis == -1) or (op == 'view' and lead.sample.size(0)):
        return None
    if start is not None:
        operands[0] = start
    if operation.aligned and not all(map(_is_row_major, args)):
        return None  # torch would lay the result out in the operand's order

    # torch checks the call and finds the result's shape, on tensors of no rows.
    samples, has_rows = list(operands), {}
    for n, arg in enumerate(operands):
        if type(arg) is Record:
            samples[n] = arg.sample
        elif isinstance(arg, Tensor):
            has_rows[n] = (
                operation.aligned and arg.dim() >= -axis and arg.size(axis) > 1
            )
            if has_rows[n] and arg.size(axis) != lead.rows:
                return None
            samples[n] = (
                arg.detach().narrow(axis, 0, ROWS) if has_rows[n] else arg.detach()
            )
    try:
        sample = operation.function(*samples)
    except (IndexError, RuntimeError, TypeError):
        return None
    if sample.shape.count(ROWS) != 1 or not sample.is_floating_point():
        return None
    if lead.on == NODES and not narrowing.may_lead_to_it(mode, op, samples, sample):
        return None

    is_learned = any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
    if is_learned and op != 'linear' and not scope.is_layer:
        return None  # it would outlive the nodes of the layers that use it

    if lead.on == NODES and op == 'linear':
        if not narrowing.pays(lead, cast(Tensor, args[1]), scope):
            return None
        op = 'narrow'
    for n, rows in has_rows.items():
        x = cast(Tensor, args[n])
        if op == 'narrow':  # which runs at once
            operands[n] = borrowed(x)
        elif rows and lead.on == NODES:
            operands[n] = of_nodes(scope, mode, x, axis)
        else:
            operands[n] = copy_of(x, lead.on if rows else None, axis)
    out = Record(sample, lead.on, lead.rows)
    if operation.is_view:
        return _view_of(
            cast(StandIn, args[0]), note_view(scope, mode, op, operands, out)
        )
    note(scope, mode, op, operands, out)
    for operand in operands:
        if type(operand) is Record:
            use(operand)
    return out.result() if op == 'narrow' else stand_in_for(out)


def _view_of(base: StandIn, record: Record) -> StandIn:
    view = stand_in_for(record)
    view.viewed = base
    base.views = (*base.views, weakref.ref(view))
    return view


def _is_row_major(x: object) -> bool:
    if not isinstance(x, Tensor) or x.is_contiguous():
        return True
    strides = [step for size, step in zip(x.shape, x.stride()) if size > 1 and step]
    return all(a > b for a, b in itertools.pairwise(strides))


def _without_numbers(record: Record) -> StandIn:
    shape, strides = record.shape, record.strides
    return internals.without_numbers(StandIn, shape, strides, record.sample)


class _Cover(torch.autograd.Function):
    """The stand-in comes after its place, which it can then become."""

    @staticmethod
    def forward(ctx: FunctionCtx, record: Record, place: Tensor) -> Tensor:
        return _without_numbers(record)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


_cover = internals.direct(_Cover)
