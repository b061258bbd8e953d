"""Warn that a result is not the maximum that was asked for."""

import os
import sys
import warnings

from gibbs._base import errors as _errors

from .local_search import Solution

_PACKAGE = os.path.dirname(os.path.dirname(_errors.__file__)) + os.sep


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, _errors.ConvergenceWarning, stacklevel=level)


def warn_unless_converged(source: str, solution: Solution) -> None:
    if solution.outcome.converged:
        return
    if solution.flaw:
        warn(f"the search stopped at a degenerate point, not a maximum: {solution.flaw}; try another w0")
        return
    advice = ""
    if not solution.problem.model.loss.compiled:
        advice = ". The loss is not traced, so its derivatives are rough near a kink: write it in NumPy"
    if source == "fit_model":
        advice += ". The weights may have no finite best value; if they have, start again from fit.coef"
    warn(
        "the search stopped before the optimality conditions held, so this is not a maximum "
        f"(it expected to gain {solution.outcome.shortfall:.2g} more in log-likelihood){advice}"
    )
