"""The table of operations. Tracing, derivatives, the search for kinks and every back end read it."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Flag, auto
from functools import cache, partial
from typing import NamedTuple

from gibbs._expr import bounds, lowering
from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.graph import Graph, Node


class Trait(Flag):
    NONE = 0
    KINK = auto()  # where its operands tie, or its one operand is 0
    JUMP = auto()  # likewise
    STAIRCASE = auto()  # it jumps at evenly spaced values of its first operand, without end
    EVEN = auto()
    NON_NEGATIVE = auto()
    POSITIVE = auto()
    KEEPS_ZERO = auto()  # it is 0 only where its operand is
    PIECEWISE_LINEAR = auto()
    WELL_CONDITIONED = auto()  # enough for float32
    REVEALS = auto()  # it is finite only if all its operands are


class Operation(NamedTuple):
    """One row. A primitive has no ``lowering``, and each back end renders it; the rest are made of those."""

    arity: int
    # The module that has a function of this name. Pickles hold these names, so none may change its meaning.
    module: str | None = None
    # Takes the algebra, the result, the operands and the operands' derivatives. Without it the lowering is
    # differentiated.
    derivative: Callable[..., Node] | None = None
    # The operands that it has a derivative in. It is a step function of the others.
    smooth_in: slice = slice(None)
    # Takes the maker of nodes and the operands. It may decline with None.
    lowering: Callable[..., Node | None] | None = None
    # Likewise, but to be bounded on intervals. A row without it is bounded in C (bounds.h), or as lowered.
    bound: Callable[..., Node | None] | None = None
    # On vectors in generated C, where it goes before the lowering. It may give NaN in a rare case.
    c: str | None = None
    # On a framework's arrays, likewise. By default it is the infix, or its name in ``xp`` or in ``special``.
    array: str | None = None
    infix: tuple[str, int] | None = None  # Python's symbol, and how tightly that binds
    inverse: str | None = None
    shrinks: int | None = None  # the operand that it could bring back into range after an overflow
    traits: Trait = Trait.NONE
    cost: float = 0.1  # rough nanoseconds per sample


def _chain(*partials: Callable[..., Node]) -> Callable[..., Node]:
    """The chain rule. Each partial derivative takes the algebra, the result and the operands."""

    def derivative(m: CarefulAlgebra, z: Node, *rest: Node) -> Node:
        operands, total = rest[: len(partials)], m.zero
        for slope, change in zip(partials, rest[len(partials) :], strict=True):
            if change is not m.zero:
                total = m.add(total, m.multiply(slope(m, z, *operands), change))
        return total

    return derivative


def _slope_is(op: str) -> Callable[..., Node]:
    return _chain(lambda m, z, x: m(op, x))


def _over(denominator: Callable[..., Node]) -> Callable[..., Node]:
    """With dx on top, so that the next derivative never squares a large denominator."""
    return lambda m, z, x, dx: m.divide(dx, denominator(m, x))


def _product_rule(m: CarefulAlgebra, z: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return m.add(m.multiply(da, b), m.multiply(a, db))


def _quotient_rule(m: CarefulAlgebra, z: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return m.divide(m.subtract(da, m.multiply(z, db)), b)


def _power_rule(m: CarefulAlgebra, z: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    through_base = m.zero
    if da is not m.zero:
        lower = m("power", a, b - 1) if lowering.is_cheap_exponent(b) else m.power_less_one(z)
        through_base = m.multiply(m.multiply(b, lower), da)
    return m.add(through_base, m.multiply(m.multiply(z, m("log", a)), db))


def _cosine_rule(m: CarefulAlgebra, z: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    sine = m("cosine", b, a)
    return m.divide(m.multiply(sine, m.subtract(m.multiply(sine, da), m.multiply(z, db))), m("hypot", a, b))


def _xlog_rule(log: str, m: CarefulAlgebra, z: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
    return m.add(m.multiply(da, m(log, b)), m.divide(m.multiply(a, db), b if log == "log" else b + 1))


def _log1p_scaled_rule(m: CarefulAlgebra, z: Node, x: Node, n: Node, dx: Node, dn: Node) -> Node:
    return m.add(m.divide(dx, x / n + 1), m.multiply(m("log1p_excess", x / n), dn))


def _saturated_rule(m: CarefulAlgebra, z: Node, x: Node, n: Node, dx: Node, dn: Node) -> Node:
    share = m("saturated", x / n, 1)
    return m.add(m.divide(m.divide(dx, x / n + 1), x / n + 1), m.multiply(share * share, dn))


def _log_of_ratio(m: CarefulAlgebra, z: Node, a: Node, b: Node) -> Node:
    return m("where", a < b, -m("log1p", (b - a) / a), m("log1p", (a - b) / b))


def _one_less_ratio(m: CarefulAlgebra, z: Node, a: Node, b: Node) -> Node:
    return m("with_derivatives_of", (b - a) / b, -(a / b))


def _bell(height: float) -> Callable[..., Node]:
    return _chain(lambda m, z, x: m.times(height / math.sqrt(math.pi), m("exp", -(x * x))))


def _logistic_density(m: CarefulAlgebra, z: Node, x: Node, *_: Node) -> Node:
    return m.multiply(m("expit", x), m("expit", -x))


_T, _STEP = Trait, slice(0)
_FLOAT32 = _T.WELL_CONDITIONED
_LINEAR = _T.PIECEWISE_LINEAR | _FLOAT32
_SIZE = _T.NON_NEGATIVE | _T.KEEPS_ZERO
_numpy, _scipy = partial(Operation, module="np"), partial(Operation, module="scipy.special")
_comparison = partial(_numpy, 2, smooth_in=_STEP, traits=_T.JUMP | _LINEAR)
_staircase = partial(_numpy, 1, smooth_in=_STEP, traits=_T.STAIRCASE)

# fmt: off
OPERATIONS: dict[str, Operation] = {
    # Arithmetic.
    "negative": _numpy(1, derivative=lambda m, z, x, dx: m.negative(dx), c="-{0}", inverse="negative",
                       traits=_LINEAR | _T.REVEALS),
    "add": _numpy(2, derivative=lambda m, z, a, b, da, db: m.add(da, db), c="{0} + {1}", infix=("+", 1),
                  traits=_LINEAR | _T.REVEALS),
    "subtract": _numpy(2, derivative=lambda m, z, a, b, da, db: m.subtract(da, db), c="{0} - {1}",
                       infix=("-", 1), traits=_LINEAR | _T.REVEALS),
    "multiply": _numpy(2, derivative=_product_rule, c="{0} * {1}", infix=("*", 2),
                       traits=_FLOAT32 | _T.REVEALS),
    "divide": _numpy(2, derivative=_quotient_rule, c="{0} / {1}", infix=("/", 2), shrinks=1, traits=_FLOAT32),
    # In these two an exact zero beats infinity and NaN.
    "multiply_zero": Operation(2, derivative=_product_rule, c="{0} * {1}", bound=lambda g, a, b: a * b,
                               array="xp.where(fw.either({0} == 0, {1} == 0), 0.0, {0} * {1})"),
    "divide_zero": Operation(2, derivative=_quotient_rule, c="{0} / {1}", bound=lambda g, a, b: a / b,
                             array="xp.where({0} == 0, 0.0, {0} / {1})"),
    "square": _numpy(1, derivative=_chain(lambda m, z, x: m.times(2, x)), c="{0} * {0}",
                     traits=_SIZE | _T.EVEN | _FLOAT32 | _T.REVEALS),
    "sqrt": _numpy(1, c="vsqrt({0})", shrinks=0, traits=_SIZE | _FLOAT32 | _T.REVEALS,
                   # Adding 0 turns -0.0 into 0.0.
                   derivative=lambda m, z, x, dx: m.times(0.5, m.divide(dx, z + 0 if m.is_careful else z))),
    "power": _numpy(2, derivative=_power_rule, lowering=lowering.power, infix=("**", 4), shrinks=0,
                    traits=_FLOAT32, cost=2, bound=bounds.power),
    "hypot": _numpy(2, derivative=_chain(lambda m, z, a, b: m("cosine", a, b),
                                         lambda m, z, a, b: m("cosine", b, a)),
                    c="vhypot({0}, {1})", traits=_T.NON_NEGATIVE | _T.EVEN | _FLOAT32 | _T.REVEALS, cost=1,
                    bound=lambda g, a, b: g("sqrt", a * a + b * b)),
    "cosine": Operation(2, derivative=_cosine_rule,
                        lowering=lambda g, a, b: g("divide_zero", a, g("hypot", a, b))),

    # Kinks and jumps.
    "absolute": _numpy(1, derivative=_chain(lambda m, z, x: m.sign(x)), c="vabs({0})",
                       traits=_T.KINK | _SIZE | _LINEAR | _T.REVEALS),
    "sign": _numpy(1, smooth_in=_STEP, c="vsign({0})", traits=_T.JUMP | _T.KEEPS_ZERO | _LINEAR,
                   bound=lambda g, x: (x > 0) - (x < 0)),
    "copysign": Operation(2, smooth_in=_STEP, c="vcopysign({0}, {1})", bound=bounds.copysign,
                          array="xp.copysign({0}, {1})"),
    # |b|, with the sign of b decided by a.
    "signed": Operation(2, derivative=lambda m, z, a, b, db: m.multiply(a, db), smooth_in=slice(1, None),
                        lowering=lambda g, a, b: abs(b)),
    "minimum": _numpy(2, derivative=lambda m, z, a, b, da, db: m("where", b < a, db, da),
                      c="vminimum({0}, {1})", traits=_T.KINK | _LINEAR,
                      bound=lambda g, a, b: -g("maximum", -a, -b)),
    "maximum": _numpy(2, derivative=lambda m, z, a, b, da, db: m("where", a < b, db, da),
                      c="vmaximum({0}, {1})", traits=_T.KINK | _LINEAR),
    "less": _comparison(c="lt({0}, {1})", infix=("<", 0)),
    "less_equal": _comparison(c="le({0}, {1})", infix=("<=", 0)),
    "equal": _comparison(c="eq({0}, {1})", infix=("==", 0)),
    "not_equal": _comparison(c="ne({0}, {1})", infix=("!=", 0), bound=lambda g, a, b: 1 - g("equal", a, b)),
    # No jump of a loss: it chooses between two ways to compute one number.
    "is_huge": Operation(1, smooth_in=_STEP, lowering=lambda g, x: abs(x) > 1e300),
    "where": _numpy(3, derivative=lambda m, z, c, a, b, da, db: m("where", c, da, db),
                    smooth_in=slice(1, None), c="choose({0}, {1}, {2})", traits=_LINEAR),
    "floor": _staircase(c="vfloor({0})"),
    "ceil": _staircase(lowering=lambda g, x: -g("floor", -x)),
    "rint": _staircase(lowering=lowering.rint, c="vround({0})", array="xp.round({0})"),
    "remainder": _numpy(2, derivative=_chain(lambda m, z, a, b: m.one,
                                             lambda m, z, a, b: m.negative(m("rint", (a - z) / b))),
                        c="vremainder({0}, {1})", infix=("%", 2), traits=_T.STAIRCASE, cost=1),

    # Exponentials and logarithms.
    "exp": _numpy(1, derivative=_slope_is("exp"), c="exp_unless_extreme({0})", inverse="log",
                  traits=_T.POSITIVE, cost=1),
    "expm1": _numpy(1, derivative=_slope_is("exp"), c="expm1_or_nan({0})", inverse="log1p", traits=_FLOAT32,
                    cost=1),
    "log": _numpy(1, derivative=_over(lambda m, x: x), c="finish_log(start_log_or_nan({0}))", inverse="exp",
                  shrinks=0, traits=_T.REVEALS, cost=1),
    "log1p": _numpy(1, derivative=_over(lambda m, x: x + 1), c="finish_log(start_log1p_or_nan({0}))",
                    inverse="expm1", shrinks=0, traits=_FLOAT32 | _T.REVEALS, cost=1),
    "xlogy": _scipy(2, derivative=partial(_xlog_rule, "log"), lowering=partial(lowering.xlog, "log"),
                    shrinks=1, cost=1, bound=lambda g, a, b: a * g("log", b)),
    "xlog1py": _scipy(2, derivative=partial(_xlog_rule, "log1p"), lowering=partial(lowering.xlog, "log1p"),
                      shrinks=1, cost=1, bound=lambda g, a, b: a * g("log1p", b)),
    "logaddexp": _numpy(2, derivative=_chain(lambda m, z, a, b: m("expit", a - b),
                                             lambda m, z, a, b: m("expit", -(a - b))),
                        lowering=lowering.logaddexp, traits=_FLOAT32, cost=2),
    # Any number that keeps exponentials in range. It cancels, and bounds keep them in range by themselves.
    "shift": Operation(2, smooth_in=_STEP, lowering=lowering.shift,
                       bound=lambda g, a, b: a.graph.constant(0)),
    "expit": _scipy(1, derivative=_chain(_logistic_density), lowering=lowering.expit, traits=_T.POSITIVE,
                    cost=1, bound=lambda g, x: g("exp", -g("softplus", -x))),
    "cosh": _numpy(1, derivative=_slope_is("sinh"), lowering=lowering.cosh,
                   traits=_T.POSITIVE | _T.EVEN | _FLOAT32, cost=1,
                   bound=lambda g, x: g("exp", g("logcosh", x))),
    "sinh": _numpy(1, derivative=_slope_is("cosh"), lowering=lowering.sinh, inverse="arcsinh", cost=2,
                   bound=lambda g, x: g("tanh", x) * g("cosh", x)),
    "tanh": _numpy(1, derivative=_slope_is("sech_squared"), lowering=lowering.tanh,
                   traits=_T.KEEPS_ZERO | _FLOAT32, cost=2),
    "sech_squared": Operation(1, derivative=_chain(lambda m, z, x: m.times(-2, m.multiply(z, m("tanh", x)))),
                              lowering=lowering.sech_squared,
                              bound=lambda g, x: g("exp", g("logcosh", x) * -2)),

    # The C library's, one sample at a time.
    "sin": _numpy(1, derivative=_slope_is("cos"), c="by_lane(sin, {0})", cost=20),
    "cos": _numpy(1, derivative=_chain(lambda m, z, x: m.negative(m("sin", x))), c="by_lane(cos, {0})",
                  cost=20),
    "arctan": _numpy(1, derivative=_over(lambda m, x: x * x + 1), c="by_lane(atan, {0})",
                     traits=_T.KEEPS_ZERO, cost=20),
    "arcsinh": _numpy(1, derivative=_over(lambda m, x: m("hypot", x, 1)), c="by_lane(asinh, {0})",
                      inverse="sinh", shrinks=0, cost=20),
    "erf": _scipy(1, derivative=_bell(2), c="by_lane(erf, {0})", traits=_T.KEEPS_ZERO, cost=20),
    "erfc": _scipy(1, derivative=_bell(-2), c="by_lane(erfc, {0})", cost=20),

    # The gamma function and the normal distribution.
    "gammaln": _scipy(1, derivative=_slope_is("digamma"), c="gammaln_or_nan({0})", cost=3),
    "digamma": Operation(1, derivative=_slope_is("trigamma"), c="digamma_or_nan({0})", cost=2),
    "trigamma": Operation(1, c="trigamma_or_nan({0})", cost=2, array="special.polygamma(1, {0})"),
    "betaln": _scipy(2, lowering=lowering.betaln, cost=12, bound=bounds.betaln),
    "log_ndtr": _scipy(1, derivative=_slope_is("inverse_mills"), lowering=lowering.log_ndtr, cost=5),
    "inverse_mills": Operation(1, lowering=lowering.inverse_mills,
                               derivative=_chain(lambda m, z, x: -m.multiply(z, m("mills_excess", x)))),
    "mills_excess": Operation(1, lowering=lowering.mills_excess),

    # Forms that do not cancel, and their derivatives. special.py says what each is.
    "logcosh": Operation(1, derivative=_slope_is("tanh"), lowering=lowering.logcosh,
                         traits=_SIZE | _T.EVEN | _FLOAT32, cost=2),
    "log1pmx": Operation(1, derivative=lambda m, z, x, dx: m.negative(m.multiply(m("saturated", x, 1), dx)),
                         lowering=lowering.log1pmx, cost=2, bound=lambda g, x: g("log1p", x) - x),
    # x / (1 + x / n), whose slope the quotient rule would lose at a large x.
    "saturated": Operation(2, derivative=_saturated_rule, lowering=lambda g, x, n: x / (x / n + 1)),
    "log1pmx_series": Operation(1, lowering=lowering.log1pmx_series, c="log1p_minus_x_near_zero({0})",
                                cost=1),
    "expm1mx": Operation(1, derivative=_slope_is("expm1"), lowering=lowering.expm1mx, cost=2,
                         bound=lambda g, x: g("expm1", x) - x),
    "log1p_scaled": Operation(2, derivative=_log1p_scaled_rule, lowering=lowering.log1p_scaled, shrinks=0,
                              traits=_FLOAT32, cost=1, bound=bounds.log1p_scaled),
    "log1p_excess": Operation(1, lowering=lowering.log1p_excess,
                              derivative=_chain(lambda m, z, x: m.divide(m("saturated", x, 1), x + 1))),
    "expm1_scaled": Operation(2, derivative=_chain(lambda m, z, x, c: m("exp", c * x),
                                                   lambda m, z, x, c: m.multiply(x * x, m("exprel1", c * x))),
                              lowering=lowering.expm1_scaled, cost=1, bound=bounds.expm1_scaled),
    "exprel1": Operation(1, derivative=_slope_is("exprel2"), lowering=partial(lowering.exprel_derivative, 1)),
    "exprel2": Operation(1, lowering=partial(lowering.exprel_derivative, 2)),
    "logistic_loss": Operation(2, derivative=_chain(lambda m, z, x, y: m("logistic_gap", x, y),
                                                    lambda m, z, x, y: m.negative(x)),
                               lowering=lowering.logistic_loss, traits=_FLOAT32, cost=2,
                               bound=lambda g, x, y: g("softplus", x) - x * y),
    "logistic_gap": Operation(2, derivative=_chain(_logistic_density, lambda m, z, x, y: -m.one),
                              lowering=lowering.logistic_gap),
    "poisson_deviance": Operation(2, derivative=_chain(_log_of_ratio, _one_less_ratio),
                                  lowering=lowering.poisson_deviance, cost=3,
                                  bound=lambda g, y, mean: y * g("log", y / mean) + (mean - y)),
    "stirling": Operation(1, derivative=_slope_is("stirling_slope"), lowering=lowering.stirling, cost=4),
    "stirling_slope": Operation(1, lowering=lowering.stirling_slope),
    "log_gamma_ratio": Operation(2, lowering=lowering.log_gamma_ratio, cost=10, bound=bounds.log_gamma_ratio),
    "log_factorial": Operation(1, derivative=_chain(lambda m, z, n: m("digamma", n + 1)),
                               lowering=lowering.log_factorial, cost=3, bound=bounds.log_factorial),
    "small_log_factorial": Operation(1, lowering=lambda g, n: g("where", n < 2, 0, g("gammaln", n + 1)),
                                     c="look_up(LOG_FACTORIALS, {0})", bound=bounds.log_factorial),
    "with_derivatives_of": Operation(2, derivative=lambda m, z, a, b, db: db, smooth_in=slice(1, None),
                                     lowering=lambda g, a, b: a, cost=0),
    "with_slope": Operation(3, derivative=lambda m, z, a, x, slope, da, dx: m.add(da, m.multiply(slope, dx)),
                            smooth_in=slice(2), lowering=lambda g, a, x, slope: a, cost=0),
    "log1p_gap": Operation(2, derivative=lambda m, z, x, inverse, dx: m.multiply(m.multiply(x, inverse), dx),
                           smooth_in=slice(1), lowering=lowering.log1p_gap, cost=2),
    "with_limit": Operation(2, derivative=lambda m, z, a, b, da: da, smooth_in=slice(1), c="{0}",
                            lowering=lambda g, a, b: g("where", g("equal", a, a), a, b)),
}
# fmt: on


@cache
def having(traits: Trait) -> frozenset[str]:
    """The operations with any of these traits."""
    return frozenset(name for name, row in OPERATIONS.items() if row.traits & traits)


def lower(graph: Graph, op: str, *operands: Node | float) -> Node:
    """The operation in primitives. ``rewritten(roots, partial(lower, graph))`` lowers whole expressions."""
    if op in OPERATIONS and (rule := OPERATIONS[op].lowering):
        return rule(partial(lower, graph), *map(graph.lift, operands)) or graph(op, *operands)
    return graph(op, *operands)
