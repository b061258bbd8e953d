"""Barron's family of robust losses."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import spread_from_log
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import expm1_scaled, with_derivatives_of
from gibbs._families.base import ResidualLoss
from gibbs._model.loss import family_of
from gibbs._model.parameter import FINITE, SCALE, F, Link, Parameter
from gibbs._model.support import SupportLike

_STEP_BACK = 1e-6


@public
class Barron(ResidualLoss):
    """ρ(u) = (b / α) ((u² / b + 1)^(α / 2) − 1) with b = |α − 2|: Barron's family of robust losses.

    It is log(1 + u² / 2) at α = 0, pseudo-Huber at α = 1 and u² / 2 at α = 2. Below 0 it is bounded, and
    needs a bounded ``support``. The derivatives in α diverge logarithmically at α = 2, so there they are
    those at 2 − 1e-6.

    Examples
    --------
    >>> gibbs.Barron(alpha=1.0).given(0.0).energy([0.75]).round(12)
    array([0.25])
    """

    _parameters = (
        F,
        SCALE,
        Parameter(
            "alpha",
            FINITE,
            Link(0.0, 2.0),
            flattens=False,
            unbounded_from=0.0,
            singular_at=(2.0, 2 - _STEP_BACK),
        ),
    )
    alpha: Values

    def __init__(self, alpha: ArrayLike = 1.0, *, support: SupportLike = None) -> None:
        self._set_up(support, alpha=alpha)

    @staticmethod
    def _energy(u: Array, alpha: Array) -> Array:
        inner = np.where(alpha == 2, alpha - _STEP_BACK, alpha)
        rho = _rho(u, inner)
        # At 2 the derivatives in alpha alone are those from a step back.
        quadratic = u * u / 2 + with_derivatives_of(0.0, rho - _rho(u, with_derivatives_of(inner, 0.0)))
        return np.where(alpha != 2, rho, quadratic)

    @staticmethod
    def _is_convex(alpha: Values) -> bool:
        return bool(np.all(alpha >= 1))

    @staticmethod
    def _mean(alpha: Array) -> Values:
        if np.any(alpha < 0):
            Barron().given(0.0, alpha=alpha).log_partition()  # raises, and says why
        return np.where(alpha > 0, 0.0, np.nan)

    @staticmethod
    def _spread(scale: Array, alpha: Array) -> tuple[Array, Array]:
        from gibbs._algorithms.moments.density import Density

        # Near α = 0 the variance comes from so far out that neither u² nor the density is a float there.
        is_far = (alpha > 0) & (alpha < 0.02)
        unit, variance = Density(family_of(Barron()), (0.0, 1.0, np.where(is_far, 2.0, alpha))).spread()
        values, index = np.unique(alpha[is_far], return_inverse=True)
        logs = np.zeros(alpha.shape)
        logs[is_far] = np.array([_log_var(value) for value in values.tolist()])[index]
        far_unit, far_variance = spread_from_log(scale, logs)
        return np.where(is_far, far_unit, scale * unit), np.where(is_far, far_variance, variance)


def _rho(u: Array, alpha: Array) -> Array:
    """The derivatives in α of the first form cancel near 2, and those of the second near 0."""
    b = abs(alpha - 2)
    level = np.log1p(u * u / b)
    near_two = (u * u + (b + u * u) * np.expm1((alpha - 2) / 2 * level)) / alpha
    return np.where(b > 0.004, b / 2 * expm1_scaled(level, alpha / 2), near_two)


def _log_var(alpha: float) -> float:
    """By the trapezoid rule in t, for u = √b sinh t: the integrands are even and analytic."""
    if alpha < 5e-5:
        return np.inf  # it is about 0.216 / α, more than any scale makes up for
    b = 2 - alpha
    t = np.arange(0.0, 0.5 / alpha + 12 / np.sqrt(alpha), 0.2)
    log_cosh = np.logaddexp(t, -t) - np.log(2)
    log_mass = log_cosh - b / alpha * np.expm1(alpha * log_cosh)
    log_mass[0] -= np.log(2)
    log_square = np.log(b) + 2 * (log_cosh + np.log(np.tanh(t)))
    return float(special.logsumexp(log_mass + log_square) - special.logsumexp(log_mass))
