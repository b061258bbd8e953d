"""The shape of a mode: axes in which it is round, and how its mass spreads over the radius."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gibbs._algorithms.cubature.energy import Array, Energy, show
from gibbs._base.errors import IntegrationError, NotNormalizableError

# Widths are where the energy has risen by this much. Unlike a Hessian, they exist at kinks and on flat tops.
_RISE = 0.5
_LOG_WIDEST = 230.0
_FLATTEST = 2e-8
LOG_RADII = np.concatenate([np.arange(-4, 12, 0.25), np.arange(12, 40, 1.0), np.arange(40, 231, 10.0)])
# A log r coefficient this close to the limit leaves real mass beyond the floating-point range.
_LEAST_EXCESS = 0.1


@dataclass(frozen=True, eq=False)
class Mode:
    """A minimum of the energy. The point at ``z`` in its frame is ``centre + z @ axes``."""

    centre: Array
    value: float
    axes: Array
    log_shell_mass: Array  # per unit of log radius at LOG_RADII, along a typical ray
    tail_index: float  # the mass beyond radius r falls as r ** -tail_index

    @property
    def log_mass(self) -> float:
        """A rough logarithm of the mass around the mode."""
        return float(self.log_shell_mass.max() + np.linalg.slogdet(self.axes)[1])

    @cached_property
    def inverse_axes(self) -> Array:
        """The map into its frame."""
        return np.asarray(np.linalg.inv(self.axes), float)

    def distance(self, points: Array) -> Array:
        """How many widths away the points (n, dim) are."""
        z = (points - self.centre) @ self.inverse_axes
        return np.asarray(np.sqrt(np.einsum("...i,...i", z, z)))

    def typical_energy(self, points: Array) -> Array:
        """What the energy would be at the points if this mode were round and alone."""
        profile = np.minimum(len(self.centre) * LOG_RADII - self.log_shell_mass, 1e300)
        return np.asarray(np.interp(np.log(self.distance(points)), LOG_RADII, profile))


def measure_mode(energy: Energy, centre: Array, value: float, rng: np.random.Generator) -> Mode:
    """Measure the minimum at ``centre``, or raise if its surroundings show that Z is infinite."""
    directions = rng.standard_normal((32, energy.dim))
    directions = np.concatenate([directions, -directions])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    axes = _round_axes(energy, centre, value)
    rays = _along_rays(energy, centre, directions @ axes)
    if not np.isfinite(rays[:, 0]).any():
        # In a corner of many walls, look only into the well.
        directions = np.abs(directions) * np.sign(_widths(energy, centre, value, axes)[1])
        rays = _along_rays(energy, centre, directions @ axes)
    index = _tail_index(energy, rays, directions @ axes)
    _check_ridges(energy, centre, axes)
    typical = np.quantile(rays, 0.5, axis=0, method="lower")
    if not np.isfinite(typical[0]):
        typical = rays.min(axis=0)
    if not np.isfinite(typical[0]):
        raise IntegrationError(f"energy is infinite nearly all around its minimum at {show(centre)}")
    return Mode(centre, value, axes, energy.dim * LOG_RADII - typical, index)


def reach(energy: Energy, centre: Array, value: float, directions: Array) -> Array:
    """The multiple of each direction at which the energy first stands _RISE above ``value``."""
    low = np.full(len(directions), -_LOG_WIDEST)
    rows = np.arange(len(directions))
    for spacing, count in ((10.0, 46), (0.5, 20), (1 / 32, 16), (1 / 512, 16), (1 / 8192, 16)):
        ladder = low[:, None] + spacing * np.arange(1, count + 1)
        risen = energy.probe(centre + np.exp(ladder)[:, :, None] * directions[:, None]) > value + _RISE
        risen[:, -1] = True
        low = ladder[rows, risen.argmax(axis=1)] - spacing
    return np.exp(low)


def _widths(energy: Energy, centre: Array, value: float, directions: Array) -> tuple[Array, Array]:
    """Half the extent of the well along each direction, and how far its middle lies along it."""
    forward, back = np.split(reach(energy, centre, value, np.concatenate([directions, -directions])), 2)
    return (forward + back) / 2, (forward - back) / 2


def _round_axes(energy: Energy, centre: Array, value: float) -> Array:
    """Axes along which the energy rises alike; exact for any function of a quadratic form."""
    axes = np.eye(energy.dim)
    i, j = np.triu_indices(energy.dim, 1)
    for _ in range(12):
        widths, shifts = _widths(energy, centre, value, axes)
        if widths.max() > np.exp(_LOG_WIDEST - 1):
            flat = widths.argmax()
            direction = axes[flat] * np.sign(shifts[flat] or 1)
            if _ridge_narrows(energy, centre, direction, np.delete(axes, flat, axis=0), _LOG_WIDEST):
                raise IntegrationError(
                    f"energy has no mode, but an endless ridge in the direction {_unit(direction)}: "
                    "change variables to give the ridge a constant width"
                )
            raise _no_growth(direction)
        # A minimum against a wall is no place from which to see the shape of the well.
        inside = centre + shifts @ axes / energy.dim
        axes = axes * widths[:, None]
        _check_resolved(centre, axes)
        plus, minus = axes[i] + axes[j], axes[i] - axes[j]
        step = 0.5
        rises = energy.probe(inside + step * np.stack([plus, -plus, minus, -minus])) - value
        along, across = rises[0] + rises[1], rises[2] + rises[3]
        form = np.eye(energy.dim)
        form[i, j] = form[j, i] = np.nan_to_num((along - across) / (along + across), posinf=0, neginf=0)
        if not np.abs(form[i, j]).max(initial=0) > 1e-3:
            break
        curvatures, vectors = np.linalg.eigh(form)
        axes = (vectors / np.sqrt(np.maximum(np.abs(curvatures), 1e-4))) @ vectors.T @ axes
    return axes


def _check_resolved(centre: Array, axes: Array) -> None:
    extent = np.linalg.norm(axes, axis=0)
    if (extent < 1e3 * np.spacing(np.abs(centre)) + 1e-90).any():
        raise IntegrationError(f"the peak at {show(centre)} is a pole, or too narrow for float64 to resolve")
    _, spread, directions = np.linalg.svd(axes / extent)
    if spread[-1] < _FLATTEST * spread[0]:
        raise _no_growth(directions[0] * extent)


def _no_growth(direction: Array) -> NotNormalizableError:
    return NotNormalizableError(
        f"Z is infinite: within rounding, energy does not grow in the direction {_unit(direction)}"
    )


def _unit(direction: Array) -> str:
    direction = direction / np.abs(direction).max()
    return show(np.round(direction / np.linalg.norm(direction), 4))


def _along_rays(energy: Energy, centre: Array, directions: Array) -> Array:
    return energy.probe(centre + np.exp(LOG_RADII)[:, None] * directions[:, None])


def _final_slopes(rays: Array) -> tuple[Array, Array]:
    """The last growth of the energy per unit of log radius on each ray, and the log radius there."""
    last = np.maximum(np.logical_and.accumulate(rays < np.inf, axis=1).sum(axis=1) - 1, 1)
    rows = np.arange(len(rays))
    slopes = (rays[rows, last] - rays[rows, last - 1]) / (LOG_RADII[last] - LOG_RADII[last - 1])
    # An energy that turns infinite this early has met a wall, not the end of the floating-point range.
    slopes = np.where(LOG_RADII[last] < 40, np.inf, slopes)
    return np.where((rays == -np.inf).any(axis=1), -np.inf, slopes), LOG_RADII[last]


def _tail_index(energy: Energy, rays: Array, directions: Array) -> float:
    """Random rays stand for cones, whose volume grows as r ** dim."""
    slopes, _ = _final_slopes(rays)
    worst = int(slopes.argmin())
    excess = float(slopes[worst]) - energy.dim
    growth = f"in the direction {_unit(directions[worst])} energy "
    growth += f"grows like {slopes[worst]:.6g}·log r" if slopes[worst] > 1e-9 else "stops growing"
    if excess <= 1e-9:
        raise NotNormalizableError(
            f"Z is infinite: {growth}, and it must grow faster than {energy.dim}·log r. "
            "Return inf outside a bounded region to cure it"
        )
    if excess < _LEAST_EXCESS:
        raise IntegrationError(f"{growth}, which leaves mass beyond the range of float64")
    return excess


def _check_ridges(energy: Energy, centre: Array, axes: Array) -> None:
    """Along a coordinate, slow growth makes Z infinite if the ridge does not narrow to make up for it."""
    if energy.dim == 1:
        return
    unit = np.diag(np.linalg.norm(axes, axis=0))
    directions = np.concatenate([unit, -unit])
    slopes, ends = _final_slopes(_along_rays(energy, centre, directions))
    for ray in np.flatnonzero(slopes <= 1 + 1e-9):
        across = np.delete(unit, ray % energy.dim, axis=0)
        if not _ridge_narrows(energy, centre, directions[ray], across, ends[ray]):
            raise NotNormalizableError(
                f"Z is infinite: along the ridge in the direction {_unit(directions[ray])} energy grows "
                "no faster than log r"
            )


def _ridge_narrows(energy: Energy, centre: Array, direction: Array, across: Array, log_end: float) -> bool:
    """Whether the mass per unit of log radius falls along the ridge."""
    log_masses = []
    for log_radius in (log_end / 16, log_end / 8):
        point = centre + np.exp(log_radius) * direction
        value = float(energy.probe(point))
        log_masses.append(log_radius - value + np.log(_widths(energy, point, value, across)[0]).sum())
    return bool(log_masses[1] < log_masses[0] - 1e-2)
