"""The cells of one surface: octaves, halved as needed, each fitted once enough rows have asked for it.

A cell's fate depends on its box alone. So threads share a table with no lock: at worst two fit the same cell.
"""

import heapq
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.batches import places_by_key
from gibbs._base.errors import IntegrationError
from gibbs._native.quadrature_normalised import Interpolant

from .cells import N_TERMS, Box, Surface, basis, cost_in_rows, fit_cell

# The octaves stop at these powers of two on their way to 0, where one cell covers the rest, and at the last.
LEAST_POWER, LEAST_POWER_OF_F, GREATEST_POWER = -4, 0, 64
MOST_HALVINGS = 19
# Where an integral fails, halving only serves to save the part of a cell where none does.
MOST_HALVINGS_AFTER_FAILURE = 3
# Down to here, a cell with few rows may be paid for by what the others save. By the number of axes.
MOST_SUBSIDISED_HALVINGS = {1: MOST_HALVINGS, 2: 4, 3: 4}
# The share of the savings that is so spent. A far cell may cost many times what a usual one does.
SUBSIDY = 1 / 16
MOST_CELLS, MOST_BYTES = 4096, 1 << 22
# What it costs to pick out a call's cells, and to sum their series along its shared arguments.
SLICING_NANOSECONDS = 50_000


class _Visit(NamedTuple):
    """Rows in a box. ``worth`` is what their integrals cost, less what they have paid for failed fits."""

    negated_worth: float
    box: Box
    halvings: int
    points: Array


class Table:
    def __init__(self, surface: Surface) -> None:
        self.surface, self.axes, self.outputs = surface, surface.axes, surface.outputs
        self.cost = cost_in_rows(len(self.axes))
        domains = [surface.family.signature.arguments[i] for i in self.axes]
        self.octaves = [_octaves(i == 1, x.low, x.high) for i, x in zip(self.axes, domains, strict=True)]
        self.series: dict[Box, Array] = {}
        # For a box whose fit failed: the axis on which it is halved, or None if it is given up.
        self.halved: dict[Box, int | None] = {}
        self.savings = 0.0
        self.demand: dict[Box, float] = {}
        self._whole: tuple[Array, Array, Interpolant] | None = None

    @property
    def is_full(self) -> bool:
        n_bytes = 8 * len(self.series) * len(self.outputs) * N_TERMS ** len(self.axes)
        return len(self.demand) >= MOST_CELLS or n_bytes >= MOST_BYTES

    def kernel(
        self, ranges: Mapping[int, tuple[float, float]], shared: Mapping[int, float], n_rows: int
    ) -> Interpolant | None:
        """For the axes that vary over ``ranges``, with the others at their ``shared`` values."""
        if not self.series:
            return None
        if self._whole is None or len(self._whole[0]) != len(self.series):
            cells = self.series.copy()
            boxes, series = np.array(list(cells)), np.array(list(cells.values()))
            self._whole = boxes, series, Interpolant(self.axes, boxes, self.outputs, series)
        boxes, series, whole = self._whole
        if n_rows * whole.cost < SLICING_NANOSECONDS:
            return whole
        least, greatest = np.array([ranges.get(i) or (shared[i],) * 2 for i in self.axes]).T
        tops = [edges[-1] for edges in self.octaves]
        meets = ((boxes[..., 0] <= greatest) & ((least < boxes[..., 1]) | (boxes[..., 1] == tops))).all(1)
        if not meets.any():
            return None
        boxes, series = boxes[meets], series[meets]
        for axis, which in reversed(list(enumerate(self.axes))):
            if which not in ranges:
                terms = basis(least[axis], boxes[:, axis, 0], boxes[:, axis, 1])
                series = np.einsum("c...k,ck->c...", np.moveaxis(series, 2 + axis, -1), terms)
        kept = [axis for axis, which in enumerate(self.axes) if which in ranges]
        return Interpolant([self.axes[axis] for axis in kept], boxes[:, kept], self.outputs, series)

    def grow(self, points: Array, worth: float, most_worth: float, savings: float) -> bool:
        """Count the rows that no series served, fit each cell that they repay, and say if there is a new one.

        ``points`` has a row for each axis. The integral of a row costs ``worth``, and those of one cell
        ``most_worth`` at most. Some ``savings`` may be spent on cells that do not repay themselves.
        """
        pending = [_Visit(-worth * x.shape[1], box, 0, x) for box, x in self._in_octaves(points)]
        heapq.heapify(pending)
        n_fitted = len(self.series)
        self.savings += savings * SUBSIDY
        while pending and not self.is_full:
            negated_worth, box, halvings, points = heapq.heappop(pending)
            left = -negated_worth
            if box not in self.halved and box not in self.series:
                own = min(left, most_worth)
                self.demand[box] = self.demand.get(box, 0.0) + own
                subsidy = self.savings if halvings <= MOST_SUBSIDISED_HALVINGS[len(box)] else 0.0
                if self.demand[box] + subsidy < self.cost:
                    continue
                self._fit(box, halvings)
                surplus = own - self.cost
                gain = surplus * SUBSIDY if box in self.series else 0.0
                self.savings = max(self.savings + min(gain, surplus), 0)
                left = max(left - self.cost, 0)
            if (axis := self.halved.get(box)) is not None:
                for half, inside in _halves(box, axis, points):
                    share = inside.shape[1] / points.shape[1]
                    heapq.heappush(pending, _Visit(-left * share, half, halvings + 1, inside))
        return len(self.series) > n_fitted

    def _fit(self, box: Box, halvings: int) -> None:
        try:
            fitted, most_halvings = fit_cell(self.surface, box), MOST_HALVINGS
        except (ValueError, IntegrationError):
            # If a row is affected, its own integral raises this again.
            fitted, most_halvings = halvings % len(box), MOST_HALVINGS_AFTER_FAILURE * len(box)
        if isinstance(fitted, int):
            self.halved[box] = fitted if halvings < most_halvings else None
        else:
            self.series[box] = fitted

    def _in_octaves(self, points: Array) -> Iterator[tuple[Box, Array]]:
        inside = [(x >= edges[0]) & (x <= edges[-1]) for x, edges in zip(points, self.octaves, strict=True)]
        points = points[:, np.all(inside, axis=0)]
        places = [
            np.searchsorted(edges[1:-1], x, "right") for x, edges in zip(points, self.octaves, strict=True)
        ]
        keys = np.ravel_multi_index(places, [len(edges) for edges in self.octaves])
        for rows in places_by_key(keys.astype(np.min_scalar_type(math.prod(map(len, self.octaves))))):
            ends = (edges[place[rows[0]] :][:2] for edges, place in zip(self.octaves, places, strict=True))
            yield tuple((float(low), float(high)) for low, high in ends), points[:, rows]


@lru_cache(64)
def _octaves(is_f: bool, low: float, high: float) -> Array:
    positive = 2.0 ** np.arange(LEAST_POWER_OF_F if is_f else LEAST_POWER, GREATEST_POWER + 1)
    return np.unique(np.clip([*-positive, 0.0, *positive], low, high))


def _halves(box: Box, axis: int, points: Array) -> Iterator[tuple[Box, Array]]:
    low, high = box[axis]
    middle = low / 2 + high / 2
    is_below = points[axis] < middle
    for ends, inside in ((low, middle), is_below), ((middle, high), ~is_below):
        if inside.any():
            yield (*box[:axis], ends, *box[axis + 1 :]), points[:, inside]
