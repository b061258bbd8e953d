"""Find the maximum: from several starts, from subsamples of large data, or from an earlier estimate."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from gibbs._base.errors import IntegrationError, NoMaximumError
from gibbs._base.progress import Progress
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array

from .climb import Search, Solution
from .newton import Status
from .start import starting_points
from .tube import is_tube


def estimate(problem: Problem, report: Progress | None = None, w0: Array | None = None) -> Solution:
    """Find the maximum with no earlier estimate to start from."""
    small = problem.on_sample(problem.sample)
    with np.errstate(all="ignore"):
        starts, spread = starting_points(small, w0)
    problem, small = (dataclasses.replace(p, spread=spread) for p in (problem, small))
    if w0 is not None:
        first = Search(problem, report).from_afar(starts[0], relative=False)
        if first.outcome.converged:
            return first
        return _best_of([lambda: first, lambda: Search(problem, report).from_afar(starts[0], relative=True)])
    if is_tube(problem) or problem.count <= 2 * small.count:
        return _best_of([functools.partial(Search(problem, report).run, start) for start in starts])

    return Search(problem, report).run(*_from_subsamples(problem, small, starts))


def _from_subsamples(problem: Problem, small: Problem, starts: list[Array]) -> tuple[Array, float]:
    """A start and about how far off it is. Each Newton step squares the error, so few passes remain."""
    stages = [small]
    if problem.count > 32 * small.count:
        stages.append(problem.on_sample(problem.rows.sample(min(problem.count // 12, 1 << 16)).cleaned()))
    theta, error = starts[0], math.inf
    for stage in stages:
        try:
            found = _best_of([functools.partial(Search(stage).roughly, start) for start in starts])
        except (ValueError, IntegrationError):
            continue
        if found.outcome.status is Status.MAXIMUM:
            theta, error = _restart(problem, found.theta), math.sqrt(problem.model.size / stage.count)
            starts = [theta]
    return theta, error


def refine(problem: Problem, theta: Array, report: Progress | None = None) -> Solution:
    """Find the maximum from the estimate of a similar problem."""
    problem = problem.with_model(pinned={})
    return Search(problem, report).run(_restart(problem, theta), math.sqrt(len(theta) / problem.count))


def _restart(problem: Problem, theta: Array) -> Array:
    first, coordinates = problem.model.first_shape, problem.model.coordinates
    return np.concatenate(
        [theta[:first], [c.restart(t) for c, t in zip(coordinates, theta[first:], strict=True)]]
    )


def _best_of(runs: Sequence[Callable[[], Solution]]) -> Solution:
    found, errors = [], []
    for run in runs:
        try:
            found.append(run())
        except NoMaximumError as error:
            errors.append(error)
    converged = [solution for solution in found if solution.outcome.converged]
    if errors and not converged:
        raise errors[0]
    return max(converged or found, key=lambda solution: solution.outcome.point.value)
