"""Chooses the fits that are large, and makes them. Their covariance waits until it is asked for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import NoMaximumError
from gibbs._base.progress import Progress
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._model.parameter import F
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.arguments.prepare import noise_predictors, outputs_of, prepare
from gibbs._stats.fitting.arguments.survey import count_rows
from gibbs._stats.fitting.objective.design import CONSTANT, Design
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.outcomes import Ranges
from gibbs._stats.fitting.objective.predictors import Linear
from gibbs._stats.fitting.objective.rows import ArrayRows, Block, SparseRows
from gibbs._stats.fitting.results.evidence import Evidence
from gibbs._stats.fitting.results.record import Record, make_record, names_of
from gibbs._stats.fitting.search.convergence import warn
from gibbs._stats.fitting.search.solve import refine
from gibbs._stats.fitting.search.start import starting_points

from .columns import MOST_FACTORISED, Columns
from .conjugate import Objective, maximise
from .noise import has_many_outputs, noise_record

# With fewer coefficients than this, Newton's method on the whole Hessian is as quick.
_MANY = 400


def large_fit(options: Options, rows: ArrayRows) -> tuple[Record, Callable[[], Evidence]] | None:
    """The estimates and a way to their errors, or None if the ordinary search suits the problem better."""
    block, family = rows.block, family_of(options.loss)
    if block.X is None and has_many_outputs(options, block):
        noise = noise_record(options, block)
        return noise, lambda: _with_errors(options, rows, noise)
    if block.X is None or not len(block):
        return None
    is_sparse, (n, p) = isinstance(block.X, SparseRows), block.X.shape
    guess = block.y.shape[1] if block.y.ndim == 2 else np.nanmax(block.y) if family.has_classes else 1
    is_large = (p + 1) * guess > _MANY and (guess > 1 or p > n / 2 or p > 4 * _MANY)
    if not (is_sparse or (is_large and (options.ridge or (guess > 1 and p < n / 2)))):
        return None
    if why := _obstacle(options, block):
        if is_sparse and p > MOST_FACTORISED:
            raise ValueError(f"X is sparse with over {MOST_FACTORISED} columns, so the fit cannot have {why}")
        return None
    try:
        record = _estimate(options, block)
    except NoMaximumError:
        # The ordinary search knows more about the cause, and what `lenient` makes of it.
        if is_sparse or (p + 1) * guess > 10 * _MANY:
            raise
        return None
    return None if record is None else (record, lambda: _with_errors(options, rows, record))


def _obstacle(options: Options, block: Block) -> str | None:
    loss, family = options.loss, family_of(options.loss)
    if any(name.endswith("_X") for name in block.arrays()) or block.scale is not None:
        return "a scale or a shape that is modelled or given by row"
    if Ranges.of(block):
        return "a Censored y"
    has_rows = any(shape.row_axes for shape in family.shapes.values())
    if has_rows or family.has_vectors or family.combination or family.formulas.class_logits:
        return f"the loss {loss!r}"
    # A rounded kink has a slope, and the branches of a family with a link are in y alone.
    is_smooth = family.formulas.rounded_width or (family.has_log_z and not family.predicts_y)
    if not is_smooth and (family.energy.may_have_breakpoints or family.energy.switches != ()):
        return "a loss with kinks"
    if not isinstance(block.X, SparseRows) and (options.learn or not family.is_convex(*loss.shape.values())):
        return "several maxima"
    return None


def _estimate(options: Options, given: Block) -> Record | None:
    loss, family, matrix = options.loss, family_of(options.loss), given["X"]
    block = dataclasses.replace(given, X=None)
    counted, block = count_rows(loss, ArrayRows(block)), block.cleaned()
    width = outputs_of(family, dataclasses.replace(block, X=matrix), counted, None)
    X = matrix.matrix if isinstance(matrix, SparseRows) else np.asarray(matrix, float)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    with np.errstate(all="ignore"):
        columns = Columns(X if block.index is None else X[block.index], weights, options.intercept)
        if not np.isfinite(columns.squares).all():
            for piece in given.pieces():
                piece.require_finite(piece["X"], "X")
            raise ValueError("X has values whose squares are out of range; change its units")
    if not options.ridge and not _has_full_rank(columns, options):
        return None
    # It only counts and names the columns.
    design = Design(columns.centre, np.zeros((columns.p, 1)), options.intercept)
    mean = Linear(F, design, width, reference=family.has_classes)
    noise = noise_predictors(options, mean, block, counted, lambda name: (CONSTANT, None))
    model = Model(loss, mean, tuple(noise), width)
    scale = np.ones(width or 1) if model.scale.size else model.scale.typical(np.empty(0))
    objective = Objective(loss, scale, columns, block, options.ridge, options.symmetric)
    with Progress("fit", options.progress) as report, np.errstate(all="ignore"):
        coefficients, f, converged = _search(objective, model, options, report)
    if not converged:
        warn("fit stopped short of the maximum; rescale the columns of X, or raise the ridge penalty")
    table = columns.natural(coefficients)[not options.intercept :, family.has_classes :]
    loss, scale = objective.loss, objective.scale
    scale = float(np.ravel(scale)[0]) if width is None or not np.ndim(scale) else scale
    noise_params = [
        np.log(np.ravel(scale))[: model.scale.size],
        [loss.shape[name] for name in options.learned],
    ]
    params = np.concatenate([table.T.ravel(), *noise_params])
    is_sampling = options.weight_kind == "sampling" if options.weight_kind else not counted.whole
    log_likelihood = objective.likelihood(f, ())
    return Record(
        source="fit",
        loss=loss,
        learn=options.learned,
        names=[name for p in model.predictors for name in names_of(model, p, options.labels)],
        params=params,
        theta=np.empty(0),
        slopes=np.empty((0, 0)),
        n_coefficients=table.size,
        width=width,
        design=design,
        shift=None,
        scale=scale,
        n_scales=len(model.scale.outputs),
        scale_design=CONSTANT if model.scale.size else None,
        labels=options.labels,
        log_likelihood=float(log_likelihood),
        n_obs=float(counted.count if is_sampling else counted.total),
        n_rows=len(given),
        ridge=options.ridge,
        converged=converged,
        local=bool(options.learn or (options.ridge and model.scale.size))
        or not family.is_convex(*loss.shape.values()),
        at_boundary=[name for name in options.learned if loss.shape[name] in family.shapes[name].link],
        weight_kind="sampling" if is_sampling else None if counted.total == counted.count else "frequency",
        weight_unit=counted.total / counted.count if is_sampling else 1.0,
        has_offset=block.f is not None,
        by_row=[name for name in family.shapes if name in block.others],
    )


def _has_full_rank(columns: Columns, options: Options) -> bool:
    """False leaves a dense matrix to the ordinary search, which tells collinear from ill-conditioned."""
    if columns.p > MOST_FACTORISED or columns.p >= columns.n:
        problem = f"has {columns.p} columns, too many to check for collinearity"
    elif (j := columns.first_dependent()) is not None:
        labels = options.labels.get("X")
        column = f"{j} ({labels[j]!r})" if labels else j
        problem = f"has a column, {column}, that is collinear with those before it; drop it"
    else:
        return True
    if columns.is_sparse:
        raise ValueError(f"X {problem}, or add a ridge penalty")
    return False


def _search(
    objective: Objective, model: Model, options: Options, report: Progress
) -> tuple[Array, Array, bool]:
    """Take turns at the coefficients and at the noise, if any of that is learned."""
    family, columns, block = model.family, objective.columns, objective.block
    coefficients = np.zeros((columns.p + 1, model.width or 1))
    learns_noise = model.size > model.mean.size
    if family.is_scalar:
        y = block.y.reshape(len(block), -1)
        if family.is_location_scale:
            # Least squares, which for a quadratic loss without a penalty is the answer.
            y = y if block.f is None else y - block.f.reshape(len(y), -1)
            solve, residuals = columns.solver(1.0, options.ridge), y
            # A second round mends the rounding of the first, unless the columns are nearly orthogonal.
            for is_last in [True] if columns.is_well_conditioned else [False, True]:
                weighted = residuals if block.weights is None else residuals * block.weights[:, None]
                coefficients += solve(columns.transposed_times(weighted) - objective.pull(coefficients))
                residuals = y if is_last else y - columns.times(coefficients)
        else:
            level = family.f.link(np.average(y, axis=0, weights=columns.weights))
            offset = 0 if block.f is None else np.average(block.f, axis=0, weights=columns.weights)
            coefficients[0] = np.nan_to_num(level - offset, posinf=0, neginf=0) * options.intercept
    f, converged = objective.predictions(coefficients), False
    is_solved = family.is_quadratic and family.is_location_scale and not options.ridge
    for _ in range(100):
        before = np.hstack([objective.scale, *objective.loss.shape.values()])
        if learns_noise:
            objective.loss, objective.scale = _best_noise(objective, options, f)
        after = np.hstack([objective.scale, *objective.loss.shape.values()])
        if is_solved or (converged and np.allclose(before, after, rtol=1e-7, atol=0)):
            return coefficients, f, True
        unit = objective.scale if family.has_scale or not family.predicts_y else np.std(block.y) or 1.0
        coefficients, f, converged = maximise(objective, coefficients, report, unit)
        if not (learns_noise and converged):
            return coefficients, f, converged
    return coefficients, f, False


def _best_noise(objective: Objective, options: Options, f: Array) -> tuple[Loss, Values]:
    loss, family, block = objective.loss, objective.family, objective.block
    if family.is_quadratic and family.is_location_scale:
        y, weights = block.y.reshape(f.shape), objective.columns.weights
        residuals = y - f
        squares = weights / weights.sum() @ np.square(residuals, out=residuals)
        if np.any(squares <= 1e-26 * np.square(np.abs(y[:256]).max(axis=0))):
            raise NoMaximumError(
                "the likelihood has no maximum: the scale runs to 0, because the model interpolates the "
                "data; fix it with scale="
            )
        return loss, np.sqrt(2 * loss.given(0.0).energy(1.0) * squares)
    given = dataclasses.replace(options, loss=loss, ridge=0.0)
    record = noise_record(given, dataclasses.replace(block, f=f.reshape(block.y.shape)))
    assert record.scale is not None
    return record.loss, record.scale


def _with_errors(options: Options, rows: ArrayRows, record: Record) -> Evidence:
    """The ordinary problem, at these estimates."""
    problem, _ = prepare(options, rows)
    model, theta = problem.model, np.empty(problem.model.size)
    if model.mean.size:
        table = record.params[: record.n_coefficients].reshape(len(model.mean.outputs), -1).T.copy()
        table[0] -= 0 if model.shift is None else model.shift
        theta[model.mean.span] = linalg.lstsq(model.mean.design.to_natural(), table, rcond=0)[0].T.ravel()
    theta[model.scale.span] = np.log(np.ravel(np.asarray(record.scale)))[: model.scale.size]
    for p in model.shapes:
        theta[p.span] = np.clip(p.parameter.link(record.loss.shape[p.name]), -30, 30) if p.size else ()
    with np.errstate(all="ignore"):
        _, spread = starting_points(problem.on_sample(problem.sample), None)
    solution = refine(dataclasses.replace(problem, spread=spread), theta)
    found = make_record(record.source, options, solution)
    if not math.isclose(found.log_likelihood, record.log_likelihood, rel_tol=1e-6, abs_tol=1e-3):
        raise ValueError("the data has changed since the fit, which refers to it without a copy; fit again")
    return Evidence(dataclasses.replace(found, params=record.params), options, solution)
