"""What the integrator needs to know about a loss and a support."""

from collections.abc import Callable, Sequence

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._model.family import Family
from gibbs._model.support import Finite, point_inside
from gibbs._native.quadrature import MAX_BREAKPOINTS

from .faults import fault_error

DEFAULT_RTOL = 1e-10
FIRST_SHAPE = 3


class Problem:
    """A loss on a support, without the values of its arguments. ``thorough`` means a denser scan."""

    def __init__(self, family: Family, rtol: float = DEFAULT_RTOL, thorough: bool = False) -> None:
        support = family.support
        self.family, self.energy, self.is_residual = family, family.energy.kernel, family.is_residual
        self.rtol, self.thorough = rtol, thorough
        self.n_args = FIRST_SHAPE + len(family.shapes)
        self.limits, self.point_inside = support.limits, point_inside(support)
        self.kind = (
            "finite" if isinstance(support, Finite) else "integers" if support.is_discrete else "interval"
        )
        self.values = np.array(support.values if isinstance(support, Finite) else [], float)

        switches = family.energy.switches or ()
        unsolved = [switch.kernel for switch in switches if switch.roots is None]
        self.switches = unsolved + [switch.kernel for switch in switches if switch.roots is not None]
        self.n_unsolved = len(unsolved)
        self.overflows = family.energy.count_overflows
        self.may_be_periodic = family.energy.may_be_periodic
        # Asking for them takes the GIL once a block, which a smooth loss is spared.
        wanted = self.kind != "finite" and family.energy.may_have_breakpoints
        self.breakpoints: Callable[..., Array] | None = self.own_breakpoints if wanted else None

        shapes = list(enumerate(family.shapes.values(), FIRST_SHAPE))
        self.unbounded_from = {i: s.unbounded_from for i, s in shapes if s.unbounded_from is not None}
        self.singular_at = next(((i, *s.singular_at) for i, s in shapes if s.singular_at), None)

    def own_breakpoints(self, f: Array, scale: Array, *others: Array) -> Array:
        """A row for each sample of a block: in u for a residual loss, else in y."""
        shape = dict(zip(self.family.shapes, others, strict=False))
        with np.errstate(all="ignore"):
            return as_rows(self.family.energy.breakpoints(f, shape), len(f))

    def error(self, fault: str, where: float, detail: float, arguments: list[float], in_u: bool) -> Exception:
        """The exception for a failed integral, at the ``arguments`` f, scale and shapes."""
        values = dict(zip(["f", "scale", *self.family.shapes], arguments, strict=True))
        if in_u:
            del values["f"]
        if in_u or not self.family.has_scale:
            del values["scale"]
        return fault_error(fault, "u" if in_u else "y", where, detail, values, self.rtol)


def as_rows(points: Sequence[Values], n_samples: int) -> Array:
    """Numbers and per-sample arrays as the columns of one array."""
    if len(points) > MAX_BREAKPOINTS:
        raise ValueError(f"breakpoints may hold at most {MAX_BREAKPOINTS} points; got {len(points)}")
    rows = np.empty((n_samples, len(points)))
    for column, point in enumerate(points):
        rows[:, column] = point
    return rows


def breakpoints_in_y(family: Family, f: Values, scale: Values, *shapes: Values) -> list[Values]:
    """The known kinks and jumps of a loss, as outcomes. Values may be NaN or infinite."""
    with np.errstate(all="ignore"):
        points = family.energy.breakpoints(f, dict(zip(family.shapes, shapes, strict=True)))
        return [f + scale * point for point in points] if family.is_residual else list(points)
