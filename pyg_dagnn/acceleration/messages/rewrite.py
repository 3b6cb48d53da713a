"""Makes an expression cheaper. Each rule is an identity, or returns None."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import cast

from pyg_dagnn import cost
from pyg_dagnn.acceleration.messages.expression import (
    EDGES,
    NODES,
    ROWS,
    Expr,
    gather,
    make,
    reduce,
    scaled,
    weighted,
)
from pyg_dagnn.acceleration.messages.scope import SPARSE
from pyg_dagnn.acceleration.messages.vocabulary import OPERATIONS


def hoist_to_nodes(e: Expr) -> Expr | None:
    """f(x[j]) = f(x)[j]"""
    rows = [operand for operand in e.operands if operand.on]
    if e.op not in OPERATIONS or e.on != EDGES or not _share_an_end(rows):
        return None
    take = (lambda x, _: x) if OPERATIONS[str(e.op)].is_view else _used
    inner = e.map(lambda a: take(a.first, a.args[1]) if a.on else a)
    return gather(inner._replace(on=NODES), rows[0].args[1])


def split_linear_over_cat(e: Expr) -> Expr | None:
    """W [a, b] = W_a a + W_b b"""
    if e.op != 'linear' or e.first.op != 'cat' or not _gathers(e.first):
        return None
    parts, weight = e.first.operands, e.args[1]
    if any(part.dtype != e.dtype or part.on != EDGES for part in parts):
        return None
    stops = list(itertools.accumulate(part.shape[-1] for part in parts))
    weights = [make('columns', weight, a, b) for a, b in zip([0, *stops], stops)]
    return _linear_of_each(parts, weights, e.args[2])


def split_linear_over_difference(e: Expr) -> Expr | None:
    """W (a - b) = W a - W b, where both are gathered, unless that loses digits"""
    if e.op != 'linear' or e.first.op not in ('add', 'sub'):
        return None
    parts, weight = e.first.operands, e.args[1]
    if [part.op for part in parts] != ['gather'] * 2 or not _are_alike(e.first, parts):
        return None
    if cost.pays(cost.NARROW_ROW, e.first.shape[-1]) or e.shape[0] != ROWS:
        return None
    terms = (arg for part in parts for arg in (_stored(part.first), part.args[1]))
    checked = (weight, e.first.op, *terms)
    weight = e.operands[1]._replace(op='unless_cancelling', args=checked)
    second = weight if e.first.op == 'add' else make('neg', weight)
    return _linear_of_each(parts, [weight, second], e.args[2])


def add_at_each_end_first(e: Expr) -> Expr | None:
    """a[i] + b[j] + c[i] = (a + c)[i] + b[j]"""
    terms = _terms(e) if e.on == EDGES else []
    for a, b in itertools.combinations(range(len(terms)), 2):
        if _share_an_end([terms[a], terms[b]]):
            others = [term for n, term in enumerate(terms) if n not in (a, b)]
            both = cast(Expr, hoist_to_nodes(make('add', terms[a], terms[b])))
            return _total([both, *others])
    return None


def sink_linear_past_sum(e: Expr) -> Expr | None:
    """sum(W m + b) = W sum(m) + degree b"""
    if e.op != 'reduce' or e.first.op != 'linear' or e.shape != (ROWS, e.shape[-1]):
        return None
    (m, weight, bias), (_, ends, _, how) = e.first.args, e.args
    if how not in ('sum', 'mean'):
        return None
    out = make('linear', reduce(cast(Expr, m), ends, how), weight, None)
    if bias is None:
        return out
    counts = Expr('counts', (ends, how, e.dtype), (ROWS, 1), e.dtype, NODES)
    return make('add', out, make('mul', counts, bias))


def sink_view_past_sum(e: Expr) -> Expr | None:
    """sum(view(m)) = view(sum(m))"""
    if e.op != 'reduce' or e.first.op != 'view':
        return None
    return make('view', reduce(e.first.first, e.args[1], e.args[3]), *e.first.args[1:])


def narrow_first(e: Expr) -> Expr | None:
    """(A x) W = A (x W), and so through whatever scales and adds such sums"""
    if e.op != 'narrow':
        return None
    x, (_, weight, bias) = e.first, e.args

    def narrow(x: Expr, bias: object = None) -> Expr:
        return make('linear', x, weight, bias)._replace(op='narrow')

    if (
        x.op == 'reduce'
        and x.args[3] in ('sum', 'mean')
        and (found := weighted(x.first))
    ):
        rows, factors = found
        m = gather(narrow(_finite(rows.first, rows.args[1])), rows.args[1])
        for op, factor in factors:
            m = make(op, m, factor)
        out = reduce(m, x.args[1], x.args[3])
    elif x.op in ('add', 'sub') and _are_alike(x, x.operands):
        out = make(str(x.op), *map(narrow, x.operands))
    elif parts := scaled(x):
        out = make(str(x.op), narrow(parts[0]), parts[1])
    else:
        return e._replace(op='linear')
    return out if bias is None else make('add', out, bias)


def multiply_only_nonzeros(e: Expr) -> Expr | None:
    """x W takes only the non-zeros of sparse features"""
    if e.op != 'linear':
        return None
    x = e.first.first if e.first.op == 'used' else e.first
    if x.op != 'dense':
        return None
    return e._replace(op='sparse_linear', args=(x.first, *e.args[1:]))


# Each with what `routes` says of it.
RULES: dict[Callable[[Expr], Expr | None], str | None] = {
    multiply_only_nonzeros: SPARSE,
    hoist_to_nodes: 'work on one end runs once for each node',
    split_linear_over_cat: 'a linear layer is split among its parts',
    split_linear_over_difference: 'a linear layer is split among its parts',
    add_at_each_end_first: None,
    sink_linear_past_sum: 'a linear layer follows the sum',
    sink_view_past_sum: None,
    narrow_first: None,
}


def rewrite(e: Expr, notes: dict[str, None], cancels: bool) -> Expr:
    """From the inputs up, until no rule applies."""

    @functools.cache
    def best(e: Expr) -> Expr:
        e = e.map(best)
        for rule, note in RULES.items():
            if cancels and rule is split_linear_over_difference:
                continue
            if (better := rule(e)) is not None:
                if note is not None and e.op not in ('view', 'columns'):
                    notes[note] = None
                return best(better)
        return e

    return best(e)


def _used(x: Expr, ends: object) -> Expr:
    """x, with a used node's row in place of each row that no edge reads.

    PyG never touches those rows, so they may hold a NaN, or a zero ahead of a `log`.
    Work on all the nodes would carry that into the gradients.
    """
    inner = x
    while inner.op in OPERATIONS:
        inner = next(operand for operand in inner.operands if operand.on)
    if inner.op == 'used':
        return x
    return Expr('used', (x, ends, x.shape.index(ROWS)), x.shape, x.dtype, NODES)


def _stored(x: Expr) -> Expr:
    """Sparse features as their non-zeros, and other rows as they are."""
    return x.first if x.op == 'dense' else x


def _finite(x: Expr, ends: object) -> Expr:
    """`_used`, but only if such a row is not finite: no other harms a linear layer."""
    return _used(x, ends)._replace(op='finite') if x.op == 'input' else x


def _share_an_end(parts: list[Expr]) -> bool:
    return all(p.op == 'gather' and p.args[1] == parts[0].args[1] for p in parts)


def _gathers(e: Expr) -> bool:
    return any(part.op == 'gather' for part in e.on_edges())


def _are_alike(e: Expr, parts: list[Expr]) -> bool:
    return [(part.shape, part.dtype) for part in parts] == [(e.shape, e.dtype)] * 2


def _terms(e: Expr) -> list[Expr]:
    if e.op == 'add' and _are_alike(e, e.operands):
        return [term for operand in e.operands for term in _terms(operand)]
    return [e]


def _total(terms: list[Expr]) -> Expr:
    return functools.reduce(functools.partial(make, 'add'), terms)


def _linear_of_each(parts: list[Expr], weights: Sequence[object], bias: object) -> Expr:
    """The bias goes to a gathered part, where it is added once for each node."""
    first = next((n for n, part in enumerate(parts) if part.op == 'gather'), 0)
    pairs = enumerate(zip(parts, weights))
    return _total(
        [make('linear', *pair, bias if n == first else None) for n, pair in pairs]
    )
