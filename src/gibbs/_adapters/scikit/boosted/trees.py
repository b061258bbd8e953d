"""LightGBM's trees, for all folds at once: each is one of its classes, with no weight on its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._native.runtime import get_num_threads

from .folds import Folds

if TYPE_CHECKING:
    from lightgbm import Booster

# LightGBM finds sums by subtraction, so a much lighter leaf would be lost in the rounding.
_LEAST_WEIGHT = 1e-6
_CELLS_PER_THREAD = 50_000
_BINNING = {"verbose": -1, "min_data_in_bin": 1, "feature_pre_filter": False}


class Shape(NamedTuple):
    """What trees to grow. Random ones try a single threshold in each feature, which smooths their sum."""

    rate: float
    leaves: int
    least_rows: float
    is_random: bool = False
    longest_step: float = 0.0
    ridge: float = 0.0
    # The χ² that a split must reach.
    evidence: float = 0.0


class Trees(NamedTuple):
    """The first ``rounds`` of a booster, whose outputs are in multiples of ``unit``."""

    booster: Booster
    rounds: int
    unit: float

    def predict(self, X: Array) -> Array:
        threads = _threads(X.shape[0] * self.rounds)
        by_fold = self.booster.predict(X, num_iteration=self.rounds, raw_score=True, num_threads=threads)
        return self.unit * by_fold.mean(axis=1)

    def gains(self) -> Array:
        return self.booster.feature_importance("gain", self.rounds)

    def plain(self) -> tuple[str, int, float]:
        return self.booster.model_to_string(self.rounds), self.rounds, self.unit

    @classmethod
    def restored(cls, text: str, rounds: int, unit: float) -> Trees:
        from lightgbm import Booster

        return cls(Booster(model_str=text), rounds, unit)


def _threads(work: int) -> int:
    return min(get_num_threads(), 1 + work // _CELLS_PER_THREAD)


class Table:
    """Binned features, and their folds."""

    def __init__(self, X: Array, categorical: Sequence[int], folds: Folds, rng: np.random.Generator) -> None:
        from lightgbm import Dataset

        self.options = {**_BINNING, "num_threads": _threads(X.size), "seed": int(rng.integers(2**30))}
        self.data = Dataset(X, np.zeros(len(X)), categorical_feature=list(categorical), params=self.options)
        self.folds, self.weights, self.rng = folds, folds.training_weights(), rng


class Forest:
    """Trees that are being grown. ``values`` is their sum, for each fold and row."""

    def __init__(self, table: Table, shape: Shape, unit: float = 1.0) -> None:
        from lightgbm import Booster

        density = table.folds.density
        options = {
            **table.options,
            "objective": "none",
            "metric": "none",
            "num_class": table.folds.n_folds,
            "force_col_wise": True,
            "deterministic": True,
            "learning_rate": shape.rate,
            "num_leaves": shape.leaves,
            "min_data_in_leaf": int(shape.least_rows * density + 0.5),
            "min_sum_hessian_in_leaf": _LEAST_WEIGHT / 10,
            "extra_trees": shape.is_random,
            "extra_seed": int(table.rng.integers(2**30)),
            "max_delta_step": shape.longest_step / unit,
            "lambda_l2": shape.ridge * density,
            "min_data_per_group": max(int(shape.least_rows * density), 1),
            "cat_smooth": 5 * density,
            "cat_l2": density,
        }
        self._booster, self._weights, self._unit = Booster(options, table.data), table.weights, unit
        self._evidence = shape.evidence * density
        self.values: Values = 0.0

    def grow(self, slope: Array, information: Array) -> None:
        """Add a tree to each fold, whose leaves take the step Σ slope / Σ information."""
        information = np.maximum(information, 1e-300)
        weights = self._weights * np.maximum(information / information.mean(), _LEAST_WEIGHT)
        with np.errstate(over="ignore"):
            steps = np.clip(slope / information / -self._unit, -1e15, 1e15)
        if self._evidence:
            # With no signal, the mean gain of a split is the variance of the steps.
            variance = np.sum(weights * steps * steps) / np.sum(self._weights)
            self._booster.reset_parameter({"min_gain_to_split": float(self._evidence * variance)})
        self._booster.update(fobj=lambda *_: ((steps * weights).T, weights.T))
        self._booster.eval_train(self._read)

    def _read(self, scores: Array, _: object) -> tuple[str, float, bool]:
        """A metric is how LightGBM shows the scores that it keeps."""
        self.values = self._unit * scores.T
        return "", 0.0, False

    def so_far(self) -> Trees:
        return Trees(self._booster, self._booster.current_iteration(), self._unit)


def released(trees: Trees) -> Trees:
    """Without the training rows, and the trees that were grown in vain."""
    return Trees.restored(*trees.plain())
