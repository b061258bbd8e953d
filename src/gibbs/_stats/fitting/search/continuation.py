"""Maximise a kinked likelihood through a sequence of smoothed ones, each narrower than the last."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbs._stats.fitting.objective.kinks import CORNER, Kink, Smoothing, distances
from gibbs._stats.fitting.objective.problem import Point, Problem, Region, typical_size
from gibbs._stats.fitting.objective.rows import Array

from .newton import Outcome, Status, attempt, choose_step, maximise

WIDEST, NARROWEST = 4.0, 2e-8
# An untraced loss is differentiated by differences, which must not reach across the kink.
_NARROWEST_UNTRACED = 4e-3


def typical_distance(problem: Problem, theta: Array, kinks: tuple[Kink, ...]) -> float:
    """How far from a kink the rows lie, which is the unit of a window's width."""
    found = []
    for inputs, fine in zip(problem.model.inputs(theta, problem.sample), problem.fine, strict=True):
        gaps = distances(inputs, kinks)
        found.append(gaps[gaps > 1e-4 * fine / inputs.scale])
    return typical_size(np.concatenate(found)) or 1.0


def follow_path(
    problem: Problem,
    theta: Array,
    region: Region,
    kinks: tuple[Kink, ...],
    first: float = WIDEST,
    last: float = NARROWEST,
    *,
    watch: Callable[[Point], Any] | None = None,
    iterations: int = 300,
) -> Outcome:
    """Narrow the windows from ``first`` to ``last``, in typical distances, and return the exact value there.

    A maximum of the smoothed likelihood is one of the exact likelihood with each row in a corner given a
    subgradient, so the optimality conditions hold to within the corner's width.
    """
    size, unit = problem.model.mean.size, typical_distance(problem, theta, kinks)
    for _ in range(20):
        settled = True
        if unit > 1e-4 or not size:
            outcome = _narrow(problem, theta, region, kinks, first, last, unit, watch, iterations)
        else:
            # Wild values have made the noise far wider than the usual residual. Then f changes the likelihood
            # by less than the rounding of the noise's share in it, so the two take turns.
            zoomed = dataclasses.replace(problem, total=problem.total * unit, zoom=unit)
            held = region.holding(slice(size, None), theta)
            outcome = _narrow(zoomed, theta, held, kinks, first, last, unit, watch, iterations)
            if point := attempt(problem, outcome.point.theta, 2):
                point = maximise(problem, point, region.holding(slice(size), point.theta), watch=watch).point
                settled = np.allclose(point.theta[size:], theta[size:], rtol=0, atol=last)
                outcome = dataclasses.replace(outcome, point=point)
        theta, before = outcome.point.theta, unit
        unit = typical_distance(problem, theta, kinks)
        if settled and unit > 1e-2 * before:
            return outcome
    return dataclasses.replace(outcome, status=Status.STALLED)


def _narrow(
    problem: Problem,
    theta: Array,
    region: Region,
    kinks: tuple[Kink, ...],
    first: float,
    last: float,
    unit: float,
    watch: Callable[[Point], Any] | None,
    iterations: int,
) -> Outcome:
    exact = last <= NARROWEST
    last = max(last * min(unit, 1.0) if exact else last * unit, 1e-11 * unit)
    last = max(
        last,
        1e4 * problem.resolution(theta) * problem.zoom,
        0 if problem.model.loss.compiled else _NARROWEST_UNTRACED,
    )
    width, stalls = max(first * unit, last), 0

    def smoothed(width: float) -> Problem:
        return problem.with_model(smoothing=Smoothing(kinks, width))

    while True:
        level, final = smoothed(width), width <= 1.01 * last
        share, reach = (1e-4, 1e-4) if final and exact else (0.03, np.inf)
        tolerance = min(1.0, CORNER * width / problem.zoom) * share
        point = attempt(level, theta, 2)
        if point is None:
            return Outcome(problem.evaluate(theta, 0), Status.STALLED, np.zeros_like(theta), np.inf)
        outcome = maximise(
            level,
            point,
            region,
            tolerance=tolerance,
            step_tolerance=reach,
            watch=watch,
            iterations=iterations,
        )
        theta = outcome.point.theta
        # A narrower window would only be harder.
        stalls = 0 if outcome.converged or outcome.shortfall < 1e-3 * problem.mean_weight else stalls + 1
        if final or stalls == 2 or (watch is not None and watch(outcome.point)):
            break
        narrower = max(width / 10, last)
        theta = _extrapolate(smoothed, outcome.point, region, width, narrower)
        width = narrower
    point = dataclasses.replace(outcome.point, value=problem.evaluate(theta, 0).value)
    gap = abs(point.value - outcome.point.value)
    if exact and not problem.model.loss.compiled and gap > 1e-6 * problem.mean_weight:
        return Outcome(point, Status.STALLED, outcome.step, gap)
    return dataclasses.replace(outcome, point=point)


def _extrapolate(
    smoothed: Callable[[float], Problem], point: Point, region: Region, width: float, narrower: float
) -> Array:
    """Follow the tangent of the path of maxima, which keeps the rows that are in a corner in it."""
    here, wider = (attempt(smoothed(width * factor), point.theta, 1) for factor in (1.0, 1.001))
    if here is None or wider is None:
        return point.theta
    pull = (wider.gradient - here.gradient) * (narrower - width) / (0.001 * width)
    level = smoothed(narrower)
    at_bound = (point.theta <= region.lower) | (point.theta >= region.upper)
    tangent = dataclasses.replace(point, gradient=pull)
    step = choose_step(level, tangent, region.holding(at_bound, point.theta), level.units(point.theta), 1.0)
    guess = np.clip(point.theta + step.direction, region.lower, region.upper)
    before, after = attempt(level, point.theta, 0), attempt(level, guess, 0)
    if after is None or (before is not None and before.value > after.value + 1e-14 * abs(after.value)):
        return point.theta
    return guess
