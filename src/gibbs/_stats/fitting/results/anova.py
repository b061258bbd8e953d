"""A test of each term of a fit as a whole."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gibbs._base import linalg
from gibbs._base.storage import State, public
from gibbs._stats.fitting.formulas.coding import Coding, Term
from gibbs._stats.report import Report, Table, probability
from gibbs._stats.result import SIGNIFICANCE, Canvas, Result

from .covariance import Covariance
from .evidence import Evidence
from .hypothesis import HypothesisTest, wald
from .record import Record


@public
class Anova(Result):
    """Wald's test of each term, from `Fit.anova`. ``anova["region"]`` is that term's `HypothesisTest`.

    Attributes
    ----------
    names
        The terms. Those of the scale and of a shape begin with its name, as their coefficients do.
    pvalue
        By term. It is NaN where there is no test, and the printed table says why.
    """

    def __init__(self, tests: Sequence[Sequence], covariance: str) -> None:
        self._tests: dict[str, HypothesisTest] = {name: HypothesisTest(**fields) for name, fields in tests}
        self._covariance, self.names = covariance, list(self._tests)
        self.pvalue = {name: test.pvalue for name, test in self._tests.items()}

    def __getitem__(self, term: str) -> HypothesisTest:
        if term not in self._tests:
            raise KeyError(f"there is no term {term!r}; the terms are {self.names}")
        return self._tests[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def _arguments(self) -> State:
        return {"tests": [[name, vars(t)] for name, t in self._tests.items()], "covariance": self._covariance}

    def _table(self) -> list[dict[str, object]]:
        return [
            {"term": name, "df": t.df, "statistic": t.statistic, "pvalue": t.pvalue, "reference": t.reference}
            for name, t in self._tests.items()
        ]

    def _report(self) -> Report:
        rows: list[list[object]] = []
        notes = []
        for name, test in self._tests.items():
            if math.isnan(test.pvalue):
                rows.append([name, test.df, None, None, None])
                notes.append(f"{name} has no test: {test.reference}.")
            else:
                rows.append([name, test.df, test.statistic, probability(test.pvalue), test.reference])
        return Report(
            "Wald test of each term, beside all the terms that do not contain it",
            Table(["", "df", "statistic", "p-value", "reference"], rows, left=(0, 4)),
            f"Covariance: {self._covariance}.",
            *notes,
        )

    def _draw(self, figure: Canvas) -> None:
        axes, places = figure.subplots(), np.arange(len(self.names))[::-1]
        axes.plot(np.maximum(list(self.pvalue.values()), 1e-300), places, "o")
        axes.axvline(SIGNIFICANCE, color="grey", linestyle="--", label=f"p = {SIGNIFICANCE}")
        axes.set_yticks(places, self.names, parse_math=False)
        axes.set(xscale="log", xlabel="p-value", ylim=(-0.5, len(places) - 0.5))
        axes.legend()


class Places(NamedTuple):
    """Among ``params``, for every output: a term's coefficients, and those of the terms that contain it."""

    own: list[int]
    above: list[int]


def terms_of(record: Record, codings: Mapping[str, Coding]) -> dict[str, Places]:
    """Without a formula, each column is a term."""
    found: dict[str, Places] = {}
    for matrix, first, count, intercept, width in _linear_models(record):
        if not width:
            continue
        starts = [first + j * (intercept + width) + intercept for j in range(count)]
        letter = "x" if matrix == "X" else "z"
        columns = record.labels.get(matrix) or [f"{letter}{j}" for j in range(width)]
        terms = (
            codings[matrix].terms if matrix in codings else [Term(c, [j], [c]) for j, c in enumerate(columns)]
        )
        # The last part of "y0:log_scale:intercept" before the column.
        prefix = "" if matrix == "X" else record.names[first].split(":")[-2] + ":"
        ends = np.cumsum([len(term.columns) for term in terms]).tolist()
        own = [
            [start + j for start in starts for j in range(end - len(term.columns), end)]
            for term, end in zip(terms, ends, strict=True)
        ]
        products = [
            (set(t.factors), places) for t, places in zip(terms, own, strict=True) if len(t.factors) > 1
        ]
        for term, places in zip(terms, own, strict=True):
            above = [j for factors, others in products if factors > set(term.factors) for j in others]
            name = prefix + term.name
            found[name if name not in found else f"{name} ({places[0]})"] = Places(places, above)
    return found


def _linear_models(record: Record) -> Iterator[tuple[str, int, int, bool, int]]:
    """Each one's matrix, first parameter, number of outputs, intercept and number of columns."""
    if design := record.design:
        yield "X", 0, record.n_outputs, design.intercept, len(design.centre)
    if design := record.scale_design:
        yield "scale_X", record.n_coefficients, record.n_scales, True, len(design.centre)
    for shape in list(record.shapes)[::-1]:
        if shape.design:
            yield f"{shape.name}_X", shape.params.start, 1, True, len(shape.design.centre)


def analyse(evidence: Evidence, codings: Mapping[str, Coding], covariance: Covariance, title: str) -> Anova:
    record, tests = evidence.record, []
    if not (terms := terms_of(record, codings)):
        raise ValueError("this fit has no terms to test: anova needs a linear model with some columns")
    plain = record.slopes @ evidence.model_covariance() @ record.slopes.T
    for name, (own, above) in terms.items():
        R = np.zeros((len(own), len(plain)))
        R[range(len(own)), own] = 1
        if above:
            # The term's estimate were those above it left out, which no choice of reference level changes.
            size = np.sqrt(plain.diagonal()[above])[:, None]
            R[:, above] = -(
                linalg.solve(plain[np.ix_(above, above)] / size / size.T, plain[np.ix_(above, own)] / size)
                / size
            ).T
        try:
            test = wald(record, covariance, R, 0)
        except ValueError as refusal:
            test = HypothesisTest(math.nan, math.nan, len(own), "Wald test", str(refusal))
        tests.append((name, vars(test)))
    return Anova(tests, title)
