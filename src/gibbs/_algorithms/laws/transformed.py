"""The summaries of a y whose function z has a known distribution, even one with mass beyond y's doubles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from gibbs._algorithms.laws.law import Law
from gibbs._algorithms.laws.mixture import MixtureLaw
from gibbs._algorithms.laws.scalar import ScalarLaw
from gibbs._algorithms.moments.mixtures import Mixtures
from gibbs._algorithms.quantiles import dispatch
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._model.family import Batch, Transform
from gibbs._native.table import LOG_CDF, LOG_SF

_Result = TypeVar("_Result")
_NEGLIGIBLE = -40.0


class _End(NamedTuple):
    """The last y trusted on one side. Beyond it, log |y| and log |dz/dy| go on at these slopes in z."""

    y: float
    z: float
    direction: float  # of z, outward
    size_slope: float  # 0 at a finite end; NaN, like the next, if it does not settle
    jacobian_slope: float


class TransformedLaw(ScalarLaw):
    """It integrates over y, which is quick, and over z if that fails. ``transforms`` lead from y to z."""

    def __init__(
        self, batch: Batch, transforms: Sequence[Transform], inner: Batch, law_of: Callable[[Batch], Law]
    ) -> None:
        super().__init__(batch)
        self._transforms, self._inner, self._rows = transforms, law_of(inner), MixtureLaw(inner, law_of)

    def mean(self) -> Array:
        return self._either(super().mean, self._mean)

    def integrated_spread(self) -> tuple[Values, Values]:
        return self._either(super().integrated_spread, lambda: (1.0, self._variance()))

    def entropy(self) -> Array:
        return self._either(super().entropy, self._entropy)

    def crps(self, y: Array) -> Array:
        return self._either(lambda: ScalarLaw.crps(self, y), lambda: self._crps(y))

    def _either(self, over_y: Callable[[], _Result], over_z: Callable[[], _Result]) -> _Result:
        try:
            return over_y()
        except IntegrationError:
            with np.errstate(all="ignore"):
                return over_z()

    def _forward(self, y: Array) -> tuple[Array, Array]:
        """z, and log |dz/dy|."""
        log_slope = np.zeros(np.shape(y))
        for transform in self._transforms:
            y, log_slope = transform(y), log_slope + transform.log_slope(y)
        return y, log_slope

    def _inverse(self, z: Array) -> Array:
        low, high = sorted(end.z for end in self._ends)
        z = np.clip(z, low, high)
        for transform in reversed(self._transforms):
            z = transform.inverse(z)
        return z

    @cached_property
    def _ends(self) -> list[_End]:
        found, steps = [], np.array([1.0, 16.0, 256.0])
        for limit, inward in zip(self.density.limits, (1, -1), strict=True):
            gap = max(2.0**-44 * abs(limit), 1e-150)
            y = -inward * 1e150 / steps if np.isinf(limit) else limit + inward * gap * steps
            z, log_slope = self._forward(y)
            slopes = np.diff([np.log(np.abs(y)) * np.isinf(limit), log_slope]) / np.diff(z)
            settled = np.where(
                np.isclose(slopes[:, 0], slopes[:, 1], rtol=1e-9, atol=0), slopes[:, 0], np.nan
            )
            found.append(_End(y[0], z[0], np.sign(z[0] - z[1]), *settled))
        return found

    def _log_beyond(self, end: _End, z: float) -> Array:
        return dispatch.evaluate(
            self._inner.family, self._inner.args, LOG_SF if end.direction > 0 else LOG_CDF, z
        )

    def _refuse(self, where: Array) -> None:
        if np.any(where):
            raise IntegrationError(
                "too much of the transformed distribution lies beyond the range of a double"
            )

    def _divergences(self, power: float) -> list[Array]:
        """For each end: whether E|y|^power is infinite there. If not, what lies beyond must be negligible."""
        found = []
        for end in self._ends:
            size, far = power * np.log(abs(end.y)), end.z + 1e9 * end.direction
            diverges = self._log_beyond(end, far) + size + power * end.size_slope * (far - end.z) > 0
            found.append(diverges & (end.size_slope != 0))
            self._refuse(
                (end.size_slope != 0) & ~diverges & (self._log_beyond(end, end.z) + size > _NEGLIGIBLE)
            )
        return found

    def _expected(
        self, g: Callable[..., Array], skipped: Array, *points: Array, cut: Array | None = None
    ) -> Array:
        """E[g(rows, index, z, *points)], and NaN where ``skipped``. g may have a kink at the z of ``cut``."""
        shape = np.broadcast_shapes(self.density.shape, *map(np.shape, points))
        flat = [np.broadcast_to(values, shape).ravel() for values in points]

        def mean(rows: Mixtures, index: Array, kink: Array) -> Array:
            cuts = np.column_stack([kink, *(0 * index + end.z for end in self._ends)])
            return rows.mean_of(lambda z, i, _: g(rows, i, z, *(values[i] for values in flat)), index, cuts)

        kinks = np.where(skipped, np.nan, self._ends[0].z if cut is None else cut)
        return self._rows.by_rows(shape, mean, np.broadcast_to(kinks, shape))

    def _mean(self) -> Array:
        below, above = self._divergences(1)
        mean = self._expected(lambda rows, i, z: self._inverse(z), below | above)
        return np.where(below | above, np.where(below, -np.inf, 0) + np.where(above, np.inf, 0), mean)

    def _variance(self) -> Array:
        mean, diverges = self._mean(), np.logical_or(*self._divergences(2))
        variance = self._expected(lambda rows, i, z, centre: (self._inverse(z) - centre) ** 2, diverges, mean)
        return np.where(np.isnan(mean), mean, np.where(diverges, np.inf, variance))

    def _entropy(self) -> Array:
        """That of z, less E[log |dz/dy|]."""
        low, high = sorted(self._ends, key=lambda end: end.z)
        mean, infinite = self._inner.mean(), np.zeros(())
        for end in low, high:
            self._refuse(np.isnan(end.jacobian_slope) & (self._log_beyond(end, end.z) > _NEGLIGIBLE))
            is_heavy = ~(end.direction * mean < np.inf) & (abs(end.jacobian_slope) > 0)
            infinite = infinite + np.where(is_heavy, end.direction * end.jacobian_slope * np.inf, 0)

        def log_slope(rows: Mixtures, index: Array, z: Array) -> Array:
            reached, value = self._forward(self._inverse(z))
            slope = np.where(z - low.z < high.z - z, low.jacobian_slope, high.jacobian_slope)
            return value + np.nan_to_num(slope) * (z - reached)

        return self._inner.entropy() - np.where(
            infinite == 0, self._expected(log_slope, infinite != 0), infinite
        )

    def _crps(self, y: Array) -> Array:
        """Twice the mean pinball loss of the quantiles."""
        first, last = self._ends
        is_rising, inside = last.direction > 0, np.clip(y, first.y, last.y)

        def pinball(rows: Mixtures, index: Array, z: Array, y: Array) -> Array:
            gap = self._inverse(z) - y
            tails = (rows.each(operation, index, z)[..., 0] for operation in (LOG_SF, LOG_CDF))
            return np.abs(gap) * np.exp(np.where((gap > 0) == is_rising, *tails))

        infinite = np.logical_or(*self._divergences(0.5)) | np.isinf(y)
        return np.where(
            infinite, np.inf, 2 * self._expected(pinball, infinite, y, cut=self._forward(inside)[0])
        )
