"""Leverage for any loss, from a working model in which each predictor is a weighted least-squares fit.

A row's weight there is its expected information about the prediction, and 1 for a parameter of the noise.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._stats.fitting.arguments.prepare import is_translation_invariant
from gibbs._stats.fitting.objective.kinks import Kink, distances
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.outcomes import Ranges
from gibbs._stats.fitting.objective.predictors import View
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block, Totals, with_width
from gibbs._stats.fitting.objective.taylor import PREDICTION, Channel
from gibbs._stats.fitting.objective.terms import Inputs

from .reference import SATURATED, Part, Units
from .scores import Score, Weighting, scores_of

# Up to this many rows, all go into the degrees of freedom, and their information may take an integral each.
_FEW_ROWS = 8192


@dataclasses.dataclass
class Term:
    """One predictor of some rows, in the working model."""

    channel: Channel
    inputs: Inputs
    view: View
    slope: Array
    information: Array
    on_kink: Array | None


@dataclasses.dataclass(frozen=True)
class WorkingModel:
    """It holds no rows, so it can be sent to them. The columns times ``root`` have unit information."""

    model: Model
    theta: Array
    weighting: Weighting
    observed: bool  # the rows are so many that their own curvature serves as their information
    kinks: tuple[Kink, ...]
    touching: float  # a row this near to a kink was put there by the fit, and has no slope to speak of
    root: Array
    gradient: Array
    step: Array | None = None  # the scores are those that remain after it

    @classmethod
    def of(cls, problem: Problem, theta: Array, kinks: tuple[Kink, ...], touching: float) -> WorkingModel:
        model, size = problem.model, problem.model.size
        observed = problem.count > _FEW_ROWS and model.family.is_scalar and not kinks
        observed = observed and not model.core.is_location_scale
        root = np.zeros((size, size))
        working = cls(model, theta, Weighting.of(problem), observed, kinks, touching, root, np.zeros(size))
        information, gradient, places = problem.rows.sum(
            with_width(model.working_width, working._information)
        )
        information = information + problem.penalty()
        for place in (slice(*ends) for ends in set(places)):
            scale = information[place, place].diagonal().clip(1e-300) ** -0.5
            values, vectors = linalg.eigh(information[place, place] * scale * scale[:, None])
            root[place, place] = vectors / np.sqrt(values.clip(1e-15)) * scale[:, None]
        return dataclasses.replace(working, gradient=gradient)

    def centred(self) -> WorkingModel:
        """Away from a maximum, the scores should be those of the residuals of a fit."""
        return dataclasses.replace(self, step=self.root @ (self.gradient @ self.root))

    def terms(self, block: Block) -> list[Term]:
        found: list[Term] = []
        is_mixed = (
            self.model.core is not self.model.family or Ranges.of(block) is not None
        ) and not self.kinks
        for channel, score in scores_of(
            self.model, self.theta, block, 1 + (self.observed or is_mixed)
        ).items():
            slope, information, on_kink = score.slope, np.ones(len(block)), None
            if channel[0] == PREDICTION:
                # The logits of classes share one weight, so that it does not matter which is the reference.
                shared = found and self.model.family.has_classes
                information = (
                    found[0].information if shared else information * self._fisher(score, channel[1])
                )
                if self.kinks:
                    on_kink = distances(score.inputs, self.kinks) <= self.touching
                    slope = np.where(on_kink, 0.0, slope)
            if self.step is not None:
                slope = slope - information * (score.view.dense(len(block)) @ self.step[score.view.place])
            found.append(Term(channel, score.inputs, score.view, slope, information, on_kink))
        return found

    def dispersion(self, block: Block) -> float:
        """The squared scores of the predictions over their information, pooled over the rows."""
        weights, total = np.multiply(*self.weighting.split(block)), 0.0
        for share, rows in self.weighting.outcomes(self.model, block):
            terms = [term for term in self.terms(rows) if term.channel[0] == PREDICTION]
            ratios = [(share * weights) @ t.slope**2 / max(weights @ t.information, 1e-300) for t in terms]
            total += float(np.mean(ratios))
        return total

    def _fisher(self, score: Score, output: int) -> Array:
        inputs, family = score.inputs.core(), self.model.core
        if self.observed and score.curvature is not None:
            return np.abs(score.curvature)
        if family.is_location_scale:
            found = inputs.with_values(f=0.0, scale=1.0).given().fisher() / inputs.scale / inputs.scale
        else:
            found = inputs.given().fisher()
        if score.curvature is not None:
            # A range or a mass at 0 tells less than an exact y does.
            return np.where(np.isnan(inputs.y), np.abs(score.curvature), found)
        return found if family.is_scalar else found.mean(axis=1) if family.has_classes else found[:, output]

    def _information(self, block: Block) -> Totals:
        size, weights = self.model.size, np.multiply(*self.weighting.split(block))
        information, gradient, terms = np.zeros((size, size)), np.zeros(size), self.terms(block)
        for term in terms:
            view = term.view
            square, rows = view.design.products(
                view.matrix, weights * term.information, [weights * term.slope]
            )
            information[view.place, view.place] += square
            gradient[view.place] += rows[0]
        return Totals(
            (information, gradient, [(term.view.place.start, term.view.place.stop) for term in terms])
        )

    def whitened(self, view: View, rows: slice | Array, n: int) -> Array:
        """Some rows of a predictor's columns, times the root."""
        design, root = view.design, self.root[view.place, view.place]
        if view.matrix is None or not design.transform.size:
            return np.broadcast_to(root, (n, 1))[rows]
        matrix, turn = view.matrix[rows], design.transform @ root[int(design.intercept) :]
        # A centre that is not far out can be taken away afterwards, which saves a copy and costs no digits.
        late = (np.abs(design.centre) @ np.abs(turn)).max() < 100 * np.abs(root).max()
        found = _product(matrix if late else matrix - design.centre, turn)
        found += design.intercept * root[0] - late * design.centre @ turn
        return found

    def leverage(self, term: Term, own: Array) -> Array:
        """Of one observation of each row, whose weight is ``own``."""
        n = len(own)
        # Runs that stay in the cache.
        run = n if term.view.design.is_constant else max(2048, 4 * term.view.design.size)
        runs = (self.whitened(term.view, slice(first, first + run), n) for first in range(0, n, run))
        return np.concatenate([np.einsum("ij,ij->i", z, z) for z in runs]) * term.information * own

    def parts(self, terms: Iterable[Term], rows: slice | Array, weights: Array, own: Array) -> list[Part]:
        """The rows as units. Outputs that share their parameters are rows of one unit."""
        by_place: dict[int, list[Term]] = {}
        for term in terms:
            by_place.setdefault(term.view.place.start, []).append(term)
        found = []
        for shared in by_place.values():
            columns = np.stack(
                [
                    self.whitened(t.view, rows, len(own)) * np.sqrt(weights * t.information)[rows, None]
                    for t in shared
                ],
                1,
            )
            leverage = np.einsum("grk,grk->gr", columns, columns)
            found.append(Part(shared[0].view.place, columns, leverage, own[rows, None] + 0 * leverage))
        return found

    def telling_rows(self, terms: list[Term], leverages: list[Array], n_rows: int, block: Block) -> Units:
        """The rows that decide the degrees of freedom: of many, a sample in proportion to their leverage."""
        (count, own), chance = self.weighting.split(block), np.ones(len(block))
        if n_rows > _FEW_ROWS:
            rates = [max(_FEW_ROWS / term.view.design.size, 64) for term in terms]
            chance = (functools.reduce(np.maximum, map(np.multiply, leverages, rates)) * count).clip(0, 1)
        spread = block.numbers() * 0.6180339887498949
        rows = np.flatnonzero(spread - np.floor(spread) < chance)
        return Units(count[rows] / chance[rows], self.parts(terms, rows, own, own))


def _product(tall: Array, small: Array) -> Array:
    """In runs too short to wake the BLAS threads, which would spin on the cores that the kernels need."""
    run = 2**18 // small.size
    if not 16 <= run < len(tall):
        return tall @ small
    out, whole = np.empty((len(tall), small.shape[1])), len(tall) // run * run
    np.matmul(
        tall[:whole].reshape(-1, run, len(small)), small, out=out[:whole].reshape(-1, run, out.shape[1])
    )
    out[whole:] = tall[whole:] @ small
    return out


def joined(pieces: list[Units]) -> Units:
    def part(same: tuple[Part, ...]) -> Part:
        arrays = zip(*((p.columns, p.leverage, p.variance) for p in same), strict=True)
        return Part(same[0].place, *map(np.concatenate, arrays))

    parts = zip(*(units.parts for units in pieces), strict=True)
    return Units(np.concatenate([units.count for units in pieces]), list(map(part, parts)))


def correction(leverage: Array, power: float) -> Array:
    """(1 − h)^−power, and 0 where the residual says nothing."""
    if not power:
        return np.ones(leverage.shape)
    return (leverage <= SATURATED) / (1 - np.minimum(leverage, SATURATED)) ** power


def saturated_directions(root: Array, units: Units, wanted: Array | bool = True) -> Array:
    """As rows, the moves of the parameters that change one unit's predictions and no other's."""
    found = [np.empty((0, len(root)))]
    for j in range(max((part.leverage.shape[1] for part in units.parts), default=0)):
        parts = [part for part in units.parts if j < part.leverage.shape[1]]
        rows = np.flatnonzero(np.any([part.leverage[:, j] > SATURATED for part in parts], axis=0) & wanted)
        found.append(np.zeros((len(rows), len(root))))
        for part in parts if len(rows) else ():
            size = np.sqrt(units.count[rows] * part.variance[rows, j]) * (part.leverage[rows, j] > SATURATED)
            found[-1][:, part.place] = size[:, None] * part.columns[rows, j] @ root[part.place, part.place].T
    return np.concatenate(found)


def pooled_dispersion(working: WorkingModel, sample: Block) -> tuple[Array, float]:
    """The variance of a lone row's estimate in working units, by pair of parameters; and its df.

    The other rows show it. For a discrete outcome it is the model's, unless they show that to be too small.
    """
    model, (count, own) = working.model, working.weighting.split(sample)
    terms = [term for term in working.terms(sample) if term.channel[0] == PREDICTION]
    out = np.eye(model.size)
    free = np.array([(1 - working.leverage(term, own)).clip(0) for term in terms])
    if not terms or (df := float(np.mean(free @ count))) < 0.5:
        return np.ones_like(out), np.inf
    errors = np.array([_lone_error(model, term) for term in terms]) * (free > 1 - SATURATED)
    pooled = (errors * count) @ errors.T / df
    if model.family.support.is_discrete:
        over = pooled.diagonal() > 1 + 2 * np.sqrt(2 / df)
        pooled, df = np.diag(np.where(over, pooled.diagonal(), 1.0)), df if over.any() else np.inf
    if terms[0].view.place == terms[-1].view.place:
        pooled = pooled.diagonal().mean(keepdims=True)[None]
    repeats = model.mean.size // len(pooled)
    out[: model.mean.size, : model.mean.size] = np.kron(pooled, np.ones((repeats, repeats)))
    return out, df


def _lone_error(model: Model, term: Term) -> Array:
    """How far off each row's prediction would be, if it were fitted to that row alone."""
    root = np.sqrt(term.information.clip(1e-300))
    if not is_translation_invariant(model.loss):
        return term.slope / root
    residuals = term.inputs.y - term.inputs.f
    errors = root * (residuals if residuals.ndim == 1 else residuals[:, term.channel[1]])
    # One wild row, which a robust loss ignores, should not decide it.
    most = 5 * np.quantile(np.abs(errors), 0.95, method="higher") or np.inf
    return errors.clip(-most, most)
