"""What `record` gives and `rewrite` works on. It has widths and types, but no graph."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from pyg_dagnn.acceleration.messages.vocabulary import OPERATIONS

EDGES, NODES = 'edges', 'nodes'
ROWS = 0  # in a shape, the number of edges or nodes
Kind = tuple[tuple[int, ...], torch.dtype, str | None]  # the last three of an `Expr`


class Expr(NamedTuple):
    """One of `vocabulary`'s operations, or one of these:

    | `input(slot)`                 | A tensor, sparse features or the edges' `Ends` |
    | `dense(features)`             | Sparse features as a tensor                    |
    | `gather(x, ends, axis)`       | x_j or x_i                                     |
    | `reduce(m, ends, axis, how)`  | The sum, mean, max or min at each target       |
    | `narrow(x, weight, bias)`     | A linear layer that is cheaper ahead of a sum  |

    `run.FUNCTIONS` defines them, and those that `rewrite` adds.
    """

    op: str | Callable[..., object]  # a function once it is lowered
    args: tuple[object, ...]  # expressions and plain values
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.int64  # which nothing reads, for what is no tensor
    on: str | None = None  # what it has a row for, if anything

    @property
    def operands(self) -> list['Expr']:
        return [arg for arg in self.args if isinstance(arg, Expr)]

    @property
    def first(self) -> 'Expr':
        return self.operands[0]

    @property
    def width(self) -> int:
        """The numbers in a row."""
        return torch.Size(size for size in self.shape if size != ROWS).numel()

    @property
    def widest(self) -> int:
        """The most numbers for an edge, in it or on the way to it."""
        return max(part.width for part in self.on_edges())

    def map(self, function: Callable[['Expr'], object]) -> 'Expr':
        """With `function` of each operand in its place."""
        args = (function(arg) if isinstance(arg, Expr) else arg for arg in self.args)
        return self._replace(args=tuple(args))

    def on_edges(self) -> Iterator['Expr']:
        """It and all that goes into it, down to the gathers and the edges' inputs."""
        if self.on == EDGES:
            yield self
            for operand in self.operands if self.op != 'gather' else ():
                yield from operand.on_edges()


def make(op: str, *args: object) -> Expr:
    """An operation of the vocabulary."""
    tensors = tuple(arg[2:] if isinstance(arg, Expr) else None for arg in args)
    values = (None if isinstance(arg, Expr) else arg for arg in args)
    return Expr(op, args, *infer(op, tensors, *values))


@functools.lru_cache(4096, typed=True)
def infer(op: str, kinds: tuple[Kind | None, ...], *values: object) -> Kind:
    """torch checks a call and finds the result's kind, on tensors of no rows.

    Each argument has either a kind or a value.
    """
    samples = [
        value if kind is None else torch.empty(kind[0], dtype=kind[1], device='cpu')
        for kind, value in zip(kinds, values)
    ]
    with torch.autocast('cpu', enabled=False):
        out = OPERATIONS[op].function(*samples)
    on = next((kind[2] for kind in kinds if kind and kind[2]), None)
    return tuple(out.shape), out.dtype, on


def gather(x: Expr, ends: object) -> Expr:
    return Expr('gather', (x, ends, x.shape.index(ROWS)), x.shape, x.dtype, EDGES)


def reduce(m: Expr, ends: object, how: object) -> Expr:
    return Expr('reduce', (m, ends, m.shape.index(ROWS), how), m.shape, m.dtype, NODES)


def is_factor(x: object) -> bool:
    """Whether it is the same for all the channels of a row."""
    return not isinstance(x, Expr) or x.shape[-1:] in ((), (1,))


def scaled(e: Expr) -> tuple[Expr, object] | None:
    """The rows and the factor, if e is the former times or over the latter."""
    if e.op not in ('mul', 'div'):
        return None
    for rows, factor in (e.args, e.args[::-1]) if e.op == 'mul' else (e.args,):
        if isinstance(rows, Expr) and rows.shape == e.shape and is_factor(factor):
            return rows, factor
    return None


def weighted(m: Expr) -> tuple[Expr, list[tuple[str, object]]] | None:
    """The gather and what scales it, if the message is x_j times weights."""
    factors: list[tuple[str, object]] = []
    while parts := scaled(m):
        factors.insert(0, (str(m.op), parts[1]))
        m = parts[0]
    return (m, factors) if m.op == 'gather' and m.shape[-1] != ROWS else None
