"""From an expression and the outputs wanted of it to the evaluator's instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from gibbs._backends.traps import careful_trap, fast_traps
from gibbs._expr.algebra import CarefulAlgebra, FastAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SCALE, SHAPE, F, Node, Y, ancestry, rewritten
from gibbs._expr.kinks import CarefulDifferentiator
from gibbs._expr.operations import OPERATIONS, lower
from gibbs._expr.stable import build, load
from gibbs._native.program import Program, ProgramKernel, Tier

# An output is named by the arguments that it is differentiated in: () is the value.
Output = tuple[int, ...]


def make_kernel(
    expression: Expression, is_residual: bool, *, has_float32: bool = False, log_z: Expression | None = None
) -> ProgramKernel:
    """The kernel of an expression, in which argument 0 means (y - f) / scale if ``is_residual``.

    Given log Z, it is the kernel of -expression - log Z instead.
    """
    cost = 0.5 + sum(OPERATIONS[op].cost if op in OPERATIONS else 0.1 for op, *_ in expression.steps)
    compiler = partial(compile_program, expression, is_residual, log_z, ())
    return ProgramKernel(compiler, cost, has_float32)


def compile_program(
    expression: Expression,
    is_residual: bool,
    log_z: Expression | None,
    reads: Sequence[int],
    wanted: Sequence[Output],
    tier: int,
) -> Program:
    """A NaN in an argument at one of the positions ``reads`` spoils its sample, even if it is not used."""
    compilation = _Compilation(expression, is_residual, log_z, reads, wanted)
    results, traps = compilation.fast() if tier == Tier.FAST else compilation.careful(tier == Tier.EXTENDED)
    lowered = rewritten(results + traps, partial(lower, compilation.graph))
    return _assemble(lowered[: len(results)], lowered[len(results) :])


class _Compilation:
    """Gives the results of a program, and the traps that flag the samples that it may get wrong."""

    def __init__(
        self,
        expression: Expression,
        is_residual: bool,
        log_z: Expression | None,
        reads: Sequence[int],
        wanted: Sequence[Output],
    ) -> None:
        self.graph, self._value, variable = load(expression, is_residual)
        self._u = variable if is_residual else None
        self._log_z = None if log_z is None else build(self.graph, log_z)
        self._wanted = wanted
        self._nodes = ancestry([self._value], lambda node: () if node is variable else node.args)
        self._arguments = [node for node in self._nodes if node is variable or node.op == "input"]
        read = sum({x.inputs for x in self._arguments if not x.args}) | variable.inputs * (
            variable in self._nodes
        )
        self._arguments += [self.graph.input(position) for position in reads if not read >> position & 1]

    def fast(self) -> tuple[list[Node], list[Node]]:
        m, value = FastAlgebra(self.graph), self._value
        differentiate = Differentiator(m)
        results = self._less_log_z(differentiate, self._energies(m, partial(differentiate, value)))
        moved = sum({1 << position for output in self._wanted for position in output})
        moving = [node for node in self._nodes if node.inputs & moved]
        checked = results if () in self._wanted else [value, *results]
        traps = fast_traps(self.graph, self._total(), checked, self._arguments, moving)
        fragile = [*m.divided_powers, *m.coefficients_in(ancestry(results))]
        return results, traps + [self.graph.node("trap_tiny", x) for x in fragile]

    def careful(self, is_extended: bool) -> tuple[list[Node], list[Node]]:
        g, m, value = self.graph, CarefulAlgebra(self.graph), self._value
        is_nan = g("not_equal", value, value)
        energies = self._less_log_z(Differentiator(m), self._energies(m, CarefulDifferentiator(g, value)))
        results = [
            g("where", is_nan, math.nan, x) if output else x
            for output, x in zip(self._wanted, energies, strict=True)
        ]
        if is_extended:
            return results, []
        # NaN spoils its whole sample. An infinite y is outside every support, even if the formula is NaN.
        nans = [g("not_equal", x, x) for x in self._arguments]
        is_spoilt, is_outside = reduce(partial(g, "maximum"), nans or [m.zero]), self._is_outside()
        for i, output in enumerate(self._wanted):
            outside = (
                0
                if output
                else g("where", is_nan, math.inf if self._log_z is None else -math.inf, results[i])
            )
            results[i] = g("where", is_spoilt, math.nan, g("where", is_outside, outside, results[i]))
        trap = careful_trap(g, self._total(), energies, self._arguments, g("maximum", is_spoilt, is_outside))
        return results, [trap]

    def _total(self) -> Node:
        return self._value + self._log_z if self._log_z and self._log_z.args else self._value

    def _energies(self, m: CarefulAlgebra, derivative: Callable[..., Node]) -> list[Node]:
        return [chained(m, derivative, self._value, self._u, output) for output in self._wanted]

    def _less_log_z(self, differentiate: Differentiator, energies: list[Node]) -> list[Node]:
        if self._log_z is None:
            return energies
        m, log_z = differentiate.algebra, self._log_z
        return [
            m.negative(m.add(energy, differentiate(log_z, *map(m.graph.input, output))))
            if output
            else -log_z - energy
            for output, energy in zip(self._wanted, energies, strict=True)
        ]

    def _is_outside(self) -> Node:
        """At an infinite y, and where an infinite prediction makes the outcome impossible."""
        g, value = self.graph, self._value
        if not value.inputs & 1 << Y:
            return g.constant(0)
        y_is_infinite, f_is_infinite = (g("equal", abs(g.input(i)), math.inf) for i in (Y, F))
        is_outside = g("where", abs(value) < math.inf, 0, y_is_infinite)
        return (
            is_outside
            if self._u
            else g(
                "where", g("equal", value, math.inf), g("maximum", y_is_infinite, f_is_infinite), is_outside
            )
        )


def chained(
    m: CarefulAlgebra, derivative: Callable[..., Node], value: Node, u: Node | None, output: Output
) -> Node:
    """An output of ``value``, given its derivatives in u, if it is a residual loss, or in the arguments."""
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


def _assemble(results: list[Node], traps: list[Node]) -> Program:
    place = {node: index for index, node in enumerate(ancestry(results + traps))}
    # A trap comes straight after what it traps, while that is still in the evaluator's registers.
    nodes = sorted(
        place, key=lambda x: max(map(place.__getitem__, x.args)) if x.op.startswith("trap") else place[x]
    )
    place = {node: index for index, node in enumerate(nodes)}
    instructions = [(x.op, *[place[arg] for arg in x.args]) if x.args else (x.op, x.value) for x in nodes]
    return Program(instructions, [place[result] for result in results])
