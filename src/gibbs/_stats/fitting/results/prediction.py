"""From a fit's record to coefficients, predictions, distributions and scores in the caller's terms."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.deferred import DeferredArrayError, adapter_of
from gibbs._base.frames import column_names, is_table, take
from gibbs._model.loss import family_of
from gibbs._stats.fitting.arguments.inputs import as_array, as_matrix
from gibbs._stats.fitting.objective.design import Design
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.predictors import Linear
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block, SparseRows, with_width

from .covariance import Covariance
from .record import Record

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Values
    from gibbs._distribution.distribution import Distribution

# Rows of X, predictions, or a function of w, as the fit's source has it.
NewRows: TypeAlias = "ArrayLike | Callable[[Array], ArrayLike]"


def split_coefficients(record: Record) -> tuple[Values, Array]:
    """The intercept and the other coefficients."""
    values = record.params[: record.n_coefficients].copy()
    if record.design is None:
        return 0.0, values
    table = values.reshape(len(record.mean.outputs), -1).T
    intercept = table[0] if record.design.intercept else np.zeros(table.shape[1])
    coef = table[int(record.design.intercept) :]
    return (float(intercept[0]), coef[:, 0]) if record.width is None else (intercept, coef)


def new_rows(record: Record, name: str, values: Any, design: Design) -> Array:
    """Rows like those of the matrix ``name``. A data frame's columns are matched by name."""
    fitted, found = record.labels.get(name), column_names(values) if is_table(values) else None
    if fitted and found and found != fitted:
        if absent := [label for label in fitted if found.count(label) != 1]:
            raise ValueError(f"{name} needs one column named {absent[0]!r}; its columns are {found}")
        values = take(values, slice(None), [found.index(label) for label in fitted])
    try:
        matrix = cast(Array, values) if isinstance(values, SparseRows) else as_matrix(name, values)
    except DeferredArrayError:
        matrix = adapter_of(values).as_matrix(name, values)
    if matrix.shape[1] != len(design.centre):
        raise ValueError(f"{name} must have shape (n, {len(design.centre)}); got {np.shape(values)}")
    return matrix


def _by_pieces(matrix: Array, columns: int, function: Callable[[Block], Array]) -> Array:
    if not isinstance(matrix, np.ndarray | SparseRows):
        return adapter_of(matrix).map_rows(
            functools.partial(_by_pieces, columns=columns, function=function), matrix, columns
        )
    out = np.empty((len(matrix), columns))
    for piece in Block(np.broadcast_to(0.0, len(matrix)), X=matrix).pieces():
        out[piece.start : piece.start + len(piece)] = function(piece).reshape(len(piece), columns)
    return out


def predict(record: Record, X: NewRows) -> Array:
    if record.design is None:
        return _curve(record, X).call(record.params[: record.n_coefficients])
    matrix, width = new_rows(record, "X", X, record.design), record.width or 1
    # A large fit has no coordinates of its own, and a sparse matrix must not be centred.
    if not len(record.theta) or isinstance(matrix, SparseRows):
        intercept, coef = split_coefficients(record)
        f = (matrix.matrix if isinstance(matrix, SparseRows) else matrix) @ coef + intercept
        return np.pad(f, ((0, 0), (1, 0))) if record.mean.reference else f
    f = _by_pieces(matrix, width, functools.partial(record.mean.predict, record.theta[: record.mean.size]))
    if record.shift is not None:
        f += record.shift
    return f[:, 0] if record.width is None else f


def _curve(record: Record, model: NewRows) -> Nonlinear:
    if record.source == "fit_noise":
        raise ValueError("fit_noise estimates no predictions; pass yours to given(f)")
    if not callable(model):
        raise TypeError(
            f"after fit_model, pass a function from w to the new predictions; got {type(model).__name__}"
        )
    return Nonlinear(model, None, record.params[: record.n_coefficients])


def distribution(
    record: Record, f: Array, scale_X: ArrayLike | None, scale: ArrayLike | None, joint: bool = True
) -> Distribution:
    loss, design = record.loss, record.scale_design
    modelled = design is not None and record.scale is None
    if modelled != (scale_X is not None):
        raise ValueError("this fit needs scale_X for the new rows" if modelled else "this fit has no scale_X")
    if (record.scale is None and not modelled) != (scale is not None):
        raise ValueError(
            "this fit needs scale= for the new rows" if scale is None else "this fit has its own scale"
        )
    by_output = (
        record.width is not None and family_of(loss).is_scalar and (record.width > 1 or np.ndim(f) > 1)
    )
    if modelled:
        assert design is not None
        first = record.mean.size
        thetas = record.theta[first : first + record.n_scales * design.size].reshape(record.n_scales, -1)
        matrix = new_rows(record, "scale_X", scale_X, design)
        if len(matrix) != len(f):
            raise ValueError(f"scale_X has {len(matrix)} rows, but X has {len(f)}")
        logs = _by_pieces(
            matrix, len(thetas), lambda b: np.column_stack([design.predict(b.X, len(b), t) for t in thetas])
        )
        scale = np.exp(logs if by_output else logs[:, 0])
    elif scale is None:
        scale = record.scale
    else:
        with contextlib.suppress(DeferredArrayError):  # which makes the distribution lazy
            scale = as_array("scale", scale)
    assert scale is not None
    if record.scale is None and np.ndim(scale) == 1 and (by_output or family_of(loss).has_covariance):
        scale = np.reshape(scale, (-1, 1))
    return loss.given(f, scale=scale, event_ndim=int(by_output and joint))


def on_training_rows(record: Record, problem: Problem) -> Distribution:
    block = problem.memory.block
    f = block.f
    if f is None:
        mean = problem.model.mean
        f = predict(record, mean.call if isinstance(mean, Nonlinear) else block["X"])
    return distribution(record, f, block.scale_X if record.scale is None else None, block.scale)


def standard_errors(record: Record, covariance: Covariance, X: NewRows) -> Array:
    if record.design is None:
        d = record.n_coefficients
        slopes = _curve(record, X).jacobian(record.params[:d])
        return np.sqrt(covariance.variances(slopes, slice(d), "these predictions"))
    mean, design, covariance = record.mean, record.design, dataclasses.replace(covariance, references=())

    def variances(block: Block) -> Array:
        columns, out = design.dense(block.X, len(block)), np.zeros((len(block), record.width or 1))
        for j in mean.outputs:
            out[:, j] = covariance.variances(columns, mean.place(j), "these predictions")
        return out

    errors = np.sqrt(_by_pieces(new_rows(record, "X", X, design), record.width or 1, variances))
    return errors[:, 0] if record.width is None else errors


def natural_scores(record: Record, problem: Problem, theta: Array) -> Array:
    """Each row's gradient by the reported parameters."""
    model = problem.model
    return problem.memory.gather(with_width(model.score_width, _natural_scores, model, record, theta))


def _natural_scores(model: Model, record: Record, theta: Array, block: Block) -> Array:
    scores = model.scores(theta, block)
    parts, first = [], 0

    def by_columns(design: Design, matrix: Array | None, count: int) -> None:
        # A channel's score times the whitened columns is known, and it is wanted times the raw ones.
        nonlocal first
        white = design.dense(matrix, len(block))
        raw = np.column_stack(
            [np.ones((len(block), int(design.intercept))), *([] if matrix is None else [matrix])]
        )
        size = np.maximum(np.sum(white * white, axis=1), 1e-300)
        for _ in range(count):
            parts.append(
                raw * (np.sum(scores[:, first : first + design.size] * white, axis=1) / size)[:, None]
            )
            first += design.size

    if record.design is None:
        parts, first = [scores[:, : model.mean.size]], model.mean.size
    else:
        by_columns(record.design, block.X, len(record.mean.outputs))
    for p in model.noise:
        if isinstance(p, Linear):
            by_columns(p.design, block.get(p.matrix), len(p.outputs))
        elif p.size:
            slopes = 1.0 if p is model.scale else p.parameter.link.inverse(theta[p.first])[1]
            parts, first = [*parts, scores[:, p.span] / slopes], first + p.size
    return np.column_stack(parts)
