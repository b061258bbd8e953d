"""One search from one start, by the method that suits the loss."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gibbs._base.progress import Progress
from gibbs._stats.fitting.objective.kinks import Kink, Smoothing
from gibbs._stats.fitting.objective.problem import Point, Problem, Region
from gibbs._stats.fitting.objective.rows import Array, ArrayRows

from . import failures
from .boundaries import pin_shape
from .continuation import NARROWEST, WIDEST, follow_path, typical_distance
from .gauss_newton import approach
from .linear_program import exact_coefficients, linear_pieces, rows_in_program
from .newton import Outcome, Status, attempt, is_finite, maximise
from .start import make_possible
from .tube import is_tube, solve_tube

# With more rows than this, one more pass is not worth the last digits of the standard errors.
LARGE = 200_000


@dataclasses.dataclass
class Solution:
    """``problem`` knows the shapes that ended at a boundary."""

    problem: Problem
    outcome: Outcome
    flaw: str | None = None  # why it is no maximum, although no small step gains

    @property
    def theta(self) -> Array:
        return self.outcome.point.theta

    def refresh(self) -> None:
        """Bring the Hessian up to date with the last step, which was taken without an evaluation."""
        if self.outcome.status is Status.MAXIMUM and self.outcome.point.information is not None:
            self.outcome.point = attempt(self.problem, self.theta, 2) or self.outcome.point


class Search:
    """One search for a maximum, which keeps ``constraint @ theta`` and the noise's parameters in ``held``."""

    def __init__(
        self,
        problem: Problem,
        report: Progress | None = None,
        *,
        constraint: Array | None = None,
        held: Sequence[int] = (),
    ) -> None:
        self.problem, self.report = problem, report
        self.constraint, self.held = constraint, list(held)
        self.iterations = getattr(problem.model.mean, "affordable_iterations", 300)
        self._steps = 0
        self._stops_when_wide = True

    def run(self, theta: Array, error: float = math.inf) -> Solution:
        """Search from ``theta``, which is off by about ``error`` times the noise's width."""
        with np.errstate(all="ignore"):
            outcome = self._climb(theta, error)
            if self._wide_scales(outcome.point.theta):
                outcome = self._widen(outcome)
            while (pinned := pin_shape(self.problem, outcome, self.held)) is not None:
                self.problem, theta = pinned
                outcome = self._climb(theta, 1e-3)
            failures.check_outcome(self.problem, outcome)
            outcome = self._past_inflections(outcome)
        return Solution(self.problem, outcome)

    def roughly(self, theta: Array) -> Solution:
        """Come within the sampling error of the maximum."""
        problem, region = self.problem, self._region(theta)
        with np.errstate(all="ignore"):
            if kinks := self._kinks(theta):
                outcome = follow_path(
                    problem, theta, region, kinks, 2.0, 2.0, watch=self._watch, iterations=30
                )
            else:
                outcome = self._newton(theta, region, tolerance=0.1, step_tolerance=0.03, iterations=40)
        return Solution(problem, outcome)

    def from_afar(self, theta: Array, relative: bool) -> Solution:
        """Approach by Gauss-Newton steps, which need no second derivatives of the model, and then search."""
        problem, own = self.problem, slice(self.problem.model.mean.size)
        region = self._region(theta).holding(slice(problem.model.first_shape, None), theta)
        with np.errstate(all="ignore"):
            if kinks := self._kinks(theta):
                smoothing = Smoothing(kinks, WIDEST * typical_distance(problem, theta, kinks))
                theta = approach(
                    problem.with_model(smoothing=smoothing), theta, region, relative, self._watch
                )
                rough = problem.with_model(mean=problem.model.mean.linearised())
                theta = follow_path(rough, theta, region, kinks, WIDEST, 0.4, watch=self._watch).point.theta
            else:
                theta = approach(problem, theta, region, relative, self._watch)
            mean = problem.model.mean.restarted(theta[own])
            mean.check_jacobian(theta[own])
            self.problem = problem.with_model(mean=mean)
            found = self.run(theta, 0.02)
            found.flaw = mean.degeneracy(found.theta[own])
        if found.flaw:
            found.outcome.status = Status.STALLED
        elif found.outcome.status is Status.DRIFT:
            # Along a direction that changes the predictions little or not at all, the steps are rounding.
            sizes = np.maximum(np.abs(found.theta), problem.units(found.theta))
            if mean.rank(found.theta[own]) < mean.size:
                found.outcome.status = Status.FLAT
            elif (np.abs(found.outcome.step) < 1e-4 * sizes).all():
                found.outcome.status = Status.MAXIMUM
        return found

    def _past_inflections(self, outcome: Outcome) -> Outcome:
        """Where the curvature vanishes, derivatives cannot tell a maximum, so search from both sides."""
        problem = self.problem
        for _ in range(5):
            point, region = outcome.point, self._region(outcome.point.theta)
            if (
                not problem.model.family.predicts_number
                or self.constraint is not None
                or point.information is None
            ):
                break
            free, units = region.lower < region.upper, problem.units(point.theta)
            curvature = (point.information * units * units[:, None])[np.ix_(free, free)] / problem.total
            curvature[np.diag_indices(len(curvature))] -= 1e-5
            if outcome.status is Status.STALLED or not free.any() or not lapack.dpotrf(curvature)[1]:
                break
            if not np.isfinite(curvature).all() or problem.kinks(point.theta):
                break
            values, axes = np.linalg.eigh(curvature)
            flat, move = axes[:, values <= max(values[0], 0)], np.zeros(len(free))
            move[free] = (
                units[free] * (flat @ np.sin(1.0 + np.arange(flat.shape[1]) ** 2)) / flat.shape[1] ** 0.5
            )
            found = [outcome]
            for side in (-1, 1):
                if there := attempt(
                    problem, np.clip(point.theta + side * move, region.lower, region.upper), 2
                ):
                    found.append(maximise(problem, there, region, iterations=min(self.iterations, 50)))
            best = max(found, key=lambda other: other.point.value)
            if best.point.value < point.value + max(1e-6 * problem.mean_weight, 1e-12 * abs(point.value)) + (
                4 * problem.total * problem.resolution(point.theta)
            ):
                break
            outcome = self._climb(best.point.theta, 1.0)
            failures.check_outcome(problem, outcome)
        return outcome

    def _region(self, theta: Array) -> Region:
        return self.problem.region(theta, self.constraint).holding(self.held, theta)

    def _watch(self, point: Point) -> bool:
        self._steps += 1
        if self.report is not None:
            self.report(f"step {self._steps}, log-likelihood {point.value:.10g}")
        failures.check_scale(self.problem, point.theta)
        return self._stops_when_wide and bool(self._wide_scales(point.theta))

    def _newton(self, theta: Array, region: Region, **settings: Any) -> Outcome:
        point = self.problem.evaluate(theta, 2)
        if not is_finite(point) and (inside := make_possible(self.problem, theta, region)) is not None:
            point = self.problem.evaluate(inside, 2)
        if not is_finite(point):
            failures.check_scale(self.problem, theta, margin=100)
            failures.refuse_start(self.problem, theta)
        # A row far out in X looks like separation for a while.
        patience = 12 if failures.is_canonical(self.problem) else 3
        settings = {
            "iterations": self.iterations,
            "patience": patience,
            "thrifty": self.problem.count > LARGE,
        } | settings
        return maximise(self.problem, point, region, watch=self._watch, **settings)

    def _kinks(self, theta: Array) -> tuple[Kink, ...]:
        """The kinks here, or else those that a learned shape could bring."""
        model = self.problem.model
        found = self.problem.kinks(theta)
        for i, coordinate in enumerate(model.coordinates, model.first_shape):
            for end in coordinate.moderate:
                if not found and math.isfinite(end) and i - model.first_shape not in model.pinned:
                    found = self.problem.kinks(np.concatenate([theta[:i], [end], theta[i + 1 :]]))
        return found

    def _climb(self, theta: Array, error: float) -> Outcome:
        problem, region = self.problem, self._region(theta)
        free = self.constraint is None and not self.held
        if free and is_tube(problem):
            found = solve_tube(problem, theta)
            if found is None:
                failures.scale_vanishes(problem)
            return Outcome(problem.evaluate(found, 0), Status.MAXIMUM, np.zeros_like(found), 0.0)
        kinks = self._kinks(theta)
        if not kinks:
            outcome = self._newton(theta, region)
            if outcome.converged or not (kinks := problem.kinks(outcome.point.theta)):
                return outcome
            theta = outcome.point.theta
        if not isinstance(problem.rows, ArrayRows):
            raise ValueError(
                f"{problem.model.loss!r} has a kink, and fitting it needs the rows in memory; "
                "use a smooth loss, or compute the arrays first"
            )
        if attempt(problem, theta, 0) is None:
            inside = make_possible(problem, theta, region)
            theta = failures.refuse_start(problem, theta) if inside is None else inside
        first = min(WIDEST, 20 * error)
        if linear_pieces(problem, theta) is not None:
            return self._by_linear_program(theta, kinks, first)
        return self._by_smoothing(theta, kinks, first)

    def _by_smoothing(
        self, theta: Array, kinks: tuple[Kink, ...], first: float, last: float = NARROWEST
    ) -> Outcome:
        region, iterations = self._region(theta), self.iterations
        return follow_path(
            self.problem, theta, region, kinks, first, last, watch=self._watch, iterations=iterations
        )

    def _by_linear_program(self, theta: Array, kinks: tuple[Kink, ...], first: float) -> Outcome:
        problem, model = self.problem, self.problem.model
        noise_is_free = model.size - len(model.pinned) > model.mean.size
        if len(kinks) > 1 and noise_is_free:
            # These kinks move with the scale, so taking turns would stall; smoothing is the outer search.
            outcome = self._by_smoothing(theta, kinks, first)
            exact = exact_coefficients(problem, outcome.point.theta, self.constraint)
            if exact is not None and (point := problem.evaluate(exact, 0)).value >= outcome.point.value:
                outcome = dataclasses.replace(outcome, point=point)
            return outcome
        coupled = model.size - len(model.pinned) > model.mean.size + model.n_scales
        share = rows_in_program(problem) / problem.count
        if coupled or share < 0.25:
            last = min(first, 0.04 if coupled else max(40 * share, 1e-3))
            region = self._region(theta)
            # Unless the noise has a say in them, the best coefficients are the same at every scale.
            region = region if coupled else region.holding(slice(model.mean.size, None), theta)
            theta = follow_path(problem, theta, region, kinks, first, last, watch=self._watch).point.theta
        value = -math.inf
        for _ in range(100):
            exact = exact_coefficients(problem, theta, self.constraint)
            if exact is None:
                break
            outcome = self._newton(exact, self._region(exact).holding(slice(model.mean.size), exact))
            theta, gain, value = outcome.point.theta, outcome.point.value - value, outcome.point.value
            if not coupled or gain <= 1e-10 * problem.mean_weight + 1e-14 * abs(value):
                return outcome
        return self._by_smoothing(theta, kinks, first)

    def _wide_scales(self, theta: Array, factor: float = 10.0) -> list[int]:
        """The places of the scales that have grown far beyond the range of y, on a bounded support."""
        model, y = self.problem.model, self.problem.sample.y
        if not model.n_scales or not model.family.predicts_number or model.loss.support is None:
            return []
        if self.constraint is not None or (self.held and self._stops_when_wide):
            return []
        low, high = model.family.support.limits
        ends = [end for end in (low, high) if math.isfinite(end)]
        reach = max([*ends, y.max()]) - min([*ends, y.min()])
        places = [model.scale_place(j).start for j in range(model.n_scales)]
        return [i for i in places if ends and reach > 0 and theta[i] > math.log(factor * reach)]

    def _widen(self, outcome: Outcome) -> Outcome:
        """Follow the profile of a wide scale outwards, as free steps would crawl along its curved ridge."""
        places, held = self._wide_scales(outcome.point.theta), self.held
        self._stops_when_wide, self.held = False, held + places
        best = self._climb(outcome.point.theta, 1.0)
        for step in range(20):
            theta = best.point.theta.copy()
            theta[places] += math.log(2.5)
            wider = self._climb(theta, 1.0)
            if wider.point.value < best.point.value - 1e-9 * self.problem.total:
                break
            if step >= 2 and self._wide_scales(theta, 200.0):
                failures.scale_diverges(self.problem)
            best = wider
        self.held = held
        return self._climb(best.point.theta, 1.0)
