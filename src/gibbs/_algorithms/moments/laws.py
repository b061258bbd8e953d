"""Chooses how a Distribution's summaries are found."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gibbs._algorithms.integration import standardises
from gibbs._algorithms.moments.discrete import BinaryLaw, ClassLaw, PoissonLaw
from gibbs._algorithms.moments.scalar import ScalarLaw, StandardisedLaw
from gibbs._algorithms.moments.vector import NormalLaw, SphericalLaw
from gibbs._families import Mahalanobis

if TYPE_CHECKING:
    from gibbs._algorithms.moments.law import Law
    from gibbs._distribution.likelihood import Likelihood

_BY_OUTCOME = {"class": ClassLaw, "binary": BinaryLaw, "count": PoissonLaw, "vector": SphericalLaw}


def law_of(distribution: Likelihood) -> Law:
    loss = distribution.loss
    if isinstance(loss, Mahalanobis):
        return NormalLaw(distribution)
    if loss._outcome in _BY_OUTCOME:
        return _BY_OUTCOME[loss._outcome](distribution)
    if standardises(loss):
        return StandardisedLaw(distribution)
    return ScalarLaw(distribution)
