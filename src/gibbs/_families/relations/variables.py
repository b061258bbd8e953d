"""SciPy's random variables, such as ``stats.Normal()`` or a ``stats.Mixture``, as frozen distributions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

if TYPE_CHECKING:
    from collections.abc import Callable

    from gibbs._base.arrays import Array

_VALUES_AT_ONCE = 1 << 18


def is_random_variable(q: object) -> bool:
    """SciPy exports no base class for them."""
    return not isinstance(q, type) and all(hasattr(q, name) for name in ("logpdf", "iccdf", "support"))


def as_frozen(variable: Any) -> Any:
    """A variable does not list its parameters, so the one shape of its family is a place in its batch."""
    if isinstance(variable, stats.Normal):
        return stats.norm(variable.mean(), variable.standard_deviation())
    low, high = np.broadcast_arrays(*variable.support(), variable.median())[:2]
    medians = [
        np.broadcast_to(part.median(), low.shape) for part in getattr(variable, "components", [variable])
    ]

    def at_place(values: Array, place: Any) -> Array:
        index = np.asarray(place, float)
        return np.where(
            np.isnan(index), np.nan, np.take(values, np.nan_to_num(index).astype(int), mode="clip")
        )

    class Family:
        def _argcheck(self, place: Array) -> Array:
            return place >= 0

        def _get_support(self, place: Array) -> tuple[Array, Array]:
            return at_place(low, place), at_place(high, place)

    class Continuous(Family, stats.rv_continuous):
        def _logpdf(self, x: Array, place: Array) -> Array:
            return _each_at_its_place(variable.logpdf, x, place, low.shape)

        def centres(self, place: Array) -> list[Array]:
            """Where the mass is, which no ``loc`` tells."""
            return [at_place(median, place) for median in medians]

    class Discrete(Family, stats.rv_discrete):
        def _logpmf(self, x: Array, place: Array) -> Array:
            return _each_at_its_place(variable.logpmf, x, place, low.shape)

    is_discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(variable).__mro__)
    family = (Discrete if is_discrete else Continuous)(name=type(variable).__name__, shapes="place")
    # SciPy has turned invalid parameters into NaN.
    return family(np.where(np.isnan(low), np.nan, np.arange(low.size).reshape(low.shape)))


def _each_at_its_place(
    method: Callable[[Array], Array], x: Array, place: Array, batch: tuple[int, ...]
) -> Array:
    """A variable evaluates its whole batch at every point, of which one value is wanted."""
    x, place = np.broadcast_arrays(x, place)
    points, places, values = x.ravel(), place.ravel().astype(int), np.empty(x.size)
    step = max(1, _VALUES_AT_ONCE // math.prod(batch))
    for start in range(0, x.size, step):
        part = slice(start, start + step)
        table = np.reshape(method(points[part].reshape(-1, *[1] * len(batch))), (len(points[part]), -1))
        values[part] = table[np.arange(len(table)), places[part]]
    return values.reshape(x.shape)
