"""Ends of a search where the likelihood is flat: a shape at its boundary, or perhaps an inflection."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.nonlinear import generic_move
from gibbs._stats.fitting.objective.predictors import Constant
from gibbs._stats.fitting.objective.problem import Point, Problem, Region

from .newton import Outcome, Status, attempt, maximise


def pin_shape(problem: Problem, outcome: Outcome, held: Sequence[int]) -> tuple[Problem, Array] | None:
    """Hold one more shape at its boundary, if the search ended at its limit or on a plateau before it.

    Returns the problem with that shape pinned, and where to go on from.
    """
    model, point = problem.model, outcome.point
    for shape in model.bounded:
        t, (least, most) = point.theta[shape.first], shape.limits
        if shape.name in model.pinned or shape.first in held:
            continue
        if least + 1e-3 < t < most - 1e-3 and not _is_plateau(problem, outcome, shape):
            continue
        theta, upper, valid = point.theta.copy(), bool(t > sum(shape.starts) / 2), shape.parameter.valid
        theta[shape.first] = shape.limits[upper]
        for value in (shape.parameter.link[upper], float(f"{shape.typical(theta):.13g}")):
            pinned = problem.with_model(pinned=model.pinned | {shape.name: value})
            there = attempt(pinned, theta, 0) if valid.low <= value <= valid.high else None
            if there and there.value >= point.value - 1e-6 * problem.mean_weight - 1e-13 * abs(point.value):
                return pinned, theta
    return None


def _is_plateau(problem: Problem, outcome: Outcome, shape: Constant) -> bool:
    """Whether a shape has no effect here, though it has some further from its bounds."""
    point, i = outcome.point, shape.first
    is_curved = not point.information.ndim or point.information[i, i] > 1e-4 * problem.mean_weight
    if outcome.status is Status.MAXIMUM and is_curved:
        return False
    theta = point.theta.copy()
    theta[i] = sum(shape.starts) / 2
    inside = attempt(problem, theta, 0)
    return inside is None or inside.value < point.value - 1e-6 * problem.mean_weight


def flat_directions(problem: Problem, point: Point, region: Region) -> Array:
    """As columns, the free moves of one unit along which the likelihood has hardly any curvature."""
    free = region.lower < region.upper
    if point.information.ndim and free.any():
        units = problem.units(point.theta)
        curvature = (point.information * units * units[:, None])[free][:, free] / problem.total
        curvature.flat[:: len(curvature) + 1] -= 1e-5
        if lapack.dpotrf(curvature)[1] and np.isfinite(curvature).all():
            values, axes = linalg.eigh(curvature)
            return np.diag(units)[:, free] @ axes[:, values <= 0]
    return np.empty((len(free), 0))


def past_inflection(problem: Problem, outcome: Outcome, region: Region, iterations: int) -> Array | None:
    """A higher point, from either side of an end with no curvature, where no derivative tells a maximum."""
    point, flat = outcome.point, flat_directions(problem, outcome.point, region)
    if outcome.status is Status.STALLED or not flat.size:
        return None
    move = flat @ generic_move(np.full(flat.shape[1], flat.shape[1] ** -0.5))
    rounding = 1e-12 * abs(point.value) + 4 * problem.total * problem.resolution(point.theta)
    for side in (-1, 1):
        if there := attempt(problem, np.clip(point.theta + side * move, region.lower, region.upper), 2):
            there = maximise(problem, there, region, iterations=min(iterations, 50)).point
            if there.value > point.value + 1e-6 * problem.mean_weight + rounding:
                return there.theta
    return None
