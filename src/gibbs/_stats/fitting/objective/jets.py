"""A value per row with its first and second derivatives in a few named channels, and the chain rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

# A channel is something that a row's likelihood depends on: (PREDICTION, output), (SCALE, output) or
# (SHAPE, index). The three numbers are also the order of the parameters.
Channel: TypeAlias = tuple[int, int]
PREDICTION, SCALE, SHAPE = range(3)


@dataclasses.dataclass
class Jet:
    """Entries are arrays over rows, or numbers. Those that are absent are zero.

    ``second`` is keyed by sorted pairs. The outer product of ``outer`` with itself adds to it.
    """

    value: Any
    first: dict[Any, Any] = dataclasses.field(default_factory=dict)
    second: dict[Any, Any] = dataclasses.field(default_factory=dict)
    outer: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __add__(self, other: Jet) -> Jet:
        return compose(self.value + other.value, {0: 1.0, 1: 1.0}, {}, [self, other])

    def __sub__(self, other: Jet) -> Jet:
        return compose(self.value - other.value, {0: 1.0, 1: -1.0}, {}, [self, other])

    def __mul__(self, other: Jet) -> Jet:
        return compose(
            self.value * other.value, {0: other.value, 1: self.value}, {(0, 1): 1.0}, [self, other]
        )

    def apply(self, value: Any, slope: Any, curvature: Any) -> Jet:
        """A function of this jet, given its value and derivatives here."""
        return compose(value, {0: slope}, {(0, 0): curvature}, [self])

    def reciprocal(self) -> Jet:
        inverse = 1 / self.value
        return self.apply(inverse, -inverse * inverse, 2 * inverse * inverse * inverse)

    def map(self, function: Any) -> Jet:
        """Apply a linear map, such as a choice of rows, to every entry."""
        first, second = (
            {key: function(entry) for key, entry in d.items()} for d in (self.first, self.second)
        )
        return Jet(function(self.value), first, second)


def pair(a: Any, b: Any) -> tuple[Any, Any]:
    return (a, b) if a <= b else (b, a)


def compose(value: Any, first: Mapping[int, Any], second: Mapping[Any, Any], inputs: Sequence[Jet]) -> Jet:
    """The jet of a function of ``inputs``, given its own derivatives by the inputs' positions."""
    out = Jet(value)
    for i, slope in first.items():
        for a, entry in inputs[i].first.items():
            _add(out.first, a, _times(slope, entry))
        for key, entry in inputs[i].second.items():
            _add(out.second, key, _times(slope, entry))
    for (i, j), curvature in second.items():
        for a, left in inputs[i].first.items():
            partial = _times(curvature, left)
            for b, right in inputs[j].first.items():
                if i != j:
                    _add(out.second, pair(a, b), _times(2.0 if a == b else 1.0, _times(partial, right)))
                elif a <= b:
                    _add(out.second, (a, b), _times(partial, right))
    return out


def _times(a: Any, b: Any) -> Any:
    if type(a) is float and a == 1:
        return b
    return a if type(b) is float and b == 1 else a * b


def _add(entries: dict[Any, Any], key: Any, term: Any) -> None:
    entries[key] = entries[key] + term if key in entries else term
