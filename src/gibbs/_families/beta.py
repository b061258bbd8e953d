"""The beta distribution."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.gamma import gamma_entropy, log_beta_tails, log_gamma_ratio, remainder_divergence
from gibbs._algorithms.logits import binary_kl
from gibbs._algorithms.special import on_arrays
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import (
    digamma,
    digamma_remainder,
    expit,
    gammaln,
    log1p_gap,
    logistic_loss,
    stirling,
    stirling_slope,
    with_limit,
    with_slopes,
)
from gibbs._families.base import NormalisedLoss
from gibbs._model.parameter import LOG, LOGIT, POSITIVE, PROPORTION, TINY, F, Parameter
from gibbs._model.support import Reals

# Log-gammas of more than this cancel.
_LARGE = 1000
# Beyond this logit the smaller tail is in proportion to the odds.
_EXTREME = 600


@public
class Beta(NormalisedLoss):
    """Shares in (0, 1) with mean μ = expit(f) and variance μ (1 − μ) / (1 + precision).

    The usual two shapes are μ · precision and (1 − μ) · precision.

    Examples
    --------
    >>> gibbs.Beta(precision=4.0).given(0.0).cdf([0.25, 0.5]).round(12)
    array([0.15625, 0.5    ])
    """

    _support = Reals(0, 1)
    _parameters = (
        F._replace(link=LOGIT),
        Parameter("precision", POSITIVE, LOG, learned=True, search=(1e-8, 1e16), flattens=False),
    )
    precision: Values

    def __init__(self, precision: ArrayLike = 2.0) -> None:
        self._set_up(precision=precision)

    @staticmethod
    def _energy(y: Array, f: Array, precision: Array) -> Array:
        p, q, log_y, log_rest = expit(f), expit(-f), np.log(y), np.log1p(-y)
        a, b, residual = precision * p, precision * q, y * q - (1 - y) * p
        # Γ(a) = Γ(a + 1) / a, whose pole is differentiated by hand.
        gammas = gammaln(a + 1) + gammaln(b + 1) - (gammaln(precision) + 2 * np.log(precision))
        small = (
            gammas + 2 * logistic_loss(f, 0.5) - (a - 1) * log_y - (b - 1) * log_rest,
            digamma(a + 1) - digamma(b + 1),
            p * (digamma(a + 1) - log_y)
            + q * (digamma(b + 1) - log_rest)
            - (digamma(precision) + 2 / precision),
        )
        # Loader's saddle-point form.
        kl = p * log1p_gap(residual / p, p / y) + q * log1p_gap(-residual / q, q / (1 - y))
        stirlings = stirling(a) + stirling(b) - (stirling(precision) + np.log(precision / math.tau) / 2)
        large = (
            precision * kl + log_y + log_rest + logistic_loss(f, 0.5) + stirlings,
            f + (_next_digamma_less_log(a) - _next_digamma_less_log(b)),
            kl
            + p * stirling_slope(a)
            + q * stirling_slope(b)
            + (digamma_remainder(precision) - 2 * stirling_slope(precision)),
        )
        value, digammas, slope = (
            np.where(precision < _LARGE, *pair) for pair in zip(small, large, strict=True)
        )
        value = with_slopes(
            with_limit(value, math.inf),
            (y, (precision * residual + (1 - 2 * y)) / (y * (1 - y))),
            (f, p - q + a * q * (digammas - (log_y - log_rest))),
            (precision, slope),
        )
        return np.where((y > 0) & (y < 1), value, math.inf)

    @staticmethod
    def _log_tails(y: Array, f: Array, precision: Array) -> tuple[Array, Array]:
        y, near = np.clip(y, 0, 1), np.clip(f, -_EXTREME, _EXTREME)
        a, b = precision * special.expit(near), precision * special.expit(-near)
        z, gap = np.maximum(b * (y / (1 - y)), TINY * (y > 0)), b * y - a * (1 - y)
        below, above = log_beta_tails(a, b, z, lambda i: _log_front(y[i], near[i], precision[i]), gap)
        excess, is_inside = np.abs(f - near), (y > 0) & (y < 1)
        small = np.where(f > 0, below, above) - excess
        tails = np.where(f > 0, (small, -np.exp(small)), (-np.exp(small), small))
        return tuple(np.where(is_inside & (excess > 0), tails, (below, above)))

    @staticmethod
    def _rough_quantile(q: Array, upper: bool, f: Array, precision: Array) -> Array:
        a, b = precision * special.expit(f), precision * special.expit(-f)
        guess = special.expit(f + special.ndtri(q) * (-1 if upper else 1) * np.sqrt(1 / a + 1 / b))
        skewed, inverse = np.minimum(a, b) < _LARGE, special.betainccinv if upper else special.betaincinv
        guess[skewed] = inverse(np.maximum(a[skewed], TINY), np.maximum(b[skewed], TINY), q[skewed])
        return np.where(np.isnan(guess), special.expit(f), guess)

    @staticmethod
    def _sample(generator: np.random.Generator, shape: tuple[int, ...], f: Array, precision: Array) -> Array:
        a, b = (np.maximum(precision * special.expit(x), 1e-300) for x in (f, -f))
        return generator.beta(a, b, shape)

    @staticmethod
    def _mean(f: Array, precision: Array) -> Array:
        return special.expit(f)

    @staticmethod
    def _spread(f: Array, precision: Array) -> tuple[Array, Array]:
        return 0.5 / np.cosh(f / 2), 1 / (1 + precision)

    @staticmethod
    def _mode(f: Array, precision: Array) -> Array:
        a, b = precision * special.expit(f), precision * special.expit(-f)
        return np.where(np.minimum(a, b) > 1, (a - 1) / ((a - 1) + (b - 1)), f > 0)

    @staticmethod
    def _entropy(f: Array, precision: Array) -> Array:
        parts = sum(gamma_entropy(precision * special.expit(x)) + special.log_expit(x) for x in (f, -f))
        return parts - gamma_entropy(precision) - _digamma_remainder(precision)

    @staticmethod
    def _fisher(f: Array, precision: Array) -> Array:
        p, q = special.expit(f), special.expit(-f)
        trigammas = special.zeta(2, precision * p + 1) + special.zeta(2, precision * q + 1)
        return p * p + q * q + precision * p * q * (precision * p * q * trigammas)

    @staticmethod
    def _crps(y: Array, f: Array, precision: Array) -> Array:
        y, f, precision = same_ndim(y, f, precision)  # type: ignore[assignment]
        p, q = special.expit(f), special.expit(-f)
        ratios = [log_gamma_ratio(np.maximum(precision * x, 1e-300), 0.5) for x in (p, q, 1.0)]
        half_gini = np.exp(ratios[0] + ratios[1] - ratios[2]) * np.sqrt(p * q / precision / math.pi)
        residual = np.where(f > 0, y - 1 + q, y - p)
        distance = residual * (2 * Beta().given(f, precision=precision).cdf(y) - 1)
        return np.maximum(distance + 2 * np.exp(_log_front(y, f, precision)) / precision - half_gini, 0)

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        low, high, change = np.minimum(q[0], p[0]), np.maximum(q[0], p[0]), p[2] - q[2]
        shift = np.sign(q[0] - p[0]) * special.expit(high) * special.expit(-low) * np.expm1(low - high)
        total = p[2] * binary_kl(p[0], q[0]) - remainder_divergence(q[2], p[2], change)
        for sign in 1, -1:
            old, new = special.expit(sign * q[0]), special.expit(sign * p[0])
            total = total + remainder_divergence(q[2] * old, p[2] * new, change * new + sign * q[2] * shift)
        return np.maximum(total, 0)


def _next_digamma_less_log(x: Array) -> Array:
    """ψ(x + 1) − log x."""
    return np.log1p(1 / x) + digamma_remainder(x + 1)


def _log_front(y: Array, f: Array, precision: Array) -> Array:
    """The log-density of logit y."""
    inside = np.clip(y, PROPORTION.low, PROPORTION.high)
    return Beta().given(f, precision=precision).log_prob(y) + np.log(inside) + np.log1p(-inside)


_digamma_remainder = on_arrays(digamma_remainder)
