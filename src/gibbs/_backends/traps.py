"""The traps of a program, which flag the samples that it may get wrong for a slower one to do again."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import partial, reduce

from gibbs._expr.graph import COMPARISONS, Graph, Node, Y, ancestry, rewritten
from gibbs._expr.kinks import BRANCHES, JUMPS
from gibbs._expr.operations import OPERATIONS, Trait, having

_SHRINKING = {name: row.shrinks for name, row in OPERATIONS.items() if row.shrinks is not None}
_REVEALING = having(Trait.REVEALS)


def fast_traps(
    graph: Graph, value: Node, results: Sequence[Node], arguments: Sequence[Node], moving: Sequence[Node]
) -> list[Node]:
    """For a NaN argument, an overflow, a result that is not finite, or a tied branch among the ``moving``."""
    seen = set(ancestry(results, _revealed_by))
    traps = [
        graph.node("trap_nan" if x.is_invariant else "trap_finite", x) for x in arguments if x not in seen
    ]
    traps += [graph.node("trap_finite", x) for x in results]
    traps += [graph.node("trap_infinite", x) for x in _hidden_overflows(value, arguments)]
    traps += [graph.node("trap_tiny", x) for x in _hidden_underflows(value)]
    for node in moving:
        # Comparisons that are themselves compared or combined are tied all the time, and harmlessly.
        can_tie = node.op in BRANCHES and not all(map(_is_flat, node.args))
        if can_tie and len(set(node.args)) == len(node.args):
            traps.append(graph.node("trap_tie", *(*node.args, graph.constant(0))[:2]))
    return traps


def careful_trap(
    graph: Graph, value: Node, results: Sequence[Node], arguments: Sequence[Node], is_settled: Node
) -> Node:
    """For a sample that an overflow may have spoilt, unless it ``is_settled`` by its arguments alone."""
    alarms = rewritten([value, *results], partial(_without_wall, graph))
    for x in [*(x for x in arguments if x.args), *_hidden_overflows(value, arguments)]:
        alarms.append(graph("where", graph("equal", graph("absolute", x), math.inf), math.inf, 0))
    alarms += [graph("where", abs(x) < sys.float_info.min, math.inf, 0) for x in _hidden_underflows(value)]
    total = reduce(partial(graph, "add"), dict.fromkeys(alarms))
    return graph.node("trap_finite", graph("where", is_settled, 0, total))


def _revealed_by(node: Node) -> Sequence[Node]:
    """The operands that are finite if the node is."""
    return node.args if node.op in _REVEALING else node.args[:1] if node.op == "divide" else ()


def _hidden_overflows(value: Node, arguments: Sequence[Node]) -> list[Node]:
    """The nodes whose overflow could leave the value finite and wrong, as in ``u / np.sqrt(1 + u * u)``."""
    seen = {*ancestry([value], _revealed_by), *arguments}
    nodes = ancestry([value], lambda node: () if node in arguments else node.args)
    shrunk = [node.args[_SHRINKING[node.op]] for node in nodes if node.op in _SHRINKING]
    # Two infinities compare as equal.
    shrunk += [
        x.args[0] for x in nodes if x.op in COMPARISONS and not any(arg.is_invariant for arg in x.args)
    ]
    sizes = [x.args[0] if x.op == "absolute" else x for x in shrunk]
    return [x for x in dict.fromkeys(sizes) if x.args and x not in seen]


def _hidden_underflows(value: Node) -> list[Node]:
    """Densities under a log: a subnormal one has lost digits, and logaddexp would drop a vanished one."""
    densities = [node.args[0] for node in ancestry([value]) if node.op == "log" and not node.is_invariant]
    return [x for x in densities if any(part.op == "exp" and part.inputs & 1 << Y for part in ancestry([x]))]


def _without_wall(graph: Graph, op: str, *args: Node) -> Node:
    """An infinity that was written as such is no overflow."""
    if op == "where":
        return graph(op, *[0 if math.isinf(x.value) else x for x in args])
    return graph(op, *args)


def _is_flat(node: Node, depth: int = 4) -> bool:
    if node.op in ("minimum", "maximum"):
        return depth > 0 and all(_is_flat(arg, depth - 1) for arg in node.args)
    return node.is_constant or node.op in JUMPS
