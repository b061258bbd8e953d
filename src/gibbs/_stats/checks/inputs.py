"""Checks on the arguments that these functions share."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gibbs._arguments import convert

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Seed = int | np.random.Generator | np.random.SeedSequence | None


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Return ``values`` as float64, without a copy where they already are."""
    return np.asarray(convert(name, values), np.float64)


def first_index(where: NDArray[np.bool_]) -> int | tuple[int, ...]:
    """Return the index of the first True, as a user would write it."""
    index = tuple(int(i) for i in np.unravel_index(np.argmax(where), where.shape))
    return index[0] if len(index) == 1 else index


def least(values: Floats, count: int) -> Indices:
    """Return the indices of the ``count`` least values, least first, without sorting them all."""
    found = np.argpartition(values, min(count, len(values)) - 1)[:count]
    return found[np.lexsort((found, values[found]))]


def require_finite(values: Floats, name: str) -> None:
    """Raise a ValueError that shows the first NaN or infinity."""
    bad = ~np.isfinite(values)
    if bad.any():
        index = first_index(bad)
        raise ValueError(f"{name} is {values[index]} at index {index} ({bad.sum()} such values in all)")


def require_count(value: Any, name: str, least: int) -> int:
    """Return ``value`` if it is a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def encode_labels(labels: ArrayLike, name: str) -> tuple[NDArray[Any], Indices]:
    """Return the distinct labels of a vector, and each element's place among them."""
    array = np.asarray(labels)
    if array.dtype.kind == "O":
        missing = np.array([label is None or str(label) in ("nan", "<NA>", "NaT") for label in array], bool)
    else:
        missing = array != array
    if missing.any():
        raise ValueError(f"{name} is missing at index {first_index(missing)}")
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:  # labels of mixed types have no order
        return np.unique(np.array([repr(label) for label in array]), return_inverse=True)


def encode_groups(groups: ArrayLike, n: int) -> Indices:
    """Return a number from 0 upward for the group of each of ``n`` rows."""
    if np.shape(groups) != (n,):
        raise ValueError(f"groups must have one label for each of the {n} rows, not shape {np.shape(groups)}")
    return encode_labels(groups, "groups")[1]


def own_generator(rng: Seed) -> np.random.Generator:
    """Return a stream derived from ``rng``.

    People simulate data with seed 0 and then pass ``rng=0``. Using that stream itself would make our random
    numbers the very ones that produced the data.
    """
    return np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=4))
