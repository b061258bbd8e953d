"""The log-likelihood of the training rows, as a function of each parameter on its link."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.outcomes import derivatives
from gibbs._base.arrays import Array, Values
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored
from gibbs._model.loss import family_of
from gibbs._model.parameter import Parameter

# By name: f itself, and the others on their links. An array has the rows last, and perhaps folds before them.
Scores: TypeAlias = dict[str, Values]
Limits: TypeAlias = dict[str, tuple[float, float]]

_REACH = math.log(1e6)
# Where the Fisher information takes an integral, rows whose scores are this close share one.
_CELL = 0.25


def limits_of(parameter: Parameter, start: float) -> tuple[float, float]:
    """How far a scale or a shape may go on its link."""
    link = parameter.link
    if parameter.search:
        return float(link(parameter.search[0])), float(link(parameter.search[1]))
    if link.low == -math.inf and link.high == math.inf:
        return link.low, link.high
    middle = start if math.isfinite(start) and math.isinf(link.high - link.low) else 0.0
    return middle - _REACH, middle + _REACH


def given(loss: Loss, scores: Scores, limits: Limits, data: Mapping[str, ArrayLike]) -> Distribution:
    values = {name: value for name, (value, _, _) in _natural(loss, scores, limits).items()}
    return loss.given(**values, **data)  # type: ignore[arg-type]


def _natural(loss: Loss, scores: Scores, limits: Limits) -> dict[str, tuple[Values, Values, Values]]:
    """Each value, with its first two derivatives in its score."""
    others = (parameter for parameter in family_of(loss).parameters if parameter.name in limits)
    natural = {p.name: p.link.inverse(np.clip(scores[p.name], *limits[p.name])) for p in others}
    return {"f": (scores["f"], 1.0, 0.0), **natural}


class Objective:
    """``data`` holds the shapes that are given for each row, and ``limits`` names those that get trees."""

    def __init__(
        self, loss: Loss, y: Array | Censored, weights: Array, data: dict[str, Array], limits: Limits
    ) -> None:
        self.loss, self.y, self.weights, self.data, self.limits = loss, y, weights, data, limits
        self.family = family_of(loss)
        self._known: dict[bytes, float] = {}

    def given(self, scores: Scores) -> Distribution:
        return given(self.loss, scores, self.limits, self.data)

    def mean(self, scores: Scores, weights: Array | None = None) -> float:
        weights = self.weights if weights is None else weights
        return float(self.given(scores).log_prob(self.y, weights=weights, reduce="mean"))

    def slopes(self, scores: Scores, *wanted: tuple[str, ...]) -> list[Array]:
        """Derivatives of each row's log p. A second one must follow the first in the same score."""
        shape = np.broadcast_shapes((len(self.weights),), *map(np.shape, scores.values()))
        scores = scores | {names[0]: np.broadcast_to(scores[names[0]], shape) for names in wanted}
        natural = _natural(self.loss, scores, self.limits)
        p = self.loss.given(**{name: value[0] for name, value in natural.items()}, **self.data)  # type: ignore[arg-type]
        found = derivatives(batch_of(p), self.y, wanted)[1:]
        chained = []
        for i, (name, *again) in enumerate(wanted):
            _, slope, bend = natural[name]
            chained.append(found[i] * slope * slope + found[i - 1] * bend if again else found[i] * slope)
        return chained

    def fisher(self, scores: Scores, unit: float) -> Array:
        """The information about f, whose resolution is ``unit``. A step needs only its first digit."""
        family = self.family
        has_one_shape = not self.data and self.limits.keys() <= {"scale"}
        if family.formulas.fisher or (family.is_location_scale and has_one_shape):
            return self.given(scores).fisher()
        columns = [scores[name] for name in self.limits] + [np.arcsinh(d) for d in self.data.values()]
        columns.append(
            scores["f"] * (0.0 if family.is_location_scale else 1 / unit if family.predicts_y else 1.0)
        )
        cells = np.floor(np.stack(np.broadcast_arrays(*columns), axis=-1) / _CELL) + 0.0
        shape, cells = cells.shape[:-1], np.ascontiguousarray(cells.reshape(-1, len(columns)))
        keys, first, index = np.unique(cells.view(f"V{cells[0].nbytes}")[:, 0], True, True)
        names = keys.tolist()
        if new := [i for i, name in enumerate(names) if name not in self._known]:

            def pick(values: Mapping[str, Values]) -> Scores:
                return {name: np.broadcast_to(v, shape).flat[first[new]] for name, v in values.items()}

            found = given(self.loss, pick(scores), self.limits, pick(self.data)).fisher()
            self._known.update(zip((names[i] for i in new), found, strict=True))
        return np.array([self._known[name] for name in names])[index].reshape(shape)

    def shifts(
        self, scores: Scores, names: Sequence[str], sweeps: int = 50, weights: Array | None = None
    ) -> dict[str, float]:
        """The constants to add to the scores of a scale or shapes, by Newton's method on each in turn."""
        weights = self.weights if weights is None else weights
        shifts, reached = dict.fromkeys(names, 0.0), self.mean(scores, weights)
        for _ in range(sweeps):
            before = reached
            for name in names:
                slope, bend = self.slopes(scores, (name,), (name, name))
                total, curvature = np.sum(weights * slope), -np.sum(weights * bend)
                if not 0 < curvature < math.inf:
                    curvature = np.sum(weights * slope * slope)
                step = float(total / max(curvature, abs(total))) if total else 0.0
                for _ in range(8):
                    trial = scores | {name: scores[name] + step}
                    if (value := self.mean(trial, weights)) > reached:
                        scores, reached, shifts[name] = trial, value, shifts[name] + step
                        break
                    if not abs(step * total) > 1e-10 * weights.sum():
                        break
                    step /= 3
            if not reached > before + 1e-9:
                break
        return shifts


def shifted(scores: Scores, shifts: Mapping[str, Values]) -> Scores:
    return {name: score + shifts[name] if name in shifts else score for name, score in scores.items()}
