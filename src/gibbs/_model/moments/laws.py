"""Chooses how a Distribution's summaries are found."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gibbs._model.losses import Mahalanobis
from gibbs._model.moments.discrete import BinaryLaw, ClassLaw, PoissonLaw
from gibbs._model.moments.scalar import ScalarLaw, StandardisedLaw
from gibbs._model.moments.vector import NormalLaw, SphericalLaw
from gibbs._model.numeric import standardises

if TYPE_CHECKING:
    from gibbs._model.likelihood import Likelihood
    from gibbs._model.moments.law import Law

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
