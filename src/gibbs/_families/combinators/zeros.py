"""A mass of its own at 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms import likelihood
from gibbs._algorithms.composition.binning import binned_combination
from gibbs._algorithms.composition.members import Member, Numbers
from gibbs._algorithms.laws import law_of
from gibbs._algorithms.quantiles import dispatch
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._base.storage import public
from gibbs._core import LOG_PROB
from gibbs._distribution.distribution import Loss
from gibbs._families.combinators.base import Combinator, combined, reshaped
from gibbs._model.family import Batch, Combination, Family, Regular
from gibbs._model.loss import family_of
from gibbs._model.parameter import LOGIT, TINY, Parameter, Range
from gibbs._model.support import Finite, Integers, Reals, Support
from gibbs._native.table import ICDF, ISF

_ZERO = Parameter("zero", Range(0.0, 1.0, "a probability, from 0 to 1"), LOGIT, learned=True)


@public
class ZeroInflated(Combinator):
    """0 with probability ``zero``, and else a draw from ``loss``, which may be 0 too.

    Over a density, `log_prob` is the log of a probability at 0 and of a density elsewhere.

    Examples
    --------
    >>> p = gibbs.ZeroInflated(gibbs.Poisson(), zero=0.5).given(0.0)
    >>> np.exp(p.log_prob([0, 1])).round(4), float(p.mean())
    (array([0.6839, 0.1839]), 0.5)
    """

    _takes_cuts = True

    def __init__(self, loss: Loss, zero: ArrayLike = 0.1) -> None:
        self._set_up(loss, partial(_family, "ZeroInflated", False), zero=zero)


@public
class Hurdle(Combinator):
    """0 with probability ``zero``, and else a draw from ``loss`` that is not 0.

    Over a density, which never gives 0, it is `ZeroInflated`.

    Examples
    --------
    >>> p = gibbs.Hurdle(gibbs.Poisson(), zero=0.5).given(0.0)
    >>> np.exp(p.log_prob([0, 1])).round(4)
    array([0.5  , 0.291])
    """

    _takes_cuts = True

    def __init__(self, loss: Loss, zero: ArrayLike = 0.1) -> None:
        self._set_up(loss, partial(_family, "Hurdle", True), zero=zero)
        if self._family.components and gives_zero(family_of(loss)):
            raise TypeError("Hurdle cannot take a Mixture that gives 0; write Mixture(Hurdle(loss))")


def gives_zero(family: Family) -> bool:
    """Whether 0 has a mass."""
    return family.has_atom or bool(family.support.is_discrete and family.support.contains(np.zeros(())))


@lru_cache(64)
def _family(name: str, is_hurdle: bool, inner: Family) -> Family:
    formulas: dict[str, Callable[..., Values]]
    if is_hurdle and gives_zero(inner):
        if inner.support.limits == (0, 0):
            raise ValueError("Hurdle needs a loss that has some outcome other than 0")
        rules, log_weight, formulas = (_hurdle_log_prob, _hurdle_log_mass), _hurdle_log_weight, {}
    else:
        rules, log_weight = (_inflated_log_prob, _inflated_log_mass), _inflated_log_weight
        formulas = {"sample": _inflated_sample, "fisher": _inflated_fisher}
    if inner.bins:
        return binned_combination(name, inner, rules[1], _ZERO)
    formulas["quantile"] = partial(_quantile, log_weight)
    # An integrated moment lacks the relative accuracy that a hurdle's large weight asks for.
    if inner.formulas.mean and inner.formulas.var and gives_zero(inner):
        formulas |= {"mean": partial(_mean, log_weight), "var": partial(_var, log_weight)}
    if highest := inner.formulas.highest:
        formulas["highest"] = lambda member, zero: highest(*inner.stated(member.args))
    rest = cache(partial(without_zero, inner))
    parameters, support = (*inner.parameters, _ZERO), _with_zero(inner.support)
    return combined(
        name, Combination(inner, *rules), support, parameters, lambda args: rest()(args), **formulas
    )


def _with_zero(support: Support) -> Support:
    if isinstance(support, Finite):
        return Finite(sorted({0.0, *support.values}))
    low, high = min(support.limits[0], 0), max(support.limits[1], 0)
    return Integers(low, high) if support.is_discrete else Reals(low, high, has_atom=True)


def without_zero(family: Family) -> Regular:
    """The distribution of an outcome that is not 0, from the family's arguments and perhaps more."""
    if family.regular:
        return family.regular
    support, n_args = family.support, 2 + len(family.shapes)
    if gives_zero(family):
        low, high = support.limits
        if isinstance(support, Finite):
            family = family.on(Finite([value for value in support.values if value]))
        elif low < 0 < high:
            return reshaped(family, lambda energy, y: np.where(y == 0, math.inf, energy(y)), support)
        else:
            family = family.on(Integers(1, high) if high else Integers(low, -1))
    return lambda args: Batch(family, tuple(args[:n_args]))


def _inflated(log_p: Array, has_zero: Values, zero: Array) -> Array:
    """The log-probability of a set, from the inner one."""
    scaled = np.log1p(-zero) + log_p
    # Each form keeps its digits, and its slope in zero, where the next does not.
    likely = np.log1p((1 - zero) * np.expm1(np.maximum(log_p, -2)))
    plain = log_p + np.log1p(zero * np.expm1(np.clip(-log_p, 0, 700)))
    mixed = np.where(log_p > -1, likely, np.where(zero >= TINY, np.logaddexp(np.log(zero), scaled), plain))
    return np.where(has_zero, mixed, scaled)


def _inflated_log_prob(member: Member, y: Array, chosen: Values, zero: Array) -> Array:
    if gives_zero(member.family):
        return _inflated(member.log_prob(y, chosen), y == 0, zero)
    return np.where(
        y == 0, np.log(zero), np.log1p(-zero) + member.log_prob(y, np.logical_and(chosen, y != 0))
    )


def _spans_zero(low: Values, high: Values) -> Array:
    return np.logical_and(low < 0, high >= 0)


def _inflated_log_mass(member: Member, low: Values, high: Values, chosen: Values, zero: Array) -> Array:
    return _inflated(member.log_mass(low, high, chosen), _spans_zero(low, high), zero)


def _inflated_log_weight(member: Member, zero: Array, chosen: Values = 1.0) -> Array:
    """Of the factor on the inner probability of an outcome that is not 0."""
    return np.log1p(-zero)


def _log_mass_beside_zero(member: Member, low: Values, high: Values, chosen: Values) -> Array:
    above = member.log_mass(np.maximum(low, 0.0), np.maximum(high, 0.0), chosen)
    if member.family.support.limits[0] >= 0:
        return above
    return np.logaddexp(above, member.log_mass(np.minimum(low, -TINY), np.minimum(high, -TINY), chosen))


def _hurdle_log_weight(member: Member, zero: Array, chosen: Values = 1.0) -> Array:
    # Only a family's own formula is known to keep the digits of a log-probability that is nearly 0.
    if member.family.has_log_z and member.family.formulas.log_tails:
        rest = np.log(-np.expm1(member.log_prob(0.0)))
    else:
        rest = _log_mass_beside_zero(member, -math.inf, math.inf, chosen)
    return np.log1p(-zero) - np.where(rest > -math.inf, rest, math.nan)


def _hurdle_log_prob(member: Member, y: Array, chosen: Values, zero: Array) -> Array:
    chosen = np.logical_and(chosen, y != 0)
    return np.where(
        y == 0, np.log(zero), _hurdle_log_weight(member, zero, chosen) + member.log_prob(y, chosen)
    )


def _hurdle_log_mass(member: Member, low: Values, high: Values, chosen: Values, zero: Array) -> Array:
    rest = _hurdle_log_weight(member, zero, chosen) + _log_mass_beside_zero(member, low, high, chosen)
    return np.where(_spans_zero(low, high), np.logaddexp(np.log(zero), rest), rest)


def _quantile(log_weight: Callable[..., Array], member: Numbers, q: Array, upper: bool, zero: Array) -> Array:
    """Each side of 0 is the inner distribution's tail on that side, reweighted."""
    family, weight = member.family, np.exp(log_weight(member, zero))
    below, above = (1 - q, q) if upper else (q, 1 - q)
    is_negative = below <= weight * np.exp(member.log_mass(-math.inf, -TINY))
    is_positive = above < weight * np.exp(member.log_mass(0.0, math.inf))
    level = np.where(is_negative, below, below - zero) / weight
    from_below = is_negative | (is_positive & (below < above) & (not gives_zero(family)))
    left = dispatch.evaluate(family, member.args, ICDF, np.where(from_below, np.clip(level, 0, 1), np.nan))
    from_above = is_positive & ~from_below
    right = dispatch.evaluate(
        family, member.args, ISF, np.where(from_above, np.minimum(above / weight, 1), np.nan)
    )
    return np.where(from_below, left, np.where(from_above, right, 0.0))


def _mean(log_weight: Callable[..., Array], member: Numbers, zero: Array) -> Array:
    return np.exp(log_weight(member, zero)) * law_of(Batch(*member)).mean()


def _var(log_weight: Callable[..., Array], member: Numbers, zero: Array) -> Array:
    law, log_w = law_of(Batch(*member)), log_weight(member, zero)
    return np.maximum(np.exp(log_w) * (law.var() - np.expm1(log_w) * law.mean() ** 2), 0)


def _inflated_sample(
    member: Numbers, generator: np.random.Generator, shape: tuple[int, ...], zero: Array
) -> Array:
    f, *others = member.args
    draws = law_of(Batch(member.family, (np.broadcast_to(f, shape), *others))).sample((), generator)
    return np.where(np.isnan(draws + zero), np.nan, np.where(generator.random(shape) < zero, 0.0, draws))


def _inflated_fisher(member: Numbers, zero: Array) -> Array:
    """The inner information, less the share of a 0's that is lost in not knowing where it came from."""
    information = law_of(Batch(*member)).summary("fisher")
    if gives_zero(member.family):
        f, *others = same_ndim(*member.args)
        args = (0.0, np.broadcast_to(f, np.shape(information)), *others)
        log_p, slope = likelihood.evaluate(member.family, LOG_PROB, args, ((1,),))
        lost = np.exp(log_p + np.log(zero) - _inflated(log_p, 1.0, zero)) * slope**2
        information = np.maximum(information - np.where(log_p > -np.inf, lost, 0), 0)
    return (1 - zero) * information
