"""Run every check that suits a distribution's kind of outcome."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.logsumexp import logsumexp
from gibbs._base.arrays import Array
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.loss import family_of
from gibbs._model.parameter import LOG
from gibbs._model.support import Binary
from gibbs._stats.inputs import Floats, Indices, as_floats, first_index, gives_masses, require_finite

from . import residual_checks
from .class_checks import Forecasts
from .covariates import By, Covariate, group_rows, read_by
from .evidence import Check, Evidence
from .residuals import aligned_arguments, quantile_residuals

_MOST_OUTPUTS_APART = 8  # beyond this, the outputs are pooled within each group
_MOST_OUTPUTS_CORRELATED = 2000


def examine(p: Distribution, y: ArrayLike, by: By, rng: np.random.Generator) -> Evidence:
    """Return the residuals of ``y`` under ``p``, and the result of each check."""
    log_prob = np.asarray(p.log_prob(y), float)  # also refuses bad labels, shapes and scales
    outcomes = as_floats(y, "y")
    require_finite(np.atleast_1d(outcomes), "y")
    if max(log_prob.size, outcomes.size) < 3:
        raise ValueError(f"diagnose needs at least 3 outcomes, but y has {log_prob.size}")
    coordinates = 1 if family_of(p.loss).has_classes else math.prod(p.event_shape)
    if outcomes.size < log_prob.size * coordinates:
        raise ValueError(
            f"y of shape {outcomes.shape} is repeated to match p, of shape {p.batch_shape + p.event_shape}, "
            "but the checks need each outcome once. Diagnose one set of predictions at a time"
        )
    if np.isnan(log_prob).any():
        raise ValueError(
            f"p gives NaN at index {first_index(np.isnan(log_prob))}: check its f, scale and shapes"
        )
    examiner = _examine_classes if family_of(p.loss).has_logits else _examine_numbers
    evidence = examiner(p, outcomes, log_prob, by, rng)
    impossible = np.count_nonzero(log_prob == -np.inf)
    if impossible:
        evidence.checks.insert(0, Check("support", "impossible outcomes", int(impossible), 0, 0.0))
    return evidence


def _examine_numbers(
    p: Distribution, y: Floats, log_prob: Floats, by: By, rng: np.random.Generator
) -> Evidence:
    if family_of(p.loss).f.link != LOG:  # a log rate of -inf is a count that is surely 0
        require_finite(np.atleast_1d(batch_of(p).args[0]), "the prediction f")
    residuals = quantile_residuals(p, y, rng)
    # Keep the moments finite. A residual is infinite at or beyond the end of the support.
    z = np.clip(np.nan_to_num(residuals, posinf=40.0, neginf=-40.0), -1e50, 1e50).ravel()
    shape = residuals.shape
    k = shape[-1] if len(shape) > 1 else 1
    coverage, coverage_check = residual_checks.coverage(z)
    checks = [*residual_checks.pooled_checks(z), coverage_check]
    if 1 < k <= _MOST_OUTPUTS_CORRELATED and len(z) >= 5 * k:
        checks.append(residual_checks.correlation_check(z.reshape(-1, k)))

    named = _own_covariates(p, shape) if by is None else read_by(by, shape)
    outputs = {"": slice(None)}
    if 1 < k <= _MOST_OUTPUTS_APART:  # pooled, opposite faults in two outputs would cancel
        outputs = {f", output {j}": slice(j, None, k) for j in range(k)}
    covariates = _groupings(named, outputs, chosen=by is not None)
    if k > 1 and (by_output := group_rows("output", np.arange(len(z)) % k, slice(None))):
        covariates.append(by_output._replace(values=None))
    groups = []
    for covariate in covariates:
        found, rows = residual_checks.group_checks(z, covariate)
        checks += found
        groups += rows
    outcome = "discrete" if gives_masses(p.loss) else "real"
    return Evidence(outcome, residuals, log_prob, checks, covariates, groups, coverage=coverage)


def _own_covariates(p: Distribution, shape: tuple[int, ...]) -> dict[str, Array]:
    """Return the prediction, and the scale if each row has its own."""
    f, scale = batch_of(p).args[:2]
    named = {"prediction": np.broadcast_to(f, shape).ravel()}
    if np.shape(scale) == shape and shape:
        named["scale"] = np.ravel(scale)
    return named


def _groupings(named: dict[str, Array], parts: dict[str, slice], *, chosen: bool) -> list[Covariate]:
    found = [
        group_rows(name + suffix, values, members)
        for name, values in named.items()
        for suffix, members in parts.items()
    ]
    usable = [covariate for covariate in found if covariate is not None]
    if chosen and named and not usable and all(len(set(values.tolist())) > 1 for values in named.values()):
        raise ValueError("by puts nearly every row in a group of its own, which leaves nothing to compare")
    return usable


def _examine_classes(
    p: Distribution, y: Floats, log_prob: Floats, by: By, rng: np.random.Generator
) -> Evidence:
    one_hot = family_of(p.loss).has_classes and y.shape == np.shape(batch_of(p).args[0])
    logits, labels = _logits_and_labels(p, y, one_hot)
    kept: Indices = np.flatnonzero(labels.ravel() != getattr(p.loss, "ignore_index", None))
    if len(kept) < 3:
        raise ValueError(f"diagnose needs at least 3 outcomes, but y has {len(kept)} that are not ignored")
    logits = logits.reshape(labels.size, -1)[kept]
    logits -= logsumexp(logits)[:, None]
    forecasts = Forecasts(logits, labels.ravel()[kept])
    residuals = np.full(labels.shape, np.nan)
    residuals.flat[kept] = z = forecasts.residuals(rng)

    reliability_check, reliability = forecasts.reliability()
    checks = [residual_checks.goodness_of_fit(z), reliability_check, forecasts.temperature()]
    checks += forecasts.class_shares()
    # The reliability bins are the groups by prediction, so only the user's own are left.
    named = {} if by is None else {name: values[kept] for name, values in read_by(by, labels.shape).items()}
    covariates = _groupings(named, {"": slice(None)}, chosen=True)
    groups = []
    for covariate in covariates:
        check, rows = forecasts.reliability_by(covariate)
        checks.append(check)
        groups += rows
    binary = forecasts.classes == 2
    return Evidence(
        "class", residuals, log_prob, checks, covariates, groups, reliability=reliability, binary=binary
    )


def _logits_and_labels(p: Distribution, y: Floats, one_hot: bool) -> tuple[Floats, Indices]:
    """Return logits over the temperature, with the classes on the last axis, and each row's label."""
    f, temperature = aligned_arguments(p)
    if (one_hot or isinstance(family_of(p.loss).support, Binary)) and (soft := (y != 0) & (y != 1)).any():
        index = first_index(soft)
        raise ValueError(
            f"y is {y[index]} at index {index}: diagnose needs observed classes, not probabilities"
        )
    if isinstance(family_of(p.loss).support, Binary):
        logit, y = np.broadcast_arrays(f / temperature, y)
        return np.stack([np.minimum(-logit, 0.0), np.minimum(logit, 0.0)], axis=-1), y.astype(np.intp)
    labels = y.argmax(axis=-1) if one_hot else y.astype(np.intp)
    logits, labels = np.broadcast_arrays(f / temperature[..., None], labels[..., None])
    return logits, labels[..., 0]
