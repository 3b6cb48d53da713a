"""A message as the formula of a generated kernel, if it can be one."""

import torch

from pyg_dagnn import cost
from pyg_dagnn.acceleration.messages import run
from pyg_dagnn.acceleration.messages.expression import EDGES, Expr, make
from pyg_dagnn.jit.simd import MAX_TILE_BYTES
from pyg_dagnn.ops.cpu.formulas import FORMULAS
from pyg_dagnn.ops.cpu.generate import (
    EDGE,
    FACTOR,
    FIXED,
    SINGLE,
    SOURCE,
    TARGET,
    WIDE,
    Formula,
)


class Writer:
    """Turns a message's elementwise operations into the formula's steps.

    All else is an operand, which torch computes first: gathered rows, constants, and
    whatever has a single number for each edge.
    """

    def __init__(self, m: Expr, targets: Expr) -> None:
        self.m = m
        self.targets = targets
        self.itemsize = m.dtype.itemsize
        self.found: dict[Expr, int | None] = {}
        self.operands: list[tuple[object, str, str]] = []
        self.steps: list[tuple[str, tuple[int, ...]]] = []

    def formula(self, how: str) -> Formula | None:
        if self._value(self.m) is None:
            return None
        count = len(self.operands)
        steps = tuple(
            (name, tuple(-1 - n if n < 0 else count + n for n in args))
            for name, args in self.steps
        )
        return Formula(tuple(operand[1:] for operand in self.operands), steps, how)

    def _value(self, e: object) -> int | None:
        """The number of a step, or of an operand counted down from -1."""
        if not isinstance(e, Expr):
            return self._operand(e, FIXED, SINGLE)
        if e not in self.found:
            self.found[e] = self._new_value(e)
        return self.found[e]

    def _new_value(self, e: Expr) -> int | None:
        if e.width > 1 and e.dtype != self.m.dtype:
            return None
        if e.on is None:
            if e.width > 1:
                e = e._replace(op=run.broadcast, args=(e, self.m.shape[1:]))
            return self._operand(e, FIXED, WIDE if e.width > 1 else SINGLE)
        if e.width == 1 < self.m.width:
            return self._ready(e, SINGLE)
        if e.shape != self.m.shape:
            return None
        if e.op in FORMULAS:
            return self._step(str(e.op), *map(self._value, e.args))
        if e.op == 'linear' and len(e.shape) == 2 and self._takes_linear(e):
            return self._linear(e)
        # Work on the edges' own features, which are as large as its result anyway.
        inputs = [part for part in e.on_edges() if part.op in ('gather', 'input')]
        is_own = all(x.op == 'input' for x in inputs) and e.widest <= 2 * max(
            x.width for x in inputs
        )
        return self._ready(e, WIDE) if e.op == 'gather' or is_own else None

    def _takes_linear(self, e: Expr) -> bool:
        """Of a few numbers for each edge, or of a whole row that fits the registers."""
        if e.first.shape == e.shape:
            return e.width * self.itemsize <= MAX_TILE_BYTES
        return cost.pays(cost.NARROW_ROW, e.first.widest)

    def _linear(self, e: Expr) -> int | None:
        x, weight, bias = e.first, e.operands[1], e.args[2]
        if bias is not None:
            return self._value(make('add', make('linear', x, weight, None), bias))
        # Factors are never shared, since each has one gradient to store.
        transposed = self._factor(Expr(torch.t, (weight,)), FIXED)
        if x.shape != e.shape:
            return self._step('linear', self._factor(x, EDGE), transposed)
        constant = self._factor(Expr(torch.detach, (weight,)), FIXED)
        return self._step('linear', self._value(x), transposed, constant)

    def _factor(self, x: Expr, rows: str) -> int:
        self.operands.append((x, rows, FACTOR))
        return -len(self.operands)

    def _ready(self, e: Expr, columns: str) -> int:
        x = e.first if e.op == 'gather' else e
        return self._operand(x, rows_of(e, self.targets), columns)

    def _operand(self, *operand: object) -> int:
        if operand not in self.operands:
            self.operands.append(operand)  # type: ignore[arg-type]
        return -1 - self.operands.index(operand)  # type: ignore[arg-type]

    def _step(self, name: str, *args: int | None) -> int | None:
        numbers = tuple(n for n in args if n is not None)
        if len(numbers) < len(args):
            return None
        self.steps.append((name, numbers))
        return len(self.steps) - 1


def rows_of(operand: Expr, targets: Expr) -> str:
    if operand.op == 'gather':
        return TARGET if operand.args[1] == targets else SOURCE
    return EDGE if operand.on == EDGES else FIXED
