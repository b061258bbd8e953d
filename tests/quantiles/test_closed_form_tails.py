import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from quantile_cases import SYMMETRIC, WITH_FORMULAS, floats
from scipy import stats

import gibbs

SIZES = np.array([1e-9, 0.004, 0.3, 1.0, 1.4, 2.5, 7.0, 11.9, 26.0, 80.0, 700.0, 1e5, 1e12, 1e30])


def test_known_hard_values():
    normal = gibbs.SquaredError().given(0.0)
    assert_allclose(normal.cdf(-8.0), 5.612148586491463e-30, rtol=1e-11)
    assert_allclose(normal.log_sf(80.0), -6405.6476168679055, rtol=1e-12)
    assert_allclose(normal.icdf(2.0**-70), -6.733274767114876, rtol=1e-11)
    assert gibbs.Huber(1.345).given(0.0).cdf(2000.0) == 1.0


@pytest.mark.parametrize("loss", SYMMETRIC, ids=repr)
def test_tails_match_mpmath(loss):
    p, tail = loss.given(0.0), SYMMETRIC[loss]
    small = floats(tail, SIZES)
    for got in (p.sf(SIZES), p.cdf(-SIZES)):
        assert_allclose(got, small, rtol=1e-12, atol=1e-320)
    assert_allclose(p.cdf(SIZES), 1 - small, rtol=1e-14)
    assert_allclose(p.log_sf(SIZES), floats(lambda u: mp.log(tail(u)), SIZES), rtol=1e-13)
    assert_allclose(p.log_cdf(SIZES), np.log1p(-small), rtol=1e-12, atol=1e-320)


@pytest.mark.parametrize("loss", SYMMETRIC, ids=repr)
def test_quantiles_have_the_tail_that_mpmath_finds(loss):
    q = np.array([1e-300, 1e-150, 1e-80, 1e-20, 1e-5, 0.01, 0.2, 0.4, 0.5 - 1e-9])
    p = loss.given(0.0)
    y = p.isf(q)
    finite = np.isfinite(y)
    assert finite.all() or floats(SYMMETRIC[loss], [1.7e308]) > q[~finite].max()
    assert_allclose(floats(SYMMETRIC[loss], y[finite]), q[finite], rtol=1e-11)
    assert_allclose(p.icdf(q), -y, rtol=0)
    assert p.icdf(0.5) == 0


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        (gibbs.SquaredError(), stats.norm(3, 2 / np.sqrt(2))),
        (gibbs.AbsoluteError(), stats.laplace(3, 2)),
        (gibbs.LogCosh(), stats.hypsecant(3, 2)),
        (gibbs.StudentT(4.5), stats.t(4.5, 3, 2)),
        (gibbs.Power(1.5), stats.gennorm(1.5, 3, 2)),
        (gibbs.Pinball(0.9), stats.laplace_asymmetric(3.0, 3, 2 / 0.3)),
        (gibbs.Barron(0.0), stats.cauchy(3, 2 * np.sqrt(2))),
    ],
    ids=lambda x: repr(x)[:24] if isinstance(x, gibbs.Loss) else "",
)
def test_matches_scipy(loss, peer):
    p, y, q = loss.given(3.0, scale=2.0), np.linspace(-9, 14, 47), np.linspace(0.01, 0.99, 15)
    assert_allclose(p.cdf(y), peer.cdf(y), rtol=1e-11)
    assert_allclose(p.sf(y), peer.sf(y), rtol=1e-11)
    assert_allclose(p.icdf(q), peer.ppf(q), rtol=1e-9)
    assert_allclose(p.interval(0.9), peer.interval(0.9), rtol=1e-9)


def test_pinball_keeps_both_tails_at_an_extreme_tau():
    p = gibbs.Pinball(1e-12).given(0.0)
    assert_allclose(p.cdf([0.0, 1.0]), [1e-12, 2e-12], rtol=1e-11)
    assert_allclose(p.icdf([1e-12, 3e-12]), [0, 2], rtol=1e-11, atol=1e-13)
    assert_allclose(p.log_sf(1e16), -1e4, rtol=1e-14)


def test_student_at_huge_df_and_past_the_overflow_of_the_square():
    assert_allclose(
        gibbs.StudentT(2.0**60).given(0.0).log_sf([1.0, 9.0, 50.0]), stats.norm.logsf([1, 9, 50]), 1e-13
    )
    assert_allclose(gibbs.StudentT(1.0).given(0.0).sf(1e300), 1e-300 / np.pi, rtol=1e-12)


def test_power_near_a_box():
    p = gibbs.Power(2000.0).given(0.0)
    assert_allclose(p.cdf(0.5), 0.5 + 0.25 / float(mp.gamma(1.0005)), rtol=1e-14)
    assert_allclose(p.icdf(p.cdf([-0.5, -1.001])), [-0.5, -1.001], rtol=1e-13)


@pytest.mark.parametrize("loss", [loss for loss in WITH_FORMULAS if loss.shape], ids=repr)
def test_a_shape_per_sample_gives_each_its_own_law(loss):
    ((name, value),) = loss.shape.items()
    values, y = value * np.array([1.0, 1.05, 1.1]), np.array([-1.5, 0.2, 1.1])
    together = loss.given(0.0, **{name: values})
    apart = [loss.given(0.0, **{name: v}).cdf(point) for v, point in zip(values, y, strict=True)]
    assert_allclose(together.cdf(y), apart, rtol=1e-14)
    assert_allclose(together.icdf(apart), y, rtol=1e-9)


@pytest.mark.parametrize("loss", SYMMETRIC, ids=repr)
def test_mass_of_wide_narrow_and_remote_ranges(loss):
    low = np.array([0.0, 0.3, 0.3, 1.2, 1.345 - 1e-8, 5.0, 30.0, 30.0, 2000.0])
    high = low + np.array([1e-30, 1e-13, 1e-4, 0.5, 2e-8, np.inf, 1e-11, 1.0, 1e-3])
    tail = SYMMETRIC[loss]
    with mp.workdps(90):
        beyond = [tail(mp.mpf(b)) if np.isfinite(b) else 0 for b in high]
        expected = [float(mp.log(tail(mp.mpf(a)) - rest)) for a, rest in zip(low, beyond, strict=True)]
    p = loss.given(0.0)
    assert_allclose(p.log_mass(low, high), expected, rtol=1e-13, atol=1e-10)
    assert_allclose(p.log_mass(-high, -low), expected, rtol=1e-13, atol=1e-10)
    assert_allclose(p.log_mass(-9.0, 9.0), np.log1p(-2 * floats(tail, [9.0])[0]), rtol=1e-11)
