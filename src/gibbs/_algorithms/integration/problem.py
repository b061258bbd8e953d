"""What the integrator needs to know about a loss and a support."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from gibbs._backends.intervals import make_bounds
from gibbs._base.arrays import Array, Values
from gibbs._model.energy import MOST_ROOTS
from gibbs._model.family import Family
from gibbs._model.support import Finite, point_inside
from gibbs._native.quadrature import MAX_BREAKPOINTS, Bounds

from .atoms import possible_atoms, refuse_atoms
from .faults import fault_error

DEFAULT_RTOL = 1e-10
FIRST_SHAPE = 3
# Up to this many integrals of a loss that could not be traced get the dense scan.
FEW = 8


@lru_cache(128)
def bounds_of(family: Family, always: bool = False) -> Bounds | None:
    """None if the loss was not traced or, unless ``always``, if its one peak at f can hide nothing."""
    formula = family.energy.formula
    is_needed = always or not family.is_unimodal
    return make_bounds(formula.expression, formula.is_residual) if formula and is_needed else None


def needs_dense_scan(family: Family, n_integrals: int) -> bool:
    return n_integrals <= FEW and not family.energy.is_compiled


def _marks_every_branch(family: Family) -> bool:
    switches = family.energy.formula.switches if family.energy.formula else None
    if switches is None or (switches and not family.energy.may_have_breakpoints):
        return False
    return sum(len(switch.roots) if switch.roots else MOST_ROOTS + 1 for switch in switches) <= MOST_ROOTS


class Problem:
    """A loss on a support, without the values of its arguments."""

    def __init__(self, family: Family, rtol: float = DEFAULT_RTOL, dense_scan: bool = False) -> None:
        support = family.support
        self.family, self.energy, self.is_residual = family, family.energy.kernel, family.is_residual
        self.rtol, self.dense_scan, self.bounds = rtol, dense_scan, bounds_of(family)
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
        # An infinity that cannot be examined is taken for an overflow, unless the family states a wall.
        self.overflows = (lambda *args: 0) if family.formulas.highest else family.energy.count_overflows
        self.marks_every_branch = self.bounds is not None and _marks_every_branch(family)
        # Asking for them takes the GIL once a block, which a smooth loss is spared.
        wanted = self.kind != "finite" and (family.energy.may_have_breakpoints or possible_atoms(family))
        self.breakpoints: Callable[..., Array] | None = self.own_breakpoints if wanted else None

        shapes = list(enumerate(family.shapes.values(), FIRST_SHAPE))
        self.unbounded_from = {i: s.unbounded_from for i, s in shapes if s.unbounded_from is not None}
        self.singular_at = next(((i, *s.singular_at) for i, s in shapes if s.singular_at), None)

    def own_breakpoints(self, f: Array, scale: Array, *others: Array) -> Array:
        """A row for each sample of a block: in u for a residual loss, else in y."""
        shape = dict(zip(self.family.shapes, others, strict=False))
        with np.errstate(all="ignore"):
            refuse_atoms(self.family, f, scale, *others[: len(shape)])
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
