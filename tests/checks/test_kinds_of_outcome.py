"""The checks and comparisons on masses at 0, censored ranges, mixtures and a peer's distributions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gibbs

LOG_LAPLACE = gibbs.Transformed(gibbs.AbsoluteError(), np.log)
NORMAL = gibbs.SquaredError()


def censored(y, rng):
    """A third each on the right, on the left and to a grid, at points that do not depend on y."""
    how, at = rng.integers(3, size=len(y)), rng.uniform(0, 3, len(y))
    cases = [(how == 0) & (y > at), (how == 1) & (y <= at), how == 2]
    return gibbs.Censored(
        np.select(cases, [at, -np.inf, np.ceil(y) - 1], y), np.select(cases, [np.inf, at, np.ceil(y)], y)
    )


def squared_logits(z):
    return -z * np.abs(z)


def true_model(kind, rng, n):
    """A distribution, and outcomes drawn from it by NumPy."""
    f, kept = rng.normal(size=n) / 2, rng.random(n) > 0.3
    if kind == "inflated":
        return gibbs.ZeroInflated(gibbs.Poisson(), 0.3).given(f), rng.poisson(np.exp(f)) * kept
    if kind == "hurdle":
        return gibbs.Hurdle(LOG_LAPLACE, 0.3).given(f), np.exp(rng.laplace(f)) * kept
    if kind == "atom inside":
        return gibbs.ZeroInflated(gibbs.AbsoluteError(), 0.3).given(f), rng.laplace(f) * kept
    if kind == "tweedie":
        return gibbs.Tweedie().given(f), rng.gamma(rng.poisson(2 * np.exp(f / 2)), np.exp(f / 2) / 2)
    if kind == "amounts":
        return gibbs.Gamma(0.5).given(f), rng.gamma(0.5, 2 * np.exp(f))
    if kind == "times":
        return gibbs.Weibull().given(f, scale=0.5), np.exp(f) * rng.weibull(2, n)
    if kind == "log-normal":
        return gibbs.LogNormal().given(f), rng.lognormal(f)
    if kind == "shares":
        return gibbs.Beta(5.0).given(f), rng.beta(5 * special.expit(f), 5 * special.expit(-f))
    if kind == "overdispersed":
        return gibbs.NegativeBinomial(2.0).given(f), rng.negative_binomial(2, 2 / (2 + np.exp(f)))
    if kind == "successes":
        trials = rng.integers(1, 9, n)
        return gibbs.Binomial(trials).given(f), rng.binomial(trials, special.expit(f))
    if kind == "ordinal":
        return gibbs.Ordinal([-1, 0.5]).given(f), np.searchsorted([-1, 0.5], rng.logistic(f))
    if kind == "mixture":
        p = gibbs.Mixture(gibbs.AbsoluteError()).given(np.c_[f - 3, f + 3], logits=np.log([0.3, 0.7]))
        return p, rng.laplace(f - 3 + 6 * kept)
    if kind == "logits":
        z = rng.normal(size=(n, 3))
        return gibbs.from_logits(squared_logits).given(z), (z * abs(z) + rng.gumbel(size=(n, 3))).argmax(1)
    if kind == "scipy":
        return stats.gamma(2, scale=np.exp(f)), rng.gamma(2, np.exp(f))
    if kind == "scipy counts":
        return stats.nbinom(2, special.expit(f)), rng.negative_binomial(2, special.expit(f))
    p, y = true_model(kind.removeprefix("censored "), rng, n)
    return p, censored(y, rng)


KINDS = [
    "inflated",
    "hurdle",
    "atom inside",
    "tweedie",
    "ordinal",
    "mixture",
    "logits",
    "scipy",
    "scipy counts",
]
KINDS += ["amounts", "log-normal", "shares", "overdispersed", "successes"]
KINDS += [f"censored {kind}" for kind in ("times", "inflated", "hurdle", "mixture", "scipy")]


@pytest.mark.parametrize("kind", KINDS)
def test_the_transform_is_uniform_under_the_model(kind):
    result = gibbs.diagnose(*true_model(kind, np.random.default_rng(0), 12_000), rng=0)
    assert stats.kstest(result.pit, "uniform").pvalue > 0.005 and result.pvalue > 0.005
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize("kind", ["inflated", "censored hurdle"])
def test_size_is_nominal(kind):
    rng = np.random.default_rng(1)
    pvalues = np.array([gibbs.diagnose(*true_model(kind, rng, 100), rng=rng).pvalue for _ in range(150)])
    assert np.mean(pvalues < 0.05) <= 0.09 and 0.08 <= np.mean(pvalues < 0.2) <= 0.28


def test_scipy_s_distributions_give_the_same_diagnosis():
    rng = np.random.default_rng(2)
    f = rng.normal(size=200)
    y, counts, share = rng.normal(f), rng.poisson(np.exp(f)), special.expit(f)
    trials = censored(rng.binomial(5, share), rng)
    for ours, theirs, outcomes in [
        (NORMAL.given(f, scale=2**0.5), stats.norm(f), y[:, None]),
        (NORMAL.given(f, scale=2**0.5), stats.Normal(mu=f), censored(y, rng)),
        (NORMAL.given(0.0, scale=2**0.5), stats.norm, y),
        (gibbs.Poisson().given(f), stats.poisson(np.exp(f)), counts),
        (stats.binom(5, share), stats.Binomial(n=5, p=share), trials),
        (gibbs.Mahalanobis().given([0.0, 1.0]), stats.multivariate_normal([0, 1]), np.c_[y, f]),
    ]:
        a, b = (gibbs.diagnose(p, outcomes, rng=0) for p in (ours, theirs))
        assert_allclose(a.residuals, b.residuals, atol=1e-8)
        assert a.pvalues == pytest.approx(b.pvalues)
    for p, error in [
        (stats.gamma, TypeError),
        (stats.gamma(-1), ValueError),
        (stats.norm(f[:9]), ValueError),
    ]:
        with pytest.raises(error, match=r"scipy|broadcast"):
            gibbs.diagnose(p, y)


@pytest.mark.parametrize("rate", [2.0, 200.0])
def test_the_rootogram_holds_the_frequencies(rate):
    rates = rate * np.random.default_rng(3).uniform(0.5, 1.5, 500)
    y = np.random.default_rng(4).poisson(rates)
    bars = gibbs.diagnose(gibbs.Poisson().given(np.log(rates)), y).rootogram
    assert 5 < len(bars) <= 31 and sum(bar["observed"] for bar in bars) == 500
    for bar in bars:
        chance = stats.poisson.sf(bar["low"] - 1, rates) - stats.poisson.sf(min(bar["high"], 1e6), rates)
        assert bar["expected"] == pytest.approx(chance.sum(), abs=1e-8)
        assert bar["observed"] == np.sum((bar["low"] <= y) & (y <= bar["high"]))


def test_advice_suits_the_kind_of_y():
    rng = np.random.default_rng(5)
    amounts, kept = rng.gamma(2, size=2000), rng.random(2000) > 0.1
    for p, y, advice in [
        (gibbs.Poisson().given(np.log(3.6)), rng.poisson(4, 2000) * kept, "ZeroInflated"),
        (gibbs.Poisson().given(np.log(20)), rng.poisson(10 * amounts), "NegativeBinomial"),
        (NORMAL.given(2.0, scale=2.0), amounts, "Gamma"),
        (NORMAL.given(2.0, scale=2.0), amounts * kept, "Tweedie"),
        (NORMAL.given(2.0, scale=2.0), rng.poisson(2, 2000), "holds counts"),
        (gibbs.Gamma(4.0).given(np.log(2)), amounts, "learn the concentration"),
        (gibbs.Ordinal([0, 1]).given(0.0), rng.integers(3, size=2000), "cuts learned"),
        (LOG_LAPLACE.given(0.5), amounts * kept, "Hurdle"),
        (gibbs.Hurdle(LOG_LAPLACE, 0.2).given(0.0), np.exp(rng.laplace(size=2000)) * kept, "expects 20.0%"),
    ]:
        assert advice in gibbs.diagnose(p, y, rng=0).verdict


def test_a_censored_fit_is_diagnosed_on_its_own_rows():
    rng = np.random.default_rng(6)
    x, limit = rng.normal(size=(2, 400))
    for noise, is_wrong in (rng.normal(size=400), False), (rng.exponential(size=400), True):
        y = gibbs.Censored(
            np.minimum(x + noise, limit + 2), np.where(x + noise > limit + 2, np.inf, x + noise)
        )
        assert (gibbs.fit(NORMAL, x, y).diagnose(n_resamples=29, rng=0).pvalue < 0.05) == is_wrong


def test_labels_are_scored_without_smoothing():
    rng = np.random.default_rng(7)
    z, y, loss = rng.normal(size=(50, 3)), rng.integers(3, size=50), gibbs.CrossEntropy(label_smoothing=0.3)
    expected = special.log_softmax(z, 1)[np.arange(50), y]
    assert gibbs.surprise(loss.given(z), y).mean == pytest.approx(-expected.mean())
    assert_allclose(gibbs.cross_validate(lambda X, y: loss.given, z, y), expected)
    assert max(gibbs.diagnose(loss.given(z), y).surprising_rows.values()) == pytest.approx(-expected.min())


def test_censored_outcomes_are_scored():
    from sklearn.model_selection import KFold

    f = np.random.default_rng(8).normal(size=60)
    low = np.exp(f + np.random.default_rng(9).laplace(size=60))
    y = gibbs.Censored(low, np.where(f > 0, np.inf, low))
    truth = stats.loglaplace(1, scale=np.exp(f))
    expected = np.where(f > 0, truth.logsf(low), truth.logpdf(low))
    assert gibbs.surprise(LOG_LAPLACE.given(f), y)[:2] == pytest.approx(
        (-expected.mean(), stats.sem(expected))
    )
    own = gibbs.cross_validate(lambda X, y: LOG_LAPLACE.given, f, y, cv=KFold(3))
    assert_allclose(own, expected)
    logs = gibbs.Censored(np.log(y.low), np.log(y.high))
    of_log = gibbs.cross_validate(lambda X, y: gibbs.AbsoluteError().given, f, logs)
    both = gibbs.compare({"y": own, "log": of_log}, log_jacobian={"log": -np.log(low)})
    assert both.pair("y", "log").difference == pytest.approx(0, abs=1e-12)
    curve = gibbs.learning_curve(lambda X, y: gibbs.fit(NORMAL, X, y).given, f, logs, sizes=[40], cv=3, rng=0)
    assert curve.train < curve.held_out < curve.train + 0.5


def test_a_density_is_not_compared_with_a_mass():
    y = np.random.default_rng(10).poisson(2.0, 50)

    def scores(loss, y=y, **options):
        return pickle.loads(
            pickle.dumps(
                gibbs.cross_validate(lambda X, y: lambda X: loss.given(0 * X + 1, **options), np.ones(50), y)
            )
        )

    counts, hurdle = scores(gibbs.Poisson()), scores(gibbs.Hurdle(LOG_LAPLACE))
    sharp = NORMAL.given(1.0, scale=0.1).log_prob(y)
    for mass, density in (
        (counts, scores(NORMAL)),
        (hurdle, scores(NORMAL)),
        (counts, hurdle),
        (counts, sharp),
    ):
        with pytest.raises(ValueError, match=r"'b' gives row \d+ a density and 'a' gives it a probability"):
            gibbs.compare({"a": mass, "b": density})
    assert gibbs.compare({"a": counts, "b": scores(NORMAL, gibbs.Censored(y - 0.5, y + 0.5))}).best == "a"
    assert gibbs.compare({"a": hurdle, "b": scores(gibbs.Tweedie())}).n == 50


def test_distributions_are_compared_on_one_y():
    y = np.random.default_rng(11).lognormal(size=50)
    runs = [gibbs.Gamma().given(f) for f in (0.0, 0.5)]
    on_logs = gibbs.Transformed(gibbs.Normal(), np.log).given(np.zeros(50))
    ours = gibbs.compare({"gamma": runs, "logs": on_logs, "other": stats.norm.logpdf(y)}, y)
    plain = {"gamma": stats.expon.logpdf(y, scale=np.exp([[0.0], [0.5]])), "logs": stats.lognorm.logpdf(y, 1)}
    theirs = gibbs.compare(plain | {"other": stats.norm.logpdf(y)})
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood)
    assert ours.stderr == pytest.approx(theirs.stderr)
    pairs = gibbs.compare({"a": gibbs.Normal().given(0.0)}, y.reshape(25, 2))
    assert pairs.log_likelihood["a"] == pytest.approx(2 * stats.norm.logpdf(y).mean())
    with pytest.raises(TypeError, match="needs the held-out y"):
        gibbs.compare({"logs": on_logs})
    with pytest.raises(ValueError, match="scored on y itself"):
        gibbs.compare({"logs": on_logs}, y, log_jacobian={"logs": -np.log(y)})
    with pytest.raises(ValueError, match="'b' gives row 0 a density and 'a' gives it a probability"):
        gibbs.compare({"a": gibbs.Poisson().given(0.0), "b": on_logs}, np.ceil(y))


def test_cross_validations_of_y_and_of_its_log_need_the_jacobian():
    y = np.random.default_rng(12).lognormal(size=50)
    plain, single, logs = (
        pickle.loads(pickle.dumps(gibbs.cross_validate(lambda X, y: NORMAL.given, np.ones(50), z)))
        for z in (y, y.astype(np.float32), np.log(y))
    )
    with pytest.raises(ValueError, match="'y' and 'log' were cross-validated on different values of y"):
        gibbs.compare({"y": plain, "log": logs})
    assert (
        gibbs.compare({"y": plain, "single": single, "log": logs}, log_jacobian={"log": -np.log(y)}).n == 50
    )


@pytest.mark.parametrize(
    ("loss", "centre"),
    [
        (gibbs.NegativeBinomial(2.0), -2.0),
        (gibbs.Gamma(3.0), 8.0),
        (gibbs.Tweedie(), 0.0),
        (gibbs.Hurdle(gibbs.Gamma(), 0.05), 1.0),
        (gibbs.Beta(20.0), -1.0),
        (gibbs.Binomial(), -1.0),
    ],
    ids=repr,
)
def test_a_mean_is_not_taken_for_its_link(loss, centre):
    p = loss.given(centre + np.linspace(-0.5, 0.5, 400))
    y, mean = p.sample(rng=0), p.mean()
    for call in (gibbs.fit_noise, lambda loss, y, f: gibbs.diagnose(loss.given(f), y)):
        with pytest.raises(ValueError, match=r"f must be on the (log|logit) scale"):
            call(loss, y, mean)


def test_a_link_that_happens_to_match_the_mean_of_y_is_accepted():
    f = np.linspace(0.9, 1.1, 400)
    inflated = gibbs.ZeroInflated(gibbs.Poisson(), 1 - 1 / np.e).given(f).sample(rng=0)
    found = gibbs.fit_noise(gibbs.ZeroInflated(gibbs.Poisson()), inflated, f).loss.zero
    assert found == pytest.approx(1 - 1 / np.e, abs=0.06)
    low = np.linspace(0.05, 0.15, 4000)
    rare = gibbs.ZeroInflated(gibbs.Poisson(), 0.91).given(low).sample(rng=0)
    found = gibbs.fit_noise(gibbs.ZeroInflated(gibbs.Poisson()), rare, low).loss.zero
    assert found == pytest.approx(0.91, abs=0.02)
    times = gibbs.Weibull().given(3 * f).sample(rng=0)
    seen = gibbs.Censored(np.minimum(times, 3), np.where(times < 3, times, np.inf))
    assert gibbs.fit_noise(gibbs.Weibull(), seen, 3 * f).scale == pytest.approx(1, abs=0.2)


def test_times_and_events_are_not_taken_for_ranges():
    with pytest.raises(ValueError, match=r"write Censored\(time, np.where\(event"):
        gibbs.Censored([5.0, 2.0], [True, False])


def test_a_ranking_refuses_log_means_but_not_medians():
    f = np.linspace(0.9, 1.1, 400)
    with pytest.raises(ValueError, match=r"fits y as a log mean. Pass np.exp\(f\)"):
        gibbs.rank_losses(gibbs.Gamma(3.0).given(8 * f).sample(rng=0), 8 * f)
    skewed = gibbs.LogNormal().given(np.log(f), scale=np.sqrt(2)).sample(rng=0)
    assert gibbs.rank_losses(skewed, f, [NORMAL, gibbs.LogNormal()], rng=0).best == "LogNormal"
