"""Bring ``model(w)`` near a maximum from afar, with no second derivatives of the model.

This is Levenberg and Marquardt's method in its trust-region form, for any loss. Each step gets a second-order
correction, which bends it along a curved valley. A step that needs a large one has left the range in which
the model is linear, and is refused even if it gains: such steps end where a parameter no longer matters.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.problem import Point, Problem, Region

from .newton import attempt, choose_step
from .start import best_scale


def approach(
    problem: Problem,
    mean: Nonlinear,
    theta: Array,
    region: Region,
    relative: bool,
    callback: Callable[[Point], bool],
) -> Array:
    """Steps are measured by their effect on f, or, if ``relative``, as shares of the parameters' values."""
    own, problem = mean.span, problem.with_model(mean=mean.linearised())
    point, radius, start = attempt(problem, theta, 2), 0.1 if relative else 1.0, np.abs(theta[own])
    tolerance = 1e-2 if problem.model.smoothing else 1e-5
    for _ in range(1000):
        if point is None:
            break
        point = best_scale(problem, point)[0]
        theta, units = point.theta, problem.units(point.theta)
        if relative:
            units[own] = np.where(start > 0, np.abs(theta[own]) + 1e-3 * start, units[own])
        held = region.holding(slice(mean.size, None), theta)
        step = choose_step(problem, point, held, units, radius)
        rounding = 16 * problem.total * problem.resolution(theta) ** 2
        if (
            step.decrement < max(tolerance * problem.mean_weight, rounding)
            or radius < 1e-9
            or callback(point)
        ):
            break
        trial = None
        if ahead := attempt(problem.with_model(mean=mean.linearised(theta[own])), theta + step.direction, 1):
            pull = ahead.gradient + point.information @ step.direction
            bent = choose_step(problem, dataclasses.replace(point, gradient=pull), held, units, radius)
            if math.hypot(*(bent.direction - step.direction) / units) < 0.4 * step.length:
                trial = attempt(problem, theta + bent.direction, 2)
        expected = (point.gradient - point.information @ step.direction / 2) @ step.direction
        ratio = (trial.value - point.value) / expected if trial else 0.0
        radius = step.length / 3 if ratio < 0.25 else max(radius, 2 * step.length) if ratio > 0.7 else radius
        point = trial if ratio > 0 else point
    return theta if point is None else point.theta
