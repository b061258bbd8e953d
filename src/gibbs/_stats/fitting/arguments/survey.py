"""One pass over the outcomes and weights, which checks them and counts them."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

import numpy as np

from gibbs._model.loss import family_of
from gibbs._model.support import Binary
from gibbs._stats.fitting.objective.design import describe_first, require_finite
from gibbs._stats.fitting.objective.rows import Array, Block, Nothing


@dataclasses.dataclass
class Survey:
    total: float
    count: int
    classes: collections.Counter[int]  # the weight of each class that occurs
    whole: bool  # every weight is a whole number

    def __add__(self, other: Any) -> Survey:
        if isinstance(other, Nothing):
            return self
        return Survey(
            self.total + other.total,
            self.count + other.count,
            self.classes + other.classes,
            self.whole and other.whole,
        )


def survey(loss: Any, block: Block) -> Survey:
    """Check a block of clean rows, and raise an error that names the first bad one."""
    if block.weights is not None:
        require_finite(block.weights, "weights", block)
        _require(block.weights, block.weights < 0, "weights must not be negative", block)
    if block.scale is not None:
        require_finite(block.scale, "scale", block)
        _require(block.scale, block.scale <= 0, "scale must be positive", block)
    y, family = block.y, family_of(loss)
    require_finite(y, "y", block)
    if block.f is not None and family.has_classes:
        _require(block.f, ~(block.f < np.inf), "f must hold logits that are finite or -inf", block)
    elif block.f is not None:
        require_finite(block.f, "f", block)
    classes: collections.Counter[int] = collections.Counter()
    if family.has_classes:
        classes = _count_classes(block)
    elif isinstance(family.support, Binary):
        _require(y, (y < 0) | (y > 1), "y must be in [0, 1]", block)
    elif not family.is_on_line and family.is_scalar:
        _require(y, ~family.support.contains(y), f"y is outside the support {family.support}", block)
    whole = block.weights is None or np.allclose(block.weights, np.rint(block.weights), rtol=1e-12, atol=0)
    return Survey(block.total_weight(), len(block), classes, whole)


def _require(array: Array, wrong: Array, rule: str, block: Block) -> None:
    if wrong.any():
        raise ValueError(f"{rule}, but {describe_first(array, wrong, block)}")


def _count_classes(block: Block) -> collections.Counter[int]:
    y = block.y
    weights = np.ones(len(y)) if block.weights is None else block.weights
    if y.ndim == 2:
        _require(y, y < 0, "y must hold class probabilities", block)
        sums = y.sum(axis=1)
        _require(sums, np.abs(sums - 1) > 2**-26, "class probabilities in y must sum to 1", block)
        return collections.Counter({j: weight for j, weight in enumerate(weights @ y) if weight})
    _require(y, (y < 0) | (y != np.floor(y)) | (y > 2**53), "y must hold class labels 0, 1, 2, ...", block)
    if block.f is not None:
        _require(y, y >= block.f.shape[1], f"y must hold labels below {block.f.shape[1]}", block)
    labels, positions = np.unique(y, return_inverse=True)
    return collections.Counter(dict(zip(map(int, labels), np.bincount(positions, weights), strict=True)))
