"""One coordinate of a vector whose loss is a function of its length."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache, reduce

import numpy as np

from gibbs._algorithms.composition.members import applied
from gibbs._base.arrays import Array, Values
from gibbs._base.frames import Data
from gibbs._base.storage import State, check_format
from gibbs._distribution.distribution import Loss
from gibbs._families.user.breakpoints import Breakpoints
from gibbs._families.user.building import build
from gibbs._families.user.calling import Caller
from gibbs._families.user.losses import GeneralUserLoss, ResidualUserLoss, UserLoss
from gibbs._families.user.untraced import Untraced
from gibbs._model.loss import family_of, with_shape
from gibbs._model.support import LINE

# Where ρ is as high and steep as the first, its rounding spoils the integral, and Laplace's method is good to
# 1e-12 of it. One that is neither at the second is a multiple of log u.
_HIGH, _FAR = 1e7, 1e50


@lru_cache(32)
def coordinate_loss(loss: UserLoss, dimension: int) -> ResidualUserLoss:
    if family_of(loss).energy.formula is None:
        raise TypeError(f"marginal integrates fn at every point, so it needs one that compiles; got {loss!r}")
    coordinate, shape = _Coordinate(loss, dimension), loss.shape
    if dimension == 1:
        return build(ResidualUserLoss, lambda u, **own: coordinate.rho(np.abs(u), own), None, (), None, shape)
    samples = np.array(np.broadcast_arrays([0.6, 0.3, 0.9], *(np.ravel(x)[0] for x in shape.values())), float)
    definition = Untraced(coordinate, True, Caller(coordinate, tuple(shape), samples))
    return _Marginal(definition, shape, loss._limited(), Breakpoints(function=coordinate.kinks), LINE)


def restored(record: State) -> ResidualUserLoss:
    check_format(record["format"], "loss")
    return with_shape(coordinate_loss(*record["marginal"]), **record["shape"])


class _Marginal(ResidualUserLoss):
    """Its pickle holds the loss of the vector, since its function has no public name."""

    def _record(self) -> State:
        record = super()._record()
        coordinate = record["function"]
        return {"marginal": (coordinate.loss, coordinate.dimension), "shape": record["shape"]}


class _Coordinate:
    """−log ∫ exp(−ρ(√(u² + s²))) sᵏ⁻² ds, where s is the length of the other coordinates."""

    def __init__(self, loss: UserLoss, dimension: int) -> None:
        self.loss, self.dimension = loss, dimension

    def rho(self, r: Array, shape: Mapping[str, Values]) -> Array:
        formula = family_of(self.loss).energy.formula
        assert formula
        return applied(formula.expression, r, 0.0, 1.0, *(shape[name] for name in self.loss.shape))

    def kinks(self, **shape: Values) -> list[Values]:
        radii = family_of(self.loss).energy.breakpoints(0.0, shape)
        return [0.0, *(sign * r for r in radii for sign in (-1, 1))]

    def __call__(self, u: Array, **shape: Data) -> Array:
        size, half = np.abs(u), (self.dimension - 1) / 2
        near, energy = np.minimum(size, _FAR), self.rho(size, shape)
        rise = (self.rho(size * (1 + 1e-6), shape) - energy) * 1e6
        is_steep = (energy > _HIGH) & ~(rise < _HIGH) & (size >= reduce(np.fmax, self.kinks(**shape)))
        laplace = energy - np.nan_to_num(
            math.lgamma(half) - math.log(2) + half * np.log(2 * size / rise * size)
        )
        others = _others(self.loss, self.dimension).given(np.where(is_steep, np.nan, near), **shape)
        beyond = np.where(size > _FAR, energy - self.rho(near, shape) - 2 * half * np.log(size / _FAR), 0)
        return np.where(is_steep, laplace, beyond - others.log_partition())

    def __repr__(self) -> str:
        return f"<one of {self.dimension} coordinates under {self.loss!r}>"


@lru_cache(32)
def _others(loss: UserLoss, dimension: int) -> Loss:
    coordinate = _Coordinate(loss, dimension)

    def energy(s: Array, u: Array, **shape: Array) -> Array:
        return coordinate.rho(np.hypot(s, u), shape) - ((dimension - 2) * np.log(s) if dimension > 2 else 0)

    def kinks(u: Array, **shape: Array) -> list[Array]:
        return [np.sqrt(max(r * r - u * u, 0)) for r in coordinate.kinks(**shape)[2::2]]

    points = kinks if family_of(loss).energy.may_have_breakpoints else ()
    return build(GeneralUserLoss, energy, (0, np.inf), points, None, loss.shape)
