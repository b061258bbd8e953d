"""Divergences between two losses on one number: formulas within a family, else sums or integrals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gibbs._algorithms.laws.scalar import LocationScaleLaw, ScalarLaw
from gibbs._algorithms.moments.density import EPS, Density
from gibbs._algorithms.moments.jumps import crosses_wall
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import exp_remainder
from gibbs._base.arrays import Array
from gibbs._base.batches import same_ndim
from gibbs._base.errors import IntegrationError
from gibbs._model.support import Finite, Support
from gibbs._native.divergence import KL
from gibbs._native.divergence_integrands import SharedDivergence
from gibbs._native.table import LOG_MASS

# A KL this small beside the entropy is not left as a difference of entropies.
_CANCELLING = 0.02


def divergence(quantity: int, q: ScalarLaw, p: ScalarLaw) -> Array:
    formula = q.family.formulas.kl
    if formula and formula is p.family.formulas.kl:
        values = formula(q.args, p.args)
        values = values if quantity == KL else values + q.entropy()
        left = np.isnan(values) & np.isfinite(q.args[0] - p.args[0]) & ~(q.undefined() | p.undefined())
        if left.any():
            values = np.array(np.broadcast_to(values, left.shape))
            values[left] = integrate(quantity, q.density.select(left), p.density.select(left))
    elif isinstance(q, LocationScaleLaw) and isinstance(p, LocationScaleLaw):
        # In q's own units neither a huge f nor a tiny scale costs any digits.
        moved = ((p.args[0] - q.args[0]) / q.args[1], p.args[1] / q.args[1], *p.args[2:])
        entropy = q.standard.entropy() if quantity == KL else None
        values = integrate(quantity, q.standard.density, Density(p.family, moved), entropy)
        values = values if quantity == KL else values + np.log(q.args[1])
    else:
        values = integrate(quantity, q.density, p.density)
    return np.where(q.undefined() | p.undefined(), np.nan, values)


def integrate(quantity: int, q: Density, p: Density, entropy: Array | None = None) -> Array:
    """KL or the cross-entropy, numerically. ``entropy`` is q's, if that is at hand."""
    _ = q.log_partition, p.log_partition  # an infinite Z is an error, even where the answer is plain
    escapes = _log_mass_outside(q, p.family.support) > -np.inf
    escapes = escapes | crosses_wall(q, p)
    if highest := p.family.formulas.highest:
        end, *args = same_ndim(highest(*p.family.stated(p.args)), *q.args)
        escapes = escapes | (dispatch.evaluate(q.family, tuple(args), LOG_MASS, end, np.inf) > -np.inf)
    if escapes.all() and escapes.size:
        return np.asarray(np.inf)
    if isinstance(q.family.support, Finite) or isinstance(p.family.support, Finite):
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


def _gaps(support: Support) -> Iterator[tuple[float, float]]:
    """The intervals (low, high] that make up all that lies outside a support."""
    low, high = support.limits
    yield -np.inf, np.nextafter(low, -np.inf) if support.is_discrete else low
    if isinstance(support, Finite):
        yield from zip(support.values, np.nextafter(support.values[1:], -np.inf), strict=False)
    yield high, np.inf


def _log_mass_outside(density: Density, support: Support) -> Array:
    total = np.asarray(-np.inf)
    if support == density.family.support:
        return total
    first, last = density.limits
    for low, high in _gaps(support):
        if density.is_discrete and not isinstance(density.family.support, Finite):
            low, high = np.floor(low), np.floor(high)
        if low < high and low < last and (high > first or (high == first and density.is_discrete)):
            mass = dispatch.evaluate(density.family, same_ndim(*density.args), LOG_MASS, low, high)
            if density.family.energy.count_overflows is None and not density.is_discrete:
                # A loss without walls has mass everywhere, even where its logarithm overflows.
                mass = np.maximum(mass, -1e300)
            total = np.logaddexp(total, mass)
    return total


def _finite_sum(quantity: int, q: Density, p: Density) -> Array:
    support = next(d.family.support for d in (q, p) if isinstance(d.family.support, Finite))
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
