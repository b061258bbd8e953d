"""Probabilities and quantiles on ``Integers`` and ``Finite`` supports."""

import numpy as np

from gibbs._base.arrays import Array
from gibbs._model.family import Family
from gibbs._model.support import Finite

from .integrals import LARGE_LOG_Z, Integrals
from .method import Columns, groups, least_whole_number, take

# How many values are listed for one sample, and at most for a distribution that many samples share.
WINDOW, SHARED_WINDOW = 64, 1 << 16
SHARED = 64
ROWS_AT_ONCE = 1024


class Sums(Integrals):
    """Searches run over whole numbers k: the outcomes themselves, or positions among a Finite's values."""

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.values = np.array(family.support.values) if isinstance(family.support, Finite) else None
        self.first: float = self.low if self.values is None else 0
        self.last: float = self.high if self.values is None else len(self.values) - 1

    def outcome(self, k: Array) -> Array:
        return k if self.values is None else self.values[k.astype(np.intp)]

    def position(self, y: Array) -> np.ndarray:
        """The k of the last outcome that is at most y."""
        return np.floor(y) if self.values is None else np.searchsorted(self.values, y, "right") - 1.0

    def log_tails(self, y: Array, parameters: Columns) -> tuple[Array, Array]:
        k = self.position(y)
        source = np.arange(len(y))
        for indices, _ in groups(parameters, SHARED):
            _, firsts, inverse = np.unique(k[indices], return_index=True, return_inverse=True)
            source[indices] = indices[firsts][inverse]
        distinct = source == np.arange(len(y))
        tails = np.empty((2, len(y)))
        tails[:, distinct] = super().log_tails(y[distinct], take(parameters, distinct))
        return tails[0, source], tails[1, source]

    def quantile(self, q: Array, upper: bool, parameters: Columns) -> Array:
        guess, _ = self.look_up(1 - q if upper else q, parameters)
        return self.outcome(self.search(guess, q, upper, parameters))

    def draw(self, uniform: Array, parameters: Columns) -> Array:
        k, listed = self.look_up(uniform, parameters)
        k[~listed] = self.search(k[~listed], uniform[~listed], False, take(parameters, ~listed))
        return self.outcome(k)

    def search(self, start: Array, q: Array, upper: bool, parameters: Columns) -> Array:
        def is_enough(k: Array, i: np.ndarray) -> np.ndarray:
            return self.is_enough(self.outcome(k), q[i], upper, take(parameters, i))

        return least_whole_number(is_enough, start, self.first, self.last)

    def look_up(self, q: Array, parameters: Columns) -> tuple[Array, np.ndarray]:
        """Quantiles, to within rounding, from a list of likely outcomes; and whether each was in its list."""
        k, listed = np.empty(len(q)), np.empty(len(q), bool)
        alone = np.ones(len(q), bool)
        for indices, _ in groups(parameters, SHARED):
            pair, levels = take(parameters, indices[:2]), q[indices]
            extremes = np.clip([levels.min(), levels.max()], 1e-5, 1 - 1e-5)
            first, last = self.search(self.near_prediction(pair, 0), extremes, False, pair)
            width = int(np.fmin(last - first + 1, SHARED_WINDOW))
            first = np.clip([first], -(2.0**52), 2.0**52)
            first = np.clip(first, self.first, self.last - width + 1)
            passed = np.searchsorted(self.running_sums(first, width, take(pair, slice(1)))[0], levels)
            k[indices], listed[indices] = _place_in_list(first, width, passed)
            alone[indices] = False

        width = int(min(WINDOW, self.last - self.first + 1))
        rows = np.flatnonzero(alone)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            indices = rows[start : start + ROWS_AT_ONCE]
            own = take(parameters, indices)
            first = np.clip(self.near_prediction(own, width // 2), self.first, self.last - width + 1)
            passed = (self.running_sums(first, width, own) < q[indices, None]).sum(axis=1)
            k[indices], listed[indices] = _place_in_list(first, width, passed)
        return k, listed & (np.abs(k) < 2.0**52)

    def near_prediction(self, parameters: Columns, back: int) -> Array:
        return np.clip(self.position(parameters[0]) - back, self.first, self.last)

    def running_sums(self, first: Array, width: int, parameters: Columns) -> Array:
        """Per sample, the CDF just before ``first`` and at the ``width`` outcomes from there on."""
        outcomes = self.outcome(first[:, None] + np.arange(width))
        log_terms = -self.energy(outcomes, tuple(column[:, None] for column in parameters))
        before = self.log_integral(-np.inf, np.nextafter(outcomes[:, 0], -np.inf), parameters)
        log_z = self.log_integral(-np.inf, np.inf, parameters)
        # Beside a huge log Z the terms are rounded too coarsely: NaN leaves such a sample to the search.
        log_z[np.abs(log_z) > 100 * LARGE_LOG_Z] = np.nan
        return np.exp(np.column_stack([before, log_terms]) - log_z[:, None]).cumsum(axis=1)


def _place_in_list(first: Array, width: int, passed: np.ndarray) -> tuple[Array, np.ndarray]:
    """The k at which a level has ``passed`` so many running sums, and whether that is inside the list."""
    return first + np.clip(passed - 1, 0, width - 1), (passed > 0) & (passed <= width)
