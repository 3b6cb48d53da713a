"""What has been done to a tensor, and its numbers once they are needed.

A record has its own copies of the real tensors that went into it, so it gives the same
numbers whenever it is asked, whatever has been edited since.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_dagnn import cost, internals, modes
from pyg_dagnn.acceleration.messages import run
from pyg_dagnn.acceleration.messages.autograd import Node, step
from pyg_dagnn.acceleration.messages.expression import NODES, ROWS, Expr, Kind
from pyg_dagnn.acceleration.messages.lower import PRODUCT, UNSORTED, Plan, plan_for
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.acceleration.messages.vocabulary import OPERATIONS, meta_like
from pyg_dagnn.graph import CSR, Ends
from pyg_dagnn.jit.buffers import HUGE, empty
from pyg_dagnn.ops.nonzeros import is_finite, nonzeros

_NO_TENSOR: Kind = ((), torch.int64, None)


class Record:
    """An operation on records and plain values, or else a copy of a real tensor."""

    op = 'input'
    args: Sequence[object] = ()
    size = 1  # operations, counted as often as they are used
    users = 0  # the records, and the gradients, that depend on it
    value: Tensor | None = None  # the numbers, which nobody else holds
    strides: Sequence[int] | None = None  # unless it is contiguous
    base: 'Record | None' = None  # what it is a view of
    stand_in: 'weakref.ref[Tensor] | None' = None
    # If it needs a gradient: its node, and a tensor without numbers that comes of that.
    node: Node | None = None
    placeholder: Tensor | None = None
    is_filled = False  # whether the user's tensor is that placeholder, with numbers
    mode: modes.Mode
    scope: Scope

    def __init__(self, kind: Kind, rows: int, device: torch.device) -> None:
        self.kind = kind
        self.rows = rows
        self.device = device

    @property
    def shape(self) -> list[int]:
        return [size or self.rows for size in self.kind[0]]

    def of(
        self, scope: Scope, mode: modes.Mode, op: str, args: Sequence[object]
    ) -> 'Record':
        """Make it the result of an operation."""
        self.op, self.args, self.scope, self.mode = op, args, scope, mode
        for arg in args:
            if type(arg) is Record:
                self.size += arg.size
        return self

    def for_later(self) -> 'Record':
        """Give it a placeholder, on which other records can depend."""
        if self.mode.grad:
            self.node, inputs = _node(self.scope, run.FUNCTIONS[self.op], self.args)
            if self.node is not None:
                self.placeholder = step(
                    (self.node, None, self._without_numbers), *inputs
                )
        return self

    def as_view(self, base: 'Record') -> 'Record':
        """Its placeholder is a true view of the base's, so autograd follows edits."""
        function, self.base = OPERATIONS[self.op].function, base
        like = function(meta_like(base.shape, base.strides), *self.args[1:])
        self.strides = None if like.is_contiguous() else like.stride()
        if base.placeholder is not None and base.placeholder.requires_grad:
            self.node = Node(function, ())
            self.placeholder = function(base.placeholder, *self.args[1:])
        return self

    def as_deferred_sum(self) -> bool:
        """Whether it is a bare weighted sum, which a linear layer may yet go ahead of.

        If so, its placeholder gets the plan's gradient, in case it is needed whole too.
        """
        reading = _Reading(self)
        plan = plan_for(reading.expression)
        if plan.notes != (PRODUCT,):
            return False
        if self.mode.grad:
            node, inputs = _node(
                self.scope, partial(run.steps, plan.steps), reading.inputs
            )
            if node is not None:
                fast = step((node, None, self._without_numbers), *inputs)
                self.node, inputs = _node(self.scope, run.FUNCTIONS[self.op], self.args)
                about = self.node, reading.skipped, self._without_numbers
                self.placeholder = step(about, fast, *inputs)
        return True

    def result(self) -> Tensor:
        """Its numbers, with the plan's own gradient. For a record that nothing uses."""
        reading = _Reading(self)
        out = reading.evaluate()
        if not (reading.skipped and out.requires_grad):
            return out
        if self.placeholder is not None:
            return step((None, reading.skipped, out.detach), out, self.placeholder)
        node, inputs = _node(self.scope, run.FUNCTIONS[self.op], self.args)
        return step((node, reading.skipped, out.detach), out, *inputs)

    def numbers(self) -> Tensor:
        """Its numbers, with its placeholder's gradient. Right in any mode of torch."""
        if self.base is not None:
            return self.view_of(self.base.numbers())
        if self.value is None:
            with _in_plain_mode(self.device):
                with torch.no_grad():
                    out = _Reading(self).evaluate()
                if self.placeholder is None:
                    self.placeholder = out
                else:
                    self.placeholder.data = out
                    (self.scope.root or self.scope).needs_nodes = True
                is_seen = self.stand_in is not None and self.stand_in() is not None
                self.value = self.placeholder.clone() if is_seen else self.placeholder
        return self.value

    def view_of(self, base: Tensor) -> Tensor:
        """What it takes of the numbers of the record that it is a view of."""
        with _in_plain_mode(self.device), torch.set_grad_enabled(self.mode.grad):
            return OPERATIONS[self.op].function(base, *self.args[1:])

    def _without_numbers(self) -> Tensor:
        shape, dtype = self.shape, self.kind[1]
        return torch.empty_strided(
            shape, [0] * len(shape), dtype=dtype, device=self.device
        )


def kind_of(x: Tensor, on: str | None = None, axis: int = 0) -> Kind:
    """Of a real tensor, which has rows `on` the edges or nodes, or is fixed."""
    shape = list(x.shape)
    if on is not None:
        shape[axis] = ROWS
    return tuple(shape), x.dtype, on


def borrowed(x: Tensor, kind: Kind, rows: int = 0) -> Record:
    """A real tensor that nobody can change before its last use."""
    out = Record(kind, rows, x.device)
    out.value = x
    return out


def copy_of(x: Tensor, kind: Kind, rows: int = 0) -> Record:
    if x.nbytes >= HUGE and x.is_cpu:
        return borrowed(empty(*x.shape, dtype=x.dtype).copy_(x), kind, rows)
    return borrowed(x.clone(), kind, rows)


def of_nodes(scope: Scope, mode: modes.Mode, x: Tensor, axis: int) -> Record:
    """For features that are mostly zeros, their non-zeros are the copy."""
    if not x.requires_grad and mode.may_reorder():
        matrix = nonzeros(x)
        if matrix is not None and matrix.derive(is_finite):
            return of_features(scope, mode, matrix)
    return copy_of(x, kind_of(x, NODES, axis), x.shape[axis])


def of_features(
    scope: Scope, mode: modes.Mode, matrix: CSR, is_by_column: bool = False
) -> Record:
    (rows, cols), value = matrix.shape, matrix.value
    out = Record(((ROWS, cols), value.dtype, NODES), rows, value.device)
    out.strides = (1, rows) if is_by_column else None
    return out.of(scope, mode, 'dense', (matrix,))


def _node(
    scope: Scope, function: Callable[..., Tensor], args: Sequence[object]
) -> tuple[Node | None, list[Tensor]]:
    """For a function of records: its node, and the tensors that get its gradients."""
    tensors, variables, inputs = [], [], []
    for n, arg in enumerate(args):
        if type(arg) is Record:
            tensors.append(n)
            x = arg.placeholder if arg.value is None else arg.value
            if x is not None and x.requires_grad:
                variables.append(n)
                inputs.append(x)
    if not inputs:
        return None, inputs
    node = Node(function, args, tensors, variables)
    scope.nodes.append(node)
    return node, inputs


class _Reading:
    """A record as an expression, the inputs of that, and the nodes that it skips."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.inputs: list[object] = []
        self.skipped: list[Node] = []
        self._found: dict[int, Expr] = {}
        self.expression = self._read(record)

    def evaluate(self) -> Tensor:
        record, inputs = self.record, self.inputs
        for n, x in enumerate(inputs):
            if type(x) is Record:
                inputs[n] = x.numbers() if x.value is None else x.value
        try:
            plan = self._plan(cancels=False)
            out = run.steps(plan.steps, *inputs)
        except run.Cancels:
            plan = self._plan(cancels=True)
            out = run.steps(plan.steps, *inputs)
        for note in plan.notes:
            record.scope.gains[note] = None
        if record.strides is None:
            return out.contiguous()
        return out.new_empty_strided(out.shape, record.strides).copy_(out)

    def _plan(self, cancels: bool) -> Plan:
        """With kernels once they repay compiling, or at once if they are on disk."""
        record, scope = self.record, self.record.scope
        plan = plan_for(self.expression, False, scope.is_unsorted, cancels)
        if not plan.work or record.device.type != 'cpu':
            return plan
        edges = max(len(x.index) for x in self.inputs if type(x) is Ends)
        scope.memory.work += edges * plan.work
        compiled = plan_for(self.expression, True, scope.is_unsorted, cancels)
        if UNSORTED in compiled.notes:
            is_bare = len(compiled.notes) == 1
            scope.unsorted = cost.UNSORTED if is_bare else cost.UNSORTED_REWRITTEN
        # A checkpoint needs its two runs to be alike.
        is_due = cost.pays(cost.COMPILE, scope.memory.work) or record.mode.checkpoint
        return compiled if is_due or compiled.is_on_disk() else plan

    def _read(self, record: Record) -> Expr:
        args = list(record.args)
        for n, arg in enumerate(args):
            kind = type(arg)
            if kind is Record or kind is Ends or kind is CSR:
                if (found := self._found.get(id(arg))) is None:
                    found = self._found[id(arg)] = self._operand(arg)
                args[n] = found
        return tuple.__new__(Expr, (record.op, tuple(args), *record.kind))

    def _operand(self, x: object) -> Expr:
        if type(x) is Record and x.value is None and not self._is_shared_sum(x):
            if x.node is not None:
                self.skipped.append(x.node)
            return self._read(x)
        self.inputs.append(x)
        kind = x.kind if type(x) is Record else _NO_TENSOR
        return tuple.__new__(Expr, ('input', (len(self.inputs) - 1,), *kind))

    def _is_shared_sum(self, x: Record) -> bool:
        """One that somebody else may need is computed by itself, and so only once."""
        if x.op != 'reduce' or self.record.op == 'narrow':
            return False
        return x.users > 1 or (x.stand_in is not None and x.stand_in() is not None)


@contextlib.contextmanager
def _in_plain_mode(device: torch.device) -> Iterator[None]:
    """Whatever mode the caller is in. Leaving inference mode turns gradients on."""
    with (
        internals.without_transforms(),
        internals.without_overrides(),
        torch.inference_mode(False),
        torch.autocast(device.type, enabled=False),
    ):
        yield
