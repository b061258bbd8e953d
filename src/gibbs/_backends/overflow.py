"""An expression with a second branch wherever a logarithm, root or quotient undoes an overflow.

The kernels do such a sample again with a wider exponent. Arrays on a device cannot be looked at first.
"""

from __future__ import annotations

import sys

from gibbs._backends.facts import Facts
from gibbs._expr.graph import Node, ancestry

_SCALINGS = {"negative", "absolute", "add", "subtract", "multiply", "divide"}


def without_overflow(value: Node, variable: Node, facts: Facts) -> Node:
    """``variable`` is u or y."""
    rescue, new = _Rescue(facts), {variable: variable}
    for node in ancestry([value], lambda x: () if x is variable else x.args):
        if node is not variable:
            new[node] = (
                rescue(node.graph.node(node.op, *map(new.__getitem__, node.args))) if node.args else node
            )
    return new[value]


class _Rescue:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        # Those that can overflow at finite arguments.
        self.large: set[Node] = set()

    def __call__(self, node: Node) -> Node:
        g, op, a, b = node.graph, node.op, node.args[0], node.args[-1]
        if op == "divide" and b in self.large:
            sign = g("copysign", 1, a) * g("copysign", 1, b)
            return g("where", _overflows(b), sign * g("exp", self.log(a) - self.log(b, True)), node)
        if op == "log1p_gap" and b in self.large:
            return g("where", _overflows(b), a + self.log(b, True), node)
        if a in self.large and op in ("sqrt", "log", "log1p", "log1p_scaled", "saturated"):
            return self._undone(node, a, b)
        if self._may_overflow(node):
            self.large.add(node)
        return node

    def _may_overflow(self, node: Node) -> bool:
        a = node.args[0]
        if node.is_invariant or (node.op == "exp" and not self.facts[a].may_be_positive):
            return False
        if node.op in ("exp", "square", "power"):
            return True
        if node.op in ("where", "minimum", "maximum"):
            return bool(self.large.intersection(node.args[-2:]))
        is_product = node.op == "multiply" and not any(x.is_invariant for x in node.args)
        return is_product or (node.op in _SCALINGS and bool(self.large.intersection(node.args)))

    def _undone(self, node: Node, x: Node, n: Node) -> Node:
        g, op, has_n = node.graph, node.op, len(node.args) == 2
        # At an infinite n nothing is undone.
        overflows, root = _overflows(x / n if has_n else x), self._root(x)
        if op == "saturated":
            return g("where", overflows, n, node)
        if root and op == "sqrt":
            return g("where", overflows, root, node)
        if root:  # one logarithm serves both branches
            root = root * g("sqrt", g("minimum", n, sys.float_info.max)) if has_n else root
            return g(op, g("where", overflows, root, x), *node.args[1:]) * g("where", overflows, 2, 1)
        log = self.log(x, True)
        far = g("exp", log * 0.5) if op == "sqrt" else n * (log - g("log", n)) if has_n else log
        return g("where", overflows, far, node)

    def _parts(self, x: Node) -> tuple[Node, Node] | None:
        """The operand that makes it large, and the other, if that depends on neither y nor f."""
        pairs = (x.args, x.args[::-1]) if len(x.args) == 2 and x.op in _SCALINGS else ()
        return next(((a, b) for a, b in pairs if a in self.large and b.is_invariant), None)

    def _root(self, x: Node) -> Node | None:
        """Of a huge x, if that is one square, scaled and moved."""
        if x.op == "square":
            return None if x.args[0] in self.large else _size(x.args[0])
        if not (parts := self._parts(x)) or not (root := self._root(parts[0])):
            return None
        return root if x.op in ("add", "subtract") else x.graph(x.op, root, x.graph("sqrt", _size(parts[1])))

    def log(self, x: Node, is_huge: bool = False) -> Node:
        """log |x|."""
        g = x.graph
        if x not in self.large:
            return g("log", _size(x))
        a, b = x.args[0], x.args[-1]
        match x.op:
            case "exp":
                return a
            case "where":
                return g("where", a, self.log(x.args[1], is_huge), self.log(b, is_huge))
            case "minimum" | "maximum":
                return g("where", g("equal", x, a), self.log(a, is_huge), self.log(b, is_huge))
            case "negative" | "absolute" | "square" | "power":
                return self.log(a, is_huge) * (b if x.op == "power" else 2 if x.op == "square" else 1)
            case "multiply" | "divide":
                is_huge = is_huge and bool(self._parts(x))
                return g(
                    "add" if x.op == "multiply" else "subtract", self.log(a, is_huge), self.log(b, is_huge)
                )
        if not self._parts(x):
            first, second = self.log(a), self.log(b)
            top = g("shift", first, second)
            parts = (g("copysign", 1, part) * g("exp", log - top) for part, log in ((a, first), (b, second)))
            return top + g("log", _size(g(x.op, *parts)))
        far = self.log(a if a in self.large else b, True)
        return far if is_huge else g("where", _overflows(x), far, g("log", _size(x)))


def _overflows(x: Node) -> Node:
    return x.graph("is_huge", x)


def _size(x: Node) -> Node:
    """|x|, with no kink for a derivative to compare the sides of."""
    return abs(x) if x.is_constant else x.graph("signed", x.graph("copysign", 1, x), x)
