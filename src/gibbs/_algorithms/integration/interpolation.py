"""log Z as a function of one shape that differs from sample to sample: Chebyshev series with a checked error.

The cells are fixed (octaves, halved as needed), so a sample's log Z does not depend on the other samples'
values, and the series are reused from call to call.
"""

import itertools
import math
from functools import lru_cache

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, Kernel, evaluate
from gibbs._model.family import Family
from gibbs._native.quadrature import Bounds, Partition
from gibbs._native.quadrature_normalised import N_TERMS, Interpolant

from .integrals import LEAST_MEMO_SLOTS
from .problem import FIRST_SHAPE, Problem, bounds_of

LEAST_SAMPLES = 256
# The octaves stop here on their way to 0, and one cell covers the rest.
LEAST_OCTAVE = 2.0**-4
MOST_OCTAVES = 24
MOST_HALVINGS, MOST_FITS = 19, 48
# Where integrals or the proof fail, halving only serves to save the part of a cell where they do not.
MOST_HALVINGS_AFTER_FAILURE = 3
# Of log Z and its first two derivatives, each relative to its size or to 1.
TOLERANCES = np.array([2e-11, 1e-10, 1e-9])

# Every other point makes the series, and those between check it.
_POINTS = (1 - np.cos(np.linspace(0, np.pi, 2 * N_TERMS - 1))) / 2
# The first cells in u, on which the energy is shown to have no feature in the shape between those points.
_SIZES = 2.0 ** np.array([-1000, -240, -60, -30, -20, *range(-10, 11), 20, 30, 60, 240, 1020])
_PARTS = np.linspace(0, 1, 9)
MOST_CELLS = 50_000
_UNFITTED = np.full((3, N_TERMS), np.nan)


def interpolant(family: Family, args: tuple[Values, ...], n_distinct: int) -> Kernel | None:
    """A kernel for the standardised log Z, if exactly one shape varies and there are enough samples."""
    shapes = args[FIRST_SHAPE:]
    varying = [i for i, shape in enumerate(shapes) if np.size(shape) > 1]
    if n_distinct < LEAST_SAMPLES or len(varying) != 1 or family.energy.kernel.needs_gil:
        return None
    (index,) = varying
    least, greatest = (float(extreme.reduce(shapes[index], axis=None)) for extreme in (np.fmin, np.fmax))
    if not (math.isfinite(least) and math.isfinite(greatest)):
        return None
    domain = family.signature.arguments[FIRST_SHAPE + index]
    edges = tuple(sorted({min(max(edge, domain.low), domain.high) for edge in _octaves(least, greatest)}))
    fixed = tuple(None if i == index else float(np.ravel(shape)[0]) for i, shape in enumerate(shapes))
    if not 2 <= len(edges) <= MOST_OCTAVES + 1 or any(value != value for value in fixed):
        return None
    return _joined(family, fixed, edges)


def _octaves(least: float, greatest: float) -> list[float]:
    """Edges at 0 and at powers of two, just enough of them to enclose a range."""
    top = min(math.frexp(max(-least, greatest, LEAST_OCTAVE))[1], 1023)
    positive = [2.0**power for power in range(int(math.log2(LEAST_OCTAVE)), top + 1)]
    edges = np.array([*(-edge for edge in reversed(positive)), 0.0, *positive])
    first = max(int(np.searchsorted(edges, least, "right")) - 1, 0)
    return edges[first : max(int(np.searchsorted(edges, greatest)), first + 1) + 1].tolist()


@lru_cache(32)
def _joined(family: Family, fixed: tuple[float | None, ...], edges: tuple[float, ...]) -> Kernel:
    cells = [cell for ends in itertools.pairwise(edges) for cell in _cells(family, fixed, *ends)]
    fine_edges = np.array([*(low for low, _ in cells), edges[-1]])
    series = np.ascontiguousarray(np.stack([series for _, series in cells], axis=1))
    fallback = Partition(Problem(family), True, LEAST_MEMO_SLOTS)
    return Interpolant(FIRST_SHAPE + fixed.index(None), fine_edges, series, fallback)


@lru_cache(256)
def _cells(
    family: Family, fixed: tuple[float | None, ...], low: float, high: float
) -> list[tuple[float, Array]]:
    """The lower edge and the series of each part of an octave. A series that failed its check is NaN."""
    kernel = Partition(Problem(family), True)
    cells, pending = [], [(low, high, 0)]
    for n_fits, (start, stop, halvings) in enumerate(pending):
        most_halvings = MOST_HALVINGS
        try:
            series = _checked_series(kernel, fixed, start, stop) if n_fits < MOST_FITS else None
        except (ValueError, IntegrationError):
            # If a sample is affected, its own integral raises this again.
            series, most_halvings = None, MOST_HALVINGS_AFTER_FAILURE
        if series is None and halvings < most_halvings and n_fits < MOST_FITS:
            middle = start / 2 + stop / 2
            pending += [(start, middle, halvings + 1), (middle, stop, halvings + 1)]
        else:
            cells.append((start, _UNFITTED if series is None else series))
    return sorted(cells, key=lambda cell: cell[0])


def _checked_series(
    kernel: Partition, fixed: tuple[float | None, ...], low: float, high: float
) -> Array | None:
    x = low + (high - low) * _POINTS
    which = FIRST_SHAPE + fixed.index(None)
    args = (0.0, 0.0, 1.0, *(x if value is None else value for value in fixed))
    exact = np.transpose(evaluate(kernel, LOG_PARTITION, args, ((which,), (which, which))))
    # At the points as they were rounded, which matters in a narrow cell.
    basis = np.cos(np.arccos(np.clip(2 * (x - low) / (high - low) - 1, -1, 1))[:, None] * np.arange(N_TERMS))
    series = np.linalg.solve(basis[::2], exact[::2])
    sizes = np.maximum(1, np.abs(exact))
    sizes[:, 0] = np.maximum(1, np.abs(exact[:, 0]) * 1e-3)  # log_prob needs log Z to an absolute error
    if not np.all(np.abs(basis @ series - exact) <= TOLERANCES * sizes):
        return None
    if bounds := bounds_of(kernel.problem.family):
        with np.errstate(all="ignore"):
            _prove_smooth(bounds, fixed, x[:: (len(x) - 1) // 6], exact[:, 0].min())
    return series.T


def _prove_smooth(bounds: Bounds, fixed: tuple[float | None, ...], cuts: Array, log_z: float) -> None:
    """Raise unless, wherever u has mass, the energy is analytic in the shape between each two ``cuts``."""
    which = FIRST_SHAPE + fixed.index(None)
    near, far, side, piece = (
        np.ravel(column)
        for column in np.broadcast_arrays(
            _SIZES[:-1, None, None], _SIZES[1:, None, None], [[-1], [1]], np.arange(len(cuts) - 1)
        )
    )
    n_cells = 0
    while len(near):
        if (n_cells := n_cells + len(near)) > MOST_CELLS:
            raise IntegrationError("log Z may have a narrow feature in this shape")
        box = np.empty((2, FIRST_SHAPE + len(fixed), len(near)))
        box[:, 1:] = np.array([0.0, 1.0, *(value or 0.0 for value in fixed)])[:, None]
        box[:, 0], box[:, which] = np.sort([side * near, side * far], axis=0), (cuts[piece], cuts[piece + 1])
        least, _, start, end, bend, _, rough = bounds.enclose(box[0], box[1], which)
        log_share = np.log(far - near) - least - log_z
        is_tame = (rough < 1) & (2 * bend < 16 - np.minimum(log_share, 0))
        unseen = np.where(is_tame, np.where(rough > 0, log_share + np.log(rough), -np.inf), log_share)
        is_out_of_range = ~np.isfinite(start) & ~np.isfinite(end) & ((far < 1e-30) | (near > 1e30))
        fails = ~(unseen < np.log(1e-14)) & ~is_out_of_range
        edges = np.exp(np.log(near[fails, None]) * (1 - _PARTS) + np.log(far[fails, None]) * _PARTS)
        near, far = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        side, piece = (np.repeat(column[fails], len(_PARTS) - 1) for column in (side, piece))
