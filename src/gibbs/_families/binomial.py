"""The binomial distribution."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.gamma import count_crps, log_beta_tails
from gibbs._algorithms.logits import binary_kl
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import (
    digamma,
    expit,
    log1p_gap,
    log_factorial,
    logistic_loss,
    stirling,
    with_limit,
    with_slopes,
)
from gibbs._families.base import NormalisedLoss
from gibbs._model.parameter import LOGIT, F, Parameter, Range
from gibbs._model.support import LARGEST_INTEGER, Integers

# Log-factorials of more than this cancel.
_LARGE = 512
# NumPy's sampler subtracts numbers of the size of trials * log(trials), so it is kept to fewer.
_MOST_DIRECT_TRIALS = 1e9
_TRIALS = Range(0.0, LARGEST_INTEGER, "a whole number from 0 to 2**53 - 1")


@public
class Binomial(NormalisedLoss):
    """The number of successes in ``trials`` trials, each of which has the logit ``f``.

    ``trials`` is data: it may differ by row, and is never learned. A ``y`` above it has no probability.

    Examples
    --------
    >>> np.exp(gibbs.Binomial().given(0.0, trials=[1, 2, 4]).log_prob(2)).round(12)
    array([0.   , 0.25 , 0.375])
    """

    _support = Integers(0)
    _parameters = (F._replace(link=LOGIT), Parameter("trials", _TRIALS, is_data=True, is_whole=True))
    _is_convex = True
    trials: Values

    def __init__(self, trials: ArrayLike = 1) -> None:
        self._set_up(trials=trials)

    @staticmethod
    def _energy(y: Array, f: Array, trials: Array) -> Array:
        rest = trials - y
        slope = rest * expit(f) - y * expit(-f)
        ways = log_factorial(trials) - log_factorial(rest) - log_factorial(y)
        small = trials * logistic_loss(f, y / np.maximum(trials, 1)) - ways
        # Loader's saddle-point form.
        a, b = np.maximum(y, 1), np.maximum(rest, 1)
        deviance = a * log1p_gap(slope / a, a / (a + b) / expit(f))
        deviance = deviance + b * log1p_gap(-slope / b, b / (a + b) / expit(-f))
        large = (
            deviance + np.log(math.tau * a * b / (a + b)) / 2 + stirling(a) + stirling(b) - stirling(a + b)
        )
        value = np.where((trials < _LARGE) | (y * rest == 0), small, large)
        value = with_limit(value, np.where(trials == 0, 0, math.inf))
        value = with_slopes(value, (y, digamma(y + 1) - digamma(rest + 1) - f), (f, slope))
        return np.where(y <= trials, value, math.inf)

    @staticmethod
    def _highest(f: Array, trials: Array) -> Array:
        return trials

    @staticmethod
    def _log_tails(y: Array, f: Array, trials: Array) -> tuple[Array, Array]:
        def log_front(i: Array) -> Array:
            log_next = Binomial().given(f[i], trials=trials[i]).log_prob(y[i] + 1)
            return log_next + np.log(y[i] + 1) + special.log_expit(-f[i])

        rest = np.maximum(trials - y, 1)
        gap = rest * special.expit(f) - (y + 1) * special.expit(-f)
        above, below = log_beta_tails(y + 1, rest, rest * np.exp(f), log_front, gap)
        return np.where(y < trials, below, 0.0), np.where(y < trials, above, -math.inf)

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array, trials: Array) -> Array:
        """Cornish and Fisher's expansion."""
        z = special.ndtri(q) * (-1 if upper else 1)
        guess = Binomial._mean(f, trials) + z * Binomial._std(f, trials) - np.tanh(f / 2) * (z * z - 1) / 6
        return np.minimum(guess, trials)

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, trials: Array) -> Array:
        direct = (trials <= _MOST_DIRECT_TRIALS) & ~np.isnan(f)
        chance = np.where(direct, special.expit(-np.abs(f)), 0)
        rarer = generator.binomial(np.where(direct, trials, 0).astype(np.int64), chance, shape)
        return np.where(direct, np.where(f > 0, trials - rarer, rarer), np.nan)

    @staticmethod
    def _mean(f: Array, trials: Array) -> Array:
        return trials * special.expit(f)

    @staticmethod
    def _var(f: Array, trials: Array) -> Array:
        return trials * special.expit(f) * special.expit(-f)

    _fisher = _var

    @staticmethod
    def _std(f: Array, trials: Array) -> Array:
        return np.sqrt(trials) / 2 / np.cosh(f / 2)

    @staticmethod
    def _mode(f: Array, trials: Array) -> Array:
        return np.minimum(np.floor((trials + 1) * special.expit(f)), trials)

    @staticmethod
    def _crps(y: Array, f: Array, trials: Array) -> Array:
        # The mean of the rarer outcome keeps its digits.
        y, f, trials = same_ndim(np.where(f > 0, trials - y, y), -np.abs(f), trials)  # type: ignore[assignment]
        p = Binomial().given(f, trials=trials)
        return count_crps(y, p.cdf(y), p.log_prob(np.floor(y)), p.mean(), p.var(), -np.maximum(trials, 1))

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        return np.where(q[2] == p[2], q[2] * binary_kl(q[0], p[0]), np.nan)
