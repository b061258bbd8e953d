"""Turn a loss, its options and some rows into a Problem, refusing what cannot be fitted."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gibbs._base.errors import NoMaximumError
from gibbs._model.loss import family_of
from gibbs._stats.fitting.objective.design import CONSTANT, Design, whiten
from gibbs._stats.fitting.objective.model import GivenMean, LinearMean, Model
from gibbs._stats.fitting.objective.problem import EPSILON, Problem
from gibbs._stats.fitting.objective.rows import Array, Block, Nothing, Rows
from gibbs._stats.fitting.objective.shapes import coordinates
from gibbs._stats.inputs import RowOrder

from .survey import Survey, survey

_SAMPLE_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Options:
    """What the caller asked for, checked. ``scale`` is None if it is to be learned or comes with the rows."""

    loss: Any
    scale: Any = None
    learn: tuple[str, ...] = ()
    intercept: bool = True
    ridge: float = 0.0
    weight_kind: str | None = None
    lenient: bool = False
    symmetric: bool = False  # the penalty treats the reference class like the others
    labels: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)  # of X, scale_X and y
    row_order: RowOrder = dataclasses.field(default_factory=RowOrder)


def prepare(options: Options, rows: Rows, curve: Any = None) -> tuple[Problem, str | None]:
    """The problem, and what is degenerate about its columns if that was let through."""
    loss = options.loss
    counted = count_rows(loss, rows)
    raw = rows.sample(_SAMPLE_ROWS)
    if raw.X is not None and 32 * raw.X.shape[1] > _SAMPLE_ROWS:
        raw = rows.sample(32 * raw.X.shape[1])
    sample = raw.cleaned()
    width = _width(loss, sample, counted, curve)
    mean: Any = curve or GivenMean()
    flaw = shift = None
    if sample.X is not None:
        design, flaw = _design(options, rows, raw, counted, "X")
        mean = LinearMean(design, width, reference=family_of(loss).has_classes)
        if options.intercept and is_translation_invariant(loss):
            shift = np.median(sample.y, axis=0)
            # If most of y is a fill value, taking it away would round off the rest.
            shift = shift * (np.abs(shift) <= 1e6 * _small_size(sample.y))

    scale, scale_design = options.scale, None
    if _learns_scale(options, sample, mean):
        scale_design = CONSTANT if raw.scale_X is None else _design(options, rows, raw, counted, "scale_X")[0]
        if mean.size and not scale_design.is_constant:
            _refuse_lone_rows(rows, scale_design, mean)
    elif sample.scale_X is not None and family_of(loss).has_covariance and options.learn:
        raise ValueError(
            "scale_X cannot go with a learned chol, beside which the scale stays 1; "
            "fit the covariance first, then pass that fit's loss with scale_X"
        )
    elif sample.scale_X is not None:
        raise ValueError("scale_X models a learned scale, but here the scale is fixed or the loss has none")
    elif scale is None and sample.scale is None:
        scale = 1.0
    model = Model(loss, mean, width, scale, scale_design, coordinates(loss, options.learn, width or 1), shift)
    magnitude, floor = sizes(model, sample)
    if (
        mean.size
        and family_of(loss).predicts_y
        and any(size > 1e140 or 0 < size < 1e-130 for size in magnitude)
    ):
        raise ValueError(
            f"y has a typical size of {magnitude}, whose square is out of range; change its units"
        )
    if sample.f is not None and max(counted.count, counted.total) * (width or 1) < model.size:
        raise ValueError(f"too few rows: {counted.count} cannot determine {model.size} parameters")
    return Problem(
        model,
        rows,
        sample,
        counted.total,
        counted.count,
        magnitude,
        floor,
        np.atleast_1d(_small_size(sample.y if shift is None else sample.y - shift)),
        options.ridge,
        options.symmetric,
        sampling=options.weight_kind == "sampling" if options.weight_kind else not counted.whole,
    ), flaw


def count_rows(loss: Any, rows: Rows) -> Survey:
    counted = rows.sum(functools.partial(survey, loss))
    if isinstance(counted, Nothing):
        raise ValueError("too few rows: there is none with a weight above 0")
    return counted


def is_translation_invariant(loss: Any) -> bool:
    return family_of(loss).has_vectors or (family_of(loss).is_location_scale)


def sizes(model: Model, sample: Block) -> tuple[Array, Array]:
    """Per output: a typical size of y after the shift, and the least scale that its rounding allows."""
    y = sample.y.reshape(len(sample), -1)

    def typical(values: Array) -> Array:
        ordered = np.sort(np.abs(values), axis=0)
        usual = ordered[3 * len(ordered) // 4]
        return np.where(usual > 0, usual, ordered[-1])

    size = typical(y)
    magnitude = size if model.shift is None else typical(y - model.shift)
    floor = 2 * EPSILON * size + (1e-13 * magnitude if model.mean.size else 0)
    return magnitude, np.where(floor > 0, floor, 1e-100)


def _small_size(y: Array) -> Array:
    """Per output, the lowest decile of the values that are not 0."""
    ordered = np.sort(np.abs(y), axis=0)
    zeros = np.sum(ordered == 0, axis=0)
    return np.take_along_axis(ordered, np.minimum(zeros + (len(y) - zeros) // 10, len(y) - 1)[None], 0)[0]


def _refuse_lone_rows(rows: Rows, design: Design, mean: Any) -> None:
    """The predictions can pass through any one row, so a scale that is that row's alone runs to 0."""
    inverse = np.linalg.inv(rows.sum(functools.partial(_gram, design)))
    if lone := rows.sum(functools.partial(_lone_rows, design, inverse, mean.design.intercept)):
        raise NoMaximumError(
            f"the likelihood has no maximum: the scale runs to 0, because scale_X gives row {lone[0]} a "
            "scale of its own, and the model can fit one row exactly; pool that row with others"
        )


def _gram(design: Design, block: Block) -> Array:
    return design.products(block.scale_X, np.ones(len(block)), [])[0]


def _lone_rows(design: Design, inverse: Array, intercept: bool, block: Block) -> list[int]:
    columns = design.dense(block.scale_X, len(block))
    lone = np.flatnonzero(np.einsum("ij,ij->i", columns @ inverse, columns) > 1 - 1e-9)
    return [int(block.numbers()[i]) for i in lone if intercept or np.any(np.asarray(block.X)[i])][:1]


def _width(loss: Any, sample: Block, counted: Survey, curve: Any) -> int | None:
    """The length of a row of predictions."""
    y = sample.y
    if family_of(loss).has_classes:
        if sample.X is None:
            width = (curve.shape if sample.f is None else sample.f.shape)[1]
            if max(counted.classes) >= width:
                raise ValueError(f"y holds the label {max(counted.classes)}, but there are {width} logits")
            return width
        width = y.shape[1] if y.ndim == 2 else max(2, max(counted.classes) + 1)
        absent = next(j for j in itertools.count() if j not in counted.classes)
        if absent < width:
            raise NoMaximumError(
                f"class {absent} never occurs in y, so its logit runs to -inf; number them 0, 1, 2, ..."
            )
        return width
    if family_of(loss).has_vectors and y.ndim != 2:
        raise ValueError(f"{type(loss).__name__} needs y of shape (n, k); got {y.ndim} dimension")
    return y.shape[1] if y.ndim == 2 else None


def _learns_scale(options: Options, sample: Block, mean: Any) -> bool:
    loss = options.loss
    if options.scale is not None or sample.scale is not None or not family_of(loss).has_scale:
        return False
    if family_of(loss).has_logits:
        return mean.size == 0
    return not (family_of(loss).has_covariance and options.learn)


def _design(
    options: Options, rows: Rows, raw: Block, counted: Survey, name: str
) -> tuple[Design, str | None]:
    matrix = getattr(raw, name)
    intercept = options.intercept or name == "scale_X"
    size = matrix.shape[1] + intercept
    if size == 0:
        raise ValueError("X has no columns and intercept is False, so there is nothing to predict with")
    tolerated = name == "X" and (options.ridge > 0 or options.lenient)
    flaw = None
    if counted.count < size:
        flaw = f"too few rows: {counted.count} cannot determine the {size} coefficients of {name}"
        if not tolerated:
            raise ValueError(flaw + ("; use fewer columns, or a ridge penalty" if name == "X" else ""))
    precision = max(EPSILON, float(np.finfo(matrix.dtype).eps) / 8 if matrix.dtype.char == "f" else 0)
    design, dependent = whiten(rows, raw.cleaned(), name, intercept, counted.total, precision)
    if dependent and flaw is None:
        flaw = _collinear(name, dependent, options.labels.get(name), intercept)
        if not tolerated:
            raise ValueError(flaw + ("; drop it, or add a ridge penalty" if name == "X" else "; drop it"))
    if design.size == 0:
        raise ValueError("X is all zeros and intercept is False, so there is nothing to predict with")
    return design, None if options.ridge else flaw


def _collinear(name: str, dependent: Sequence[int], labels: Sequence[str] | None, intercept: bool) -> str:
    column, *others = (f"{j} ({labels[j]!r})" if labels else str(j) for j in dependent)
    if not others:
        cause = "is constant, and so collinear with the intercept" if intercept else "is all zeros"
        return f"column {column} of {name} {cause}"
    listed = ", ".join(others[:8]) + (", ..." if len(others) > 8 else "")
    return f"column {column} of {name} is collinear with column{'s' * (len(others) > 1)} {listed}"
