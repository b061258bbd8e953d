"""Converts and checks the caller's arrays. The driver comes here off its fast path, and for its messages."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NoReturn, Protocol, TypeAlias

import numpy as np

from gibbs._base import frames
from gibbs._base.deferred import refuse_deferred
from gibbs._base.errors import BadValueError

Array: TypeAlias = np.ndarray
Values: TypeAlias = np.ndarray | float
Seed: TypeAlias = "int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None"

_SCAN_LENGTH = 1 << 14
# Deciding whether two strided arrays share an element is NP-hard; past this effort, assume that they do.
_OVERLAP_EFFORT = 100_000


class Argument(Protocol):
    """How an argument broadcasts; the driver's own class says more."""

    name: str
    row_axes: int
    per_sample: bool


def convert(name: str, values: object) -> Values:
    """A float, or an array of booleans, integers or floats, that holds the values."""
    if isinstance(values, int | float):
        return float(values)
    refuse_deferred(name, values)
    if is_masked(values):
        raise TypeError(f"{name} is a masked array; fill it, and give its masked samples a weight of 0")
    if (frame := frames.as_frame(values)) is None:
        return _real(name, _from_tensor(values) if hasattr(values, "detach") else values)
    # Polars would make numbers of any dates beside them.
    is_numeric = all(dtype.is_float() or dtype.is_integer() for dtype in frames.types_of(frame).values())
    if is_numeric and (array := np.asarray(values)).dtype.kind in "biuf":
        return array
    columns = [
        _real(frames.describe_column(name, column.name), column.to_native(), column.is_null)
        for column in frames.series_of(frame)
    ]
    return np.stack(columns).T if frames.is_table(values) else columns[0]


def is_masked(values: object) -> bool:
    """Without loading numpy.ma, which takes as long as the rest of ``import gibbs``."""
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(values, masked.MaskedArray)


def _from_tensor(tensor: frames.Data) -> Array:
    """PyTorch's, from any device and without the gradient."""
    is_foreign = tensor.is_floating_point() and tensor.itemsize < 4 and str(tensor.dtype) != "torch.float16"
    return (tensor.float() if is_foreign else tensor).numpy(force=True)


def _real(name: str, values: object, find_missing: Callable[[], object] | None = None) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind == "O":
        from decimal import Decimal

        if find_missing:
            array = np.where(np.asarray(find_missing()), np.nan, array)
        for kind in dict.fromkeys(map(type, array.flat)):
            if not issubclass(kind, numbers.Real | np.bool_ | Decimal):
                value = next(value for value in array.flat if type(value) is kind)
                raise TypeError(f"{name} must hold real numbers; got {value!r}")
        return array.astype(np.float64)
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # JAX's bfloat16
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        kind_name = "text" if array.dtype.kind in "SUT" else str(array.dtype)
        raise TypeError(f"{name} must hold real numbers; got {kind_name}")
    return array


def read_rng(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a numpy.random.Generator or None; got {rng!r}") from error


def find_first(values: Values, is_bad: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """The index of the first value that ``is_bad``, found without a copy of the whole array."""
    array = np.asarray(values)
    for start in range(0, array.size, _SCAN_LENGTH):
        bad = is_bad(array.flat[start : start + _SCAN_LENGTH].astype(np.float64))
        if bad.any():
            return tuple(int(i) for i in np.unravel_index(start + int(bad.argmax()), array.shape))
    return None


def at_index(index: tuple[int, ...]) -> str:
    return f" at index {index[0] if len(index) == 1 else index}" if index else ""


def check_values(name: str, values: Values, is_bad: Callable[[Array], Array], must_be: str) -> None:
    index = find_first(values, is_bad)
    if index is not None:
        message = f"{name} must be {must_be}; got {np.asarray(values)[index]}{at_index(index)}"
        raise BadValueError(message, name, index)


def check_range(name: str, values: Values, low: float, high: float, must_be: str) -> None:
    check_values(name, values, lambda x: (x < low) | (x > high), must_be or f"in [{low}, {high}]")


def refuse_row(argument: Argument, values: Values, f: Values) -> NoReturn:
    if not np.ndim(f) or not np.shape(f)[-1]:
        raise ValueError(f"f needs a last axis of at least one element; got shape {np.shape(f)}")
    row = np.shape(f)[-1:] * argument.row_axes
    raise ValueError(
        f"{argument.name} has shape {np.shape(values)}, but must end in {row} "
        f"to match f of shape {np.shape(f)}"
    )


def broadcast_shape(
    arguments: Sequence[Argument], arrays: Sequence[Values], event_ndim: int = 0
) -> tuple[int, ...]:
    """The shape of the samples, event axes included, under NumPy's rule less the accidental grid."""
    shapes = []
    for argument, array in zip(arguments, arrays, strict=True):
        shape = np.shape(array)[: max(np.ndim(array) - argument.row_axes, 0)]
        shapes.append(shape + (1,) * event_ndim if argument.per_sample and shape else shape)

    def describe(*indices: int) -> str:
        return " and ".join(f"{arguments[i].name} of shape {np.shape(arrays[i])}" for i in indices)

    def outgrows(result: tuple[int, ...], *parts: tuple[int, ...]) -> bool:
        return all((1,) * (len(result) - len(part)) + part != result for part in parts)

    grids = []
    for (i, a), (j, b) in combinations([(i, shape) for i, shape in enumerate(shapes) if shape], 2):
        try:
            joint = np.broadcast_shapes(a, b)
        except ValueError:
            raise ValueError(f"{describe(i, j)} do not broadcast") from None
        if len(a) != len(b) and outgrows(joint, a, b):
            grids.append((i, j, joint))
    result = np.broadcast_shapes(*shapes)
    if grids and outgrows(result, *shapes):
        i, j, joint = grids[0]
        raise ValueError(
            f"{describe(i, j)} would broadcast to {joint}, which is larger than either. Reshape one to "
            "match the other or, for a deliberate grid, give both the same number of dimensions"
        )
    return result


def check_out(out: object, shape: tuple[int, ...], single: bool) -> None:
    dtype = np.float32 if single else np.float64
    if type(out) is not np.ndarray and not isinstance(out, np.memmap):
        raise TypeError(f"out must be a NumPy array; got {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have the result's type, {dtype.__name__}; got {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape, {shape}; got {out.shape}")
    flags = out.flags
    if not flags.writeable:
        raise ValueError("out is read-only")
    if not flags.forc:
        span = out.itemsize
        for stride, length in sorted(zip(map(abs, out.strides), shape, strict=True)):
            if length > 1 and stride < span:
                raise ValueError(f"out overlaps itself: its strides are {out.strides}")
            span += stride * (length - 1)


def _overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def check_distinct_outputs(a: Array, b: Array) -> None:
    if _overlap(a, b):
        raise ValueError("the arrays in out overlap each other")


def is_same_memory(out: Array, name: str, array: Array) -> bool:
    """Whether ``out`` is exactly this input; a partial overlap is refused."""
    if not _overlap(out, array):
        return False
    layouts = [
        (a.ctypes.data, a.dtype, a.shape, [s for s, n in zip(a.strides, a.shape, strict=True) if n > 1])
        for a in (out, array)
    ]
    if layouts[0] != layouts[1]:
        raise ValueError(
            f"out partly overlaps {name}; it may be exactly one of the inputs, or apart from them"
        )
    return True
