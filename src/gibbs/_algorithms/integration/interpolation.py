"""log Z as a function of the one argument that differs by sample: Chebyshev series with a checked error.

The cells are fixed (octaves, halved as needed), so a sample's log Z does not depend on the other samples'
values, and the series are reused from call to call.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, Kernel, evaluate
from gibbs._model.energy import Derivatives
from gibbs._model.family import Family
from gibbs._model.support import Finite
from gibbs._native.quadrature import Bounds, Partition
from gibbs._native.quadrature_normalised import Interpolant

from .integrals import LEAST_MEMO_SLOTS
from .problem import FIRST_SHAPE, Problem, bounds_of

LEAST_SAMPLES = 256
# A prediction's series are made anew whenever a shape changes, so each octave must repay them in one call.
SAMPLES_AN_OCTAVE, SAMPLES_AN_OCTAVE_IF_BOUNDED = 2**11, 2**15
# The octaves stop here on their way to 0, and one cell covers the rest.
LEAST_OCTAVE, LEAST_OCTAVE_OF_F = 2.0**-4, 1.0
MOST_OCTAVES = 24
N_TERMS = 17
MOST_HALVINGS, MOST_FITS = 19, 48
# Where integrals or the proof fail, halving only serves to save the part of a cell where they do not.
MOST_HALVINGS_AFTER_FAILURE = 3
# Of log Z and its first two derivatives, each relative to its size or to 1.
TOLERANCES = np.array([2e-11, 1e-10, 1e-9])

# Every other point makes the series, and those between check it.
_POINTS = (1 - np.cos(np.linspace(0, np.pi, 2 * N_TERMS - 1))) / 2
# The first cells in y or u, on which the energy is shown to have no narrow feature between those points.
_SIZES = 2.0 ** np.array([-1000, -240, -60, -30, -20, *range(-10, 11), 20, 30, 60, 240, 1020])
_PARTS = np.linspace(0, 1, 9)
MOST_CELLS = 50_000


class Slice(NamedTuple):
    """log Z and some of its derivatives along one argument. ``fixed`` has the others, and None for it."""

    family: Family
    fixed: tuple[float | None, ...]
    outputs: Derivatives

    @property
    def which(self) -> int:
        return self.fixed.index(None)


def interpolant(
    family: Family, args: tuple[Values, ...], n_distinct: int, derivatives: Derivatives = ()
) -> Kernel | None:
    """A kernel for log Z, standardised if it can be, if one argument varies and there are enough samples."""
    in_u, energy = family.is_location_scale, family.energy
    first = FIRST_SHAPE if in_u else 1
    varying = [i for i in range(first, len(args)) if np.size(args[i]) > 1]
    if n_distinct < LEAST_SAMPLES or len(varying) != 1 or energy.kernel.needs_gil:
        return None
    # A kink that moves would only fail the proof, and a short sum is quicker than its series.
    if not in_u and (energy.switches or energy.may_have_breakpoints or isinstance(family.support, Finite)):
        return None
    (which,) = varying
    least, greatest = (float(extreme.reduce(args[which], axis=None)) for extreme in (np.fmin, np.fmax))
    if not (math.isfinite(least) and math.isfinite(greatest)):
        return None
    domain = family.signature.arguments[which]
    octaves = _octaves(least, greatest, LEAST_OCTAVE_OF_F if which == 1 else LEAST_OCTAVE)
    edges = tuple(sorted({min(max(edge, domain.low), domain.high) for edge in octaves}))
    given = (None if i == which else float(np.ravel(args[i])[0]) for i in range(first, len(args)))
    fixed = (*(0.0, 0.0, 1.0)[:first], *given)
    if not 2 <= len(edges) <= MOST_OCTAVES + 1 or any(value != value for value in fixed):
        return None
    is_bounded = math.isfinite(family.support.limits[1] - family.support.limits[0])
    enough = SAMPLES_AN_OCTAVE_IF_BOUNDED if is_bounded else SAMPLES_AN_OCTAVE
    if not in_u and n_distinct < enough * (len(edges) - 1):
        return None
    moving = sorted({which, *(i for output in derivatives for i in output if i >= first)})
    outputs = ((), *((i,) for i in moving), *itertools.combinations_with_replacement(moving, 2))
    return _joined(Slice(family, fixed, outputs), edges)


def _octaves(least: float, greatest: float, smallest: float) -> list[float]:
    """Edges at 0 and at powers of two, just enough of them to enclose a range."""
    top = min(math.frexp(max(-least, greatest, smallest))[1], 1023)
    positive = [2.0**power for power in range(int(math.log2(smallest)), top + 1)]
    edges = np.array([*(-edge for edge in reversed(positive)), 0.0, *positive])
    first = max(int(np.searchsorted(edges, least, "right")) - 1, 0)
    return edges[first : max(int(np.searchsorted(edges, greatest)), first + 1) + 1].tolist()


@lru_cache(32)
def _joined(along: Slice, edges: tuple[float, ...]) -> Kernel:
    cells = [cell for ends in itertools.pairwise(edges) for cell in _cells(along, *ends)]
    fine_edges = np.array([*(low for low, _ in cells), edges[-1]])
    series = np.stack([series for _, series in cells], axis=-1)
    fallback = Partition(Problem(along.family), along.family.is_location_scale, LEAST_MEMO_SLOTS)
    return Interpolant(along.which, fine_edges, along.outputs, series, fallback)


@lru_cache(256)
def _cells(along: Slice, low: float, high: float) -> list[tuple[float, Array]]:
    """The lower edge and the series of each part of an octave. A series that failed its check is NaN."""
    in_u = along.family.is_location_scale
    kernel, unfitted = Partition(Problem(along.family), in_u), np.full((len(along.outputs), N_TERMS), np.nan)
    cells, pending = [], [(low, high, 0)]
    for n_fits, (start, stop, halvings) in enumerate(pending):
        most_halvings = MOST_HALVINGS
        try:
            series = _checked_series(kernel, along, start, stop) if n_fits < MOST_FITS else None
        except (ValueError, IntegrationError):
            # If a sample is affected, its own integral raises this again.
            series, most_halvings = None, MOST_HALVINGS_AFTER_FAILURE
        if series is None and halvings < most_halvings and n_fits < MOST_FITS:
            middle = start / 2 + stop / 2
            pending += [(start, middle, halvings + 1), (middle, stop, halvings + 1)]
        else:
            cells.append((start, unfitted if series is None else series))
    return sorted(cells, key=lambda cell: cell[0])


def _checked_series(kernel: Partition, along: Slice, low: float, high: float) -> Array | None:
    x = low + (high - low) * _POINTS
    args = tuple(x if value is None else np.full_like(x, value) for value in along.fixed)
    exact = np.transpose(evaluate(kernel, LOG_PARTITION, args, along.outputs[1:]))
    # At the points as they were rounded, which matters in a narrow cell.
    basis = np.cos(np.arccos(np.clip(2 * (x - low) / (high - low) - 1, -1, 1))[:, None] * np.arange(N_TERMS))
    series = np.linalg.solve(basis[::2], exact[::2])
    # The last terms, where they are only rounding, cost time for nothing.
    series[np.cumsum(np.abs(series[::-1]), axis=0)[::-1] < 3e-14] = 0
    sizes = np.maximum(1, np.abs(exact))
    sizes[:, 0] = np.maximum(1, np.abs(exact[:, 0]) * 1e-3)  # log_prob needs log Z to an absolute error
    if not np.all(np.abs(basis @ series - exact) <= TOLERANCES[list(map(len, along.outputs))] * sizes):
        return None
    if bounds := bounds_of(along.family):
        with np.errstate(all="ignore"):
            every = (len(x) - 1) // 6
            log_z = np.lib.stride_tricks.sliding_window_view(exact[:, 0], every + 1)[::every].min(axis=1)
            _prove_smooth(bounds, along, x[::every], log_z)
    return series.T


def _prove_smooth(bounds: Bounds, along: Slice, cuts: Array, log_z: Array) -> None:
    """Raise unless, wherever y has mass, the energy is analytic in the argument between each two ``cuts``."""
    which, support = along.which, along.family.support
    near, far, side, piece = (
        np.ravel(column)
        for column in np.broadcast_arrays(
            _SIZES[:-1, None, None], _SIZES[1:, None, None], [[-1], [1]], np.arange(len(cuts) - 1)
        )
    )
    n_cells = 0
    while len(near):
        if (n_cells := n_cells + len(near)) > MOST_CELLS:
            raise IntegrationError("log Z may have a narrow feature in this argument")
        low, high = np.sort([side * near, side * far], axis=0)
        if support.is_discrete:
            low, high = (
                np.ceil(np.where(abs(low) < 1e-300, 0, low)),
                np.floor(np.where(abs(high) < 1e-300, 0, high)),
            )
        low, high = np.maximum(low, support.limits[0]), np.minimum(high, support.limits[1])
        near, far, side, piece, low, high = (
            column[low <= high] for column in (near, far, side, piece, low, high)
        )
        box = np.empty((2, len(along.fixed), len(near)))
        box[:] = np.array([value or 0.0 for value in along.fixed])[:, None]
        box[:, 0], box[:, which] = (low, high), (cuts[piece], cuts[piece + 1])
        least, _, start, end, bend, _, rough = bounds.enclose(box[0], box[1], which)
        least = np.fmax(least, bounds.enclose(box[0], box[1], 0)[0])  # tighter where terms in y cancel
        log_share = np.log(high - low + support.is_discrete) - least - log_z[piece]
        is_tame = (rough < 1) & (2 * bend < 16 - np.minimum(log_share, 0))
        unseen = np.where(is_tame, np.where(rough > 0, log_share + np.log(rough), -np.inf), log_share)
        is_out_of_range = ~np.isfinite(start) & ~np.isfinite(end) & ((far < 1e-30) | (near > 1e30))
        fails = ~(unseen < np.log(1e-14)) & ~is_out_of_range
        if np.any(fails & (low == high)):
            raise IntegrationError("log Z may have a narrow feature in this argument")
        edges = np.exp(np.log(near[fails, None]) * (1 - _PARTS) + np.log(far[fails, None]) * _PARTS)
        near, far = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        side, piece = (np.repeat(column[fails], len(_PARTS) - 1) for column in (side, piece))
