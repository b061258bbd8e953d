"""Starting values, from a problem that is small enough to handle in dense arrays."""

import dataclasses
import itertools
import math

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array, Values
from gibbs._model.parameter import LOG
from gibbs._stats.fitting.objective.outcomes import masses_at_zero, response
from gibbs._stats.fitting.objective.predictors import Linear
from gibbs._stats.fitting.objective.problem import Point, Problem, Region, typical_size

from .failures import is_truncated
from .newton import attempt

RANKING_ROWS = 48


def starting_points(problem: Problem, w0: Array | None = None, rank: int = 0) -> tuple[list[Array], Array]:
    """One start, or several if the likelihood may have several maxima; and a typical change of f.

    Where the meaning of f is guessed, a ``rank`` above 0 takes a less likely guess.
    """
    (problem, y, zeros), model, family = _informative(problem), problem.model, problem.model.core
    theta, spread = np.zeros(model.size), np.ones(model.width or 1)
    for p in model.noise:
        theta[p.intercepts] = p.start
    block, masses = (
        problem.sample,
        [p for p in model.shapes if p.size and zeros and p.name in masses_at_zero(model.loss)],
    )
    given = theta.copy()
    for p in masses:
        theta[p.intercepts] = p.parameter.link(min(zeros, 0.99))
    means = [theta[:0] if w0 is None else w0]
    if isinstance(model.mean, Linear):
        means = _linear_starts(problem, theta, y, rank)
    if problem.ridge and model.size > model.mean.size:
        # With wide noise a penalty outweighs the data, so there may be a second maximum near zero slopes.
        means.insert(0, np.zeros(model.mean.size))
        if model.mean.intercepts and model.shift is None and family.is_residual:
            means[0][model.mean.intercepts] = np.median(y, axis=0)
    starts = [np.concatenate([mean, theta[len(mean) :]]) for mean in means]
    for start in starts:
        if model.has_residuals and family.has_scale:
            residuals = y - np.reshape(model.mean.predict(start, block), y.shape)
            sizes = list(map(typical_size, np.abs(residuals.T), 1e-4 * problem.fine))
            spread = np.maximum(sizes, 4 * problem.floor)
            start[model.scale.intercepts] = np.log(spread if model.scale.width else spread.mean())
            if model.learns_covariance:
                start[model.shapes[0].first :] = _covariance_start(problem, start, residuals)
        elif family.predicts_y:
            spread = _width_from_scores(problem, start)
        if model.scale.size and (point := possible_point(problem, start, problem.region(start))):
            point, step = best_scale(problem, point)
            start[:] = point.theta
            start[model.scale.intercepts] += step
    if masses and (family.support.is_discrete or family.has_atom):
        # The core can explain zeros too, and a maximum may lie near either explanation.
        starts.append(starts[0].copy())
        for p in masses:
            starts[-1][p.intercepts] = np.minimum(given[p.intercepts], theta[p.intercepts] - 1)
    return starts, 0 * spread if family.is_scalar and model.scale.size else spread


def _informative(problem: Problem) -> tuple[Problem, Array, float]:
    """With only the sample's rows that say where f is; their y in columns; and the share of masses at 0."""
    model, block = problem.model, problem.sample
    y = response(model.loss, block.y if model.shift is None else block.y - model.shift).reshape(
        len(block), -1
    )
    if not model.has_residuals and problem.is_censored:
        y = np.clip(y, *model.core.support.limits)
    if (known := np.isfinite(y)).all():
        return problem, y, 0.0
    zeros, rows = float(np.average(np.isnan(y).mean(axis=1), weights=block.weights)), known.any(axis=1)
    # The likelihood is still that of all the rows.
    y = np.where(known, y, [np.median(a[k]) if k.any() else 0.0 for a, k in zip(y.T, known.T, strict=True)])
    if not rows.any():
        return problem, y, zeros
    return dataclasses.replace(problem, sample=block.take(np.flatnonzero(rows))), y[rows], zeros


def possible_point(problem: Problem, theta: Array, region: Region) -> Point | None:
    """This point, or else one with the noise widened and shifted until no row is impossible."""
    model = problem.model
    if (point := attempt(problem, theta, 2)) or region.constraint is not None:
        return point
    units = problem.units(theta)[model.mean.intercepts] * model.has_residuals
    for growth, side in itertools.product((0.02, 0.2, 1.0, 3.0, 10.0, 40.0), (0, -1, 1)):
        trial = theta.copy()
        trial[model.scale.intercepts] += growth
        trial[model.mean.intercepts] += side * math.expm1(growth) * units
        if point := attempt(problem, np.clip(trial, region.lower, region.upper), 2):
            return point
    return None


def _linear_starts(problem: Problem, theta: Array, y: Array, rank: int) -> list[Array]:
    model, block, family = problem.model, problem.sample, problem.model.core
    if not model.mean.size or (block.f is None and family.has_logits) or family.has_classes:
        return [np.zeros(model.mean.size)]
    weights = np.ones(len(block)) if block.weights is None else block.weights / block.weights.mean()
    offset = np.zeros_like(y) if block.f is None else np.broadcast_to(block.f.reshape(len(y), -1), y.shape)
    if family.is_scalar and (family.has_logits or not family.has_scale):
        link, is_whole = family.f.link, family.support.is_discrete
        middle = np.broadcast_to(weights @ y / len(y), y.shape)
        if family.predicts_y:
            # A loss of y and f does not say what f means, so try the usual meanings and keep the likeliest.
            targets = [0 * y, y, middle, np.log(middle), 1 / middle, np.ones_like(y), -np.ones_like(y)]
        elif link == LOG:
            exposure = offset - offset.max()
            targets = [exposure + np.log((weights @ y + 0.1 * is_whole) / (weights @ np.exp(exposure)))]
        else:
            targets = [0 * y]
        if not (family.predicts_y or is_whole):
            targets.append(np.asarray(link(y)))
        means = [_least_squares(problem, t - offset, weights) for t in targets if np.isfinite(t).all()]
        if len(means) < 2:
            return means or [np.zeros(model.mean.size)]
        thetas = [np.concatenate([mean, theta[len(mean) :]]) for mean in means]
        return [_likeliest(problem, thetas, y, rank)[: model.mean.size]]
    y = y - offset
    plain, is_convex = _least_squares(problem, y, weights), model.is_convex
    if family.is_quadratic:
        return [plain]
    if not is_convex:
        # A row far out in X would otherwise draw the line to itself, and never look like an outlier.
        offsets = np.abs(block["X"] - model.mean.design.centre)
        reach = 1 + np.sum((offsets / np.maximum(offsets.mean(axis=0), 1e-300)) ** 2, axis=1)
        weights = weights * np.minimum(1, 3 * np.median(reach) / reach) ** 2
    robust = np.ravel([_robust_fit(problem, y[:, j], weights, fine) for j, fine in enumerate(problem.fine)])
    return [robust] if is_convex else [robust, plain]


def _likeliest(problem: Problem, thetas: list[Array], y: Array, rank: int) -> Array:
    """Of those under which every row is possible. A few rows rank them, as a row may cost an integral."""
    ranks = np.linspace(0, len(y) - 1, min(len(y), RANKING_ROWS)).round().astype(int)
    few = problem.on_sample(problem.sample.take(np.argsort(y[:, 0])[ranks]))
    points = [attempt(few, theta, 0) for theta in thetas]
    ranked = sorted(filter(None, points), key=lambda point: -point.value)
    return next((point.theta for point in ranked[rank:] if attempt(problem, point.theta, 0)), thetas[0])


def _least_squares(problem: Problem, y: Array, weights: Array) -> Array:
    """Coefficients for a vector y, or for one column after another."""
    targets = list(np.atleast_2d(y.T) * weights)
    square, sums = problem.model.mean.design.products(problem.sample.X, weights, targets)
    # The sample may miss a rare category altogether.
    square[np.diag_indices(len(square))] += 1e-14 * square.trace() + 1e-300
    return linalg.solve(square, sums.T).T.ravel()


def _robust_fit(problem: Problem, y: Array, weights: Array, fine: float) -> Array:
    """Reweighted least squares with Cauchy weights, until the typical residual stops shrinking."""
    design, X, previous = problem.model.mean.design, problem.sample.X, math.inf
    coefficients = _least_squares(problem, y, weights)
    # With few rows to spare, reweighting would interpolate half of them.
    rank = min(len(y) - 1, (len(y) + design.size) // 2)
    without_line = np.partition(np.abs(y), rank)[rank]
    for step in range(50):
        residuals = y - design.predict(X, len(y), coefficients)
        size = np.partition(np.abs(residuals), rank)[rank]
        if not step and not size <= 3 * without_line:
            # Least squares follows a wild value anywhere.
            coefficients, residuals, size = np.zeros(design.size), y, without_line
        if not 1e-6 * fine < size < 0.9 * previous:
            break
        previous, trust = size, 1 / (1 + (residuals / (3 * size)) ** 2)
        coefficients = coefficients + _least_squares(problem, residuals, weights * trust)
    return coefficients


def _width_from_scores(problem: Problem, theta: Array) -> Array:
    """For a loss with no scale: the change in f that costs a typical row about half a nat."""
    model, widths = problem.model, []
    for inputs in model.inputs(theta, dataclasses.replace(problem.sample, weights=None)):
        slopes = [model.terms(inputs, 1, per_row=True).first[channel] for channel in inputs.predictions]
        size = typical_size(np.abs(np.array(slopes)))
        widths.append(1 / size if 1e-100 < size < 1e100 else 1.0)
    return np.array(widths)


def _covariance_start(problem: Problem, theta: Array, residuals: Array) -> list[float]:
    model, block = problem.model, problem.sample
    weights = np.ones(len(block)) if block.weights is None else block.weights
    scaled = residuals / model.scale.value(theta, block, None)
    covariance = (scaled.T * weights) @ scaled / weights.sum()
    factor = linalg.cholesky(covariance + np.diag(1e-12 * covariance.diagonal() + problem.floor**2))
    return [float(p.parameter.link(float(factor[p.entry]))) for p in model.shapes]


def best_scale(problem: Problem, point: Point) -> tuple[Point, Values]:
    """Move the scale alone, in which Newton's long steps are poor. Also returns a last, short step.

    In t = log scale, the log-likelihood of a loss |u|^p is -n t - a exp(-p t). Each step goes to the top of
    the curve of that form which has the slope and the curvature found.
    """
    family, places = problem.model.family, problem.model.scale.intercepts
    n = problem.total * ((problem.model.width or 1) if family.has_vectors else 1)
    # On a bounded support the likelihood may rise for ever, and far out it is too flat to tell why.
    reach = 2.0 if family.has_logits or is_truncated(problem.model.core) else 700.0
    low = np.maximum(point.theta[places] - reach, np.log(problem.floor.min()))
    high = point.theta[places] + reach
    for _ in range(100):
        t, pull, bend = point.theta[places], point.gradient[places] + n, point.information.diagonal()[places]
        step = np.where((pull > 0) & (bend > 0), pull / bend * np.log(pull / n), 2 * np.sign(pull - n))
        step, theta = np.clip(t + np.clip(step, -10, 10), low, high) - t, point.theta.copy()
        if np.abs(step).max(initial=0) < 0.25:
            return point, step
        for share in (1, 1 / 4, 1 / 16):
            theta[places] = t + share * step
            if (better := attempt(problem, theta, 2)) and better.value > point.value:
                point = better
                break
        else:
            break
    return point, 0.0
