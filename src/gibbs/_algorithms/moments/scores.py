"""The CRPS of any scalar density: one piecewise polynomial for each distinct density serves all its samples.

With F the CDF and S = 1 − F, CRPS(y) = ∫ F² left of y + ∫ S² right of y, whose slope is F − S.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from gibbs._algorithms import integration
from gibbs._algorithms.moments.density import EPS, Density
from gibbs._base.arrays import Array
from gibbs._base.batches import distinct
from gibbs._base.errors import IntegrationError
from gibbs._core import ENERGY, evaluate
from gibbs._model.support import Finite

_ORDER = 32
_SETS_AT_ONCE = 256
_SAMPLES_AT_ONCE = 1 << 13
_MOST_PANELS = 1 << 17
# Integers are taken one by one in panels up to this long, or if their mass is over _SMOOTH_MASS * width.
_CELLS = 1024
_SMOOTH_MASS = 1e-9
_LIGHT_TAIL = 10.0


@cache
def _rule() -> tuple[Array, Array, Array, Array, Array]:
    """Nodes, weights, and maps from values to a Legendre series and to their first and second integrals."""
    nodes, weights = legendre.leggauss(_ORDER)
    to_series = legendre.legvander(nodes, _ORDER - 1) * weights[:, None] * (np.arange(_ORDER) + 0.5)
    once, twice = (legendre.legint(to_series, m, lbnd=-1, axis=1) for m in (1, 2))
    return nodes, weights, to_series, once @ legendre.legvander(nodes, _ORDER).T, twice


def integrate_crps(density: Density, y: Array) -> Array:
    sets, index = distinct(density.args)
    index, y = np.broadcast_arrays(index, y)
    order = np.argsort(index.ravel(), kind="stable")
    bounds = np.searchsorted(index.ravel()[order], np.arange(sets.shape[1] + 1))
    outcomes, scores = y.ravel()[order], np.full(y.size, np.nan)
    defined = np.flatnonzero(np.isfinite(sets[0]) & ~np.isnan(sets).any(axis=0))
    step = 8 if density.is_discrete and not isinstance(density.family.support, Finite) else _SETS_AT_ONCE
    for start in range(0, len(defined), step):
        chosen = defined[start : start + step]
        panels = _Panels(Density(density.family, list(sets[:, chosen])))
        samples = np.concatenate([np.arange(bounds[k], bounds[k + 1]) for k in chosen])
        owners = np.repeat(np.arange(len(chosen)), bounds[chosen + 1] - bounds[chosen])
        for first in range(0, len(samples), _SAMPLES_AT_ONCE):
            part = slice(first, first + _SAMPLES_AT_ONCE)
            scores[order[samples[part]]] = panels.score(owners[part], outcomes[samples[part]])
    return scores.reshape(y.shape)


class _Panels:
    """The panels [low, high) of several densities. Each has an atom at ``low``, then a density."""

    def __init__(self, densities: Density) -> None:
        self._densities = densities
        self._cancels = densities.cancels and not densities.is_discrete
        count = densities.shape[0]
        # For the left and the right tail: the mass beyond the panels, and the integral of its square.
        self._rest, self._beyond = np.zeros((2, count)), np.zeros((2, count))
        smooth: tuple[Array, ...]
        cells: tuple[Array, ...]
        if isinstance(densities.family.support, Finite):
            values = np.array(densities.family.support.values)
            self._log_z = densities.log_partition
            smooth = (np.empty(0, int), np.empty(0), np.empty(0), np.empty((0, _ORDER)))
            ends = np.append(values[1:], values[-1])
            cells = (np.repeat(np.arange(count), len(values)), np.tile(values, count), np.tile(ends, count))
        else:
            smooth, cells = self._refine(*self._survey())
        self._accumulate(smooth, cells)

    def _of(self, owner: Array) -> Density:
        return Density(self._densities.family, [arg[owner] for arg in self._densities.args])

    def _pdf(self, owner: Array, y: Array) -> Array:
        if not y.size:
            return np.zeros(y.shape)
        density = self._of(owner)
        log_pdf = density.log_prob(y) if self._cancels else -density.energy(y) - self._log_z[owner]
        return np.asarray(np.nan_to_num(np.exp(log_pdf), posinf=0))

    def _survey(self) -> tuple[Array, Array, Array, Array]:
        """The integrator's panels with their owners, and a width for each density."""
        surveys = list(filter(None, self._densities.surveys(np.array(self._densities.args))))
        self._log_z = np.array([survey.log_z for survey in surveys])
        self._poles = np.concatenate([survey.poles for survey in surveys])
        widths = np.array([_width(survey) for survey in surveys])
        edges = [self._edges(k, survey, widths[k]) for k, survey in enumerate(surveys)]
        owner = np.repeat(np.arange(len(edges)), [len(e) - 1 for e in edges])
        return owner, np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges]), widths

    def _edges(self, k: int, survey: integration.Survey, width: float) -> Array:
        # The integrator's panels stop short of a pole, and the mass beside it is extrapolated.
        distances = np.abs(survey.edges[:, None] - survey.poles)
        edges = np.union1d(survey.edges[np.all(distances > 1e-13 * width, axis=1)], survey.poles)
        for side, tail in enumerate(survey.tails):
            self._rest[side, k] = rest = np.exp(tail.log_rest - survey.log_z)
            distance = abs(edges[-side] - survey.mode)
            if tail.exponent <= 1.5 + 1e-9:
                self._beyond[side, k] = np.inf
            elif tail.exponent < _LIGHT_TAIL:
                # A rest that is nothing beside Z can stretch so far that its square still counts.
                rest = rest or self._pdf(np.array([k]), edges[[-side]])[0] * distance / (tail.exponent - 1)
                self._rest[side, k] = rest
                self._beyond[side, k] = rest * distance * rest / (2 * tail.exponent - 3)
        extent = edges[-1] / 2 - edges[0] / 2
        if extent < 1000 * width:
            return np.asarray(edges)
        # A heavy tail is a polynomial only an octave or two at a time.
        rungs = np.exp2(np.arange(np.log2(width), np.log2(extent) + 1, 2))
        ladder = survey.mode + np.concatenate([-rungs, rungs])
        ladder = np.round(ladder) if self._densities.is_discrete else ladder
        return np.union1d(edges, ladder[(edges[0] < ladder) & (ladder < edges[-1])])

    def _refine(
        self, owner: Array, low: Array, high: Array, widths: Array
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """Bisect until each panel is a polynomial, or a few integers. Returns the panels of either kind."""
        nodes, weights, to_series, _, _ = _rule()
        discrete = self._densities.is_discrete
        smooth, short = [], []
        while True:
            few = (high - low <= _CELLS) & (np.abs(low) < 2.0**52) & discrete
            short.append((owner[few], low[few], (high - low)[few].astype(int)))
            owner, low, high = owner[~few], low[~few], high[~few]
            half = high / 2 - low / 2
            middle = low + half
            pdf = self._pdf(owner[:, None], middle[:, None] + half[:, None] * nodes)
            values = pdf * half[:, None]
            error = np.abs(values @ to_series[:, -4:]).max(axis=1)
            noise = 1e-11 + 200 * EPS * (np.abs(self._log_z[owner]) + np.abs(middle) / half)
            rough = (error > noise * (values @ weights)) & (error * half > 1e-13 * widths[owner])
            if discrete:
                rough |= pdf.max(axis=1) > _SMOOTH_MASS * widths[owner]
                middle = np.round(middle)
            # Closer to a pole than the integrator went, floats are too coarse to do better.
            is_at_pole = np.isin(low, self._poles) | np.isin(high, self._poles)
            rough &= (low < middle) & (middle < high) & ~(is_at_pole & (half < 2.0**-36 * np.abs(middle)))
            smooth.append((owner[~rough], low[~rough], high[~rough], values[~rough]))
            if not rough.any():
                break
            owner = np.tile(owner[rough], 2)
            low, high = np.append(low[rough], middle[rough]), np.append(middle[rough], high[rough])
            if len(owner) + sum(len(done[0]) for done in smooth) > _MOST_PANELS:
                raise IntegrationError("crps did not converge: the density is too rough")
        owner, low, count = map(np.concatenate, zip(*short, strict=True))
        low = np.repeat(low, count) + (np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count))
        return tuple(map(np.concatenate, zip(*smooth, strict=True))), (np.repeat(owner, count), low, low + 1)

    def _masses(self, owner: Array, low: Array, high: Array) -> Array:
        """From the integrator, which also gets a pole's mass right."""
        if self._densities.is_discrete:
            low, high = low - 1, high - 1
        density, middle = self._of(owner), low / 2 + high / 2
        kernel = integration.log_integral_kernel(density.family, anchored=self._cancels)
        log_integral = evaluate(kernel, ENERGY, (middle, *density.args, low, high))
        log_mass = log_integral + (density.log_prob(middle) if self._cancels else -self._log_z[owner])
        return np.asarray(np.nan_to_num(np.exp(log_mass)))

    def _accumulate(self, smooth: tuple[Array, ...], cells: tuple[Array, ...]) -> None:
        _, weights, to_series, to_running, to_second = _rule()
        values = smooth[3]
        # On long runs of integers, the steps of F are replaced by the curve through their middles.
        half_atoms = self._pdf(*smooth[:2]) / 2 * self._densities.is_discrete
        atoms = self._pdf(*cells[:2])
        masses = values @ weights
        is_doubtful = (np.abs(values @ to_series[:, -4:]).max(axis=1) > 1e-14) | self._densities.is_discrete
        if is_doubtful.any():
            masses[is_doubtful] = self._masses(*(column[is_doubtful] for column in smooth[:3]))
        masses = np.append(masses, atoms)
        atoms = np.append(half_atoms, atoms)
        owner, low, high = (np.append(a, b) for a, b in zip(smooth, cells, strict=False))
        order = np.lexsort((low, owner))
        owner, self._low, self._high = owner[order], low[order], high[order]
        masses, atoms, width = masses[order], atoms[order], self._high - self._low
        # Row 0 is the series of a panel that is only an atom.
        self._row = np.where(order < len(values), order + 1, 0)
        self._series = np.pad(values @ to_second, ((1, 0), (0, 0)))
        running = np.pad(values @ to_running, ((1, 0), (0, 0)))
        first, second = ((power @ weights / 2)[self._row] for power in (running, running**2))

        self._starts = np.searchsorted(owner, np.arange(self._densities.shape[0] + 1))
        self._slope, self._at_low = np.empty_like(width), np.empty_like(width)
        for k, own in enumerate(map(slice, self._starts, self._starts[1:])):
            below = self._rest[0, k] + _before(masses[own]) + atoms[own]
            above = self._rest[1, k] + _before(masses[own][::-1])[::-1] + (masses[own] - atoms[own])
            left = width[own] * below * (below + 2 * first[own]) + width[own] * second[own]
            right = width[own] * above * (above - 2 * first[own]) + width[own] * second[own]
            self._slope[own] = below - above
            self._at_low[own] = _before(left) + np.cumsum(right[::-1])[::-1] + self._beyond[:, k].sum()

    def score(self, owner: Array, y: Array) -> Array:
        """The CRPS of samples that are sorted by the density they belong to."""
        panel = np.empty(len(y), np.intp)
        bounds = np.searchsorted(owner, np.arange(len(self._starts)))
        for k in range(owner[0], owner[-1] + 1):
            own, start = slice(bounds[k], bounds[k + 1]), self._starts[k]
            panel[own] = start + np.searchsorted(self._low[start + 1 : self._starts[k + 1]], y[own], "right")
        low, high = self._low[panel], self._high[panel]
        inside = np.clip(y, low, high)
        score = self._at_low[panel] + self._slope[panel] * (inside - low) + np.abs(y - inside)
        if len(self._series) > 1:
            position = 2 * np.nan_to_num((inside - low) / (high - low)) - 1
            bend = legendre.legval(position, np.take(self._series.T, self._row[panel], axis=1), tensor=False)
            score += (high - low) * bend
        return np.asarray(np.maximum(score, 0))


def _width(survey: integration.Survey) -> float:
    """A length beside which an error in the score is judged. The heaviest panel alone may be a pole's."""
    masses, widths = np.exp(survey.log_masses - survey.log_z), np.diff(survey.edges)
    smaller_tails = np.minimum(_before(masses), _before(masses[::-1])[::-1])
    return float(max(widths[np.argmax(masses)], np.max(widths * smaller_tails**2)))


def _before(values: Array) -> Array:
    """The sum of the values before each."""
    return np.concatenate([[0.0], np.cumsum(values[:-1])])
