"""The numeric methods of a batch of distributions, by the kind of its support."""

from gibbs._algorithms.laws.bins import BinnedLaw
from gibbs._algorithms.laws.classes import ClassLaw
from gibbs._algorithms.laws.law import Law
from gibbs._algorithms.laws.mixture import MixtureLaw
from gibbs._algorithms.laws.parts import PartsLaw
from gibbs._algorithms.laws.scalar import LocationScaleLaw, ScalarLaw
from gibbs._algorithms.laws.vector import VectorLaw
from gibbs._model.family import Batch


def law_of(batch: Batch) -> Law:
    family = batch.family
    if family.components:
        return MixtureLaw(batch, law_of)
    if family.bins:
        return BinnedLaw(batch)
    if family.regular:
        return PartsLaw(batch, family.regular, law_of)
    if family.is_scalar:
        return LocationScaleLaw(batch) if family.is_location_scale else ScalarLaw(batch)
    return ClassLaw(batch) if family.has_classes else VectorLaw(batch)
