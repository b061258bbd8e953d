"""An outcome that counts the cuts which a hidden number exceeds. Only the cuts beside it matter."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from gibbs._algorithms.composition.energy import ComposedEnergy
from gibbs._algorithms.composition.members import Symbols, applied
from gibbs._base.arrays import Array, Values, broadcast_shape, check_out
from gibbs._core import LOG_PARTITION, WEIGHTS, Signature
from gibbs._model.energy import Derivatives, Energy, Results
from gibbs._model.family import NO_CUT, Bins, Family
from gibbs._model.parameter import Parameter, check_order
from gibbs._model.support import LINE, Integers

CUTS = 3


def binned(name: str, n_cuts: int, parameters: Sequence[Parameter], bins: Bins, **traits: object) -> Family:
    energy = BinnedEnergy(bins, n_cuts)
    return Family(name, Integers(0, n_cuts), tuple(parameters), energy, has_log_z=True, bins=bins, **traits)  # type: ignore[arg-type]


class Cuts:
    """Each row of cuts between two that stand for none, so that outcome k lies between places k and k + 1."""

    def __init__(self, values: Values, count: int) -> None:
        if np.shape(values)[-1:] != (count,):
            raise ValueError(
                f"cuts must have a last axis of {count}, as the loss has; got {np.shape(values)}"
            )
        check_order("cuts", values)
        self.count, self.shape = count, np.shape(values)[:-1]
        table = np.empty((*self.shape, count + 2))
        table[..., 0], table[..., 1:-1], table[..., -1] = -NO_CUT, values, NO_CUT
        if np.isnan(values).any():
            table[np.isnan(values).any(axis=-1)] = np.nan
        self._table, self._rows = table.ravel(), _numbered(self.shape) * (count + 2)

    def around(self, low: Values, high: Values, n_columns: int) -> tuple[list[Array], list[Array]]:
        """For the outcomes in (low, high]: the places that `Bins.local` reads, and the cuts there."""
        ends = (low, high, 0.0)[:n_columns]
        places = [np.fmin(np.fmax(np.add(end, 1.0), 0), self.count + 1).astype(np.intp) for end in ends]
        cuts = [self._table[self._rows + place] for place in places]
        if (unknown := np.isnan(low) | np.isnan(high)).any():
            cuts[0] = np.where(unknown, np.nan, cuts[0])
        return places, cuts

    def spread(self, values: Array, shape: tuple[int, ...], places: Sequence[Array]) -> Array:
        """Values by sample, summed to ``shape`` and then an axis of cuts for each array of places."""
        width, own = self.count + 2, tuple(range(-len(places), 0))
        index = reduce(lambda index, place: index * width + place, places, _numbered(shape))
        index, size = np.broadcast_to(index, np.shape(values)).ravel(), math.prod(shape) * width ** len(own)
        sums = np.bincount(index, np.ravel(values), size).reshape(*shape, *[width] * len(own))
        if np.isnan(values).any():
            sums[np.isnan(sums).any(axis=own)] = np.nan
        return sums[(slice(None),) * len(shape) + (slice(1, -1),) * len(own)]


def _numbered(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _exactly(y: Values) -> tuple[Array, Array]:
    """The range of one outcome, which is empty unless y is a whole number."""
    return np.ceil(np.asarray(y, float)) - 1, np.floor(np.asarray(y, float))


def range_of_censored(is_ranges: bool, first: Values, second: Values) -> tuple[Array, Array]:
    """From the columns of a Censored y."""
    if is_ranges:
        is_exact, low, high = first == second, first, second
    else:
        is_exact = second == 0
        low, high = np.where(second < 0, -np.inf, first), np.where(second > 0, np.inf, first)
    return np.where(is_exact, np.ceil(low) - 1, np.floor(low)), np.asarray(np.floor(high))


class BinnedEnergy(Energy):
    """−log p. A derivative has an axis of cuts for each time that it is taken in them."""

    has_log_z = True

    def __init__(self, bins: Bins, n_cuts: int) -> None:
        self._bins, self._n_cuts = bins, n_cuts

    def evaluate(
        self,
        quantity: int,
        args: tuple[Values, ...],
        derivatives: Derivatives,
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
        signature: Signature,
    ) -> Results:
        local, n_columns, read_range = self._bins
        cuts = Cuts(args[CUTS], self._n_cuts)
        signature.arguments[CUTS].check(args[CUTS])
        each = WEIGHTS.read(1.0 if weights is None else weights)
        shape = broadcast_shape((*signature.arguments, WEIGHTS), (*args, each), event_ndim)
        y, f, scale, _, *others = args
        low, high = (
            read_range(y, others.pop()) if read_range else _exactly(0 if quantity == LOG_PARTITION else y)
        )
        places, columns = cuts.around(low, high, n_columns)
        given = (0.0, f, scale, *(np.broadcast_to(column, shape) for column in columns), *others)

        def slots(derivative: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
            own = range(CUTS, CUTS + n_columns)
            return product(
                *(own if i == CUTS else [i if i < CUTS else i + n_columns - 1] for i in derivative)
            )

        if len(set(derivatives)) < len(derivatives):
            raise ValueError("wrt names the same derivative twice")
        wanted = tuple(dict.fromkeys(tuple(sorted(slot)) for each in derivatives for slot in slots(each)))
        options = event_ndim, weights, reduce, None if wanted else out, local.signature
        results = local.energy.evaluate(quantity, given, wanted, *options)
        if not wanted:
            return results
        found, results = dict(zip(wanted, results[1:], strict=True)), [results[0]]
        for derivative in derivatives:
            parts = [(found[tuple(sorted(slot))], slot) for slot in slots(derivative)]
            if CUTS not in derivative:
                results.append(parts[0][0])
                continue
            own = np.broadcast_shapes(*(cuts.shape if i == CUTS else np.shape(args[i]) for i in derivative))
            total = sum(
                cuts.spread(
                    part, own, [places[s - CUTS] for s, i in zip(slot, derivative, strict=True) if i == CUTS]
                )
                for part, slot in parts
            )
            results.append(np.asarray(total, results[0].dtype))
        return tuple(results) if out is None else _written(results, out)


def _written(results: Sequence[Array], out: object) -> tuple[Array, ...]:
    if not isinstance(out, tuple) or len(out) != len(results):
        raise ValueError(f"out must be a tuple of {len(results)} arrays, one for each result")
    given = [(array, result) for array, result in zip(out, results, strict=True) if array is not None]
    for array, result in given:
        check_out(array, result.shape, result.dtype == np.float32)
    for array, result in given:
        array[...] = result
    return tuple(result if array is None else array for array, result in zip(out, results, strict=True))


class _Merged(NamedTuple):
    """A member with the outcomes 0, those below y, y itself, and those above, as 0, 1, 2 and 3."""

    family: Family
    member: Symbols
    first: Array

    def log_prob(self, y: Values, chosen: Values = 1.0) -> Array:
        return self.log_mass(y - 1, y)

    def log_mass(self, low: Values, high: Values, chosen: Values = 1.0) -> Array:
        f, scale, *beside = self.member.args
        ends: list[Values] = [NO_CUT, NO_CUT]
        cuts: list[Values] = [-NO_CUT, self.first, *beside]
        for k, cut in reversed(list(enumerate(cuts))):
            ends = [_choose(y < k, cut, end) for y, end in zip((low, high), ends, strict=True)]
        assert self.member.family.energy.stated
        return -applied(self.member.family.energy.stated.energy, 0.0, f, scale, *ends)


def _choose(condition: Array | bool, a: Values, b: Values) -> Values:
    return (a if condition else b) if isinstance(condition, bool | np.bool_) else np.where(condition, a, b)


def binned_combination(name: str, inner: Family, log_mass: Callable[..., Array], own: Parameter) -> Family:
    """By a rule for masses that tells only 0 from the other outcomes."""
    assert inner.bins
    local = inner.bins.local

    def energy(member: Symbols, y: Array, first: Array, shape: Array) -> Array:
        low, high = member.args[2:]
        start = np.where((low <= -NO_CUT) & (low < high), -1.0, 1.0)
        return -log_mass(_Merged(inner, member, first), start, 2.0, 1.0, shape)

    parameters = (*local.parameters, Parameter("first"), own)
    local = Family(name, LINE, parameters, ComposedEnergy(name, energy, local, 7), has_log_z=True)
    return binned(name, int(inner.support.limits[1]), (*inner.parameters, own), Bins(local, 3))
