"""What the summaries of every kind of outcome share: checked arguments, shapes and types."""

from __future__ import annotations

from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._base.arrays import broadcast_shape
from gibbs._base.batches import is_float32
from gibbs._core import Argument, as_array

if TYPE_CHECKING:
    from gibbs._base.arrays import Array
    from gibbs._distribution.likelihood import Likelihood


class Law:
    """A Distribution's summaries in float64, coordinate by coordinate, in any shape that broadcasts."""

    def __init__(self, distribution: Likelihood) -> None:
        self.distribution = distribution
        self.loss = distribution.loss
        self.event_ndim = distribution._event_ndim
        self.loop_shape = distribution._loop_shape
        self.single = is_float32(distribution._args[0])

    @cached_property
    def args(self) -> tuple[Array, ...]:
        """(f, scale, *shapes), checked, and padded so that NumPy broadcasts them as the driver does."""
        arrays = []
        for argument, value in zip(self.loss._signature.arguments[1:], self.distribution._args, strict=False):
            argument.check(value)
            array = np.asarray(value, dtype=np.float64)
            arrays.append(array[(..., *[None] * self.event_ndim)] if argument.per_sample else array)
        return tuple(arrays)

    def undefined(self) -> Array:
        """Which of the loop's samples have a NaN among their arguments."""
        return np.asarray(reduce(np.logical_or, map(np.isnan, self.args)))

    def mean(self) -> Array:
        raise NotImplementedError

    def spread(self) -> tuple[Array | float, Array]:
        """A unit, and the variance in that unit: a variance can overflow where its root does not."""
        raise NotImplementedError

    def var(self) -> Array:
        unit, variance = self.spread()
        return np.asarray(variance * unit * unit)

    def std(self) -> Array:
        unit, variance = self.spread()
        return np.asarray(np.sqrt(variance) * unit)

    def mode(self) -> Array:
        raise NotImplementedError

    def entropy(self) -> Array:
        raise NotImplementedError

    def fisher(self) -> Array:
        raise NotImplementedError

    def crps(self, y: Array) -> Array:
        raise NotImplementedError

    def summary(self, name: str, *outcomes: Any) -> Any:
        """The named summary as the user gets it."""
        shape = self.loop_shape
        if outcomes:
            y = np.asarray(as_array("y", outcomes[0]), dtype=np.float64)
            arguments = (Argument("y"), *self.loss._signature.arguments[1:])
            shape = broadcast_shape(arguments, (y, *self.distribution._args), self.event_ndim)
            outcomes = (y,)
        np.empty(shape)  # a grid too large for memory fails now, not after its integrals
        values = np.where(self.undefined(), np.nan, getattr(self, name)(*outcomes))
        return finish(values, shape, self.event_ndim if name in ("entropy", "crps") else 0, self.single)


def finish(values: Array, shape: tuple[int, ...], summed_axes: int, single: bool) -> Any:
    """A new array of the result's shape and type, or a scalar, summed over its last axes."""
    values = np.broadcast_to(values, shape)
    if summed_axes:
        values = values.sum(axis=tuple(range(-summed_axes, 0)))
    return np.array(values, dtype=np.float32 if single else np.float64, order="C")[()]
