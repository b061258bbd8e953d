"""The most probable outcome of a scalar loss."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gibbs._algorithms.integration import Survey
from gibbs._algorithms.moments.density import EPS, Density
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import distinct, padded
from gibbs._model.support import Finite

_SETS_AT_ONCE = 1024
_GRID = np.linspace(0, 1, 17)


def find_mode(density: Density) -> Array:
    support = density.family.support
    if density.family.is_unimodal:
        return _nearest_to_f(density)
    if isinstance(support, Finite):
        return _lowest(density, support.values)
    sets, index = distinct(density.args)
    modes = np.empty(sets.shape[1])
    for start in range(0, len(modes), _SETS_AT_ONCE):
        part = slice(start, start + _SETS_AT_ONCE)
        modes[part] = _search(Density(density.family, list(sets[:, part])))
    return np.asarray(modes[index])


def _nearest_to_f(density: Density) -> Array:
    """For a loss that never falls as y moves away from f."""
    support = density.family.support
    least = [shape.unbounded_from for shape in density.family.shapes.values()]
    if any(np.any(x < end) for x, end in zip(density.args[2:], least, strict=True) if end is not None):
        _ = density.log_partition  # raises unless the support is bounded
    nearest = np.clip(density.args[0], *density.limits)
    if not density.is_discrete:
        return np.asarray(nearest)
    if isinstance(support, Finite):
        values = np.array(support.values)
        above = np.minimum(np.searchsorted(values, nearest), len(values) - 1)
        sides = values[np.maximum(above - 1, 0)], values[above]
    else:
        sides = np.floor(nearest), np.ceil(nearest)
    return np.where(density.energy(sides[1]) < density.energy(sides[0]), sides[1], sides[0])


def _lowest(density: Density, candidates: Iterable[Values], slack: float = 0.0) -> Array:
    """The first candidate of least energy; a later one must be lower by more than the relative slack."""
    best, least = np.full(density.shape, np.nan), np.full(density.shape, np.inf)
    for candidate in candidates:
        energy = density.energy(candidate)
        better = (energy + slack * np.abs(np.nan_to_num(energy)) < least) & np.isfinite(candidate)
        best, least = np.where(better, candidate, best), np.where(better, energy, least)
    return best


def _search(density: Density) -> Array:
    """Polish every well that the integrator found, and compare them with the kinks and the support's ends."""
    surveys = list(density.surveys(np.array(density.args)))
    low, high = density.limits
    wells = [_wells(survey) for survey in surveys]
    left, right = (np.clip(padded([well[side] for well in wells]), low, high) for side in (0, 1))
    polished = _polish(density, left, right)
    seen = padded([well[2] for well in wells])
    if density.is_discrete:
        return _lowest(density, [*polished, *seen])
    breaks = padded([np.empty(0) if survey is None else survey.breaks for survey in surveys])
    breaks = np.where((low <= breaks) & (breaks <= high), breaks, np.nan)
    f = np.where((low <= density.args[0]) & (density.args[0] <= high), density.args[0], np.nan)
    level_f = np.where(density.slope(f) == 0, f, np.nan)
    # The order settles ties: f is the natural point of a flat top.
    best = _lowest(density, [level_f, *polished, low, high, *breaks, *seen], 4 * EPS)
    reach = 1e-13 * np.nanmax(right - left, axis=0, initial=0)
    for exact in (*breaks, f, low, high):
        best = np.where(np.abs(exact - best) <= reach, exact, best)
    return best


def _wells(survey: Survey | None) -> tuple[Array, Array, Array]:
    """For each well: the ends of the panels on either side of it, and its best known point."""
    if survey is None:
        return np.empty(0), np.empty(0), np.empty(0)
    points, edges = np.unique(np.append(survey.modes, survey.mode)), survey.edges
    panel = np.clip(np.searchsorted(edges, points), 1, len(edges) - 1)
    width = (edges[panel] - edges[panel - 1]) / 2
    width = np.maximum(width, (edges[np.minimum(panel + 1, len(edges) - 1)] - edges[panel]) / 8)
    return points - width, points + width, points


def _polish(density: Density, left: Array, right: Array) -> Array:
    """Close in on the least energy, and then on the slope's change of sign, which rounding blurs far less."""
    for _ in range(24 if density.is_discrete else 4):
        grid = left + _GRID[:, None, None] * (right - left)
        grid = np.round(grid) if density.is_discrete else grid
        best = np.argmin(np.nan_to_num(density.energy(grid), nan=np.inf, posinf=np.inf), axis=0)[None]
        point = np.take_along_axis(grid, best, 0)[0]
        step = (right - left) / (len(_GRID) - 1)
        if density.is_discrete and not np.any(step > 1):
            break
        left, right = np.maximum(point - step, left), np.minimum(point + step, right)
    if density.is_discrete or not point.size:
        return np.asarray(point)
    for _ in range(60):
        middle = left / 2 + right / 2
        rising = ~(density.slope(middle) < 0) & (np.isfinite(density.energy(middle)) | (middle > point))
        left, right = np.where(rising, left, middle), np.where(rising, middle, right)
    least = density.energy(point)
    for end in (left, right):
        point = np.where(density.energy(end) <= least + 4 * EPS * np.abs(least), end, point)
    return np.asarray(point)
