"""Maximise a kinked likelihood through a sequence of smoothed ones, each narrower than the last."""

import dataclasses
from collections.abc import Callable

import numpy as np

from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.kinks import CORNER, Kink, Smoothing, distances
from gibbs._stats.fitting.objective.problem import Point, Problem, Region, typical_size

from .newton import Outcome, Status, attempt, choose_step, maximise

WIDEST, NARROWEST = 4.0, 2e-8
# An untraced loss is differentiated by differences, which must not reach across the kink.
_NARROWEST_UNTRACED = 4e-3


def typical_distance(problem: Problem, theta: Array, kinks: tuple[Kink, ...]) -> float:
    """How far from a kink the rows lie, which is the unit of a window's width."""
    found = []
    for inputs, fine in zip(problem.model.inputs(theta, problem.sample), problem.fine, strict=True):
        gaps = distances(inputs, kinks)
        found.append(gaps[(gaps > 1e-4 * fine / inputs.scale) & (gaps < np.inf)])
    gaps = np.sort(np.concatenate(found))
    # Most of the rows may hold a fill value.
    return typical_size(gaps[gaps <= 1e3 * gaps[len(gaps) // 10]] if len(gaps) else gaps) or 1.0


@dataclasses.dataclass(frozen=True)
class Path:
    """Windows that narrow from ``first`` to ``last``, in typical distances.

    A maximum of the smoothed likelihood is one of the exact likelihood with each row in a corner given a
    subgradient, so the optimality conditions hold to within the corner's width.
    """

    kinks: tuple[Kink, ...]
    first: float = WIDEST
    last: float = NARROWEST
    callback: Callable[[Point], bool] = lambda point: False
    iterations: int = 300

    def follow(self, problem: Problem, theta: Array, region: Region) -> Outcome:
        """The end of the path, with the exact likelihood there."""
        size, unit = problem.model.mean.size, typical_distance(problem, theta, self.kinks)
        for _ in range(20):
            settled = True
            if unit > 1e-4 or not size:
                outcome = self._narrow(problem, theta, region, unit)
            else:
                # Wild values have made the noise far wider than the usual residual. Then f changes the
                # likelihood by less than the rounding of the noise's share in it, so the two take turns.
                zoomed = dataclasses.replace(problem, total=problem.total * unit, zoom=unit)
                outcome = self._narrow(zoomed, theta, region.holding(slice(size, None), theta), unit)
                if point := attempt(problem, outcome.point.theta, 2):
                    held = region.holding(slice(size), point.theta)
                    outcome.point = maximise(problem, point, held, callback=self.callback).point
                    settled = np.allclose(outcome.point.theta[size:], theta[size:], rtol=0, atol=self.last)
            theta, before = outcome.point.theta, unit
            unit = typical_distance(problem, theta, self.kinks)
            if settled and unit > 1e-2 * before:
                return outcome
        return dataclasses.replace(outcome, status=Status.STALLED)

    def _smoothed(self, problem: Problem, width: float) -> Problem:
        return problem.with_model(smoothing=Smoothing(self.kinks, width))

    def _narrow(self, problem: Problem, theta: Array, region: Region, unit: float) -> Outcome:
        exact, traced = self.last <= NARROWEST, problem.model.loss.compiled
        rounding = 1e4 * problem.resolution(theta) * problem.zoom if traced else _NARROWEST_UNTRACED
        last = max(self.last * (min(unit, 1.0) if exact else unit), 1e-11 * unit, rounding)
        width, stalls = max(self.first * unit, last), 0
        while True:
            level, final = self._smoothed(problem, width), width <= 1.01 * last
            share, shortest = (1e-4, 1e-4) if final and exact else (0.03, np.inf)
            tolerance = min(1.0, CORNER * width / problem.zoom) * share
            if (point := attempt(level, theta, 2)) is None:
                return Outcome(problem.evaluate(theta, 0), Status.STALLED, np.zeros_like(theta), np.inf)
            outcome = maximise(level, point, region, tolerance, shortest, self.iterations, self.callback)
            point = outcome.point
            # A narrower window would only be harder.
            stalls = 0 if outcome.converged or outcome.shortfall < 1e-3 * problem.mean_weight else stalls + 1
            if final or stalls == 2 or self.callback(point):
                break
            wider, width = width, max(width / 10, last)
            theta = self._extrapolate(problem, point, region, wider, width)
        outcome.point = dataclasses.replace(point, value=problem.evaluate(point.theta, 0).value)
        gap = abs(outcome.point.value - point.value)
        if exact and not traced and gap > 1e-6 * problem.mean_weight:
            return Outcome(outcome.point, Status.STALLED, outcome.step, gap)
        return outcome

    def _extrapolate(
        self, problem: Problem, point: Point, region: Region, width: float, narrower: float
    ) -> Array:
        """Follow the tangent of the path of maxima, which keeps the rows that are in a corner in it."""
        theta, level = point.theta, self._smoothed(problem, narrower)
        here, wider = (attempt(self._smoothed(problem, width * factor), theta, 1) for factor in (1.0, 1.001))
        if here is None or wider is None:
            return theta
        pull = (wider.gradient - here.gradient) * (narrower - width) / (0.001 * width)
        held = region.holding((theta <= region.lower) | (theta >= region.upper), theta)
        step = choose_step(level, dataclasses.replace(point, gradient=pull), held, level.units(theta), 1.0)
        guess = np.clip(theta + step.direction, region.lower, region.upper)
        before, after = attempt(level, theta, 0), attempt(level, guess, 0)
        is_worse = after is None or (before and before.value > after.value + 1e-14 * abs(after.value))
        return theta if is_worse else guess
