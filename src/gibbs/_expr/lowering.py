"""The compound operations in terms of simpler ones, so that every back end has them and they share terms.

The usual case is the first branch of a ``where``: generated C skips the second while no sample needs it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import reduce

from gibbs._expr.coefficients import MILLS_CENTRE, MILLS_EXCESS
from gibbs._expr.graph import Node

Maker = Callable[..., Node]

_MAX_CHEAP_EXPONENT = 16
_ROOT_2PI = math.sqrt(2 * math.pi)
# B_2k / (2k (2k - 1)), the coefficient of x^(1 - 2k) in Stirling's series, which is exact from 10 on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
# x (x + 1) ... (x + 9) is t times this polynomial in t = x (x + 9).
_TEN_STEPS = (40320, 12176, 1308, 60, 1)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """From the lowest power up."""
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], x.graph.constant(coefficients[-1]))


def _decay(g: Maker, op: str, x: Node, rate: int) -> Node:
    return g(op, abs(x) * -rate)


def is_cheap_exponent(exponent: Node) -> bool:
    """Whether the power is a few products and at most one root."""
    return exponent.is_constant and abs(exponent.value) <= _MAX_CHEAP_EXPONENT and exponent.value % 0.5 == 0


def power(g: Maker, base: Node, exponent: Node) -> Node | None:
    if not is_cheap_exponent(exponent):
        return None
    whole, half = divmod(abs(exponent.value), 1)
    if half and exponent.value < 0:
        base = base + 0  # the root of -0.0 would give -inf
    result = g("sqrt", base) if half else base.graph.constant(1)
    for bit in reversed(f"{int(whole):b}"):
        if bit == "1":
            result = result * base
        base = base * base
    return 1 / result if exponent.value < 0 else result


def rint(g: Maker, x: Node) -> Node:
    return g("where", abs(x) < 2.0**52, g("copysign", (abs(x) + 2.0**52) - 2.0**52, x), x)


def xlog(log: str, g: Maker, a: Node, b: Node) -> Node:
    return g("where", g("equal", a, 0), 0, a * g(log, b))


def shift(g: Maker, a: Node, b: Node) -> Node:
    """The larger, but finite."""
    return g("minimum", g("maximum", g("maximum", a, b), -sys.float_info.max), sys.float_info.max)


def logaddexp(g: Maker, a: Node, b: Node) -> Node:
    total = g("maximum", a, b) + g("log1p", _decay(g, "exp", a - b, 1))
    if any(x.is_constant and math.isfinite(x.value) for x in (a, b)):
        return total
    return g("where", g("not_equal", a, b), total, a + math.log(2))  # equal infinities


def expit(g: Maker, x: Node) -> Node:
    odds = _decay(g, "exp", x, 1)
    return g("where", x < 0, odds, 1) / (odds + 1)


def logistic_loss(g: Maker, x: Node, y: Node) -> Node:
    """From the side of the likelier class, so that a confident prediction stays accurate."""
    return g("log1p", _decay(g, "exp", x, 1)) + g("multiply_zero", g("where", x > 0, 1 - y, y), abs(x))


def logistic_gap(g: Maker, x: Node, y: Node) -> Node:
    """expit(x) - y."""
    odds, against = _decay(g, "exp", x, 1), g("where", x > 0, 1 - y, y)
    return g("where", x > 0, against - odds / (odds + 1), odds / (odds + 1) - against)


def cosh(g: Maker, x: Node) -> Node:
    growth = g("expm1", abs(x)) + 1
    return (growth + 1 / growth) * 0.5


def sinh(g: Maker, x: Node) -> Node:
    rise = g("expm1", abs(x))
    capped = g("minimum", rise, 1e18)  # keeps inf / inf out
    return g("copysign", (rise + capped / (capped + 1)) * 0.5, x)


def tanh(g: Maker, x: Node) -> Node:
    drop = _decay(g, "expm1", x, 2)
    return g("copysign", drop / (drop + 2), x)


def sech_squared(g: Maker, x: Node) -> Node:
    small = _decay(g, "exp", x, 2)
    return small / g("square", small + 1) * 4


def logcosh(g: Maker, x: Node) -> Node:
    """|x| + log1p(drop / 2) cancels near 0, where -log1p(-tanh^2) / 2 does not."""
    drop, is_near = _decay(g, "expm1", x, 2), abs(x) < 1
    log = g("log1p", g("where", is_near, -g("square", drop / (drop + 2)), drop * 0.5))
    return g("where", is_near, log * -0.5, abs(x) + log)


def log1pmx_series(g: Maker, x: Node, n_terms: int = 10) -> Node:
    s = x / (x + 2)
    return s * (s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(n_terms)]) - x)


def log1pmx(g: Maker, x: Node) -> Node:
    return g("where", abs(x) < 0.28, g("log1pmx_series", x), g("log1p", x) - x)


def log1p_gap(g: Maker, x: Node, inverse: Node) -> Node:
    return g("where", abs(x) < 0.28, -g("log1pmx_series", x), x + g("log", inverse))


def expm1mx(g: Maker, x: Node) -> Node:
    series = x * x * _polynomial(x, [1 / math.factorial(k + 2) for k in range(13)])
    return g("where", abs(x) < 0.35, series, g("expm1", x) - x)


def log1p_scaled(g: Maker, x: Node, n: Node) -> Node:
    return g("where", abs(x / n) > 1e-17, n * g("log1p", x / n), x)


def log1p_excess(g: Maker, x: Node) -> Node:
    """log1p(x) - x / (1 + x)."""
    share = x / (x + 1)
    return g("where", abs(share) < 0.25, -g("log1pmx_series", -share), g("log1p", x) - share)


def expm1_scaled(g: Maker, x: Node, c: Node) -> Node:
    return g("where", abs(c * x) > 1e-17, g("expm1", c * x) / c, x)


def exprel_derivative(order: int, g: Maker, x: Node) -> Node:
    """The first or second of expm1(x) / x: the integral of t^order exp(x t) from 0 to 1."""
    growth = g("exp", x)
    near = _polynomial(x, [1 / (math.factorial(k) * (k + 3)) for k in range(18)])
    far = (growth - (growth - 1) / x) / x
    if order == 1:
        return g("where", abs(x) < 1, (growth - x * near) * 0.5, far)
    return g("where", abs(x) < 1, near, (growth - far * 2) / x)


def poisson_deviance(g: Maker, y: Node, mean: Node) -> Node:
    x = (mean - y) / y
    far = g("xlogy", y, y / mean) + (mean - y)
    return g("where", abs(x) < 0.28, -y * g("log1pmx_series", x), far)


def stirling(g: Maker, x: Node) -> Node:
    """Below 10 it steps up by Γ(x + 10) = x (x + 1) ... (x + 9) Γ(x)."""
    z, t = g("where", x >= 10, x, x + 10), x * (x + 9)
    steps = g("log", g("power", z, 10) / (t * _polynomial(t, _TEN_STEPS))) + (x - 0.5) * g("log", z / x) - 10
    return (1 / z) * _polynomial(g("square", 1 / z), _STIRLING) + g("where", x >= 10, 0, steps)


def stirling_slope(g: Maker, x: Node) -> Node:
    z, t = g("where", x >= 10, x, x + 10), x * (x + 9)
    rise = _polynomial(t, [(k + 1) * c for k, c in enumerate(_TEN_STEPS)]) * (x * 2 + 9)
    steps = g("log", z / x) + (1 / x - 1 / z) * 0.5 - rise / (t * _polynomial(t, _TEN_STEPS))
    series = _polynomial(g("square", 1 / z), [-(2 * k + 1) * c for k, c in enumerate(_STIRLING)])
    return g("square", 1 / z) * series + g("where", x >= 10, 0, steps)


def log_gamma_ratio(g: Maker, x: Node, a: Node) -> Node:
    leading = x * g("log1pmx", a / x) + (a - 0.5) * g("log1p", a / x)
    return g("where", x < math.inf, leading + (g("stirling", x + a) - g("stirling", x)), 0)


def betaln(g: Maker, a: Node, b: Node) -> Node:
    small, large = g("where", a < b, a, b), g("where", a < b, b, a)
    stable = g("gammaln", small) - small * g("log", large) - g("log_gamma_ratio", large, small)
    return g("where", small > 0, stable, g("gammaln", a) + g("gammaln", b) - g("gammaln", a + b))


def log_factorial(g: Maker, n: Node) -> Node:
    return g("where", n < 32, g("small_log_factorial", n), g("gammaln", n + 1))


def _normal_tail(g: Maker, x: Node) -> tuple[Node, Node, Node]:
    """The normal's hazard at |x|, the excess of that over |x|, and its density."""
    r = 1 / (abs(x) + MILLS_CENTRE)
    excess = r * _polynomial(1 - r * (2 * MILLS_CENTRE), MILLS_EXCESS)
    return abs(x) + excess, excess, g("exp", x * x * -0.5) * (1 / _ROOT_2PI)


def log_ndtr(g: Maker, x: Node) -> Node:
    hazard, _, density = _normal_tail(g, x)
    log = g("log1p", g("where", x > 0, -(density / hazard), hazard * _ROOT_2PI - 1))
    return g("where", x > 0, log, x * x * -0.5 - log)


def inverse_mills(g: Maker, x: Node) -> Node:
    """The slope of log_ndtr."""
    hazard, _, density = _normal_tail(g, x)
    return g("where", x > 0, density / (1 - density / hazard), hazard)


def mills_excess(g: Maker, x: Node) -> Node:
    """inverse_mills(x) + x."""
    return g("where", x > 0, g("inverse_mills", x) + x, _normal_tail(g, x)[1])
