"""Products with a design matrix, dense or sparse, and an approximate inverse of its weighted square."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from gibbs._base import linalg
from gibbs._base.arrays import Array

# Beyond this, a square is too large to factorise, and its diagonal stands in for it.
MOST_FACTORISED = 5000
# Products of this many multiplications take long enough to be worth halving in float32.
_COSTLY = 4e6


class Columns:
    """``[1, X - centre]``. Coefficients have a row for each, the first unused without an intercept."""

    def __init__(self, X: Array | scipy.sparse.csr_array, weights: Array, intercept: bool) -> None:
        self.weights, self.intercept, self.is_sparse = weights, intercept, scipy.sparse.issparse(X)
        self.n, self.p = X.shape
        self.centre = (weights / weights.sum() @ X) * intercept
        # A sparse matrix is centred in its products instead.
        self._X, self._rest = X, self.centre * self.is_sparse
        if not self.is_sparse:
            self._whole = np.empty((self.n, 1 + self.p))
            self._whole[:, 0], self._X = intercept, np.subtract(X, self.centre, out=self._whole[:, 1:])

    @cached_property
    def _narrow(self) -> Array:
        return self._whole.astype(np.float32)

    def rough_type(self, width: int) -> type:
        """The type for products that need only a few digits."""
        is_costly = not self.is_sparse and self.n * self.p * width > _COSTLY
        return (
            np.float32
            if is_costly and 1e-12 < self.squares.min() <= self.squares.max() < 1e24
            else np.float64
        )

    def _like(self, values: Array) -> Array:
        return self._narrow if values.dtype == np.float32 else self._whole

    def times(self, coefficients: Array) -> Array:
        if not self.is_sparse:
            return self._like(coefficients) @ coefficients
        return self._X @ coefficients[1:] + (coefficients[0] - self._rest @ coefficients[1:])

    def transposed_times(self, values: Array) -> Array:
        if not self.is_sparse:
            return (self._like(values).T @ values).astype(float, copy=False)
        sums = values.sum(axis=0)
        return np.vstack([sums * self.intercept, self._X.T @ values - np.outer(self._rest, sums)])

    def natural(self, coefficients: Array) -> Array:
        """Those of 1 and of X as it was given."""
        return np.vstack([coefficients[0] - self.centre @ coefficients[1:], coefficients[1:]])

    @cached_property
    def squares(self) -> Array:
        return (
            self.weights @ (self._X * self._X)
            if self.is_sparse
            else np.einsum("i,ij,ij->j", self.weights, self._X, self._X)
        ) - self.weights.sum() * self._rest**2

    @cached_property
    def gram(self) -> Array:
        """Of the columns or, if those outnumber the rows, of the rows."""
        is_plain = bool(np.all(self.weights == 1))
        if self.is_sparse:
            rooted = self._X if is_plain else scipy.sparse.diags_array(np.sqrt(self.weights)) @ self._X
            square = (scipy.sparse.csr_array(rooted.T) @ rooted).toarray()
            return square - self.weights.sum() * np.outer(self._rest, self._rest)
        if self.p > self.n:
            return self._X @ self._X.T
        rooted = self._X if is_plain else self._X * np.sqrt(self.weights)[:, None]
        return rooted.T @ rooted

    @cached_property
    def is_well_conditioned(self) -> bool:
        if self.p > min(self.n, 600) or not np.all((sizes := np.sqrt(self.gram.diagonal())) > 0):
            return False
        is_centred = np.all(self.weights.sum() * self._rest**2 < 1e3 * sizes**2)
        return bool(is_centred and linalg.eigvalsh(self.gram / sizes / sizes[:, None])[0] > 1e-2)

    def first_dependent(self) -> int | None:
        """The first column that those before it nearly make up."""
        sizes = self.squares + self.weights.sum() * self.centre**2 * (1 if self.is_sparse else 1e-12)
        if self.p <= 600 and self.is_well_conditioned and np.all(self.gram.diagonal() > 1e-6 * sizes):
            return None
        factor, failed = scipy.linalg.lapack.dpotrf(self.gram)
        count = failed - 1 if failed else self.p
        small = np.flatnonzero(factor.diagonal()[:count] ** 2 <= 1e-10 * sizes[:count])
        return int(small[0]) if len(small) else count if failed else None

    def solver(self, curvature: Array | float, ridge: float) -> Callable[[Array], Array]:
        """About the inverse of the information, where the rows have this curvature."""
        by_row = self.weights * curvature
        total = max(float(by_row.sum()), 1e-300)
        mean = total / self.weights.sum()
        slopes: Callable[[Array], Array]
        if self.p > self.n and self.n <= MOST_FACTORISED and not self.is_sparse:
            root = np.sqrt(by_row)[:, None]
            solve = _inverse(root * self.gram * root.T, ridge, is_for_vectors=np.ndim(curvature) > 0)

            def slopes(r: Array) -> Array:
                return (r - self._X.T @ (root * solve(root * (self._X @ r)))) / ridge
        elif self.p <= MOST_FACTORISED:
            slopes = _inverse(mean * self.gram, ridge)
        else:

            def slopes(r: Array) -> Array:
                return r / (mean * self.squares + ridge)[:, None]

        return lambda r: np.vstack([r[0] / total, slopes(r[1:])])


def _inverse(square: Array, ridge: float, is_for_vectors: bool = False) -> Callable[[Array], Array]:
    # The rounding of a singular square must not outweigh a tiny ridge.
    square[np.diag_indices(len(square))] += ridge + 1e-13 * square.diagonal()
    # NumPy and SciPy each bring a BLAS, whose idle threads spin: small solves keep to the products' own,
    # unless they are too small to start threads.
    if (128 if is_for_vectors else 0) <= len(square) <= 600:
        sizes = np.outer(*[np.sqrt(square.diagonal())] * 2)
        return (linalg.inv(square / sizes) / sizes).__matmul__
    factor, _ = scipy.linalg.cho_factor(square, overwrite_a=True, check_finite=False)
    return lambda r: scipy.linalg.lapack.dpotrs(factor, r)[0]
