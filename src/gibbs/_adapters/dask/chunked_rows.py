"""The solver's rows, in Dask arrays: only sums and a small sample leave the workers."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gibbs._adapters.dask.arrays import Chunks, chunked, common_chunks, read
from gibbs._adapters.dask.tasks import Corner, per_chunk
from gibbs._base.arrays import Array
from gibbs._base.storage import State
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._stats.fitting.arguments import inputs
from gibbs._stats.fitting.objective.rows import Block, Nothing, Rows, spread_positions, sum_block
from gibbs._stats.predictions import as_rows

# How many chunks' sums one task adds.
_FAN_IN = 16
_Sum = TypeVar("_Sum")


def rows(loss: Loss, **given: object) -> Rows:
    """Rows from y and any of X, f, scale_X and weights, of which at least one is a Dask collection."""
    arrays = {name: read(name, value) for name, value in given.items() if value is not None}
    y = arrays["y"]
    is_noise = "X" not in arrays
    if is_noise and "f" in arrays and (family_of(loss).has_classes or np.ndim(arrays["f"]) >= np.ndim(y)):
        arrays = as_rows(family_of(loss), **{name: da.asarray(array) for name, array in arrays.items()})
        y = arrays["y"]
    if np.ndim(y) not in (1, 2):
        raise ValueError(f"y must have shape (n,) or (n, k); got {np.shape(y)}")
    if not len(y):
        raise ValueError("too few rows: y is empty")
    shared = {}
    for name, array in arrays.items():
        shape = np.shape(array)
        if name == "f" and (is_noise or not shape) and not family_of(loss).has_classes and shape != y.shape:
            if shape not in (y.shape[1:], (), (1, *y.shape[1:])):
                raise ValueError(f"f has shape {shape}, but y has shape {y.shape}")
            shared[name] = y.shape
        elif name == "weights" and not shape:
            shared[name] = y.shape[:1]
        elif len(shape) not in ((1,) if name == "weights" else (1, 2)):
            raise ValueError(f"{name} must have a row for each of y's; got shape {shape}")
        elif shape[0] != len(y):
            raise ValueError(f"{name} has {shape[0]} rows, but y has {len(y)}")
    chunks = common_chunks([array for name, array in arrays.items() if name not in shared], y.shape[:1])
    for name, shape in shared.items():
        whole = da.asarray(arrays[name]).rechunk(-1)
        arrays[name] = da.broadcast_to(whole, shape, chunks=(*chunks, *shape[1:]))
    return ChunkedRows(loss, {name: chunked(array, chunks) for name, array in arrays.items()}, chunks)


class ChunkedRows(Rows):
    def __init__(self, loss: Loss, arrays: dict[str, da.Array], chunks: Chunks) -> None:
        self._loss, self._arrays, self._chunks = loss, arrays, chunks
        self._samples: dict[int, Block] = {}
        self.n_rows = sum(chunks[0])

    def sum(self, function: Callable[[Block], _Sum]) -> _Sum:
        parts = self._tasks(functools.partial(sum_block, function), self._arrays)
        add = dask.delayed(_add)
        while len(parts) > 1:
            parts = [add(*parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)]
        return _computed(parts)[0]

    def sample(self, size: int) -> Block:
        if size not in self._samples:
            self._samples[size] = self._draw(size)
        return self._samples[size]

    def _draw(self, size: int) -> Block:
        """The very rows that would be drawn in memory, so that the search starts at the same point."""
        edges = np.cumsum((0, *self._counts))
        total = int(edges[-1])
        ranks = np.arange(total) if total <= size else spread_positions(total, size)
        cuts = np.searchsorted(ranks, edges)
        starts = np.cumsum((0, *self._chunks[0][:-1])).tolist()
        wanted = {start: ranks[cuts[i] : cuts[i + 1]] - edges[i] for i, start in enumerate(starts)}
        tasks = self._tasks(functools.partial(_take, wanted), self._arrays)
        needed = [task for task, start in zip(tasks, starts, strict=True) if len(wanted[start])]
        blocks = _computed(needed or tasks[:1])
        joined = {name: np.concatenate([b[name] for b in blocks]) for name in blocks[0].arrays()}
        return Block.of(joined, index=np.concatenate([block.numbers() for block in blocks]))

    @functools.cached_property
    def _counts(self) -> tuple[int, ...]:
        """How many rows of each chunk have a weight."""
        if "weights" not in self._arrays and getattr(self._loss, "ignore_index", None) is None:
            return self._chunks[0]
        return _computed(
            self._tasks(_count, {n: a for n, a in self._arrays.items() if n in ("y", "weights")})
        )

    def _tasks(self, function: Callable[[Block], object], arrays: dict[str, da.Array]) -> list[Delayed]:
        on_chunk = functools.partial(_on_chunk, self._loss, function, dict(np.geterr()))
        return list(per_chunk(on_chunk, arrays, self._chunks, "gibbs-rows").to_delayed())


@dataclasses.dataclass
class _Failure:
    """An error as a value. The solver tries steps that may fail, which Dask would log as faults."""

    error: Exception


def _on_chunk(
    loss: Loss, function: Callable[[Block], object], errstate: State, corner: Corner, **chunk: Array
) -> object:
    try:
        arrays = inputs.as_arrays(**chunk)
        block = inputs.gather(loss, arrays.pop("y"), arrays.pop("weights", None), **arrays).block
        with np.errstate(**errstate):
            return function(dataclasses.replace(block, start=corner[0]))
    except (ArithmeticError, ValueError) as error:
        # A traceback would keep the chunk in memory.
        return _Failure(error.with_traceback(None))


def _add(*parts: object) -> object:
    failures = [part for part in parts if isinstance(part, _Failure)]
    sums = [part for part in parts if not isinstance(part, Nothing)]
    return failures[0] if failures else functools.reduce(operator.add, sums or parts)


def _computed(tasks: list[Delayed]) -> tuple[Any, ...]:
    results = dask.compute(*tasks)
    for result in results:
        if isinstance(result, _Failure):
            raise result.error
    return results


def _count(block: Block) -> int:
    return len(block) if block.weights is None else int(np.count_nonzero(block.weights))


def _take(wanted: dict[int, Array], block: Block) -> Block:
    ranks = wanted[block.start]
    return block.take(ranks if block.weights is None else np.flatnonzero(block.weights)[ranks])
