"""Runs a function that is written in JAX on symbols, by way of its jaxpr, or on NumPy's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from gibbs._adapters.spellings import elementwise
from gibbs._base.arrays import Values
from gibbs._expr.symbol import BRANCHES, Recording, Symbol, recording_of
from gibbs._expr.tracing import Function

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_COPIES = ("broadcast_in_dim", "reshape", "squeeze", "copy", "stop_gradient")
# JAX spells these out with branches that are no kinks of theirs, or with fewer digits.
_WHOLE = {"logaddexp", "logaddexp2", "xlogy", "xlog1py", "log_ndtr", "betaln", "hypot", "copysign"}
_WHOLE |= {"remainder", "floor_divide"}

in_float64 = partial(jax.enable_x64, True)


def recognises(function: Function, /, *args: float, **shapes: float) -> bool:
    try:
        with in_float64():
            return bool(jax.make_jaxpr(lambda: function(*args, **shapes))().eqns)
    except Exception as error:
        return isinstance(error, jax.errors.JAXTypeError)


def on_arrays(function: Function, /, *args: Values, **shapes: Values) -> object:
    with in_float64():
        return function(*args, **shapes)


def on_symbols(function: Function, /, *args: Symbol, **shapes: Symbol) -> object:
    symbols, structure = jax.tree.flatten((args, shapes))
    recording = recording_of(symbols)

    def flat(*leaves: jax.Array) -> object:
        args, shapes = structure.unflatten(leaves)
        return function(*args, **shapes)

    # One sample on an axis, on which a reduction shows.
    samples = [jax.ShapeDtypeStruct((1,), np.float64)] * len(symbols)
    try:
        jaxpr, results = jax.make_jaxpr(flat, return_shape=True)(*samples)
    except jax.errors.ConcretizationTypeError:
        recording.refuse(BRANCHES.replace("np.", "jnp."))
    except TypeError:  # `lax.cond` takes numbers only
        jaxpr, results = jax.make_jaxpr(jax.vmap(flat), return_shape=True)(*samples)
    return jax.tree.structure(results).unflatten(_evaluate(recording, jaxpr, symbols))


def _evaluate(recording: Recording, closed: ClosedJaxpr | Jaxpr, args: Sequence[object]) -> list[Symbol]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(closed, "consts", ()), *args], strict=True)
    )

    def read(variables: Sequence[object]) -> list[Symbol]:
        return [recording.lift(x.val if isinstance(x, Literal) else values[x]) for x in variables]

    for equation in jaxpr.eqns:
        results = _apply(recording, equation, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _apply(recording: Recording, equation: JaxprEqn, args: list[Symbol]) -> Sequence[object]:
    name, options = equation.primitive.name, equation.params
    if name in _CALLS:
        inner = options.get("jaxpr") or options["call_jaxpr"]
        source = getattr(inner, "jaxpr", inner).debug_info
        is_whole = (
            source.func_name in _WHOLE and Path(jax.__file__).parent in Path(source.func_filename).parents
        )
        if is_whole and (function := elementwise(source.func_name, len(args))):
            return [function(*args)]
        return _evaluate(recording, inner, args)
    if name.startswith("debug_"):
        return []
    result = equation.outvars[0].aval
    if name in _COPIES and result.size == 1:
        return args[:1]
    match name, *args:
        case "convert_element_type", x:
            is_cut = result.dtype.kind in "iu" and equation.invars[0].aval.dtype.kind == "f"
            is_real = not jax.numpy.issubdtype(result.dtype, np.complexfloating)
            kind = result.dtype if result.dtype == bool or not is_real else float
            return [np.trunc(x) if is_cut else x.astype(kind)]
        case "select_n", which, *cases if equation.invars[0].aval.dtype == bool:
            return [recording.apply("where", which, *cases[::-1])]
        case "select_n", which, *cases:
            return [recording.functions[np.select](recording, [which == i for i in range(len(cases))], cases)]
        case "integer_pow", x:
            return [x ** options["y"]]
        case "clamp", low, x, high:
            return [x.clip(low, high)]
        case "round", x if options["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return [np.rint(x)]
        case "div", a, b if result.dtype.kind in "iu":
            return [np.trunc(a / b)]
    if function := elementwise(name.removesuffix("_any"), len(args)):
        return [function(*args)]
    recording.refuse_call(f"JAX's {name}", name.removeprefix("reduce_"))
