"""The log-cosh loss, and the hyperbolic secant distribution."""

from __future__ import annotations

import math

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.storage import public
from gibbs._expr.special import logcosh
from gibbs._families.base import ResidualLoss


@public
class LogCosh(ResidualLoss):
    """ρ(u) = log cosh u, smooth with linear tails: a hyperbolic secant distribution.

    Examples
    --------
    >>> gibbs.LogCosh().given(0.0).energy([0.0, 1000.0]).round(3)
    array([  0.   , 999.307])
    """

    _suits_float32 = True
    _is_convex = True

    @staticmethod
    def _energy(u: Array) -> Array:
        return logcosh(u)

    @staticmethod
    def _log_z() -> float:
        return math.log(math.pi)

    @staticmethod
    def _log_tail(size: Array) -> Array:
        return np.where(size > 20, -size, np.log(np.arctan(np.exp(-size)))) + np.log(2 / np.pi)

    @staticmethod
    def _tail_quantile(tail: Array) -> Array:
        central = np.arcsinh(np.tan(np.pi * (0.5 - tail)))
        return np.where(tail > 0.25, central, -np.log(np.tan(np.pi / 2 * tail)))

    @staticmethod
    def _mean() -> Values:
        return 0.0

    @staticmethod
    def _var() -> Values:
        return np.pi**2 / 4

    @staticmethod
    def _mean_energy() -> Values:
        return np.log(2)

    @staticmethod
    def _fisher() -> Values:
        return 0.5
