"""What the ways of computing probabilities and quantiles have in common."""

from collections.abc import Callable, Iterator

import numpy as np

from gibbs._algorithms.special import LN2, log_complement
from gibbs._base.arrays import Array
from gibbs._model.family import Family
from gibbs._model.support import Reals, Support
from gibbs._native.table import CDF, ICDF, ISF, LOG_CDF, LOG_MASS, LOG_SF, SAMPLE, SF

Columns = tuple[Array, ...]

QUANTILES = (ICDF, ISF, SAMPLE)
LARGEST = float(np.finfo(float).max)
# A mass that is a smaller share than this of the tail it is cut from is not taken as a difference.
NARROW = 1e-3


class Method:
    """One way to answer for a loss. It leaves NaN where it cannot, and the next way is tried there.

    ``parameters`` are the columns (f, scale, *shapes). All columns are flat, of one length and free of NaN.
    What the support alone answers (a y beyond it, q of 0 or 1, an empty range) has been taken out.
    """

    def __init__(self, family: Family) -> None:
        self.family = family

    def answer(self, operation: int, points: Columns, parameters: Columns) -> Array:
        if operation == LOG_MASS:
            return self.log_mass(points[0], points[1], parameters)
        if operation == SAMPLE:
            return self.draw(np.minimum(points[0] + 2.0**-54, 1 - 2.0**-53), parameters)
        if operation in QUANTILES:
            return self.quantile(points[0], operation == ISF, parameters)
        log_tail = self.log_tails(points[0], parameters)[operation in (SF, LOG_SF)]
        return np.exp(log_tail) if operation in (CDF, SF) else log_tail + 0.0

    def log_tails(self, y: Array, parameters: Columns) -> tuple[Array, Array]:
        """log P(Y <= y) and log P(Y > y)."""
        raise NotImplementedError

    def quantile(self, q: Array, upper: bool, parameters: Columns) -> Array:
        """The least y with P(Y <= y) >= q or, if ``upper``, with P(Y > y) <= q."""
        raise NotImplementedError

    def is_enough(self, y: Array, q: Array, upper: bool, parameters: Columns) -> Array:
        """By the very numbers that cdf and sf return, so that a discrete quantile inverts them exactly."""
        tail = np.exp(self.log_tails(y, parameters)[upper])
        return tail <= q if upper else tail >= q

    def draw(self, uniform: Array, parameters: Columns) -> Array:
        return self.quantile(uniform, False, parameters)

    def log_mass(self, low: Array, high: Array, parameters: Columns) -> Array:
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


def trivial_answers(operation: int, points: Columns, support: Support) -> Array:
    """The answers that follow from the limits of the support, and NaN elsewhere."""
    x, (low, high), discrete = points[0], support.limits, support.is_discrete
    discrete |= isinstance(support, Reals) and support.has_atom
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


def take(columns: Columns, which: Array | slice) -> Columns:
    return tuple(column[which] for column in columns)


def groups(columns: Columns, least: int) -> Iterator[tuple[Array, tuple[float, ...]]]:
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


def least_whole_number(
    is_enough: Callable[[Array, Array], Array], start: Array, low: float, high: float
) -> Array:
    """Per sample, the least k in [low, high] with ``is_enough(k, sample indices)``, or else inf."""
    too_small, enough = np.full(len(start), -np.inf), np.full(len(start), np.inf)
    low, high = max(low, -LARGEST), min(high, LARGEST)
    trial = np.clip(start, low, high)
    active, stride = np.arange(len(start)), 1.0
    while len(active):
        passed = is_enough(trial, active)
        enough[active[passed]], too_small[active[~passed]] = trial[passed], trial[~passed]
        below, above = too_small[active], enough[active]
        # Strides grow until the answer is enclosed; then the range is halved, in exponent while it is vast.
        steps = np.maximum(stride, np.spacing(np.abs(trial)))
        origin = start[active]
        near, far = np.abs(below - origin), np.abs(above - origin)
        geometric = origin + np.copysign(np.sqrt(near) * np.sqrt(far), below - origin)
        vast = (np.minimum(near, far) > 0) & (np.maximum(near, far) > 16 * np.minimum(near, far))
        middle = np.floor(np.where(vast, geometric, below / 2 + above / 2))
        trial = np.where(np.isinf(above), below + steps, np.where(np.isinf(below), above - steps, middle))
        trial = np.clip(trial, low, high)
        is_open = (below < trial) & (trial < above)
        active, trial = active[is_open], trial[is_open]
        stride = min(stride * max(2.0, stride / 128), LARGEST)
    return np.where(enough == -LARGEST, -np.inf, enough)
