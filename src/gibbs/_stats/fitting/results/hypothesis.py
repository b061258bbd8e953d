"""The result of a hypothesis test, and Wald's test."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg
import scipy.special

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._base.storage import Pickled, State, public
from gibbs._stats.fitting.arguments.inputs import as_array
from gibbs._stats.report import Report, Table, number, probability

from .covariance import Covariance
from .information import invert
from .record import Record
from .reference import Reference, from_marginals, upper_tail

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@public
@dataclasses.dataclass(frozen=True, repr=False)
class HypothesisTest(Pickled):
    """The outcome of `lr_test`, `score_test`, `vuong_test` or `Fit.wald_test`.

    Attributes
    ----------
    statistic, pvalue
        The test statistic, and the chance of one as extreme if the null hypothesis holds.
    df
        The number of restrictions; None for Vuong's test.
    name, reference
        Which test it is, and the distribution that the p-value comes from.
    """

    statistic: float
    pvalue: float
    df: int | None
    name: str
    reference: str

    def _report(self) -> Report:
        rows = [("statistic", number(self.statistic)), ("p-value", probability(self.pvalue))]
        return Report(self.name, Table(None, [*rows, ("reference", self.reference)], left=(0, 1)))

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _arguments(self) -> State:
        return vars(self)


def quadratic_test(name: str, deviation: Array, covariance: Array, reference: Reference) -> HypothesisTest:
    """The test that a normal vector has mean zero, given an estimate of its covariance."""
    q = len(deviation)
    inverse = invert(covariance, np.arange(q))
    if inverse is None or reference.df < 0.5:
        raise ValueError(
            f"the covariance of the {q} restrictions is singular or too noisy to invert, as with too few "
            "rows or groups; test fewer"
        )
    statistic = float(deviation @ inverse @ deviation)
    pvalue = upper_tail(statistic * reference.factor, q, reference.df)
    return HypothesisTest(statistic, pvalue, q, name, describe(q, reference.df, reference.factor))


def describe(q: int, df: float, factor: float = 1.0) -> str:
    if df == math.inf:
        return f"chi-squared({q})"
    return f"{q / factor:.4g} × " * (q > 1) + f"F({q}, {df:.4g})"


def wald(record: Record, covariance: Covariance, R: ArrayLike, q: ArrayLike) -> HypothesisTest:
    matrix, d = np.atleast_2d(as_array("R", R)).astype(np.float64), len(record.params)
    if matrix.ndim != 2 or not matrix.size or matrix.shape[1] not in (d, record.n_coefficients):
        raise ValueError(
            f"R must have a column for each of the {d} parameters {record.names}; got shape {matrix.shape}"
        )
    matrix = np.pad(matrix, ((0, 0), (0, d - matrix.shape[1])))
    target = as_array("q", q)
    if target.shape not in ((), (len(matrix),)):
        raise ValueError(
            f"q must be a number, or one for each of the {len(matrix)} rows of R; got shape {target.shape}"
        )
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        raise ValueError("R and q must be finite")
    for i in record.boundary_places:
        if matrix[:, i].any():
            raise ValueError(
                f"{record.names[i]} is at a boundary, where Wald's test does not hold; use lr_test"
            )
    if np.linalg.matrix_rank(matrix / np.abs(matrix).max(axis=1, keepdims=True).clip(1e-300)) < len(matrix):
        raise ValueError("the rows of R must be linearly independent, and none may be all zeros")
    used = matrix.any(axis=0)
    deviation = matrix[:, used] @ record.params[used] - target
    # With an offset column the restrictions are nearly parallel, so make them orthogonal before squaring.
    spread = np.sqrt(covariance.matrix.diagonal().clip(0))
    spread[spread == 0] = 1
    basis, triangle = linalg.qr((matrix @ record.slopes * spread).T)
    if triangle.shape[0] < len(matrix) or not triangle.diagonal().all():
        raise ValueError("R restricts coefficients that the data does not determine")
    basis /= spread[:, None]
    deviation = scipy.linalg.solve_triangular(triangle, deviation, trans="T")
    among = covariance.among(basis.T)
    if isinstance(covariance.df, np.ndarray):
        reference = from_marginals(covariance.df[used], len(matrix))
    else:
        reference = covariance.reference(basis.T)
    return quadratic_test("Wald test", deviation, among, reference)
