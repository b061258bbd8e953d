"""The tensor-product Chebyshev series of log Z and its derivatives on one box of arguments."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

from gibbs._algorithms.integration.problem import DEFAULT_RTOL, Problem
from gibbs._base.arrays import Array
from gibbs._core import LOG_PARTITION, evaluate
from gibbs._model.energy import Derivatives
from gibbs._model.family import Family
from gibbs._native.quadrature import Partition

from .smoothness import is_analytic

# The two ends of each axis.
Box: TypeAlias = tuple[tuple[float, float], ...]
# The log of a moment, or the like, at (f, scale, *shapes).
Statistic: TypeAlias = Callable[[Family, Sequence[Array]], Array]

N_TERMS = 17
# Of log Z and its first two derivatives, each relative to its size or to 1.
TOLERANCES = np.array([2e-11, 1e-10, 1e-9])
_NODES, _BETWEEN = ((1 - np.cos(np.linspace(0, np.pi, 2 * N_TERMS - 1)))[start::2] / 2 for start in (0, 1))
_PIECES = 4
# A statistic gives weight to far outcomes, so its proof goes this much further into the tails, in logarithms.
_STATISTIC_DEPTH = 64
_DERIVATIVE = np.pad(chebyshev.chebder(np.eye(N_TERMS)), [(0, 1), (0, 0)]).T


class Surface(NamedTuple):
    """log Z, or else ``statistic``, as a function of the arguments that ``fixed`` leaves as None.

    It has derivatives in those and in the ``differentiated``, within the tolerances over ``magnification``.
    """

    family: Family
    fixed: tuple[float | None, ...]
    differentiated: frozenset[int]
    magnification: float
    statistic: Statistic | None = None

    @property
    def axes(self) -> list[int]:
        return [i for i, value in enumerate(self.fixed) if value is None]

    @property
    def outputs(self) -> Derivatives:
        moving = [] if self.statistic else sorted({*self.axes, *self.differentiated})
        return ((), *((i,) for i in moving), *itertools.combinations_with_replacement(moving, 2))


def cost_in_rows(n_axes: int) -> int:
    """Of one cell: its nodes, its probes, which have second derivatives, and its proof."""
    return N_TERMS**n_axes + (2 * len(_BETWEEN) + 176) * n_axes


def basis(x: Array, low: Array | float, high: Array | float) -> Array:
    """The Chebyshev polynomials of (low, high) at x, on a new last axis."""
    place = np.minimum(np.maximum(2 * (x - low) / (high - low) - 1, -1), 1)
    return np.cos(np.arccos(place)[..., None] * np.arange(N_TERMS))


@np.errstate(all="ignore")
def fit_cell(surface: Surface, box: Box) -> Array | int:
    """The series, of shape (outputs, terms, terms, …), or else the axis along which they fail."""
    nodes = [low + (high - low) * _NODES for low, high in box]
    probes = [low + (high - low) * at for (low, high), at in zip(box, _probes(len(box)), strict=True)]
    grid, outputs = np.meshgrid(*nodes, indexing="ij"), surface.outputs
    # Derivatives cost several integrals each, so the series of the value is differentiated if that will do.
    values = _integrate(surface, grid, outputs if surface.differentiated else outputs[:1])
    series, excess = _transform(values, _allowed(surface, values), nodes)
    if not np.max(excess) <= 1:
        return int(np.argmax(excess))
    exact = _integrate(surface, probes, outputs)

    def error_of(series: Array) -> float:
        found = series[..., None]
        for x, ends in reversed(list(zip(probes, box, strict=True))):
            found = (found * basis(x, *ends).T).sum(-2)
        return float(np.max(np.abs(found - exact) / _allowed(surface, exact)))

    if len(series) < len(outputs):
        series = np.array([_derivative(series[0], box, [*map(surface.axes.index, x)]) for x in outputs])
        if not error_of(series) <= 1 / 4:
            values = _integrate(surface, grid, outputs)
            series, excess = _transform(values, _allowed(surface, values), nodes)
    if not (np.max(excess) <= 1 and error_of(series) <= 1):
        return int(np.argmax(excess))
    if surface.statistic:
        values = _integrate(surface._replace(statistic=None), grid, outputs) - _STATISTIC_DEPTH
    rough = _unproven_axis(surface, nodes, values[0])
    return series if rough is None else rough


@cache
def _probes(n_axes: int) -> Array:
    """The corners, and points between the nodes, so placed that each axis meets every gap."""
    count = np.arange(len(_BETWEEN) * n_axes)
    steps = np.array([1, 7, 11])[:n_axes, None]
    between = _BETWEEN[(count + count // len(_BETWEEN) * (steps - 1) // 2) * steps % len(_BETWEEN)]
    return np.hstack([between, np.indices([2] * n_axes).reshape(n_axes, -1)])


def _integrate(surface: Surface, points: Sequence[Array], outputs: Derivatives) -> Array:
    family, given = surface.family, iter(points)
    args = tuple(next(given) if x is None else np.full_like(points[0], x) for x in surface.fixed)
    if surface.statistic:
        return surface.statistic(family, args[1:])[None]
    kernel = Partition(Problem(family, DEFAULT_RTOL / surface.magnification), family.is_location_scale)
    return np.reshape(evaluate(kernel, LOG_PARTITION, args, outputs[1:]), (len(outputs), *points[0].shape))


def _allowed(surface: Surface, values: Array) -> Array:
    sizes = np.maximum(1, np.abs(values))
    sizes[0] = np.maximum(1, sizes[0] * 1e-3)  # log_prob needs log Z to an absolute error
    return (sizes.T * TOLERANCES[list(map(len, surface.outputs))][: len(values)]).T / surface.magnification


def _transform(values: Array, allowed: Array, nodes: list[Array]) -> tuple[Array, list[float]]:
    """The series, and for each axis the size of its last terms over that which is allowed."""
    series, excess = values, []
    for axis, x in enumerate(nodes, 1):
        # At the nodes as they were rounded, which matters in a narrow cell.
        to_terms = np.linalg.inv(basis(x, x[0], x[-1])).T
        last = np.abs(np.moveaxis(values, axis, -1) @ to_terms[:, -2:]) @ [0.25, 1]
        excess.append(np.max(last / allowed.min(axis)))
        series = np.moveaxis(np.moveaxis(series, axis, -1) @ to_terms, -1, axis)
    return series, excess


def _derivative(series: Array, box: Box, axes: list[int]) -> Array:
    # Terms that are only rounding would grow with the square of their degree.
    series = np.where(np.abs(series) < 4 * np.finfo(float).eps * np.abs(series).sum(), 0, series)
    for axis in axes:
        low, high = box[axis]
        series = np.moveaxis(np.moveaxis(series, axis, -1) @ _DERIVATIVE, -1, axis) * (2 / (high - low))
    return series


def _unproven_axis(surface: Surface, nodes: list[Array], log_z: Array) -> int | None:
    ends = ((x[0], x[-1]) for x in nodes)
    ranges = [next(ends) if x is None else (x, x) for x in surface.fixed]
    step = (N_TERMS - 1) // _PIECES
    for axis, which in enumerate(surface.axes):
        least = np.moveaxis(log_z, axis, 0).reshape(N_TERMS, -1).min(1)
        least = np.minimum(least[:-1].reshape(_PIECES, step).min(1), least[step::step])
        if not is_analytic(surface.family, ranges, which, nodes[axis][::step], least):
            return axis
    return None
