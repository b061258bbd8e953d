"""What a trace leaves behind: an immutable formula in plain values, to compare, print and pickle."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gibbs._expr.graph import SCALE, ExpressionTooLargeError, Graph, Node, ancestry
from gibbs._expr.operations import OPERATIONS

MAX_OPERATIONS = 4096
TOO_LARGE = (
    f"the loss is too large to trace: it has more than {MAX_OPERATIONS} operations and constants. "
    "Simplify it, or start it with `np.asarray(..., dtype=float)` to have it called from Python instead"
)

_NEGATION, _ATOM = 3, 5
_LONGEST_TEXT = 400

Step = tuple[str, *tuple[int, ...]] | tuple[str, str]


class Expression(NamedTuple):
    """Steps in order of evaluation, the last being the result.

    A step is ``("input", position)``, ``("constant", text)`` or ``(operation, *earlier steps' indices)``.
    Constants are text so that NaN equals itself and -0.0 differs from 0.0.
    """

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, result: Node) -> Expression:
        place: dict[Node, int] = {}
        steps: list[Step] = []
        for node in ancestry([result]):
            place[node] = len(steps)
            if node.is_constant:
                steps.append((node.op, repr(node.value)))
            else:
                operands = [place[arg] for arg in node.args] or [int(node.value)]
                steps.append((node.op, *operands))  # type: ignore[arg-type]
        return cls(tuple(steps))

    @classmethod
    def checked(cls, steps: object, positions: Sequence[int]) -> Expression:
        """The expression with these untrusted steps, which may read only the arguments at ``positions``."""
        if not isinstance(steps, tuple) or not steps:
            raise ValueError("the stored loss is corrupt: its expression is not a tuple of steps")
        if len(steps) > MAX_OPERATIONS:
            raise ExpressionTooLargeError(TOO_LARGE)
        for index, step in enumerate(steps):
            if not _is_valid(step, index, positions):
                raise ValueError(
                    f"the stored loss is corrupt: step {index} of its expression is {step!r:.80}"
                )
        return cls(steps)

    def build(self, graph: Graph, apply: Callable[..., Node], inputs: Mapping[int, Node]) -> Node:
        """The result in ``graph``, made by ``apply(op, *operands)``. ``inputs`` stand in for arguments."""
        nodes: list[Node] = []
        for op, *rest in self.steps:
            if op == "input":
                nodes.append(inputs.get(int(rest[0])) or graph.input(int(rest[0])))
            elif op == "constant":
                nodes.append(graph.constant(float(rest[0])))
            else:
                nodes.append(apply(op, *[nodes[int(i)] for i in rest]))
        return nodes[-1]

    def text(self, names: Mapping[int, str]) -> str:
        """The formula in Python, cut short if it is long."""
        parts: list[tuple[str, int]] = []
        for op, *rest in self.steps:
            if op == "input":
                part = names[int(rest[0])], _ATOM
            elif op == "constant":
                number = str(rest[0]).removesuffix(".0").replace("inf", "np.inf").replace("nan", "np.nan")
                part = number, _NEGATION if number.startswith("-") else _ATOM
            else:
                part = _phrase(op, [parts[int(i)] for i in rest])
            parts.append(
                part if len(part[0]) <= _LONGEST_TEXT else (part[0][:_LONGEST_TEXT] + "...", part[1])
            )
        return parts[-1][0]


class Stated(NamedTuple):
    """A family's expressions in its ``n_args`` arguments (y, f, scale, *shapes)."""

    # Infinite outside the support. If ``is_residual``, argument 0 of this and of ``surprise`` stands for u.
    energy: Expression
    log_z: Expression | None
    # −log p (at scale 1, if ``is_residual``), where the two above would cancel.
    surprise: Expression | None
    is_residual: bool
    n_args: int

    def terms(self, quantity: int) -> tuple[Expression, Expression | None]:
        """Of the energy, log p or log Z, as numbered in block.h: itself and None, or a and b in −a − b.

        Without a formula, log Z is one more argument.
        """
        log_z = self.log_z or Expression((("input", self.n_args),))
        if quantity != 1:
            return log_z if quantity else self.energy, None
        if self.surprise is None:
            return self.energy, log_z
        return self.surprise, Expression(
            (("input", SCALE), ("log", 0)) if self.is_residual else (("constant", "0.0"),)
        )


def _is_valid(step: object, index: int, positions: Sequence[int]) -> bool:
    if not isinstance(step, tuple) or len(step) < 2 or type(step[0]) is not str:
        return False
    op, *rest = step
    if op == "constant":
        try:
            return rest == [repr(float(rest[0]))]
        except (TypeError, ValueError, OverflowError):
            return False
    if any(type(i) is not int for i in rest):
        return False
    if op == "input":
        return len(rest) == 1 and rest[0] in positions
    row = OPERATIONS.get(op)
    return bool(row and row.module and row.arity == len(rest)) and all(0 <= i < index for i in rest)


def _phrase(op: str, operands: list[tuple[str, int]]) -> tuple[str, int]:
    def bound(operand: tuple[str, int], at_least: int) -> str:
        return operand[0] if operand[1] >= at_least else f"({operand[0]})"

    if op == "negative":
        return "-" + bound(operands[0], _NEGATION + 1), _NEGATION
    row = OPERATIONS[op]
    if row.infix:
        symbol, rank = row.infix
        chains = op in ("add", "subtract", "multiply", "divide")
        return f"{bound(operands[0], rank + (not chains))} {symbol} {bound(operands[1], rank + 1)}", rank
    module = row.module or "special"
    return f"{module}.{'abs' if op == 'absolute' else op}({', '.join(text for text, _ in operands)})", _ATOM
