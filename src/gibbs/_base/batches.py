"""Ways to arrange the samples of a batch: in pieces, by their distinct values, or side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gibbs._base.arrays import Array, Values

_PIECE = 1 << 15


def in_pieces(function: Callable[..., Values], *arrays: Array) -> Array:
    """An elementwise function, a piece at a time: temporaries stay in cache, and Ctrl-C is heard."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    views = [np.broadcast_to(array, shape) if array.size != 1 else array.reshape(()) for array in arrays]
    result = np.empty(math.prod(shape))
    for start in range(0, len(result), _PIECE):
        part = slice(start, start + _PIECE)
        result[part] = function(*(view.flat[part] if view.ndim else view for view in views))
    return result.reshape(shape)


def distinct(arrays: Sequence[Array | float]) -> tuple[Array, Array]:
    """The distinct combinations of the arrays' values, one per column, and which one each sample has."""
    columns = np.broadcast_arrays(*arrays)
    table = np.stack([column.ravel() for column in columns]).astype(np.float64, copy=False)
    order = np.lexsort(table)
    table = table[:, order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (table[:, 1:] != table[:, :-1]).any(axis=0)
    index = np.empty(len(order), np.intp)
    index[order] = np.cumsum(is_new) - 1
    return table[:, is_new], index.reshape(columns[0].shape)


def places_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """The places of each value of ``keys``, from the least value on. Keys of 16 bits sort in linear time."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


def same_ndim(*arrays: Values) -> tuple[Values, ...]:
    """The arrays with leading axes added, which tells the driver that a grid is meant."""
    ndim = max(map(np.ndim, arrays))
    return tuple(np.array(a, ndmin=ndim, copy=None) if np.ndim(a) else float(a) for a in arrays)


def padded(columns: Sequence[Array]) -> Array:
    """Columns of different lengths, side by side and filled with NaN."""
    table = np.full((max(map(len, columns), default=0), len(columns)), np.nan)
    for k, column in enumerate(columns):
        table[: len(column), k] = column
    return table


def without_repeats(values: Values) -> Values:
    """A broadcast view, cut to length 1 along the axes that only repeat it."""
    if not isinstance(values, np.ndarray) or 0 not in values.strides:
        return values
    return values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]


def is_float32(values: object) -> bool:
    """In either byte order."""
    return isinstance(values, np.ndarray | np.generic) and values.dtype.char == "f"
