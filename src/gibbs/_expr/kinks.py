"""Derivatives exactly at a kink, from the two one-sided derivatives of the whole loss."""

from __future__ import annotations

import math
from functools import partial

from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.graph import Graph, Node, ancestry, rewritten
from gibbs._expr.operations import Trait, having

JUMPS, BRANCHES = having(Trait.JUMP), having(Trait.JUMP | Trait.KINK)
# Branches that meet to within their rounding make a kink, not a jump.
_CONTINUITY = 1e-12


class CarefulDifferentiator:
    """Derivatives of ``value`` that are also right where a branch is tied.

    The slope there is the subgradient nearest to zero, and the curvature the larger of the two sides'. At a
    jump only the side to which the point belongs counts.
    """

    def __init__(self, graph: Graph, value: Node) -> None:
        self._algebra = CarefulAlgebra(graph)
        self._graph = graph
        self._value = value
        self._differentiate = Differentiator(self._algebra)
        self._branches = [node for node in ancestry([value]) if node.op in BRANCHES]
        self._sides: dict[Node, list[Node]] = {}

    def __call__(self, *variables: Node) -> Node:
        g = self._graph
        ops = {node.op for node in self._branches if node.inputs & variables[0].inputs}
        if not ops:
            return self._differentiate(self._value, *variables)
        sides = self._sides_of(variables[0])
        left, right = (self._differentiate(side, *variables) for side in sides)
        if ops & JUMPS:
            has_left, has_right = self._is_attached(sides[0], left), self._is_attached(sides[1], right)
            left = g(
                "where",
                has_left,
                left,
                g("where", has_right, right, self._differentiate(self._value, *variables)),
            )
            right = g("where", has_right, right, left)
        if len(variables) == 2 and variables[0] is variables[1]:
            return g("where", g("less", g("absolute", left), g("absolute", right)), right, left)
        nearest_zero = g("maximum", g("minimum", left, right), g("minimum", g("maximum", left, right), 0))
        if len(variables) == 1 or not variables[1].is_invariant:
            return nearest_zero
        # At a cusp the slope stays 0 as a shape moves, whatever infinities its two sides hold.
        is_cusp = g("equal", g("absolute", self._differentiate(sides[1], variables[0])), math.inf)
        return g("where", g("minimum", is_cusp, g("equal", self(variables[0]), 0)), 0, nearest_zero)

    def _is_attached(self, side: Node, derivative: Node) -> Node:
        g = self._graph
        slack = g("multiply", g("add", g("absolute", self._value), 1), _CONTINUITY)
        meets = g("less", g("absolute", g("subtract", side, self._value)), slack)
        return g("minimum", meets, g("equal", derivative, derivative))

    def _sides_of(self, variable: Node) -> list[Node]:
        """The loss with its ties broken as they are just below, and just above, the variable's value."""
        if variable not in self._sides:
            rules = (partial(self._untied, variable, side) for side in (-1, 1))
            self._sides[variable] = [rewritten([self._value], rule)[0] for rule in rules]
        return self._sides[variable]

    def _untied(self, variable: Node, side: int, op: str, *args: Node) -> Node:
        g, zero = self._graph, self._algebra.zero
        if op not in BRANCHES:
            return g(op, *args)
        a, b = args if len(args) == 2 else (args[0], zero)
        slope = self._differentiate(g("subtract", a, b), variable)
        if slope is zero:
            return g(op, *args)
        bend = self._differentiate(slope, variable)
        drift = g("where", g("not_equal", slope, 0), self._algebra.times(side, slope), bend)
        tied = g("equal", a, b)
        first, second = g("where", tied, drift, a), g("where", tied, 0, b)
        match op:
            case "sign":
                return g("sign", first)
            case "absolute":
                return g("signed", g("sign", first), a)
            case "minimum":
                return g("where", g("less", second, first), b, a)
            case "maximum":
                return g("where", g("less", first, second), b, a)
        return g(op, first, second)
