"""Student's t."""

from __future__ import annotations

import math
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import on_arrays
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import log1p_scaled, log_gamma_ratio
from gibbs._families.base import ResidualLoss
from gibbs._model.parameter import LOG, SCALE, F, Parameter, Range
from gibbs._model.support import SupportLike

_MOST_STEPS = 50


@public
class StudentT(ResidualLoss):
    """ρ(u) = (ν + 1) / 2 · log(1 + u² / ν): Student's t, from Cauchy at ``df=1`` to normal at ``df=inf``.

    Examples
    --------
    >>> gibbs.StudentT(df=np.inf).given(0.0).energy([1.0, 2.0])
    array([0.5, 2. ])
    """

    _parameters = (
        F,
        SCALE,
        Parameter(
            "df",
            Range(1e-300, inf, "positive (at least 1e-300)"),
            LOG,
            search=(1e-2, 1e6),
            starts=(0.3, 100.0),
            flattens=False,
        ),
    )
    _suits_float32 = True
    df: Values

    def __init__(self, df: ArrayLike = 4.0, *, support: SupportLike = None) -> None:
        self._set_up(support, df=df)

    @staticmethod
    def _energy(u: Array, df: Array) -> Array:
        return (1 + 1 / df) / 2 * log1p_scaled(u * u, df)

    @staticmethod
    def _log_z(df: Array) -> Array:
        return math.log(2 * math.pi) / 2 - log_gamma_ratio(df / 2, 0.5)

    @staticmethod
    def _log_tail(size: Array, df: Array) -> Array:
        return _log_tails(size, df)

    @staticmethod
    def _tail_quantile(tail: Array, df: Array) -> Array:
        size = _first_guess(tail, df, special.ndtri(tail))
        active = np.flatnonzero((size > 0) & (size < inf))
        for _ in range(_MOST_STEPS):
            if not len(active):
                break
            u = size[active]
            step = _halley_step(u, df[active], tail[active])
            size[active] = u = u * np.exp(step)
            active = active[(np.abs(step) > 1e-5) & (u < inf)]
        size[active] = np.nan
        return size

    @staticmethod
    def _mean(df: Array) -> Values:
        return np.where(df > 1, 0.0, np.nan)

    @staticmethod
    def _var(df: Array) -> Values:
        return np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan))

    @staticmethod
    def _mean_energy(df: Array) -> Values:
        # The digammas cancel at large df, where their difference's asymptotic series is exact.
        t = 1 / df
        series = (1 + t) / 2 * (1 + t * (0.5 + t * t * (-0.25 + t * t * (0.5 - 17 / 8 * t * t))))
        return np.where(df > 60, series, (df + 1) / 2 * (special.psi((df + 1) / 2) - special.psi(df / 2)))

    @staticmethod
    def _fisher(df: Array) -> Values:
        return (1 + 1 / df) / (1 + 3 / df)

    @staticmethod
    def _crps(u: Array, df: Array) -> Values:
        finite = df > 0.5
        df = np.where(finite, df, 2.0)
        t, standard = 1 / df, StudentT().given(0.0, df=df)
        log_z = standard.log_partition()
        log_z_of_square = StudentT().given(0.0, df=2 * df - 1).log_partition()
        excess = np.exp(-standard.energy(u) * (1 - t) / (1 + t) - log_z)
        gini = np.exp(log_z_of_square - 2 * log_z) / np.sqrt(2 - t)
        score = np.abs(u) * (1 - 2 * special.stdtr(df, -np.abs(u))) + 2 * (excess - gini) / (1 - t)
        # The last term is 0 / 0 at df = 1.
        return np.where(finite, np.where(np.abs(df - 1) < 1e-3, np.nan, score), np.inf)


def _log_base(size: Array, df: Array) -> Array:
    """log(1 + size² / df), without overflow."""
    ratio = size / np.sqrt(df)
    return np.where(ratio < 1e100, np.log1p(ratio * ratio), 2 * np.log(size) - np.log(df))


def _log_density(size: Array, df: Array) -> Array:
    return -(df + 1) / 2 * _log_base(size, df) - StudentT._log_z(df)


def _log_tail(size: Array, df: Array) -> Array:
    """log P(T > size), an incomplete beta function. Each region has terms enough for every digit."""
    is_normal_tail, df = (df == inf) & (size > 1e100), np.minimum(df, 1e300)
    odds = np.square(size / np.sqrt(df))
    x, y, a = 1 / (1 + odds), 1 / (1 + 1 / odds), df / 2
    pull = (df + 1) * y
    series: Values = 1.0
    for k in range(48, -1, -1):
        series = 1 + series * (pull * (1 / (2 * k + 3)) + y * (2 * k / (2 * k + 3)))
    near = np.log(0.5 - size * np.exp(_log_density(size, df)) * series)
    # DiDonato and Morris's continued fraction, in which nothing cancels at a large df.
    rest: Values = 0.0
    lead, after = (pull + 1) / 2, 1 / (a + 37)
    for n in range(18, 0, -1):
        before = 1 / (a + (2 * n - 1))
        term = n * (0.5 - n) * x * before
        numerator = (a + (n - 1)) * term * ((a + (n - 0.5)) * x * before)
        rest, after = numerator / (n + term + (a + n) * after * (lead + n * (1 + y)) + rest), before
    far = (
        np.log(np.sqrt(y * df) / (2 * (a * after * lead + rest)))
        - a * _log_base(size, df)
        - StudentT._log_z(df)
    )
    return np.where((size > 3) | (y > 0.25), np.where(is_normal_tail, -size * size / 2, far), near)


_log_tails = on_arrays(_log_tail)


def _log_power_law(tail: Array, df: Array) -> Array:
    """log of the quantile where 1 is nothing beside u² / df. No quantile is larger."""
    return np.log(df) / 2 - (np.log(tail) + StudentT._log_z(df) + np.log(df) / 2) / df


@on_arrays
def _first_guess(tail: Array, df: Array, normal: Array) -> Array:
    """Wallace's, from the normal's quantile."""
    df = np.minimum(df, 1e300)
    size = np.abs(normal) * (8 * df + 3) / (8 * df + 1)
    guess = size * np.sqrt(
        np.expm1(np.maximum(size * size / df, 1e-20)) / np.maximum(size * size / df, 1e-20)
    )
    bound = np.exp(_log_power_law(tail, df))
    return np.where(
        tail < 0.5, np.where((bound > 30 * np.sqrt(df)) | (tail == 0), bound, np.minimum(guess, bound)), 0.0
    )


@on_arrays
def _halley_step(size: Array, df: Array, tail: Array) -> Array:
    """In log size, of which the log of the tail is a concave function."""
    df = np.minimum(df, 1e300)
    reached = _log_tail(size, df)
    gap, slope = reached - np.log(tail), np.exp(np.log(size) + _log_density(size, df) - reached)
    bend = 1 + slope - (df + 1) / (1 + df / size / size)
    return np.where(np.abs(gap) < 1e-15, 0.0, gap / slope / np.maximum(1 + gap / slope * bend / 2, 0.5))
