"""Divergences where q or p is a correlated normal, or a loss on the length of the residual."""

from __future__ import annotations

from functools import cache

import numpy as np

from gibbs._algorithms import divergence as scalars
from gibbs._algorithms import integration
from gibbs._algorithms.laws.law import Law
from gibbs._algorithms.laws.scalar import LocationScaleLaw, ScalarLaw
from gibbs._algorithms.laws.vector import VectorLaw
from gibbs._algorithms.moments.density import Density
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import exp_remainder, log_ratio
from gibbs._base.arrays import Array
from gibbs._base.batches import same_ndim
from gibbs._families.squared_error import SquaredError
from gibbs._families.user import from_loss, from_norm
from gibbs._model.cholesky import solve_lower
from gibbs._model.family import Batch, Family
from gibbs._model.loss import family_of
from gibbs._model.support import Finite
from gibbs._native.divergence import CROSS_ENTROPY, KL
from gibbs._native.divergence_integrands import OnSphere
from gibbs._native.table import LOG_SF


def divergence(quantity: int, q: Law, p: Law) -> Array:
    """For each vector on the last axis of the event."""
    size, undefined = p.batch.event_shape[-1], _undefined(q) | _undefined(p)
    q_factor, p_factor = _normal_factor(q, size), _normal_factor(p, size)
    if q_factor is not None and p_factor is not None:
        values = _normals(q.args[0] - p.args[0], q_factor, p_factor)
        values = values if quantity == KL else values + _entropy(q, size)
    elif (
        quantity == KL
        and _is_round(q, q_factor)
        and _is_round(p, p_factor)
        and np.all(q.args[0] == p.args[0])
    ):
        # The directions are alike, so only the radii differ.
        (q_radius, q_unit), (p_radius, p_unit) = _radius(q, q_factor, size), _radius(p, p_factor, size)
        values = scalars.integrate(
            KL, q_radius, Density(p_radius.family, (0.0, p_unit / q_unit, *p_radius.args[2:]))
        )
    else:
        if p_factor is not None:
            values = _against_normal(q, p.args[0], p_factor)
        elif q_factor is not None and isinstance(p, ScalarLaw):
            values = _normal_against_coordinates(q, p, size)
        else:
            values = _on_spheres(q, q_factor, p, size)
        if quantity == KL:
            values = np.maximum(values - _entropy(q, size), 0)
    return np.where(undefined, np.nan, values)


def _undefined(law: Law) -> Array:
    return np.asarray(law.undefined() if isinstance(law, VectorLaw) else law.undefined().any(axis=-1))


def _over_coordinates(values: Array | float, size: int) -> Array:
    return np.broadcast_to(values, np.broadcast_shapes(np.shape(values), (size,)))


def _entropy(law: Law, size: int) -> Array:
    return (
        law.entropy() if isinstance(law, VectorLaw) else _over_coordinates(law.entropy(), size).sum(axis=-1)
    )


def _normal_factor(law: Law, size: int) -> Array | None:
    """The Cholesky factor of the covariance, if the law is normal."""
    formula = law.family.formulas.normal_factor
    return np.asarray(formula(size, *law.args[1:])) if formula else None


def _diagonal(matrix: Array) -> Array:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def _squared_distance(gap: Array, factor: Array) -> Array:
    column = np.broadcast_to(gap[..., None], (*gap.shape[:-1], factor.shape[-1], 1))
    solved = solve_lower(factor, column)
    return np.where(np.isinf(gap).any(axis=-1), np.inf, (solved**2).sum(axis=(-2, -1)))


def _normals(gap: Array, q_factor: Array, p_factor: Array) -> Array:
    """Every term is a square or an exp(x) − 1 − x, so nothing cancels."""
    shear = np.tril(solve_lower(p_factor, q_factor - p_factor), -1)
    stretch = exp_remainder(2 * log_ratio(_diagonal(q_factor), _diagonal(p_factor)))
    return np.asarray(
        ((shear**2).sum(axis=(-2, -1)) + stretch.sum(axis=-1) + _squared_distance(gap, p_factor)) / 2
    )


def _against_normal(q: Law, centre: Array, factor: Array) -> Array:
    """The cross-entropy from q's moments. Its coordinates are uncorrelated."""
    size = factor.shape[-1]
    precision = (solve_lower(factor, np.eye(size)) ** 2).sum(axis=-2)
    variance = _over_coordinates(q.var(), size)
    mean_square = (precision * variance).sum(axis=-1) + _squared_distance(q.mean() - centre, factor)
    log_z = size / 2 * np.log(2 * np.pi) + np.log(_diagonal(factor)).sum(axis=-1)
    return np.where(np.isfinite(variance).all(axis=-1), log_z + mean_square / 2, np.inf)


def _normal_against_coordinates(q: Law, p: ScalarLaw, size: int) -> Array:
    """The cross-entropy against independent coordinates depends only on q's marginals."""
    marginals = LocationScaleLaw(Batch(family_of(SquaredError()), same_ndim(q.args[0], np.sqrt(2) * q.std())))
    return np.asarray(_over_coordinates(scalars.divergence(CROSS_ENTROPY, marginals, p), size).sum(axis=-1))


@cache
def _angle(size: int) -> Family:
    """The law of tan(θ / 2), for the angle θ between an axis and a uniform direction."""
    if size == 1:
        return family_of(from_loss(lambda y, f: 0 * y, support=Finite((0.0, 1e100))))
    if size == 2:
        return family_of(from_loss(lambda y, f: np.log1p(y * y), support=(0, np.inf)))
    return family_of(
        from_loss(lambda y, f: (size - 1) * np.log1p(y * y) - (size - 2) * np.log(y), support=(0, np.inf))
    )


@cache
def _normal_radius(size: int) -> Family:
    radial = family_of(from_norm(lambda r: r * r / 2)).radial
    assert radial
    return radial(size)


def _is_round(law: Law, factor: Array | None) -> bool:
    """Whether the law is the same in all directions."""
    if factor is None:
        return law.family.radial is not None
    return not np.any(np.abs(factor - factor[..., :1, :1] * np.eye(factor.shape[-1])) > 0)


def _radius(q: Law, factor: Array | None, size: int) -> tuple[Density, Array]:
    """The density of q's radius, and its unit, if q is the same in all directions."""
    if isinstance(q, VectorLaw) and q.family.radial:
        return q.radius, q.args[1]
    if factor is not None and _is_round(q, factor):
        return Density(_normal_radius(size), (0.0, 1.0)), factor[..., 0, 0]
    raise NotImplementedError(
        f"against a from_norm loss, q must be the same in all directions, or this is an integral in {size} "
        "dimensions: estimate the cross-entropy by surprise(p, q.sample(n)), and for KL subtract q.entropy()"
    )


def _on_spheres(q: Law, q_factor: Array | None, p: Law, size: int) -> Array:
    """The cross-entropy of a round q, as an integral over its radius and over the angle to one axis."""
    radius, unit = _radius(q, q_factor, size)
    gap = q.args[0] - p.args[0]
    if isinstance(p, VectorLaw):
        stretch, offset = unit / p.args[1], np.linalg.norm(gap / p.args[1][..., None], axis=-1)
        return np.asarray(p.log_partition + _mean_energy(radius, stretch, offset, p.profile, size, norm=True))
    coordinate = Density(p.family, p.args)
    if not p.family.is_on_line:
        # Only a wall in q's profile could keep it inside.
        room = (
            np.minimum(q.args[0] - coordinate.limits[0], coordinate.limits[1] - q.args[0]) / unit[..., None]
        )
        args = same_ndim(np.maximum(room, 0), *(arg[..., None] if arg.ndim else arg for arg in radius.args))
        escapes = (dispatch.evaluate(radius.family, args[1:], LOG_SF, args[0]) > -np.inf).any(axis=-1)
        if escapes.all():
            return np.asarray(np.inf)
    else:
        escapes = np.False_
    radius = Density(radius.family, [arg[..., None] for arg in radius.args])
    energy = _mean_energy(radius, unit[..., None], q.args[0], coordinate, size, norm=False)
    return np.where(escapes, np.inf, _over_coordinates(energy + coordinate.log_partition, size).sum(axis=-1))


def _mean_energy(radius: Density, stretch: Array, offset: Array, of: Density, size: int, norm: bool) -> Array:
    extra = (stretch, offset, *of.args)
    # The inner integral's arguments are (radius, f, scale, *extra), of which it needs neither f nor scale.
    on_sphere = OnSphere(of.family.energy.kernel, norm)
    inner = integration.expectation_kernel(
        _angle(size), on_sphere, (0, *range(3, 3 + len(extra))), atol=1e-13
    )
    start = 1 + len(radius.args)
    return radius.expect(inner, (1, 2, *range(start, start + len(extra))), *extra, rtol=1e-9, atol=1e-12)
