"""Transformed, against the SciPy distributions that are transforms of a normal or an exponential."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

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
