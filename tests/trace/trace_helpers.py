"""Shared by the tests of tracing."""

from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
from scipy import special

from gibbs import _core
from gibbs._backends.formula import Formula
from gibbs._expr.tracing import trace


def formula(function, *shapes, residual=True):
    (expression,) = trace(function, [0] if residual else [0, 1], shapes)
    return Formula(expression, residual)


def outputs(kernel, args, wanted):
    """A dict of the wanted derivatives per sample, with the value under ()."""
    arrays = tuple(np.broadcast_arrays(*[np.asarray(x, float) for x in args]))
    derivatives = tuple(output for output in wanted if output)
    results = _core.evaluate(kernel, _core.ENERGY, arrays, derivatives)
    return dict(zip([(), *derivatives], results if derivatives else [results], strict=True))


def in_u(kernel, u, *shapes):
    """The value, slope and curvature of a residual loss."""
    return tuple(outputs(kernel, (u, 0, 1, *shapes), [(0,), (0, 0)]).values())


def every_output(n_args):
    return [output for order in range(3) for output in combinations_with_replacement(range(n_args), order)]


class Exact:
    """mpmath under NumPy's and SciPy's names."""

    abs, minimum, maximum = abs, min, max
    gammaln, arctan, arcsinh = map(staticmethod, (mp.loggamma, mp.atan, mp.asinh))
    logaddexp = staticmethod(lambda a, b: mp.log(mp.exp(a) + mp.exp(b)))
    xlogy = staticmethod(lambda a, b: a * mp.log(b))
    xlog1py = staticmethod(lambda a, b: a * mp.log1p(b))
    expit = staticmethod(lambda x: 1 / (1 + mp.exp(-x)))
    where = staticmethod(lambda condition, a, b: a if condition else b)

    def __getattr__(self, name):
        return getattr(mp, name)


class Traced:
    def __getattr__(self, name):
        return getattr(np, name, None) or getattr(special, name)
