"""The log-mass of a range, and its derivatives.

With s the gradient of log p, those are E[s] and E[∂s + s sᵀ] − E[s] E[s]ᵀ within the range. Both means are 0
over the whole support, so the rest of the support serves too where it is the easier one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.integration.problem import Problem
from gibbs._algorithms.integration.series import series_for
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import LN2, log_complement
from gibbs._backends.compiler import Output
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import without_repeats
from gibbs._core import LOG_PARTITION, LOG_PROB, Kernel, evaluate
from gibbs._model.family import Family
from gibbs._model.parameter import Link
from gibbs._model.support import Finite, Integers, Reals
from gibbs._native.quadrature import Partition
from gibbs._native.quadrature_normalised import Patched
from gibbs._native.table import LOG_MASS

# A mean over the rest loses as many digits as the range is rarer than the rest.
_LEAST_LOG_MASS = -5.0
# s grows with −log mass, and its square cancels in a second derivative.
_LEAST_FOR_CURVATURE = -50.0
# The fixed rule's panels, in units of the mass over the density where they start.
_EDGES, _NODES, _TOLERANCE = (0.0, 2.5, 8.0, 38.0), 20, 2e-13


def log_mass_terms(
    family: Family, parameters: tuple[Values, ...], low: Array, high: Array, outputs: tuple[Output, ...]
) -> Array:
    """Of (low, high] without any atom: a row for the value, and one for each output."""
    if family.has_atom:
        return _integrated(family, parameters, low, high, outputs)
    if kernel := _series_of_range(family, parameters, low, high, outputs):
        return _integrated(family, parameters, low, high, outputs, kernel)
    log_mass = dispatch.evaluate(family, parameters, LOG_MASS, low, high)
    found = np.full((len(outputs), len(low)), np.nan)
    if not outputs:
        return log_mass[None]
    with np.errstate(all="ignore"):
        ranges = _Ranges(family, parameters, low, high, log_mass, outputs)
        for method, suits in _shortcuts(ranges):
            if (rows := suits & np.isfinite(log_mass) & np.isnan(found).any(axis=0)).any():
                means = method(ranges.take(rows))
                found[:, rows] = means - _products(outputs, means)
    if (rows := np.isnan(found).any(axis=0)).any():
        found[:, rows] = _integrated(*ranges.take(rows)[:4], outputs)[1:]
    return np.vstack([log_mass, found])


class _Ranges(NamedTuple):
    """Its methods give the means of s and of ∂s + s sᵀ, with a row for each output; or NaN."""

    family: Family
    parameters: tuple[Values, ...]
    low: Array
    high: Array
    log_mass: Array
    outputs: tuple[Output, ...]

    def take(self, rows: Array) -> _Ranges:
        own = tuple(np.asarray(values)[rows] if np.ndim(values) else values for values in self.parameters)
        return _Ranges(self.family, own, self.low[rows], self.high[rows], self.log_mass[rows], self.outputs)

    def by_integrator(self) -> Array:
        found = _integrated(*self[:4], self.outputs)[1:]
        return found + _products(self.outputs, found)

    def by_rule(self) -> Array:
        """A fixed rule on the support's link, from the likelier end on. It stands if it finds the mass."""
        link = Link(*self.family.support.limits)
        y = np.clip([self.low, self.high], *link)
        ends, heights = np.asarray(link(y)), likelihood.evaluate(self.family, LOG_PROB, (y, *self.parameters))
        heights = np.where(np.isfinite(ends), heights + np.log(link.inverse(ends)[1]), -np.inf)
        start, stop = np.where(heights[0] >= heights[1], ends, ends[::-1])
        reach = np.exp(self.log_mass - heights.max(axis=0))
        means = np.full((len(self.outputs), len(start)), np.nan)
        for splits in 1, 4:
            if not (rows := np.isnan(means).any(axis=0) & np.isfinite(start * reach)).any():
                break
            edges, nodes, weights = _rule(splits)
            edges = np.minimum(edges * reach[rows], np.abs(stop - start)[rows])[:, None]
            widths = np.diff(edges, axis=0)
            steps = np.concatenate(edges[:-1] + widths * nodes) * np.sign(stop - start)[rows]
            at, slopes, _ = link.inverse(start[rows] + steps)
            means[:, rows] = self.take(rows)._mean(np.asarray(at), np.concatenate(widths * weights) * slopes)
        return means

    def _mean(self, y: Array, weights: Array) -> Array:
        args = (np.broadcast_to(values, y.shape) if np.ndim(values) else values for values in self.parameters)
        log_p, *found = likelihood.evaluate(self.family, LOG_PROB, (y, *args), self.outputs)
        chances, terms = np.exp(log_p - self.log_mass) * weights, np.array(found)
        terms += _products(self.outputs, terms)
        terms[:, chances == 0] = 0
        total = chances.sum(axis=0)
        stands = np.abs(total - 1) < _TOLERANCE * (1 - self.log_mass.clip(-500) / 10)
        return np.where(stands, np.einsum("kij,ij->kj", terms, chances) / total, np.nan)

    def by_rest(self, method: Callable[[_Ranges], Array]) -> Array:
        least, greatest = self.family.support.limits
        far, total = np.full(len(self.low), np.inf), np.zeros((len(self.outputs), len(self.low)))
        has_below = self.low >= least if self.family.support.is_discrete else self.low > least
        has_above, log_rest = self.high < greatest, log_complement(self.log_mass)
        for has, low, high in (has_below, -far, self.low), (has_above, self.high, far):
            part = self._replace(low=low, high=high, log_mass=log_rest.copy())
            if (both := has_below & has_above).any():
                family, own, *ends = part.take(both)[:4]
                part.log_mass[both] = dispatch.evaluate(family, own, LOG_MASS, *ends)
            if (rows := has & (part.log_mass > -np.inf)).any():
                total[:, rows] -= np.exp(part.log_mass - self.log_mass)[rows] * method(part.take(rows))
        return total


def _shortcuts(ranges: _Ranges) -> list[tuple[Callable[[_Ranges], Array], Array]]:
    """The methods that are quicker than the integrator on the range, each with the samples that it suits."""
    family, is_common = ranges.family, ranges.log_mass > _LEAST_LOG_MASS
    least, greatest = family.support.limits
    if family.support.is_discrete:
        is_shorter = (ranges.high >= greatest) & (ranges.low - least < greatest - ranges.low)
        return [(lambda part: part.by_rest(_Ranges.by_integrator), is_common & is_shorter)]
    if family.is_residual or not family.formulas.log_tails:
        return []
    is_most = ranges.log_mass > -LN2
    is_cancelling = (ranges.log_mass < _LEAST_FOR_CURVATURE) & any(len(x) == 2 for x in ranges.outputs)
    return [
        (_Ranges.by_rule, ~is_most & ~is_cancelling),
        (lambda part: part.by_rest(_Ranges.by_rule), is_common),
        (_Ranges.by_rule, is_most),
    ]


def _products(outputs: Sequence[Output], rows: Array) -> Array:
    """s sᵀ in the place of each second derivative, and 0 in that of each first."""
    found = np.zeros(rows.shape)
    for row, output in zip(found, outputs, strict=True):
        if len(output) == 2:
            first, second = (rows[outputs.index((i,))] for i in output)
            np.multiply(first, second, out=row)
    return found


@cache
def _rule(splits: int) -> tuple[Array, Array, Array]:
    """As columns: the panels' edges, and Gauss's nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    edges = np.interp(np.arange((len(_EDGES) - 1) * splits + 1) / splits, range(len(_EDGES)), _EDGES)
    return edges[:, None], (nodes[:, None] + 1) / 2, weights[:, None] / 2


@lru_cache(64)
def _range_kernel(family: Family) -> Kernel:
    return Partition(Problem(family), in_range=True)


def _series_of_range(
    family: Family, parameters: tuple[Values, ...], low: Array, high: Array, outputs: tuple[Output, ...]
) -> Kernel | None:
    """A range that all samples share, as at a hurdle or a detection limit, is a support with a log Z."""
    support = family.support
    if family.is_residual or family.formulas.log_tails or np.any(low != low[0]) or np.any(high != high[0]):
        return None
    ends = np.array([low[0], high[0]])
    if support.is_discrete:
        ends = np.floor(ends) + np.array([1, 0])
    first, last = ends = np.clip(ends, *support.limits)
    if isinstance(support, Finite) or not first < last or np.any(np.abs(ends[np.isfinite(ends)]) > 2**52):
        return None
    part = family.on((Integers if support.is_discrete else Reals)(first, last))
    series = series_for(part, (0.0, *map(without_repeats, parameters)), frozenset().union(*outputs))
    return Patched([*series.kernels, _range_kernel(family)], series.missed) if series.kernels else None


def _integrated(
    family: Family,
    parameters: tuple[Values, ...],
    low: Array,
    high: Array,
    outputs: tuple[Output, ...],
    kernel: Kernel | None = None,
) -> Array:
    """The range's log Z less the whole's."""
    part = evaluate(kernel or _range_kernel(family), LOG_PARTITION, (0.0, *parameters, low, high), outputs)
    whole = likelihood.evaluate(family, LOG_PARTITION, (0.0, *parameters), outputs)
    pairs = list(zip(part, whole, strict=True)) if outputs else [(part, whole)]
    return np.array([np.where(pairs[0][0] == -np.inf, a, a - b) for a, b in pairs])
