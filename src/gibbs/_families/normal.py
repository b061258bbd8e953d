"""The normal distribution, with its standard deviation as the scale."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.special import exp_remainder, log_ratio
from gibbs._base.arrays import Array
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import log_ndtr
from gibbs._families.base import ResidualLoss


@public
class Normal(ResidualLoss):
    """ρ(u) = u² / 2: a normal distribution with mean ``f`` and standard deviation ``scale``.

    Examples
    --------
    >>> round(float(gibbs.Normal().given(1.0, scale=2.0).cdf(3.0)), 6)
    0.841345
    """

    _suits_float32 = True
    _is_convex = _is_quadratic = True

    @staticmethod
    def _energy(u: Array) -> Array:
        return u * u / 2

    @staticmethod
    def _log_z() -> float:
        return math.log(math.tau) / 2

    @staticmethod
    def _log_cdf(u: Array) -> Array:
        return log_ndtr(u)

    @staticmethod
    def _log_sf(u: Array) -> Array:
        return log_ndtr(-u)

    @staticmethod
    def _log_tail(size: Array) -> Array:
        return special.log_ndtr(-size)

    @staticmethod
    def _tail_quantile(tail: Array) -> Array:
        return -special.ndtri(tail)

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return generator.standard_normal(shape)

    @staticmethod
    def _mean() -> float:
        return 0.0

    @staticmethod
    def _var() -> float:
        return 1.0

    _mode, _fisher = _mean, _var

    @staticmethod
    def _mean_energy() -> float:
        return 0.5

    @staticmethod
    def _crps(u: Array) -> Array:
        distance = u * special.erf(u / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.exp(-u * u / 2)
        return distance - 1 / math.sqrt(math.pi)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        return normal_kl(q, p)

    @staticmethod
    def _normal_factor(size: int, scale: Array) -> Array:
        return scale[..., None] * np.eye(size)


def normal_kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
    """From the mean and standard deviation of each."""
    return (exp_remainder(2 * log_ratio(q[1], p[1])) + ((q[0] - p[0]) / p[1]) ** 2) / 2
