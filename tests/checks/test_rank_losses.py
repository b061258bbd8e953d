import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gibbs

DEFAULTS = "SquaredError AbsoluteError Huber Pinball LogCosh StudentT EpsilonInsensitive Power Barron".split()  # noqa: SIM905
ERRORS = np.random.default_rng(0).standard_t(3, 400)


@pytest.mark.parametrize(
    ("noise", "best", "shape"),
    [
        (stats.t(3), "StudentT", {"df": 3}),
        (stats.laplace_asymmetric(0.5), "Pinball", {"tau": 0.2}),
        (stats.gennorm(5), "Power", {"p": 5}),
    ],
)
def test_recovers_the_noise(noise, best, shape):
    rng = np.random.default_rng(1)
    f = rng.normal(size=5000)
    ranking = gibbs.rank_losses(f + noise.rvs(5000, rng), f, rng=0)
    assert sorted(ranking.names) == sorted(DEFAULTS)
    assert ranking.best == type(ranking.loss).__name__ == best
    assert {name: getattr(ranking.loss, name) for name in shape} == pytest.approx(shape, rel=0.12)
    assert ranking.log_likelihood[best] == pytest.approx(-noise.entropy(), abs=0.04)
    assert ranking.pvalue["SquaredError"] < 0.001


def test_leave_one_out_matches_the_formulas():
    e = ERRORS[:30]
    ranking = gibbs.rank_losses(e, 0.0, [gibbs.SquaredError(), gibbs.AbsoluteError()], cv=30)
    normal = stats.norm.logpdf(e, scale=np.sqrt((e @ e - e**2) / 29))
    laplace = stats.laplace.logpdf(e, scale=(np.abs(e).sum() - np.abs(e)) / 29)
    pair = ranking.pair("SquaredError", "AbsoluteError")
    assert pair[:2] == pytest.approx(((normal - laplace).mean(), stats.sem(normal - laplace)), rel=1e-7)
    assert ranking.scales["AbsoluteError"] == pytest.approx(np.abs(e).mean())
    expected = stats.norm.logpdf(e, scale=np.sqrt(np.mean(e**2)))
    np.testing.assert_allclose(ranking.given(0.0, "SquaredError").log_prob(e), expected, rtol=1e-7)


def test_an_extra_parameter_wins_nothing_for_free():
    rng = np.random.default_rng(2)
    losses = [gibbs.AbsoluteError(), gibbs.Pinball()]
    gains = [
        gibbs.rank_losses(e, 0.0, losses, rng=rng).pair("Pinball", "AbsoluteError").difference
        for e in rng.laplace(size=(60, 100))
    ]
    assert np.mean(gains) < 0  # on its training rows Pinball, which contains the other, always wins


@pytest.mark.parametrize("errors", [ERRORS, np.random.default_rng(3).normal(size=400)], ids=["t", "normal"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_nothing(errors, unit):
    plain, scaled = (gibbs.rank_losses(u * (errors + 5), u * 5.0, rng=0) for u in (1.0, unit))
    assert scaled.names == plain.names
    assert scaled.difference == pytest.approx(plain.difference, abs=1e-6)
    assert scaled.scale == pytest.approx(unit * plain.scale, rel=1e-5)


def test_a_user_s_loss_is_added_and_a_failure_shown():
    mine = gibbs.from_residual(
        lambda u, df: (df + 1) / 2 * np.log1p(u**2 / df), df=5.0, bounds={"df": (0.5, 100)}
    )
    bounded = gibbs.from_residual(lambda u: 1 - np.exp(-(u**2)))
    positive = gibbs.SquaredError(support=(0, np.inf))
    ranking = gibbs.rank_losses(ERRORS, 0.0, extra={"mine": mine, "Welsch": bounded, "half": positive}, rng=0)
    assert ranking.log_likelihood["mine"] == pytest.approx(ranking.log_likelihood["StudentT"], abs=1e-6)
    assert list(ranking.failed) == ["Welsch", "half"]
    assert "support" in ranking.failed["half"]
    assert "Welsch was not fitted" in str(ranking)
    assert ranking.to_frame().loc["Welsch", "failed"] == ranking.failed["Welsch"]


def test_probabilities_are_not_ranked_against_densities():
    counts = gibbs.rank_losses(np.round(np.abs(ERRORS)), 0.0, [gibbs.Poisson(), gibbs.LogCosh()], rng=0)
    assert counts.names == ["Poisson"] and "few whole values" in counts.failed["LogCosh"]
    ranking = gibbs.rank_losses(
        np.round(100 * np.abs(ERRORS)), 0.0, [gibbs.Poisson(), gibbs.LogCosh()], rng=0
    )
    assert ranking.names == ["LogCosh"]
    assert "cannot be compared" in ranking.failed["Poisson"]


def test_a_loss_ruined_by_one_outlier_is_not_called_a_tie():
    ranking = gibbs.rank_losses(np.r_[ERRORS, 1e6], 0.0, [gibbs.SquaredError(), gibbs.StudentT()], rng=0)
    assert ranking.pvalue["SquaredError"] > 0.05
    assert "no sign of a tie for SquaredError" in str(ranking)
    assert list(ranking.deciding_rows(count=1)) == [400]
    assert "fewer parameters" not in str(ranking)


def test_shapes_may_be_kept_and_names_stay_distinct():
    ranking = gibbs.rank_losses(ERRORS, 0.0, [gibbs.Huber(2.0), gibbs.Huber(2.0)], learn={"Huber": []}, rng=0)
    assert ranking.losses["Huber"].delta == 2.0 != ranking.losses["Huber 2"].delta


def test_correlated_outputs_choose_mahalanobis():
    cov = [[1, 1.6], [1.6, 4]]
    y = np.random.default_rng(4).multivariate_normal([0, 0], cov, 600)
    ranking = gibbs.rank_losses(y, np.zeros_like(y), rng=0)
    assert ranking.best == "Mahalanobis"
    assert ranking.difference["SquaredError"] == pytest.approx(np.log(1 - 0.8**2) / 2, abs=0.08)
    assert ranking.given(np.zeros_like(y), "Huber").log_prob(y).shape == (600,)


def test_counts_are_ranked_among_discrete_losses():
    rng = np.random.default_rng(5)
    f = rng.uniform(0, 2, 300)
    rounded = gibbs.from_loss(
        lambda y, f, s: np.abs(y - np.exp(f)) / s, s=1.0, support=gibbs.Integers(0), bounds={"s": (0, np.inf)}
    )
    ranking = gibbs.rank_losses(
        y := rng.poisson(np.exp(f)), f, {"Poisson": gibbs.Poisson(), "other": rounded}, rng=0
    )
    assert (ranking.best, ranking.scale, ranking.failed) == ("Poisson", None, {})
    assert ranking.log_likelihood["Poisson"] == pytest.approx(stats.poisson.logpmf(y, np.exp(f)).mean())


def test_repeated_rows_in_a_group_add_no_certainty():
    losses, groups = [gibbs.SquaredError(), gibbs.LogCosh()], np.arange(400)
    once = gibbs.rank_losses(ERRORS, 0.0, losses, groups=groups, rng=0)
    repeated = gibbs.rank_losses(np.repeat(ERRORS, 4), 0.0, losses, groups=np.repeat(groups, 4), rng=0)
    assert repeated.stderr == pytest.approx(once.stderr, rel=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"f": np.zeros((400, 2))}, ValueError, r"\(400, 2\).*\(400,\)"),
        ({"y": np.r_[ERRORS[1:], np.nan]}, ValueError, "y is nan at index 399"),
        ({"f": np.r_[np.inf, ERRORS[1:]]}, ValueError, "f is inf at index 0"),
        ({"y": ERRORS[:3]}, ValueError, "at least 5 rows"),
        ({"f": ERRORS}, ValueError, "no candidate loss could be fitted"),
        ({"losses": []}, ValueError, "empty"),
        ({"losses": [gibbs.Huber]}, TypeError, "must hold losses"),
        ({"learn": {"Hubert": []}}, ValueError, "not among the candidates"),
        ({"learn": {"Huber": ["df"]}}, ValueError, "its shapes are"),
        ({"cv": 1}, ValueError, "cv must be at least 2"),
    ],
)
def test_bad_input_is_reported(change, error, message):
    with pytest.raises(error, match=message):
        gibbs.rank_losses(**{"y": ERRORS, "f": 0.0, **change})


@pytest.mark.parametrize(
    ("errors", "off_centre", "tied"),
    [
        (ERRORS, False, False),
        (np.exp(ERRORS / 4) - 1, False, False),
        (ERRORS + 1, True, False),
        (ERRORS.round() / 2, False, True),
    ],
)
def test_the_report_warns_of_an_offset_and_of_ties(errors, off_centre, tied):
    text = " ".join(str(gibbs.rank_losses(errors, 0.0, [gibbs.Huber()], rng=0)).split())
    assert ("off centre" in text, "such ties" in text) == (off_centre, tied)


def outcomes(kind, n=1500):
    """y, and its mean."""
    rng = np.random.default_rng(6)
    mean, kept = np.exp(1 + rng.normal(size=n) / 2), rng.random(n) > 0.4
    share = mean / (3 + mean)
    return {
        "Gamma": (rng.gamma(4, mean / 4), mean),
        "LogNormal": (mean * rng.lognormal(-0.32, 0.8, n), mean),
        "Weibull": (mean * rng.weibull(4, n) / special.gamma(1.25), mean),
        "Tweedie": (rng.gamma(rng.poisson(mean**0.5), mean**0.5), mean),
        "Hurdle(LogNormal)": (kept * mean / 0.6 * rng.lognormal(-0.5, 1, n), mean),
        "Beta": (rng.beta(3 * share, 3 * (1 - share)), share),
        "NegativeBinomial": (rng.negative_binomial(2, 2 / (2 + 5 * mean)), 5 * mean),
        "ZeroInflated(Poisson)": (kept * rng.poisson(mean / 0.6), mean),
        "Poisson": (rng.poisson(40 + 10 * mean), 40 + 10 * mean),
        "Binomial": (rng.random(n) < share, share),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "Gamma",
        "LogNormal",
        "Weibull",
        "Tweedie",
        "Hurdle(LogNormal)",
        "Beta",
        "NegativeBinomial",
        "ZeroInflated(Poisson)",
        "Poisson",
        "Binomial",
    ],
)
def test_the_kind_of_y_picks_the_candidates(kind):
    y, mean = outcomes(kind)
    ranking = gibbs.rank_losses(y, mean, cv=2, learn={"Huber": []}, rng=0)
    assert ranking.failed == {} and ranking.difference[kind] > -0.004
    assert sum(gap > -0.004 for gap in ranking.difference.values()) <= 3
    ranking = pickle.loads(pickle.dumps(ranking))
    assert ranking.given(mean, kind).mean() == pytest.approx(mean, rel=0.1)
    assert ranking.given(mean, kind).log_prob(y).mean() == pytest.approx(
        ranking.log_likelihood[kind], abs=0.01
    )
    assert "Train with" in str(ranking)


def test_models_of_y_and_of_log_y_share_one_scale():
    y, median = np.exp(1 + ERRORS[:30] / 3), np.full(30, np.e)
    losses = [gibbs.Normal(), gibbs.LogNormal(), gibbs.Transformed(gibbs.Normal(), np.log)]
    ranking = gibbs.rank_losses(y, median, losses, cv=30)
    e = np.log(y) - 1
    expected = stats.lognorm.logpdf(y, np.sqrt((e @ e - e**2) / 29), scale=np.e).mean()
    assert [ranking.log_likelihood[name] for name in ("LogNormal", "Transformed")] == pytest.approx(
        [expected] * 2
    )
    assert ranking.shifts == {}
    with pytest.raises(ValueError, match=r"predictions in \(0, inf\), and f is -1 at index 1"):
        ranking.given([1.0, -1.0], "LogNormal")


def test_predictions_that_no_link_takes():
    y, mean = outcomes("Tweedie", 200)
    assert sorted(gibbs.rank_losses(y, mean - 2, cv=2, rng=0).names) == sorted(DEFAULTS)
    with pytest.raises(ValueError, match=r"Poisson.*needs predictions in \(0, inf\)"):
        gibbs.rank_losses(y.round(), mean - 2)
    assert "Hurdle" in gibbs.rank_losses(y, mean, extra=gibbs.Huber(), cv=2, rng=0).failed["Huber"]


def test_censored_times():
    y, mean = outcomes("Weibull")
    limit = np.random.default_rng(7).uniform(1, 6, len(y))
    ranking = gibbs.rank_losses(
        gibbs.Censored(np.minimum(y, limit), np.where(y > limit, np.inf, y)), mean, cv=2, rng=0
    )
    assert (ranking.best, ranking.failed) == ("Weibull", {}) and "shift" in str(ranking)
    assert (ranking.scale, ranking.shifts["Weibull"]) == pytest.approx(
        (0.25, -special.gammaln(1.25)), abs=0.02
    )


def test_a_spread_that_follows_scale_X():
    rng = np.random.default_rng(8)
    Z = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    y, losses = rng.normal(0, np.exp(Z.a / 2)), [gibbs.Normal(), gibbs.StudentT()]
    assert gibbs.rank_losses(y, 0.0, losses, cv=2, rng=0).pvalue["Normal"] < 0.05
    ranking = pickle.loads(pickle.dumps(gibbs.rank_losses(y, 0.0, losses, scale_X=Z, cv=2, rng=0)))
    assert ranking.difference["Normal"] > -0.002 and ranking.scale is None
    found = ranking.given(0 * y, "Normal", scale_X=Z[["b", "a"]]).std()
    assert found == pytest.approx(np.exp(Z.a / 2).to_numpy(), rel=0.2)
    with pytest.raises(ValueError, match="needs scale_X"):
        ranking.given(y)
    k = np.exp(1.5 + Z.a / 2).to_numpy()
    losses = [gibbs.Normal(), gibbs.Gamma(), gibbs.LogNormal()]
    ranking = gibbs.rank_losses(rng.gamma(k, 2 / k), 2.0, losses, scale_X=Z, cv=2, rng=0)
    assert ranking.failed == {} and ranking.best == "Gamma"
    assert ranking.given(2 + 0 * k, scale_X=Z).var() == pytest.approx(4 / k, rel=0.3)
    assert ranking.given(2 + 0 * k, "LogNormal", scale_X=Z).mean().mean() == pytest.approx(2, rel=0.1)


def test_trials_stay_with_their_rows():
    rng = np.random.default_rng(9)
    trials, f = rng.integers(1, 20, 200), rng.normal(size=200)
    y = rng.binomial(trials, special.expit(f))
    ranking = gibbs.rank_losses(
        y, f, [gibbs.Binomial(trials), gibbs.ZeroInflated(gibbs.Binomial(trials))], rng=0
    )
    assert ranking.failed == {}
    assert ranking.log_likelihood["Binomial"] == pytest.approx(
        stats.binom.logpmf(y, trials, special.expit(f)).mean()
    )


def test_a_flat_top_of_several_outputs_is_near_its_maximum():
    loss, scale = gibbs.EpsilonInsensitive(1.5), np.arange(1.0, 7)
    y = loss.given(np.zeros((2000, 6)), scale=scale).sample(rng=0)
    ranking = gibbs.rank_losses(y, 0.0, gibbs.EpsilonInsensitive(), cv=2, rng=0)
    assert (ranking.loss.epsilon, *ranking.scale) == pytest.approx((1.5, *scale), rel=0.08)


def test_many_outputs_have_a_scale_each():
    errors = np.random.default_rng(10).normal(size=(20, 300)) * np.linspace(0.1, 1, 300)
    losses = [gibbs.Normal(), gibbs.LogNormal(), gibbs.Mahalanobis()]
    ranking = gibbs.rank_losses(np.exp(errors), 1.0, losses, cv=2, rng=0)
    assert ranking.scales["LogNormal"] == pytest.approx(np.sqrt(np.mean(errors**2, axis=0)), rel=1e-6)
    assert "too few rows" in ranking.failed["Mahalanobis"]
