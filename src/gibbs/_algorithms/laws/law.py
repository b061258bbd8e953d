"""The one interface to a distribution's numeric methods: a stated formula, or else the algorithm."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce, wraps
from typing import TypeVar

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._model.family import Batch

_Law = TypeVar("_Law", bound="Law")


def unless_stated(algorithm: Callable[[_Law], Array]) -> Callable[[_Law], Array]:
    """Prefer the family's formula of the same name."""

    @wraps(algorithm)
    def method(law: _Law) -> Array:
        formula = getattr(law.formulas, algorithm.__name__)
        return np.asarray(formula(*law.stated)) if formula else algorithm(law)

    return method


class Law:
    """`summary`, `cumulative` and `sample` answer as the user gets it.

    The single summaries are in float64, coordinate by coordinate, in any shape that broadcasts.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.family, self.formulas = batch, batch.family, batch.family.formulas

    @cached_property
    def args(self) -> tuple[Array, ...]:
        """(f, scale, *shapes), checked and aligned."""
        return tuple(np.asarray(values, dtype=np.float64) for values in self.batch.aligned())

    @property
    def stated(self) -> tuple[Array, ...]:
        return tuple(self.family.stated(self.args))

    def summary(self, name: str, *outcomes: object) -> Array:
        raise NotImplementedError

    def cumulative(self, name: str, operation: int, *points: object) -> Array:
        """A probability or a quantile."""
        why = "classes" if self.family.has_classes else "its outcomes are vectors, which"
        raise TypeError(f"{name} has no meaning for {self.family.name}: {why} have no order")

    def refuse_events(self, name: str) -> None:
        if self.batch.event_ndim:
            raise TypeError(
                f"{name} has no meaning with event_ndim={self.batch.event_ndim}: outcomes are then vectors, "
                "which have no order. Use .marginal(j), or event_ndim=0, for each coordinate"
            )

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        """All randomness is taken from the generator on the calling thread, so threads cannot change it."""
        raise NotImplementedError

    def undefined(self) -> Array:
        """Which of the loop's samples have a NaN among their arguments."""
        return np.asarray(reduce(np.logical_or, map(np.isnan, self.args)))

    def mean(self) -> Array:
        raise NotImplementedError

    def entropy(self) -> Array:
        raise NotImplementedError

    def integrated_spread(self) -> tuple[Values, Values]:
        raise NotImplementedError

    def spread(self) -> tuple[Values, Values]:
        """A unit, and the variance in that unit: a variance can overflow where its root does not."""
        if self.formulas.spread:
            return self.formulas.spread(*(self.args[1:] if self.family.is_residual else self.stated))
        return (1.0, self.formulas.var(*self.stated)) if self.formulas.var else self.integrated_spread()

    def var(self) -> Array:
        unit, variance = self.spread()
        return np.asarray(variance * unit * unit)

    @unless_stated
    def std(self) -> Array:
        unit, variance = self.spread()
        return np.asarray(np.sqrt(variance) * unit)


def finish(values: Array, shape: tuple[int, ...], summed_axes: int, in_float32: bool) -> Array:
    """A new array of the result's shape and type, or a scalar, summed over its last axes."""
    values = np.broadcast_to(values, shape)
    if summed_axes:
        values = values.sum(axis=tuple(range(-summed_axes, 0)))
    return np.array(values, dtype=np.float32 if in_float32 else np.float64, order="C")[()]
