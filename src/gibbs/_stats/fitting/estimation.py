"""The steps from checked arguments to a Fit, with the options that the rest of the library needs."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from gibbs._base.deferred import DeferredArrayError
from gibbs._base.errors import NoMaximumError
from gibbs._base.progress import Progress
from gibbs._model.loss import family_of
from gibbs._stats.inputs import RowOrder

from .arguments import inputs
from .arguments.prepare import Options, prepare
from .objective.curve import CurveMean
from .objective.design import describe_first
from .objective.problem import Problem, typical_size
from .objective.rows import Array, ArrayRows, Block, Rows
from .results.evidence import Evidence
from .results.fit import Fit
from .results.record import make_record
from .search.climb import LARGE
from .search.convergence import warn, warn_unless_converged
from .search.solve import estimate


def estimate_linear(
    loss: Any,
    X: Any,
    y: Any,
    *,
    scale: Any = None,
    learn: Any = (),
    scale_X: Any = None,
    weights: Any = None,
    weight_kind: str | None = None,
    intercept: bool = True,
    ridge: float = 0.0,
    progress: bool = False,
    lenient: bool = False,
    symmetric: bool = False,
) -> Fit:
    """`fit`. If ``lenient``, degenerate data gives a warning and finite, least-norm estimates.

    If ``symmetric``, a penalty on three or more classes does not depend on which is the reference.
    """
    labels = {name: inputs.labels_of(value) for name, value in (("X", X), ("scale_X", scale_X), ("y", y))}
    options = inputs.checked_options(
        loss,
        learn,
        ridge,
        scale=scale,
        intercept=bool(intercept),
        lenient=lenient,
        symmetric=symmetric,
        labels=labels,
        weight_kind=weight_kind,
    )
    return _estimate("fit", options, progress, X=X, y=y, scale_X=scale_X, weights=weights)


def estimate_noise(
    loss: Any,
    y: Any,
    f: Any,
    *,
    scale: Any = None,
    learn: Any = (),
    weights: Any = None,
    weight_kind: str | None = None,
    progress: bool = False,
    lenient: bool = False,
) -> Fit:
    """`fit_noise`, with ``lenient`` as in `estimate_linear`."""
    options = inputs.checked_options(
        loss, learn, scale=scale, lenient=lenient, weight_kind=weight_kind, labels={"y": inputs.labels_of(y)}
    )
    return _estimate("fit_noise", options, progress, y=y, f=f, weights=weights)


def _estimate(source: str, options: Options, progress: bool, **arguments: Any) -> Fit:
    try:
        arrays = inputs.as_arrays(**arguments)
    except DeferredArrayError as deferred:
        arrays, adapter = None, deferred.adapter
    if arrays is None:
        return estimate_chunked(options, adapter.rows(options.loss, **arguments), progress)
    y, weights = arrays.pop("y"), arrays.pop("weights", None)
    if "f" in arrays:
        y, arrays["f"], weights = inputs.align(options.loss, y, arrays["f"], weights)
    options, rows = _in_memory(_with_row_order(options, **arguments), y, weights, **arrays)
    return _run(source, options, rows, progress)


def estimate_curve(
    loss: Any,
    model: Any,
    w0: Any,
    y: Any,
    jac: Any,
    scale: Any,
    learn: Any,
    weights: Any,
    weight_kind: str | None,
    progress: bool,
) -> Fit:
    options = inputs.checked_options(
        loss, learn, scale=scale, weight_kind=weight_kind, labels={"y": inputs.labels_of(y)}
    )
    for name, function in (("model", model), ("jac", jac)):
        if not callable(function) and (name == "model" or function is not None):
            raise TypeError(f"{name} must be a function of w; got {type(function).__name__}")
    w = np.atleast_1d(inputs.as_array("w0", w0)).astype(np.float64)
    if w.ndim != 1 or not len(w) or not np.isfinite(w).all():
        raise ValueError(f"w0 must be a vector of finite numbers; got {w!r}")
    outcomes = inputs.as_array("y", y)
    options, rows = _in_memory(_with_row_order(options, y=y, weights=weights), outcomes, weights)
    return _run("fit_model", options, rows, progress, _checked_curve(loss, model, jac, w, rows.block), w)


def _checked_curve(loss: Any, model: Any, jac: Any, w: Array, block: Block) -> CurveMean:
    kept = slice(None) if block.weights is None else block.weights != 0
    y = block.y[kept].astype(np.float64)
    # The norm of y, without any fill values.
    usual = np.minimum(np.abs(y), 1e6 * typical_size(np.abs(y).ravel()))
    size = float(np.linalg.norm(usual)) if family_of(loss).predicts_y else np.sqrt(len(y))
    curve = CurveMean(model, jac, w, size if np.isfinite(size) else 0.0)
    curve.kept = kept
    logits = family_of(loss).has_classes and block.y.ndim == 1
    if curve.shape[: len(curve.shape) - logits] != block.y.shape:
        wanted = f"({len(block)}, classes)" if logits else block.y.shape
        raise ValueError(f"model(w) must have shape {wanted} to match y; got {curve.shape}")
    f = curve.call(w)
    wrong = np.zeros(f.shape, dtype=bool)
    wrong[kept] = ~np.isfinite(f[kept])
    if wrong.any():
        raise ValueError(f"model(w0) must be finite, but {describe_first(f, wrong, block)}")
    return curve


def estimate_chunked(options: Options, rows: Rows, progress: bool) -> Fit:
    """`fit` if the blocks of ``rows`` have X, and otherwise `fit_noise`."""
    block = rows.sample(1)
    shared, per_row = inputs.split_scale(
        options.loss, options.scale, rows.n_rows, (rows.n_rows, *block.y.shape[1:])
    )
    if per_row is not None:
        raise ValueError("with chunked arrays, scale must be a number or one per output")
    source = "fit_noise" if block.X is None else "fit"
    return _run(source, dataclasses.replace(options, scale=shared), rows, progress)


def _with_row_order(options: Options, **arguments: Any) -> Options:
    return dataclasses.replace(options, row_order=RowOrder().check(**arguments, scale=options.scale))


def _in_memory(options: Options, y: Array, weights: Any, **arrays: Any) -> tuple[Options, ArrayRows]:
    shared, per_row = inputs.split_scale(options.loss, options.scale, len(y) if y.ndim else 0, y.shape)
    return dataclasses.replace(options, scale=shared), inputs.gather(
        options.loss, y, weights, scale=per_row, **arrays
    )


def _run(
    source: str,
    options: Options,
    rows: Rows,
    progress: bool,
    curve: CurveMean | None = None,
    w0: Array | None = None,
) -> Fit:
    problem, flaw = prepare(options, rows, curve)
    if flaw is not None:
        warn(f"{flaw}; returning the coefficients of least norm")
    with Progress(source, progress) as report:
        try:
            solution = estimate(problem, report, w0)
        except NoMaximumError as error:
            if not options.lenient:
                raise
            warn(f"{error}. Returning a finite estimate instead")
            options = _regularised(options, problem, "scale runs to infinity" in str(error))
            solution = estimate(prepare(options, rows)[0], report)
    if curve is None and problem.count <= LARGE:
        solution.refresh()
    warn_unless_converged(source, solution)
    return Fit._of(Evidence(make_record(source, options, solution), options, solution))


def _regularised(options: Options, problem: Problem, wide: bool) -> Options:
    """Options under which the maximum exists: a fixed scale and shapes, or else a slight penalty."""
    model = problem.model
    if model.family.has_logits and model.n_scales:
        return dataclasses.replace(options, scale=1.0)
    if model.size > model.mean.size:
        scale = 10 * np.ptp(problem.sample.y) if wide else 1e5 * problem.floor
        scale = (
            float(np.max(scale)) if model.width is None or not model.family.predicts_number or wide else scale
        )
        return dataclasses.replace(options, scale=scale if model.family.has_scale else None, learn=())
    sizes = np.linalg.svd(model.mean.design.transform, compute_uv=False)
    return dataclasses.replace(options, ridge=1e-6 * problem.total / float(np.median(sizes)) ** 2)
