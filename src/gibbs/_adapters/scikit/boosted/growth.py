"""Grows the trees: first those of f, and then those of the scale and the shapes, on f's held-out errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._model.censored import Censored
from gibbs._stats.fitting import estimate_noise

from .folds import Folds
from .objective import Objective, Scores, shifted
from .trees import Forest, Shape, Table, Trees, released

# The held-out likelihood is measured this often. Growth stops after so many rounds that add less than this
# share to all that was gained before.
_ROUNDS_PER_CHECK, _PATIENCE, _TOLERANCE = 2, 20, 1e-3
_CHECKS_PER_CALIBRATION = 3
# The best of many splits on pure noise has a χ² of about this.
_EVIDENCE = 10.0


class Settings(NamedTuple):
    rounds: int
    rate: float
    leaves: int
    least_rows: int


class Stopping:
    """Follows a held-out log-likelihood from 0."""

    def __init__(self, earlier: float) -> None:
        self.best, self._earlier, self._mark, self._waited = 0.0, earlier, 0.0, 0

    def improved(self, gain: float) -> bool:
        self._waited += _ROUNDS_PER_CHECK
        if gain > self._mark + _TOLERANCE * (self._earlier + self._mark) + 1e-9:
            self._mark, self._waited = gain, 0
        is_best = gain > self.best + 1e-9
        self.best = gain if is_best else self.best
        return is_best

    @property
    def is_over(self) -> bool:
        return self._waited >= _PATIENCE


def _empirical_information(slope: Array) -> Array:
    """The squared slope has the information as its mean. Half of each row's own bounds an outlier's step."""
    squares = slope * slope
    return (squares + squares.mean()) / 2


class Growth:
    """A parameter is its constant in ``start`` plus the mean over the folds of its ``trees``."""

    def __init__(
        self,
        objective: Objective,
        start: dict[str, float],
        offset: Array,
        folds: Folds,
        vectors: Sequence[str],
        report: Callable[[str], None],
    ) -> None:
        """``vectors`` are the learned shapes that are not one number, and so get no trees."""
        self.objective, self.folds, self._vectors, self._report = objective, folds, vectors, report
        self._noise = list(objective.limits)
        # The best f depends on all of these, but for the scale of symmetric noise that is seen whole.
        family = objective.family
        is_symmetric = family.is_location_scale and family.formulas.log_tail is not None
        is_orthogonal = is_symmetric and not isinstance(objective.y, Censored)
        self._coupled = [name for name in self._noise if not (name == "scale" and is_orthogonal)]
        self.start = start
        self.trees: dict[str, list[Trees]] = {name: [] for name in start}
        # Each row's scores, from a fold that did not see it.
        self.held: Scores = {**start, "f": start["f"] + offset}
        self._by_fold: Scores = self.held | {"f": np.tile(self.held["f"], (folds.n_folds, 1))}
        self.unit, self._observed_share = self._information()
        self._gained, self.log_likelihood = 0.0, objective.mean(self.held)

    def _move(self, shifts: dict[str, float]) -> None:
        self.held = shifted(self.held, shifts)
        self.start = {name: value + shifts.get(name, 0.0) for name, value in self.start.items()}

    def _information(self) -> tuple[float, float]:
        """The resolution of f, and the share of its information that censoring leaves."""
        objective, weights = self.objective, self.objective.weights
        slope, bend = objective.slopes(self.held, ("f",), ("f", "f"))
        variance, curvature = (float(np.average(v, weights=weights)) for v in (slope * slope, -bend))
        typical = curvature if curvature > 0 else variance
        unit = typical**-0.5 if 0 < typical < math.inf else 1.0
        expected = np.average(objective.fisher(self.held, unit), weights=weights)
        if not expected < math.inf:
            raise ValueError(
                f"the Fisher information of {objective.loss!r} is not finite, as at a jump or a sharp cusp, "
                "so it gives the trees no step length"
            )
        return unit, float(np.clip(max(variance, curvature) / max(expected, 1e-300), 0.25, 1.0))

    def grow_f(self, table: Table, settings: Settings) -> None:
        """From coarse to fine, with each kind of tree for as long as it helps, so that none needs tuning."""
        rounds, rate, leaves, least = settings
        longest = 0.0 if self.objective.family.predicts_y else 2.0
        many = min(len(self.folds.rows) / self.folds.density / 50, 25 * least)
        coarse = Shape(rate, max(leaves // 2, 2), max(least, many), False, longest)
        evident = coarse._replace(evidence=_EVIDENCE)
        smooth = Shape(min(2.5 * rate, 1.0), leaves, least, True, longest)
        fine = Shape(min(1.5 * rate, 1.0), leaves, least, False, longest)
        working, used = Shape(rate, 4, 8 * least, longest_step=1.0, evidence=0.4 * _EVIDENCE), 0
        for shape, share in (evident, 0.05), (coarse, 0.12), (smooth, 0.6), (fine, 1.0):
            used += self._grow_f(table, shape, working, math.ceil(share * rounds) - used)
        self.held = self.start | {"f": self.folds.held_out(self._by_fold["f"])}
        self._calibrate()

    def _grow_f(self, table: Table, shape: Shape, working: Shape, rounds: int) -> int:
        """The other parameters follow on trees of their own, which weight the rows and are then dropped."""
        objective, folds, noise = self.objective, self.folds, self._noise
        forests = {name: Forest(table, working) for name in noise} | {"f": Forest(table, shape, self.unit)}
        start = scores = self._by_fold
        stopping, gain, kept = Stopping(self._gained), 0.0, None
        held = {name: folds.held_out(s) if np.ndim(s) == 2 else s for name, s in scores.items()}
        shifts: Scores = {**objective.shifts(held, noise, 5)}
        for check, done in enumerate(range(0, rounds, _ROUNDS_PER_CHECK), 1):
            information = self._observed_share * objective.fisher(scores, self.unit)
            for step in range(min(_ROUNDS_PER_CHECK, rounds - done)):
                names = ["f"] if step else ["f", *noise]
                slopes = objective.slopes(scores, *((name,) for name in names))
                for name, slope in zip(names, slopes, strict=True):
                    forests[name].grow(slope, information if name == "f" else _empirical_information(slope))
                scores = scores | {name: start[name] + forests[name].values for name in names}
            before, held = held["f"], {name: folds.held_out(s) for name, s in scores.items()}
            if check % _CHECKS_PER_CALIBRATION == 0:
                self._fit_vectors(held["f"])
                shifts = shifted(shifts, objective.shifts(shifted(held, shifts), noise, 1))
                # A tree with no split leaves the level alone, and a wrong level would bias f.
                levels = {name: shifts[name] for name in self._coupled}
                start, scores, held = (shifted(each, levels) for each in (start, scores, held))
                shifts |= dict.fromkeys(levels, 0.0)
            # Both sides have the same noise, so that the overfitting of its trees does not stop those of f.
            calibrated = shifted(held, shifts)
            gain += objective.mean(calibrated) - objective.mean(calibrated | {"f": before})
            if not math.isfinite(gain):
                break
            if stopping.improved(gain):
                kept, self._by_fold = forests["f"].so_far(), scores
            self._show("f", forests["f"], self._gained + stopping.best)
            if stopping.is_over:
                break
        self._gained += stopping.best
        return self._keep("f", kept)

    def grow_noise(self, table: Table, settings: Settings) -> None:
        rounds, rate, _, least = settings
        for name in self._noise:
            by_fold: Values = 0.0
            gained = 0.0
            for is_random in (False, True):
                shape = Shape(
                    min(2.5 * rate, 1.0), 6, 4 * least, is_random, 1.0, 1.0, 0.0 if is_random else _EVIDENCE
                )
                by_fold, gained = self._grow_noise(name, Forest(table, shape), by_fold, gained, rounds // 6)
            self._calibrate()
        self._allow_for_averaging()

    def _grow_noise(
        self, name: str, forest: Forest, start: Values, gained: float, rounds: int
    ) -> tuple[Values, float]:
        objective, stopping, kept, best = self.objective, Stopping(gained), None, start
        scores, level = self.held | {name: self.start[name] + start}, objective.mean(self.held)
        for done in range(1, rounds + 1):
            (slope,) = objective.slopes(scores, (name,))
            forest.grow(slope, _empirical_information(slope))
            scores[name] = self.start[name] + start + forest.values
            if done % _ROUNDS_PER_CHECK:
                continue
            held = scores | {name: self.folds.held_out(scores[name])}
            if stopping.improved(objective.mean(held) - level):
                kept, best, self.held = forest.so_far(), start + forest.values, held
            self._show(name, forest, self._gained + gained + stopping.best)
            if stopping.is_over:
                break
        self._keep(name, kept)
        return best, gained + stopping.best

    def _allow_for_averaging(self) -> None:
        """The folds' mean errs less than one fold. The gain of a mean of two is extrapolated in 1 / folds."""
        folds, by_fold = self.folds, self._by_fold["f"]
        weights = folds.weights * (folds.first != folds.second)
        if not (weights.any() and self.trees["f"]):
            return
        both = np.array([folds.held_out(by_fold), folds.held_out(by_fold, folds.second)])
        one, two = (
            self.objective.shifts(self.held | {"f": f}, self._noise, weights=weights)
            for f in (both, both.mean(axis=0))
        )
        # At most, a mean of two halves the variance.
        gains = {name: min(max(two[name] - one[name], -math.log(2)), math.log(2)) for name in one}
        self._move({name: 2 * (1 - 1 / folds.n_folds) * gain for name, gain in gains.items()})

    def _calibrate(self) -> None:
        self._fit_vectors(self.held["f"])
        self._move(self.objective.shifts(self.held, self._noise))
        self.log_likelihood = self.objective.mean(self.held)

    def _fit_vectors(self, f: Values) -> None:
        if self._vectors:
            objective = self.objective
            objective.loss = estimate_noise(
                objective.loss, objective.y, f, learn=self._vectors, weights=objective.weights, lenient=True
            ).loss

    def _keep(self, name: str, trees: Trees | None) -> int:
        if trees is None or not trees.rounds:
            return 0
        self.trees[name].append(released(trees))
        return trees.rounds

    def _show(self, name: str, forest: Forest, gain: float) -> None:
        rounds = forest.so_far().rounds + sum(trees.rounds for trees in self.trees[name])
        self._report(f"tree {rounds} of {name}, {gain:.3f} nats gained out of fold")
