"""Cuts the line into panels on which a density is a polynomial, to full *relative* accuracy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from gibbs._base.arrays import Array
from gibbs._native.table import TERMS

Energy = Callable[[Array], Array]

NODES = 16
# Chebyshev's extreme points, which include the ends: no kink can hide between the last node and an edge.
ABSCISSAS = -np.cos(np.linspace(0, np.pi, NODES))
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(ABSCISSAS, NODES - 1))
TO_SLOPES = chebyshev.chebval(ABSCISSAS, chebyshev.chebder(TO_CHEBYSHEV)).T
TO_MEAN = chebyshev.chebval(1, chebyshev.chebint(np.eye(NODES), lbnd=-1)) / 2

TOLERANCE = 5e-14
# Rounding in the loss itself cannot be refined away. Up to this much of it is accepted.
NOISE = 2e-11
# The energy may change this much across a panel, which keeps each part of its mass comparable to the whole.
MAX_RISE = 2.0
MAX_SHARE = 1 / 16
# Tails are followed until they hold exp(-DEPTH) of the mass, well below the smallest double.
DEPTH = 770.0
MAX_PANELS = 20_000
MAX_PARTS = 24
MAX_ZOOMS = 20
# A panel this narrow, against its distance from 0, is given up if dividing it has stopped helping.
NARROWEST = 2.0**-30
SMALLEST = 1e-150

RESOLVED, ROUGH, NEGLIGIBLE = range(3)


class Panels(NamedTuple):
    """The energy on a panel runs from ``floor`` to ``floor + rise``.

    On a resolved one the density is ``exp(-floor)`` times the Chebyshev series in ``series``.
    """

    left: Array
    right: Array
    kind: np.ndarray
    floor: Array
    rise: Array
    series: Array

    def take(self, which: np.ndarray) -> "Panels":
        return Panels(*(column[which] for column in self))


def transform(matrix: np.ndarray, rows: Array) -> Array:
    """``rows @ matrix.T`` without BLAS, whose rounding may depend on its number of threads."""
    return np.einsum("ij,kj->ki", matrix, rows)


def running_mean_matrix() -> Array:
    """Takes a Chebyshev series to the powers of t in its mean over [-1, t]."""
    matrix = np.zeros((TERMS, TERMS))
    for degree in range(TERMS):
        integral = polynomial.polyint(chebyshev.cheb2poly(np.eye(degree + 1)[degree]), lbnd=-1)
        matrix[: degree + 1, degree] = polynomial.polydiv(integral, [1, 1])[0]
    return matrix


def resolve(energy: Energy, edges: Array, singular: Array, log_z: float) -> Panels | None:
    """Divide the panels between ``edges`` until each is resolved, rough or negligible; None if too many.

    ``singular`` holds the points at which the density may have a cusp or a pole.
    """
    left, right = edges[:-1], edges[1:]
    parent_error = np.full(len(left), np.inf)
    finished: list[Panels] = []
    count = generation = 0
    while len(left):
        if count + len(left) > MAX_PANELS:
            return None
        width = right - left
        floor, rise, series = _fit(energy, left, right)
        error = np.abs(series[:, TERMS:]).max(axis=1)
        log_bound = np.log(width) - floor - log_z
        rounding = np.finfo(float).eps * np.abs(floor)

        negligible = log_bound < -DEPTH
        stalled = (error > parent_error / 16) & (error <= NOISE)
        smooth = (error <= TOLERANCE + np.minimum(rounding, NOISE)) | stalled
        resolved = smooth & (rise <= MAX_RISE) & (log_bound <= np.log(MAX_SHARE))
        at_singular = np.isin(left, singular) | np.isin(right, singular)
        stuck = ~(error <= parent_error / 256) & (at_singular | ~np.isfinite(rise) | (rise <= 2 * MAX_RISE))
        narrow = width <= np.maximum(np.where(stuck, NARROWEST, NARROWEST / 256) * np.abs(left), SMALLEST)
        if np.any((rounding > 4 * NOISE) & np.isfinite(floor) & ~negligible):
            return None
        done = negligible | resolved | narrow
        kind = np.where(negligible, NEGLIGIBLE, np.where(resolved, RESOLVED, ROUGH))
        finished.append(Panels(left, right, kind, floor, rise, series).take(done))
        count += len(finished[-1].left)

        parts = np.fmax(rise / (0.6 * MAX_RISE), np.exp(log_bound) / MAX_SHARE)
        parts = np.ceil(np.fmin(np.maximum(parts, 2 if generation < 3 else 4), MAX_PARTS)).astype(int)
        graded = ~done & ~smooth & (generation >= 2) & at_singular
        kinked = ~done & ~graded & ~smooth & (generation >= 2) & stuck
        even = ~done & ~graded & ~kinked
        pieces = [_divide_evenly(left[even], right[even], parts[even], error[even])]
        pieces += [
            _grade(left[i], right[i], error[i], singular, 2 ** min(generation, 9))
            for i in np.flatnonzero(graded)
        ]
        if kinked.any():
            pieces.append(_cut_at_worst(energy, left[kinked], right[kinked]))
        left, right, parent_error = (np.concatenate(column) for column in zip(*pieces, strict=True))
        generation += 1
    panels = Panels(*(np.concatenate(column) for column in zip(*finished, strict=True)))
    return _merge_unresolved(panels.take(np.argsort(panels.left)), singular)


def _fit(energy: Energy, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The least energy on each panel, how far it rises from there, and the series of the density."""
    width = right - left
    x = left[:, None] + width[:, None] * ((ABSCISSAS + 1) / 2)
    # Just inside, because an edge may be a jump or a pole.
    inset = np.minimum(2.0**-50 * np.maximum(np.abs(left), np.abs(right)), width / 1024)
    x[:, 0], x[:, -1] = left + inset, right - inset
    energies = energy(x)
    floor = energies.min(axis=1)
    density = np.exp(floor[:, None] - energies)
    # Far from 0 the nodes are rounded by a visible share of the panel: move the values back in place.
    displacement = (x - left[:, None]) * (2 / width[:, None]) - (ABSCISSAS + 1)
    moved = density - displacement * transform(TO_SLOPES, density)
    coarse = np.flatnonzero(displacement[:, 0] > 1e-10)
    for _ in range(3 if len(coarse) else 0):
        shift, slopes = displacement[coarse], transform(TO_SLOPES, moved[coarse])
        moved[coarse] = density[coarse] - shift * (slopes + shift / 2 * transform(TO_SLOPES, slopes))
    return floor, energies.max(axis=1) - floor, transform(TO_CHEBYSHEV, moved)


def _divide_evenly(left: Array, right: Array, parts: np.ndarray, error: Array) -> tuple[Array, Array, Array]:
    parent = np.repeat(np.arange(len(left)), parts)
    ends = np.cumsum(parts)
    place = np.arange(len(parent)) - (ends - parts)[parent]
    starts = left[parent] + (right - left)[parent] * (place / parts[parent])
    stops = np.roll(starts, -1)
    stops[ends - 1] = right
    return starts, stops, error[parent]


def _grade(
    left: float, right: float, error: float, singular: Array, halvings: int
) -> tuple[Array, Array, Array]:
    """Pieces that halve toward each end that is singular."""
    distances = (right - left) * 0.5 ** np.arange(1, halvings + 1)
    cuts = [np.array([left, left + distances[0], right])]
    for end, direction in ((left, 1), (right, -1)):
        if end in singular:
            usable = distances[1:][distances[1:] > max(NARROWEST * abs(end), SMALLEST) / 2]
            cuts.append(end + direction * usable)
    edges = np.unique(np.concatenate(cuts))
    return edges[:-1], edges[1:], np.full(len(edges) - 1, error)


def _cut_at_worst(energy: Energy, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Follow the roughest quarter down to a kink or jump that nobody declared, and cut only around it."""
    quarters = np.linspace(left, right, 5, axis=1)
    errors = np.full((len(left), 6), np.inf)
    active = np.arange(len(left))
    for _ in range(MAX_ZOOMS):
        edges = quarters[active]
        series = _fit(energy, edges[:, :-1].ravel(), edges[:, 1:].ravel())[2]
        error = np.abs(series[:, TERMS:]).max(axis=1).reshape(-1, 4)
        rows, worst = np.arange(len(active)), error.argmax(axis=1)
        low, high = edges[rows, worst], edges[rows, worst + 1]
        # An error that is spread over all four quarters is noise.
        goes_on = error[rows, worst] > np.maximum(TOLERANCE, 4 * error.min(axis=1))
        goes_on &= high - low > NARROWEST * np.abs(low)
        errors[active, 1:-1] = error[rows, worst, None]
        active = active[goes_on]
        quarters[active] = np.linspace(low[goes_on], high[goes_on], 5, axis=1)
        if not len(active):
            break
    edges = np.column_stack([left, quarters, right])
    starts, stops = edges[:, :-1], edges[:, 1:]
    return starts[starts < stops], stops[starts < stops], errors[starts < stops]


def _merge_unresolved(panels: Panels, singular: Array) -> Panels:
    """Join neighbours of which nothing is known but their mass, or that they have none."""
    shapeless = (panels.kind == NEGLIGIBLE) | ((panels.kind == ROUGH) & ~(panels.rise < 1))
    starts = np.append(True, (panels.kind[1:] != panels.kind[:-1]) | ~shapeless[1:] | ~shapeless[:-1])
    merged = panels.take(starts | np.isin(panels.left, singular))
    return merged._replace(right=np.append(merged.left[1:], panels.right[-1]))
