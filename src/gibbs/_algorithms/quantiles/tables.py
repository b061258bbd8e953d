"""Chooses the table that serves a set of samples."""

import math
from collections.abc import Sequence

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.batches import without_repeats
from gibbs._core import evaluate
from gibbs._model.family import Family
from gibbs._native.table import DensityTable, TableKernel

from .method import QUANTILES, Columns, Method, groups, take
from .tabulate import density_table

# A table costs about as much as this many quantiles, or probabilities, by quadrature.
QUANTILES_PER_TABLE, PROBABILITIES_PER_TABLE = 64, 256


def repays_table(operation: int) -> int:
    return QUANTILES_PER_TABLE if operation in QUANTILES else PROBABILITIES_PER_TABLE


def single_values(arrays: Sequence[Values]) -> tuple[float, ...] | None:
    """The values, if each array holds just one."""
    if any(np.size(array) != 1 for array in arrays):
        return None
    values = tuple(float(np.asarray(array).item()) for array in arrays)
    return None if any(map(math.isnan, values)) else values


def standard_table(
    family: Family, f: Values, scale: Values, shapes: tuple[float, ...]
) -> DensityTable | None:
    """The table of u = (y - f) / scale, as far as these samples reach."""
    left = right = math.inf
    if not family.is_on_line:
        low, high = family.support.limits
        least_scale = _extreme(np.fmin, scale)
        if not least_scale > 0:
            return None
        left = _rounded_up((_extreme(np.fmax, f) - low) / least_scale)
        right = _rounded_up((high - _extreme(np.fmin, f)) / least_scale)
    return density_table(family, (0.0, 1.0, *shapes), -left, right)


def _extreme(which: np.ufunc, values: Values) -> float:
    if isinstance(values, float):
        return values
    # A broadcast view may be far too long to scan, and its repeats add nothing.
    return float(which.reduce(without_repeats(values), axis=None)) if values.size else math.nan


def _rounded_up(reach: float) -> float:
    """To a power of 64, so that similar calls share a table. 0 stays: a loss may be undefined beyond it."""
    if reach <= 0:
        return 0.0
    return 64.0 ** max(math.frexp(reach)[1] // 6 + 1, 1) if reach < 1e100 else math.inf


def standard_kernel(
    family: Family, f: Values, scale: Values, shapes: tuple[float, ...]
) -> TableKernel | None:
    table = standard_table(family, f, scale, shapes)
    return None if table is None else TableKernel(table, *family.support.limits, True)


def own_kernel(family: Family, parameters: tuple[float, ...]) -> TableKernel | None:
    """From the table of y itself, which serves one value of every parameter."""
    table = density_table(family, parameters, *family.support.limits)
    return None if table is None else TableKernel(table, *family.support.limits, False)


class SharedTables(Method):
    """A table for each large group of samples with equal shapes or, if not ``standard``, equal parameters."""

    def __init__(self, family: Family, standard: bool) -> None:
        super().__init__(family)
        self.standard = standard

    def answer(self, operation: int, points: Columns, parameters: Columns) -> Array:
        result = np.full(len(points[0]), np.nan)
        keys = parameters[2:] if self.standard else parameters
        for indices, values in groups(keys or (np.zeros(len(result)),), repays_table(operation)):
            own = take(parameters, indices)
            if self.standard:
                kernel = standard_kernel(self.family, own[0], own[1], values[: len(keys)])
            else:
                kernel = own_kernel(self.family, values)
            if kernel is not None:
                first, *rest = take(points, indices)
                result[indices] = evaluate(kernel, operation, (first, own[0], own[1], *rest))
        return result
