"""The sets that an outcome may range over: an interval, integers, a list of values, classes or vectors."""

from __future__ import annotations

import math
import numbers
from typing import NoReturn, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, is_masked
from gibbs._base.storage import FORMAT, State, check_format, public

# Beyond this, neighbouring integers are the same float.
LARGEST_INTEGER = 2**53 - 1


class Support:
    """An immutable value, given by the constructor's arguments that `_fields` returns."""

    __slots__ = ()
    is_discrete = False
    """Whether Z is a sum."""

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest outcome, which may be infinite."""
        return -math.inf, math.inf

    def contains(self, y: Array) -> Array:
        """Which of the numbers are outcomes."""
        low, high = self.limits
        inside = (y >= low) & (y <= high)
        return inside & (y == np.floor(y)) if self.is_discrete else inside

    def _fields(self) -> State:
        return {}

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Support):
            return NotImplemented
        return self is other or (self.is_discrete, self._fields()) == (other.is_discrete, other._fields())

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def __getstate__(self) -> State:
        return {"version": FORMAT, **self._fields()}

    def __setstate__(self, state: State) -> None:
        fields = dict(state)
        check_format(fields.pop("version"), type(self).__name__)
        type(self).__init__(self, **fields)


class Reals(Support):
    """An interval, with its finite ends. Users write it as ``(low, high)``, and the whole line as None."""

    __slots__ = ("has_atom", "limits")
    limits: tuple[float, float]
    # 0 has a mass beside the density, and there exp(−ℓ) is that mass.
    has_atom: bool

    def __init__(self, low: float = -math.inf, high: float = math.inf, has_atom: bool = False) -> None:
        object.__setattr__(self, "has_atom", has_atom)
        object.__setattr__(self, "limits", (float(low) + 0.0, float(high) + 0.0))

    def _fields(self) -> State:
        return {"low": self.limits[0], "high": self.limits[1], "has_atom": self.has_atom}

    def __repr__(self) -> str:
        return repr(self.limits)


@public
class Integers(Support):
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

    is_discrete = True
    __slots__ = ("high", "low")
    low: int | None
    high: int | None

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        first, last = _integer_end("low", low, -math.inf), _integer_end("high", high, math.inf)
        if first is not None and last is not None and first > last:
            raise ValueError(f"low must not be above high; got low={first}, high={last}")
        object.__setattr__(self, "low", first)
        object.__setattr__(self, "high", last)

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.low, self.high
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    def _fields(self) -> State:
        return {"low": self.low, "high": self.high}

    def __repr__(self) -> str:
        ends = [f"{name}={end}" for name, end in self._fields().items() if end is not None]
        return f"Integers({', '.join(ends)})"


@public
class Finite(Support):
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

    is_discrete = True
    __slots__ = ("_hash", "values")
    values: tuple[float, ...]
    _hash: int

    def __init__(self, values: ArrayLike) -> None:
        array = np.asarray(list(values) if isinstance(values, set | frozenset) else values)
        if array.dtype.kind not in "biuf" or is_masked(values):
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

    @property
    def limits(self) -> tuple[float, float]:
        return self.values[0], self.values[-1]

    def contains(self, y: Array) -> Array:
        return np.isin(y, self.values)

    def _fields(self) -> State:
        return {"values": self.values}

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Finite({list(self.values)})"


class Binary(Finite):
    """0 and 1. A target between them is the share of 1s."""

    __slots__ = ()

    def __init__(self, values: ArrayLike = (0, 1)) -> None:
        super().__init__(values)


class Classes(Support):
    """The labels of the logits on f's last axis, which have no order. A target may be their probabilities."""

    __slots__ = ()
    is_discrete = True


class Vectors(Support):
    """Real vectors as long as f's last axis."""

    __slots__ = ()


LINE = Reals()
SupportLike: TypeAlias = tuple[float, float] | Integers | Finite | None


def _integer_end(name: str, end: SupportsFloat | None, infinity: float) -> int | None:
    if end is not None and not isinstance(end, numbers.Real):
        raise TypeError(f"{name} must be a whole number or None; got {end!r}")
    if end is None or end == infinity:
        return None
    if not abs(end) <= LARGEST_INTEGER or end != int(float(end)):  # type: ignore[operator]
        raise ValueError(f"{name} must be None or a whole number below 2**53 in size; got {end!r}")
    return int(float(end))


def read_support(support: object) -> Support:
    """From a ``support=`` argument."""
    if support is None:
        return LINE
    if isinstance(support, Integers | Finite):
        return support
    expected = "support must be None, (low, high), gibbs.Integers(low, high) or gibbs.Finite(values)"
    is_sequence = isinstance(support, tuple | list) or (isinstance(support, np.ndarray) and support.ndim == 1)
    ends = list(support) if is_sequence else [None]  # type: ignore[call-overload]
    if not all(isinstance(end, numbers.Real) for end in ends):
        raise TypeError(f"{expected}, with inf for an open end of an interval; got {support!r}")
    if len(ends) != 2:
        raise ValueError(f"{expected}; got {len(ends)} numbers")
    interval = Reals(*ends)
    if not interval.limits[0] < interval.limits[1]:
        raise ValueError(f"support must have low < high; got {interval}")
    return interval


def as_argument(support: Support) -> SupportLike:
    """As users write it, in its one normal form."""
    if isinstance(support, Binary):
        return Finite(support.values)
    if isinstance(support, Integers | Finite):
        return support
    return None if support.limits == LINE.limits else support.limits


def point_inside(support: Support) -> float:
    """An outcome that the loss can surely be evaluated at."""
    low, high = support.limits
    if support.is_discrete:
        return next((end for end in support.limits if math.isfinite(end)), 0.0)
    if math.isinf(low):
        return 0.0 if math.isinf(high) else high - max(1.0, abs(high))
    return low + max(1.0, abs(low)) if math.isinf(high) else low / 2 + high / 2


def has_float32_outcomes(support: Support) -> bool:
    """False if rounding would turn one of a discrete support's values into an impossible outcome."""
    values = np.array(support.values if isinstance(support, Finite) else support.limits)
    with np.errstate(over="ignore"):
        return not support.is_discrete or np.array_equal(values.astype(np.float32), values)


def onto_support(y: Array, support: Support) -> Array:
    """A narrow float that was clipped to an interval may hold an end rounded outward. It means that end."""
    if y.dtype.kind != "f" or y.itemsize >= 8 or not y.size or support.is_discrete:
        return y
    rounded = y
    for end, extreme, sign in zip(np.array(support.limits), (np.fmin, np.fmax), (-1, 1), strict=True):
        with np.errstate(over="ignore"):
            held = end.astype(rounded.dtype)
        if sign * end < sign * held < np.inf and sign * extreme.reduce(rounded, None) >= sign * held:
            y = np.where(rounded == held, end, y)
    return y


def keep_inside(outcomes: Array, support: Support) -> None:
    """Rounding to float32 must not carry an outcome out of its interval."""
    if support.is_discrete or support == LINE:
        return
    low, high = support.limits
    with np.errstate(over="ignore"):
        first, last = np.float32(low), np.float32(high)
    first = np.nextafter(first, np.float32(np.inf)) if float(first) < low else first
    last = np.nextafter(last, np.float32(-np.inf)) if float(last) > high else last
    np.clip(outcomes, first, last, out=outcomes)
