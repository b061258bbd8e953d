"""An outcome that is known only to lie in a range."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, at_index, broadcast_shape
from gibbs._base.deferred import DeferredArrayError, is_deferred
from gibbs._base.labels import Composite
from gibbs._base.selection import Selection
from gibbs._base.storage import Pickled, State, public
from gibbs._core import Argument, as_array

_ENDS = Argument("low"), Argument("high")


@public
class Censored(Pickled, Composite):
    """Outcomes that lie in (``low``, ``high``]. It goes wherever a ``y`` does, with the same gradients.

    Its log-likelihood is the log of the probability of that range.

    Parameters
    ----------
    low, high
        The ends, which broadcast. Either may be infinite, and ``low == high`` is an exact value.

    Examples
    --------
    One exact time, one that is beyond 2, and one of at most 1:

    >>> y = gibbs.Censored([1.0, 2.0, -np.inf], [1.0, np.inf, 1.0])
    >>> np.exp(gibbs.AbsoluteError().given(0.0).log_prob(y)).round(4)
    array([0.1839, 0.0677, 0.8161])
    """

    _low: Array
    _high: Array
    # Tensors stay on their device, and in any graph, until their values are needed.
    _held: tuple[ArrayLike, ArrayLike] | None = None

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        if any(hasattr(type(end), "detach") or hasattr(type(end), "aval") for end in (low, high)):
            self._held = _kept(low), _kept(high)
        else:
            self._read(low, high)

    def __getattr__(self, name: str) -> Array:
        if name not in ("_low", "_high") or self._held is None:
            raise AttributeError(f"Censored has no attribute {name!r}")
        read = object.__new__(Censored)
        read._read(*self._held)
        self._low, self._high = read._low, read._high
        return vars(self)[name]

    def _read(self, low: ArrayLike, high: ArrayLike) -> None:
        try:
            given, is_lazy = (as_array("low", low), as_array("high", high)), False
        except DeferredArrayError as deferred:
            given, is_lazy = deferred.adapter.all_lazy(low=low, high=high), True
        shape = broadcast_shape(_ENDS, given)
        # Copies, since what is worked out from them is kept.
        self._low, self._high = (
            np.broadcast_to(end if is_lazy else np.array(end, np.float64), shape) for end in given
        )
        self._keep_labels(low=low, high=high)
        if not is_lazy:
            self._check_order()

    def _check_order(self) -> None:
        if (reversed_ := self._low > self._high).any():
            index = tuple(int(i) for i in np.unravel_index(int(reversed_.argmax()), self.shape))
            low, high = float(self._low[index]), float(self._high[index])
            advice = ". For times and events, write Censored(time, np.where(event, time, np.inf))"
            advice *= bool(np.isin(self._high, (0, 1, 2)).all())
            raise ValueError(f"low must not exceed high; got {low} and {high}{at_index(index)}{advice}")

    @property
    def low(self) -> Array:
        """The lower ends, which are not in the ranges."""
        return self._low

    @property
    def high(self) -> Array:
        """The upper ends."""
        return self._high

    @property
    def shape(self) -> tuple[int, ...]:
        """As of an array of outcomes."""
        return self._low.shape

    @cached_property
    def _columns(self) -> tuple[frozenset[int] | None, Array, Array]:
        low, high = self._low, self._high
        if is_deferred(low):
            self._check_order()
        side = np.where(low == high, 0.0, (high == np.inf) * 1.0 - (low == -np.inf))
        is_nan = np.isnan(low) | np.isnan(high)
        if np.any((side == 0) & (low < high)):
            return None, low, high
        sides = frozenset(k for k in (-1, 1) if np.any(side == k))
        return sides, np.where(is_nan, np.nan, np.where(side < 0, high, low)), side

    def __len__(self) -> int:
        return len(self._low)

    def __getitem__(self, rows: object) -> Censored:
        if (
            self._held
            and len(shapes := {getattr(end, "shape", ()) for end in self._held}) == 1
            and () not in shapes
        ):
            return Censored(*(end[rows] for end in self._held))  # type: ignore[index]
        selection = Selection(rows, self.shape)
        part = Censored(selection.of(self._low), selection.of(self._high))
        part._labels = selection.labels(self._labels, 0).shifted(len(part.shape) - len(self.shape))
        return part

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("a Censored outcome has no single value, and exact values are needed here")

    def _arguments(self) -> State:
        return {"low": self._low, "high": self._high}

    def __repr__(self) -> str:
        if is_deferred(self._low):
            return f"<Lazy Censored: shape {self.shape}>"
        exact = np.count_nonzero(self._low == self._high)
        return f"<Censored: shape {self.shape}, {exact} exact>"


Outcome: TypeAlias = "ArrayLike | Censored"
Observed: TypeAlias = "Array | Censored"


def ends(y: Observed) -> tuple[Array, Array]:
    """Both are y itself, unless it is censored."""
    return (y.low, y.high) if isinstance(y, Censored) else (y, y)


def mapped(y: Observed, function: Callable[[Array], Array]) -> Observed:
    """A function, such as a reshape, of an array or of both ends."""
    return Censored(function(y.low), function(y.high)) if isinstance(y, Censored) else function(y)


def _kept(end: ArrayLike) -> ArrayLike:
    return end.clone() if hasattr(type(end), "detach") else end  # type: ignore[union-attr]


def holding(low: ArrayLike, high: ArrayLike) -> Censored:
    """With ends that are not read until their values are needed, whatever they are."""
    y = object.__new__(Censored)
    y._held = low, high
    return y


def given_ends(y: Censored) -> tuple[ArrayLike, ArrayLike]:
    """Tensors, which are neither checked nor broadcast, if it was made of them."""
    return y._held or (y.low, y.high)


def columns_of(y: Censored) -> tuple[frozenset[int] | None, Array, Array]:
    """As a kernel takes it: None and the two ends or, if no range has two finite ends, a cheaper form.

    That is the sides that occur, the finite end, and y's side of it: 1 above, −1 below, and 0 if exact.
    """
    return y._columns
