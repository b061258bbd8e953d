"""Starting values, from a problem that is small enough to handle in dense arrays."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from gibbs._model.loss import family_of
from gibbs._model.parameter import LOG
from gibbs._stats.fitting.objective.design import Design
from gibbs._stats.fitting.objective.model import LinearMean
from gibbs._stats.fitting.objective.problem import Problem, Region, typical_size
from gibbs._stats.fitting.objective.rows import Array

from .newton import attempt


def starting_points(problem: Problem, w0: Array | None = None) -> tuple[list[Array], Array]:
    """One start, or several if the likelihood may have several maxima; and a typical change of f."""
    model, block = problem.model, problem.sample
    theta = np.zeros(model.size)
    for i, coordinate in enumerate(model.coordinates, model.first_shape):
        if coordinate.entry is None:
            theta[i] = coordinate.start(float(model.loss.shape[coordinate.name]))
    means: list[Any] = _linear_starts(problem, theta) if isinstance(model.mean, LinearMean) else [w0]
    if problem.ridge and model.size > model.mean.size:
        means.insert(0, _without_slopes(problem))
    starts, spread = [], np.ones(model.width or 1)
    for mean in means:
        start = theta.copy()
        if mean is not None:
            start[: model.mean.size] = mean
        if model.family.predicts_y and model.family.has_scale:
            y = block.y if model.shift is None else block.y - model.shift
            residuals = (y - model.mean.predict(start[: model.mean.size], block)).reshape(len(block), -1)
            spread = np.maximum(
                [*map(typical_size, np.abs(residuals.T), 1e-4 * problem.fine)], 4 * problem.floor
            )
            _start_noise(problem, start, residuals, spread)
        elif model.family.predicts_number:
            spread = _width_from_scores(problem, start)
        if model.n_scales:
            _search_scale(problem, start)
        starts.append(start)
    return starts, spread if not model.family.predicts_number or not model.n_scales else np.zeros_like(spread)


def _without_slopes(problem: Problem) -> Array:
    """With wide noise a penalty outweighs the data, so there may be a second maximum near zero slopes."""
    model, y = problem.model, problem.sample.y
    theta = np.zeros((len(model.mean.outputs), model.mean.design.size))
    if model.mean.design.intercept and model.shift is None and model.family.has_scale:
        theta[:, 0] = np.median(y, axis=0)
    return theta.ravel()


def make_possible(problem: Problem, theta: Array, region: Region) -> Array | None:
    """Widen and shift the noise until no row is impossible, for a loss that is infinite beyond some point."""
    model = problem.model
    if not model.family.predicts_y or region.constraint is not None:
        return None
    scales = [model.scale_place(j).start for j in range(model.n_scales)]
    linear = isinstance(model.mean, LinearMean) and model.mean.design.intercept
    intercepts = [model.mean.place(j).start for j in model.mean.outputs] if linear else []
    units = problem.units(theta)[intercepts]
    for growth in (0.02, 0.2, 1.0, 3.0, 10.0, 40.0):
        for side in (0, -1, 1):
            trial = theta.copy()
            trial[scales] += growth
            trial[intercepts] += side * math.expm1(growth) * units
            trial = np.clip(trial, region.lower, region.upper)
            if attempt(problem, trial, 2) is not None:
                return trial
    return None


def _linear_starts(problem: Problem, theta: Array) -> list[Array]:
    model, block = problem.model, problem.sample
    loss, design = model.loss, model.mean.design
    weights = np.ones(len(block)) if block.weights is None else block.weights / block.weights.mean()
    y = (block.y if model.shift is None else block.y - model.shift).reshape(len(block), -1)
    if family_of(loss).has_logits:
        return [np.zeros(model.mean.size)]
    columns = _Columns(design, block.X)
    if family_of(loss).f.link == LOG:
        level = np.log(np.average(y, axis=0, weights=weights) + 0.1 / len(y))
        return [columns.least_squares(np.broadcast_to(level, y.shape), weights).T.ravel()]
    plain = columns.least_squares(y, weights)
    if family_of(loss).predicts_number and not family_of(loss).is_residual:
        return [_best_link(problem, theta, columns, y, weights)]
    if model.family.is_quadratic:
        return [plain.T.ravel()]
    if not family_of(loss).is_convex(*loss.shape.values()):
        # A row far out in X would otherwise draw the line to itself, and never look like an outlier.
        reach = columns.reach()
        weights = weights * np.minimum(1, 3 * np.median(reach) / np.maximum(reach, 1e-300)) ** 2
    robust = np.concatenate(
        [_robust_fit(columns, y[:, j], weights, fine) for j, fine in enumerate(problem.fine)]
    )
    return [robust] if family_of(loss).is_convex(*loss.shape.values()) else [robust, plain.T.ravel()]


@dataclasses.dataclass
class _Columns:
    design: Design
    X: Any

    def least_squares(self, y: Array, weights: Array) -> Array:
        """Coefficients for a vector y, or for each column of a matrix."""
        square, sums = self.design.products(self.X, weights, list(np.atleast_2d(y.T) * weights))
        # The sample may miss a rare category altogether.
        square[np.diag_indices(len(square))] += 1e-14 * square.trace() + 1e-300
        return np.linalg.solve(square, sums.T).reshape(-1, *y.shape[1:])

    def reach(self) -> Array:
        """How far out each row is: its squared distance from the centre, in the columns' typical sizes."""
        offsets = np.abs(self.X - self.design.centre)
        sizes = offsets.mean(axis=0)
        return 1 + np.sum((offsets / np.where(sizes > 0, sizes, 1)) ** 2, axis=1)


def _robust_fit(columns: _Columns, y: Array, weights: Array, fine: float) -> Array:
    """Reweighted least squares with Cauchy weights, until the typical residual stops shrinking."""
    coefficients = columns.least_squares(y, weights)
    # With few rows to spare, reweighting would interpolate half of them.
    rank = min(len(y) - 1, (len(y) + columns.design.size) // 2)
    previous = math.inf
    # Least squares follows a wild value anywhere, and then no line at all is the better start.
    residuals = y - columns.design.predict(columns.X, len(y), coefficients)
    if not np.partition(np.abs(residuals), rank)[rank] <= 3 * np.partition(np.abs(y), rank)[rank]:
        coefficients = np.zeros_like(coefficients)
    for _ in range(50):
        residuals = y - columns.design.predict(columns.X, len(y), coefficients)
        size = np.partition(np.abs(residuals), rank)[rank]
        if not 1e-6 * fine < size < 0.9 * previous:
            break
        previous = size
        trust = 1 / (1 + (residuals / (3 * size)) ** 2)
        coefficients = coefficients + columns.least_squares(residuals, weights * trust)
    return coefficients


def _best_link(problem: Problem, theta: Array, columns: _Columns, y: Array, weights: Array) -> Array:
    """A loss of y and f does not say what f means, so try the usual meanings and keep the likeliest."""
    middle = np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape)
    with np.errstate(all="ignore"):
        targets = [np.zeros_like(y), y, middle, np.log(middle), 1 / middle, np.ones_like(y), -np.ones_like(y)]
    candidates = [columns.least_squares(t, weights).T.ravel() for t in targets if np.isfinite(t).all()]
    return max(candidates, key=lambda mean: _value(problem, np.concatenate([mean, theta[len(mean) :]])))


def _value(problem: Problem, theta: Array) -> float:
    point = attempt(problem, theta, 0)
    return -math.inf if point is None else point.value


def _width_from_scores(problem: Problem, theta: Array) -> Array:
    """For a loss with no scale: the change in f that costs a typical row about half a nat."""
    model, widths = problem.model, []
    for inputs in model.inputs(theta, dataclasses.replace(problem.sample, weights=None)):
        slopes = [model.terms(inputs, 1, per_row=True).first[channel] for channel in inputs.predictions]
        size = typical_size(np.abs(slopes[0])) if slopes else 1.0
        widths.append(1 / size if 1e-100 < size < 1e100 else 1.0)
    return np.array(widths)


def _start_noise(problem: Problem, theta: Array, residuals: Array, spread: Array) -> None:
    model = problem.model
    if model.coordinates and model.coordinates[0].entry is not None:
        scale: Any = problem.sample.scale if model.scale is None else model.scale
        weights = np.ones(len(residuals)) if problem.sample.weights is None else problem.sample.weights
        scaled = residuals / (np.reshape(scale, (len(residuals), -1)) if model.scale is None else scale)
        covariance = (scaled.T * weights) @ scaled / weights.sum()
        factor = np.linalg.cholesky(covariance + np.diag(1e-12 * covariance.diagonal() + problem.floor**2))
        entries = zip(model.coordinates, factor[np.tril_indices(len(factor))], strict=True)
        theta[model.first_shape :] = [coordinate.internal(entry) for coordinate, entry in entries]
    for j in range(model.n_scales):
        theta[model.scale_place(j).start] = np.log(spread[j] if model.n_scales > 1 else spread.mean())


def _search_scale(problem: Problem, theta: Array) -> None:
    """Climb in log scale by values alone: a loss may have any width, and Newton's steps are short here."""
    model = problem.model
    places = [model.scale_place(j).start for j in range(model.n_scales)]
    best = _value(problem, theta)
    if model.family.has_logits or getattr(model.loss, "support", None) is not None:
        # The likelihood may rise for ever, and far out it is too flat to tell why.
        reach = 2.0 if math.isfinite(best) else 60.0
    else:
        reach = 300.0
    origin = theta[places[0]]
    if best == -math.inf and (inside := make_possible(problem, theta, problem.region(theta))) is not None:
        theta[:], best = inside, _value(problem, inside)
    for direction in (1, -1):
        step = 0.7
        while step >= 0.7:
            trial = theta.copy()
            trial[places] += direction * step
            allowed = abs(trial[places[0]] - origin) <= reach and np.exp(trial[places[0]]) > problem.floor[0]
            value = _value(problem, trial) if allowed else math.nan
            if value > best:
                theta[:], best, step = trial, value, 2 * step
            else:
                step /= 4
