"""A traced expression with everything that is derived from it, each made when first needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gibbs._backends.compiler import make_kernel
from gibbs._backends.precision import suits_float32
from gibbs._base.arrays import Values
from gibbs._core import ENERGY, MAX_ARGS, Kernel, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SCALE, F, Y
from gibbs._expr.operations import Trait, having
from gibbs._expr.switches import Switching, find_switchings, unstandardised
from gibbs._native.program import ProgramKernel


class Switch(NamedTuple):
    """A function of the loss's arguments whose zeros are kinks or, if ``jump``, may be jumps.

    ``roots`` give those zeros in y, if they have a closed form. ``moves`` are the other arguments it reads.
    """

    kernel: Kernel
    jump: bool
    roots: tuple[Kernel, ...] | None
    moves: frozenset[int]


class Formula:
    """An expression whose first argument is the residual u if ``is_residual``, and otherwise y."""

    def __init__(self, expression: Expression, is_residual: bool) -> None:
        self.expression = expression
        self.is_residual = is_residual
        self._log_prob_kernels: dict[int, Kernel] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and other.expression == self.expression

    def __hash__(self) -> int:
        return hash(self.expression)

    @cached_property
    def kernel(self) -> ProgramKernel:
        return make_kernel(self.expression, self.is_residual, has_float32=suits_float32(self.expression))

    def log_prob_kernel(self, n_args: int) -> Kernel:
        """For a log Z that is given as one more argument, and treated as a constant."""
        if n_args not in self._log_prob_kernels:
            self._log_prob_kernels[n_args] = make_kernel(
                self.expression,
                self.is_residual,
                has_float32=self.kernel.has_float32,
                log_z=Expression((("input", n_args),)),
            )
        return self._log_prob_kernels[n_args]

    @cached_property
    def switches(self) -> tuple[Switch, ...] | None:
        """None if its jumps cannot be listed."""
        if having(Trait.STAIRCASE).intersection(step[0] for step in self.expression.steps):
            return None
        return tuple(map(self._switch, self._switchings))

    def roots(self, f: Values, shapes: Sequence[Values]) -> list[Values]:
        """The kinks and jumps that have a closed form, in u or y. NaN stands for one that is absent."""
        return [root.value(f, shapes) for root in self._roots]

    def value(self, f: Values, shapes: Sequence[Values]) -> Values:
        """Of an expression in f and the shapes alone."""
        args, results = [0.0, f, 1.0, *shapes], list[Values]()
        for op, *rest in self.expression.steps:
            if op in ("constant", "input"):
                results.append(float(rest[0]) if op == "constant" else args[int(rest[0])])
            elif op in ("negative", "add", "subtract"):  # most roots are no more, and NumPy starts sooner
                results.append(getattr(np, op)(*[results[int(i)] for i in rest]))
            else:
                break
        else:
            return results[-1]
        read = {rest[0] for op, *rest in self.expression.steps if op == "input"}
        args = [np.asarray(arg, float) if i in read else 1.0 for i, arg in enumerate(args)]
        return evaluate(self.kernel, ENERGY, tuple(np.broadcast_arrays(*args)))

    def count_overflows(self, *args: float) -> int:
        """How many steps at ``(y, f, scale, *shapes)`` leave even the evaluator's extended range."""
        return self.kernel.count_overflows(args)

    def text(self, names: Mapping[int, str]) -> str:
        return f"lambda {', '.join(names.values())}: {self.expression.text(names)}"

    def stored(self) -> dict[str, object]:
        return {"expression": self.expression.steps}

    def with_shell(self, dimension: int) -> Formula:
        """Less (dimension - 1) log u, the log of the size of a sphere's shell."""
        steps, n = self.expression.steps, len(self.expression.steps)
        shell = (
            ("input", Y),
            ("constant", repr(dimension - 1.0)),
            ("xlogy", n + 1, n),
            ("subtract", n - 1, n + 2),
        )
        return Formula(Expression((*steps, *shell)), self.is_residual)

    @cached_property
    def _switchings(self) -> list[Switching]:
        return find_switchings(self.expression)

    @cached_property
    def _roots(self) -> list[Formula]:
        roots = dict.fromkeys(root for switching in self._switchings for root in switching.roots or ())
        return [Formula(root, is_residual=False) for root in roots]

    def _switch(self, found: Switching) -> Switch:
        moves = {i for i in range(F, MAX_ARGS) if found.inputs >> i & 1}
        roots = found.roots or ()
        if self.is_residual:
            moves |= {F, SCALE}
            roots = tuple(map(unstandardised, roots))
        kernels = tuple(make_kernel(root, is_residual=False) for root in roots)
        return Switch(
            make_kernel(found.function, self.is_residual), found.jump, kernels or None, frozenset(moves)
        )
