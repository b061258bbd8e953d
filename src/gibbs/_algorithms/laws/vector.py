"""The numeric methods of a vector outcome.

Unless its family states formulas, u is a uniform direction times a radius, whose density is a scalar loss's.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.laws.law import Law, finish, unless_stated
from gibbs._algorithms.moments.density import Density
from gibbs._algorithms.moments.jumps import has_moving_jump
from gibbs._algorithms.moments.modes import find_mode
from gibbs._algorithms.quantiles import dispatch
from gibbs._base.arrays import Array, Values
from gibbs._model.family import Batch
from gibbs._native.divergence_integrands import Deviation
from gibbs._native.table import SAMPLE


class VectorLaw(Law):
    @property
    def size(self) -> int:
        return np.shape(self.batch.args[0])[-1]

    @cached_property
    def log_partition(self) -> Array:
        """It does not depend on f. Its kernel checks every argument, and that Z is finite."""
        zeros = np.zeros(np.shape(self.batch.args[0])[-1:])
        args = (zeros, *(arg if arg.ndim else float(arg) for arg in self.args[1:]))
        return likelihood.log_partition(Batch(self.family, args))

    def undefined(self) -> Array:
        return np.asarray(np.isnan(self.log_partition) | np.isnan(self.args[0]).any(axis=-1))

    def summary(self, name: str, *outcomes: object) -> Array:
        if name == "crps":
            raise TypeError(
                "crps has no meaning for a vector outcome, which has no CDF; a scalar loss with "
                "event_ndim=1 sums the scores of independent coordinates"
            )
        shape, in_float32 = self.batch.loop_shape, self.batch.is_float32
        undefined, values = self.undefined(), getattr(self, name)()
        if name == "entropy":
            return finish(np.where(undefined, np.nan, values), shape, self.batch.event_ndim, in_float32)
        return finish(np.where(undefined[..., None], np.nan, values), (*shape, self.size), 0, in_float32)

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        shape = size + self.batch.batch_shape + self.batch.event_shape
        if self.formulas.sample:
            _ = self.log_partition
            draws = np.asarray(self.formulas.sample(generator, shape, *self.stated))
        else:
            length = dispatch.evaluate(
                self.radius.family, self.radius.args, SAMPLE, generator.random(shape[:-1])
            )
            draws = generator.standard_normal(shape)
            draws *= np.expand_dims(self.args[1] * length / np.sqrt(np.einsum("...i,...i", draws, draws)), -1)
            draws += self.args[0]
        return draws.astype(np.float32 if self.batch.is_float32 else np.float64, copy=False)

    def _length(self, dimension: int) -> Density:
        assert self.family.radial
        return Density(self.family.radial(dimension), (0.0, 1.0, *self.args[2:]))

    @cached_property
    def radius(self) -> Density:
        return self._length(self.size)

    @cached_property
    def profile(self) -> Density:
        """ρ itself, as a function of the radius."""
        return self._length(1)

    @cached_property
    def _has_mean(self) -> Array:
        return np.asarray(np.isfinite(self.radius.mean())[..., None])

    @unless_stated
    def mean(self) -> Array:
        return np.where(self._has_mean, self.args[0], np.nan)

    def integrated_spread(self) -> tuple[Values, Values]:
        mean = self.radius.mean()
        unit = np.where(np.isfinite(mean) & (mean > 0), mean, 1.0)
        variance = self.radius.deviation(0.0, unit, squared=True)[..., None] / self.size
        return (self.args[1] * unit)[..., None], np.where(self._has_mean, variance, np.nan)

    @unless_stated
    def mode(self) -> Array:
        # Away from 0 the modes form a sphere, and this is its point on the first axis.
        distance = self.args[1] * find_mode(self.profile)
        return np.asarray(self.args[0] + distance[..., None] * np.eye(1, self.size)[0])

    @unless_stated
    def entropy(self) -> Array:
        if self.formulas.mean_energy:
            return np.asarray(self.log_partition + self.formulas.mean_energy(*self.stated))
        energy = Deviation(self.profile.family.energy.kernel)
        return np.asarray(
            self.log_partition + self.radius.mean_of(energy, self.profile, 0.0, 1.0, atol=1e-13)
        )

    @unless_stated
    def fisher(self) -> Array:
        square = self.radius.slope_moment(self.profile)
        square = np.where(has_moving_jump(self.radius), np.inf, square)
        return np.asarray((square / self.size / self.args[1] / self.args[1])[..., None])
