"""Least absolute deviations, and the Laplace distribution."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.special import LN2, exp_remainder, log_ratio
from gibbs._base.arrays import Array, Values
from gibbs._base.storage import public
from gibbs._families.base import ResidualLoss
from gibbs._model.formulas import LinearPieces


@public
class AbsoluteError(ResidualLoss):
    """ρ(u) = |u|: a Laplace distribution.

    Examples
    --------
    >>> gibbs.AbsoluteError().given(1.0).energy([-1.0, 4.0])
    array([2., 3.])
    """

    _suits_float32 = True
    _is_convex = True

    @staticmethod
    def _energy(u: Array) -> Array:
        return abs(u)

    @staticmethod
    def _log_z() -> float:
        return math.log(2)

    @staticmethod
    def _log_tail(size: Array) -> Array:
        return -LN2 - size

    @staticmethod
    def _tail_quantile(tail: Array) -> Array:
        return -np.log(2 * tail)

    @staticmethod
    def _mean() -> Values:
        return 0.0

    @staticmethod
    def _var() -> Values:
        return 2.0

    @staticmethod
    def _mean_energy() -> Values:
        return 1.0

    @staticmethod
    def _fisher() -> Values:
        return 1.0

    @staticmethod
    def _crps(u: Array) -> Array:
        return np.abs(u) + np.exp(-np.abs(u)) - 0.75

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        gap = np.abs(q[0] - p[0])
        shift = np.where(gap > 50 * q[1], gap - q[1], q[1] * exp_remainder(-gap / q[1]))
        return exp_remainder(log_ratio(q[1], p[1])) + shift / p[1]

    @staticmethod
    def _linear_pieces() -> LinearPieces:
        return LinearPieces(-1.0, np.zeros(1), np.full(1, 2.0))
