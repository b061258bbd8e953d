"""Randomised quasi-Monte Carlo importance sampling, and the judgement of its weights."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from gibbs._algorithms.cubature import mixture
from gibbs._algorithms.cubature.energy import Array, Energy, show
from gibbs._algorithms.cubature.frames import Mode
from gibbs._algorithms.cubature.mixture import Component
from gibbs._algorithms.cubature.product import Product

_BITS = 30
_REPLICATES = 32
_PILOT = 1 << 13
_POINTS = 1 << 12
_MOST_POINTS = 1 << 14
_GOOD_ERROR = 1e-3
_GUARD_SHARE = 1 / 16
_GOOD_EFFICIENCY = 0.85
_LEAST_EFFICIENCY = 0.01
# Weights whose tail has a Pareto exponent of 1/2 or more have no variance, and so no standard error.
_HEAVIEST_TAIL = 0.5


class Sampled(NamedTuple):
    """An estimate of log Z, its standard error, and the reason to distrust them if there is one."""

    log_z: float
    error: float
    doubt: str | None


class _Sampler:
    def __init__(self, energy: Energy, modes: list[Mode], rng: np.random.Generator) -> None:
        self._energy, self._rng, self._centre = energy, rng, modes[0].centre
        self._guard_df = min(1.0, *(mode.tail_index for mode in modes))
        net = qmc.Sobol(energy.dim + 1, bits=_BITS, rng=rng).random(2 * _MOST_POINTS)
        self._net = np.round(net * 2.0**_BITS).astype(np.int64)

    def draw(
        self, components: list[Component], size: int, product: Product | None = None
    ) -> tuple[Array, Array]:
        """About ``size`` points, and log weights whose exponentials have mean Z."""
        # Each component has a guard with tails as heavy as the density's, which bounds the far weights.
        guards = [replace(c, df=self._guard_df, share=c.share * _GUARD_SHARE) for c in components]
        parts: list[Component | Product] = [*(components if product is None else [product]), *guards]
        counts = [1 << round(np.log2(max(part.share * size, 16))) for part in parts]
        points = np.concatenate([part.draw(self._uniform(n)) for part, n in zip(parts, counts, strict=True)])
        log_proposal = np.full(len(points), -np.inf)
        for part, count in zip(parts, counts, strict=True):
            log_proposal = np.logaddexp(log_proposal, np.log(count / len(points)) + part.log_density(points))
        log_weights = -self._energy.integrand(points, self._centre) - log_proposal
        return points, np.where(np.isfinite(log_proposal), log_weights, -np.inf)

    def _uniform(self, count: int) -> Array:
        # A random digital shift keeps the net's balance and makes each replicate unbiased.
        shift = self._rng.integers(1 << _BITS, size=self._net.shape[1])
        return np.asarray(((self._net[:count] ^ shift) + 0.5) * 2.0**-_BITS)


def importance_sample(energy: Energy, modes: list[Mode], complete: bool, rng: np.random.Generator) -> Sampled:
    """Estimate log Z from a mixture fitted around the modes, or across them if their list is incomplete."""
    sampler = _Sampler(energy, modes, rng)
    proposal = _adapt(sampler, mixture.around_modes(modes) if complete else mixture.over_all_modes(modes))
    product = None
    efficiency = _efficiency(_relative(sampler.draw(proposal, _PILOT)[1]))
    if efficiency < _GOOD_EFFICIENCY:
        candidate = Product(energy, modes[0])
        # Its guards alone would cover other modes, so it must do well outright.
        if _efficiency(_relative(sampler.draw(proposal, _PILOT, candidate)[1])) > max(efficiency, 0.3):
            product = candidate
    for size in (_POINTS, _MOST_POINTS):
        log_weights = np.array([sampler.draw(proposal, size, product)[1] for _ in range(_REPLICATES)])
        weights = _relative(log_weights)
        means = weights.mean(axis=1)
        log_z = float(log_weights.max() + np.log(means.mean()))
        error = float(means.std(ddof=1) / means.mean() / np.sqrt(_REPLICATES))
        doubt = _doubt(weights.ravel())
        if error < _GOOD_ERROR and doubt is None:
            break
    if not complete:
        doubt = doubt or _unsampled(modes, proposal[0], float(log_weights.max()), log_z + np.log(error))
    if doubt is not None and not complete:
        doubt = f"the search kept finding new modes, and {doubt}"
    return Sampled(log_z, error + 4 * energy.eps * abs(log_z), doubt)


def _unsampled(modes: list[Mode], proposal: Component, heaviest: float, log_error: float) -> str | None:
    """A proposal that spans the modes steps over a narrow one, and no weight that it drew would tell."""
    for mode in modes:
        log_weight = -mode.value - proposal.log_density(mode.centre[None])[0]
        log_mass = -mode.value + np.linalg.slogdet(np.sqrt(2 * np.pi) * mode.axes)[1]
        if log_weight > heaviest + 2 and log_mass + np.log(len(modes)) > log_error:
            return f"no sample came near the one at {show(mode.centre)}"
    return None


def _relative(log_weights: Array) -> Array:
    return np.asarray(np.nan_to_num(np.exp(log_weights - log_weights.max())))


def _efficiency(weights: Array) -> float:
    """The effective sample size, as a fraction of the actual one."""
    return float(weights.mean() ** 2 / np.mean(weights**2)) if weights.any() else 0.0


def _adapt(sampler: _Sampler, components: list[Component]) -> list[Component]:
    for step in range(10):
        points, log_weights = sampler.draw(components, _PILOT)
        weights = _relative(log_weights)
        if not weights.any():
            break
        # Measured shapes are exact for elliptical modes, so they are refitted only if they do badly.
        good = _efficiency(weights) > _GOOD_EFFICIENCY
        components = mixture.refit(components, points, weights, reshape=step >= 2 and not good)
        if good and step >= 1:
            break
    return components


def _doubt(weights: Array) -> str | None:
    efficiency = _efficiency(weights)
    if efficiency < _LEAST_EFFICIENCY:
        return f"{len(weights)} importance weights are worth only {efficiency * len(weights):.0f} equal ones"
    ordered = np.sort(weights)[::-1]
    for count in (int(np.sqrt(len(weights))), 50):
        exponent = float(np.mean(np.log(ordered[:count] / ordered[count])))  # Hill's estimator
        if exponent > _HEAVIEST_TAIL * (1 + 1 / np.sqrt(count)):
            return f"the importance weights have a tail too heavy for a variance (Pareto k = {exponent:.2f})"
    return None
