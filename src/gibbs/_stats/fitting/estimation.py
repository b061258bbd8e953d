"""The steps from a caller's arguments to a Fit."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._base.deferred import DeferredArrayError
from gibbs._base.errors import NoMaximumError
from gibbs._base.frames import column_names
from gibbs._base.progress import Progress
from gibbs._distribution.distribution import Loss
from gibbs._distribution.likelihood import labels_of
from gibbs._model.loss import family_of
from gibbs._stats.predictions import as_rows, label_rows, refuse_means, refuse_probabilities

from .arguments import inputs
from .arguments.options import Options
from .arguments.prepare import prepare
from .large.estimation import large_fit
from .objective.nonlinear import Function, Nonlinear
from .objective.outcomes import RANGES, core_of, has_residuals, response, split
from .objective.problem import Problem, typical_size
from .objective.rows import ArrayRows, Rows
from .results.evidence import Evidence
from .results.fit import Fit
from .results.record import make_record
from .search.convergence import warn, warn_unless_converged
from .search.solve import estimate


def estimate_linear(loss: Loss, X: ArrayLike, y: object, **options: object) -> Fit:
    """`fit`, with any of its arrays and of the `Options`."""
    arrays = {name: options.pop(name, None) for name in ("shape_X", "offset", "scale_X", "weights")}
    return estimate_arrays(Options(loss, **options), X=X, y=y, **arrays)  # type: ignore[arg-type]


def estimate_noise(loss: Loss, y: object, f: ArrayLike, **options: object) -> Fit:
    """The same for `fit_noise`."""
    arrays = {name: options.pop(name, None) for name in ("shape_X", "scale_X", "weights")}
    return estimate_arrays(Options(loss, **options), y=y, f=f, **arrays)  # type: ignore[arg-type]


def estimate_arrays(
    options: Options, shape_X: Mapping[str, object] | None = None, **arguments: object
) -> Fit:
    """Fit to y, an offset, and the other arrays of a `Block`, by their names there."""
    if shape_X is not None:
        options = options.modelling(shape_X)
        arguments |= {f"{name}_X": matrix for name, matrix in shape_X.items()}
    options = _labelled(options, arguments)
    if (offset := arguments.pop("offset", None)) is not None:
        arguments["f"] = inputs.read_lazily("offset", offset)
    arguments |= split(inputs.check_outcome(options.loss, arguments["y"]))
    try:
        arrays = inputs.as_arrays(**arguments)
    except DeferredArrayError as deferred:
        adapter = deferred.adapter
    else:
        rows = _in_memory(options, arrays)
        with options.row_order.naming_columns():
            large = large_fit(options, rows)
        return Fit._deferring(*large) if large else _run(options, rows)
    has_arrays = any(map(np.ndim, options.loss.shape.values()))
    shapes = inputs.shapes_by_row(options.loss, adapter.read("y", arguments["y"]).shape) if has_arrays else {}
    return estimate_chunked(options, adapter.rows(options.loss, **arguments, **shapes))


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
    arguments |= split(inputs.check_outcome(options.loss, arguments["y"]))
    rows = _in_memory(options, inputs.as_arrays(**arguments))
    block = rows.block
    kept = slice(None) if block.weights is None else block.weights != 0
    y = np.abs(response(options.loss, block.y[kept].astype(np.float64)))
    y, is_centre = np.where(np.isfinite(y), y, 0.0), has_residuals(family_of(core_of(options.loss)))
    # The norm of y, without any fill values.
    size = np.linalg.norm(np.minimum(y, 1e6 * typical_size(y))) if is_centre else np.sqrt(len(y))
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
    names = {name: column_names(a) for name, a in arguments.items() if name not in ("weights", "offset")}
    labels = options.row_order.joined(label_rows(**arguments, scale=options.scale))
    if own := labels_of(options.loss):
        # A shape's last axis meets y's.
        is_scalar = family_of(options.loss).is_scalar
        labels.joined(own.shifted(1 + (is_scalar and len(np.shape(arguments["y"])) > 1)))  # type: ignore[call-overload]
    return dataclasses.replace(options, labels=names | options.labels, row_order=labels)


def _in_memory(options: Options, arrays: dict[str, Array]) -> ArrayRows:
    if "X" not in arrays and "f" in arrays:
        scale = {} if options.scale is None else {"scale": inputs.as_array("scale", options.scale)}
        matrices = {name: arrays.pop(name) for name in list(arrays) if name.endswith("X")}
        like_y = {name: arrays.pop(name) for name in RANGES if name in arrays}
        like_y |= inputs.shapes_by_row(options.loss, arrays["y"].shape)
        arrays = as_rows(family_of(options.loss), **arrays, **scale)
        arrays |= matrices | {name: array.reshape(arrays["y"].shape) for name, array in like_y.items()}
        options = dataclasses.replace(options, scale=arrays.pop("scale", None))
    else:
        arrays |= inputs.shapes_by_row(options.loss, arrays["y"].shape)
    y, weights = arrays.pop("y"), arrays.pop("weights", None)
    if inputs.is_scale_by_row(options, y.shape):
        arrays["scale"] = inputs.as_array("scale", options.scale)
    return inputs.gather(options.loss, y, weights, **arrays)


def _run(options: Options, rows: Rows, mean: Nonlinear | None = None, w0: Array | None = None) -> Fit:
    with options.row_order.naming_columns():
        problem, flaw = prepare(options, rows, mean)
    if problem.sample.f is not None and problem.sample.X is None:
        refuse_probabilities(problem.model.family, problem.sample.y, problem.sample.f)
        if problem.sample.others.keys().isdisjoint(RANGES):
            refuse_means(problem.model.family, problem.sample.y, problem.sample.f)
    source = "fit_model" if mean else "fit_noise" if problem.sample.X is None else "fit"
    if flaw is not None:
        warn(f"{flaw}; returning the coefficients of least norm")
    with Progress(source, options.progress) as report:
        try:
            solution = estimate(problem, report, w0)
        except NoMaximumError as error:
            if not options.lenient:
                raise
            options = _regularised(options, problem, error)
            warn(f"{error}. Returning a finite estimate instead")
            solution = estimate(prepare(options, rows)[0], report)
    warn_unless_converged(source, solution)
    return Fit._of(Evidence(make_record(source, options, solution), options, solution))


def _regularised(options: Options, problem: Problem, error: NoMaximumError) -> Options:
    """Options under which the maximum exists: a fixed scale and shapes, or else a slight penalty."""
    model = problem.model
    if model.size == model.mean.size:
        sizes = linalg.svd(model.mean.design.transform, compute_uv=False)
        if not sizes.size:  # an intercept is not penalised
            raise error
        return dataclasses.replace(options, ridge=1e-6 * problem.total / float(np.median(sizes)) ** 2)
    scale = 1e5 * (problem.floor if model.width and model.family.is_scalar else problem.floor.max())
    if model.family.has_logits or error.scale_diverges:
        scale = 1.0 if model.family.has_logits else 10 * np.ptp(problem.sample.y)
    return dataclasses.replace(options, scale=scale if model.family.has_scale else None, learn=())
