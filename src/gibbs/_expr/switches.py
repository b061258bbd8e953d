"""Where a traced loss has kinks and jumps: its switching functions, and their roots in closed form."""

from __future__ import annotations

import math
from typing import NamedTuple

from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import COMPARISONS, SCALE, F, Graph, Node, Y, ancestry
from gibbs._expr.kinks import BRANCHES, JUMPS
from gibbs._expr.operations import OPERATIONS, Trait, having
from gibbs._expr.stable import load

_MAX_ROOTS = 32  # of one switch
_MAX_DEPTH = 40
_NEVER_NEGATIVE, _POSITIVE = having(Trait.NON_NEGATIVE), having(Trait.POSITIVE)
_KEEP_ZERO = having(Trait.KEEPS_ZERO)


class Switching(NamedTuple):
    """A function whose zeros are kinks or jumps. ``roots`` are those, in u or y, or None if unsolved."""

    function: Expression
    jump: bool
    roots: tuple[Expression, ...] | None
    inputs: int


def find_switchings(expression: Expression) -> list[Switching]:
    """Those that depend on the variable and may have a zero, the inner ones first."""
    graph, value, _ = load(expression, is_residual=False)
    nodes = ancestry([value])
    solver = _Solver(graph, nodes)
    jumps: dict[Node, bool] = {}
    for node in nodes:
        if function := solver.switching_function(node):
            jumps[function] = jumps.get(function, False) or node.op in JUMPS
    found = []
    for function, jump in jumps.items():
        roots = solver.solve(function, graph.constant(0), _MAX_DEPTH)
        if roots is not None:
            roots = [
                root for root in dict.fromkeys(roots) if not root.is_constant or math.isfinite(root.value)
            ]
        if roots != []:
            solved = None if roots is None else tuple(map(Expression.of, roots))
            found.append(Switching(Expression.of(function), jump, solved, function.inputs))
    return found


def unstandardised(root: Expression) -> Expression:
    """The place in y of a root in u."""
    graph, u, _ = load(root, is_residual=False)
    return Expression.of(graph("add", graph.input(F), graph("multiply", graph.input(SCALE), u)))


def _varies(node: Node) -> bool:
    return bool(node.inputs & 1 << Y)


class _Solver:
    """Solves an equation by undoing one operation at a time. It may return too many roots, never too few."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self._graph = graph
        self._variable = graph.input(Y)
        self._differentiate = Differentiator(CarefulAlgebra(graph))
        self._signs: dict[Node, int] = {}
        self._logical: set[Node] = set()
        self._degrees: dict[Node, float] = {}
        self._solved: dict[tuple[Node, Node], list[Node] | None] = {}
        for node in nodes:
            self._study(node)

    def switching_function(self, node: Node) -> Node | None:
        if not node.args or all(arg in self._logical or not _varies(arg) for arg in node.args):
            return None  # logic on comparisons switches only where they do
        a, b = node.args[0], node.args[-1]
        if node.op in BRANCHES and len(node.args) == 2:
            if a is b or any(x.is_constant and not math.isfinite(x.value) for x in node.args):
                return None
            # One orientation for u < c and c < u, so that they are one switch.
            first, second = sorted(node.args, key=lambda x: (not _varies(x), x.index))
            function = self._graph("subtract", first, second)
            self._study(function)
        elif node.op in ("absolute", "sign", "sqrt") or (node.op == "power" and b.value % 1 != 0):
            function = a
        elif node.op == "hypot" and (a.equals(0) or b.equals(0)):
            function = b if a.equals(0) else a
        else:
            return None
        while function.op in ("absolute", "negative"):
            function = function.args[0]
        return function if _varies(function) and self._signs[function] < 2 else None

    def solve(self, node: Node, target: Node, depth: int) -> list[Node] | None:
        """The values of the variable at which ``node`` equals ``target``, or jumps across it."""
        if (node, target) not in self._solved:
            roots = self._solve(node, target, depth) if depth else None
            self._solved[node, target] = None if roots is None or len(roots) > _MAX_ROOTS else roots
        return self._solved[node, target]

    def _solve(self, node: Node, target: Node, depth: int) -> list[Node] | None:
        if node is self._variable:
            return [target]
        if not _varies(node) or node.op in JUMPS or (target.is_constant and math.isnan(target.value)):
            return []  # a step has a switch of its own
        equations = self._equations(node, target)
        if equations is None:
            return self._polynomial_roots(node, target) if self._degrees[node] <= 2 else None
        solutions = [self.solve(part, value, depth - 1) for part, value in equations]
        return None if None in solutions else [root for roots in solutions for root in roots or ()]

    def _equations(self, node: Node, target: Node) -> list[tuple[Node, Node]] | None:
        """Simpler equations whose roots include this one's."""
        g, op, a, b = self._graph, node.op, node.args[0], node.args[-1]
        if op in ("minimum", "maximum", "where"):
            return [(branch, target) for branch in node.args[-2:]]
        if target.equals(0) and (op in _KEEP_ZERO or (op == "power" and not _varies(b)) or op == "divide"):
            return [(a, target)]
        if target.equals(0) and op == "multiply":
            return [(a, target), (b, target)]
        if inverse := OPERATIONS[op].inverse:
            return [(a, g(inverse, target))]
        if op == "sqrt":
            return [(a, g("square", self._unless_negative(target)))]
        if op in ("absolute", "square"):
            return self._either_sign(
                a, self._unless_negative(target) if op == "absolute" else g("sqrt", target)
            )
        if len(node.args) == 1 or (_varies(a) and _varies(b)):
            return None
        part, other = (a, b) if _varies(a) else (b, a)
        match op:
            case "subtract" if target.equals(0):
                return [(part, other)]
            case "add":
                return [(part, g("subtract", target, other))]
            case "multiply":
                return [(part, g("divide", target, other))]
            case "subtract":
                return [(part, g("add", target, b) if part is a else g("subtract", a, target))]
            case "divide":
                return [(part, g("multiply", target, b) if part is a else g("divide", a, target))]
            case "hypot":
                return self._either_sign(
                    part, g("sqrt", g("subtract", g("square", target), g("square", other)))
                )
            case "power" if part is a:
                return self._either_sign(a, g("power", g("absolute", target), g("divide", 1, b)))
        return None

    def _unless_negative(self, x: Node) -> Node:
        return self._graph("where", self._graph("less", x, 0), math.nan, x)

    def _either_sign(self, node: Node, size: Node) -> list[tuple[Node, Node]]:
        return [(node, size)] if self._signs[node] else [(node, self._graph("negative", size)), (node, size)]

    def _polynomial_roots(self, node: Node, target: Node) -> list[Node]:
        g = self._graph
        slope = self._differentiate(node, self._variable)
        c, b = g("subtract", self._at_zero(node), target), self._at_zero(slope)
        a = g("multiply", self._at_zero(self._differentiate(slope, self._variable)), 0.5)
        if a.equals(0):
            return [g("negative", g("divide", c, b))]
        # The form that does not cancel, and still gives the one root when a is 0.
        root = g("sqrt", g("subtract", g("square", b), g("multiply", g("multiply", a, c), 4)))
        q = g("multiply", g("add", b, g("where", g("less", b, 0), g("negative", root), root)), -0.5)
        return [g("divide", q, a), g("divide", c, q)]

    def _at_zero(self, node: Node) -> Node:
        g = self._graph

        def plain(op: str, *args: Node) -> Node:
            return g(op.removesuffix("_zero"), *args)

        return Expression.of(node).build(g, plain, {Y: g.constant(0)})

    def _study(self, node: Node) -> None:
        if node.op in COMPARISONS or (
            node.op in ("minimum", "maximum") and all(arg in self._logical for arg in node.args)
        ):
            self._logical.add(node)
        self._signs[node] = self._sign(node)
        self._degrees[node] = self._degree(node)

    def _sign(self, node: Node) -> int:
        """2 if it is positive (but for a shape that is exactly 0), 1 if it is never negative, else 0."""
        signs = [self._signs.get(arg, 0) for arg in node.args]
        if node.is_constant:
            return (node.value >= 0) + (node.value > 0)
        if node.op in _POSITIVE:
            return 2
        if node.op in _NEVER_NEGATIVE:
            return 2 if 2 in signs or not all(map(_varies, node.args)) else 1
        if node.op == "maximum" or (node.op == "add" and all(signs)):
            return max(signs)
        if node.op in ("multiply", "divide", "minimum"):
            return min(signs)
        return signs[0] if node.op in ("power", "log1p") else 0

    def _degree(self, node: Node) -> float:
        """As a polynomial in the variable; infinite if it is none."""
        if not _varies(node) or node is self._variable:
            return float(_varies(node))
        degrees = [self._degrees[arg] for arg in node.args]
        if node.op in ("add", "subtract", "negative") or (node.op == "divide" and degrees[1] == 0):
            return max(degrees)
        return degrees[0] + degrees[-1] if node.op in ("multiply", "square") else math.inf
