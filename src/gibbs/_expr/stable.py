"""Common phrases that overflow or cancel as written, replaced by equal ones that do not."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from gibbs._expr.expression import Expression
from gibbs._expr.graph import SCALE, F, Graph, Node, Y

_MAX_NODES = 500_000
_TOO_LARGE = f"the derivatives asked of this loss need more than {_MAX_NODES} operations: simplify the loss"
_MAX_MIXTURE_DEPTH = 6


def load(expression: Expression, is_residual: bool, data: Sequence[int] = ()) -> tuple[Graph, Node, Node]:
    """A new graph, the expression's value in it, and its variable: u for a residual loss, else y."""
    graph = Graph(_MAX_NODES, _TOO_LARGE, data)
    variable = graph.input(Y)
    if is_residual:
        variable = graph("divide", graph("subtract", variable, graph.input(F)), graph.input(SCALE))
    return graph, build(graph, expression, variable), variable


def build(graph: Graph, expression: Expression, variable: Node | None = None) -> Node:
    return expression.build(graph, partial(_stable, graph), {Y: variable} if variable else {})


def _stable(graph: Graph, op: str, *args: Node) -> Node:
    node = graph(op, *args)
    if node.op == "power" and node.args[0].op == "square" and node.args[1].is_invariant:
        (base,), exponent = node.args[0].args, node.args[1]
        return graph("power", graph("absolute", base), graph("multiply", exponent, 2))
    if node.op not in ("log", "log1p", "sqrt"):
        return node
    (x,) = node.args
    if node.op == "sqrt":
        return graph("absolute", x.args[0]) if x.op == "square" else node
    if node.op == "log" and x.op == "cosh":
        return graph("logcosh", x.args[0])
    if node.op == "log" and x.op == "expit":
        return graph("negative", graph("logaddexp", 0, graph("negative", x.args[0])))
    if x.inputs and (terms := _mixture(graph, x, _MAX_MIXTURE_DEPTH)):
        if node.op == "log1p":
            terms.append((graph.constant(1), graph.constant(0)))
        is_mixture = any(not exponent.is_invariant for _, exponent in terms)
        # log1p keeps the digits of a small sum, which shifting would lose.
        if is_mixture and (node.op == "log" or all(weight.value > 0 for weight, _ in terms)):
            return _log_of_mixture(graph, terms)
    if node.op == "log" and x.op == "add":
        for one, rest in (x.args, x.args[::-1]):
            if one.equals(1):
                return graph("log1p", rest)
    return node


def _mixture(graph: Graph, x: Node, depth: int) -> list[tuple[Node, Node]] | None:
    """The (weight, exponent) of each term, if x is a sum of exponentials whose weights are invariant."""
    if x.is_invariant:
        return [(x, graph.constant(0))]
    if x.op == "exp":
        return [(graph.constant(1), x.args[0])]
    if x.op not in ("add", "multiply", "divide") or depth == 0:
        return None
    left, right = (_mixture(graph, arg, depth - 1) for arg in x.args)
    if not left or not right:
        return None
    if x.op == "add":
        return left + right
    if x.op == "multiply" and len(left) == 1:
        left, right = right, left
    if len(right) > 1:
        return None
    (factor, power), combine = right[0], "add" if x.op == "multiply" else "subtract"
    return [
        (graph(x.op, weight, factor), _joined(graph, combine, exponent, power)) for weight, exponent in left
    ]


def _joined(graph: Graph, op: str, a: Node, b: Node) -> Node:
    return a if b.equals(0) else b if a.equals(0) and op == "add" else graph(op, a, b)


def _log_of_mixture(graph: Graph, terms: list[tuple[Node, Node]]) -> Node:
    if len(terms) == 1 or all(weight.value > 0 for weight, _ in terms):
        logs = [_joined(graph, "add", exponent, graph("log", weight)) for weight, exponent in terms]
        return reduce(partial(graph, "logaddexp"), logs)
    # A weight may be zero or negative, so it stays outside. The shift cancels, and is not differentiated.
    shift = reduce(partial(graph, "shift"), [exponent for _, exponent in terms])
    parts = [graph("multiply", weight, graph("exp", graph("subtract", x, shift))) for weight, x in terms]
    return graph("add", shift, graph("log", reduce(partial(graph, "add"), parts)))
