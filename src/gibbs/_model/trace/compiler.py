"""From an expression and the outputs wanted of it to the evaluator's instructions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce

from gibbs._drivers.program import Program, ProgramKernel
from gibbs._model.trace.algebra import CarefulAlgebra, FastAlgebra
from gibbs._model.trace.derivatives import Differentiator
from gibbs._model.trace.expression import Expression
from gibbs._model.trace.graph import SCALE, SHAPE, F, Graph, Node, Y, ancestry, rewritten
from gibbs._model.trace.kinks import BRANCHES, JUMPS, CarefulDifferentiator
from gibbs._model.trace.lowering import lower
from gibbs._model.trace.stable import load

# An output is named by the arguments that it is differentiated in: () is the value.
Output = tuple[int, ...]

# (outer operation, the inner one's position in it, inner operation). All round as written.
_FUSED = {
    ("divide", 0, "subtract"): "subtract_divide",
    ("divide", 0, "multiply"): "multiply_divide",
    ("divide", 1, "add"): "add_reciprocal",
    ("subtract", 0, "multiply"): "multiply_subtract",
    ("subtract", 0, "log1p_multiply"): "log1p_multiply_subtract",
    **{("add", i, "multiply"): "multiply_add" for i in (0, 1)},
    **{
        ("multiply", i, op): f"{op}_multiply"
        for i in (0, 1)
        for op in ("add", "subtract", "multiply", "divide", "log1p", "increment_reciprocal")
    },
}
# Rough nanoseconds per sample, where an operation takes more than the simplest.
_COSTS = dict.fromkeys(("exp", "expm1", "log", "log1p", "hypot", "xlogy", "xlog1py", "expit", "cosh"), 1.0)
_COSTS |= dict.fromkeys(("power", "logaddexp", "tanh", "sinh"), 2.0) | {"gammaln": 6.0}
_COSTS |= dict.fromkeys(("sin", "cos", "arctan", "arcsinh", "erf", "erfc"), 20.0)


def make_kernel(
    expression: Expression, is_residual: bool, *, has_float32: bool = False, log_z_at: int | None = None
) -> ProgramKernel:
    """The kernel of an expression, in which argument 0 means (y - f) / scale if ``is_residual``.

    Given the position of an argument that holds log Z, it is the kernel of -expression - log Z instead.
    """
    cost = 0.5 + sum(_COSTS.get(step[0], 0.1) for step in expression.steps)
    compiler = partial(_compile, expression, is_residual, log_z_at)
    return ProgramKernel(compiler, cost, has_float32)


def _compile(
    expression: Expression, is_residual: bool, log_z_at: int | None, wanted: Sequence[Output], careful: bool
) -> Program:
    """A fast program, which flags the samples that it may get wrong, or the careful one that redoes them."""
    graph, value, variable = load(expression, is_residual)
    nodes = ancestry([value], lambda node: () if node is variable else node.args)
    arguments = [node for node in nodes if node is variable or node.op == "input"]
    gathering = FastAlgebra(graph)
    fast = Differentiator(gathering)
    derivative: Callable[..., Node] = CarefulDifferentiator(graph, value) if careful else partial(fast, value)
    m = CarefulAlgebra(graph) if careful else gathering
    results = [_output(m, derivative, value, variable if is_residual else None, output) for output in wanted]
    if careful:
        results = _at_special_values(graph, value, arguments, dict(zip(wanted, results, strict=True)))
    if log_z_at is not None:
        results = [
            m.negative(result) if output else _log_prob(graph, result, graph.input(log_z_at))
            for output, result in zip(wanted, results, strict=True)
        ]
    watches = []
    if not careful:
        moved = sum({1 << position for output in wanted for position in output})
        checked = results if () in wanted else [value, *results]
        watches = _watches(graph, checked, arguments, [node for node in nodes if node.inputs & moved])
        fragile = [*fast.divided_powers, *gathering.coefficients_in(ancestry(results))]
        watches += [graph.node("watch_tiny", x) for x in fragile]
    lowered = rewritten(results + watches, partial(lower, graph))
    return _assemble(lowered[: len(results)], lowered[len(results) :])


def _log_prob(g: Graph, energy: Node, log_z: Node) -> Node:
    """Arranged so that a last product and the subtraction fuse."""
    if energy.op == "multiply" and any(factor.is_steady for factor in energy.args):
        rest, steady = sorted(energy.args, key=lambda factor: factor.is_steady)
        return g("subtract", g("multiply", g("negative", steady), rest), log_z)
    return g("subtract", g("multiply", energy, -1), log_z)


def _at_special_values(
    g: Graph, value: Node, arguments: list[Node], results: dict[Output, Node]
) -> list[Node]:
    """NaN spoils its whole sample. An infinite y is outside every support, even if the formula is NaN."""
    spoilt = reduce(partial(g, "maximum"), [g("not_equal", x, x) for x in arguments], g.constant(0))
    is_outside = g.constant(0)
    if value.inputs & 1 << Y:
        is_finite = g("less", g("absolute", value), math.inf)
        is_outside = g("where", is_finite, 0, g("equal", g("absolute", g.input(Y)), math.inf))
    is_nan = g("not_equal", value, value)
    finished = []
    for output, result in results.items():
        outside = 0 if output else g("where", is_nan, math.inf, value)
        inside = g("where", is_nan, math.nan, result)
        finished.append(g("where", spoilt, math.nan, g("where", is_outside, outside, inside)))
    return finished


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


def _watches(graph: Graph, results: list[Node], arguments: list[Node], moving: list[Node]) -> list[Node]:
    """Instructions that flag a sample for a NaN argument, a result that is not finite, or a tied branch."""
    watches = [graph.node("watch_nan", x) for x in arguments if x.is_steady]
    finite = list(dict.fromkeys([*results, *(x for x in arguments if x.inputs & (1 << Y | 1 << F))]))
    for start in range(0, len(finite), 3):
        watches.append(graph.node("watch_finite", *(finite[start : start + 3] * 3)[:3]))
    for node in moving:
        # Comparisons that are themselves compared or combined are tied all the time, and harmlessly.
        if (
            node.op in BRANCHES
            and not all(map(_is_flat, node.args))
            and len(set(node.args)) == len(node.args)
        ):
            watches.append(graph.node("watch_tie", *(*node.args, graph.constant(0))[:2]))
    return watches


def _is_flat(node: Node, depth: int = 4) -> bool:
    if node.op in ("minimum", "maximum"):
        return depth > 0 and all(_is_flat(arg, depth - 1) for arg in node.args)
    return node.is_constant or node.op in JUMPS


def _assemble(results: list[Node], watches: list[Node]) -> Program:
    nodes = ancestry(results + watches)
    uses = Counter([arg for node in nodes for arg in node.args] + results)
    forms: dict[Node, tuple[str, tuple[Node, ...]]] = {}
    for node in nodes:
        forms[node] = ("multiply", node.args * 2) if node.op == "square" else (node.op, node.args)
        op, args = forms[node]
        for position, inner in enumerate(args):
            fused = _FUSED.get((op, position, forms[inner][0]))
            # A steady operand stays apart, to be computed once for the block.
            if fused and uses[inner] == 1 and node.op != "square" and not inner.is_steady:
                operands = forms.pop(inner)[1]
                if fused == "add_reciprocal" and any(x.equals(1) for x in operands):
                    fused, operands = (
                        "increment_reciprocal",
                        operands[1:] if operands[0].equals(1) else operands[:1],
                    )
                forms[node] = fused, (*operands, args[1 - position])
                break
    place = {node: index for index, node in enumerate(forms)}
    instructions = [
        (op, *[place[arg] for arg in args]) if args else (op, node.value)
        for node, (op, args) in forms.items()
    ]
    return Program(instructions, [place[result] for result in results])
