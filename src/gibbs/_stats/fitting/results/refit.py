"""A fit's model on other outcomes, for the parametric bootstrap of `Fit.diagnose`."""

from __future__ import annotations

import dataclasses
from typing import Any

from gibbs._distribution.distribution import Distribution
from gibbs._stats.fitting.arguments.prepare import count_rows
from gibbs._stats.fitting.objective.curve import CurveMean
from gibbs._stats.fitting.objective.rows import Array, ArrayRows, Block
from gibbs._stats.fitting.search.convergence import warn_unless_converged
from gibbs._stats.fitting.search.solve import refine

from .evidence import Evidence
from .prediction import on_training_rows
from .record import Record, make_record


def refitted(record: Record, evidence: Evidence, y: Array, index: Array | None) -> Distribution:
    """The distribution fitted to ``y``: on all the rows, or on those in ``index`` without weights."""
    solution = evidence.solution()
    problem, block = solution.problem, solution.problem.memory.block
    if index is not None:
        arrays: dict[str, Any] = {
            name: array[index] for name, array in block.arrays().items() if name != "weights"
        }
        block = Block(**arrays)
        if isinstance(mean := problem.model.mean, CurveMean):
            problem = problem.with_model(mean=mean.on_rows(index, solution.theta[: mean.size]))
    rows = ArrayRows(dataclasses.replace(block, y=y))
    counted = count_rows(evidence.options.loss, rows)
    sample = rows.sample(max(len(problem.sample), min(rows.n_rows, 4096))).cleaned()
    problem = dataclasses.replace(problem, rows=rows, sample=sample, total=counted.total, count=counted.count)
    found = refine(problem, solution.theta)
    warn_unless_converged(record.source, found)
    return on_training_rows(make_record(record.source, evidence.options, found), found.problem)
