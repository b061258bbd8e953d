"""The quantile loss, and the asymmetric Laplace distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import log_complement
from gibbs._base.arrays import Array, Values
from gibbs._base.storage import public
from gibbs._families.base import ResidualLoss
from gibbs._model.formulas import LinearPieces
from gibbs._model.parameter import LOGIT, PROPORTION, SCALE, F, Parameter
from gibbs._model.support import SupportLike


@public
class Pinball(ResidualLoss):
    """ρ(u) = u (τ − [u < 0]), the quantile loss: an asymmetric Laplace distribution with P(y ≤ f) = τ.

    Examples
    --------
    >>> gibbs.Pinball(tau=0.75).given(0.0).energy([-4.0, 4.0])
    array([1., 3.])
    """

    _parameters = (F, SCALE, Parameter("tau", PROPORTION, LOGIT, flattens=False))
    _suits_float32 = True
    _is_convex = True
    tau: Values

    def __init__(self, tau: ArrayLike = 0.5, *, support: SupportLike = None) -> None:
        self._set_up(support, tau=tau)

    @staticmethod
    def _energy(u: Array, tau: Array) -> Array:
        return tau * np.maximum(0, u) + (tau - 1) * np.minimum(0, u)

    @staticmethod
    def _log_z(tau: Array) -> Array:
        return -np.log(tau * (1 - tau))

    @staticmethod
    def _log_tails(u: Array, tau: Array) -> tuple[Array, Array]:
        near = np.where(u < 0, np.log(tau) + (1 - tau) * u, np.log1p(-tau) - tau * u)
        far = log_complement(near)
        return np.where(u < 0, near, far), np.where(u < 0, far, near)

    @staticmethod
    def _quantile(q: Array, upper: bool, tau: Array) -> Array:
        log_below, log_above = (np.log1p(-q), np.log(q)) if upper else (np.log(q), np.log1p(-q))
        left, right = (log_below - np.log(tau)) / (1 - tau), (np.log1p(-tau) - log_above) / tau
        return np.where(left < 0, left, np.maximum(right, 0))

    @staticmethod
    def _mean(tau: Array) -> Values:
        return (1 - 2 * tau) / (tau * (1 - tau))

    @staticmethod
    def _spread(scale: Array, tau: Array) -> tuple[Array, Array]:
        rate = np.minimum(tau, 1 - tau)
        return scale / rate, 1 + (rate / (1 - rate)) ** 2

    @staticmethod
    def _mean_energy(tau: Array) -> Values:
        return 1.0

    @staticmethod
    def _fisher(tau: Array) -> Values:
        return tau * (1 - tau)

    @staticmethod
    def _crps(u: Array, tau: Array) -> Values:
        rate, mass = np.where(u < 0, 1 - tau, tau), np.where(u < 0, tau, 1 - tau)
        at_zero = (1 - tau) ** 2 / (2 * tau) + tau**2 / (2 * (1 - tau))
        return at_zero + np.abs(u) + 2 * mass / rate * np.expm1(-rate * np.abs(u))

    @staticmethod
    def _linear_pieces(tau: float) -> LinearPieces:
        return LinearPieces(tau - 1, np.zeros(1), np.ones(1))
