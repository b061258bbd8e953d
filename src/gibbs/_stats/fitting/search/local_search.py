"""One search from one start, by the method that suits the loss."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.progress import Progress
from gibbs._stats.fitting.objective.kinks import Kink, Smoothing
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import in_core
from gibbs._stats.fitting.objective.problem import Point, Problem, Region
from gibbs._stats.fitting.objective.rows import ArrayRows

from . import failures
from .continuation import WIDEST, Path, typical_distance
from .flat_ends import flat_directions, past_inflection, pin_shape
from .flat_top import has_flat_top, solve_flat_top
from .gauss_newton import approach
from .linear_program import exact_coefficients, linear_pieces, rows_in_program
from .newton import Outcome, Status, attempt, maximise
from .start import possible_point


@dataclasses.dataclass
class Solution:
    """``problem`` knows the shapes that ended at a boundary."""

    problem: Problem
    outcome: Outcome
    flaw: str | None = None  # why it is no maximum, although no small step gains

    @property
    def theta(self) -> Array:
        return self.outcome.point.theta


@dataclasses.dataclass
class Search:
    """One search for a maximum, which keeps ``constraint @ theta`` and the noise's places in ``held``."""

    problem: Problem
    report: Progress | None = None
    constraint: Array | None = None
    held: Sequence[int] = ()

    def __post_init__(self) -> None:
        mean = self.problem.model.mean
        self.iterations = mean.affordable_iterations if isinstance(mean, Nonlinear) else 300
        self._steps, self._stops_when_wide, self._has_kinks = 0, True, False

    @np.errstate(all="ignore")
    def run(self, theta: Array, error: float = math.inf) -> Solution:
        """Search from ``theta``, which is off by about ``error`` times the noise's width."""
        for _ in range(5):
            outcome = self._maximise(theta, error)
            if self._wide_scales(outcome.point.theta):
                outcome = self._widen(outcome)
            while pinned := pin_shape(self.problem, outcome, self.held):
                self.problem, theta = pinned
                outcome = self._maximise(theta, 1e-3)
            failures.check_outcome(problem := self.problem, outcome, self._has_kinks)
            if self._has_kinks or self.constraint is not None or failures.is_canonical(problem):
                break
            higher = past_inflection(problem, outcome, self._region(outcome.point.theta), self.iterations)
            if higher is None:
                break
            theta = higher
        else:
            outcome.status = Status.STALLED
        return Solution(self.problem, outcome)

    @np.errstate(all="ignore")
    def roughly(self, theta: Array) -> Solution:
        """Come within the sampling error of the maximum."""
        problem, region = self.problem, self._region(theta)
        if kinks := self._kinks(theta):
            return Solution(problem, Path(kinks, 2.0, 2.0, self._callback, 30).follow(problem, theta, region))
        return Solution(problem, self._newton(theta, region, 0.1, 0.03, 40))

    @np.errstate(all="ignore")
    def from_afar(self, theta: Array, relative: bool) -> Solution:
        """For ``model(w)``: approach by steps that need no second derivatives of it, and then search."""
        problem, mean = self.problem, self.problem.model.mean
        assert isinstance(mean, Nonlinear)
        region = self._region(theta).holding(slice(problem.model.scale.span.stop, None), theta)
        kinks = self._kinks(theta)
        smoothing = Smoothing(kinks, WIDEST * typical_distance(problem, theta, kinks)) if kinks else None
        smoothed = problem.with_model(smoothing=smoothing)
        theta = approach(smoothed, mean, theta, region, relative, self._callback)
        if kinks:
            rough = problem.with_model(mean=mean.linearised())
            theta = Path(kinks, 0.4, 0.4, self._callback).follow(rough, theta, region).point.theta
        mean = mean.restarted(theta[mean.span])
        mean.check_jacobian(theta[mean.span])
        self.problem = problem.with_model(mean=mean)
        found = self.run(theta, 0.02)
        outcome, region = found.outcome, self._region(found.theta)
        if outcome.status is not Status.MAXIMUM or flat_directions(self.problem, outcome.point, region).size:
            found.flaw = mean.degeneracy(found.theta[mean.span])
        if found.flaw:
            outcome.status = Status.STALLED
        # Along a direction that changes the predictions little or not at all, the steps are rounding.
        elif outcome.status is Status.DRIFT and mean.rank(found.theta[mean.span]) < mean.size:
            outcome.status = Status.FLAT
        elif outcome.status is Status.DRIFT:
            sizes = np.maximum(np.abs(found.theta), self.problem.units(found.theta))
            outcome.status = Status.MAXIMUM if (np.abs(outcome.step) < 1e-4 * sizes).all() else Status.DRIFT
        return found

    def _region(self, theta: Array) -> Region:
        region = self.problem.region(theta, self.constraint)
        return region.holding(self.held, theta) if self.held else region

    def _callback(self, point: Point) -> bool:
        self._steps += 1
        if self.report is not None:
            self.report(f"step {self._steps}, log-likelihood {point.value:.10g}")
        failures.check_scale(self.problem, point.theta)
        return self._stops_when_wide and bool(self._wide_scales(point.theta))

    def _newton(
        self,
        theta: Array,
        region: Region,
        tolerance: float = 1e-8,
        shortest: float = 1e-6,
        iterations: int = 0,
    ) -> Outcome:
        problem = self.problem
        point = possible_point(problem, theta, region) or failures.refuse_start(problem, theta)
        # A row far out in X looks like separation for a while.
        patience, iterations = 12 if failures.is_canonical(problem) else 3, iterations or self.iterations
        return maximise(problem, point, region, tolerance, shortest, iterations, self._callback, patience)

    def _kinks(self, theta: Array) -> tuple[Kink, ...]:
        """The kinks here, or else those that a learned shape could bring."""
        found = self.problem.kinks(theta)
        for shape in self.problem.model.bounded:
            for end in shape.starts:
                if not found and shape.name not in self.problem.model.pinned:
                    found = self.problem.kinks(np.where(np.arange(len(theta)) == shape.first, end, theta))
        return found

    def _maximise(self, theta: Array, error: float) -> Outcome:
        problem, region = self.problem, self._region(theta)
        if self.constraint is None and not self.held and has_flat_top(problem):
            found = solve_flat_top(problem, theta)
            return Outcome(problem.evaluate(found, 0), Status.MAXIMUM, np.zeros_like(found), 0.0)
        kinks = self._kinks(theta)
        self._has_kinks = any(kink.sharp for kink in kinks)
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
            theta = (possible_point(problem, theta, region) or failures.refuse_start(problem, theta)).theta
        path = Path(kinks, min(WIDEST, 20 * error), callback=self._callback, iterations=self.iterations)
        if linear_pieces(problem, theta) is None:
            return path.follow(problem, theta, region)
        return self._by_linear_program(theta, region, path)

    def _by_linear_program(self, theta: Array, region: Region, path: Path) -> Outcome:
        problem, model = self.problem, self.problem.model
        if len(path.kinks) > 1 and len(model.free) > model.mean.size:
            # These kinks move with the scale, so taking turns would stall; smoothing is the outer search.
            outcome = path.follow(problem, theta, region)
            exact = exact_coefficients(problem, outcome.point.theta, self.constraint)
            if exact is not None and (point := problem.evaluate(exact, 0)).value >= outcome.point.value:
                outcome.point = point
            return outcome
        coupled = len(model.free) > model.mean.size + len(model.scale.intercepts)
        share = rows_in_program(problem) / problem.count
        if coupled or share < 0.25:
            last = min(path.first, 0.04 if coupled else max(40 * share, 1e-3))
            # Unless the noise has a say in them, the best coefficients are the same at every scale.
            held = region if coupled else region.holding(slice(model.mean.size, None), theta)
            theta = dataclasses.replace(path, last=last).follow(problem, theta, held).point.theta
        value, noise = -math.inf, dataclasses.replace(self, problem=problem.with_model(holds_mean=True))
        for _ in range(100):
            if (exact := exact_coefficients(problem, theta, self.constraint)) is None:
                break
            outcome = noise._newton(exact, region.holding(model.mean.span, exact))
            theta, gain, value = outcome.point.theta, outcome.point.value - value, outcome.point.value
            if not coupled or gain <= 1e-10 * problem.mean_weight + 1e-14 * abs(value):
                return outcome
        return path.follow(problem, theta, region)

    def _wide_scales(self, theta: Array, factor: float = 10.0) -> list[int]:
        """The places of the scales that have grown far beyond the range of y, on a bounded support."""
        model, y = self.problem.model, self.problem.sample.y
        ends = [end for end in model.core.support.limits if math.isfinite(end) and model.core.is_residual]
        if not ends or self.constraint is not None or (self.held and self._stops_when_wide):
            return []
        y = np.append(in_core(model.loss, y), ends)
        reach = np.ptp(y[np.isfinite(y)])
        return [i for i in model.scale.intercepts if reach > 0 and theta[i] > math.log(factor * reach)]

    def _widen(self, outcome: Outcome) -> Outcome:
        """Follow the profile of a wide scale outwards, as free steps would crawl along its curved ridge."""
        places, held = self._wide_scales(outcome.point.theta), self.held
        self._stops_when_wide, self.held = False, [*held, *places]
        best = self._maximise(outcome.point.theta, 1.0)
        for step in range(20):
            theta = best.point.theta.copy()
            theta[places] += math.log(2.5)
            wider = self._maximise(theta, 1.0)
            if wider.point.value < best.point.value - 1e-9 * self.problem.total:
                break
            if step >= 2 and self._wide_scales(theta, 200.0):
                failures.scale_diverges(self.problem)
            best = wider
        self.held = held
        return self._maximise(best.point.theta, 1.0)
