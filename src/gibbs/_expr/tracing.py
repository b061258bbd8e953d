"""Call a function once with symbols, and keep what it computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, ExpressionTooLargeError
from gibbs._expr.symbol import Recording, Symbol, UntraceableError
from gibbs._expr.vocabulary import FUNCTIONS, UFUNCS


def trace(
    function: Callable[..., object], positions: Sequence[int], shapes: Sequence[str], *, several: bool = False
) -> list[Expression]:
    """The expression of ``function(*arguments at positions, **shapes)``, or of its ``several`` results.

    Raises UntraceableError with the reason. If that is an exception of the function's own, it is the cause.
    """
    recording = Recording(UFUNCS, FUNCTIONS)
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
    recording = next(x for x in arguments if isinstance(x, Symbol))._recording
    inputs = {position: recording.lift(x)._node for position, x in enumerate(arguments)}
    return Symbol(recording, expression.build(recording.graph, recording.graph.node, inputs))
