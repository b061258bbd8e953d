"""Features as a matrix of numbers, in which a category is its place among its column's levels."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from gibbs._base.arrays import Array
from gibbs._base.frames import as_frame

# By the column's position. Levels are plain values, so that 1 is 1.0 and a pickle needs no other library.
Levels: TypeAlias = dict[int, list[str | float]]
Chosen: TypeAlias = Sequence[int | str] | None


def learn_features(model: BaseEstimator, X: ArrayLike, chosen: Chosen) -> tuple[Array, Levels]:
    frame = as_frame(X)
    types = frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
    places = {i for i, dtype in enumerate(types) if isinstance(dtype, nw.Categorical | nw.Enum | nw.String)}
    if not places and chosen is None:
        return validate_data(model, X, dtype=np.float64, ensure_all_finite="allow-nan"), {}
    columns = _columns(model, X, reset=True)
    names = list(getattr(model, "feature_names_in_", []))
    if isinstance(chosen, str) or not isinstance(chosen, Iterable | None):
        raise TypeError(f"categorical_features must be a list of names or positions; got {chosen!r}")
    for column in () if chosen is None else chosen:
        is_place = isinstance(column, numbers.Integral) and not isinstance(column, bool)
        if column not in (range(len(columns)) if is_place else names):
            raise ValueError(f"categorical_features has {column!r}, which is not a column of X")
        places.add(int(column) if is_place else names.index(column))
    found = {i: {key for key in _keys(columns[i]) if key is not None} for i in sorted(places)}
    levels = {i: sorted(keys, key=repr) for i, keys in found.items()}
    return _matrix(columns, levels), levels


def read_features(model: BaseEstimator, X: ArrayLike, levels: Levels) -> Array:
    """A new level counts as missing."""
    if not levels:
        return validate_data(model, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
    return _matrix(_columns(model, X, reset=False), levels)


def _columns(model: BaseEstimator, X: ArrayLike, reset: bool) -> list[nw.Series | Array]:
    frame = as_frame(X)
    columns: list[nw.Series | Array] = list(
        frame.iter_columns()
        if isinstance(frame, nw.DataFrame)
        else check_array(X, dtype=object, ensure_all_finite=False).T
    )
    validate_data(model, X, reset=reset, skip_check_array=True)
    return columns


def _keys(column: nw.Series | Array) -> list[str | float | None]:
    if isinstance(column, nw.Series):
        nulls = column.is_null().to_list()
        values = [None if is_null else value for value, is_null in zip(column.to_list(), nulls, strict=True)]
    else:
        values = column.tolist()
    keys = {value: _key(value) for value in set(values)}
    return [keys[value] for value in values]


def _key(value: object) -> str | float | None:
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real):
        return None if value != value else int(float(value)) if float(value).is_integer() else float(value)
    return None if value is None else str(value)


def _matrix(columns: list[nw.Series | Array], levels: Levels) -> Array:
    matrix = np.empty((len(columns[0]), len(columns)))
    for i, column in enumerate(columns):
        if i in levels:
            codes: dict[object, float] = {level: code for code, level in enumerate(levels[i])}
            matrix[:, i] = [codes.get(key, np.nan) for key in _keys(column)]
        elif not isinstance(column, nw.Series):
            matrix[:, i] = column
        elif column.dtype.is_numeric() or isinstance(column.dtype, nw.Boolean | nw.Object):
            matrix[:, i] = column.cast(nw.Float64).to_numpy()
        else:
            raise TypeError(f"column {column.name!r} of X must hold numbers; got {column.dtype}")
    return check_array(matrix, ensure_all_finite="allow-nan", input_name="X")
