"""The gamma distribution."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.gamma import gamma_entropy, log_beta_tails, log_gamma_ratio, remainder_divergence
from gibbs._algorithms.special import exp_remainder
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import expm1mx, gammaln_remainder, with_derivatives_of, with_limit
from gibbs._families.base import NormalisedLoss
from gibbs._model.parameter import LOG, POSITIVE, TINY, F, Parameter
from gibbs._model.support import Reals

_LARGE = 1000


@public
class Gamma(NormalisedLoss):
    """Positive amounts with mean exp(f) and a coefficient of variation of 1 / √concentration.

    Examples
    --------
    >>> p = gibbs.Gamma(concentration=4.0).given(np.log(10.0))
    >>> round(float(p.mean()), 12), round(float(p.std()), 12)
    (10.0, 5.0)
    """

    _support = Reals(0, math.inf)
    _parameters = (
        F._replace(link=LOG),
        Parameter("concentration", POSITIVE, LOG, learned=True, search=(1e-8, 1e16), flattens=False),
    )
    _is_convex = True
    concentration: Values

    def __init__(self, concentration: ArrayLike = 1.0) -> None:
        self._set_up(concentration=concentration)

    @staticmethod
    def _energy(y: Array, f: Array, concentration: Array) -> Array:
        t = np.log(y) - f
        excess = with_derivatives_of(
            np.where(concentration < _LARGE, np.expm1(t) - t, expm1mx(t)), expm1mx(t)
        )
        value = concentration * with_limit(excess, math.inf) + np.log(y) + gammaln_remainder(concentration)
        return np.where(y > 0, value, math.inf)

    @staticmethod
    def _log_tails(y: Array, f: Array, k: Array) -> tuple[Array, Array]:
        t = np.where(y == math.inf, y, np.where(y > 0, np.log(y) - f, -math.inf))
        return log_beta_tails(
            k, math.inf, k * np.exp(t), lambda i: _log_front(y[i], f[i], k[i]), k * np.expm1(t)
        )

    @staticmethod
    def _rough_quantile(q: Array, upper: bool, f: Array, k: Array) -> Array:
        x = (special.gammainccinv if upper else special.gammaincinv)(np.minimum(k, _LARGE), q)
        normal = special.ndtri(q) * (-1 if upper else 1) / np.sqrt(k)
        return np.exp(f + np.where(k < _LARGE, np.log(np.maximum(x, TINY) / k), normal))

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, k: Array) -> Array:
        return np.exp(f + np.log(generator.standard_gamma(k, shape) / k))

    @staticmethod
    def _mean(f: Array, k: Array) -> Array:
        return np.exp(f)

    @staticmethod
    def _spread(f: Array, k: Array) -> tuple[Array, Array]:
        return np.exp(f), 1 / k

    @staticmethod
    def _mode(f: Array, k: Array) -> Array:
        return np.where(k > 1, np.exp(f) * ((k - 1) / k), 0.0)

    @staticmethod
    def _entropy(f: Array, k: Array) -> Array:
        return f + gamma_entropy(k)

    @staticmethod
    def _fisher(f: Array, k: Array) -> Array:
        return k

    @staticmethod
    def _crps(y: Array, f: Array, k: Array) -> Array:
        y, f, k = same_ndim(y, f, k)  # type: ignore[assignment]
        mean, below = np.exp(f), Gamma().given(f, concentration=k).cdf(y)
        half_gini = np.exp(log_gamma_ratio(k, 0.5)) / np.sqrt(math.pi * k)
        return (y - mean) * (2 * below - 1) + mean * (2 * np.exp(_log_front(y, f, k)) / k - half_gini)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        return p[2] * exp_remainder(q[0] - p[0]) + remainder_divergence(q[2], p[2], p[2] - q[2])


def _log_front(y: Array, f: Array, k: Array) -> Array:
    """The log-density of log y."""
    return Gamma().given(f, concentration=k).log_prob(y) + np.log(np.clip(y, TINY, np.finfo(float).max))
