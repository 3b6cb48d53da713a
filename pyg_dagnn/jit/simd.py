"""Rows of a matrix as values that live in vector registers.

A row supports ``+ - * /``, with a row or a scalar on the left. Its length has to be
known when a kernel compiles, so it travels in the type of a ``lanes`` argument.
LLVM maps rows onto whichever vector instructions the machine has.

With `ragged` lanes, a row may overhang its matrix's last column: it reads zeros
there, and writes nothing.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

Lanes = tuple[float, ...]  # of booleans; of integers if ragged, of floats if exact
Values = Sequence[ir.Value]

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()
# Without it, as on ARM, a vector has 128 bits and no load takes a mask.
_HAS_AVX = '+avx' in _FEATURES
VECTOR = 8 if _HAS_AVX else 4  # numbers of float32. AVX-512 takes half a vector too
MAX_TILE_BYTES = 256  # half the registers of AVX2, and of ARM
_STEP = 4  # numbers for each element of a `Lanes` tuple
_CACHE_LINE = 64
_I32 = ir.IntType(32)


@functools.cache
def tiling(channels: int, itemsize: int, vector: int = VECTOR) -> tuple[int, Lanes]:
    """The padded width of a row, and the lanes of the equal tiles that cover it.

    Tiles hold 4 numbers or whole vectors, and at most `MAX_TILE_BYTES`.
    """
    if channels <= 4:
        return 4, (False,)
    tiles = -(-channels * itemsize // MAX_TILE_BYTES)
    tile = -(-channels // (vector * tiles)) * vector
    return tiles * tile, (False,) * (tile // _STEP)


def ragged(lanes: Lanes) -> Lanes:
    return (0,) * len(lanes)


def exactly(count: int) -> Lanes:
    """The lanes of a short row of any length."""
    return (0.0,) * count


def _count(lanes: Any) -> int:
    return lanes.count * (1 if lanes.dtype == types.float64 else _STEP)


class Row(types.Type):
    def __init__(self, dtype: Any, lanes: Any) -> None:
        self.dtype, self.count = dtype, _count(lanes)
        # Around a loop, LLVM keeps a vector of any other size one number at a time.
        # So a row has room for a power of two, and what is beyond `count` is ignored.
        self.room = 1 << (self.count - 1).bit_length()
        self.ragged = isinstance(lanes.dtype, types.Integer)
        super().__init__(f'Row({dtype} x {self.count}{"?" * self.ragged})')


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        number = manager.lookup(row.dtype).get_value_type()
        super().__init__(manager, row, ir.VectorType(number, row.room))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """&matrix[i, j] of a C-ordered matrix, from the first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    i, j = (
        context.cast(builder, args[n], signature.args[n], types.int64) for n in (1, 2)
    )
    width = builder.extract_value(matrix.shape, 1)
    return builder.gep(matrix.data, [builder.add(builder.mul(i, width), j)])


def _inside(builder: ir.IRBuilder, left: ir.Value, row: Row) -> ir.Value:
    """A mask of the row's first `left` numbers."""
    places = [n if n < row.count else 2**31 - 1 for n in range(row.room)]
    lane = ir.VectorType(_I32, row.room)(places)
    left = repeated(builder, builder.trunc(left, _I32), row.room)
    return builder.icmp_signed('<', lane, left)


def _left(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
) -> ir.Value:
    """The matrix's columns from j on."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    j = context.cast(builder, args[2], signature.args[2], types.int64)
    return builder.sub(builder.extract_value(matrix.shape, 1), j)


def _load_ragged(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
) -> ir.Value:
    """Read on into the next row, and blank that. The matrix's end is copied first."""
    row, address = signature.return_type, _address(context, builder, signature, args)
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    kind = ir.VectorType(context.get_value_type(row.dtype), row.count)
    end = builder.gep(matrix.data, [matrix.nitems])
    is_last = builder.icmp_unsigned('>', builder.gep(address, [_I32(row.count)]), end)
    copy = builder.bitcast(cgutils.alloca_once(builder, kind), address.type)
    left = _left(context, builder, signature, args)
    with builder.if_then(is_last, likely=False):
        cgutils.memcpy(builder, copy, address, left)
    source = builder.bitcast(builder.select(is_last, copy, address), kind.as_pointer())
    numbers = _widened(builder, builder.load(source, align=4), row)
    return builder.select(_inside(builder, left, row), numbers, numbers.type(None))


def _masked(context: Any, builder: Any, signature: Any, args: Any, row: Row) -> Any:
    """Load or store, as `signature` returns a row or not, up to the last column."""
    mask = _inside(builder, _left(context, builder, signature, args), row)
    vector = context.get_value_type(row)
    address = _address(context, builder, signature, args)
    operands = [builder.bitcast(address, vector.as_pointer()), _I32(4), mask]
    verb, result, operands = (
        ('load', vector, [*operands, vector(None)])
        if signature.return_type == row
        else ('store', ir.VoidType(), [args[3], *operands])
    )
    name = f'llvm.masked.{verb}.v{row.room}f{row.dtype.bitwidth}.p0'
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), operands
    )


def _store_ragged(
    context: Any, builder: Any, signature: Any, args: Any, row: Row
) -> None:
    """As two halves that overlap, since many processors are slow at masked stores."""
    left = _left(context, builder, signature, args)
    half = left.type(row.count // 2)
    with builder.if_else(builder.icmp_signed('<', left, half)) as (few, most):
        with few:
            _masked(context, builder, signature, args, row)
        with most:
            target = _address(context, builder, signature, args)
            source = cgutils.alloca_once_value(builder, args[3])
            source = builder.bitcast(source, target.type)
            rest = builder.sub(left, half)
            rest = builder.select(builder.icmp_signed('<', rest, half), rest, half)
            kind = ir.VectorType(args[3].type.element, row.count // 2).as_pointer()
            for start in left.type(0), rest:
                here = builder.bitcast(builder.gep(source, [start]), kind)
                there = builder.bitcast(builder.gep(target, [start]), kind)
                builder.store(builder.load(here, align=4), there, align=4)


def repeated(builder: Any, number: Any, count: int) -> Any:
    vector = builder.insert_element(
        ir.VectorType(number.type, count)(None), number, _I32(0)
    )
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, count)(None))


@intrinsic
def length(_: Any, lanes: Any) -> Any:
    """How many numbers a row of these lanes holds."""
    count = _count(lanes)
    return types.int64(lanes), lambda *_: ir.IntType(64)(count)


@intrinsic
def zeros(_: Any, matrix: Any, lanes: Any) -> Any:
    """A row of zeros with the matrix's dtype."""
    row = Row(matrix.dtype, lanes)
    return row(matrix, lanes), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def load(_: Any, matrix: Any, i: Any, j: Any, lanes: Any) -> Any:
    """matrix[i, j : j + length(lanes)]"""
    row = Row(matrix.dtype, lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if row.ragged and not _HAS_AVX:
            return _load_ragged(context, builder, signature, args)
        if row.ragged:
            return _masked(context, builder, signature, args, row)
        address = _address(context, builder, signature, args)
        kind = ir.VectorType(context.get_value_type(row.dtype), row.count)
        numbers = builder.load(builder.bitcast(address, kind.as_pointer()), align=4)
        return _widened(builder, numbers, row)

    return row(matrix, i, j, lanes), generate


@intrinsic
def store(_: Any, matrix: Any, i: Any, j: Any, row: Any) -> Any:
    """matrix[i, j : j + len(row)] = row"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if row.ragged:
            return _store_ragged(context, builder, signature, args, row)
        address = _address(context, builder, signature, args)
        numbers = _pick(builder, args[3], range(row.count))
        builder.store(
            numbers, builder.bitcast(address, numbers.type.as_pointer()), align=4
        )

    return types.void(matrix, i, j, row), generate


@intrinsic
def prefetch(_: Any, matrix: Any, i: Any, j: Any, lanes: Any) -> Any:
    """Start fetching what `load` would read."""
    size = _count(lanes) * matrix.dtype.bitwidth // 8
    offsets = list(range(0, size, _CACHE_LINE))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _address(context, builder, signature, args)
        for offset in offsets:
            _fetch(builder, start, offset)

    return types.void(matrix, i, j, lanes), generate


@intrinsic
def prefetch_one(
    _: object, array: types.Array, i: types.Integer
) -> tuple[object, object]:
    """Start fetching array[i], which need not exist."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _: object,
        args: Values,
    ) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        _fetch(builder, builder.gep(data, [args[1]]), 0)

    return types.void(array, types.int64), generate


def _fetch(builder: ir.IRBuilder, address: ir.Value, offset: int) -> None:
    line = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [_I32(offset)])
    kind = ir.FunctionType(ir.VoidType(), [line.type, _I32, _I32, _I32])
    fetch = cgutils.get_or_insert_function(builder.module, kind, 'llvm.prefetch.p0')
    builder.call(fetch, [line, _I32(0), _I32(3), _I32(1)])  # read, keep, data


def _pick(builder: Any, vector: Any, places: Any) -> Any:
    picks = ir.VectorType(_I32, len(places))(list(places))
    return builder.shuffle_vector(vector, vector, picks)


def _widened(builder: ir.IRBuilder, numbers: ir.Value, row: Row) -> ir.Value:
    """With zeros up to the row's room."""
    places = ir.VectorType(_I32, row.room)([min(n, row.count) for n in range(row.room)])
    return builder.shuffle_vector(numbers, numbers.type(None), places)


def _sum(builder: Any, vector: Any) -> Any:
    """The sum of a vector's numbers, as a vector of one."""
    count = math.gcd(vector.type.count, 8)
    folded = _pick(builder, vector, range(count))
    for start in range(count, vector.type.count, count):
        folded = builder.fadd(
            folded, _pick(builder, vector, range(start, start + count))
        )
    while count > 1:
        halves = range(count // 2), range(count // 2, count)
        folded = builder.fadd(*(_pick(builder, folded, half) for half in halves))
        count //= 2
    return folded


@intrinsic
def total(_: Any, row: Any) -> Any:
    """The sum of a row's numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(
            _sum(builder, _pick(builder, args[0], range(row.count))), _I32(0)
        )

    return row.dtype(row), generate


@intrinsic
def totals(_: Any, row: Any, parts: Any) -> Any:
    """The sums of a row's equal parts. Several must each have a power of two."""
    result = Row(row.dtype, parts)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        folded = _pick(builder, args[0], range(row.count))
        if result.count == 1:
            return _sum(builder, folded)
        while (count := folded.type.count) > result.count:
            half = count // result.count // 2  # of a part: whole registers, at first
            halves = ([n for n in range(count) if n // half % 2 == k] for k in (0, 1))
            folded = builder.fadd(*(_pick(builder, folded, side) for side in halves))
        return _widened(builder, folded, result)

    return result(row, parts), generate


@intrinsic
def spread(_: Any, row: Any, lanes: Any) -> Any:
    """A longer row, with each number repeated over its part."""
    result = Row(row.dtype, lanes)
    places = [n * row.count // result.count % row.count for n in range(result.room)]
    return result(row, lanes), lambda _, builder, __, args: _pick(
        builder, args[0], places
    )


@intrinsic
def where_positive(_: Any, sign: Any, row: Any) -> Any:
    """`row`, with zeros where `sign` is zero or less. A NaN is neither."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[1].type(None)
        return builder.select(builder.fcmp_ordered('<=', args[0], zero), zero, args[1])

    return row(sign, row), generate


@intrinsic
def by_sign(_: Any, sign: Any, above: Any, other: Any) -> Any:
    """The numbers of `above` where `sign` is above zero, and else those of `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        positive = builder.fcmp_ordered('>', args[0], args[0].type(None))
        return builder.select(positive, args[1], args[2])

    return sign(sign, above, other), generate


@intrinsic
def nonzero_bits(_: Any, row: Any) -> Any:
    """A word whose bit n is set unless number n of a row of 64 is zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        marks = builder.fcmp_unordered('!=', args[0], args[0].type(None))
        return builder.bitcast(marks, ir.IntType(64))

    return types.uint64(row), generate


def _define(python_operator: Any, instruction: str) -> None:
    @type_callable(python_operator)
    def infer(_: Any) -> Any:
        return lambda left, right: right if isinstance(right, Row) else None

    @lower_builtin(python_operator, Row, Row)
    @lower_builtin(python_operator, types.Number, Row)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (left, row), (a, b) = signature.args, args
        if left != row:  # a scalar: repeat it in every lane
            a = repeated(builder, context.cast(builder, a, left, row.dtype), row.room)
        # `contract` allows fused multiply-adds and assumes nothing about NaN.
        return getattr(builder, instruction)(a, b, flags=['contract'])


_define(operator.add, 'fadd')
_define(operator.iadd, 'fadd')
_define(operator.sub, 'fsub')
_define(operator.mul, 'fmul')
_define(operator.truediv, 'fdiv')


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """A contiguous array without the test for negative indices at each access."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate
