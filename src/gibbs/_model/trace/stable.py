"""Common phrases that overflow or cancel as written, replaced by equal ones that do not."""

from __future__ import annotations

import math
from functools import partial, reduce

from gibbs._model.trace.expression import Expression
from gibbs._model.trace.graph import SCALE, F, Graph, Node, Y

_MAX_NODES = 500_000
_TOO_LARGE = f"the derivatives asked of this loss need more than {_MAX_NODES} operations: simplify the loss"
_MAX_MIXTURE_DEPTH = 6


def load(expression: Expression, is_residual: bool) -> tuple[Graph, Node, Node]:
    """A new graph, the expression's value in it, and its variable: u for a residual loss, else y."""
    graph = Graph(_MAX_NODES, _TOO_LARGE)
    variable = graph.input(Y)
    if is_residual:
        variable = graph("divide", graph("subtract", variable, graph.input(F)), graph.input(SCALE))
    return graph, expression.build(graph, partial(_stable, graph), {Y: variable}), variable


def _stable(graph: Graph, op: str, *args: Node) -> Node:
    node = graph(op, *args)
    if node.op not in ("log", "log1p", "sqrt"):
        return node
    (x,) = node.args
    if node.op == "sqrt":
        return graph("absolute", x.args[0]) if x.op == "square" else node
    if node.op == "log" and x.op == "cosh":
        return graph("logcosh", x.args[0])
    if node.op == "log" and x.op == "expit":
        return graph("negative", graph("logaddexp", 0, graph("negative", x.args[0])))
    if x.inputs and (logs := _logs_of_terms(graph, x, _MAX_MIXTURE_DEPTH)):
        if node.op == "log1p":
            logs.append(graph.constant(0))
        return reduce(partial(graph, "logaddexp"), logs)
    if node.op == "log" and x.op == "add":
        for one, rest in (x.args, x.args[::-1]):
            if one.equals(1):
                return graph("log1p", rest)
    return node


def _logs_of_terms(graph: Graph, x: Node, depth: int) -> list[Node] | None:
    """The log of each term, if x is a sum of exponentials with positive constant weights."""
    if x.op == "exp":
        return [x.args[0]]
    if x.is_constant:
        return [graph.constant(math.log(x.value))] if 0 < x.value < math.inf else None
    if x.op not in ("add", "multiply", "divide") or depth == 0:
        return None
    left, right = (_logs_of_terms(graph, arg, depth - 1) for arg in x.args)
    if not left or not right:
        return None
    if x.op == "add":
        return left + right
    if x.op == "multiply" and len(left) == 1:
        left, right = right, left
    if len(right) > 1:
        return None
    return [graph("add" if x.op == "multiply" else "subtract", term, right[0]) for term in left]
