"""A fit's model on other outcomes, for the parametric bootstrap of `Fit.diagnose`."""

from __future__ import annotations

import dataclasses

from gibbs._base.arrays import Array
from gibbs._distribution.distribution import Distribution
from gibbs._model.censored import Censored
from gibbs._stats.fitting.arguments.inputs import as_arrays
from gibbs._stats.fitting.arguments.survey import count_rows
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import RANGES, split
from gibbs._stats.fitting.objective.rows import ArrayRows, Block
from gibbs._stats.fitting.search.convergence import warn_unless_converged
from gibbs._stats.fitting.search.solve import refine

from .evidence import Evidence
from .prediction import on_training_rows
from .record import make_record


def refitted(evidence: Evidence, y: Array | Censored, index: Array | None) -> Distribution:
    """The distribution fitted to ``y``: on all the rows, or on those in ``index`` without weights."""
    solution, record = evidence.solution(), evidence.record
    problem, block = solution.problem, solution.problem.memory.block
    if index is not None:
        block = dataclasses.replace(block.take(index), weights=None, index=None)
        if isinstance(mean := problem.model.mean, Nonlinear):
            problem = problem.with_model(mean=mean.on_rows(index, solution.theta[: mean.size]))
    kept = {name: array for name, array in block.arrays().items() if name not in RANGES}
    rows = ArrayRows(Block.of(kept | as_arrays(**split(y))))
    counted = count_rows(evidence.options.loss, rows)
    sample = rows.sample(max(len(problem.sample), min(rows.n_rows, 4096))).cleaned()
    problem = dataclasses.replace(problem, rows=rows, sample=sample, total=counted.total, count=counted.count)
    found = refine(problem, solution.theta)
    warn_unless_converged(record.source, found)
    return on_training_rows(make_record(record.source, evidence.options, found), found.problem)
