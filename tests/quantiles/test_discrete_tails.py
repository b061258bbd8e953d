import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs


def poisson_log_tail(k, f, upper):
    """By summing the terms, from the largest."""
    with mp.workdps(40):
        rate = mp.exp(f)
        j = k + 1 if upper else k
        front, total, term = j * mp.mpf(f) - rate - mp.loggamma(j + 1), 0, mp.mpf(1)
        while term > 1e-18 * total and j >= 0:
            total += term
            term *= rate / (j + 1) if upper else j / rate
            j += 1 if upper else -1
        return float(front + mp.log(total))


@pytest.mark.parametrize("f", [-800.0, -30.0, -1.0, 2.0, 4.5, 7.0, 14.0])
def test_poisson_tails(f):
    rate, p = np.exp(f), gibbs.Poisson().given(f)
    counts = np.floor(rate + np.array([-60, -9, -4.3, -3.9, -1, 1, 3.9, 4.7, 9, 60]) * np.sqrt(rate))
    for k in np.unique(np.append(counts[counts >= 0], [0, 3, 29, 400])):
        upper = k >= rate or rate < 0.5
        expected = poisson_log_tail(int(k), f, upper)
        assert_allclose((p.log_sf if upper else p.log_cdf)(k), expected, rtol=1e-13, atol=2e-11)
        assert_allclose((p.cdf if upper else p.sf)(k + 0.5), -np.expm1(expected), rtol=1e-12)


def test_poisson_quantiles_match_scipy_and_invert_the_cdf():
    rng = np.random.default_rng(0)
    f, q = rng.uniform(-4, 12, 2000), rng.uniform(size=2000)
    p = gibbs.Poisson().given(f)
    k = p.icdf(q)
    assert_array_equal(k, stats.poisson.ppf(q, np.exp(f)))
    assert_array_equal(p.icdf(p.cdf(k)), k)
    assert_array_equal(p.icdf(np.nextafter(p.cdf(k), 1)), k + 1)
    assert_array_equal(p.interval(0.9), stats.poisson.interval(0.9, np.exp(f)))


def test_poisson_extremes():
    p = gibbs.Poisson().given([-np.inf, 1.0, 25.0, 800.0])
    k = p.isf(1e-200)
    assert k[0] == 0 and k[3] == np.inf
    assert np.all(p.sf(k)[1:3] <= 1e-200) and np.all(p.sf(k - 1)[1:3] > 1e-200)
    assert p.cdf(5.0)[[0, 3]].tolist() == [1, 0]
    assert p.cdf(-0.5).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("f", "count"), [(1.0, 1), (1.0, 6), (16.0, 1), (16.0, 2), (16.0, 5), (25.0, 1), (25.0, 300)]
)
def test_poisson_mass_is_the_sum_of_its_terms(f, count):
    p, low = gibbs.Poisson().given(f), np.floor(np.exp(f) + np.exp(f / 2))
    expected = special.logsumexp(p.log_prob(low + 1 + np.arange(count)))
    assert_allclose(p.log_mass(low, low + count), expected, rtol=1e-11)
    assert p.log_mass(low + 0.1, low + 0.9) == -np.inf


def test_binary():
    p = gibbs.BinaryCrossEntropy().given([-1600.0, -1.0, 0.0, 80.0, np.inf], scale=2.0)
    logit = np.array([-800.0, -0.5, 0.0, 40.0, np.inf])
    assert_allclose(p.cdf(0), special.expit(-logit), rtol=1e-14)
    assert_allclose(p.log_sf(0.5), special.log_expit(logit), rtol=1e-14)
    assert_allclose(p.log_mass(0, 1), special.log_expit(logit), rtol=1e-14)
    assert_allclose(p.log_mass(-1, 0), special.log_expit(-logit), rtol=1e-14)
    assert p.cdf(-0.1).tolist() == [0] * 5 and p.cdf(1).tolist() == [1] * 5
    assert p.log_mass(0.2, 0.8).tolist() == [-np.inf] * 5
    assert p.icdf(0.5).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(
    ("loss", "f", "peer"),
    [
        (gibbs.AbsoluteError(support=gibbs.Integers()), 3.0, stats.dlaplace(1, 3)),
        (gibbs.from_loss(lambda y, f: f * y, support=gibbs.Integers(1)), 0.01, stats.geom(-np.expm1(-0.01))),
        (
            gibbs.from_loss(lambda y, f: special.gammaln(y + 1) - f * y, support=gibbs.Integers(0)),
            6.0,
            stats.poisson(np.exp(6)),
        ),
        (
            gibbs.from_loss(
                lambda y, f: special.gammaln(y + 1) + special.gammaln(21 - y) - f * y,
                support=gibbs.Integers(0, 20),
            ),
            0.5,
            stats.binom(20, special.expit(0.5)),
        ),
    ],
    ids=["laplace", "geometric", "poisson", "binomial"],
)
def test_integers_match_scipy(loss, f, peer, copies):
    p, q = loss.given(f), np.tile([1e-8, 0.02, 0.3, 0.6, 0.97, 1 - 1e-4], copies)
    k = p.icdf(q)
    assert_array_equal(k, peer.ppf(q))
    assert_array_equal(p.isf(1 - q), k)
    assert_allclose(p.cdf(k + 0.5), peer.cdf(k), rtol=1e-10)
    assert_allclose(p.sf(k), peer.sf(k), rtol=1e-10)
    assert_allclose(p.log_mass(k - 1, k), peer.logpmf(k), rtol=1e-10)
    assert_array_equal(p.icdf(p.cdf(k)), k)


def test_a_slowly_summed_tail():
    p = gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1)).given(1.5)
    k = np.array([1.0, 50.0, 1e9])
    assert_allclose(p.sf(k), special.zeta(1.5, k + 1) / special.zeta(1.5), rtol=1e-10)
    assert_allclose(special.zeta(1.5, p.isf(1e-15) + 1) / special.zeta(1.5), 1e-15, rtol=1e-10)


@pytest.mark.parametrize("count", [5, 300])
def test_finite_values(count):
    rng = np.random.default_rng(2)
    values, f = np.sort(rng.normal(0, 3, count)), rng.normal(size=(7, 1))
    p = gibbs.Huber(support=gibbs.Finite(values)).given(f)
    running = np.cumsum(special.softmax(-special.huber(1.0, values - f), axis=1), axis=1)
    assert_allclose(p.cdf(values[None]), running, rtol=1e-12)
    assert_allclose(p.cdf(np.nextafter(values[None, 1:], -np.inf)), running[:, :-1], rtol=1e-12)
    q = rng.uniform(size=(7, 20))
    assert_array_equal(p.icdf(q), values[(running[:, None] < q[..., None]).sum(axis=2)])
    assert_array_equal(p.icdf([[0.0, 1.0]]), np.tile(values[[0, -1]], (7, 1)))
