"""Huber's loss, and a normal distribution with Laplace tails."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import log_complement
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import erf, with_slopes
from gibbs._families.base import ResidualLoss
from gibbs._model.parameter import LOG, POSITIVE, SCALE, F, Parameter
from gibbs._model.support import SupportLike

_ROOT_2PI = math.sqrt(2 * math.pi)


@public
class Huber(ResidualLoss):
    """Quadratic within ``delta`` of the prediction and linear beyond: a normal core with Laplace tails.

    ρ(u) = u² / 2 if |u| ≤ δ, else δ (|u| − δ / 2).

    Examples
    --------
    >>> gibbs.Huber(delta=2.0).given(0.0).energy([1.0, 5.0])
    array([0.5, 8. ])
    """

    _parameters = (F, SCALE, Parameter("delta", POSITIVE, LOG, search=(1e-3, 1e6), starts=(0.05, 3.0)))
    _suits_float32 = True
    _is_convex = True
    delta: Values

    def __init__(self, delta: ArrayLike = 1.0, *, support: SupportLike = None) -> None:
        self._set_up(support, delta=delta)

    @staticmethod
    def _energy(u: Array, delta: Array) -> Array:
        core = np.clip(u, -delta, delta)
        return with_slopes(core * (u - core / 2), (u, core), (delta, abs(u - core)))

    @staticmethod
    def _log_z(delta: Array) -> Array:
        return np.log(_ROOT_2PI * erf(delta * math.sqrt(0.5)) + 2 * np.exp(-delta * delta / 2) / delta)

    @staticmethod
    def _log_tail(size: Array, delta: Array) -> Array:
        core = np.logaddexp(math.log(_ROOT_2PI) + special.log_ndtr(-size), _log_excess(delta))
        log_z = Huber().given(0.0, delta=delta).log_partition()
        return np.where(size <= delta, core, delta * (delta / 2 - size) - np.log(delta)) - log_z

    @staticmethod
    def _tail_quantile(tail: Array, delta: Array) -> Array:
        log_mass = np.log(tail) + Huber().given(0.0, delta=delta).log_partition()
        outer = delta / 2 - (np.log(delta) + log_mass) / delta
        log_normal = log_mass + log_complement(_log_excess(delta) - log_mass) - math.log(_ROOT_2PI)
        return np.where(outer > delta, outer, np.fmin(-special.ndtri_exp(log_normal), delta))

    @staticmethod
    def _mean(delta: Array) -> Values:
        return 0.0

    @staticmethod
    def _spread(scale: Array, delta: Array) -> tuple[Array, Array]:
        delta, _, tails, square = _parts(delta)
        rate = np.minimum(delta, 1.0)
        return scale / rate, (square + tails * (delta**2 + 2)) * rate**2 + 2 * tails * (rate / delta) ** 2

    @staticmethod
    def _mean_energy(delta: Array) -> Array:
        delta, _, tails, square = _parts(delta)
        return square / 2 + tails * (delta**2 / 2 + 1)

    @staticmethod
    def _fisher(delta: Array) -> Values:
        return _parts(delta)[1]

    @staticmethod
    def _rounded_width(delta: float) -> Values:
        return delta


def _log_excess(delta: Array) -> Array:
    """Of the unnormalised mass by which a Laplace tail exceeds the normal tail that it replaces."""
    excess = 1 / delta - np.sqrt(np.pi / 2) * special.erfcx(delta / np.sqrt(2))
    return np.log(np.maximum(excess, 0)) - delta * delta / 2


def _parts(delta: Array) -> tuple[Array, Array, Array, Array]:
    """δ, the probabilities of the core and of the tails, and E[u²] over the core."""
    delta = np.minimum(delta, 40.0)  # no mass lies further out
    core = _ROOT_2PI * special.erf(delta / np.sqrt(2)) * delta
    tails = 2 * np.exp(-delta * delta / 2)
    square = _ROOT_2PI * special.gammainc(1.5, delta * delta / 2) * delta
    return delta, core / (core + tails), tails / (core + tails), square / (core + tails)
