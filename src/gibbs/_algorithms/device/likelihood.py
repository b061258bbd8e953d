"""log p of any family, from its expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from math import inf, nan
from typing import NamedTuple, cast

import numpy as np

from gibbs._algorithms.composition.censoring import censored_family
from gibbs._algorithms.composition.energy import ComposedEnergy
from gibbs._algorithms.composition.members import Composed, Member, compose
from gibbs._algorithms.device import partition, rows, rules
from gibbs._algorithms.device.sums import (
    ZERO,
    NotRenderedError,
    log_sum,
    nan_unless,
    padded,
    shape_of,
    with_terms,
)
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values, broadcast_shape, refuse_row
from gibbs._core import LOG_PROB, Argument, as_array
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SCALE
from gibbs._model.family import NO_CUT, Family
from gibbs._model.loss import BaseLoss, family_of, shapes_for
from gibbs._model.support import Finite, point_inside

# A range that holds less than this share of its tail is taken as flat, by the bits of the working type.
_NARROW = {64: 1e-5, 32: 3e-3}


class Ends(NamedTuple):
    """Of a censored y."""

    low: Values
    high: Values


def log_prob(
    fw: Framework,
    loss: BaseLoss,
    y: Values | Ends,
    f: Array,
    scale: Values,
    shape: Mapping[str, Values],
    event_ndim: int = 0,
) -> Array:
    """As ``loss.given(f, …).log_prob(y)``, or `NotRenderedError`. Values on the host are checked there."""
    family = family_of(loss)
    if not family.has_scale and not (isinstance(scale, int | float) and scale == 1):
        raise TypeError(f"{loss!r} has no scale; got scale={scale!r}")
    most = max(len(shape_of(f)) - family.f.row_axes, 0)
    if not isinstance(event_ndim, int | np.integer) or not 0 <= event_ndim <= most:
        raise ValueError(
            f"event_ndim must be from 0 to {most} for f of shape {shape_of(f)}; got {event_ndim!r}"
        )
    if isinstance(y, Ends) and (family.has_vectors or family.has_logits):
        raise TypeError(f"y cannot be Censored under {family.name}, which is no loss on an amount or a count")
    like_f = np.zeros(shape_of(f)[-1:]) if family.has_covariance else 0.0
    of_y, *arguments = family.signature.arguments
    held = {name: x for name, x in shape.items() if fw.holds(x)}
    shapes = {**shapes_for(loss, like_f, {**shape, **dict.fromkeys(held, 0.0)}), **held}
    args = [
        _read(fw, *pair)
        for pair in zip(arguments, [f, scale, *map(shapes.__getitem__, family.shapes)], strict=True)
    ]
    ends = [_read(fw, of_y, end) for end in (y if isinstance(y, Ends) else [y])]
    if is_soft := family.has_classes and bool(shape_of(ends[0])) and shape_of(ends[0]) == shape_of(args[0]):
        of_y = Argument("y", row_axes=1)
    check_shapes([*[of_y] * len(ends), *arguments], [*ends, *args], event_ndim, args[0], family)
    args = [padded(x, event_ndim * argument.per_sample) for argument, x in zip(arguments, args, strict=True)]
    for i, parameter in enumerate(family.shapes.values(), 2):
        if parameter.is_whole and fw.holds(args[i]):
            args[i] = fw.xp.where(fw.array(args[i]) % 1 == 0, fw.array(args[i]), nan)
    if family.has_classes:
        value = rows.of_classes(fw, family, ends[0], is_soft, *args)
    elif family.has_vectors:
        value = rows.of_vectors(fw, family, ends[0], args, loss.shape)
    else:
        value = _Scalars(fw, loss.shape).log_prob(family, Ends(*ends) if len(ends) == 2 else ends[0], args)
    return value.sum(tuple(range(-event_ndim, 0))) if event_ndim else value


def _read(fw: Framework, argument: Argument, x: object) -> Values:
    if not fw.holds(x):
        argument.check(values := as_array(argument.name, x))
        return values
    if "complex" in str(getattr(x, "dtype", "")):
        raise TypeError(f"{argument.name} must hold real numbers; got complex ones")
    return cast(Array, x)


def check_shapes(
    arguments: Sequence[Argument], arrays: Sequence[Values], event_ndim: int, f: Values, family: Family
) -> None:
    """The driver's rules. The usual case fixes no length, which a compiler may have left symbolic."""
    shapes, rows_of_own_length = [], [shape.name for shape in family.shapes.values() if shape.ordered]
    for argument, x in zip(arguments, arrays, strict=True):
        shape, n = shape_of(x), argument.row_axes
        is_stretched = argument.stretches and shape[-1:] in ((), (1,))
        is_row = len(shape) >= n and shape[len(shape) - n :] == shape_of(f)[-1:] * n and 0 not in shape[-1:]
        if n and not (is_stretched or is_row or argument.name in rows_of_own_length):
            refuse_row(argument, x, f)
        shapes.append(
            shape[: max(len(shape) - n, 0)] + (1,) * (event_ndim * argument.per_sample * bool(shape))
        )

    def covers(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
        return len(a) >= len(b) and all(j == 1 or j == i for i, j in zip(a[::-1], b[::-1], strict=False))

    if not any(all(covers(a, b) for b in shapes) for a in shapes):
        broadcast_shape(
            arguments, [np.broadcast_to(0.0, tuple(map(int, shape_of(x)))) for x in arrays], event_ndim
        )


class _Scalars(NamedTuple):
    """Families of one number. ``own`` are the loss's shapes, and ``args`` always (f, scale, *shapes)."""

    fw: Framework
    own: Mapping[str, Values]

    def log_prob(self, family: Family, y: Values | Ends, args: Sequence[Values]) -> Array:
        fw, energy = self.fw, family.energy
        if family.components:
            return self._of_mixture(family, y, args)
        if family.bins:
            return self._of_bins(family, y, args)
        if isinstance(y, Ends):
            low, high = map(fw.array, y)
            composed = _censored(family, _NARROW[fw.limits.bits])
            return self._composed(family, composed, low, *args, fw.xp.where(high < low, nan, high))
        if isinstance(energy, ComposedEnergy):
            return self._composed(family, energy.composed, y, *args)
        if energy.on_device:
            function = partial(energy.on_device, fw, _ranges(family))
            return with_terms(fw, energy.terms_on_device, function, *map(fw.array, (y, *args)))
        if family.has_log_z and energy.stated:
            expression, log_z = energy.stated.terms(LOG_PROB)
            return fw.run(
                expression, y, *args, ranges=_ranges(family), log_z=log_z, is_residual=family.is_residual
            )
        if family.has_log_z or energy.formula is None:
            raise NotRenderedError(
                f"{family.name} has no expression" if energy.is_compiled else "it could not be traced"
            )
        return self._normalised(family, energy.formula.expression, fw.array(y), args)

    def _normalised(self, family: Family, energy: Expression, y: Array, args: Sequence[Values]) -> Array:
        fw, xp, support = self.fw, self.fw.xp, family.support
        steps = (("input", 1 + len(args)), ("input", SCALE), ("log", 1), ("add", 0, 2))
        total = Expression(steps if rules.is_standardised(family) else steps[:1])
        rest = *args, partition.log_z(fw, family, args, self.own)
        options = {"is_residual": family.is_residual, "compares_sides": family.energy.stated is None}
        run = partial(fw.run, energy, ranges=_ranges(family), log_z=total, limits=support.limits, **options)
        if not support.is_discrete:
            return run(y, *rest)
        is_outside = xp.floor(y) < y
        if isinstance(support, Finite):
            is_outside = (y[..., None] != fw.array(np.array(support.values))).all(-1) & (y == y)
        value = run(xp.where(is_outside, point_inside(support), y), *rest)
        return xp.where(is_outside & (value == value), -inf, value)

    def _composed(self, family: Family, composed: Composed, *args: Values) -> Array:
        fw, xp, found = self.fw, self.fw.xp, []
        for inner, expressions in composed.calls:
            points, own = [fw.run(point, *args) for point in expressions], args[1 : 3 + len(inner.shapes)]
            is_needed = points[0] == points[0]
            if len(points) == 1:
                value = self.log_prob(inner, xp.where(is_needed, points[0], point_inside(inner.support)), own)
            else:
                # An empty range is the one that cannot fail.
                value = partition.log_mass(
                    fw, inner, own, self.own, *(xp.where(is_needed, x, 0.0) for x in points)
                )
            found.append(xp.where(is_needed, value, 0.0))
        return fw.run(composed.expression, *args, *found, ranges=_ranges(family), log_z=ZERO)

    def _of_mixture(self, family: Family, y: Values | Ends, args: Sequence[Values]) -> Array:
        assert family.components
        fw, xp, place = self.fw, self.fw.xp, 2 + family.components.n_shapes
        y = Ends(*map(padded, y)) if isinstance(y, Ends) else padded(y)
        parts = self.log_prob(family.components.family, y, [*args[:place], *map(padded, args[place + 1 :])])
        logits = fw.array(args[place])
        logits = xp.broadcast_to(logits, (*logits.shape[:-1], parts.shape[-1]))
        return log_sum(fw, xp.where(logits == -inf, -inf, parts + logits)) - log_sum(fw, logits)

    def _of_bins(self, family: Family, y: Values | Ends, args: Sequence[Values]) -> Array:
        assert family.bins
        fw, xp, count = self.fw, self.fw.xp, int(family.support.limits[1])
        cuts = fw.array(args[2])
        if cuts.shape[-1:] != (count,):
            raise ValueError(f"cuts must have a last axis of {count}, as the loss has; got {shape_of(cuts)}")
        low, high = map(fw.array, y if isinstance(y, Ends) else (y, y))
        is_right = (low <= high) & xp.isfinite(cuts).all(-1) & (cuts[..., 1:] >= cuts[..., :-1]).all(-1)
        ends = xp.where(low == high, xp.ceil(low) - 1, xp.floor(low)), xp.floor(high), fw.array(0.0)
        columns, no_cut = [], min(NO_CUT, float(fw.limits.max))
        for end in ends[: family.bins.n_columns]:
            cut = fw.take(cuts, xp.where((end >= 0) & (end < count), fw.stop_gradient(end), 0.0))
            columns.append(xp.where(end < 0, -no_cut, xp.where(end >= count, no_cut, cut)))
        return nan_unless(
            fw, is_right, self.log_prob(family.bins.local, 0.0, [*args[:2], *columns, *args[3:]])
        )


def _ranges(family: Family) -> list[tuple[float, float]]:
    return [(argument.low, argument.high) for argument in family.signature.arguments]


@lru_cache(64)
def _censored(family: Family, narrow: float) -> Composed:
    """−log p as a function of (low, f, scale, *shapes, high)."""
    if censored_family(family, frozenset({-1, 1})).energy.stated:
        return compose(partial(_from_tails, narrow), family, len(family.signature.names) + 1)
    energy = censored_family(family, None).energy
    assert isinstance(energy, ComposedEnergy)
    return energy.composed


def _from_tails(narrow: float, member: Member, low: Array, high: Array) -> Array:
    """A range's mass as a difference within the smaller of its tails."""
    has_low, has_high, is_exact = low > -inf, high < inf, low == high
    above, beyond = member.log_mass(low, inf, has_low), member.log_mass(high, inf, has_high)
    below, before = member.log_mass(-inf, high, has_high), member.log_mass(-inf, low, has_low)
    is_upper = np.where(has_low, np.where(has_high, above < below, 1.0), 0.0)
    tail = np.where(is_upper, above, np.where(has_high, below, 0.0))
    gap = np.where(has_low & has_high & (tail > -inf), np.where(is_upper, beyond, before) - tail, -inf)
    mass = np.where(gap > -inf, tail + np.log(-np.expm1(np.minimum(gap, 0.0))), tail)
    support, is_flat = member.family.support, is_exact
    if not (support.is_discrete or member.family.has_atom):
        is_flat = is_exact | ((gap > -narrow) & (low >= support.limits[0]) & (high <= support.limits[1]))
    flat = member.log_prob(np.where(is_exact, low, low / 2 + high / 2), is_flat)
    return -np.where(is_flat, np.where(is_exact, flat, flat + np.log(high - low)), mass)
