"""A traced function that takes one interval monotonically onto another."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.composition.members import applied
from gibbs._algorithms.special import first_where
from gibbs._backends.formula import Formula
from gibbs._base.arrays import Array, Values
from gibbs._expr.derivatives import slope_of
from gibbs._expr.expression import Expression
from gibbs._model.support import Reals, point_inside

_SIZES = np.concatenate([2.0 ** np.arange(-1074, 1024, 0.5), 2.0 ** np.arange(-30, 40, 1 / 512)])
_PROBES = np.unique(np.concatenate([-_SIZES, [0.0], _SIZES]))


class Monotone:
    """``domain`` goes onto ``image``. From ``first`` to ``last`` the values are finite."""

    def __init__(self, expression: Expression, image: tuple[float, float]) -> None:
        self.expression, self._slope, self._image = expression, slope_of(expression, 0), image
        with np.errstate(all="ignore"):
            aim = point_inside(Reals(*image))
            y = self._across_domain(self._probes(aim))
            self.domain, self.sign = (float(y[0]), float(y[-1])), self._direction(y[1:-1])
            self.first, self.last = map(
                self._checked_end, self.domain, self.domain[::-1], image[:: self.sign]
            )
            self.middle = float(self.inverse(np.array([aim]))[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Monotone) and (self.expression, self._image) == (
            other.expression,
            other._image,
        )

    def __hash__(self) -> int:
        return hash(self.expression)

    def __call__(self, y: Values) -> Array:
        return applied(self.expression, y)

    def log_slope(self, y: Array) -> Array:
        return np.log(self.sign * applied(self._slope, y))

    def extended(self, y: Values) -> Values:
        """Infinite beyond the domain."""
        low, high = self.domain
        if isinstance(y, float) and math.isinf(y):
            return self.sign * y
        inside = self(np.where(np.logical_or(y <= low, y >= high), self.middle, y))
        return np.where(y <= low, -self.sign * math.inf, np.where(y >= high, self.sign * math.inf, inside))

    def inverse(self, z: Array) -> Array:
        low, high = (np.full(np.shape(z), end) for end in self.domain)
        y = first_where(lambda y: self.sign * self(y) >= self.sign * z, low, high)
        return np.where(np.isnan(z), np.nan, y)

    def _is_inside(self, y: Array) -> Array:
        z = self(y)
        return (z >= self._image[0]) & (z <= self._image[1])

    def _probes(self, aim: float) -> Array:
        """Of every size, beside each kink, and where it passes ``aim``, in case the image is narrow."""
        kinks = np.array(Formula(self.expression, False).roots(0.0, ()), float)
        kinks = kinks[np.isfinite(kinks)]
        beside = kinks[:, None] + np.multiply.outer(np.abs(kinks) + 1e-3, [-1e-5, -1e-12, 1e-12, 1e-5])
        sides = np.sign(self(_PROBES) - aim)
        i = np.flatnonzero(sides[:-1] * sides[1:] < 0)
        passes = first_where(lambda y: np.sign(self(y) - aim) != sides[i], _PROBES[i], _PROBES[i + 1])
        return np.unique(np.concatenate([_PROBES, beside.ravel(), passes]))

    def _across_domain(self, probes: Array) -> Array:
        """Sorted points, from one end of the domain to the other."""
        z, inside = self(probes), self._is_inside(probes)
        # Where the formula has only overflowed or underflowed, it says nothing.
        known = np.flatnonzero(inside & ~np.isin(z, self._image))
        if not len(known):
            raise ValueError(f"fn takes no y into the loss's support, {self._image}")
        outside = np.flatnonzero(~inside & ~(np.isnan(z) & (np.abs(probes) > 1e100)))
        for i in outside[(known[0] < outside) & (outside < known[-1])][:1]:
            raise ValueError(
                f"fn must be monotone, but it leaves the loss's support near y = {probes[i]:.6g}"
            )
        points, ends = [probes[known]], []
        for beyond, step in (outside[outside < known[0]][-1:], 1), (outside[outside > known[-1]][:1], -1):
            found = first_where(self._is_inside, probes[beyond], probes[beyond + step]) + 0.0
            ends.append(found[0] if len(found) else -step * math.inf)
            points += [end + step * _SIZES[np.ptp(probes[known]) + abs(end) > _SIZES] for end in found]
        y = np.unique(np.concatenate(points))
        return np.concatenate([ends[:1], y[(ends[0] < y) & (y < ends[1])], ends[1:]])

    def _direction(self, y: Array) -> int:
        y = y[np.isfinite(self(y)) & (np.abs(y) < 1e150)]
        z, slopes = self(y), applied(self._slope, y)
        sign = 1 if z[-1] > z[0] else -1
        steps, widths, slopes = sign * np.diff(z), np.diff(y), sign * slopes
        steepest, rounding = np.maximum(slopes[1:], slopes[:-1]), 1e-9 * (np.abs(z[1:]) + 1)
        is_flat = (steepest == 0) & (widths > 1e-6) & (z[1:] != z[0]) & (z[1:] != z[-1])
        faults = {
            "strictly monotone": (slopes[1:] < 0) | (steps < -rounding) | is_flat | (z[0] == z[-1]),
            "continuous": (steps > 4 * steepest * widths + rounding)
            & (widths < 1e-2 * (np.abs(y[1:]) + 1e-9)),
        }
        for must_be, wrong in faults.items():
            if wrong.any():
                where = min(y[1:][wrong], key=abs)
                raise ValueError(f"fn must be {must_be}, and is not near y = {where:.6g}")
        return sign

    def _checked_end(self, end: float, other: float, limit: float) -> float:
        """Refuse a function that stops short of the limit, since the density would not integrate to 1."""
        inward = float(np.nextafter(end, other))
        reached, slope = (float(applied(part, end)) for part in (self.expression, self._slope))
        if math.isnan(reached):
            reached = limit if math.isinf(limit) else float(self(inward))
        # The true end, even a pole, may lie between two doubles.
        slack = abs(slope * (inward - end)) if math.isfinite(slope * end) else 0.0
        is_pole = math.isinf(limit) and slack > 0.1
        if not (is_pole or math.isclose(reached, limit, rel_tol=1e-12, abs_tol=1e-12 + 4 * slack)):
            raise ValueError(
                f"fn must cover the loss's support, {self._image}, but it stops at {reached:.6g} "
                f"where y = {end:.6g}; give the loss that end with support="
            )
        return inward if math.isinf(reached) else end
