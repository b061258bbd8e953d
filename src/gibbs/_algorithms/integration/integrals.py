"""Integrals of a loss's density for each sample."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gibbs import _core
from gibbs._base.batches import is_float32
from gibbs._base.errors import IntegrationError
from gibbs._core import Kernel
from gibbs._native.quadrature import Expectation, Extreme, LogIntegral, Mode, Partition

from .problem import DEFAULT_RTOL, OWN, Floats, Problem, as_rows, breakpoints_in_y

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

# No more distinct integrals than this get the dense scan.
FEW = 8
MOST_ATTEMPTS = 3
LEAST_MEMO_SLOTS, MOST_MEMO_SLOTS = 64, 1 << 14


class PartitionEstimate(NamedTuple):
    """log Z by numeric integration, and an estimate of its absolute error."""

    log_z: Any
    error: Any


def standardises(loss: "ScalarLoss") -> bool:
    """Whether log Z is log(scale) plus a function of the shapes alone."""
    return loss._is_residual and loss.support is None


def count_of(args: Sequence[Any]) -> int:
    """How many samples the arguments broadcast to, or at least the largest of them has."""
    shapes = [arg.shape for arg in args if type(arg) is not float and np.ndim(arg)]
    try:
        return math.prod(shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)) if shapes else 1
    except ValueError:
        return max(math.prod(shape) for shape in shapes)  # the driver will say what is wrong


def memo_slots(n_distinct: int, n_samples: int) -> int:
    """Room for the results of integrals that repeat from sample to sample."""
    if n_distinct > FEW and n_distinct >= n_samples:
        return 0
    return min(max(LEAST_MEMO_SLOTS, 1 << (4 * n_distinct - 1).bit_length()), MOST_MEMO_SLOTS)


def quadrature_kernel(loss: "ScalarLoss") -> Kernel:
    """log Z and its derivatives, by an integral for each sample."""
    return Partition(Problem(loss))


def log_integral_kernel(
    loss: "ScalarLoss", rtol: float = DEFAULT_RTOL, *, support: Any = OWN, anchored: bool = False
) -> Kernel:
    """The log of the integral of exp(-energy) over (low, high], two more arguments after the shapes.

    With ``anchored``, the energy at y is added, without the cancellation of doing so afterwards.
    """
    return LogIntegral(Problem(loss, support, rtol), anchored)


def mode_kernel(loss: "ScalarLoss") -> Kernel:
    """A point within the highest peak of each sample's density."""
    return Mode(Problem(loss, thorough=True))


def extreme_kernel(loss: "ScalarLoss") -> Kernel:
    """The least outcome that has a density or, where y is not 0, the greatest."""
    return Extreme(Problem(loss, thorough=True))


def expectation_kernel(
    loss: "ScalarLoss",
    g: Kernel,
    g_args: Sequence[int],
    *,
    g_breakpoints: Callable[..., Sequence[Any]] | None = None,
    rtol: float = DEFAULT_RTOL,
    atol: float = 0.0,
    thorough: bool = False,
) -> Kernel:
    """The mean of ``g`` under each sample's density, for arguments (y, f, scale, *shapes, *extra).

    ``g`` receives the outcome and then the arguments at the positions ``g_args``. Its kinks are what
    ``g_breakpoints`` makes of all the arguments after y. A mean that diverges is an infinity, or NaN if it
    does so with both signs.
    """
    problem = Problem(loss, rtol=rtol, thorough=thorough)
    n_own = problem.n_args - 1

    def breakpoints(*columns: Floats) -> Floats:
        points = breakpoints_in_y(loss, *columns[:n_own])
        with np.errstate(all="ignore"):
            return as_rows([*points, *(g_breakpoints(*columns) if g_breakpoints else ())], len(columns[0]))

    problem.breakpoints = breakpoints
    return Expectation(problem, g, g_args, atol)


def integrate_partition(distribution: Any, rtol: float = DEFAULT_RTOL) -> PartitionEstimate:
    """log Z of a distribution, by integration even where there is a formula."""
    if not isinstance(rtol, numbers.Real):
        raise TypeError(f"rtol must be a number; got {rtol!r}")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1; got {rtol!r}")
    loss = distribution.loss
    if not (hasattr(loss, "_radial") or hasattr(loss, "_is_residual")):
        raise TypeError(
            f"integrate_partition needs a loss on a scalar outcome, or one from from_norm; got {loss!r}, "
            "whose log_partition() is exact"
        )
    loop_shape = distribution._loop_shape
    event_axes = tuple(range(len(distribution.batch_shape), len(loop_shape)))
    tolerance = float(rtol)
    for _ in range(MOST_ATTEMPTS):
        parts = _estimate_each(distribution, tolerance)
        log_z, error = (np.broadcast_to(part, loop_shape).sum(event_axes) for part in parts)
        # The terms of log Z may cancel, and the errors of an event's coordinates add up.
        excess = np.nanmax(error / (rtol * np.clip(np.abs(log_z), 1, 1e300)), initial=0.0)
        if excess <= 1:
            dtype = np.float32 if is_float32(distribution._args[0]) else np.float64
            return PartitionEstimate(log_z.astype(dtype), error.astype(dtype))
        tolerance /= 16 * excess
    raise IntegrationError(
        f"log Z did not reach the tolerance {rtol:g} (its error is {excess:.2g} times that)"
    )


def _estimate_each(distribution: Any, rtol: float) -> PartitionEstimate:
    """log Z of each coordinate, in a shape that broadcasts to theirs."""
    loss = distribution.loss
    f, scale, *shapes = (np.asarray(arg, float) for arg in distribution._args)
    loss._signature.arguments[2].check(scale)
    if hasattr(loss, "_radial"):
        dimension = f.shape[-1]
        log_area = math.log(2) + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)
        log_z, error = _estimate(loss._radial(dimension), (0.0, 1.0, *shapes), rtol)
        rest, is_nan = log_area + dimension * np.log(scale), np.isnan(f).any(-1)
    elif standardises(loss):
        log_z, error = _estimate(loss, (0.0, 1.0, *shapes), rtol)
        rest, is_nan = np.log(scale), np.isnan(f)
    else:
        return _estimate(loss, (f, scale, *shapes), rtol)
    rest = np.where(is_nan, np.nan, rest)
    return PartitionEstimate(log_z + rest, error + np.finfo(float).eps * np.abs(rest))


def _estimate(loss: "ScalarLoss", parameters: tuple[Any, ...], rtol: float) -> PartitionEstimate:
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    problem = Problem(loss, rtol=rtol, thorough=math.prod(shape) <= FEW)
    kernel = Partition(problem, standardises(loss), reports_error=True)
    args = (np.broadcast_to(0.0, shape), *parameters)
    return PartitionEstimate(
        *_core.evaluate(kernel, _core.LOG_PARTITION, args, ((0,),), signature=loss._signature)
    )
