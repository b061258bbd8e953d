"""Check the arrays that a fit is given, and gather them into rows."""

import math
from typing import cast

import numpy as np
import scipy.sparse

from gibbs._base.arrays import Array, check_values, convert
from gibbs._base.frames import refuse_categories
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._model.support import onto_support
from gibbs._stats.fitting.objective.rows import ArrayRows, Block, SparseRows

from .options import Options

# A sparse matrix of no more elements than this is quicker as a dense one.
_MOST_MADE_DENSE = 1 << 21


def as_array(name: str, values: object) -> Array:
    return np.asarray(convert(name, values))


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


def gather(loss: Loss, y: Array, weights: Array | None, **arrays: Array) -> ArrayRows:
    """Rows from arrays of the same length."""
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have shape (n,) or (n, k); got {y.shape}")
    if weights is not None:
        weights = np.broadcast_to(weights, len(y)) if weights.ndim == 0 else weights
        if weights.ndim != 1:
            raise ValueError(f"weights must have one value per row; got shape {weights.shape}")
    for name, array in (arrays | {"weights": weights}).items():
        if array is not None and len(array) != len(y):
            raise ValueError(f"{name} has {len(array)} rows, but y has {len(y)}")
    family = family_of(loss)
    y = onto_support(y, family.support)
    if family.has_classes:
        y, weights = _class_targets(loss, y, weights)
    for name, value in loss.shape.items():
        if np.shape(value) not in [(), y.shape[1:] * (2 if family.has_covariance else family.is_scalar)]:
            raise ValueError(
                f"the loss's {name} has shape {np.shape(value)}, which does not suit y of shape {y.shape}: "
                "in a fit, every row has the same shape parameters"
            )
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
