"""A fit's link to its data, and the covariances that come from it. What was computed outlives the data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbs._stats.fitting.arguments.prepare import Options
from gibbs._stats.fitting.objective.curve import CurveMean
from gibbs._stats.fitting.objective.kinks import Kink
from gibbs._stats.fitting.objective.rows import Array, ArrayRows, Block, checksum
from gibbs._stats.fitting.search.climb import Solution
from gibbs._stats.fitting.search.newton import Status
from gibbs._stats.inputs import check_clusters, encode_groups

from . import information

KINDS = ("sandwich", "model")
_SINGULAR = (
    "the information matrix is singular{why}, so there are no standard errors, information criteria or "
    "chi-squared tests. Predictions and the log-likelihood stand. To compare models, use gibbs.compare on "
    "held-out rows; for a network, gibbs.fit on its frozen last-layer features and fresh rows "
    "gives valid tests"
)


class Evidence:
    def __init__(self, options: Options | None = None, solution: Solution | None = None) -> None:
        self._options, self._solution = options, solution
        # Results by name. A string is the reason why there is none.
        self.known: dict[str, Any] = {}
        if solution is not None:
            self._checksums = self._current_checksums()
            mean = solution.problem.model.mean
            if isinstance(mean, CurveMean):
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
        if isinstance(mean, CurveMean):
            now, size = mean.call(solution.theta[: mean.size])[mean.kept], np.abs(self._predictions).max()
            if not np.allclose(now, self._predictions, rtol=0, atol=1e3 * mean.epsilon * size):
                changed.append("what model(w) returns")
        if changed:
            raise ValueError(
                f"{changed[0]} has changed since the fit, which refers to it without a copy; fit again"
            )
        return solution

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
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
        if isinstance(model.mean, CurveMean):
            self.solution()
            if (rank := model.mean.rank(theta[: model.mean.size])) < model.mean.size:
                why = f" (the model's {model.mean.size} parameters move its predictions in {rank} directions)"
                return _SINGULAR.format(why=why)
        if self.kinks and not problem.ridge and getattr(model.loss, "support", None) is None:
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
            elif (matrix := outcome.point.information) is None:
                matrix = self.solution().problem.evaluate(theta, 2).information
            self.known["inverse"] = information.invert(matrix, information.free_parameters(problem.model))
        return self.known["inverse"]

    def require_regular(self) -> bool:
        self.degrees_of_freedom()
        irregular = "the loss has a jump or a cusp, so estimates are not normal and have no standard errors"
        return self._once(
            "regular", lambda: irregular if any(kink.irregular for kink in self.kinks) else True
        )

    def model_covariance(self) -> Array:
        self.require_regular()
        return self._once("model", lambda: _or_singular(self._model_inverse()))

    def bread(self) -> Array:
        """The inverse of the scores' slope, which holds whatever the noise is."""
        self.require_regular()

        def compute() -> Array | str:
            if not self.kinks:
                return self.model_covariance()
            problem, theta = self.solution().problem, self._unchecked.theta
            slope = information.differenced_information(problem, theta, self.kinks)
            if slope is None:
                return 'too few rows lie near the kink to estimate the density there; use kind="model"'
            return _or_singular(information.invert(slope, information.free_parameters(problem.model)))

        return self._once("bread", compute)

    def group_codes(self, groups: Any) -> Array:
        """Number the groups of the fit's rows from 0, having checked that they can cluster an error."""
        rows = self._unchecked.problem.memory
        self.options.row_order.check(groups=groups)
        codes = encode_groups(groups, rows.n_rows)
        check_clusters(codes, rows.block.weights)
        return codes

    def meat(self, groups: Any = None) -> Array:
        def compute() -> Array:
            solution = self.solution()
            codes = None if groups is None else self.group_codes(groups)
            return information.score_products(solution.problem, solution.theta, codes)

        return self._once("meat", compute) if groups is None else compute()

    def covariance(self, kind: str, groups: Any = None) -> Array:
        """In the solver's coordinates, with zeros for a shape at a boundary."""
        check_kind(kind, groups)
        if kind == "model":
            return self.model_covariance()
        bread = self.bread()
        product = bread @ self.meat(groups) @ bread
        return (product + product.T) / 2

    def outcomes(self) -> list[int]:
        """Equal for two fits to the same y with the same weights."""

        def compute() -> list[int]:
            rows = self.solution().problem.rows
            return [rows.n_rows, rows.sum(_outcome_checksum) % 2**64]

        return self._once("outcomes", compute)

    def portable(self) -> dict[str, Any]:
        """Everything that can be had without the data, computed now."""
        results: dict[str, Any] = {}
        steps: dict[str, Callable[[], Any]] = {
            "outcomes": self.outcomes,
            "degrees_of_freedom": self.degrees_of_freedom,
            "regular": self.require_regular,
            "model": self.model_covariance,
            "bread": self.bread,
            "meat": self.meat,
        }
        for name, compute in steps.items():
            try:
                results[name] = (
                    results["bread"] if name == "meat" and isinstance(results["bread"], str) else compute()
                )
            except ValueError as error:
                results[name] = str(error)
        return results


def _or_singular(inverse: Array | None) -> Array | str:
    return _SINGULAR.format(why="") if inverse is None else inverse


def check_kind(kind: str, groups: Any) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f'kind must be "sandwich" or "model"; got {kind!r}')
    if groups is not None and kind == "model":
        raise ValueError('groups needs kind="sandwich": the model takes its rows to be independent')


def _outcome_checksum(block: Block) -> int:
    """The share of a hash that does not depend on where the blocks are cut."""
    numbers = block.numbers()
    weights = np.ones(len(block)) if block.weights is None else block.weights
    total = 0
    for salt, values in ((1, block.y), (3, weights)):
        spread = np.zeros((numbers[-1] - numbers[0] + 1, *values.shape[1:]))
        total -= salt * checksum(spread, int(numbers[0]))
        spread[numbers - numbers[0]] = values
        total += salt * checksum(spread, int(numbers[0]))
    return total
