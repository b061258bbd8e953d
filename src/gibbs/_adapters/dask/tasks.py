"""Runs a function on matching chunks of several arrays, each call on one core."""

from __future__ import annotations

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.array as da
import numpy as np
import threadpoolctl
from dask.layers import ArraySliceDep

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
        # OpenMP's limit belongs to the thread. That of BLAS is the process's, so the last task lifts it.
        with self._lock:
            openmp, blas = (self._pools.select(user_api=name) for name in ("openmp", "blas"))
            if not self._running and any(pool["num_threads"] != 1 for pool in blas.info()):
                self._blas_limit = _on_new_thread(lambda: blas.limit(limits=1))
            self._running += 1
        try:
            with openmp.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running and self._blas_limit is not None:
                    _on_new_thread(self._blas_limit.restore_original_limits)
                    self._blas_limit = None


def _on_new_thread(call: Callable[[], Any]) -> Any:
    """While the thread that set OpenBLAS's limit lives, threadpoolctl lets no other thread change it."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call).result()


one_core = _OneCore()


def per_chunk(function: Callable[..., Any], arrays: dict[str, Any], chunks: Chunks, label: str) -> da.Array:
    """``function(corner, **arrays)`` for each chunk of the leading axes; ``corner`` is its first index.

    The result has a block for each chunk, and that block is whatever the function returned.
    """
    index = tuple(map(str, range(len(chunks))))
    constants = {name: a for name, a in arrays.items() if not isinstance(a, da.Array) and not np.ndim(a)}
    names = [name for name in arrays if name not in constants]
    # Unlike an array of positions, this adds no task that would draw a chunk to another worker.
    operands: list[Any] = [ArraySliceDep(chunks), index]
    for name in names:
        array = chunked(arrays[name], chunks)
        operands += [array, (*index[: array.ndim], *(f"{name}{i}" for i in range(len(index), array.ndim)))]
    return da.blockwise(
        functools.partial(_run, functools.partial(function, **constants), names),
        index,
        *operands,
        name=f"{label}-{uuid.uuid4().hex}",
        align_arrays=False,
        adjust_chunks=dict(zip(index, chunks, strict=True)),
        meta=np.empty((0,) * len(index), dtype=object),
    )


def _run(function: Callable[..., Any], names: list[str], place: tuple[slice, ...], *blocks: Any) -> Any:
    corner = tuple(int(piece.start) for piece in place)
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
