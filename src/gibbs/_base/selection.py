"""A NumPy index into the leading axes that several arrays share, and into their labels."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gibbs._base.arrays import Array, Values, convert
from gibbs._base.deferred import is_deferred
from gibbs._base.frames import UNLABELLED, Data
from gibbs._base.labels import Axis, DeferredIndex, Labels


class Selection:
    def __init__(self, index: Data, shape: tuple[int, ...]) -> None:
        self._given, self._whole = index, shape
        self._index = tuple(map(_plain, index if isinstance(index, tuple) else (index,)))
        self.shape: tuple[int, ...] = np.broadcast_to(False, shape)[self._index].shape

    @cached_property
    def _sources(self) -> list[Array]:
        """For each axis, where along it each selected element lay."""
        grids = np.indices(self._whole, sparse=True)
        return [np.broadcast_to(grid, self._whole)[self._index] for grid in grids]

    def of(self, values: Data, n_own: int = 0) -> Values:
        """The selected part of an array that broadcasts to the shape, but for its last ``n_own`` axes."""
        own = np.shape(values)[max(np.ndim(values) - n_own, 0) :]
        values = np.broadcast_to(values, self._whole + own)
        # Dask has the whole of NumPy's rule for arrays of positions only in vindex.
        if is_deferred(values) and any(map(np.ndim, self._index)):
            if len(self._whole) == len(self.shape) == 1:
                return values[self._sources[0]]
            flat = values.vindex[tuple(source.ravel() for source in self._sources)]
            return flat.reshape(self.shape + own)
        return values[self._index + (slice(None),) * len(own)]

    def labels(self, labels: Labels, first: int) -> Labels:
        """From labels whose places for the shape start at ``first``. The result's end where those did."""
        if not labels:
            return labels
        if not isinstance(self._given, (*UNLABELLED, slice)) and np.asarray(self._index[0]).dtype == bool:
            labels.meet("the mask", self._given, start=first)
        return Labels(new for axis in labels for new in self._moved(axis, first))

    def _moved(self, axis: Axis, first: int) -> Iterator[Axis]:
        stop = first + len(self._whole)
        if axis.place is None or not first <= axis.place < stop:
            yield axis
            return
        source = self._sources[axis.place - first]
        along = [k for k in range(source.ndim) if source.strides[k] and np.diff(source, axis=k).any()]
        if len(along) == 1 and not isinstance(axis.labels, DeferredIndex):
            (k,), names = along, axis.labels
            kept = source[tuple(slice(None) if i == k else 0 for i in range(source.ndim))]
            if names is not None:
                names = [names[i] for i in kept] if isinstance(names, list) else names[kept]
            yield axis._replace(place=stop - source.ndim + k, labels=names)


def _plain(part: Data) -> Data:
    """A series or a tensor as an array."""
    return convert("the index", part) if hasattr(part, "shape") and not isinstance(part, UNLABELLED) else part
