"""log Z of a residual loss on an interval, from the table of its standardised density."""

import math

import numpy as np

from gibbs._base.arrays import Values
from gibbs._core import Kernel
from gibbs._model.family import Family
from gibbs._native.table import IntervalPartition

from .tables import single_values, standard_table

# With fewer samples than these, a quadrature for each is quicker than making a table.
LEAST_ON_INTERVAL, LEAST_ON_HALF_LINE = 2048, 256


def interval_partition_kernel(family: Family, args: tuple[Values, ...], fallback: Kernel) -> Kernel | None:
    """A kernel for log Z at ``args`` = (y, f, scale, *shapes), or None if no table would serve them."""
    _, f, scale, *shapes = args
    values = single_values(shapes)
    if values is None:
        return None
    low, high = family.support.limits
    least = LEAST_ON_HALF_LINE if math.isinf(high - low) else LEAST_ON_INTERVAL
    if max(np.size(f), np.size(scale)) < least:
        return None
    table = standard_table(family, f, scale, values)
    return None if table is None else IntervalPartition(table, low, high, family.energy.kernel, fallback)
