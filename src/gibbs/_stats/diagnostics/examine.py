"""Run every check that suits a distribution's kind of outcome."""

from __future__ import annotations

import math

import numpy as np

from gibbs._algorithms.laws import law_of
from gibbs._algorithms.laws.classes import with_own_logits
from gibbs._algorithms.laws.mixture import MixtureLaw
from gibbs._algorithms.logsumexp import logsumexp
from gibbs._algorithms.special import weighted
from gibbs._base.arrays import Array
from gibbs._distribution.distribution import Distribution, unsmoothed
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored, Observed, ends
from gibbs._model.loss import family_of
from gibbs._model.parameter import LOGIT
from gibbs._model.support import Binary
from gibbs._stats.inputs import Floats, Indices, first_index, require_finite, require_known
from gibbs._stats.kinds import Kind, has_atom, is_mass, is_whole, kind_of, spread_parameter

from . import count_checks, residual_checks
from .class_checks import Forecasts
from .covariates import By, Covariate, group_rows, read_by
from .evidence import Check, Evidence
from .peers import Peer
from .residuals import each_coordinate, quantile_residuals, support_of

_MOST_OUTPUTS_APART = 8  # beyond this, the outputs are pooled within each group
_MOST_OUTPUTS_CORRELATED = 2000


def examine(p: Distribution | Peer, y: Observed, by: By, rng: np.random.Generator) -> Evidence:
    """Return the residuals of ``y`` under ``p``, and the result of each check."""
    family = None if isinstance(p, Peer) else family_of(p.loss)
    # This also refuses bad labels, shapes and scales.
    log_prob = np.asarray((p if isinstance(p, Peer) else unsmoothed(p)).log_prob(y), float)
    y, size = y if isinstance(y, Censored) else np.asarray(y, float), math.prod(y.shape)
    require_known(y)
    if max(log_prob.size, size) < 3:
        raise ValueError(f"diagnose needs at least 3 outcomes, but y has {log_prob.size}")
    if size < log_prob.size * (1 if family and family.has_classes else math.prod(p.event_shape)):
        raise ValueError(
            f"y of shape {y.shape} is repeated to match p, of shape {p.batch_shape + p.event_shape}, "
            "but the checks need each outcome once. Diagnose one set of predictions at a time"
        )
    if np.isnan(log_prob).any():
        raise ValueError(
            f"p gives NaN at index {first_index(np.isnan(log_prob))}: check its f, scale and shapes"
        )
    if isinstance(p, Distribution) and family_of(p.loss).has_logits:
        evidence = _examine_classes(p, ends(y)[0], log_prob, by, rng)
    else:
        evidence = _examine_numbers(p, y, log_prob, by, rng)
    impossible = np.count_nonzero(log_prob == -np.inf)
    if impossible:
        evidence.checks.insert(0, Check("support", "impossible outcomes", int(impossible), 0, 0.0))
    return evidence


def _examine_numbers(
    p: Distribution | Peer, y: Observed, log_prob: Floats, by: By, rng: np.random.Generator
) -> Evidence:
    own = {} if by is not None and isinstance(p, Peer) else _own_covariates(p)
    residuals = quantile_residuals(p, y, rng)
    # Keep the moments finite. A residual is infinite at or beyond the end of the support.
    z = np.clip(np.nan_to_num(residuals, posinf=40.0, neginf=-40.0), -1e50, 1e50).ravel()
    shape = residuals.shape
    k = shape[-1] if len(shape) > 1 else 1
    coverage, coverage_check = residual_checks.coverage(z)
    checks = [*residual_checks.pooled_checks(z), coverage_check]
    if 1 < k <= _MOST_OUTPUTS_CORRELATED and len(z) >= 5 * k:
        checks.append(residual_checks.correlation_check(z.reshape(-1, k)))

    support, seen = support_of(p), kind_of(y)
    if not isinstance(y, Censored) and is_mass(support, np.zeros(())) and support.contains(np.zeros(())):
        checks.append(count_checks.zeros(each_coordinate(p).log_prob(np.zeros(())), y.reshape(shape)))
    if seen == "zero or positive" and np.mean(ends(y)[1] == 0) < 0.02 and log_prob.min() > -np.inf:
        seen = "real"

    named = {
        name: np.broadcast_to(x, shape).ravel()
        for name, x in own.items()
        if x.shape == shape or name != "scale"
    }
    named = named if by is None else read_by(by, shape)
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
    outcome = "discrete" if support.is_discrete else "real"
    evidence = Evidence(outcome, residuals, log_prob, checks, covariates, groups, coverage, seen=seen)
    evidence.assumed = _assumed(p)
    evidence.spread = None if isinstance(p, Peer) else spread_parameter(family_of(p.loss))
    return evidence


def with_rootogram(evidence: Evidence, p: Distribution | Peer, y: Observed) -> Evidence:
    if evidence.outcome == "discrete" and not isinstance(y, Censored) and is_whole(y := y.astype(float)):
        evidence.rootogram = count_checks.rootogram(each_coordinate(p), y.reshape(evidence.residuals.shape))
    return evidence


def _assumed(p: Distribution | Peer) -> Kind:
    support = support_of(p)
    if support.is_discrete:
        has_logit = isinstance(p, Distribution) and family_of(p.loss).f.link == LOGIT
        return "levels" if has_logit or support.limits[1] < np.inf else "counts"
    if has_atom(support):
        return "zero or positive"
    return "shares" if support.limits == (0, 1) else "positive" if support.limits == (0, np.inf) else "real"


def _own_covariates(p: Distribution | Peer) -> dict[str, Array]:
    """Return the prediction and the scale. Of a mixture, they are its components' on average."""
    if isinstance(p, Peer):
        return p.covariates()
    batch = batch_of(p)
    f, scale = map(np.asarray, batch.args[:2])
    if batch.family.components:
        with np.errstate(all="ignore"):
            weights = np.exp(MixtureLaw(batch, law_of).parts[1])
            f, scale = (
                weighted(weights, f).sum(-1),
                weighted(weights, scale).sum(-1) if scale.ndim > 1 else scale.max(),
            )
    if batch.family.predicts_y:  # a log rate of -inf is a count that is surely 0
        require_finite(np.atleast_1d(f), "the prediction f")
    return {"prediction": f, "scale": scale}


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
    f, temperature = (np.asarray(values, float) for values in with_own_logits(batch_of(p)).aligned())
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
