"""What the ways of computing probabilities and quantiles have in common."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gibbs._native.table import CDF, ICDF, ISF, LOG_CDF, LOG_MASS, LOG_SF, SAMPLE, SF

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

Floats = NDArray[np.float64]
Columns = tuple[Floats, ...]

QUANTILES = (ICDF, ISF, SAMPLE)
LN2 = float(np.log(2))
LARGEST = float(np.finfo(float).max)
# A mass that is a smaller share than this of the tail it is cut from is not taken as a difference.
NARROW = 1e-3


class Law:
    """One way to answer for a loss. It leaves NaN where it cannot, and the next way is tried there.

    ``parameters`` are the columns (f, scale, *shapes). All columns are flat, of one length and free of NaN.
    What the support alone answers (a y beyond it, q of 0 or 1, an empty range) has been taken out.
    """

    def __init__(self, loss: "ScalarLoss") -> None:
        self.loss = loss

    def answer(self, operation: int, points: Columns, parameters: Columns) -> Floats:
        if operation == LOG_MASS:
            return self.log_mass(points[0], points[1], parameters)
        if operation == SAMPLE:
            return self.draw(np.minimum(points[0] + 2.0**-54, 1 - 2.0**-53), parameters)
        if operation in QUANTILES:
            return self.quantile(points[0], operation == ISF, parameters)
        log_tail = self.log_tails(points[0], parameters)[operation in (SF, LOG_SF)]
        return np.exp(log_tail) if operation in (CDF, SF) else log_tail + 0.0

    def log_tails(self, y: Floats, parameters: Columns) -> tuple[Floats, Floats]:
        """log P(Y <= y) and log P(Y > y)."""
        raise NotImplementedError

    def quantile(self, q: Floats, upper: bool, parameters: Columns) -> Floats:
        """The least y with P(Y <= y) >= q or, if ``upper``, with P(Y > y) <= q."""
        raise NotImplementedError

    def draw(self, uniform: Floats, parameters: Columns) -> Floats:
        return self.quantile(uniform, False, parameters)

    def log_mass(self, low: Floats, high: Floats, parameters: Columns) -> Floats:
        """As a difference of tails, and NaN where these cancel."""
        below_low, above_low = self.log_tails(low, parameters)
        below_high, above_high = self.log_tails(high, parameters)
        outer = np.minimum(below_high, above_low)
        inner = np.where(below_high < above_low, below_low, above_high)
        difference = np.where(inner - outer < -NARROW, outer + log_complement(inner - outer), np.nan)
        outside = np.logaddexp(below_low, above_high)
        return np.where(
            outside < -LN2, log_complement(outside), np.where(outer == -np.inf, outer, difference)
        )


def trivial_answers(operation: int, points: Columns, low: float, high: float, discrete: bool) -> Floats:
    """The answers that follow from the limits of the support, and NaN elsewhere."""
    x = points[0]
    if operation == LOG_MASS:
        below = points[1] < low if discrete else points[1] <= low
        return np.where((x >= points[1]) | (x >= high) | below, -np.inf, np.nan)
    if operation == SAMPLE:
        return np.full(len(x), np.nan)
    if operation in QUANTILES:
        is_first, is_last = x == 0, x == 1
    else:
        is_first, is_last = (x < low if discrete and low > -np.inf else x <= low), x >= high
    first, last = {
        ICDF: (low, high),
        ISF: (high, low),
        CDF: (0.0, 1.0),
        SF: (1.0, 0.0),
        LOG_CDF: (-np.inf, 0.0),
        LOG_SF: (0.0, -np.inf),
    }[operation]
    return np.where(is_first, first, np.where(is_last, last, np.nan))


def log_complement(log_p: Floats) -> Floats:
    """log(1 - p)."""
    return np.where(log_p < -LN2, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


def take(columns: Columns, which: NDArray[np.generic] | slice) -> Columns:
    return tuple(column[which] for column in columns)  # type: ignore[index]


def groups(columns: Columns, least: int) -> Iterator[tuple[NDArray[np.intp], tuple[float, ...]]]:
    """The indices and the values of each set of at least ``least`` samples that agree in every column."""
    length = len(columns[0])
    if length < least:
        return
    varying = [column for column in columns if np.any(column != column[0])]
    order = np.lexsort(varying) if varying else np.arange(length)
    changes = np.zeros(length - 1, bool)
    for column in varying:
        ordered = column[order]
        changes |= ordered[1:] != ordered[:-1]
    bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [length]])
    for group in np.flatnonzero(np.diff(bounds) >= least):
        indices = order[bounds[group] : bounds[group + 1]]
        yield indices, tuple(float(column[indices[0]]) for column in columns)
