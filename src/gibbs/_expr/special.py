"""What a family's expression may call beside NumPy: SciPy's functions without SciPy, and stable forms.

One argument of each must be a traced array. Their derivatives are as accurate as their values.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gibbs._base.arrays import Array


def _operation(op: str) -> Callable[..., Array]:
    # By way of an operand, so that `import gibbs` need not load the tracer.
    return lambda *operands: next(x for x in operands if hasattr(x, "apply")).apply(op, *operands)


# As in scipy.special.
betaln, erf, erfc, expit = map(_operation, ("betaln", "erf", "erfc", "expit"))
gammaln, log_ndtr, xlog1py, xlogy = map(_operation, ("gammaln", "log_ndtr", "xlog1py", "xlogy"))
digamma, trigamma = map(_operation, ("digamma", "trigamma"))

logcosh = _operation("logcosh")
log1pmx = _operation("log1pmx")  # log1p(x) − x
log1p_gap = _operation("log1p_gap")  # (x, 1 / (1 + x)): x − log1p(x), even where 1 + x has no digits
saturated = _operation("saturated")  # (x, n): x / (1 + x / n)
expm1mx = _operation("expm1mx")  # expm1(x) − x
log1p_scaled = _operation("log1p_scaled")  # (x, n): n log1p(x / n), which is x at n = inf
expm1_scaled = _operation("expm1_scaled")  # (x, c): expm1(c x) / c, which is x at c = 0
logistic_loss = _operation("logistic_loss")  # (x, y): softplus(x) − y x
poisson_deviance = _operation("poisson_deviance")  # (y, mean): y log(y / mean) + mean − y
stirling = _operation("stirling")  # log Γ(x) − ((x − ½) log x − x + ½ log 2π), for x > 0
stirling_slope = _operation("stirling_slope")
log_gamma_ratio = _operation("log_gamma_ratio")  # (x, a): log Γ(x + a) − log Γ(x) − a log x; 0 at x = inf
log_factorial = _operation("log_factorial")  # of a count; generated C looks up those below 32
small_log_factorial = _operation("small_log_factorial")  # of a count below 32
# (a, b): the value of a and the derivatives of b, an equal formula that cancels only in its value.
with_derivatives_of = _operation("with_derivatives_of")
# (a, b): a, or else b where a is NaN, as at an infinite argument. It costs generated C nothing.
with_limit = _operation("with_limit")


def exprel(x: Array) -> Array:
    """expm1(x) / x."""
    return expm1_scaled(1.0, x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return _operation("logaddexp")(0.0, x)


def gammaln_remainder(x: Array) -> Array:
    """log Γ(x) − x log x + x."""
    return stirling(x) + (math.log(math.tau) - np.log(x)) / 2


def digamma_remainder(x: Array) -> Array:
    """ψ(x) − log x, which is the slope of that."""
    return stirling_slope(x) - 0.5 / x


def with_slopes(value: Array, *slopes: tuple[Array, Array]) -> Array:
    """The value, with a formula for its slope in each of some variables, where its own would cancel."""
    value = with_derivatives_of(value, 0.0)
    for variable, slope in slopes:
        value = _operation("with_slope")(value, variable, slope)
    return value
