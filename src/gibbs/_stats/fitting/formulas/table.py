"""The columns of any library's frame as pandas series of plain types, which is what formulaic reads best."""

from __future__ import annotations

from collections.abc import Mapping

import narwhals as nw
import numpy as np
import pandas as pd

from gibbs._base.arrays import Array
from gibbs._base.deferred import refuse_deferred
from gibbs._base.frames import Data, as_frame, by_name, column_names
from gibbs._base.labels import Labels

from .coding import listed

_WIDEST = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


class Table:
    """``rows`` are the positions of those in use. A column is converted when it is first read."""

    def __init__(self, name: str, data: Data) -> None:
        refuse_deferred(name, data)
        if (columns := by_name(data)) is None:
            raise TypeError(
                f"a formula reads {name} by its columns' names, so it must be a data frame in memory or a "
                f"dict of columns; got {type(data).__name__}"
            )
        self.name, self._given = name, {str(key): column for key, column in columns.items()}
        self._read: dict[str, pd.Series] = {}
        self._index = data.index if hasattr(data, "iloc") else None
        if isinstance(data, Mapping):
            self.names = list(self._given)
            self.labels = Labels().check(**{f"{name}[{key!r}]": data[key] for key in data})
            self.n_rows = len(self._whole(self.names[0])) if data else 0
        else:
            self.names, self.n_rows = column_names(data) or [], len(data)
            self.labels = Labels().check(**{name: data})
        self.rows = np.arange(self.n_rows)

    def _whole(self, name: str) -> pd.Series:
        if name not in self._read:
            if self.names.count(name) != 1:
                raise ValueError(
                    f"{self.name} needs one column named {name!r}; its columns are {listed(self.names)}"
                )
            self._read[name] = _series(self._given[name])
        return self._read[name]

    def missing(self, name: str) -> Array:
        """For every row, in use or not."""
        found = self._whole(name).isna().to_numpy()
        if len(found) != self.n_rows:
            raise ValueError(
                f"{self.name}[{name!r}] has {len(found)} rows, but {self.names[0]!r} has {self.n_rows}"
            )
        return found

    def refuse_missing(self, names: list[str], advice: str = "") -> None:
        for name in names:
            if len(found := np.flatnonzero(self.missing(name)[self.rows])):
                others = f", and in {len(found) - 1} more" * (len(found) > 1)
                raise ValueError(
                    f"column {name!r} of {self.name} is missing in {self.describe(found[0])}{others}{advice}"
                )

    def describe(self, row: int | np.intp) -> str:
        """One of the rows in use, as the caller knows it."""
        row = int(self.rows[row])
        label = row if self._index is None else self._index[row : row + 1].tolist()[0]
        return f"row {row}" + f" (index {label!r})" * (repr(label) != repr(row))

    def __getitem__(self, name: str) -> pd.Series:
        """The rows in use, of which none is missing. It is a copy, so that no expression changes the data."""
        series = self._whole(name).iloc[self.rows].reset_index(drop=True)
        if isinstance(series.dtype, pd.CategoricalDtype):
            return series
        if series.dtype.kind == "O" and (found := pd.api.types.infer_dtype(series)) != "string":
            series = series.astype(object).infer_objects()
            if found in ("date", "decimal"):
                series = pd.to_datetime(series) if found == "date" else series.astype(float)
        is_widest = series.dtype.kind not in _WIDEST or series.dtype == np.uint64
        return series if is_widest else series.astype(_WIDEST[series.dtype.kind])


def _series(column: Data) -> pd.Series:
    view = as_frame(column)
    if not isinstance(view, nw.Series) or isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return pd.Series(column)
    if isinstance(view.dtype, nw.Enum):
        return pd.Series(pd.Categorical(view.to_numpy(), view.dtype.categories, ordered=True))
    if view.dtype == nw.Categorical and not view.implementation.is_polars():  # whose have no order
        return view.to_arrow().to_pandas()
    if hasattr(column, "iloc"):
        return column
    series = pd.Series(view.to_numpy())
    return series.astype("Int64") if view.dtype.is_integer() and series.hasnans else series
