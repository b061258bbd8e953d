"""A graph of scalar operations in which equal subexpressions are one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

# The positions of a kernel's arguments, as in block.h.
Y, F, SCALE, SHAPE = range(4)

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
_COMMUTATIVE = frozenset({"add", "multiply", "multiply_zero", "hypot", "equal", "not_equal"})


def _operator(op: str, reflected: bool = False) -> Callable[[Node, Node | float], Node]:
    return lambda a, b: a.graph(op, b, a) if reflected else a.graph(op, a, b)


class Node:
    """One operation. ``inputs`` has bit i set if it depends on argument i. Its operators make more nodes."""

    __slots__ = ("args", "graph", "index", "inputs", "op", "value")

    def __init__(self, graph: Graph, op: str, args: tuple[Node, ...], value: float, index: int, inputs: int):
        self.graph = graph
        self.op = op
        self.args = args
        self.value = value  # a constant's value or an input's position; else NaN
        self.index = index  # operands have lower indices than their users
        self.inputs = inputs

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "subtract", "multiply", "divide"))
    __rsub__, __rtruediv__ = _operator("subtract", True), _operator("divide", True)
    __lt__, __gt__, __ge__ = _operator("less"), _operator("less", True), _operator("less_equal", True)

    def __neg__(self) -> Node:
        return self.graph("negative", self)

    def __abs__(self) -> Node:
        return self.graph("absolute", self)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_invariant(self) -> bool:
        """Whether it depends on neither y nor f, and so is usually the same for every sample."""
        return not self.inputs & (1 << Y | 1 << F)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and self.value == number


class Graph:
    """Makes nodes, at most ``limit`` of them. Arguments at the positions ``data`` vary as y does."""

    def __init__(self, limit: int, complaint: str, data: Sequence[int] = ()) -> None:
        self._data = data
        self._nodes: dict[tuple[object, ...], Node] = {}
        self._limit = limit
        self._complaint = complaint

    def input(self, position: int) -> Node:
        inputs = 1 << position | (position in self._data) << Y
        return self._intern(("input", position), "input", (), position, inputs)

    def constant(self, value: float) -> Node:
        value = float(value)
        return self._intern(("constant", value.hex()), "constant", (), value, 0)

    def lift(self, x: Node | float) -> Node:
        return x if isinstance(x, Node) else self.constant(x)

    def node(self, op: str, *args: Node) -> Node:
        """The operation exactly as given."""
        inputs = 0
        for arg in args:
            inputs |= arg.inputs
        return self._intern((op, args), op, args, math.nan, inputs)

    def __call__(self, op: str, *operands: Node | float) -> Node:
        """The operation, simplified only in ways that leave its rounding alone."""
        args = [x if isinstance(x, Node) else self.constant(x) for x in operands]
        if op == "where":
            if args[0].is_constant or args[1] is args[2]:
                return args[1] if args[0].value else args[2]
        elif (
            args[0].op == "constant" == args[-1].op
            and isinstance(ufunc := getattr(np, op, None), np.ufunc)
            and all(x.is_constant for x in args)
        ):
            with np.errstate(all="ignore"):
                return self.constant(ufunc(*(x.value for x in args)))
        elif simpler := self._simplified(op, args[0], args[-1]):
            return simpler
        if op in _COMMUTATIVE and args[0].index > args[1].index:
            args.reverse()
        return self.node(op, *args)

    def _simplified(self, op: str, a: Node, b: Node) -> Node | None:
        if op == "multiply":
            if a is b:
                return self("square", a)
            if a.equals(1) or b.equals(1):
                return b if a.equals(1) else a
        elif op == "divide" and b.is_constant:
            if abs(math.frexp(b.value)[0]) == 0.5 and 1e-30 < abs(b.value) < 1e30:
                return self("multiply", a, 1 / b.value)
        elif op == "subtract" and b.equals(0):
            return a
        elif op == "negative" and a.op == "negative":
            return a.args[0]
        elif op in ("absolute", "square") and a.op in ("negative", "absolute"):
            return self(op, a.args[0])
        elif op == "power" and b.is_constant and b.value in (0, 0.5, 1, 2):
            if b.value in (0, 1):
                return a if b.value else self.constant(1)
            return self("square" if b.value == 2 else "sqrt", a)
        return None

    def _intern(
        self, key: tuple[object, ...], op: str, args: tuple[Node, ...], value: float, inputs: int
    ) -> Node:
        node = self._nodes.get(key)
        if node is None:
            if len(self._nodes) >= self._limit:
                raise ExpressionTooLargeError(self._complaint)
            node = self._nodes[key] = Node(self, op, args, value, len(self._nodes), inputs)
        return node


class ExpressionTooLargeError(ValueError):
    """A graph has reached its limit."""


def ancestry(roots: Iterable[Node], operands: Callable[[Node], Sequence[Node]] | None = None) -> list[Node]:
    """The roots and all that they are made of, depth first, each after its operands."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = []
    rest = iter(roots)
    while True:
        for node in rest:
            if node not in seen:
                seen.add(node)
                if args := operands(node) if operands else node.args:
                    path.append((node, rest))
                    rest = iter(args)
                    break
                order.append(node)
        else:
            if not path:
                return order
            node, rest = path.pop()
            order.append(node)


def rewritten(roots: Sequence[Node], rule: Callable[..., Node]) -> list[Node]:
    """The roots with every operation replaced by ``rule(op, *its rewritten operands)``."""
    new: dict[Node, Node] = {}
    for node in ancestry(roots):
        new[node] = rule(node.op, *[new[arg] for arg in node.args]) if node.args else node
    return [new[root] for root in roots]
