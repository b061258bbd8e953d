"""What the integrator needs to know about a loss and a support."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gibbs._model.support import Finite, Integers, support_limits
from gibbs._native.quadrature import MAX_BREAKPOINTS

from .faults import fault_error

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

Floats = NDArray[np.float64]
DEFAULT_RTOL = 1e-10
FIRST_SHAPE = 3
# Stands for the loss's own support, since None is the whole line.
OWN: Any = object()


class Problem:
    """A loss on a support, without the values of its arguments. ``thorough`` means a denser scan."""

    def __init__(
        self, loss: "ScalarLoss", support: Any = OWN, rtol: float = DEFAULT_RTOL, thorough: bool = False
    ) -> None:
        support = loss.support if support is OWN else support
        self.loss, self.energy, self.is_residual = loss, loss._energy, loss._is_residual
        self.rtol, self.thorough = rtol, thorough
        self.n_args = FIRST_SHAPE + len(loss._shape)
        self.limits = support_limits(support)
        self.kind = {Integers: "integers", Finite: "finite"}.get(type(support), "interval")
        self.values = np.array(support.values if isinstance(support, Finite) else [], float)

        switches = loss._switches or ()
        unsolved = [switch.kernel for switch in switches if switch.roots is None]
        self.switches = unsolved + [switch.kernel for switch in switches if switch.roots is not None]
        self.n_unsolved = len(unsolved)
        self.overflows = loss._overflows
        self.may_be_periodic = loss._may_be_periodic
        # Asking for them takes the GIL once a block, which a smooth loss is spared.
        wanted = self.kind != "finite" and loss._may_have_breakpoints
        self.breakpoints: Callable[..., Floats] | None = self.own_breakpoints if wanted else None

        position = {name: FIRST_SHAPE + i for i, name in enumerate(loss._shape)}
        self.unbounded_from = {position[name]: value for name, value in loss._unbounded_from.items()}
        singular = loss._singular_at
        self.singular_at = next(((position[name], *values) for name, values in singular.items()), None)

    @property
    def point_inside(self) -> float:
        """An outcome that the loss can surely be evaluated at."""
        low, high = self.limits
        if self.kind != "interval":
            return next((end for end in self.limits if math.isfinite(end)), 0.0)
        if math.isinf(low) and math.isinf(high):
            return 0.0
        if math.isinf(low):
            return high - max(1.0, abs(high))
        return low + max(1.0, abs(low)) if math.isinf(high) else low / 2 + high / 2

    def own_breakpoints(self, f: Floats, scale: Floats, *others: Floats) -> Floats:
        """A row for each sample of a block: in u for a residual loss, else in y."""
        shape = dict(zip(self.loss._shape, others, strict=False))
        with np.errstate(all="ignore"):
            return as_rows(self.loss._breakpoints(f, **shape), len(f))

    def error(self, fault: str, where: float, detail: float, arguments: list[float], in_u: bool) -> Exception:
        """The exception for a failed integral, at the ``arguments`` f, scale and shapes."""
        values = dict(zip(["f", "scale", *self.loss._shape], arguments, strict=True))
        if in_u:
            del values["f"]
        if in_u or not self.loss._has_scale:
            del values["scale"]
        return fault_error(fault, "u" if in_u else "y", where, detail, values, self.rtol)


def as_rows(points: Sequence[Any], n_samples: int) -> Floats:
    """Numbers and per-sample arrays as the columns of one array."""
    if len(points) > MAX_BREAKPOINTS:
        raise ValueError(f"breakpoints may hold at most {MAX_BREAKPOINTS} points; got {len(points)}")
    rows = np.empty((n_samples, len(points)))
    for column, point in enumerate(points):
        rows[:, column] = point
    return rows


def breakpoints_in_y(loss: "ScalarLoss", f: Any, scale: Any, *shapes: Any) -> list[Any]:
    """The known kinks and jumps of a loss, as outcomes. Any may be NaN or infinite."""
    with np.errstate(all="ignore"):
        points = loss._breakpoints(f, **dict(zip(loss._shape, shapes, strict=True)))
        return [f + scale * point for point in points] if loss._is_residual else list(points)
