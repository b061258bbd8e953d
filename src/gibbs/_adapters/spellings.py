"""The NumPy or SciPy function that an operation of another framework stands for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from scipy import special

from gibbs._expr.operations import OPERATIONS
from gibbs._expr.symbol import Symbol, recording_of
from gibbs._expr.vocabulary import UFUNCS

# That one sample may stack.
MOST_TERMS = 32
_RENAMED = {
    "neg": "negative", "sub": "subtract", "mul": "multiply", "div": "divide", "lgamma": "gammaln",
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert",
    "max": "maximum", "min": "minimum", "rem": "fmod", "is_finite": "isfinite", "sgn": "sign",
    "sigmoid": "expit", "logistic": "expit",
}  # fmt: skip


def elementwise(name: str, arity: int) -> Callable[..., object] | None:
    """None unless a trace can record it."""
    if name == "rsqrt":
        return lambda x: 1 / np.sqrt(x)
    name = _RENAMED.get(name, name)
    ufunc = getattr(np, name, None) or getattr(special, name, None)
    if not isinstance(ufunc, np.ufunc) or ufunc.nin != arity:
        return None
    return ufunc if ufunc.__name__ in UFUNCS or ufunc.__name__ in OPERATIONS else None


def _place_of(is_better: np.ufunc, parts: Sequence[Symbol]) -> object:
    best, place = parts[0], recording_of(parts).lift(0)
    for i, part in enumerate(parts[1:], 1):
        wins = is_better(part, best)
        best, place = Symbol.apply("where", wins, part, best), Symbol.apply("where", wins, i, place)
    return place


# Over the few terms that one sample has stacked.
REDUCTIONS: dict[str, Callable[[Sequence[Symbol]], object]] = {
    "sum": lambda parts: reduce(operator.add, (x.astype(float) for x in parts)),
    "prod": partial(reduce, np.multiply),
    "max": partial(reduce, np.maximum),
    "min": partial(reduce, np.minimum),
    "logsumexp": partial(reduce, np.logaddexp),
    "mean": lambda parts: reduce(operator.add, parts) / len(parts),
    "argmax": partial(_place_of, np.greater),
    "argmin": partial(_place_of, np.less),
}


def is_stack(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether ``axes`` are just the one axis of several terms, and the axis of the one sample is another."""
    return len(shape) > 1 and len(axes) == 1 and shape[axes[0]] == math.prod(shape) > 1
