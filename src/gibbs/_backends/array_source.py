"""Nodes as the source of a Python function of arrays. Each operation is a pass over them, so it is frugal."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gibbs._backends.facts import Facts
from gibbs._expr import lowering
from gibbs._expr.graph import COMPARISONS, SHAPE, Graph, Node, ancestry, rewritten
from gibbs._expr.operations import OPERATIONS


def is_mask(x: Node) -> bool:
    return x.op in COMPARISONS or (x.op in ("minimum", "maximum") and all(map(is_mask, x.args)))


def simplified(g: Graph, facts: Facts, op: str, *operands: Node | float) -> Node:
    """The operation without the guards that the facts make needless, and with its minus sign outermost."""
    args = list(map(g.lift, operands))
    a, b = args[0], args[-1]
    for known, other in (args, args[::-1]) if len(args) == 2 else ():
        if op in ("minimum", "maximum") and known.is_constant and known.value in (0, 1) and is_mask(other):
            return known if known.value == (op == "maximum") else other
        if op == "multiply_zero" and known.equals(0):
            return known
    if op == "multiply_zero":
        is_safe = all(facts[x].is_finite or not facts[y].may_be_zero for x, y in ((a, b), (b, a)))
        op = "multiply" if is_safe else op
    elif op == "divide_zero" and not (facts[a].may_be_zero and facts[b].may_be_zero):
        op = "divide"
    elif op == "absolute" and not facts[a].may_be_negative and not is_mask(a):
        return a
    sizes = [x.args[0] if x.op == "negative" else x for x in args]
    flips = [x.op == "negative" for x in args]
    if op.removesuffix("_zero") in ("multiply", "divide") and any(flips):
        return g(op, *sizes) if all(flips) else -g(op, *sizes)
    if op in ("add", "subtract") and any(flips):
        is_sum = flips[0] == (flips[1] != (op == "subtract"))
        if flips[0]:
            return -(sizes[0] + sizes[1]) if is_sum else sizes[1] - sizes[0]
        return g("add" if is_sum else "subtract", *sizes)
    if (
        op in ("add", "subtract")
        and a.op == b.op == "divide"
        and a.args[1] is b.args[1]
        and facts[a].is_finite
    ):
        return g(op, a.args[0], b.args[0]) / a.args[1]
    if op == "negative" and a.op == "subtract":
        return a.args[1] - a.args[0]
    return g(op, *args)


def lowered(g: Graph, bits: int, op: str, *operands: Node | float) -> Node:
    row, args = OPERATIONS[op], list(map(g.lift, operands))

    def make(op: str, *operands: Node | float) -> Node:
        return lowered(g, bits, op, *operands)

    if op == "log1pmx_series" and bits == 32:
        return lowering.log1pmx_series(make, args[0], n_terms=4)
    if op == "is_huge" and bits == 32:
        return abs(args[0]) > 1e30
    node = row.lowering(make, *args) if row.lowering and not row.array else None
    return node or g(op, *args)


def with_reciprocals(results: Sequence[Node], facts: Facts, varying: int) -> list[Node]:
    """A shape that all samples share is divided by once. XLA stores each quotient that has two users."""

    def rule(op: str, *args: Node) -> Node:
        a, b = args[0], args[-1]
        is_shape = b.op == "input" and b.value >= SHAPE and not b.inputs & varying and facts[b].is_positive
        return a * (1 / b) if op == "divide" and a.inputs & varying and is_shape else a.graph.node(op, *args)

    return rewritten(results, rule)


def source(results: Sequence[Node], inputs: Sequence[Node], varying: int, limits: np.finfo) -> str:
    """``varying`` has a bit for each input that has an axis. What reads none of those is done first."""

    def operand(x: Node, user: Node, as_array: bool = True) -> str:
        constant = "fw.array" if user.inputs & varying else "fw.constant"
        if is_mask(x):
            return f"xp.where(v{x.index}, {constant}(1.0), {constant}(0.0))"
        if not x.is_constant:
            return f"{'s' if x in shared and user.inputs & varying else 'v'}{x.index}"
        size = abs(x.value)
        if 0 < size < math.inf:
            size = min(max(size, float(limits.tiny)), float(limits.max))
        return f"{constant * as_array}({math.copysign(size, x.value)!r})"

    def text(node: Node) -> str:
        row = OPERATIONS[node.op]
        operands = [operand(arg, node, not row.infix) for arg in node.args]
        if node.op == "where":
            operands[0] = f"v{node.args[0].index}{'' if is_mask(node.args[0]) else ' != 0'}"
        if row.array:
            return row.array.format(*operands)
        if row.infix:
            return f" {row.infix[0]} ".join(operands)
        if is_mask(node):
            a, b = (arg.index for arg in node.args)
            return f"fw.{'both' if node.op == 'minimum' else 'either'}(v{a}, v{b})"
        return f"{'xp' if row.module == 'np' else 'special'}.{node.op}({', '.join(operands)})"

    nodes = [node for node in ancestry(results) if node.args]
    first, rest = ([node for node in nodes if bool(node.inputs & varying) == side] for side in (False, True))
    used = dict.fromkeys(arg for node in rest for arg in node.args)
    shared = [x for x in used if not (x.inputs & varying or x.is_constant or is_mask(x))]
    lines = [f"def rendered(fw, xp, special, {', '.join(f'v{x.index}' for x in inputs)}):"]
    lines += [f"v{node.index} = {text(node)}" for node in first]
    if shared:
        new, old = (", ".join(f"{letter}{x.index}" for x in shared) for letter in "sv")
        lines.append(f"[{new}] = fw.share([{old}])")
    last_users = {arg: node for node in rest for arg in node.args if arg.inputs & varying}
    for node in rest:
        spent = [x for x in dict.fromkeys(node.args) if last_users.get(x) is node and x not in results]
        lines.append(f"v{node.index} = {text(node)}" + "".join(f"; del v{x.index}" for x in spent))
    return "\n    ".join([*lines, f"return [{', '.join(operand(x, x) for x in results)}]"])
