"""Closed forms for binary outcomes and Poisson counts, and the search for a quantile among whole numbers."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gibbs import _core

from .law import LARGEST, Columns, Floats, Law, take
from .special import log_gamma_tails


def least_whole_number(
    is_enough: Callable[[Floats, np.ndarray], np.ndarray], start: Floats, low: float, high: float
) -> Floats:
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


class DiscreteLaw(Law):
    def is_enough(self, y: Floats, q: Floats, upper: bool, parameters: Columns) -> np.ndarray:
        """By the very numbers that cdf and sf return, so that a quantile inverts them exactly."""
        tail = np.exp(self.log_tails(y, parameters)[upper])
        return tail <= q if upper else tail >= q


class Bernoulli(DiscreteLaw):
    def log_tails(self, y: Floats, parameters: Columns) -> tuple[Floats, Floats]:
        logit = parameters[0] / parameters[1]
        below = np.where(y < 0, -np.inf, np.where(y < 1, special.log_expit(-logit), 0.0))
        above = np.where(y < 0, 0.0, np.where(y < 1, special.log_expit(logit), -np.inf))
        return below, above

    def quantile(self, q: Floats, upper: bool, parameters: Columns) -> Floats:
        return np.where(self.is_enough(np.zeros(len(q)), q, upper, parameters), 0.0, 1.0)

    def log_mass(self, low: Floats, high: Floats, parameters: Columns) -> Floats:
        logit = parameters[0] / parameters[1]
        has_zero, has_one = (low < 0) & (high >= 0), (low < 1) & (high >= 1)
        only_one = special.log_expit(np.where(has_one, logit, -logit))
        return np.where(has_zero & has_one, 0.0, np.where(has_zero | has_one, only_one, -np.inf))

    def draw(self, uniform: Floats, parameters: Columns) -> Floats:
        return (uniform > special.expit(-parameters[0] / parameters[1])).astype(np.float64)


class PoissonCounts(DiscreteLaw):
    def log_pmf(self, k: Floats, f: Floats) -> Floats:
        args = (k, f, 1.0)
        return _core.evaluate(self.loss._kernel(_core.LOG_PROB, args), _core.LOG_PROB, args)

    def log_tails(self, y: Floats, parameters: Columns) -> tuple[Floats, Floats]:
        f = parameters[0]
        following = np.floor(np.where((y < 0) | np.isinf(y), 0, y)) + 1
        above, below = log_gamma_tails(
            following, np.exp(f), lambda i: self.log_pmf(following[i], f[i]) + np.log(following[i])
        )
        below = np.where(y < 0, -np.inf, np.where(y == np.inf, 0.0, below))
        return below, np.where(y < 0, 0.0, np.where(y == np.inf, -np.inf, above))

    def quantile(self, q: Floats, upper: bool, parameters: Columns) -> Floats:
        rate, z = np.exp(parameters[0]), special.ndtri(q) * (-1 if upper else 1)
        cornish_fisher = np.round(np.clip(np.nan_to_num(rate + z * np.sqrt(rate) + (z * z - 1) / 6), 0, None))
        return least_whole_number(
            lambda k, i: self.is_enough(k, q[i], upper, take(parameters, i)), cornish_fisher, 0, np.inf
        )

    def log_mass(self, low: Floats, high: Floats, parameters: Columns) -> Floats:
        first, last = np.maximum(np.floor(low) + 1, 0), np.floor(high)
        log_mass = np.where(first > last, -np.inf, super().log_mass(low, high, parameters))
        flat = np.isnan(log_mass)
        if flat.any():
            log_mass[flat] = self.log_flat_sum(first[flat], last[flat], parameters[0][flat])
        return log_mass

    def log_flat_sum(self, first: Floats, last: Floats, f: Floats) -> Floats:
        """Tails cancel only where the terms barely change, so the sum of a parabola through them is exact."""
        count, centre = last - first + 1, first / 2 + last / 2
        logs = [self.log_pmf(k, f) for k in (first, last, np.floor(centre), np.ceil(centre))]
        terms = np.exp(np.array(logs) - logs[2])
        outer, inner = terms[:2].mean(axis=0), terms[2:].mean(axis=0)
        inner_offset = (centre - np.floor(centre)) ** 2
        weight = ((count**2 - 1) / 12 - inner_offset) / ((count - 1) ** 2 / 4 - inner_offset)
        return logs[2] + np.log(count * (inner + np.where(count > 2, weight, 0) * (outer - inner)))
