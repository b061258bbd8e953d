"""Check the arguments of the fitting functions, and gather their arrays into rows."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from gibbs._base.arrays import check_values, convert
from gibbs._model.loss import check_loss, family_of
from gibbs._stats.fitting.objective.rows import Array, ArrayRows, Block

from .prepare import Options


def as_array(name: str, values: Any) -> Array:
    return np.asarray(convert(name, values))


def as_matrix(name: str, values: Any) -> Array:
    """A matrix of rows; a vector is a single column."""
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if hasattr(values, "iloc"):
        types = values.dtypes.items() if values.ndim == 2 else [(values.name, values.dtype)]
        for label, dtype in types:
            if dtype.name == "category":
                raise TypeError(f"column {label!r} of {name} is categorical; encode it with pd.get_dummies")
    array = as_array(name, values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, p); got {array.shape}")
    return array if array.ndim == 2 else array[:, None]


def labels_of(values: Any) -> list[str] | None:
    """The column names of a data frame, or the name of a series."""
    if hasattr(values, "columns"):
        return [str(column) for column in values.columns]
    return [str(values.name)] if hasattr(values, "iloc") and values.name is not None else None


def checked_options(loss: Any, learn: Any, ridge: Any = 0.0, **others: Any) -> Options:
    check_loss(loss)
    try:
        names = (learn,) if isinstance(learn, str) else tuple(learn or ())
    except TypeError:
        raise TypeError(f"learn must be a list of names; got {learn!r}") from None
    if family_of(loss).has_covariance:
        names = tuple("chol" if name == "cov" else name for name in names)
    for name in names:
        if name == "scale":
            raise ValueError("learn names shapes only: the scale is learned unless scale= fixes it")
        if not isinstance(name, str) or name not in loss.shape:
            raise ValueError(f"learn names {name!r}, but this loss's shapes are {list(loss.shape)}")
        if name != "chol" and np.ndim(loss.shape[name]):
            raise ValueError(f"{name} can be learned only as a single number, but the loss holds an array")
    if not isinstance(ridge, numbers.Real) or not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge must be a finite number, at least 0; got {ridge!r}")
    if not isinstance(kind := others.get("weight_kind"), str | None) or kind not in (
        None,
        "frequency",
        "sampling",
    ):
        raise ValueError(f'weight_kind must be "frequency", "sampling" or None; got {kind!r}')
    if others.get("scale") is not None and not family_of(loss).has_scale:
        raise TypeError(f"{loss!r} has no scale; got scale={others['scale']!r}")
    return Options(loss, learn=tuple(dict.fromkeys(names)), ridge=float(ridge), **others)


def as_arrays(**arguments: Any) -> dict[str, Any]:
    """Those that were given of X, y, f, scale_X and weights. A Dask collection raises DeferredArrayError."""
    return {
        name: (as_matrix if name.endswith("X") else as_array)(name, values)
        for name, values in arguments.items()
        if values is not None or name not in ("scale_X", "weights")
    }


def split_scale(loss: Any, scale: Any, n: int, y_shape: tuple[int, ...]) -> tuple[Any, Array | None]:
    """A fixed scale, as one that all rows share or else as one for each row."""
    if scale is None:
        return None, None
    array = as_array("scale", scale)
    by_output = len(y_shape) == 2 and (family_of(loss).is_scalar or family_of(loss).has_covariance)
    if array.ndim == 0 or (by_output and array.shape == y_shape[1:]):
        check_values("scale", array, lambda s: ~((s > 0) & (s < np.inf)), "positive and finite")
        return (array.astype(np.float64) if array.ndim else float(array)), None
    if array.shape == (n,) or (by_output and array.shape == y_shape):
        return None, array
    raise ValueError(f"scale must be a number, or one per output or per row; got shape {array.shape}")


def gather(loss: Any, y: Array, weights: Any, **arrays: Array | None) -> ArrayRows:
    """Rows from arrays of the same length."""
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have shape (n,) or (n, k); got {y.shape}")
    if weights is not None:
        weights = as_array("weights", weights)
        weights = np.broadcast_to(weights, len(y)) if weights.ndim == 0 else weights
        if weights.ndim != 1:
            raise ValueError(f"weights must have one value per row; got shape {weights.shape}")
    for name, array in (arrays | {"weights": weights}).items():
        if array is not None and len(array) != len(y):
            raise ValueError(f"{name} has {len(array)} rows, but y has {len(y)}")
    if family_of(loss).has_classes:
        y, weights = _class_targets(loss, y, weights)
    _check_shapes(loss, y)
    named: dict[str, Any] = arrays
    return ArrayRows(Block(y, weights=weights, **named))


def _class_targets(loss: Any, y: Array, weights: Any) -> tuple[Array, Any]:
    if y.ndim == 1:
        if loss.ignore_index is not None and (ignored := y == loss.ignore_index).any():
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


def _check_shapes(loss: Any, y: Array) -> None:
    for name, value in loss.shape.items():
        allowed = [
            (),
            y.shape[1:] * (2 if family_of(loss).has_covariance else family_of(loss).predicts_number),
        ]
        if np.shape(value) not in allowed:
            raise ValueError(
                f"the loss's {name} has shape {np.shape(value)}, which does not suit y of shape {y.shape}: "
                "in a fit, every row has the same shape parameters"
            )


def align(loss: Any, y: Array, f: Array, weights: Any, name: str = "f") -> tuple[Array, Array, Any]:
    """Outcomes and predictions row by row. Logits may have any leading axes, which become the rows."""
    if family_of(loss).has_classes:
        if f.ndim < 2 or y.shape not in (f.shape, f.shape[:-1]):
            raise ValueError(
                f"{name} must hold logits on a last axis, for y of shape {y.shape}; got {f.shape}"
            )
        if f.ndim > 2:
            weights = weights if weights is None else np.broadcast_to(weights, f.shape[:-1]).ravel()
            y, f = y.reshape(-1, *y.shape[f.ndim - 1 :]), f.reshape(-1, f.shape[-1])
        return y, f, weights
    if f.shape not in (y.shape, y.shape[1:], (), (1, *y.shape[1:])):
        raise ValueError(f"{name} has shape {f.shape}, but y has shape {y.shape}")
    return y, np.broadcast_to(f, y.shape), weights
