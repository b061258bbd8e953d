"""The Poisson distribution."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.gamma import log_beta_tails
from gibbs._algorithms.special import exp_remainder
from gibbs._base.arrays import Array
from gibbs._base.batches import in_pieces
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import (
    gammaln,
    poisson_deviance,
    small_log_factorial,
    stirling,
    with_derivatives_of,
    with_limit,
)
from gibbs._families.base import NormalisedLoss
from gibbs._model.parameter import LOG, F
from gibbs._model.support import Integers

# NumPy's Poisson sampler subtracts numbers of the size of rate * log(rate), so it is kept to smaller rates.
_LARGEST_DIRECT_RATE = 1e9
# The entropy is summed below this rate, and above it has this series in 1 / rate.
_LARGE_RATE = 80.0
_ENTROPY_SERIES = (-33953 / 5040, -1375 / 1008, -863 / 2520, -9 / 80, -19 / 360, -1 / 24, -1 / 12, 0.0)


@public
class Poisson(NormalisedLoss):
    """ℓ = exp(f) − y f + log y!, for a log rate ``f``: a Poisson distribution. It has no scale.

    A ``y`` that is not a count is outside the support.

    Examples
    --------
    >>> gibbs.Poisson().given(0.0).log_prob([0, 1, 1.5])
    array([ -1.,  -1., -inf])
    """

    _support = Integers(0)
    _parameters = (F._replace(link=LOG),)
    _is_convex = True

    def __init__(self) -> None:
        self._set_up()

    @staticmethod
    def _energy(y: Array, f: Array) -> Array:
        rate, count = np.exp(f), np.maximum(y, 32)
        small = rate - y * f + small_log_factorial(y)
        # Those terms cancel at a large count.
        large = poisson_deviance(count, rate) + np.log(2 * math.pi * count) / 2 + stirling(count)
        value = with_limit(np.where(y < 32, small, large), np.where(y == 0, rate, math.inf))
        return with_derivatives_of(value, rate - y * f + gammaln(y + 1))

    @staticmethod
    def _log_tails(y: Array, f: Array) -> tuple[Array, Array]:
        above, below = log_beta_tails(
            y + 1, math.inf, np.exp(f), lambda i: Poisson().given(f[i]).log_prob(y[i] + 1) + np.log(y[i] + 1)
        )
        return below, above

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array) -> Array:
        """Cornish and Fisher's expansion."""
        rate, z = np.exp(f), special.ndtri(q) * (-1 if upper else 1)
        return rate + z * np.sqrt(rate) + (z * z - 1) / 6

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array) -> Array:
        direct = f <= math.log(_LARGEST_DIRECT_RATE)
        return np.where(direct, generator.poisson(np.exp(np.where(direct, f, 0)), shape), np.nan)

    @staticmethod
    def _mean(f: Array) -> Array:
        return np.exp(f)

    _var = _fisher = _mean

    @staticmethod
    def _std(f: Array) -> Array:
        return np.exp(f / 2)

    @staticmethod
    def _mode(f: Array) -> Array:
        return np.floor(np.exp(f))

    @staticmethod
    def _entropy(f: Array) -> Array:
        return in_pieces(_entropy_at, f)

    @staticmethod
    def _crps(y: Array, f: Array) -> Array:
        rate, count, counts = np.exp(f), np.floor(y), Poisson().given(f)
        half_gini = rate * (special.i0e(2 * rate) + special.i1e(2 * rate))
        distance = (y - rate) * (2 * counts.cdf(count) - 1) + 2 * rate * np.exp(counts.log_prob(count))
        score = np.array(distance - half_gini)
        # These terms cancel at a tiny rate, where the integral needs only a few cells.
        tiny = np.broadcast_to(rate < 0.01, score.shape)
        if tiny.any():
            at, cells = np.broadcast_to(y, tiny.shape)[tiny, None], np.arange(8)
            above = special.pdtrc(cells, np.broadcast_to(rate, tiny.shape)[tiny, None])
            left = np.clip(at - cells, 0, 1)
            outside = np.abs(at - np.clip(at, 0, len(cells)))[:, 0]
            score[tiny] = (left * (1 - above) ** 2 + (1 - left) * above**2).sum(axis=1) + outside
        return np.where(np.isinf(y - rate), np.inf, score)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        gap, rate = np.where(p[0] == q[0], 0.0, p[0] - q[0]), np.exp(q[0])
        far = np.exp(p[0]) - np.where((rate > 0) & (gap < np.inf), rate * (1 + gap), 0.0)
        return np.where(gap > 2, far, np.where(gap == -np.inf, np.inf, rate * exp_remainder(gap)))


def _entropy_at(f: Array) -> Array:
    rate = np.exp(f)
    entropy = np.array((np.log(2 * np.pi) + 1 + f) / 2 + np.polyval(_ENTROPY_SERIES, 1 / rate))
    small = rate < _LARGE_RATE
    if small.any():
        f, rate = np.maximum(f[small], -1e4), rate[small]
        total = np.zeros(len(f))
        for count in range(int(rate.max() + 9 * np.sqrt(rate.max()) + 14)):
            surprise = rate - count * f + special.gammaln(count + 1)
            total += np.exp(-surprise) * surprise
        entropy[small] = total
    return entropy
