"""Divergences between two losses on one number: formulas within a family, else sums or integrals."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._algorithms.moments.density import EPS, Density
from gibbs._algorithms.moments.jumps import crosses_wall
from gibbs._algorithms.moments.scalar import StandardisedLaw
from gibbs._base.batches import same_ndim
from gibbs._base.errors import IntegrationError
from gibbs._distribution.distribution import Distribution
from gibbs._families import AbsoluteError, Poisson, ResidualLoss, SquaredError
from gibbs._model.support import Finite, is_discrete, support_limits
from gibbs._native.divergence import KL
from gibbs._native.divergence_integrands import SharedDivergence

if TYPE_CHECKING:
    from collections.abc import Iterator

    from gibbs._algorithms.moments.law import Law
    from gibbs._base.arrays import Array

# A KL this small beside the entropy is not left as a difference of entropies.
_CANCELLING = 0.02


def exp_remainder(x: Array) -> Array:
    """exp(x) − 1 − x, without cancellation."""
    series = np.ones_like(x)
    for k in range(11, 2, -1):
        series = 1 + series * x / k
    return np.where(np.abs(x) < 0.1, series * x * x / 2, np.where(x == np.inf, x, np.expm1(x) - x))


def log_ratio(a: Array, b: Array) -> Array:
    """log(a / b), accurate near 1 and beyond overflow."""
    return np.where(np.abs(a - b) < b / 2, np.log1p((a - b) / b), np.log(a) - np.log(b))


def _normals(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
    return np.asarray(exp_remainder(2 * log_ratio(q[1], p[1])) / 2 + ((q[0] - p[0]) / p[1]) ** 2)


def _laplaces(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
    gap = np.abs(q[0] - p[0])
    shift = np.where(gap > 50 * q[1], gap - q[1], q[1] * exp_remainder(-gap / q[1]))
    return np.asarray(exp_remainder(log_ratio(q[1], p[1])) + shift / p[1])


def _poissons(q: tuple[Array, ...], p: tuple[Array, ...]) -> Array:
    gap, rate = np.where(p[0] == q[0], 0.0, p[0] - q[0]), np.exp(q[0])
    far = np.exp(p[0]) - np.where((rate > 0) & (gap < np.inf), rate * (1 + gap), 0.0)
    return np.where(gap > 2, far, np.where(gap == -np.inf, np.inf, rate * exp_remainder(gap)))


KL_FORMULAS = {SquaredError: _normals, AbsoluteError: _laplaces, Poisson: _poissons}


def divergence(quantity: int, q: Law, p: Law) -> Array:
    family = type(q.loss)
    whole = family is Poisson or (q.loss.support is None and p.loss.support is None)
    if family is type(p.loss) and family in KL_FORMULAS and whole:
        values = KL_FORMULAS[family](q.args, p.args)
        values = values if quantity == KL else values + q.entropy()
    elif isinstance(q, StandardisedLaw) and isinstance(p, StandardisedLaw):
        # In q's own units neither a huge f nor a tiny scale costs any digits.
        moved = ((p.args[0] - q.args[0]) / q.args[1], p.args[1] / q.args[1], *p.args[2:])
        entropy = q.standard_entropy() if quantity == KL else None
        values = integrate(quantity, q.standard, Density(p.loss, moved), entropy)
        values = values if quantity == KL else values + np.log(q.args[1])
    else:
        values = integrate(quantity, _density(q), _density(p))
    return np.where(q.undefined() | p.undefined(), np.nan, values)


@cache
def _bernoulli() -> Any:
    from gibbs._families.user import from_loss

    return from_loss(lambda y, f: np.logaddexp(0, (1 - 2 * y) * f), support=Finite((0, 1)))


def _density(law: Law) -> Density:
    if law.loss._outcome == "binary":
        return Density(_bernoulli(), (np.clip(law.args[0] / law.args[1], -1e300, 1e300), 1.0))
    return Density(law.loss, law.args)


def integrate(quantity: int, q: Density, p: Density, entropy: Array | None = None) -> Array:
    """KL or the cross-entropy, numerically. ``entropy`` is q's, if that is at hand."""
    _ = q.log_partition, p.log_partition  # an infinite Z is an error, even where the answer is plain
    escapes = _log_mass_outside(q, p.loss.support) > -np.inf
    escapes = escapes | crosses_wall(q, p)
    if escapes.all() and escapes.size:
        return np.asarray(np.inf)
    if isinstance(q.loss.support, Finite) or isinstance(p.loss.support, Finite):
        values = _finite_sum(quantity, q, p)
    else:
        values = q.mean_surprise(p)
        if quantity == KL:
            entropy = q.entropy() if entropy is None else entropy
            values = np.array(values - entropy)
            cancels = (values < _CANCELLING * (1 + np.abs(entropy))) & ~escapes
            if cancels.any():
                values[cancels] = _shared_integral(q.select(cancels), p.select(cancels))
    return np.where(escapes, np.inf, values)


def _gaps(support: Any) -> Iterator[tuple[float, float]]:
    """The intervals (low, high] that make up all that lies outside a support."""
    low, high = support_limits(support)
    yield -np.inf, np.nextafter(low, -np.inf) if is_discrete(support) else low
    if isinstance(support, Finite):
        yield from zip(support.values, np.nextafter(support.values[1:], -np.inf), strict=False)
    yield high, np.inf


def _log_mass_outside(density: Density, support: Any) -> Array:
    total = np.asarray(-np.inf)
    if support == density.loss.support:
        return total
    first, last = density.limits
    distribution = Distribution(density.loss, same_ndim(*density.args), 0)
    for low, high in _gaps(support):
        if density.is_discrete and not isinstance(density.loss.support, Finite):
            low, high = np.floor(low), np.floor(high)
        if low < high and low < last and (high > first or (high == first and density.is_discrete)):
            mass = distribution.log_mass(low, high)
            if isinstance(density.loss, ResidualLoss) and not density.is_discrete:
                # A built-in has mass everywhere, even where its logarithm overflows.
                mass = np.maximum(mass, -1e300)
            total = np.logaddexp(total, mass)
    return total


def _finite_sum(quantity: int, q: Density, p: Density) -> Array:
    support = q.loss.support if isinstance(q.loss.support, Finite) else p.loss.support
    shape = np.broadcast_shapes(q.shape, p.shape)
    total = np.zeros(shape) + (np.exp(_log_mass_outside(p, support)) if quantity == KL else 0)
    values = np.array(support.values).reshape(-1, *[1] * len(shape))
    step = max(1, (1 << 18) // max(total.size, 1))
    for start in range(0, len(values), step):
        log_q, log_p = (density.log_prob(values[start : start + step]) for density in (q, p))
        mass, x = np.exp(log_q), log_p - log_q
        if quantity == KL:
            terms = np.where(
                x < 2, mass * exp_remainder(x), np.exp(log_p) - np.where(mass > 0, mass * (1 + x), 0)
            )
        else:
            terms = np.where(mass > 0, -mass * log_p, 0.0)
        total += np.where(x == -np.inf, np.inf, terms).sum(axis=0)
    return total


def _shared_integral(q: Density, p: Density) -> Array:
    """KL as the sum of the means of one non-negative function, under q and under p."""
    (q_energy, q_constant), (p_energy, p_constant) = q.surprise, p.surprise
    kernel = SharedDivergence(q_energy, len(q.args), *q.limits, p_energy)
    offset = q_constant - p_constant
    # The log-ratio carries the energies' rounding, which no tolerance relative to a tiny KL could beat.
    rounding = 16 * EPS * (4 + np.minimum(np.abs(q_constant), np.abs(p_constant)))
    unit = rounding**2 / 4e-10

    def mean_under(own: Density, other: Density) -> Array:
        first = list(range(1, 1 + len(own.args)))
        second = list(range(1 + len(own.args), 1 + len(own.args) + len(other.args)))
        last = [second[-1] + 1, second[-1] + 2]
        order = (first + second if own is q else second + first) + last
        mean = partial(
            own.expect, kernel, order, *other.args, offset, unit, atol=1.0, **own.features_of(other)
        )
        try:
            return mean()
        except IntegrationError:
            # Between two jumps that nearly coincide, the rounding of their places limits the accuracy.
            return mean(rtol=1e-7)

    return np.asarray(unit * (mean_under(q, p) + mean_under(p, q)))
