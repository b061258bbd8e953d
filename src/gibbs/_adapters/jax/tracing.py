"""Runs a function that is written in JAX on symbols, by way of its jaxpr, or on NumPy's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from gibbs._adapters.spellings import MOST_TERMS, REDUCTIONS, elementwise, is_stack
from gibbs._base.arrays import Values
from gibbs._expr.symbol import BRANCHES, Recording, Symbol, recording_of
from gibbs._expr.tracing import Function

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_COPIES = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "copy", "stop_gradient")
# JAX spells these out with branches that are no kinks of theirs, or with fewer digits.
_WHOLE = {"logaddexp", "logaddexp2", "xlogy", "xlog1py", "log_ndtr", "betaln", "hypot", "copysign"}
_WHOLE |= {"remainder", "floor_divide"}

# The elements of an array: one, or those of the one axis along which a sample stacks several.
Terms = list[Symbol]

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
    found = _evaluate(recording, jaxpr, [[x] for x in symbols])
    if any(len(terms) != 1 for terms in found):
        recording.refuse("uses an array that is not summed over")
    return jax.tree.structure(results).unflatten([x for (x,) in found])


def _evaluate(recording: Recording, closed: ClosedJaxpr | Jaxpr, args: Sequence[Terms]) -> list[Terms]:
    def terms_of(constant: Values) -> Terms:
        if np.size(constant) > MOST_TERMS:
            recording.lift(constant)
        return [recording.lift(x) for x in np.ravel(constant)]

    jaxpr, constants = getattr(closed, "jaxpr", closed), map(terms_of, getattr(closed, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

    def read(variables: Sequence[object]) -> list[Terms]:
        return [terms_of(x.val) if isinstance(x, Literal) else values[x] for x in variables]

    for equation in jaxpr.eqns:
        results = _on_terms(recording, equation, read(equation.invars))
        values.update(zip(equation.outvars, ([*map(recording.lift, x)] for x in results), strict=True))
    return read(jaxpr.outvars)


def _on_terms(recording: Recording, equation: JaxprEqn, args: list[Terms]) -> Sequence[Sequence[object]]:
    name, options = equation.primitive.name, equation.params
    if name.startswith("debug_"):
        return []
    if name in _CALLS:
        inner = options.get("jaxpr") or options["call_jaxpr"]
        source = getattr(inner, "jaxpr", inner).debug_info
        is_own = Path(jax.__file__).parent in Path(source.func_filename or "").parents
        if not (is_own and source.func_name in _WHOLE and elementwise(source.func_name, len(args))):
            return _evaluate(recording, inner, args)
        name = source.func_name
    result = equation.outvars[0].aval
    if not result.size == max(result.shape, default=1) <= MOST_TERMS:
        recording.refuse(f"uses an array of shape {result.shape}")
    if name in ("stack", "concatenate") and result.ndim > 1:
        return [[x for terms in args for x in terms]]
    reduction = REDUCTIONS.get(name.removeprefix("reduce_")) if "axes" in options else None
    if reduction and is_stack(equation.invars[0].aval.shape, options["axes"]):
        return [[reduction(args[0])]]
    columns = ([terms[i % len(terms)] for terms in args] for i in range(result.size))
    return [[_apply(recording, equation, name, column) for column in columns]]


def _apply(recording: Recording, equation: JaxprEqn, name: str, args: list[Symbol]) -> object:
    options, result = equation.params, equation.outvars[0].aval
    if name in _COPIES:
        return args[0]
    match name, args:
        case "convert_element_type", [x]:
            is_cut = result.dtype.kind in "iu" and equation.invars[0].aval.dtype.kind == "f"
            is_real = not jax.numpy.issubdtype(result.dtype, np.complexfloating)
            kind = result.dtype if result.dtype == bool or not is_real else float
            return np.trunc(x) if is_cut else x.astype(kind)
        case "select_n", [which, *cases] if equation.invars[0].aval.dtype == bool:
            return recording.apply("where", which, *cases[::-1])
        case "select_n", [which, *cases]:
            return recording.functions[np.select](recording, [which == i for i in range(len(cases))], cases)
        case "integer_pow", [x]:
            return x ** options["y"]
        case "clamp", [low, x, high]:
            return x.clip(low, high)
        case "round", [x] if options["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return np.rint(x)
        case "div", [a, b] if result.dtype.kind in "iu":
            return np.trunc(a / b)
    if function := elementwise(name.removesuffix("_any"), len(args)):
        return function(*args)
    recording.refuse_call(f"JAX's {name}", name.removeprefix("reduce_"))
