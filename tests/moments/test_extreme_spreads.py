"""Summaries of densities so wide or so narrow that their squares, or the floats near them, give out."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gibbs

ROOT2 = np.sqrt(2)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (gibbs.Huber(1e-200).given(0.0), ROOT2 * 1e200),
        (gibbs.Pinball(1e-200).given(0.0), 1e200),
        (gibbs.EpsilonInsensitive(1e200).given(0.0), 1e200 / np.sqrt(3)),
        (gibbs.Power(0.01).given(0.0), float(mp.sqrt(mp.gamma(300) / mp.gamma(100)))),
        (gibbs.Poisson().given([-800.0, 800.0]), np.exp([-400.0, 400.0])),
        (gibbs.BinaryCrossEntropy().given([-800.0, 0.0]), [np.exp(-400.0), 0.5]),
        (gibbs.from_norm(lambda r: r * 1e-200).given([0.0, 0.0]), np.sqrt(3) * 1e200),
    ],
)
def test_std_is_found_where_the_variance_is_out_of_range(distribution, expected):
    assert_allclose(distribution.std(), expected, rtol=1e-10)


@pytest.mark.parametrize("width", [1e-200, 1e110, 1e153, 1e155, 1e200, 1e290])
def test_std_of_a_user_loss_of_any_width(width):
    normal = gibbs.from_loss(lambda y, f: ((y - f) / width) ** 2)
    assert_allclose(normal.given(0.0).std(), width / ROOT2, rtol=1e-9)


def test_a_wide_heavy_tail_has_a_variance_only_if_a_narrow_one_does():
    student = gibbs.from_loss(lambda y, f: (f + 1) / 2 * np.log1p((y / 1e160) ** 2 / f))
    assert_allclose(student.given([5.0, 1.5]).std(), [1e160 * np.sqrt(5 / 3), np.inf], rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-8, 1e-11, 1e-14, 1e-100])
@pytest.mark.parametrize("f", [0.5, [0.3, 0.5]])
def test_a_narrow_peak_on_an_interval(f, scale):
    peak = gibbs.SquaredError(support=(0, 1)).given(f, scale=scale)
    assert_allclose(peak.std(), scale / ROOT2, rtol=1e-9)
    assert_allclose(peak.mean(), f, rtol=1e-14)
    assert_allclose(peak.entropy(), np.log(scale * np.sqrt(np.pi * np.e)), rtol=1e-9)
    assert_allclose(peak.fisher(), 2 / scale**2, rtol=1e-8)
    assert_allclose(peak.crps(f), scale * (ROOT2 - 1) / np.sqrt(2 * np.pi), rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-8, 1e-14])
def test_a_narrow_peak_pressed_against_either_end(scale):
    pressed = gibbs.SquaredError(support=(0, 1)).given([-1.0, 2.0], scale=scale)
    assert_allclose(pressed.std(), scale**2 / 2, rtol=1e-9)


@pytest.mark.parametrize("alpha", [2e-4, 1e-3, 0.019, 0.021])
def test_barron_near_cauchy(alpha):
    b = 2 - mp.mpf(alpha)

    def moment(k):
        def integrand(t):
            return mp.exp((k + 1) * t - b / alpha * mp.expm1(alpha / 2 * mp.log1p(mp.exp(2 * t) / b)))

        return mp.quad(integrand, [-40, -10, -3, 0, 3, 10, *np.linspace(20, 1 / alpha + 80, 25)])

    expected = float(mp.sqrt(moment(2) / moment(0)))
    assert_allclose(gibbs.Barron(alpha).given(0.0).std(), expected, rtol=1e-9)


def test_barron_variance_beyond_the_largest_float():
    assert gibbs.Barron(1e-9).given(0.0).var() == np.inf
    assert_allclose(gibbs.Barron([0.0, 1e-9, 2.0]).given(0.0).var(), [np.nan, np.inf, 1.0], rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "support"),
    [
        (lambda u: 1.999e3 * np.expm1(5e-4 * np.log1p(u * u / 1.999)), None),
        (lambda u: 5e3 * np.expm1(2e-4 * np.log1p(u * u / 2)), None),
        (lambda u: np.log(u) + np.log(u) ** 2 / 450, (0, np.inf)),
    ],
    ids=["Barron at 1e-3", "Barron at 4e-4", "log-normal"],
)
def test_a_variance_that_converges_beyond_the_floats_is_not_called_infinite(function, support):
    with pytest.raises(gibbs.IntegrationError, match="still steepening"):
        gibbs.from_residual(function, support=support).given(0.0).var()


def test_a_tail_that_levels_off_too_heavy_has_no_variance():
    def energy(u, a):
        return a * np.log(3 + np.abs(u)) - np.log(np.log(3 + np.abs(u)))

    assert np.all(gibbs.from_residual(energy, a=3.0).given(0.0, a=[2.5, 3.0]).var() == np.inf)


@pytest.mark.parametrize("df", [2.01, 2.001, 2.0001])
def test_a_variance_that_barely_exists(df):
    mean = 2 * mp.sqrt(df) / ((df - 1) * mp.beta(df / 2, 0.5))
    found = gibbs.StudentT(df, support=(0, np.inf)).given(0.0).var()
    assert_allclose(found, float(df / (df - 2) - mean**2), rtol=1e-10)
