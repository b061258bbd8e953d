"""The NumPy and SciPy functions that a trace spells out in its own operations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gibbs._expr.symbol import Recording, Symbol

_call = Symbol.apply
# Every piece is evaluated for every sample, so a longer table is quicker in NumPy's own search.
_MAX_KNOTS = 64


def _truth(x: Symbol) -> Symbol:
    return x if x._is_boolean else x != 0


def _on_booleans(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    def checked(*operands: Symbol) -> Symbol:
        if not all(x._is_boolean for x in operands):
            operands[0]._recording.refuse("applies a bitwise operator to numbers")
        return function(*operands)

    return checked


def _huber(delta: Symbol, r: Symbol) -> Symbol:
    inside = _call("where", abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return _call("where", delta < 0, np.inf, inside)


def _pseudo_huber(delta: Symbol, r: Symbol) -> Symbol:
    # The usual difference of a root and 1 cancels for small r.
    return _call("where", delta < 0, np.inf, delta * r * (r / (_call("hypot", delta, r) + delta)))


def _relative_entropy(x: Symbol, y: Symbol) -> Symbol:
    edge = _call("where", (x == 0) & (y >= 0), 0.0, np.inf)
    return _call("where", (x > 0) & (y > 0), x * np.log(x / y), edge)


UFUNCS: dict[str, Callable[..., object]] = {
    "positive": lambda x: x.copy(),
    "conjugate": lambda x: x.copy(),
    "fabs": np.absolute,
    "float_power": np.power,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctanh": lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "fmod": lambda a, b: np.sign(a) * (abs(a) % abs(b)),
    "floor_divide": lambda a, b: np.rint((a - a % b) / b),
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "fmin": lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.minimum(a, b))),
    "fmax": lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.maximum(a, b))),
    "copysign": lambda a, b: np.where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda x, middle: np.where(x == 0, middle, np.maximum(np.sign(x), 0)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_and": lambda a, b: _call("minimum", _truth(a), _truth(b)),
    "logical_or": lambda a, b: _call("maximum", _truth(a), _truth(b)),
    "logical_xor": lambda a, b: _truth(a) != _truth(b),
    "logical_not": lambda x: x == 0,
    "bitwise_and": _on_booleans(np.logical_and),
    "bitwise_or": _on_booleans(np.logical_or),
    "bitwise_xor": _on_booleans(np.logical_xor),
    "invert": _on_booleans(np.logical_not),
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": lambda p: np.log(p / (1 - p)),
    "ndtr": lambda x: 0.5 * _call("erfc", x * -math.sqrt(0.5)),
    "entr": lambda x: np.where(x < 0, -np.inf, -_call("xlogy", x, x)),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y) - x + y,
}


def _where(recording: Recording, condition: object, *branches: object) -> Symbol:
    if len(branches) != 2:
        recording.refuse("calls np.where for indices")
    return recording.apply("where", _truth(recording.lift(condition)), *branches)


def _clip(
    recording: Recording, a: object, a_min: object = None, a_max: object = None, **ends: object
) -> Symbol:
    low, high = ends.pop("min", a_min), ends.pop("max", a_max)
    if ends:
        recording.refuse("passes options to np.clip")
    result = recording.lift(a).copy() if low is None else recording.apply("maximum", a, low)
    return result if high is None else recording.apply("minimum", result, high)


def _select(
    recording: Recording, condlist: Sequence[object], choicelist: Sequence[object], default: object = 0
) -> Symbol:
    result = recording.lift(default)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = _where(recording, condition, choice, result)
    return result


def _piecewise(
    recording: Recording,
    x: Symbol,
    condlist: object,
    funclist: Sequence[object],
    *args: object,
    **options: object,
) -> Symbol:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    pieces = [piece(x.copy(), *args, **options) if callable(piece) else piece for piece in funclist]
    default = pieces.pop() if len(pieces) == len(conditions) + 1 else 0.0
    # Here the last true condition wins, unlike in np.select.
    return _select(recording, conditions[::-1], pieces[::-1], default)


def _full_like(recording: Recording, a: object, fill_value: object, dtype: DTypeLike | None = None) -> Symbol:
    like, filled = recording.lift(a), recording.lift(fill_value)
    if dtype is None:
        dtype = bool if like._is_boolean else float
    filled = filled.astype(dtype)
    filled._mask = like._mask
    return filled


def _filler(value: float) -> Callable[..., Symbol]:
    return lambda recording, a, dtype=None: _full_like(recording, a, value, dtype)


def _round(recording: Recording, a: object, decimals: int = 0) -> Symbol:
    x, factor = recording.lift(a), 10.0 ** abs(decimals)
    return _call("rint", x * factor) / factor if decimals >= 0 else _call("rint", x / factor) * factor


def _isin(recording: Recording, element: object, test_elements: ArrayLike, *, invert: bool = False) -> Symbol:
    values = np.unique(test_elements)
    if values.dtype.kind not in "biuf" or not 0 < len(values) <= _MAX_KNOTS:
        recording.refuse(f"calls np.isin with other than 1 to {_MAX_KNOTS} numbers")
    found = reduce(operator.or_, [recording.lift(element) == value for value in values])
    return ~found if invert else found


def _polyval(recording: Recording, p: Sequence[object], x: object) -> Symbol:
    return reduce(lambda total, term: total * x + term, map(recording.lift, p))


def _interp(
    recording: Recording,
    x: object,
    xp: ArrayLike,
    fp: Sequence[object],
    left: object = None,
    right: object = None,
    period: object = None,
) -> Symbol:
    knots = np.asarray(xp)
    if period is not None or knots.dtype.kind not in "iuf" or knots.ndim != 1 or len(knots) != len(fp):
        recording.refuse("calls np.interp with a period, or with knots that are not a list of numbers")
    knots = knots.astype(float)
    if not (0 < len(knots) <= _MAX_KNOTS and np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
        recording.refuse(f"calls np.interp with other than 1 to {_MAX_KNOTS} finite, increasing knots")
    point, heights = recording.lift(x), [recording.lift(height).astype(float) for height in fp]
    if any(height._node.is_constant and not math.isfinite(height._node.value) for height in heights):
        recording.refuse("calls np.interp with a value that is not finite")
    result = recording.lift(heights[0] if left is None else left)
    for i, width in enumerate(np.diff(knots)):
        line = (heights[i + 1] - heights[i]) / width * (point - knots[i]) + heights[i]
        result = _where(recording, point >= knots[i], line, result)
    result = _where(recording, point >= knots[-1], heights[-1], result)
    return result if right is None else _where(recording, point > knots[-1], right, result)


FUNCTIONS: dict[object, Callable[..., object]] = {
    np.where: _where,
    np.clip: _clip,
    np.select: _select,
    np.piecewise: _piecewise,
    np.round: _round,
    np.around: _round,
    np.isin: _isin,
    np.polyval: _polyval,
    np.interp: _interp,
    np.full_like: _full_like,
    np.zeros_like: _filler(0.0),
    np.ones_like: _filler(1.0),
    np.empty_like: _filler(math.nan),
    np.copy: lambda _, a: a.copy(),
    np.real: lambda _, val: val,
    np.atleast_1d: lambda _, *arrays: arrays[0] if len(arrays) == 1 else arrays,
}
