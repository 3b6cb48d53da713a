"""torch's generator on a CPU, the Mersenne Twister, and its rule for a Bernoulli draw.

`words` is a window on the generator's endless sequence. Its first `STATE` words are
torch's state, of which `used` have been drawn. A draw tempers the next two words, and
is true if their low 53 bits are under `cut`. `keep` has `LANES` places to spare.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.lanes import Generate
from pyg_dagnn.jit.simd import pointer, repeated
from pyg_dagnn.jit.threads import parallel_for

STATE = 624
SHIFT = 397
STRIDE = 4 * STATE  # draws at a time, whose words stay in the first cache
WINDOW = 2 * STRIDE + 2 * STATE
LANES = 16  # divides STATE, and is under STATE - SHIFT, so no lane waits for another
CHUNK = 16384  # numbers in one task

_WORD = ir.IntType(32)
_ROW = ir.VectorType(_WORD, LANES)


def _each(number: int) -> ir.Value:
    return _ROW([number] * LANES)


def _at(builder: ir.IRBuilder, start: ir.Value, n: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(start, [n]), kind.as_pointer())


@intrinsic
def _twist(
    _: object, words: types.CPointer, at: types.Integer
) -> tuple[Signature, Generate]:
    """Write the `LANES` words that come a whole state after those at `at`."""

    def generate(
        _: BaseContext, b: ir.IRBuilder, __: Signature, args: Sequence[ir.Value]
    ) -> None:
        def place(offset: int) -> ir.Value:
            return _at(b, args[0], b.add(args[1], args[1].type(offset)), _ROW)

        first, second, far = (b.load(place(n), align=4) for n in (0, 1, SHIFT))
        top, rest = b.and_(first, _each(1 << 31)), b.and_(second, _each(2**31 - 1))
        new = b.xor(far, b.lshr(b.or_(top, rest), _each(1)))
        is_odd = b.icmp_unsigned('!=', b.and_(second, _each(1)), _each(0))
        new = b.select(is_odd, b.xor(new, _each(0x9908B0DF)), new)
        b.store(new, place(STATE), align=4)

    return types.void(words, at), generate


@intrinsic
def _draw(
    _: object,
    words: types.CPointer,
    at: types.Integer,
    cut: types.Integer,
    keep: types.CPointer,
    place: types.Integer,
) -> tuple[Signature, Generate]:
    """`LANES` draws from the words at `at`, into `keep` at `place`."""

    def generate(
        _: BaseContext, b: ir.IRBuilder, __: Signature, args: Sequence[ir.Value]
    ) -> None:
        words, at, cut, keep, place = args
        pairs = b.load(_at(b, words, at, ir.VectorType(_WORD, 2 * LANES)), align=4)
        flags = ir.VectorType(ir.IntType(8), LANES)

        def tempered(first: int) -> ir.Value:
            y = b.shuffle_vector(pairs, pairs, _ROW([*range(first, 2 * LANES, 2)]))
            y = b.xor(y, b.lshr(y, _each(11)))
            y = b.xor(y, b.and_(b.shl(y, _each(7)), _each(0x9D2C5680)))
            y = b.xor(y, b.and_(b.shl(y, _each(15)), _each(0xEFC60000)))
            return b.xor(y, b.lshr(y, _each(18)))

        def store(is_under: ir.Value) -> None:
            b.store(b.zext(is_under, flags), _at(b, keep, place, flags), align=1)

        high = b.and_(tempered(0), _each(2**21 - 1))
        high_cut = repeated(b, b.trunc(b.lshr(cut, cut.type(32)), _WORD), LANES)
        is_under = b.icmp_signed('<', high, high_cut)
        store(is_under)
        # The second word decides only one draw in two million.
        is_tied = b.icmp_signed('==', high, high_cut)
        ties = b.bitcast(is_tied, ir.IntType(LANES))
        with b.if_then(b.icmp_unsigned('!=', ties, ties.type(0)), likely=False):
            low_cut = repeated(b, b.trunc(cut, _WORD), LANES)
            is_lower = b.icmp_unsigned('<', tempered(1), low_cut)
            store(b.or_(is_under, b.and_(is_tied, is_lower)))

    return types.void(words, at, types.int64, keep, place), generate


@helper
def _extend(words: Array, end: int) -> None:
    """Make the words before `end`, in whole states as torch does."""
    for at in range(0, (end - 1) // STATE * STATE, LANES):
        _twist(pointer(words), at)


@helper
def _advance(words: Array, end: int) -> int:
    """Move the state with the last word before `end` to the front. Returns `used`."""
    passed, start = (end - 1) // STATE * STATE, pointer(words)
    for n in range(STATE):
        start[n] = start[passed + n]
    return end - passed


@kernel
def draw_all(words: Array, used: int, cut: int, size: int, keep: Array) -> int:
    """`size` draws. Returns `used`."""
    for done in range(0, size, STRIDE):
        count = min(size - done, STRIDE)
        _extend(words, used + 2 * count)
        for n in range(0, count, LANES):
            _draw(pointer(words), used + 2 * n, cut, pointer(keep), done + n)
        used = _advance(words, used + 2 * count)
    return used


@kernel
def draw_some(
    words: Array,
    used: int,
    cut: int,
    size: int,
    keep: Array,
    places: Array,
    room: Array,
) -> int:
    """The same, but `keep` gets only the draws at the ascending `places`."""
    source, wanted, pairs, first = pointer(words), pointer(places), pointer(room), 0
    for done in range(0, size, STRIDE):
        count = min(size - done, STRIDE)
        _extend(words, used + 2 * count)
        found = 0
        while first + found < places.size and wanted[first + found] < done + count:
            at = used + 2 * (wanted[first + found] - done)
            high, low = source[at], source[at + 1]
            pairs[2 * found], pairs[2 * found + 1] = high, low
            found += 1
        for n in range(0, found, LANES):
            _draw(pairs, 2 * n, cut, pointer(keep), first + n)
        first += found
        used = _advance(words, used + 2 * count)
    return used


@helper
def _scale(task: int, x: Array, keep: Array, factor: float, out: Array) -> None:
    numbers, kept, results = pointer(x), pointer(keep), pointer(out)
    zero = factor - factor
    for n in range(task * CHUNK, min((task + 1) * CHUNK, x.size)):
        results[n] = numbers[n] * (factor if kept[n] else zero)


@kernel
def scale(threads: int, x: Array, keep: Array, factor: float, out: Array) -> None:
    """out = x times `factor` where it is kept, and times zero elsewhere."""
    parallel_for(_scale, (x.size + CHUNK - 1) // CHUNK, threads, (x, keep, factor, out))


@kernel
def select(
    old: tuple[Array, Array, Array],
    keep: Array,
    factor: float,
    new: tuple[Array, Array, Array],
) -> None:
    """The kept entries of a CSR matrix, times `factor`. `new` has a place to spare."""
    rowptr, col, value = pointer(old[0]), pointer(old[1]), pointer(old[2])
    new_rowptr, new_col, new_value = pointer(new[0]), pointer(new[1]), pointer(new[2])
    kept, count = pointer(keep), 0
    for i in range(old[0].size - 1):
        new_rowptr[i] = count
        for e in range(rowptr[i], rowptr[i + 1]):
            new_col[count] = col[e]  # always written, so there is no branch
            new_value[count] = value[e] * factor
            count += kept[e]
    new_rowptr[old[0].size - 1] = count
