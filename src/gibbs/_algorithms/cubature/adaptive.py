"""Adaptive cubature in up to 3 dimensions, in coordinates that suit each mode."""

from __future__ import annotations

import numpy as np
from scipy import integrate

from gibbs._algorithms.cubature.energy import Array, Energy
from gibbs._algorithms.cubature.frames import LOG_RADII, Mode, reach

_TOLERANCE = 1e-9
_GOOD_ENOUGH = {1: np.inf, 2: 1e-7, 3: 1e-6}
_HOPELESS = 1e-3
# Bisections for one pass around one mode, by dimension. Many modes get fewer each.
_POLAR_BUDGET = {1: 1000, 2: 300, 3: 12}
_CARTESIAN_BUDGET = {2: 600, 3: 40}
_ANGLES = {1: [], 2: [2 * np.pi], 3: [2 * np.pi, np.pi]}
# A mode's share of the integrand vanishes to this order at the other modes, however narrow they are.
_SHARE_POWER = 8


def integrate_adaptively(
    energy: Energy, modes: list[Mode], rough_log_z: float, unchecked: bool
) -> tuple[float, float]:
    """log Z and a bound on its error, which is infinite if the cubature ran out of work.

    If sampling cannot check the result, it is ``unchecked``, and both kinds of coordinates are tried.
    """
    total = error = 0.0
    for mode in modes:
        share = _Share(energy, mode, modes, rough_log_z)
        part, part_error = share.confirmed(cartesian=False)
        if part_error > max(_GOOD_ENOUGH[energy.dim], 100 * share.tolerance) or (
            unchecked and energy.dim > 1
        ):
            other, other_error = share.confirmed(cartesian=True)
            # Missing a thin valley can only lose mass.
            conflict = abs(other - part) > other_error + part_error
            if other > part if conflict else other_error < part_error:
                part, part_error = other, other_error
        total, error = total + part, error + part_error + part * (share.rounding + share.hidden_by_walls())
        if not error < _HOPELESS:
            return rough_log_z, np.inf
    return rough_log_z + float(np.log(total)), error / total


class _Share:
    """One mode's share of the density, in units of exp(log_unit)."""

    def __init__(self, energy: Energy, mode: Mode, modes: list[Mode], log_unit: float) -> None:
        self._energy, self._mode, self._modes, self._log_unit = energy, mode, modes, log_unit
        centres = np.array([other.centre for other in modes])
        gaps, self._index = np.array([other.distance(centres) for other in modes]), modes.index(mode)
        self._biases = np.nan_to_num(gaps.T / gaps, nan=1.0) ** _SHARE_POWER
        # Beyond its own mass, a mode has a share of the others'.
        own_extent = LOG_RADII[mode.log_shell_mass > mode.log_shell_mass.max() - 30].max()
        self._log_extent = max(own_extent, np.log(2 * gaps[self._index].max()))
        widths_from_origin = (np.abs(mode.centre) @ np.abs(mode.inverse_axes)).max()
        self.rounding = float(energy.eps * (100 + 4 * abs(mode.value) + widths_from_origin))
        self._effort = min(1.0, 2 / len(modes))
        self.tolerance = max(_TOLERANCE, self.rounding)

    def confirmed(self, cartesian: bool) -> tuple[float, float]:
        """The integral and its error from passes with different nodes, since a jump can hide from one."""
        passes: list[tuple[float, float]] = []
        best = (0.0, np.inf)
        for offset in (0.11, 0.47, 0.79):
            value, error = self._cartesian(offset) if cartesian else self._polar(offset)
            if not error < _HOPELESS:
                break
            for earlier, earlier_error in passes:
                bound = max(error, earlier_error) + 2 * abs(value - earlier)
                best = min(best, (value if error < earlier_error else earlier, bound), key=lambda r: r[1])
            if best[1] < 4 * max(error, self.tolerance):
                break
            passes.append((value, error))
        return best

    def hidden_by_walls(self) -> float:
        """The relative mass between the centre and a wall so close to it that no node falls there."""
        mode = self._mode
        gaps = reach(self._energy, mode.centre, mode.value, np.concatenate([mode.axes, -mode.axes]))
        return float(2 * gaps[gaps < 0.01].sum())

    def _polar(self, offset: float) -> tuple[float, float]:
        """Shell by shell. Round modes, their tails and a cone at the centre are all smooth this way."""
        dim = self._energy.dim
        total = error = 0.0
        budget = int(_POLAR_BUDGET[dim] * self._effort)
        inner, outer, empty = -np.inf, offset, 0
        while empty < 2 and inner < LOG_RADII[-1]:
            shell = integrate.cubature(
                self._in_shell,
                np.zeros(dim),
                np.array([1.0, *_ANGLES[dim]]),
                args=(inner, outer),
                rtol=0.0,
                atol=self.tolerance,
                max_subdivisions=max(1, budget // 3),
            )
            total, error = total + float(shell.estimate), error + abs(float(shell.error))
            budget -= shell.subdivisions
            if not error < _HOPELESS:
                return total, np.inf
            empty = empty + 1 if outer > self._log_extent and shell.estimate < 1e-3 * self.tolerance else 0
            inner, outer = outer, outer + max(1.0, outer / 3)
        return total, error + float(shell.estimate)

    def _in_shell(self, nodes: Array, inner: float, outer: float) -> Array:
        """The first coordinate runs over the log radius, or over the radius itself in the innermost ball."""
        dim, t, axes = self._energy.dim, nodes[:, 0], self._mode.axes
        if inner == -np.inf:
            log_radius, log_step = outer + np.log(t), -np.log(t)
        else:
            log_radius, log_step = inner + t * (outer - inner), np.log(outer - inner)
        log_volume = dim * log_radius + log_step + np.linalg.slogdet(axes)[1]
        radius = np.exp(log_radius)[:, None]
        if dim == 1:
            return self._density(radius @ axes, log_volume) + self._density(-radius @ axes, log_volume)
        direction = np.column_stack([np.cos(nodes[:, 1]), np.sin(nodes[:, 1])])
        if dim == 3:
            sine = np.sin(nodes[:, 2])
            direction = np.column_stack([direction * sine[:, None], np.cos(nodes[:, 2])])
            log_volume = log_volume + np.log(sine)
        return self._density(radius * direction @ axes, log_volume)

    def _cartesian(self, offset: float) -> tuple[float, float]:
        """Along the coordinates, which suits kinks, walls and ridges that follow them."""
        dim = self._energy.dim
        widths = np.linalg.norm(self._mode.axes, axis=0) * (1 + offset)
        log_widths = np.log(widths).sum()

        def integrand(nodes: Array) -> Array:
            # The cube maps onto all of space: x grows as the exponential of an artanh.
            s = 2 * np.arctanh(nodes) / min(1.0, self._mode.tail_index)
            log_steps = np.logaddexp(s, -s) - np.log1p(-(nodes**2)) - np.log(min(1.0, self._mode.tail_index))
            return self._density(widths * np.sinh(s), log_steps.sum(axis=1) + log_widths)

        result = integrate.cubature(
            integrand,
            -np.ones(dim),
            np.ones(dim),
            rtol=0.0,
            atol=self.tolerance,
            max_subdivisions=max(1, int(_CARTESIAN_BUDGET[dim] * self._effort)),
        )
        return float(result.estimate), abs(float(result.error))

    def _density(self, offsets: Array, log_volume: Array) -> Array:
        points = self._mode.centre + offsets
        density = np.exp(log_volume - self._log_unit - self._energy.integrand(points, self._mode.centre))
        if len(self._modes) == 1:
            return np.asarray(density)
        # Each pair of modes divides space half way between them, whatever their widths.
        distances = np.array([mode.distance(points) for mode in self._modes])
        nearness = (distances.min(axis=0) / distances) ** _SHARE_POWER
        shares = nearness / (self._biases @ nearness)
        return np.asarray(np.nan_to_num(density * shares[self._index] / shares.sum(axis=0)))
