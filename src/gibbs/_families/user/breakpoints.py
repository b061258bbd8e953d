"""The ``breakpoints=`` of a user's loss: numbers, or a function of the shapes and perhaps f."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gibbs._backends.formula import Formula
from gibbs._base.arrays import Array, Values, check_values, convert
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, F
from gibbs._expr.symbol import UntraceableError
from gibbs._expr.tracing import trace


class Breakpoints(NamedTuple):
    """Traced where possible, so that they compare and pickle as the loss does; else the function itself."""

    formulas: tuple[Formula, ...] = ()
    function: Callable[..., object] | None = None

    @classmethod
    def given(cls, value: object, shape: Mapping[str, Values], has_f: bool) -> Breakpoints:
        if not callable(value):
            listed = sorted(value) if isinstance(value, set | frozenset) else value
            numbers = np.asarray(convert("breakpoints", () if value is None else listed), float)
            if numbers.ndim > 1:
                raise ValueError(
                    f"breakpoints must be a flat sequence or a function; got shape {numbers.shape}"
                )
            check_values("breakpoints", numbers, np.isnan, "numbers")
            return cls._of(
                [Expression((("constant", repr(x)),)) for x in sorted(set(numbers.ravel().tolist()))]
            )
        takes_f, names = parameters_of(value, tuple(shape), has_f)

        def with_its_own(*f: object, **all_shapes: object) -> object:
            return value(*f, **{name: all_shapes[name] for name in names})

        try:
            return cls._of(trace(with_its_own, [F] * takes_f, tuple(shape), several=True))
        except UntraceableError as error:
            if error.__cause__ is not None:
                with_its_own(*[1.0] * takes_f, **{name: np.ravel(x)[0] for name, x in shape.items()})
            return cls(function=value)

    @classmethod
    def restored(
        cls, stored: Callable[..., object] | Sequence[object], shape: Mapping[str, Values], has_f: bool
    ) -> Breakpoints:
        if callable(stored):
            return cls(function=stored)
        positions = [*[F] * has_f, *range(SHAPE, SHAPE + len(shape))]
        return cls._of([Expression.checked(steps, positions) for steps in stored])

    @classmethod
    def _of(cls, expressions: Sequence[Expression]) -> Breakpoints:
        return cls(tuple(Formula(expression, is_residual=False) for expression in expressions))

    def stored(self) -> object:
        return self.function or [formula.expression.steps for formula in self.formulas]

    def at(self, f: Values, shape: Mapping[str, Values], has_f: bool) -> list[Values]:
        """Each breakpoint, as a float or per sample. NaN stands in where a sample has fewer than another."""
        if self.function is None:
            return [formula.value(f, tuple(shape.values())) for formula in self.formulas]
        takes_f, names = parameters_of(self.function, tuple(shape), has_f)
        samples = np.broadcast(0.0, *[f] * takes_f, *[shape[name] for name in names])
        found: dict[tuple[float, ...], Array] = {}
        rows = []
        for key in (tuple(map(float, sample[1:])) for sample in samples) if samples.numiter > 1 else [()]:
            if key not in found:
                keywords = dict(zip(names, key[takes_f:], strict=True))
                points = () if np.isnan(key).any() else self.function(*key[:takes_f], **keywords)
                found[key] = np.ravel(convert("breakpoints", points))
            rows.append(found[key])
        table = np.full((max(map(len, rows), default=0), len(rows)), np.nan)
        for i, row in enumerate(rows):
            table[: len(row), i] = row
        return [points.reshape(samples.shape)[()] for points in table]

    def text(self, names: Mapping[int, str]) -> str:
        """As the argument would be written, or "" if there are none."""
        if self.function is not None:
            return repr(self.function)
        listed = f"[{', '.join(formula.expression.text(names) for formula in self.formulas)}]"
        if any(step[0] == "input" for formula in self.formulas for step in formula.expression.steps):
            return f"lambda {', '.join(names.values())}: {listed}"
        return listed if self.formulas else ""


def parameters_of(
    function: Callable[..., object], names: tuple[str, ...], has_f: bool
) -> tuple[bool, tuple[str, ...]]:
    """Whether the function takes f, and which shapes: it need not name those that it does not use."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return has_f, names
    takes_f = has_f and any(p.kind <= p.VAR_POSITIONAL and p.name not in names for p in parameters[:1])
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        names = tuple(name for name in names if any(p.name == name for p in parameters))
    return takes_f, names
