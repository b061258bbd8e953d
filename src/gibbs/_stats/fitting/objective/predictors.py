"""How one parameter of a loss depends on the row: not at all, as the data says, or by a linear model."""

from __future__ import annotations

import dataclasses
import math
from functools import cached_property

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._model.parameter import IDENTITY, Parameter

from .design import CONSTANT, Design
from .rows import Block

EPSILON = float(np.finfo(float).eps)
# Unless the parameter says otherwise, a search stops a millionth short of a bound, or at a million.
_REACH = math.log(1e6)


@dataclasses.dataclass
class View:
    """The derivatives of one channel, in one block, by the coefficients at ``place``."""

    design: Design
    matrix: Array | None
    place: slice

    def dense(self, n: int) -> Array:
        return self.design.dense(self.matrix, n)


@dataclasses.dataclass(eq=False)
class Predictor:
    """A parameter on its link, from the coefficients that begin at ``theta[first]``."""

    parameter: Parameter
    design: Design = CONSTANT
    width: int | None = None  # the number of outputs, if each has its own value
    reference: bool = False  # the first output is held at 0
    start: float = 0.0  # where the search for an intercept begins
    entry: tuple[int, ...] | None = None  # its place in the parameter, if that is an array
    first: int = 0

    @cached_property
    def name(self) -> str:
        return self.parameter.name

    @cached_property
    def matrix(self) -> str:
        """The name of the design's matrix among the rows' arrays."""
        return "X" if self.name == "f" else f"{self.name}_X"

    @cached_property
    def outputs(self) -> range:
        """Those that are estimated."""
        return range(int(self.reference), self.width or 1)

    @cached_property
    def size(self) -> int:
        return len(self.outputs) * self.design.size

    @cached_property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)

    @cached_property
    def intercepts(self) -> list[int]:
        return [self.place(j).start for j in self.outputs if self.design.intercept]

    @property
    def varies(self) -> bool:
        """Whether it differs from row to row."""
        return not self.design.is_constant

    def place(self, output: int) -> slice:
        first = self.first + (output - self.reference) * self.design.size
        return slice(first, first + self.design.size)

    def predict(self, theta: Array, block: Block, output: int | None = None) -> Values:
        """The rows' values, for one output or for all. Those that are estimated are on the link."""
        raise NotImplementedError

    def value(self, theta: Array, block: Block, output: int | None) -> Values:
        """The same as an argument of the loss."""
        value = self.predict(theta, block, output)
        if self.size and self.parameter.link is not IDENTITY:
            value = self.parameter.link.inverse(value)[0]
        is_column = self.parameter.row_axes and self.varies and np.ndim(value) == 1
        return np.reshape(value, (-1, 1)) if is_column else value

    def typical(self, theta: Array) -> Values:
        """The value in a typical row."""
        return self.parameter.link.inverse(theta[self.intercepts if self.width else self.first])[0]

    def view(self, theta: Array, block: Block, output: int) -> View:
        return View(self.design, block.get(self.matrix), self.place(output))


@dataclasses.dataclass(eq=False)
class Fixed(Predictor):
    """A value that is given, perhaps by output. If it comes ``by_row``, ``given`` is a typical one."""

    given: Values = 0.0
    by_row: bool = False
    outputs = range(0)

    @property
    def varies(self) -> bool:
        return self.by_row

    def predict(self, theta: Array, block: Block, output: int | None = None) -> Values:
        value = block[self.name] if self.by_row else self.given
        is_by_output = (
            output is not None and getattr(value, "ndim", 0) == 1 + self.by_row + self.parameter.row_axes
        )
        return np.asarray(value)[..., output][()] if is_by_output else value

    def typical(self, theta: Array) -> Values:
        return self.given


class Linear(Predictor):
    """A linear model. Values of the parameter that come with the rows are its offset, on the link."""

    def predict(self, theta: Array, block: Block, output: int | None = None) -> Array:
        if self.width and output is None:
            table = np.zeros((len(block), self.width))
            for j in self.outputs:
                table[:, j] = self.predict(theta, block, j)
            if self.reference and block.f is not None:
                table[:, 0] = block.f[:, 0]
            return table
        coefficients = theta[self.place(output or 0) if self.width else self.span]
        values = self.design.predict(block.get(self.matrix), len(block), coefficients)
        offset = block.get(self.name)
        return values if offset is None else values + (offset[:, output or 0] if offset.ndim == 2 else offset)


@dataclasses.dataclass(eq=False)
class Constant(Predictor):
    """One number for all rows. On its link, a search keeps within ``limits`` and begins within ``starts``."""

    limits: tuple[float, float] = (-math.inf, math.inf)
    starts: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def at(cls, parameter: Parameter, value: float) -> Constant:
        """A shape that is learned from this value on."""
        link, given = parameter.link, float(parameter.link(value))
        if link == IDENTITY:
            return cls(parameter, start=given)
        # With one bound there is no natural unit, so the given value supplies it.
        middle = given if math.isfinite(given) and math.isinf(link.high - link.low) else 0.0
        limits, starts = (middle - _REACH, middle + _REACH), (middle - 3, middle + 3)
        if ends := parameter.search:
            limits, starts = (float(link(ends[0])), float(link(ends[1]))), (-3.0, 3.0)
        if ends := parameter.starts:
            starts = float(link(ends[0])), float(link(ends[1]))
        return cls(parameter, start=min(max(given, starts[0]), starts[1]), limits=limits, starts=starts)

    def predict(self, theta: Array, block: Block, output: int | None = None) -> Values:
        return theta[self.first + (output or 0) * bool(self.width)]

    def restart(self, t: float) -> float:
        """Where to start, given the estimate from similar data."""
        low, high = self.starts if self.parameter.flattens else self.limits
        return min(max(t, low), high)
