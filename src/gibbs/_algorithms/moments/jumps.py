"""Jumps and walls of a density, which no integral of smooth pieces accounts for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gibbs._algorithms import integration
from gibbs._algorithms.moments.density import EPS, Density
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import distinct, padded

# Distances from a possible jump, relative to the size of the numbers there.
_BESIDE, _NEAR = 1e-13, 1e-10


def has_moving_jump(density: Density) -> Array:
    """Whether the density jumps at a point that moves with f."""
    found = np.zeros(density.shape, bool)
    if density.is_discrete:
        return found
    low, high = density.limits
    for point, size in _possible_jumps(density):
        step, wider = (_step(density, point, size * reach) for reach in (_BESIDE, _NEAR))
        is_jump = (low < point) & (point < high) & (step > 1e-7) & (step > 0.9 * wider)
        if not density.family.is_residual:
            nudged = Density(density.family, (density.args[0] + 1e-6 * size, *density.args[1:]))
            is_jump &= ~(_step(nudged, point, size * _BESIDE) > step / 2)
        found |= is_jump
    return found


def crosses_wall(q: Density, p: Density) -> Array:
    """Whether q has mass, however little, just beyond a point where p's energy jumps to infinity."""
    found = np.asarray(False)
    for point, size in _possible_jumps(p):
        for side in (-1, 1):
            y = point + side * size * _BESIDE
            if p.is_discrete:
                y = np.ceil(y) if side > 0 else np.floor(y)
            inside = p.energy(point - side * size * _BESIDE) < np.inf
            found = found | (inside & (p.energy(y) == np.inf) & (q.log_prob(y) > -np.inf))
    return found


def _step(density: Density, point: Values, reach: Values) -> Array:
    """The change of the density across a point, relative to its larger side."""
    left, right = density.energy(point - reach), density.energy(point + reach)
    change = np.abs(left - right)
    return np.where(change > 64 * EPS * np.abs(np.minimum(left, right)), -np.expm1(-change), 0.0)


def _possible_jumps(density: Density) -> Iterator[tuple[Values, Array]]:
    """Each with the size of the numbers that fix its place."""
    # A built-in has no switches, and an untraced loss has None.
    switches = density.family.energy.switches
    points: Sequence[Values] = ()
    if switches is None or any(switch.jump and switch.roots is None for switch in switches):
        sets, index = distinct(density.args)
        breaks = [np.empty(0) if survey is None else survey.breaks for survey in density.surveys(sets)]
        points = list(padded(breaks)[:, index])
    elif any(switch.jump for switch in switches):
        points = integration.breakpoints_in_y(density.family, *density.args)
    for point in points:
        finite = np.where(np.isfinite(point), point, np.nan)
        yield finite, np.abs(finite) + np.abs(density.args[0]) + 1e-3 * density.args[1]
