"""The summaries of a distribution that the integrator cannot take whole: a mass at 0, and the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.laws.law import Law, unless_stated
from gibbs._algorithms.laws.scalar import LocationScaleLaw, ScalarLaw
from gibbs._algorithms.laws.transformed import TransformedLaw
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import weighted
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import same_ndim
from gibbs._core import LOG_PROB
from gibbs._model.family import Batch, Regular, Transform
from gibbs._model.parameter import TINY
from gibbs._native.table import LOG_MASS


class PartsLaw(ScalarLaw):
    def __init__(self, batch: Batch, regular: Regular, law_of: Callable[[Batch], Law]) -> None:
        super().__init__(batch)
        self._regular, self._law_of = regular, law_of

    @cached_property
    def rest(self) -> ScalarLaw:
        batch, inner = self._regular(self.args), self.family
        transforms: list[Transform] = []
        while combination := inner.combination:
            inner, transforms = combination.inner, [*transforms, *filter(None, [combination.transform])]
        if transforms:
            return TransformedLaw(
                batch, transforms, Batch(inner, self.args[: 2 + len(inner.shapes)]), self._law_of
            )
        return LocationScaleLaw(batch) if batch.family.is_location_scale else ScalarLaw(batch)

    @cached_property
    def log_chances(self) -> tuple[Values, Values]:
        """Of 0, and of the rest."""
        if not (self.family.has_atom or self.family.support.is_discrete):
            return -np.inf, 0.0
        args = same_ndim(*self.args)
        sides = [
            dispatch.evaluate(self.family, args, LOG_MASS, *ends)
            for ends in ((-np.inf, -TINY), (0.0, np.inf))
        ]
        return likelihood.evaluate(self.family, LOG_PROB, (0.0, *args)), np.logaddexp(*sides)

    @property
    def chances(self) -> tuple[Array, Array]:
        return np.exp(self.log_chances[0]), np.exp(self.log_chances[1])

    @unless_stated
    def mean(self) -> Array:
        return weighted(self.chances[1], self.rest.mean())

    def integrated_spread(self) -> tuple[Values, Values]:
        (zero, rest), (unit, variance) = self.chances, self.rest.spread()
        between = weighted(zero, (self.rest.mean() / unit) ** 2) if np.any(zero) else 0.0
        return np.where(rest == 0, 1.0, unit), weighted(rest, variance + between)

    @unless_stated
    def mode(self) -> Array:
        mode, zero = self.rest.mode(), self.log_chances[0]
        if not self.family.support.is_discrete:
            return np.where(zero > -np.inf, 0.0, mode)
        return np.where(
            likelihood.evaluate(self.family, LOG_PROB, same_ndim(mode, *self.args)) > zero, mode, 0.0
        )

    @unless_stated
    def entropy(self) -> Array:
        (zero, rest), (log_zero, log_rest) = self.chances, self.log_chances
        return weighted(rest, self.rest.entropy() - log_rest) - weighted(zero, log_zero)

    @unless_stated
    def fisher(self) -> Array:
        (zero, rest), slope = self.chances, 0.0
        if np.any(zero):
            f, *others = same_ndim(*self.args)
            args = (0.0, np.broadcast_to(f, zero.shape), *others)
            slope = likelihood.evaluate(self.family, LOG_PROB, args, ((1,),))[1]
        return weighted(rest, self.rest.fisher() + weighted(zero, (slope / rest) ** 2))

    def crps(self, y: Array) -> Array:
        if self.formulas.crps:
            return super().crps(y)
        zero, rest = self.chances
        at_zero = weighted(zero, self.rest.crps(np.zeros(()))) if np.any(zero) else 0.0
        score = self.rest.crps(y)
        return weighted(zero, np.abs(y)) + weighted(rest, np.where(np.isinf(score), score, score - at_zero))
