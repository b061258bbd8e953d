"""The negative binomial distribution."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.gamma import count_crps, log_beta_tails
from gibbs._algorithms.special import on_arrays
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import (
    digamma,
    gammaln,
    log1p_gap,
    log1p_scaled,
    log_factorial,
    saturated,
    stirling,
    stirling_slope,
    with_limit,
    with_slopes,
)
from gibbs._families.base import NormalisedLoss
from gibbs._families.poisson import Poisson
from gibbs._model.parameter import LOG, F, Parameter, Range
from gibbs._model.support import Integers

# Log-gammas of more than this cancel.
_LARGE = 512
_THETA = Range(1e-300, math.inf, "positive (at least 1e-300)")


@public
class NegativeBinomial(NormalisedLoss):
    """Counts with mean μ = exp(f) and variance μ + μ² / theta. At ``theta=inf`` it is `Poisson`.

    Examples
    --------
    >>> gibbs.NegativeBinomial().given(np.log(2.0), theta=[1.0, 4.0, np.inf]).var().round(12)
    array([6., 3., 2.])
    """

    _support = Integers(0)
    _parameters = (
        F._replace(link=LOG),
        Parameter("theta", _THETA, LOG, learned=True, search=(1e-8, 1e12), starts=(0.05, 100.0)),
    )
    _is_convex = True
    theta: Values

    def __init__(self, theta: ArrayLike = 1.0) -> None:
        self._set_up(theta=theta)

    @staticmethod
    def _energy(y: Array, f: Array, theta: Array) -> Array:
        mean, size, count = np.exp(f), _finite(theta), np.maximum(y, 1)
        total, log_odds = y + size, np.log(size) - f + np.log1p(mean / theta)
        ways = log_factorial(y) - gammaln(total) + gammaln(size)
        small = np.where(y > 0, ways + y * log_odds, 0) + log1p_scaled(mean, theta)
        # Loader's saddle-point form.
        stirlings = stirling(count) + stirling(size) - stirling(total)
        large = _deviance(count, mean, mean - count, theta) + np.log(math.tau * count * (total / size)) / 2
        value = np.where((total < _LARGE) | (y == 0), small, large + stirlings)
        digammas = y / total / size / 2 + (stirling_slope(total) - stirling_slope(size))
        return with_slopes(
            with_limit(value, math.inf),
            (y, digamma(y + 1) - digamma(total) + log_odds),
            (f, saturated(mean, theta) - y / (mean / theta + 1)),
            (theta, _gap_of_totals(y, mean, mean - y, size) - np.where(y > 0, digammas, 0)),
        )

    @staticmethod
    def _log_tails(y: Array, f: Array, theta: Array) -> tuple[Array, Array]:
        def log_front(i: Array) -> Array:
            return NegativeBinomial().given(f[i], theta=theta[i]).log_prob(y[i] + 1) + np.log(y[i] + 1)

        return log_beta_tails(y + 1, theta, np.exp(f), log_front)[::-1]

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array, theta: Array) -> Array:
        """Wilson and Hilferty's, for the gamma with these moments."""
        z, width = special.ndtri(q) * (-1 if upper else 1), np.sqrt(np.exp(-f) + 1 / theta) / 3
        return np.exp(f) * np.maximum(1 + width * (z - width), 0) ** 3

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, theta: Array) -> Array:
        size = np.minimum(theta, 1e300)
        return Poisson().given(f + np.log(generator.standard_gamma(size, shape) / size)).sample(rng=generator)

    @staticmethod
    def _mean(f: Array, theta: Array) -> Array:
        return np.exp(f)

    @staticmethod
    def _var(f: Array, theta: Array) -> Array:
        return np.exp(f) + np.where(theta < math.inf, np.exp(2 * f - np.log(theta)), 0)

    @staticmethod
    def _std(f: Array, theta: Array) -> Array:
        return np.hypot(np.exp(f / 2), np.exp(f - np.log(theta) / 2))

    @staticmethod
    def _mode(f: Array, theta: Array) -> Array:
        return np.where(theta > 1, np.floor(np.exp(f) * (1 - 1 / theta)), 0.0)

    @staticmethod
    def _fisher(f: Array, theta: Array) -> Array:
        return 1 / (np.exp(-f) + 1 / theta)

    @staticmethod
    def _crps(y: Array, f: Array, theta: Array) -> Array:
        y, f, theta = same_ndim(y, f, theta)  # type: ignore[assignment]
        p = NegativeBinomial().given(f, theta=theta)
        return count_crps(y, p.cdf(y), p.log_prob(np.floor(y)), p.mean(), p.var(), theta)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        mean = np.exp(q[0])
        deviance = _deviance_on_arrays(mean, np.exp(p[0]), mean * np.expm1(p[0] - q[0]), q[2])
        return np.where(q[2] == p[2], deviance, np.nan)


def _finite(theta: Array) -> Array:
    return np.where(theta < math.inf, theta, 1e300)


def _gap_of_totals(y: Array, mean: Array, excess: Array, size: Array) -> Array:
    return log1p_gap(-excess / (size + mean), (size + mean) / (y + size))


def _deviance(y: Array, mean: Array, excess: Array, theta: Array) -> Array:
    """Half the deviance, where ``excess`` is mean − y with all its digits."""
    rise = mean / theta + 1
    own = y * log1p_gap(excess / rise / y, y / (mean / rise) / (y / theta + 1))
    return own + np.where(theta < math.inf, theta, 0) * _gap_of_totals(y, mean, excess, _finite(theta))


_deviance_on_arrays = on_arrays(_deviance)
