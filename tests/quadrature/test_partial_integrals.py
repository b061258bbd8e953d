"""What quantiles and moments are built on: integrals over part of the support, expectations, and surveys."""

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs
from gibbs import _core
from gibbs._algorithms import integration


def log_integral(loss, low, high, y=0.0, **options):
    args = (y, 0.0, 1.0, *loss.shape.values(), np.asarray(low, float), np.asarray(high, float))
    return _core.evaluate(integration.log_integral_kernel(loss._family, **options), _core.LOG_PARTITION, args)


def mean(loss, function, **options):
    g = gibbs.from_loss(lambda y, f: function(y))._family.energy.kernel
    kernel = integration.expectation_kernel(loss._family, g, (1, 2), **options)
    return _core.evaluate(kernel, _core.ENERGY, (0.0, 0.0, 1.0, *loss.shape.values()))


def test_far_tails_keep_their_relative_accuracy():
    x = np.array([-3, 0, 8, 80, 2000, 1e6])
    exact = np.log(np.sqrt(np.pi) / 2 * special.erfcx(x))
    assert_allclose(log_integral(gibbs.SquaredError(), x, inf), exact - x * x, rtol=1e-13, atol=1e-10)
    assert_allclose(log_integral(gibbs.SquaredError(), x, inf, y=x, anchored=True), exact, atol=1e-10)
    x = np.array([1, 1e10, 1e100, 1e200])
    assert_allclose(log_integral(gibbs.StudentT(1), -inf, -x), np.log(np.arctan(1 / x)), atol=1e-10)


def test_tails_beyond_overflow_are_extrapolated():
    x = np.array([1e295, 1e299, 1e307, 1.7e308])
    assert_allclose(log_integral(gibbs.StudentT(1), x, inf), -np.log(x), rtol=1e-11)
    assert_allclose(log_integral(gibbs.StudentT(1), -inf, x), np.log(np.pi), rtol=1e-11)
    heavy = gibbs.from_residual(lambda u: 0.51 * np.log1p(u * u))
    x = np.array([1e140, 1e152, 1.3e154, 1e155, 1e250])
    tail, z = 50 * x**-0.02, special.beta(0.5, 0.01)
    assert_allclose(log_integral(heavy, -inf, -x), np.log(tail), atol=1e-10)
    assert_allclose(log_integral(heavy, -inf, x), np.log(z - tail), atol=1e-10)
    assert_allclose(log_integral(heavy, -x, x), np.log(z - 2 * tail), atol=1e-10)
    assert_allclose(log_integral(heavy, x, 3 * x), np.log(tail * (1 - 3**-0.02)), atol=1e-10)
    x = np.array([700, 710.4, 800, 1e6])
    with pytest.warns(gibbs.SlowLossWarning):
        secant = gibbs.from_residual(lambda u: np.log(np.cosh(np.asarray(u, float))))
        bent = gibbs.from_residual(lambda u: np.log(np.cosh(np.asarray(u, float))) + u * u / 1e3)
    assert_allclose(log_integral(secant, x, inf), np.log(2) - x, rtol=1e-11)
    assert_allclose(log_integral(secant, x, x + 1), np.log(2 - 2 / np.e) - x, rtol=1e-11)
    assert log_integral(gibbs.SquaredError(), 1e200, inf) == -inf
    assert log_integral(gibbs.from_residual(lambda u: np.where(u < 3, u * u, inf)), 4, inf) == -inf
    with pytest.raises(gibbs.IntegrationError, match="overflows"):
        log_integral(bent, 800, inf)


@pytest.mark.parametrize("shape", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("pole", [0.0, 3.0])
def test_ranges_beside_a_pole(pole, shape):
    loss = gibbs.from_loss(lambda y, f: y - pole + (1 - shape) * np.log(y - pole), support=(pole, inf))
    y = pole + (np.geomspace(1e-15, 1, 31) if pole else np.array([5e-324, 1e-310, 1e-300, 1e-295, 1e-250]))
    exact = [float(mp.log(mp.gammainc(shape, 0, distance))) for distance in y - pole]
    assert_allclose(log_integral(loss, -inf, y), exact, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("support", [(0, inf), gibbs.Integers(1)])
def test_a_tail_that_falls_faster_than_floats_can_follow(support):
    loss = gibbs.from_loss(lambda y, f: y - 2 * np.log(y), support=support)
    x = np.geomspace(1e13, 1e300, 60)
    assert_allclose(log_integral(loss, x, inf), 2 * np.log(x) - x, rtol=1e-12)


@pytest.mark.parametrize("half_width", [2.0**-45, 2e-9, 1e-7, 1e-5, 0.3])
def test_ranges_around_a_pole(half_width):
    loss = gibbs.from_residual(lambda u: 0.5 * np.log(np.abs(u - 1)) + np.abs(u - 1))
    low, high = 1 - half_width, 1 + half_width
    exact = mp.log(mp.gammainc(0.5, 0, 1 - low) + mp.gammainc(0.5, 0, high - 1))
    assert log_integral(loss, low, high) == pytest.approx(float(exact), rel=1e-10)


def test_ranges_that_stop_just_short_of_a_pole():
    loss = gibbs.from_loss(lambda y, f: np.log(y * (1 - y)) / 2, support=(0, 1))
    y = 1 - np.geomspace(2e-16, 1e-3, 40)
    tail = 2 * np.arcsin(np.sqrt(1 - y))
    assert_allclose(log_integral(loss, y, 1), np.log(tail), rtol=1e-10)
    assert_allclose(log_integral(loss, 0, y), np.log(np.pi - tail), rtol=1e-10)
    inner = gibbs.from_residual(lambda u: np.log(np.abs(u - 1)) / 2 + np.abs(u - 1))
    tail = np.log(np.sqrt(np.pi) * special.erf(np.sqrt(1 - y)))
    assert_allclose(log_integral(inner, y, 1), tail, rtol=1e-10)
    assert_allclose(
        log_integral(inner, 1, 2 - y), np.log(np.sqrt(np.pi) * special.erf(np.sqrt(2 - y - 1))), rtol=1e-10
    )


def test_a_mean_that_comes_from_a_very_light_atom():
    for rate in (500, 600, 650, 700):
        loss = gibbs.from_loss(lambda y, f, rate: rate * y, support=gibbs.Integers(0), rate=rate)
        assert mean(loss, np.square) == pytest.approx(np.exp(-rate), rel=1e-10, abs=0)


@pytest.mark.parametrize("end", [10.0, 80.0, 1e3, 1e5])
def test_a_sliver_at_an_end_far_in_a_tail(end):
    high = end * (1 + np.geomspace(1e-15, 1e-9, 13))
    found = log_integral(gibbs.SquaredError(support=(end, inf)), end, high, y=end, anchored=True)
    exact = [float(mp.log(mp.quad(lambda t: mp.exp(-t * (2 * end + t)), [0, x - end]))) for x in high]
    assert_allclose(found, exact, rtol=1e-10)


def test_ends_of_partial_integrals():
    assert_array_equal(
        log_integral(gibbs.Huber(support=(0, 1)), [1, 0.5, 2, nan], [3, 0.5, 1, 1]), [-inf, -inf, -inf, nan]
    )
    for support in (gibbs.Integers(0), gibbs.Finite(range(5))):
        found = log_integral(gibbs.AbsoluteError(support=support), [1, 0.5, 1.2, -inf], [2, 2.5, 1.8, 0])
        assert_allclose(found, [-2, np.logaddexp(-1, -2), -inf, 0], atol=1e-15)


@pytest.mark.parametrize(
    ("loss", "function", "expected"),
    [
        (gibbs.SquaredError(), lambda y: y**4, 0.75),
        (gibbs.SquaredError(), lambda y: np.exp(20 * y), np.exp(100)),
        (gibbs.SquaredError(), lambda y: np.log(np.abs(y)), special.digamma(0.5) / 2),
        (gibbs.SquaredError(), lambda y: np.abs(y) ** -0.9, special.gamma(0.05) / np.sqrt(np.pi)),
        (gibbs.AbsoluteError(), lambda y: np.maximum(y - 30, 0), np.exp(-30) / 2),
        (gibbs.StudentT(2.02), lambda y: y * y, 101),
        (gibbs.StudentT(2), lambda y: y * y, inf),
        (gibbs.StudentT(1), lambda y: -np.abs(y), -inf),
        (gibbs.StudentT(1), lambda y: y, nan),
        (gibbs.StudentT(30), np.exp, inf),
        (gibbs.AbsoluteError(), lambda y: np.exp(1.5 * y), inf),
        (gibbs.AbsoluteError(), lambda y: np.exp(0.99 * y), 1 / (1 - 0.99**2)),
        (gibbs.AbsoluteError(support=(0, 1)), lambda y: 1 / y, inf),
        (gibbs.AbsoluteError(), lambda y: np.where(y > 3, inf, 0.0), inf),
        (gibbs.AbsoluteError(support=gibbs.Integers(0)), lambda y: y, 1 / np.expm1(1)),
        (gibbs.StudentT(1, support=gibbs.Integers(0)), lambda y: y, inf),
        (gibbs.AbsoluteError(support=gibbs.Finite([-1, 1])), np.exp, np.cosh(1)),
    ],
)
@pytest.mark.parametrize("dense_scan", [False, True])
def test_expectations(loss, function, expected, dense_scan):
    assert_allclose(mean(loss, function, dense_scan=dense_scan), expected, rtol=2e-10)


def test_survey_of_two_wells_and_a_heavy_tail():
    loss = gibbs.from_residual(lambda u: np.minimum(0.51 * np.log1p(u * u), (u - 1000) ** 2 + 1))
    found = integration.survey(loss._family)
    assert_allclose(found.modes, [0, 1000], atol=0.2)
    assert_allclose([tail.exponent for tail in found.tails], 1.02)
    masses = [*found.log_masses, *(tail.log_rest for tail in found.tails)]
    assert special.logsumexp(masses) == pytest.approx(found.log_z, abs=1e-12)


def test_survey_masses_are_those_of_its_panels():
    found = integration.survey(gibbs.AbsoluteError(support=(-1, inf))._family, f=2.0)
    assert_allclose(np.exp(found.log_masses) / 2, np.diff(stats.laplace(2).cdf(found.edges)), atol=1e-14)
    assert 2.0 in found.breaks
