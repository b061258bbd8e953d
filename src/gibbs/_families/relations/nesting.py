"""Which families contain which."""

import math
from collections.abc import Mapping

from gibbs._base.arrays import Values
from gibbs._distribution.distribution import Loss
from gibbs._families.absolute_error import AbsoluteError
from gibbs._families.barron import Barron
from gibbs._families.combinators.base import Combinator
from gibbs._families.combinators.transformed import Transformed, transformation_of
from gibbs._families.combinators.zeros import Hurdle, ZeroInflated, gives_zero
from gibbs._families.epsilon_insensitive import EpsilonInsensitive
from gibbs._families.huber import Huber
from gibbs._families.pinball import Pinball
from gibbs._families.power import Power
from gibbs._families.squared_error import SquaredError
from gibbs._families.student_t import StudentT
from gibbs._model.loss import family_of, with_shape

# The shape at which the second family becomes the first, up to its scale.
_SPECIAL_CASES: dict[tuple[type, type], dict[str, float]] = {
    (SquaredError, StudentT): {"df": math.inf},
    (SquaredError, Huber): {"delta": math.inf},
    (SquaredError, Power): {"p": 2.0},
    (SquaredError, Barron): {"alpha": 2.0},
    (AbsoluteError, Pinball): {"tau": 0.5},
    (AbsoluteError, Power): {"p": 1.0},
    (AbsoluteError, EpsilonInsensitive): {"epsilon": 0.0},
    (AbsoluteError, Huber): {"delta": 0.0},
}


def special_case(inner: Loss, outer: Loss) -> Mapping[str, Values] | None:
    """The values of ``outer``'s shapes at which it is ``inner``, if there are any."""
    is_alike = type(inner) is type(outer) and inner.shape.keys() == outer.shape.keys()
    if inner == outer or (is_alike and with_shape(outer, **inner.shape) == inner):
        return inner.shape
    if not isinstance(outer, Combinator):
        return _SPECIAL_CASES.get((type(inner), type(outer)))
    if isinstance(inner, Combinator) and _combine_alike(inner, outer):
        own = {name: value for name, value in inner.shape.items() if name not in inner.loss.shape}
        found = special_case(inner.loss, outer.loss)
    elif isinstance(outer, ZeroInflated):
        own, found = {"zero": 0.0}, special_case(inner, outer.loss)
    else:
        return None
    return None if found is None else {**found, **own}


def _combine_alike(a: Combinator, b: Combinator) -> bool:
    if isinstance(a, Transformed) and isinstance(b, Transformed):
        return transformation_of(a) == transformation_of(b)
    # Over a density, a hurdle is an inflation.
    return type(a) is type(b) or (
        {type(a), type(b)} == {Hurdle, ZeroInflated} and not gives_zero(family_of(a.loss))
    )
