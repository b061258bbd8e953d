"""The energy of a family that is written as an expression."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Kernel
from gibbs._model.energy import Energy
from gibbs._model.support import LINE, Binary, Finite, Support
from gibbs._native.builtin import FamilyKernel, generated_cost
from gibbs._native.program import Program, ProgramKernel

if TYPE_CHECKING:
    from gibbs._backends.formula import Formula, Switch
    from gibbs._expr.expression import Expression, Stated

Function = Callable[..., Values]


class StatedEnergy(Energy):
    """Nothing is traced until it is needed, which for a generated kernel is at the first rare sample.

    ``name`` is that of the generated kernel, if there is one. The functions take the arguments at
    ``positions`` among (y, f, scale, *shapes); for a residual loss the first of those stands for u.
    """

    def __init__(
        self,
        name: str,
        functions: tuple[Function, Function | None, Function | None],
        positions: Sequence[int],
        support: Support,
        is_residual: bool,
        has_float32: bool,
    ) -> None:
        self.name, (self._energy, self._log_z, self._log_prob) = name, functions
        self._positions, self._support, self._is_residual = positions, support, is_residual
        self.has_log_z = self._log_z is not None
        if (self._log_prob and not self.has_log_z) or (self.has_log_z and is_residual and support != LINE):
            raise TypeError(f"{name}: _log_prob needs _log_z, and a residual loss has one on the line alone")
        cost = generated_cost(name) or self.formula.kernel.cost
        quantities = ENERGY, LOG_PROB, LOG_PARTITION
        programs = [
            ProgramKernel(partial(self._compile, quantity), cost, has_float32) for quantity in quantities
        ]
        self.kernel = FamilyKernel(name, *programs)

    @cached_property
    def formula(self) -> Formula:  # type: ignore[override]
        from gibbs._backends.formula import Formula

        return Formula(self._traced(self._energy, self._positions), self._is_residual)

    @cached_property
    def stated(self) -> Stated:  # type: ignore[override]
        from gibbs._expr.expression import Stated

        energy = self._traced(partial(self._within_support, self._energy, 1), self._positions)
        log_z = surprise = None
        if stated_log_z := self._log_z:
            if self._is_residual:
                log_z = self._traced(
                    lambda s, *shapes: np.log(s) + stated_log_z(*shapes), [2, *self._positions[1:]]
                )
            else:
                log_z = self._traced(stated_log_z, self._positions[1:])
        if self._log_prob:
            surprise = self._traced(partial(self._within_support, self._log_prob, -1), self._positions)
        return Stated(energy, log_z, surprise, self._is_residual, max(*self._positions, 2) + 1)

    @cached_property
    def switches(self) -> Sequence[Switch] | None:  # type: ignore[override]
        """Kinks that have a closed form are among the breakpoints."""
        switches = self.formula.switches
        return () if switches is not None and all(x.roots and not x.jump for x in switches) else switches

    @cached_property
    def may_have_breakpoints(self) -> bool:  # type: ignore[override]
        return bool(self.formula.roots(0.0, [1.0] * len(self._positions)))

    def breakpoints(self, f: Values, shape: Mapping[str, Values]) -> Sequence[Values]:
        return self.formula.roots(f, tuple(shape.values()))

    def log_prob_kernel(self, n_args: int) -> Kernel | None:
        return None if self.has_log_z else self.kernel

    def _within_support(self, function: Function, sign: int, y: Array, *others: Array) -> Values:
        value, support = function(y, *others), self._support
        value = value if sign > 0 else -value
        if (
            self._is_residual
            or (support.limits == LINE.limits and not support.is_discrete)
            or isinstance(support, Binary)
        ):
            return value
        low, high = support.limits
        nearest = np.clip(y, None if math.isinf(low) else low, None if math.isinf(high) else high)
        if isinstance(support, Finite):
            return np.where(np.isin(y, support.values), value, math.inf)
        return np.where((np.floor(nearest) if support.is_discrete else nearest) == y, value, math.inf)

    @staticmethod
    def _traced(function: Function, positions: Sequence[int]) -> Expression:
        from gibbs._expr.tracing import trace

        return trace(function, positions, ())[0]

    def _compile(self, quantity: int, wanted: Sequence[tuple[int, ...]], tier: int) -> Program:
        from gibbs._backends.compiler import compile_program

        expression, log_z = self.stated.terms(quantity)
        is_residual = self._is_residual and quantity != LOG_PARTITION
        reads = range(quantity == LOG_PARTITION, self.stated.n_args)
        return compile_program(expression, is_residual, log_z, reads, wanted, tier)
