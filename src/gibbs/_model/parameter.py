"""The numbers that a family is given: the prediction f, the scale and the shapes."""

from __future__ import annotations

import math
import sys
from math import inf
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Values, at_index, check_values
from gibbs._base.errors import BadValueError
from gibbs._core import Argument, as_array

TINY, HUGE = math.ulp(0.0), sys.float_info.max


class Range(NamedTuple):
    """The closed range of the values that are accepted, and that range in words."""

    low: float = -inf
    high: float = inf
    must_be: str = ""


FINITE = Range(-HUGE, HUGE, "finite")
POSITIVE = Range(TINY, HUGE, "positive and finite")
NON_NEGATIVE = Range(0.0, HUGE, "non-negative and finite")
PROPORTION = Range(TINY, math.nextafter(1, 0), "strictly between 0 and 1")


class Link(NamedTuple):
    """Maps an open interval to the line: the logit between two ends, or the log of the distance from one."""

    low: float = -inf
    high: float = inf

    def __call__(self, value: Values) -> Values:
        if self == IDENTITY:
            return value
        with np.errstate(divide="ignore"):
            above = np.log(np.maximum(value - self.low, 0)) if self.low > -inf else 0.0
            return above - (np.log(np.maximum(self.high - value, 0)) if self.high < inf else 0.0)

    def inverse(self, t: Values) -> tuple[Values, Values, Values]:
        """The value at a point of the line, and its first two derivatives."""
        if self == IDENTITY:
            return t, 1.0, 0.0
        if self.high == inf:
            distance = np.exp(t)
            return self.low + distance, distance, distance
        if self.low == -inf:
            distance = np.exp(-t)
            return self.high - distance, distance, -distance
        with np.errstate(over="ignore"):
            share, rest = 1 / (1 + np.exp(-t)), 1 / (1 + np.exp(t))
        slope = (self.high - self.low) * share * rest
        return self.low + (self.high - self.low) * share, slope, slope * (rest - share)


IDENTITY, LOG, LOGIT = Link(), Link(0.0, inf), Link(0.0, 1.0)


class Parameter(NamedTuple):
    """One of a family's parameters, with all that validation, fitting and the frameworks need of it."""

    name: str
    valid: Range = Range()
    # A scale or shape is learned on its link, and so between that link's ends. f is the link of y's centre.
    link: Link = IDENTITY
    # Whether a fit learns it unasked.
    learned: bool = False
    # Whether it is a fact about each row, which no fit may learn.
    is_data: bool = False
    # How far a search goes before it tries the end itself, and where one may start: nearer to an end, the
    # likelihood can be too flat to lead back. By default both are measured from the loss's own value.
    search: tuple[float, float] | None = None
    starts: tuple[float, float] | None = None
    # False if the likelihood keeps a slope all the way, so that an earlier estimate is a safe start.
    flattens: bool = True
    # The value below which the loss is bounded, however little that shows.
    unbounded_from: float | None = None
    # A value at which log Z has no derivatives, and the one at which to take them instead.
    singular_at: tuple[float, float] | None = None
    # How it broadcasts; see `Argument`. With two row axes it is a Cholesky factor.
    row_axes: int = 0
    stretches: bool = False
    per_sample: bool = False
    is_whole: bool = False
    # Its row is one of cuts, which never fall, and has a length of its own.
    ordered: bool = False

    @property
    def is_cholesky(self) -> bool:
        return self.row_axes == 2

    @property
    def argument(self) -> Argument:
        axes = self.row_axes
        return Argument(
            self.name, *self.valid, row_axes=axes, stretches=self.stretches, per_sample=self.per_sample
        )

    def check_whole(self, value: object) -> None:
        if self.is_whole:
            check_values(self.name, as_array(self.name, value), lambda x: np.floor(x) < x, self.valid.must_be)

    def frozen(self, value: object) -> Values:
        """A checked, read-only copy of a value that is to be kept."""
        array = np.array(as_array(self.name, value), dtype=np.float64)
        check_values(self.name, array, np.isnan, "a number")
        self.argument.check(array)
        self.check_whole(array)
        if self.ordered:
            check_order(self.name, array)
        array.flags.writeable = False
        return array if array.ndim else float(array)


def check_order(name: str, values: Values) -> None:
    array = np.asarray(values)
    if not array.ndim or not array.shape[-1]:
        raise ValueError(f"{name} needs a last axis of at least one element; got shape {array.shape}")
    if (falls := array[..., 1:] < array[..., :-1]).any():
        *row, k = (int(i) for i in np.unravel_index(falls.argmax(), falls.shape))
        got = f"{array[*row, k + 1]} after {array[*row, k]}{at_index((*row, k + 1))}"
        where = f", in row {row[0]}" if len(row) == 1 else ""
        raise BadValueError(f"{name} must be in increasing order; got {got}{where}", name, (*row, k + 1))


F = Parameter("f", learned=True)
VECTOR_F = F._replace(row_axes=1)
SCALE = Parameter("scale", POSITIVE, LOG, learned=True)
# A divisor of logits is confounded with them.
TEMPERATURE = SCALE._replace(learned=False, per_sample=True)
