"""Which tables serve a call, given the calls before it."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from gibbs._algorithms.integration.integrals import count_of
from gibbs._algorithms.integration.problem import FEW, FIRST_SHAPE
from gibbs._base.arrays import Array, Values
from gibbs._core import LOG_PARTITION, Kernel, evaluate
from gibbs._model.family import Family
from gibbs._model.support import Finite
from gibbs._native.quadrature_normalised import Interpolant

from .cells import Statistic, Surface
from .table import Table

MOST_AXES = 3
# A bounded support needs no scan, and without derivatives a batch shares its nodes: a row costs so much less.
WORTH_IF_BOUNDED, WORTH_IF_BATCHED = 1 / 4, 1 / 128
# Series in the shapes alone serve every later f and scale too.
WORTH_IF_STANDARD = 8
# A call that repeats a recent one is answered alike, to the bit, so many times before its rows count again.
REPEATS = 16
# A shared argument that has changed is expected to change so many times more.
CALLS_AHEAD = 3
RECENT_CALLS, TABLES_A_FAMILY, FAMILIES = 16, 4, 16
CHUNK = 1 << 14
# To sort rows into cells costs a few dozen integrals, so one small batch stands in for several.
LEAST_COUNTED_WORTH = 384


class Call(NamedTuple):
    """The values of the arguments that all rows share, and the least and greatest of the others."""

    shared: dict[int, float]
    ranges: dict[int, tuple[float, float]]
    differentiated: frozenset[int]
    n_rows: int


class Series(NamedTuple):
    """Kernels, each NaN for the rows that it leaves to the next, and the share of rows that none serves."""

    kernels: Sequence[Kernel] = ()
    missed: float = 1.0


@dataclass
class _Answer:
    call: Call
    series: Series
    repeats: int = 0


@dataclass
class _History:
    answers: deque[_Answer]
    # Each holds one table, so that a full one can be replaced.
    tables: Callable[[Surface], list[Table]]
    uncounted_worth: float = 0.0


@lru_cache(FAMILIES)
def _history(family: Family, magnification: float, statistic: Statistic | None) -> _History:
    return _History(deque(maxlen=RECENT_CALLS), lru_cache(TABLES_A_FAMILY)(lambda surface: [Table(surface)]))


def series_for(
    family: Family,
    args: tuple[Values, ...],
    differentiated: frozenset[int],
    magnification: float = 1.0,
    statistic: Statistic | None = None,
) -> Series:
    """Of ``statistic`` or else of log Z, standardised if it can be, at ``args`` = (y, f, scale, *shapes)."""
    first = FIRST_SHAPE if family.is_location_scale else 1
    is_cheap = math.isfinite(family.support.limits[1] - family.support.limits[0]) and not family.is_residual
    is_batched = not (statistic or differentiated - {0})
    worth = 1.0 if not is_cheap else WORTH_IF_BATCHED if is_batched else WORTH_IF_BOUNDED
    n_rows = count_of(args[first:])
    if n_rows * worth <= FEW or family.energy.kernel.needs_gil or isinstance(family.support, Finite):
        return Series()
    worth *= WORTH_IF_STANDARD if family.is_location_scale else 1
    own = dict(enumerate(args[first:], first))
    shared = {i: float(np.asarray(x).item()) for i, x in own.items() if np.size(x) == 1}
    ranges = {
        i: (float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None)))
        for i, x in own.items()
        if i not in shared
    }
    call = Call(shared, ranges, differentiated.intersection(own), n_rows)
    history = _history(family, magnification, statistic)
    recent = list(history.answers)
    if earlier := next((answer for answer in reversed(recent) if answer.call == call), None):
        earlier.repeats += 1
        if earlier.repeats % REPEATS:
            return earlier.series
        worth *= REPEATS
    surfaces = (
        Surface(family, *free, magnification, statistic)
        for free in _freedoms(family, call, [answer.call for answer in recent])
    )
    history.uncounted_worth += worth * n_rows
    if history.uncounted_worth >= LEAST_COUNTED_WORTH:
        worth, history.uncounted_worth = history.uncounted_worth / n_rows, 0.0
        series = _grown([history.tables(surface) for surface in surfaces], call, args, worth)
    else:
        is_moving = bool(recent) and recent[-1].call.shared != shared
        tables = (history.tables(surface)[0] for surface in islice(surfaces, 1 if is_moving else None))
        kernels = [kernel for table in tables if (kernel := table.kernel(ranges, shared, n_rows))]
        series = Series(kernels, recent[-1].series.missed if recent else 1.0)
    if earlier:
        earlier.series = series
    else:
        history.answers.append(_Answer(call, series))
    return series


def _freedoms(
    family: Family, call: Call, recent: list[Call]
) -> Iterator[tuple[tuple[float | None, ...], frozenset[int]]]:
    """A surface's fixed and differentiated arguments.

    The first is free in those that vary by row or have lately changed, and the next in the former alone.
    """
    if any(map(math.isnan, call.shared.values())):
        return
    changed = {i for other in recent for i, x in call.shared.items() if other.shared.get(i, x) != x}
    differentiated = call.differentiated.union(*(other.differentiated for other in recent))
    for axes in [{*call.ranges, *changed}] * bool(changed) + [{*call.ranges}]:
        if len(axes) <= MOST_AXES and not _has_kinks(family, axes):
            given = dict(enumerate((0.0, 0.0, 1.0))) | call.shared | dict.fromkeys(axes)
            fixed = tuple(given[i] for i in range(len(given)))
            yield fixed, differentiated - axes


def _has_kinks(family: Family, axes: set[int]) -> bool:
    """A sum, unlike an integral, has a kink wherever one of its terms has."""
    moved = {1, 2} if family.is_residual else set()
    switches = family.energy.switches or ()
    return family.support.is_discrete and any(axes & (moved | switch.moves) for switch in switches)


def _grown(slots: list[list[Table]], call: Call, args: tuple[Values, ...], worth: float) -> Series:
    """The kernel of each table, after it has seen the rows that none serves."""
    kernels = [table.kernel(call.ranges, call.shared, call.n_rows) for (table,) in slots]
    ranges = call.ranges | {i: (x, x) for i, x in call.shared.items()}
    is_covered, n_missed = any(kernel and kernel.covers(ranges) for kernel in kernels), 0
    for rows in () if is_covered else _chunks(call, args):
        for k, slot in enumerate(slots):
            (table,), n_rows = slot, _count(rows)
            rows = _missed_by(kernels[k], rows, call.shared)
            if not _count(rows):
                break
            if table.is_full and 2 * _count(rows) > n_rows:
                table = slot[0] = Table(table.surface)
            # The rows of a cell in more axes could be had for the price of one in fewer.
            most_worth = math.inf if slot is slots[-1] else CALLS_AHEAD * slots[-1][0].cost
            # An argument that is differentiated is about to move, and take the table's use with it.
            will_last = len(slots) == 1 and not table.surface.differentiated
            savings = (n_rows - _count(rows)) * worth * will_last
            points = np.array(np.broadcast_arrays(*((call.shared | rows)[i] for i in table.axes)))
            if table.grow(points, worth, most_worth, savings):
                kernels[k] = table.kernel(call.ranges, call.shared, call.n_rows)
                rows = _missed_by(kernels[k], rows, call.shared)
        n_missed += _count(rows)
    return Series([kernel for kernel in kernels if kernel], n_missed / call.n_rows)


def _chunks(call: Call, args: tuple[Values, ...]) -> Iterator[dict[int, Array]]:
    varying = [np.asarray(args[i]) for i in call.ranges]
    dtypes = [float] * len(varying)
    for chunk in np.nditer(varying, ["external_loop", "buffered"], op_dtypes=dtypes, buffersize=CHUNK):
        columns = np.atleast_2d(chunk)
        yield dict(zip(call.ranges, columns[:, ~np.isnan(columns).any(0)], strict=True))


def _count(rows: dict[int, Array]) -> int:
    return len(next(iter(rows.values())))


def _missed_by(
    kernel: Interpolant | None, rows: dict[int, Array], shared: dict[int, float]
) -> dict[int, Array]:
    if kernel is None or not _count(rows):
        return rows
    given = shared | rows
    args = tuple(given.get(i, 0.0) for i in range(max(FIRST_SHAPE, max(given) + 1)))
    is_missed = np.isnan(evaluate(kernel, LOG_PARTITION, args))
    return {i: x[is_missed] for i, x in rows.items()}
