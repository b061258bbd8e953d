"""Point masses written into a loss on a continuous support, which an integral would drop."""

from functools import lru_cache

import numpy as np

from gibbs._base.arrays import Array
from gibbs._core import ENERGY, Kernel, evaluate
from gibbs._expr.graph import SCALE, F
from gibbs._model.family import Family

# Distances from a point, relative to its size or to 1. Beside 0 the first is as small as floats allow.
_LADDER = 2.0 ** -np.array([48, 40, 32, 24, 16, 8])[:, None]
_LEAST_GAP, _NO_MASS = 1e-4, 36


@lru_cache(128)
def possible_atoms(family: Family) -> list[tuple[Kernel | float, bool]]:
    """The points that the formula may single out, and whether each stays put as the arguments change."""
    formula, switches = family.energy.formula, family.energy.switches
    if formula is None or family.support.is_discrete:
        return []
    has_equality = any(op in ("equal", "not_equal") for op, *_ in formula.expression.steps)
    points: list[tuple[Kernel | float, bool]] = []
    for switch in switches or ():
        is_fixed = switch.moves <= ({F, SCALE} if family.is_residual else set())
        if switch.jump and (is_fixed or has_equality):
            points += [(root, is_fixed) for root in switch.roots or ()]
    if has_equality and (switches is None or any(switch.roots is None for switch in switches)):
        points += [(point, True) for point in (0.0, 1.0, *family.support.limits) if np.isfinite(point)]
    return points


def refuse_atoms(family: Family, f: Array, scale: Array, *shapes: Array) -> None:
    """Raise if the energy at such a point is not what it tends to on either side, nor between the two."""
    args = (0.0, 1.0, *shapes) if family.is_residual else (f, scale, *shapes)
    low, high = family.support.limits
    for root, is_fixed in possible_atoms(family):
        point = np.zeros(len(f)) + (root if isinstance(root, float) else evaluate(root, ENERGY, (0.0, *args)))
        steps = _LADDER * np.maximum(np.abs(point), 1)
        steps[0, point == 0] = 2.0**-1000
        energies = evaluate(
            family.energy.kernel, ENERGY, (point + np.vstack([0 * point, -steps, steps]), *args)
        )
        own, left, right = energies[0], *np.split(energies[1:], 2)
        if is_fixed and not family.is_residual:
            left, right = np.where(point == low, right, left), np.where(point == high, left, right)
        gaps = np.maximum(np.minimum(left, right) - own, own - np.maximum(left, right))
        nearest = np.where(np.isnan(gaps[0]), gaps[1], gaps[0])
        is_apart = (np.fmin.reduce(gaps) > _LEAST_GAP) & (nearest >= 0.8 * gaps[2])
        y = f + scale * point if family.is_residual else point
        is_atom = is_apart & np.isfinite(own) & (own < np.maximum(left[-1], right[-1]) + _NO_MASS)
        for i in np.flatnonzero(is_atom & (low <= y) & (y <= high))[:1]:
            raise ValueError(
                f"the loss singles out the point y = {y[i]:g}, where it is {own[i]:.6g} and not the limit of "
                "the values around it. On a continuous support one point has no mass, so Z would leave it "
                "out. For a mass at 0, wrap the loss of the other outcomes in gibbs.ZeroInflated."
            )
