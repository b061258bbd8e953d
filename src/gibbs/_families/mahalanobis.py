"""The loss of correlated normal noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, Values
from gibbs._base.storage import State, public
from gibbs._core import as_array
from gibbs._distribution.distribution import Distribution
from gibbs._families.base import DeclaredLoss
from gibbs._families.normal import Normal
from gibbs._model.cholesky import check_factor, factorise, solve_lower
from gibbs._model.energy import Energy, Results
from gibbs._model.parameter import SCALE, VECTOR_F, Parameter
from gibbs._model.support import Vectors
from gibbs._native import builtin


class _Whitening(Energy):
    kernel, has_log_z = builtin.Mahalanobis(), True

    def evaluate(self, quantity: int, args: tuple[Values, ...], *options: Results) -> Results:
        try:
            return super().evaluate(quantity, args, *options)
        except builtin.BadRow as error:
            unexplained = error
        check_factor(args[3])
        raise unexplained


@public
class Mahalanobis(DeclaredLoss):
    """ℓ = ½ uᵀ Σ⁻¹ u over the last axis, with u = (y − f) / scale: a multivariate normal distribution.

    Parameters
    ----------
    cov
        The covariance Σ, which must be symmetric and positive definite. With neither argument it is the
        identity, of whatever size ``f`` has.
    chol
        Instead of ``cov``, its lower Cholesky factor. This is the shape parameter: ``given(f, chol=…)`` takes
        one per sample (or ``cov=…``, which it factorises), and ``wrt="chol"`` is the gradient in its lower
        triangle.

    Examples
    --------
    >>> p = gibbs.Mahalanobis([[4.0, 0.0], [0.0, 1.0]]).given([0.0, 0.0])
    >>> p.energy([[2.0, 1.0], [0.0, 3.0]])
    array([1. , 4.5])
    """

    _support = Vectors()
    _parameters = (VECTOR_F, SCALE._replace(row_axes=1, stretches=True), Parameter("chol", row_axes=2))
    _energy = _Whitening()
    _is_convex = _is_quadratic = True
    chol: Array | None

    def __init__(self, cov: ArrayLike | None = None, *, chol: ArrayLike | None = None) -> None:
        if cov is not None and chol is not None:
            raise TypeError("give cov or chol, not both")
        self._cov = None
        if cov is not None:
            chol = factorise(cov)
            self._cov = np.asarray(Parameter("cov").frozen(cov))
        elif chol is not None:
            check_factor(chol)
        self._set_up()
        self._shape = {"chol": None} if chol is None else self._frozen({"chol": chol})  # type: ignore[dict-item]
        self._labels = self._family.labelled(self._labels, 0, {"chol": chol if cov is None else cov})

    @property
    def cov(self) -> Array | None:
        """The covariance Σ, or None for the identity."""
        if self._cov is not None or self.chol is None:
            return self._cov
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    def _shape_for(self, f: ArrayLike, given: Mapping[str, ArrayLike]) -> Mapping[str, ArrayLike]:
        given = dict(given)
        if "cov" in given:
            if "chol" in given:
                raise TypeError("give cov or chol, not both")
            given["chol"] = factorise(given.pop("cov"))
        elif self.chol is None and "chol" not in given:
            given["chol"] = np.eye(np.atleast_1d(as_array("f", f)).shape[-1])
        return super()._shape_for(f, given)

    def _coordinate(self, args: tuple[Array, ...], j: int) -> Distribution:  # type: ignore[override]
        f, scale, chol = args
        if isinstance(chol, np.ndarray):
            check_factor(chol)
        row, scale = chol[..., j, :], scale[..., j % scale.shape[-1]] if np.ndim(scale) else scale
        largest = np.abs(row).max(axis=-1)
        std = scale * largest * np.sqrt(((row / largest[..., None]) ** 2).sum(axis=-1))
        return Normal().given(f[..., j], scale=std)

    def _with_shape(self, shape: Mapping[str, ArrayLike]) -> Self:
        return type(self)(**shape) if shape else self

    def _arguments(self) -> State:
        if self.chol is None:
            return {}
        return super()._arguments() if self._cov is None else {"cov": self._cov.tolist()}

    @staticmethod
    def _sample(
        generator: np.random.Generator, shape: tuple[int, ...], f: Array, scale: Array, chol: Array
    ) -> Array:
        return f + scale * np.einsum("...ij,...j->...i", chol, generator.standard_normal(shape))

    @staticmethod
    def _mean(f: Array, scale: Array, chol: Array) -> Array:
        return f

    _mode = _mean

    @staticmethod
    def _spread(f: Array, scale: Array, chol: Array) -> tuple[Array, Array]:
        largest = np.abs(chol).max(axis=-1, initial=0.0)
        return scale * largest, ((chol / largest[..., None]) ** 2).sum(axis=-1)

    @staticmethod
    def _mean_energy(f: Array, scale: Array, chol: Array) -> Values:
        return f.shape[-1] / 2

    @staticmethod
    def _fisher(f: Array, scale: Array, chol: Array) -> Array:
        return (solve_lower(chol, np.eye(f.shape[-1])) ** 2).sum(axis=-2) / scale / scale

    @staticmethod
    def _normal_factor(size: int, scale: Array, chol: Array) -> Array:
        return scale[..., None] * chol
