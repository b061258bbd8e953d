"""Spell the compound operations in those that the evaluator has, so that they share their exponentials."""

from __future__ import annotations

import math
import sys

from gibbs._expr.graph import Graph, Node

_MAX_CHEAP_EXPONENT = 16


def is_cheap_exponent(exponent: Node) -> bool:
    """Whether the power is a few products and at most one root."""
    return exponent.is_constant and abs(exponent.value) <= _MAX_CHEAP_EXPONENT and exponent.value % 0.5 == 0


def lower(g: Graph, op: str, *args: Node) -> Node:
    a, b = args[0], args[-1]
    match op:
        case "power" if is_cheap_exponent(b):
            return _power(g, a, b.value)
        case "shift":  # the larger, but finite
            return g("minimum", g("maximum", g("maximum", a, b), -sys.float_info.max), sys.float_info.max)
        case "signed":
            return g("absolute", b)
        case "cosine":
            return g("divide_zero", a, g("hypot", a, b))
        case "xlogy" | "xlog1py":
            product = g("multiply", a, g("log" if op == "xlogy" else "log1p", b))
            return g("where", g("equal", a, 0), 0, product)
        case "expit":
            small = _decay(g, "exp", a, 1)
            return g("divide", g("where", g("less", a, 0), small, 1), g("add", small, 1))
        case "logaddexp":
            total = g("add", g("maximum", a, b), g("log1p", _decay(g, "exp", g("subtract", a, b), 1)))
            if any(x.is_constant and math.isfinite(x.value) for x in args):
                return total
            return g("where", g("equal", a, b), g("add", a, math.log(2)), total)  # equal infinities
        case "tanh":
            drop = _decay(g, "expm1", a, 2)
            return g("copysign", g("divide", drop, g("add", drop, 2)), a)
        case "logcosh":
            return g("add", g("absolute", a), g("log1p", g("multiply", _decay(g, "expm1", a, 2), 0.5)))
        case "sech_squared":
            small = _decay(g, "exp", a, 2)
            return g("multiply", g("divide", small, g("square", g("add", small, 1))), 4)
        case "cosh" | "sinh":
            return _hyperbolic(g, op, a)
    return g(op, *args)


def _decay(g: Graph, op: str, x: Node, rate: int) -> Node:
    return g(op, g("multiply", g("absolute", x), -rate))


def _hyperbolic(g: Graph, op: str, x: Node) -> Node:
    rise = g("expm1", g("absolute", x))
    if op == "cosh":
        growth = g("add", rise, 1)
        return g("multiply", g("add", growth, g("divide", 1, growth)), 0.5)
    capped = g("minimum", rise, 1e18)  # keeps inf / inf out
    return g("copysign", g("multiply", g("add", rise, g("divide", capped, g("add", capped, 1))), 0.5), x)


def _power(g: Graph, base: Node, exponent: float) -> Node:
    whole, half = divmod(abs(exponent), 1)
    if half and exponent < 0:
        base = g("add", base, 0)  # the root of -0.0 would give -inf
    result = g("sqrt", base) if half else g.constant(1)
    for bit in reversed(f"{int(whole):b}"):
        if bit == "1":
            result = g("multiply", result, base)
        base = g("square", base)
    return g("divide", 1, result) if exponent < 0 else result
