"""Recognise a likelihood that has no maximum, and name the cause."""

import dataclasses
import functools
from typing import NoReturn

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._base.errors import NoMaximumError
from gibbs._model.family import Family
from gibbs._model.parameter import LOG
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import Ranges, masses_at_zero
from gibbs._stats.fitting.objective.predictors import Linear, Predictor
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block
from gibbs._stats.fitting.objective.taylor import Taylor
from gibbs._stats.fitting.objective.terms import Inputs

from .newton import Outcome, Status, attempt


def _no_maximum(cause: str) -> NoMaximumError:
    return NoMaximumError(f"the likelihood has no maximum: {cause}")


def is_canonical(problem: Problem) -> bool:
    """Whether the log-likelihood is strictly concave, so that it is flat only on the way to infinity."""
    return isinstance(problem.model.mean, Linear) and not problem.model.has_residuals


def is_truncated(family: Family) -> bool:
    return family.is_residual and family.is_scalar and not family.is_on_line


def scale_vanishes(problem: Problem, where: str = "") -> NoReturn:
    model = problem.model
    cause, cure = "the predictions equal y in every row, or in enough of them", ""
    if model.mean.size:
        cause = f"the model interpolates the data{where}, or enough of it"
        cure = " with fit_noise, or fix it with scale="
    if not model.is_convex:
        cause += " (a loss with heavy tails needs only a share of the rows to be fitted exactly)"
    raise _no_maximum(f"the scale runs to 0, because {cause}; fit the noise on held-out rows{cure}")


def scale_diverges(problem: Problem) -> NoReturn:
    error = _no_maximum(
        f"the scale runs to infinity, because y is spread over the support {problem.model.family.support}"
        " more widely than this loss allows at any scale; fix it with scale=, or choose another loss"
    )
    error.scale_diverges = True
    raise error


def check_lone_rows(problem: Problem) -> None:
    """The predictions can pass through any one row, so a width that is that row's alone runs to 0."""
    model = problem.model
    for p in [model.scale, *_width_shapes(model)]:
        if isinstance(p, Linear) and model.mean.size:
            inverse = linalg.inv(problem.rows.sum(functools.partial(_gram, p)))
            if rows := problem.rows.sum(functools.partial(_lone_rows, model, p, inverse)):
                what, argument = ("scale", "scale_X") if p is model.scale else ("spread", "shape_X")
                raise _no_maximum(
                    f"the {what} runs to 0, because {argument} gives row {rows[0]} a {p.name} of its own, "
                    "and the model can fit one row exactly; pool that row with others"
                )


def _width_shapes(model: Model) -> list[Predictor]:
    """Those that set the width of a density."""
    shapes = [] if model.family.support.is_discrete else model.shapes
    return [p for p in shapes if p.parameter.learned and p.name not in masses_at_zero(model.loss)]


def _gram(p: Predictor, block: Block) -> Array:
    return p.design.products(block.get(p.matrix), np.ones(len(block)), [])[0]


def _lone_rows(model: Model, p: Predictor, inverse: Array, block: Block) -> list[int]:
    columns = p.design.dense(block.get(p.matrix), len(block))
    lone = np.flatnonzero(np.einsum("ij,ij->i", columns @ inverse, columns) > 1 - 1e-9)
    return [int(block.numbers()[i]) for i in lone if model.mean.design.intercept or block["X"][i].any()][:1]


def check_scale(problem: Problem, theta: Array, *, margin: float = 1.0, every_row: bool = False) -> None:
    """Raise if the noise has become narrower than ``margin`` times the rounding of y."""
    model, floor = problem.model, margin * problem.floor
    if model.learns_covariance:
        factor = np.asarray(model.shape(theta)["chol"])
        if (flat := factor.diagonal() <= np.maximum(1e-7 * np.abs(factor).max(axis=1), floor)).any():
            raise _no_maximum(
                f"the covariance becomes singular, because the residuals of output {np.argmax(flat)} are "
                "0 or a combination of the others'; drop it, or add rows"
            )
    if not model.scale.size or model.family.has_logits:
        return
    if ((widths := problem.widths(theta)) <= floor).any():
        scale_vanishes(problem)
    if isinstance(model.scale, Linear):
        # If only some rows' scale runs to 0, Newton's method stalls long before the rounding of y.
        least = np.log(np.maximum(floor, 1e-5 * widths * (margin > 1)))
        find = functools.partial(_collapsed_rows, model.scale, theta, least)
        if rows := problem.rows.sum(find) if every_row else find(problem.sample):
            scale_vanishes(problem, f" where scale_X lets the scale differ (as in row {rows[0]})")


def _collapsed_rows(scale: Predictor, theta: Array, least: Array, block: Block) -> list[int]:
    low = np.any([scale.predict(theta, block, j) <= least[j] for j in scale.outputs], axis=0)
    return block.numbers()[low][:1].tolist()


def check_outcome(problem: Problem, outcome: Outcome, kinked: bool) -> None:
    """Raise if the way that the search ended shows that there is no maximum."""
    model, family, theta, status = problem.model, problem.model.family, outcome.point.theta, outcome.status
    margin = {Status.MAXIMUM: 1.0, Status.FLAT: 2.0}.get(status, 1e5)
    check_scale(problem, theta, margin=margin, every_row=True)
    if family.has_logits and model.scale.size:
        _check_temperature(problem, outcome)
    _check_shapes(problem, outcome)
    if kinked and not problem.is_plain and (move := _unopposed_move(problem, theta)) is not None:
        outcome, status, kinked = Outcome(outcome.point, Status.DRIFT, move, 0.0), Status.DRIFT, False
    if status is Status.MAXIMUM:
        return
    is_discrete = family.support.is_discrete and not family.predicts_y
    certain = is_discrete and outcome.point.value > -1e-6 * problem.mean_weight
    # The probability of a range or of a mass is bounded, as that of a class is.
    is_bounded = is_canonical(problem) or (
        isinstance(model.mean, Linear) and not (problem.is_plain or kinked)
    )
    levels_off = is_bounded and outcome.shortfall < 1e-6 * problem.total
    _check_widths(problem, theta)
    if status is Status.DRIFT or levels_off:
        _check_noise_models(problem, outcome, kinked)
    if not problem.ridge and (certain or levels_off):
        cause = "the classes are separated, wholly or in part: some direction of f gets none of them wrong"
        if problem.is_censored:
            cause = "rows that are all censored on one side are separated from the others"
        elif not problem.is_plain:
            cause = "rows that are all 0, or all the least that is not 0, are separated from the others"
        elif family.f.link == LOG:
            cause = "the zero counts are separated from the others, so their rate runs to 0"
        raise _no_maximum(
            f"{cause}, and the coefficients run to infinity along it{_culprit(model.mean, outcome)}; "
            "add a ridge penalty, or drop the columns that separate them"
        )
    if status is Status.DRIFT and not isinstance(model.mean, Nonlinear):
        moves = outcome.step / problem.units(theta)
        widens = moves[model.scale.intercepts].max(initial=0) > 0.1 * np.abs(moves).max()
        if widens and is_truncated(model.core):
            scale_diverges(problem)
        if np.abs(moves[model.mean.span]).max(initial=0) > 0.5 * np.abs(moves).max():
            raise _no_maximum(
                f"it keeps rising as the coefficients run to infinity{_culprit(model.mean, outcome)}; "
                "add a ridge penalty, or choose another loss"
            )


def _unopposed_move(problem: Problem, theta: Array) -> Array | None:
    """A move of the coefficients that no row feels. Beside a kink, the curvature cannot show one."""
    model = problem.model
    if problem.ridge or not (isinstance(model.mean, Linear) and model.mean.size):
        return None

    def holds(inputs: Inputs) -> Taylor:
        slopes = model.terms(dataclasses.replace(inputs, weights=None), 1, per_row=True).first
        pulls = {
            a: np.where(np.isnan(inputs.core().y), (slopes[a] * inputs.scale) ** 2, 1.0)
            for a in inputs.predictions
        }
        return Taylor(0.0, dict(pulls), {(a, a): -np.minimum(pull, 1) for a, pull in pulls.items()})

    span = model.mean.span
    values, axes = np.linalg.eigh(problem.evaluate(theta, 2, holds).information[span, span])
    if values[0] > 1e-10 * problem.count:
        return None
    return np.pad(axes[:, 0], (0, model.size - model.mean.size)) * problem.units(theta)


def _check_shapes(problem: Problem, outcome: Outcome) -> None:
    """A shape that sets the width of a density can close it on the rows, as a scale can."""
    point, model = outcome.point, problem.model
    for p in model.bounded:
        is_at_limit = p.name in model.pinned or not p.limits[0] < point.theta[p.first] < p.limits[1]
        if is_at_limit and p in _width_shapes(model):
            slope = problem.with_model(pinned={}).evaluate(point.theta, 1).gradient[p.first]
            if abs(slope) > 0.01 * problem.total:
                raise _no_maximum(
                    f"{p.name} runs to {p.parameter.link[bool(slope > 0)]:g}, as the predictions equal y; "
                    "fit the noise on held-out rows, or leave it out of learn="
                )


def _check_widths(problem: Problem, theta: Array) -> None:
    """A search stalls where a linear model of such a shape closes the density on some rows."""
    for p in _width_shapes(problem.model):
        if isinstance(p, Linear):
            values = np.reshape(p.predict(theta, problem.sample), (len(problem.sample), -1))
            if (gaps := np.abs(values - np.median(values, axis=0)).max(axis=1)).max() > np.log(1e10):
                raise _no_maximum(
                    f"{p.name} runs to an end of its range, because the model interpolates the data where "
                    f"shape_X lets it differ (as in row {problem.sample.numbers()[gaps.argmax()]}); "
                    "give shape_X fewer columns"
                )


def _check_noise_models(problem: Problem, outcome: Outcome, kinked: bool) -> None:
    """Name the parameter of the noise, if it is mostly that whose coefficients run off."""
    model, theta = problem.model, outcome.point.theta
    moves, units = outcome.step, problem.units(theta)
    if outcome.status is not Status.DRIFT and not kinked and outcome.point.information.ndim:
        free = model.free
        curvature = (outcome.point.information * units * units[:, None])[np.ix_(free, free)]
        moves = np.zeros(model.size)
        moves[free] = linalg.eigh(curvature)[1][:, 0] * units[free]
    p = max(model.predictors, key=lambda p: np.abs(moves / units)[p.span].max(initial=0))
    if isinstance(p, Linear) and p is not model.mean and not (p is model.scale and problem.is_plain):
        argument = "scale_X" if p is model.scale else "shape_X"
        raise _no_maximum(
            f"{p.name} runs to an end of its range in some or all rows, so its coefficients run to "
            f"infinity{_culprit(p, dataclasses.replace(outcome, step=moves))}; give {argument} fewer columns"
        )


def _culprit(mean: Predictor, outcome: Outcome) -> str:
    """Name the column that the coefficients drift along, if one stands out."""
    if not isinstance(mean, Linear) or not mean.design.transform.size:
        return ""
    steps = outcome.step[mean.span].reshape(len(mean.outputs), -1)[:, int(mean.design.intercept) :]
    spread = np.linalg.norm(linalg.pinv(mean.design.transform), axis=0)
    moves = np.abs(steps @ mean.design.transform.T).max(axis=0) * spread
    return f" (mostly that of column {moves.argmax()})" if moves.max() > 0.6 * moves.sum() else ""


def _check_temperature(problem: Problem, outcome: Outcome) -> None:
    if outcome.status is Status.MAXIMUM and outcome.point.information[0, 0] > 1e-7 * problem.mean_weight:
        return
    colder, warmer = (attempt(problem, outcome.point.theta + change, 0) for change in (-30, 30))
    cause = "runs to infinity, because the logits do no better than equal probabilities"
    if colder is not None and (warmer is None or colder.value > warmer.value):
        cause = "runs to 0, because the logits separate the classes: the largest is always the right one"
    raise _no_maximum(f"the temperature {cause}")


def refuse_start(problem: Problem, theta: Array) -> NoReturn:
    """Say why the likelihood is not finite where the search would begin."""
    problem.evaluate(theta, 2)  # which may raise an error of its own
    check_scale(problem, theta, margin=100)
    problem.rows.sum(functools.partial(_find_impossible_row, problem.model, theta))
    raise ValueError(
        "the log-likelihood or its derivatives are not finite at the starting values; "
        "rescale y, or start from other shapes"
    )


def _find_impossible_row(model: Model, theta: Array, block: Block) -> int:
    values = model.log_probs(theta, block)
    wrong = np.broadcast_to(~np.isfinite(values), block.y.T.shape).T
    if (ranges := Ranges.of(block)) and not ranges.exact[wrong].all():
        block.refuse(np.exp(values), ~np.isfinite(values), "a range of y must have a probability above 0")
    block.refuse(block.y, wrong, "y must have a finite log-probability at the starting values")
    return 0
