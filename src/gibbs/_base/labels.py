"""Arrays are paired by position, so the labels of axes that meet must agree: indices, columns, dimensions.

Results are plain arrays. Were arguments reordered instead, nothing would show which order a result is in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gibbs._base.deferred import adapter_of, is_deferred
from gibbs._base.errors import BadValueError
from gibbs._base.frames import UNLABELLED, Data, column_names, is_table

if TYPE_CHECKING:
    from pandas import Index


class DeferredIndex:
    """The row labels of a frame that is computed later."""

    def mismatch(self, other: DeferredIndex | Index) -> str | None:
        raise NotImplementedError


class Axis(NamedTuple):
    argument: str
    # Axes of one place are paired. That of no place meets none.
    place: int | None
    # A list holds the names of columns.
    labels: list[str] | Index | DeferredIndex | None
    dimension: Hashable = None


class Labels(tuple[Axis, ...]):
    """The labelled axes of the arguments so far. Each method that adds some refuses those that disagree."""

    __slots__ = ()

    def check(self, **arguments: Data) -> Labels:
        """Add arguments that have the rows, which are at place 0, on their first axis."""
        for name, data in arguments.items():
            self = self.joined(a if a.place == 0 else a._replace(place=None) for a in _axes(name, data))
        return self

    def meet(self, name: str, data: Data, *, start: int = 0, stop: int | None = None) -> Labels:
        """Add an argument whose axes take the places from ``start`` on, or else those before ``stop``."""
        if not (axes := _axes(name, data)):
            return self
        if stop is not None:
            has_any_ndim = isinstance(data, Composite) or hasattr(type(data), "dims")
            start = stop - (len(data.shape) if has_any_ndim else 1 + is_table(data))
        return self.joined(axes.shifted(start))

    def joined(self, others: Iterable[Axis]) -> Labels:
        both = Labels((*self, *others))
        for new in both[len(self) :]:
            for old in self:
                if fault := _mismatch(new, old, both):
                    raise ValueError(
                        f"{new.argument} and {old.argument} {fault}. They are paired by position: align "
                        "them first, or pass plain arrays"
                    )
        return both

    def shifted(self, by: int, prefix: str = "") -> Labels:
        return Labels(
            a._replace(argument=prefix + a.argument, place=None if a.place is None else a.place + by)
            for a in self
        )

    @contextlib.contextmanager
    def naming_columns(self) -> Iterator[None]:
        """An error about a bad value gains the name of its column."""
        try:
            yield
        except BadValueError as error:
            for name, _, names, _ in self:
                if name == error.argument and isinstance(names, list):
                    column = names[error.index[-1] if len(error.index) == 2 and len(names) > 1 else 0]
                    error.args, error.argument = (f"{error} (in column {column!r})",), ""
            raise


class Composite:
    """An argument that is made of arrays, as a censored outcome is, and keeps their labels."""

    _labels = Labels()

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _keep_labels(self, **parts: Data) -> None:
        for name, part in parts.items():
            self._labels = self._labels.meet(name, part, stop=len(self.shape))


def _axes(name: str, data: Data) -> Labels:
    """By their own numbers. An axis of length 1 broadcasts, so it meets nothing."""
    if isinstance(data, UNLABELLED):
        return Labels()
    if isinstance(data, Composite):
        return data._labels.shifted(0, f"{name}'s ")
    if hasattr(type(data), "dims"):
        indexes, dimensions = getattr(data, "indexes", {}), enumerate(data.dims)
        return Labels(Axis(name, i, indexes.get(d), d) for i, d in dimensions if data.sizes[d] != 1)
    axes = []
    if is_deferred(data):
        if not hasattr(data, "index"):
            return Labels()
        axes.append(Axis(name, 0, adapter_of(data).LazyIndex(data)))
    elif hasattr(type(data), "iloc") and len(data) != 1:
        axes.append(Axis(name, 0, data.index))
    if names := column_names(data):
        axes.append(Axis(name, 1 if len(names) > 1 else None, names))
    return Labels(axes)


def _mismatch(a: Axis, b: Axis, axes: Labels) -> str | None:
    if a.place is None or b.place is None:
        return None
    if a.dimension is not None and b.dimension is not None:
        if a.dimension == b.dimension and a.place != b.place:
            return f"have the dimension {a.dimension!r} on different axes"
        is_named = not any(str(axis.dimension).startswith("dim_") for axis in (a, b))
        if a.dimension != b.dimension and a.place == b.place and is_named:
            return f"have the dimensions {a.dimension!r} and {b.dimension!r} on the same axis"
    x, y = a.labels, b.labels
    if a.place != b.place or x is None or y is None:
        return None
    has_columns = isinstance(x, list) or isinstance(y, list)
    if isinstance(x, DeferredIndex):
        return None if has_columns else x.mismatch(y)
    if isinstance(y, DeferredIndex):
        return None if has_columns else y.mismatch(x)
    if len(x) != len(y):  # the shapes will be refused
        return None
    if not (isinstance(x, list) or isinstance(y, list)):
        return (
            None if x.equals(y) or _is_apart(x, y) or _is_apart(y, x) else _difference("index labels", x, y)
        )
    x, y = list(map(str, x)), list(map(str, y))
    if not set(x).isdisjoint(y):
        return _difference("columns", x, y)
    # Predictions may have names of their own, as "price_hat", but not those of another axis.
    for own, other in (x, b), (y, a):
        for axis in axes:
            is_sibling = axis.argument == other.argument and axis.place not in (None, other.place)
            if is_sibling and _are_names_of(own, axis):
                return "have the same labels on different axes"
    return None


def _is_apart(x: Index, y: Index) -> bool:
    """Whether x only numbers the rows, as a default index does, and y uses none of those numbers."""
    return x.dtype.kind == "i" and np.array_equal(x, range(len(x))) and not x.isin(y.to_flat_index()).any()


def _are_names_of(names: list[str], axis: Axis) -> bool:
    if axis.labels is None or isinstance(axis.labels, DeferredIndex) or len(axis.labels) != len(names):
        return False
    return set(names) == set(map(str, axis.labels)) and names != list(map(str, range(len(names))))


def _difference(what: str, x: list[str] | Index, y: list[str] | Index) -> str | None:
    for position, (a, b) in enumerate(zip(x, y, strict=True)):
        if {a} != {b}:  # unlike ==, this is a plain truth for a missing label too
            how = f"the same {what} in different orders" if set(x) == set(y) else f"different {what}"
            return f"have {how}: {a!r} meets {b!r} at position {position}"
    return None
