"""Unconstrained coordinates for shape parameters, and how far towards its bounds each is searched."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gibbs._model.loss import family_of

from .rows import Array

# The search stops a millionth short of a bound, or at a million; the bound itself is then tried.
_REACH = math.log(1e6)


@dataclasses.dataclass(frozen=True)
class Coordinate:
    """A learned shape: its logit between two bounds, the log of its distance from one, or itself.

    ``entry`` is its place in a matrix, and ``limits`` and ``moderate`` are ranges of the coordinate.
    """

    name: str
    low: float
    high: float
    limits: tuple[float, float] = (-math.inf, math.inf)
    moderate: tuple[float, float] = (-math.inf, math.inf)
    entry: tuple[int, int] | None = None
    flattens: bool = True

    @property
    def label(self) -> str:
        return self.name if self.entry is None else f"{self.name}[{self.entry[0]},{self.entry[1]}]"

    @property
    def is_linear(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)

    def natural(self, t: float) -> tuple[float, float, float]:
        """The shape's value, and its first two derivatives in the coordinate."""
        if self.is_linear:
            return t, 1.0, 0.0
        if math.isinf(self.high):
            return self.low + math.exp(t), math.exp(t), math.exp(t)
        if math.isinf(self.low):
            return self.high - math.exp(-t), math.exp(-t), -math.exp(-t)
        share, rest = 1 / (1 + math.exp(-t)), 1 / (1 + math.exp(t))
        slope = (self.high - self.low) * share * rest
        return self.low + (self.high - self.low) * share, slope, slope * (rest - share)

    def internal(self, value: float) -> float:
        if self.is_linear:
            return value
        if value <= self.low or value >= self.high:
            return math.inf if value >= self.high else -math.inf
        above = math.log(value - self.low) if math.isfinite(self.low) else 0.0
        return above - (math.log(self.high - value) if math.isfinite(self.high) else 0.0)

    def start(self, value: float) -> float:
        return min(max(self.internal(value), self.moderate[0]), self.moderate[1])

    def restart(self, t: float) -> float:
        """Where to start, given the estimate from similar data."""
        low, high = self.moderate if self.flattens else self.limits
        return min(max(t, low), high)


def coordinates(loss: Any, learn: Sequence[str], width: int) -> tuple[Coordinate, ...]:
    """The coordinates of the shapes in ``learn``, for outcomes of ``width`` values."""
    if list(learn) == ["chol"] and family_of(loss).has_vectors and family_of(loss).has_covariance:
        return tuple(
            Coordinate("chol", 0.0 if i == j else -math.inf, math.inf, entry=(i, j))
            for i in range(width)
            for j in range(i + 1)
        )
    return tuple(_coordinate(loss, name) for name in learn)


def _coordinate(loss: Any, name: str) -> Coordinate:
    shape = family_of(loss).shapes[name]
    low, high = shape.link
    plain = Coordinate(name, low, high)
    if plain.is_linear:
        return plain
    given = plain.internal(float(loss.shape[name]))
    # With one bound there is no natural unit, so the given value supplies it.
    middle = given if math.isfinite(given) and math.isinf(high - low) else 0.0
    limits, moderate = (middle - _REACH, middle + _REACH), (middle - 3, middle + 3)
    if shape.search:
        limits, moderate = _to_internal(plain, shape.search), (-3.0, 3.0)
    if shape.starts:
        moderate = _to_internal(plain, shape.starts)
    return dataclasses.replace(plain, limits=limits, moderate=moderate, flattens=shape.flattens)


def _to_internal(coordinate: Coordinate, values: tuple[float, float]) -> tuple[float, float]:
    return coordinate.internal(values[0]), coordinate.internal(values[1])


def shape_values(loss: Any, learned: Sequence[Coordinate], values: Sequence[float]) -> dict[str, Any]:
    """All the loss's shapes by name, with the learned ones set to ``values``."""
    shape = dict(loss.shape)
    if learned and learned[-1].entry is not None:
        factor: Array = np.zeros((learned[-1].entry[0] + 1,) * 2)
        factor[np.tril_indices(len(factor))] = values
        return shape | {"chol": factor}
    return shape | {coordinate.name: value for coordinate, value in zip(learned, values, strict=True)}
