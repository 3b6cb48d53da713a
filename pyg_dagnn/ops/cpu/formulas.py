"""What a generated kernel can do to a row, with torch's derivative, NaN included."""

from collections.abc import Callable

from pyg_dagnn.jit.lanes import Numbers, equal, exp, expm1, log1p_of_unit, where

Formula = Callable[..., Numbers]


def _sigmoid(x: Numbers) -> Numbers:
    return 1 / (1 + exp(-x))


def _tanh(x: Numbers) -> Numbers:
    """Each of the two forms keeps the digits at its end of the range."""
    small, large = expm1(-2 * abs(x)), exp(-2 * abs(x))
    size = where(abs(x) < 0.5, small / (small + 2), 1 - 2 * large / (large + 1))
    return size.call('copysign', x)


def _softplus(x: Numbers) -> Numbers:
    return where(x > 20, x, where(x < 0, 0, x) + log1p_of_unit(exp(-abs(x))))


def _silu_slope(x: Numbers) -> Numbers:
    s = _sigmoid(x)
    return s * (1 + x * (1 - s))


def _sign(x: Numbers) -> Numbers:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _share(g: Numbers, own: Numbers, other: Numbers) -> Numbers:
    """Of the greater one's gradient."""
    return where(own < other, 0, where(equal(own, other), g * 0.5, g))


# The value y, and then the gradient of each argument, from the gradient g of y.
# Arguments that have none are numbers.
FORMULAS: dict[str, tuple[Formula, ...]] = {
    'add': (lambda a, b: a + b, lambda g, y, a, b: g, lambda g, y, a, b: g),
    'sub': (lambda a, b: a - b, lambda g, y, a, b: g, lambda g, y, a, b: -g),
    'mul': (lambda a, b: a * b, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    'div': (
        lambda a, b: a / b,
        lambda g, y, a, b: g / b,
        lambda g, y, a, b: -g * (y / b),
    ),
    'maximum': (
        lambda a, b: where(a > b, a, where(a <= b, b, a + b)),
        lambda g, y, a, b: _share(g, a, b),
        lambda g, y, a, b: _share(g, b, a),
    ),
    'minimum': (
        lambda a, b: where(a > b, b, where(a <= b, a, a + b)),
        lambda g, y, a, b: _share(g, b, a),
        lambda g, y, a, b: _share(g, a, b),
    ),
    'neg': (lambda x: -x, lambda g, y, x: -g),
    'abs': (lambda x: abs(x), lambda g, y, x: g * _sign(x)),
    'square': (lambda x: x * x, lambda g, y, x: g * (2 * x)),
    'sqrt': (lambda x: x.call('sqrt'), lambda g, y, x: g / (2 * y)),
    'exp': (exp, lambda g, y, x: g * y),
    'sigmoid': (_sigmoid, lambda g, y, x: g * (1 - y) * y),
    'tanh': (_tanh, lambda g, y, x: g * (1 - y * y)),
    'silu': (lambda x: x * _sigmoid(x), lambda g, y, x: g * _silu_slope(x)),
    'softplus': (_softplus, lambda g, y, x: where(x > 20, g, g * _sigmoid(x))),
    'relu': (lambda x: where(x <= 0, 0, x), lambda g, y, x: where(x <= 0, 0, g)),
    'leaky_relu': (
        lambda x, slope: where(x > 0, x, x * slope),
        lambda g, y, x, slope: where(x > 0, g, g * slope),
    ),
    'elu': (
        lambda x, alpha: where(x > 0, x, alpha * expm1(x)),
        lambda g, y, x, alpha: where(x > 0, g, g * alpha * exp(x)),
    ),
}


def better(m: Numbers, best: Numbers, sign: Numbers) -> Numbers:
    """The running maximum, or with a sign of -1 the minimum. A NaN stays."""
    return where(m * sign > best * sign, m, where(equal(m, m), best, m))


def tied(m: Numbers, best: Numbers, new: Numbers, count: Numbers) -> Numbers:
    """How many messages equal the `new` best, once m has been seen."""
    before = where(equal(best, new), count, 0)
    return where(equal(m, new), before + 1, before)


def sharers(best: Numbers, count: Numbers) -> Numbers:
    """torch also gives a share to the zero that the result started from."""
    return where(equal(best, 0), count + 1, count)


def won(m: Numbers, best: Numbers, share: Numbers) -> Numbers:
    """A message's gradient. The share of a NaN is infinite, and spreads as in torch."""
    return where(equal(m, best), share, share * 0)
