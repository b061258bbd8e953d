"""Runs a function on matching chunks of several arrays, each call on one core."""

from __future__ import annotations

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask.array as da
import numpy as np
import threadpoolctl
from dask.layers import ArraySliceDep

from gibbs._adapters.dask.arrays import Chunks, chunked, read
from gibbs._base.arrays import Array

# The first index of a chunk.
Corner = tuple[int, ...]
_Result = TypeVar("_Result")


class _OneCore:
    """Dask gives each core a task, so threads within a task would only compete with its neighbours."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._restore_blas: Callable[[], None] | None = None

    @functools.cached_property
    def _pools(self) -> threadpoolctl.ThreadpoolController:
        import scipy.linalg  # noqa: F401 (only the libraries that are loaded can be found)

        return threadpoolctl.ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        # OpenMP's limit belongs to the thread. That of BLAS is the process's, so the last task lifts it.
        with self._lock:
            openmp, blas = (self._pools.select(user_api=name) for name in ("openmp", "blas"))
            if not self._running and any(pool["num_threads"] != 1 for pool in blas.info()):
                self._restore_blas = _on_new_thread(lambda: blas.limit(limits=1).restore_original_limits)
            self._running += 1
        try:
            with openmp.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running and self._restore_blas is not None:
                    _on_new_thread(self._restore_blas)
                    self._restore_blas = None


def _on_new_thread(call: Callable[[], _Result]) -> _Result:
    """While the thread that set OpenBLAS's limit lives, threadpoolctl lets no other thread change it."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call).result()


one_core = _OneCore()


def per_chunk(
    function: Callable[..., object], arrays: dict[str, da.Array], chunks: Chunks, label: str
) -> da.Array:
    """``function(corner, **arrays)`` for each chunk of the leading axes.

    The result has a block for each chunk, and that block is whatever the function returned.
    """
    index = tuple(map(str, range(len(chunks))))
    constants = {name: a for name, a in arrays.items() if not isinstance(a, da.Array) and not np.ndim(a)}
    names = [name for name in arrays if name not in constants]
    # Unlike an array of positions, this adds no task that would draw a chunk to another worker.
    operands: list[object] = [ArraySliceDep(chunks), index]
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


def _run(
    function: Callable[..., object], names: list[str], place: tuple[slice, ...], *blocks: object
) -> object:
    corner = tuple(int(piece.start) for piece in place)
    with one_core():
        return function(corner, **dict(zip(names, map(_unwrapped, blocks), strict=True)))


def _unwrapped(block: object) -> object:
    """Dask passes an axis that is not in the result as a list of chunks, and here there is just one."""
    while isinstance(block, list):
        (block,) = block
    return block


def as_matrix(name: str, values: object) -> da.Array:
    """A matrix whose chunks are whole rows; a vector is a single column."""
    array = read(name, values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, p); got {array.shape}")
    return chunked(array if array.ndim == 2 else array[:, None], array.chunks[:1])


def map_rows(function: Callable[[Array], Array], matrix: da.Array, columns: int) -> da.Array:
    """``function`` of each chunk of `as_matrix`, which gives so many columns of float64."""
    task = functools.partial(_on_one_core, function)
    name = f"predict-{uuid.uuid4().hex}"
    return matrix.map_blocks(task, name=name, chunks=(matrix.chunks[0], columns), meta=np.empty((0, 0)))


def _on_one_core(function: Callable[[Array], Array], block: Array) -> Array:
    with one_core():
        return function(block)
