"""How far each fitted row's y lies from its distribution."""

from __future__ import annotations

import dataclasses

import numpy as np

from gibbs._base.arrays import Array, Seed
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import outcome_of
from gibbs._stats.fitting.objective.rows import ArrayRows
from gibbs._stats.inputs import own_generator

from .evidence import Evidence
from .prediction import on_training_rows

KINDS = ("response", "pearson", "quantile")


def residuals(evidence: Evidence, kind: str, rng: Seed) -> Array:
    """NaN for a row of weight 0."""
    if not isinstance(kind, str) or (kind := kind.lower()) not in KINDS:
        raise ValueError(f'kind must be "response", "pearson" or "quantile"; got {kind!r}')
    problem = evidence.solution().problem
    block, mean = problem.memory.block.cleaned(), problem.model.mean
    if isinstance(mean, Nonlinear) and block.index is not None:
        problem = problem.with_model(mean=mean.on_rows(block.index, evidence.record.theta[: mean.size]))
    p = on_training_rows(evidence.record, dataclasses.replace(problem, rows=ArrayRows(block)))
    found = (
        _quantile(p, outcome_of(block), rng) if kind == "quantile" else _from_mean(p, outcome_of(block), kind)
    )
    out = np.full((problem.rows.n_rows, *found.shape[1:]), np.nan)
    out[block.numbers()] = found
    return out


def _log_chances(p: Distribution) -> Array:
    return np.stack([p.log_prob(label) for label in range(np.shape(batch_of(p).args[0])[-1])], axis=-1)


def _quantile(p: Distribution, y: Array | Censored, rng: Seed) -> Array:
    from gibbs._stats.diagnostics import class_checks, residuals  # slow to load

    family = batch_of(p).family
    if family.has_logits and not isinstance(y, Censored):
        if np.any(y != np.floor(y)):
            raise ValueError('quantile residuals need observed classes, but y holds shares; use "pearson"')
        if family.has_classes:
            labels = y.argmax(axis=1) if y.ndim == 2 else y.astype(np.intp)
            return class_checks.Forecasts(_log_chances(p), labels).residuals(own_generator(rng))
    return residuals.quantile_residuals(p, y, own_generator(rng))


def _from_mean(p: Distribution, y: Array | Censored, kind: str) -> Array:
    family, (f, *_), _ = batch_of(p)
    if isinstance(y, Censored):
        if np.any(y.low != y.high):
            raise ValueError(f'a censored y has no single value, and so no {kind} residual; use "quantile"')
        y = y.low
    if family.has_classes:
        mean = np.exp(_log_chances(p))
        y, deviation = (
            y if y.ndim == 2 else y[:, None] == np.arange(mean.shape[1]),
            np.sqrt(mean * (1 - mean)),
        )
    elif kind == "response" and (family.is_location_scale or family.has_vectors):
        return y - np.asarray(f)
    else:
        mean, deviation = np.asarray(p.mean()), np.asarray(p.std()) if kind == "pearson" else np.ones(())
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all()):
        moment = "variance" if kind == "pearson" else "mean"
        raise ValueError(f'the fitted y has no finite {moment}, and so no {kind} residual; use "quantile"')
    if kind == "response":
        return y - mean
    # A y that is certain, and came true, has no spread and no residual.
    return np.divide(y - mean, deviation, out=np.zeros(np.shape(y)), where=y != mean)
