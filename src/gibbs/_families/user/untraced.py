"""A loss known only as a Python function: the counterpart of a traced ``Formula``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gibbs._base.arrays import Values
from gibbs._core import Kernel
from gibbs._expr.graph import SCALE, SHAPE, F, Y
from gibbs._families.user.calling import Caller
from gibbs._families.user.differences import Floats, Slopes, differentiate, sharpen
from gibbs._native.program_callback import CallbackKernel

_FIRST_STEP = 2.0**-6
_NANOSECONDS = 100.0


@dataclass(frozen=True, eq=False)
class Untraced:
    """``function`` of u if ``is_residual``, else of y and f; less ``(dimension - 1) log u`` for a radius."""

    function: Callable[..., object]
    is_residual: bool
    caller: Caller = field(repr=False)
    dimension: int = 1
    switches = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Untraced) or self.dimension != other.dimension:
            return False
        return self.function is other.function or (self.function == other.function) is True

    def __hash__(self) -> int:
        return hash((type(self.function), getattr(self.function, "__qualname__", None)))

    @cached_property
    def kernel(self) -> Kernel:
        return CallbackKernel(self._outputs, _NANOSECONDS)

    def roots(self, f: Values, shapes: Sequence[Values]) -> list[Values]:
        return []

    def count_overflows(self, y: float, f: float, scale: float, *shapes: float) -> int:
        """How many operations overflow at this point, as NumPy's scalars report it."""
        with np.errstate(all="ignore"):
            leading = [_residual(np.float64(y), f, scale)] if self.is_residual else [y, f]
        events = ["overflow"] * bool(np.isinf(leading[0]) and np.isfinite([y, f]).all())
        with np.errstate(all="call", call=lambda kind, _: events.append(kind)):
            try:
                self.caller.on_element([np.float64(x) for x in (*leading, *shapes)])
            except OverflowError:
                events.append("overflow")
        # So does an underflow to 0 that is then divided by, or whose log is taken.
        vanished = "underflow" in events and not {"divide by zero", "invalid value"}.isdisjoint(events)
        return events.count("overflow") + vanished

    def text(self, names: Mapping[int, str]) -> str:
        return repr(self.function)

    def stored(self) -> dict[str, object]:
        return {"function": self.function}

    def with_shell(self, dimension: int) -> Untraced:
        return Untraced(self.function, self.is_residual, self.caller, dimension)

    def _outputs(self, args: Floats, wanted: list[tuple[int, ...]]) -> list[Floats]:
        is_infinite = np.isinf(args[Y])
        with np.errstate(all="ignore"):
            if self.is_residual:
                args[Y] = _residual(args[Y], args[F], args[SCALE])
            positions = [Y, *([] if self.is_residual else [F]), *range(SHAPE, SHAPE + self.caller.n_shapes)]
            point = _Point(self._values, args[positions], positions)
            if self.is_residual:
                results = [_through_residual(point, args[Y], args[SCALE], output) for output in wanted]
            else:
                results = [point.derivative(output) for output in wanted]
        # An infinite y is outside every support, even if the function is NaN there.
        is_outside = is_infinite & ~np.isfinite(point.derivative(())) & ~np.isnan(args[positions]).any(axis=0)
        return [
            np.where(is_outside, 0 if output else np.inf, result)
            for output, result in zip(wanted, results, strict=True)
        ]

    def _values(self, rows: Floats, exploring: bool) -> Floats:
        known = ~np.isnan(rows).any(axis=0)
        values = np.full(known.shape, np.nan)
        if known.any():
            values[known] = self.caller(rows[:, known], exploring=exploring)
        return values if self.dimension == 1 else values - (self.dimension - 1) * np.log(rows[0])


class _Point:
    """A function's value at a block of samples, and its derivatives there by finite differences."""

    def __init__(
        self, function: Callable[[Floats, bool], Floats], rows: Floats, positions: list[int]
    ) -> None:
        self._function = function
        self._rows = rows
        self._positions = positions
        self._value = function(rows, False)
        self._slopes: dict[int, Slopes] = {}

    def derivative(self, output: Sequence[int]) -> Floats:
        if not output:
            return self._value
        if any(position not in self._positions for position in output):
            return np.where(np.isnan(self._value), np.nan, 0.0)
        i, j = (self._positions.index(position) for position in (output[0], output[-1]))
        a, b = self._along(i), self._along(j)
        if i == j:
            return a.first if len(output) == 1 else a.second
        # The curvature along the diagonal holds twice the mixed derivative.
        reach = np.maximum(np.abs(self._rows[i]) / a.step, np.abs(self._rows[j]) / b.step)
        both = differentiate(self._line({i: a.step, j: b.step}), self._value, reach, np.ones_like(reach))
        return (both.second - a.second * a.step * a.step - b.second * b.step * b.step) / (2 * a.step) / b.step

    def _along(self, i: int) -> Slopes:
        if i not in self._slopes:
            x = self._rows[i]
            size = np.abs(x)
            is_paired = F in self._positions and i <= F
            if is_paired:  # y and f may be large and yet close together
                gap = np.abs(self._rows[Y] - self._rows[F])
                size = np.minimum(size, np.maximum(gap, size * 2.0**-30))
            line = self._line({i: np.ones_like(x)})
            slopes = differentiate(line, self._value, x, np.maximum(size, 1) * _FIRST_STEP)
            if is_paired:  # or one may be near 0 and yet far from the other
                slopes = sharpen(slopes, line, self._value, x, gap * _FIRST_STEP)
            self._slopes[i] = slopes
        return self._slopes[i]

    def _line(self, direction: dict[int, Floats]) -> Callable[[NDArray[np.intp], Floats], Floats]:
        def values(samples: NDArray[np.intp], offset: Floats) -> Floats:
            rows = self._rows[:, samples]
            for i, length in direction.items():
                rows[i] += offset * length[samples]
            return self._function(rows, True)

        return values


def _residual(y: Values, f: Values, scale: Values) -> Floats:
    """y - f may overflow where its halves do not."""
    return np.where(np.isinf(y - f), (y / 2 - f / 2) / scale * 2, (y - f) / scale)


def _through_residual(point: _Point, u: Floats, scale: Floats, output: tuple[int, ...]) -> Floats:
    through_u = [position for position in output if position < SHAPE]
    result = point.derivative([Y if position < SHAPE else position for position in output])
    if scales := through_u.count(SCALE):
        result = u * result + (scales * point.derivative([Y]) if len(through_u) == 2 else 0)
    if scales == 2:
        result = u * result
    for position in through_u:
        result = (result if position == Y else -result) / scale
    return result
