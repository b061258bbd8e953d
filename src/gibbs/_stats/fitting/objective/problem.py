"""A model together with its data: the objective that the solver climbs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .jets import Jet
from .kinks import Kink, find_kinks
from .model import LinearMean, Model
from .rows import Array, ArrayRows, Block, Rows, with_width

EPSILON = float(np.finfo(float).eps)


def typical_size(sizes: Array, tied: float = 0.0) -> float:
    """The median of the sizes above ``tied``, or 0: neither ties nor wild values move it."""
    usual = sizes[(sizes > tied) & (sizes < np.inf)]
    return float(np.partition(usual, len(usual) // 2)[len(usual) // 2]) if len(usual) else 0.0


@dataclasses.dataclass
class Point:
    """A function's value, gradient and negated Hessian at ``theta``."""

    theta: Array
    value: float
    gradient: Array
    information: Any = None


@dataclasses.dataclass(frozen=True)
class Region:
    """Where the parameters may go, and how far in one step. They keep ``constraint @ theta`` as it starts."""

    lower: Array
    upper: Array
    stride: Array
    leaps: Array  # a limit of these is a maximum if the function is higher there and still rising
    constraint: Array | None = None

    def holding(self, index: Any, theta: Array) -> Region:
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[index] = upper[index] = theta[index]
        return dataclasses.replace(self, lower=lower, upper=upper)


@dataclasses.dataclass(frozen=True)
class Problem:
    model: Model
    rows: Rows
    sample: Block  # some clean rows, for whatever needs only a rough idea of the data
    total: float
    count: int  # of the rows with a weight above 0
    magnitude: Array  # a typical |y| after the shift, per output
    floor: Array  # a smaller scale cannot be told from the rounding of y, per output
    fine: Array  # a small |y| after the shift, per output, which no share of wild values inflates
    ridge: float = 0.0
    symmetric: bool = False  # penalise the logits' coefficients about their mean
    spread: Any = 0.0  # a typical change of f, per output, where no learned scale tells
    zoom: float = 1.0  # the share of the noise's width that matters to f
    sampling: bool = False  # the weights do not count rows

    @property
    def mean_weight(self) -> float:
        return self.total / self.count

    @property
    def memory(self) -> ArrayRows:
        """The rows, for the jobs that need them all in memory."""
        if not isinstance(self.rows, ArrayRows):
            raise ValueError("this needs the rows in memory, but the fit was made from chunked arrays")
        return self.rows

    def with_model(self, **changes: Any) -> Problem:
        return dataclasses.replace(self, model=dataclasses.replace(self.model, **changes))

    def on_sample(self, sample: Block) -> Problem:
        """The same problem on fewer rows, with the penalty in proportion."""
        total = sample.total_weight()
        ridge = self.ridge * total / self.total
        return dataclasses.replace(self, rows=ArrayRows(sample), total=total, count=len(sample), ridge=ridge)

    def penalty(self) -> Array:
        """The Hessian of the ridge penalty."""
        mean, out = self.model.mean, np.zeros((self.model.size, self.model.size))
        if self.ridge:
            slopes = mean.design.to_natural()[int(mean.design.intercept) :]
            outputs = np.eye(len(mean.outputs))
            if self.symmetric and mean.reference and len(outputs) > 1:
                outputs -= 1 / mean.width
            out[: mean.size, : mean.size] = np.kron(outputs, self.ridge * slopes.T @ slopes)
        return out

    def evaluate(self, theta: Array, order: int, terms: Callable[..., Jet] | None = None) -> Point:
        sums = with_width(self.model.working_width, self.model.sums, theta, order, terms)
        value, gradient, information = self.rows.sum(sums)
        if self.ridge:
            penalty = self.penalty()
            pull = penalty @ theta
            value, gradient, information = value - pull @ theta / 2, gradient - pull, information + penalty
        return Point(theta, value, gradient, information if order == 2 else None)

    def widths(self, theta: Array) -> Array:
        """A typical width of each output's noise."""
        model = self.model
        if model.n_scales:
            logs = [theta[model.scale_place(j).start] for j in range(model.n_scales)]
            scale = np.exp(np.clip(logs, -700, 700))
        elif model.scale is None:
            scale = np.median(np.asarray(self.sample.scale), axis=0)
        else:
            scale = model.scale
        if model.family.has_covariance:
            scale = scale * np.diagonal(model.shape(theta)["chol"])
        return scale * np.ones(model.width or 1)

    def units(self, theta: Array) -> Array:
        """For each parameter, a change that moves the typical row's distribution by about its own width."""
        model, units = self.model, np.ones(self.model.size)
        widths = self.widths(theta)
        of_f = (
            np.maximum(widths, self.spread) if model.family.has_scale else self.spread * np.ones(len(widths))
        )
        of_f = of_f * self.zoom
        if isinstance(model.mean, LinearMean):
            units[: model.mean.size] = np.repeat(of_f[model.mean.outputs], model.mean.design.size)
        elif model.mean.size:
            units[: model.mean.size] = model.mean.units(theta[: model.mean.size], of_f)
        for i, coordinate in enumerate(model.coordinates, model.first_shape):
            if coordinate.is_linear:
                units[i] = (
                    max(1.0, abs(theta[i])) if coordinate.entry is None else widths[coordinate.entry[0]]
                )
        return units

    def resolution(self, theta: Array) -> float:
        """The rounding error of a residual, as a share of the noise's width."""
        if not self.model.mean.size or not self.model.family.predicts_y:
            return 0.0
        widths = self.widths(theta) if self.model.family.has_scale else self.spread
        mean, size = self.model.mean, self.magnitude
        f = (
            theta[: mean.size]
            if isinstance(mean, LinearMean)
            else mean.predict(theta[: mean.size], self.sample)
        )
        size = np.minimum(size, np.abs(f).max() + self.fine)
        return min(1e-2, float(getattr(mean, "epsilon", EPSILON) * np.max(size / widths)) / self.zoom)

    def region(self, theta: Array, constraint: Array | None = None) -> Region:
        model = self.model
        lower, upper, stride = np.full((3, model.size), [[-np.inf], [np.inf], [np.inf]])
        leaps = np.zeros(model.size, dtype=bool)
        for i, coordinate in enumerate(model.coordinates, model.first_shape):
            (lower[i], upper[i]), leaps[i] = coordinate.limits, not coordinate.flattens
            if not coordinate.is_linear and coordinate.entry is None:
                # A long step could pass the maximum and land where the likelihood is flat.
                stride[i] = 1.25
        held = [model.first_shape + i for i in model.pinned]
        return Region(lower, upper, stride, leaps, constraint).holding(held, theta)

    def kinks(self, theta: Array) -> tuple[Kink, ...]:
        if not self.model.family.predicts_number:
            return ()
        return find_kinks(next(self.model.inputs(theta, self.sample.take(slice(0, 256)))))
