"""What the form of an expression shows of its values: their signs, and whether they are finite."""

from __future__ import annotations

import math
from typing import NamedTuple

from gibbs._expr.graph import COMPARISONS, Node, ancestry

_BOUNDED = {"sign", "tanh", "expit", "sech_squared", "sin", "cos", "arctan", "erf", "erfc"}
_SIZES = {"absolute", "square", "signed", "hypot", "logcosh"}
# These are finite and not negative, if their first operand is so and any other is positive.
_ON_SIZES = {"sqrt", "log1p", "log1p_scaled", "log1p_excess", "saturated"}


class Fact(NamedTuple):
    """A finite value is one with no pole, infinite argument or exponential. A product may still overflow."""

    may_be_negative: bool = True
    may_be_zero: bool = True
    may_be_positive: bool = True
    is_finite: bool = False

    @classmethod
    def of_range(cls, low: float, high: float) -> Fact:
        is_finite = math.isfinite(low) and math.isfinite(high)
        return cls(not low >= 0, not (low > 0 or high < 0), not high <= 0, is_finite)

    @property
    def is_positive(self) -> bool:
        return not (self.may_be_negative or self.may_be_zero)

    @property
    def negated(self) -> Fact:
        return self._replace(may_be_negative=self.may_be_positive, may_be_positive=self.may_be_negative)


class Facts(dict[Node, Fact]):
    """Of any node, from those of the arguments."""

    def __missing__(self, result: Node) -> Fact:
        for node in ancestry([result], lambda x: () if x in self else x.args):
            if node.is_constant:
                self[node] = Fact.of_range(node.value, node.value)
            elif node not in self:
                self[node] = _fact(node.op, [self[x] for x in node.args]) if node.args else Fact()
        return self[result]


def _fact(op: str, args: list[Fact]) -> Fact:
    args = args[1:] if op == "where" else args
    a, b, is_finite = args[0], args[-1], all(x.is_finite for x in args)
    if op == "subtract":
        op, b = "add", b.negated
    below, above = a.may_be_negative or b.may_be_negative, a.may_be_positive or b.may_be_positive
    match op:
        case "negative":
            return a.negated
        case "add":
            return Fact(below, (below and above) or (a.may_be_zero and b.may_be_zero), above, is_finite)
        case "multiply" | "multiply_zero" | "divide" | "divide_zero":
            below = (a.may_be_negative and b.may_be_positive) or (a.may_be_positive and b.may_be_negative)
            above = (a.may_be_negative and b.may_be_negative) or (a.may_be_positive and b.may_be_positive)
            return Fact(
                below, True, above, a.is_finite and not b.may_be_zero if "divide" in op else is_finite
            )
        case "where" | "minimum" | "maximum":
            is_capped = op == "minimum" and not below and (a.is_finite or b.is_finite)
            below = a.may_be_negative and b.may_be_negative if op == "maximum" else below
            return Fact(below, a.may_be_zero or b.may_be_zero, above, is_finite or is_capped)
        case "exp":
            return Fact(False, is_finite=not a.may_be_positive)
        case "log":
            return Fact(is_finite=is_finite and a.is_positive)
        case "copysign":
            return Fact(is_finite=a.is_finite)
    if op in _ON_SIZES and not a.may_be_negative and all(x.is_positive for x in args[1:]):
        return Fact(False, a.may_be_zero or op != "sqrt", is_finite=a.is_finite)
    if op in COMPARISONS or op == "is_huge":
        return Fact(False, is_finite=True)
    return Fact(op not in _SIZES, is_finite=is_finite and (op in _SIZES or op in _BOUNDED))
