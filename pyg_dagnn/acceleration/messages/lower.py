"""Turns an expression into a plan, by choosing how each part on the edges will run.

| A weighted sum                     | The sparse product                  |
| Elementwise work, then a reduction | A generated kernel, if compiled     |
| Other work that ends narrower      | torch, on blocks of edges           |
| The rest                           | torch, on all the edges, as in PyG  |
"""

import functools
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from pyg_dagnn import cost
from pyg_dagnn.acceleration.messages import run
from pyg_dagnn.acceleration.messages.expression import EDGES, ROWS, Expr, weighted
from pyg_dagnn.acceleration.messages.formula import Writer, rows_of
from pyg_dagnn.acceleration.messages.rewrite import rewrite
from pyg_dagnn.acceleration.messages.run import Slot, Step
from pyg_dagnn.ops.cpu import elementwise
from pyg_dagnn.ops.cpu.generate import Formula
from pyg_dagnn.ops.messages import Message, of_block

PRODUCT = 'message is a weighted sum'
KERNEL = 'message runs in a generated kernel'
UNSORTED = 'message runs in a generated kernel, on the edges as they come'
BLOCKS = 'message runs in blocks of edges'
KERNEL_TYPES = (torch.float32, torch.float64)


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    notes: tuple[str, ...]  # what it gains, in a user's words
    work: int  # numbers for each edge that kernels would speed up
    kernels: tuple[tuple[Formula, int, torch.dtype, bool], ...]

    def is_on_disk(self) -> bool:
        return all(itertools.starmap(elementwise.is_on_disk, self.kernels))

    def __str__(self) -> str:
        """A line for each step, on the inputs x0, x1... and the results v0, v1..."""

        def text(arg: object) -> str:
            if type(arg) is not Slot:
                return repr(arg)
            return f'v{arg}' if arg >= 0 else f'x{-1 - arg}'

        return '\n'.join(
            f'v{n} = {step.name}({", ".join(map(text, step.args))})'
            for n, step in enumerate(self.steps)
        )


@functools.lru_cache(1024)
def plan_for(
    e: Expr, compiled: bool = False, is_unsorted: bool = False, cancels: bool = False
) -> Plan:
    """`compiled` allows generated kernels. A difference that
    `cancels` is taken ahead of its linear layer."""
    lowering = _Lowering(compiled, is_unsorted)
    steps = in_order(lowering.lower(rewrite(e, lowering.notes, cancels)))
    return Plan(steps, tuple(lowering.notes), lowering.work, tuple(lowering.kernels))


def in_order(e: Expr) -> tuple[Step, ...]:
    """Each distinct operation once, after its arguments."""
    slots: dict[Expr, Slot] = {}
    calls: list[tuple[Callable[..., object], tuple[object, ...], str]] = []

    def visit(e: Expr) -> Slot:
        if e.op == 'input':
            return Slot(-1 - e.args[0])  # type: ignore[operator]
        if e not in slots:
            function = e.op if callable(e.op) else run.FUNCTIONS[e.op]
            name = (
                e.op if isinstance(e.op, str) else getattr(e.op, 'func', e.op).__name__
            )
            calls.append((function, e.map(visit).args, name))
            slots[e] = Slot(len(calls) - 1)
        return slots[e]

    if (result := visit(e)) < 0:
        calls.append((lambda x: x, (result,), 'input'))
    last = {
        a: n for n, (_, args, _) in enumerate(calls) for a in args if type(a) is Slot
    }
    return tuple(
        Step(function, args, tuple(a for a in last if last[a] == n and a >= 0), name)
        for n, (function, args, name) in enumerate(calls)
    )


class _Lowering:
    def __init__(self, compiled: bool, is_unsorted: bool) -> None:
        self.compiled = compiled
        self.is_unsorted = is_unsorted
        self.notes: dict[str, None] = {}
        self.work = 0
        self.kernels: list[tuple[Formula, int, torch.dtype, bool]] = []

    def lower(self, e: Expr) -> Expr:
        if self.is_unsorted:
            is_sum = e.op == 'reduce' and e.args[3] in ('sum', 'mean')
            found = self._kernel(e) if is_sum else None
        elif e.op == 'reduce':
            found = self._product(e) or self._kernel(e) or self._blocks(e, e.first)
        elif e.on == EDGES and cost.pays(cost.BLOCK_RESULT, e.widest / _moved(e)):
            found = self._blocks(e, e)
        else:
            found = None
        return found or e.map(self.lower)

    def _product(self, e: Expr) -> Expr | None:
        m, (_, targets, _, how) = e.first, e.args
        if how not in ('sum', 'mean') or (found := weighted(m)) is None:
            return None
        rows, factors = found
        self.notes[PRODUCT] = None
        ops = tuple(op for op, _ in factors)
        function = _product_with(ops, how == 'mean', e.shape.index(ROWS), e.dtype)
        args = (rows.first, rows.args[1], targets, *(factor for _, factor in factors))
        return e._replace(op=function, args=args).map(self.lower)

    def _kernel(self, e: Expr) -> Expr | None:
        m, ends = e.first, _ends(e.first, e.operands[1])
        if self.is_unsorted:
            self.work += _work(m)
        if not self.compiled or ends is None or m.dtype not in KERNEL_TYPES:
            return None
        writer = Writer(m, ends[1])
        if (formula := writer.formula(str(e.args[3]))) is None:
            return None
        self.notes[UNSORTED if self.is_unsorted else KERNEL] = None
        self.kernels.append((formula, e.width, e.dtype, self.is_unsorted))
        function = partial(run.kernel, formula, e.shape[1:], e.dtype, self.is_unsorted)
        args = (*ends, *(operand for operand, _, _ in writer.operands))
        return e._replace(op=function, args=args).map(self.lower)

    def _blocks(self, e: Expr, m: Expr) -> Expr | None:
        how = str(e.args[3]) if e.op == 'reduce' else None
        parts, ends = set(m.on_edges()), _ends(m, e.operands[1] if how else None)
        products = sum(p.width * p.first.shape[-1] for p in parts if p.op == 'linear')
        written = sum(part.width for part in parts)
        if ends is None or not cost.pays(cost.BLOCK_PRODUCTS, products / written):
            return None
        operands: dict[Expr, Expr] = {}

        def body(part: Expr) -> Expr:
            if part.on == EDGES and part.op not in ('gather', 'input'):
                return part.map(body)
            return operands.setdefault(part, Expr('input', (len(operands),)))

        function = partial(run.steps, in_order(body(m)))
        rows = tuple(rows_of(operand, ends[1]) for operand in operands)
        self.notes[BLOCKS] = None
        has_kernel = how is not None and m.dtype in KERNEL_TYPES
        if how is not None and has_kernel:
            self.work += _work(m)
            self.kernels.append((of_block(how), m.width, m.dtype, False))
        message = Message(function, rows, how, m.widest)
        function = partial(run.blocks, message, self.compiled and has_kernel)
        args = (*ends, *(x.first if x.op == 'gather' else x for x in operands))
        return e._replace(op=function, args=args).map(self.lower)


@functools.cache
def _product_with(*settings: object) -> Callable[..., torch.Tensor]:
    """The same object each time, so that `in_order` sees two equal steps as one."""
    return partial(run.product, *settings)  # type: ignore[arg-type]


def _moved(e: Expr) -> int:
    """The numbers for each edge that are in memory even with blocks."""
    return e.width + sum(part.width for part in set(e.on_edges()) if part.op == 'input')


def _work(m: Expr) -> int:
    return sum(part.width + cost.STEP for part in set(m.on_edges()))


def _ends(m: Expr, targets: Expr | None) -> tuple[Expr, Expr] | None:
    """The sources and the targets, if m has no third end, and its rows come first."""
    parts = list(m.on_edges())
    found = dict.fromkeys(part.operands[1] for part in parts if part.op == 'gather')
    ends = [*(end for end in found if end != targets), *filter(None, [targets])]
    if len(ends) not in (1, 2) or any(part.shape[0] != ROWS for part in parts):
        return None
    return ends[0], ends[-1]
