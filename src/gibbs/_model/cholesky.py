"""A shape that is the Cholesky factor of a covariance."""

import numpy as np

from gibbs._base.arrays import Array, at_index, check_values
from gibbs._core import as_array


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


def check_factor(value: object) -> None:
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


def solve_lower(chol: Array, right: Array) -> Array:
    """chol⁻¹ right by forward substitution, over a whole batch at once."""
    solution = np.empty(np.broadcast_shapes(chol.shape[:-2], right.shape[:-2]) + right.shape[-2:])
    for i in range(chol.shape[-1]):
        known = (chol[..., i : i + 1, :i] @ solution[..., :i, :])[..., 0, :]
        solution[..., i, :] = (right[..., i, :] - known) / chol[..., i, i : i + 1]
    return solution
