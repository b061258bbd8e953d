"""A family's public methods, on symbols for a rule that is traced and on arrays for one that is run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, cast

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.quantiles import dispatch
from gibbs._backends.compiler import make_kernel
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import distinct, same_ndim
from gibbs._core import ENERGY, LOG_PROB, MAX_ARGS, Kernel, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.symbol import Symbol
from gibbs._expr.tracing import substituted, trace
from gibbs._model.family import Family
from gibbs._model.support import point_inside
from gibbs._native.table import LOG_MASS


@lru_cache(256)
def kernel_of(expression: Expression) -> Kernel:
    return make_kernel(expression, False)


def applied(expression: Expression, *arguments: Values) -> Array:
    """On symbols or on arrays."""
    if any(isinstance(x, Symbol) for x in arguments):
        return cast(Array, substituted(expression, arguments))
    return evaluate(kernel_of(expression), ENERGY, (*(np.asarray(x, float) for x in arguments), 0.0))


class Member(Protocol):
    """One distribution for each sample. Where ``chosen`` is false the answer is not needed."""

    @property
    def family(self) -> Family: ...
    def log_prob(self, y: Values, chosen: Values = 1.0) -> Array: ...
    def log_mass(self, low: Values, high: Values, chosen: Values = 1.0) -> Array: ...


class Numbers(NamedTuple):
    """A member at ``args`` = (f, scale, *shapes)."""

    family: Family
    args: tuple[Array, ...]

    def log_prob(self, y: Values, chosen: Values = 1.0) -> Array:
        return likelihood.evaluate(self.family, LOG_PROB, same_ndim(np.where(chosen, y, np.nan), *self.args))

    def log_mass(self, low: Values, high: Values, chosen: Values = 1.0) -> Array:
        low, high, *args = same_ndim(np.where(chosen, low, np.nan), high, *self.args)
        if not (self.family.formulas.log_tails or self.family.formulas.log_tail or self.family.is_residual):
            sets, index = distinct([low, high, *args])
            return dispatch.evaluate(self.family, tuple(sets[2:]), LOG_MASS, *sets[:2])[index]
        return dispatch.evaluate(self.family, tuple(args), LOG_MASS, low, high)


class Call(NamedTuple):
    """A family's log p at one point, or its log-mass between two. They are NaN where it is not needed."""

    family: Family
    points: tuple[Expression, ...]


class Composed(NamedTuple):
    """An expression of a family's arguments, after which come the results of the calls."""

    expression: Expression
    calls: tuple[Call, ...]


class Symbols:
    """A member whose arguments (f, scale, *shapes) are symbols."""

    def __init__(self, family: Family, args: Sequence[Array], call: Callable[..., Array]) -> None:
        self.family, self.args, self._call = family, args[: 2 + len(family.shapes)], call

    def log_prob(self, y: Values, chosen: Values = 1.0) -> Array:
        family = self.family
        if family.combination:
            return family.combination.log_prob(self._inner(), y, chosen, *self._own())
        if not (family.has_log_z and family.energy.stated):
            return self._call(family, self._unless(chosen, y, math.nan))
        # A tail shares its terms with log p only if both see the same y.
        y = self._unless(1.0 if family.formulas.log_sf else chosen, y, point_inside(family.support))
        first, second = family.energy.stated.terms(LOG_PROB)
        assert second
        return -self._at(first, y) - self._at(second, y)

    def log_mass(self, low: Values, high: Values, chosen: Values = 1.0) -> Array:
        family, formulas = self.family, self.family.formulas
        if family.combination:
            return family.combination.log_mass(self._inner(), low, high, chosen, *self._own())
        if formulas.log_sf and isinstance(high, float) and high == math.inf:
            return self._tail(formulas.log_sf, low, 0.0, -math.inf)
        if formulas.log_cdf and isinstance(low, float) and low == -math.inf:
            return self._tail(formulas.log_cdf, high, -math.inf, 0.0)
        if formulas.log_sf and formulas.log_cdf and not family.has_atom:
            return self._between_tails(low, high, chosen)
        mass = self._call(family, self._unless(chosen, low, math.nan), self._unless(chosen, high, math.nan))
        if not family.has_atom:
            return mass
        return np.where(
            np.less(low, 0) & np.greater_equal(high, 0), np.logaddexp(self.log_prob(0.0), mass), mass
        )

    def _between_tails(self, low: Values, high: Values, chosen: Values) -> Array:
        """The difference of the two smaller tails. Only a range in which they cancel takes an integral."""

        def tails(end: Values) -> tuple[Array, Array]:
            end = self._unless(1.0, end, math.nan)
            is_open = np.abs(end) == math.inf
            finite = np.where(is_open, point_inside(self.family.support), end)
            below, above = self.log_mass(-math.inf, finite), self.log_mass(finite, math.inf)
            return (
                np.where(is_open, np.where(end > 0, 0.0, -math.inf), below),
                np.where(is_open, np.where(end > 0, -math.inf, 0.0), above),
            )

        (below_low, above_low), (below_high, above_high) = tails(low), tails(high)
        is_upper = above_low < below_high
        whole = np.where(is_upper, above_low, below_high)
        gap = np.where(is_upper, above_high, below_low) - whole
        is_wide = gap < 0.003 * np.minimum(whole, -1)
        rest = np.log1p(-np.exp(np.where(is_wide & (gap > -700), gap, -700)))
        is_narrow = np.logical_and(chosen, ~is_wide)
        integral = self._call(
            self.family, np.where(is_narrow, low, math.nan), np.where(is_narrow, high, math.nan)
        )
        return np.where(is_wide, whole + np.where(gap > -700, rest, 0.0), integral)

    def _tail(self, formula: Callable[..., Values], end: Values, first: float, last: float) -> Array:
        family = self.family
        low, high = family.support.limits
        end = self._unless(1.0, np.floor(end) if family.support.is_discrete else end, 0.0)
        if family.is_location_scale:
            return np.add(formula((end - self.args[0]) / self.args[1], *self.args[2:]), 0.0)
        is_before = end < low if family.support.is_discrete else end <= low
        value = formula(end, *family.stated(self.args))
        return np.where((end < high) & ~is_before, value, np.where(is_before, first, last))

    def _inner(self) -> Symbols:
        assert self.family.combination
        return Symbols(self.family.combination.inner, self.args, self._call)

    def _own(self) -> Sequence[Array]:
        return self.args[len(self._inner().args) :]

    def _unless(self, chosen: Values, value: Values, other: float) -> Array:
        """A symbol, even for a number."""
        is_always = isinstance(chosen, float)
        if is_always and not isinstance(value, float):
            return value
        return np.where(self.args[0] == self.args[0] if is_always else chosen, value, other)

    def _at(self, expression: Expression, y: Array) -> Array:
        u = (y - self.args[0]) / self.args[1] if self.family.is_residual else y
        return applied(expression, u, *self.args)


def compose(rule: Callable[..., Values], inner: Family, n_args: int) -> Composed:
    """Trace ``rule(member of inner, y, *the arguments after inner's)``."""
    calls: list[tuple[Family, int]] = []

    def with_calls(*inputs: Array) -> list[Values]:
        points: list[Array] = []

        def call(family: Family, *at: Array) -> Array:
            calls.append((family, len(at)))
            points.extend(at)
            return inputs[min(n_args + len(calls), MAX_ARGS) - 1]

        member = Symbols(inner, inputs[1:], call)
        return [rule(member, inputs[0], *inputs[1 + len(member.args) : n_args]), *points]

    expression, *points = trace(with_calls, range(MAX_ARGS), (), several=True)
    if n_args + len(calls) > MAX_ARGS:
        most = len(inner.shapes) - (n_args + len(calls) - MAX_ARGS)
        raise ValueError(f"the inner loss may have at most {most} shapes here; it has {len(inner.shapes)}")
    taken = iter(points)
    return Composed(
        expression, tuple(Call(family, tuple(next(taken) for _ in range(n))) for family, n in calls)
    )
