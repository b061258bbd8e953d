"""The information matrices behind standard errors, in the solver's coordinates."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._model.loss import family_of
from gibbs._model.support import Finite
from gibbs._stats.fitting.objective.kinks import Kink, positions_in_y
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.outcomes import Ranges, masses_at_zero
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.taylor import PREDICTION, Channel, Taylor
from gibbs._stats.fitting.objective.terms import Inputs, scalar_terms
from gibbs._stats.fitting.search.continuation import typical_distance

_MOST_OUTCOMES = 2000


def sharp_kinks(problem: Problem, theta: Array) -> tuple[Kink, ...]:
    """The kinks that leave no observed information to speak of."""
    model = problem.model
    if (ranges := Ranges.of(problem.sample)) and not ranges.exact.any():
        return ()  # the probability of a range is smooth
    if (width := model.family.formulas.rounded_width) and model.mean.size:
        centre = (Kink(-1, True, False),)
        # Its quadratic part then holds hardly more rows than the fit has placed there.
        if width(*model.shape(theta).values()) < 0.02 * typical_distance(problem, theta, centre):
            return centre
    return tuple(kink for kink in problem.kinks(theta) if kink.sharp)


def invert(information: Array, free: Array) -> Array | None:
    """The inverse over the free parameters, with zeros for the others; None if it is singular."""
    part = information[np.ix_(free, free)]
    if not np.isfinite(part).all() or not (part.diagonal() > 0).all():
        return None
    scale = 1 / np.sqrt(part.diagonal())
    values, vectors = linalg.eigh(part * scale * scale[:, None])
    if len(free) and values[0] <= 1e-13 * values[-1]:
        return None
    root = vectors / np.sqrt(values) * scale[:, None]
    inverse = np.zeros_like(information)
    inverse[np.ix_(free, free)] = root @ root.T
    return inverse


def with_flats_filled(problem: Problem, theta: Array) -> Array:
    """The observed information, or the expected one where all the rows lie on a straight part of the loss."""
    own = slice(problem.model.mean.size)
    observed, expected = (
        problem.evaluate(theta, 2).information,
        expected_information(problem, theta)[own, own],
    )
    ratios, vectors = scipy.linalg.eigh(observed[own, own], expected)
    flats = expected @ vectors[:, np.abs(ratios) < 1e-9]
    observed[own, own] += flats @ flats.T
    return observed


def expected_information(problem: Problem, theta: Array) -> Array:
    """The variance of the scores under the fitted distribution, for a scalar loss."""
    model = problem.model
    # How rows come to be censored is not modelled, and a mass beside a density has no quadrature.
    is_known = not (
        problem.is_censored or masses_at_zero(model.loss) or model.family.has_atom or model.has_cuts
    )
    return problem.evaluate(
        theta, 2, _expected_terms if is_known else functools.partial(_score_squares, model)
    ).information


def _score_squares(model: Model, inputs: Inputs) -> Taylor:
    """The information as the rows' own scores show it."""
    own = model.terms(dataclasses.replace(inputs, weights=None), 1, per_row=True).first
    weights = 1.0 if inputs.weights is None else inputs.weights
    second = {
        (a, b): -weights * own[a] * own[b] for a, b in itertools.combinations_with_replacement(sorted(own), 2)
    }
    return Taylor(0.0, dict.fromkeys(own, np.zeros(len(inputs.y))), second)


def _expected_terms(inputs: Inputs) -> Taylor:
    n = len(inputs.y)
    weights = np.ones(n) if inputs.weights is None else inputs.weights
    rows = dataclasses.replace(inputs.core(), weights=None)
    standard = rows.is_on_line and not any(map(np.ndim, rows.shape.values()))
    if standard:
        rows = dataclasses.replace(rows, y=np.zeros(1), f=np.zeros(1), scale=1.0)
    moments: dict[tuple[Channel, Channel], Array] = {}
    for y, mass in _outcomes(rows):
        scores = scalar_terms(dataclasses.replace(rows, y=y), 1, per_row=True).first
        for a, b in itertools.combinations_with_replacement(sorted(scores), 2):
            moments[a, b] = moments.get((a, b), 0) + np.where(mass > 0, mass * scores[a] * scores[b], 0).sum(
                axis=0
            )
    per_unit = {a: 1 / inputs.scale if standard and a[0] == PREDICTION else 1.0 for a in scores}
    second = {(a, b): -weights * moment * per_unit[a] * per_unit[b] for (a, b), moment in moments.items()}
    return Taylor(0.0, dict.fromkeys(scores, np.zeros(n)), second)


def _outcomes(rows: Inputs) -> Iterator[tuple[Array, Array]]:
    """Outcomes and their probabilities, of shape (some, rows), that stand for each row's distribution."""
    n, support = len(rows.f), family_of(rows.loss).support
    scale = np.asarray(rows.scale)[None] if np.ndim(rows.scale) else rows.scale
    distribution = dataclasses.replace(rows, f=rows.f[None], scale=scale).given()
    batch = max(1, (1 << 16) // n)
    if support.is_discrete:
        low, high = distribution.icdf(1e-10), distribution.icdf(1 - 1e-10)
        count = len(support.values) if isinstance(support, Finite) else int((high - low).max()) + 1
        if count <= _MOST_OUTCOMES:
            for first in range(0, count, batch):
                steps = np.arange(first, min(first + batch, count))[:, None]
                y = (
                    np.array(support.values)[steps] + np.zeros(n)
                    if isinstance(support, Finite)
                    else low + steps
                )
                yield y, np.exp(distribution.log_prob(y))
            return
    # The tanh-sinh rule in probability, from kink to kink, copes with scores that grow in the tails.
    t = np.linspace(-3, 3, 121 if n == 1 else 25)[:, None]
    shares = scipy.special.expit(np.pi * np.sinh(t))
    masses = np.cosh(t) * shares * (1 - shares)
    masses /= masses.sum()
    cuts = [np.nan_to_num(distribution.cdf(np.broadcast_to(b, (1, n)))) for b in positions_in_y(rows)]
    edges = np.sort(np.concatenate([np.zeros((1, n)), *cuts, np.ones((1, n))]), axis=0)
    for left, right in itertools.pairwise(edges):
        for first in range(0, len(t) if (right > left).any() else 0, batch):
            levels = np.clip(left + (right - left) * shares[first : first + batch], 1e-15, 1 - 1e-15)
            yield distribution.icdf(levels), (right - left) * masses[first : first + batch]
