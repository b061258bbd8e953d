"""The loss of correlated normal noise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gibbs._base.arrays import at_index, check_values
from gibbs._core import Argument, Kernel, Signature, as_array
from gibbs._model.loss import HUGE, TINY, VECTOR_F, VECTOR_Y, Loss, frozen, public
from gibbs._native import builtin

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Array, Values

_KERNEL = builtin.Mahalanobis()
_CHOL = Argument("chol", row_axes=2)
_SCALE = Argument("scale", TINY, HUGE, "positive and finite", row_axes=1, stretches=True)


def _refuse_first(name: str, must_be: str, matrix: Array, is_bad: Array) -> None:
    if is_bad.any():
        index = tuple(int(i) for i in np.argwhere(is_bad)[0])
        raise ValueError(f"{name} must be {must_be}; got {matrix[index]}{at_index(index)}")


def _square_and_finite(name: str, value: object) -> Array:
    matrix = np.asarray(as_array(name, value))
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        raise ValueError(f"{name} must be a square matrix, or one per sample; got shape {matrix.shape}")
    check_values(name, matrix, np.isinf, "finite")
    return matrix


def _check_factor(value: object) -> None:
    chol = _square_and_finite("chol", value)
    _refuse_first("chol", "lower triangular", chol, np.triu((chol > 0) | (chol < 0), 1))
    _refuse_first("chol", "positive on its diagonal", chol, (chol <= 0) & np.eye(chol.shape[-1], dtype=bool))


def factorise(value: object) -> Array:
    """The Cholesky factor of a ``cov`` argument, which is checked."""
    given = _square_and_finite("cov", value)
    check_values("cov", given, np.isnan, "finite")
    cov = given.astype(np.float64)
    transposed = np.swapaxes(cov, -1, -2)
    # Rounding, as in a computed inverse, is forgiven; it is measured in correlations, so units do not matter.
    spread = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    slack = 1e-5 if given.dtype == np.float32 else 1e-9
    allowed = slack * spread[..., :, None] * spread[..., None, :]
    _refuse_first("cov", "symmetric", cov, np.abs(cov - transposed) > allowed)
    cov = cov / 2 + transposed / 2
    try:
        chol = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        chol = np.zeros_like(cov)
    # A singular matrix often factorises all the same, with a pivot that is only rounding.
    pivots = np.diagonal(chol, axis1=-2, axis2=-1)
    if np.any(pivots <= spread * np.sqrt(4 * cov.shape[-1] * np.finfo(float).eps)):
        least = np.linalg.eigvalsh(cov)[..., 0]
        index = tuple(int(i) for i in np.unravel_index(np.argmin(least), least.shape))
        raise ValueError(
            f"cov must be positive definite; its least eigenvalue is {least[index]:.3g}{at_index(index)}"
        )
    return chol


@public
class Mahalanobis(Loss):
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

    _signature = Signature(VECTOR_Y, VECTOR_F, _SCALE, _CHOL)
    _outcome = "vector"
    _has_formula = _convex = True

    def __init__(self, cov: ArrayLike | None = None, *, chol: ArrayLike | None = None) -> None:
        if cov is not None and chol is not None:
            raise TypeError("give cov or chol, not both")
        self._cov = None
        if cov is not None:
            chol = factorise(cov)
            self._cov = frozen(Argument("cov"), cov)
        elif chol is not None:
            _check_factor(chol)
        self._shape = {"chol": None if chol is None else frozen(_CHOL, chol)}

    @property
    def chol(self) -> Any:
        """The lower Cholesky factor of Σ, or None for the identity."""
        return self._shape["chol"]

    @property
    def cov(self) -> Any:
        """The covariance Σ, or None for the identity."""
        if self._cov is not None or self.chol is None:
            return self._cov
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    def _shape_for(self, f: ArrayLike, given: dict[str, Any]) -> dict[str, Any]:
        given = dict(given)
        if "cov" in given:
            if "chol" in given:
                raise TypeError("give cov or chol, not both")
            given["chol"] = factorise(given.pop("cov"))
        elif self.chol is None and "chol" not in given:
            given["chol"] = np.eye(np.atleast_1d(as_array("f", f)).shape[-1])
        return super()._shape_for(f, given)

    def _kernel(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        return _KERNEL

    def _evaluate(self, quantity: int, args: tuple[Values, ...], *options: Any) -> Any:
        try:
            return super()._evaluate(quantity, args, *options)
        except builtin.BadRow as error:
            unexplained = error
        _check_factor(args[3])
        raise unexplained

    def _replace(self, **shape: Any) -> Self:
        return type(self)(**shape) if shape else self

    def _arguments(self) -> dict[str, Any]:
        if self.chol is None:
            return {}
        return super()._arguments() if self._cov is None else {"cov": np.asarray(self._cov).tolist()}
