"""Data frames and series of any library, through narwhals, which loads when the first one is met."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import narwhals as nw

# Whatever a caller holds rows in. Such types have no common interface.
Data: TypeAlias = Any
UNLABELLED = (np.ndarray, float, int, type(None), list, tuple, np.generic)
_MARKS = ("iloc", "__arrow_c_stream__", "__arrow_c_array__")


def as_frame(data: Data) -> nw.DataFrame | nw.Series | None:
    """A view of a frame or a series in memory, and None for anything else."""
    if isinstance(data, UNLABELLED) or not any(hasattr(type(data), mark) for mark in _MARKS):
        return None
    import narwhals as nw

    # narwhals takes only Arrow's chunked containers.
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.Array | arrow.RecordBatch):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    if hasattr(data, "iloc") and data.ndim == 2 and not data.columns.is_unique:
        data = data.set_axis(range(data.shape[1]), axis=1)
    frame = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def series_of(frame: nw.DataFrame | nw.Series) -> list[nw.Series]:
    return list(frame.iter_columns()) if hasattr(frame, "iter_columns") else [frame]


def types_of(frame: nw.DataFrame | nw.Series) -> dict[str, nw.dtypes.DType]:
    return frame.schema if hasattr(frame, "schema") else {frame.name: frame.dtype}


def is_table(data: Data) -> bool:
    return any(hasattr(type(data), mark) for mark in ("columns", "dims")) and getattr(data, "ndim", 2) == 2


def column_names(data: Data) -> list[str] | None:
    """Those of a table, or the name of a series."""
    if isinstance(data, UNLABELLED):
        return None
    if hasattr(type(data), "dims"):
        names = getattr(data, "indexes", {}).get(data.dims[1]) if data.ndim == 2 else None
    elif hasattr(type(data), "iloc") and data.ndim == 2:
        names = data.columns
    elif is_table(data):
        names = getattr(as_frame(data), "columns", None)
    else:
        is_series = any(hasattr(type(data), mark) for mark in (*_MARKS, "divisions"))
        name = getattr(data, "name", None) if is_series else None
        names = None if name is None or name == "" else [name]
    return None if names is None else list(map(str, names))


def describe_column(name: str, column: object) -> str:
    return name if column is None or column == "" else f"column {column!r} of {name}"


def refuse_categories(name: str, data: Data) -> None:
    """Categories that are numbers would be read as amounts."""
    if (frame := as_frame(data)) is not None:
        import narwhals as nw

        for column, dtype in types_of(frame).items():
            if isinstance(dtype, nw.Categorical | nw.Enum):
                raise TypeError(f"{describe_column(name, column)} is categorical; encode it with dummies")


def take(data: Data, rows: np.ndarray | slice, columns: list[int] | int | None = None) -> Data:
    """Some rows, and perhaps only some columns, by position and in the type of ``data``."""
    index = rows if columns is None else (rows, columns)
    if hasattr(data, "iloc"):
        return data.iloc[index]
    if (frame := as_frame(data)) is not None:
        return frame[index].to_native()  # type: ignore[index]
    if isinstance(data, list | tuple) and isinstance(rows, np.ndarray):
        return [data[row] for row in rows]
    return (data.tocsr() if hasattr(data, "tocsr") else data)[index]


def by_name(data: Data) -> dict[str, Data] | None:
    """The columns of a frame or the items of a mapping, and None for anything else."""
    if hasattr(data, "items") and getattr(data, "ndim", 2) == 2:
        return dict(data.items())
    if is_table(data) and (frame := as_frame(data)) is not None:
        return {column.name: column.to_native() for column in series_of(frame)}
    return None
