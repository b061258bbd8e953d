"""The sets that an outcome may range over: the whole line, an interval, integers, or a list of values."""

import math
import numbers
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

PICKLE_VERSION = 1
# Beyond this, neighbouring integers are the same float.
LARGEST_INTEGER = 2**53 - 1


class _DiscreteSupport:
    """An immutable value, given by the constructor's arguments that `_fields` returns."""

    __slots__ = ()

    def _fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _DiscreteSupport):
            return NotImplemented
        return self is other or self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": PICKLE_VERSION, **self._fields()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        version = fields.pop("version")
        if version > PICKLE_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was saved in format {version}, but this release of gibbs "
                f"reads formats up to {PICKLE_VERSION}; upgrade gibbs"
            )
        type(self).__init__(self, **fields)


class Integers(_DiscreteSupport):
    """The whole numbers from ``low`` to ``high``, both included, as the support of a loss.

    Z is then the sum of ``exp(-loss)`` over them, and ``log_prob`` is the log of a probability.

    Parameters
    ----------
    low, high
        The ends. None, or an infinity, leaves that side open.

    Examples
    --------
    >>> import gibbs
    >>> geometric = gibbs.AbsoluteError(support=gibbs.Integers(0)).given(0.0)
    >>> round(float(geometric.log_prob(2)), 6)  # log(1 - 1/e) - 2
    -2.458675
    """

    __module__ = "gibbs"
    __slots__ = ("high", "low")
    low: int | None
    high: int | None

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        first, last = _integer_end("low", low, -math.inf), _integer_end("high", high, math.inf)
        if first is not None and last is not None and first > last:
            raise ValueError(f"low must not be above high; got low={first}, high={last}")
        object.__setattr__(self, "low", first)
        object.__setattr__(self, "high", last)

    def _fields(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high}

    def __repr__(self) -> str:
        ends = [f"{name}={end}" for name, end in self._fields().items() if end is not None]
        return f"Integers({', '.join(ends)})"


class Finite(_DiscreteSupport):
    """A list of real values, as the support of a loss.

    Z is then the sum of ``exp(-loss)`` over them. An outcome must equal one of them exactly.

    Parameters
    ----------
    values
        Distinct finite numbers, in any order. They are kept as a sorted tuple of floats.

    Examples
    --------
    >>> import gibbs
    >>> ratings = gibbs.SquaredError(support=gibbs.Finite([1, 1.5, 2])).given(1.5)
    >>> round(float(ratings.log_partition()), 6)  # log(1 + 2 exp(-1/4))
    0.93907
    """

    __module__ = "gibbs"
    __slots__ = ("_hash", "values")
    values: tuple[float, ...]
    _hash: int

    def __init__(self, values: ArrayLike) -> None:
        array = np.asarray(list(values) if isinstance(values, set | frozenset) else values)
        if array.dtype.kind not in "biuf" or isinstance(values, np.ma.MaskedArray):
            raise TypeError(f"values must be real numbers; got {values!r}")
        if array.ndim != 1 or array.size == 0:
            raise ValueError(
                f"values must be a flat sequence of at least one number; got shape {array.shape}"
            )
        array = array.astype(float) + 0.0
        if not np.isfinite(array).all():
            index = np.flatnonzero(~np.isfinite(array))[0]
            raise ValueError(f"values must be finite; got {array[index]} at index {index}")
        array.sort()
        repeats = array[1:][array[1:] == array[:-1]]
        if repeats.size:
            raise ValueError(f"values must be distinct; got {repeats[0]} more than once")
        object.__setattr__(self, "values", tuple(array.tolist()))
        object.__setattr__(self, "_hash", hash(self.values))

    def _fields(self) -> dict[str, Any]:
        return {"values": self.values}

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Finite({list(self.values)})"


Support: TypeAlias = tuple[float, float] | Integers | Finite | None


def _integer_end(name: str, end: Any, infinity: float) -> int | None:
    if end is not None and not isinstance(end, numbers.Real):
        raise TypeError(f"{name} must be a whole number or None; got {end!r}")
    if end is None or end == infinity:
        return None
    number: Any = end
    if not abs(number) <= LARGEST_INTEGER or number != int(number):
        raise ValueError(f"{name} must be None or a whole number below 2**53 in size; got {end!r}")
    return int(number)


def checked_support(support: Any) -> Support:
    """A ``support=`` argument in its one normal form, in which the whole line is None."""
    if support is None or isinstance(support, Integers | Finite):
        return support
    expected = "support must be None, (low, high), gibbs.Integers(low, high) or gibbs.Finite(values)"
    is_sequence = isinstance(support, tuple | list) or (isinstance(support, np.ndarray) and support.ndim == 1)
    if not is_sequence or not all(isinstance(end, numbers.Real) for end in support):
        raise TypeError(f"{expected}, with inf for an open end of an interval; got {support!r}")
    if len(support) != 2:
        raise ValueError(f"{expected}; got {len(support)} numbers")
    low, high = (float(end) + 0.0 for end in support)
    if not low < high:
        raise ValueError(f"support must have low < high; got ({low}, {high})")
    return None if math.isinf(low) and math.isinf(high) else (low, high)


def support_limits(support: Support) -> tuple[float, float]:
    """The least and greatest outcome, which may be infinite."""
    if isinstance(support, Finite):
        return support.values[0], support.values[-1]
    if isinstance(support, Integers):
        low, high = support.low, support.high
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)
    return support or (-math.inf, math.inf)


def is_discrete(support: Support) -> bool:
    """Whether Z is a sum."""
    return isinstance(support, Integers | Finite)
