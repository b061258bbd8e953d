"""A loss on a monotone function of the outcome."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from gibbs._algorithms.composition.members import Member, Numbers
from gibbs._algorithms.composition.monotone import Monotone
from gibbs._algorithms.laws import law_of
from gibbs._algorithms.quantiles import dispatch
from gibbs._base.arrays import Array, Values
from gibbs._base.storage import State, public
from gibbs._distribution.distribution import Loss
from gibbs._expr.expression import Expression
from gibbs._expr.symbol import UntraceableError
from gibbs._expr.tracing import trace
from gibbs._families.combinators.base import Combinator, combined, reshaped
from gibbs._model.family import Batch, Combination, Family
from gibbs._model.parameter import Link
from gibbs._model.support import Reals
from gibbs._native.table import ICDF, ISF


@public
class Transformed(Combinator):
    """``fn(y)`` follows ``loss``. The Jacobian is included, so this is a density of y itself.

    Parameters
    ----------
    loss
        A loss on a real number. Its prediction f and its scale are those of ``fn(y)``.
    fn
        Written in NumPy's elementwise functions. It must take one interval of y, which becomes the support,
        monotonically onto the whole of the loss's support.

    Examples
    --------
    >>> log_laplace = gibbs.Transformed(gibbs.AbsoluteError(), np.log)
    >>> log_laplace.support, log_laplace.given(0.0).cdf([0.5, 2.0])
    ((0.0, inf), array([0.25, 0.75]))
    """

    def __init__(self, loss: Loss, fn: Callable[..., object]) -> None:
        self._expression = _traced(fn)
        self._set_up(loss, partial(_family, self._expression))

    def _arguments(self) -> State:
        return {"loss": self._inner, "fn": self._expression.steps}

    def __repr__(self) -> str:
        return f"Transformed({self._inner!r}, lambda y: {self._expression.text({0: 'y'})})"


def transformation_of(loss: Transformed) -> Expression:
    return loss._expression


def _traced(fn: object) -> Expression:
    # A pickle holds the steps.
    if isinstance(fn, tuple):
        return Expression.checked(fn, [0])
    if not callable(fn):
        raise TypeError(f"fn must be a function of y, such as np.log; got {fn!r:.80}")
    try:
        return trace(fn, [0], ())[0]
    except UntraceableError as error:
        raise TypeError(f"fn must be written in NumPy's elementwise functions, but it {error}") from error


@lru_cache(64)
def _family(expression: Expression, inner: Family) -> Family:
    if inner.support.is_discrete or inner.has_atom:
        raise TypeError(
            f"Transformed needs a loss that has a density everywhere, and {inner.name} has masses; "
            "put ZeroInflated or Hurdle around it, not inside"
        )
    fn = Monotone(expression, inner.support.limits)
    support = Reals(*fn.domain)
    rest = cache(partial(reshaped, inner, lambda energy, y: energy(fn(y)) - fn.log_slope(y), support))
    return combined(
        "Transformed",
        Combination(inner, partial(_log_prob, fn), partial(_log_mass, fn), fn),
        support,
        (inner.f._replace(link=Link(*fn.domain)), *inner.parameters[1:]),
        lambda args: rest()(args),
        quantile=partial(_quantile, fn),
        fisher=lambda member: law_of(Batch(*member)).summary("fisher"),
    )


def _log_prob(fn: Monotone, member: Member, y: Array, chosen: Values) -> Array:
    is_inside = (y >= fn.first) & (y <= fn.last)
    y = np.where(is_inside, y, fn.middle)
    value = member.log_prob(fn(y), np.logical_and(chosen, is_inside)) + fn.log_slope(y)
    return np.where(is_inside, value, -math.inf)


def _log_mass(fn: Monotone, member: Member, low: Values, high: Values, chosen: Values) -> Array:
    low, high = (fn.extended(end) for end in (low, high)[:: fn.sign])
    # Rounding may swap the images of close ends.
    return member.log_mass(
        low, high if isinstance(low, float) or isinstance(high, float) else np.maximum(low, high), chosen
    )


def _quantile(fn: Monotone, member: Numbers, q: Array, upper: bool) -> Array:
    return fn.inverse(dispatch.evaluate(*member, ISF if upper == (fn.sign > 0) else ICDF, q))
