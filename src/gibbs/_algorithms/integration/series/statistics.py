"""Moments and the like from series, as log Z is."""

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.batches import same_ndim, without_repeats
from gibbs._core import LOG_PARTITION, evaluate
from gibbs._model.family import Family
from gibbs._native.quadrature_normalised import Patched

from .cells import Statistic
from .selection import series_for


def interpolated(statistic: Statistic, family: Family, parameters: tuple[Array, ...]) -> Array | None:
    """At (f, scale, *shapes), with NaN for the rows that no series serves; None if that is all of them."""
    if family.is_residual:
        return None
    args = same_ndim(0.0, *parameters)
    kernels = series_for(family, tuple(map(without_repeats, args)), frozenset(), statistic=statistic).kernels
    return np.array(evaluate(Patched(kernels), LOG_PARTITION, args)) if kernels else None
