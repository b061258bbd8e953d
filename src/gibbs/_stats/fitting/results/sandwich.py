"""The sandwich covariance of a problem at some parameters: as it stands, or corrected for leverage."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.kinks import Kink
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block, Totals, with_width

from .covariance import Covariance
from .dependence import Clustering, Dependence
from .kinked import Density, Neighbourhood
from .leverage import WorkingModel, correction, joined, pooled_dispersion, saturated_directions
from .reference import SATURATED, Satterthwaite, Units
from .scores import Weighting, outer_sum, score_products

# The power of 1 − h that divides each score.
POWERS = {"sandwich": 0.5, "HC3": 1.0}


class Sandwich:
    """``fitted`` is the number of coefficients at their maximum: fewer than all for a score test."""

    def __init__(self, problem: Problem, theta: Array, kinks: tuple[Kink, ...], fitted: int) -> None:
        self.problem, self.theta, self.kinks, self.fitted = problem, theta, kinks, fitted
        self.weighting = Weighting.of(problem)
        # The rounding of a residual decides its score at a kink, and the weights' unit must not.
        self._zeroes_kinks = bool(kinks) and problem.sampling
        self._rows: dict[float, tuple[Array, Units]] = {}

    @functools.cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.problem, self.theta, self.kinks, self.fitted)

    @functools.cached_property
    def working(self) -> WorkingModel:
        touching = self.neighbourhood.touching if self.kinks else 0.0
        working = WorkingModel.of(self.problem, self.theta, self.kinks, touching)
        return working.centred() if self.fitted < self.problem.model.mean.size else working

    @functools.cached_property
    def _steady(self) -> tuple[Array, Density]:
        return self.neighbourhood.steady(self.working)

    def kinked_slope(self, kind: str) -> Array:
        return self._steady[0] if kind == "sandwich" and self.fitted else self.neighbourhood.powell()

    def gradient(self) -> Array:
        return self.working.gradient if self._zeroes_kinks else self.problem.evaluate(self.theta, 1).gradient

    def meat(self, dependence: Dependence, by_count: bool = False) -> Array:
        """J as it stands."""
        problem, model = self.problem, self.problem.model
        if not dependence and (self._zeroes_kinks or (0 in self._rows and not self.kinks)):
            self.sum_rows([0.0])
            return self._rows[0.0][0]
        if not dependence:
            return problem.rows.sum(
                with_width(model.score_width, score_products, model, self.theta, self.weighting)
            )
        block = problem.memory.block.cleaned()
        if self._zeroes_kinks:
            scores = Clustering(self.working, block).scores
        else:
            scores = model.scores(self.theta, block) * np.multiply(*self.weighting.split(block))[:, None]
        return dependence.products(scores, block.numbers(), by_count)

    def sum_rows(self, powers: Sequence[float]) -> None:
        """One pass over independent rows, for the corrections that are not yet known."""
        if wanted := [power for power in powers if power not in self._rows]:
            density = self._steady[1] if self.kinks and self.fitted else None
            sums = functools.partial(_corrected_products, self.working, density, wanted, self.problem.count)
            meats, pieces = self.problem.rows.sum(with_width(self.problem.model.score_width, sums))
            units = joined(pieces)
            self._rows |= {power: (meat, units) for power, meat in zip(wanted, meats, strict=True)}

    def corrected(self, kind: str, dependence: Dependence, bread: Array) -> Covariance:
        """Each score is enlarged by what the fit took from it. Only the default has a t or F reference."""
        if dependence.groups:
            found = self._clustered(POWERS[kind], dependence, bread)
        else:
            found = (self._lagged if dependence else self._independent)(POWERS[kind], dependence, bread)
        return found if kind == "sandwich" else dataclasses.replace(found, references=(), floor=None)

    def _independent(self, power: float, dependence: Dependence, bread: Array) -> Covariance:
        self.sum_rows([power, 0.0])  # the second is cheap here, and a summary's TIC needs it
        (meat, units), root, model = self._rows[power], self.working.root, self.problem.model
        lone, df = self._lone(saturated_directions(root, units))
        free = max(1.0, self.weighting.n - model.mean.size / max(len(model.mean.outputs), 1))
        least, skew = 1.0, 0.0
        if self.kinks and self.fitted:
            # The size of a score then hardly varies, and the density is pooled.
            own = units.parts[0].variance[:, 0]
            least = max(1.0, free * (units.count @ own) ** 2 / (units.count @ own**2) / units.count.sum())
            skew = self.neighbourhood.skew if self.fitted == model.mean.size else 0.0
        limits = least, max(free, least) if df < math.inf else math.inf
        reference = Satterthwaite(root, [units], df, limits, self._caution(bread), skew)
        return Covariance(bread @ meat @ bread.T + lone, (reference,))

    def _lagged(self, power: float, dependence: Dependence, bread: Array) -> Covariance:
        block, root = self.problem.memory.block.cleaned(), self.working.root
        clustering, times = Clustering(self.working, block), block.numbers()
        scores, [(_, units)] = clustering.corrected(np.arange(len(block)), power)
        lone, _ = self._lone(saturated_directions(root, units))
        # The estimate is an average of those clustered by runs of lags + 1 rows, and about as far off.
        runs = max(1, round(len(block) / (dependence.lags + 1)))
        _, batches = clustering.corrected(np.arange(len(block)) * runs // len(block), power)
        reference = Satterthwaite(root, [units for _, units in batches], 1.0, caution=self._caution(bread))
        return Covariance(bread @ dependence.products(scores, times) @ bread.T + lone, (reference,))

    def _clustered(self, power: float, dependence: Dependence, bread: Array) -> Covariance:
        root = self.working.root
        clustering = Clustering(self.working, self.problem.memory.block.cleaned())
        matrices, references, unseen = [], [], np.zeros_like(root)
        for sign, codes in dependence.ways():
            scores, batches = clustering.corrected(codes, power)
            single = np.bincount(codes, clustering.count) == 1
            lone, df = self._lone(np.vstack([saturated_directions(root, u, single[i]) for i, u in batches]))
            matrices.append(sign * (bread @ (scores.T @ scores) @ bread.T + lone))
            if sign > 0:
                moves = np.vstack([saturated_directions(root, u, ~single[i]) for i, u in batches])
                unseen += moves.T @ moves / self.weighting.unit
                references.append(
                    Satterthwaite(root, [units for _, units in batches], df, caution=self._caution(bread))
                )
        # Two-way clustering allows for more dependence than either way, so it cannot truly give less.
        floor = (matrices[0] + matrices[1]) / 2 if len(matrices) > 1 else None
        blind = (unseen, root @ root.T) if unseen.any() else None
        return Covariance(np.sum(matrices, axis=0), tuple(references), floor, blind)

    def _caution(self, bread: Array) -> float:
        """A bread that is not the working model's, as under a robust loss, has a noise of its own."""
        size = self.problem.model.mean.size
        if self.kinks or not 0 < size == self.fitted:
            return 0.0
        inverse = linalg.inv(self.working.root[:size, :size])
        white = inverse @ bread[:size, :size] @ inverse.T
        return float(10 * np.linalg.norm(white / white.diagonal().mean() - np.eye(size)) / math.sqrt(size))

    def _lone(self, moves: Array) -> tuple[Array, float]:
        """The covariance from rows that are fitted whatever their y, and its degrees of freedom."""
        if not len(moves):
            return np.zeros((moves.shape[1],) * 2), math.inf
        dispersion, df = pooled_dispersion(self.working, self.problem.sample)
        return moves.T @ moves * dispersion, df


def _corrected_products(
    working: WorkingModel, density: Density | None, powers: list[float], n_rows: int, block: Block
) -> Totals:
    """A block's part of J for each power, and its telling rows."""
    size, (count, own), terms = working.model.size, working.weighting.split(block), working.terms(block)
    leverages, views = [working.leverage(term, own) for term in terms], [term.view for term in terms]
    meats, weights = np.zeros((len(powers), size, size)), count * own**2
    for meat, power in zip(meats, powers, strict=True):
        factors = [correction(h, power) for h in leverages]
        for i, (term, h, view) in enumerate(zip(terms, leverages, views, strict=True)):
            if density is not None and term.on_kink is not None and power == POWERS["sandwich"]:
                # A fit does not shrink the scores beside a kink. It takes some rows' scores wholly.
                pull = np.where(term.on_kink, 1.0, density.pull(h))
                factors[i] = np.sqrt(1 - pull) * (h <= SATURATED)
                pooled = weights * pull * (h <= SATURATED) * density.square * term.information
                meat[view.place, view.place] += view.design.products(view.matrix, pooled, [])[0]
        for share, rows in working.weighting.outcomes(working.model, block):
            whole = terms if rows is block else working.terms(rows)
            slopes = [term.slope * factor for term, factor in zip(whole, factors, strict=True)]
            meat += outer_sum(size, views, slopes, share * weights)
    return Totals((meats, [working.telling_rows(terms, leverages, n_rows, block)]))
