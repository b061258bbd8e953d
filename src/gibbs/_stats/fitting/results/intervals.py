"""Confidence intervals that refit the model: by profile likelihood and by the bootstrap."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize

from gibbs._base.errors import NoMaximumError
from gibbs._base.progress import Progress
from gibbs._stats.fitting.arguments.prepare import Options
from gibbs._stats.fitting.objective.model import LinearMean
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array
from gibbs._stats.fitting.search.climb import Search, Solution
from gibbs._stats.fitting.search.convergence import warn
from gibbs._stats.fitting.search.solve import refine

from .evidence import Evidence
from .record import Record, make_record


def profile_intervals(
    solution: Solution, record: Record, covariance: Array, wanted: Sequence[int], z: float, report: Progress
) -> Array:
    """Where twice the fall in the maximised log-likelihood reaches z²."""
    out, doubts = np.empty((len(wanted), 2)), set()
    for row, i in enumerate(wanted):
        report(f"{record.names[i]}, {row + 1} of {len(wanted)}")
        for column, sign in enumerate((-1, 1)):
            profile = _Profile(solution, record, covariance, i, sign)
            out[row, column] = profile.end(z)
            doubts |= profile.doubts
    for doubt in sorted(doubts):
        warn(doubt)
    return out


class _Profile:
    """The likelihood along one parameter, maximised over the others, by distance in standard errors."""

    def __init__(self, solution: Solution, record: Record, covariance: Array, i: int, sign: int) -> None:
        self.solution, self.estimate, self.name, self.sign = solution, record.params[i], record.names[i], sign
        model = solution.problem.model
        self.problem = solution.problem.with_model(pinned={})
        self.place = i - len(record.params) + model.size
        self.coordinate = (
            model.coordinates[self.place - model.first_shape] if self.place >= model.first_shape else None
        )
        self.row = record.slopes[i] if self.coordinate is None else np.eye(model.size)[self.place]
        variance = self.row @ covariance @ self.row
        self.error = math.sqrt(variance) if variance > 0 else 1.0
        self.direction = sign * (covariance @ self.row / self.error if variance > 0 else self.row)
        self.visited = {0.0: solution.theta}
        self.doubts: set[str] = set()

    def end(self, z: float) -> float:
        farthest = 1e6
        if self.coordinate is not None:
            limit = self.coordinate.limits[self.sign > 0]
            farthest = min(farthest, abs(limit - self.solution.theta[self.place]) / self.error)
        excess = functools.cache(lambda distance: self._root_deviance(distance) - z)
        near = 0.0
        while near < farthest:
            far = min(farthest, near + min(max(z, near), 1.5 / self.error if self.coordinate else math.inf))
            if excess(far) >= 0:
                return self._natural(scipy.optimize.brentq(excess, near, far, xtol=5e-7, rtol=1e-9))
            near = far
        if self.coordinate is None:
            return self.sign * math.inf
        return self.coordinate.high if self.sign > 0 else self.coordinate.low

    def _natural(self, distance: float) -> float:
        change = self.sign * distance * self.error
        if self.coordinate is None:
            return self.estimate + change
        return self.coordinate.natural(self.solution.theta[self.place] + change)[0]

    def _root_deviance(self, distance: float) -> float:
        if distance == 0:
            return 0.0
        nearest = min(self.visited, key=lambda known: abs(known - distance))
        theta = self.visited[nearest] + (distance - nearest) * self.direction
        first = self.problem.model.first_shape
        for i, coordinate in enumerate(self.problem.model.coordinates, first):
            theta[i] = theta[i] if i == self.place else coordinate.restart(self.visited[nearest][i])
        held = np.flatnonzero(self.row)
        search = (
            Search(self.problem, held=held.tolist())
            if len(held) == 1 and held[0] >= self.problem.model.mean.size
            else Search(self.problem, constraint=self.row)
        )
        try:
            found = search.run(theta, math.sqrt(len(theta) / self.problem.count))
        except NoMaximumError as error:
            raise NoMaximumError(f"with {self.name} held at {self._natural(distance):.6g}, {error}") from None
        self.visited[distance] = found.theta
        fall = (self.solution.outcome.point.value - found.outcome.point.value) / self.problem.mean_weight
        if not found.outcome.converged:
            self.doubts.add(f"the profile of {self.name} did not converge, so its interval may be too short")
        if fall < -1e-4:
            self.doubts.add(
                f"the profile of {self.name} found a higher likelihood than the fit's local maximum"
            )
        return math.sqrt(2 * max(fall, 0.0) * self.problem.mean_weight)


def bootstrap_intervals(
    evidence: Evidence, level: float, groups: Any, n_resamples: int, rng: Any, report: Progress
) -> Array:
    """Percentiles of the refits. They are order statistics, since a shape may be infinite in some."""
    if not isinstance(n_resamples, numbers.Integral) or n_resamples < 2:
        raise ValueError(f"n_resamples must be a whole number, at least 2; got {n_resamples!r}")
    solution, generator = evidence.solution(), np.random.default_rng(rng)
    codes = None if groups is None else evidence.group_codes(groups)
    estimates = _bootstrap_estimates(solution, evidence.options, codes, n_resamples, generator, report)
    rank = max(0, math.floor((len(estimates) + 1) * (1 - level) / 2 + 1e-9) - 1)
    return np.sort(estimates, axis=0)[[rank, -1 - rank]].T


def _bootstrap_estimates(
    solution: Solution,
    options: Options,
    groups: Array | None,
    n_resamples: int,
    rng: np.random.Generator,
    report: Progress,
) -> Array:
    """The parameters refitted to resamples of the rows or of whole groups, each a set of weights."""
    problem, rows = solution.problem, solution.problem.memory
    draw = _resampler(rows.block.weights, rows.n_rows, groups, rng)
    estimates, reason = [], ""
    for done in range(n_resamples):
        report(f"resample {done + 1} of {n_resamples}")
        weights = draw()
        resample = rows.replace(weights=weights)
        sample = resample.sample(len(problem.sample)).cleaned()
        changed = dataclasses.replace(
            problem,
            rows=resample,
            sample=sample,
            total=float(weights.sum()),
            count=int(np.count_nonzero(weights)),
        )
        try:
            if not _determines_coefficients(changed):
                reason = "its columns are collinear"
                continue
            found = refine(changed, solution.theta)
        except NoMaximumError as error:
            reason = str(error)
            continue
        if found.outcome.converged:
            estimates.append(make_record("", options, found).params)
        else:
            reason = "it did not converge"
    if failed := n_resamples - len(estimates):
        message = f"{failed} of {n_resamples} resamples could not be fitted (the last because {reason})"
        if failed > 0.1 * n_resamples:
            raise NoMaximumError(f'{message}, which is too many for a bootstrap; try method="profile"')
        warn(f"{message}; the intervals leave them out, and may be too short")
    return np.array(estimates)


def _determines_coefficients(problem: Problem) -> bool:
    """A resample can miss every row of a rare category."""
    mean = problem.model.mean
    if not isinstance(mean, LinearMean) or problem.ridge:
        return problem.count > 0
    square = problem.rows.sum(lambda block: mean.design.products(block.X, block.weights, [])[0])
    return problem.count > 0 and np.linalg.eigvalsh(square)[0] > 1e-10 * problem.total


def _resampler(
    weights: Array | None, n: int, groups: Array | None, rng: np.random.Generator
) -> Callable[[], Array]:
    base = np.ones(n) if weights is None else weights.astype(np.float64)
    if groups is not None:
        present = np.unique(groups[base > 0])
        return lambda: (
            base * np.bincount(rng.choice(present, len(present)), minlength=groups.max() + 1)[groups]
        )
    total = base.sum()
    if round(total) < 2:
        raise ValueError(f"the bootstrap reads weights as counts of rows, but they sum to {total:g}")
    return lambda: rng.multinomial(round(total), base / total) * (total / round(total))
