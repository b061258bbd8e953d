"""Which fold holds each row out. That depends on neither the rows' order nor how repeats are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values

# With this many rows for each distinct X, equal rows are chance ties rather than copies.
_TIED_FROM = 10
_MOST_HELD_TWICE = 2000


class Folds(NamedTuple):
    """Distinct rows, by their indices in the data. One with repeats in several folds is listed for each."""

    rows: Array
    weights: Array
    first: Array
    # Some rows are held out by two folds, which shows what averaging gains. For the rest this is `first`.
    second: Array
    n_folds: int
    # How many rows there are for each observation.
    density: float

    def training_weights(self) -> Array:
        """Of shape (folds, rows)."""
        fold = np.arange(self.n_folds)[:, None]
        return self.weights * ((fold != self.first) & (fold != self.second))

    def held_out(self, values: Values, folds: Array | None = None) -> Array:
        """From values for each fold and row, those of the fold that did not see the row."""
        return np.asarray(values)[self.first if folds is None else folds, np.arange(len(self.rows))]


def deal(
    X: Array,
    columns: Sequence[Array],
    weights: Array,
    groups: Array | None,
    n_folds: int,
    rng: np.random.Generator,
) -> Folds:
    """``columns`` hold all else that tells two rows apart.

    Equal rows are held out together, or a copy would vouch for its original. But where their X also comes
    with other outcomes, they are ties among replicates, and are dealt one by one.
    """
    rows = np.flatnonzero(weights)
    matrix = np.ascontiguousarray(np.where(np.isnan(X[rows]), np.inf, X[rows] + 0.0))
    cells = np.unique(matrix.view(f"V{matrix[0].nbytes}")[:, 0], return_inverse=True)[1]
    is_crowded = len(rows) >= _TIED_FROM * (cells.max() + 1)
    columns = columns if groups is None else [*columns, groups]
    keys = np.array([*(column[rows] for column in columns), cells])
    order = np.lexsort(keys)
    keys, weights = keys[:, order], weights[rows[order]]
    starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    are_repeats = np.all(weights == np.rint(weights)) and weights.sum() < 2**53
    counts = np.add.reduceat(weights if are_repeats else np.ones(len(rows)), starts).astype(np.int64)
    rows, cells, weights = rows[order][starts], cells[order][starts], np.add.reduceat(weights, starts)
    n_folds = min(n_folds, int(counts.sum()))

    is_split = ((np.bincount(cells)[cells] > 1) | is_crowded) & (counts > 1) & (groups is None)
    units = np.arange(len(rows)) if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    first = rng.permutation(units.max() + 1) % n_folds
    second = first.copy()
    if n_folds > 2 and len(first) >= 4 * n_folds:
        twice = rng.permutation(len(first))[: min(len(first) // 4, _MOST_HELD_TWICE)]
        second[twice] = (first[twice] + rng.integers(1, n_folds, len(twice))) % n_folds

    shares = np.eye(n_folds, dtype=np.int64)[first[units]]
    shares[is_split] = rng.multinomial(counts[is_split], np.full(n_folds, 1 / n_folds))
    row, fold = np.nonzero(shares)
    weights = (weights / shares.sum(axis=1))[row] * shares[row, fold]
    # With few rows, a fold may have got none.
    pairs = np.array([fold, np.where(is_split[row], fold, second[units[row]])])
    used, (first, second) = np.unique(pairs, return_inverse=True)
    return Folds(rows[row], weights / weights.mean(), first, second, len(used), len(row) / shares.sum())
