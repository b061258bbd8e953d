"""The upper tail of a weighted sum of independent χ²(1) variables."""

from __future__ import annotations

import math

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.special

from gibbs._base.arrays import Array
from gibbs._stats.fitting.results.reference import upper_tail


def weighted_tail(x: float, weights: Array, df: float = math.inf) -> float:
    """P(Σ weights · χ²(1) > x · χ²(df) / df), with relative accuracy however small it is.

    It inverts the moment generating function along a ray that leaves the saddle point and leans into the
    right half-plane, where the integrand decays instead of oscillating.
    """
    weights = weights[weights > 1e-12 * weights.max(initial=0)]
    if x <= 0 or not len(weights):
        return float(x <= 0)
    x, weights = x / weights.max(), weights / weights.max()
    bound = upper_tail(x, len(weights), df)
    if weights.min() > 1 - 1e-12 or bound == 0 or x < 1e-30:
        return bound

    def exponent(s: complex) -> complex:
        below = s * x if df == math.inf else df / 2 * scipy.special.log1p(2 * s * x / df)
        return -np.log(1 - 2 * s * weights).sum() / 2 - below - np.log(s)

    def slope(s: float) -> float:
        return np.sum(weights / (1 - 2 * s * weights)) - x / (1 + 2 * s * x / df) - 1 / s

    saddle = scipy.optimize.brentq(slope, 0.1 / (len(weights) + 1), 0.5 - 0.1 / (min(x, 2 * df) + 4))
    width = (2 * np.sum((weights / (1 - 2 * saddle * weights)) ** 2) + saddle**-2) ** -0.5
    peak, ray = exponent(saddle).real, width * np.exp(0.4j * np.pi)

    def integrand(log_distance: float) -> float:
        step = ray * math.exp(log_distance)
        return (np.exp(exponent(saddle + step) - peak) * step).imag

    far = max(math.log(200 / (x * width)), 5.0) + 50 / (1 + df)
    area = scipy.integrate.quad(integrand, -30, far, points=(-3, 0, 2), epsabs=0, epsrel=1e-10, limit=200)[0]
    return min(1.0, math.exp(peak) * area / math.pi)
