"""Turn ``by`` into groups of rows: labels as they are, a continuous covariate into bins of equal count."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, convert
from gibbs._base.frames import Data, by_name
from gibbs._base.labels import Labels
from gibbs._stats.inputs import Floats, Indices, encode_labels, first_index
from gibbs._stats.report import number

By: TypeAlias = ArrayLike | dict[str, ArrayLike] | None
_MOST_BINS = 10
_ROWS_PER_BIN = 25


class Covariate(NamedTuple):
    """A grouping of some of the flattened outcomes."""

    name: str
    members: slice | Indices  # which outcomes
    codes: Indices  # the group of each member; every group has at least one
    labels: list[str]
    values: Floats | None  # each member's value, where the groups have an order


def check_by(labels: Labels, by: By) -> Labels:
    """Hold the covariates to the labels of the outcomes, whose rows are at place 0."""
    for name, column in (by_name(by) or {"": by}).items():
        labels = labels.meet("by" if name == "" else f"by[{name!r}]", column)
    return labels


def read_by(by: Data, shape: tuple[int, ...]) -> dict[str, Array]:
    """Return each covariate in ``by`` under its name, with one value per outcome of this shape, flattened."""
    if (named := by_name(by)) is not None:
        columns = {str(name): column for name, column in named.items()}
    elif np.ndim(by) == 2 and np.shape(by) != shape[:2]:
        columns = {f"column {index}": column for index, column in enumerate(np.asarray(by).T)}
        if np.shape(by)[0] != shape[0]:
            raise ValueError(
                f"by must have a row for each of the {shape[0]} outcomes, not shape {np.shape(by)}"
            )
    else:
        columns = {str(getattr(by, "name", None) or "covariate"): by}
    return {name: _per_outcome(column, shape, name) for name, column in columns.items()}


def _per_outcome(column: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    label = "by" if name == "covariate" else f"by ({name})"
    if isinstance(column, np.ma.MaskedArray) or np.iscomplexobj(column):
        raise TypeError(f"{label} must hold labels or real numbers, not masked or complex values")
    values = np.asarray(convert(label, column) if hasattr(column, "detach") else column)
    if (
        getattr(getattr(column, "dtype", None), "tz", None) is not None
    ):  # pandas gives objects for these times
        values = np.asarray(column, "datetime64[ns]")
    elif values.dtype.kind == "O" and all(isinstance(value, float | Decimal) for value in values.flat):
        values = values.astype(float)
    if values.ndim == 0 or values.shape != shape[: values.ndim]:
        raise ValueError(
            f"{label} must have a value for each of the {shape[0]} rows, not shape {values.shape}"
        )
    if values.dtype.kind in "fmM" and not np.isfinite(values).all():
        index = first_index(~np.isfinite(values))
        raise ValueError(f"{label} is {values[index]} at index {index}")
    if str(getattr(column, "dtype", "")) == "category":
        values = values.astype(object)
    return np.broadcast_to(values.reshape(values.shape + (1,) * (len(shape) - values.ndim)), shape).ravel()


def group_rows(name: str, values: Array, members: slice | Indices) -> Covariate | None:
    """Group the members by their values. Return None if that leaves nothing to compare."""
    values = values[members]
    distinct, codes = encode_labels(values, f"by ({name})")
    kind = values.dtype.kind
    # Whole numbers are labels (a site, a subject) unless most are rare, as in the tail of a count.
    is_continuous = len(distinct) > _MOST_BINS and (
        kind in "fmM" or (kind in "iu" and np.median(np.bincount(codes)) < 5)
    )
    if is_continuous:
        codes, labels = _bins(distinct, codes)
    else:
        labels = [_label(value) for value in distinct]
    if not 1 < len(labels) < len(values) - 1:
        return None
    return Covariate(name, members, codes, labels, values.astype(float) if kind in "fiumM" else None)


def equal_count_bins(codes: Indices, bins: int) -> Indices:
    """Return a bin for each distinct value, from the rows' codes. Ties stay together; no bin is empty."""
    counts = np.bincount(codes)
    middle_rank = np.cumsum(counts) - counts / 2
    return np.unique((middle_rank * bins / len(codes)).astype(np.intp), return_inverse=True)[1]


def bin_count(n: int) -> int:
    """Return how many bins ``n`` rows can fill."""
    return min(max(n // _ROWS_PER_BIN, 2), _MOST_BINS)


def _bins(distinct: Array, codes: Indices) -> tuple[Indices, list[str]]:
    bin_of_value = equal_count_bins(codes, bin_count(len(codes)))
    ends = np.cumsum(np.bincount(bin_of_value))
    starts = [0, *ends[:-1]]
    labels = [
        f"{_label(distinct[a])} to {_label(distinct[b - 1])}" for a, b in zip(starts, ends, strict=True)
    ]
    return bin_of_value[codes], labels


def _label(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return number(float(value)) if isinstance(value, np.floating) else str(value)
