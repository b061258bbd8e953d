"""The steps from a caller's arguments to a Fit."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array
from gibbs._base.deferred import DeferredArrayError
from gibbs._base.errors import NoMaximumError
from gibbs._base.frames import column_names
from gibbs._base.progress import Progress
from gibbs._distribution.distribution import Loss
from gibbs._distribution.likelihood import labels_of
from gibbs._model.loss import family_of
from gibbs._stats.predictions import as_rows, label_rows, refuse_probabilities

from .arguments import inputs
from .arguments.options import Options
from .arguments.prepare import prepare
from .large.estimation import large_fit
from .objective.nonlinear import Function, Nonlinear
from .objective.problem import Problem, typical_size
from .objective.rows import ArrayRows, Rows
from .results.evidence import Evidence
from .results.fit import Fit
from .results.record import make_record
from .search.convergence import warn, warn_unless_converged
from .search.solve import estimate


def estimate_linear(
    loss: Loss,
    X: ArrayLike,
    y: ArrayLike,
    *,
    scale_X: object = None,
    weights: object = None,
    **options: object,
) -> Fit:
    """`fit`, with any of the `Options`."""
    return estimate_arrays(Options(loss, **options), X=X, y=y, scale_X=scale_X, weights=weights)  # type: ignore[arg-type]


def estimate_noise(
    loss: Loss, y: ArrayLike, f: ArrayLike, *, weights: object = None, **options: object
) -> Fit:
    """`fit_noise`, with any of the `Options`."""
    return estimate_arrays(Options(loss, **options), y=y, f=f, weights=weights)  # type: ignore[arg-type]


def estimate_arrays(options: Options, **arguments: object) -> Fit:
    """Fit to y and the other arrays of a `Block`, by their names there."""
    options = _labelled(options, arguments)
    try:
        arrays = inputs.as_arrays(**arguments)
    except DeferredArrayError as deferred:
        adapter = deferred.adapter
    else:
        rows = _in_memory(options, arrays)
        with options.row_order.naming_columns():
            large = large_fit(options, rows)
        return Fit._deferring(*large) if large else _run(options, rows)
    return estimate_chunked(options, adapter.rows(options.loss, **arguments))


def estimate_chunked(options: Options, rows: Rows) -> Fit:
    if inputs.is_scale_by_row(options, (rows.n_rows, *rows.sample(1).y.shape[1:])):
        raise ValueError("with chunked arrays, scale must be a number or one per output")
    return _run(options, rows)


def estimate_nonlinear(
    options: Options, model: Function, jac: Function | None, w0: ArrayLike, **arguments: object
) -> Fit:
    for name, function in (("model", model), ("jac", jac)):
        if not callable(function) and (name == "model" or function is not None):
            raise TypeError(f"{name} must be a function of w; got {type(function).__name__}")
    w = np.atleast_1d(inputs.as_array("w0", w0)).astype(np.float64)
    if w.ndim != 1 or not len(w) or not np.isfinite(w).all():
        raise ValueError(f"w0 must be a vector of finite numbers; got {w!r}")
    options, family = _labelled(options, arguments), family_of(options.loss)
    rows = _in_memory(options, inputs.as_arrays(**arguments))
    block = rows.block
    kept = slice(None) if block.weights is None else block.weights != 0
    y = np.abs(block.y[kept].astype(np.float64))
    # The norm of y, without any fill values.
    size = np.linalg.norm(np.minimum(y, 1e6 * typical_size(y))) if family.predicts_y else np.sqrt(len(y))
    mean = Nonlinear(model, jac, w, float(size) if np.isfinite(size) else 0.0, kept)
    if options.row_order:
        options.row_order.meet("model(w)", model(w.copy()))
    logits = family.has_classes and y.ndim == 1
    if mean.shape[: len(mean.shape) - logits] != block.y.shape:
        wanted = f"({len(block)}, classes)" if logits else block.y.shape
        raise ValueError(f"model(w) must have shape {wanted} to match y; got {mean.shape}")
    block.take(np.arange(len(block))[kept]).require_finite(mean.call(w)[kept], "model(w0)")
    return _run(options, rows, mean, w)


def _labelled(options: Options, arguments: dict[str, object]) -> Options:
    names = {name: column_names(a) for name, a in arguments.items() if name != "weights"}
    labels = label_rows(**arguments, scale=options.scale)
    labels.joined(labels_of(options.loss).shifted(1 + family_of(options.loss).is_scalar))  # at the outputs
    return dataclasses.replace(options, labels=names, row_order=labels)


def _in_memory(options: Options, arrays: dict[str, Array]) -> ArrayRows:
    if "f" in arrays:
        scale = {} if options.scale is None else {"scale": inputs.as_array("scale", options.scale)}
        arrays = as_rows(family_of(options.loss), **arrays, **scale)
        options = dataclasses.replace(options, scale=arrays.pop("scale", None))
    y, weights = arrays.pop("y"), arrays.pop("weights", None)
    if inputs.is_scale_by_row(options, y.shape):
        arrays["scale"] = inputs.as_array("scale", options.scale)
    return inputs.gather(options.loss, y, weights, **arrays)


def _run(options: Options, rows: Rows, mean: Nonlinear | None = None, w0: Array | None = None) -> Fit:
    with options.row_order.naming_columns():
        problem, flaw = prepare(options, rows, mean)
    if problem.sample.f is not None and problem.sample.X is None:
        refuse_probabilities(problem.model.family, problem.sample.y, problem.sample.f)
    source = "fit_model" if mean else "fit_noise" if problem.sample.X is None else "fit"
    if flaw is not None:
        warn(f"{flaw}; returning the coefficients of least norm")
    with Progress(source, options.progress) as report:
        try:
            solution = estimate(problem, report, w0)
        except NoMaximumError as error:
            if not options.lenient:
                raise
            warn(f"{error}. Returning a finite estimate instead")
            options = _regularised(options, problem, error)
            solution = estimate(prepare(options, rows)[0], report)
    warn_unless_converged(source, solution)
    return Fit._of(Evidence(make_record(source, options, solution), options, solution))


def _regularised(options: Options, problem: Problem, error: NoMaximumError) -> Options:
    """Options under which the maximum exists: a fixed scale and shapes, or else a slight penalty."""
    model = problem.model
    if model.size == model.mean.size:
        sizes = np.linalg.svd(model.mean.design.transform, compute_uv=False)
        return dataclasses.replace(options, ridge=1e-6 * problem.total / float(np.median(sizes)) ** 2)
    scale = 1e5 * (problem.floor if model.width and model.family.is_scalar else problem.floor.max())
    if model.family.has_logits or error.scale_diverges:
        scale = 1.0 if model.family.has_logits else 10 * np.ptp(problem.sample.y)
    return dataclasses.replace(options, scale=scale if model.family.has_scale else None, learn=())
