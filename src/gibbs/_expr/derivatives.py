"""Symbolic derivatives, in forms that neither overflow nor cancel before their result does."""

from __future__ import annotations

import math

from gibbs._backends.lowering import is_cheap_exponent
from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.graph import COMPARISONS, Node, ancestry

_PIECEWISE_CONSTANT = COMPARISONS | {"sign", "copysign", "shift"}
_SLOPES = {"gammaln": "digamma", "digamma": "trigamma", "sinh": "cosh", "cosh": "sinh"}
_SLOPES |= {"sin": "cos", "logcosh": "tanh", "tanh": "sech_squared"}


class Differentiator:
    """Forward-mode derivatives, in which a branch of ``where`` that is not taken never meets the result."""

    def __init__(self, algebra: CarefulAlgebra) -> None:
        self.algebra = algebra
        # Powers whose slope was got by dividing by their base, which fails once they underflow.
        self.divided_powers: dict[Node, None] = {}
        self._known: dict[Node, dict[Node, Node]] = {}

    def __call__(self, result: Node, *variables: Node) -> Node:
        """The derivative in each of the variables in turn. A variable's own operands are not looked at."""
        for variable in variables:
            result = self._derivative(result, variable)
        return result

    def _derivative(self, result: Node, variable: Node) -> Node:
        zero = self.algebra.zero
        known = self._known.setdefault(variable, {variable: self.algebra.one})

        def carriers(node: Node) -> tuple[Node, ...]:
            if node in known or not node.inputs & variable.inputs or node.op in _PIECEWISE_CONSTANT:
                return ()
            return node.args[1:] if node.op in ("where", "signed") else node.args

        for node in ancestry([result], carriers):
            if node not in known:
                slopes = [known[arg] for arg in carriers(node)]
                known[node] = zero if all(d is zero for d in slopes) else self._rule(node, slopes)
        return known[result]

    def _rule(self, node: Node, slopes: list[Node]) -> Node:
        if node.op == "where":
            return self.algebra.graph("where", node.args[0], *slopes)
        if node.op == "signed":  # abs(x), with the sign of x decided elsewhere
            return self.algebra.multiply(node.args[0], slopes[0])
        if len(slopes) == 1:
            return self._unary(node, node.args[0], slopes[0])
        return self._binary(node, node.args[0], node.args[1], slopes[0], slopes[1])

    def _unary(self, node: Node, x: Node, dx: Node) -> Node:
        m, g, op = self.algebra, self.algebra.graph, node.op
        # Quotients have dx on top, so that their own derivatives never square a large denominator.
        match op:
            case "negative":
                return m.negative(dx)
            case "log":
                return m.divide(dx, x)
            case "log1p":
                return m.divide(dx, g("add", x, 1))
            case "sqrt":
                return m.times(0.5, m.divide(dx, g("add", node, 0) if m.is_careful else node))  # not by -0.0
            case "arctan":
                return m.divide(dx, g("add", g("square", x), 1))
            case "arcsinh":
                return m.divide(dx, g("hypot", x, 1))
            case "absolute":
                slope = g("sign", x) if m.is_careful else g("copysign", 1, x)
            case "square":
                slope = m.times(2, x)
            case "exp" | "expm1":
                slope = g("exp", x)
            case "cos":
                slope = m.negative(g("sin", x))
            case "expit":
                slope = m.multiply(node, g("expit", g("negative", x)))
            case "sech_squared":
                slope = m.times(-2, m.multiply(node, g("tanh", x)))
            case "erf" | "erfc":
                height = (2 if op == "erf" else -2) / math.sqrt(math.pi)
                slope = m.times(height, g("exp", g("negative", g("square", x))))
            case _:
                slope = g(_SLOPES[op], x)
        return m.multiply(slope, dx)

    def _binary(self, node: Node, a: Node, b: Node, da: Node, db: Node) -> Node:
        m, g = self.algebra, self.algebra.graph
        match node.op:
            case "add":
                return m.add(da, db)
            case "subtract":
                return m.subtract(da, db)
            case "multiply" | "multiply_zero":
                return m.add(m.multiply(da, b), m.multiply(a, db))
            case "divide" | "divide_zero":
                return m.divide(m.subtract(da, m.multiply(node, db)), b)
            case "minimum":
                return g("where", g("less", b, a), db, da)
            case "maximum":
                return g("where", g("less", a, b), db, da)
            case "power":
                through_base = m.zero if da is m.zero else self._power_slope(node, a, b, da)
                return m.add(through_base, m.multiply(m.multiply(node, g("log", a)), db))
            case "hypot":
                return m.add(m.multiply(g("cosine", a, b), da), m.multiply(g("cosine", b, a), db))
            case "cosine":  # a / hypot(a, b)
                sine = g("cosine", b, a)
                turn = m.subtract(m.multiply(sine, da), m.multiply(node, db))
                return m.divide(m.multiply(sine, turn), g("hypot", a, b))
            case "logaddexp":
                gap = g("subtract", a, b)
                return m.add(m.multiply(g("expit", gap), da), m.multiply(g("expit", g("negative", gap)), db))
            case _:
                log, base = (g("log", b), b) if node.op == "xlogy" else (g("log1p", b), g("add", b, 1))
                return m.add(m.multiply(da, log), m.divide(m.multiply(a, db), base))

    def _power_slope(self, node: Node, base: Node, exponent: Node, slope: Node) -> Node:
        m, g = self.algebra, self.algebra.graph
        if m.is_careful or is_cheap_exponent(exponent):
            lower = g("power", base, g("subtract", exponent, 1))
        else:
            self.divided_powers[node] = None
            lower = m.divide(node, base)
        return m.multiply(m.multiply(exponent, lower), slope)
