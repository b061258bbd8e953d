"""The numeric methods of a loss on one real number."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gibbs._algorithms.laws.law import Law, finish, unless_stated
from gibbs._algorithms.moments.density import Density
from gibbs._algorithms.moments.jumps import has_moving_jump
from gibbs._algorithms.moments.modes import find_mode
from gibbs._algorithms.moments.scores import integrate_crps
from gibbs._algorithms.quantiles import dispatch
from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._base.batches import distinct, in_pieces, places_by_key
from gibbs._core import Argument, as_array
from gibbs._model.family import Batch
from gibbs._model.formulas import Formulas
from gibbs._model.support import Reals, has_float32_outcomes, keep_inside
from gibbs._native.table import SAMPLE


def _fisher(density: Density) -> Array:
    jumps = has_moving_jump(density)
    if jumps.all():
        return np.asarray(np.inf + 0 * density.log_partition)
    return np.where(jumps, np.inf, density.slope_variance())


class ScalarLaw(Law):
    """Any loss on any support, sample by sample."""

    @cached_property
    def density(self) -> Density:
        return Density(self.family, self.args)

    def summary(self, name: str, *outcomes: object) -> Array:
        batch, support = self.batch, self.family.support
        y = [np.asarray(as_array("y", outcome), dtype=np.float64) for outcome in outcomes]
        arguments = (*[Argument("y")] * len(y), *self.family.signature.arguments[1:])
        shape = broadcast_shape(arguments, (*y, *batch.args), batch.event_ndim)
        np.empty(shape)  # a grid too large for memory fails now, not after its integrals
        values = np.where(self.undefined(), np.nan, getattr(self, name)(*y))
        if name != "mode" or not batch.is_float32:
            return finish(values, shape, batch.event_ndim * (name in ("entropy", "crps")), batch.is_float32)
        # As for a quantile, rounding to float32 must not make the outcome impossible.
        modes = np.array(finish(values, shape, 0, has_float32_outcomes(support)))
        keep_inside(modes, support)
        return modes[()]

    def cumulative(self, name: str, operation: int, *points: object) -> Array:
        self.refuse_events(name)
        return self._cumulative(operation, *points)

    def _cumulative(self, operation: int, *points: object) -> Array:
        return dispatch.evaluate(self.family, self.batch.args, operation, *points)

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        shape, formula = size + self.batch.loop_shape, self.family.formulas.sample
        if not formula:
            return dispatch.evaluate(self.family, self.batch.aligned(), SAMPLE, generator.random(shape))
        with np.errstate(all="ignore"):
            draws = np.array(formula(generator, shape, *self.stated), np.float64, copy=None)
        if self.family.is_residual:
            draws = np.asarray(self.args[0] + self.args[1] * draws)
        if (rest := np.isnan(draws)).any():
            own = tuple(np.broadcast_to(values, shape)[rest] for values in self.args)
            draws[rest] = dispatch.evaluate(self.family, own, SAMPLE, generator.random(len(own[0])))
        with np.errstate(over="ignore"):
            draws = draws.astype(np.float32 if self.batch.is_float32 else np.float64, copy=False)
        if not (self.family.is_on_line or self.family.support.is_discrete or self.family.has_atom):
            # Rounding must not put a draw on an end, which has no density.
            ends = np.array(self.family.support.limits, draws.dtype)
            np.clip(draws, *np.where(np.isinf(ends), ends, np.nextafter(ends, ends[::-1])), out=draws)
        return draws[()]

    @unless_stated
    def mean(self) -> Array:
        return self._resolved(Density.mean, lambda mean, origin, scale: origin + scale * mean)

    def integrated_spread(self) -> tuple[Values, Values]:
        coarse = self._too_coarse(1e9, self.density.shape)
        if not coarse.any():
            return self.density.spread()
        unit, variance = np.empty(coarse.shape), np.empty(coarse.shape)
        unit[~coarse], variance[~coarse] = self.density.select(~coarse).spread()
        for own, _, scale, standard in self._in_own_units(coarse):
            own_unit, variance.flat[own] = standard.spread()
            unit.flat[own] = own_unit * scale
        return unit, variance

    @unless_stated
    def mode(self) -> Array:
        return find_mode(self.density)

    def entropy(self) -> Array:
        if self.formulas.entropy:
            entropy = np.asarray(self.formulas.entropy(*self.stated))
            if (left := np.broadcast_to(np.isnan(entropy) & ~self.undefined(), self.density.shape)).any():
                entropy = np.array(np.broadcast_to(entropy, left.shape))
                entropy[left] = self.density.select(left).entropy()
            return entropy
        if self.formulas.mean_energy:
            return np.asarray(self.density.log_partition + self.formulas.mean_energy(*self.stated))
        return self._resolved(Density.entropy, lambda entropy, _, scale: entropy + np.log(scale))

    @unless_stated
    def fisher(self) -> Array:
        return self._resolved(_fisher, lambda fisher, _, scale: fisher / scale / scale)

    def crps(self, y: Array) -> Array:
        shape = np.broadcast_shapes(self.density.shape, y.shape)
        if self.formulas.crps:
            score = in_pieces(self.formulas.crps, y, *self.stated)
            left = np.broadcast_to(np.isnan(score) & np.isfinite(y) & ~self.undefined(), shape)
            if left.any():
                score[left] = integrate_crps(self.density.select(left), np.broadcast_to(y, shape)[left])
            return score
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
        if not self.family.is_residual or self.density.is_discrete:
            return np.asarray(False)
        f, scale, *_ = self.args
        peak = np.clip(f, *self.density.limits)
        # With f outside the support, a normal's mass is pressed this close to the end.
        width = scale / (1 + np.abs(f - peak) / scale)
        return np.broadcast_to((np.abs(peak) > ratio * width) & np.isfinite(f), shape)

    def _in_own_units(self, chosen: Array) -> Iterator[tuple[Array, float, float, Density]]:
        """For each distinct chosen density: flat indices, origin, scale, and that of (y − origin) / scale."""
        sets, index = distinct([np.broadcast_to(arg, chosen.shape)[chosen] for arg in self.args])
        places = np.flatnonzero(chosen)
        for rows, (f, scale, *shapes) in zip(places_by_key(index), sets.T, strict=True):
            origin = np.clip(f, *self.density.limits)
            family = self.family.on(Reals(*((end - origin) / scale for end in self.density.limits)))
            yield places[rows], origin, scale, Density(family, ((f - origin) / scale, 1.0, *shapes))


class LocationScaleLaw(ScalarLaw):
    """A residual loss on the whole line, where f and scale only move and stretch one standard density."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        # The others hold for the standard density alone.
        self.formulas = Formulas(spread=self.formulas.spread)

    @cached_property
    def standard(self) -> ScalarLaw:
        return ScalarLaw(Batch(self.family, (0.0, 1.0, *self.args[2:])))

    def mean(self) -> Array:
        return np.asarray(self.args[0] + self.args[1] * self.standard.mean())

    def integrated_spread(self) -> tuple[Values, Values]:
        unit, variance = self.standard.spread()
        return self.args[1] * unit, variance

    def mode(self) -> Array:
        return np.asarray(self.args[0] + self.args[1] * self.standard.mode())

    def entropy(self) -> Array:
        return np.asarray(self.standard.entropy() + np.log(self.args[1]))

    def fisher(self) -> Array:
        return np.asarray(self.standard.fisher() / self.args[1] / self.args[1])

    def crps(self, y: Array) -> Array:
        f, scale, *_ = self.args
        u = np.asarray((y - f) / scale)
        return np.where(np.isinf(u), np.abs(y - f), self.standard.crps(u) * scale)
