"""Turn a loss, its options and some rows into a Problem, refusing what cannot be fitted."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.errors import NoMaximumError
from gibbs._distribution.distribution import Loss
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._model.parameter import IDENTITY, LOG, SCALE, F
from gibbs._stats.fitting.objective.design import CONSTANT, Design, whiten
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import Ranges, core_of, has_residuals, in_core, response
from gibbs._stats.fitting.objective.predictors import EPSILON, Constant, Fixed, Linear, Predictor
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block, Rows

from .options import Options
from .survey import Survey, count_rows

_SAMPLE_ROWS = 4096
# A search and its errors hold several square matrices of this side, each of about 1 GB.
MOST_PARAMETERS = 12_000
_Designs = Callable[[str], tuple[Design, object]]


def prepare(options: Options, rows: Rows, nonlinear: Nonlinear | None = None) -> tuple[Problem, str | None]:
    """The problem, and what is degenerate about its columns if that was let through."""
    loss, family = options.loss, family_of(options.loss)
    counted, raw = count_rows(loss, rows), rows.sample(_SAMPLE_ROWS)
    if raw.X is not None and 32 * raw.X.shape[1] > _SAMPLE_ROWS:
        raw = rows.sample(32 * raw.X.shape[1])
    width = outputs_of(family, raw, counted, nonlinear)
    if raw.X is not None:
        _refuse_size((raw.X.shape[1] + options.intercept) * ((width or 1) - family.has_classes))
    sample, design_of = raw.cleaned(), functools.partial(_design, options, rows, raw, counted)
    mean: Predictor = nonlinear or Fixed(F, width=width, by_row=True)
    core, flaw, shift = family_of(core_of(loss)), None, None
    if core is not family and not rows.sum(functools.partial(_count_in_core, loss)):
        raise NoMaximumError("the likelihood has no maximum: every y is 0, so nothing is known of the others")
    y = response(loss, sample.y).reshape(len(sample), -1)
    y = y if core is family and core.predicts_y else np.where(np.isfinite(y), y, 0.0)
    magnitude, fine = size, _ = _sizes(y)
    if sample.X is not None:
        design, flaw = design_of("X")
        mean = Linear(F, design, width, reference=family.has_classes)
        if options.intercept and is_translation_invariant(loss) and sample.f is None:
            shift = np.median(y, axis=0)
            # If most of y is a fill value, taking it away would round off the rest.
            shift *= np.abs(shift) <= 1e6 * fine
            (magnitude, fine), shift = _sizes(y - shift), shift if width else shift[0]
    model = Model(
        loss, mean, tuple(noise_predictors(options, mean, sample, counted, design_of)), width, shift
    )
    _refuse_size(model.size)
    if mean.size and core.predicts_y and any(m > 1e140 or 0 < m < 1e-130 for m in magnitude):
        raise ValueError(
            f"y has a typical size of {magnitude}, whose square is out of range; change its units"
        )
    if not mean.size and max(counted.count, counted.total) * (width or 1) < model.size:
        raise ValueError(f"too few rows: {counted.count} cannot determine {model.size} parameters")
    floor = 2 * EPSILON * size + 1e-13 * magnitude * bool(mean.size)
    floor = np.where(floor > 0, floor, 1e-100) if core.predicts_y else floor * has_residuals(core) + 1e-13
    sampling = options.weight_kind == "sampling" if options.weight_kind else not counted.whole
    sizes = counted.total, counted.count, magnitude, fine, floor
    return Problem(model, rows, sample, *sizes, options.ridge, options.symmetric, sampling), flaw


def _refuse_size(size: int) -> None:
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"this needs the covariance of {size:,} coefficients, which would take {8e-9 * size**2:,.1f} GB; "
            f"the limit is {MOST_PARAMETERS:,} coefficients"
        )


def _count_in_core(loss: Loss, block: Block) -> int:
    exact = True if (ranges := Ranges.of(block)) is None else ranges.exact
    return int(np.count_nonzero(~(np.isnan(in_core(loss, block.y)) & exact)))


def is_translation_invariant(loss: Loss) -> bool:
    return family_of(loss).has_vectors or family_of(loss).is_location_scale


def _sizes(y: Array) -> tuple[Array, Array]:
    """Per output, the upper quartile of |y| or else its largest, and the lowest decile of those above 0."""
    ordered, n = np.sort(np.abs(y), axis=0), len(y)
    usual, zeros = ordered[3 * n // 4], np.sum(ordered == 0, axis=0)
    fine = ordered[np.minimum(zeros + (n - zeros) // 10, n - 1), np.arange(y.shape[1])]
    return np.where(usual > 0, usual, ordered[-1]), fine


def noise_predictors(
    options: Options, mean: Predictor, sample: Block, counted: Survey, design_of: _Designs
) -> Iterator[Predictor]:
    """Of the scale, then of the learned shapes, then of the others."""
    family, learned, width = family_of(options.loss), options.learned, mean.width
    scale, learns_covariance = family.scale or SCALE, family.has_covariance and options.learn
    given: dict[str, Values] = {"scale": 1.0, **options.loss.shape}
    by_row = family.shapes.keys() & sample.others
    given |= {name: np.median(sample[name], axis=0) for name in by_row}
    if sample.scale is not None:
        given["scale"], by_row = np.median(sample.scale, axis=0), by_row | {"scale"}
    elif options.scale is not None:
        given["scale"] = np.array(options.scale, float)[()]
    elif family.has_scale and (scale.learned or not mean.size) and not learns_covariance:
        learned.append("scale")
    for name in dict.fromkeys(["scale", *options.learned, *family.shapes]):
        parameter, has_matrix = family.shapes.get(name, scale), sample.get(f"{name}_X") is not None
        if has_matrix and name not in learned:
            why = "stays 1 beside a learned chol" if learns_covariance else "is fixed, or the loss has none"
            raise ValueError(f"{name}_X models a learned {name}, but here it {why}")
        if name not in learned:
            value = np.eye(width or 1) if given[name] is None else given[name]
            yield Fixed(parameter, given=value, by_row=name in by_row)
        elif parameter.is_cholesky:
            for i, j in np.transpose(np.tril_indices(width or 1)).tolist():
                yield Constant(parameter._replace(link=LOG if i == j else IDENTITY), entry=(i, j))
        elif parameter.ordered:
            for k, cut in enumerate(_even_cuts(counted, np.size(given[name]))):
                yield Constant(parameter._replace(link=IDENTITY), entry=(k,), start=cut)
        else:
            # Each output has its own scale, and they share the shapes.
            own = width if name == "scale" and family.is_scalar and not family.has_logits else None
            p = Constant(scale, width=own) if name == "scale" else Constant.at(parameter, float(given[name]))
            design = design_of(f"{name}_X")[0] if has_matrix else CONSTANT
            yield p if design.is_constant else Linear(parameter, design, own, start=p.start)


def _even_cuts(counted: Survey, size: int) -> list[float]:
    """The best ones at f = 0. A step that disorders them has no likelihood, so a search keeps their order."""
    if (absent := next(j for j in itertools.count() if j not in counted.classes)) <= size:
        raise NoMaximumError(
            f"level {absent} never occurs in y, so a cut has no place of its own; give one cut fewer than "
            "there are levels, and number them 0, 1, 2, ..."
        )
    below = np.cumsum([counted.classes[j] for j in range(size + 1)])
    return np.log(below[:-1] / (below[-1] - below[:-1])).tolist()


def outputs_of(family: Family, sample: Block, counted: Survey, nonlinear: Nonlinear | None) -> int | None:
    """The length of a row of predictions."""
    y = sample.y
    if family.has_vectors and y.ndim != 2:
        raise ValueError(f"{family.name} needs y of shape (n, k); got {y.ndim} dimension")
    if not family.has_classes:
        return y.shape[1] if y.ndim == 2 else None
    if sample.X is None:
        width = (nonlinear or sample["f"]).shape[1]
        if max(counted.classes) >= width:
            raise ValueError(f"y holds the label {max(counted.classes)}, but there are {width} logits")
        return width
    width = y.shape[1] if y.ndim == 2 else max(2, max(counted.classes) + 1)
    if sample.f is not None and sample.f.shape[1] != width:
        raise ValueError(f"offset has {sample.f.shape[1]} logits, but y has {width} classes")
    if (absent := next(j for j in itertools.count() if j not in counted.classes)) < width:
        raise NoMaximumError(
            f"class {absent} never occurs in y, so its logit runs to -inf; number them 0, 1, 2, ..."
        )
    return width


def _design(
    options: Options, rows: Rows, raw: Block, counted: Survey, name: str
) -> tuple[Design, str | None]:
    matrix, is_mean, flaw = raw[name], name == "X", None
    intercept = bool(options.intercept) or not is_mean
    tolerated = is_mean and (options.ridge > 0 or options.lenient)
    beside_cuts = is_mean and any(family_of(options.loss).shapes[name].ordered for name in options.learned)
    if (size := matrix.shape[1] + (intercept or beside_cuts)) == 0:
        raise ValueError("X has no columns and intercept is False, so there is nothing to predict with")
    if counted.count < size:
        flaw = f"too few rows: {counted.count} cannot determine the {size} coefficients of {name}"
        if not tolerated:
            raise ValueError(flaw + "; use fewer columns, or a ridge penalty" * is_mean)
    precision = max(EPSILON, float(np.finfo(matrix.dtype).eps) / 8 if matrix.dtype.char == "f" else 0)
    intercept, sample = intercept or beside_cuts, raw.cleaned()
    design, dependent = whiten(rows, sample, name, intercept, counted.total, precision)
    if beside_cuts:
        # They take the place of the intercept. Leverage is that of f alone, so it needs the true centre.
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        centre = design.centre + weights / weights.sum() @ (sample[name] - design.centre)
        design = dataclasses.replace(design, centre=centre, intercept=False)
    if dependent and flaw is None:
        labels = options.labels.get(name)
        column, *others = (f"{j} ({labels[j]!r})" if labels else str(j) for j in dependent)
        cause = "is constant, and so collinear with the intercept" if intercept else "is all zeros"
        if others:
            listed = ", ".join(others[:8]) + ", ..." * (len(others) > 8)
            cause = f"is collinear with column{'s' * (len(others) > 1)} {listed}"
        flaw = f"column {column} of {name} {cause}"
        if not tolerated:
            raise ValueError(f"{flaw}; drop it" + ", or add a ridge penalty" * is_mean)
    if design.size == 0 and not beside_cuts:
        raise ValueError("X is all zeros and intercept is False, so there is nothing to predict with")
    return design, None if options.ridge else flaw
