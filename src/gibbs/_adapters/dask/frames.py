"""Dask's frames and series as arrays, with the rows of each in one order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from gibbs._base.arrays import Array, convert
from gibbs._base.frames import refuse_categories
from gibbs._base.labels import DeferredIndex

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from pandas import Index


def to_array(name: str, frame: DataFrame) -> da.Array:
    refuse_categories(name, frame._meta)
    empty = np.asarray(convert(name, frame._meta))
    return _map(functools.partial(_numbers, name, empty.dtype), frame, empty).compute_chunk_sizes()


def _numbers(name: str, dtype: np.dtype, part: DataFrame) -> Array:
    # The empty frame cannot show that a column of integers or booleans has a missing value.
    array = np.asarray(convert(name, part))
    return array.astype(np.result_type(dtype, array), copy=False)


def _shuffles(frame: DataFrame) -> set[str]:
    """The keys of the steps that leave the rows of a partition in an order that changes from run to run."""
    steps = frame.expr.lower_completely().walk()
    return {step._name for step in steps if "Shuffle" in type(step).__name__ or "P2P" in type(step).__name__}


def _map(function: Callable[[DataFrame], Array], frame: DataFrame, empty: Array) -> da.Array:
    """Optimising would give each selection of columns its own shuffle, and so its own order of rows."""
    frame = frame if _shuffles(frame) else frame.optimize()
    keys, own = frame.__dask_keys__(), empty.shape[1:]
    name = f"frame-{tokenize(function, keys)}"
    tasks = {(name, i, *[0] * len(own)): (function, key) for i, key in enumerate(keys)}
    return da.Array(
        {**frame.__dask_graph__(), **tasks}, name, ((np.nan,) * len(keys), *zip(own)), empty.dtype
    )


class LazyIndex(DeferredIndex):
    def __init__(self, frame: DataFrame) -> None:
        self.shuffles = _shuffles(frame)
        self.sums = _map(_hash_sums, frame.index, np.empty((0, 3), np.uint64))

    def mismatch(self, other: DeferredIndex | Index) -> str | None:
        if self.shuffles != (other.shuffles if isinstance(other, LazyIndex) else set()):
            return "were not shuffled together, as the columns of one Dask frame are"
        both = dask.compute(self.sums, other.sums if isinstance(other, LazyIndex) else _hash_sums(other))
        (n, first), (m, second) = map(_digest, both)
        return (
            "have different index labels, or the same in different orders"
            if n == m and first != second
            else None
        )


def _hash_sums(index: Index) -> Array:
    """The length, the sum of the labels' hashes, and their sum weighted by position, all modulo 2⁶⁴."""
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(index).to_numpy()
    return np.array([[len(index), hashes.sum(), hashes @ np.arange(len(index), dtype=np.uint64)]], np.uint64)


def _digest(sums: Array) -> tuple[int, int]:
    """The number of rows, and a hash of their labels in order that does not depend on the partitions."""
    lengths, plain, weighted = sums.T
    return int(lengths.sum()), int((weighted + (lengths.cumsum() - lengths + 1) * plain).sum())
