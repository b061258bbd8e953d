"""The search for the modes."""

from __future__ import annotations

import numpy as np

from gibbs._algorithms.cubature.descent import descend
from gibbs._algorithms.cubature.energy import Array, Energy
from gibbs._algorithms.cubature.frames import Mode, measure_mode
from gibbs._algorithms.cubature.terms import Terms
from gibbs._base.errors import IntegrationError

_MOST_MODES = 40
_ROUNDS = 6
# In log mass below the heaviest mode.
_NEGLIGIBLE = 40.0
_SCALES = 10.0 ** np.array([-6, -3, -2, -1, -0.5, 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 9])
_HALF_LINE = np.concatenate([np.geomspace(1e-3, 1, 100)[:-1], np.geomspace(1, 1e7, 1500)])
_LINE = np.concatenate([-_HALF_LINE[::-1], [0.0], _HALF_LINE])


def find_modes(energy: Energy, hints: Array, rng: np.random.Generator) -> tuple[list[Mode], bool]:
    """The modes that hold mass, heaviest first, and whether the search had stopped finding new ones."""
    modes: list[Mode] = []
    starts = np.concatenate(
        [hints, _around_origin(energy, rng), _dips_on_lines(energy, np.zeros(energy.dim))]
    )
    terms = None
    for _ in range(_ROUNDS):
        centres, values = descend(energy, starts)
        if (values == -np.inf).any():
            raise energy.bottomless(centres[values.argmin()])
        if not (new := _add_new(energy, modes, centres, values, rng)):
            break
        if len(modes) > _MOST_MODES:
            return modes, False
        terms = terms or Terms.of(energy, modes[0], rng)
        wells = terms.minima(np.array(new))
        wells = wells[energy.probe(wells) < _highest(modes)]
        starts = np.concatenate([wells, _around_modes(energy, modes, rng)])
    else:
        return modes, False
    if not modes:
        raise IntegrationError("energy is inf or NaN at every point tried: pass a point with mass as modes=")
    return modes, True


def _highest(modes: list[Mode]) -> float:
    """No width in range could make up for a higher energy."""
    return modes[0].value + _NEGLIGIBLE + 50 * len(modes[0].centre) if modes else np.inf


def _best_and_random(energy: Energy, clouds: Array, count: int) -> Array:
    """From each cloud of points: the lowest, which find the main modes, and others, which find the rest."""
    values = energy.probe(clouds)
    lowest = np.argsort(values, axis=1)[:, :count]
    first_finite = np.argsort(values == np.inf, axis=1, kind="stable")[:, :count]
    chosen = np.concatenate([lowest, first_finite], axis=1)
    return np.take_along_axis(clouds, chosen[:, :, None], axis=1).reshape(-1, energy.dim)


def _around_origin(energy: Energy, rng: np.random.Generator) -> Array:
    clouds = _SCALES[:, None, None] * rng.standard_normal((len(_SCALES), 512, energy.dim))
    diagonal = np.outer([0, 0.5 / energy.dim, 1, -1, 10, -10], np.ones(energy.dim))
    return np.concatenate([diagonal, _best_and_random(energy, clouds, 2)])


def _around_modes(energy: Energy, modes: list[Mode], rng: np.random.Generator) -> Array:
    """Starts near the known modes, between them, and at their mirror images: energies have symmetries."""
    centres = np.array([mode.centre for mode in modes])
    clouds = []
    for k, widths in enumerate(np.geomspace(1, 300, 12)):
        mode = modes[k % len(modes)]
        clouds.append(mode.centre + widths * rng.standard_normal((256, energy.dim)) @ mode.axes)
    picked = centres[rng.integers(len(modes), size=(4, 256))]
    clouds.append(picked[0] * rng.choice([-1, 1], picked[0].shape))
    clouds.append(rng.permuted(picked[1], axis=1))
    clouds.append(picked[2] + rng.uniform(-1, 2, (256, 1)) * (picked[3] - picked[2]))
    count = 2 if len(modes) == 1 else 4
    spread = _best_and_random(energy, np.array(clouds), count)
    return np.concatenate(
        [-centres, spread, _unexplained(energy, modes, rng), _dips_on_lines(energy, centres[0])]
    )


def _dips_on_lines(energy: Energy, origin: Array) -> Array:
    """The lowest local minima along the coordinates and the diagonal, scanned finely for narrow wells."""
    dips, depths = [], []
    for direction in (*np.eye(energy.dim), np.ones(energy.dim)):
        points = origin + _LINE[:, None] * direction
        values = energy.probe(points)
        margin = 1e-6 + 1e3 * energy.eps * np.abs(values[1:-1])
        found = 1 + np.flatnonzero(values[1:-1] + margin < np.minimum(values[:-2], values[2:]))
        dips.append(points[found])
        depths.append(values[found])
    return np.concatenate(dips)[np.argsort(np.concatenate(depths))[:32]]


def _unexplained(energy: Energy, modes: list[Mode], rng: np.random.Generator) -> Array:
    """Points whose energy is far below what the known modes predict: they lie in another's basin."""
    starts = []
    for k, widths in enumerate(np.geomspace(2, 300, 12)):
        mode = modes[k % len(modes)]
        size = np.linalg.norm(mode.axes) / np.sqrt(energy.dim)
        # Only nearby, and in few dimensions, do more points have a fair chance of a narrow basin.
        count = 1 << 15 if widths < 10 and 3 < energy.dim <= 10 and len(modes) < 4 else 1 << 12
        cloud = mode.centre + widths * size * rng.standard_normal((count, energy.dim))
        expected = np.min([known.typical_energy(cloud) for known in modes], axis=0)
        ratio = (energy.probe(cloud) - modes[0].value) / (np.abs(expected - modes[0].value) + 1)
        starts.append(cloud[np.argsort(ratio)[:2]])
    return np.concatenate(starts)


def _add_new(
    energy: Energy, modes: list[Mode], centres: Array, values: Array, rng: np.random.Generator
) -> list[Array]:
    """Add to ``modes`` the minima that are new and hold mass, and return their centres."""
    added = []
    # Of equally low points, the one nearest the origin suffers least from rounding.
    for k in np.lexsort((np.abs(centres).max(axis=1), np.round(values, 4))):
        centre, value = centres[k], float(values[k])
        if len(modes) > _MOST_MODES:
            break
        if value > _highest(modes) or any(_belongs(energy, mode, centre, value) for mode in modes):
            continue
        mode = measure_mode(energy, centre, value, rng)
        if not modes or mode.log_mass > modes[0].log_mass - _NEGLIGIBLE:
            modes.append(mode)
            modes.sort(key=lambda known: -known.log_mass)
            added.append(centre)
    return added


def _belongs(energy: Energy, mode: Mode, point: Array, value: float) -> bool:
    """Whether a descent that stopped at ``point`` was only on its way to ``mode``."""
    if value < mode.value - 0.1:
        return False
    path = energy.probe(point + np.linspace(0, 1, 17)[1:-1, None] * (mode.centre - point))
    nearby = energy.probe(point + np.geomspace(1e-12, 0.1, 23)[:, None] * (mode.centre - point))
    return bool(max(path.max(), nearby.max()) <= value + 0.1 + 1e3 * energy.eps * abs(value))
