"""The information matrices behind standard errors, in the solver's coordinates."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

from gibbs._model.loss import family_of
from gibbs._model.support import Finite
from gibbs._stats.fitting.objective.jets import PREDICTION, Jet, pair
from gibbs._stats.fitting.objective.kinks import Kink, distances, positions_in_y, speed
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array, Block, with_width
from gibbs._stats.fitting.objective.terms import Inputs, moved, natural_step, scalar_terms
from gibbs._stats.fitting.search.continuation import typical_distance

_MOST_OUTCOMES = 2000


def sharp_kinks(problem: Problem, theta: Array) -> tuple[Kink, ...]:
    """The kinks that leave no observed information to speak of."""
    model = problem.model
    if (width := model.family.formulas.rounded_width) and model.mean.size:
        centre = (Kink(-1, True, False),)
        # Its quadratic part then holds hardly more rows than the fit has placed there.
        if width(*model.shape(theta).values()) < 0.02 * typical_distance(problem, theta, centre):
            return centre
    return tuple(kink for kink in problem.kinks(theta) if kink.sharp)


def free_parameters(model: Model) -> Array:
    return np.setdiff1d(np.arange(model.size), [model.first_shape + i for i in model.pinned])


def invert(information: Array, free: Array) -> Array | None:
    """The inverse over the free parameters, with zeros for the others; None if it is singular."""
    part = information[np.ix_(free, free)]
    if not np.isfinite(part).all() or not (part.diagonal() > 0).all():
        return None
    scale = 1 / np.sqrt(part.diagonal())
    values, vectors = np.linalg.eigh(part * scale * scale[:, None])
    if len(free) and values[0] <= 1e-13 * values[-1]:
        return None
    root = vectors / np.sqrt(values) * scale[:, None]
    inverse = np.zeros_like(information)
    inverse[np.ix_(free, free)] = root @ root.T
    return inverse


def score_products(problem: Problem, theta: Array, groups: Array | None = None) -> Array:
    """The sum of the scores' outer products, by row or by group. ``groups`` holds codes from 0."""
    model = problem.model
    if groups is None:
        return problem.rows.sum(with_width(model.score_width, _outer_products, model, theta))
    sums = np.zeros((groups.max() + 1, model.size))
    for block in problem.memory.block.pieces(model.score_width):
        present, codes = np.unique(groups[block.numbers()], return_inverse=True)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        sums[present] += scipy.sparse.csr_array((weights, (codes, np.arange(len(block))))) @ model.scores(
            theta, block
        )
    return sums.T @ sums


def _outer_products(model: Model, theta: Array, block: Block) -> Array:
    scores = model.scores(theta, block)
    if block.weights is not None:
        scores *= np.sqrt(block.weights)[:, None]
    return scores.T @ scores


def expected_information(problem: Problem, theta: Array) -> Array:
    """The variance of the scores under the fitted distribution, for a scalar loss of a real outcome."""
    return problem.evaluate(theta, 2, _expected_terms).information


def _expected_terms(inputs: Inputs) -> Jet:
    n = len(inputs.y)
    weights = np.ones(n) if inputs.weights is None else inputs.weights
    standard = inputs.is_on_line
    rows = dataclasses.replace(inputs, weights=None)
    if standard:
        rows = dataclasses.replace(rows, y=np.zeros(1), f=np.zeros(1), scale=1.0)
    moments: dict[Any, Any] = {}
    for y, mass in _outcomes(rows):
        scores = scalar_terms(dataclasses.replace(rows, y=y), 1, per_row=True).first
        for a, b in itertools.combinations_with_replacement(sorted(scores), 2):
            moments[a, b] = moments.get((a, b), 0) + np.where(mass > 0, mass * scores[a] * scores[b], 0).sum(
                axis=0
            )
    per_unit = {a: 1 / inputs.scale if standard and a[0] == PREDICTION else 1.0 for a in scores}
    second = {(a, b): -weights * moment * per_unit[a] * per_unit[b] for (a, b), moment in moments.items()}
    return Jet(0.0, dict.fromkeys(scores, np.zeros(n)), second)


def _outcomes(rows: Inputs) -> Iterator[tuple[Array, Array]]:
    """Outcomes and their probabilities, of shape (some, rows), that stand for each row's distribution."""
    n, support = len(rows.f), family_of(rows.loss).support
    scale = rows.scale[None] if np.ndim(rows.scale) else rows.scale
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


def differenced_information(problem: Problem, theta: Array, kinks: tuple[Kink, ...]) -> Array | None:
    """The slope of the summed scores, over a step long enough to carry many rows across a kink.

    For quantile regression this is Powell's estimate, with Hall and Sheather's share of rows in the window.
    """
    model = problem.model
    sample = problem.rows.sample(1 << 16).cleaned()
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    found = [distances(inputs, kinks) for inputs in model.inputs(theta, sample)]
    gaps, weights = np.concatenate(found), np.tile(weights, len(found))
    # The fit itself puts some rows on a kink, and they say nothing about the density there.
    usual = np.isfinite(gaps) & (gaps > 1e-6 * np.median(gaps[np.isfinite(gaps)]))
    if not usual.any():
        return None
    order = np.argsort(gaps[usual])
    gaps, reached = gaps[usual][order], np.cumsum(weights[usual][order])
    z = scipy.special.ndtri(model.shape(theta).get("tau", 0.5) if len(kinks) == 1 else 0.5)
    z = z if np.isfinite(z) else 0.0
    share = 2 * (0.917 * np.exp(-z * z) / (2 * z * z + 1) / problem.total) ** (1 / 3)
    share = max(share, 2 * model.size / problem.count)
    for factor in (1, 1.6, 0.6, 2.5, 0.3, 4):
        width = gaps[min(np.searchsorted(reached, min(factor * share, 0.9) * reached[-1]), len(gaps) - 1)]
        terms = functools.partial(_differenced_terms, kinks, float(width))
        information = problem.evaluate(theta, 2, terms).information
        if invert(information, free_parameters(model)) is not None:
            return information
    return None


def _differenced_terms(kinks: tuple[Kink, ...], width: float, inputs: Inputs) -> Jet:
    jet = scalar_terms(inputs, 1, per_row=True)
    gaps = distances(inputs, kinks)
    typical = np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 0.0
    for a in sorted(jet.first):
        unit = natural_step(inputs, a)
        if a[0] == PREDICTION and family_of(inputs.loss).is_residual:
            step = width * unit
        elif (rate := speed(inputs, kinks, a)) == 0:
            step = 1e-5 * unit
        else:
            step = width / rate if a[0] == PREDICTION else min(width / rate, 0.4 * unit)
        above, below = (
            scalar_terms(moved(inputs, a, sign * step), 1, per_row=True).first for sign in (1, -1)
        )
        for b in jet.first:
            if a <= b:
                jet.second[pair(a, b)] = (above[b] - below[b]) / (2 * step)
                if a[0] == b[0] == PREDICTION:
                    jet.second[a, a] = np.where(gaps > 1e-6 * typical, jet.second[a, a], 0.0)
    return jet
