"""A censored outcome as an exact one of another family, whose last shape is the rest of its range."""

import math
from functools import lru_cache, partial

import numpy as np

from gibbs._algorithms.composition.binning import binned, range_of_censored
from gibbs._algorithms.composition.energy import ComposedEnergy
from gibbs._algorithms.composition.members import Member
from gibbs._algorithms.composition.mixture import mixed
from gibbs._base.arrays import Array
from gibbs._model.censored import Censored, columns_of
from gibbs._model.family import Family
from gibbs._model.formulas import Formulas
from gibbs._model.parameter import Parameter
from gibbs._model.support import LINE

_RANGE = Parameter("y's range", is_data=True)


def uncensored(family: Family, y: Censored) -> tuple[Family, Array, Array]:
    """The family, its y, and its last shape."""
    if family.has_vectors or family.has_logits:
        raise TypeError(f"y cannot be Censored under {family.name}, which is no loss on an amount or a count")
    sides, first, second = columns_of(y)
    return censored_family(family, sides), first, second


@lru_cache(64)
def censored_family(family: Family, sides: frozenset[int] | None) -> Family:
    """``sides`` are as in `columns_of`."""
    if components := family.components:
        return mixed(components._replace(family=censored_family(components.family, sides)))
    parameters = (*family.parameters, _RANGE)
    if family.bins:
        bins = family.bins._replace(read_range=partial(range_of_censored, sides is None))
        return binned(family.name, int(family.support.limits[1]), parameters, bins)
    rule = _in_range if sides is None else partial(_beside, sides)
    kinds = ["ranges"] if sides is None else ["exact", *["left"] * (-1 in sides), *["right"] * (1 in sides)]
    name = "_".join([family.energy.name, *kinds])
    energy = ComposedEnergy(name, rule, family, len(family.signature.names) + 1)
    return Family(family.name, LINE, parameters, energy, Formulas(), has_log_z=True)


def _in_range(member: Member, low: Array, high: Array) -> Array:
    is_exact = low == high
    return -np.where(is_exact, member.log_prob(low, is_exact), member.log_mass(low, high, ~is_exact))


def _beside(sides: frozenset[int], member: Member, end: Array, side: Array) -> Array:
    value = member.log_prob(end, side == 0)
    if 1 in sides:
        value = np.where(side > 0, member.log_mass(end, math.inf, side > 0), value)
    if -1 in sides:
        value = np.where(side < 0, member.log_mass(-math.inf, end, side < 0), value)
    return -value
