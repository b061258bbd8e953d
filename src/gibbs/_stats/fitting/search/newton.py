"""A safeguarded Newton method for a function of a few parameters, with bounds and a linear constraint.

The step is Newton's where the curvature allows, and otherwise the best within a trust region. A line search
along it then deals with curvature that changes abruptly, as it does for robust and smoothed losses.
"""

import dataclasses
import enum
import math
from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError
from gibbs._stats.fitting.objective.problem import Point, Problem, Region

# With more rows, the last evaluation is skipped once convergence is plainly quadratic. That leaves the
# Hessian right to five digits only.
LARGE = 200_000
# Curvature below this share of the largest is rounding.
_PRECISION = 1e-13


class Status(enum.Enum):
    MAXIMUM = "maximum"
    FLAT = "flat"  # a maximum, but not an isolated one
    DRIFT = "drift"  # the steps keep their length and direction, and gain ever less
    STALLED = "stalled"


@dataclasses.dataclass
class Outcome:
    point: Point
    status: Status
    step: Array
    shortfall: float  # what the quadratic model says is left to gain

    @property
    def converged(self) -> bool:
        return self.status in (Status.MAXIMUM, Status.FLAT)


@dataclasses.dataclass
class _Step:
    direction: Array
    length: float  # in the problem's units
    decrement: float  # twice the predicted gain of an unlimited step
    limited: bool
    definite: bool
    saddle: bool = False


def attempt(problem: Problem, theta: Array, order: int) -> Point | None:
    """Evaluate at a trial point, where the distribution may not exist."""
    try:
        point = problem.evaluate(theta, order)
    except (ValueError, IntegrationError, ArithmeticError):
        return None
    return point if is_finite(point) else None


def is_finite(point: Point) -> bool:
    return math.isfinite(point.value + point.gradient.sum() + point.information.sum())


def maximise(
    problem: Problem,
    point: Point,
    region: Region,
    tolerance: float = 1e-8,
    step_tolerance: float = 1e-6,
    iterations: int = 300,
    callback: Callable[[Point], bool] = lambda point: False,
    patience: int = 3,
) -> Outcome:
    """Search from a finite ``point`` of order 2.

    ``patience`` is the number of steps without gain that count as a drift.
    ``callback`` sees each new point, and stops the search by returning True.
    """
    radius, drifting, close = 4.0, 0, 0
    previous, streaks = np.zeros((2, len(point.theta)))
    step = _Step(previous, 0.0, math.inf, False, False)
    for _ in range(iterations):
        units, resolution = problem.units(point.theta), problem.resolution(point.theta)
        step = choose_step(problem, point, region, units, radius)
        # Neither test can be finer than the rounding of the residuals.
        small = max(tolerance * problem.mean_weight, 16 * problem.total * resolution**2)
        quadratic = step.definite and step.length <= min(1e-5, 0.02 * math.hypot(*previous))
        if problem.count > LARGE and quadratic and step.decrement <= 1e-4 * problem.mean_weight:
            return Outcome(_finish(point, step, region), Status.MAXIMUM, step.direction, 0.0)
        if step.decrement <= small and not step.saddle:
            if not step.definite:
                return Outcome(point, Status.FLAT, previous * units, step.decrement / 2)
            if step.length <= max(step_tolerance, 16 * resolution):
                return Outcome(_finish(point, step, region), Status.MAXIMUM, step.direction, 0.0)
            scaled = step.direction / units
            drifting = drifting + 1 if scaled @ previous > 0.7 * (previous @ previous) > 0 else 0
            if drifting >= patience:
                return Outcome(point, Status.DRIFT, step.direction, step.decrement / 2)
        close = close + 1 if step.decrement <= 100 * small else 0
        noise = 1e-14 * abs(point.value) + problem.total * (1e-14 + 4 * resolution)
        found = _search_line(problem, point, step, region, noise) if close < 30 else None
        if found is None:
            if step.decrement > 100 * small:
                status = Status.STALLED
            elif not step.definite:
                status = Status.FLAT
            else:
                near = step.length <= max(1e-3, step_tolerance, 16 * resolution)
                status = Status.MAXIMUM if near else Status.DRIFT
            return Outcome(point, status, step.direction, step.decrement / 2)
        previous = (found[0].theta - point.theta) / units
        point, share = found
        is_long = region.keeps_slope & (np.abs(previous) > 0.6) & (previous * streaks >= 0)
        streaks = np.where(is_long, streaks + np.sign(previous), 0)
        for i in np.flatnonzero(np.abs(streaks) == 2).tolist():
            point, streaks[i] = _try_limit(problem, point, region, i, streaks[i]), 0
        if share < 1:
            radius = max(2 * share * step.length, radius / 16)
        elif step.limited or share > 1:
            radius = min(max(radius, 4 * share * step.length), 1e12)
        if callback(point):
            break
    return Outcome(point, Status.STALLED, step.direction, step.decrement / 2)


def _try_limit(problem: Problem, point: Point, region: Region, i: int, side: float) -> Point:
    """Steps that keep their length in a logarithm are heading for its limit, so try that at once."""
    theta = point.theta.copy()
    theta[i] = region.upper[i] if side > 0 else region.lower[i]
    there = attempt(problem, theta, 2) if theta[i] != point.theta[i] else None
    if there is None:
        return point
    step = choose_step(problem, there, region.holding(i, theta), problem.units(theta), 1.0)
    rising = side * (there.gradient[i] - there.information[i] @ step.direction) > 0
    higher = step.definite and not step.limited and there.value + step.decrement / 2 > point.value
    return there if rising and higher else point


def _finish(point: Point, step: _Step, region: Region) -> Point:
    """Take the last step, which is too short to need checking."""
    theta = np.clip(point.theta + step.direction, region.lower, region.upper)
    move = theta - point.theta
    gradient = point.gradient - point.information @ move
    return Point(theta, point.value + (point.gradient + gradient) @ move / 2, gradient, point.information)


def choose_step(problem: Problem, point: Point, region: Region, units: Array, radius: float) -> _Step:
    """The best step by the quadratic model, in the parameters that no bound holds back."""
    at_lower, at_upper = point.theta <= region.lower, point.theta >= region.upper
    free = ~(at_lower & (point.gradient <= 0) | at_upper & (point.gradient >= 0))
    while True:
        scale, direction = units[free], np.zeros_like(units)
        information = point.information if free.all() else point.information[np.ix_(free, free)]
        gradient, information = point.gradient[free] * scale, information * scale * scale[:, None]
        if region.constraint is None:
            step = _solve_model(gradient, information, radius, problem)
        else:
            basis = scipy.linalg.null_space([region.constraint[free] * scale])
            step = _solve_model(gradient @ basis, basis.T @ information @ basis, radius, problem)
            step.direction = basis @ step.direction
        direction[free] = step.direction * scale
        blocked = free & (at_lower & (direction < 0) | at_upper & (direction > 0))
        if not blocked.any():
            excess = max(1.0, float((np.abs(direction) / region.stride).max(initial=0)))
            step.direction, step.length = direction / excess, step.length / excess
            return step
        free &= ~blocked


def _solve_model(gradient: Array, information: Array, radius: float, problem: Problem) -> _Step:
    """Maximise the quadratic model within ``radius``."""
    if not len(gradient):
        return _Step(gradient, 0.0, 0.0, False, True)
    factor, failed = lapack.dpotrf(information)
    definite = not failed and bool((factor.diagonal() ** 2 > _PRECISION * information.diagonal()).all())
    decrement = math.inf
    if definite:
        direction = lapack.dpotrs(factor, gradient)[0]
        length, decrement = math.hypot(*direction), float(gradient @ direction)
        if length <= radius:
            return _Step(direction, length, decrement, False, True)

    curvature, axes = linalg.eigh(information)
    slope = gradient @ axes
    floor = max(_PRECISION * np.abs(curvature).max(), 1e-14 * problem.total)
    saddle = bool(curvature[0] < -100 * floor)
    # Taking magnitudes turns a step towards a saddle into one away from it.
    size = np.maximum(np.abs(curvature), floor if not definite else 1e-300)
    if not definite:
        decrement = float(np.sum(slope * (slope / size)))
    damping = max(0.0, float((np.abs(slope) / radius - size).max()))
    for _ in range(50):
        move = slope / (size + damping)
        length = math.hypot(*move)
        if length <= 1.05 * radius:
            break
        damping += (length / radius - 1) / np.sum((move / length) ** 2 / (size + damping))
    if saddle and decrement < 1e-3 * problem.mean_weight:
        move[0] = math.copysign(max(abs(move[0]), min(radius, 1.0)), slope[0])
    return _Step(axes @ move, math.hypot(*move), decrement, damping > 0, definite, saddle)


def _search_line(
    problem: Problem, start: Point, step: _Step, region: Region, noise: float
) -> tuple[Point, float] | None:
    """Find a better point where the slope has flattened, and the share of the step that leads to it."""
    direction = step.direction
    slope = float(start.gradient @ direction)
    moving = direction != 0
    edge = np.where(direction > 0, region.upper, region.lower)
    room = np.full_like(direction, np.inf)
    room[moving] = (edge - start.theta)[moving] / direction[moving]
    farthest = float(room.min(initial=np.inf))

    def move(share: float) -> Array:
        return np.where(room <= share, edge, start.theta + share * direction)

    best, low, low_slope = start, 0.0, slope
    high, high_value, high_slope = math.inf, -math.inf, math.nan
    share = min(1.0, farthest)
    for trial in range(40):
        point = attempt(problem, move(share), 2 if trial == 0 else 1)
        value = -math.inf if point is None else point.value
        here = math.nan if point is None else float(point.gradient @ direction)
        rise = value - best.value
        if abs(rise) <= noise:
            # Where rounding hides the gain, the slopes still tell.
            rise = (share - low) * (low_slope + here) / 2 if here > -0.5 * slope else 0.0
        better = rise > 1e-4 * (share - low) * slope
        if point is not None and better:
            # Far from the maximum of something like exp(x), Newton's steps are much too short.
            hurry = trial < 12 and slope > problem.total and here > 0.25 * low_slope and share < farthest
            best, low, low_slope = point, share, here
            if high == math.inf and hurry:
                share = min(2 * share, farthest)
                continue
            if high == math.inf or here <= 0.7 * slope or trial > 12:
                break
        elif low and (low >= 1 or trial > 12):
            break
        else:
            high, high_value, high_slope = share, value, here
        share = low + (high - low) * _interpolate(high - low, high_value - best.value, low_slope, high_slope)
        if np.array_equal(move(share), best.theta):
            break
    if best is start:
        return None
    complete = best if best.information.ndim else attempt(problem, best.theta, 2)
    return None if complete is None else (complete, max(low, 1.0) if low == farthest else low)


def _interpolate(width: float, rise: float, left: float, right: float) -> float:
    """Where between two points to look next, as a share of the way, from their values and slopes."""
    if not (math.isfinite(rise) and math.isfinite(right)):
        return 0.2
    mean = rise / width
    # The tangents meet at the peak of a tent, and the parabola's top is exact for a smooth function.
    tent = (mean - right) / (left - right) if left > mean > right else 0.5
    parabola = left / (2 * (left - mean)) if left > mean else 0.5
    return min(max(min(tent, parabola), 0.02), 0.6)
