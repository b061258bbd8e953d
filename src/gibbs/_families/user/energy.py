"""The energy of a user's function, traced or not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from gibbs._algorithms.likelihood import kernel_for
from gibbs._algorithms.special import log_sphere_area
from gibbs._backends.formula import Formula, Switch
from gibbs._base.arrays import Values
from gibbs._core import ENERGY, LOG_PARTITION, Kernel
from gibbs._expr.graph import SHAPE
from gibbs._families.user.breakpoints import Breakpoints
from gibbs._model.energy import MOST_ROOTS, Energy
from gibbs._model.family import Family
from gibbs._model.parameter import SCALE, F, Parameter
from gibbs._model.support import Reals

if TYPE_CHECKING:
    from gibbs._families.user.untraced import Untraced

_DIMENSIONS_KEPT = 32


class UserEnergy(Energy):
    def __init__(
        self, definition: Formula | Untraced, points: Breakpoints, shapes: Sequence[Parameter]
    ) -> None:
        self.definition, self.points, self.shapes = definition, points, shapes
        self.formula = definition if isinstance(definition, Formula) else None
        self.is_compiled, self.count_overflows = self.formula is not None, definition.count_overflows

    @cached_property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return self.definition.kernel

    @cached_property
    def switches(self) -> Sequence[Switch] | None:  # type: ignore[override]
        return self.definition.switches

    @cached_property
    def may_have_breakpoints(self) -> bool:  # type: ignore[override]
        # A function can give different numbers of them for different arguments.
        ones = {shape.name: 1.0 for shape in self.shapes}
        with np.errstate(all="ignore"):
            return self.points.function is not None or bool(self.breakpoints(0.0, ones))

    def breakpoints(self, f: Values, shape: Mapping[str, Values]) -> Sequence[Values]:
        declared, values = self.points.at(f, shape, not self.definition.is_residual), tuple(shape.values())
        found = self.definition.roots(f, values)
        return [*declared, *found[:MOST_ROOTS]]

    def log_prob_kernel(self, n_args: int) -> Kernel | None:
        return self.formula.log_prob_kernel(n_args) if self.formula else None


class NormEnergy(UserEnergy):
    """Of the length of a vector. Its log Z is one integral over that length."""

    @lru_cache(_DIMENSIONS_KEPT)  # noqa: B019
    def radial(self, dimension: int) -> Family:
        energy = UserEnergy(self.definition.with_shell(dimension), self.points, self.shapes)
        return Family("from_norm", Reals(0.0), (F, SCALE, *self.shapes), energy, is_residual=True)

    def kernel_for(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        from gibbs._native.program_norm import NormKernel

        dimension = np.shape(args[1])[-1] if np.ndim(args[1]) else 0
        if quantity == ENERGY or not dimension:  # the driver refuses an f without a last axis
            return NormKernel(self.kernel, len(args))
        radial = kernel_for(self.radial(dimension), LOG_PARTITION, (0.0, 0.0, 1.0, *args[SHAPE:]))
        return NormKernel(self.kernel, len(args), radial, log_sphere_area(dimension))
