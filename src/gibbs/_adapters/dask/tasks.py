"""Runs a function on matching chunks of several arrays, each call on one core."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import threadpoolctl

from gibbs._adapters.dask.arrays import Chunks, chunked, read


class _OneCore:
    """Dask gives each core a task, so threads within a task would only compete with its neighbours."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._blas_limit: Any = None

    @functools.cached_property
    def _pools(self) -> Any:
        import scipy.linalg  # noqa: F401 (only the libraries that are loaded can be found)

        return threadpoolctl.ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        # OpenMP's limit belongs to the thread. That of BLAS belongs to the process, so the last task lifts it.
        with self._lock:
            openmp_limit = self._pools.select(user_api="openmp").limit(limits=1)
            if not self._running:
                self._blas_limit = self._pools.select(user_api="blas").limit(limits=1)
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._blas_limit.restore_original_limits()
                openmp_limit.restore_original_limits()


one_core = _OneCore()


def per_chunk(function: Callable[..., Any], arrays: dict[str, Any], chunks: Chunks, label: str) -> da.Array:
    """``function(corner, **arrays)`` for each chunk of the leading axes; ``corner`` is its first index.

    The result has a block for each chunk, and that block is whatever the function returned.
    """
    axes = tuple(range(len(chunks)))
    counts = tuple(map(len, chunks))
    numbers = da.from_array(np.arange(math.prod(counts)).reshape(counts), chunks=1)
    constants = {name: a for name, a in arrays.items() if not isinstance(a, da.Array) and not np.ndim(a)}
    operands: list[Any] = []
    names = [name for name in arrays if name not in constants]
    for name in names:
        array = chunked(arrays[name], chunks)
        own_axes = tuple(f"{name}{axis}" for axis in range(len(chunks), array.ndim))
        operands += [array, tuple(map(str, axes[: array.ndim])) + own_axes]
    corners = [np.cumsum((0, *lengths[:-1])) for lengths in chunks]
    task = functools.partial(_run, functools.partial(function, **constants), names, corners)
    index = tuple(map(str, axes))
    return da.blockwise(
        task,
        index,
        numbers,
        index,
        *operands,
        name=f"{label}-{uuid.uuid4().hex}",
        align_arrays=False,
        adjust_chunks=dict(zip(index, chunks, strict=True)),
        meta=np.empty((0,) * len(index), dtype=object),
    )


def _run(
    function: Callable[..., Any], names: list[str], corners: list[Any], number: Any, *blocks: Any
) -> Any:
    position = np.unravel_index(np.asarray(number).item(), tuple(map(len, corners)))
    corner = tuple(int(starts[i]) for starts, i in zip(corners, position, strict=True))
    with one_core():
        return function(corner, **dict(zip(names, map(_unwrapped, blocks), strict=True)))


def _unwrapped(block: Any) -> Any:
    """Dask passes an axis that is not in the result as a list of chunks, and here there is just one."""
    while isinstance(block, list):
        (block,) = block
    return block


def as_matrix(name: str, values: Any) -> da.Array:
    """A matrix whose chunks are whole rows; a vector is a single column."""
    array = read(name, values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, p); got {array.shape}")
    return chunked(array if array.ndim == 2 else array[:, None], array.chunks[:1])


def map_rows(function: Callable[[Any], Any], matrix: da.Array, columns: int) -> da.Array:
    """``function`` of each chunk of `as_matrix`, which gives so many columns of float64."""
    task = functools.partial(_on_one_core, function)
    name = f"predict-{uuid.uuid4().hex}"
    return matrix.map_blocks(task, name=name, chunks=(matrix.chunks[0], columns), meta=np.empty((0, 0)))


def _on_one_core(function: Callable[[Any], Any], block: Any) -> Any:
    with one_core():
        return function(block)
