"""The loss of support vector regression, and a flat top with Laplace tails."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import LN2
from gibbs._base.arrays import Array, Values
from gibbs._base.storage import public
from gibbs._families.base import ResidualLoss
from gibbs._model.formulas import LinearPieces
from gibbs._model.parameter import LOG, NON_NEGATIVE, SCALE, F, Parameter
from gibbs._model.support import SupportLike


@public
class EpsilonInsensitive(ResidualLoss):
    """ρ(u) = max(|u| − ε, 0), the loss of support vector regression: a flat top with Laplace tails.

    Examples
    --------
    >>> gibbs.EpsilonInsensitive(epsilon=0.5).given(0.0).energy([0.25, 2.0])
    array([0. , 1.5])
    """

    _parameters = (F, SCALE, Parameter("epsilon", NON_NEGATIVE, LOG, search=(1e-6, 1e4)))
    _suits_float32 = True
    _is_convex = True
    epsilon: Values

    def __init__(self, epsilon: ArrayLike = 0.1, *, support: SupportLike = None) -> None:
        self._set_up(support, epsilon=epsilon)

    @staticmethod
    def _energy(u: Array, epsilon: Array) -> Array:
        return np.maximum(0, u - epsilon) + np.maximum(0, -epsilon - u)

    @staticmethod
    def _log_z(epsilon: Array) -> Array:
        return math.log(2) + np.log1p(epsilon)

    @staticmethod
    def _log_tail(size: Array, epsilon: Array) -> Array:
        inside = epsilon - size
        return np.where(inside > 0, np.log1p(inside), inside) - np.log1p(epsilon) - LN2

    @staticmethod
    def _tail_quantile(tail: Array, epsilon: Array) -> Array:
        mass = 2 * tail * (1 + epsilon)
        return np.where(mass > 1, (1 - 2 * tail) * (1 + epsilon), epsilon - np.log(mass))

    @staticmethod
    def _mean(epsilon: Array) -> Values:
        return 0.0

    @staticmethod
    def _spread(scale: Array, epsilon: Array) -> tuple[Array, Array]:
        width = 1 + epsilon
        return scale * (width / 2), 4 / 3 + 4 / width**2 + 8 / (3 * width**3)

    @staticmethod
    def _mean_energy(epsilon: Array) -> Values:
        return 1 / (1 + epsilon)

    @staticmethod
    def _fisher(epsilon: Array) -> Values:
        return 1 / (1 + epsilon)

    @staticmethod
    def _linear_pieces(epsilon: float) -> LinearPieces:
        kinks = np.unique([-epsilon, epsilon]) + 0.0
        return LinearPieces(-1.0, kinks, np.full(len(kinks), 2 / len(kinks)))

    @staticmethod
    def _flat_width(epsilon: float) -> Values:
        return epsilon
