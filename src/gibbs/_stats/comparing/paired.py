"""Paired differences of mean log-probability, with the error from rows and from training runs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from gibbs._stats.inputs import Floats, Indices


class Difference(NamedTuple):
    """One model's mean log-probability minus another's, its standard error and its two-sided p-value."""

    difference: float
    stderr: float
    pvalue: float


class Scores:
    """One model's log-probabilities, of shape (runs, rows), and what a paired test needs of them."""

    def __init__(self, runs: Floats, groups: Indices | None) -> None:
        self.n_runs, self.n = runs.shape
        self.runs = runs = runs.copy()
        self.rows = runs[0] if self.n_runs == 1 else runs.mean(axis=0)
        self.run_means = runs.mean(axis=1)
        self.mean = float(self.rows.mean())
        self._groups = groups
        self.n_groups = self.n if groups is None else int(groups.max()) + 1
        self.row_df = self.n - 1.0 if groups is None else _degrees_of_freedom(groups)
        # The variance of the mean over runs, and the part of it that more rows would not remove. The rest is
        # noise peculiar to a run and a row, which the variance over rows already counts.
        self.run_variance = self.lasting_run_variance = 0.0
        if self.n_runs > 1:
            self.run_variance = float(self.run_means.var(ddof=1)) / self.n_runs
            noise = sum(self.variance_of_mean(run - self.rows) for run in runs)
            self.lasting_run_variance = max(
                self.run_variance - noise / (self.n_runs * (self.n_runs - 1)), 0.0
            )

    def variance_of_mean(self, values: Floats) -> float:
        """Return the variance of the mean of one value per row, clustered by the groups."""
        totals = values - values.mean()
        if self._groups is not None:
            totals = np.bincount(self._groups, totals)
        with np.errstate(over="ignore"):
            return float(totals @ totals) / self.n**2 * self.n_groups / (self.n_groups - 1)


def _degrees_of_freedom(groups: Indices) -> float:
    """Return the usual G - 1 for G groups, unless they count for fewer than G / 2 of equal size.

    A few large groups then decide the variance, and G - 1 would reject far too often. Satterthwaite's rule is
    applied instead, to the worst case, in which the rows of a group move as one.
    """
    share = np.bincount(groups) / len(groups)
    own = share**2
    total = own.sum()
    if total * len(share) <= 2:
        return len(share) - 1.0
    # The centred totals have covariance diag(own) + share tiltᵀ + tilt shareᵀ. These are two traces of it.
    tilt = total * share / 2 - own
    cross = share @ tilt
    of_square = own @ own + 4 * (own * share) @ tilt + 2 * cross**2 + 2 * total * (tilt @ tilt)
    return float(np.clip((total + 2 * cross) ** 2 / of_square, 1, len(share) - 1)) if of_square > 0 else 1.0


class PairedTest:
    """A t test of ``a`` minus ``b``, with Satterthwaite's degrees of freedom."""

    def __init__(self, a: Scores, b: Scores) -> None:
        gaps = a.rows - b.rows
        self.difference = float(gaps.mean())
        self.row_variance = a.variance_of_mean(gaps)
        self.run_variance = a.lasting_run_variance + b.lasting_run_variance
        variance = self.row_variance + self.run_variance
        self.stderr = math.sqrt(variance)
        self.df = a.row_df
        if self.run_variance > 0 and math.isfinite(variance):
            parts = [(self.row_variance, self.df)]
            parts += [(model.run_variance, model.n_runs - 1) for model in (a, b) if model.n_runs > 1]
            self.df = max(1 / sum((part / variance) ** 2 / df for part, df in parts), 1.0)
        # The same model computed in two ways differs by a steady rounding error, which is no evidence.
        if abs(self.difference) <= 1e-14 * max(abs(a.mean), abs(b.mean)):
            self.pvalue = 1.0
        elif variance == 0:
            self.pvalue = 0.0
        else:
            self.pvalue = float(2 * special.stdtr(self.df, -abs(self.difference) / self.stderr))

    def margin(self, level: float = 0.95) -> float:
        """Return half the width of the confidence interval."""
        return float(special.stdtrit(self.df, (1 + level) / 2)) * self.stderr


def holm(pvalues: Floats) -> Floats:
    """Adjust p-values so that the chance of any false rejection is controlled, whatever their dependence."""
    order = np.argsort(pvalues)
    adjusted = np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(pvalues), 0, -1))
    return np.minimum(adjusted, 1.0)
