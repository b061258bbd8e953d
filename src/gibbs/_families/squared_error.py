"""Least squares, and the normal distribution."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.special import exp_remainder, log_ratio
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._families.base import ResidualLoss


@public
class SquaredError(ResidualLoss):
    """ρ(u) = u²: a normal distribution with variance scale² / 2, so that **scale is √2 σ**.

    Examples
    --------
    >>> unit_normal = gibbs.SquaredError().given(0.0, scale=np.sqrt(2))
    >>> round(float(unit_normal.log_prob(0.0)), 6)
    -0.918939
    """

    _suits_float32 = True
    _is_convex = _is_quadratic = True

    @staticmethod
    def _energy(u: Array) -> Array:
        return u * u

    @staticmethod
    def _log_z() -> float:
        return math.log(math.pi) / 2

    @staticmethod
    def _log_tail(size: Array) -> Array:
        return np.log(special.erfcx(size) / 2) - size * size

    @staticmethod
    def _tail_quantile(tail: Array) -> Array:
        return special.ndtri(tail) / -math.sqrt(2)

    @staticmethod
    def _mean() -> Values:
        return 0.0

    @staticmethod
    def _var() -> Values:
        return 0.5

    @staticmethod
    def _mean_energy() -> Values:
        return 0.5

    @staticmethod
    def _fisher() -> Values:
        return 2.0

    @staticmethod
    def _crps(u: Array) -> Array:
        return u * special.erf(u) + np.exp(-u * u) / math.sqrt(math.pi) - 1 / math.sqrt(2 * math.pi)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        return exp_remainder(2 * log_ratio(q[1], p[1])) / 2 + ((q[0] - p[0]) / p[1]) ** 2

    @staticmethod
    def _normal_factor(size: int, scale: Array) -> Array:
        return scale[..., None] * np.eye(size) / math.sqrt(2)
