"""What kind of thing y is, by its values and under a model."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from gibbs._base.arrays import Array
from gibbs._model.censored import Censored, Observed, ends
from gibbs._model.family import Family
from gibbs._model.parameter import LOG
from gibbs._model.support import Reals, Support

Kind: TypeAlias = Literal["real", "positive", "zero or positive", "shares", "counts", "levels", "binary"]
_FEW_VALUES = 15


def kind_of(y: Observed) -> Kind:
    (low, high), exact = ends(y), exact_values(y)
    if isinstance(y, Censored):
        # A range may start at 0 or below it, as long as it starts there only for want of a bound.
        if np.any((low < high) & ((high <= 0) | ((low < 0) & (low > -np.inf)))):
            return "real"
        low = np.where(high < np.inf, high, low)
    if exact.min(initial=0) < 0:
        return "real"
    zeros = np.count_nonzero(exact == 0)
    if exact.size and is_whole(exact):
        if exact is y and exact.max() <= 1:
            return "binary"
        if has_few_whole_values(exact) or (zeros and np.any((exact == 1) | (exact == 2))):
            return "counts"
    if zeros:
        # A single zero is no sign of a mass.
        return "zero or positive" if zeros > 1 else "real"
    return "shares" if are_shares(low) else "positive"


def are_shares(amounts: Array) -> bool:
    """Near 0 the logit is the log, so tiny amounts need no families of their own."""
    return bool(0.01 < amounts.max(initial=0) < 1)


def exact_values(y: Observed) -> Array:
    return y.low[y.low == y.high] if isinstance(y, Censored) else y


def is_whole(y: Array) -> bool:
    return not any(np.any(part % 1) for part in (y[:100], y))


def has_few_whole_values(y: Array) -> bool:
    """Whole numbers that spread wider, as prices do, are a measurement that a density describes well."""
    if not y.size or not is_whole(y):
        return False
    counts = np.sort(np.unique(y, return_counts=True)[1])
    return 2 * len(counts) <= y.size and counts[-_FEW_VALUES:].sum() >= 0.9 * y.size


def has_atom(support: Support) -> bool:
    return isinstance(support, Reals) and support.has_atom


def is_mass(support: Support, y: Observed) -> Array:
    """Which outcomes have a probability, and not a density."""
    low, high = ends(y)
    return (low < high) | support.is_discrete | (has_atom(support) & (high == 0))


def spread_parameter(family: Family) -> str | None:
    """The scale, or else the shape that plays its part."""
    shapes = (name for name, shape in family.shapes.items() if shape.learned and shape.link == LOG)
    return "scale" if family.has_scale else next(shapes, None)
