"""log Z in one argument: Chebyshev series that the host fits, checks and shows to miss no feature."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache, reduce

import numpy as np
from numpy.polynomial import chebyshev

from gibbs._algorithms.integration import quadrature_kernel
from gibbs._algorithms.integration.series import is_analytic
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.tracing import trace
from gibbs._model.family import Family

_NODES, _OCTAVES = 12, 12
_MOST_HALVINGS, _MOST_FAILED, _MOST_UNPROVEN, _MOST_ERRORS = 32, 16, 6, 6
# A kink has to be in some cell. After so many halvings, one needs only to pass the check.
_SLIVER = 16
# Within so many times the size of the support or of the scale, a series has no gaps.
_ORDINARY = 4
# Every other point makes the series. The rest, with the ends, check it.
_POINTS = -np.cos(np.linspace(0, np.pi, 2 * _NODES + 1))
# Of log Z and its first two derivatives, each relative to its size or to 1.
_TOLERANCES = np.array([[1e-10], [1e-9], [1e-8]])
_FINITE = (-1e300, 1e300)
_UNFITTED = np.full(_NODES + 2, np.nan)
# Of a cell, in each of which the energy is shown to be analytic.
_PIECES = 4

# log Z and two derivatives at some points.
_Exact = Callable[[Array], Array]
# Between some points, given the least log Z of each gap.
_Proof = Callable[[Array, Array], bool]
_Cell = tuple[float, ...]


def from_table(fw: Framework, table: Array, x: Array) -> Array:
    """It is NaN where no series holds."""
    columns, point, step = fw.array(table), fw.stop_gradient(x), table.shape[1] // 2
    # A compiler fuses this search, and not the framework's own.
    cell = (point > columns[0, step - 1]) * step
    while step := step // 2:
        cell = cell + (point > columns[0][cell + (step - 1)]) * step
    terms = [column[cell] for column in columns[1:]]
    return fw.run(_polynomial(), x, *terms, ranges=[_FINITE] * len(table), is_checked=False)


@cache
def _polynomial() -> Expression:
    def in_cell(x: Array, centre: Array, stretch: Array, *powers: Array) -> Array:
        t = (x - centre) * stretch
        return np.where(abs(t) < 1 + 1e-6, reduce(lambda total, c: total * t + c, powers), np.nan)

    return trace(in_cell, range(_NODES + 5), ())[0]


@lru_cache(32)
def table(family: Family, args: tuple[float | None, ...]) -> Array | None:
    """Of log Z at (f, scale, *shapes), in the one that is None; or None if it has gaps at ordinary values.

    Each of 2^k columns holds a cell's upper end, centre, 1 / radius and coefficients, from the highest.
    """
    kernel, which = quadrature_kernel(family), 1 + args.index(None)

    def exact(x: Array) -> Array:
        given = (0.0, *(x if value is None else value for value in args))
        return np.array(evaluate(kernel, LOG_PARTITION, given, ((which,), (which, which))))

    def is_smooth(cuts: Array, log_z: Array) -> bool:
        ranges = [(0.0, 0.0), *((cuts[0], cuts[-1]) if x is None else (x, x) for x in args)]
        return is_analytic(family, ranges, which, cuts, log_z)

    sizes = [1.0, *(abs(x) for x in (*family.support.limits, args[1] or 1.0) if math.isfinite(x))]
    octaves = 2.0 ** np.arange(_OCTAVES + 1 + math.ceil(math.log2(max(sizes))))
    valid = family.signature.arguments[which]
    edges = np.unique(np.clip([*-octaves, 0.0, *octaves], valid.low, valid.high))
    cells: list[_Cell] = []
    for low, high in itertools.pairwise(edges):
        found, is_complete = _cells(exact, is_smooth, low, high)
        if not is_complete and max(low, -high) < _ORDINARY * max(sizes):
            return None
        cells += sorted(found)
    low, high, *powers = np.transpose(cells + cells[-1:] * (2 ** len(cells).bit_length() - len(cells)))
    return np.array(
        [high, np.where(np.isnan(powers[0]), np.nan, (low + high) / 2), 2 / (high - low), *powers]
    )


def _cells(exact: _Exact, is_smooth: _Proof, low: float, high: float) -> tuple[list[_Cell], bool]:
    """Halved until they pass, or many fail at once; and whether only slivers and errors are left."""
    cells, pending, n_errors = list[_Cell](), [(low, high)], 0
    for depth in range(_MOST_HALVINGS + 1):
        failed, n_unproven = [], 0
        for start, stop in pending:
            try:
                fit = _fitted(exact, start, stop)
            except (ValueError, IntegrationError):
                fit, n_errors = None, n_errors + 1
            if fit and (depth >= _SLIVER or is_smooth(*fit[1:])):
                cells.append((start, stop, *fit[0]))
            else:
                failed.append((start, stop))
                n_unproven += bool(fit)
        if len(failed) > _MOST_FAILED or n_unproven > _MOST_UNPROVEN or n_errors >= _MOST_ERRORS:
            break
        pending = [half for a, b in failed for half in ((a, (a + b) / 2), ((a + b) / 2, b))]
    is_complete = not failed or depth >= _SLIVER or n_errors > 0
    return cells + [(start, stop, *_UNFITTED) for start, stop in failed], is_complete


def _fitted(exact: _Exact, low: float, high: float) -> tuple[Array, Array, Array] | None:
    """The coefficients, and the arguments of a `_Proof`.

    The curvature is fitted and then integrated, since differentiating a series would magnify its noise.
    """
    half = (high - low) / 2
    points = np.clip(low + half * (1 + _POINTS), low, high)
    found = exact(points)
    if not np.isfinite(found).all():
        return None
    curvature = chebyshev.chebfit(_POINTS[1::2], found[2, 1::2], _NODES - 1)
    series = chebyshev.chebint(curvature, 2, found[1::-1, _NODES], scl=half)
    errors = [chebyshev.chebval(_POINTS, chebyshev.chebder(series, k, 1 / half)) for k in range(3)] - found
    errors[2, [0, -1]] = 0  # a kink that meets an end of the support makes the curvature jump
    sizes = np.maximum(1, np.abs(found) * [[1e-2], [1], [1]])
    if not np.all(abs(errors) <= _TOLERANCES * sizes):
        return None
    least = np.minimum(found[0, :-1], found[0, 1:]).reshape(_PIECES, -1).min(1)
    powers = chebyshev.cheb2poly(series)
    return np.pad(powers, (0, _NODES + 2 - len(powers)))[::-1], points[:: 2 * _NODES // _PIECES], least
