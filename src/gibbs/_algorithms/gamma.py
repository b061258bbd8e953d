"""The gamma function's relatives on arrays, in forms that keep their digits at any size of the shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gibbs._algorithms.special import LN2, log_complement, on_arrays
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._expr import special as forms

# A tail is integrated until its density has fallen by about this many nats.
_DEPTH = 42.0

log_gamma_ratio = on_arrays(forms.log_gamma_ratio)


@cache
def _legendre_rule(size: int) -> tuple[Array, Array]:
    return special.roots_sh_legendre(size)


def log_beta_tails(
    a: Array, b: Values, z: Array, log_front: Callable[[Array], Array], gap: Array | None = None
) -> tuple[Array, Array]:
    """log P(X ≤ x) and log P(X > x) for X ~ Beta(a, b), at x = z / (b + z). At b = inf, a gamma's at z.

    ``log_front(which)`` gives log(x^a (1 − x)^b / B(a, b)) for those samples. ``gap`` is (a + b) x − a, for a
    caller who knows it better than z does.
    """
    b = np.broadcast_to(b, a.shape)
    # The smaller of x and 1 − x keeps its digits, so X is mirrored where need be.
    is_mirrored, odds = z > b, np.where(np.isinf(b), 0.0, np.minimum(z / b, b / z))
    x, first, second = odds / (1 + odds), np.where(is_mirrored, b, a), np.where(is_mirrored, a, b)
    count = np.where(is_mirrored, (a + b) * x, z / (1 + odds) + a * x)
    gap = count - first if gap is None else np.where(is_mirrored, -gap, gap)
    is_gamma = second > 1e18 * (1 + first + count) ** 2
    is_upper = np.where(first < 1, count > np.exp(-LN2 / first) * 0.75, gap > -0.3)
    # There SciPy's functions underflow, stop short or take long.
    far = ((np.abs(gap) > 30) & (gap * gap > 16 * count)) | (count > np.where(is_gamma, 1e6, 1e3))
    far |= count < np.where(first >= 1, 1e-3, np.where(first > 1e-12, np.finfo(float).tiny, 0))
    far &= count < math.inf
    is_upper[far] = gap[far] > 0
    is_gamma, log_small = is_gamma | (count == math.inf), np.zeros(len(z))
    pending = ~far
    for _ in range(2):
        for side, gamma, beta in (
            (pending & ~is_upper, special.gammainc, special.betainc),
            (pending & is_upper, special.gammaincc, special.betaincc),
        ):
            if (i := side & is_gamma).any():
                log_small[i] = np.log(gamma(first[i], count[i]))
            if (i := side & ~is_gamma).any():
                log_small[i] = np.log(beta(first[i], second[i], x[i]))
        # With tiny shapes the other tail may be far smaller.
        pending &= log_small > -0.1
        is_upper ^= pending
    if far.any():
        gap, count, x = gap[far], count[far], x[far]
        reach = _DEPTH / (
            np.abs(gap) / 2 + np.hypot(gap / 2, np.sqrt(count * (1 - x)) * math.sqrt(_DEPTH / 2))
        )
        columns = gap, count, np.maximum(x, 1e-100), np.where(gap > 0, reach, -reach)
        share = _tail_terms(*(column[:, None] for column in columns), *_legendre_rule(32), summed=True)
        log_small[far] = log_front(far) + np.log(share * reach)
    log_large, is_upper = log_complement(log_small), is_upper != is_mirrored
    return np.where(is_upper, log_large, log_small), np.where(is_upper, log_small, log_large)


@on_arrays
def _tail_terms(gap: Array, count: Array, x: Array, reach: Array, node: Array, weight: Array) -> Array:
    """The density of logit X a step further out, relative to that at x."""
    step = np.maximum(reach * node, -1e300)
    bend = forms.expm1mx(step) + forms.log1pmx(x * np.expm1(step)) / x
    return weight * np.exp(-gap * step - count * bend)


@on_arrays
def gamma_entropy(k: Array) -> Array:
    """Of the gamma distribution with this shape and mean 1."""
    return forms.with_limit(forms.gammaln_remainder(k) + (1 - k) * forms.digamma_remainder(k), -math.inf)


@on_arrays
def remainder_divergence(start: Array, end: Array, change: Array) -> Array:
    """How far `gammaln_remainder` lies above its tangent at ``start``. ``change`` is end − start."""
    near: Values = 0.0
    for node, weight in zip(*_legendre_rule(5), strict=True):
        x = start + node * change
        t = 1 / (x * x)
        # x² times the curvature.
        series = 1 / 2 + (1 / 6 + t * (-1 / 30 + t * (1 / 42 - t / 30))) / x
        bend = np.where(x > 30, series, 1 + x * (x * forms.trigamma(x + 1) - 1))
        near = near + weight * (1 - node) * bend * (change / x) ** 2
    rise = forms.stirling(end) - forms.stirling(start) - np.log(end / start) / 2
    return np.where(np.abs(change) < start / 16, near, rise - change * forms.digamma_remainder(start))


def count_crps(y: Array, below: Array, log_mass: Array, mean: Array, var: Array, theta: Array) -> Array:
    """Of a negative binomial or, if ``theta`` is minus its trials, a binomial. NaN where the terms cancel.

    ``below`` is P(Y ≤ y), and ``log_mass`` is log p at the floor of y.
    """
    unit = 1 / np.sqrt(np.maximum(1, 4 * var / np.minimum(np.abs(theta), 1)))
    columns = (np.expand_dims(x, -1) for x in (var, theta, unit))
    half_gini = _gini_terms(*columns, np.exp(np.arange(-192, 193) / 6), summed=True) / (6 * math.tau)
    score = (y - mean) * (2 * below - 1) + 2 * mean * (1 + np.floor(y) / theta) * np.exp(log_mass) - half_gini
    return np.where(np.isinf(y), math.inf, np.where(score >= 1e-4 * half_gini, score, np.nan))


@on_arrays
def _gini_terms(var: Array, theta: Array, unit: Array, node: Array) -> Array:
    """(1 − |φ(t)|²) / u for the characteristic function φ, at u = tan(t / 2). It is integrated in log u."""
    u = unit * node
    # Rounding must not take a binomial's logarithm below its pole.
    return -np.expm1(-forms.log1p_scaled((4 - 4e-15) * var / (1 + 1 / (u * u)), theta)) / u
