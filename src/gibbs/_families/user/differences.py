"""Derivatives of a function known only by its values, with a step of its own for each sample."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# The function's values for the samples at some indices, each moved by an offset.
Line = Callable[[NDArray[np.intp], Floats], Floats]

_EPS = float(np.finfo(float).eps)
_SIXTH_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1.0])
# Weights of the first and second derivative on seven points, at the middle one and at the first.
_CENTRED = np.array([[-1, 9, -45, 0, 45, -9, 1], [2, -27, 270, -490, 270, -27, 2]]) / [[60], [180]]
_FORWARD = np.array([[-147, 360, -450, 400, -225, 72, -10], [812, -3132, 5265, -5080, 2970, -972, 137]]) / [
    [60],
    [180],
]
_SMOOTH = 1e-10  # a sixth difference this far below the values' spread is a polynomial's
_LOUDEST_NOISE = 1e-4  # in nats; a function that works in float32 comes close
_STEEPEST = 1e3
_SHRINK = 8
_MAX_ROUNDS = 24


class Slopes(NamedTuple):
    first: Floats
    second: Floats
    step: Floats  # the one that was used


class _Stencil(NamedTuple):
    derivatives: Floats  # the first and second, in units of the step
    misfit: Floats  # the sixth difference
    is_smooth: NDArray[np.bool_]


def differentiate(line: Line, value: Floats, x: Floats, first_step: Floats) -> Slopes:
    """Both derivatives along a line through ``x``, where the function is ``value``.

    The step shrinks until seven points lie on a polynomial: around the sample or, beside a kink or the end of
    the function's domain, on one side of it. On a kink itself the slope is the subgradient nearest to zero.
    """
    step = _power_of_two(first_step)
    best = Slopes(np.full_like(value, np.nan), np.full_like(value, np.nan), step.copy())
    least_error, last_misfit = np.full((2, len(value)), np.inf)
    last_side = np.zeros(len(value), int)
    todo = np.flatnonzero(np.isfinite(value) & np.isfinite(x))
    for count in range(_MAX_ROUNDS):
        if not todo.size:
            break
        h, size = step[todo], np.abs(x[todo])
        # Terms of order 1 may cancel inside the function, as in sqrt(1 + u * u) - 1.
        magnitude = np.abs(value[todo]) + 16 * h / first_step[todo]
        centre, left, right = _stencils(line, todo, value[todo], h, magnitude, size / h)
        is_kink = left.is_smooth & right.is_smooth & ~centre.is_smooth
        side = np.where(centre.is_smooth, 0, right.is_smooth.astype(int) - left.is_smooth)
        derivatives = np.select(
            [is_kink, side < 0, side > 0],
            [_at_kink(left.derivatives, right.derivatives), left.derivatives, right.derivatives],
            centre.derivatives,
        )
        is_settled = centre.is_smooth | is_kink
        error = np.where(side, 0, centre.misfit / h)
        better = is_settled | (error < least_error[todo]) | (side * last_side[todo] < 0)
        chosen = todo[better]
        least_error[chosen], best.step[chosen] = error[better], h[better]
        best.first[chosen] = (derivatives[0] / h)[better]
        best.second[chosen] = (derivatives[1] / h / h)[better]

        # A misfit that a shorter step does not reduce is a break just beside the sample, or else noise.
        misfit = np.select([side < 0, side > 0], [right.misfit, left.misfit], centre.misfit)
        is_stuck = (count > 0) & (side == last_side[todo]) & (misfit >= last_misfit[todo] / 3)
        is_settled |= is_stuck & ((side != 0) | (misfit < _LOUDEST_NOISE + _SMOOTH * magnitude))
        # A parabola is smooth at any step, but one that towers over the value rounds its slope away.
        is_settled &= ~(np.abs(derivatives[1]) > _STEEPEST * (1 + np.abs(value[todo])))
        last_misfit[todo], last_side[todo] = misfit, side
        h = h / _SHRINK
        if count >= 3:  # it may be singular at 0, with x as its only scale
            h = np.where(size > 0, np.minimum(h, _power_of_two(size / 32)), h)
        step[todo] = h
        todo = todo[~is_settled & (h > np.maximum(8 * _EPS * size, 1e-305))]
    return best


def sharpen(rough: Slopes, line: Line, value: Floats, x: Floats, longer_step: Floats) -> Slopes:
    """Try a longer step where rounding shows in the slope, and keep what agrees to within that rounding."""
    rounding = 64 * _EPS * np.abs(value) / rough.step
    is_faint = (rounding > 1e-7 * np.abs(rough.first)) & (longer_step > 64 * rough.step)
    if not is_faint.any():
        return rough
    fine = differentiate(line, np.where(is_faint, value, np.nan), x, longer_step)
    agrees = (np.abs(fine.first - rough.first) <= rounding) & (fine.step > rough.step)
    agrees &= np.abs(fine.second - rough.second) <= rounding / rough.step
    return Slopes(*np.where(agrees, fine, rough))


def _power_of_two(step: Floats) -> Floats:
    """So that x + k * step is exact."""
    return np.exp2(np.floor(np.log2(step)))


def _stencils(
    line: Line, samples: NDArray[np.intp], value: Floats, h: Floats, magnitude: Floats, reach: Floats
) -> tuple[_Stencil, _Stencil, _Stencil]:
    """The centred stencil and, where that is not smooth, the left and right ones."""

    def fit(weights: Floats, rises: Floats) -> _Stencil:
        spread = np.abs(rises).max(axis=0)
        misfit = np.where(np.isfinite(spread), np.abs(_combine(_SIXTH_DIFFERENCE, rises)), np.inf)
        allowed = 32 * _EPS * (magnitude + spread * reach / 8) + _SMOOTH * spread + noise
        return _Stencil(_combine(weights, rises), misfit, np.isfinite(misfit) & (misfit <= allowed))

    rises = np.full((13, len(samples)), np.nan)
    rises[6] = 0
    noise = np.zeros_like(h)
    for k in (-3, -2, -1, 1, 2, 3):
        rises[6 + k] = line(samples, k * h) - value
    centre = fit(_CENTRED, rises[3:10])
    if (quiet := ~centre.is_smooth & (centre.misfit < _LOUDEST_NOISE)).any():
        noise[quiet] = _noise(line, samples[quiet], h[quiet])
        centre = fit(_CENTRED, rises[3:10])
    rough = ~centre.is_smooth
    for k in (-6, -5, -4, 4, 5, 6) if rough.any() else ():
        rises[6 + k, rough] = line(samples[rough], k * h[rough]) - value[rough]
    return centre, fit(_FORWARD * [[-1], [1]], rises[6::-1]), fit(_FORWARD, rises[6:])


def _noise(line: Line, samples: NDArray[np.intp], h: Floats) -> Floats:
    """How large rounding can make a sixth difference, judged where the points are too close for any curve."""
    levels = []
    for start in (-1.3, 1.3):
        values = np.array([line(samples, (start + k / 101) * h) for k in range(9)])
        levels.append(np.abs(np.diff(values, 4, axis=0)).max(axis=0))
    # A kink may lie in one of the two windows.
    return np.nan_to_num(24 * np.fmin(*levels), nan=0, posinf=0)


def _at_kink(left: Floats, right: Floats) -> Floats:
    slope = np.clip(0, np.minimum(left[0], right[0]), np.maximum(left[0], right[0]))
    return np.array([slope, np.where(np.abs(left[1]) < np.abs(right[1]), right[1], left[1])])


def _combine(weights: Floats, rises: Floats) -> Floats:
    # Not a matrix product, whose rounding may depend on how many samples there are.
    return reduce(np.add, map(np.multiply.outer, weights.T, rises))
