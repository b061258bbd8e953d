"""The arithmetic in which derivatives are written, in a fast and a careful flavour."""

from __future__ import annotations

from gibbs._expr.graph import Graph, Node


class CarefulAlgebra:
    """Arithmetic in which an exact zero beats infinity and NaN, as in the slope of ``abs(u) ** 0.5`` at 0."""

    is_careful = True

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.zero = graph.constant(0)
        self.one = graph.constant(1)

    def __call__(self, op: str, *operands: Node | float) -> Node:
        return self.graph(op, *operands)

    def add(self, a: Node, b: Node) -> Node:
        if a is self.zero or b is self.zero:
            return b if a is self.zero else a
        return self.graph("add", a, b)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.add(a, self.negative(b))

    def negative(self, a: Node) -> Node:
        return a if a is self.zero else self.graph("negative", a)

    def multiply(self, a: Node, b: Node) -> Node:
        if a is self.zero or b is self.zero:
            return self.zero
        return self.graph("multiply" if _is_ordinary(a) or _is_ordinary(b) else "multiply_zero", a, b)

    def divide(self, a: Node, b: Node) -> Node:
        return a if a is self.zero else self.graph("divide" if _is_ordinary(b) else "divide_zero", a, b)

    def times(self, number: float, a: Node) -> Node:
        return self.multiply(self.graph.constant(number), a)

    def sign(self, a: Node) -> Node:
        return self.graph("sign", a)

    def power_less_one(self, power: Node) -> Node:
        return self.graph("power", power.args[0], power.args[1] - 1)


class FastAlgebra(CarefulAlgebra):
    """Plain arithmetic that gathers the factors which are invariant over samples into one coefficient.

    Its results can be NaN or infinite where the careful ones are not, and are then computed again.
    """

    is_careful = False

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._factors: dict[Node, tuple[Node, Node]] = {}
        # Powers whose slope was got by dividing by their base, which fails once they underflow.
        self.divided_powers: dict[Node, None] = {}

    def add(self, a: Node, b: Node) -> Node:
        if a is self.zero or b is self.zero:
            return b if a is self.zero else a
        (p, x), (q, y) = self._split(a), self._split(b)
        if x is y:
            return self._join(self.graph("add", p, q), x)
        if p is q:
            return self._join(p, self.graph("add", x, y))
        if self.graph("negative", p) is q:
            return self._join(p, self.graph("subtract", x, y))
        if q.equals(-1):
            return self.graph("subtract", a, y)
        return self.graph("subtract", b, x) if p.equals(-1) else self.graph("add", a, b)

    def negative(self, a: Node) -> Node:
        coefficient, rest = self._split(a)
        return a if a is self.zero else self._join(self.graph("negative", coefficient), rest)

    def multiply(self, a: Node, b: Node) -> Node:
        if a is self.zero or b is self.zero:
            return self.zero
        (p, x), (q, y) = self._split(a), self._split(b)
        return self._join(self.graph("multiply", p, q), self.graph("multiply", x, y))

    def divide(self, a: Node, b: Node) -> Node:
        if a is self.zero:
            return a
        (p, x), (q, y) = self._split(a), self._split(b)
        return self._join(self.graph("divide", p, q), self.graph("divide", x, y))

    def sign(self, a: Node) -> Node:
        return self.graph("copysign", 1, a)

    def power_less_one(self, power: Node) -> Node:
        self.divided_powers[power] = None
        return self.divide(power, power.args[0])

    def coefficients_in(self, nodes: list[Node]) -> list[Node]:
        """The gathered coefficients that these nodes apply, which may underflow before the products do."""
        coefficients = (self._factors[node][0] for node in nodes if node in self._factors)
        return [x for x in coefficients if x.op in ("multiply", "divide", "square", "negative")]

    def _split(self, a: Node) -> tuple[Node, Node]:
        return (a, self.one) if a.is_invariant else self._factors.get(a) or (self.one, a)

    def _join(self, coefficient: Node, rest: Node) -> Node:
        if coefficient.equals(0):
            return self.zero
        if coefficient is self.one or rest is self.one:
            return rest if coefficient is self.one else coefficient
        node = (
            self.graph("negative", rest)
            if coefficient.equals(-1)
            else self.graph("multiply", coefficient, rest)
        )
        if node.index > rest.index:  # not so if a double negation has been undone
            self._factors[node] = coefficient, rest
        return node


def _is_ordinary(a: Node) -> bool:
    return a.is_constant and 0 < abs(a.value) < float("inf")
