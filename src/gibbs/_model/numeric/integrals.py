"""Integrals of a loss's density for each sample."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gibbs import _core
from gibbs._core import Kernel
from gibbs._drivers.quadrature import Expectation, LogIntegral, Mode, Partition

from .problem import DEFAULT_RTOL, OWN, Floats, Problem, as_rows, breakpoints_in_y

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

# No more distinct integrals than this get the dense scan.
FEW = 8
LEAST_MEMO_SLOTS, MOST_MEMO_SLOTS = 64, 1 << 12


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
    """The log of the integral of exp(-energy) over (low, high], for arguments (y, f, scale, *shapes, low, high).

    With ``anchored``, the energy at y is added, without the cancellation of doing so afterwards.
    """
    return LogIntegral(Problem(loss, support, rtol), anchored)


def mode_kernel(loss: "ScalarLoss", *, support: Any = OWN) -> Kernel:
    """A point within the highest peak of each sample's density."""
    return Mode(Problem(loss, support, thorough=True))


def expectation_kernel(
    loss: "ScalarLoss",
    g: Kernel,
    g_args: Sequence[int],
    *,
    g_quantity: int = _core.ENERGY,
    cuts: Sequence[int] = (),
    g_breakpoints: Callable[..., Sequence[Any]] | None = None,
    rtol: float = DEFAULT_RTOL,
    atol: float = 0.0,
    support: Any = OWN,
    thorough: bool = False,
) -> Kernel:
    """The mean of ``g`` under each sample's density, for arguments (y, f, scale, *shapes, *extra).

    ``g`` receives the outcome and then the arguments at the positions ``g_args``. Its kinks are the arguments
    at the positions ``cuts``, and what ``g_breakpoints`` makes of all the arguments after y. A mean that
    diverges is an infinity, or NaN if it does so with both signs.
    """
    problem = Problem(loss, support, rtol, thorough)
    n_own = problem.n_args - 1

    def breakpoints(*columns: Floats) -> Floats:
        points = breakpoints_in_y(loss, *columns[:n_own]) + [columns[position - 1] for position in cuts]
        with np.errstate(all="ignore"):
            return as_rows([*points, *(g_breakpoints(*columns) if g_breakpoints else ())], len(columns[0]))

    problem.breakpoints = breakpoints
    return Expectation(problem, g, g_args, g_quantity, atol)


def integrate_partition(distribution: Any, rtol: float = DEFAULT_RTOL) -> PartitionEstimate:
    """log Z of a distribution of a scalar loss, by integration even where there is a formula."""
    if not isinstance(rtol, numbers.Real):
        raise TypeError(f"rtol must be a number; got {rtol!r}")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1; got {rtol!r}")
    loss, args = distribution.loss, distribution._args
    shape = distribution.batch_shape + distribution.event_shape
    event_axes = tuple(range(len(distribution.batch_shape), len(shape)))
    f, scale, *shapes = (np.asarray(arg, float) for arg in args)
    in_u = standardises(loss)
    n_distinct = count_of(shapes if in_u else args)

    def attempt(tolerance: float) -> PartitionEstimate:
        problem = Problem(loss, rtol=tolerance, thorough=n_distinct <= FEW)
        kernel = Partition(problem, in_u, reports_error=True)
        parameters = (0.0, 1.0, *shapes) if in_u else (f, scale, *shapes)
        own_shape = np.broadcast_shapes(*map(np.shape, parameters))
        # The signature checks the domains; the error comes back in the slot of the derivative in y.
        arguments = (np.broadcast_to(0.0, own_shape), *parameters)
        log_z, error = _core.evaluate(
            kernel, _core.LOG_PARTITION, arguments, ((0,),), signature=loss._signature
        )
        if in_u:
            loss._signature.arguments[2].check(scale)
            log_z = np.where(np.isnan(f), np.nan, log_z + np.log(scale))
            error = error + np.finfo(float).eps * np.abs(log_z)
        return PartitionEstimate(*(np.broadcast_to(part, shape).sum(event_axes) for part in (log_z, error)))

    estimate = attempt(float(rtol))
    # Terms of log Z may cancel, and the errors of an event's coordinates add up.
    excess = np.nanmax(
        estimate.error / (rtol * np.fmax(1, np.minimum(np.abs(estimate.log_z), 1e300))), initial=0.0
    )
    if 1 < excess < math.inf:
        estimate = attempt(rtol / excess / max(2, math.prod(distribution.event_shape)))
    if getattr(args[0], "dtype", None) == np.float32:
        return PartitionEstimate(*(part.astype(np.float32) for part in estimate))
    return estimate
