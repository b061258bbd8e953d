"""Rewrites a family's outputs for generated C, which has no branch for a rare case.

Where a step may be wrong it gives NaN, and the block program computes that sample again. A tie is no rare
case: it takes the first operand of ``minimum`` and ``maximum``, and ``abs`` has the slope 0 there.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from gibbs._backends.compiler import Output, chained
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, MAX_ARGS
from gibbs._expr.algebra import FastAlgebra
from gibbs._expr.derivatives import Differentiator
from gibbs._expr.expression import Stated
from gibbs._expr.graph import COMPARISONS, SCALE, F, Graph, Node, Y, ancestry, rewritten
from gibbs._expr.lowering import is_cheap_exponent
from gibbs._expr.operations import OPERATIONS
from gibbs._expr.stable import build, load

Range = tuple[float, float]
IS_NORMALISED = MAX_ARGS - 1
IS_MODERATE = "le({0}, splat(1e37))"
_ANY = (-math.inf, math.inf)
_HIDES_NAN = COMPARISONS | {"sign", "copysign", "small_log_factorial"}
# The forms that have their own branch for the rare cases.
_COMPLETE = {"exp": "vexp", "expm1": "vexpm1", "log": "vlog", "log1p": "vlog1p"}
_COMPLETE |= {name: f"whole_line_{name}" for name in ("gammaln", "digamma", "trigamma")}


def template_of(node: Node) -> str:
    """An operation that only C has is named by its own text."""
    return node.op if "{" in node.op else OPERATIONS[node.op].c or ""


def cost_of(node: Node) -> float:
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].cost
    return 1 if "exp" in node.op or "log" in node.op or "gamma" in node.op else 0.1 * bool(node.args)


def is_mask(node: Node) -> bool:
    is_logic = node.op in ("minimum", "maximum") and all(map(is_mask, node.args))
    return is_logic or node.op in COMPARISONS or node.op == IS_MODERATE


class _Algebra(FastAlgebra):
    def sign(self, a: Node) -> Node:
        return self.graph("sign", a)

    def power_less_one(self, power: Node) -> Node:
        return power / power.args[0]  # which `_lower` cancels

    def multiply(self, a: Node, b: Node) -> Node:
        """u times the slope of log1p(u² / n) levels off, and so needs the rule of ``saturated``."""
        coefficient, rest = self._split(b)
        if rest.op == "divide" and rest.args[0] is a and rest.args[1].op == "add":
            for one, ratio in rest.args[1].args, rest.args[1].args[::-1]:
                if one.equals(1) and ratio.op == "divide" and ratio.args[0] is a * a:
                    return self._join(coefficient, self("saturated", *ratio.args))
        return super().multiply(a, b)


def vectorised(
    stated: Stated,
    quantities: Sequence[int],
    ranges: Mapping[int, Range],
    data: Sequence[int],
    outputs: Iterable[Output],
) -> list[Node]:
    """The outputs, the value first. The energy and log p may be one function, told apart by an argument."""
    expression, log_z_expression = stated.terms(quantities[-1])
    graph, energy, u = load(expression, stated.is_residual and quantities[-1] != LOG_PARTITION, data)
    (energy,) = rewritten([_without_tests_of_y(graph, energy)], partial(_without_walls, graph))
    m = _Algebra(graph)
    differentiate, log_z = Differentiator(m), build(graph, log_z_expression) if log_z_expression else m.zero
    is_shared = ENERGY in quantities and LOG_PROB in quantities
    is_normalised = graph.input(IS_NORMALISED) if is_shared else graph.constant(LOG_PROB in quantities)
    sign, scale, results = graph("where", is_normalised, -1, 1), graph.input(SCALE), []
    for output in outputs:
        own = chained(m, partial(differentiate, energy), energy, u if u.args else None, output)
        if u.args and output in ((Y, SCALE), (F, SCALE)):
            # u ρ″ + ρ′ may cancel, where the slope of u ρ′ does not.
            stretch = differentiate(m.multiply(u, differentiate(energy, u)), u)
            own = m.divide(m.divide(m.times(2 * output[0] - 1, stretch), scale), scale)
        rest = graph("where", is_normalised, m.negative(differentiate(log_z, *map(graph.input, output))), 0)
        if not output:
            terms = [m.multiply(sign, own), rest]
        results.append(m.add(m.multiply(sign, own), rest))
    gathered = ancestry(m.coefficients_in(ancestry(results)), lambda x: x.args if x.op in _PRODUCTS else ())
    fragile = {
        x for x in gathered if x.op in _PRODUCTS and x.op != "negative" and not any(map(_is_sign, x.args))
    }

    def checked(node: Node, *args: Node) -> Node:
        new = _lower(graph, node.op, *args)
        return (
            graph.node("nan_unless_in_range({0}, {1}, {2})", new, args[0], args[-1])
            if node in fragile
            else new
        )

    own, rest, *results = _rebuilt([*terms, *results[1:]], checked)
    # A NaN in any argument must spoil the value, and that costs nothing among the terms that are hoisted.
    for position in sorted({F, *ranges} if quantities[-1] == LOG_PARTITION else {Y, F, *ranges}):
        if (x := graph.input(position)) not in _carried(own)[own]:
            rest = graph.node("choose(is_nan({0}), {0}, {1})", x, rest)
    results = [own if rest is m.zero else own + rest, *results]
    return _fused(graph, _specialised(graph, _with_reciprocals(graph, results), ranges))


_PRODUCTS = ("multiply", "divide", "square", "negative")


def _is_sign(x: Node) -> bool:
    """A factor that cannot take a product far out of range."""
    return x.is_constant or not x.inputs & ~(1 << IS_NORMALISED)


def _rebuilt(roots: Sequence[Node], rule: Callable[..., Node]) -> list[Node]:
    """As `rewritten`, but the rule sees the old node."""
    new: dict[Node, Node] = {}
    for node in ancestry(roots):
        new[node] = rule(node, *[new[arg] for arg in node.args]) if node.args else node
    return [new[root] for root in roots]


def _without_tests_of_y(graph: Graph, energy: Node) -> Node:
    """If log y spoils the value unless y is positive and finite, nothing else need test that."""
    if not any(
        x.op == "log" and x.args[0].op == "input" and x.args[0].value == Y for x in ancestry([energy])
    ):
        return energy
    y, zero, one = graph.input(Y), graph.constant(0), graph.constant(1)
    known = {y > 0: one, y < math.inf: one, graph("equal", y, y): one, graph("less_equal", y, 0): zero}
    known |= {graph("maximum", y, 0): y, graph("maximum", 0, y): y}
    (plain,) = rewritten([energy], lambda op, *args: known.get(node := graph(op, *args), node))
    (lowered,) = rewritten([plain], partial(_lower, graph))
    return plain if graph("log", y) in _carried(lowered)[lowered] else energy


def _without_walls(graph: Graph, op: str, *args: Node) -> Node:
    """An infinite value is computed again anyway, so its derivatives need not be 0."""
    node = graph(op, *args)
    return (
        graph("with_derivatives_of", node, args[1]) if op == "where" and math.isinf(args[2].value) else node
    )


def _lower(graph: Graph, op: str, *operands: Node | float) -> Node:
    g, row, (a, *others) = partial(_lower, graph), OPERATIONS[op], map(graph.lift, operands)
    if op == "power" and not is_cheap_exponent(b := others[0]):
        less_one = g("exp", (b - 1) * g("log", a))
        return a * g("where", g("not_equal", a, g("where", b > 1, 0, math.nan)), less_one, 0)
    if op == "divide" and a.op == "multiply" and others[0] in a.args:
        return a.args[a.args[0] is others[0]]
    if op == "subtract" and a is others[0]:
        return graph.constant(0)
    if row.c == "{0}" or (op == "add" and others[0].equals(0)):
        return a
    if row.lowering and not row.c:
        return row.lowering(g, a, *others) or a
    return graph(op.removesuffix("_zero"), a, *others)


def _carried(*roots: Node) -> dict[Node, set[Node]]:
    """For each node of the roots, those whose NaN is sure to reach it, or else to leave it infinite."""
    found: dict[Node, set[Node]] = {}
    for node in ancestry(roots):
        sets = [] if node.op in _HIDES_NAN else [found[arg] for arg in node.args]
        if node.op == "where":
            sets = [sets[1] if math.isinf(node.args[2].value) else sets[1] & sets[2]]
        found[node] = {node}.union(*sets)
    return found


def _with_reciprocals(graph: Graph, results: Sequence[Node]) -> list[Node]:
    """One division for each denominator, and none in the loop for one that is the same for every sample."""
    uses = Counter(node.args[1] for node in ancestry(results) if node.op == "divide")

    def rule(node: Node, *args: Node) -> Node:
        is_shared = (
            node.op == "divide" and (uses[node.args[1]] > 1 or args[1].is_invariant) and not node.is_invariant
        )
        return args[0] * (1 / args[1]) if is_shared else graph.node(node.op, *args)

    return _rebuilt(results, rule)


def _range_of(node: Node, known: Mapping[Node, Range], ranges: Mapping[int, Range]) -> Range:
    if not node.args:
        return (node.value, node.value) if node.is_constant else ranges.get(int(node.value), _ANY)
    (a, b), (c, d) = known[node.args[node.op == "where"]], known[node.args[-1]]
    match node.op:
        case "absolute" | "square" | "sqrt":
            return 0, 1 if max(-a, b) <= 1 else math.inf
        case "negative":
            return -b, -a
        case "add":
            return a + c, b + d
        case "exp" | "expm1":
            return -(node.op == "expm1"), (node.op == "exp") if b <= 0 else math.inf
        case "where":
            return min(a, c), max(b, d)
        case "multiply" | "divide" if node.op == "multiply" or (c >= 0 and d > 0):
            factors = (c, d) if node.op == "multiply" else (1 / c if c else math.inf, 1 / d)
            corners = [x * y if x and y else 0 for x in (a, b) for y in factors]
            return min(corners), max(corners)
    return _ANY


def _specialised(graph: Graph, results: Sequence[Node], ranges: Mapping[int, Range]) -> list[Node]:
    """Each function in the cheapest form that its operand's range allows, and whose NaN would be seen."""
    nodes, known = ancestry(results), dict[Node, Range]()
    for node in nodes:
        known[node] = _range_of(node, known, ranges)
    carried, hidden = _carried(*results), set[Node]()
    for node in (node for node in nodes if node.op in _HIDES_NAN):
        choices = [carried[x] for x in carried if x is results[0] or (x.op == "where" and x.args[0] is node)]
        hidden |= set(ancestry(node.args)).difference(*choices)
    less_one = {node.args for node in nodes if node.op == "expm1"}

    def rule(node: Node, *args: Node) -> Node:
        op, (low, high) = node.op, known[node.args[-1]]
        if op == "absolute" and low >= 0:
            return args[0]
        if op == "exp" and high <= 0:
            op = "vexp_nonpositive({0})"
        elif op == "expm1" and high <= 0:
            op = "expm1_in_range(vmax(splat(-50), {0}))"
        elif op == "log1p" and low > -1 and high <= 1:
            op = "finish_log(start_log1p_to_one({0}))" if low >= 0 else "finish_log(start_log1p({0}))"
        elif op in _COMPLETE and (node in hidden or (node.is_invariant and op.startswith("exp"))):
            op = _COMPLETE[op] + "({0})"
        elif op == "log1p" and low >= 0:
            return _log1p_without_overflow(graph, args[0])
        elif op == "exp" and node.args in less_one:
            op = "exp_less_or_nan({0}, 0)"
        elif op == "divide" and args[1].args and not max(-low, high) < 1e30:
            op = "vfma({1}, splat(0), {0}) / {1}"  # a denominator that has overflowed must not give 0
        elif (
            op in ("minimum", "maximum")
            and args[0].is_invariant != args[1].is_invariant
            and not is_mask(node)
        ):
            op = f"v{op[:3]}({{0}}, {{1}})" if args[0].is_invariant else f"v{op[:3]}({{1}}, {{0}})"
        return graph.node(op, *args)

    return _rebuilt(results, rule)


def _log1p_without_overflow(graph: Graph, x: Node) -> Node:
    """Every integral goes out to where the square in log1p(c u²) overflows, so that is no rare case."""
    usual = graph.node("finish_log(start_log1p_of_nonnegative({0}))", x)
    square, *factor = sorted(x.args, key=lambda arg: arg.is_invariant) if x.op == "multiply" else [x]
    if square.op != "square" or x.is_invariant or not all(arg.is_invariant for arg in factor):
        return usual
    far = graph("log", abs(square.args[0])) * 2
    return graph("where", graph.node(IS_MODERATE, x), usual, far + graph("log", *factor) if factor else far)


def _fused(graph: Graph, results: Sequence[Node]) -> list[Node]:
    """A product that is used once, in a sum, is fused with it. So every loop rounds alike."""
    uses = Counter([*results, *(arg for node in ancestry(results) for arg in node.args)])

    def rule(node: Node, *args: Node) -> Node:
        for k, term in enumerate(args if node.op in ("add", "subtract") else ()):
            if (
                term.op in ("multiply", "square")
                and uses[node.args[k]] == 1
                and term.is_invariant == node.is_invariant
            ):
                text = (
                    "vfma({0}, {1}, {2})"
                    if node.op == "add"
                    else ("vfma({0}, {1}, -{2})", "vfma(-{0}, {1}, {2})")[k]
                )
                return graph.node(text, term.args[0], term.args[-1], args[1 - k])
        return graph.node(node.op, *args)

    return _rebuilt(results, rule)
