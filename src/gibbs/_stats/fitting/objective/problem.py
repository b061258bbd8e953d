"""A model together with its data: the objective of the search."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._model.parameter import IDENTITY

from .kinks import Kink, find_kinks
from .model import Model
from .nonlinear import Nonlinear
from .outcomes import Ranges
from .predictors import EPSILON
from .rows import ArrayRows, Block, Rows, with_width
from .taylor import Taylor
from .terms import Inputs


def typical_size(sizes: Array, tied: float = 0.0) -> float:
    """The median of the sizes above ``tied``, or 0: neither ties nor wild values move it."""
    usual = sizes[(sizes > tied) & (sizes < np.inf)]
    return float(np.partition(usual, len(usual) // 2)[len(usual) // 2]) if len(usual) else 0.0


@dataclasses.dataclass
class Point:
    """A function's value, gradient and negated Hessian at ``theta``. Without a Hessian, that is 0-d."""

    theta: Array
    value: float
    gradient: Array
    information: Array


@dataclasses.dataclass(frozen=True)
class Region:
    """Where theta may go, and how far in one step. It keeps ``constraint @ theta`` as it starts."""

    lower: Array
    upper: Array
    stride: Array
    keeps_slope: Array  # a limit of these is a maximum if the function is higher there and still rising
    constraint: Array | None = None

    def holding(self, index: int | slice | Sequence[int] | Array, theta: Array) -> Region:
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[index] = upper[index] = theta[index]
        return Region(lower, upper, self.stride, self.keeps_slope, self.constraint)


@dataclasses.dataclass(frozen=True)
class Problem:
    model: Model
    rows: Rows
    sample: Block  # some clean rows, for whatever needs only a rough idea of the data
    total: float
    count: int  # of the rows with a weight above 0
    magnitude: Array  # a typical |y| after the shift, per output
    fine: Array  # a small one, which no share of wild values inflates
    floor: Array  # a smaller scale cannot be told from the rounding of y
    ridge: float = 0.0
    symmetric: bool = False  # penalise the logits' coefficients about their mean
    sampling: bool = False  # the weights do not count rows
    spread: Values = 0.0  # a typical change of f, per output, where no learned scale tells
    zoom: float = 1.0  # the share of the noise's width that matters to f

    @property
    def mean_weight(self) -> float:
        return self.total / self.count

    @property
    def is_censored(self) -> bool:
        return Ranges.of(self.sample) is not None

    @property
    def is_plain(self) -> bool:
        """Whether every row's log-probability is that of one loss at an exact y."""
        return self.model.core is self.model.family and not self.is_censored

    @property
    def memory(self) -> ArrayRows:
        """The rows, for the jobs that need them all in memory."""
        if not isinstance(self.rows, ArrayRows):
            raise ValueError("this needs the rows in memory, but the fit was made from chunked arrays")
        return self.rows

    def with_model(self, **changes: object) -> Problem:
        return dataclasses.replace(self, model=dataclasses.replace(self.model, **changes))  # type: ignore[arg-type]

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
                outputs -= 1 / (len(outputs) + 1)
            out[mean.span, mean.span] = np.kron(outputs, self.ridge * slopes.T @ slopes)
        return out

    def evaluate(self, theta: Array, order: int, terms: Callable[[Inputs], Taylor] | None = None) -> Point:
        sums = with_width(self.model.working_width, self.model.sums, theta, order, terms)
        value, gradient, information = self.rows.sum(sums)
        if self.ridge:
            penalty = self.penalty()
            pull = penalty @ theta
            value, gradient = value - pull @ theta / 2, gradient - pull
            information = information + penalty if order == 2 else information
        return Point(theta, value, gradient, np.asarray(information))

    def widths(self, theta: Array) -> Array:
        """A typical width of each output's noise."""
        model = self.model
        ones = np.ones(model.width or 1)
        factor = np.diagonal(model.shape(theta)["chol"]) if model.family.has_covariance else ones
        return model.scale.typical(theta) * factor

    def units(self, theta: Array) -> Array:
        """For each coefficient, a change that moves the typical row's distribution by about its own width."""
        model, mean, widths = self.model, self.model.mean, self.widths(theta)
        units = np.ones(model.size)
        of_f = self.zoom * np.maximum(widths * model.family.has_scale, self.spread)
        if isinstance(mean, Nonlinear):
            units[mean.span] = mean.units(theta[mean.span], of_f)
        else:
            units[mean.span] = np.repeat(of_f[mean.outputs], mean.design.size)
        for p in model.shapes:
            if p.size and p.parameter.link == IDENTITY:
                units[p.span] = (
                    widths[0 if model.has_cuts else p.entry[0]] if p.entry else max(1.0, abs(theta[p.first]))
                )
        return units

    def resolution(self, theta: Array) -> float:
        """The rounding error of a residual, as a share of the noise's width."""
        model, mean = self.model, self.model.mean
        if not mean.size or not model.has_residuals:
            return 0.0
        # In a whitened design, the coefficients have the size of f.
        f, epsilon = theta[mean.span], EPSILON
        if isinstance(mean, Nonlinear):
            f, epsilon = mean.predict(theta, self.sample), mean.epsilon
        size = np.minimum(self.magnitude, np.abs(f).max() + self.fine)
        widths = self.widths(theta) if model.family.has_scale else self.spread
        return min(1e-2, float(epsilon * (size / widths).max()) / self.zoom)

    def region(self, theta: Array, constraint: Array | None = None) -> Region:
        model = self.model
        lower, upper, stride = np.full((3, model.size), [[-np.inf], [np.inf], [np.inf]])
        keeps_slope = np.zeros(model.size, dtype=bool)
        for p in model.shapes:
            if p.parameter.link != IDENTITY and p.entry is None:
                # A long step could pass the maximum and land where the likelihood is flat.
                stride[p.span] = 1.25
        for p in model.bounded:
            lower[p.first], upper[p.first] = [theta[p.first]] * 2 if p.name in model.pinned else p.limits
            keeps_slope[p.first] = not p.parameter.flattens
        return Region(lower, upper, stride, keeps_slope, constraint)

    def kinks(self, theta: Array) -> tuple[Kink, ...]:
        family, energy = self.model.core, self.model.core.energy
        at_zero = family.is_residual and self.model.mean.size and not family.is_quadratic
        if family.has_logits or not family.is_scalar or self.model.has_cuts:
            return ()
        if not (at_zero or energy.may_have_breakpoints or energy.switches):
            return ()
        return find_kinks(self.model.inputs_of(theta, self.sample.take(slice(0, 256)), 0).core())
