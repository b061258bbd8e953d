"""Find the maximum: from several starts, from subsamples of large data, or from an earlier estimate."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError, NoMaximumError
from gibbs._base.progress import Progress
from gibbs._stats.fitting.objective.predictors import Linear
from gibbs._stats.fitting.objective.problem import Problem

from .failures import check_lone_rows
from .flat_top import has_flat_top
from .hops import higher_hop
from .local_search import Search, Solution
from .newton import LARGE, Status, attempt
from .start import starting_points


def estimate(problem: Problem, report: Progress | None = None, w0: Array | None = None) -> Solution:
    """Find the maximum with no earlier estimate to start from."""
    check_lone_rows(problem)
    try:
        found = _from_start(problem, report, w0)
    except (NoMaximumError, IntegrationError):
        if other := _second_try(problem, report, True):
            return other
        raise
    status = found.outcome.status
    other = None if status is Status.MAXIMUM else _second_try(problem, report, status is Status.FLAT)
    return other if other and other.outcome.point.value > found.outcome.point.value else found


def _second_try(problem: Problem, report: Progress | None, levelled_off: bool) -> Solution | None:
    """Shapes that start far off can lead a model of the noise astray, or favour a poor guess at f."""
    model, tries = problem.model, []
    if not isinstance(model.mean, Linear):
        return None
    linear = [p for p in model.noise if isinstance(p, Linear)]
    if slopes := [i for p in linear for i in range(p.span.start, p.span.stop) if i not in p.intercepts]:
        tries.append(functools.partial(_from_constant_noise, problem, report, slopes))
    is_guessed = model.core.predicts_y and not model.core.has_scale
    if levelled_off and is_guessed and 0 < model.mean.size < model.size:
        tries += [functools.partial(_from_start, problem, report, None, rank) for rank in (1, 2, 3)]
    for search in tries:
        with contextlib.suppress(ValueError, IntegrationError):
            if (found := search()).outcome.status is Status.MAXIMUM:
                return found
    return None


def _from_constant_noise(problem: Problem, report: Progress | None, slopes: list[int]) -> Solution:
    problem, starts = _started(problem, None, 0)
    return refine(problem, Search(problem, report, held=slopes).run(starts[0]).theta, report)


def _started(problem: Problem, w0: Array | None, rank: int) -> tuple[Problem, list[Array]]:
    with np.errstate(all="ignore"):
        starts, spread = starting_points(problem.on_sample(problem.sample), w0, rank)
    return dataclasses.replace(problem, spread=spread), starts


def _from_start(problem: Problem, report: Progress | None, w0: Array | None, rank: int = 0) -> Solution:
    (problem, starts), error = _started(problem, w0, rank), math.inf
    if w0 is not None:
        first = Search(problem, report).from_afar(starts[0], relative=False)
        if first.outcome.converged:
            return first
        return _best_of(lambda start: Search(problem, report).from_afar(start, relative=True), starts, first)
    if problem.count > 2 * len(problem.sample) and not has_flat_top(problem):
        starts, error = _from_subsamples(problem, starts)
    solution = _best_of(lambda start: Search(problem, report).run(start, error), starts)
    while solution.outcome.converged and (higher := higher_hop(solution)) is not None:
        starts = [restart(problem, higher)]
        found = _best_of(lambda start: Search(problem, report).run(start, 1e-3), starts, solution)
        if found is solution:
            break
        solution = found
    outcome = solution.outcome
    # The last step was taken without an evaluation.
    is_stale = problem.count <= LARGE and (np.abs(outcome.step) > 1e-12 * problem.units(solution.theta)).any()
    if outcome.status is Status.MAXIMUM and is_stale:
        outcome.point = attempt(solution.problem, solution.theta, 2) or outcome.point
    return solution


def _from_subsamples(problem: Problem, starts: list[Array]) -> tuple[list[Array], float]:
    """One start and about how far off it is. Each Newton step squares the error, so few passes remain."""
    samples, error = [problem.sample], math.inf
    if problem.count > 32 * len(problem.sample):
        samples.append(problem.rows.sample(min(problem.count // 12, 1 << 16)).cleaned())
    for stage in map(problem.on_sample, samples):
        with contextlib.suppress(ValueError, IntegrationError):
            found = _best_of(Search(stage).roughly, starts)
            if found.outcome.status is Status.MAXIMUM:
                starts, error = [restart(problem, found.theta)], math.sqrt(problem.model.size / stage.count)
    return starts[:1], error


def refine(problem: Problem, theta: Array, report: Progress | None = None) -> Solution:
    """Find the maximum from the estimate of a similar problem."""
    problem = problem.with_model(pinned={})
    return Search(problem, report).run(restart(problem, theta), math.sqrt(len(theta) / problem.count))


def restart(problem: Problem, theta: Array) -> Array:
    """The estimate from similar data, with its shapes where the likelihood leads back from them."""
    theta = theta.copy()
    for shape in problem.model.bounded:
        theta[shape.first] = shape.restart(theta[shape.first])
    return theta


def _best_of(run: Callable[[Array], Solution], starts: Sequence[Array], *known: Solution) -> Solution:
    found, errors = list(known), []
    for start in starts:
        try:
            found.append(run(start))
        except NoMaximumError as error:
            errors.append(error)
    converged = [solution for solution in found if solution.outcome.converged]
    if errors and not converged:
        raise errors[0]
    return max(converged or found, key=lambda solution: solution.outcome.point.value)
