"""Functions that treat each number of a `simd` row by itself, as kernels' intrinsics.

`lanewise` takes an ordinary Python formula, and calls it on `Numbers` when a kernel
compiles. Products are never fused with sums unless the formula says so: a backward
kernel finds a maximum again by comparing, so it must repeat each bit.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from pyg_dagnn.jit.simd import Row, repeated

Operand: TypeAlias = 'Numbers | float'
Generate = Callable[
    [BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value
]
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits


class Condition(NamedTuple):
    row: 'Numbers'  # that was compared
    holds: ir.Value


class Numbers:
    """A row while its kernel compiles. Each operator writes one instruction."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value
        self.is_double = isinstance(value.type.element, ir.DoubleType)

    def like(self, other: Operand) -> ir.Value:
        if isinstance(other, Numbers):
            return other.value
        return self.value.type([float(other)] * self.value.type.count)

    def apply(self, instruction: str, *operands: Operand) -> 'Numbers':
        write = getattr(self.builder, instruction)
        return Numbers(self.builder, write(*map(self.like, operands)))

    def call(self, name: str, *others: Operand) -> 'Numbers':
        """One of LLVM's own functions."""
        kind, values = self.value.type, [self.value, *map(self.like, others)]
        name = f'llvm.{name}.v{kind.count}f{64 if self.is_double else 32}'
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Numbers(self.builder, self.builder.call(function, values))

    def compare(self, relation: str, other: Operand) -> Condition:
        """False wherever one side is NaN."""
        holds = self.builder.fcmp_ordered(relation, self.value, self.like(other))
        return Condition(self, holds)

    def __add__(self, other: Operand) -> 'Numbers':
        return self.apply('fadd', self, other)

    def __sub__(self, other: Operand) -> 'Numbers':
        return self.apply('fsub', self, other)

    def __rsub__(self, other: Operand) -> 'Numbers':
        return self.apply('fsub', other, self)

    def __mul__(self, other: Operand) -> 'Numbers':
        return self.apply('fmul', self, other)

    def __truediv__(self, other: Operand) -> 'Numbers':
        return self.apply('fdiv', self, other)

    def __rtruediv__(self, other: Operand) -> 'Numbers':
        return self.apply('fdiv', other, self)

    def __neg__(self) -> 'Numbers':
        return self.apply('fneg', self)

    def __abs__(self) -> 'Numbers':
        return self.call('fabs')

    def __gt__(self, other: Operand) -> Condition:
        return self.compare('>', other)

    def __lt__(self, other: Operand) -> Condition:
        return self.compare('<', other)

    def __le__(self, other: Operand) -> Condition:
        return self.compare('<=', other)

    __radd__ = __add__
    __rmul__ = __mul__


def where(condition: Condition, yes: Operand, no: Operand) -> Numbers:
    row, holds = condition
    return Numbers(row.builder, row.builder.select(holds, row.like(yes), row.like(no)))


def equal(a: Numbers, b: Operand) -> Condition:
    return a.compare('==', b)


def fma(a: Numbers, b: Operand, c: Operand) -> Numbers:
    """a b + c, in one instruction if the machine has it."""
    return a.call('fmuladd', b, c)


def exp(x: Numbers) -> Numbers:
    """As `scalar.exp`: 2^n exp(r), with |r| <= ln(2) / 2."""
    if x.is_double:
        return x.call('exp')
    x = where(x > 88.8, 88.8, where(x < -88, -88, x))
    rounded = fma(x, 1.442695041, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # ln(2), in two parts
    # As 2^(n - 1) times twice the series, since 2^128 is no float32.
    series = _polynomial(r, [2 / math.factorial(k) for k in range(8)])
    return series * _power_of_two(where(n < -126, _ROUNDER - 127, rounded - 1))


def expm1(x: Numbers) -> Numbers:
    """exp(x) - 1, without losing the digits of a small x."""
    terms = [1 / math.factorial(k) for k in range(1, 14 if x.is_double else 7)]
    return where(abs(x) < 0.25, x * _polynomial(x, terms), exp(x) - 1)


def log1p_of_unit(x: Numbers) -> Numbers:
    """log(1 + x) for x from 0 to 1, by the series of 2 atanh(x / (2 + x))."""
    s = x / (x + 2)
    terms = [2 / (2 * k + 1) for k in range(17 if x.is_double else 7)]
    return s * _polynomial(s * s, terms)


def _polynomial(x: Numbers, coefficients: list[float]) -> Numbers:
    out = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        out = fma(out, x, coefficient)
    return out


def _power_of_two(rounded: Numbers) -> Numbers:
    """2 ** n, for the integer n in the low bits of each float32."""
    builder, kind = rounded.builder, rounded.value.type
    integers = ir.VectorType(ir.IntType(32), kind.count)
    bits = builder.bitcast(rounded.value, integers)
    exponent = builder.add(bits, integers([127] * kind.count))
    bits = builder.shl(exponent, integers([23] * kind.count))
    return Numbers(builder, builder.bitcast(bits, kind))


def lanewise(formula: Callable[..., Numbers]) -> object:
    """The formula as a function that kernels call, on one tuple of rows."""
    count = len(inspect.signature(formula).parameters)

    def typed(_: object, rows: types.UniTuple) -> tuple[Signature, Generate]:
        def generate(
            _: BaseContext,
            builder: ir.IRBuilder,
            __: Signature,
            args: Sequence[ir.Value],
        ) -> ir.Value:
            values = cgutils.unpack_tuple(builder, args[0], count)
            return formula(*(Numbers(builder, value) for value in values)).value

        return rows.dtype(rows), generate

    return intrinsic(typed)


@intrinsic
def splat(_: object, number: types.Number, like: Row) -> tuple[Signature, Generate]:
    """A row that has this number in every place."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _: Signature,
        args: Sequence[ir.Value],
    ) -> ir.Value:
        value = context.cast(builder, args[0], number, like.dtype)
        return repeated(builder, value, like.room)

    return like(number, like), generate


@intrinsic
def first(_: object, row: Row, count: types.Integer) -> tuple[Signature, Generate]:
    """The row with zeros after `count` numbers, where a tile overhangs its matrix."""

    def generate(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        if not row.ragged:
            return args[0]
        places = ir.VectorType(args[1].type, row.room)(list(range(row.room)))
        inside = builder.icmp_signed('<', places, repeated(builder, args[1], row.room))
        return builder.select(inside, args[0], args[0].type(None))

    return row(row, count), generate


@intrinsic
def spilled(_: object, row: Row) -> tuple[Signature, Generate]:
    """A copy of the row on the stack, whose numbers can be read one by one."""

    def generate(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        room = cgutils.alloca_once_value(builder, args[0])
        return builder.bitcast(room, args[0].type.element.as_pointer())

    return types.CPointer(row.dtype)(row), generate
