"""Each row's value to second order in a few named channels, and the chain rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

from gibbs._base.arrays import Values

# Something that a row's likelihood depends on: the place of a predictor in its model, and one of its outputs.
Channel: TypeAlias = tuple[int, int]
PREDICTION, SCALE = range(2)
_Key = TypeVar("_Key")


@dataclasses.dataclass
class Taylor:
    """Entries are arrays over rows, or numbers. Those that are absent are zero.

    ``second`` is keyed by sorted pairs. The outer product of ``outer`` with itself adds to it.
    """

    value: Values
    first: dict[Channel, Values] = dataclasses.field(default_factory=dict)
    second: dict[tuple[Channel, Channel], Values] = dataclasses.field(default_factory=dict)
    outer: dict[Channel, Values] = dataclasses.field(default_factory=dict)

    def __add__(self, other: Taylor) -> Taylor:
        return compose(self.value + other.value, {0: 1.0, 1: 1.0}, {}, [self, other])

    def __sub__(self, other: Taylor) -> Taylor:
        return compose(self.value - other.value, {0: 1.0, 1: -1.0}, {}, [self, other])

    def __mul__(self, other: Taylor) -> Taylor:
        a, b = self.value, other.value
        return compose(a * b, {0: b, 1: a}, {(0, 1): 1.0}, [self, other])

    def apply(self, value: Values, slope: Values, curvature: Values) -> Taylor:
        """A function of this one, given its value and derivatives here."""
        return compose(value, {0: slope}, {(0, 0): curvature}, [self])

    def reciprocal(self) -> Taylor:
        inverse = 1 / self.value
        return self.apply(inverse, -inverse * inverse, 2 * inverse * inverse * inverse)


def pair(a: Channel, b: Channel) -> tuple[Channel, Channel]:
    return (a, b) if a <= b else (b, a)


def compose(
    value: Values,
    first: Mapping[int, Values],
    second: Mapping[tuple[int, int], Values],
    inputs: Sequence[Taylor],
) -> Taylor:
    """The expansion of a function of ``inputs``, given its own derivatives by the inputs' positions."""
    out = Taylor(value)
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


def _times(a: Values, b: Values) -> Values:
    if type(a) is float and a == 1:
        return b
    return a if type(b) is float and b == 1 else a * b


def _add(entries: dict[_Key, Values], key: _Key, term: Values) -> None:
    entries[key] = entries[key] + term if key in entries else term
