"""Spreads one method of a Distribution over the chunks of its batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from gibbs._adapters.dask.arrays import Chunks, common_chunks, read
from gibbs._adapters.dask.tasks import Corner, per_chunk
from gibbs._base.arrays import Array, Values, broadcast_shape, refuse_row
from gibbs._core import WEIGHTS, Argument, as_array
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._distribution.likelihood import batch_of
from gibbs._model.loss import family_of


class Job:
    """A function of each chunk's Distribution and of the ``points``, which broadcast against the batch."""

    def __init__(
        self,
        p: Distribution,
        points: dict[str, object],
        function: Callable[..., object],
        is_outcome: bool = False,
    ) -> None:
        family, args, event_ndim = batch_of(p)
        arrays: dict[str, da.Array] = dict(zip(family.signature.names[1:], args, strict=True))
        arguments = list(family.signature.arguments[1:])
        f = arrays["f"]
        for name, values in points.items():
            # A point may share its name with a shape.
            arrays[f"@{name}"] = values = read(name, values)
            has_row = family.has_vectors or (family.has_classes and np.shape(values) == np.shape(f))
            arguments.append(
                WEIGHTS if name == "weights" else Argument(name, row_axes=int(is_outcome and has_row))
            )
        for argument, array in zip(arguments, arrays.values(), strict=True):
            if np.ndim(array) < argument.row_axes and not argument.stretches:
                refuse_row(argument, array, f)
        loop = broadcast_shape(arguments, list(arrays.values()), event_ndim)
        self.batch_shape = loop[: len(loop) - event_ndim]
        self.shapes = {name: np.shape(array) for name, array in arrays.items()}
        # With all the batch's axes on every array, no chunk's shape can be misread.
        self.arrays, empty = {}, {}
        for argument, (name, array) in zip(arguments, arrays.items(), strict=True):
            n_own = argument.row_axes + (0 if argument.per_sample else event_ndim)
            if np.ndim(array):
                array = array[(None,) * (len(self.batch_shape) + n_own - array.ndim)]
            self.arrays[name] = empty[name] = array
            if np.ndim(array) or isinstance(array, da.Array) or name == "f":
                own = np.shape(array)[len(self.batch_shape) :] if np.ndim(array) else (1,) * n_own
                empty[name] = np.empty((0, *own), np.result_type(array))
        self.function = functools.partial(_on_chunk, p.loss, event_ndim, function)
        # An empty batch shows the types and trailing axes of the results, and refuses a misuse at once.
        self.examples = self.function((), **empty)

    def run(self, label: str, summed_to: Sequence[str | None] | None = None) -> tuple[da.Array, ...]:
        """The results. Each is per sample, or summed to the shape of an argument, or (for "") to a number."""
        chunks = common_chunks(list(self.arrays.values()), self.batch_shape)
        joint = per_chunk(self.function, self.arrays, chunks, label)
        results = []
        for i, (example, name) in enumerate(
            zip(self.examples, summed_to or [None] * len(self.examples), strict=True)
        ):
            if name is None:
                results.append(_part(joint, i, chunks, example.shape[1:], example.dtype))
                continue
            name = "@y" if name == "y" else name
            padded = np.shape(self.arrays.get(name, 0.0)) or (1,) * len(chunks)
            summed = tuple(axis for axis, length in enumerate(self.batch_shape) if padded[axis] != length)
            kept = tuple((1,) * len(c) if axis in summed else c for axis, c in enumerate(chunks))
            part = _part(joint, i, kept, padded[len(chunks) :], example.dtype)
            if summed:
                part = part.sum(axis=summed, keepdims=True, dtype=np.float64).astype(example.dtype)
            results.append(part[(0,) * (part.ndim - len(self.shapes.get(name, ())))])
        return tuple(results)


def _on_chunk(
    loss: Loss, event_ndim: int, function: Callable[..., object], corner: Corner, /, **chunk: Values
) -> tuple[Array, ...]:
    arrays = {name: as_array(name.lstrip("@"), values) for name, values in chunk.items()}
    args = tuple(map(arrays.pop, family_of(loss).signature.names[1:]))
    try:
        results = function(Distribution(loss, args, event_ndim), corner, *arrays.values())
    except ValueError as error:
        if any(corner):
            error.add_note(f"An index here counts from the start of the chunk at {corner} of the batch.")
        raise
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def _part(joint: da.Array, position: int, chunks: Chunks, own: tuple[int, ...], dtype: np.dtype) -> da.Array:
    """One of the results that each block of ``joint`` holds, with its ``own`` axes after the batch's."""
    batch_axes, own_axes = range(len(chunks)), range(len(chunks), len(chunks) + len(own))
    return da.blockwise(
        functools.partial(_pick, position, len(chunks) + len(own), dtype),
        (*batch_axes, *own_axes),
        joint,
        tuple(batch_axes),
        token=joint.name.partition("-")[0] + "-result",
        new_axes=dict(zip(own_axes, own, strict=True)),
        adjust_chunks=dict(zip(batch_axes, chunks, strict=True)),
        meta=np.empty((0,) * (len(chunks) + len(own)), dtype),
    )


def _pick(position: int, ndim: int, dtype: np.dtype, results: tuple[Array, ...]) -> Array:
    result = results[position]
    if dtype.kind == "i" and result.dtype.kind == "f":
        raise ValueError(
            "a row of logits is NaN or wholly masked, and a Dask array of labels cannot hold NaN"
        )
    return result[(None,) * (ndim - result.ndim)]
