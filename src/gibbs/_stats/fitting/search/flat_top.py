"""The exact scale and width of the loss max(|u| - epsilon, 0) for given residuals, from one sort.

With e = epsilon * scale and A(e) the weighted sum of max(|r| - e, 0), the log-likelihood is
-A(e) / scale - n log(2 (scale + e)). Between two sorted residuals it is convex in epsilon and concave in
1 / scale, so its maxima lie where e equals a residual, or where the slope in 1 / scale is 0.
"""

import numpy as np

from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import ArrayRows

from .failures import scale_vanishes


def has_flat_top(problem: Problem) -> bool:
    """Whether this is such a loss, with one scale to learn and at most its width besides."""
    model = problem.model
    is_plain = model.scale.size and not model.mean.size and not any(p.varies for p in model.noise)
    return bool(
        model.family.formulas.flat_width and is_plain and not model.width and problem.is_plain
    ) and isinstance(problem.rows, ArrayRows)


def solve_flat_top(problem: Problem, theta: Array) -> Array:
    """The global maximum."""
    model, block = problem.model, problem.memory.block.cleaned()
    sizes = np.abs(block.y - block["f"])
    if block.weights is None:
        sizes.sort()
        sizes, beyond = sizes[::-1], np.arange(1.0, len(sizes) + 1)
    else:
        order = np.argsort(sizes)[::-1]
        sizes, beyond = sizes[order], np.cumsum(block.weights[order])
    if not sizes[0] > problem.floor[0]:
        scale_vanishes(problem)
    # From the largest residual down: beyond[i] is the weight up to i, and excess[i] is A(sizes[i]) / n.
    beyond /= beyond[-1]
    excess = np.zeros(len(sizes))
    np.cumsum((sizes[:-1] - sizes[1:]) * beyond[:-1], out=excess[1:])

    def best_scale(epsilon: float) -> tuple[float, float]:
        """The concave profile peaks in the first stretch, from the top, whose own peak is not below it."""
        peaks = excess + beyond * sizes
        i = int(np.argmax(np.append(epsilon * peaks[:-1] >= sizes[1:], True)))
        scale = min(peaks[i], sizes[i] / epsilon) if epsilon else peaks[i]
        return -peaks[i] / scale + beyond[i] * epsilon - np.log(scale * (1 + epsilon)), scale

    if len(model.free) == 1:
        (epsilon,) = model.shape(theta).values()
        return np.concatenate([[np.log(best_scale(float(epsilon))[1])], theta[1:]])
    limits = model.bounded[0].limits
    least, most = np.exp(limits)
    scales = excess / 2 * (1 + np.sqrt(1 + 4 * sizes / excess))
    values = -excess / scales - np.log(scales + sizes)
    values[~((sizes > least * scales) & (sizes < most * scales))] = -np.inf
    i = int(np.argmax(values))
    candidates = [(*best_scale(np.exp(limit)), limit) for limit in limits]
    if np.isfinite(values[i]):
        candidates.append((values[i], scales[i], np.log(sizes[i] / scales[i])))
    _, scale, log_epsilon = max(candidates)
    return np.array([np.log(scale), log_epsilon])
