"""Each row's log-probability and its derivatives by channel, for scalar, class and vector outcomes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gibbs._algorithms.likelihood import kernel_for
from gibbs._core import ENERGY, LOG_PROB, evaluate
from gibbs._model.loss import family_of

from .jets import PREDICTION, SCALE, SHAPE, Channel, Jet, compose, pair
from .rows import Array
from .shapes import Coordinate

# Places among a kernel's arguments, after y.
F_SLOT, SCALE_SLOT, SHAPE_SLOT = 1, 2, 3
# Differences of an exact gradient at this step are right to about 1e-10.
_STEP = 1e-5


@dataclasses.dataclass
class Inputs:
    """A loss's arguments for some rows, and which of them are estimated.

    ``shapes`` gives each free shape's coordinate, and its first two derivatives in that coordinate.
    """

    loss: Any
    y: Any
    f: Any
    scale: Any
    shape: dict[str, Any]
    weights: Any
    predictions: Sequence[Channel]
    scale_channel: Channel | None
    shapes: dict[Channel, tuple[Coordinate, float, float]]

    @property
    def args(self) -> tuple[Any, ...]:
        return (self.y, self.f, self.scale, *self.shape.values())

    @property
    def is_on_line(self) -> bool:
        """Whether a scalar loss is one of the residual on the whole line, so that f only shifts it."""
        return family_of(self.loss).is_location_scale

    def jets(self, order: int) -> list[Jet]:
        """A scalar loss's arguments as functions of the channels."""
        jets = [Jet(arg) for arg in self.args]
        if order == 0:
            return jets
        for channel in self.predictions:
            jets[F_SLOT].first[channel] = 1.0
        slopes = {SCALE_SLOT: (self.scale_channel, self.scale, self.scale)} if self.scale_channel else {}
        for channel, (coordinate, slope, curvature) in self.shapes.items():
            slopes[SHAPE_SLOT + list(self.shape).index(coordinate.name)] = channel, slope, curvature
        for slot, (channel, slope, curvature) in slopes.items():
            jets[slot].first[channel] = slope
            if order == 2:
                jets[slot].second[channel, channel] = curvature
        return jets

    def take(self, rows: Array) -> Inputs:
        y, f, scale, weights = (
            a[rows] if np.ndim(a) else a for a in (self.y, self.f, self.scale, self.weights)
        )
        return dataclasses.replace(self, y=y, f=f, scale=scale, weights=weights)

    def given(self, **changes: Any) -> Any:
        """The distribution of these rows."""
        arguments = {
            "f": self.f,
            **({"scale": self.scale} if family_of(self.loss).has_scale else {}),
            **self.shape,
        }
        arguments |= changes
        return self.loss.given(arguments.pop("f"), **arguments)


def kernel_jet(
    loss: Any, quantity: int, arguments: Sequence[Jet], order: int, weights: Any = None, *, per_row: bool
) -> Jet:
    """One fused pass of a scalar loss. Unless ``per_row``, what does not vary by row comes summed."""
    slots = [slot for slot, jet in enumerate(arguments) if jet.first] if order else []
    pairs = list(itertools.combinations_with_replacement(slots, 2)) if order == 2 else []
    args = [jet.value for jet in arguments]
    if per_row and slots:
        rows = np.broadcast_shapes(*map(np.shape, args))
        args = [np.broadcast_to(arg, rows) if slot in slots else arg for slot, arg in enumerate(args)]
    wanted = (*((slot,) for slot in slots), *pairs)
    # Smoothing needs the energy between and beyond the points of the support too.
    kernel = (
        family_of(loss).energy.kernel
        if quantity == ENERGY
        else kernel_for(family_of(loss), quantity, tuple(args))
    )
    reduce = None if per_row else "sum"
    result = evaluate(
        kernel, quantity, tuple(args), wanted, 0, weights, reduce, None, family_of(loss).signature
    )
    if not slots:
        return Jet(result)
    first = dict(zip(slots, result[1 : 1 + len(slots)], strict=True))
    return compose(result[0], first, dict(zip(pairs, result[1 + len(slots) :], strict=True)), arguments)


def scalar_terms(inputs: Inputs, order: int, per_row: bool) -> Jet:
    return kernel_jet(inputs.loss, LOG_PROB, inputs.jets(order), order, inputs.weights, per_row=per_row)


def class_terms(inputs: Inputs, order: int, per_row: bool) -> Jet:
    if inputs.scale_channel is not None:
        return _by_differences(_temperature_gradient, inputs, order, per_row)
    if order == 0 or not inputs.predictions:
        return Jet(inputs.given().log_prob(inputs.y, **_reduction(inputs, per_row)))
    value, gradient = inputs.given().log_prob_and_grad(inputs.y, **_reduction(inputs, per_row))
    jet = Jet(value, {channel: gradient[:, channel[1]] for channel in inputs.predictions})
    if order == 2:
        scale = np.reshape(inputs.scale, (-1, 1))
        logits = inputs.f / scale
        probability = np.exp(logits - logits.max(axis=1, keepdims=True))
        probability /= probability.sum(axis=1, keepdims=True)
        root = (1.0 if inputs.weights is None else np.sqrt(inputs.weights)) / scale[:, 0]
        for channel in inputs.predictions:
            jet.outer[channel] = root * probability[:, channel[1]]
            jet.second[channel, channel] = -root * jet.outer[channel]
    return jet


def vector_terms(inputs: Inputs, order: int, per_row: bool) -> Jet:
    # A small step in a large f would be lost to rounding, so step from zero.
    centred = dataclasses.replace(inputs, y=inputs.y - inputs.f, f=np.zeros(inputs.y.shape))
    return _by_differences(_vector_gradient, centred, order, per_row)


def _reduction(inputs: Inputs, per_row: bool) -> dict[str, Any]:
    return {"weights": inputs.weights, "reduce": None if per_row else "sum"}


def _temperature_gradient(inputs: Inputs, per_row: bool) -> Jet:
    scale = np.full(len(inputs.y), inputs.scale) if per_row else inputs.scale
    value, slope = inputs.given(scale=scale).log_prob_and_grad(
        inputs.y, "scale", **_reduction(inputs, per_row)
    )
    return Jet(value, {inputs.scale_channel: slope * scale})


def _vector_gradient(inputs: Inputs, per_row: bool) -> Jet:
    n = len(inputs.y)
    arguments = {"f": inputs.f} if inputs.predictions else {}
    if inputs.scale_channel is not None:
        column = (n, 1) if family_of(inputs.loss).has_covariance else (n,)
        arguments["scale"] = np.broadcast_to(inputs.scale, column) if per_row else inputs.scale
    for coordinate, _, _ in inputs.shapes.values():
        value = inputs.shape[coordinate.name]
        arguments[coordinate.name] = np.broadcast_to(value, (n, *np.shape(value))) if per_row else value
    if not arguments:
        return Jet(inputs.given().log_prob(inputs.y, **_reduction(inputs, per_row)))
    distribution = inputs.given(**arguments)
    value, found = distribution.log_prob_and_grad(inputs.y, tuple(arguments), **_reduction(inputs, per_row))
    slopes = dict(zip(arguments, found, strict=True))
    jet = Jet(value, {channel: slopes["f"][:, channel[1]] for channel in inputs.predictions})
    if inputs.scale_channel is not None:
        slope = slopes["scale"] * arguments["scale"]
        jet.first[inputs.scale_channel] = slope.reshape(n) if np.ndim(slope) else slope
    for channel, (coordinate, slope, _) in inputs.shapes.items():
        entry = slopes[coordinate.name]
        jet.first[channel] = slope * (entry if coordinate.entry is None else entry[(..., *coordinate.entry)])
    return jet


def _by_differences(
    gradient: Callable[[Inputs, bool], Jet], inputs: Inputs, order: int, per_row: bool
) -> Jet:
    """Second derivatives as central differences of the first, where the kernels give only those."""
    if order == 0:
        return Jet(inputs.given().log_prob(inputs.y, **_reduction(inputs, per_row)))
    jet = gradient(inputs, per_row)
    for b in jet.first if order == 2 else ():
        step = _STEP * natural_step(inputs, b)
        above, below = (gradient(moved(inputs, b, sign * step), per_row).first for sign in (1, -1))
        for a in jet.first:
            if a <= b:
                jet.second[pair(a, b)] = (above[a] - below[a]) / (2 * step)
    return jet


def natural_step(inputs: Inputs, channel: Channel) -> Any:
    """A move in a channel that changes the distribution by about its own width."""
    factor = inputs.shape["chol"] if family_of(inputs.loss).has_covariance else None
    if channel[0] == PREDICTION:
        if factor is None:
            return inputs.scale
        scale = inputs.scale if np.ndim(inputs.scale) == 0 else np.broadcast_to(inputs.scale, inputs.y.shape)
        return factor[channel[1], channel[1]] * (scale[:, channel[1]] if np.ndim(scale) else scale)
    if channel[0] == SHAPE and (coordinate := inputs.shapes[channel][0]).is_linear:
        if factor is not None and coordinate.entry is not None:
            return factor[coordinate.entry[0], coordinate.entry[0]]
        return max(1.0, abs(inputs.shape[coordinate.name]))
    return 1.0


def moved(inputs: Inputs, channel: Channel, step: Any) -> Inputs:
    """The same rows, with one channel moved by ``step``."""
    if channel[0] == SCALE:
        return dataclasses.replace(inputs, scale=inputs.scale * np.exp(step))
    if channel[0] == PREDICTION:
        f = inputs.f.copy()
        f[(slice(None), channel[1])[: f.ndim]] += step
        return dataclasses.replace(inputs, f=f)
    coordinate = inputs.shapes[channel][0]
    old = inputs.shape[coordinate.name]
    before = old if coordinate.entry is None else old[coordinate.entry]
    value, slope, curvature = coordinate.natural(coordinate.internal(before) + step)
    new: Any = value
    if coordinate.entry is not None:
        new = old.copy()
        new[coordinate.entry] = value
    shapes = inputs.shapes | {channel: (coordinate, slope, curvature)}
    return dataclasses.replace(inputs, shape=inputs.shape | {coordinate.name: new}, shapes=shapes)
