"""The summaries of a loss on one real number."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._algorithms.moments.density import Density
from gibbs._algorithms.moments.formulas import formula
from gibbs._algorithms.moments.jumps import has_moving_jump
from gibbs._algorithms.moments.law import Law
from gibbs._algorithms.moments.modes import find_mode
from gibbs._algorithms.moments.scores import integrate_crps
from gibbs._base.batches import distinct, in_pieces
from gibbs._model.outcomes import has_float32_outcomes, keep_inside

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gibbs._base.arrays import Array


def _fisher(density: Density) -> Array:
    jumps = has_moving_jump(density)
    if jumps.all():
        return np.asarray(np.inf + 0 * density.log_partition)
    return np.where(jumps, np.inf, density.slope_variance())


class ScalarLaw(Law):
    """Any loss on any support, sample by sample."""

    @cached_property
    def density(self) -> Density:
        return Density(self.loss, self.args)

    def summary(self, name: str, *outcomes: Any) -> Any:
        if name != "mode" or not self.single:
            return super().summary(name, *outcomes)
        # As for a quantile, rounding to float32 must not make the outcome impossible.
        self.single = has_float32_outcomes(self.loss)
        modes = np.array(super().summary(name))
        if self.single:
            keep_inside(modes, self.loss)
        return modes[()]

    def mean(self) -> Array:
        return self._resolved(Density.mean, lambda mean, origin, scale: origin + scale * mean)

    def spread(self) -> tuple[Array | float, Array]:
        coarse = self._too_coarse(1e9, self.density.shape)
        if not coarse.any():
            return self.density.spread()
        unit, variance = np.empty(coarse.shape), np.empty(coarse.shape)
        unit[~coarse], variance[~coarse] = self.density.select(~coarse).spread()
        for own, _, scale, standard in self._in_own_units(coarse):
            own_unit, variance.flat[own] = standard.spread()
            unit.flat[own] = own_unit * scale
        return unit, variance

    def mode(self) -> Array:
        return find_mode(self.density)

    def entropy(self) -> Array:
        return self._resolved(Density.entropy, lambda entropy, _, scale: entropy + np.log(scale))

    def fisher(self) -> Array:
        return self._resolved(_fisher, lambda fisher, _, scale: fisher / scale / scale)

    def crps(self, y: Array) -> Array:
        shape = np.broadcast_shapes(self.density.shape, y.shape)
        coarse = self._too_coarse(1e4, shape)
        if not coarse.any():
            return integrate_crps(self.density, y)
        y, score = np.broadcast_to(y, shape), np.empty(shape)
        if not coarse.all():
            score[~coarse] = integrate_crps(self.density.select(~coarse), y[~coarse])
        for own, origin, scale, standard in self._in_own_units(coarse):
            score.flat[own] = scale * integrate_crps(standard, (y.flat[own] - origin) / scale)
        return score

    def _resolved(
        self, summary: Callable[[Density], Array], restore: Callable[[Array, float, float], Array]
    ) -> Array:
        """A summary, found in a sample's own units where floats are too sparse, and restored to y's."""
        coarse = self._too_coarse(1e9, self.density.shape)
        if not coarse.any():
            return summary(self.density)
        values = np.empty(coarse.shape)
        if not coarse.all():
            values[~coarse] = summary(self.density.select(~coarse))
        for own, origin, scale, standard in self._in_own_units(coarse):
            values.flat[own] = restore(summary(standard), origin, scale)
        return values

    def _too_coarse(self, ratio: float, shape: tuple[int, ...]) -> Array:
        """The samples whose peak is so many of its widths from 0 that floats are too sparse there."""
        if not self.loss._is_residual or self.density.is_discrete:
            return np.asarray(False)
        f, scale, *_ = self.args
        peak = np.clip(f, *self.density.limits)
        # With f outside the support, a normal's mass is pressed this close to the end.
        width = scale / (1 + np.abs(f - peak) / scale)
        return np.broadcast_to((np.abs(peak) > ratio * width) & np.isfinite(f), shape)

    def _in_own_units(self, chosen: Array) -> Iterator[tuple[Array, float, float, Density]]:
        """For each distinct chosen density: flat indices, origin, scale, and that of (y − origin) / scale."""
        sets, index = distinct([np.broadcast_to(arg, chosen.shape)[chosen] for arg in self.args])
        order = np.argsort(index, kind="stable")
        groups = np.split(np.flatnonzero(chosen)[order], np.cumsum(np.bincount(index))[:-1])
        for own, (f, scale, *shapes) in zip(groups, sets.T, strict=True):
            origin = np.clip(f, *self.density.limits)
            loss = self.loss._replace()
            loss._support = tuple(float((end - origin) / scale) for end in self.density.limits)
            yield own, origin, scale, Density(loss, ((f - origin) / scale, 1.0, *shapes))


class StandardisedLaw(ScalarLaw):
    """A residual loss on the whole line, where f and scale only move and stretch one standard density."""

    @cached_property
    def standard(self) -> Density:
        return Density(self.loss, (np.zeros(()), np.ones(()), *self.args[2:]))

    def mean(self) -> Array:
        f, scale, *shapes = self.args
        known = formula(self.loss, "mean")
        return np.asarray(f + scale * (known(*shapes) if known else self.standard.mean()))

    def spread(self) -> tuple[Array | float, Array]:
        _, scale, *shapes = self.args
        if in_range := formula(self.loss, "spread"):
            unit, variance = in_range(scale, *shapes)
            return unit, variance
        known = formula(self.loss, "var")
        unit, variance = (1.0, known(*shapes)) if known else self.standard.spread()
        return scale * unit, variance

    def mode(self) -> Array:
        return np.asarray(self.args[0] + self.args[1] * find_mode(self.standard))

    def standard_entropy(self) -> Array:
        known = formula(self.loss, "energy")
        return self.standard.log_partition + known(*self.args[2:]) if known else self.standard.entropy()

    def entropy(self) -> Array:
        return np.asarray(self.standard_entropy() + np.log(self.args[1]))

    def fisher(self) -> Array:
        _, scale, *shapes = self.args
        known = formula(self.loss, "fisher")
        return np.asarray((known(*shapes) if known else _fisher(self.standard)) / scale / scale)

    def crps(self, y: Array) -> Array:
        f, scale, *shapes = self.args
        u = (y - f) / scale
        known = formula(self.loss, "crps")
        if known:
            score = in_pieces(known, np.asarray(u), *shapes)
            left = np.isnan(score) & np.isfinite(u)
            if left.any():
                score[left] = integrate_crps(self.standard.select(left), np.broadcast_to(u, left.shape)[left])
        else:
            score = integrate_crps(self.standard, u)
        return np.where(np.isinf(u), np.abs(y - f), score * scale)
