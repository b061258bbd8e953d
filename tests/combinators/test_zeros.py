"""ZeroInflated and Hurdle, against sums and integrals of SciPy's distributions."""

import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import gibbs
from gibbs import Censored, Hurdle, ZeroInflated

F, ZERO = np.array([-0.7, 1.2]), 0.3
OWN_POISSON = gibbs.from_loss(
    lambda y, f: np.exp(f) - y * f + special.gammaln(y + 1), support=gibbs.Integers(0)
)
COUNTS = {
    "poisson": (gibbs.Poisson(), np.arange(60.0), lambda k, f: stats.poisson.pmf(k, np.exp(f))),
    "own": (OWN_POISSON, np.arange(60.0), lambda k, f: stats.poisson.pmf(k, np.exp(f))),
    "signed": (
        gibbs.AbsoluteError(support=gibbs.Integers()),
        np.arange(-60.0, 60),
        lambda k, f: np.exp(-abs(k - f)),
    ),
    "finite": (
        gibbs.SquaredError(support=gibbs.Finite([-1, 0, 1.5])),
        np.array([-1, 0, 1.5]),
        lambda k, f: np.exp(-((k - f) ** 2)),
    ),
    "positive": (
        gibbs.AbsoluteError(support=gibbs.Integers(2)),
        np.arange(60.0),
        lambda k, f: np.exp(-k) * (k >= 2),
    ),
}


def masses(kind, name, f, zero=ZERO):
    _, k, weights = COUNTS[name]
    p = weights(k[:, None], f) + 0 * f
    p = np.where((k[:, None] == 0) & (kind is Hurdle), 0, p)
    return (1 - zero) * p / p.sum(axis=0) + zero * (k[:, None] == 0)


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("kind", [ZeroInflated, Hurdle])
def test_counts_match_their_table(kind, name):
    inner, k, _ = COUNTS[name]
    p, table, k = kind(inner, ZERO).given(F), masses(kind, name, F), k[:, None]
    close = {"rtol": 1e-9, "atol": 1e-12}
    assert_allclose(np.exp(p.log_prob(k + 0 * F)), table, **close)
    assert_allclose(p.cdf(k[::7] + 0 * F), table.cumsum(axis=0)[::7], **close)
    mean = (k * table).sum(axis=0)
    assert_allclose([p.mean(), p.var()], [mean, ((k - mean) ** 2 * table).sum(axis=0)], **close)
    assert_allclose(p.entropy(), stats.entropy(table), **close)
    assert_array_equal(p.mode(), k[table.argmax(axis=0), 0])
    for q in (0.01, 0.31, 0.6, 0.999):
        assert_array_equal(p.icdf(q), k[(table.cumsum(axis=0) < q).sum(axis=0), 0])
    slopes = (masses(kind, name, F + 1e-5) - masses(kind, name, F - 1e-5)) / 2e-5
    assert_allclose(p.fisher(), (slopes**2 / np.maximum(table, 1e-300)).sum(axis=0), rtol=1e-6, atol=1e-9)
    spread = np.einsum("ij,ik,jk->k", abs(k - k.T), table, table) / 2
    assert_allclose(p.crps(2.5), (abs(k - 2.5) * table).sum(axis=0) - spread, **close)
    other = masses(kind, name, F[::-1], 0.1)
    assert_allclose(
        gibbs.kl_divergence(p, kind(inner).given(F[::-1])), stats.entropy(table, other), rtol=1e-8
    )
    draws = p.sample(4000, rng=0)
    assert np.all(abs(draws.mean(axis=0) - mean) < 4 * p.std() / 63)
    assert_allclose((draws == 0).mean(axis=0), table[k[:, 0] == 0][0], atol=0.03)


@pytest.mark.parametrize(
    ("inner", "frozen"),
    [
        (gibbs.StudentT(5.0), stats.t(5, 0.4)),
        (gibbs.from_loss(lambda y, f: y * np.exp(-f), support=(0, np.inf)), stats.expon(scale=np.exp(0.4))),
        (gibbs.Transformed(gibbs.StudentT(np.inf), np.log), stats.lognorm(1, scale=np.exp(0.4))),
    ],
    ids=["t", "own", "transformed"],
)
def test_a_density_gains_an_atom(inner, frozen):
    p, y = ZeroInflated(inner, ZERO).given(0.4), np.array([-1.5, 0.0, 0.3, 9.0])

    def cdf(y):
        return ZERO * (y >= 0) + (1 - ZERO) * frozen.cdf(y)

    assert_allclose(np.exp(p.log_prob(y)), np.where(y == 0, ZERO, (1 - ZERO) * frozen.pdf(y)), rtol=1e-10)
    assert_array_equal(Hurdle(inner, ZERO).given(0.4).log_prob(y), p.log_prob(y))
    assert_allclose([p.cdf(y), p.sf(y)], [cdf(y), 1 - cdf(y)], rtol=1e-9)
    assert_allclose(p.icdf(cdf(y[2:])), y[2:], rtol=1e-9)
    assert p.icdf(cdf(0.0) - 0.1) == p.mode() == 0
    assert_allclose(p.isf(1e-30), frozen.isf(1e-30 / (1 - ZERO)), rtol=1e-9)
    assert_allclose(p.var(), (1 - ZERO) * (frozen.var() + ZERO * frozen.mean() ** 2), rtol=1e-9)
    assert_allclose(p.entropy(), stats.bernoulli(ZERO).entropy() + (1 - ZERO) * frozen.entropy(), rtol=1e-9)
    pieces = (-np.inf, 0), (0, 1), (1, np.inf)
    score = sum(integrate.quad(lambda x: (cdf(x) - (x >= 1)) ** 2, *ends, epsabs=1e-12)[0] for ends in pieces)
    assert_allclose(p.crps(1.0), score, rtol=1e-8)
    assert_allclose(gibbs.kl_divergence(inner.given(0.4), p), -np.log1p(-ZERO), rtol=1e-9)
    assert gibbs.kl_divergence(p, inner.given(0.4)) == np.inf
    censored = Censored([-np.inf, 0.0, 0.0, -1.0], [0.0, np.inf, 0.0, 2.0])
    expected = [cdf(0.0), 1 - cdf(0.0), ZERO, cdf(2.0) - cdf(-1.0)]
    assert_allclose(np.exp(p.log_prob(censored)), expected, rtol=1e-9)


@pytest.mark.parametrize("inner", [gibbs.Poisson(), OWN_POISSON], ids=["formula", "sum"])
def test_a_hurdle_over_a_tiny_rate(inner):
    p = Hurdle(inner, 0.5).given(-30.0)
    with mp.workdps(50):
        rate = mp.exp(-30)
        expected = [float(mp.log(rate**k / mp.factorial(k) / mp.expm1(rate) / 2)) for k in (1, 2)]
    value, slope = p.log_prob_and_grad([1.0, 2.0])
    assert_allclose(value, expected, rtol=1e-10)
    assert_allclose([slope, p.mean(), p.var(), p.entropy()], [1, 0.5, 0.25, np.log(2)], rtol=1e-9)
    assert_array_equal(p.icdf([0.4, 0.6]), [0, 1])


def test_the_ends_of_zero():
    plain, y = gibbs.Poisson().given([0.5, 8.0]), np.array([[0.0], [3.0]])
    value, (in_f, in_zero) = (
        ZeroInflated(gibbs.Poisson(), 0.0).given([[0.5, 8.0]]).log_prob_and_grad(y, ("f", "zero"))
    )
    assert_allclose(value, plain.log_prob(y + np.zeros(2)), rtol=1e-14)
    assert_allclose(in_f, [3 - 2 * np.exp([0.5, 8.0])], rtol=1e-12)
    assert in_zero > 1e300
    slope = ZeroInflated(gibbs.Poisson(), 0.0).given(0.5).log_prob_and_grad(0, "zero")[1]
    assert_allclose(slope, np.expm1(np.exp(0.5)), rtol=1e-12)
    assert_array_equal(ZeroInflated(gibbs.Poisson(), 1.0).given(0.5).log_prob([0, 1]), [0, -np.inf])


def test_shapes_keep_their_names():
    loss = ZeroInflated(gibbs.Huber(2.0), 0.2)
    assert (loss.shape, loss.delta, loss.zero, loss.loss) == (
        {"delta": 2.0, "zero": 0.2},
        2.0,
        0.2,
        gibbs.Huber(2.0),
    )
    assert repr(pickle.loads(pickle.dumps(loss))) == "ZeroInflated(Huber(delta=2.0), zero=0.2)"
    expected = np.log(0.5) + gibbs.Huber(1.0).given(0.0, scale=3.0).log_prob(9.0)
    assert_allclose(loss.given(0.0, scale=3.0, delta=1.0, zero=0.5).log_prob(9.0), expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ZeroInflated(gibbs.Poisson(), 1.5), ValueError, "zero must be a probability"),
        (lambda: Hurdle(gibbs.CrossEntropy()), TypeError, "has no meaning for CrossEntropy"),
        (lambda: Hurdle(ZeroInflated(gibbs.Poisson())), TypeError, "shape named 'zero'"),
        (lambda: Hurdle(gibbs.Poisson), TypeError, "write Poisson"),
        (lambda: Censored([1, 3], [2, 2]), ValueError, "got 3.0 and 2.0 at index 1"),
        (lambda: gibbs.Huber().given(0.0).energy(Censored(0, 1)), TypeError, "no energy"),
        (lambda: gibbs.Huber().given(0.0).cdf(Censored(0, 1)), TypeError, "no single value"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("combinator", [gibbs.ZeroInflated, gibbs.Hurdle])
def test_kl_where_the_outcomes_end_at_a_shape(combinator):
    q, y = combinator(gibbs.Binomial(6)).given(0.3), np.arange(7)
    found = gibbs.kl_divergence(q, gibbs.Binomial().given(0.0, trials=[5, 6, 9]))
    expected = [stats.entropy(np.exp(q.log_prob(y)), stats.binom.pmf(y, n, 0.5)) for n in (5, 6, 9)]
    assert_allclose(found, expected - np.log(stats.binom.cdf(6, [5, 6, 9], 0.5)), rtol=1e-10)
