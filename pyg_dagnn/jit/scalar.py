"""Scalar functions written so that LLVM can vectorise the loops that call them."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from pyg_dagnn.jit.compiler import helper

f32, u32 = np.float32, np.uint32

HASH_FACTORS = (0x7FEB352D, 0x846CA68B)  # the constants of the lowbias32 mixer
_ROUNDER = f32(1.5 * 2**23)  # adding this leaves the nearest integer in the low bits


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2 ** n, for the integer n in the low bits of a float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32 = context.get_value_type(types.int32)
        exponent = builder.add(builder.bitcast(args[0], int32), int32(127))
        return builder.bitcast(builder.shl(exponent, int32(23)), args[0].type)

    return types.float32(types.float32), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """How many bits of a 64-bit word are set."""
    return types.int64(word), lambda _, builder, __, args: builder.ctpop(args[0])


def exp(x: Any) -> Any:
    """To the precision of x."""
    return math.exp(x)


def _exp32(x: Any) -> Any:
    # A call to libm would cost more than the hop that it gates, so this splits
    # exp(t) into 2^n exp(r) with |r| <= ln(2) / 2 and sums the series of exp(r).
    t = f32(89) if x > f32(89) else x  # 2^128 is infinite
    t = f32(-88) if t < f32(-88) else t  # and 2^-127 comes out as zero
    rounded = t * f32(1.442695041) + _ROUNDER
    n = rounded - _ROUNDER
    r = t - n * f32(0.693359375) + n * f32(2.12194440e-4)  # ln(2), in two parts
    series = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * series))
    series = f32(1) + r * (f32(1) + r * series)
    return series * _power_of_two(rounded)


@overload(exp, jit_options={'error_model': 'numpy', 'fastmath': {'contract'}})
def _(x: Any) -> Any:
    return _exp32 if x == types.float32 else exp


@helper
def sigmoid(x: float) -> float:
    one = type(x)(1)
    return one / (one + exp(-x))


@helper
def random_bits(seed: Any, index: Any) -> Any:
    """32 random bits that depend only on a 64-bit seed and an index."""
    bits = u32(u32(index) + u32(seed))
    bits = u32(u32(bits ^ (bits >> u32(16))) * u32(HASH_FACTORS[0]))
    bits = u32(bits ^ u32(seed >> 32))
    bits = u32(u32(bits ^ (bits >> u32(15))) * u32(HASH_FACTORS[1]))
    return u32(bits ^ (bits >> u32(16)))
