"""The log-normal distribution."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.special import log_complement
from gibbs._base.arrays import Array
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import log_ndtr
from gibbs._families.base import NormalisedLoss
from gibbs._families.normal import normal_kl
from gibbs._model.parameter import LOG, SCALE, F
from gibbs._model.support import Reals


@public
class LogNormal(NormalisedLoss):
    """Positive amounts with log y = f + scale · ε, for a standard normal ε. So exp(f) is the median.

    Examples
    --------
    >>> p = gibbs.LogNormal().given(np.log(3.0), scale=0.5)
    >>> round(float(p.icdf(0.5)), 12), round(float(p.mean()), 4)
    (3.0, 3.3994)
    """

    _support = Reals(0, math.inf)
    _parameters = (F._replace(link=LOG), SCALE)
    _is_convex = True

    def __init__(self) -> None:
        self._set_up()

    @staticmethod
    def _energy(y: Array, f: Array, scale: Array) -> Array:
        u = (np.log(y) - f) / scale
        return np.where(y > 0, u * u / 2 + np.log(y) + (np.log(scale) + math.log(math.tau) / 2), math.inf)

    @staticmethod
    def _log_cdf(y: Array, f: Array, scale: Array) -> Array:
        return log_ndtr((np.log(y) - f) / scale)

    @staticmethod
    def _log_sf(y: Array, f: Array, scale: Array) -> Array:
        return log_ndtr(-((np.log(y) - f) / scale))

    @staticmethod
    def _log_tails(y: Array, f: Array, scale: Array) -> tuple[Array, Array]:
        u = np.where(y == math.inf, y, np.where(y > 0, (np.log(y) - f) / scale, -math.inf))
        return special.log_ndtr(u), special.log_ndtr(-u)

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array, scale: Array) -> Array:
        return np.exp(f + (-scale if upper else scale) * special.ndtri(q))

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, scale: Array) -> Array:
        return np.exp(f + scale * generator.standard_normal(shape))

    @staticmethod
    def _mean(f: Array, scale: Array) -> Array:
        return np.exp(f + scale * scale / 2)

    @staticmethod
    def _spread(f: Array, scale: Array) -> tuple[Array, float]:
        square = scale * scale
        log_share = np.where(scale > 1e-10, log_complement(-square) / 2, np.log(scale))
        return np.exp(f + square + log_share), 1.0

    @staticmethod
    def _mode(f: Array, scale: Array) -> Array:
        return np.exp(f - scale * scale)

    @staticmethod
    def _entropy(f: Array, scale: Array) -> Array:
        return f + np.log(scale) + (1 + math.log(math.tau)) / 2

    @staticmethod
    def _fisher(f: Array, scale: Array) -> Array:
        return scale**-2

    @staticmethod
    def _crps(y: Array, f: Array, scale: Array) -> Array:
        u, log_mean = np.where(y > 0, (np.log(y) - f) / scale, -math.inf), f + scale * scale / 2
        above, below = (np.exp(log_mean + special.log_ndtr(x)) for x in (-scale / math.sqrt(2), u - scale))
        return y * special.erf(u / math.sqrt(2)) + 2 * (above - below)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        return normal_kl(q, p)
