"""Each row's score for each of its predictors, and the sums of their products."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.predictors import View
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block
from gibbs._stats.fitting.objective.taylor import Channel
from gibbs._stats.fitting.objective.terms import Inputs


@dataclasses.dataclass
class Score:
    """The unweighted slope of each row's log-probability in one predictor, and its second derivative."""

    inputs: Inputs
    view: View
    slope: Array
    curvature: Values | None


def scores_of(model: Model, theta: Array, block: Block, order: int = 1) -> dict[Channel, Score]:
    found: dict[Channel, Score] = {}
    for inputs in model.inputs(theta, dataclasses.replace(block, weights=None)):
        terms = model.terms(inputs, order, per_row=True)
        for channel, slope in terms.first.items():
            if channel in found:
                found[channel].slope = found[channel].slope + slope
            else:
                view, curvature = model.view(theta, block, channel), terms.second.get((channel, channel))
                found[channel] = Score(inputs, view, np.broadcast_to(slope, len(block)), curvature)
    return found


def outer_sum(size: int, views: list[View], slopes: list[Array], weights: Array) -> Array:
    """Σ weight · g gᵀ, for the rows' gradients g by the parameters."""
    wide = [i for i, view in enumerate(views) if not view.design.is_constant]
    if len(wide) != 1:
        dense: dict[tuple[int, int], Array] = {}
        gradients = np.zeros((len(weights), size))
        for view, slope in zip(views, slopes, strict=True):
            if (key := (id(view.matrix), id(view.design))) not in dense:
                dense[key] = view.dense(len(weights))
            gradients[:, view.place] += slope[:, None] * dense[key]
        return (gradients.T * weights) @ gradients
    # One pass over the matrix then serves, with no copy of it.
    view, weighted = views[wide[0]], weights * slopes[wide[0]]
    places = [other.place.start for other in views if other is not view]
    others = np.reshape([s for i, s in enumerate(slopes) if i != wide[0]], (len(places), len(weights)))
    out = np.zeros((size, size))
    square, rows = view.design.products(view.matrix, weighted * slopes[wide[0]], list(weighted * others))
    out[view.place, view.place], out[places, view.place], out[view.place, places] = square, rows, rows.T
    out[np.ix_(places, places)] = np.einsum("an,bn->ab", others * weights, others)
    return out


@dataclasses.dataclass(frozen=True)
class Weighting:
    """How the weights are read: as a sample's, or as counts, of which y may then be a share."""

    sampling: bool
    shares: bool
    n: float  # the number of observations
    unit: float  # the weight of one

    @classmethod
    def of(cls, problem: Problem) -> Weighting:
        if problem.sampling:
            return cls(True, False, problem.count, problem.mean_weight)
        return cls(
            False, problem.model.family.has_logits and problem.total != problem.count, problem.total, 1.0
        )

    def split(self, block: Block) -> tuple[Array, Array]:
        """How many observations each row stands for, and the weight of each of those."""
        ones = np.ones(len(block))
        weights = ones if block.weights is None else block.weights
        return (ones, weights) if self.sampling else (weights, ones)

    def outcomes(self, model: Model, block: Block) -> Iterator[tuple[Array | float, Block]]:
        """The rows with whole outcomes, in the shares by which their second moments add up."""
        y = block.y
        if not self.shares or (y == np.floor(y)).all():
            yield 1.0, block
        elif model.family.has_classes:
            for share, label in zip(y.T, np.eye(y.shape[1]), strict=True):
                yield share, dataclasses.replace(block, y=np.where(share[:, None] > 0, label, y))
        else:
            table = y.reshape(len(y), -1)
            for j, share in enumerate(table.T):
                for outcome in (0.0, 1.0):
                    whole = np.where(np.arange(table.shape[1]) == j, outcome, table).reshape(y.shape)
                    yield share if outcome else 1 - share, dataclasses.replace(block, y=whole)
            if table.shape[1] > 1:
                yield 1.0 - table.shape[1], block


def score_products(model: Model, theta: Array, weighting: Weighting, block: Block) -> Array:
    """A block's part of J, with no correction."""
    (count, own), total = weighting.split(block), np.zeros((model.size, model.size))
    for share, rows in weighting.outcomes(model, block):
        scores = scores_of(model, theta, rows).values()
        total += outer_sum(
            model.size, [s.view for s in scores], [s.slope for s in scores], share * count * own**2
        )
    return total
