"""Writes the kernels of an elementwise message: one forward, and two backward.

Each sweeps the rows of a matrix, a tile of channels at a time. The forward kernel and
the first backward one have a row for each target. The second has one for each source.
So a task owns all that it writes, and no message is ever stored. On a small
graph nothing is sorted: a task passes over the list of edges, and takes its own.

The source is made of the names in `formulas` and of counters, and of nothing else.
"""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import NamedTuple, cast

from numba.core.dispatcher import Dispatcher

from pyg_dagnn.jit import lanes, simd
from pyg_dagnn.jit.compiler import helper, kernel
from pyg_dagnn.jit.threads import parallel_for
from pyg_dagnn.ops.cpu import formulas
from pyg_dagnn.ops.cpu.formulas import FORMULAS
from pyg_dagnn.ops.cpu.hop_kernels import LOOKAHEAD
from pyg_dagnn.ops.cpu.outer import HELD, hold, release
from pyg_dagnn.ops.cpu.schedule import bounds

SOURCE, TARGET, EDGE, FIXED = 'source', 'target', 'edge', 'fixed'  # an operand's rows
WIDE, SINGLE, FACTOR = 'wide', 'single', 'factor'  # its columns. See `Formula`
TASKS = 2  # on a small graph, whatever the threads, so that its sums keep their order


class Formula(NamedTuple):
    """A message as a list of values: first the operands, and then each step's result.

    An operand has a column for each channel, or a single one, or is a factor of
    `linear`: the edges' rows [E, K], or the weights [K, C]. A row that is one tile may
    go into `linear` too, with the weights and then their transpose.
    """

    operands: tuple[tuple[str, str], ...]  # rows and columns
    steps: tuple[tuple[str, tuple[int, ...]], ...]  # an operation and its arguments
    reduce: str


def forward_source(formula: Formula) -> str:
    """Fills `out`, and for a maximum or a minimum `ties`."""
    m, reduce = f'v{len(formula.operands) + len(formula.steps) - 1}', formula.reduce
    start, fold, end = ['total = zero'], [f'total = add((total, {m}))'], []
    if reduce == 'mean':
        end = ['total = div((total, splat(max(stop - start, 1), zero)))']
    if reduce in ('max', 'min'):
        sign = 1 if reduce == 'max' else -1
        start = [f'total = splat({-sign} * inf, zero)', 'count = zero']
        fold = [
            f'new = better(({m}, total, splat({sign}, zero)))',
            f'count = tied(({m}, total, new, count))',
            'total = new',
        ]
        end = [
            'if stop == start: total = zero',
            'if ties.size: store(ties, i, c, sharers((total, count)))',
        ]
    end.append('store(out, i, c, total)')
    return _sweep(formula, TARGET, ['out', 'ties'], start, fold, end)


def backward_source(formula: Formula, own: str, wanted: tuple[int, ...]) -> str:
    """Fills g<n> for the `wanted` operands, on a matrix with rows for the `own` end.

    `grad` is divided already: by the degree for a mean, and by the ties for a maximum.
    """
    last = len(formula.operands) + len(formula.steps) - 1
    target = 'i' if own == TARGET else 'j'
    seed = f'load(grad, {target}, c, lanes)'
    if formula.reduce in ('max', 'min'):
        seed = f'won((v{last}, load(out, {target}, c, lanes), {seed}))'
    start, fold, end = [], [f'd{last} = {seed}', *_gradients(formula, wanted)], []
    for n in wanted:
        rows, columns = formula.operands[n]
        if columns == FACTOR:
            continue  # `_gradients` has stored it
        if rows == EDGE:
            fold.append(_stored(n, columns, 'e', f'd{n}', adds=False))
        else:
            start.append(f's{n} = zero')
            fold.append(f's{n} = add((s{n}, d{n}))')
            row = 'block' if rows == FIXED else 'i'
            end.append(_stored(n, columns, row, f's{n}', adds=rows == FIXED))
    results = ['out', 'grad', *(f'g{n}' for n in wanted)]
    return _sweep(formula, own, results, start, fold, end, *_around(formula, wanted))


def unsorted_source(formula: Formula, own: str, wanted: tuple[int, ...]) -> str:
    """Adds the messages to `out`. If operands are `wanted`, `out` is its gradient
    instead, and theirs go to g<n>."""
    last = len(formula.operands) + len(formula.steps) - 1
    row = {SOURCE: 'j', TARGET: 'i', EDGE: 'e', FIXED: '0'}
    fold = [f'store(out, i, c, add((load(out, i, c, lanes), v{last})))']
    if wanted:
        fold = [f'd{last} = load(out, i, c, lanes)', *_gradients(formula, wanted)]
    for n in wanted:
        rows, columns = formula.operands[n]
        if columns != FACTOR:
            place = 'block' if rows == FIXED else row[rows]
            fold.append(_stored(n, columns, place, f'd{n}', adds=rows != EDGE))
    loads = [
        _loaded(n, columns, row[rows])
        for n, (rows, columns) in enumerate(formula.operands)
        if columns != FACTOR
    ]
    operands = [f'x{n}' for n in range(len(formula.operands))]
    grads = [f'g{n}' for n in wanted]
    args = ', '.join(['lanes, size, source, target', *operands, 'out', *grads])
    before, after = _around(formula, wanted)
    lines = [
        f'def sweep(block, {args}):',
        f'    low, high = block * size // {TASKS}, (block + 1) * size // {TASKS}',
        '    width, zero = out.shape[1], zeros(out, lanes)',
        *(' ' * 4 + line for line in before),
        '    for e in range(source.size):',
        '        i, j = target[e], source[e]',
        f'        if not low <= {row[own]} < high: continue',
        '        for c in range(0, width, length(lanes)):',
        *(' ' * 12 + line for line in (*loads, *_values(formula), *fold)),
        *(' ' * 4 + line for line in after),
        f'def run(threads, {args}):',
        f'    parallel_for(sweep, {TASKS}, threads, ({args}))',
    ]
    return '\n'.join(lines)


def _around(formula: Formula, wanted: tuple[int, ...]) -> tuple[list[str], list[str]]:
    """What goes before and after a block, for the gradients of square weights."""
    squares = [
        args[1] for _, args in formula.steps if len(args) == 3 and args[1] in wanted
    ]
    before = [f'held{n} = 0' for n in squares]
    return before, [f'release(g{n}, block, held{n}, lanes)' for n in squares]


def _loaded(n: int, columns: str, row: str) -> str:
    if columns == WIDE:
        return f'v{n} = load(x{n}, {row}, c, lanes)'
    return f'v{n} = splat(x{n}[{row}, 0], zero)'


def _stored(n: int, columns: str, row: str, value: str, adds: bool) -> str:
    """A single column always adds up, over the tiles."""
    if columns == SINGLE:
        return f'g{n}[{row}, 0] += total_of(first({value}, width - c))'
    if adds:
        value = f'add((load(g{n}, {row}, c, lanes), {value}))'
    return f'store(g{n}, {row}, c, {value})'


def _gradients(formula: Formula, wanted: tuple[int, ...]) -> Iterator[str]:
    """d<n> for each value on a way from a wanted operand to the message."""
    steps = list(enumerate(formula.steps, len(formula.operands)))
    needed, started = set(wanted), set()
    for n, (_, args) in steps:
        if needed.intersection(args):
            needed.add(n)
    for n, (name, args) in reversed(steps):
        values = ', '.join(f'v{k}' for k in (n, *args))
        terms = [f'{name}_{place}((d{n}, {values}))' for place in range(len(args))]
        if n in needed and name == 'linear':
            yield from _linear_gradients(n, args, needed)
            terms = [f'back{n}'] if len(args) == 3 else []
        for arg, term in zip(args, terms):
            if arg in needed:
                yield f'd{arg} = {f"add((d{arg}, {term}))" if arg in started else term}'
                started.add(arg)


def _linear_gradients(n: int, args: tuple[int, ...], needed: set[int]) -> Iterator[str]:
    x, weight, *transpose = args
    if weight in needed and transpose:
        yield f'held{weight} = hold(g{weight}, block, held{weight}, v{x}, d{n}, lanes)'
    elif weight in needed:
        row = f'block * (len(x{weight}) + {2 * HELD}) + k'
        before = f'load(g{weight}, {row}, c, lanes)'
        yield f'for k in range(len(x{weight})):'
        value = f'fma((splat(row{n}[k], zero), d{n}, {before}))'
        yield f'    store(g{weight}, {row}, c, {value})'
    if x in needed and transpose:
        yield from _times(f'back{n}', f'up{n}', f'spilled(d{n})', transpose[0])
    elif x in needed:
        yield f'for k in range(len(x{weight})):'
        value = f'mul((d{n}, load(x{weight}, k, c, lanes)))'
        yield f'    g{x}[e, k] += total_of(first({value}, width - c))'


def _values(formula: Formula) -> Iterator[str]:
    for n, (name, args) in enumerate(formula.steps, len(formula.operands)):
        if name == 'linear':
            row = (
                f'spilled(v{args[0]})' if len(args) == 3 else f'pointer(x{args[0]}[e])'
            )
            yield from _times(f'v{n}', f'row{n}', row, args[1])
        else:
            yield f'v{n} = {name}(({", ".join(f"v{k}" for k in args)},))'


def _times(out: str, name: str, row: str, matrix: int) -> Iterator[str]:
    """A row times a matrix. Even and odd terms are summed apart, so neither waits."""

    def term(k: str, total: str) -> str:
        return (
            f'fma((splat({name}[{k}], zero), load(x{matrix}, {k}, c, lanes), {total}))'
        )

    yield f'{name}, size = {row}, len(x{matrix})'
    yield f'{out} = odd = zero'
    yield 'for k in range(0, size - 1, 2):'
    yield f'    {out}, odd = {term("k", out)}, {term("k + 1", "odd")}'
    yield f'if size % 2: odd = {term("size - 1", "odd")}'
    yield f'{out} = add(({out}, odd))'


def _sweep(
    formula: Formula,
    own: str,
    results: list[str],
    start: list[str],
    fold: list[str],
    end: list[str],
    before: Sequence[str] = (),
    after: Sequence[str] = (),
) -> str:
    """`fold` runs for each entry, `start` and `end` around each tile of a row, and
    `before` and `after` around a block."""
    per_row: list[str] = []
    per_entry: list[str] = []
    ahead = []
    for n, (rows, columns) in enumerate(formula.operands):
        row = {own: 'i', EDGE: 'e', FIXED: '0'}.get(rows, 'j')
        lines = per_entry if row in 'ej' else per_row
        if columns != FACTOR:
            lines.append(_loaded(n, columns, row))
        if row in 'ej':
            later = f'{"edge" if row == "e" else "col"}[n + {LOOKAHEAD}]'
            tile = 'c, lanes' if columns == WIDE else '0, (False,)'
            ahead.append(f'    prefetch(x{n}, {later}, {tile})')
    if ahead:
        per_entry += [f'if far and n + {LOOKAHEAD} < A.col.size:', *ahead]
    operands = [f'x{n}' for n in range(len(formula.operands))]
    args = ', '.join(['A', 'far', 'lanes', *operands, *results])
    lines = [
        f'def sweep(block, {args}):',
        '    low, high = bounds(block, A)',
        '    rowptr, col, edge = pointer(A.rowptr), pointer(A.col), pointer(A.value)',
        '    width, zero = out.shape[1], zeros(out, lanes)',
        *(' ' * 4 + line for line in before),
        '    for i in range(low, high):',
        '        start, stop = rowptr[i], rowptr[i + 1]',
        '        for c in range(0, width, length(lanes)):',
        *(' ' * 12 + line for line in (*per_row, *start)),
        '            for n in range(start, stop):',
        '                j, e = col[n], edge[n]',
        *(' ' * 16 + line for line in (*per_entry, *_values(formula), *fold)),
        *(' ' * 12 + line for line in end),
        *(' ' * 4 + line for line in after),
        f'def run(threads, {args}):',
        f'    parallel_for(sweep, A.blocks, threads, ({args}))',
    ]
    return '\n'.join(lines)


@functools.cache
def compiled(source: str) -> Dispatcher:
    """Its name has the source's hash, which keys the cache on disk."""
    space = dict(_vocabulary())
    exec(compile(source, __file__, 'exec'), space)
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    sweep, run = (cast(FunctionType, space[name]) for name in ('sweep', 'run'))
    for function in sweep, run:
        function.__name__ = function.__qualname__ = f'{function.__name__}_{digest}'
        # Numba's cache needs a real file, which it then parses from this line on.
        function.__code__ = function.__code__.replace(co_firstlineno=1)
    space['sweep'] = helper(sweep)
    return kernel(run)


@functools.cache
def _vocabulary() -> dict[str, object]:
    words: dict[str, object] = {'__name__': __name__, 'inf': math.inf}
    words |= {'bounds': bounds, 'parallel_for': parallel_for, 'total_of': simd.total}
    words |= {'hold': hold, 'release': release}
    words |= {'first': lanes.first, 'splat': lanes.splat, 'spilled': lanes.spilled}
    for name in 'length', 'load', 'pointer', 'prefetch', 'store', 'zeros':
        words[name] = getattr(simd, name)
    for name in 'better', 'sharers', 'tied', 'won':
        words[name] = lanes.lanewise(getattr(formulas, name))
    words['fma'] = lanes.lanewise(lanes.fma)
    for name, (value, *gradients) in FORMULAS.items():
        words[name] = lanes.lanewise(value)
        for place, gradient in enumerate(gradients):
            words[f'{name}_{place}'] = lanes.lanewise(gradient)
    return words
