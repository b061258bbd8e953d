"""Split rows into folds, and score a training function on them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array
from gibbs._base.frames import Data, as_frame, take
from gibbs._base.labels import Labels
from gibbs._distribution.distribution import Distribution, unsmoothed
from gibbs._model.loss import family_of
from gibbs._stats.inputs import Floats, Indices, as_floats, as_outcomes, encode_groups, require_count
from gibbs._stats.kinds import is_mass

Pairs: TypeAlias = Iterable[tuple[ArrayLike, ArrayLike]]
Train: TypeAlias = Callable[..., Callable[..., Distribution]]


class Splitter(Protocol):
    @property
    def split(self) -> Callable[..., Pairs]: ...


Splits: TypeAlias = int | Splitter | Pairs


def count_rows(X: Data, y: Data) -> int:
    """Return the number of rows, which must be the same in both."""
    counts = []
    for name, data in (("X", X), ("y", y)):
        shape = (
            [len(data)]
            if isinstance(data, list | tuple)
            else getattr(as_frame(data), "shape", getattr(data, "shape", ()))
        )
        if not shape:
            raise TypeError(
                f"{name} must be an array, a data frame or a list of rows, not {type(data).__name__}"
            )
        counts.append(int(shape[0]))
    if counts[0] != counts[1]:
        raise ValueError(f"X has {counts[0]} rows but y has {counts[1]}")
    return counts[0]


def assign_folds(n: int, k: int, groups: Indices | None, rng: np.random.Generator) -> Indices:
    """Return a random fold for each row. Folds are as equal as whole groups allow."""
    available, unit = (n, "rows") if groups is None else (int(groups.max(initial=-1)) + 1, "groups")
    if k > available:
        raise ValueError(f"cv={k} folds need at least {k} {unit}, but there are {available}")
    if groups is None:
        return rng.permutation(n) % k
    sizes = np.bincount(groups)
    shuffled = rng.permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), np.intp)
    filled = np.zeros(k, np.intp)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = emptiest = filled.argmin()
        filled[emptiest] += sizes[group]
    return fold_of_group[groups]


def make_splits(
    cv: Splits, X: Data, y: Data, groups: ArrayLike | None, rng: np.random.Generator
) -> list[tuple[Indices, Indices]]:
    """Return the training and test rows of each split."""
    n = count_rows(X, y)
    Labels().check(X=X, y=y, groups=groups)
    codes = None if groups is None else encode_groups(groups, n)
    if isinstance(cv, numbers.Integral):
        k = require_count(cv, "cv", 2)
        fold = assign_folds(n, k, codes, rng)
        return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(k)]
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            f"cv must be a number of folds, a splitter or (train, test) pairs of rows, not {cv!r}"
        )
    if hasattr(cv, "split"):
        cv = cv.split(X, y) if groups is None else cv.split(X, y, groups)
    splits = [(_checked_rows(train, n), _checked_rows(test, n)) for train, test in cast("Pairs", cv)]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list, or the splitter")
    for index, (train, test) in enumerate(splits):
        leaked = test[np.isin(test, train)]
        if leaked.size:
            raise ValueError(
                f"split {index} of cv has row {leaked[0]} in both its training and its test rows"
            )
    return splits


def _checked_rows(rows: ArrayLike, n: int) -> Indices:
    array = np.asarray(rows)
    if array.dtype == bool and array.shape == (n,):
        array = np.flatnonzero(array)
    is_vector = array.ndim == 1 and array.size and array.dtype.kind in "iu"
    if not is_vector or array.min() < 0 or array.max() >= n:
        raise ValueError(f"each side of a split of cv must be a non-empty vector of row numbers in [0, {n})")
    return array.astype(np.intp, copy=False)


class Scored(NamedTuple):
    """Each row's log-probability, and how many of its outcomes have a density, if that is known."""

    log_prob: Floats
    densities: Array | None


def train_and_score(train: Train, X: Data, y: Data, rows: Indices, *scored: Indices) -> list[Scored]:
    """Train on ``rows``, and return the log-probability of each row in each set of ``scored``."""
    if not callable(train):
        raise TypeError(f"train must be a function of (X, y), not {type(train).__name__}")
    predict = train(take(X, rows), take(y, rows))
    if not callable(predict):
        raise TypeError(
            "train(X, y) must return a function from new X to a Distribution, such as gibbs.fit(...).given, "
            f"but it returned a {type(predict).__name__}"
        )
    return [_score_fold(predict(take(X, part)), take(y, part), len(part)) for part in scored]


def _score_fold(p: Distribution, y: Data, n: int) -> Scored:
    if not hasattr(p, "log_prob"):
        raise TypeError(
            "the function that train returns must give a Distribution, such as loss.given(f, scale=s), "
            f"but it gave a {type(p).__name__}"
        )
    return score_rows(p, y, n)


def score_rows(p: Distribution, y: Data, n: int) -> Scored:
    values = as_floats((unsmoothed(p) if isinstance(p, Distribution) else p).log_prob(y), "log_prob(y)")
    if values.shape[:1] != (n,):
        raise ValueError(f"log_prob(y) on {n} rows has shape {values.shape}: it needs a value for each row")
    densities = None
    if isinstance(p, Distribution):
        densities = (~is_mass(family_of(p.loss).support, as_outcomes(y))).reshape(n, -1).sum(axis=1)
    return Scored(values.reshape(n, -1).sum(axis=1), densities)
