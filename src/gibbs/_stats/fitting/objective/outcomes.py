"""What y is to the solver: perhaps a range, and perhaps seen through combinators."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Censored, columns_of
from gibbs._model.family import Family
from gibbs._model.loss import family_of

from .rows import Block

# The arrays that a censored y adds to a block: the first, or else the other two. No shape has such a name.
SIDE, LOW, HIGH = RANGES = "y's side", "y's low", "y's high"


def split(y: object) -> dict[str, object]:
    """The arrays that hold an outcome. Of a range, ``y`` is a point that stands for it."""
    if not isinstance(y, Censored):
        return {"y": y}
    sides, first, last = columns_of(y)
    if sides is not None:
        return {"y": first} | ({SIDE: last} if sides else {})
    low, high = np.where(first == -np.inf, last, first), np.where(last == np.inf, first, last)
    with np.errstate(invalid="ignore"):
        return {"y": np.where(low > high, 0.0, low + (high - low) / 2), LOW: first, HIGH: last}


def outcome_of(block: Block) -> Array | Censored:
    """The inverse of `split`."""
    if (side := block.get(SIDE)) is not None:
        return Censored(np.where(side < 0, -np.inf, block.y), np.where(side > 0, np.inf, block.y))
    return Censored(block[LOW], block[HIGH]) if LOW in block.others else block.y


class Ranges(NamedTuple):
    """Censored outcomes, in either form of `columns_of`."""

    first: Array
    last: Array
    is_sided: bool

    @classmethod
    def of(cls, block: Block, output: int | None = None, shift: Values | None = None) -> Ranges | None:
        if not (is_sided := SIDE in block.others) and LOW not in block.others:
            return None
        first, last = (block.y, block[SIDE]) if is_sided else (block[LOW], block[HIGH])
        if first.ndim == 2 and output is not None:
            first, last = first[:, output], last[:, output]
        if shift is not None:
            first, last = first - shift, last if is_sided else last - shift
        return cls(first, last, is_sided)

    @property
    def exact(self) -> Array:
        return self.last == (0 if self.is_sided else self.first)

    @property
    def sides(self) -> frozenset[int] | None:
        return frozenset({int(self.last.min()), int(self.last.max())} - {0}) if self.is_sided else None


def core_of(loss: Loss) -> Loss:
    """The loss inside all the combinators, to which f and the scale belong."""
    while family_of(loss).combination and hasattr(loss, "loss"):
        loss = loss.loss
    return loss


def in_core(loss: Loss, y: Array) -> Array:
    """The outcome of the core, where its log p is a term of the row's. NaN where a combinator adds a mass."""
    while (combination := family_of(loss).combination) and hasattr(loss, "loss"):
        y, loss = (
            np.where(y == 0, np.nan, y) if not combination.transform else combination.transform(y),
            loss.loss,
        )
    return y


def masses_at_zero(loss: Loss) -> list[str]:
    """The shapes by which combinators give 0 a mass."""
    return [name for name in loss.shape if name not in core_of(loss).shape]


def has_residuals(core: Family) -> bool:
    """Whether f is the centre of y, or of y on f's link."""
    return core.predicts_y or (core.has_scale and not core.has_logits)


def response(loss: Loss, y: Array) -> Array:
    """y in the units of f, if there are residuals. It is not finite where it says nothing of f."""
    core, y = family_of(core_of(loss)), in_core(loss, y)
    return np.asarray(core.f.link(y)) if has_residuals(core) else y
