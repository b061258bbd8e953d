"""Answers for a scalar outcome: the quickest method first, and slower ones for the samples that it leaves."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs import _core
from gibbs._algorithms import integration
from gibbs._base import arrays as _arguments
from gibbs._base.batches import distinct
from gibbs._base.errors import IntegrationError
from gibbs._core import Argument, Kernel, Signature
from gibbs._model.outcomes import has_float32_outcomes, keep_inside
from gibbs._model.support import is_discrete, support_limits
from gibbs._native.table import ICDF, ISF, LOG_MASS, Undecided

from .counts import Bernoulli, PoissonCounts
from .formulas import FORMULAS
from .integrals import Integrals
from .law import QUANTILES, Columns, Floats, Law, take, trivial_answers
from .sums import Sums
from .tables import SharedTables, own_kernel, repays_table, single_values, standard_kernel

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

# From this many samples on, a table repays its making within a few calls, even against a closed form.
TABLE_BEATS_FORMULA = 1 << 12
CHUNK = 1 << 14
UNDECIDED = Undecided()


def evaluate(loss: "ScalarLoss", parameters: tuple[Any, ...], operation: int, *points: Any) -> Any:
    """``operation`` at the points, for the distributions with ``parameters`` = (f, scale, *shapes)."""
    signature = _signature(loss._signature, operation)
    given = (points[0], *parameters, *points[1:])
    args = tuple(argument.read(values) for argument, values in zip(signature.arguments, given, strict=True))
    parameters, points = args[1 : 1 + len(parameters)], (args[0], *args[1 + len(parameters) :])
    count = math.prod(_arguments.broadcast_shape(signature.arguments, args))
    kernel = _table_kernel(loss, parameters, operation, count) or UNDECIDED
    result = np.asarray(_core.evaluate(kernel, operation, args, signature=signature))
    if operation in QUANTILES and result.dtype.char == "f" and not has_float32_outcomes(loss):
        result = result.astype(np.float64)
    if operation == LOG_MASS:
        _check_order(*points)
    if result.size and np.isnan(result.min()):
        with np.errstate(all="ignore"):
            _settle(result, loss, operation, points, parameters)
    if operation in QUANTILES and result.dtype.char == "f":
        keep_inside(result, loss)
    return result[()]


def formula_for(loss: "ScalarLoss") -> Law | None:
    if loss._outcome != "real":
        return Bernoulli(loss) if loss._outcome == "binary" else PoissonCounts(loss)
    formula = FORMULAS.get(type(loss)) if loss.support is None else None
    return formula(loss) if formula else None


@lru_cache(maxsize=64)
def _signature(of_loss: Signature, operation: int) -> Signature:
    # Event axes, if a draw has any, are by now axes like the others.
    parameters = [Argument(a.name, a.low, a.high, a.must_be) for a in of_loss.arguments[1:]]
    if operation == LOG_MASS:
        return Signature(Argument("low"), *parameters, Argument("high"))
    return Signature(
        Argument("q", 0, 1, "in [0, 1]") if operation in QUANTILES else Argument("y"), *parameters
    )


def _check_order(low: Any, high: Any) -> None:
    reversed_ = np.greater(low, high)
    if reversed_.any():
        index = tuple(int(i) for i in np.unravel_index(reversed_.argmax(), reversed_.shape))
        low, high = (np.broadcast_to(limit, reversed_.shape)[index] for limit in (low, high))
        raise ValueError(f"low must not exceed high; got {low} and {high}{_arguments.at_index(index)}")


def _table_kernel(
    loss: "ScalarLoss", parameters: tuple[Any, ...], operation: int, count: int
) -> Kernel | None:
    """A kernel for all the samples, if one table serves them all and is worth making."""
    if is_discrete(loss.support) or count < (TABLE_BEATS_FORMULA if formula_for(loss) else 1):
        return None
    values = single_values(parameters[2:] if loss._is_residual else parameters)
    if values is None:
        return None
    if loss._is_residual:
        return standard_kernel(loss, parameters[0], parameters[1], values)
    return own_kernel(loss, values) if count >= repays_table(operation) else None


def _laws(loss: "ScalarLoss") -> Iterator[Law]:
    if formula := formula_for(loss):
        yield formula
    if loss._outcome != "real":
        return
    if is_discrete(loss.support):
        yield Sums(loss)
        return
    if loss._is_residual:
        yield SharedTables(loss, standard=True)
    if not loss._is_residual or loss.support is not None:
        yield SharedTables(loss, standard=False)
    yield Integrals(loss)


def _settle(result: np.ndarray, loss: "ScalarLoss", operation: int, points: Any, parameters: Any) -> None:
    """Replace each NaN in the result that has an answer, a chunk at a time."""
    inputs = [np.broadcast_to(values, result.shape) for values in (*points, *parameters)]
    # Samples that share their parameters are visited together, so that they can share a table.
    varies = [any(array.strides[axis] for array in inputs[len(points) :]) for axis in range(result.ndim)]
    axes = sorted(range(result.ndim), key=lambda axis: not varies[axis])
    arrays, answers = [array.transpose(axes) for array in inputs], result.transpose(axes)
    for start in range(0, result.size, CHUNK):
        window = slice(start, start + CHUNK)
        chunk = _flat(answers)[window]
        pending = np.isnan(chunk)
        if pending.any():
            columns = tuple(np.asarray(_flat(array)[window][pending], np.float64) for array in arrays)
            chunk[pending] = _answer(loss, operation, columns[: len(points)], columns[len(points) :])
            _flat(answers)[window] = chunk


def _flat(array: np.ndarray) -> Any:
    """Something to slice in flat order, which copies no more than the slice."""
    return array.reshape(-1) if array.ndim < 2 or array.flags.c_contiguous else array.flat


def _extreme_outcomes(loss: "ScalarLoss", upper: np.ndarray, parameters: Columns) -> Floats:
    """The quantiles at 0 and, where ``upper``, at 1, for a loss that may have a wall inside its support."""
    if not len(upper):
        return np.empty(0)
    origin: Floats | float = 0.0
    unit: Floats | float = 1.0
    if integration.standardises(loss):
        origin, unit, parameters = *parameters[:2], (np.zeros(1), np.ones(1), *parameters[2:])
    sets, index = distinct([upper, *parameters])
    return origin + unit * _core.evaluate(integration.extreme_kernel(loss), _core.ENERGY, tuple(sets))[index]


def _answer(loss: "ScalarLoss", operation: int, points: Columns, parameters: Columns) -> Floats:
    defined = ~np.logical_or.reduce([np.isnan(column) for column in (*points, *parameters)])
    if loss._outcome == "real":
        defined &= np.isfinite(parameters[0]) & np.isfinite(parameters[1])
    trivial = trivial_answers(operation, points, *support_limits(loss.support), is_discrete(loss.support))
    result = np.where(defined, trivial, np.nan)
    if operation in (ICDF, ISF) and loss._overflows is not None:
        ends = ~np.isnan(result)
        upper = (points[0][ends] == 1) == (operation == ICDF)
        result[ends] = _extreme_outcomes(loss, upper, take(parameters, ends))
    pending = np.flatnonzero(defined & np.isnan(result))
    laws = _laws(loss)
    while len(pending):
        law = next(laws, None)
        if law is None:
            where = f"{points[0][pending[0]]} for f = {parameters[0][pending[0]]}"
            raise IntegrationError(f"the distribution of {loss!r} cannot be evaluated at {where}")
        result[pending] = law.answer(operation, take(points, pending), take(parameters, pending))
        pending = pending[np.isnan(result[pending])]
    return result
