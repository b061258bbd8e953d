"""Derivatives of a function known only by its values, with a step of its own for each sample."""

from __future__ import annotations

from collections.abc import Callable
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
_NEARLY_SMOOTH = 1e-6
_SHRINK = 8
_MAX_ROUNDS = 24


class Slopes(NamedTuple):
    first: Floats
    second: Floats
    step: Floats  # the one that was used


def differentiate(line: Line, value: Floats, x: Floats, step: Floats) -> Slopes:
    """Both derivatives along a line through ``x``, where the function is ``value``.

    The step shrinks until seven points lie on a polynomial: around the sample or, beside a kink or the end of
    the function's domain, on one side of it. On a kink itself the slope is the subgradient nearest to zero.
    """
    best = Slopes(np.full_like(value, np.nan), np.full_like(value, np.nan), step.copy())
    least = np.full_like(value, np.inf)
    todo = np.flatnonzero(np.isfinite(value) & np.isfinite(x))
    for count in range(_MAX_ROUNDS):
        if not todo.size:
            break
        # A power of two, so that x + k * h is exact.
        h = np.exp2(np.floor(np.log2(step[todo])))
        size = np.abs(x[todo])
        roughness, derivatives = _estimate(line, todo, value[todo], h, size / h)
        better = roughness < least[todo]
        # Once rounding outweighs the curve, shorter steps only do harm, and in the end they see a constant.
        is_noise = (least[todo] < _NEARLY_SMOOTH) & (~better | ~derivatives.any(axis=0))
        better &= ~is_noise
        chosen = todo[better]
        least[chosen] = roughness[better]
        best.first[chosen] = (derivatives[0] / h)[better]
        best.second[chosen] = (derivatives[1] / h / h)[better]
        best.step[chosen] = h[better]
        h /= _SHRINK
        if count >= 3:  # it may be singular at 0, with x as its only scale
            h = np.where(size > 0, np.minimum(h, size / 32), h)
        step[todo] = h
        todo = todo[(roughness > _SMOOTH) & ~is_noise & (h > np.maximum(8 * _EPS * size, 1e-305))]
    return best


def _estimate(
    line: Line, rows: NDArray[np.intp], value: Floats, h: Floats, reach: Floats
) -> tuple[Floats, Floats]:
    """The roughness of the best stencil, and its two derivatives in units of the step."""
    rises = np.array([line(rows, k * h) - value if k else np.zeros_like(h) for k in range(-3, 4)])
    roughness, derivatives = _roughness(rises, value, reach), _combine(_CENTRED, rises)
    # A stencil that is nearly smooth has no kink in it, and the centred one is the most accurate.
    (rough,) = np.nonzero(roughness > _NEARLY_SMOOTH)
    if rough.size:
        rows, value, h, reach = rows[rough], value[rough], h[rough], reach[rough]
        sides = []
        for sign in (-1, 1):
            side = np.array([*rises[3::sign, rough], *(line(rows, sign * k * h) - value for k in (4, 5, 6))])
            sides.append((_roughness(side, value, reach), _combine(_FORWARD, side) * [[sign], [1]]))
        (left_roughness, left), (right_roughness, right) = sides
        one_sided = np.where(left_roughness < right_roughness, left, right)
        both = np.maximum(left_roughness, right_roughness)
        at_kink = np.array(
            [
                np.clip(0, np.minimum(left[0], right[0]), np.maximum(left[0], right[0])),
                np.where(np.abs(left[1]) < np.abs(right[1]), right[1], left[1]),
            ]
        )
        # Two sides far smoother than the middle meet in a kink, though one may need a shorter step yet.
        is_kink = both < _NEARLY_SMOOTH * np.minimum(roughness[rough], 1)
        side_roughness = np.where(is_kink, both, np.minimum(left_roughness, right_roughness))
        side_roughness = np.where(~is_kink & (both < 1e-3 * roughness[rough]), both, side_roughness)
        wins = side_roughness < roughness[rough] / 16
        derivatives[:, rough[wins]] = np.where(is_kink, at_kink, one_sided)[:, wins]
        roughness[rough[wins]] = side_roughness[wins]
    return roughness, derivatives


def _combine(weights: Floats, rises: Floats) -> Floats:
    # Not a matrix product, whose rounding may depend on how many samples there are.
    return sum(np.multiply.outer(weight, row) for weight, row in zip(weights.T, rises, strict=True))  # type: ignore[return-value]


def _roughness(rises: Floats, value: Floats, reach: Floats) -> Floats:
    """The sixth difference, less what rounding explains, as a share of the spread of the values."""
    spread = np.abs(rises).max(axis=0)
    rounding = 32 * _EPS * (np.abs(value) + spread * (1 + reach / 8))
    excess = np.maximum(np.abs(_combine(_SIXTH_DIFFERENCE, rises)) - rounding, 0)
    return np.where(np.isfinite(spread), np.where(excess > 0, excess / spread, 0), np.inf)
