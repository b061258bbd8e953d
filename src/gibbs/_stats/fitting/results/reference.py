"""The t or F distribution that allows for the noise of an estimated covariance.

The noise is worked out for the working model of `leverage`, as Bell and McCaffrey (2002) and Pustejovsky and
Tipton (2018) do. In their terms, units i and j share Q = −Tᵢ Tⱼᵀ, so no sum needs a matrix of pairs.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from gibbs._base import linalg
from gibbs._base.arrays import Array

# Beyond this leverage, a residual is mere rounding.
SATURATED = 1 - 1e-6
# Within this many operations, the pairs of highest leverage are summed exactly. The others are bounded.
_WORK, _SLIGHT = 1e8, 1e-3
# A row's degrees of freedom at a skew of 1, from the exact tail of a few rows' least value.
_SKEWED_DF = 3.0


class Reference(NamedTuple):
    """A Wald statistic of q restrictions, times ``factor / q``, follows F(q, ``df``).

    The trace of their covariance has ``trace_df`` degrees of freedom. Noise adds ``scatter`` to the squared
    deviations of its eigenvalues, in units of their mean.
    """

    df: float = math.inf
    factor: float = 1.0
    trace_df: float = math.inf
    scatter: float = 0.0


def upper_tail(x: float, q: int, df: float) -> float:
    """P(q · F(q, df) > x), which is a χ² tail at infinite ``df``."""
    return float(scipy.special.chdtrc(q, x) if df == math.inf else scipy.special.fdtrc(q, df, x / q))


@dataclasses.dataclass
class Part:
    """The whitened design of some units for the parameters at ``place``, in shape (units, rows, columns).

    A unit's rows are orthogonal. Each has a ``leverage``, and a ``variance`` that sampling weights give it.
    """

    place: slice
    columns: Array
    leverage: Array
    variance: Array


@dataclasses.dataclass
class Units:
    """Independent rows or clusters, each of which stands for ``count`` like it."""

    count: Array
    parts: list[Part]


@dataclasses.dataclass(frozen=True)
class Satterthwaite:
    """References for the corrected sandwich. ``root`` takes contrasts to the units' coordinates."""

    root: Array
    batches: Sequence[Units]
    pooled_df: float = math.inf  # of the variance that stands in where the leverage is 1
    limits: tuple[float, float] = (1.0, math.inf)
    caution: float = 0.0  # at 1, a joint test has Hotelling's reference
    skew: float = 0.0  # of the rows' sides of a kink

    def __call__(self, contrasts: Array, q: int) -> Iterator[Reference]:
        """A reference for each run of ``q`` contrasts. They meet the rows together, in one product."""
        places = [part.place for part in self.batches[0].parts]
        whites = {
            i: contrasts[:, place] @ self.root[place, place]
            for i, place in enumerate(places)
            if contrasts[:, place].any()
        }
        shares = {i: np.abs(white).max(axis=1) for i, white in whites.items()}
        sizes = functools.reduce(np.maximum, shares.values(), np.zeros(len(contrasts)))
        loads = [
            {i: _loads(units.parts[i], white / sizes.clip(1e-300)[:, None]) for i, white in whites.items()}
            for units in self.batches
        ]
        for run in (slice(first, first + q) for first in range(0, len(contrasts), q)):
            used = [i for i, share in shares.items() if (share[run] > 1e-9 * sizes[run]).any()]
            if sizes[run].all():
                yield self._reference(
                    used, [np.hstack([batch[i][..., run] for i in used]) for batch in loads]
                )
            else:
                yield Reference()

    def _reference(self, used: list[int], loads: list[Array]) -> Reference:
        q, counts = loads[0].shape[2], [units.count for units in self.batches]
        parts = [[units.parts[i] for i in used] for units in self.batches]
        leverages = [np.hstack([part.leverage for part in batch]) for batch in parts]
        values, vectors = linalg.eigh(sum(map(_total, counts, loads)))
        standard = vectors / np.sqrt(values.clip(1e-15 * values[-1]))
        width = sum(part.columns.shape[2] for part in parts[0])
        cutoff = _cutoff(leverages, q * width, width if q == 1 else 1)
        own, bound, rest, pooled = np.zeros(3), np.zeros(3), np.zeros(3), np.zeros((q, q))
        crossed: list[tuple[Array, Array]] = []
        for batch, count, a, h in zip(parts, counts, loads, leverages, strict=True):
            a = (a.reshape(-1, q) @ standard).reshape(a.shape)
            if (full := h > SATURATED).any():
                pooled += _total(count, a * full[..., None])
                a, h = a * ~full[..., None], h * ~full
            top = h.max(axis=1) > cutoff
            alone = _squares(a)
            # What the pairs add at most. They add just this among the rows of a category.
            most = _squares(a / (1 - np.where(top[:, None], h, h.clip(0, 0.5)))[..., None] ** 0.25) - alone
            own, bound, rest = own + alone @ count, bound + most @ count, rest + most @ (count * ~top)
            if top.any():
                crossed.append((count[top], _tails(batch, top, a[top] / np.sqrt(1 - h[top])[..., None])))
        pairs = rest + (_pairs(*map(np.concatenate, zip(*crossed, strict=True))) if crossed else 0)
        stand_in = np.array([np.sum(pooled**2), np.sum(pooled**2), np.trace(pooled) ** 2]) / self.pooled_df
        # Rows of a category reach the bound, and keep each direction's noise apart from the others'.
        nested = pairs[0] / bound[0] if bound[0] > 0 else 1.0
        sums, limits = own + pairs + stand_in, self.limits
        if abs(self.skew) > 1e-6:
            # A quantile that has few rows beyond it is skewed, with a tail like that of t.
            rows = 1 + q * (q + 1) / max(sums[0] + sums[1], 1e-300)
            most = max(q, _SKEWED_DF * rows / self.skew**2)
            limits = min(limits[0], most), min(limits[1], most)
        return _matched(q, sums, min(1.0, max(nested, self.caution)), limits)


def from_marginals(dfs: Array, q: int) -> Reference:
    """Without the rows, an approximation from the degrees of freedom of the parameters involved."""
    noise = 1 / np.sort(dfs)[:q]
    total = noise.sum() + noise @ np.arange(q)
    return _matched(q, np.full(3, total), 0.0, (1.0, math.inf))


def _matched(q: int, sums: Array, caution: float, limits: tuple[float, float]) -> Reference:
    """From the sums over all pairs of (tr Q)², tr(Q Q) and tr(Q Qᵀ).

    Hotelling's reference with η degrees of freedom matches the covariance's total variance. But that is a sum
    of more than η terms of low rank, and so is more rarely near singular: the terms are counted, as
    far as ``caution`` is below 1.
    """
    if sums[0] < 1e-15:
        return Reference()
    eta = min(max(q * (q + 1) / (sums[0] + sums[1]), limits[0]), limits[1])
    terms = max(eta, min(eta + (q * q / sums[0] - eta) * (1 - caution**2), limits[1]))
    trace_df = min(max(q * q / sums[2], limits[0]), q * limits[1])
    used = (q - 1) / terms
    scatter = max(q * (q + 1) / eta - 2 * q / trace_df, 0.0)
    return Reference(
        math.sqrt(terms * eta) * (1 - used), (1 - used) / (1 + (terms / eta - 1) * used), trace_df, scatter
    )


def _loads(part: Part, contrasts: Array) -> Array:
    flat = part.columns.reshape(-1, part.columns.shape[2]) @ contrasts.T
    return flat.reshape(*part.leverage.shape, -1) * np.sqrt(part.variance)[..., None]


def _total(count: Array, loads: Array) -> Array:
    flat = (loads * np.sqrt(count)[:, None, None]).reshape(-1, loads.shape[2])
    return flat.T @ flat


def _gram(a: Array) -> Array:
    """Each matrix times its transpose, on the shorter side."""
    return a @ a.swapaxes(1, 2) if a.shape[1] <= a.shape[2] else a.swapaxes(1, 2) @ a


def _squares(a: Array) -> Array:
    """The three sums' terms for Q = aᵀa, unit by unit."""
    traces = np.einsum("gij,gij->g", a, a) ** 2
    norms = traces if 1 in a.shape[1:] else np.sum(_gram(a) ** 2, axis=(1, 2))
    return np.array([traces, norms, norms])


def _cutoff(leverages: Sequence[Array], size: int, repeats: int) -> float:
    affordable = int(_WORK / (size * size * repeats)) if size <= 2000 else 0
    highest = np.concatenate([(h * (h <= SATURATED)).max(axis=1) for h in leverages])
    if affordable >= len(highest):
        return _SLIGHT
    return max(_SLIGHT, np.partition(highest, -1 - affordable)[-1 - affordable] * (1 + 1e-9))


def _tails(parts: Sequence[Part], top: Array, loads: Array) -> Array:
    split = np.split(loads, np.cumsum([part.leverage.shape[1] for part in parts[:-1]], dtype=int), axis=1)
    return np.concatenate(
        [a.swapaxes(1, 2) @ part.columns[top] for a, part in zip(split, parts, strict=True)], 2
    )


def _pairs(count: Array, tails: Array) -> Array:
    """The three sums over pairs of distinct units."""
    n, q, width = tails.shape
    flat = tails.reshape(n, -1) * np.sqrt(count)[:, None]
    moments = (flat.T @ flat).reshape(q, width, q, width)
    products = moments, moments * moments.transpose(2, 1, 0, 3), np.einsum("akal->kl", moments)
    whole = np.array([np.sum(products[0] ** 2), products[1].sum(), np.sum(products[2] ** 2)])
    return np.maximum(whole - _squares(tails) @ count, 0)
