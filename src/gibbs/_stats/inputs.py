"""Checks on arguments, which the statistical functions share."""

from __future__ import annotations

import numbers

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gibbs._base.arrays import Array, Seed, convert, read_rng
from gibbs._base.deferred import refuse_deferred
from gibbs._base.errors import BadValueError
from gibbs._model.censored import Censored, Observed, Outcome, ends
from gibbs._model.loss import BaseLoss, family_of

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Return ``values`` as float64, without a copy where they already are."""
    return np.asarray(convert(name, values), np.float64)


def as_outcomes(y: Outcome) -> Observed:
    """An array, or a Censored, in memory."""
    if not isinstance(y, Censored):
        return np.asarray(convert("y", y))
    refuse_deferred("y", y.low)
    return y


def require_known(y: Observed) -> None:
    """Every outcome must be finite, though an end of its range need not."""
    low, high = ends(y)
    known = np.where(low < high, 0.0, np.minimum(low, high)) if isinstance(y, Censored) else y
    require_finite(np.atleast_1d(known), "y")


def first_index(where: NDArray[np.bool_]) -> int | tuple[int, ...]:
    """Return the index of the first True, as a user would write it."""
    index = tuple(int(i) for i in np.unravel_index(np.argmax(where), where.shape))
    return index[0] if len(index) == 1 else index


def least(values: Floats, count: int) -> Indices:
    """Return the indices of the ``count`` least values, least first, without sorting them all."""
    found = np.argpartition(values, min(count, len(values)) - 1)[:count]
    return found[np.lexsort((found, values[found]))]


def require_finite(values: Array, name: str) -> None:
    """Raise a ValueError that shows the first NaN or infinity."""
    bad = ~np.isfinite(values)
    if bad.any():
        index = first_index(bad)
        message = f"{name} is {values[index]} at index {index} ({bad.sum()} such values in all)"
        raise BadValueError(message, name, index if isinstance(index, tuple) else (index,))


def require_count(value: object, name: str, least: int) -> int:
    """Return ``value`` if it is a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def encode_labels(labels: ArrayLike, name: str) -> tuple[Array, Indices]:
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


def check_clusters(codes: Indices, weights: Array | None = None) -> None:
    """Refuse groups whose totals cannot show the noise of the whole.

    The totals are measured about the estimate, which follows a dominant group, so its own noise goes unseen.
    """
    sizes = np.bincount(codes, weights)
    if np.count_nonzero(sizes) < 2:
        raise ValueError("groups has a single group: a clustered standard error needs at least 2")
    if 3 * sizes.max() > 2 * sizes.sum():
        raise ValueError(
            f"groups puts {sizes.max() / sizes.sum():.1%} of the rows in one group. Beyond two thirds, the "
            "others cannot measure its noise, and clustered standard errors are far too small: split it "
            "into independent parts, or use fewer of its rows"
        )


def own_generator(rng: Seed) -> np.random.Generator:
    """Return a stream derived from ``rng``.

    People simulate data with seed 0 and then pass ``rng=0``. Using that stream itself would make our random
    numbers the very ones that produced the data.
    """
    return np.random.default_rng(read_rng(rng).integers(2**63, size=4))


def gives_masses(loss: BaseLoss) -> bool:
    """Whether the loss induces probability masses, rather than densities."""
    return family_of(loss).support.is_discrete
