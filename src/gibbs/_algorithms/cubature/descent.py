"""BFGS from many starts in lockstep.

SciPy's minimisers take one start at a time and presume a scale. Here every call of the energy serves all the
starts, and both the difference steps and the line search find their own scale.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gibbs._algorithms.cubature.energy import Array

_COARSE = 4.0 ** np.arange(-14, 11)
_FINE = 4.0 ** np.linspace(-0.8, 0.8, 9)
_SETTLED = 1e-6


class Objective(Protocol):
    """A function to minimise, which may differ between the starts: the first axis of its points."""

    dim: int
    eps: float

    def probe(self, points: Array) -> Array: ...
    def among(self, starts: NDArray[np.intp]) -> Objective: ...


def descend(energy: Objective, starts: Array) -> tuple[Array, Array]:
    """The local minima reached from the starts of finite energy, and the energies there."""
    values = energy.probe(starts)
    finite = np.flatnonzero(np.isfinite(values))
    x, values, energy = starts[finite], values[finite], energy.among(finite)
    steps = 1e-6 * np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-3) * np.ones_like(x)
    gradient = np.zeros_like(x)
    for _ in range(5):
        gradient, steps = _differences(energy, x, values, steps)
    inverse = _first_inverse(energy, values, steps)
    stalls = np.zeros(len(x), int)
    for _ in range(100 + 15 * energy.dim):
        live = np.flatnonzero((stalls < 3) & np.isfinite(values))
        if not live.size:
            break
        direction = -np.einsum("sij,sj->si", inverse[live], gradient[live])
        move, lower = _line_search(energy.among(live), x[live], values[live], direction)
        stalled = ~(values[live] - lower > _SETTLED + 8 * energy.eps * np.abs(lower))
        x[live] += move
        values[live] = lower
        new_gradient, steps[live] = _differences(energy.among(live), x[live], lower, steps[live])
        updated = _bfgs_update(inverse[live], move, new_gradient - gradient[live])
        restart = stalled | ~np.isfinite(updated).all(axis=(1, 2))
        updated[restart] = _first_inverse(energy, lower[restart], steps[live][restart])
        inverse[live], gradient[live] = updated, new_gradient
        stalls[live] = np.where(stalled, stalls[live] + 1, 0)
    return x, values


def _wanted_change(energy: Objective, values: Array) -> Array:
    """The change of energy over a difference step: small, but well clear of rounding."""
    return (1e-5 + energy.eps**0.6 * np.abs(values))[:, None]


def _first_inverse(energy: Objective, values: Array, steps: Array) -> Array:
    diagonal = steps**2 / _wanted_change(energy, values)
    return diagonal[:, :, None] * np.eye(energy.dim)


def _differences(energy: Objective, x: Array, values: Array, steps: Array) -> tuple[Array, Array]:
    """Central-difference gradients, and better steps for the next ones."""
    offsets = steps[:, :, None] * np.eye(energy.dim)
    up = energy.probe(x[:, None] + offsets) - values[:, None]
    down = energy.probe(x[:, None] - offsets) - values[:, None]
    gradient = np.nan_to_num((up - down) / (2 * steps), nan=0.0, posinf=0.0, neginf=0.0)
    change = np.maximum(np.abs(up), np.abs(down))
    factor = np.nan_to_num((_wanted_change(energy, values) / change) ** 0.6, nan=1.0)
    return gradient, np.clip(steps * np.clip(factor, 1e-3, 1e2), 4 * energy.eps * np.abs(x) + 1e-150, 1e100)


def _line_search(energy: Objective, x: Array, values: Array, direction: Array) -> tuple[Array, Array]:
    """The move to the first minimum along each direction: a later one would leave the start's basin."""
    rows = np.arange(len(x))
    coarse = energy.probe(x[:, None] + _COARSE[:, None] * direction[:, None])
    noise = 1e-9 + 1e3 * energy.eps * np.abs(values[:, None])
    passed = np.logical_or.accumulate(coarse > np.minimum.accumulate(coarse, axis=1) + noise, axis=1)
    lengths = _COARSE[np.where(passed, np.inf, coarse).argmin(axis=1), None] * _FINE
    fine = energy.probe(x[:, None] + lengths[:, :, None] * direction[:, None])
    best = fine.argmin(axis=1)
    length, lowest = lengths[rows, best], fine[rows, best]

    middle = np.clip(best, 1, len(_FINE) - 2)
    (a, b, c), (fa, fb, fc) = ([table[rows, middle + k] for k in (-1, 0, 1)] for table in (lengths, fine))
    left, right = (b - a) * (fb - fc), (b - c) * (fb - fa)
    vertex = np.clip(b - ((b - a) * left - (b - c) * right) / (2 * (left - right)), a, c)
    at_vertex = energy.probe(x + vertex[:, None] * direction)
    length, lowest = np.where(at_vertex < lowest, vertex, length), np.minimum(at_vertex, lowest)
    return np.where((lowest < values)[:, None], length[:, None] * direction, 0.0), np.minimum(lowest, values)


def _bfgs_update(inverse: Array, move: Array, change: Array) -> Array:
    """The next inverse Hessians; NaN where the curvature along the move is not positive."""
    curvature = np.einsum("si,si->s", move, change)
    scaled = move / np.where(curvature > 0, curvature, np.nan)[:, None]
    mapped = np.einsum("sij,sj->si", inverse, change)
    stretch = (curvature + np.einsum("si,si->s", change, mapped))[:, None]
    cross = scaled[:, :, None] * (stretch * scaled / 2 - mapped)[:, None, :]
    return np.asarray(inverse + cross + cross.transpose(0, 2, 1))
