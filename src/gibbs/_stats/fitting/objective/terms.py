"""Each row's log-probability and its derivatives by channel, for scalar, class and vector outcomes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.composition.censoring import censored_family
from gibbs._base.arrays import Array, Values
from gibbs._core import ENERGY, LOG_PROB, evaluate
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._model.parameter import IDENTITY, Link

from .outcomes import Ranges, core_of, in_core
from .taylor import PREDICTION, Channel, Taylor, compose, pair

# Places among a kernel's arguments, after y.
F_SLOT, SCALE_SLOT, SHAPE_SLOT = 1, 2, 3
# Differences of an exact gradient at this step are right to about 1e-10.
_STEP = 1e-5


class Estimate(NamedTuple):
    """A parameter that is estimated on a link, or the entry of one at this place on its last axes."""

    name: str
    link: Link
    entry: tuple[int, ...] | None

    def part(self, values: Values) -> Values:
        return values if self.entry is None else np.asarray(values).T[self.entry[::-1]]

    def slopes(self, value: Values) -> tuple[Values, Values]:
        """The first two derivatives on the link, from the parameter's value."""
        low, high = self.link
        if high == math.inf:
            return (1.0, 0.0) if low == -math.inf else (value - low if low else value,) * 2
        if low == -math.inf:
            return high - value, value - high
        slope = (value - low) * (high - value) / (high - low)
        return slope, slope * (high + low - 2 * value) / (high - low)


@dataclasses.dataclass
class Inputs:
    """A loss's arguments for some rows, and which of them are estimated."""

    loss: Loss
    y: Array
    f: Array
    scale: Values
    shape: dict[str, Values]
    weights: Array | None
    estimated: dict[Channel, Estimate]
    ranges: Ranges | None = None  # which a censored y only stands for

    def __post_init__(self) -> None:
        self.family = family_of(self.loss)

    @property
    def named(self) -> dict[str, Values]:
        return {"y": self.y, "f": self.f, "scale": self.scale, **self.shape}

    @property
    def predictions(self) -> list[Channel]:
        return [channel for channel in self.estimated if channel[0] == PREDICTION]

    @property
    def is_on_line(self) -> bool:
        return self.family.is_location_scale

    def with_values(self, **values: Values) -> Inputs:
        shape = self.named | values
        y, f, scale = np.asarray(shape.pop("y")), np.asarray(shape.pop("f")), shape.pop("scale")
        return Inputs(self.loss, y, f, scale, shape, self.weights, self.estimated, self.ranges)

    def core(self) -> Inputs:
        """Those of the loss inside all the combinators. y is NaN where its log p is no term of the row's."""
        if self.ranges is None and self.family.combination is None:
            return self
        loss, y = core_of(self.loss), in_core(self.loss, self.y)
        y = y if self.ranges is None else np.where(self.ranges.exact, y, np.nan)
        shape = {name: self.shape[name] for name in loss.shape}
        estimated = {c: e for c, e in self.estimated.items() if e.name in shape or e.name not in self.shape}
        return Inputs(loss, y, self.f, self.scale, shape, self.weights, estimated)

    def expansions(self, order: int) -> list[Taylor]:
        """A scalar loss's arguments as functions of the channels."""
        arguments = {name: Taylor(value) for name, value in self.named.items()}
        for channel, estimate in self.estimated.items() if order else ():
            argument = arguments[estimate.name]
            argument.first[channel], curvature = estimate.slopes(argument.value)
            if order == 2 and estimate.link != IDENTITY:
                argument.second[channel, channel] = curvature
        return list(arguments.values())

    def take(self, rows: Array | slice) -> Inputs:
        """Some of the rows of a scalar loss."""
        by_row = {name: a[rows] for name, a in self.named.items() if isinstance(a, np.ndarray) and a.ndim}
        taken = self.with_values(**by_row)
        taken.weights = None if self.weights is None else self.weights[rows]
        if ranges := self.ranges:
            taken.ranges = ranges._replace(first=ranges.first[rows], last=ranges.last[rows])
        return taken

    def given(self) -> Distribution:
        """The distribution of these rows."""
        return self.loss.given(self.f, scale=self.scale, event_ndim=0, **self.shape)


def kernel_terms(
    family: Family,
    quantity: int,
    arguments: Sequence[Taylor],
    order: int,
    weights: Array | None,
    per_row: bool,
) -> Taylor:
    """One fused pass of a scalar loss. Unless ``per_row``, what does not vary by row comes summed."""
    slots = [slot for slot, argument in enumerate(arguments) if argument.first] if order else []
    pairs = list(itertools.combinations_with_replacement(slots, 2)) if order == 2 else []
    args = tuple(argument.value for argument in arguments)
    if per_row and slots:
        rows = np.broadcast_shapes(*map(np.shape, args))
        args = tuple(np.broadcast_to(arg, rows) if slot in slots else arg for slot, arg in enumerate(args))
    wanted = (*((slot,) for slot in slots), *pairs)
    # Smoothing needs the energy between and beyond the points of the support too.
    kernel = (
        family.energy.kernel if quantity == ENERGY else likelihood.kernel_for(family, quantity, args, wanted)
    )
    reduce = None if per_row else "sum"
    result = evaluate(kernel, quantity, args, wanted, 0, weights, reduce, None, family.signature)
    if not slots:
        return Taylor(result)
    first = dict(zip(slots, result[1 : 1 + len(slots)], strict=True))
    return compose(result[0], first, dict(zip(pairs, result[1 + len(slots) :], strict=True)), arguments)


def scalar_terms(inputs: Inputs, order: int, per_row: bool) -> Taylor:
    family, arguments = inputs.family, inputs.expansions(order)
    if ranges := inputs.ranges:
        family = censored_family(family, ranges.sides)
        arguments = [Taylor(ranges.first), *arguments[1:], Taylor(ranges.last)]
    if family.bins:
        return _cut_terms(family, arguments, order, inputs.weights, per_row)
    return kernel_terms(family, LOG_PROB, arguments, order, inputs.weights, per_row)


def _cut_terms(
    family: Family, arguments: list[Taylor], order: int, weights: Array | None, per_row: bool
) -> Taylor:
    """A derivative has an axis for each time that it is in the cuts. Each cut becomes an argument."""
    slots = [slot for slot, argument in enumerate(arguments) if argument.first]
    wanted = [w for size in range(order) for w in itertools.combinations_with_replacement(slots, size + 1)]
    args, rows = [argument.value for argument in arguments], np.zeros_like(arguments[0].value)
    for slot in slots if per_row else ():
        args[slot] = args[slot] + (rows[:, None] if slot == SHAPE_SLOT else rows)
    reduce = None if per_row else "sum"
    result = likelihood.evaluate(family, LOG_PROB, tuple(args), tuple(wanted), 0, weights, reduce)
    if not wanted:
        return Taylor(result)
    cuts, found = [Taylor(0.0, {channel: 1.0}) for channel in arguments[SHAPE_SLOT].first], {}
    for key, values in zip(wanted, result[1:], strict=True):
        others = [slot for slot in key if slot != SHAPE_SLOT]
        for index in itertools.combinations_with_replacement(range(len(cuts)), key.count(SHAPE_SLOT)):
            found[*others, *(len(arguments) + k for k in index)] = np.asarray(values).T[index]
    first = {key[0]: values for key, values in found.items() if len(key) == 1}
    second = {(key[0], key[1]): values for key, values in found.items() if len(key) == 2}
    return compose(result[0], first, second, [*arguments, *cuts])


def class_terms(inputs: Inputs, order: int, per_row: bool) -> Taylor:
    if order < 2 or not inputs.predictions or inputs.family.formulas.class_logits:
        return _by_differences(inputs, order, per_row)
    terms, scale = _gradient(inputs, per_row), np.reshape(inputs.scale, (-1, 1))
    logits = inputs.f / scale
    probability = np.exp(logits - logits.max(axis=1, keepdims=True))
    probability /= probability.sum(axis=1, keepdims=True)
    root = (1.0 if inputs.weights is None else np.sqrt(inputs.weights)) / scale[:, 0]
    for channel in inputs.predictions:
        terms.outer[channel] = root * probability[:, channel[1]]
        terms.second[channel, channel] = -root * terms.outer[channel]
    return terms


def vector_terms(inputs: Inputs, order: int, per_row: bool) -> Taylor:
    # A small step in a large f would be lost to rounding, so step from zero.
    centred = inputs.with_values(y=inputs.y - inputs.f, f=np.zeros(inputs.y.shape))
    return _by_differences(centred, order, per_row)


def _gradient(inputs: Inputs, per_row: bool) -> Taylor:
    n, named, wanted = len(inputs.y), inputs.named, {e.name for e in inputs.estimated.values()}
    axes = {p.name: p.row_axes for p in inputs.family.parameters if p.name in wanted}
    for name, count in axes.items() if per_row else ():
        named[name] = named[name] + np.zeros((n, *[1] * count))
    p, reduce = inputs.with_values(**named).given(), None if per_row else "sum"
    value, found = p.log_prob_and_grad(inputs.y, tuple(axes), weights=inputs.weights, reduce=reduce)
    terms, by_name = Taylor(value), dict(zip(axes, found, strict=True))
    for channel, e in inputs.estimated.items():
        slope = e.part(by_name[e.name])
        slope = slope if e.link == IDENTITY else slope * e.slopes(e.part(named[e.name]))[0]
        terms.first[channel] = np.reshape(slope, n) if np.ndim(slope) == 2 else slope
    return terms


def _by_differences(inputs: Inputs, order: int, per_row: bool) -> Taylor:
    """Second derivatives as central differences of the first, where the kernels give only those."""
    if order == 0 or not inputs.estimated:
        reduce = None if per_row else "sum"
        return Taylor(inputs.given().log_prob(inputs.y, weights=inputs.weights, reduce=reduce))
    terms = _gradient(inputs, per_row)
    for b in terms.first if order == 2 else ():
        step = _STEP * natural_step(inputs, b)
        above, below = (_gradient(moved(inputs, b, sign * step), per_row).first for sign in (1, -1))
        terms.second |= {pair(a, b): (above[a] - below[a]) / (2 * step) for a in terms.first if a <= b}
    return terms


def natural_step(inputs: Inputs, channel: Channel) -> Values:
    """A move in a channel that changes the distribution by about its own width."""
    name, link, entry = inputs.estimated[channel]
    if link != IDENTITY:
        return 1.0
    if not (entry and inputs.family.has_covariance):
        return inputs.scale if name == "f" else np.maximum(1.0, np.abs(inputs.shape[name]))
    scale = inputs.scale if name == "f" else 1.0
    scale = np.broadcast_to(scale, inputs.y.shape)[:, entry[0]] if np.ndim(scale) else scale
    return np.diagonal(inputs.shape["chol"])[entry[0]] * scale


def moved(inputs: Inputs, channel: Channel, step: Values) -> Inputs:
    """The same rows, with one channel moved by ``step``."""
    estimate = inputs.estimated[channel]
    old = inputs.named[estimate.name]
    value = estimate.link.inverse(estimate.link(estimate.part(old)) + step)[0]
    if estimate.entry is not None:
        value, part = np.array(old), value
        value.T[estimate.entry[::-1]] = part
    return inputs.with_values(**{estimate.name: value})
