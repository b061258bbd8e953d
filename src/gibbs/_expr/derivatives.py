"""Symbolic derivatives, by the rules in the table of operations."""

from __future__ import annotations

from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.expression import Expression
from gibbs._expr.graph import Node, ancestry
from gibbs._expr.operations import OPERATIONS
from gibbs._expr.stable import load


class Differentiator:
    """Forward-mode derivatives, in which a branch of ``where`` that is not taken never meets the result."""

    def __init__(self, algebra: CarefulAlgebra) -> None:
        self.algebra = algebra
        self._known: dict[Node, dict[Node, Node]] = {}

    def __call__(self, result: Node, *variables: Node) -> Node:
        """The derivative in each of the variables in turn. A variable's own operands are not looked at."""
        for variable in variables:
            result = self._derivative(result, variable)
        return result

    def _derivative(self, result: Node, variable: Node) -> Node:
        m = self.algebra
        known = self._known.setdefault(variable, {variable: m.one})

        def carriers(node: Node) -> tuple[Node, ...]:
            if node in known or not node.args or not node.inputs & variable.inputs:
                return ()
            return node.args[OPERATIONS[node.op].smooth_in]

        for node in ancestry([result], carriers):
            if node in known:
                continue
            slopes = [known[arg] for arg in carriers(node)]
            if all(slope is m.zero for slope in slopes):
                known[node] = m.zero
            elif (row := OPERATIONS[node.op]).derivative:
                known[node] = row.derivative(m, node, *node.args, *slopes)
            elif row.lowering and (lowered := row.lowering(m.graph, *node.args)):
                known[node] = self._derivative(lowered, variable)
            else:
                raise NotImplementedError(f"{node.op} has no derivative")
        return known[result]


def slope_of(expression: Expression, position: int) -> Expression:
    graph, value, _ = load(expression, False)
    return Expression.of(Differentiator(CarefulAlgebra(graph))(value, graph.input(position)))
