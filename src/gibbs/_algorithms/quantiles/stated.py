"""Probabilities and quantiles from the closed forms that a family states."""

import numpy as np

from gibbs._algorithms.special import LN2
from gibbs._base.arrays import Array
from gibbs._core import LOG_PROB, evaluate
from gibbs._model.family import Family
from gibbs._model.parameter import Link

from .method import Columns, Method, least_whole_number, take

_NEWTON_STEPS = 50


def stated_method(family: Family) -> Method | None:
    if family.formulas.log_tail:
        return Symmetric(family)
    if family.formulas.log_tails:
        return StatedOnIntegers(family) if family.support.is_discrete else Stated(family)
    return None


class Stated(Method):
    def log_tails(self, y: Array, parameters: Columns) -> tuple[Array, Array]:
        u = (y - parameters[0]) / parameters[1] if self.family.is_residual else y
        return self.standard_log_tails(u, *self.family.stated(parameters))

    def quantile(self, q: Array, upper: bool, parameters: Columns) -> Array:
        if rough := self.family.formulas.rough_quantile:
            return self.refined(
                np.asarray(rough(q, upper, *self.family.stated(parameters))), q, upper, parameters
            )
        u = self.standard_quantile(q, upper, *self.family.stated(parameters))
        return parameters[0] + parameters[1] * u if self.family.is_residual else u

    def refined(self, y: Array, q: Array, upper: bool, parameters: Columns) -> Array:
        """Newton's method on the log of the smaller tail, which is concave on the support's link."""
        link = Link(*self.family.support.limits)
        first, last = np.nextafter(link, link[::-1])
        is_upper, log_q, active = (q > 0.5) != upper, np.log(np.minimum(q, 1 - q)), np.arange(len(q))
        for _ in range(_NEWTON_STEPS):
            at, own = np.clip(y[active], first, last), take(parameters, active)
            tail = np.where(is_upper[active], *self.log_tails(at, own)[::-1])
            miss, slope = log_q[active] - tail, link.inverse(link(at))[1]
            log_density = evaluate(self.family.energy.kernel, LOG_PROB, (at, *own)) + np.log(slope)
            step = np.where(is_upper[active], -miss, miss) * np.exp(tail - log_density)
            y[active] = new = np.where(
                np.abs(step) < 1e-9, at + step * slope, link.inverse(link(at) + step)[0]
            )
            resolution = 2 * (at - np.nextafter(at, 0)) + 1e-15 * np.abs(link(at)) * slope
            active = active[(np.abs(miss) > 1e-7) & (np.abs(np.clip(new, first, last) - at) > resolution)]
            if not len(active):
                break
        y[active] = np.nan
        return y

    def log_mass(self, low: Array, high: Array, parameters: Columns) -> Array:
        if formula := self.family.formulas.log_mass:
            return np.asarray(formula(low, high, *self.family.stated(parameters)))
        return super().log_mass(low, high, parameters)

    def standard_log_tails(self, u: Array, *stated: Array) -> tuple[Array, Array]:
        assert self.family.formulas.log_tails
        return self.family.formulas.log_tails(u, *stated)

    def standard_quantile(self, q: Array, upper: bool, *stated: Array) -> Array:
        formula = self.family.formulas.quantile
        return np.asarray(formula(q, upper, *stated)) if formula else np.full(len(q), np.nan)


class Symmetric(Stated):
    def standard_log_tails(self, u: Array, *stated: Array) -> tuple[Array, Array]:
        assert self.family.formulas.log_tail
        near = np.where(u == 0, -LN2, np.minimum(self.family.formulas.log_tail(np.abs(u), *stated), -LN2))
        far = np.log1p(-np.exp(near))
        return np.where(u < 0, near, far), np.where(u < 0, far, near)

    def standard_quantile(self, q: Array, upper: bool, *stated: Array) -> Array:
        formula = self.family.formulas.tail_quantile
        size = np.maximum(formula(np.minimum(q, 1 - q), *stated), 0) if formula else np.nan
        return np.copysign(np.where(q == 0.5, 0.0, size), 0.5 - q if upper else q - 0.5)


class StatedOnIntegers(Stated):
    def log_tails(self, y: Array, parameters: Columns) -> tuple[Array, Array]:
        """The formula sees only outcomes that have mass on both sides."""
        low, high = self.family.support.limits
        is_before, is_after = (y < low) | (y == -np.inf), y >= high
        k = np.where(is_before | is_after, np.clip(0.0, low, high - 1), np.floor(y))
        below, above = super().log_tails(k, parameters)
        below = np.where(is_before, -np.inf, np.where(is_after, 0.0, below))
        return below, np.where(is_before, 0.0, np.where(is_after, -np.inf, above))

    def quantile(self, q: Array, upper: bool, parameters: Columns) -> Array:
        guess = np.round(np.nan_to_num(super().quantile(q, upper, parameters)))
        low, high = self.family.support.limits
        return least_whole_number(
            lambda k, i: self.is_enough(k, q[i], upper, take(parameters, i)),
            np.clip(guess, low, high),
            low,
            high,
        )

    def log_mass(self, low: Array, high: Array, parameters: Columns) -> Array:
        least, greatest = self.family.support.limits
        first, last = np.maximum(np.floor(low) + 1, least), np.minimum(np.floor(high), greatest)
        log_mass = np.where(first > last, -np.inf, super().log_mass(low, high, parameters))
        flat = np.isnan(log_mass)
        if flat.any():
            log_mass[flat] = self.log_flat_sum(first[flat], last[flat], take(parameters, flat))
        return log_mass

    def log_flat_sum(self, first: Array, last: Array, parameters: Columns) -> Array:
        """Tails cancel only where the terms barely change, so the sum of a parabola through them is exact."""
        count, centre = last - first + 1, first / 2 + last / 2
        outcomes = first, last, np.floor(centre), np.ceil(centre)
        logs = [evaluate(self.family.energy.kernel, LOG_PROB, (k, *parameters)) for k in outcomes]
        terms = np.exp(np.array(logs) - logs[2])
        outer, inner = terms[:2].mean(axis=0), terms[2:].mean(axis=0)
        inner_offset = (centre - np.floor(centre)) ** 2
        weight = ((count**2 - 1) / 12 - inner_offset) / ((count - 1) ** 2 / 4 - inner_offset)
        return logs[2] + np.log(count * (inner + np.where(count > 2, weight, 0) * (outer - inner)))
