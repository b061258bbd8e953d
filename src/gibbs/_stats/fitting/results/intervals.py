"""Confidence intervals: Wald's, the profile likelihood's and the bootstrap's."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence

import numpy as np
import scipy.optimize
import scipy.special

from gibbs._base import linalg
from gibbs._base.arrays import Array, Seed
from gibbs._base.errors import NoMaximumError
from gibbs._base.progress import Progress
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.objective.predictors import Constant, Linear
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import ArrayRows
from gibbs._stats.fitting.search.convergence import warn
from gibbs._stats.fitting.search.local_search import Search, Solution
from gibbs._stats.fitting.search.solve import refine

from .covariance import Covariance
from .dependence import Dependence
from .evidence import Evidence
from .record import Record, make_record
from .scores import Weighting


def parameter_errors(record: Record, covariance: Covariance) -> Array:
    errors = np.sqrt(covariance.variances(record.slopes))
    errors[record.boundary_places] = np.nan
    return errors


def wald_intervals(estimates: Array, errors: Array, dfs: Array, level: float) -> Array:
    half = -scipy.special.stdtrit(dfs, (1 - level) / 2) * errors
    return estimates[:, None] + half[:, None] * [-1, 1]


def profile_intervals(evidence: Evidence, wanted: Sequence[int], level: float, report: Progress) -> Array:
    """Where twice the fall in the maximised log-likelihood reaches the critical value of `lr_test`."""
    solution, record, covariance = evidence.solution(), evidence.record, evidence.model_covariance()
    cutoffs = [scipy.special.chdtri(1, 1 - level)] * 2
    if record.learns_noise:
        n, df = record.n_obs * record.n_outputs, evidence.residual_df() * record.n_outputs
        cutoffs[True] = n * math.log1p(
            scipy.special.stdtrit(df, (1 - level) / 2) ** 2 * evidence.inflation() / n
        )
    out, doubts = np.empty((len(wanted), 2)), set()
    for row, i in enumerate(wanted):
        report(f"{record.names[i]}, {row + 1} of {len(wanted)}")
        for column, sign in enumerate((-1, 1)):
            profile = _Profile(solution, record, covariance, i, sign)
            out[row, column] = profile.end(math.sqrt(cutoffs[i < record.n_coefficients] * record.weight_unit))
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
        shapes = {p.first: p for p in model.shapes if isinstance(p, Constant) and p.first not in model.cuts}
        self.shape = shapes.get(self.place) if i >= record.n_coefficients else None
        self.row = record.slopes[i] if self.shape is None else np.eye(model.size)[self.place]
        variance = self.row @ covariance @ self.row
        self.error = math.sqrt(variance) if variance > 0 else 1.0
        self.direction = sign * (covariance @ self.row / self.error if variance > 0 else self.row)
        self.visited = {0.0: solution.theta}
        self.doubts: set[str] = set()

    def end(self, z: float) -> float:
        farthest = 1e6
        if self.shape is not None:
            limit = self.shape.limits[self.sign > 0]
            farthest = min(farthest, abs(limit - self.solution.theta[self.place]) / self.error)
        excess = functools.cache(lambda distance: self._root_deviance(distance) - z)
        near = 0.0
        while near < farthest:
            far = min(farthest, near + min(max(z, near), 1.5 / self.error if self.shape else math.inf))
            if excess(far) >= 0:
                return self._natural(scipy.optimize.brentq(excess, near, far, xtol=5e-7, rtol=1e-9))
            near = far
        if self.shape is None:
            return self.sign * math.inf
        return self.shape.parameter.link[self.sign > 0]

    def _natural(self, distance: float) -> float:
        change = self.sign * distance * self.error
        if self.shape is None:
            return self.estimate + change
        return float(self.shape.parameter.link.inverse(self.solution.theta[self.place] + change)[0])

    def _root_deviance(self, distance: float) -> float:
        if distance == 0:
            return 0.0
        nearest = min(self.visited, key=lambda known: abs(known - distance))
        theta = self.visited[nearest] + (distance - nearest) * self.direction
        target, cuts = self.row @ theta, self.problem.model.cuts
        for p in self.problem.model.shapes:
            if isinstance(p, Constant) and p is not self.shape:
                theta[p.first] = p.restart(self.visited[nearest][p.first])
        if self.place in cuts:  # all move together, and so keep their order
            theta[cuts] += target - self.row @ theta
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
    evidence: Evidence, level: float, dependence: Dependence, n_resamples: int, rng: Seed, report: Progress
) -> Array:
    """Percentiles of the refits. They are order statistics, since a shape may be infinite in some."""
    if not isinstance(n_resamples, numbers.Integral) or n_resamples < 2:
        raise ValueError(f"n_resamples must be a whole number, at least 2; got {n_resamples!r}")
    solution, generator = evidence.solution(), np.random.default_rng(rng)
    if len(dependence.groups) > 1 or dependence.lags:
        raise ValueError(
            'the bootstrap resamples rows or one set of groups; for two, or for lags, use method="wald"'
        )
    codes = dependence.groups[0] if dependence else None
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
    problem = solution.problem
    draw = _resampler(problem, groups, rng)
    estimates, reason = [], ""
    for done in range(n_resamples):
        report(f"resample {done + 1} of {n_resamples}")
        resample = draw()
        weights = np.asarray(resample.block.weights)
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
    if not isinstance(mean, Linear) or problem.ridge:
        return problem.count > 0
    square = problem.rows.sum(lambda block: mean.design.products(block.X, block.weights, [])[0])
    return problem.count > 0 and linalg.eigvalsh(square)[0] > 1e-10 * problem.total


def _resampler(problem: Problem, groups: Array | None, rng: np.random.Generator) -> Callable[[], ArrayRows]:
    rows, weighting = problem.memory, Weighting.of(problem)
    base = np.ones(rows.n_rows) if rows.block.weights is None else rows.block.weights.astype(np.float64)
    kept, total = np.flatnonzero(base), round(base.sum())
    if groups is None and weighting.sampling:
        groups = np.arange(len(kept))
    if groups is None and total < 2:
        raise ValueError(
            f"the bootstrap reads these weights as counts of rows, but they sum to {base.sum():g}"
        )

    def draw() -> ArrayRows:
        weights, y = base.copy(), rows.block.y
        if groups is not None:
            count = groups.max() + 1
            weights[kept] *= np.bincount(rng.choice(count, count), minlength=count)[groups]
            return rows.replace(weights=weights)
        counts = rng.multinomial(total, base / base.sum())
        if weighting.shares and (y[kept] % 1).any():
            y, drawn = y.astype(np.float64), np.flatnonzero(counts)
            if problem.model.family.has_classes:
                hits = rng.multinomial(counts[drawn], y[drawn] / y[drawn].sum(axis=1, keepdims=True)).T
            else:
                hits = rng.binomial(counts[drawn], y[drawn].T)
            y[drawn] = (hits / counts[drawn]).T
        return rows.replace(y=y, weights=counts * (base.sum() / total))

    return draw
