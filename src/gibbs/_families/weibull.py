"""The Weibull distribution, as a model of log y."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.special import exp_remainder, log_complement, log_ratio
from gibbs._base.arrays import Array
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import exprel, with_limit
from gibbs._families.base import NormalisedLoss
from gibbs._model.parameter import LOG, SCALE, F
from gibbs._model.support import Reals


@public
class Weibull(NormalisedLoss):
    """Positive times with log y = f + scale · ε, where ε has Gumbel's distribution of minima.

    P(Y > y) = exp(−(y / exp(f))^(1 / scale)), so the usual Weibull shape is 1 / scale.

    Examples
    --------
    >>> gibbs.Weibull().given(0.0, scale=0.5).log_sf([1.0, 3.0]).round(12)
    array([-1., -9.])
    """

    _support = Reals(0, math.inf)
    _parameters = (F._replace(link=LOG), SCALE)
    _is_convex = True

    def __init__(self) -> None:
        self._set_up()

    @staticmethod
    def _energy(y: Array, f: Array, scale: Array) -> Array:
        u = (np.log(y) - f) / scale
        return np.where(y > 0, with_limit(np.exp(u) - u, math.inf) + np.log(y) + np.log(scale), math.inf)

    @staticmethod
    def _log_cdf(y: Array, f: Array, scale: Array) -> Array:
        u = (np.log(y) - f) / scale
        return np.where(u < 1, u + np.log(exprel(-np.exp(u))), np.log1p(-np.exp(-np.exp(u))))

    @staticmethod
    def _log_sf(y: Array, f: Array, scale: Array) -> Array:
        return -np.exp((np.log(y) - f) / scale)

    @staticmethod
    def _log_tails(y: Array, f: Array, scale: Array) -> tuple[Array, Array]:
        u = np.where(y == math.inf, y, np.where(y > 0, (np.log(y) - f) / scale, -math.inf))
        return np.where(u < -40, u, log_complement(-np.exp(u))), -np.exp(u)

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array, scale: Array) -> Array:
        return np.exp(f + scale * np.log(-(np.log(q) if upper else np.log1p(-q))))

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, scale: Array) -> Array:
        return np.exp(f + scale * np.log(generator.standard_exponential(shape)))

    @staticmethod
    def _mean(f: Array, scale: Array) -> Array:
        return np.exp(f + special.gammaln(1 + scale))

    @staticmethod
    def _spread(f: Array, scale: Array) -> tuple[Array, float]:
        excess = _above_tangent(1 + 2 * scale, 2 * scale) - 2 * _above_tangent(1 + scale, scale)
        log_share = np.where(scale > 1e-20, log_complement(-excess), 2 * np.log(scale * math.pi / 6**0.5))
        return np.exp(f + (special.gammaln(1 + 2 * scale) + log_share) / 2), 1.0

    @staticmethod
    def _mode(f: Array, scale: Array) -> Array:
        return np.where(scale < 1, np.exp(f + scale * np.log1p(-scale)), 0.0)

    @staticmethod
    def _entropy(f: Array, scale: Array) -> Array:
        return f + np.log(scale) + 1 + np.euler_gamma * (1 - scale)

    @staticmethod
    def _fisher(f: Array, scale: Array) -> Array:
        return scale**-2

    @staticmethod
    def _crps(y: Array, f: Array, scale: Array) -> Array:
        hazard, log_mean = np.exp((np.log(y) - f) / scale), f + special.gammaln(1 + scale)
        # E[min(Y, y)], and the same for two draws.
        capped = np.where(hazard > 1e-17, np.exp(log_mean + np.log(special.gammainc(scale, hazard))), y)
        return np.where(np.isinf(y), math.inf, y - 2 * capped + np.exp(log_mean - scale * math.log(2)))

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        change = (q[1] - p[1]) / p[1]
        of_scales = _above_tangent(q[1] / p[1], change)
        log_hazard = (q[0] - p[0]) / p[1] + (of_scales - np.euler_gamma * change + log_ratio(q[1], p[1]))
        return exp_remainder(log_hazard) + of_scales


def _above_tangent(x: Array, offset: Array) -> Array:
    """log Γ(x) less its tangent at 1, where ``offset`` is x − 1 with all its digits."""
    powers = np.arange(15, 1, -1)
    series = offset**2 * np.polyval(special.zeta(powers) / powers, -offset)
    return np.where(np.abs(offset) < 0.1, series, special.gammaln(x) + np.euler_gamma * offset)
