"""Rows that are not independent: clusters, in one way or two, and neighbours in time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
import scipy.sparse

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._base.labels import Labels
from gibbs._stats.fitting.objective.rows import ArrayRows, Block
from gibbs._stats.inputs import check_clusters, encode_groups, require_count

from .leverage import Term, WorkingModel, correction
from .reference import Part, Units

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Groups: TypeAlias = "ArrayLike | tuple[ArrayLike, ArrayLike] | None"


@dataclasses.dataclass(frozen=True)
class Dependence:
    """For each way of clustering, the groups of the rows of weight above 0, numbered from 0."""

    groups: tuple[Array, ...] = ()
    lags: int = 0

    @classmethod
    def of(cls, rows: ArrayRows, order: Labels, groups: Groups, lags: int | None) -> Dependence:
        if groups is None:
            count = require_count(lags, "lags", 0)
            if count >= rows.n_rows:
                raise ValueError(f"lags must be less than the number of rows, {rows.n_rows}; got {count}")
            return cls((), count)
        if lags is not None:
            raise ValueError("give groups or lags, not both: groups allows any dependence within a group")
        two_way = isinstance(groups, tuple | list) and len(groups) == 2 and np.ndim(groups[0]) > 0
        found, weights = [], rows.block.weights
        for labels in cast("list[ArrayLike]", groups if two_way else [groups]):
            order.check(groups=labels)
            codes = encode_groups(labels, rows.n_rows)
            check_clusters(codes, weights)
            found.append(codes if weights is None else _renumbered(codes[weights != 0]))
        return cls(tuple(found))

    def __bool__(self) -> bool:
        return bool(self.groups or self.lags)

    def __str__(self) -> str:
        if self.groups:
            return f", clustered in {' and '.join(str(codes.max() + 1) for codes in self.groups)} groups"
        return f", with {self.lags} lag{'s' * (self.lags > 1)}" if self.lags else ""

    def ways(self) -> Iterator[tuple[int, Array]]:
        """Each clustering, and the sign of its covariance in the whole."""
        for codes in self.groups:
            yield 1, codes
        if len(self.groups) == 2:
            yield -1, _renumbered(self.groups[0] * (self.groups[1].max() + 1) + self.groups[1])

    def products(self, scores: Array, times: Array, by_count: bool = False) -> Array:
        """The variance of the sum of the rows' scores; ``by_count``, times G / (G − 1) for G groups."""
        if self.lags:
            # Bartlett's weights are the overlaps of moving sums, so the cost does not grow with the lags.
            span = self.lags + 1
            sums = np.zeros((times[-1] + 1 + 2 * span, scores.shape[1]))
            sums[times + span] = scores
            np.cumsum(sums, axis=0, out=sums)
            moving = sums[span:] - sums[:-span]
            return moving.T @ moving / span
        totals = [(sign, _totals(codes, scores)) for sign, codes in self.ways()]
        return np.sum([sign * len(u) / (len(u) - by_count) * (u.T @ u) for sign, u in totals], axis=0)


def _renumbered(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1]


def _totals(codes: Array, values: Array) -> Array:
    n = len(codes)
    return scipy.sparse.csc_array((np.ones(n), codes, np.arange(n + 1))) @ values


class Clustering:
    """All the rows in the working model's coordinates, to be summed and corrected by cluster."""

    def __init__(self, working: WorkingModel, block: Block) -> None:
        self.root = working.root
        terms: list[Term] = working.terms(block)
        self.count, own = working.weighting.split(block)
        self.parts = working.parts(terms, slice(None), self.count * own, own)
        self.scores = np.zeros((len(block), len(self.root)))
        for term in terms:
            weighted = self.count * own * term.slope
            self.scores[:, term.view.place] += weighted[:, None] * term.view.dense(len(block))
        self.weighted = working.weighting.sampling

    def corrected(self, codes: Array, power: float) -> tuple[Array, list[tuple[Array, Units]]]:
        """Each cluster's score times (I − L)^−power, for its share L of the information; and the clusters.

        With the whitened rows Z, L is ZᵀZ, and this equals Zᵀ (I − Z Zᵀ)^−power e: the shorter side will do.
        """
        totals, batches = _totals(codes, self.scores), []
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, classes = np.cumsum(sizes) - sizes, np.ceil(np.log2(sizes))
        inverses = [linalg.inv(self.root[part.place, part.place]) for part in self.parts]
        # Clusters of like size go together, padded with zeros.
        for members in (np.flatnonzero(classes == value) for value in np.unique(classes)):
            steps = np.arange(sizes[members].max())
            present = steps < sizes[members, None]
            rows = order[(starts[members, None] + steps) * present]
            parts = [_orthogonal(part, rows, present, self.weighted) for part in self.parts]
            for part, inverse in zip(parts, inverses, strict=True):
                white = totals[members, part.place] @ self.root[part.place, part.place]
                gain = (correction(part.leverage, power) - 1) / part.leverage
                moves = np.einsum("grk,gk->gr", part.columns, white) * gain
                totals[members, part.place] += np.einsum("gr,grk->gk", moves, part.columns) @ inverse
            batches.append((members, Units(np.ones(len(members)), parts)))
        return totals, batches


def _orthogonal(part: Part, rows: Array, present: Array, weighted: bool) -> Part:
    """Each cluster as orthogonal rows with the same information, no more of them than there are columns."""
    z = part.columns[rows]
    z[~present] = 0
    z = z.reshape(len(rows), math.prod(z.shape[1:3]), -1)
    if z.shape[1] <= z.shape[2]:
        values, vectors = linalg.eigh(z @ z.swapaxes(1, 2))
        columns = vectors.swapaxes(1, 2) @ z
    else:
        values, vectors = linalg.eigh(z.swapaxes(1, 2) @ z)
        columns = vectors.swapaxes(1, 2) * np.sqrt(values.clip(0))[..., None]
    leverage, variance = values.clip(1e-12), np.ones(values.shape)
    if weighted:
        shares = (z @ columns.swapaxes(1, 2) / leverage[:, None]) ** 2
        variance = np.einsum("gm,gmr->gr", part.variance[rows].reshape(len(rows), -1), shares)
    return Part(part.place, columns, leverage, variance)
