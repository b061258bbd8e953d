"""Recognise a likelihood that has no maximum, and name the cause."""

from __future__ import annotations

import functools
from typing import NoReturn

import numpy as np

from gibbs._base.errors import NoMaximumError
from gibbs._model.parameter import LOG
from gibbs._stats.fitting.objective.design import describe_first
from gibbs._stats.fitting.objective.model import LinearMean, Model
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array, Block

from .newton import Outcome, Status, attempt


def is_canonical(problem: Problem) -> bool:
    """Whether the log-likelihood is strictly concave, so that it is flat only on the way to infinity."""
    model = problem.model
    return isinstance(model.mean, LinearMean) and not model.family.predicts_y


def scale_vanishes(problem: Problem, where: str = "") -> NoReturn:
    if problem.model.mean.size:
        cause = f"the model interpolates the data{where}, or enough of it"
        cure = "fit the noise on held-out rows with fit_noise, or fix it with scale="
    else:
        cause = "the predictions equal y in every row, or in enough of them"
        cure = "fit the noise on held-out rows"
    if not problem.model.family.is_convex(*problem.model.loss.shape.values()):
        cause += " (a loss with heavy tails needs only a share of the rows to be fitted exactly)"
    raise NoMaximumError(f"the likelihood has no maximum: the scale runs to 0, because {cause}; {cure}")


def scale_diverges(problem: Problem) -> NoReturn:
    raise NoMaximumError(
        "the likelihood has no maximum: the scale runs to infinity, because y is spread over the support "
        f"{problem.model.loss.support} more widely than this loss allows at any scale; fix it with scale=, "
        "or choose another loss"
    )


def check_scale(problem: Problem, theta: Array, *, margin: float = 1.0, every_row: bool = False) -> None:
    """Raise if the noise has become narrower than ``margin`` times the rounding of y."""
    model = problem.model
    if not model.family.predicts_y:
        return
    if model.coordinates and model.coordinates[0].entry is not None:
        factor = model.shape(theta)["chol"]
        flat = factor.diagonal() <= np.maximum(1e-7 * np.abs(factor).max(axis=1), margin * problem.floor)
        if flat.any():
            raise NoMaximumError(
                "the likelihood has no maximum: the covariance becomes singular, because the residuals of "
                f"output {np.argmax(flat)} are 0 or a combination of the others'; drop it, or add rows"
            )
    if model.scale_design is None:
        return
    if (problem.widths(theta) <= margin * problem.floor).any():
        scale_vanishes(problem)
    if not model.scale_design.is_constant:
        # Newton's method stalls long before the rounding of y if only some rows' scale runs to 0.
        least = np.maximum(margin * problem.floor, 1e-5 * problem.widths(theta) * (margin > 1))
        find = functools.partial(_collapsed_rows, model, theta, np.log(least))
        if rows := problem.rows.sum(find) if every_row else find(problem.sample):
            scale_vanishes(problem, f" where scale_X lets the scale differ (as in row {rows[0]})")


def _collapsed_rows(model: Model, theta: Array, floor: Array, block: Block) -> list[int]:
    low = np.any([model.log_scale(theta, block, j) <= floor[j] for j in range(model.n_scales)], axis=0)
    return block.numbers()[low][:1].tolist()


def check_outcome(problem: Problem, outcome: Outcome) -> None:
    """Raise if the way that the climb ended shows that there is no maximum."""
    model, theta, status = problem.model, outcome.point.theta, outcome.status
    discrete = not model.family.predicts_y
    check_scale(
        problem, theta, margin={Status.MAXIMUM: 1.0, Status.FLAT: 2.0}.get(status, 1e5), every_row=True
    )
    if discrete and model.n_scales:
        _check_temperature(problem, outcome)
    if status is Status.MAXIMUM:
        return
    certain = discrete and outcome.point.value > -1e-6 * problem.mean_weight
    if not problem.ridge and (
        certain or (is_canonical(problem) and outcome.shortfall < 1e-6 * problem.total)
    ):
        cause = "the classes are separated, wholly or in part: some direction of f gets none of them wrong"
        if model.family.f.link == LOG:
            cause = "the zero counts are separated from the others, so their rate runs to 0"
        raise NoMaximumError(
            f"the likelihood has no maximum: {cause}, and the coefficients run to infinity along it"
            f"{_culprit(problem, outcome)}; add a ridge penalty, or drop the columns that separate them"
        )
    if status is Status.DRIFT and not hasattr(model.mean, "curvature"):
        moves = outcome.step / problem.units(theta)
        widening = [moves[model.scale_place(j).start] for j in range(model.n_scales)]
        if max(widening, default=0) > 0.1 * np.abs(moves).max() and model.loss.support is not None:
            scale_diverges(problem)
        if np.abs(moves[: model.mean.size]).max(initial=0) > 0.5 * np.abs(moves).max():
            raise NoMaximumError(
                f"the likelihood has no maximum: it keeps rising as the coefficients run to infinity"
                f"{_culprit(problem, outcome)}; add a ridge penalty, or choose another loss"
            )


def _culprit(problem: Problem, outcome: Outcome) -> str:
    """Name the column that the coefficients drift along, if one stands out."""
    mean = problem.model.mean
    if not isinstance(mean, LinearMean) or not mean.design.transform.size:
        return ""
    steps = outcome.step[: mean.size].reshape(len(mean.outputs), -1)[:, int(mean.design.intercept) :]
    spread = np.linalg.norm(np.linalg.pinv(mean.design.transform), axis=0)
    moves = np.abs(steps @ mean.design.transform.T).max(axis=0) * spread
    return f" (mostly that of column {moves.argmax()})" if moves.max() > 0.6 * moves.sum() else ""


def _check_temperature(problem: Problem, outcome: Outcome) -> None:
    point = outcome.point
    if outcome.status is Status.MAXIMUM and point.information[0, 0] > 1e-7 * problem.mean_weight:
        return
    colder, warmer = (attempt(problem, point.theta + change, 0) for change in (-30, 30))
    if colder is not None and (warmer is None or colder.value > warmer.value):
        cause = "runs to 0, because the logits separate the classes: the largest is always the right one"
    else:
        cause = "runs to infinity, because the logits do no better than equal probabilities"
    raise NoMaximumError(f"the likelihood has no maximum: the temperature {cause}")


def refuse_start(problem: Problem, theta: Array) -> NoReturn:
    """Say why the likelihood is not finite where the search would begin."""
    problem.rows.sum(functools.partial(_find_impossible_row, problem.model, theta))
    raise ValueError(
        "the log-likelihood or its derivatives are not finite at the starting values; "
        "rescale y, or start from other shapes"
    )


def _find_impossible_row(model: Model, theta: Array, block: Block) -> int:
    with np.errstate(all="ignore"):
        values = model.log_probs(theta, block)
    if not np.isfinite(values).all():
        where = describe_first(values, ~np.isfinite(values), block)
        raise ValueError(
            f"y is impossible under this loss at the starting values: the log-probability of {where}"
        )
    return 0
