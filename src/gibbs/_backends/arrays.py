"""An expression and its derivatives as operations on a framework's arrays, which its compiler may fuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from types import ModuleType

import numpy as np

from gibbs._backends.array_source import lowered, simplified, source, with_reciprocals
from gibbs._backends.compiler import Output, chained
from gibbs._backends.facts import Fact, Facts
from gibbs._backends.overflow import without_overflow
from gibbs._base import lazy
from gibbs._base.arrays import Array, Values
from gibbs._expr.algebra import CarefulAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, F, Node, Y, ancestry, rewritten
from gibbs._expr.kinks import BRANCHES, CarefulDifferentiator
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
    # Unless set, the arrays are taken to be within their ranges.
    is_checked: bool = True
    # Of y. Outside them, log p is −inf.
    limits: Range = _ANY


class Framework:
    """What differs between array libraries. This one is NumPy's, and has no derivatives."""

    xp: ModuleType = np
    special: ModuleType = lazy.special
    # Of the type that is worked in.
    limits: np.finfo = np.finfo(np.float64)
    # The most terms that the integrals and sums of one call, or of one of its batches, may have.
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
        """For the terms that all samples share."""
        return x

    def share(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Those terms in the working type, such that a compiler does not work them out for each sample."""
        return terms

    def both(self, a: Array, b: Array) -> Array:
        """Of two masks."""
        return a & b

    def either(self, a: Array, b: Array) -> Array:
        return a | b

    def stop_gradient(self, x: Array) -> Array:
        return x

    def apply(self, program: Program, *arrays: Array) -> Array:
        """The value. A subclass makes its derivatives those that `render` gives."""
        return render(program, ((),), self, arrays)[0]

    def in_batches(self, function: Callable[..., Array], arrays: Sequence[Values], size: int) -> Array | None:
        """An elementwise function, on so many samples at a time and with nothing kept for its derivatives."""
        return None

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
        limits: Range = _ANY,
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
        program = Program(expression, tuple(inputs), log_z, limits=limits, **options)
        return self.apply(program, *arrays) if arrays else render(program, ((),), self, ())[0]


def render(
    program: Program, outputs: tuple[Output, ...], framework: Framework, arrays: Sequence[Array]
) -> list[Array]:
    """Each output is named by the sorted indices of the arrays that it is differentiated in."""
    has_axes = tuple(bool(x.ndim) for x in arrays)
    function = _function(program, outputs, has_axes, framework.limits.dtype)
    return list(map(framework.array, function(framework, framework.xp, framework.special, *arrays)))


@lru_cache(512)
def _function(
    program: Program, outputs: tuple[Output, ...], has_axes: tuple[bool, ...], dtype: np.dtype
) -> Callable[..., list[Array]]:
    if any(len(output) > 2 for output in outputs):
        raise NotImplementedError("gibbs gives first and second derivatives, but not a third")
    positions = [i for i, x in enumerate(program.inputs) if isinstance(x, tuple)]
    varying = sum(has_axis << i for i, has_axis in zip(positions, has_axes, strict=True))
    rendering = _Rendering(program, varying, np.finfo(dtype).bits)
    results = [rendering.output(tuple(positions[i] for i in output)) for output in outputs]
    if rendering.is_smooth:
        results = with_reciprocals(results, rendering.facts, varying)
    scope: dict[str, object] = {"inf": math.inf, "nan": math.nan}
    # It holds only the table's templates, and numbers.
    inputs = list(map(rendering.g.input, positions))
    exec(source(results, inputs, varying, np.finfo(dtype)), scope)
    return scope["rendered"]  # type: ignore[return-value]


class _Rendering:
    def __init__(self, program: Program, varying: int, bits: int) -> None:
        g, value, variable = load(program.expression, program.is_residual)
        self.g, self.program, self.bits, self.u = g, program, bits, variable if program.is_residual else None
        given = {g.input(i): x for i, x in enumerate(program.inputs)}
        self.known = {x: g.constant(value) for x, value in given.items() if not isinstance(value, tuple)}
        self.facts = Facts({x: Fact.of_range(*ends) for x, ends in given.items() if isinstance(ends, tuple)})
        if self.u:  # at an infinite y every output is replaced
            self.facts[self.u] = self.facts[self._written(self.u)] = Fact(is_finite=True)
        if program.log_z and not program.is_integrand:
            value = without_overflow(value, variable, self.facts)
        self.value, self.differentiate = value, Differentiator(CarefulAlgebra(g))
        self.derivative = (
            CarefulDifferentiator(g, value) if program.compares_sides else partial(self.differentiate, value)
        )
        # A reciprocal would move a kink by a rounding.
        self.is_smooth = not any(x.op in BRANCHES and x.inputs & varying for x in ancestry([value]))
        checked = {x: ends if isinstance(ends, tuple) else _ANY for x, ends in given.items()}
        if self.u and given[g.input(Y)] == given[g.input(F)] == _ANY:
            checked = {self.u: _ANY} | {x: ends for x, ends in checked.items() if x.value not in (Y, F)}
        in_order = sorted(checked, key=lambda x: bool(x.inputs & varying))
        tests = [_is_within(x, *checked[x]) for x in in_order] if program.is_checked else [g.constant(1)]
        self.is_sound = reduce(partial(g, "minimum"), tests)

    def output(self, output: Output) -> Node:
        g, m, program, value = self.g, self.differentiate.algebra, self.program, self.value
        x = chained(m, self.derivative, value, self.u, output)
        if program.log_z:
            x = m.negative(m.add(x, self.differentiate(build(g, program.log_z), *map(g.input, output))))
        if output and program.is_integrand:
            return self._written(g("where", g("minimum", self.is_sound, abs(x) < math.inf), x, 0))
        if output and not (self.u and self.facts[value].is_finite):
            x = g("where", g("not_equal", value, value), math.nan, x)
        if program.is_integrand or not program.log_z:
            return self._written(g("where", self.is_sound, x, math.nan))
        is_usual = g("minimum", self.is_sound, self._is_inside())
        unusual = g("where", self.is_sound, 0 if output else -math.inf, math.nan)
        return self._written(g("where", is_usual, x, unusual))

    def _is_inside(self) -> Node:
        """An infinite y is outside every support, and an infinite f may put any y there."""
        g, value = self.g, self.value
        y, f, energy = (abs(x) < math.inf for x in (g.input(Y), g.input(F), value))
        if (limits := self.program.limits) != _ANY:
            return g("minimum", y, _is_within(g.input(Y), *limits))
        if self.u:
            return y
        return g("maximum", energy, g("minimum", y, g("maximum", f, g("not_equal", value, value))))

    def _written(self, x: Node) -> Node:
        """With the known arguments in place, and in primitives. A lowering hides facts, but shows others."""
        simplify = partial(simplified, self.g, self.facts)
        for rule in simplify, partial(lowered, self.g, self.bits), simplify:
            x = self.known.get(x) or rewritten([x], partial(self._step, rule))[0]
        return x

    def _step(self, rule: Callable[..., Node], op: str, *args: Node) -> Node:
        return rule(op, *(self.known.get(arg, arg) for arg in args))


def _is_within(x: Node, low: float, high: float) -> Node:
    tests = [*[x >= low] * (low > -math.inf), *[x.graph("less_equal", x, high)] * (high < math.inf)]
    return reduce(partial(x.graph, "minimum"), tests or [x.graph("equal", x, x)])
