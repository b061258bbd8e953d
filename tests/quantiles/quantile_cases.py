"""Losses with exact tails, and each way of computing them, forced."""

import mpmath as mp
import numpy as np

import gibbs
from gibbs import _core
from gibbs._algorithms.quantiles import tables
from gibbs._algorithms.quantiles.integrals import Integrals
from gibbs._algorithms.quantiles.stated import stated_method
from gibbs._native import table


def normal_tail(u):
    return mp.erfc(u / mp.sqrt(2)) / 2


def huber_tail(delta):
    def beyond(u):
        d = mp.mpf(delta)
        core = mp.sqrt(2 * mp.pi) * (normal_tail(u) - normal_tail(d)) if u < d else 0
        return core + mp.exp(d * d / 2 - d * max(u, d)) / d

    return lambda u: beyond(u) / (2 * beyond(mp.mpf(0)))


def student_tail(df):
    return lambda u: mp.betainc(mp.mpf(df) / 2, 0.5, 0, df / (df + u * u), regularized=True) / 2


def power_tail(p):
    return lambda u: mp.gammainc(1 / mp.mpf(p), u**p, mp.inf, regularized=True) / 2


# Symmetric losses, with P(u > size) for size >= 0.
SYMMETRIC = {
    gibbs.SquaredError(): lambda u: mp.erfc(u) / 2,
    gibbs.AbsoluteError(): lambda u: mp.exp(-u) / 2,
    gibbs.Huber(1.345): huber_tail(1.345),
    gibbs.Huber(0.01): huber_tail(0.01),
    gibbs.Huber(12.0): huber_tail(12.0),
    gibbs.LogCosh(): lambda u: 2 / mp.pi * mp.atan(mp.exp(-u)),
    gibbs.StudentT(0.3): student_tail(0.3),
    gibbs.StudentT(1.0): student_tail(1.0),
    gibbs.StudentT(4.5): student_tail(4.5),
    gibbs.StudentT(300.0): student_tail(300.0),
    gibbs.Power(0.4): power_tail(0.4),
    gibbs.StudentT(np.inf): normal_tail,
    gibbs.EpsilonInsensitive(0.5): lambda u: (1.5 - u if u < 0.5 else mp.exp(0.5 - u)) / 3,
    gibbs.Power(1.5): power_tail(1.5),
    gibbs.Power(8.0): power_tail(8.0),
}
WITH_FORMULAS = [*SYMMETRIC, gibbs.Pinball(0.9), gibbs.Pinball(1e-4)]
OPERATIONS = {
    name: getattr(table, name.upper()) for name in ("cdf", "sf", "log_cdf", "log_sf", "icdf", "isf")
}


def by_table(p, operation, *points):
    """From the table alone: NaN where it would hand over."""
    f, scale, *shapes = p._args
    if p.loss._family.is_residual:
        kernel = tables.standard_kernel(p.loss._family, f, scale, tables.single_values(shapes))
    else:
        kernel = tables.own_kernel(p.loss._family, tables.single_values(p._args))
    return _core.evaluate(kernel, operation, (points[0], f, scale, *points[1:]))


def by_law(law, p, operation, *points):
    columns = tuple(np.array(x, float).ravel() for x in np.broadcast_arrays(*points, *p._args))
    with np.errstate(all="ignore"):
        return law.answer(operation, columns[: len(points)], columns[len(points) :])


def by_formula(p, operation, *points):
    return by_law(stated_method(p.loss._family), p, operation, *points)


def by_quadrature(p, operation, *points):
    return by_law(Integrals(p.loss._family), p, operation, *points)


def floats(function, points):
    with mp.workdps(50):
        return np.array([float(function(mp.mpf(float(x)))) for x in points])
