"""Centred and whitened coordinates for a design matrix, and products with it in those coordinates."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from gibbs._base import linalg
from gibbs._base.arrays import Array, Values
from gibbs._native import gram

from .rows import Block, Rows

# Wider matrices go to BLAS, for which centring a copy of each piece is a small share of the work.
_WIDEST_FOR_KERNEL = 128
# Cross-products lose this factor of accuracy. Beyond it, each piece is whitened before it is multiplied.
_WORST_CONDITION = 1e7


@dataclasses.dataclass(frozen=True)
class Design:
    """The columns ``[1, (X - centre) @ transform]``, which are near to orthogonal with unit mean square.

    With no matrix it is the constant column alone. ``transform`` is narrower than X if X is collinear.
    """

    centre: Array
    transform: Array
    intercept: bool = True
    ill_conditioned: bool = False

    @property
    def size(self) -> int:
        return self.intercept + self.transform.shape[1]

    @property
    def is_constant(self) -> bool:
        return self.intercept and self.size == 1

    def to_natural(self) -> Array:
        """The matrix that takes coordinates to the intercept and the coefficients of X."""
        if not self.intercept:
            return self.transform
        top = np.concatenate([[1.0], -self.centre @ self.transform])
        return np.vstack([top, np.column_stack([np.zeros(len(self.transform)), self.transform])])

    def dense(self, X: Array | None, n: int) -> Array:
        """The columns themselves, for ``n`` rows."""
        out = np.ones((n, self.size))
        if X is not None and self.transform.size:
            out[:, int(self.intercept) :] = (X - self.centre) @ self.transform
        return out

    def predict(self, X: Array | None, n: int, theta: Array) -> Array:
        constant = float(theta[0]) if self.intercept else 0.0
        if X is None or not self.transform.size or not n:
            return np.full(n, constant)
        slopes = theta[int(self.intercept) :]
        if self.ill_conditioned:
            return (X - self.centre) @ self.transform @ slopes + constant
        return gram.predict(X, self.centre, self.transform @ slopes, constant)

    def products(
        self, X: Array | None, weight: Values | None, vectors: Sequence[Values]
    ) -> tuple[Array, Array]:
        """``D.T @ diag(weight) @ D`` (unset without a weight) and ``vectors @ D``, for these columns D."""
        first, vectors = int(self.intercept), [*vectors] if weight is None else [*vectors, weight]
        rows, square = np.empty((len(vectors), self.size)), np.empty((self.size, self.size))
        if self.intercept:
            rows[:, 0] = [np.add.reduce(vector) for vector in vectors]
        if X is not None and self.transform.size:
            centre: Values = self.centre
            transform = self.transform
            if self.ill_conditioned:
                X, centre, transform = (X - centre) @ transform, 0.0, np.eye(transform.shape[1])
            inner, sums = cross_products(X, centre, weight, vectors)
            rows[:, first:] = sums @ transform
            if weight is not None:
                square[first:, first:] = transform.T @ inner @ transform
        if weight is None:
            return square, rows
        if self.intercept:
            square[0] = square[:, 0] = rows[-1]
        return square, rows[:-1]


CONSTANT = Design(np.empty(0), np.empty((0, 0)))


def cross_products(
    X: Array, centre: Values, weight: Values | None, vectors: Sequence[Values]
) -> tuple[Array, Array]:
    """``A.T @ diag(weight) @ A`` and ``vectors @ A``, for ``A = X - centre``."""
    if X.shape[1] <= _WIDEST_FOR_KERNEL:
        weight = None if weight is None else np.ascontiguousarray(weight)
        return gram.cross_products(X, centre, weight, [np.ascontiguousarray(v) for v in vectors])
    A = X - centre
    rows = np.array(vectors).reshape(len(vectors), len(A)) @ A
    if weight is None:
        return np.empty(0), rows
    for sign in (-1, 1):
        if np.all(sign * weight >= 0):
            # A matrix times its own transpose takes half the work.
            A *= np.sqrt(sign * weight)[:, None]
            return sign * (A.T @ A), rows
    return (A.T * weight) @ A, rows


def whiten(
    rows: Rows, sample: Block, name: str, intercept: bool, total: float, precision: float
) -> tuple[Design, list[int]]:
    """Choose coordinates for the matrix ``name``, whose values have the relative ``precision``.

    Also returns the first column that depends on those before it, followed by them: an empty list if there
    is none.
    """
    X = sample[name]
    p = X.shape[1]
    centre = _typical_row(X) if intercept and p else np.zeros(p)
    if p == 0:
        return Design(centre, np.empty((0, 0)), intercept), []
    with np.errstate(all="ignore"):
        moments = rows.sum(functools.partial(_second_moments, name, centre)) / total
        spread = np.sqrt(np.diag(moments)[1:])
        correlation = moments[1:, 1:] / spread / spread[:, None]
        about_mean = correlation - intercept * np.outer(moments[0, 1:] / spread, moments[0, 1:] / spread)
    # What is left of a column after the others are taken out must be more than the rounding of its values.
    if np.isfinite(about_mean).all() and spread.min() > 1e-140:
        rounding = 8 * precision * (1 + np.abs(centre) / spread).max()
        if linalg.eigvalsh(about_mean)[0] > max(p / _WORST_CONDITION, rounding**2):
            # A triangular solve would wake the BLAS threads, which then spin on the kernels' cores.
            inverse = linalg.inv(linalg.cholesky(correlation).T)
            return Design(centre, inverse / spread[:, None], intercept), []
    triangle = rows.sum(functools.partial(_Triangle.of, name, centre, intercept)).matrix / np.sqrt(total)
    return _whiten_by_triangle(triangle, centre, intercept, precision)


def _typical_row(X: Array) -> Array:
    """The mean of the less extreme rows: outliers do not move it, and it obeys what every row obeys."""
    X = X[:: max(1, len(X) // 256)]
    X = X[np.isfinite(X).all(axis=1)]
    if not len(X):
        return np.zeros(X.shape[1])
    offsets = X - X[0]
    distance = np.abs(offsets - np.median(offsets, axis=0))
    reach = (distance / np.maximum(distance.mean(axis=0), np.finfo(float).tiny)).max(axis=1)
    return X[0] + offsets[np.argsort(reach)[: len(X) - len(X) // 4]].mean(axis=0)


def _second_moments(name: str, centre: Array, block: Block) -> Array:
    X = block[name]
    weights = np.ones(len(block)) if block.weights is None else block.weights
    out = np.empty((len(centre) + 1, len(centre) + 1))
    out[1:, 1:], sums = cross_products(X, centre, weights, [weights])
    out[0] = out[:, 0] = np.concatenate([[weights.sum()], sums[0]])
    if not np.isfinite(out).all():
        block.require_finite(X, name)
    return out


@dataclasses.dataclass(frozen=True)
class _Triangle:
    """The R of a QR factorisation. The sum of two is that of all their rows."""

    matrix: Array

    @classmethod
    def of(cls, name: str, centre: Array, intercept: bool, block: Block) -> _Triangle:
        A = block[name] - centre
        A = np.column_stack([np.ones(len(A)), A]) if intercept else A
        if block.weights is not None:
            A *= np.sqrt(block.weights)[:, None]
        return cls(_triangle_of(A))

    def __add__(self, other: _Triangle) -> _Triangle:
        return _Triangle(_triangle_of(np.vstack([self.matrix, other.matrix])))


def _whiten_by_triangle(
    triangle: Array, centre: Array, intercept: bool, precision: float
) -> tuple[Design, list[int]]:
    first, p = int(intercept), len(centre)
    spread = np.hypot.reduce(triangle[:, first:], axis=0)
    rounding = 8 * precision * np.hypot(spread, centre) + 1e-13 * spread + np.finfo(float).tiny
    # In these units every column's rounding error is 1, so a smaller singular value is zero.
    scaled = triangle[first:, first:] / rounding
    varies = np.linalg.norm(scaled, axis=0) > 1
    scaled[:, ~varies] = 0
    _, singular, right = linalg.svd(scaled[:, varies])
    rank = int(np.count_nonzero(singular > 1))
    if rank == p:
        inverse = linalg.inv(_triangle_of(triangle[:, first:]))
        return Design(centre, inverse, intercept, ill_conditioned=True), []
    units, transform = rounding[varies, None], np.zeros((p, rank))
    null = linalg.qr(np.where(np.abs(right[rank:]) > 1e-12, right[rank:], 0).T / units)[0]
    spanning = right[:rank].T / singular[:rank] / units
    # Of all the coefficients that give the same predictions, this keeps those of the least norm.
    transform[varies] = spanning - null @ (null.T @ spanning)
    return Design(centre, transform, intercept, ill_conditioned=True), _first_dependency(scaled)


def _first_dependency(scaled: Array) -> list[int]:
    """Bisect for the shortest run of leading columns that is collinear."""
    low, high = 0, min(scaled.shape[1], len(scaled) + 1)
    while high - low > 1:
        middle = (low + high) // 2
        if linalg.svd(scaled[:, :middle], compute_uv=False)[-1] > 1:
            low = middle
        else:
            high = middle
    shares = linalg.lstsq(scaled[:, :low], scaled[:, low])[0] * np.linalg.norm(scaled[:, :low], axis=0)
    return [low, *np.flatnonzero(np.abs(shares) > max(4, 1e-6 * np.abs(shares).max(initial=0))).tolist()]


def _triangle_of(matrix: Array) -> Array:
    return np.asarray(linalg.qr(matrix, mode="r"))
