"""Interval bounds of an energy between two nodes of a rule, as expressions that each row evaluates.

A step of the energy is resolved on a piece if its operand moves too little there to make a feature that both
ends miss. What is resolved shows at the nodes, and so in the rule's estimate of its error. The rest is rough.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial, reduce
from math import inf
from typing import NamedTuple

from gibbs._backends.intervals import in_bounded_operations
from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import COMPARISONS, Graph, Node, Y, ancestry, rewritten
from gibbs._expr.stable import load

_STEPS = COMPARISONS | {"floor", "rint", "remainder"}
_FALLING = {"erfc", "trigamma", "stirling"}
_VALLEYS = {"absolute": 0.0, "square": 0.0, "logcosh": 0.0, "gammaln": 1.4616321449683623}
# Those that are singular at the start of their domain, and so are resolved by the ratio of distances from it.
_STARTS = {"log1p": -1.0} | dict.fromkeys(("sqrt", "log", "gammaln", "digamma", "trigamma", "stirling"), 0.0)


class Enclosure(NamedTuple):
    """In (low y, f, scale, *shapes, high y, ℓ at low, ℓ at high, the most that a resolved operand moves)."""

    # No value of −ℓ on the piece is greater.
    greatest: Expression
    # The log of the most density that the two ends may not show.
    unseen: Expression


@lru_cache(128)
def enclosure(energy: Expression, is_residual: bool, n_args: int) -> Enclosure:
    g, value, _ = load(energy, is_residual)
    low, (high, start, end, reach) = g.input(Y), map(g.input, range(n_args, n_args + 4))
    value = in_bounded_operations(g, value)
    (value,) = rewritten([value], partial(_operation, g))
    arithmetic = _Arithmetic(value, _Span(low, high, g.constant(0)), reach)
    span, rise = arithmetic.span(value), arithmetic.rise(value)
    least = g("where", span.low > -inf, span.low, -inf)
    for bound in start + rise.low, end - rise.high:
        least = g("where", bound > least, bound, least)
    is_seen = g("minimum", span.rough < 1, least >= g("minimum", start, end) - 1)
    unseen = g("where", is_seen, g("log", span.rough), 0) - least
    return Enclosure(Expression.of(-least), Expression.of(unseen))


class _Span(NamedTuple):
    """The range of a step on the piece, and how much of that is rough."""

    low: Node
    high: Node
    rough: Node

    @property
    def ends(self) -> list[Node]:
        return list(dict.fromkeys((self.low, self.high)))

    @property
    def width(self) -> Node:
        return self.low.graph("where", self.low < self.high, self.high - self.low, 0)

    @property
    def size(self) -> Node:
        return _extreme("maximum", [abs(x) for x in self.ends])

    @property
    def distance_from_zero(self) -> Node:
        return _extreme("maximum", [self.low, -self.high, self.low.graph.constant(0)])

    @property
    def negated(self) -> _Span:
        return _Span(-self.high, -self.low, self.rough)


def _extreme(op: str, values: list[Node]) -> Node:
    return reduce(partial(values[0].graph, op), values)


def _operation(g: Graph, op: str, *args: Node) -> Node:
    return g("logaddexp", 0, *args) if op == "softplus" else g(op, *args)


class _Arithmetic:
    def __init__(self, value: Node, y: _Span, reach: Node) -> None:
        self.g, self.m, self.y, self.reach = value.graph, CarefulAlgebra(value.graph), y, reach
        self._spans, self._differentiate = {y.low: y}, Differentiator(self.m)
        # The gap between two exponents often cancels, and would seem to move far more than it does.
        self._gaps: dict[tuple[_Span, ...], _Span] = {}
        for node in ancestry([value]):
            if node.op == "logaddexp" and all(x.inputs & 1 << Y for x in node.args):
                gap = node.args[0] - node.args[1]
                rise, plain = self.rise(gap), self.span(gap)
                tight = _Span(gap + rise.low, gap + rise.high, plain.rough)
                self._gaps[tuple(map(self.span, node.args))] = self._either(
                    self.g("minimum", rise.width < plain.width, tight.low < inf), tight, plain
                )

    def rise(self, result: Node) -> _Span:
        """How far it can move from its value at the low end, by its slope, unless it may jump."""
        g, width = self.g, self.y.high - self.y.low
        slope = self.span(in_bounded_operations(g, self._differentiate(result, self.y.low)))
        rise = _Span(g("minimum", slope.low, 0) * width, g("maximum", slope.high, 0) * width, self.m.zero)
        for step in ancestry([result]):
            if step.op in _STEPS:
                rise = self._either(self.span(step).rough > 0, _Span(*map(g.constant, (-inf, inf, 0))), rise)
        return rise

    def span(self, result: Node) -> _Span:
        g, spans = self.g, self._spans
        for node in ancestry([result], lambda x: () if x in spans else x.args):
            if node in spans:
                continue
            args = [spans[arg] for arg in node.args]
            if node.inputs & 1 << Y:
                spans[node] = self._function(node.op, *args) if len(args) == 1 else self._step(node.op, *args)
            else:
                point = _operation(g, node.op, *(x.low for x in args)) if args else node
                spans[node] = _Span(point, point, g.constant(0))
        return spans[result]

    def _step(self, op: str, a: _Span, b: _Span, *rest: _Span) -> _Span:
        g, m = self.g, self.m
        match op:
            case "add":
                return _Span(a.low + b.low, a.high + b.high, m.add(a.rough, b.rough))
            case "subtract":
                return self._step("add", a, b.negated)
            case "multiply":
                corners = [m.multiply(x, y) for x in a.ends for y in b.ends]
                rough = m.add(m.multiply(a.size, b.rough), m.multiply(b.size, a.rough))
                return _Span(_extreme("minimum", corners), _extreme("maximum", corners), rough)
            case "divide":
                return self._step("multiply", a, self._reciprocal(b))
            case "remainder":
                whole = self._function("floor", self._step("divide", a, b))
                plain, wraps = self._step("subtract", a, self._step("multiply", whole, b)), whole.rough > 0
                return self._either(wraps, _Span(-b.size, b.size, b.size * 2), plain)
            case "maximum" | "logaddexp":
                low, high = g(op, a.low, b.low), g(op, a.high, b.high)
                gap = self._gaps.get((a, b)) or self._step("subtract", a, b)
                corner = self._corner(op, gap, _Span(low, high, m.zero).width)
                # An operand that stays far below the other counts for little.
                weights = (
                    g("exp", g("minimum", x.high - y.low, 0)) if op == "logaddexp" else x.high > y.low
                    for x, y in ((a, b), (b, a))
                )
                return _Span(low, high, reduce(m.add, map(m.multiply, weights, (a.rough, b.rough)), corner))
            case "where":
                (c,) = rest
                low, high = g("minimum", b.low, c.low), g("maximum", b.high, c.high)
                both = _Span(low, high, _Span(low, high, m.zero).width)
                return self._either(a.distance_from_zero > 0, b, self._either(a.size > 0, both, c))
        if op == "equal":
            ever = g("minimum", b.high >= a.low, a.high >= b.low)
            always = g("minimum", b.low >= a.high, a.low >= b.high)
        else:
            always, ever = g(op, a.high, b.low), g(op, a.low, b.high)
        return _Span(always, ever, ever - always)

    def _either(self, test: Node, a: _Span, b: _Span) -> _Span:
        return _Span(*(self.g("where", test, x, y) for x, y in zip(a, b, strict=True)))

    def _corner(self, op: str, gap: _Span, width: Node) -> Node:
        """What is rough where one straight branch turns into another, as ``gap`` passes 0."""
        g, distance = self.g, gap.distance_from_zero
        if op in ("maximum", "absolute"):
            return g("where", g("minimum", gap.low < 0, gap.high > 0), width, 0)
        return g("where", gap.width < self.reach, 0, g("where", distance > 0, g("exp", -distance), width))

    def _reciprocal(self, x: _Span) -> _Span:
        g = self.g
        if x.low is x.high:
            return _Span(1 / x.low, 1 / x.low, x.rough)
        has_pole = g("minimum", x.low < 0, x.high > 0)
        # A zero takes the sign of the inside.
        low = g("where", has_pole, -inf, g("where", x.low < 0, -1, 1) / abs(x.high))
        high = g("where", has_pole, inf, g("where", x.low < 0, -1, 1) / abs(x.low))
        return self._resolved(x.size < x.distance_from_zero * g("exp", self.reach), x, low, high)

    def _resolved(self, is_resolved: Node, x: _Span, low: Node, high: Node) -> _Span:
        """Where it is, no slope of the function is many times its mean slope."""
        g, width = self.g, _Span(low, high, x.rough).width
        share = g("minimum", self.m.divide(self.m.times(4, x.rough), x.width), 1)
        return _Span(low, high, g("where", is_resolved, self.m.multiply(share, width), width))

    def _function(self, op: str, x: _Span) -> _Span:
        g, start = self.g, _STARTS.get(op)
        if op == "negative":
            return x.negated
        low, high = self._range(op, x)
        width = _Span(low, high, x.rough).width
        if op in _STEPS:
            return _Span(low, high, width)
        if op in ("absolute", "softplus", "logcosh"):
            return _Span(low, high, self.m.add(x.rough, self._corner(op, x, width)))
        if op == "square":
            return _Span(low, high, self.m.multiply(x.size * 2, x.rough))
        if start is not None:
            is_resolved = x.high - start < (x.low - start) * g("exp", self.reach)
        elif op in ("arctan", "arcsinh"):
            is_resolved = g("arcsinh", x.high) - g("arcsinh", x.low) < self.reach
        elif op == "log_ndtr":
            is_resolved = x.width < self.reach * g("maximum", -x.high, 1)
        else:
            is_resolved = x.width < self.reach
        return self._resolved(is_resolved, x, low, high)

    def _range(self, op: str, x: _Span) -> tuple[Node, Node]:
        g, start = self.g, _STARTS.get(op)
        a, b = (
            _operation(g, op, end if start is None else g("maximum", end, start)) for end in (x.low, x.high)
        )
        if op in ("sin", "cos"):
            first, last = (end / math.tau - (op == "sin") / 4 for end in (x.low, x.high))
            has_top, has_bottom = (g("floor", last - turn) >= first - turn for turn in (0, 0.5))
            return g("where", has_bottom, -1, g("minimum", a, b)), g("where", has_top, 1, g("maximum", a, b))
        low, high = (b, a) if op in _FALLING else (a, b)
        if op in _VALLEYS:
            low, high = g(op, g("minimum", g("maximum", x.low, _VALLEYS[op]), x.high)), g("maximum", a, b)
        if op in ("gammaln", "digamma", "trigamma"):  # they have poles below 0
            low, high = g("where", x.low < 0, -inf, low), g("where", x.low < 0, inf, high)
        return low, high
