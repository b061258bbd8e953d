"""From an expression and the outputs wanted of it to the evaluator's instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from gibbs._backends.watches import careful_watch, fast_watches
from gibbs._expr.algebra import CarefulAlgebra, FastAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SCALE, SHAPE, Node, Y, ancestry, rewritten
from gibbs._expr.kinks import CarefulDifferentiator
from gibbs._expr.operations import OPERATIONS, lower
from gibbs._expr.stable import load
from gibbs._native.program import Program, ProgramKernel, Tier

# An output is named by the arguments that it is differentiated in: () is the value.
Output = tuple[int, ...]


def make_kernel(
    expression: Expression, is_residual: bool, *, has_float32: bool = False, log_z_at: int | None = None
) -> ProgramKernel:
    """The kernel of an expression, in which argument 0 means (y - f) / scale if ``is_residual``.

    Given the position of an argument that holds log Z, it is the kernel of -expression - log Z instead.
    """
    cost = 0.5 + sum(OPERATIONS[op].cost if op in OPERATIONS else 0.1 for op, *_ in expression.steps)
    compiler = partial(_compile, expression, is_residual, log_z_at)
    return ProgramKernel(compiler, cost, has_float32)


def _compile(
    expression: Expression, is_residual: bool, log_z_at: int | None, wanted: Sequence[Output], tier: int
) -> Program:
    compilation = _Compilation(expression, is_residual, log_z_at, wanted)
    results, watches = compilation.fast() if tier == Tier.FAST else compilation.careful(tier == Tier.EXTENDED)
    lowered = rewritten(results + watches, partial(lower, compilation.graph))
    return _assemble(lowered[: len(results)], lowered[len(results) :])


class _Compilation:
    """Gives the results of a program, and the watches that flag the samples that it may get wrong."""

    def __init__(
        self, expression: Expression, is_residual: bool, log_z_at: int | None, wanted: Sequence[Output]
    ) -> None:
        self.graph, self._value, variable = load(expression, is_residual)
        self._u = variable if is_residual else None
        self._log_z_at = log_z_at
        self._wanted = wanted
        self._nodes = ancestry([self._value], lambda node: () if node is variable else node.args)
        self._arguments = [node for node in self._nodes if node is variable or node.op == "input"]

    def fast(self) -> tuple[list[Node], list[Node]]:
        m, value = FastAlgebra(self.graph), self._value
        differentiate = Differentiator(m)
        results = self._less_log_z(m, self._energies(m, partial(differentiate, value)))
        moved = sum({1 << position for output in self._wanted for position in output})
        moving = [node for node in self._nodes if node.inputs & moved]
        checked = results if () in self._wanted else [value, *results]
        watches = fast_watches(self.graph, value, checked, self._arguments, moving)
        fragile = [*m.divided_powers, *m.coefficients_in(ancestry(results))]
        return results, watches + [self.graph.node("watch_tiny", x) for x in fragile]

    def careful(self, is_extended: bool) -> tuple[list[Node], list[Node]]:
        g, m, value = self.graph, CarefulAlgebra(self.graph), self._value
        is_nan = g("not_equal", value, value)
        energies = self._energies(m, CarefulDifferentiator(g, value))
        results = [x if x is value else g("where", is_nan, math.nan, x) for x in energies]
        if is_extended:
            return self._less_log_z(m, results), []
        # NaN spoils its whole sample. An infinite y is outside every support, even if the formula is NaN.
        nans = [g("not_equal", x, x) for x in self._arguments]
        is_spoilt, is_outside = reduce(partial(g, "maximum"), nans or [m.zero]), self._is_outside()
        for i, output in enumerate(self._wanted):
            outside = 0 if output else g("where", is_nan, math.inf, value)
            results[i] = g("where", is_spoilt, math.nan, g("where", is_outside, outside, results[i]))
        watch = careful_watch(g, value, energies, self._arguments, g("maximum", is_spoilt, is_outside))
        return self._less_log_z(m, results), [watch]

    def _energies(self, m: CarefulAlgebra, derivative: Callable[..., Node]) -> list[Node]:
        return [_output(m, derivative, self._value, self._u, output) for output in self._wanted]

    def _less_log_z(self, m: CarefulAlgebra, energies: list[Node]) -> list[Node]:
        if self._log_z_at is None:
            return energies
        negated_log_z = self.graph("negative", self.graph.input(self._log_z_at))
        return [
            m.negative(energy) if output else self.graph("subtract", negated_log_z, energy)
            for output, energy in zip(self._wanted, energies, strict=True)
        ]

    def _is_outside(self) -> Node:
        g = self.graph
        if not self._value.inputs & 1 << Y:
            return g.constant(0)
        is_finite = g("less", g("absolute", self._value), math.inf)
        return g("where", is_finite, 0, g("equal", g("absolute", g.input(Y)), math.inf))


def _output(
    m: CarefulAlgebra, derivative: Callable[..., Node], value: Node, u: Node | None, output: Output
) -> Node:
    if not output:
        return value
    if u is None:
        return derivative(*map(m.graph.input, output))
    # Every derivative in y, f and scale is one in u, so the loss is differentiated once for all three.
    through_u = [position for position in output if position < SHAPE]
    result = derivative(*[u if position < SHAPE else m.graph.input(position) for position in output])
    for count in range(1, through_u.count(SCALE) + 1):
        result = m.multiply(u, result)
        if len(through_u) == 2:
            slope = derivative(u)
            result = m.add(result, m.zero if count == 2 else m.times(through_u.count(SCALE), slope))
    for position in through_u:
        result = m.divide(result if position == Y else m.negative(result), m.graph.input(SCALE))
    return result


def _assemble(results: list[Node], watches: list[Node]) -> Program:
    place = {node: index for index, node in enumerate(ancestry(results + watches))}
    # A watch comes straight after what it watches, while that is still in the evaluator's registers.
    nodes = sorted(
        place, key=lambda x: max(map(place.__getitem__, x.args)) if x.op.startswith("watch") else place[x]
    )
    place = {node: index for index, node in enumerate(nodes)}
    instructions = [(x.op, *[place[arg] for arg in x.args]) if x.args else (x.op, x.value) for x in nodes]
    return Program(instructions, [place[result] for result in results])
