"""An expression as a program of interval bounds."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from gibbs._expr.expression import Expression
from gibbs._expr.graph import Graph, Node, Y, ancestry, rewritten
from gibbs._expr.operations import OPERATIONS
from gibbs._expr.stable import load
from gibbs._native.quadrature import BOUNDED, Bounds


def make_bounds(expression: Expression, is_residual: bool) -> Bounds:
    graph, value, _ = load(expression, is_residual)
    nodes = sorted(ancestry([in_bounded_operations(graph, value)]), key=_reads_y)
    place = {node: index for index, node in enumerate(nodes)}
    return Bounds([(x.op, *map(place.__getitem__, x.args)) if x.args else _leaf(x) for x in nodes])


def in_bounded_operations(graph: Graph, value: Node) -> Node:
    return _without_overflow(graph, rewritten([value], partial(_bounded, graph))[0])


def _leaf(node: Node) -> tuple[str, float]:
    return node.op, node.value if node.is_constant else int(node.value)


def _reads_y(node: Node) -> bool:
    return bool(node.inputs & 1 << Y)


def _bounded(graph: Graph, op: str, *operands: Node | float) -> Node:
    """The operation in those that the kernel can bound."""
    if op in BOUNDED:
        return graph(op, *operands)
    for rule in (OPERATIONS[op].bound, OPERATIONS[op].lowering):
        if rule and (node := rule(partial(_bounded, graph), *map(graph.lift, operands))):
            return node
    raise NotImplementedError(f"{op} has no interval bound")


class _Scaled(NamedTuple):
    """factor * exp(exponent)."""

    factor: Node
    exponent: Node

    @property
    def log(self) -> Node:
        return _plus(self.exponent, self.factor.graph("log", self.factor))

    @property
    def log_size(self) -> Node:
        return _Scaled(abs(self.factor), self.exponent).log


def _plus(a: Node, b: Node) -> Node:
    return b if a.equals(0) else a if b.equals(0) else a + b


def _without_overflow(g: Graph, value: Node) -> Node:
    """Carries exponentials as their exponents, up to the logarithm or the quotient that undoes them.

    A density such as exp(z) / (1 + exp(z))² would otherwise be inf / inf on most of the line.
    """
    plain: dict[Node, Node] = {}
    scaled: dict[Node, _Scaled] = {}
    for node in ancestry([value]):
        op, args = node.op, [plain[arg] for arg in node.args]
        plain[node] = g(op, *args) if args else node
        held = [arg in scaled for arg in node.args]
        if not (any(held) or (op in ("exp", "expm1") and _reads_y(node))):
            continue
        parts = [scaled.get(arg) or _Scaled(plain[arg], g.constant(0)) for arg in node.args]
        if op in ("log", "log1p"):
            plain[node] = _logarithm(g, op, parts[0], plain[node])
        elif result := _scaled(g, op, args, parts):
            scaled[node] = result
            if (op == "divide" and held[1]) or (op in ("multiply", "subtract") and all(held)):
                plain[node] = result.factor * g("exp", result.exponent)
    return plain[value]


def _logarithm(g: Graph, op: str, x: _Scaled, plain: Node) -> Node:
    return g("where", x.factor < 0, plain, g("softplus", x.log_size)) if op == "log1p" else x.log


def _scaled(g: Graph, op: str, args: list[Node], parts: list[_Scaled]) -> _Scaled | None:
    (a, x), (b, y) = parts[-min(2, len(parts))], parts[-1]
    match op:
        case "exp":
            return _Scaled(g.constant(1), args[0])
        case "expm1":
            return _Scaled(g("tanh", args[0] * 0.5), g("softplus", args[0]))
        case "negative" | "absolute" | "square" | "sqrt":
            return _Scaled(g(op, a), x * {"square": 2, "sqrt": 0.5}.get(op, 1))
        case "multiply" | "divide":
            return _Scaled(g(op, a, b), x - y if op == "divide" else _plus(x, y))
        case "where":
            return _Scaled(g(op, args[0], a, b), g(op, args[0], x, y))
        case "add" | "subtract":
            first, second = parts[0].log_size, parts[1].log_size
            sign, other = (g("where", factor < 0, -1, 1) for factor in (a, b if op == "add" else -b))
            share = g("where", g("equal", sign, other), 1, g("tanh", (first - second) * 0.5))
            return _Scaled(sign * share, g("logaddexp", first, second))
    return None
