"""The kernels of a rule: one program if it has no calls, and else the chain rule over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.composition.masses import log_mass_terms
from gibbs._algorithms.composition.members import Call, Composed, compose, kernel_of
from gibbs._algorithms.dropping import run_dropping
from gibbs._backends.compiler import Output, compile_program
from gibbs._backends.formula import Formula
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import distinct
from gibbs._core import ENERGY, LOG_PROB, Kernel, Signature, evaluate
from gibbs._expr.expression import Expression, Stated
from gibbs._model.energy import Derivatives, Energy, Results
from gibbs._model.family import Family
from gibbs._native.builtin import FamilyKernel, generated_cost
from gibbs._native.program import ProgramKernel
from gibbs._native.program_callback import CallbackKernel

_ZERO = Expression((("constant", "0.0"),))
_NANOSECONDS_OF_A_CALL = 150.0

# A value and its derivatives, by the arguments that each is taken in.
Expansion = dict[Output, Values]


class ComposedEnergy(Energy):
    """ℓ = ``rule(member of inner, y, *further arguments)``, which is −log p if ``has_log_z``.

    ``name`` is that of the generated kernel, if there is one.
    """

    def __init__(self, name: str, rule: Callable[..., Values], inner: Family, n_args: int) -> None:
        self.name, self._rule, self._inner, self._n_args = name, rule, inner, n_args
        self.has_log_z, self.is_compiled = True, inner.energy.is_compiled

    @cached_property
    def composed(self) -> Composed:
        return compose(self._rule, self._inner, self._n_args)

    @cached_property
    def stated(self) -> Stated | None:  # type: ignore[override]
        return (
            None
            if self.composed.calls
            else Stated(self.composed.expression, _ZERO, None, False, self._n_args)
        )

    @cached_property
    def formula(self) -> Formula | None:  # type: ignore[override]
        return None if self.composed.calls else Formula(self.composed.expression, False)

    @cached_property
    def kernel(self) -> Kernel:  # type: ignore[override]
        expression, calls = self.composed
        cost = generated_cost(self.name) or kernel_of(expression).cost
        reads = range(self._n_args)
        programs: list[Kernel] = [
            ProgramKernel(partial(compile_program, *terms), cost, False)
            for terms in (
                (expression, False, None, reads),
                (expression, False, _ZERO, reads),
                (_ZERO, False, None, reads[1:]),
            )
        ]
        if calls:
            programs[:2] = [
                CallbackKernel(partial(_chained, outer, calls), _NANOSECONDS_OF_A_CALL)
                for outer in programs[:2]
            ]
        kernel = FamilyKernel(self.name, *programs)
        kernel.needs_gil, kernel.tolerates_bad_arguments = bool(calls), not calls
        return kernel

    def evaluate(
        self,
        quantity: int,
        args: tuple[Values, ...],
        derivatives: Derivatives,
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
        signature: Signature,
    ) -> Results:
        def run(values: tuple[Values, ...]) -> Results:
            return evaluate(
                self.kernel, quantity, values, derivatives, event_ndim, weights, reduce, out, signature
            )

        if weights is None or not self.kernel.needs_gil:
            return run(args)
        return run_dropping(run, signature, args, weights, event_ndim, out)


def _chained(outer: Kernel, calls: Sequence[Call], args: Array, wanted: Sequence[Output]) -> list[Array]:
    """The outputs for one block, whose ``args`` are rows."""
    moving = sorted({i for output in wanted for i in output})
    pairs = [output for output in wanted if len(output) == 2]
    slots = range(len(args), len(args) + len(calls))
    inner = {slot: _called(call, args, moving, pairs) for slot, call in zip(slots, calls, strict=True)}
    outputs: list[Output] = [(i,) for i in (*moving, *slots)] if moving else []
    if pairs:
        outputs += [
            *pairs,
            *((i, s) for i in moving for s in slots),
            *combinations_with_replacement(slots, 2),
        ]
    o = _expansion(partial(evaluate, outer, ENERGY, (*args, *(part[()] for part in inner.values()))), outputs)

    def slope(s: int, *output: int) -> Values:
        return inner[s].get(output, 0.0)

    def total(output: Output) -> Array:
        terms = [_times(o[s,], slope(s, *output)) for s in slots if output]
        if len(output) == 2:
            i, j = output
            terms += [_times(o[a, s], slope(s, b)) for s in slots for a, b in ((i, j), (j, i))]
            terms += [
                _times(o[min(s, t), max(s, t)], _times(slope(s, i), slope(t, j)))
                for s in slots
                for t in slots
            ]
        return np.where(np.isnan(o[()]), np.nan, sum(terms, o[output]))

    with np.errstate(all="ignore"):
        return [total(output) for output in wanted]


def _times(a: Values, b: Values) -> Array:
    """An exact zero beats infinity and NaN, as on a branch that is not taken."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _expansion(run: Callable[[Derivatives], Results], outputs: Sequence[Output]) -> Expansion:
    results = run(tuple(outputs))
    return dict(zip([(), *outputs], results if outputs else [results], strict=True))


def _called(call: Call, args: Array, moving: Sequence[int], pairs: Sequence[Output]) -> Expansion:
    """A call's result in the block's arguments, with 0 for the samples that do not need it."""
    n_own = 3 + len(call.family.shapes)
    outputs = [output for output in (*((i,) for i in moving), *pairs) if max(output) < n_own]
    in_y: list[Output] = [(0,), (0, 0)] if 0 in moving else []
    points = [
        _expansion(partial(evaluate, kernel_of(point), ENERGY, tuple(args)), in_y) for point in call.points
    ]
    needed = ~np.isnan(points[0][()])
    rows = np.flatnonzero(needed)
    if not len(rows):
        return {(): np.zeros(len(needed))}
    given = np.vstack([args[1:n_own, rows], *(np.asarray(point[()])[rows] for point in points)])
    # A mass costs an integral, which is worth a search for repeats.
    given, index = distinct(list(given)) if len(points) == 2 else (given, np.arange(len(rows)))
    parameters: list[Values] = []
    for i, values in enumerate(given[: n_own - 1], 1):
        # What is the same for all the samples says so, which lets them share an integral or a table.
        if np.all(values == values[0]):
            values = np.broadcast_to(values[0], len(values)) if i in moving else float(values[0])
        parameters.append(values)
    at = given[n_own - 1 :]
    if len(at) == 2:
        terms = log_mass_terms(call.family, tuple(parameters), at[0], at[1], tuple(outputs))
        found = dict(zip([(), *outputs], terms, strict=True))
    else:
        found = _expansion(partial(likelihood.evaluate, call.family, LOG_PROB, (*at, *parameters)), outputs)
    spread: Expansion = {}
    for output, values in found.items():
        spread[output] = column = np.zeros(len(needed))
        column[rows] = np.broadcast_to(values, given.shape[1])[index]
    with np.errstate(all="ignore"):
        through = {
            output: _times(spread[output], points[0][0,] ** output.count(0))
            for output in outputs
            if 0 in output
        }
        if (0, 0) in through:
            through[0, 0] += _times(spread[0,], points[0][0, 0])
    return spread | through
