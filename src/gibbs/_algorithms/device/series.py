"""log Z as a function of one argument: Chebyshev series, fitted and checked on the host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce

import numpy as np
from numpy.polynomial import chebyshev

from gibbs._algorithms.integration import quadrature_kernel
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.tracing import trace
from gibbs._model.family import Family

_NODES, _OCTAVES, _MOST_FITS, _MOST_FAILURES = 12, 12, 64, 6
# Every other point makes the series. The rest, with the ends, check it.
_POINTS = -np.cos(np.linspace(0, np.pi, 2 * _NODES + 1))
# Of log Z and its first two derivatives, each relative to its size or to 1.
_TOLERANCES = np.array([[1e-10], [1e-9], [1e-8]])
_UNFITTED = np.full(_NODES + 2, np.nan)


def from_series(fw: Framework, family: Family, args: tuple[float | None, ...], x: Array) -> Array:
    """log Z at ``args`` = (f, scale, *shapes), with x in place of None. It is NaN where no series holds."""
    table = _table(family, args)
    cell = fw.xp.searchsorted(fw.array(table[0, 1:]), fw.stop_gradient(x).reshape(-1)).reshape(x.shape)
    return fw.run(_polynomial(), x, *(fw.array(row)[cell] for row in table))


@cache
def _polynomial() -> Expression:
    def in_cell(x: Array, low: Array, high: Array, *powers: Array) -> Array:
        t = (2 * x - (low + high)) / (high - low)
        return np.where((x >= low) & (x <= high), reduce(lambda total, c: total * t + c, powers), np.nan)

    return trace(in_cell, range(_NODES + 5), ())[0]


@lru_cache(32)
def _table(family: Family, args: tuple[float | None, ...]) -> Array:
    """A column for each cell: its ends, and its coefficients from the highest power, or NaN if it failed."""
    kernel, which = quadrature_kernel(family), 1 + args.index(None)

    def exact(x: Array) -> Array:
        given = (0.0, *(x if value is None else value for value in args))
        return np.array(evaluate(kernel, LOG_PARTITION, given, ((which,), (which, which))))

    sizes = [1.0, *(abs(x) for x in (*family.support.limits, args[1] or 1.0) if math.isfinite(x))]
    octaves = 2.0 ** np.arange(_OCTAVES + 1 + math.ceil(math.log2(max(sizes))))
    valid = family.signature.arguments[which]
    edges = np.unique(np.clip([*-octaves, 0.0, *octaves], valid.low, valid.high))
    return np.array(
        sorted(cell for ends in itertools.pairwise(edges) for cell in _cells(exact, *ends))
    ).T.copy()


def _cells(exact: Callable[[Array], Array], low: float, high: float) -> Iterator[tuple[float, ...]]:
    pending, failures = [(low, high)], 0
    for start, stop in pending:
        try:
            powers = _fitted(exact, start, stop)
        except (ValueError, IntegrationError):
            powers, failures = None, failures + 1
        if powers is None and len(pending) < _MOST_FITS and failures < _MOST_FAILURES:
            pending += [(start, (start + stop) / 2), ((start + stop) / 2, stop)]
        else:
            yield start, stop, *(_UNFITTED if powers is None else powers)


def _fitted(exact: Callable[[Array], Array], low: float, high: float) -> Array | None:
    """The curvature is fitted and then integrated, since differentiating a series would magnify its noise."""
    half = (high - low) / 2
    found = exact(np.clip(low + half * (1 + _POINTS), low, high))
    if not np.isfinite(found).all():
        return None
    curvature = chebyshev.chebfit(_POINTS[1::2], found[2, 1::2], _NODES - 1)
    series = chebyshev.chebint(curvature, 2, found[1::-1, _NODES], scl=half)
    errors = [chebyshev.chebval(_POINTS, chebyshev.chebder(series, k, 1 / half)) for k in range(3)] - found
    errors[2, [0, -1]] = 0  # a kink that meets an end of the support makes the curvature jump
    sizes = np.maximum(1, np.abs(found) * [[1e-2], [1], [1]])
    powers = chebyshev.cheb2poly(series)
    return (
        np.pad(powers, (0, _NODES + 2 - len(powers)))[::-1]
        if np.all(abs(errors) <= _TOLERANCES * sizes)
        else None
    )
