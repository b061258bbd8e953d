"""Moments of a scalar loss's density by numeric integration."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Kernel, evaluate
from gibbs._drivers.divergence_integrands import Deviation
from gibbs._model import numeric
from gibbs._model.losses import ResidualLoss
from gibbs._model.moments.law import distinct
from gibbs._model.numeric.integrals import FEW
from gibbs._model.supports import is_discrete, support_limits

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gibbs._arguments import Array, Values

EPS = float(np.finfo(np.float64).eps)
# An untraced loss's slopes are finite differences.
_DIFFERENCED_RTOL = 1e-7


class Density:
    """A scalar loss with float64 arguments (f, scale, *shapes) that broadcast as in NumPy."""

    def __init__(self, loss: Any, args: Sequence[Values]) -> None:
        self.loss = loss
        self.args = tuple(np.asarray(arg, dtype=np.float64) for arg in args)
        self.shape = np.broadcast_shapes(*(arg.shape for arg in self.args))

    @property
    def limits(self) -> tuple[float, float]:
        return support_limits(self.loss.support)

    @property
    def is_discrete(self) -> bool:
        return is_discrete(self.loss.support)

    def select(self, chosen: Array) -> Density:
        """The samples where ``chosen``, which the arguments broadcast to, in one dimension."""
        return Density(
            self.loss, [np.broadcast_to(a, chosen.shape)[chosen] if a.ndim else a for a in self.args]
        )

    def _evaluate(self, quantity: int, y: Values, *derivatives: tuple[int, ...]) -> Any:
        args = same_ndim(y, *self.args)
        kernel = self.loss._energy if quantity == ENERGY else self.loss._kernel(quantity, args)
        return evaluate(kernel, quantity, args, derivatives)

    def energy(self, y: Values) -> Array:
        """ℓ, whatever the support."""
        return np.asarray(self._evaluate(ENERGY, y))

    def slope(self, y: Array) -> Array:
        """∂ℓ/∂y, for a y of the full shape."""
        return np.asarray(self._evaluate(ENERGY, y, (0,))[1])

    def log_prob(self, y: Values) -> Array:
        return np.asarray(self._evaluate(LOG_PROB, y))

    @cached_property
    def log_partition(self) -> Array:
        return np.asarray(self._evaluate(LOG_PARTITION, 0.0))

    def expect(self, g: Kernel, g_args: Sequence[int], *extra: Values, **options: Any) -> Array:
        """E[g(y, *args[g_args])] for args = (y, f, scale, *shapes, *extra), once for each distinct sample."""
        sets, index = distinct([*self.args, *extra])
        # The scan is as dense as for log Z, so that both see the same wells.
        thorough = int(np.prod(self.shape)) <= FEW and sets.shape[1] <= 8 * FEW
        kernel = numeric.expectation_kernel(self.loss, g, tuple(g_args), thorough=thorough, **options)
        if 2 * sets.shape[1] > index.size:
            return np.asarray(evaluate(kernel, ENERGY, same_ndim(0.0, *self.args, *extra)))
        return np.asarray(evaluate(kernel, ENERGY, (0.0, *sets))[index])

    def deviation(
        self,
        centre: Values,
        unit: Values,
        *,
        of: Density | None = None,
        slope: bool = False,
        squared: bool = False,
        **options: Any,
    ) -> Array:
        """E[(h − centre) / unit], or of its square, where h is y, or the energy ``of`` a density or its slope."""
        end = 1 + len(self.args)
        kernel = Deviation(None if of is None else of.loss._energy, slope=slope, squared=squared)
        if of is None or of is self:
            return self.expect(kernel, range(end if of is None else 1, end + 2), centre, unit, **options)
        extra = (*of.args, centre, unit)
        return self.expect(kernel, range(end, end + len(extra)), *extra, **self.features_of(of), **options)

    def features_of(self, other: Density) -> dict[str, Any]:
        """Options for `expect` that cut at the peak and kinks of the density whose arguments follow."""
        start = len(self.args)

        def breakpoints(*args: Array) -> list[Values]:
            own = args[start : start + len(other.args)]
            centre = [own[0] + k * own[1] for k in (-8, -1, 0, 1, 8)] if other.loss._is_residual else []
            return [*centre, *other.limits, *numeric.breakpoints_in_y(other.loss, *own)]

        return {"g_breakpoints": breakpoints}

    def _frame(self) -> tuple[Values, Values]:
        """A point near the mass and a unit, so that errors are relative to the spread and nothing overflows."""
        low, high = self.limits
        if not self.loss._is_residual:
            return float(np.clip(0.0, low, high)), 1.0
        unit = 1.0 if self.is_discrete else np.minimum(self.args[1], high - low)
        return np.clip(self.args[0], low, high), unit

    def mean(self) -> Array:
        centre, unit = self._frame()
        return np.asarray(centre + unit * self.deviation(centre, unit))

    def spread(self) -> tuple[Values, Array]:
        """A unit, and the variance in that unit."""
        mean, (origin, unit) = self.mean(), self._frame()
        exists = np.isfinite(mean)
        centre = np.where(exists, mean, origin)
        variance = self.deviation(centre, unit, squared=True)
        if np.any((centre / unit) ** 2 > 1e8 * variance):
            # The mean's own error is no longer small beside the spread.
            variance = np.maximum(variance - self.deviation(centre, unit) ** 2, 0)
        return unit, np.where(exists, variance, np.abs(mean))

    def mean_surprise(self, other: Density) -> Array:
        """−E[log other], ignoring the other's support."""
        rounding = 1e-13 + 16 * EPS * np.abs(other.log_partition)
        return np.asarray(rounding * self.deviation(-other.log_partition, rounding, of=other, atol=1.0))

    def entropy(self) -> Array:
        entropy = self.mean_surprise(self)
        return np.maximum(entropy, 0) if self.is_discrete else entropy

    def fisher(self) -> Array:
        options: dict[str, Any] = {"of": self, "slope": True}
        if not self.loss.compiled:
            options |= {"rtol": _DIFFERENCED_RTOL}
        if self.is_discrete:
            jumps = np.asarray(False)
        elif (jumps := self.has_moving_jump()).all():
            return np.full(self.shape, np.inf) + 0 * self.log_partition
        shifts = self.loss._is_residual and self.loss.support is None
        centre = 0.0 if shifts else self.deviation(0.0, 1.0, **options)
        finite = np.isfinite(centre)
        variance = self.deviation(np.where(finite, centre, 0.0), 1.0, squared=True, **options)
        return np.where(jumps, np.inf, variance)

    def has_moving_jump(self) -> Array:
        """Whether the density jumps at a point that moves with f, which no slope accounts for."""
        found = np.zeros(self.shape, bool)
        low, high = self.limits
        for point in self._possible_jumps():
            size = np.abs(point) + np.abs(self.args[0]) + 1e-3 * self.args[1]
            near, wide = (self._step_at(point, size * fraction) for fraction in (1e-13, 1e-10))
            is_jump = (low < point) & (point < high) & (near > 1e-7) & (near > 0.9 * wide)
            if not self.loss._is_residual:
                nudged = Density(self.loss, (self.args[0] + 1e-6 * size, *self.args[1:]))
                is_jump &= ~(nudged._step_at(point, size * 1e-13) > near / 2)
            found |= is_jump
        return found

    def _step_at(self, point: Values, reach: Values) -> Array:
        """The change of the density across a point, relative to its larger side."""
        left, right = self.energy(point - reach), self.energy(point + reach)
        step = -np.expm1(-np.abs(left - right))
        return np.where(np.abs(left - right) > 64 * EPS * np.abs(np.minimum(left, right)), step, 0.0)

    def _possible_jumps(self) -> Sequence[Values]:
        if isinstance(self.loss, ResidualLoss):
            return ()
        switches = getattr(self.loss, "_switches", ())
        if switches is not None and all(s.roots is not None for s in switches if s.jump):
            may_jump = any(switch.jump for switch in switches)
            return numeric.breakpoints_in_y(self.loss, *self.args) if may_jump else ()
        sets, index = distinct(self.args)
        breaks = [np.empty(0) if found is None else found.breaks for found in self.surveys(sets)]
        return list(padded(breaks)[:, index])

    def surveys(self, sets: Array) -> Any:
        """The integrator's survey for each column of arguments; None for one that holds a NaN."""
        for f, scale, *shapes in sets.T.tolist():
            undefined = any(value != value for value in (f, scale, *shapes))
            yield None if undefined else numeric.survey(self.loss, f, scale, tuple(shapes))


def same_ndim(*arrays: Values) -> tuple[Values, ...]:
    """The arrays with leading axes added, which tells the driver that a grid is meant. Scalars become floats."""
    ndim = max(map(np.ndim, arrays))
    return tuple(np.array(a, ndmin=ndim, copy=None) if np.ndim(a) else float(a) for a in arrays)


def padded(columns: Sequence[Array]) -> Array:
    """Columns of different lengths, side by side and filled with NaN."""
    table = np.full((max(map(len, columns), default=0), len(columns)), np.nan)
    for k, column in enumerate(columns):
        table[: len(column), k] = column
    return table
