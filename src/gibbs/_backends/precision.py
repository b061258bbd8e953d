"""Which expressions may be evaluated in float32, rather than in float64 and then rounded."""

from __future__ import annotations

import math

from gibbs._expr.expression import Expression
from gibbs._expr.graph import Node, ancestry
from gibbs._expr.operations import Trait, having
from gibbs._expr.stable import load

_PIECEWISE_LINEAR, _WELL_CONDITIONED = having(Trait.PIECEWISE_LINEAR), having(Trait.WELL_CONDITIONED)
_SIZES = having(Trait.NON_NEGATIVE | Trait.EVEN) - {"sqrt"}


def suits_float32(expression: Expression) -> bool:
    """False if it may lose digits, as a difference of curved terms such as ``sqrt(1 + u * u) - 1`` does.

    Overflow is no reason: samples that are not finite are computed again in float64.
    """
    curved: set[Node] = set()
    falling: set[Node] = set()
    for node in ancestry([load(expression, is_residual=False)[1]]):
        if node.args and node.op not in _WELL_CONDITIONED:
            return False
        if node.is_constant and math.isfinite(node.value) and node.value and not 1e-9 < abs(node.value) < 1e9:
            return False
        is_scaling = (node.op == "multiply" and any(arg.is_invariant for arg in node.args)) or (
            node.op == "divide" and node.args[1].is_invariant
        )
        is_linear = node.op in _PIECEWISE_LINEAR or is_scaling or node.is_invariant or not node.args
        if not is_linear or curved.intersection(node.args):
            curved.add(node)
        is_signed = node.op in ("negative", "subtract") or node.value < 0 or falling.intersection(node.args)
        if is_signed and node.op not in _SIZES:
            falling.add(node)
        if node.op in ("add", "subtract") and node in curved and node in falling:
            return False
        if node.op == "power" and node.args[0] in curved:
            return False
    return True
