"""Transformed, against the SciPy distributions that are transforms of a normal or an exponential."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gibbs
from gibbs import Censored, Transformed

NORMAL, POSITIVE = gibbs.StudentT(np.inf), gibbs.AbsoluteError(support=(0, np.inf))
KNOWN = {
    "log": (NORMAL, np.log, 0.3, 0.6, stats.lognorm(0.6, scale=np.exp(0.3))),
    "shifted": (NORMAL, lambda y: np.log(3 * y - 1), 0.0, 0.5, stats.lognorm(0.5, 1 / 3, 1 / 3)),
    "logit": (NORMAL, special.logit, 0.5, 0.8, stats.johnsonsb(-0.5 / 0.8, 1 / 0.8)),
    "arcsinh": (NORMAL, np.arcsinh, 0.5, 0.8, stats.johnsonsu(-0.5 / 0.8, 1 / 0.8)),
    "root": (POSITIVE, np.sqrt, 0.0, 2.0, stats.weibull_min(0.5, scale=4)),
    "falling": (POSITIVE, lambda y: np.exp(-y), 0.0, 1.0, stats.gumbel_r()),
    "nested": (Transformed(NORMAL, lambda y: 2 * y), np.log, 0.0, 1.0, stats.lognorm(0.5)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_against_scipy(name):
    inner, fn, f, scale, frozen = KNOWN[name]
    loss, q = Transformed(inner, fn), np.array([1e-9, 0.2, 0.7, 0.999])
    p, y = loss.given(f, scale=scale), frozen.ppf(q)
    assert_allclose(loss.support or (-np.inf, np.inf), frozen.support())
    assert_allclose(
        [p.log_prob(y), p.log_cdf(y), p.log_sf(y)],
        [frozen.logpdf(y), frozen.logcdf(y), frozen.logsf(y)],
        rtol=1e-10,
        atol=1e-12,
    )
    assert_allclose(p.icdf(q), y, rtol=1e-9)
    assert_allclose(p.isf(q[1:]), frozen.isf(q[1:]), rtol=1e-9)
    assert_allclose([p.mean(), p.var(), p.entropy()], [*frozen.stats(), frozen.entropy()], rtol=1e-7)
    assert abs(gibbs.kl_divergence(p, p)) < 1e-12
    assert stats.kstest(p.sample(2000, rng=1), frozen.cdf).pvalue > 0.001
    assert_allclose(p.log_prob(Censored(y, np.inf)), frozen.logsf(y), rtol=1e-10, atol=1e-12)
    assert_allclose(p.log_prob(Censored(y[1], y[2])), np.log(0.5), rtol=1e-10)


def test_outside_the_domain_is_impossible():
    p = Transformed(gibbs.Huber(), np.log).given(0.0)
    assert p.log_prob([-1.0, 0.0, np.inf]).tolist() == [-np.inf] * 3
    assert p.cdf([-1.0, 0.0, np.inf]).tolist() == [0, 0, 1]
    assert np.isnan(p.log_prob(np.nan))


@pytest.mark.parametrize("traced", [True, False])
def test_over_a_loss_without_a_formula(traced):
    if traced:
        inner = gibbs.from_residual(lambda u: u * u / 2)
    else:
        with pytest.warns(gibbs.SlowLossWarning):
            inner = gibbs.from_residual(lambda u: math.pow(u, 2) / 2)
    y, names = np.array([0.5, 3.0]), ("y", "f", "scale")
    ours, known = (Transformed(loss, np.log).given([0.1, 0.4], scale=0.7) for loss in (inner, NORMAL))
    for found, expected in zip(
        ours.log_prob_and_grad(y, names)[1], known.log_prob_and_grad(y, names)[1], strict=True
    ):
        assert_allclose(found, expected, rtol=1e-7)
    assert_allclose(ours.mean(), np.exp([0.1, 0.4]) * np.exp(0.49 / 2), rtol=1e-8)


@pytest.mark.parametrize(
    ("inner", "fn", "error", "message"),
    [
        (POSITIVE, np.square, ValueError, "monotone"),
        (NORMAL, lambda y: y + 2 * np.sin(y), ValueError, "monotone"),
        (NORMAL, lambda y: y + 0.01 * np.sin(300 * y), ValueError, "monotone"),
        (NORMAL, lambda y: 1 / y, ValueError, "monotone"),
        (NORMAL, lambda y: np.where(y < 1, y, y + 1), ValueError, "continuous"),
        (NORMAL, lambda y: y - np.clip(y, 50, 51), ValueError, "monotone"),
        (NORMAL, np.sqrt, ValueError, "stops at 0 where y = 0"),
        (NORMAL, np.tanh, ValueError, "stops at -1"),
        (NORMAL, math.log, TypeError, "elementwise"),
        (gibbs.Poisson(), np.log, TypeError, "has masses"),
    ],
)
def test_refusals(inner, fn, error, message):
    with pytest.raises(error, match=message):
        Transformed(inner, fn)


def test_kl_holds_where_the_tail_of_y_passes_the_largest_float():
    first, second = stats.t(4), stats.t(3, 1)
    expected = first.expect(lambda u: first.logpdf(u) - second.logpdf(u))
    q, p = (Transformed(gibbs.StudentT(df), np.log).given(f) for df, f in ((4.0, 0.0), (3.0, 1.0)))
    assert_allclose(gibbs.kl_divergence(q, p), expected, rtol=1e-7)


def test_an_amount_with_mass_beyond_the_doubles():
    loss, inner = Transformed(gibbs.StudentT(2.0), np.log), stats.t(2, [0.3, -1.0], 8)
    p = loss.given([0.3, -1.0], scale=8)
    assert_allclose(p.entropy(), inner.entropy() + inner.mean(), rtol=1e-10)
    assert_allclose(gibbs.cross_entropy(p, p), p.entropy(), rtol=1e-10)
    assert_allclose([p.mean(), p.var(), p.crps(1.0)], np.inf)
    hurdle = gibbs.Hurdle(loss, 0.5).given([0.3, -1.0], scale=8)
    assert_allclose(hurdle.entropy(), p.entropy() / 2 + np.log(2), rtol=1e-10)
    assert np.isnan(loss.given(0.0, df=1.0).entropy())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_share_with_mass_beyond_the_doubles(sign):
    p = Transformed(gibbs.StudentT(3.0), lambda y: sign * (np.log(y) - np.log1p(-y))).given(
        sign * 0.4, scale=2
    )
    inner, cut = stats.t(3, 0.4, 2), special.logit(0.7)

    def terms(z):
        y, log_slope = special.expit(z), special.log_expit(z) + special.log_expit(-z)
        gap = inner.cdf(z) - (z > cut)
        return np.append(inner.pdf(z) * np.array([y, y * y, log_slope]), gap**2 * np.exp(log_slope))

    mean, square, log_slope, crps = sum(
        integrate.quad_vec(terms, *ends, epsrel=1e-12)[0] for ends in ((-np.inf, cut), (cut, np.inf))
    )
    expected = [mean, square - mean**2, inner.entropy() + log_slope, crps]
    assert_allclose([p.mean(), p.var(), p.entropy(), p.crps(0.7)], expected, rtol=1e-10)
