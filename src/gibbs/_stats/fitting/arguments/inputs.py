"""Check the arrays that a fit is given, and gather them into rows."""

import math
from typing import cast

import numpy as np
import scipy.sparse

from gibbs._algorithms.composition.censoring import uncensored
from gibbs._base.arrays import Array, check_values, convert
from gibbs._base.deferred import DeferredArrayError
from gibbs._base.frames import refuse_categories
from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Censored
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._model.support import onto_support
from gibbs._stats.fitting.objective.rows import ArrayRows, Block, SparseRows

from .options import Options

# A sparse matrix of no more elements than this is quicker as a dense one.
_MOST_MADE_DENSE = 1 << 21


def as_array(name: str, values: object) -> Array:
    return np.asarray(convert(name, values))


def read_lazily(name: str, values: object) -> Array:
    """An array, which stays a Dask one if it is."""
    try:
        return as_array(name, values)
    except DeferredArrayError as deferred:
        return deferred.adapter.read(name, values)


def as_matrix(name: str, values: object) -> Array:
    """A matrix of rows; a vector is a single column."""
    if scipy.sparse.issparse(values):
        matrix = scipy.sparse.csr_array(values, dtype=float)
        if name == "X" and matrix.ndim == 2 and math.prod(matrix.shape) > _MOST_MADE_DENSE:
            return cast(Array, SparseRows(matrix))
        values = matrix.toarray()
    refuse_categories(name, values)
    array = as_array(name, values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, p); got {array.shape}")
    return array if array.ndim == 2 else array[:, None]


def as_arrays(**arguments: object) -> dict[str, Array]:
    """Those that were given. A Dask collection raises DeferredArrayError."""
    given = {name: a for name, a in arguments.items() if a is not None or name in ("X", "y", "f")}
    return {name: (as_matrix if name.endswith("X") else as_array)(name, a) for name, a in given.items()}


def check_outcome(loss: Loss, y: object) -> object:
    if isinstance(y, Censored):
        uncensored(family_of(loss), y)
    return y


def shapes_by_row(loss: Loss, y_shape: tuple[int, ...]) -> dict[str, Array]:
    """The shapes that are data, with a value for each y. The others are numbers, or one per output."""
    family, found = family_of(loss), {}
    for name, value in loss.shape.items():
        shape, outputs = np.shape(value), y_shape[1:] * (2 if family.has_covariance else family.is_scalar)
        is_cuts = family.shapes[name].ordered
        if shape == () or (len(shape) == 1 if is_cuts else shape == outputs and len(y_shape) < 3):
            continue
        if not family.is_scalar or is_cuts or shape not in (y_shape, y_shape[:1], (*y_shape[:1], 1)):
            raise ValueError(
                f"the loss's {name} has shape {shape}, which does not suit y of shape {y_shape}: it must be "
                + (
                    "one number, one per output or one per row"
                    if family.is_scalar and not is_cuts
                    else "the same in every row"
                )
            )
        column = value if shape == y_shape else np.reshape(value, (-1, *[1] * (len(y_shape) - 1)))
        found[name] = np.broadcast_to(column, y_shape)
    return found


def is_scale_by_row(options: Options, y_shape: tuple[int, ...]) -> bool:
    """Whether there is a fixed scale that the rows do not share."""
    if options.scale is None:
        return False
    scale, family = as_array("scale", options.scale), family_of(options.loss)
    by_output = len(y_shape) == 2 and (family.is_scalar or family.has_covariance)
    if scale.ndim == 0 or (by_output and scale.shape == y_shape[1:]):
        check_values("scale", scale, lambda s: ~((s > 0) & (s < np.inf)), "positive and finite")
        return False
    if scale.shape == y_shape[:1] or (by_output and scale.shape == y_shape):
        return True
    raise ValueError(f"scale must be a number, or one per output or per row; got shape {scale.shape}")


def as_offset(family: Family, offset: Array, n: int, width: int | None) -> Array:
    """Of shape (n,), or with a column for each output or class. ``width`` is None if there are none."""
    if family.has_classes:
        if offset.ndim != 2 or offset.shape != (n, width or offset.shape[1]):
            raise ValueError(
                f"offset must have {n} rows and a logit for each class; got shape {offset.shape}"
            )
        return offset
    if offset.shape not in ((), (n,), (n, 1), (n, width)):
        raise ValueError(f"offset must have one value for each of the {n} rows; got shape {offset.shape}")
    return offset[:, 0] if offset.shape == (n, 1) else offset if offset.ndim else np.broadcast_to(offset, n)


def gather(loss: Loss, y: Array, weights: Array | None, **arrays: Array) -> ArrayRows:
    """Rows from arrays of the same length."""
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have shape (n,) or (n, k); got {y.shape}")
    if weights is not None:
        weights = np.broadcast_to(weights, len(y)) if weights.ndim == 0 else weights
        if weights.ndim != 1:
            raise ValueError(f"weights must have one value per row; got shape {weights.shape}")
    family = family_of(loss)
    if "X" in arrays and "f" in arrays:
        arrays["f"] = as_offset(family, arrays["f"], len(y), y.shape[1] if y.ndim == 2 else None)
    for name, array in (arrays | {"weights": weights}).items():
        if array is not None and len(array) != len(y):
            raise ValueError(f"{name} has {len(array)} rows, but y has {len(y)}")
    if family.bins and y.ndim == 2:
        raise ValueError(f"{family.name} needs y of shape (n,); got {y.shape}")
    y = onto_support(y, family.support)
    if family.has_classes:
        y, weights = _class_targets(loss, y, weights)
    return ArrayRows(Block.of({"y": y, **arrays} | ({} if weights is None else {"weights": weights})))


def _class_targets(loss: Loss, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
    if y.ndim == 1:
        if (label := getattr(loss, "ignore_index", None)) is not None and (ignored := y == label).any():
            weights = np.where(ignored, 0.0, 1.0 if weights is None else weights)
        return y, weights
    if y.dtype.kind != "f" or y.shape[1] < 2:
        raise ValueError(
            f"y holds {y.dtype} in shape {y.shape}, which is ambiguous: one-hot targets must be floats, "
            "and labels must have shape (n,)"
        )
    if y.dtype.itemsize < 8:
        # In float64 these would not sum to 1 closely enough.
        sums = y.sum(axis=1, keepdims=True, dtype=np.float64)
        y = y / np.where(np.abs(sums - 1) < np.sqrt(np.finfo(y.dtype).eps), sums, 1.0)
    return y, weights
