"""One fit's gains in log-probability over another's, and whether they are more than estimation noise."""

from __future__ import annotations

import dataclasses

import numpy as np
import scipy.linalg

from gibbs._base.arrays import Array
from gibbs._stats.fitting.results.dependence import Dependence
from gibbs._stats.fitting.results.evidence import Evidence
from gibbs._stats.fitting.results.scores import Weighting

from .weighted_chi_squared import weighted_tail


class Gains:
    """The gains' ``total`` and its ``variance``, with ``df`` degrees of freedom, and their ``spread``."""

    def __init__(self, a: Evidence, b: Evidence, dependence: Dependence) -> None:
        self._evidence, self._solutions = (a, b), (a.solution(), b.solution())
        self._blocks = [solution.problem.memory.block.cleaned() for solution in self._solutions]
        problem, block = self._solutions[0].problem, self._blocks[0]
        weighting = Weighting.of(problem)
        count, own = weighting.split(block)
        own = own / weighting.unit
        rows = self._rows(block.y)
        self.n, self.total = weighting.n, float(count * own @ rows[:, 0])
        centre = np.eye(rows.shape[1])[0] * self.total / self.n
        self._squares = self._products = np.zeros((len(centre),) * 2)
        for share, whole in weighting.outcomes(problem.model, block):
            centred = (rows if whole is block else self._rows(whole.y)) - centre
            weighted = centred.T * (share * count * own)
            self._squares = self._squares + weighted @ centred
            self._products = self._products + (weighted * own) @ centred
        self.df = self.n / (dependence.lags + 1)
        if dependence:
            self._products = dependence.products((rows - centre) * (count * own)[:, None], block.numbers())
        self.df = max(1.0, min([self.df, *(codes.max() + 1.0 for codes in dependence.groups)]) - 1)
        self.spread, self.variance = self._squares[0, 0], self._products[0, 0]

    def _rows(self, y: Array) -> Array:
        """Each row's gain, and then its gradient by the parameters of both fits."""
        gain, gradients = np.zeros(len(y)), []
        for sign, solution, block in zip((1, -1), self._solutions, self._blocks, strict=True):
            model, rows = solution.problem.model, dataclasses.replace(block, y=y.reshape(block.y.shape))
            gain += sign * model.log_probs(solution.theta, rows)
            gradients.append(sign * model.scores(solution.theta, rows))
        return np.column_stack([gain, *gradients])

    def overlap(self) -> float:
        """The p-value of Vuong's variance test, whose null is that both fits estimate one distribution.

        The spread is then a quadratic form in the errors of the estimates.
        """
        bread = scipy.linalg.block_diag(
            *(sign * _bread(e) for sign, e in zip((1, -1), self._evidence, strict=True))
        )
        size = np.sqrt(self._squares.diagonal()[1:]).clip(1e-150)
        values, vectors = np.linalg.eigh(self._squares[1:, 1:] / size / size[:, None])
        root = (vectors * np.sqrt(values.clip(0))).T * size @ bread
        return weighted_tail(self.spread, np.linalg.eigvalsh(root @ self._products[1:, 1:] @ root.T))


def _bread(evidence: Evidence) -> Array:
    try:
        return evidence.bread("sandwich") * evidence.record.weight_unit
    except ValueError:
        # A cusp or ties hold the estimates fast, so their error adds nothing.
        return np.zeros((len(evidence.record.theta),) * 2)
