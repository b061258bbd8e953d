"""The compound operations in the forms that are best bounded on intervals.

A lowering keeps every digit by changing its formula at thresholds, each of which a bound would take for a
jump. These forms need fewer digits, and are analytic wherever the operation is.
"""

from __future__ import annotations

import math

from gibbs._expr.graph import Node
from gibbs._expr.lowering import Maker, is_cheap_exponent


def power(g: Maker, base: Node, exponent: Node) -> Node | None:
    if is_cheap_exponent(exponent):
        return None
    size = g("exp", exponent * g("log", abs(base)))
    # A negative base has a power only at a whole exponent.
    return size if abs(base) is base else g("where", base < 0, g("cos", exponent * math.pi), 1) * size


def copysign(g: Maker, size: Node, sign: Node) -> Node:
    return g("where", sign < 0, -abs(size), abs(size))


def log1p_scaled(g: Maker, x: Node, n: Node) -> Node:
    return g("where", n < 1e300, n * g("log1p", x / n), x)


def expm1_scaled(g: Maker, x: Node, c: Node) -> Node:
    return g("where", g("equal", c, 0), x, g("expm1", c * x) / c)


def log_gamma_ratio(g: Maker, x: Node, a: Node) -> Node:
    leading = (x + a - 0.5) * g("log1p", a / x) - a
    return g("where", x < 1e300, leading + (g("stirling", x + a) - g("stirling", x)), 0)


def betaln(g: Maker, a: Node, b: Node) -> Node:
    leading = (
        (0.5 - a) * g("log1p", b / a) + (0.5 - b) * g("log1p", a / b) - g("log", (a + b) / math.tau) * 0.5
    )
    stable = leading + (g("stirling", a) + g("stirling", b) - g("stirling", a + b))
    plain = g("gammaln", a) + g("gammaln", b) - g("gammaln", a + b)
    return g("where", a > 0, g("where", b > 0, stable, plain), plain)


def log_factorial(g: Maker, n: Node) -> Node:
    return g("gammaln", n + 1)
