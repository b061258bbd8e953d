"""From a fit's record to coefficients, predictions, distributions and scores in the caller's terms."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.deferred import DeferredArrayError, adapter_of
from gibbs._base.frames import column_names, is_table, take
from gibbs._model.loss import family_of
from gibbs._stats.fitting.arguments.inputs import as_matrix, as_offset, read_lazily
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


def predict(record: Record, X: NewRows, offset: ArrayLike | None = None) -> Array:
    if record.has_offset != (offset is not None):
        raise ValueError(
            "this fit needs offset= for the new rows" if offset is None else "this fit has no offset"
        )
    if record.design is None:
        return _curve(record, X).call(record.params[: record.n_coefficients])
    matrix, width = new_rows(record, "X", X, record.design), record.width or 1
    # A large fit has no coordinates of its own, and a sparse matrix must not be centred.
    if not len(record.theta) or isinstance(matrix, SparseRows):
        intercept, coef = split_coefficients(record)
        f = (matrix.matrix if isinstance(matrix, SparseRows) else matrix) @ coef + intercept
        f = np.pad(f, ((0, 0), (1, 0))) if record.mean.reference else f.reshape(len(f), width)
    else:
        f = _by_pieces(
            matrix, width, functools.partial(record.mean.predict, record.theta[: record.mean.size])
        )
        if record.shift is not None:
            f += record.shift
    if offset is not None:
        known = as_offset(family_of(record.loss), read_lazily("offset", offset), len(f), record.width)
        f = f + (known if known.ndim == 2 else known[:, None])
    return f[:, 0] if record.width is None else f


def _curve(record: Record, model: NewRows) -> Nonlinear:
    if record.source == "fit_noise":
        raise ValueError("fit_noise estimates no predictions; pass yours to given(f)")
    if not callable(model):
        raise TypeError(
            f"after fit_model, pass a function from w to the new predictions; got {type(model).__name__}"
        )
    return Nonlinear(model, None, record.params[: record.n_coefficients])


@dataclasses.dataclass(frozen=True)
class NewNoise:
    """What new rows say of the scale and the shapes: the arguments of `Fit.given`."""

    scale_X: ArrayLike | None
    shape_X: Mapping[str, ArrayLike] | None
    scale: ArrayLike | None
    shape: Mapping[str, ArrayLike]

    def matrices(self, record: Record) -> dict[str, ArrayLike]:
        """Those of the linear models, by parameter, once all that the fit needs is known to be here."""
        modelled, shape_X = record.scale_design is not None and record.scale is None, self.shape_X or {}
        if modelled != (self.scale_X is not None):
            raise ValueError(
                "this fit needs scale_X for the new rows" if modelled else "this fit has no scale_X"
            )
        if (record.scale is None and not modelled) != (self.scale is not None):
            raise ValueError(
                "this fit needs scale= for the new rows"
                if self.scale is None
                else "this fit has its own scale"
            )
        wanted = sorted(shape.name for shape in record.shapes if shape.design)
        if not isinstance(shape_X, Mapping) or shape_X.keys() != set(wanted):
            needs = f"needs shape_X for the new rows: a dict of columns for {', '.join(wanted)}"
            raise ValueError(f"this fit {needs if wanted else 'has no shape_X'}")
        for name in record.by_row:
            if name not in self.shape:
                raise ValueError(f"this fit needs {name}= for the new rows")
        for name in self.shape.keys() & record.learn:
            raise ValueError(f"this fit has its own {name}")
        return {**shape_X} | ({} if self.scale_X is None else {"scale": self.scale_X})


def distribution(record: Record, f: Array, noise: NewNoise, joint: bool = True) -> Distribution:
    family, matrices = family_of(record.loss), noise.matrices(record)
    by_output = record.width is not None and family.is_scalar and (record.width > 1 or np.ndim(f) > 1)

    def on_link(name: str, design: Design, thetas: Array) -> Array:
        matrix = new_rows(record, f"{name}_X", matrices[name], design)
        if np.ndim(f) and len(matrix) != len(f):
            raise ValueError(f"{name}_X has {len(matrix)} rows, but X has {len(f)}")
        values = _by_pieces(
            matrix, len(thetas), lambda b: np.column_stack([design.predict(b.X, len(b), t) for t in thetas])
        )
        return values if by_output else values[:, 0]

    scale = record.scale if noise.scale is None else read_lazily("scale", noise.scale)
    if scale is None:
        assert record.scale_design is not None
        thetas = record.theta[record.n_mean :][: record.n_scales * record.scale_design.size]
        scale = np.exp(on_link("scale", record.scale_design, thetas.reshape(record.n_scales, -1)))
    if record.scale is None and np.ndim(scale) == 1 and (by_output or family.has_covariance):
        scale = np.reshape(scale, (-1, 1))
    shape = dict(noise.shape)
    for name in record.by_row if by_output else ():
        values = read_lazily(name, shape[name])
        shape[name] = values[:, None] if values.ndim == 1 else values
    for name, design, place, _ in record.shapes:
        if design:
            shape[name] = family.shapes[name].link.inverse(on_link(name, design, record.theta[None, place]))[
                0
            ]
    return record.loss.given(f, scale=scale, event_ndim=int(by_output and joint), **shape)


def on_training_rows(record: Record, problem: Problem) -> Distribution:
    block, mean = problem.memory.block, problem.model.mean
    if mean.size or block.X is not None:
        f = predict(record, mean.call if isinstance(mean, Nonlinear) else block["X"], block.f)
    else:
        f = block["f"]
    shape_X = {shape.name: block[f"{shape.name}_X"] for shape in record.shapes if shape.design}
    scale_X, shape = (
        block.scale_X if record.scale is None else None,
        {name: block[name] for name in record.by_row},
    )
    return distribution(record, f, NewNoise(scale_X, shape_X, block.scale, shape))


def standard_errors(record: Record, covariance: Covariance, X: NewRows, about_cuts: bool = False) -> Array:
    """Of f; or, ``about_cuts``, of f less its value at the centre of X, with which any cuts move."""
    if record.design is None:
        d = record.n_coefficients
        slopes = _curve(record, X).jacobian(record.params[:d])
        return np.sqrt(covariance.variances(slopes, slice(d), "these predictions"))
    mean, design, covariance = record.mean, record.design, dataclasses.replace(covariance, references=())
    if not (design.intercept or about_cuts):
        design = dataclasses.replace(design, centre=0 * design.centre)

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
        for _ in range(count * bool(design.size)):
            parts.append(
                raw * (np.sum(scores[:, first : first + design.size] * white, axis=1) / size)[:, None]
            )
            first += design.size

    if record.design is None:
        parts, first = [scores[:, : model.mean.size]], model.mean.size
    else:
        by_columns(record.design, block.X, len(record.mean.outputs))
    if model.cuts and parts and block.X is not None:
        # A row at the centre has no score by the whitened columns. But f acts only through cuts − f.
        parts[0] = -scores[:, model.cuts].sum(axis=1, keepdims=True) * block.X
    for p in model.noise:
        if isinstance(p, Linear):
            by_columns(p.design, block.get(p.matrix), len(p.outputs))
        elif p.size:
            slopes = 1.0 if p is model.scale else p.parameter.link.inverse(theta[p.first])[1]
            parts, first = [*parts, scores[:, p.span] / slopes], first + p.size
    return np.column_stack(parts)
