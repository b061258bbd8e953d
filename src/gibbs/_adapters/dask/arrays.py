"""Reads Dask collections, and lines up their chunks with those of other arrays."""

from __future__ import annotations

from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np

from gibbs._adapters.dask.frames import to_array
from gibbs._base.arrays import Array, convert

Chunks = tuple[tuple[int, ...], ...]


def read(name: str, values: da.Array) -> da.Array:
    """A Dask array of real numbers and of known shape, or else what any other argument becomes."""
    if not dask.is_dask_collection(values):
        return convert(name, values)
    if hasattr(values, "to_dask_array"):
        values = to_array(name, values)
    if not isinstance(values, da.Array):
        raise TypeError(f"{name} must be a Dask array, series or data frame; got {type(values).__name__}")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers; got {values.dtype}")
    if np.isnan(values.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    return values


def all_lazy(**arguments: object) -> tuple[da.Array, ...]:
    return tuple(da.asarray(read(name, values)) for name, values in arguments.items())


def common_chunks(arrays: Sequence[da.Array], shape: tuple[int, ...]) -> Chunks:
    """Chunks of the leading axes, of this ``shape``, that cut wherever one of the Dask arrays is cut."""
    chunks = []
    for axis, length in enumerate(shape):
        cut = [a for a in arrays if isinstance(a, da.Array) and a.ndim and a.shape[axis] == length]
        edges = np.unique(np.concatenate([[0, length], *(np.cumsum(a.chunks[axis]) for a in cut)]))
        chunks.append(tuple(np.diff(edges).tolist()) or (0,))
    return tuple(chunks)


def chunked(array: da.Array | Array, chunks: Chunks) -> da.Array:
    """The array with these chunks on its leading axes, unless it broadcasts there, and the rest whole."""
    own = tuple(
        chunks[axis] if axis < len(chunks) and length == sum(chunks[axis]) else (length,)
        for axis, length in enumerate(array.shape)
    )
    if isinstance(array, da.Array):
        return array.rechunk(own)
    return da.from_array(np.asarray(array), chunks=own, name=False)
