"""Tweedie against its definition as a Poisson number of gammas."""

from functools import cache
from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
import pytest
from matrix import tweedie
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import gibbs
from gibbs._algorithms import outcomes
from gibbs._distribution.likelihood import batch_of

# (y, f, power, dispersion): few terms and many, a comb and a pole, and each side of each change of method.
POINTS = [
    *((0.0, 0.3, 1.5, 2.0), (1e-200, 0.0, 1.3, 1.0), (1e-200, 2.0, 1.99, 50.0), (3.0, -20.0, 1.7, 0.5)),
    *((0.6, 0.0, 1.01, 1.0), (1.5, 0.0, 1.01, 1.0), (37.3, 3.5, 1.01, 1.0), (0.5, 0.0, 1.99, 1.1)),
    *((1.0, 0.1, 1.01, 0.00405), (1.0, 0.1, 1.01, 0.00403), (1.0, 0.1, 1.99, 1.02), (1.0, 0.1, 1.99, 1.0)),
    *((1.0, 0.1, 1.5, 0.0401), (1.0, 0.1, 1.5, 0.0399), (1.0, 0.0, 1.16, 0.074), (2.0001, 0.7, 1.0001, 1.0)),
]
MODELS = [(0.3, 1.5, 2.0), (1.0, 1.01, 1.0), (0.0, 1.99, 1.0), (-6.0, 1.2, 3.0), (2.0, 1.6, 0.01)]


@cache
@mp.workdps(40)  # whoever asks first: differences need every digit
def exact(y, f, power, dispersion):
    return -tweedie(mp.mpf(y), mp.mpf(f), 1, mp.mpf(power), mp.mpf(dispersion))


def test_log_density(isa):
    tiny = [(1.001, 0.0, 1.01, 1e-5), (0.97, 0.0, 1.99, 0.01), (2.003, 0.69, 1.5, 1e-4)]
    with mp.workdps(30):
        expected = [float(exact(*point)) for point in POINTS + tiny]
    y, f, power, dispersion = np.transpose(POINTS + tiny)
    together = gibbs.Tweedie().given(f, power=power, dispersion=dispersion).log_prob(y)
    alone = [gibbs.Tweedie(*shape).given(f).log_prob(y) for y, f, *shape in POINTS + tiny]
    assert_allclose([together, alone], [expected] * 2, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
@pytest.mark.parametrize("dispersion", [1e-9, 1e-14, 1e-300])
def test_a_tiny_dispersion(power, dispersion):
    """The saddlepoint's error is then a known multiple of the dispersion."""
    y, f = 1.0, 1.5 * dispersion**0.5
    p = gibbs.Tweedie(power, dispersion).given(f)
    value, slope = p.log_prob_and_grad(y, "dispersion")
    with mp.workdps(340):
        a, mean = mp.mpf(power), mp.exp(f)
        half = (1 / ((1 - a) * (2 - a)) - mean ** (1 - a) / (1 - a) + mean ** (2 - a) / (2 - a)) / dispersion
        error = a * (a - 3) / 24 * dispersion
        assert_allclose(value, float(-half - mp.log(2 * mp.pi * dispersion) / 2 + error), rtol=1e-13)
        assert_allclose(slope * dispersion, float(half - 0.5 + error), rtol=1e-12)


@pytest.mark.parametrize("point", POINTS[:1] + POINTS[3:])
def test_derivatives(point):
    names = ("y", "f", "power", "dispersion")[point[0] == 0 :]
    wanted = [*zip(names), *combinations_with_replacement(names, 2)]
    batch = batch_of(gibbs.Tweedie(*point[2:]).given(point[1]))
    found = outcomes.derivatives(batch, point[0], wanted)[1:]
    with mp.workdps(40):
        step = mp.mpf("1e-13")

        def slope(moves, *by):
            if not by:
                moved = (x + step * moves.count(n) - step * moves.count(-n) for n, x in enumerate(point, 1))
                return exact(*moved)
            n = 5 - len(names) + names.index(by[0])
            return (slope([*moves, n], *by[1:]) - slope([*moves, -n], *by[1:])) / (2 * step)

        expected = [float(slope([], *by)) for by in wanted]
    assert_allclose(found[: len(names)], expected[: len(names)], rtol=1e-10, atol=1e-10)
    # A curvature near 0 is a difference of terms as large as the others, or as 1 / (2 − power)².
    size = max(np.abs(expected).max(), (2 - point[2]) ** -2)
    assert_allclose(found, expected, rtol=1e-10, atol=1e-13 * size)
    # With the power held fixed, the terms come from a table.
    alone = outcomes.derivatives(batch, point[0], [("dispersion", "dispersion")])[1]
    assert_allclose(alone, expected[-1], rtol=1e-10, atol=1e-10)


def test_special_values():
    p = gibbs.Tweedie().given([0.0, 0.0, -np.inf, -np.inf, np.inf, np.inf])
    assert_array_equal(p.log_prob([-1, np.inf, 0, 1, 0, 1]), [-np.inf, -np.inf, 0, *[-np.inf] * 3])
    assert_array_equal(p.cdf([-1, np.inf, 0, 1, 0, 1]), [0, 1, 1, 1, 0, 0])
    for power in 1, 2:
        with pytest.raises(ValueError, match="power must be strictly between 1 and 2"):
            gibbs.Tweedie(power)
    with pytest.raises(ValueError, match=r"dispersion must be positive.*index 1"):
        gibbs.Tweedie().given([0.0, 0.0], dispersion=[1.0, -1.0]).log_prob(1.0)


@pytest.mark.parametrize("model", MODELS)
def test_tails_and_quantiles(model):
    f, power, dispersion = model
    p = gibbs.Tweedie(power, dispersion).given(f)
    rate = np.exp((2 - power) * f) / (dispersion * (2 - power))
    unit, shape = dispersion * (power - 1) * np.exp((power - 1) * f), (2 - power) / (power - 1)
    above = -np.expm1(-rate) * np.array([0.999, 0.6, 0.05, 1e-12, 1e-100])
    y, j = p.isf(above), np.arange(1, 3000)[:, None]
    chances = stats.poisson.pmf(j, rate)
    assert_allclose(
        [p.sf(y), (chances * stats.gamma.sf(y / unit, j * shape)).sum(0)], [above] * 2, rtol=1e-10
    )
    y = np.array([0, 1e-30, *y[:3] / 2, *y])
    below = np.exp(-rate) + (chances * stats.gamma.cdf(y / unit, j * shape)).sum(0)
    assert_allclose(p.cdf(y), below, rtol=1e-10)
    levels = np.array([0, 1e-20, 0.01, 0.3, 0.999, 1])
    assert_allclose(p.cdf(p.icdf(levels)), np.maximum(levels, np.exp(-rate)), rtol=1e-10)
    low, width = y[6], 1e-9 * y[6]
    narrow = p.log_prob(low + width / 2) + np.log(low + width - low)
    assert_allclose(p.log_mass([-1, low], [0, low + width]), [-rate, narrow], rtol=1e-10)


def test_a_far_tail_and_a_narrow_peak():
    p = gibbs.Tweedie(1.5, 2.0).given(0.0)
    with mp.workdps(30):
        terms = (mp.gammainc(j, 4000, regularized=True) / mp.factorial(j) for j in range(1, 200))
        assert_allclose(p.log_sf(4000.0), float(mp.log(mp.fsum(terms)) - 1), rtol=1e-13)
    assert_allclose(p.log_sf(1e200), -1e200)
    for dispersion in 1e-12, 1e-20:
        p, z = gibbs.Tweedie(1.3, dispersion).given(0.0), np.array([-3.0, 0.0, 2.0])
        assert_allclose(p.cdf(1 + z * p.std()), stats.norm.cdf(z), rtol=2e-5)


@pytest.mark.parametrize("model", [*MODELS, (0.0, 1.5, 1e-8)])
def test_summaries(model):
    f, power, dispersion = model
    p, q = (gibbs.Tweedie(power, dispersion).given(x) for x in (f, f + dispersion**0.5 / 2))
    a, b, zero = np.exp(f), q.mean(), np.exp(p.log_prob(0.0))
    deviance = a ** (2 - power) / ((1 - power) * (2 - power)) - a * b ** (1 - power) / (1 - power)
    deviance += b ** (2 - power) / (2 - power)
    assert_allclose(gibbs.kl_divergence(p, q), deviance / dispersion, rtol=1e-9 + 1e-14 / dispersion)
    # Gauss's rule on panels in log y.
    ends = np.log(p.isf((1 - zero) * np.array([1 - 1e-15, 1 - 1e-8, 0.5, 1e-17])).clip(1e-300))
    edges = np.unique([np.linspace(*ends[k : k + 2], 25) for k in range(3)])
    nodes, weights = np.polynomial.legendre.leggauss(24)
    y = np.exp(edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
    dy, log_p = y * (np.diff(edges)[:, None] * weights / 2).ravel(), p.log_prob(y)
    mass = dy * np.exp(log_p)
    assert_allclose([zero + mass.sum(), mass @ y], [1, p.mean()], rtol=1e-9)
    assert_allclose(zero * a**2 + mass @ (y - a) ** 2, [p.var(), p.std() ** 2], rtol=1e-9)
    assert_allclose(p.fisher(), p.var() * a ** (2 - 2 * power) / dispersion**2)
    assert_allclose(p.entropy(), -mass @ log_p - zero * p.log_prob(0.0), rtol=1e-9)
    at = np.exp(ends[2])
    gap = np.where(y < at, p.cdf(y), p.sf(y))
    assert_allclose(p.crps(at), dy @ gap**2 + zero**2 * np.exp(edges[0]), rtol=1e-8)


@pytest.mark.parametrize("model", [*MODELS, (0.0, 1.5, 1e-10)])
def test_draws(model):
    p = gibbs.Tweedie(*model[1:]).given(model[0])
    y, rng = p.sample(500, rng=0), np.random.default_rng(1)
    assert stats.kstest(p.cdf(y) * np.where(y == 0, rng.random(500), 1), "uniform").pvalue > 0.005


def test_under_the_combinators():
    inner, y = gibbs.Tweedie(1.4, 2.0), np.array([0.0, 0.3, 5.0])
    p = inner.given(0.2)
    plain, zero = np.exp(p.log_prob(y)), p.cdf(0.0)
    inflated, hurdle = (kind(inner, 0.25).given(0.2) for kind in (gibbs.ZeroInflated, gibbs.Hurdle))
    assert_allclose(np.exp(inflated.log_prob(y)), 0.75 * plain + 0.25 * (y == 0), rtol=1e-12)
    assert_allclose(np.exp(hurdle.log_prob(y)), np.where(y == 0, 0.25, 0.75 * plain / (1 - zero)), rtol=1e-12)
    assert_allclose(hurdle.mean(), 0.75 * p.mean() / (1 - zero), rtol=1e-12)
    assert_allclose(hurdle.cdf(hurdle.icdf([0.1, 0.5, 0.99])), [0.25, 0.5, 0.99], rtol=1e-10)
    mixture = gibbs.Mixture(inner).given([0.2, 1.0])
    assert_allclose(np.exp(mixture.log_prob(y)), (plain + np.exp(inner.given(1.0).log_prob(y))) / 2)
    capped = integrate.quad(lambda y: np.exp(p.log_prob(y)), 5, np.inf)[0]
    assert_allclose(np.exp(p.log_prob(gibbs.Censored([-np.inf, 5], [0, np.inf]))), [zero, capped], rtol=1e-9)


def test_crps_with_mass_below_the_smallest_double():
    p = gibbs.Tweedie(1.99, 100.0).given(0.0)
    below = integrate.quad(lambda t: np.exp(t) * p.cdf(np.exp(t)) ** 2, -40, 0)[0]
    above = integrate.quad(lambda t: np.exp(t) * p.sf(np.exp(t)) ** 2, 0, 10)[0]
    assert_allclose(p.crps(1.0), below + above, rtol=1e-9)


@pytest.mark.parametrize("dispersion", [10.0, 100.0])
def test_entropy_and_kl_with_mass_below_the_smallest_double(dispersion):
    def of_log(t, f, power):
        """The log-density of log y, and the log of the chance of 0."""
        rate, j = np.exp((2 - power) * f) / (dispersion * (2 - power)), np.arange(1, 90)
        s = t - np.log(dispersion * (power - 1)) - (power - 1) * f
        terms = stats.poisson.logpmf(j, rate) + stats.loggamma.logpdf(s, j * (2 - power) / (power - 1))
        return np.logaddexp.reduce(terms), -rate

    def terms(t):
        log_q, log_p = of_log(t, 0.3, 1.99)[0], of_log(t, 0.8, 1.98)[0]
        return np.exp(log_q) * np.array([t - log_q, log_q - log_p])

    zero_q, zero_p = of_log(0.0, 0.3, 1.99)[1], of_log(0.0, 0.8, 1.98)[1]
    expected = integrate.quad_vec(terms, -5000, 12, epsrel=1e-12, points=[-1000, -100, -10, 0])[0]
    expected += np.exp(zero_q) * np.array([-zero_q, zero_q - zero_p])
    q, p = gibbs.Tweedie(1.99, dispersion).given(0.3), gibbs.Tweedie(1.98, dispersion).given(0.8)
    assert_allclose([q.entropy(), gibbs.kl_divergence(q, p)], expected, rtol=1e-10)


def test_fit_matches_statsmodels_and_learns_the_power():
    sm = pytest.importorskip("statsmodels.api")
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = gibbs.Tweedie(1.3, 40.0).given(5 + X @ [0.5, -0.3]).sample(rng=1)
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Tweedie(var_power=1.5)).fit(tol=1e-13).params
    assert_allclose(gibbs.fit(gibbs.Tweedie(1.5), X, y).params[:3], expected, rtol=1e-7)
    fit = gibbs.fit(gibbs.Tweedie(), X, y, learn=["power", "dispersion"])
    assert (abs(fit.params - [5, 0.5, -0.3, 1.3, 40]) < 3 * fit.stderr()).all()
