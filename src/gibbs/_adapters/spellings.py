"""The NumPy or SciPy function that an elementwise operation of another framework stands for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from gibbs._expr.operations import OPERATIONS
from gibbs._expr.vocabulary import UFUNCS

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
