"""The proposal for importance sampling: a mixture of multivariate t's, fitted to weighted points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from gibbs._algorithms.cubature.energy import Array
from gibbs._algorithms.cubature.frames import LOG_RADII, Mode

_LARGEST_DF = 1000.0


@dataclass(frozen=True)
class Component:
    """A multivariate t, ``centre + z @ axes`` for a standard t ``z``, with its share of the mixture."""

    centre: Array
    axes: Array
    df: float
    share: float

    def draw(self, uniform: Array) -> Array:
        """Map points of the unit cube, which has one more dimension, to draws."""
        chi_squared = 2 * special.gammaincinv(self.df / 2, uniform[:, :1])
        z = special.ndtri(uniform[:, 1:]) * np.sqrt(self.df / chi_squared)
        return np.asarray(self.centre + z @ self.axes)

    def squared_distance(self, points: Array) -> Array:
        """In the component's own frame."""
        z = (points - self.centre) @ np.linalg.inv(self.axes)
        return np.asarray(np.einsum("ni,ni->n", z, z))

    def log_density(self, points: Array) -> Array:
        """At points of shape (n, dim)."""
        standard = _log_t(self.squared_distance(points), self.df, len(self.centre))
        return np.asarray(standard - np.linalg.slogdet(self.axes)[1])


def _log_t(squared: Array, df: float, dim: int) -> Array:
    constant = special.gammaln((df + dim) / 2) - special.gammaln(df / 2) - dim / 2 * np.log(df * np.pi)
    return np.asarray(constant - (df + dim) / 2 * np.log1p(squared / df))


def around_modes(modes: list[Mode]) -> list[Component]:
    """A component for each radius at which a mode's mass gathers: a spike on a slab has two."""
    components = []
    for mode in modes:
        mass = np.concatenate([[-np.inf], mode.log_shell_mass, [-np.inf]])
        peaks = (mass[1:-1] > mass[:-2]) & (mass[1:-1] >= mass[2:]) & (mass[1:-1] > mass.max() - 25)
        for peak in sorted(np.flatnonzero(peaks), key=lambda k: -mode.log_shell_mass[k])[:3]:
            # For any df, a standard t has most mass per unit of log radius at sqrt(dim).
            stretch = np.exp(LOG_RADII[peak]) / np.sqrt(len(mode.centre))
            components.append(Component(mode.centre, stretch * mode.axes, min(mode.tail_index, 5.0), 1.0))
    return [replace(component, share=1 / len(components)) for component in components]


def over_all_modes(modes: list[Mode]) -> list[Component]:
    """One component that spans the modes, for when there are too many to list."""
    centres = np.array([mode.centre for mode in modes])
    spread = np.atleast_2d(np.cov(centres.T)) + np.mean([mode.axes.T @ mode.axes for mode in modes], axis=0)
    return [Component(centres.mean(axis=0), np.linalg.cholesky(spread).T, 5.0, 1.0)]


def refit(components: list[Component], points: Array, weights: Array, reshape: bool) -> list[Component]:
    """One step of expectation-maximisation. Centres and shapes move only if ``reshape``."""
    logs = np.array([np.log(component.share) + component.log_density(points) for component in components])
    owned = np.nan_to_num(special.softmax(logs, axis=0)) * weights
    refitted = []
    for component, own in zip(components, owned, strict=True):
        share = max(own.sum() / owned.sum(), 1e-12)
        kept = own > 1e-9 * own.max()
        if kept.sum() < 10:
            refitted.append(replace(component, share=share))
            continue
        mine, own = points[kept], own[kept] / own[kept].sum()
        moved = _reshaped(component, mine, own) if reshape else component
        refitted.append(replace(_resized(moved, mine, own), share=share))
    return refitted


def _reshaped(component: Component, points: Array, weights: Array) -> Component:
    dim = len(component.centre)
    z = (points - component.centre) @ np.linalg.inv(component.axes)
    pull = weights * (component.df + dim) / (component.df + np.einsum("ni,ni->n", z, z))
    # The old shape counts for some points too, so that a few heavy weights cannot collapse the new one.
    trust = 1 / (1 + 2 * dim * (weights @ weights))
    shift = trust * (pull @ z) / pull.sum()
    z = z - shift
    scatter = trust * (z.T * pull) @ z + (1 - trust) * np.eye(dim)
    return replace(
        component,
        centre=component.centre + shift @ component.axes,
        axes=np.linalg.cholesky(scatter).T @ component.axes,
    )


def _resized(component: Component, points: Array, weights: Array) -> Component:
    """The component with the size and df that fit the radii best."""
    if 1 / (weights @ weights) < 10:
        return component
    dim = len(component.centre)
    log_squared = np.log(np.clip(component.squared_distance(points), 1e-300, 1e300))
    bins = np.round((log_squared - log_squared.min()) * 50).astype(int)
    mass = np.bincount(bins, weights)
    squared = np.exp(log_squared.min() + np.flatnonzero(mass) / 50)
    mass = mass[mass > 0]

    def surprise(logs: Array) -> float:
        return float(dim * logs[0] - mass @ _log_t(squared * np.exp(-2 * logs[0]), np.exp(logs[1]), dim))

    bounds = [(-3.0, 3.0), (np.log(0.1), np.log(_LARGEST_DF))]
    size, df = np.exp(optimize.minimize(surprise, [0.0, np.log(min(component.df, 30))], bounds=bounds).x)
    return replace(component, axes=size * component.axes, df=float(df))
