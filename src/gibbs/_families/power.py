"""A power of the residual, and the generalised normal distribution."""

from __future__ import annotations

import math
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.gamma import log_beta_tails
from gibbs._algorithms.special import LN2, spread_from_log
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import gammaln
from gibbs._families.base import ResidualLoss
from gibbs._model.formulas import LinearPieces
from gibbs._model.parameter import HUGE, SCALE, F, Link, Parameter, Range
from gibbs._model.support import SupportLike

# Below this |u|^p, which may underflow, the density is flat to the last digit.
_FLAT = 1e-20


@public
class Power(ResidualLoss):
    """ρ(u) = |u|^p: a generalised normal distribution. Any p > 0 is allowed, and p is learned from 1 up.

    Examples
    --------
    >>> gibbs.Power(p=3.0).given(0.0).energy([-2.0]).round(12)
    array([8.])
    """

    _parameters = (
        F,
        SCALE,
        Parameter(
            "p",
            Range(1e-300, HUGE, "positive (at least 1e-300) and finite"),
            Link(1.0, inf),
            search=(1 + 1e-6, 1e3),
            flattens=False,
        ),
    )
    _suits_float32 = True
    p: Values

    def __init__(self, p: ArrayLike = 1.5, *, support: SupportLike = None) -> None:
        self._set_up(support, p=p)

    @staticmethod
    def _energy(u: Array, p: Array) -> Array:
        return abs(u) ** p

    @staticmethod
    def _log_z(p: Array) -> Array:
        return math.log(2) + gammaln(1 + 1 / p)

    @staticmethod
    def _is_convex(p: Values) -> bool:
        return bool(np.all(p >= 1))

    @staticmethod
    def _log_tail(size: Array, p: Array) -> Array:
        a, x = 1 / p, size**p
        _, log_q = log_beta_tails(a, np.inf, x, lambda i: np.log(size[i]) - x[i] - special.gammaln(a[i]))
        return np.where(x < _FLAT, np.log1p(-size / special.gamma(1 + a)), log_q) - LN2

    @staticmethod
    def _tail_quantile(tail: Array, p: Array) -> Array:
        a = 1 / p
        x = special.gammainccinv(a, 2 * tail)
        return np.where(x < _FLAT, (1 - 2 * tail) * special.gamma(1 + a), x**a)

    @staticmethod
    def _mean(p: Array) -> Values:
        return 0.0

    @staticmethod
    def _spread(scale: Array, p: Array) -> tuple[Array, Array]:
        return spread_from_log(scale, special.gammaln(1 + 3 / p) - special.gammaln(1 + 1 / p) - np.log(3))

    @staticmethod
    def _mean_energy(p: Array) -> Values:
        return 1 / p

    @staticmethod
    def _fisher(p: Array) -> Values:
        return np.where(p > 0.5, p * special.gamma(2 - 1 / p) / special.gamma(1 + 1 / p), np.inf)

    @staticmethod
    def _linear_pieces(p: float) -> LinearPieces | None:
        return LinearPieces(-1.0, np.zeros(1), np.full(1, 2.0)) if p == 1 else None
