"""Tweedie's compound Poisson distribution."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms import likelihood
from gibbs._algorithms.gamma import log_beta_tails
from gibbs._algorithms.special import LN2, exp_remainder, log_complement, on_arrays, weighted
from gibbs._base.arrays import Array
from gibbs._base.batches import distinct
from gibbs._base.lazy import special
from gibbs._base.storage import public
from gibbs._core import LOG_PROB
from gibbs._expr.special import expm1mx, poisson_deviance, stirling, with_limit
from gibbs._families.base import DeclaredLoss, ScalarLoss
from gibbs._model.energy import Energy
from gibbs._model.family import Batch, Family
from gibbs._model.parameter import HUGE, LOG, POSITIVE, TINY, F, Link, Parameter, Range
from gibbs._model.support import Reals
from gibbs._native.table import ICDF, ISF, LOG_MASS
from gibbs._native.tweedie import WithSeries

if TYPE_CHECKING:
    from gibbs._backends.arrays import Framework
    from gibbs._expr.expression import Expression

# Of the series, on a device.
_TERMS = 192
_POWERS = Range(math.nextafter(1, 2), math.nextafter(2, 1), "strictly between 1 and 2")
# NumPy's Poisson sampler loses its digits above the first. From the second on, the counts are not exact
# doubles, and the saddlepoint's tail is as accurate as y itself.
_LARGEST_DIRECT_RATE, _LARGEST_SUMMED_COUNT = 1e9, 1e18


class _WithSeries(Energy):
    """``expressed`` is the saddlepoint approximation, which holds all that depends on f."""

    has_log_z, terms_on_device = True, _TERMS

    def __init__(self, expressed: Energy) -> None:
        self.expressed, self.kernel = expressed, WithSeries(expressed.kernel)
        self.on_device = partial(_on_device, expressed)


def _on_device(
    expressed: Energy, fw: Framework, ranges: Sequence[tuple[float, float]], *args: Array
) -> Array:
    """The series is over a fixed number of counts j, as in the kernel, or else its expansion in 1 / j."""
    from gibbs._algorithms.device.sums import ZERO, log_sum

    assert expressed.stated
    xp, (y, _, _, power, dispersion) = fw.xp, args
    value, is_amount = (
        fw.run(expressed.stated.energy, *args, ranges=ranges, log_z=ZERO),
        (y > 0) & (y < math.inf),
    )
    given = xp.where(is_amount, y, 1.0), power, dispersion
    centre, rest = fw.run(_traced(_count, 3), *given), fw.stop_gradient(power - 1)
    is_far = centre * xp.where(rest > 0.5, (1 - rest) / rest, 1.0) > float(fw.limits.eps) ** (-1 / 3)
    near = xp.where(is_far, 1.0, centre)
    middle = fw.stop_gradient(near)
    is_wide = (middle > 100 * rest) & (middle * rest > 6.25)
    stride = xp.where(is_wide, 0.7 * xp.sqrt(middle * rest), 1.0)
    first = xp.where(is_wide, middle, xp.round(middle)) - _TERMS // 2 * stride
    j = xp.where(is_wide | (first > 1), first, 1.0)[..., None] + stride[..., None] * fw.array(
        np.arange(_TERMS)
    )
    terms = fw.run(
        _traced(_log_term, 3), xp.where(j > 0, j, 1.0), near[..., None], power[..., None], is_integrand=True
    )
    summed = log_sum(fw, xp.where(j > 0, terms, -math.inf)) + xp.log(stride)
    series = xp.where(is_far, fw.run(_traced(_expansion, 2), xp.where(is_far, centre, 1.0), power), summed)
    return value + xp.where(is_amount & (value > -math.inf), series, 0.0)


@cache
def _traced(function: Callable[..., Array], n_args: int) -> Expression:
    from gibbs._expr.tracing import trace

    return trace(function, range(n_args), ())[0]


def _count(y: Array, power: Array, dispersion: Array) -> Array:
    """Near which the terms are greatest."""
    return y ** (2 - power) / (dispersion * (2 - power))


def _log_term(j: Array, centre: Array, power: Array) -> Array:
    remainders = stirling(j) + stirling(j * (2 - power) / (power - 1))
    return (
        -poisson_deviance(j, centre) / (power - 1) - remainders - np.log(math.tau * centre * (power - 1)) / 2
    )


def _expansion(centre: Array, power: Array) -> Array:
    return -((power - 1) / 24 + 1 / (12 * (2 - power))) / centre


def _rate(f: Array, power: Array, dispersion: Array) -> Array:
    """The mean number of gammas."""
    return np.exp((2 - power) * f) / (dispersion * (2 - power))


def _unit(f: Array, power: Array, dispersion: Array) -> Array:
    """The scale of each gamma."""
    return dispersion * (power - 1) * np.exp((power - 1) * f)


def _half_deviance(y: Array, f: Array, power: Array, dispersion: Array) -> Array:
    """As two terms that are never negative."""
    gap, rest = np.log(y) - f, 2 - power
    terms = expm1mx(-rest * gap) / rest + expm1mx((power - 1) * gap) / (power - 1)
    return with_limit(np.exp(rest * np.log(y)) * terms / dispersion, math.inf)


_half_deviance_at = on_arrays(_half_deviance)


def _saddlepoint(y: Array, f: Array, power: Array, dispersion: Array) -> Array:
    spread = (power * np.log(y) + (np.log(dispersion) + math.log(2 * math.pi))) / 2
    return _half_deviance(y, f, power, dispersion) + spread


@on_arrays
def _log_front(a: Array, x: Array) -> Array:
    """log(x^a exp(−x) / Γ(a))."""
    return np.log(a / (2 * math.pi)) / 2 - poisson_deviance(a, x) - stirling(a)


def _log_chance(f: Array, power: Array, dispersion: Array) -> Array:
    """log P(y > 0)."""
    rate = _rate(f, power, dispersion)
    usual = np.where(rate > 1, np.log1p(-np.exp(-rate)), np.log(-np.expm1(-rate)))
    return np.where(rate > 1e-100, usual, (2 - power) * f - np.log(dispersion * (2 - power)))


class _Summed(DeclaredLoss):
    """``_energy`` leaves out the series."""

    _parameters = (
        F._replace(link=LOG),
        Parameter("power", _POWERS, Link(1.0, 2.0)),
        Parameter("dispersion", POSITIVE, LOG, learned=True, search=(1e-12, 1e14), starts=(1e-6, 1e6)),
    )
    _is_convex = True

    @classmethod
    @cache
    def _declared(cls) -> Family:
        family = super()._declared()
        regular = (lambda args: Batch(_Positive._declared(), tuple(args[:4]))) if family.has_atom else None
        return dataclasses.replace(family, name="Tweedie", energy=_WithSeries(family.energy), regular=regular)


@public
class Tweedie(_Summed, ScalarLoss):
    """Amounts that may be exactly 0, with mean μ = exp(f) and variance ``dispersion`` · μ^``power``.

    y is the sum of a Poisson number of gammas. `log_prob` is the log of a probability at 0, and of a density
    above. It has no scale.

    Parameters
    ----------
    power
        Strictly between 1, near which y is a multiple of a Poisson count, and 2, near which it is a gamma.
    dispersion
        Positive. A fit learns it by default, and the power only if asked.

    Examples
    --------
    >>> np.exp(gibbs.Tweedie(power=1.5, dispersion=2.0).given(0.0).log_prob([0.0, 1.0])).round(4)
    array([0.3679, 0.2153])
    """

    _support = Reals(0, math.inf, has_atom=True)
    _parameters = _Summed._parameters

    def __init__(self, power: ArrayLike = 1.5, dispersion: ArrayLike = 1.0) -> None:
        self._set_up(power=power, dispersion=dispersion)

    @staticmethod
    def _energy(y: Array, f: Array, power: Array, dispersion: Array) -> Array:
        amount = _saddlepoint(np.where(y > 0, y, 1), f, power, dispersion)
        return np.where(y > 0, amount, _rate(f, power, dispersion))

    @staticmethod
    def _log_z(f: Array, power: Array, dispersion: Array) -> float:
        return 0.0

    @staticmethod
    def _log_tails(y: Array, *args: Array) -> tuple[Array, Array]:
        below, above = _log_chance(*args) + np.array(_Positive._log_tails(y, *args))
        below = np.where(y < 0, -np.inf, np.logaddexp(-_rate(*args), below))
        above = np.where(y < 0, 0.0, above)
        is_low = below < above
        return np.where(is_low, below, log_complement(above)), np.where(is_low, log_complement(below), above)

    @staticmethod
    def _log_mass(low: Array, high: Array, *args: Array) -> Array:
        mass, inside = Tweedie._log_tails(high, *args)[0], low >= 0
        own = [values[inside] for values in args]
        mass[inside] = _log_chance(*own) + _of_positive(LOG_MASS, own, low[inside], high[inside])
        return mass

    @staticmethod
    def _quantile(q: Array, upper: bool, *args: Array) -> Array:
        zero, rest = np.exp(-_rate(*args)), np.exp(_log_chance(*args))
        below, above = (1 - q, q) if upper else (q, 1 - q)
        y, is_positive = np.zeros(len(q)), np.where(below < above, below > zero, above < rest)
        for operation, side, level in (ICDF, below < above, below - zero), (ISF, below >= above, above):
            which = is_positive & side
            y[which] = _of_positive(operation, [values[which] for values in args], (level / rest)[which])
        return y

    @staticmethod
    def _sample(
        generator: np.random.Generator, shape: tuple[int, ...], f: Array, power: Array, dispersion: Array
    ) -> Array:
        rate, unit = _rate(f, power, dispersion), _unit(f, power, dispersion)
        direct = rate <= _LARGEST_DIRECT_RATE
        count = generator.poisson(np.where(direct, rate, 0), shape)
        amounts = generator.standard_gamma(np.where(direct, count * (2 - power) / (power - 1), 0)) * unit
        return np.where(direct, np.where(count > 0, np.maximum(amounts, TINY), 0.0), np.nan)

    @staticmethod
    def _mean(f: Array, power: Array, dispersion: Array) -> Array:
        return np.exp(f)

    @staticmethod
    def _var(f: Array, power: Array, dispersion: Array) -> Array:
        return np.exp(power * f) * dispersion

    @staticmethod
    def _std(f: Array, power: Array, dispersion: Array) -> Array:
        return np.exp(power * f / 2) * np.sqrt(dispersion)

    @staticmethod
    def _fisher(f: Array, power: Array, dispersion: Array) -> Array:
        return np.exp((2 - power) * f) / dispersion

    @staticmethod
    def _mode(f: Array, power: Array, dispersion: Array) -> float:
        return 0.0


def _of_positive(operation: int, args: list[Array], *points: Array) -> Array:
    from gibbs._algorithms.quantiles import dispatch

    return dispatch.evaluate(_Positive._declared(), (args[0], 1.0, *args[1:]), operation, *points)


class _Positive(_Summed):
    """A Tweedie outcome that is not 0."""

    _support = Reals(0, math.inf)
    _log_z = staticmethod(_log_chance)

    @staticmethod
    def _energy(y: Array, f: Array, power: Array, dispersion: Array) -> Array:
        amount = _saddlepoint(np.where(y > 0, y, 1), f, power, dispersion)
        # At 0, the limit of a single gamma's density.
        exponential = _rate(f, power, dispersion) + 2 * np.log(dispersion / 2)
        return np.where(y > 0, amount, np.where(power == 1.5, exponential, (1.5 - power) * math.inf))

    @staticmethod
    def _mean(f: Array, power: Array, dispersion: Array) -> Array:
        return np.exp(f - _log_chance(f, power, dispersion))

    @staticmethod
    def _log_tails(y: Array, f: Array, power: Array, dispersion: Array) -> tuple[Array, Array]:
        is_upper, small = _outer_tail(0, np.maximum(y, 0), f, power, dispersion)
        large = log_complement(small)
        return np.where(is_upper, large, small), np.where(is_upper, small, large)

    @staticmethod
    def _entropy(*args: Array) -> Array:
        return _beside_pole(args, args)[0]

    @staticmethod
    def _kl(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
        _, plain, shared, covered = _beside_pole((q[0], *q[2:]), (p[0], *p[2:]))
        return np.asarray(np.where(np.abs(covered - 1) < 1e-12, shared, plain))

    @staticmethod
    def _crps(y: Array, *args: Array) -> Array:
        """E|Y − y| − E|Y − Y′| / 2."""
        shape = np.broadcast_shapes(*map(np.shape, (y, *args)))
        y, *own = (np.broadcast_to(values, shape).ravel() for values in (y, *args))
        chance, part = (np.exp(_outer_tail(k, np.maximum(y, 0), *own)[1]) for k in (0, 1))
        distance = np.abs(y - _Positive._mean(*own)) + 2 * np.abs(part - weighted(chance, y))
        sets, index = distinct(args)
        score = distance.reshape(shape) - _half_gini(*sets)[index]
        # The two parts of a narrow peak's tail cancel.
        return np.where(_rate(*args) / (args[1] - 1) < 1e5, score, np.nan)

    @staticmethod
    def _quantile(q: Array, upper: bool, f: Array, power: Array, dispersion: Array) -> Array:
        """Newton's method on the logarithms, in a bracket, from the gamma with the same two moments."""
        args, rate = (f, power, dispersion), np.maximum(_rate(f, power, dispersion), 1e-300)
        sign, level = np.where((q > 0.5) != upper, -1.0, 1.0), np.minimum(q, 1 - q)
        k = 1 / (-np.expm1(-rate) / (rate * (2 - power)) - np.exp(-rate))
        guess = np.where(sign > 0, special.gammaincinv(k, level), special.gammainccinv(k, level))
        low, high = np.full(len(q), math.log(TINY) - LN2), np.full(len(q), 710.0)
        t = np.clip(np.nan_to_num(np.log(guess / k)) + f - _log_chance(*args), -700, 700)
        i = np.arange(len(q))
        for step in range(200):
            y, own = np.exp(t[i]), [values[i] for values in args]
            tail = np.where(sign[i] > 0, *_Positive._log_tails(y, *own))
            miss = sign[i] * (tail - np.log(level[i]))
            low[i], high[i] = np.where(miss < 0, t[i], low[i]), np.where(miss < 0, high[i], t[i])
            log_p = likelihood.evaluate(_Positive._declared(), LOG_PROB, (y, own[0], 1.0, *own[1:]))
            newton = t[i] - miss * np.exp(tail - log_p - t[i])
            inside = (low[i] <= newton) & (newton <= high[i]) & (step < 12 or step % 2 == 0)
            arrived = (inside & (np.abs(miss) < 1e-7)) | (high[i] - low[i] < 4e-16 * (1 + np.abs(t[i])))
            t[i] = np.where(inside, newton, (low[i] + high[i]) / 2)
            if not len(i := i[~arrived]):
                break
        return np.exp(t)


def _outer_tail(moment: int, y: Array, f: Array, power: Array, dispersion: Array) -> tuple[Array, Array]:
    """Of a positive outcome: whether y is above the mean, and log E[Y^moment; Y is farther out than y]."""
    rest, unit = 2 - power, _unit(f, power, dispersion)
    is_upper, count = y > _Positive._mean(f, power, dispersion), y**rest / (dispersion * rest)
    rate, shape, x = np.maximum(_rate(f, power, dispersion), 1e-300), rest / (power - 1), y / unit

    def log_term(j: Array, i: Array) -> Array:
        a, at = j * shape[i] + moment, x[i]
        below, above = log_beta_tails(a, np.inf, at, lambda far: _log_front(a[far], at[far]))
        weight = np.log(shape[i] * unit[i]) if moment else -np.log(j)
        return _log_front(j, rate[i]) + weight + np.where(is_upper[i], above, below)

    deviance = _half_deviance_at(y, f, power, dispersion)
    tail = np.where((y > 0) & (x < np.inf), special.log_ndtr(-np.sqrt(2 * deviance)), -np.inf)
    rows = np.flatnonzero((y > 0) & (np.maximum(x, rate) < np.inf) & (count < _LARGEST_SUMMED_COUNT))
    # So many terms are smooth enough for a sample of them to give their sum.
    step = np.where(count < 100, 1, np.maximum(np.floor(0.7 * np.sqrt(count * (power - 1))), 1))
    tail[rows] = (_log_sum(log_term, np.maximum(np.floor(count), 1), step, rows) - log_complement(-rate))[
        rows
    ]
    return is_upper, tail


def _log_density_of_log(t: Array, f: Array, power: Array, dispersion: Array) -> Array:
    """Of t = log y, which is that of y at 1 in units of exp(t)."""
    args = (1.0, f - t, 1.0, power, np.clip(dispersion * np.exp((power - 2) * t), TINY, HUGE))
    return likelihood.evaluate(_Positive._declared(), LOG_PROB, args)


def _beside_pole(q: Sequence[Array], p: Sequence[Array]) -> Array:
    """Integrals over log y, for a q that has mass below the least double; NaN for the others.

    They are q's entropy, KL, KL in a form that does not cancel, and the mass of p that the second form saw.
    """
    shape = np.broadcast_shapes(*map(np.shape, (*q, *p)))
    columns = np.array([np.broadcast_to(values, shape).ravel() for values in (*q, *p)])
    f, power, dispersion = columns[:3]
    each, found = (2 - power) / (power - 1), np.full((4, len(f)), np.nan)
    # The log of the chance that the gammas' sum is under 1e-200 of their scale.
    log_under = _rate(f, power, dispersion) * np.expm1(-460 * each)
    rows = np.flatnonzero((each < 0.1) & (log_under > -40))

    def sums(v: Array, i: Array) -> Array:
        t = np.log(_unit(*columns[:3, i])) + (v - np.exp(-v))[:, None]
        log_q, log_p = (_log_density_of_log(t, *own) for own in (columns[:3, i], columns[3:, i]))
        chance, gap = np.exp(log_q), log_p - log_q
        shared = np.where(gap < 2, chance * exp_remainder(gap), np.exp(log_p) - weighted(chance, 1 + gap))
        terms = weighted(chance, t - log_q), -weighted(chance, gap), shared, np.exp(log_p)
        return (1 + np.exp(-v)) @ np.array(terms)

    for start in range(0, len(rows), 256):
        i = rows[start : start + 256]
        first = -math.ceil(math.log(100 / each[i].min()))
        total = sums(np.arange(first, 7, 0.25), i) / 4
        for step in 0.5 ** np.arange(3, 7):
            finer = total / 2 + step * sums(np.arange(first + step, 7, 2 * step), i)
            allowed = 1e-10 * np.abs(finer[:3]) + [[1e-10], [1e-13], [1e-20]]
            agrees = np.all(np.abs(finer - total)[:3] <= allowed, axis=0)
            found[:, i[agrees]], i, total = finer[:, agrees], i[~agrees], finer[:, ~agrees]
            if not len(i):
                break
    return found.reshape(4, *shape)


def _half_gini(f: Array, power: Array, dispersion: Array) -> Array:
    """E|Y − Y′| / 2 of a positive outcome, as ∫ (1 − |E exp(itY)|²) / (π t²) dt; or NaN, for a fine comb."""
    rate, shape = _rate(f, power, dispersion), (2 - power) / (power - 1)
    width = np.sqrt(shape * (1 + rate * (1 + shape)))

    def integrand(v: float, i: Array) -> Array:
        t, chance = np.exp(2.5 * math.sinh(v)) / width[i], -np.expm1(-rate[i])
        size, angle = -shape[i] / 2 * np.log1p(t * t), shape[i] * np.arctan(t)
        real = rate[i] * (np.expm1(size) * np.cos(angle) - 2 * np.sin(angle / 2) ** 2)
        turn = 2 * np.sin(rate[i] * np.exp(size) * np.sin(angle) / 2) / chance
        drop = np.expm1(real) / chance
        return (-drop * (2 + drop) - np.exp(real - rate[i]) * turn**2) / t * (2.5 * math.cosh(v))

    i, result = np.arange(len(f)), np.full(len(f), np.nan)
    total = np.sum([integrand(v, i) for v in np.arange(-3.5, 3.6, 0.25)], axis=0) / 4
    for step in 0.5 ** np.arange(3, 9):
        finer = total / 2 + step * sum(integrand(v, i) for v in np.arange(step - 3.5, 3.5, 2 * step))
        agrees = np.abs(finer - total) < 1e-11 * finer
        result[i[agrees]], i, total = finer[agrees], i[~agrees], finer[~agrees]
        if not len(i):
            break
    return result * _unit(f, power, dispersion) / math.pi


def _log_sum(log_term: Callable[[Array, Array], Array], start: Array, step: Array, rows: Array) -> Array:
    """Of ``log_term(j, row)`` over j ≥ 1, which has one peak, outward from near that in runs of steps."""
    total = np.full(len(start), -np.inf)
    for side in (1, -1):
        i, steps = rows, side * np.arange(8.0)[:, None] - (side < 0)
        while len(i):
            j = start[i] + steps * step[i]
            terms = np.full(j.shape, -np.inf)
            terms[j >= 1] = log_term(j[j >= 1], np.broadcast_to(i, j.shape)[j >= 1])
            total[i] = np.logaddexp(total[i], np.logaddexp.reduce(terms))
            i, steps = i[terms[-1] > total[i] - 36], steps + side * len(steps)
    return total + np.log(step)
