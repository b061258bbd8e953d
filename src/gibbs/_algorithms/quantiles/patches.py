"""Probabilities and quantiles where one parameter differs by sample: checked polynomials in two variables.

The plane of the point and the parameter is cut into fixed cells, which are halved until a polynomial fits.
A batch chooses among them by where its samples lie, so no value depends on what happens to be cached.
"""

import heapq
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from gibbs._base.arrays import Array, Values
from gibbs._base.batches import places_by_key
from gibbs._base.errors import IntegrationError
from gibbs._core import Kernel
from gibbs._model.family import Family
from gibbs._native.table import ISF, LOG_MASS, PATCH_TERMS, SLOT_SHIFT, PatchKernel

from .method import QUANTILES
from .panels import transform
from .surface import Surface, surface_of

SLOTS = 1 << (52 - SLOT_SHIFT)  # to an octave
MOST_SLOTS = 24 * SLOTS
# A shape may be small, so its octaves start lower than those of a point or a prediction.
SHAPE_UNIT = 2.0**-4
# Of the log-odds, and so relative to the smaller tail.
TOLERANCE = 2e-12
# A batch pays for one fit with so many samples, if they would otherwise take a formula or integrals.
SAMPLES_A_FIT_BY_FORMULA, SAMPLES_A_FIT_BY_INTEGRALS = 2048, 64
LEAST_FITS, MOST_FITS = 32, 512
# One sample in so many is looked at.
PROBES_A_FIT, MOST_PROBES = 8, 1 << 16
# Where the integrals or the proof fail, halving only serves to save a part in which they do not.
NARROWEST_AFTER_FAILURE = SLOTS // 4

# Chebyshev's extreme points. The terms that they give beyond a patch's own are its check.
NODES = -np.cos(np.linspace(0, np.pi, PATCH_TERMS + 4))
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
_TO_POWERS = np.column_stack(
    [np.pad(chebyshev.cheb2poly(np.eye(n + 1)[n]), (0, PATCH_TERMS - 1 - n)) for n in range(PATCH_TERMS)]
)
# A term that is dropped goes to the last one of its parity, which keeps the values on the edges.
_FOLD = np.hstack([np.eye(PATCH_TERMS), np.tile(np.eye(PATCH_TERMS)[:, -2:], 2)])
_POWERS = np.vander(NODES, PATCH_TERMS, increasing=True)

Slots = tuple[int, int]


class Cell(NamedTuple):
    """A range of slots on each axis."""

    x: Slots
    parameter: Slots


class Fit(NamedTuple):
    """A row as patches.h has it. Failing that, the axis to halve, if any would help."""

    patch: Array | None = None
    axis: int | None = None


def patch_kernel(
    family: Family, operation: int, args: tuple[Values, ...], shape: tuple[int, ...]
) -> Kernel | None:
    """A kernel for the samples (point, f, scale, *shapes) that lie thickly enough to repay their patches."""
    count = math.prod(shape)
    if count < LEAST_FITS * SAMPLES_A_FIT_BY_INTEGRALS or operation == LOG_MASS:
        return None
    surface = surface_of(family, args, operation in QUANTILES)
    if surface is None:
        return None
    n_fits = count // (SAMPLES_A_FIT_BY_FORMULA if surface.is_stated else SAMPLES_A_FIT_BY_INTEGRALS)
    if n_fits < LEAST_FITS:
        return None
    with np.errstate(all="ignore"):
        slots = _probe(surface, operation, args, shape, min(n_fits * PROBES_A_FIT, MOST_PROBES))
        patches = _cover(surface, slots, min(n_fits, MOST_FITS))
    return _joined(surface, patches) if patches else None


def _units(surface: Surface) -> tuple[float, float]:
    return 1.0, 1.0 if surface.which == 1 else SHAPE_UNIT


def _bits(x: Values) -> np.ndarray:
    return np.asarray(x, np.float64).view(np.int64)


def _edge(slot: int, unit: float) -> float:
    return math.copysign(
        math.ldexp(unit + unit * (abs(slot) % SLOTS) / SLOTS, abs(slot) // SLOTS) - unit, slot
    )


def _probe(
    surface: Surface, operation: int, args: tuple[Values, ...], shape: tuple[int, ...], count: int
) -> np.ndarray:
    """The slots of some samples, which are spaced unevenly so as to fall in with no axis of the batch."""
    steps, size = np.arange(count), math.prod(shape)
    places = np.minimum((steps + steps * 0.618034 % 1) * (size / count), size - 1).astype(np.intp)
    index = np.unravel_index(places, shape)
    point, f, scale, parameter = (
        np.broadcast_to(args[i], shape)[index].astype(np.float64) for i in (0, 1, 2, surface.which)
    )
    if surface.is_inverse:
        x: Values = np.log(point / (1 - point)) * (-1 if operation == ISF else 1)
    else:
        x = surface.link((point - f) / scale if surface.family.is_location_scale else point)
    both, units = np.array([x, parameter]), np.array(_units(surface))[:, None]
    distances = (_bits(np.abs(both) + units) - _bits(units)) >> SLOT_SHIFT
    return np.where(both < 0, -1 - distances, distances)[:, (distances < MOST_SLOTS).all(axis=0)]


def _cover(surface: Surface, slots: np.ndarray, n_fits: int) -> dict[Cell, Array]:
    """The patches of the cells that hold most of ``slots``."""
    queue: list[tuple[int, Cell, np.ndarray]] = []
    octaves = slots // SLOTS
    for group in places_by_key((octaves[0] * MOST_SLOTS + octaves[1]).astype(np.int16)):
        cell = Cell(*((k * SLOTS, (k + 1) * SLOTS) for k in octaves[:, group[0]].tolist()))
        heapq.heappush(queue, (-len(group), cell, slots[:, group]))
    patches = {}
    while queue and n_fits:
        _, cell, held = heapq.heappop(queue)
        (patch, axis), n_fits = _fit(surface, cell), n_fits - 1
        if patch is not None:
            patches[cell] = patch
        elif axis is not None:
            (low, high), middle = cell[axis], sum(cell[axis]) // 2
            for half, inside in ((low, middle), held[axis] < middle), ((middle, high), held[axis] >= middle):
                if n_inside := int(np.count_nonzero(inside)):
                    part = Cell(cell.x, half) if axis else Cell(half, cell.parameter)
                    heapq.heappush(queue, (-n_inside, part, held[:, inside]))
    return patches


# A patch takes 2 kB.
@lru_cache(4 * MOST_FITS)
def _fit(surface: Surface, cell: Cell) -> Fit:
    widths = [high - low for low, high in cell]
    ends = np.array(
        [[_edge(k, unit) for k in slots] for slots, unit in zip(cell, _units(surface), strict=True)]
    )
    domain = surface.family.signature.arguments[surface.which]
    ends[1] = np.clip(ends[1], domain.low, domain.high)
    if ends[1, 0] == ends[1, 1]:
        return Fit()
    centres, halves = ends.mean(axis=1), np.diff(ends)[:, 0] / 2
    x, parameter = centres[:, None] + halves[:, None] * NODES
    x[[0, -1]], parameter[[0, -1]] = ends
    try:
        values, slopes = surface.on_grid(x, parameter)
    except (ValueError, IntegrationError):
        # If a sample is affected, its own integral raises this again.
        return Fit(axis=1 if widths[1] > NARROWEST_AFTER_FAILURE else None)
    if not np.isfinite(values).all():
        return Fit()
    series = _on_both_axes(_TO_CHEBYSHEV, values)
    terms = _on_both_axes(_TO_POWERS, _on_both_axes(_FOLD, series))
    if np.all(np.abs(_on_both_axes(_POWERS, terms) - values) * slopes <= TOLERANCE):
        header = [centres[0], 1 / halves[0], centres[1], 1 / halves[1], 0, 0, 0, 0]
        return Fit(np.append(header, terms))
    axis = int(np.abs(series[PATCH_TERMS:]).max() > np.abs(series[:, PATCH_TERMS:]).max())
    return Fit(axis=axis if widths[axis] > 1 else None)


def _on_both_axes(matrix: Array, values: Array) -> Array:
    return transform(matrix, transform(matrix, values).T).T


def _joined(surface: Surface, patches: dict[Cell, Array]) -> Kernel:
    ranges = np.array([*patches])
    first = ranges[:, :, 0].min(axis=0)
    grid = np.zeros(ranges[:, :, 1].max(axis=0) - first, np.int32)
    for number, (x, parameter) in enumerate((ranges - first[:, None]).tolist(), 1):
        grid[slice(*x), slice(*parameter)] = number
    rows = [*patches.values()]
    axes = list(zip(_units(surface), first.tolist(), strict=True))
    is_standard = surface.family.is_location_scale
    return PatchKernel([rows[0] * np.nan, *rows], grid, axes, surface.which, *surface.link, is_standard)
