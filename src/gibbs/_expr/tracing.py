"""Call a function once with symbols, and keep what it computed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import TypeAlias

import numpy as np

from gibbs._base.lazy import TRACERS
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, ExpressionTooLargeError
from gibbs._expr.symbol import Recording, Symbol, UntraceableError, recording_of
from gibbs._expr.vocabulary import FUNCTIONS, UFUNCS

Function: TypeAlias = Callable[..., object]


def trace(
    function: Function, positions: Sequence[int], shapes: Sequence[str], *, several: bool = False
) -> list[Expression]:
    """The expression of ``function(*arguments at positions, **shapes)``, or of its ``several`` results.

    Raises UntraceableError with the reason. If that is an exception of the function's own, it is the cause.
    """
    recording = Recording(UFUNCS, FUNCTIONS)
    try:
        expressions = _record(recording, function, positions, shapes, several)
    except UntraceableError:
        if not (tracer := tracer_of(function, len(positions), shapes)):
            raise
        function = partial(tracer.on_symbols, function)
    else:
        if not recording.is_rounded:
            return expressions
    with ExitStack() as stack:
        for tracer in _tracers():
            stack.enter_context(tracer.in_float64())
        return _record(Recording(UFUNCS, FUNCTIONS), function, positions, shapes, several)


def tracer_of(function: Function, count: int, shapes: Sequence[str]) -> ModuleType | None:
    """That of the framework in which the function is written, as a call on numbers shows."""
    args, named = [np.float64(0.5)] * count, dict.fromkeys(shapes, np.float64(0.5))
    with np.errstate(all="ignore"):
        return next((tracer for tracer in _tracers() if tracer.recognises(function, *args, **named)), None)


def _tracers() -> Iterator[ModuleType]:
    return (importlib.import_module(module) for name, module in TRACERS.items() if sys.modules.get(name))


def _record(
    recording: Recording, function: Function, positions: Sequence[int], shapes: Sequence[str], several: bool
) -> list[Expression]:
    graph = recording.graph
    arguments = [Symbol(recording, graph.input(position)) for position in positions]
    keywords = {name: Symbol(recording, graph.input(SHAPE + i)) for i, name in enumerate(shapes)}
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
        is_sequence = isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.ndim > 0)
        symbols = [recording.lift(x) for x in (result if several and is_sequence else [result])]  # type: ignore[attr-defined]
        if any(x._mask for x in symbols):
            recording.refuse("returns only the values selected by a mask")
    except ExpressionTooLargeError as error:
        raise ValueError(*error.args) from None
    except Exception as error:
        if recording.refusal is None:
            raise UntraceableError(f"raised {error!r} when given symbolic arguments") from error
    if recording.refusal is not None:
        raise recording.refusal
    return [Expression.of(x._node) for x in symbols]


def substituted(expression: Expression, arguments: Sequence[object]) -> Symbol:
    """The expression written into the trace that some of the arguments belong to."""
    recording = recording_of(arguments)
    inputs = {position: recording.lift(x)._node for position, x in enumerate(arguments)}
    return Symbol(recording, expression.build(recording.graph, recording.graph.node, inputs))
