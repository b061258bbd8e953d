"""The logistic loss, and the Bernoulli distribution."""

from __future__ import annotations

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import logistic_loss
from gibbs._families.base import DeclaredLoss, ScalarLoss
from gibbs._model.parameter import HUGE, LOGIT, TEMPERATURE, F
from gibbs._model.support import Binary


@public
class BinaryCrossEntropy(DeclaredLoss, ScalarLoss):
    """ℓ = softplus(z) − y z with z = f / scale, for a logit ``f`` and a target in [0, 1]: a Bernoulli.

    Examples
    --------
    >>> gibbs.BinaryCrossEntropy().given([-40.0, -4000.0]).energy([0, 1])
    array([4.24835426e-18, 4.00000000e+03])
    """

    _support = Binary()
    _parameters = (F._replace(link=LOGIT), TEMPERATURE)
    _suits_float32 = True
    _is_convex = True

    def __init__(self) -> None:
        self._set_up()

    @staticmethod
    def _energy(y: Array, f: Array, scale: Array) -> Array:
        return logistic_loss(f / scale, y)

    @staticmethod
    def _log_z(f: Array, scale: Array) -> float:
        return 0.0

    @staticmethod
    def _log_tails(y: Array, f: Array, scale: Array) -> tuple[Array, Array]:
        return special.log_expit(-f / scale), special.log_expit(f / scale)

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, scale: Array) -> Array:
        chance = special.expit(-f / scale)
        return np.where(np.isnan(chance), np.nan, generator.random(shape) >= chance)

    @staticmethod
    def _mean(f: Array, scale: Array) -> Array:
        return special.expit(f / scale)

    @staticmethod
    def _var(f: Array, scale: Array) -> Array:
        return special.expit(-f / scale) * special.expit(f / scale)

    @staticmethod
    def _std(f: Array, scale: Array) -> Array:
        root_odds = np.exp(-np.abs(f / scale) / 2)
        return root_odds / (1 + root_odds**2)

    @staticmethod
    def _mode(f: Array, scale: Array) -> Array:
        return np.where(f > 0, 1.0, 0.0)

    @staticmethod
    def _entropy(f: Array, scale: Array) -> Array:
        size = np.minimum(np.abs(f / scale), HUGE)
        odds = np.exp(-size)
        return np.log1p(odds) + size * odds / (1 + odds)

    @staticmethod
    def _fisher(f: Array, scale: Array) -> Array:
        return BinaryCrossEntropy._var(f, scale) / scale / scale

    @staticmethod
    def _crps(y: Array, f: Array, scale: Array) -> Array:
        inside, no, yes = np.clip(y, 0, 1), special.expit(-f / scale), special.expit(f / scale)
        return inside * no**2 + (1 - inside) * yes**2 + np.abs(y - inside)
