"""An expression and its derivatives as operations on a framework's arrays, which its compiler may fuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from types import ModuleType

import numpy as np

from gibbs._backends.compiler import Output, chained
from gibbs._base import lazy
from gibbs._base.arrays import Array, Values
from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import COMPARISONS, SHAPE, F, Graph, Node, Y, ancestry
from gibbs._expr.kinks import CarefulDifferentiator
from gibbs._expr.operations import OPERATIONS
from gibbs._expr.stable import build, load

Range = tuple[float, float]
_ANY = (-math.inf, math.inf)


@dataclass(frozen=True)
class Program:
    """An elementwise function of arrays: ``expression`` or, given ``log_z``, −expression − log Z."""

    expression: Expression
    # For each argument its value if that is known, and else the range outside which its array gives NaN.
    inputs: tuple[float | Range, ...]
    log_z: Expression | None = None
    is_residual: bool = False
    # Unless set, the expression is written so that its plain derivative is right at its kinks.
    compares_sides: bool = False
    # A derivative that is not finite is then 0, since such a point has no weight.
    is_integrand: bool = False


class Framework:
    """What differs between array libraries. This one is NumPy's, and has no derivatives."""

    xp: ModuleType = np
    special: ModuleType = lazy.special
    # Of the type that is worked in.
    limits: np.finfo = np.finfo(np.float64)
    # The most terms that the integrals and sums of one call may have.
    most_terms: float = math.inf
    # Set once a result may hold a NaN for which the kernels have an answer.
    has_gaps = False

    def holds(self, x: object) -> bool:
        """Whether it is one of the framework's arrays, whose values may not be read."""
        return False

    def array(self, x: Values) -> Array:
        """Numbers, or an array of any kind, in the working type and on the device."""
        return np.asarray(x, float)

    def constant(self, x: float) -> Values:
        return x

    def stop_gradient(self, x: Array) -> Array:
        return x

    def apply(self, program: Program, *arrays: Array) -> Array:
        """The value. A subclass makes its derivatives those that `render` gives."""
        return render(program, ((),), self, arrays)[0]

    def take(self, x: Array, places: Array) -> Array:
        """From the last axis, at whole numbers in the working type. The other axes are those of both."""
        raise NotImplementedError

    def log_softmax(self, x: Array) -> Array:
        raise NotImplementedError

    def solve_lower(self, factor: Array, vectors: Array) -> Array:
        """The batch axes broadcast."""
        raise NotImplementedError

    def run(
        self,
        expression: Expression,
        *args: Values,
        ranges: Sequence[Range] = (),
        log_z: Expression | None = None,
        **options: bool,
    ) -> Array:
        """As a `Program`, into which a fixed shape is written. A NaN in any argument spoils its sample."""
        inputs: list[float | Range] = []
        arrays = []
        for i, x in enumerate(args):
            if isinstance(x, float) and (i >= SHAPE or x in (0, 1)):
                inputs.append(x)
            else:
                inputs.append(ranges[i] if i < len(ranges) else _ANY)
                arrays.append(self.array(x))
        program = Program(expression, tuple(inputs), log_z, **options)
        return self.apply(program, *arrays) if arrays else render(program, ((),), self, ())[0]


def render(
    program: Program, outputs: tuple[Output, ...], framework: Framework, arrays: Sequence[Array]
) -> list[Array]:
    """Each output is named by the sorted indices of the arrays that it is differentiated in."""
    function = _function(program, outputs, framework.limits.dtype)
    return list(map(framework.array, function(framework.xp, framework.special, framework.constant, *arrays)))


@lru_cache(512)
def _function(program: Program, outputs: tuple[Output, ...], dtype: np.dtype) -> Callable[..., list[Array]]:
    if any(len(output) > 2 for output in outputs):
        raise NotImplementedError("gibbs gives first and second derivatives, but not a third")
    positions = [i for i, x in enumerate(program.inputs) if isinstance(x, tuple)]
    graph, results = _outputs(program, [tuple(positions[i] for i in output) for output in outputs])
    new: dict[Node, Node] = {}
    for node in ancestry(results):
        if node.op == "input":
            given = program.inputs[int(node.value)]
            new[node] = node if isinstance(given, tuple) else graph.constant(given)
        else:
            new[node] = _lower(graph, node.op, *map(new.__getitem__, node.args)) if node.args else node
    source = _source([new[x] for x in results], list(map(graph.input, positions)), np.finfo(dtype))
    scope: dict[str, object] = {"inf": math.inf, "nan": math.nan}
    exec(source, scope)  # it holds only the table's templates, and numbers
    return scope["rendered"]  # type: ignore[return-value]


def _outputs(program: Program, outputs: Sequence[Output]) -> tuple[Graph, list[Node]]:
    g, value, variable = load(program.expression, program.is_residual)
    m = CarefulAlgebra(g)
    differentiate, u = Differentiator(m), variable if program.is_residual else None
    derivative = CarefulDifferentiator(g, value) if program.compares_sides else partial(differentiate, value)
    is_spoilt = reduce(partial(g, "maximum"), (_is_bad(g.input(i), x) for i, x in enumerate(program.inputs)))
    is_outside = m.zero
    if program.log_z and not program.is_integrand:
        # An infinite y is outside every support, and an infinite f may put any y there.
        is_outside = g("minimum", _is_infinite(g.input(Y)), g("maximum", _is_nan(value), _is_infinite(value)))
        if not u:
            is_outside = g("maximum", is_outside, g("minimum", _is_infinite(g.input(F)), _is_infinite(value)))
    results = []
    for output in outputs:
        x = chained(m, derivative, value, u, output)
        if program.log_z:
            x = m.negative(m.add(x, differentiate(build(g, program.log_z), *map(g.input, output))))
        if output and program.is_integrand:
            results.append(g("where", g("maximum", is_spoilt, _is_nan(x * 0)), 0, x))
            continue
        x = g("where", _is_nan(value), math.nan, x) if output else x
        results.append(g("where", is_spoilt, math.nan, g("where", is_outside, 0 if output else -math.inf, x)))
    return g, results


def _is_nan(x: Node) -> Node:
    return x.graph("not_equal", x, x)


def _is_infinite(x: Node) -> Node:
    return x.graph("equal", abs(x), math.inf)


def _is_bad(x: Node, given: float | Range) -> Node:
    low, high = given if isinstance(given, tuple) else _ANY
    tests = [_is_nan(x), *[x < low] * (low > -math.inf), *[x > high] * (high < math.inf)]
    return reduce(partial(x.graph, "maximum"), tests)


def _is_mask(x: Node) -> bool:
    return x.op in COMPARISONS or (x.op in ("minimum", "maximum") and all(map(_is_mask, x.args)))


def _lower(g: Graph, op: str, *operands: Node | float) -> Node:
    row, args = OPERATIONS[op], list(map(g.lift, operands))
    if row.lowering and not row.array:
        return row.lowering(partial(_lower, g), *args) or g(op, *args)
    for known, other in (args, args[::-1]) if len(args) == 2 else ():
        if op in ("minimum", "maximum") and known.is_constant and known.value in (0, 1) and _is_mask(other):
            return known if known.value == (op == "maximum") else other
        if op == "multiply_zero" and known.is_constant and math.isfinite(known.value):
            return known * other if known.value else known
    if op == "divide_zero" and args[1].is_constant and 0 < abs(args[1].value) < math.inf:
        return args[0] / args[1]
    return g(op, *args)


def _source(results: Sequence[Node], inputs: Sequence[Node], limits: np.finfo) -> str:
    def operand(x: Node, as_array: bool = True) -> str:
        if not x.is_constant:
            return f"xp.where(v{x.index}, constant(1.0), constant(0.0))" if _is_mask(x) else f"v{x.index}"
        size = abs(x.value)
        if 0 < size < math.inf:
            size = min(max(size, float(limits.tiny)), float(limits.max))
        return f"{'constant' * as_array}({math.copysign(size, x.value)!r})"

    nodes = [node for node in ancestry(results) if node.args]
    last_users = {arg: node for node in nodes for arg in node.args if arg.args and arg not in results}
    lines = [f"def rendered(xp, special, constant, {', '.join(map(operand, inputs))}):"]
    for node in nodes:
        row = OPERATIONS[node.op]
        operands = [operand(arg, not row.infix) for arg in node.args]
        if node.op == "where":
            operands[0] = f"v{node.args[0].index}{'' if _is_mask(node.args[0]) else ' != 0'}"
        if row.array:
            text = row.array.format(*operands)
        elif row.infix:
            text = f" {row.infix[0]} ".join(operands)
        elif _is_mask(node):
            text = (" & " if node.op == "minimum" else " | ").join(f"v{arg.index}" for arg in node.args)
        else:
            text = f"{'xp' if row.module == 'np' else 'special'}.{node.op}({', '.join(operands)})"
        spent = [f"; del v{arg.index}" for arg in dict.fromkeys(node.args) if last_users.get(arg) is node]
        lines.append(f"v{node.index} = {text}{''.join(spent)}")
    return "\n    ".join([*lines, f"return [{', '.join(map(operand, results))}]"])
