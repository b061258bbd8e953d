"""The summaries of a loss on one real number."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gibbs._model.moments.density import Density
from gibbs._model.moments.formulas import formula
from gibbs._model.moments.jumps import has_moving_jump
from gibbs._model.moments.law import Law, in_pieces
from gibbs._model.moments.modes import find_mode
from gibbs._model.moments.scores import integrate_crps

if TYPE_CHECKING:
    from gibbs._arguments import Array


def _fisher(density: Density) -> Array:
    jumps = has_moving_jump(density)
    if jumps.all():
        return np.asarray(np.inf + 0 * density.log_partition)
    return np.where(jumps, np.inf, density.slope_variance())


class ScalarLaw(Law):
    """Any loss on any support, sample by sample."""

    @cached_property
    def density(self) -> Density:
        return Density(self.loss, self.args)

    def mean(self) -> Array:
        return self.density.mean()

    def spread(self) -> tuple[Array | float, Array]:
        return self.density.spread()

    def mode(self) -> Array:
        return find_mode(self.density)

    def entropy(self) -> Array:
        return self.density.entropy()

    def fisher(self) -> Array:
        return _fisher(self.density)

    def crps(self, y: Array) -> Array:
        return integrate_crps(self.density, y)


class StandardisedLaw(ScalarLaw):
    """A residual loss on the whole line, where f and scale only move and stretch one standard density."""

    @cached_property
    def standard(self) -> Density:
        return Density(self.loss, (np.zeros(()), np.ones(()), *self.args[2:]))

    def mean(self) -> Array:
        f, scale, *shapes = self.args
        known = formula(self.loss, "mean")
        return np.asarray(f + scale * (known(*shapes) if known else self.standard.mean()))

    def spread(self) -> tuple[Array | float, Array]:
        _, scale, *shapes = self.args
        known = formula(self.loss, "var")
        unit, variance = (1.0, known(*shapes)) if known else self.standard.spread()
        return scale * unit, variance

    def mode(self) -> Array:
        return np.asarray(self.args[0] + self.args[1] * find_mode(self.standard))

    def standard_entropy(self) -> Array:
        known = formula(self.loss, "energy")
        return self.standard.log_partition + known(*self.args[2:]) if known else self.standard.entropy()

    def entropy(self) -> Array:
        return np.asarray(self.standard_entropy() + np.log(self.args[1]))

    def fisher(self) -> Array:
        _, scale, *shapes = self.args
        known = formula(self.loss, "fisher")
        return np.asarray((known(*shapes) if known else _fisher(self.standard)) / scale / scale)

    def crps(self, y: Array) -> Array:
        f, scale, *shapes = self.args
        u = (y - f) / scale
        known = formula(self.loss, "crps")
        if known:
            score = in_pieces(known, np.asarray(u), *shapes)
            left = np.isnan(score) & np.isfinite(u)
            if left.any():
                score[left] = integrate_crps(self.standard.select(left), np.broadcast_to(u, left.shape)[left])
        else:
            score = integrate_crps(self.standard, u)
        return np.where(np.isinf(u), np.abs(y - f), score * scale)
