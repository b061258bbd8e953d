"""Checks the arguments of a user's loss, and makes it from a function or from a pickle's record."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from gibbs._backends.formula import Formula
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import SlowLossWarning
from gibbs._base.storage import State, check_format
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, F
from gibbs._expr.symbol import UnknownCallError, UntraceableError
from gibbs._expr.tracing import trace, tracer_of
from gibbs._families.user.breakpoints import Breakpoints, parameters_of
from gibbs._families.user.losses import COUPLES, Bounds, GeneralUserLoss, UserLoss
from gibbs._model.parameter import Parameter
from gibbs._model.support import LINE, Finite, Support, read_support

if TYPE_CHECKING:
    from gibbs._families.user.untraced import Untraced

# A kernel has 16 arguments: y, f, the scale, the shapes, and a few for methods such as log_mass.
MAX_SHAPES = 10
RESERVED_NAMES = {"self", "fn", "loss", "y", "f", "scale", "event_ndim", "support", "breakpoints", "bounds"}
RESERVED_NAMES |= {"learn", "weights", "reduce", "out", "wrt"}
_SAMPLES = np.array([0.6, 0.3, 0.9, 0.15, 0.45])

_Loss = TypeVar("_Loss", bound=UserLoss)


def build(
    kind: type[_Loss],
    fn: object,
    on: object,
    breakpoints: object,
    limits: object,
    given: Mapping[str, object],
) -> _Loss:
    if isinstance(fn, dict) and "format" in fn:
        return _restored(kind, fn)
    if not callable(fn):
        raise TypeError(f"fn must be a function of ({', '.join([*kind._variables, *given])}); got {fn!r:.80}")
    shape, support = _checked_shape(given), read_support(on)
    bounds = _checked_bounds(limits, shape)
    has_f = len(kind._variables) == 2
    points = Breakpoints.given(breakpoints, shape, has_f)
    try:
        (expression,) = trace(fn, range(len(kind._variables)), tuple(shape))
        return kind(Formula(expression, is_residual=not has_f), shape, bounds, points, support)
    except UntraceableError as error:
        reason, cause, is_call = str(error), error.__cause__, isinstance(error, UnknownCallError)
    definition = _untraced(fn, has_f, shape, support)
    if definition.caller.couples and is_call:
        raise ValueError(COUPLES)
    # Failing on the samples may only mean that they are outside its domain.
    failure = definition.caller.failure
    if failure is not None and type(failure) in (type(cause), TypeError, NameError):
        failure.add_note(
            f"fn is called with ({', '.join([*kind._variables, *shape])}). from_residual passes u, and "
            "from_loss y and f. Any other argument is a shape, which needs a keyword with its value."
        )
        raise failure
    warnings.warn(
        f"this loss could not be traced, because it {reason}. It will be called from Python, which is much "
        "slower, and differentiated by finite differences",
        SlowLossWarning,
        stacklevel=3,
    )
    return kind(definition, shape, bounds, points, support)


def with_log_z(loss: GeneralUserLoss, log_z: object) -> GeneralUserLoss:
    """``log_z`` is a number, a function, or the steps that a pickle holds."""
    if log_z is None:
        return loss
    if isinstance(log_z, tuple):
        return loss._claiming(Expression.checked(log_z, [F, *range(SHAPE, SHAPE + len(loss.shape))]))
    function = log_z if callable(log_z) else lambda: Parameter("log_z").frozen(log_z)
    takes_f, names = parameters_of(function, tuple(loss.shape), True)
    try:
        (expression,) = trace(
            lambda f, **shape: function(*[f] * takes_f, **{k: shape[k] for k in names}),
            [F],
            tuple(loss.shape),
        )
    except UntraceableError as error:
        raise TypeError(
            f"log_z must be a number, or a function of f and the shapes in NumPy's terms, but it {error}"
        ) from error
    return loss._claiming(expression)


def _restored(kind: type[_Loss], record: State) -> _Loss:
    check_format(record["format"], "loss")
    has_f = len(kind._variables) == 2
    try:
        shape, support = _checked_shape(record["shape"]), read_support(record["support"])
        bounds = _checked_bounds(record["bounds"], shape)
        points = Breakpoints.restored(record["breakpoints"], shape, has_f)
        if kind._constructor == "from_norm" and support != LINE:
            raise TypeError("a loss of the norm has no support")
        if callable(record.get("function")):
            return kind(_untraced(record["function"], has_f, shape, support), shape, bounds, points, support)
        positions = [*range(len(kind._variables)), *range(SHAPE, SHAPE + len(shape))]
        definition = Formula(Expression.checked(record["expression"], positions), is_residual=not has_f)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"the stored loss is corrupt: {error!r}") from error
    return kind(definition, shape, bounds, points, support)


def _untraced(
    fn: Callable[..., object], has_f: bool, shape: Mapping[str, Values], support: Support
) -> Untraced:
    from gibbs._families.user.calling import Caller
    from gibbs._families.user.untraced import Untraced

    leading = [_outcomes_in(support), _SAMPLES[::-1]] if has_f else [_SAMPLES]
    samples = np.array(
        np.broadcast_arrays(*leading, *[np.ravel(value)[0] for value in shape.values()]), float
    )
    tracer = tracer_of(fn, len(leading), tuple(shape))
    on_arrays = partial(tracer.on_arrays, fn) if tracer else fn
    return Untraced(fn, not has_f, Caller(on_arrays, tuple(shape), samples))


def _outcomes_in(support: Support) -> Array:
    if support == LINE:
        return _SAMPLES
    if isinstance(support, Finite):
        return np.resize(support.values, len(_SAMPLES))
    low, high = support.limits
    width = min(high - low, len(_SAMPLES))
    points = np.clip(0, low, high - width) + width * _SAMPLES
    return np.round(points) if support.is_discrete else points


def _checked_shape(shape: Mapping[str, object]) -> dict[str, Values]:
    if len(shape) > MAX_SHAPES:
        raise ValueError(f"a loss may have at most {MAX_SHAPES} shape parameters; got {len(shape)}")
    for name, value in shape.items():
        if name in RESERVED_NAMES:
            raise ValueError(
                f"a shape parameter may not be named {name!r}, which is one of gibbs's own arguments"
            )
        if not name.isidentifier():
            raise ValueError(f"a shape parameter's name must be an identifier; got {name!r}")
        if not np.size(Parameter(name).frozen(value)):
            raise ValueError(f"{name} must be a number or an array of them; got an empty array")
    return {name: Parameter(name).frozen(value) for name, value in shape.items()}


def _checked_bounds(bounds: object, shape: Mapping[str, Values]) -> Bounds:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        raise TypeError(f"bounds must be a dict from a shape's name to (low, high); got {bounds!r}")
    checked = {}
    for name, ends in bounds.items():
        if name not in shape:
            raise ValueError(
                f"bounds names {name!r}, which is not a shape parameter ({', '.join(shape) or 'none'})"
            )
        try:
            low, high = ends
            low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        except (TypeError, ValueError):
            low = high = math.nan
        if not low < high:
            raise ValueError(f"bounds[{name!r}] must be (low, high) with low < high; got {ends!r}")
        checked[name] = low, high
    return checked
