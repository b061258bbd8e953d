"""Special functions in the forms that keep their digits, for the algorithms and the families' formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._core import ENERGY, Kernel, evaluate

LN2 = math.log(2)
_SIGN_BIT = np.int64(-(2**63))


def log_complement(log_p: Array) -> Array:
    """log(1 - p)."""
    return np.where(log_p < -LN2, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


def exp_remainder(x: Array) -> Array:
    """exp(x) − 1 − x, without cancellation."""
    series = np.ones_like(x)
    for k in range(11, 2, -1):
        series = 1 + series * x / k
    return np.where(np.abs(x) < 0.1, series * x * x / 2, np.where(x == np.inf, x, np.expm1(x) - x))


def log_ratio(a: Array, b: Array) -> Array:
    """log(a / b), accurate near 1 and beyond overflow."""
    return np.where(np.abs(a - b) < b / 2, np.log1p((a - b) / b), np.log(a) - np.log(b))


def weighted(chance: Values, value: Values) -> Array:
    """What cannot happen adds nothing, even if it is infinite or undefined."""
    return np.where(chance == 0, 0.0, chance * value)


def log_sphere_area(dimension: int) -> float:
    """Of the unit sphere in a space of so many dimensions."""
    return LN2 + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)


def spread_from_log(scale: Values, log_variance: Array) -> tuple[Array, Array]:
    """A unit and the variance in it, from the logarithm of the variance at scale 1."""
    huge = log_variance > 600
    unit = np.where(huge, np.exp(np.log(scale) + log_variance / 2), scale)
    return unit, np.where(huge, 1.0, np.exp(log_variance))


def on_arrays(function: Callable[..., Array]) -> Callable[..., Array]:
    """An expression as a function of arrays, traced when first called. ``summed`` adds up the last axis."""

    @cache
    def kernel(n_args: int) -> Kernel:
        from gibbs._backends.compiler import make_kernel
        from gibbs._expr.tracing import trace

        return make_kernel(trace(function, range(1, n_args + 1), ())[0], is_residual=False)

    def run(*arrays: Values, summed: bool = False) -> Array:
        args = same_ndim(0.0, *(np.asarray(x, np.float64) for x in arrays), 0.0)
        return np.asarray(evaluate(kernel(len(arrays)), ENERGY, args, (), int(summed)))

    return run


def _ranks(x: Array) -> Array:
    """Doubles as integers in the same order, and the reverse."""
    bits = x.view(np.int64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def first_where(holds: Callable[[Array], Array], before: Array, after: Array) -> Array:
    """The double nearest to ``before`` at which a condition holds, as it does at ``after``."""
    fails, passes = _ranks(before), _ranks(after)
    for _ in range(64):
        middle = (fails >> 1) + (passes >> 1) + (fails & passes & 1)
        if np.all((middle == fails) | (middle == passes)):
            break
        passed = holds(_ranks(middle).view(np.float64))
        fails, passes = np.where(passed, fails, middle), np.where(passed, middle, passes)
    return _ranks(passes).view(np.float64)
