"""Moments of a scalar loss's density by numeric integration."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gibbs._algorithms import integration
from gibbs._algorithms.integration.series import interpolated
from gibbs._algorithms.likelihood import kernel_for
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import distinct, same_ndim
from gibbs._base.errors import IntegrationError
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Kernel, evaluate
from gibbs._model.energy import Results
from gibbs._model.family import Family
from gibbs._native.divergence_integrands import Deviation, NormalisedEnergy

EPS = float(np.finfo(np.float64).eps)
# An untraced loss's slopes are finite differences.
_DIFFERENCED_RTOL = 1e-7
_CANCELLING = 8192.0


@dataclass(frozen=True)
class _Statistic:
    """A method of `Density`, in the form that series are made of. Logarithms keep its error relative."""

    method: Callable[[Density], Array]
    is_logged: bool = True

    def __call__(self, family: Family, args: Sequence[Array]) -> Array:
        values = self.method(Density(family, args))
        return np.log(values) if self.is_logged else values

    def from_series(self, density: Density) -> Array | None:
        found = interpolated(self, density.family, density.args)
        return np.exp(found) if found is not None and self.is_logged else found

    def of(self, density: Density) -> Array:
        if (found := self.from_series(density)) is None:
            return self.method(density)
        if (missed := np.isnan(found)).any():
            found[missed] = self.method(density.select(missed))
        return found


class Density:
    """A scalar loss with float64 arguments (f, scale, *shapes) that broadcast as in NumPy."""

    def __init__(self, family: Family, args: Sequence[Values]) -> None:
        self.family = family
        self.args = tuple(np.asarray(arg, dtype=np.float64) for arg in args)
        self.shape = np.broadcast_shapes(*(arg.shape for arg in self.args))

    @property
    def limits(self) -> tuple[float, float]:
        return self.family.support.limits

    @property
    def is_discrete(self) -> bool:
        return self.family.support.is_discrete

    def select(self, chosen: Array) -> Density:
        """The samples where ``chosen``, which the arguments broadcast to, in one dimension."""
        shared = chosen.any()  # with nothing chosen, not even a scalar is left to integrate
        return Density(
            self.family,
            [a if shared and not a.ndim else np.broadcast_to(a, chosen.shape)[chosen] for a in self.args],
        )

    def _evaluate(self, quantity: int, y: Values, *derivatives: tuple[int, ...]) -> Results:
        args = same_ndim(y, *self.args)
        kernel = self.family.energy.kernel if quantity == ENERGY else kernel_for(self.family, quantity, args)
        return evaluate(kernel, quantity, args, derivatives)

    def energy(self, y: Values) -> Array:
        """ℓ, whatever the support."""
        return np.asarray(self._evaluate(ENERGY, y))

    def slope(self, y: Array) -> Array:
        """∂ℓ/∂y, for a y of the full shape."""
        return np.asarray(self._evaluate(ENERGY, y, (0,))[1])

    def log_prob(self, y: Values) -> Array:
        log_prob = np.asarray(self._evaluate(LOG_PROB, y))
        # The kernel reads a target between two outcomes as their shares.
        is_soft = self.family.has_logits
        return (
            np.where(self.family.support.contains(np.asarray(y)), log_prob, -np.inf) if is_soft else log_prob
        )

    @cached_property
    def log_partition(self) -> Array:
        return np.asarray(self._evaluate(LOG_PARTITION, 0.0))

    def expect(self, g: Kernel, g_args: Sequence[int], *extra: Values, **options: Any) -> Array:
        """E[g(y, *args[g_args])] for args = (y, f, scale, *shapes, *extra), once for each distinct sample."""
        sets, index = distinct([*self.args, *extra])
        # The scan is as dense as for log Z, so that both see the same wells.
        dense = integration.needs_dense_scan(self.family, max(math.prod(self.shape), sets.shape[1] // 8))
        kernel = integration.expectation_kernel(self.family, g, tuple(g_args), dense_scan=dense, **options)
        if 2 * sets.shape[1] > index.size:
            return np.asarray(evaluate(kernel, ENERGY, same_ndim(0.0, *self.args, *extra)))
        return np.asarray(evaluate(kernel, ENERGY, (0.0, *sets))[index])

    @cached_property
    def cancels(self) -> bool:
        """Whether ℓ and log Z are so large that their sum would lose its digits."""
        return bool(np.any(np.abs(self.log_partition) > _CANCELLING))

    @cached_property
    def surprise(self) -> tuple[Kernel, Array]:
        """An energy, and the constant that makes it −log p."""
        if not self.cancels:
            return self.family.energy.kernel, self.log_partition
        kernel = kernel_for(self.family, LOG_PROB, same_ndim(0.0, *self.args))
        return NormalisedEnergy(kernel), 0 * self.log_partition

    def deviation(self, centre: Values, unit: Values, squared: bool = False) -> Array:
        """E[(y − centre) / unit], or the mean of its square."""
        end = 1 + len(self.args)
        return self.expect(Deviation(squared=squared), (end, end + 1), centre, unit)

    def mean_of(self, kernel: Deviation, of: Density, centre: Values, unit: Values, **options: Any) -> Array:
        """The mean of a deviation of the energy ``of`` this density or another."""
        end = 1 + len(self.args)
        if of is self:
            return self.expect(kernel, range(1, end + 2), centre, unit, **options)
        extra = (*of.args, centre, unit)
        return self.expect(kernel, range(end, end + len(extra)), *extra, **self.features_of(of), **options)

    def features_of(self, other: Density) -> dict[str, Any]:
        """Options for `expect` that cut at the peak and kinks of the density whose arguments follow."""
        start = len(self.args)

        def breakpoints(*args: Array) -> list[Values]:
            own = args[start : start + len(other.args)]
            centre = [own[0]] if other.family.is_residual else []
            return [*centre, *other.limits, *integration.breakpoints_in_y(other.family, *own)]

        return {"g_breakpoints": breakpoints, "other": other.family}

    def _frame(self) -> tuple[Values, Values]:
        """A point near the mass and a unit: errors are relative to the spread, and nothing overflows."""
        low, high = self.limits
        if not self.family.is_residual:
            return float(np.clip(0.0, low, high)), 1.0
        unit = 1.0 if self.is_discrete else np.minimum(self.args[1], high - low)
        return np.clip(self.args[0], low, high), unit

    def mean(self) -> Array:
        return _Statistic(Density._mean).of(self) if self.limits[0] >= 0 else self._mean()

    def _mean(self) -> Array:
        centre, unit = self._frame()
        return np.asarray(centre + unit * self.deviation(centre, unit))

    def spread(self) -> tuple[Values, Array]:
        """A unit, and the variance in that unit."""
        if (unit := _Statistic(Density._std).from_series(self)) is None:
            return self._spread()
        variance = np.ones(unit.shape)
        if (missed := np.isnan(unit)).any():
            unit[missed], variance[missed] = self.select(missed)._spread()
        return unit, variance

    def _std(self) -> Array:
        unit, variance = self._spread()
        return unit * np.sqrt(variance)

    def _spread(self) -> tuple[Values, Array]:
        mean, (origin, unit) = self._mean(), self._frame()
        exists = np.isfinite(mean)
        centre = np.where(exists, mean, origin)
        failure = None
        try:
            variance = self.deviation(centre, unit, squared=True)
        except IntegrationError as error:
            failure, variance = error, np.full(self.shape, np.nan)
        out_of_range = exists & (~np.isfinite(variance) | ((variance < 1e-200) & (not self.is_discrete)))
        if out_of_range.any():
            # The unit may be to blame; the density's own width is a better one.
            width = np.array(np.abs(mean - origin))
            with suppress(IntegrationError):
                width[out_of_range] = np.minimum(np.exp(self.select(out_of_range).entropy()), 1e308)
            out_of_range &= (width > 0) & (np.abs(np.log10(width) - np.log10(unit)) > 3)
        if out_of_range.any():
            unit = np.where(out_of_range, width, unit)
            variance = self.deviation(centre, unit, squared=True)
        elif failure:
            raise failure
        if np.any((centre / unit) ** 2 > 1e8 * variance):
            # The mean's own error is no longer small beside the spread.
            variance = np.maximum(variance - self.deviation(centre, unit) ** 2, 0)
        return unit, np.where(exists, variance, np.abs(mean))

    def mean_surprise(self, other: Density) -> Array:
        """−E[log other], ignoring the other's support."""
        energy, constant = other.surprise
        rounding = 1e-13 + 16 * EPS * np.abs(constant)
        return np.asarray(rounding * self.mean_of(Deviation(energy), other, -constant, rounding, atol=1.0))

    def entropy(self) -> Array:
        return _Statistic(Density._entropy, self.is_discrete).of(self)

    def _entropy(self) -> Array:
        entropy = self.mean_surprise(self)
        return np.maximum(entropy, 0) if self.is_discrete else entropy

    def slope_moment(self, of: Density, centre: Values = 0.0, squared: bool = True) -> Array:
        """E[∂ℓ/∂f − centre], or the mean of its square, for the energy ``of`` this density or another."""
        rtol, noise = (1e-10, 4 * EPS) if of.family.energy.is_compiled else (_DIFFERENCED_RTOL, 1e-9)
        # In this unit the slopes' own noise is within the tolerance, however little they vary.
        centred = bool(np.any(centre))
        unit = np.maximum(noise * np.abs(centre) / np.sqrt(rtol), (1e-40 if centred else 1) / self.args[1])
        kernel = Deviation(of.family.energy.kernel, slope=True, squared=squared)
        moment = self.mean_of(kernel, of, centre, unit, rtol=rtol, atol=float(centred))
        return np.asarray(moment * unit * unit if squared else moment * unit)

    def slope_variance(self) -> Array:
        """Var[∂ℓ/∂f], which is the Fisher information unless a jump moves with f."""
        return _Statistic(Density._slope_variance).of(self)

    def _slope_variance(self) -> Array:
        if self.family.is_location_scale:
            return self.slope_moment(self)
        mean = self.slope_moment(self, squared=False)
        mean = np.where(np.isfinite(mean), mean, 0.0)
        variance = np.array(self.slope_moment(self, mean))
        # Far outside a support the slopes differ by little more than rounding, and are linear in y.
        is_level = (variance < 1e-12 * mean**2) & (self.family.energy.is_compiled and not self.is_discrete)
        if is_level.any():
            part = self.select(is_level)
            unit, spread = part.spread()
            y = part.mean() + np.zeros(is_level.sum())
            linear = np.abs(part._evaluate(ENERGY, y, (0, 1))[1]) * unit * np.sqrt(spread)
            agrees = np.abs(linear - np.sqrt(variance[is_level])) < 1e-10 * np.abs(mean[is_level])
            variance[is_level] = np.where(agrees, linear**2, variance[is_level])
        return variance

    def surveys(self, sets: Array) -> Iterator[integration.Survey | None]:
        """The integrator's survey for each column of arguments; None for one that has no density."""
        for f, scale, *shapes in sets.T.tolist():
            undefined = not math.isfinite(f) or any(map(math.isnan, (scale, *shapes)))
            yield None if undefined else integration.survey(self.family, f, scale, tuple(shapes))
