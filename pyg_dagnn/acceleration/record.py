"""Notes what is done to a tensor, and works out its numbers when they are needed.

A record has its own copies of the real tensors that went into it, so it gives the same
numbers whenever it is asked, whatever has been edited since.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from pyg_dagnn import internals, modes
from pyg_dagnn.acceleration import run
from pyg_dagnn.acceleration.expression import NODES, ROWS, Expr
from pyg_dagnn.acceleration.lower import PRODUCT, plan_for
from pyg_dagnn.acceleration.places import Node, place_for, shortcut
from pyg_dagnn.acceleration.scope import Scope
from pyg_dagnn.acceleration.vocabulary import OPERATIONS, Function, meta_like
from pyg_dagnn.graph import CSR, Ends
from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.ops.nonzeros import is_finite, nonzeros

# Numbers that a layer's steps write. torch takes about a second for these, and so do
# the layer's kernels to compile.
EARNING = 500_000_000
LARGE = 1 << 20  # numbers; a copy of more is faster on huge pages


class Record:
    """An operation on records and plain values, or else a copy of a real tensor."""

    op = 'input'
    args: Sequence[object] = ()
    size = 1  # operations, counted as often as they are used
    value: Tensor | None = None  # the numbers, which nobody else holds
    node: Node | None = None
    place: Tensor | None = None  # in autograd's graph, if it needs a gradient
    stand_in: 'weakref.ref[Tensor] | None' = None
    base: 'Record | None' = None  # what it is a view of
    strides: Sequence[int] | None = None  # unless it is contiguous
    is_placed = False  # whether its stand-in became its place
    users = 0  # the records, and the gradients, that depend on its place
    mode: modes.Mode
    scope: Scope

    def __init__(self, sample: Tensor, on: str | None = None, rows: int = 0) -> None:
        self.sample = sample  # of its type and shape, but with no rows
        self.on = on
        self.rows = rows
        self.shape = list(sample.shape)
        if on is not None:
            self.shape[self.shape.index(ROWS)] = rows

    def numbers(self) -> Tensor:
        """Its numbers, with its place behind them. Right in any mode of torch."""
        if self.base is not None:
            return self.view_of(self.base.numbers())
        if self.value is None:
            with _apart(self.sample.device.type):
                with torch.no_grad():
                    out = self._laid_out(_Reading(self).evaluate())
                if self.place is None:
                    self.place = out
                else:
                    self.place.data = out
                    self.scope.tape.is_needed = True
                is_seen = self.stand_in is not None and self.stand_in() is not None
                self.value = self.place.clone() if is_seen else self.place
        return self.value

    def result(self) -> Tensor:
        """Its numbers, with the plan's own gradient. For a record that is not used."""
        reading = _Reading(self)
        out = self._laid_out(reading.evaluate())
        if self.place is None or not reading.skipped:
            return out
        return shortcut(reading.skipped, out, self.place)

    def view_of(self, base: Tensor) -> Tensor:
        """What it takes of the numbers of the record that it is a view of."""
        with _apart(self.sample.device.type), torch.set_grad_enabled(self.mode.grad):
            return OPERATIONS[self.op].function(base, *self.args[1:])

    def _laid_out(self, x: Tensor) -> Tensor:
        """With the strides that it has claimed."""
        if self.strides is None:
            return x.contiguous()
        return x.new_empty_strided(x.shape, self.strides).copy_(x)

    def may_wait(self) -> bool:
        """Whether it is a bare weighted sum. If so, its place gets a shortcut now, in
        case it turns out to be both used and needed whole."""
        reading = _Reading(self)
        plan = plan_for(reading.expression, False)
        if plan.notes != (PRODUCT,):
            return False
        if self.place is not None:
            _, fast = _place(partial(run.steps, plan.steps), reading.inputs, self)
            self.place = shortcut(reading.skipped, fast, self.place)
        return True


def note(
    scope: Scope, mode: modes.Mode, op: str, args: Sequence[object], out: Record
) -> Record:
    """Make `out`, which has only its sample so far, the result of an operation."""
    out.op, out.args, out.scope, out.mode = op, args, scope, mode
    for arg in args:
        if type(arg) is Record:
            out.size += arg.size
    if mode.grad:
        out.node, out.place = _place(run.FUNCTIONS[op], args, out)
    return out


def note_view(
    scope: Scope, mode: modes.Mode, op: str, args: Sequence[object], out: Record
) -> Record:
    """Its place is a true view of its base's, so autograd follows an edit of either."""
    base = out.base = cast(Record, args[0])
    out.op, out.args, out.scope, out.mode = op, args, scope, mode
    out.size += base.size
    function = OPERATIONS[op].function
    like = function(meta_like(base.shape, base.strides), *args[1:])
    out.strides = None if like.is_contiguous() else like.stride()
    if base.place is not None and base.place.requires_grad:
        out.node, out.place = (
            Node(function, (), [], []),
            function(base.place, *args[1:]),
        )
    return out


def copy_of(x: Tensor, on: str | None = None, axis: int = 0) -> Record:
    """A real tensor, which has rows `on` the edges or nodes, or is fixed."""
    if x.numel() >= LARGE and x.is_cpu:
        return borrowed(empty(*x.shape, dtype=x.dtype).copy_(x), on, axis)
    return borrowed(x.clone(), on, axis)


def borrowed(x: Tensor, on: str | None = None, axis: int = 0) -> Record:
    """The same, for a tensor that nobody can change before its last use."""
    if on is None:
        out = Record(x.detach())
    else:
        out = Record(x.detach().narrow(axis, 0, ROWS), on, x.size(axis))
    out.value = x
    return out


def of_nodes(scope: Scope, mode: modes.Mode, x: Tensor, axis: int) -> Record:
    """For features that are mostly zeros, their non-zeros are the copy."""
    matrix = nonzeros(x) if not x.requires_grad and mode.may_reorder() else None
    if matrix is not None and matrix.derive(is_finite):
        return of_features(scope, mode, matrix)
    return copy_of(x, NODES, axis)


def of_features(
    scope: Scope, mode: modes.Mode, matrix: CSR, is_by_column: bool = False
) -> Record:
    rows, cols = matrix.shape
    out = Record(matrix.value.new_empty(ROWS, cols), NODES, rows)
    out.strides = (1, rows) if is_by_column else None
    return note(scope, mode, 'dense', (matrix,), out)


def _place(
    function: Function, args: Sequence[object], out: Record
) -> tuple[Node | None, Tensor | None]:
    tensors, variables, inputs = [], [], []
    for n, arg in enumerate(args):
        if type(arg) is Record:
            tensors.append(n)
            x = arg.place if arg.value is None else arg.value
            if x is not None and x.requires_grad:
                variables.append(n)
                inputs.append(x)
    if not variables:
        return None, None
    node = Node(function, args, tensors, variables)
    out.scope.tape.nodes.append(node)
    return node, place_for(node, out.shape, out.sample, *inputs)


class _Reading:
    """A record as an expression, the inputs of that, and the nodes that it skips."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.inputs: list[object] = []
        self.skipped: list[Node] = []
        self._found: dict[int, Expr] = {}
        self.expression = self._read(record)

    def evaluate(self) -> Tensor:
        try:
            return self._evaluate(cancels=False)
        except run.Cancels:
            return self._evaluate(cancels=True)

    def _evaluate(self, cancels: bool) -> Tensor:
        scope, record = self.record.scope, self.record
        plan = plan_for(self.expression, scope.is_listed, scope.is_listed, cancels)
        if plan.work and record.sample.is_cpu:
            edges = max(len(x.index) for x in self.inputs if type(x) is Ends)
            scope.memory.work += edges * plan.work
            # A checkpoint needs its two runs to be alike.
            if scope.memory.work >= EARNING or record.mode.checkpoint:
                plan = plan_for(self.expression, True, False, cancels)
        inputs = self.inputs
        for n, x in enumerate(inputs):
            if type(x) is Record:
                inputs[n] = x.numbers() if x.value is None else x.value
        out = run.steps(plan.steps, *inputs)
        scope.gains.update(dict.fromkeys(plan.notes))
        return out

    def _read(self, x: object) -> Expr:
        about: tuple[object, ...] = ((), torch.int64, None)
        is_input = True
        if type(x) is Record:
            about = (tuple(x.sample.shape), x.sample.dtype, x.on)
            # A sum that somebody else may need is computed by itself, and so only once.
            is_shared = x.users > 1 or bool(x.stand_in and x.stand_in() is not None)
            is_apart = is_shared and x.op == 'reduce' and self.record.op != 'narrow'
            is_input = x is not self.record and (x.value is not None or is_apart)
        if is_input:
            self.inputs.append(x)
            return tuple.__new__(Expr, ('input', (len(self.inputs) - 1,), *about))
        assert type(x) is Record
        if x is not self.record and x.node is not None:
            self.skipped.append(x.node)
        args = list(x.args)
        for n, arg in enumerate(args):
            if type(arg) in _READ:
                if id(arg) not in self._found:
                    self._found[id(arg)] = self._read(arg)
                args[n] = self._found[id(arg)]
        return tuple.__new__(Expr, (x.op, tuple(args), *about))


_READ = (Record, Ends, CSR)


@contextlib.contextmanager
def _apart(device: str) -> Iterator[None]:
    """From whatever mode the caller is in. Leaving inference turns gradients on."""
    with (
        internals.without_transforms(),
        internals.without_overrides(),
        torch.inference_mode(False),
        torch.autocast(device, enabled=False),
    ):
        yield
