"""Probabilities, quantiles and integrals of mixtures, from those of their components."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import first_where, log_complement, weighted
from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError
from gibbs._base.lazy import special
from gibbs._core import LOG_PROB
from gibbs._model.family import Family
from gibbs._model.support import Finite
from gibbs._native.table import ICDF, ISF, LOG_CDF, LOG_SF

# A component's quantiles at these levels, from each side, cut the line into panels.
_LEVELS = np.array([1e-5, 0.05])
_NEGLIGIBLE, _MOST_TERMS = 1e-18, 1 << 20


class Mixtures:
    """Mixtures in a flat list. Each method takes the index of the mixture that each point belongs to."""

    def __init__(self, family: Family, args: list[Array], log_weights: Array) -> None:
        self.family, self.args, self.log_weights = family, args, log_weights

    def of(self, index: Array) -> tuple[Array, ...]:
        return tuple(values[index] if values.ndim else values for values in self.args)

    def each(self, operation: int, index: Array, *points: Array) -> Array:
        return dispatch.evaluate(self.family, self.of(index), operation, *(x[..., None] for x in points))

    def mixed(self, logs: Array, index: Array) -> Array:
        weights = self.log_weights[index]
        return special.logsumexp(np.where(weights == -np.inf, weights, logs + weights), axis=-1)

    def log_prob(self, y: Array, index: Array) -> Array:
        return self.mixed(likelihood.evaluate(self.family, LOG_PROB, (y[..., None], *self.of(index))), index)

    def log_tail(self, y: Array, index: Array, upper: bool) -> Array:
        own, other = (LOG_SF, LOG_CDF) if upper else (LOG_CDF, LOG_SF)
        tail = np.array(self.mixed(self.each(own, index, y), index))
        if (likely := tail > -0.01).any():
            index = np.broadcast_to(index, tail.shape)[likely]
            tail[likely] = log_complement(self.mixed(self.each(other, index, y[likely]), index))
        return tail

    def quantile(self, q: Array, index: Array, upper: bool) -> Array:
        """It lies between the components' own."""
        ends = np.where(
            self.log_weights[index] > -np.inf, self.each(ISF if upper else ICDF, index, q), np.nan
        )
        low, high = np.fmin.reduce(ends, axis=-1), np.fmax.reduce(ends, axis=-1)

        def is_enough(y: Array) -> Array:
            tail = self.log_tail(y, index, upper)
            tail, level = (np.exp(tail), q) if self.family.support.is_discrete else (tail, np.log(q))
            return tail <= level if upper else tail >= level

        found = np.where(is_enough(low), low, first_where(is_enough, low, high))
        return np.where(q == (0 if upper else 1), high, found)

    def landmarks(self, index: Array, levels: Array = _LEVELS) -> Array:
        """For each mixture, points that part its components' masses, and the ends of the support."""
        grid, q = index[:, None], np.broadcast_to(levels, (len(index), len(levels)))
        points = [
            self.each(ICDF, grid, np.pad(q, ((0, 0), (1, 0)), constant_values=0.5)),
            self.each(ISF, grid, q),
        ]
        return np.where(self.log_weights[grid] > -np.inf, np.hstack(points), np.nan).reshape(len(index), -1)

    def outcomes(self, index: Array) -> Array:
        """For each mixture on a discrete support, all the outcomes that count."""
        if isinstance(self.family.support, Finite):
            return np.tile(self.family.support.values, (len(index), 1))
        points = self.landmarks(index, np.array([_NEGLIGIBLE]))
        first, last = np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)
        if (count := np.fmax.reduce(last - first + 1, initial=1)) > _MOST_TERMS:
            raise IntegrationError(f"a mixture is summed term by term, and this one has {count:.3g} terms")
        return first[:, None] + np.arange(count)

    def integral(self, function: Callable[[Array, Array], Array], cuts: Array, index: Array) -> Array:
        """Of ``function(y, index)`` over the support's span, in pieces between landmarks and ``cuts``."""
        from scipy.integrate import tanhsinh

        low, high = self.family.support.limits
        edges = np.hstack([self.landmarks(index), cuts, np.tile([low, 0.0, high], (len(index), 1))])
        edges = np.sort(np.clip(np.nan_to_num(edges, nan=low, posinf=high, neginf=low), low, high))
        left, right, owner = np.broadcast_arrays(edges[:, :-1], edges[:, 1:], np.arange(len(index))[:, None])
        left, right, owner = (
            x[right - left > 4 * np.spacing(np.fmin(abs(left), abs(right)))] for x in (left, right, owner)
        )
        total, size = np.zeros(len(index)), np.zeros(len(index))

        def at(y: Array, owner: Array) -> Array:
            return function(y, index[np.broadcast_to(owner, y.shape).astype(int)])

        # A piece that fails has a kink inside, which halving closes in on.
        for _ in range(30):
            found = tanhsinh(at, left, right, args=(owner,), rtol=1e-11, atol=1e-300, minlevel=3, maxlevel=5)
            size = np.fmax(size, np.bincount(owner, np.abs(found.integral), len(index)))
            rough = found.error > 1e-12 * size[owner]
            total += np.bincount(owner[~rough], found.integral[~rough], len(index))
            left, right, owner = left[rough], right[rough], owner[rough]
            if not len(owner):
                return total
            if len(owner) > 64 * edges.size:
                break
            reach = np.where(np.isinf(left), right - 1e3 * (abs(right) + 1), left + 1e3 * (abs(left) + 1))
            middle = np.where(np.isinf(right - left), reach, left / 2 + right / 2)
            left, right, owner = np.append(left, middle), np.append(middle, right), np.tile(owner, 2)
        raise IntegrationError(f"an integral over a mixture did not converge near y = {left[0]:.6g}")

    def mean_of(
        self, g: Callable[[Array, Array, Array], Array], index: Array, cuts: Array | None = None
    ) -> Array:
        """E[g(y, index, log p)]."""

        def term(y: Array, index: Array) -> Array:
            log_p = self.log_prob(y, index)
            return weighted(np.exp(log_p), g(y, index, log_p))

        if self.family.support.is_discrete:
            y = self.outcomes(index)
            return term(y, np.broadcast_to(index[:, None], y.shape)).sum(axis=1)
        total = self.integral(term, np.empty((len(index), 0)) if cuts is None else cuts, index)
        return total + term(np.zeros(len(index)), index) if self.family.has_atom else total

    def entropy(self, index: Array) -> Array:
        return self.mean_of(lambda y, index, log_p: -log_p, index)

    def fisher(self, index: Array) -> Array:
        def squared_score(k: int, y: Array, index: Array, log_p: Array) -> Array:
            own = (
                values[index, min(k, values.shape[1] - 1)] if values.ndim else values for values in self.args
            )
            log_own, slope = likelihood.evaluate(self.family, LOG_PROB, (y, *own), ((1,),))
            return weighted(np.exp(log_own + self.log_weights[index, k] - log_p), slope) ** 2

        means = [
            self.mean_of(lambda *at, k=k: squared_score(k, *at), index)
            for k in range(self.log_weights.shape[1])
        ]
        return np.transpose(means)

    def crps(self, index: Array, y: Array) -> Array:
        at = np.full(len(self.log_weights), np.nan)
        at[index] = np.clip(y, *self.family.support.limits)

        def squared_gap(x: Array, index: Array) -> Array:
            below = np.exp(self.mixed(self.each(LOG_CDF, index, x), index))
            gap = np.where(x < at[index], below, 1 - below)
            if (far := (x >= at[index]) & (gap < 1e-3)).any():
                gap[far] = np.exp(self.log_tail(x[far], index[far], True))
            return gap * gap

        if self.family.support.is_discrete:
            x = np.sort(np.hstack([self.outcomes(index), at[index, None]]))
            inside = (squared_gap(x, np.broadcast_to(index[:, None], x.shape))[:, :-1] * np.diff(x)).sum(
                axis=1
            )
        else:
            inside = self.integral(squared_gap, at[index, None], index)
        return np.where(np.isinf(y), np.inf, inside + np.abs(y - at[index]))

    def mode(self, index: Array, modes: Array) -> Array:
        """From a grid that holds the components' modes, by closing in on each of its peaks."""
        if self.family.support.is_discrete:
            y = self.outcomes(index)
        else:
            y = np.sort(np.hstack([modes, self.landmarks(index, np.linspace(0.02, 0.48, 12))]))
            logs = np.nan_to_num(self.log_prob(y, index[:, None]), nan=-np.inf, neginf=-np.inf)
            padded = np.pad(logs, ((0, 0), (1, 1)), constant_values=-np.inf)
            logs[(logs < padded[:, :-2]) | (logs < padded[:, 2:])] = -np.inf
            peaks = np.take_along_axis(y, np.argsort(-logs)[:, : 2 * modes.shape[1]], 1)
            gaps = np.abs(y[:, None] - peaks[..., None])
            reach = np.sort(np.where(gaps > 0, gaps, np.inf))[..., 1:2].clip(max=1e300)
            for _ in range(28):
                grid = peaks[..., None] + reach * np.array([0, -1, -0.5, -0.25, 0.25, 0.5, 1])
                best = np.nan_to_num(self.log_prob(grid, index[:, None, None]), nan=-np.inf).argmax(axis=-1)
                peaks, reach = np.take_along_axis(grid, best[..., None], -1)[..., 0], reach / 2
            y = np.hstack([modes, peaks])
        best = np.nan_to_num(self.log_prob(y, index[:, None]), nan=-np.inf).argmax(axis=1)
        mode = y[np.arange(len(y)), best]
        return np.where(self.log_prob(0 * mode, index) > -np.inf, 0.0, mode) if self.family.has_atom else mode
