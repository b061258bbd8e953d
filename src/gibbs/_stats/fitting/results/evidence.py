"""A fit's link to its data, and the covariances that come from it. What was computed outlives the data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.storage import State
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.objective.kinks import Kink
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import RANGES
from gibbs._stats.fitting.objective.rows import ArrayRows, Block, checksum
from gibbs._stats.fitting.search.local_search import Solution
from gibbs._stats.fitting.search.newton import Status

from . import information
from .covariance import Covariance, check_kind
from .dependence import Dependence, Groups
from .record import Record
from .sandwich import POWERS, Sandwich

_Result = TypeVar("_Result")
_SINGULAR = (
    "the information matrix is singular{why}, so there are no standard errors, information criteria or "
    "chi-squared tests. Predictions and the log-likelihood stand. To compare models, use gibbs.compare on "
    "held-out rows; for a network, gibbs.fit on its frozen last-layer features and fresh rows "
    "gives valid tests"
)
NOT_COMPUTED = dict.fromkeys(
    ["outcomes", "degrees_of_freedom", "regular", "model", "meat", *POWERS],
    "a large fit's pickle keeps its errors only if they were asked for before; fit again to get them",
)


class Evidence:
    def __init__(
        self, record: Record, options: Options | None = None, solution: Solution | None = None
    ) -> None:
        self.record, self._options, self._solution = record, options, solution
        # Results by name. A string is the reason why there is none.
        self.known: State = {}
        if solution is not None:
            self._checksums = self._current_checksums()
            mean = solution.problem.model.mean
            if isinstance(mean, Nonlinear):
                self._predictions = mean.call(solution.theta[: mean.size])[mean.kept]

    def _current_checksums(self) -> dict[str, int]:
        rows = self._unchecked.problem.rows
        arrays = rows.block.arrays() if isinstance(rows, ArrayRows) else {}
        return {name: checksum(array) for name, array in arrays.items()}

    @property
    def _unchecked(self) -> Solution:
        if self._solution is None:
            raise ValueError("this needs the data, which a pickled fit does not keep; fit again to get it")
        return self._solution

    @property
    def options(self) -> Options:
        assert self._options is not None, "options are dropped with the data, so ask for solution() first"
        return self._options

    @property
    def has_rows(self) -> bool:
        return self._solution is not None and isinstance(self._solution.problem.rows, ArrayRows)

    def solution(self) -> Solution:
        """The solution with its data, which is as it was when fitted."""
        solution = self._unchecked
        changed = [
            name for name, total in self._current_checksums().items() if total != self._checksums[name]
        ]
        mean = solution.problem.model.mean
        if isinstance(mean, Nonlinear):
            now, size = mean.call(solution.theta[: mean.size])[mean.kept], np.abs(self._predictions).max()
            if not np.allclose(now, self._predictions, rtol=0, atol=1e3 * mean.epsilon * size):
                changed.append("what model(w) returns")
        if changed:
            raise ValueError(
                f"{changed[0]} has changed since the fit, which refers to it without a copy; fit again"
            )
        return solution

    def _once(self, name: str, compute: Callable[[], _Result | str]) -> _Result:
        if name not in self.known:
            self.known[name] = compute()
        if isinstance(self.known[name], str):
            raise ValueError(self.known[name])
        return self.known[name]

    @functools.cached_property
    def kinks(self) -> tuple[Kink, ...]:
        return information.sharp_kinks(self._unchecked.problem, self._unchecked.theta)

    def degrees_of_freedom(self) -> float:
        """The number of parameters, less what a penalty takes away. Raises if they are not identified."""
        return self._once("degrees_of_freedom", self._count_parameters)

    def _count_parameters(self) -> float | str:
        problem, theta = self._unchecked.problem, self._unchecked.theta
        model = problem.model
        if isinstance(model.mean, Nonlinear):
            self.solution()
            if (rank := model.mean.rank(theta[: model.mean.size])) < model.mean.size:
                why = f" (the model's {model.mean.size} parameters move its predictions in {rank} directions)"
                return _SINGULAR.format(why=why)
        if self.kinks and not problem.ridge and model.family.is_on_line:
            return model.size
        inverse = self._model_inverse()
        if inverse is None:
            return _SINGULAR.format(why="")
        return model.size - float(np.sum(inverse * problem.penalty())) if problem.ridge else model.size

    def _model_inverse(self) -> Array | None:
        if "inverse" not in self.known:
            problem, theta, outcome = self._unchecked.problem, self._unchecked.theta, self._unchecked.outcome
            if self.kinks:
                matrix = information.expected_information(self.solution().problem, theta)
            elif outcome.status is Status.FLAT:
                matrix = np.zeros((len(theta), len(theta)))
            elif not (matrix := outcome.point.information).ndim:
                matrix = self.solution().problem.evaluate(theta, 2).information
            free = problem.model.free
            inverse, is_linear = information.invert(matrix, free), self.record.design is not None
            has_flats = problem.model.family.is_location_scale and problem.is_plain and not self.kinks
            if inverse is None and is_linear and has_flats:
                inverse = information.invert(
                    information.with_flats_filled(self.solution().problem, theta), free
                )
            self.known["inverse"] = inverse
        return self.known["inverse"]

    def require_regular(self) -> bool:
        if (
            self.record.n_coefficients
            and (scale := np.max(self.record.scale if self.record.scale is not None else 1)) > 1e150
        ):
            raise ValueError(
                f"the scale is {scale:.3g}, whose square is out of range, so there are no standard errors; "
                "if y holds a fill value, give its rows a weight of 0"
            )
        self.degrees_of_freedom()
        irregular = "the loss has a jump or a cusp, so estimates are not normal and have no standard errors"
        return self._once(
            "regular", lambda: irregular if any(kink.irregular for kink in self.kinks) else True
        )

    def model_covariance(self) -> Array:
        self.require_regular()
        return self._once("model", lambda: _or_singular(self._model_inverse()))

    @functools.cached_property
    def _sandwich(self) -> Sandwich:
        solution = self._unchecked
        return Sandwich(solution.problem, solution.theta, self.kinks, solution.problem.model.mean.size)

    def sandwich(self) -> Sandwich:
        self.solution()
        return self._sandwich

    @property
    def is_uncorrected(self) -> bool:
        """Whether it comes from a pickle of a release that made no corrections."""
        return self._solution is None and "sandwich" not in self.known

    def residual_df(self) -> float:
        """The observations less the coefficients of one output."""
        record = self.record
        fitted = self.degrees_of_freedom() - (len(record.theta) - record.n_mean)
        return record.n_obs - fitted / record.n_outputs

    def inflation(self) -> float:
        """n / (n − p)."""
        if self.residual_df() <= 0:
            raise ValueError(f"the {self.record.n_obs:g} observations leave no residual degrees of freedom")
        return self.record.n_obs / self.residual_df()

    def bread(self, kind: str = "HC0") -> Array:
        """The inverse of the scores' slope, which holds whatever the noise is."""
        self.require_regular()
        name = "steady bread" if kind == "sandwich" else "bread"
        if name not in self.known and (self._solution is None or not self.kinks):
            return self.model_covariance()

        def compute() -> Array | str:
            free = self._unchecked.problem.model.free
            return _or_singular(information.invert(self.sandwich().kinked_slope(kind), free))

        return self._once(name, compute)

    def meat(self) -> Array:
        return self._once("meat", lambda: self.sandwich().meat(Dependence()))

    def criterion(self, name: str) -> float:
        """AIC, BIC or TIC, with sampling weights scaled to a mean of 1."""
        record = self.record
        if name == "tic":
            charge = 2 * (np.sum(self.bread() * self.meat()) / record.weight_unit + len(record.at_boundary))
        else:
            charge = self.degrees_of_freedom() * (2 if name == "aic" else math.log(record.n_obs))
        return float(charge - 2 * record.log_likelihood / record.weight_unit)

    def dependence(self, groups: Groups, lags: int | None = None, kind: str = "sandwich") -> Dependence:
        """Check the arguments that choose a covariance."""
        check_kind(kind, groups, lags)
        if groups is None and lags is None:
            return Dependence()
        rows, options = self._unchecked.problem.memory, self.options
        return Dependence.of(rows, options.row_order, options.on_kept_rows("groups", groups), lags)

    def covariance(self, kind: str, dependence: Dependence = Dependence()) -> Covariance:  # noqa: B008
        if kind == "model":
            matrix = self.model_covariance() * self.record.weight_unit
            if self.is_uncorrected or not self.record.learns_noise:
                return Covariance(matrix)
            return Covariance(matrix * self.inflation(), df=self.residual_df())
        kind = "HC0" if kind == "sandwich" and self.is_uncorrected else kind
        if kind not in POWERS:
            bread = self.bread()
            meat = self.sandwich().meat(dependence, kind == "HC1") if dependence else self.meat()
            return Covariance(bread @ meat @ bread * (self.hc1_factor(dependence) if kind == "HC1" else 1))
        if dependence:
            return self._corrected(kind, dependence)
        if self._solution is None and kind in self.known:
            return Covariance(**self._once(kind, dict))
        return self._once(kind, lambda: self._corrected(kind, dependence))

    def hc1_factor(self, dependence: Dependence) -> float:
        return self.inflation() * (1 - bool(dependence.groups) / self.record.n_obs)

    def _corrected(self, kind: str, dependence: Dependence) -> Covariance:
        bread = self.bread(kind)
        if not dependence and self.residual_df() < 1e-6:
            return Covariance(self.model_covariance() * self.record.weight_unit)
        found = self.sandwich().corrected(kind, dependence, bread)
        if not dependence and not self.kinks:
            self._once("meat", lambda: self._sandwich.meat(dependence))
        return found

    def outcomes(self) -> list[int]:
        """Equal for two fits to the same y with the same weights."""

        def compute() -> list[int]:
            rows = self.solution().problem.rows
            return [rows.n_rows, rows.sum(_outcome_checksum) % 2**64]

        return self._once("outcomes", compute)

    def portable(self) -> State:
        """Everything that can be had without the data, computed now."""
        if self._solution is None:
            return self.known

        def stored(kind: str) -> State:
            if kind not in self.known:
                self.bread(kind)
                self.sandwich().sum_rows([0.0, *POWERS.values()])
            found, slopes = self.covariance(kind), self.record.slopes
            return {"matrix": found.matrix, "df": found.parameter_dfs(slopes, list(range(len(slopes))))}

        def meat() -> Array:
            self.bread()
            return self.meat()

        steps: dict[str, Callable[[], object]] = {
            "outcomes": self.outcomes,
            "degrees_of_freedom": self.degrees_of_freedom,
            "regular": self.require_regular,
            "model": self.model_covariance,
            **({"bread": self.bread} if self.kinks else {}),
            "meat": meat,
            **{kind: functools.partial(stored, kind) for kind in POWERS},
        }
        results: State = {}
        for name, compute in steps.items():
            try:
                results[name] = compute()
            except ValueError as error:
                results[name] = str(error)
        return results


def _or_singular(inverse: Array | None) -> Array | str:
    return _SINGULAR.format(why="") if inverse is None else inverse


def _outcome_checksum(block: Block) -> int:
    """The share of a hash that does not depend on where the blocks are cut."""
    numbers = block.numbers()
    weights = np.ones(len(block)) if block.weights is None else block.weights
    total = 0
    ranges = [(5 + 2 * i, block[name]) for i, name in enumerate(RANGES) if name in block.others]
    for salt, values in ((1, block.y), (3, weights), *ranges):
        spread = np.zeros((numbers[-1] - numbers[0] + 1, *values.shape[1:]))
        total -= salt * checksum(spread, int(numbers[0]))
        spread[numbers - numbers[0]] = values
        total += salt * checksum(spread, int(numbers[0]))
    return total
