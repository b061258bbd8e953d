"""Answers for a scalar outcome: the quickest method first, and slower ones for the samples that it leaves."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from gibbs._algorithms import integration
from gibbs._base.arrays import Array, Values, at_index, broadcast_shape
from gibbs._base.batches import distinct
from gibbs._base.errors import IntegrationError
from gibbs._core import ENERGY, Argument, Kernel, Signature
from gibbs._core import evaluate as evaluate_kernel
from gibbs._model.family import Family
from gibbs._model.support import has_float32_outcomes, keep_inside
from gibbs._native.table import ICDF, ISF, LOG_MASS, Undecided

from .integrals import Integrals
from .method import QUANTILES, Columns, Method, take, trivial_answers
from .patches import patch_kernel
from .stated import stated_method
from .sums import Sums
from .tables import SharedTables, own_kernel, repays_table, single_values, standard_kernel

# From this many samples on, a table repays its making within a few calls, even against a closed form.
TABLE_BEATS_FORMULA = 1 << 12
CHUNK = 1 << 14
UNDECIDED = Undecided()


def evaluate(family: Family, parameters: tuple[Values, ...], operation: int, *points: object) -> Array:
    """``operation`` at the points, for the distributions with ``parameters`` = (f, scale, *shapes)."""
    signature = signature_for(family.signature, operation)
    given = (points[0], *parameters, *points[1:])
    args = tuple(argument.read(values) for argument, values in zip(signature.arguments, given, strict=True))
    parameters, where = args[1 : 1 + len(parameters)], (args[0], *args[1 + len(parameters) :])
    shape = broadcast_shape(signature.arguments, args)
    kernel = (
        _table_kernel(family, parameters, operation, math.prod(shape))
        or patch_kernel(family, operation, args, shape)
        or UNDECIDED
    )
    result = np.asarray(evaluate_kernel(kernel, operation, args, signature=signature))
    if operation in QUANTILES and result.dtype.char == "f" and not has_float32_outcomes(family.support):
        result = result.astype(np.float64)
    if operation == LOG_MASS:
        check_order(*where)
    if result.size and np.isnan(result.min()):
        with np.errstate(all="ignore"):
            _settle(result, family, operation, where, parameters)
    if operation in QUANTILES and result.dtype.char == "f":
        keep_inside(result, family.support)
    return result[()]


@lru_cache(maxsize=64)
def signature_for(of_loss: Signature, operation: int) -> Signature:
    # Event axes, if a draw has any, are by now axes like the others.
    parameters = [Argument(a.name, a.low, a.high, a.must_be) for a in of_loss.arguments[1:]]
    if operation == LOG_MASS:
        return Signature(Argument("low"), *parameters, Argument("high"))
    return Signature(
        Argument("q", 0, 1, "in [0, 1]") if operation in QUANTILES else Argument("y"), *parameters
    )


def check_order(low: Values, high: Values) -> None:
    reversed_ = np.greater(low, high)
    if reversed_.any():
        index = tuple(int(i) for i in np.unravel_index(reversed_.argmax(), reversed_.shape))
        low, high = (np.broadcast_to(limit, reversed_.shape)[index] for limit in (low, high))
        raise ValueError(f"low must not exceed high; got {low} and {high}{at_index(index)}")


def _table_kernel(
    family: Family, parameters: tuple[Values, ...], operation: int, count: int
) -> Kernel | None:
    """A kernel for all the samples, if one table serves them all and is worth making."""
    if (
        family.support.is_discrete
        or family.regular
        or count < (TABLE_BEATS_FORMULA if stated_method(family) else 1)
    ):
        return None
    values = single_values(parameters[2:] if family.is_residual else parameters)
    if values is None:
        return None
    if family.is_residual:
        return standard_kernel(family, parameters[0], parameters[1], values)
    return own_kernel(family, values) if count >= repays_table(operation) else None


def _methods(family: Family) -> Iterator[Method]:
    if formula := stated_method(family):
        yield formula
    if family.support.is_discrete:
        yield Sums(family)
    if family.support.is_discrete or family.regular:
        return
    if family.is_residual:
        yield SharedTables(family, standard=True)
    if not family.is_residual or not family.is_on_line:
        yield SharedTables(family, standard=False)
    yield Integrals(family)


def _settle(
    result: np.ndarray,
    family: Family,
    operation: int,
    points: tuple[Values, ...],
    parameters: tuple[Values, ...],
) -> None:
    """Replace each NaN in the result that has an answer, a chunk at a time."""
    inputs = [np.broadcast_to(values, result.shape) for values in (*points, *parameters)]
    # Samples that share their parameters are visited together, so that they can share a table.
    varies = [any(array.strides[axis] for array in inputs[len(points) :]) for axis in range(result.ndim)]
    axes = sorted(range(result.ndim), key=lambda axis: not varies[axis])
    arrays, answers = [array.transpose(axes) for array in inputs], result.transpose(axes)
    for pending in _unanswered(answers):
        columns = tuple(np.array(_flat(array)[pending], np.float64) for array in arrays)
        _flat(answers)[pending] = _answer(family, operation, columns[: len(points)], columns[len(points) :])


def _unanswered(answers: np.ndarray) -> Iterator[slice | Array]:
    """The flat places that hold NaN. Scattered ones are gathered, since each call has a cost of its own."""
    scattered = np.empty(0, np.intp)
    for start in range(0, answers.size, CHUNK):
        window = slice(start, start + CHUNK)
        pending = np.isnan(_flat(answers)[window])
        if pending.all():
            yield window
        else:
            scattered = np.append(scattered, start + np.flatnonzero(pending))
        if len(scattered) >= CHUNK // 2 or (len(scattered) and window.stop >= answers.size):
            yield scattered
            scattered = scattered[:0]


def _flat(array: np.ndarray) -> Array | np.flatiter:
    """Something to slice in flat order, which copies no more than the slice."""
    return array.reshape(-1) if array.ndim < 2 or array.flags.c_contiguous else array.flat


def _extreme_outcomes(family: Family, upper: np.ndarray, parameters: Columns) -> Array:
    """The quantiles at 0 and, where ``upper``, at 1, for a loss that may have a wall inside its support."""
    if not len(upper):
        return np.empty(0)
    origin: Array | float = 0.0
    unit: Array | float = 1.0
    if family.is_location_scale:
        origin, unit, parameters = *parameters[:2], (np.zeros(1), np.ones(1), *parameters[2:])
    sets, index = distinct([upper, *parameters])
    return origin + unit * evaluate_kernel(integration.extreme_kernel(family), ENERGY, tuple(sets))[index]


def _answer(family: Family, operation: int, points: Columns, parameters: Columns) -> Array:
    defined = ~np.logical_or.reduce([np.isnan(column) for column in (*points, *parameters)])
    if family.predicts_y:
        defined &= np.isfinite(parameters[0]) & np.isfinite(parameters[1])
    trivial = trivial_answers(operation, points, family.support)
    result = np.where(defined, trivial, np.nan)
    if operation in (ICDF, ISF) and family.formulas.highest:
        result = np.minimum(result, family.formulas.highest(*family.stated(parameters)))
    if operation in (ICDF, ISF) and family.energy.count_overflows is not None:
        ends = ~np.isnan(result)
        upper = (points[0][ends] == 1) == (operation == ICDF)
        result[ends] = _extreme_outcomes(family, upper, take(parameters, ends))
    pending = np.flatnonzero(defined & np.isnan(result))
    methods = _methods(family)
    while len(pending):
        method = next(methods, None)
        if method is None:
            where = f"{points[0][pending[0]]} for f = {parameters[0][pending[0]]}"
            raise IntegrationError(f"the distribution of {family.name} cannot be evaluated at {where}")
        which = pending if len(pending) < len(result) else slice(None)
        result[which] = found = method.answer(operation, take(points, which), take(parameters, which))
        pending = pending[np.isnan(found)]
    return result
