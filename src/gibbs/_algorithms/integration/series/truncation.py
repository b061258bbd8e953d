"""log Z of a residual loss on an interval, from the masses of two tails of its standard density.

A tail depends on f and the scale only through z = (f − end) / scale, so its series need one axis less.
"""

import math

import numpy as np

from gibbs._algorithms.integration.integrals import count_of
from gibbs._algorithms.integration.problem import FEW, FIRST_SHAPE
from gibbs._base.arrays import Values
from gibbs._core import Kernel
from gibbs._model.family import Family
from gibbs._model.support import Reals
from gibbs._native.quadrature_normalised import Patched, TailDifference

from .selection import Series, series_for

# An interval with less than one part in so many of its tail's mass gets an integral of its own.
MAGNIFICATION = 16
# So many integrals on an interval cost no more than to choose series for them.
FEW_IF_BOUNDED = 128


def truncated_series(family: Family, args: tuple[Values, ...], differentiated: frozenset[int]) -> Series:
    """At ``args`` = (y, f, scale, *shapes)."""
    low, high = family.support.limits
    is_bounded = math.isfinite(high - low)
    if count_of(args[1:]) <= (FEW_IF_BOUNDED if is_bounded else FEW):
        return Series()
    shapes = sorted(i for i in differentiated if i >= FIRST_SHAPE)
    f, scale = (np.asarray(x, float) for x in args[1:FIRST_SHAPE])
    middle, kernels, missed = low / 2 + high / 2, list[Kernel](), 0.0
    # The tail that points away from f cancels least.
    for tail, ends, chosen in (
        (Reals(0, math.inf), (low, high), ~(f > middle)),
        (Reals(-math.inf, 0), (high, low), f > middle),
    ):
        if not chosen.any():
            continue
        with np.errstate(all="ignore"):
            z = [np.where(chosen, (f - end) / scale, np.nan) for end in ends[: 1 + is_bounded]]
        stacked = np.stack(np.broadcast_arrays(*z, *args[FIRST_SHAPE:])[: len(z)])
        standard = (0.0, stacked, 1.0, *args[FIRST_SHAPE:])
        found = series_for(family.on(tail), standard, frozenset(shapes), MAGNIFICATION**is_bounded)
        missed += found.missed
        if found.kernels:
            kernels.append(TailDifference(Patched(found.kernels), *ends, shapes, 1 / MAGNIFICATION))
    # How many intervals are too narrow is not known yet.
    return Series(kernels, min(missed + is_bounded / 8, 1))
