"""Student's t."""

from __future__ import annotations

import math
from functools import cache
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.special import (
    laguerre,
)
from gibbs._base.arrays import Array, Values
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._expr.special import log1p_scaled, log_gamma_ratio
from gibbs._families.base import ResidualLoss
from gibbs._model.parameter import (
    LOG,
    SCALE,
    F,
    Parameter,
    Range,
)
from gibbs._model.support import SupportLike

_NEWTON_STEPS = 50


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
        log_tail = _finite_log_tail(size, np.minimum(df, 1e300), StudentT().given(0.0, df=df).log_partition())
        normal = np.isinf(df) | np.isinf(size)
        log_tail[normal] = special.log_ndtr(-size[normal])
        return log_tail

    @staticmethod
    def _tail_quantile(tail: Array, df: Array) -> Array:
        df = np.minimum(df, 1e300)
        log_z, log_tail = StudentT().given(0.0, df=df).log_partition(), np.log(tail)
        # Where 1 is nothing beside u² / df, the tail is a pure power.
        log_ratio = -(log_tail + log_z + np.log(df) / 2) / df
        power_law = np.exp(log_ratio + np.log(df) / 2)
        size = np.where(log_ratio > 20, power_law, -special.stdtrit(df, np.maximum(tail, 1e-100)))
        # SciPy's inverse is only a start: far out it loses digits, or gives up.
        active = np.flatnonzero((log_ratio <= 20) & (tail < 0.5))
        for _ in range(_NEWTON_STEPS):
            if not len(active):
                break
            u, v = size[active], df[active]
            reached = _finite_log_tail(u, v, log_z[active])
            log_density = -(v + 1) / 2 * _log_base(u, v) - log_z[active]
            step = (reached - log_tail[active]) * np.exp(reached - log_density)
            size[active] = np.where(u < 1, u + step, u * np.exp(step / u))
            active = active[np.abs(step) > 1e-8 * np.maximum(u, 1)]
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


def _finite_log_tail(size: Array, df: Array, log_z: Array) -> Array:
    """log P(T > size), for a finite df whose density has the normaliser exp(log_z)."""
    log_base = _log_base(size, df)
    far = (df * log_base > 60) | (log_base > 40)
    # SciPy's stdtr loses half its digits close to 0 at some df.
    near = size < 0.1 * np.minimum(np.sqrt(df), 1)
    between = ~far & ~near
    log_tail = np.empty(len(size))
    log_tail[between] = np.log(special.stdtr(df[between], -size[between]))
    if near.any():
        u, v, (nodes, weights) = size[near], df[near], _legendre_rule()
        densities = np.exp(-(v + 1) / 2 * np.log1p((nodes[:, None] * u) ** 2 / v) - log_z[near])
        log_tail[near] = np.log(0.5 - u * np.einsum("i,ij", weights, densities))
    if far.any():
        df, log_base = df[far], log_base[far]
        rest = laguerre(lambda s: 1 / np.sqrt(-df * np.expm1(-log_base - 2 * s / df)))
        log_tail[far] = np.log(rest) - df * log_base / 2 - log_z[far]
    return log_tail


@cache
def _legendre_rule() -> tuple[Array, Array]:
    return special.roots_sh_legendre(6)
