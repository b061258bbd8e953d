"""Integrals of a loss's density for each sample."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gibbs._algorithms.special import log_sphere_area
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, Kernel, evaluate
from gibbs._model.family import Batch, Family
from gibbs._native.quadrature import Expectation, Extreme, LogIntegral, Mode, Partition

from .atoms import refuse_atoms
from .problem import DEFAULT_RTOL, FEW, Problem, as_rows, bounds_of, breakpoints_in_y, needs_dense_scan

MOST_ATTEMPTS = 3
LEAST_MEMO_SLOTS, MOST_MEMO_SLOTS = 64, 1 << 14


class PartitionEstimate(NamedTuple):
    """log Z by numeric integration, and an estimate of its absolute error."""

    log_z: Array
    error: Array


def count_of(args: Sequence[Values]) -> int:
    """How many samples the arguments broadcast to, or at least the largest of them has."""
    shapes = [arg.shape for arg in args if isinstance(arg, np.ndarray) and arg.ndim]
    try:
        return math.prod(shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)) if shapes else 1
    except ValueError:
        return max(math.prod(shape) for shape in shapes)  # the driver will say what is wrong


def memo_slots(n_distinct: int, n_samples: int) -> int:
    """Room for the results of integrals that repeat from sample to sample."""
    if n_distinct > FEW and n_distinct >= n_samples:
        return 0
    return min(max(LEAST_MEMO_SLOTS, 1 << (4 * n_distinct - 1).bit_length()), MOST_MEMO_SLOTS)


def quadrature_kernel(family: Family) -> Kernel:
    """log Z and its derivatives, by an integral for each sample."""
    return Partition(Problem(family))


def log_integral_kernel(family: Family, rtol: float = DEFAULT_RTOL, *, anchored: bool = False) -> Kernel:
    """The log of the integral of exp(-energy) over (low, high], two more arguments after the shapes.

    With ``anchored``, the energy at y is added, without the cancellation of doing so afterwards.
    """
    return LogIntegral(Problem(family, rtol), anchored)


def mode_kernel(family: Family) -> Kernel:
    """A point within the highest peak of each sample's density."""
    return Mode(Problem(family, dense_scan=True))


def extreme_kernel(family: Family) -> Kernel:
    """The least outcome that has a density or, where y is not 0, the greatest."""
    return Extreme(Problem(family, dense_scan=True))


def expectation_kernel(
    family: Family,
    g: Kernel,
    g_args: Sequence[int],
    *,
    g_breakpoints: Callable[..., Sequence[Values]] | None = None,
    other: Family | None = None,
    rtol: float = DEFAULT_RTOL,
    atol: float = 0.0,
    dense_scan: bool = False,
) -> Kernel:
    """The mean of ``g`` under each sample's density, for arguments (y, f, scale, *shapes, *extra).

    ``g`` receives the outcome and then the arguments at the positions ``g_args``. Its kinks are what
    ``g_breakpoints`` makes of all the arguments after y. If it reads the energy of an ``other`` family, that
    one's arguments lead the extra ones. A mean that diverges is an infinity, or NaN if it does so with both
    signs.
    """
    problem = Problem(family, rtol, dense_scan)
    n_own = problem.n_args - 1

    def breakpoints(*columns: Array) -> Array:
        points = breakpoints_in_y(family, *columns[:n_own])
        with np.errstate(all="ignore"):
            refuse_atoms(family, *columns[:n_own])
            return as_rows([*points, *(g_breakpoints(*columns) if g_breakpoints else ())], len(columns[0]))

    problem.breakpoints = breakpoints
    other_bounds = bounds_of(other) if other else None
    if other_bounds:
        problem.bounds = problem.bounds or bounds_of(family, always=True)
    return Expectation(problem, g, g_args, atol, other_bounds)


def integrate_partition(batch: Batch, rtol: float = DEFAULT_RTOL) -> PartitionEstimate:
    """log Z of a distribution, by integration even where there is a formula."""
    if not isinstance(rtol, numbers.Real):
        raise TypeError(f"rtol must be a number; got {rtol!r}")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1; got {rtol!r}")
    family = batch.family
    if family.regular or family.bins or not (family.radial or family.is_scalar):
        raise TypeError(
            f"integrate_partition needs a plain loss on a scalar outcome, or one from from_norm; "
            f"got {family.name}, whose log_partition() is exact"
        )
    loop_shape = batch.loop_shape
    event_axes = tuple(range(len(batch.batch_shape), len(loop_shape)))
    tolerance = float(rtol)
    for _ in range(MOST_ATTEMPTS):
        parts = _estimate_each(batch, tolerance)
        log_z, error = (np.broadcast_to(part, loop_shape).sum(event_axes) for part in parts)
        # The terms of log Z may cancel, and the errors of an event's coordinates add up.
        excess = np.nanmax(error / (rtol * np.clip(np.abs(log_z), 1, 1e300)), initial=0.0)
        if excess <= 1:
            dtype = np.float32 if batch.is_float32 else np.float64
            return PartitionEstimate(log_z.astype(dtype), error.astype(dtype))
        tolerance /= 16 * excess
    raise IntegrationError(
        f"log Z did not reach the tolerance {rtol:g} (its error is {excess:.2g} times that)"
    )


def _estimate_each(batch: Batch, rtol: float) -> PartitionEstimate:
    """log Z of each coordinate, in a shape that broadcasts to theirs."""
    family = batch.family
    f, scale, *shapes = (np.asarray(arg, float) for arg in batch.args)
    family.signature.arguments[2].check(scale)
    if family.radial:
        dimension = f.shape[-1]
        log_z, error = _estimate(family.radial(dimension), (0.0, 1.0, *shapes), rtol)
        rest, is_nan = log_sphere_area(dimension) + dimension * np.log(scale), np.isnan(f).any(-1)
    elif family.is_location_scale:
        log_z, error = _estimate(family, (0.0, 1.0, *shapes), rtol)
        rest, is_nan = np.log(scale), np.isnan(f)
    else:
        return _estimate(family, (f, scale, *shapes), rtol)
    rest = np.where(is_nan, np.nan, rest)
    return PartitionEstimate(log_z + rest, error + np.finfo(float).eps * np.abs(rest))


def _estimate(family: Family, parameters: tuple[Values, ...], rtol: float) -> PartitionEstimate:
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    problem = Problem(family, rtol, needs_dense_scan(family, math.prod(shape)))
    kernel = Partition(problem, family.is_location_scale, reports_error=True)
    args = (np.broadcast_to(0.0, shape), *parameters)
    return PartitionEstimate(*evaluate(kernel, LOG_PARTITION, args, ((0,),), signature=family.signature))
