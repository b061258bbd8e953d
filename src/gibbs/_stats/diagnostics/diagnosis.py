"""The result of checking a noise model."""

from __future__ import annotations

import numpy as np
from scipy import special

from gibbs._base.storage import State, public
from gibbs._stats.diagnostics import plots
from gibbs._stats.inputs import Indices, least
from gibbs._stats.report import Report, Table, probability
from gibbs._stats.result import Canvas, Result

from .advice import findings
from .covariates import Covariate
from .evidence import Check, Evidence

_MOST_GROUPS_SHOWN = 12


@public
class Diagnosis(Result):
    """Whether outcomes follow the distribution that a model gives them, as `diagnose` returns it.

    An attribute that has no meaning for the kind of outcome is None, or empty.

    Attributes
    ----------
    pvalue : float
        For the hypothesis that the model is right, allowing for the number of checks made.
    verdict : str
        A sentence on what is wrong and what to try.
    pvalues : dict of name to float
        Each check's p-value, adjusted likewise. The least of them is ``pvalue``.
    n : int
        The number of outcomes checked.
    pit, residuals : ndarray
        The probability integral transform, uniform under the model, and its normal quantiles. Both are
        randomised within a mass or a censored range, and NaN for an ignored label.
    coverage : dict of level to float
        The share of the outcomes in each central interval.
    skew, tail_excess : float
        The skewness and excess kurtosis of the residuals, which are 0 under the model. They need 20 outcomes.
    surprising_rows : dict of index to float
        The ten rows with the highest surprise, -log p, highest first.
    groups : list of dict
        A summary of each group of each covariate.
    rootogram : list of dict
        How many counts are ``observed`` and ``expected`` from ``low`` to ``high``, in up to 10,000 rows.
    reliability : list of dict
        For classes, the predicted and observed frequency in bins of equal count: of class 1 where there are
        two classes, else of the likeliest class.
    calibration_error : float
        For classes, the mean absolute gap between those two frequencies. It is above 0 by chance even for a
        perfect model, so judge it by its p-value.
    """

    def __init__(
        self,
        evidence: Evidence,
        adjusted: list[float],
        model: str,
        n_resamples: int = 0,
        rows: Indices | None = None,
    ) -> None:
        self._evidence, self._model, self._n_resamples = evidence, model, n_resamples
        self._adjusted, self._rows = adjusted, rows  # under weights, the row that each outcome repeats
        self.pvalues = {check.name: p for check, p in zip(evidence.checks, adjusted, strict=True)}
        self.pvalue = min(adjusted)
        self._findings = findings(evidence, adjusted)
        self.verdict = next(iter(self._findings), "No check finds a fault in the noise model.")
        self.residuals = evidence.residuals
        self.pit = special.ndtr(self.residuals)
        self.coverage = evidence.coverage
        self.skew, self.tail_excess = evidence.value("skew"), evidence.value("tails")
        self.groups, self.reliability = evidence.groups, evidence.reliability
        self.rootogram = evidence.rootogram
        self.calibration_error = evidence.value("reliability")
        self._figure_size = (9.0, 4.0) if evidence.outcome == "class" else (9.0, 7.0)

        log_prob = evidence.log_prob
        checked = np.flatnonzero(~np.isnan(self.residuals).reshape(log_prob.size, -1).all(axis=1))
        self.n = len(checked)
        worst = checked[least(log_prob.ravel()[checked], 10)]
        indices = [tuple(map(int, np.unravel_index(flat, log_prob.shape))) for flat in worst]
        self.surprising_rows: dict[int | tuple[int, ...], float] = {}
        for index in indices:
            named = index if rows is None else (int(rows[index[0]]), *index[1:])
            self.surprising_rows[named[0] if len(named) == 1 else named] = -float(log_prob[index])

    def _arguments(self) -> State:
        found = {"evidence": vars(self._evidence), "adjusted": self._adjusted}
        return found | {"model": self._model, "n_resamples": self._n_resamples, "rows": self._rows}

    def _restore(self, arguments: State) -> None:
        evidence = Evidence(**arguments["evidence"])
        evidence.checks = [Check(**fields) for fields in arguments["evidence"]["checks"]]
        evidence.covariates = [Covariate(**fields) for fields in arguments["evidence"]["covariates"]]
        super()._restore(arguments | {"evidence": evidence})

    def _table(self) -> list[dict[str, object]]:
        columns = "check", "measure", "value", "expected", "pvalue"
        rows = [(c.name, c.measure, c.value, c.expected, self.pvalues[c.name]) for c in self._evidence.checks]
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _values(self) -> State:
        plain = ("pvalue", "verdict", "n", "skew", "tail_excess", "calibration_error")
        return {
            **{name: getattr(self, name) for name in plain},
            "coverage": dict(self.coverage),
            "surprising_rows": [{"row": row, "surprise": nats} for row, nats in self.surprising_rows.items()],
            "groups": [dict(group) for group in self.groups],
            "reliability": [dict(row) for row in self.reliability],
            "rootogram": [dict(row) for row in self.rootogram],
        }

    def _report(self) -> Report:
        checks = [
            [c.name, c.measure, c.value, c.expected, probability(self.pvalues[c.name])]
            for c in self._evidence.checks
        ]
        intervals = ", ".join(f"{level:.0%}: {share:.1%}" for level, share in self.coverage.items())
        surprising = ", ".join(f"{row} ({nats:.3g})" for row, nats in list(self.surprising_rows.items())[:5])
        further = [f"Also, {sentence[0].lower()}{sentence[1:]}" for sentence in self._findings[1:]]
        return Report(
            f"{self._model} on {self.n:,} outcomes: {'rejected' if self._findings else 'not rejected'}, "
            f"p {'' if self.pvalue < 1e-300 else '= '}{probability(self.pvalue)}",
            " ".join([self.verdict, *further]),
            Table(["check", "measure", "value", "expected", "p (adjusted)"], checks, left=(0, 1)),
            f"Coverage of central intervals. {intervals}." if intervals else None,
            self._reliability_table(),
            *self._group_table(),
            f"Most surprising rows (nats): {surprising}.",
            f"The p-values allow for the fitted parameters by {self._n_resamples} simulated refits, so "
            f"none can be below {probability(1 / (self._n_resamples + 1))}."
            if self._n_resamples
            else None,
        )

    def _event(self) -> str:
        return "class 1" if self._evidence.binary else "the likeliest class"

    def _reliability_table(self) -> Table | None:
        if not self.reliability:
            return None
        rows = [[row["n"], f"{row['predicted']:.3f}", f"{row['observed']:.3f}"] for row in self.reliability]
        return Table(["rows", f"P({self._event()})", "observed"], rows, left=())

    def _worst_covariate(self) -> str | None:
        grouped = [check for check in self._evidence.checks if check.covariate is not None]
        return min(grouped, key=lambda check: check.pvalue).covariate if grouped else None

    def _group_table(self) -> list[Table | str]:
        """Show the covariate that the model fits worst."""
        name = self._worst_covariate()
        if name is None:
            return []
        groups = [group for group in self.groups if group["by"] == name]
        columns = {"mean": "mean residual", "std": "sd", "coverage_90": "in 90% interval"}
        if self._evidence.outcome == "class":
            columns = {"predicted": f"P({self._event()})", "observed": "observed"}
        rows = [[group["group"], group["n"], *(f"{group[key]:.2f}" for key in columns)] for group in groups]
        table = Table([name, "rows", *columns.values()], rows[:_MOST_GROUPS_SHOWN])
        hidden = len(rows) - _MOST_GROUPS_SHOWN
        return [table, f"{hidden} more groups are in .groups."] if hidden > 0 else [table]

    def _draw(self, figure: Canvas) -> None:
        z = self.residuals[~np.isnan(self.residuals)]
        figure.suptitle(self._report().title)
        if self._evidence.outcome == "class":
            left, right = figure.subplots(1, 2)
            plots.reliability(left, self.reliability, self._event())
            plots.pit_histogram(right, special.ndtr(z))
            return
        (histogram, qq), (pit, scatter) = figure.subplots(2, 2)
        if self.rootogram:
            plots.rootogram(histogram, self.rootogram)
        else:
            plots.residual_histogram(histogram, z)
        plots.qq(qq, z)
        plots.pit_histogram(pit, special.ndtr(z))
        name = self._worst_covariate()
        plots.residuals_by(scatter, z, next((c for c in self._evidence.covariates if c.name == name), None))
