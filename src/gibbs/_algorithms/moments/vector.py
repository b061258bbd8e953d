"""The summaries of vector outcomes: correlated normals, and losses on the length of the residual."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._algorithms.moments.density import Density
from gibbs._algorithms.moments.jumps import has_moving_jump
from gibbs._algorithms.moments.law import Law, finish
from gibbs._algorithms.moments.modes import find_mode
from gibbs._core import LOG_PARTITION
from gibbs._native.divergence_integrands import Deviation

if TYPE_CHECKING:
    from gibbs._base.arrays import Array
    from gibbs._distribution.likelihood import Likelihood


class VectorLaw(Law):
    def __init__(self, distribution: Likelihood) -> None:
        super().__init__(distribution)
        # The kernel checks every argument, and that Z is finite. Z does not depend on f.
        zeros = np.zeros(np.shape(distribution._args[0])[-1:])
        args = (zeros, zeros, *(arg if arg.ndim else float(arg) for arg in self.args[1:]))
        self.log_partition = self.loss._evaluate(LOG_PARTITION, args, (), 0, None, None, None)
        self.size = len(zeros)

    def undefined(self) -> Array:
        return np.asarray(np.isnan(self.log_partition) | np.isnan(self.args[0]).any(axis=-1))

    def summary(self, name: str, *outcomes: Any) -> Any:
        if name == "crps":
            raise TypeError(
                "crps has no meaning for a vector outcome, which has no CDF; a scalar loss with "
                "event_ndim=1 sums the scores of independent coordinates"
            )
        values, undefined = getattr(self, name)(), self.undefined()
        if name == "entropy":
            return finish(np.where(undefined, np.nan, values), self.loop_shape, self.event_ndim, self.single)
        return finish(
            np.where(undefined[..., None], np.nan, values), (*self.loop_shape, self.size), 0, self.single
        )


class NormalLaw(VectorLaw):
    def mean(self) -> Array:
        return self.args[0]

    mode = mean

    def spread(self) -> tuple[Array | float, Array]:
        _, scale, chol = self.args
        largest = np.abs(chol).max(axis=-1, initial=0.0)
        return scale * largest, ((chol / largest[..., None]) ** 2).sum(axis=-1)

    def entropy(self) -> Array:
        return np.asarray(self.log_partition + self.size / 2)

    def fisher(self) -> Array:
        _, scale, chol = self.args
        return np.asarray((solve_lower(chol, np.eye(self.size)) ** 2).sum(axis=-2) / scale / scale)


class SphericalLaw(VectorLaw):
    """u is a uniform direction times a radius, whose density is that of a scalar loss."""

    @cached_property
    def radius(self) -> Density:
        return Density(self.loss._radial(self.size), (0.0, 1.0, *self.args[2:]))

    @cached_property
    def profile(self) -> Density:
        """ρ itself, as a function of the radius."""
        return Density(self.loss._profile, (0.0, 1.0, *self.args[2:]))

    @cached_property
    def _has_mean(self) -> Array:
        return np.asarray(np.isfinite(self.radius.mean())[..., None])

    def mean(self) -> Array:
        return np.where(self._has_mean, self.args[0], np.nan)

    def spread(self) -> tuple[Array | float, Array]:
        mean = self.radius.mean()
        unit = np.where(np.isfinite(mean) & (mean > 0), mean, 1.0)
        variance = self.radius.deviation(0.0, unit, squared=True)[..., None] / self.size
        return (self.args[1] * unit)[..., None], np.where(self._has_mean, variance, np.nan)

    def mode(self) -> Array:
        # Away from 0 the modes form a sphere, and this is its point on the first axis.
        distance = self.args[1] * find_mode(self.profile)
        return np.asarray(self.args[0] + distance[..., None] * np.eye(1, self.size)[0])

    def entropy(self) -> Array:
        return np.asarray(
            self.log_partition
            + self.radius.mean_of(Deviation(self.profile.loss._energy), self.profile, 0.0, 1.0, atol=1e-13)
        )

    def fisher(self) -> Array:
        square = self.radius.slope_moment(self.profile)
        square = np.where(has_moving_jump(self.radius), np.inf, square)
        return np.asarray((square / self.size / self.args[1] / self.args[1])[..., None])


def solve_lower(chol: Array, right: Array) -> Array:
    """chol⁻¹ right by forward substitution, over a whole batch at once."""
    solution = np.empty(np.broadcast_shapes(chol.shape[:-2], right.shape[:-2]) + right.shape[-2:])
    for i in range(chol.shape[-1]):
        known = (chol[..., i : i + 1, :i] @ solution[..., :i, :])[..., 0, :]
        solution[..., i, :] = (right[..., i, :] - known) / chol[..., i, i : i + 1]
    return solution
