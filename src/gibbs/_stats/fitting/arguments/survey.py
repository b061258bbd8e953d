"""One pass over the outcomes and weights, which checks them and counts them."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter

import numpy as np

from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._model.parameter import IDENTITY
from gibbs._stats.fitting.objective.outcomes import HIGH, LOW, Ranges, core_of, in_core
from gibbs._stats.fitting.objective.rows import Block, Nothing, Rows


@dataclasses.dataclass
class Survey:
    total: float
    count: int
    classes: Counter[int]  # the weight of each class that occurs
    whole: bool  # every weight is a whole number

    def __add__(self, other: Survey) -> Survey:
        classes, whole = self.classes + other.classes, self.whole and other.whole
        return Survey(self.total + other.total, self.count + other.count, classes, whole)


def count_rows(loss: Loss, rows: Rows) -> Survey:
    """Raises an error that names the first bad row."""
    counted = rows.sum(functools.partial(_survey, loss))
    if isinstance(counted, Nothing):
        raise ValueError("too few rows: there is none with a weight above 0")
    return counted


def _survey(loss: Loss, block: Block) -> Survey:
    y, family, weights = block.y, family_of(loss), block.weights
    for name, array in block.arrays().items():
        if name == "f" and block.X is not None:
            block.require_finite(array, "offset")
        elif name == "f" and family.has_classes:
            block.refuse(array, ~(array < np.inf), "f must hold logits that are finite or -inf")
        # A matrix is checked as it is whitened, and a shape by its loss.
        elif not name.endswith("X") and name not in (LOW, HIGH, *family.shapes):
            block.require_finite(array, name)
    if weights is not None:
        block.refuse(weights, weights < 0, "weights must not be negative")
    if block.scale is not None:
        block.refuse(block.scale, block.scale <= 0, "scale must be positive")
    if family.is_scalar and family.has_logits:
        block.refuse(y, (y < 0) | (y > 1), "y must be in [0, 1]")
    elif family.is_scalar and not family.is_on_line:
        exact = True if (ranges := Ranges.of(block)) is None else ranges.exact
        block.refuse(y, ~family.support.contains(y) & exact, f"y is outside the support {family.support}")
        core = family_of(core_of(loss))
        if not (core.support.is_discrete or core.has_atom) and (
            core is not family or core.f.link != IDENTITY
        ):
            block.refuse(
                y,
                np.isinf(core.f.link(in_core(loss, y))) & exact,
                f"y must be inside the support {family.support}: an end needs Hurdle, or to be Censored",
            )
    whole = weights is None or np.allclose(weights, np.rint(weights), rtol=1e-12, atol=0)
    if family.bins and Ranges.of(block):
        classes = Counter(range(int(family.support.limits[1]) + 1))  # a range may hold any level
    else:
        classes = _count_classes(block) if family.has_classes or family.bins else Counter()
    return Survey(block.total_weight(), len(block), classes, whole)


def _count_classes(block: Block) -> Counter[int]:
    y = block.y
    weights = np.ones(len(y)) if block.weights is None else block.weights
    if y.ndim == 2:
        block.refuse(y, y < 0, "y must hold class probabilities")
        sums = y.sum(axis=1)
        block.refuse(sums, np.abs(sums - 1) > 2**-26, "class probabilities in y must sum to 1")
        return Counter({j: weight for j, weight in enumerate(weights @ y) if weight})
    block.refuse(y, (y < 0) | (y != np.floor(y)) | (y > 2**53), "y must hold class labels 0, 1, 2, ...")
    if block.f is not None and block.f.ndim == 2:
        block.refuse(y, y >= block.f.shape[1], f"y must hold labels below {block.f.shape[1]}")
    labels, positions = np.unique(y, return_inverse=True)
    return Counter(dict(zip(map(int, labels), np.bincount(positions, weights), strict=True)))
