"""Which families contain which."""

import math
from collections.abc import Mapping

import numpy as np

from gibbs._base.arrays import Values
from gibbs._distribution.distribution import Loss
from gibbs._families.absolute_error import AbsoluteError
from gibbs._families.barron import Barron
from gibbs._families.combinators.base import Combinator
from gibbs._families.combinators.transformed import Transformed, transformation_of
from gibbs._families.combinators.zeros import Hurdle, ZeroInflated, gives_zero
from gibbs._families.epsilon_insensitive import EpsilonInsensitive
from gibbs._families.huber import Huber
from gibbs._families.log_normal import LogNormal
from gibbs._families.negative_binomial import NegativeBinomial
from gibbs._families.normal import Normal
from gibbs._families.pinball import Pinball
from gibbs._families.poisson import Poisson
from gibbs._families.power import Power
from gibbs._families.squared_error import SquaredError
from gibbs._families.student_t import StudentT
from gibbs._model.loss import family_of, with_shape

# The shape at which the second family becomes the first, up to its scale.
_SPECIAL_CASES: dict[tuple[type, type], dict[str, float]] = {
    (Poisson, NegativeBinomial): {"theta": math.inf},
    (SquaredError, SquaredError): {},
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
    if {type(inner), type(outer)} == {LogNormal, Transformed}:
        inner, outer = (Transformed(Normal(), np.log) if type(x) is LogNormal else x for x in (inner, outer))
    if not isinstance(outer, Combinator):
        first, second = (SquaredError if type(loss) is Normal else type(loss) for loss in (inner, outer))
        return _SPECIAL_CASES.get((first, second))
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
