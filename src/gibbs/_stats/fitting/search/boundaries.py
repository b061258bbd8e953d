"""Shapes whose best value is at an end of their range, as df = ∞ is on normal data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gibbs._model.loss import with_shape
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array

from .newton import Outcome, Status, attempt


def pin_shape(problem: Problem, outcome: Outcome, held: Sequence[int]) -> tuple[Problem, Array] | None:
    """Hold one more shape at its boundary, if the climb ended at its limit or on a plateau before it.

    Returns the problem with that shape pinned, and where to go on from.
    """
    model, point = problem.model, outcome.point
    for index, coordinate in enumerate(model.coordinates):
        i = model.first_shape + index
        if index in model.pinned or i in held or coordinate.is_linear or coordinate.entry is not None:
            continue
        t, (least, most) = point.theta[i], coordinate.limits
        upper = t > sum(coordinate.moderate) / 2
        if least + 1e-3 < t < most - 1e-3 and not _is_plateau(problem, outcome, i):
            continue
        theta = point.theta.copy()
        theta[i] = most if upper else least
        limit = float(f"{coordinate.natural(theta[i])[0]:.13g}")
        for value in (coordinate.high if upper else coordinate.low, limit):
            pinned = problem.with_model(pinned=model.pinned | {index: value})
            there = attempt(pinned, theta, 0) if _accepts(model.loss, coordinate.name, value) else None
            slack = 1e-6 * problem.mean_weight + 1e-13 * abs(point.value)
            if there is not None and there.value >= point.value - slack:
                return pinned, theta
    return None


def _is_plateau(problem: Problem, outcome: Outcome, i: int) -> bool:
    """Whether shape ``i`` has no effect here, though it has some further from its bounds."""
    point = outcome.point
    if outcome.status is Status.MAXIMUM and (
        point.information is None or point.information[i, i] > 1e-4 * problem.mean_weight
    ):
        return False
    theta = point.theta.copy()
    theta[i] = sum(problem.model.coordinates[i - problem.model.first_shape].moderate) / 2
    inside = attempt(problem, theta, 0)
    return inside is None or inside.value < point.value - 1e-6 * problem.mean_weight


def _accepts(loss: Any, name: str, value: float) -> bool:
    try:
        with_shape(loss, **{name: value})
    except ValueError:
        return False
    return True
