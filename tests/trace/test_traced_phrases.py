"""Library functions that a trace spells out, and phrases that it rewrites, through the public interface."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from trace_helpers import formula, in_u

import gibbs

KNOTS, HEIGHTS = [-2.0, -0.5, 0.0, 3.0], [4.0, 0.5, 0.0, 6.0]


def test_log_ndtr_and_its_derivatives():
    points = np.array([-1e4, -50, -20.001, -19.999, -5, 0, 3, 30])
    with mp.workdps(60):
        value = [mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)) for x in points]
        slope = [mp.npdf(x) / mp.ncdf(x) for x in points]
        curvature = [-s * (s + x) for s, x in zip(slope, points, strict=True)]
    got = in_u(formula(special.log_ndtr).kernel, points)
    for found, expected, rtol in zip(got, (value, slope, curvature), (1e-12, 1e-12, 1e-10), strict=True):
        assert_allclose(found, np.array(expected, float), rtol=rtol)


def test_skew_normal_compiles():
    loss = gibbs.from_residual(lambda u, a: u * u / 2 - special.log_ndtr(a * u), a=3.0)
    y = np.array([-100.0, -1.0, 0.0, 2.0])
    assert loss.compiled
    assert_allclose(loss.given(0.0).log_prob(y), stats.skewnorm.logpdf(y, 3), rtol=1e-12)


@pytest.mark.parametrize("ends", [{}, {"left": np.inf, "right": 7.0}])
def test_interp_values_and_slopes(ends):
    points = np.array([-3, -1, -0.25, 1, 4, *KNOTS, np.nan])
    value, slope, _ = in_u(formula(lambda u: np.interp(u, KNOTS, HEIGHTS, **ends)).kernel, points)
    assert_allclose(value, np.interp(points, KNOTS, HEIGHTS, **ends), rtol=1e-15)
    assert_allclose(slope[:5], [0, -7 / 3, -1, 2, 0], rtol=1e-15)


def test_interp_heights_may_be_shapes():
    loss = gibbs.from_residual(lambda u, h: np.interp(u, [-1, 0, 1], [h, 0, h]), h=2.0, support=(-1, 1))
    logp, grad = loss.given(0.0).log_prob_and_grad(0.5, wrt="h")
    assert_allclose([logp, grad], [-1 - np.log(-np.expm1(-2)), -1 / np.expm1(2)], rtol=1e-10)


@pytest.mark.parametrize(
    "options",
    [{"xp": [0, 1], "period": 2}, {"xp": [1, 1]}, {"xp": np.arange(65)}, {"xp": [0, 1], "fp": [0, np.inf]}],
)
def test_other_interpolations_are_called_in_python(options):
    options = {"fp": np.arange(len(options["xp"]))} | options
    with pytest.warns(gibbs.SlowLossWarning, match="interp"):
        loss = gibbs.from_residual(lambda u: np.interp(u, **options))
    assert loss.given(0.0).energy(0.5) == np.interp(0.5, **options)


def test_power_of_a_square_neither_overflows_nor_underflows():
    p = gibbs.from_residual(lambda u: (u * u) ** 0.25).given(0.0)
    assert_allclose(p.energy([-1e200, 1e-200]), [1e100, 1e-100], rtol=1e-13)
    assert p.fisher() == np.inf


@pytest.mark.parametrize("function", [lambda u: np.mean(u**2), lambda u: np.square(u).sum()])
def test_a_sum_over_samples_gets_advice(function):
    with pytest.warns(gibbs.SlowLossWarning, match="leave sums to reduce="):
        loss = gibbs.from_residual(function)
    assert loss.given(0.0).energy([1.0, 2.0]).tolist() == [1, 4]


@pytest.mark.parametrize(
    "function",
    [
        np.linalg.norm,
        lambda u: np.linalg.norm(u, axis=-1),
        lambda u: np.max(np.abs(u)),
        lambda u: np.abs(u).max(),
        lambda u: np.log1p(np.sum(u * u)),
        lambda u: np.sqrt(u @ u),
    ],
)
def test_a_function_that_couples_coordinates_is_refused(function):
    with pytest.raises(ValueError, match="couples the coordinates"):
        gibbs.from_residual(function)


@pytest.mark.parametrize(
    "function", [lambda u: np.max([u, -u]), lambda u: np.abs(np.asarray(u, float)).max()]
)
def test_a_reduction_that_a_trace_cannot_see_is_refused_for_vectors(function):
    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_residual(function)
    assert loss.given(0.0).energy([3.0, -4.0]).tolist() == [3, 4]
    with pytest.raises(ValueError, match="couples the coordinates"):
        loss.given(np.zeros(2), event_ndim=1)
