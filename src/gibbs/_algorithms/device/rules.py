"""Integrals and sums with a fixed number of terms, each of which checks its own error.

An integral is split at the kinks that the expression shows and at its peak, and each piece takes a double
exponential rule. The nodes move with the kinks and the ends, so every derivative is that of the integral.
Interval bounds between the nodes show, for each row, that no peak of a user's loss hides there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import inf, nan
from typing import NamedTuple

import numpy as np

from gibbs._algorithms.device.enclosure import enclosure
from gibbs._algorithms.device.sums import (
    ZERO,
    NotRenderedError,
    is_on_host,
    log_sum,
    nan_unless,
    padded,
    shape_of,
)
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values
from gibbs._core import LOG_PROB
from gibbs._expr.expression import Expression
from gibbs._expr.graph import F
from gibbs._expr.switches import find_switchings
from gibbs._model.family import Family
from gibbs._model.support import Finite

# About as many as one sample's integral takes, and exactly as many as its sum.
TERMS = 1024
_MOST_KINKS = 8
_T = np.arange(-128, 129) / 32
_NODES, _LOG_WEIGHTS = np.sinh(_T + _T**3 / 25), np.log(np.cosh(_T + _T**3 / 25) * (1 + 3 * _T**2 / 25) / 32)
_WAVES = [np.resize(wave, len(_T)) for wave in ([1.0, -1], [1.0, 0, -1, 0], [0, 1.0, 0, -1])]
# The nodes of a wider piece stop short of its ends.
_WIDEST = 1e90
_ZOOM = 24
_GRID = np.arange(-_ZOOM, _ZOOM + 1) / _ZOOM
_BEYOND = np.unique(np.round(2 ** np.arange(0, 50, 1 / 8)))
# How far the operand of a step may move from one node to the next. A power of y moves with s.
_REACHES = 3 + 3 * np.diff(_NODES)

Density = Callable[[Array], Array]
# From some y and the log density there: a bound of its log between each and the next, as in `Enclosure`.
Bound = Callable[[Array, Array], Array]


def is_standardised(family: Family) -> bool:
    """Whether its integrals are over u, and so lack the factor of the scale."""
    return family.is_residual and not family.support.is_discrete


def n_outcomes(family: Family) -> float:
    support = family.support
    low, high = support.limits
    return (
        len(support.values) if isinstance(support, Finite) else high - low + 1 if support.is_discrete else inf
    )


def is_summed_whole(family: Family) -> bool:
    return isinstance(family.support, Finite) or n_outcomes(family) <= TERMS


def log_integral(fw: Framework, family: Family, args: Sequence[Values], low: Values, high: Values) -> Array:
    """Of exp(−ℓ) over (low, high], or of p less any atom if log Z is known. A NaN end is the support's."""
    xp, energy = fw.xp, family.energy
    terms: tuple[Expression, Expression | None] = energy.formula.expression if energy.formula else ZERO, ZERO
    if family.has_log_z and energy.stated:
        terms = energy.stated.terms(LOG_PROB)
    ranges = [(argument.low, argument.high) for argument in family.signature.arguments]
    low, high = fw.array(low), fw.array(high)
    low, high = xp.where(low == low, low, -inf), xp.where(high == high, high, inf)
    is_discrete, own = family.support.is_discrete, (0.0, 1.0, *args[2:]) if is_standardised(family) else args

    def density(y: Array, axes: int = 2) -> Array:
        if energy.on_device:
            return energy.on_device(fw, ranges, y, *(padded(fw.array(x), axes) for x in own))
        is_residual = family.is_residual and is_discrete
        return fw.run(
            terms[0],
            y,
            *(padded(x, axes) for x in own),
            ranges=ranges,
            log_z=terms[1],
            is_residual=is_residual,
            is_integrand=True,
        )

    def bound(y: Array, logs: Array) -> Array:
        found = enclosure(terms[0], family.is_residual and is_discrete, 1 + len(own))
        a, b, at_a, at_b = y[..., :-1], y[..., 1:], -logs[..., :-1], -logs[..., 1:]
        ends = [xp.where(a < b, *pair) for pair in ((a, b), (b, a), (at_a, at_b), (at_b, at_a))]
        fixed = (padded(x if is_on_host(x) else fw.stop_gradient(fw.array(x)), 2 - is_discrete) for x in own)
        if is_discrete:
            return fw.run(found.greatest, ends[0], *fixed, *ends[1:])
        return fw.run(found.unseen, ends[0], *fixed, *ends[1:], _REACHES)

    # A family that gibbs declares has no peak but the one that the rule finds.
    proof = None if energy.stated or energy.on_device else bound
    if is_discrete:
        return _sum(fw, family, density, proof, low, high)
    first, last = family.support.limits
    is_empty = (low >= high) | (low >= last) | (high <= first)
    low, high = (
        xp.where((low > first) & ~is_empty, low, first),
        xp.where((high < last) & ~is_empty, high, last),
    )
    is_right = low == low
    if family.is_residual:
        f, scale = map(fw.array, args[:2])
        is_right = xp.isfinite(f) & xp.isfinite(scale) & (scale > 0)
        f, scale = xp.where(xp.isfinite(f), f, 0.0), xp.where(xp.isfinite(scale) & (scale > 0), scale, 1.0)
        low, high = (
            xp.where(xp.isinf(x), x, (xp.where(xp.isinf(x), 0.0, x) - f) / scale) for x in (low, high)
        )
    edges = [low, high]
    for kink in _kinks(family):
        edges = _inserted(fw, edges, fw.run(kink, 0.0, *own))
    if not (family.is_residual and family.is_unimodal):
        edges = _inserted(fw, edges, _Pieces.between(fw, edges).peak(density))
    value, is_converged = _Pieces.between(fw, edges).log_integral(density, proof)
    return nan_unless(fw, is_right & (is_converged | is_empty), xp.where(is_empty, -inf, value))


@lru_cache(128)
def _kinks(family: Family) -> list[Expression]:
    """In u or in y. With them no piece is infinite both ways."""
    formula = family.energy.formula
    low, high = (-inf, inf) if family.is_residual else family.support.limits
    found = [ZERO] if family.is_residual else [Expression((("input", F),))] * family.is_on_line
    for switching in find_switchings(formula.expression) if formula else ():
        for root in switching.roots or ():
            op, value = root.steps[-1][0], root.steps[-1][-1]
            if op != "constant" or (low < float(value) < high and (float(value) or ZERO not in found)):
                found += [root] * (root not in found)
    if len(found) > _MOST_KINKS:
        raise NotRenderedError(f"its log Z is an integral across more than {_MOST_KINKS} kinks")
    return found


def _inserted(fw: Framework, edges: Sequence[Array], point: Array) -> list[Array]:
    """Still sorted, and with the same ends. At a tie each edge keeps the whole of one gradient."""
    where, (low, *inner, high) = fw.xp.where, edges
    point = where(fw.xp.isfinite(point), point, 0.0)
    point = where(point > low, where(point < high, point, high), low)
    for i, edge in enumerate(inner):
        inner[i], point = where(point < edge, point, edge), where(point < edge, edge, point)
    return [low, *inner, point, high]


class _Nodes(NamedTuple):
    y: Array
    # Of the integrand in s, for each unit of the piece's width.
    logs: Array
    width: Array
    log_density: Array


class _Pieces(NamedTuple):
    """Their ends, on the last axis but one. In a piece, s is the logit of y or the log of its distance."""

    fw: Framework
    low: Array
    high: Array

    @classmethod
    def between(cls, fw: Framework, edges: Sequence[Array]) -> _Pieces:
        shape = fw.xp.broadcast_shapes(*map(shape_of, edges))
        stacked = fw.xp.stack([fw.xp.broadcast_to(edge, shape) for edge in edges], -1)[..., None]
        return cls(fw, stacked[..., :-1, :], stacked[..., 1:, :])

    def at(self, density: Density, s: Array) -> _Nodes:
        xp, reach = self.fw.xp, 0.45 * math.log(self.fw.limits.max)
        is_left, is_right = self.low == -inf, self.high == inf
        low, high, is_open = (
            xp.where(is_left, 0.0, self.low),
            xp.where(is_right, 0.0, self.high),
            is_left | is_right,
        )
        width, log_share = xp.where(is_open, 1.0, high - low), -abs(s) - xp.log1p(xp.exp(-abs(s)))
        distance = width * xp.exp(xp.where(is_open & (s < reach), s, log_share))
        y = xp.where(is_right | (~is_left & (s < 0)), low + distance, high - distance)
        log_density = xp.where(is_open & (s >= reach), nan, density(y))
        logs = log_density + xp.where(is_open, s, 2 * log_share + abs(s))
        # If what is dropped here matters, the check fails.
        return _Nodes(y, xp.where(logs < inf, logs, -inf), width, log_density)

    def centres(self, density: Density, rounds: int) -> Array:
        """The s at which each piece's integrand is greatest."""
        fw, reach = self.fw, 96.0 if self.fw.limits.bits > 32 else 40.0
        centres, grid = fw.array(0.0), fw.array(_GRID)
        for _ in range(rounds):
            best = fw.xp.argmax(fw.stop_gradient(self.at(density, centres + reach * grid).logs), -1)
            reach /= _ZOOM
            centres = centres + reach * (fw.array(best)[..., None] - _ZOOM)
        return centres

    def peak(self, density: Density) -> Array:
        xp = self.fw.xp
        y, logs, width, _ = (
            self.fw.stop_gradient(x)[..., 0] for x in self.at(density, self.centres(density, 4))
        )
        logs = logs + xp.log(width)
        return xp.amax(xp.where(logs == xp.amax(logs, axis=-1)[..., None], y, -inf), axis=-1)

    def log_integral(self, density: Density, bound: Bound | None) -> tuple[Array, Array]:
        """And whether fewer nodes give the same, and no mass can hide between the nodes."""
        fw, xp, limits = self.fw, self.fw.xp, self.fw.limits
        y, logs, width, log_density = self.at(density, self.centres(density, 2) + fw.array(_NODES))
        logs = logs + fw.array(_LOG_WEIGHTS)
        top = xp.amax(fw.stop_gradient(logs + xp.log(width + float(limits.tiny))), axis=(-2, -1))
        top = xp.where(top > -inf, top, 0.0)
        terms = xp.exp(logs - top[..., None, None]) * width
        total = terms.sum((-2, -1))
        half, cosine, sine = (abs((fw.stop_gradient(terms) * fw.array(x)).sum(-1)).sum(-1) for x in _WAVES)
        # The error falls from every other node to all by no less than from every fourth to every other.
        error = half * xp.clip(half / (cosine + sine + float(limits.tiny)), _tolerance(fw) ** 0.25, 1.0)
        if bound:
            y, log_density = fw.stop_gradient(y), fw.stop_gradient(log_density)
            gaps, is_number = abs(y[..., 1:] - y[..., :-1]), log_density < inf
            # Where the numbers give out, at a pole or in a tail that has overflowed, the nodes alone judge.
            counts = (
                is_number[..., 1:] & is_number[..., :-1] & (gaps > 4 * float(limits.eps) * abs(y[..., 1:]))
            )
            unseen = xp.exp(bound(y, log_density) - top[..., None, None]) * gaps
            error = error + xp.where(counts, unseen, 0.0).sum((-2, -1))
        is_converged = error < (_tolerance(fw) + 8 * float(limits.eps) * abs(top)) * total
        is_in_reach = (abs(top) * float(limits.eps) < 0.01) & (width <= min(_WIDEST, float(limits.max))).all(
            -1
        ).all(-1)
        return xp.log(xp.where(total > 0, total, 1.0)) + top, is_converged & is_in_reach


def _tolerance(fw: Framework) -> float:
    return math.sqrt(fw.limits.eps / 2)


def _sum(
    fw: Framework, family: Family, density: Callable[..., Array], bound: Bound | None, low: Array, high: Array
) -> Array:
    """Of all the outcomes, or of those around the peak if the terms beyond are negligible and falling."""
    xp, support = fw.xp, family.support
    low, high, (first, last) = fw.stop_gradient(low), fw.stop_gradient(high), support.limits

    def terms(y: Array) -> Array:
        return xp.where((y > low[..., None]) & (y <= high[..., None]), density(y, 1), -inf)

    if is_summed_whole(family):
        values = np.array(support.values) if isinstance(support, Finite) else np.arange(first, last + 1)
        return log_sum(fw, terms(fw.array(values)))
    least, greatest = (
        xp.where(low >= first, xp.floor(low) + 1, first),
        xp.where(high < last, xp.floor(high), last),
    )
    is_empty = (least > greatest) | (least == inf) | (greatest == -inf)
    least, greatest = xp.where(is_empty, first, least), xp.where(is_empty, last, greatest)
    pieces = _Pieces.between(fw, _inserted(fw, [least - 0.25, greatest + 0.25], fw.array(0.0)))
    start = xp.round(pieces.peak(lambda y: density(xp.round(y)))) - TERMS // 2
    start = xp.maximum(xp.minimum(start, greatest - (TERMS - 1)), least)[..., None]
    value, checks = log_sum(fw, terms(start + fw.array(np.arange(TERMS)))), []
    for edge, sign, end in (start, -1, least[..., None]), (start + (TERMS - 1), 1, greatest[..., None]):
        y = edge + sign * fw.array(_BEYOND)
        y = fw.stop_gradient(xp.where(sign * y < sign * end, y, end))
        logs = fw.stop_gradient(density(y, 1))
        greatest_logs = bound(y, logs) if bound else logs[..., :-1]
        matters = greatest_logs + fw.array(np.log(100 * _BEYOND[:-1] / _tolerance(fw))) > value[..., None]
        rises = (logs[..., 32::4] > logs[..., 28:-4:4]).any(-1)
        checks.append((sign * edge >= sign * end)[..., 0] | ~(matters.any(-1) | rises))
    is_right = reduce(xp.logical_and, checks, abs(start[..., 0]) < 0.5 / float(fw.limits.eps))
    return nan_unless(fw, (is_right & (value > -inf)) | is_empty, value)
