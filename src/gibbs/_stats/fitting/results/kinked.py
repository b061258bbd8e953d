"""The slope of the summed scores under a kinked loss, which is the density of the rows at the kink."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import scipy.special

from gibbs._base.arrays import Array
from gibbs._model.loss import family_of
from gibbs._stats.fitting.objective.kinks import Kink, distances, positions_in_y, speed
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block, with_width
from gibbs._stats.fitting.objective.taylor import PREDICTION, Channel, Taylor, pair
from gibbs._stats.fitting.objective.terms import Inputs, moved, natural_step, scalar_terms
from gibbs._stats.fitting.search.continuation import typical_distance

from .information import invert
from .leverage import Term, WorkingModel
from .scores import Weighting

_TOO_FEW = 'too few rows lie near the kink to estimate the density there; use kind="model"'
# The pull of the pooled density on a row's own, chosen by simulation.
_PULL = 0.7


class Neighbourhood:
    """The rows by their distance from a kink, on which a fit puts one for each ``fitted`` coefficient."""

    def __init__(self, problem: Problem, theta: Array, kinks: tuple[Kink, ...], fitted: int) -> None:
        self.problem, self.theta, self.kinks = problem, theta, kinks
        model, weighting = problem.model, Weighting.of(problem)
        # Away from its maximum, a likelihood need not be concave in the coefficients and the noise together.
        self._curved = model.free if fitted == model.mean.size else np.arange(model.mean.size)
        self.sample = problem.rows.sample(1 << 16).cleaned()
        found = [distances(inputs, kinks) for inputs in model.inputs(theta, self.sample)]
        gaps = np.concatenate(found)
        order = np.argsort(gaps)[: np.count_nonzero(np.isfinite(gaps))]
        count, own = (np.tile(part, len(found))[order] for part in weighting.split(self.sample))
        count = count * (weighting.n / weighting.split(self.sample)[0].sum())
        self.gaps, self.weights, self.n = gaps[order], count * own, weighting.n
        rounding = 1e-6 * typical_distance(problem, theta, kinks)
        tied = count[self.gaps <= rounding].sum()
        # The step from one value of y to the next is then above the standard error.
        if tied - model.size > 0.6 * np.sqrt(count.sum() * model.size):
            counted = '; if the weights are not counts, pass weight_kind="sampling"' * (
                problem.total > problem.count and not problem.sampling
            )
            raise ValueError(
                f"y is heavily tied: {tied / count.sum():.0%} of the rows lie exactly on the fit, so there "
                "is no density there, and the estimates move in jumps. Use a smooth loss, or a model of "
                f"discrete outcomes{counted}"
            )
        placed = self.gaps[np.cumsum(count) < fitted + 0.5]
        self.touching = max(rounding, placed.max(initial=0.0))
        self.on_kink = self.gaps <= self.touching
        if self.on_kink.all():
            raise ValueError(_TOO_FEW)
        # Rows that the fit put there say nothing about the density. Tied rows do.
        self.credit = max(0.0, 1 - fitted / max(count[self.on_kink].sum(), 1))
        z = scipy.special.ndtri(model.shape(theta).get("tau", 0.5) if len(kinks) == 1 else 0.5)
        z = z if np.isfinite(z) else 0.0
        self.share = 2 * (0.917 * np.exp(-z * z) / (2 * z * z + 1) / self.n) ** (1 / 3)

    @functools.cached_property
    def skew(self) -> float:
        """That of the side of a lone kink on which the model puts a row."""
        rows = self.problem.model.inputs_of(self.theta, self.sample.take(slice(0, 1)), 0).core()
        if len(self.kinks) != 1 or not rows.is_on_line:
            return 0.0
        index = self.kinks[0].index
        below = float(np.mean(rows.given().cdf(rows.f if index < 0 else positions_in_y(rows)[index])))
        return (1 - 2 * below) / np.sqrt(below * (1 - below)) if 0 < below < 1 else 0.0

    def _slope(self, width: float) -> Array:
        terms = functools.partial(_differenced_terms, self.kinks, width)
        return self.problem.evaluate(self.theta, 2, terms).information

    def powell(self) -> Array:
        """Powell's estimate, with Hall and Sheather's share of the rows in the window."""
        model, usual = self.problem.model, self.gaps > 1e-6 * np.median(self.gaps)
        gaps, reached = self.gaps[usual], np.cumsum(self.weights[usual])
        share = max(self.share, 2 * model.size / self.problem.count)
        for factor in (1, 1.6, 0.6, 2.5, 0.3, 4):
            width = gaps[np.searchsorted(reached, min(factor * share, 0.9) * reached[-1])]
            # Otherwise rounding, and so the weights' unit, would decide whether the last row is inside.
            slope = self._slope(float(width) * (1 + 1e-6 * self.problem.sampling))
            if invert(slope, self._curved) is not None:
                return slope
        raise ValueError(_TOO_FEW)

    def steady(self, working: WorkingModel) -> tuple[Array, Density]:
        """The same with a tapered window, and with each row's density drawn toward the pooled one."""
        problem, model, own = self.problem, self.problem.model, slice(self.problem.model.mean.size)
        reached = np.cumsum(self.weights * np.where(self.on_kink, self.credit, 1.0))
        columns = model.mean.size / (model.width or 1)
        share = max(self.share, max(5, columns + 1) / max(self.n - columns, 1))
        for factor in (1, 1.6, 2.5, 4):
            last = np.searchsorted(reached, min(factor * share, 0.9) * reached[-1] * (1 + 1e-9))
            width = float(self.gaps[max(last, min(self.on_kink.sum() + 1, len(reached) - 1))])
            density = Density.of(working, self.sample, width, self.credit)
            slope = self._slope(width / 2)
            curvature = problem.rows.sum(with_width(model.working_width, density.information, working))
            slope[own, own] = (curvature + problem.penalty())[own, own]
            if invert(slope, self._curved) is not None:
                return slope, density
        raise ValueError(_TOO_FEW)


@dataclasses.dataclass(frozen=True)
class Density:
    """Relative to the rows' information: their curvature's mean and noise, and their mean squared score."""

    width: float
    credit: float
    mean: float = 1.0
    noise: float = 0.0
    square: float = 0.0

    @classmethod
    def of(cls, working: WorkingModel, sample: Block, width: float, credit: float) -> Density:
        terms = [term for term in working.terms(sample) if term.on_kink is not None]
        weights = np.tile(np.multiply(*working.weighting.split(sample)), len(terms))
        off = ~np.concatenate([np.asarray(term.on_kink) for term in terms])
        ratios = np.concatenate([_tapered(term, working.kinks, width) for term in terms])
        counted = weights * np.where(off, 1.0, credit)
        mean = float(np.average(ratios, weights=counted))
        noise = np.average((ratios - mean) ** 2, weights=counted) / max(mean * mean, 1e-300)
        squares = np.concatenate([term.slope**2 / term.information.clip(1e-300) for term in terms])
        return cls(width, credit, mean, float(noise), float(np.average(squares, weights=weights * off)))

    def pull(self, leverage: Array) -> Array:
        """The weight of the pooled value: the fewer rows are like this one, the less its own can say."""
        doubt = _PULL * self.noise * leverage + 1e-9 * (leverage > 0.5)
        return doubt / (doubt + (1 - leverage).clip(0))

    def information(self, working: WorkingModel, block: Block) -> Array:
        count, own = working.weighting.split(block)
        out = np.zeros((working.model.size,) * 2)
        for term in (term for term in working.terms(block) if term.on_kink is not None):
            trust = (1 - self.pull(working.leverage(term, own))) * np.where(
                np.asarray(term.on_kink), self.credit, 1.0
            )
            ratio = self.mean + trust * (_tapered(term, working.kinks, self.width) - self.mean)
            view = term.view
            out[view.place, view.place] += view.design.products(
                view.matrix, count * own * term.information * ratio, []
            )[0]
        return out


def _step(inputs: Inputs, kinks: tuple[Kink, ...], width: float, channel: Channel) -> Array | float:
    """A move of one predictor that carries the rows within ``width`` of a kink across it."""
    unit = natural_step(inputs, channel)
    if channel[0] == PREDICTION and family_of(inputs.loss).is_residual:
        return width * unit
    if (rate := speed(inputs, kinks, channel)) == 0:
        return 1e-5 * unit
    return width / rate if channel[0] == PREDICTION else min(width / rate, 0.4 * unit)


def _tapered(term: Term, kinks: tuple[Kink, ...], width: float) -> Array:
    """Each row's curvature over its information, averaged over nested windows."""
    inputs = term.inputs
    step, change = _step(inputs, kinks, width, term.channel), np.zeros(len(term.slope))
    for share in (-7, -5, -3, -1, 1, 3, 5, 7):
        slopes = scalar_terms(moved(inputs, term.channel, share / 8 * step), 1, per_row=True).first
        change -= np.sign(share) * slopes[term.channel]
    return change / (4 * step) / term.information.clip(1e-300)


def _differenced_terms(kinks: tuple[Kink, ...], width: float, inputs: Inputs) -> Taylor:
    terms = scalar_terms(inputs, 1, per_row=True)
    gaps = distances(inputs, kinks)
    typical = np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 0.0
    for a in sorted(terms.first):
        step = _step(inputs, kinks, width, a)
        above, below = (
            scalar_terms(moved(inputs, a, sign * step), 1, per_row=True).first for sign in (1, -1)
        )
        for b in terms.first:
            if a <= b:
                # Beside a fill value, a step in f moves the scale's score by no more than its rounding.
                change = above[b] - below[b]
                terms.second[pair(a, b)] = change * (np.abs(change) > 1e-13 * np.abs(above[b])) / (2 * step)
                if a[0] == b[0] == PREDICTION:
                    terms.second[a, a] = np.where(gaps > 1e-6 * typical, terms.second[a, a], 0.0)
    return terms
