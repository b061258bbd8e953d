"""BoostedRegressor against the distributions that made its data."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import gibbs
from gibbs.sklearn import BoostedRegressor, log_likelihood_scorer

X, X_NEW = np.random.default_rng(0).uniform(-1, 1, (2, 1500, 4))


def boosted(loss=None, **options):
    return BoostedRegressor(loss, **{"random_state": 0, "n_folds": 4, **options})


def wave(X):
    return stats.norm(3 * np.sin(3 * X[:, 0]), np.exp(X[:, 1]))


Y = wave(X).rvs(random_state=1)


@pytest.fixture(scope="module")
def model():
    return boosted().fit(X, Y)


@pytest.mark.filterwarnings("ignore::gibbs.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("loss", [None, gibbs.StudentT()], ids=repr)
def test_scikit_learns_checks(loss):
    estimator = BoostedRegressor(loss, n_estimators=10, n_folds=2)
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: str(r["exception"])[:400] for r in results if r["status"] == "failed"}
    check_dataframe_column_names_consistency("BoostedRegressor", estimator)


def test_the_mean_and_the_spread_are_learned_each_from_its_feature(model):
    truth, p = wave(X_NEW), model.predict_dist(X_NEW)
    assert gibbs.kl_divergence(p.loss.given(truth.mean(), scale=2**0.5 * truth.std()), p).mean() < 0.06
    low, high = model.predict_interval(X_NEW, 0.9)
    covered = truth.cdf(high) - truth.cdf(low)
    assert covered.mean() == pytest.approx(0.9, abs=0.015)
    for side in X_NEW[:, 1] < -0.5, X_NEW[:, 1] > 0.5:
        assert covered[side].mean() == pytest.approx(0.9, abs=0.05)
    assert model.feature_importances_[0] > 0.8 and model.importances_["scale"][1] > 0.7
    held_out = model.score_samples(X_NEW, truth.rvs(random_state=2)).mean()
    assert model.held_out_log_likelihood_ == pytest.approx(held_out, abs=0.08)


def test_the_scale_is_that_of_the_mean_of_the_folds():
    """With no noise all the error is the trees' own, and averaging takes much of it away."""
    y, y_new = (np.sin(2 * x[:, 0] * x[:, 1]) + x[:, 2] * x[:, 3] for x in (X[:600], X_NEW))
    p = boosted().fit(X[:600], y).predict_dist(X_NEW)
    assert np.std((y_new - p.mean()) / p.std()) == pytest.approx(1, abs=0.12)


def test_noise_gives_nearly_the_constant_fit():
    y = np.random.default_rng(3).normal(5, 2, len(X))
    p = boosted().fit(X, y).predict_dist(X_NEW)
    assert gibbs.kl_divergence(p.loss.given(y.mean(), scale=2**0.5 * y.std()), p).mean() < 0.005
    constant = boosted(n_estimators=0).fit(X, y)
    assert constant.n_trees_ == {"f": 0, "scale": 0}
    assert_allclose(constant.score_samples(X, y), stats.norm(y.mean(), y.std()).logpdf(y), rtol=1e-6)


@pytest.mark.parametrize(("unit", "origin"), [(2.0**-100, 0), (2.0**100, 0), (1, 2.0**20)])
def test_the_units_of_y_do_not_matter(unit, origin):
    plain, moved = (
        boosted(gibbs.StudentT(), n_estimators=30).fit(X[:400], y[:400]) for y in (Y, unit * Y + origin)
    )
    assert_allclose(
        (np.array(moved.predict_interval(X_NEW)) - origin) / unit, plain.predict_interval(X_NEW), atol=1e-4
    )


CASES = {
    "counts": (gibbs.Poisson(), None, lambda x: {"f": 1 + 2 * x[:, 0]}),
    "rare counts": (gibbs.Poisson(), None, lambda x: {"f": 2 * x[:, 0] - 3}),
    "binary": (gibbs.BinaryCrossEntropy(), None, lambda x: {"f": 3 * x[:, 0]}),
    "kink": (gibbs.AbsoluteError(), None, lambda x: {"f": 3 * x[:, 0], "scale": np.exp(x[:, 1])}),
    "cauchy": (gibbs.StudentT(1.0), None, lambda x: {"f": 100.0 * (x[:, 0] > 0)}),
    "skew": (gibbs.Pinball(), ["tau"], lambda x: {"f": 5 * x[:, 0], "tau": special.expit(2 * x[:, 2])}),
    "tails": (gibbs.StudentT(), ["df"], lambda x: {"f": 3 * x[:, 0], "df": np.where(x[:, 2] > 0, 1.0, 30)}),
    "bounded": (gibbs.SquaredError(support=(0, np.inf)), None, lambda x: {"f": 2 + 2 * x[:, 0]}),
    "zeros": (
        gibbs.ZeroInflated(gibbs.Poisson()),
        None,
        lambda x: {"f": 1.5 + x[:, 0], "zero": special.expit(2 * x[:, 2] - 1)},
    ),
    "claims": (
        gibbs.Tweedie(),
        None,
        lambda x: {"f": 8 + 2 * x[:, 0], "dispersion": np.exp(4 + x[:, 2])},
    ),
    "amounts": (gibbs.Gamma(), None, lambda x: {"f": 20 + 2 * x[:, 0], "concentration": np.exp(2 + x[:, 2])}),
    "shares": (gibbs.Beta(), None, lambda x: {"f": 2 * x[:, 0], "precision": np.exp(4 + x[:, 2])}),
    "clumps": (gibbs.NegativeBinomial(), None, lambda x: {"f": 3 + x[:, 0], "theta": np.exp(2 * x[:, 2])}),
    "grades": (gibbs.Ordinal([-3.0, 0.0, 2.0]), None, lambda x: {"f": 5 * x[:, 0]}),
    "logs": (gibbs.Transformed(gibbs.SquaredError(), np.log), None, lambda x: {"f": 6 * x[:, 0]}),
    "own": (gibbs.from_residual(lambda u: np.sqrt(1 + u * u)), None, lambda x: {"f": 4 * x[:, 0]}),
}


@pytest.mark.parametrize("case", CASES)
def test_any_loss_gains_most_of_what_the_features_hold(case):
    loss, learn, parameters = CASES[case]
    y, y_new = (loss.given(**parameters(x)).sample(rng=seed) for seed, x in enumerate((X, X_NEW)))
    fitted = boosted(loss, learn=learn).fit(X, y)
    constant = boosted(loss, learn=learn, n_estimators=0).fit(X, y).score_samples(X_NEW, y_new).mean()
    best = loss.given(**parameters(X_NEW)).log_prob(y_new).mean()
    assert fitted.score_samples(X_NEW, y_new).mean() - constant > 0.75 * (best - constant)
    for name in parameters(X).keys() - {"f", "scale"}:
        assert fitted.importances_[name].argmax() == 2


def test_censored_outcomes_give_the_distribution_before_censoring():
    truth, ends = wave(X_NEW), np.random.default_rng(7).normal(1, 3, len(X))
    y = gibbs.Censored(np.exp(np.minimum(Y, ends)), np.where(ends > Y, np.exp(Y), np.inf))
    fitted = boosted(gibbs.LogNormal()).fit(X, y)
    p = fitted.predict_dist(X_NEW)
    assert gibbs.kl_divergence(p.loss.given(truth.mean(), scale=truth.std()), p).mean() < 0.1
    assert_array_equal(fitted.score_samples(X, y), fitted.predict_dist(X).log_prob(y))


def test_f_is_not_biased_by_the_noise_that_it_started_with():
    y = gibbs.Beta(60.0).given(2 * X[:, 0]).sample(rng=0)
    f = special.logit(boosted(gibbs.Beta()).fit(X, y).predict(X_NEW))
    assert np.polyfit(X_NEW[:, 0], f, 1)[0] == pytest.approx(2, rel=0.1)


def test_trials_that_differ_by_row():
    trials = 1 + np.arange(len(X)) % 40
    y = np.random.default_rng(8).binomial(trials, special.expit(2 * X[:, 0]))
    mean = boosted(gibbs.Binomial()).fit(X, y, trials=trials).predict(X_NEW, trials=100)
    assert np.abs(mean - 100 * special.expit(2 * X_NEW[:, 0])).mean() < 2


def test_rows_in_another_order_are_refused():
    with pytest.raises(ValueError, match="different orders"):
        boosted().fit(pd.DataFrame(X), pd.Series(Y)[::-1])


def test_an_offset_is_part_of_f():
    rng = np.random.default_rng(4)
    offset = rng.uniform(18, 24, len(X))
    fitted = boosted(gibbs.Poisson()).fit(X, rng.poisson(np.exp(offset - 20 + (X[:, 0] > 0))), offset=offset)
    assert np.abs(np.log(fitted.predict(X_NEW, offset=20.0)) - (X_NEW[:, 0] > 0)).mean() < 0.05
    with pytest.raises(ValueError, match="needs offset="):
        fitted.predict(X_NEW)


def test_a_shape_that_is_known_for_each_row():
    tau = np.where(np.arange(len(X)) % 2, 0.1, 0.9)
    y = gibbs.Pinball(tau).given(5.0 * (X[:, 0] > 0), scale=0.2).sample(rng=0)
    fitted = boosted(gibbs.Pinball()).fit(X, y, tau=tau)
    assert np.abs(fitted.predict_dist(X_NEW, tau=0.1).icdf(0.1) - 5 * (X_NEW[:, 0] > 0)).mean() < 0.2
    assert_array_equal(boosted(gibbs.Pinball(tau)).fit(X, y).predict(X, tau=tau), fitted.predict(X, tau=tau))
    with pytest.raises(ValueError, match="needs tau="):
        fitted.predict(X_NEW)


def test_a_weight_is_a_repeated_row_and_copies_do_not_shrink_the_scale():
    weights = np.arange(600) % 5
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(600), weights))
    weighted, repeated = boosted().fit(X[:600], Y[:600], weights), boosted().fit(X[rows], Y[rows])
    low, high = weighted.predict_interval(X_NEW, 0.9)
    assert_allclose(repeated.predict_interval(X_NEW, 0.9), (low, high), atol=1e-6)
    assert np.mean(wave(X_NEW).cdf(high) - wave(X_NEW).cdf(low)) == pytest.approx(0.9, abs=0.03)


def test_a_table_of_frequencies():
    cells, ones = np.arange(3.0)[:, None], np.array([100, 5000, 90])
    zeros = np.array([900, 5000, 10])
    fitted = boosted(gibbs.BinaryCrossEntropy()).fit(
        np.r_[cells, cells], [1] * 3 + [0] * 3, np.r_[ones, zeros]
    )
    assert_allclose(fitted.predict(cells), [0.1, 0.5, 0.9], atol=0.03)


def test_a_group_is_held_out_whole():
    rng = np.random.default_rng(5)
    groups = np.arange(600) // 6
    near, y = (
        X[groups] + rng.normal(0, 1e-3, (600, 4)),
        rng.normal(size=100)[groups] + rng.normal(0, 0.1, 600),
    )
    assert np.median(boosted().fit(near, y).predict_dist(X_NEW).std()) < 0.5
    assert np.median(boosted().fit(near, y, groups=groups).predict_dist(X_NEW).std()) > 0.8


def test_categories_and_missing_values_in_any_container():
    rng = np.random.default_rng(6)
    codes, x = rng.integers(13, size=800), np.where(rng.random(800) < 0.3, np.nan, X[:800, 0])
    mean = 3.0 * (codes % 2) + 5 * np.isnan(x) + 7 * (codes == 12)
    y, text = rng.normal(mean, 0.3), [None if code == 12 else f"level {code}" for code in codes]
    frame = pd.DataFrame({"a kind": pd.Categorical(text), "x": pd.array(x, "Float64")})
    fitted = boosted().fit(frame, y)
    expected = fitted.predict(frame)
    assert np.abs(expected - mean).mean() < 0.12
    reordered = frame["a kind"].cat.reorder_categories(frame["a kind"].cat.categories[::-1])
    for same in frame.assign(**{"a kind": reordered}), pl.DataFrame({"a kind": text, "x": x}):
        assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(same), expected)
    new = pd.DataFrame({"a kind": ["unseen", None], "x": [0.0, 0.0]})
    assert_allclose(fitted.predict(new), 7, atol=0.5)
    table = np.column_stack([codes, x])
    by_position = boosted(categorical_features=[0]).fit(table, y)
    assert np.abs(by_position.predict(table) - mean).mean() < 0.12


def test_a_pickle_and_a_second_fit_give_the_same_model(model):
    for other in pickle.loads(pickle.dumps(model)), boosted().fit(X, Y):
        assert_array_equal(other.predict_interval(X_NEW), model.predict_interval(X_NEW))
        assert_allclose(other.importances_["scale"], model.importances_["scale"])
    with pytest.raises(ValueError, match="upgrade gibbs"):
        boosted().__setstate__(model.__getstate__() | {"format": 1000})


def test_progress_and_the_scorer(capfd):
    quiet = boosted(n_estimators=10)
    assert np.all(cross_val_score(quiet, X[:200], Y[:200], scoring=log_likelihood_scorer, cv=2) > -3)
    assert capfd.readouterr() == ("", "")
    quiet.set_params(progress=True).fit(X[:200], Y[:200])
    assert "nats gained out of fold" in capfd.readouterr().err


@pytest.mark.filterwarnings("ignore::gibbs.ConvergenceWarning")
def test_degenerate_data():
    assert_allclose(boosted().fit(X[:50], np.full(50, 3.0)).predict(X[:2]), 3)
    assert_allclose(boosted().fit(np.ones((200, 2)), Y[:200]).predict([[1, 1]]), Y[:200].mean())
    steps = np.arange(300.0)[:, None] % 3
    assert_allclose(boosted().fit(steps, steps[:, 0] ** 2).predict(steps[:3]), [0, 1, 4], atol=0.01)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"loss": gibbs.Mahalanobis()}, {}, "single number"),
        ({"loss": gibbs.Poisson()}, {}, "y"),
        ({"loss": gibbs.Power(0.4)}, {}, "Fisher information"),
        ({"learn": ["df"]}, {}, "learn names 'df'"),
        ({"learning_rate": 0}, {}, "learning_rate"),
        ({"n_folds": 1}, {}, "n_folds"),
        ({"categorical_features": [4]}, {}, "not a column"),
        ({}, {"offset": [1.0, 2.0]}, "offset must have one value for each"),
        ({}, {"offset": np.full(50, np.nan)}, "offset must be finite"),
        ({}, {"groups": np.zeros(50)}, "single group"),
        ({}, {"weights": 1.0}, "'weights' is not an argument"),
    ],
)
@pytest.mark.filterwarnings("ignore::gibbs.ConvergenceWarning")
def test_refusals(options, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        boosted(**options).fit(X[:50], Y[:50], **arguments)
