"""Other maxima of a kinked loss on a discrete support, whose log Z has a ripple with each outcome.

The ripples of rows that share a prediction add up, so each large set of equal rows is moved by itself.
"""

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._model.support import Finite
from gibbs._stats.fitting.objective.predictors import Linear

from .local_search import Solution
from .newton import attempt

_MOST_SETS = 16
# In gaps between outcomes.
_HOPS = np.outer([-1, 1], [0.25, 0.5, 0.75, 1.0, 1.5, 2.0]).ravel()


def higher_hop(solution: Solution) -> Array | None:
    """A point of higher likelihood, an outcome or two away."""
    problem, theta = solution.problem, solution.theta
    mean, support = problem.model.mean, problem.model.core.support
    if not (support.is_discrete and isinstance(mean, Linear) and mean.size):
        return None
    if not any(kink.sharp for kink in problem.kinks(theta)):
        return None
    gap = np.median(np.diff(support.values)) if isinstance(support, Finite) else 1.0
    best, highest = None, solution.outcome.point.value + 1e-6 * problem.mean_weight
    for move in _moves(mean.design.dense(problem.sample.X, len(problem.sample))):
        for output in mean.outputs:
            for hop in gap * _HOPS:
                trial = theta.copy()
                trial[mean.place(output)] += hop * move
                if (point := attempt(problem, trial, 0)) and point.value > highest:
                    best, highest = trial, point.value
    return best


def _moves(columns: Array) -> Array:
    """Coefficients that add 1 to the mean row or to a set of equal rows, and the least to the others."""
    rows, counts = np.unique(columns, axis=0, return_counts=True)
    largest = np.argsort(-counts)[:_MOST_SETS]
    rows = np.vstack([columns.mean(axis=0), rows[largest[counts[largest] > 1]]])
    moves = rows @ linalg.pinv(columns.T @ columns)
    reach = np.sum(moves * rows, axis=1, keepdims=True)
    return (moves / reach.clip(1e-300))[reach[:, 0] > 1e-9 / len(columns)]
