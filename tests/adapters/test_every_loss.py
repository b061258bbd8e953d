"""The scikit-learn and boosting adapters, over every loss on one number and over censored outcomes."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from matrix import CASES
from sklearn import config_context
from sklearn.linear_model import GammaRegressor, LinearRegression
from sklearn.model_selection import KFold, cross_val_score

import gibbs
from gibbs.boosting import metric, objective, starting_score
from gibbs.sklearn import GibbsRegressor, NoiseRegressor, log_likelihood_scorer

X = np.repeat([[0.0], [1.0]], 60, axis=0)
F = 0.8 * X[:, 0] - 0.2
TREES = {
    "verbose": -1,
    "n_jobs": 1,
    "learning_rate": 0.5,
    "min_sum_hessian_in_leaf": 0,
    "min_data_in_leaf": 0,
}
each_case = pytest.mark.parametrize("case", [c for c in CASES if not c.width], ids=lambda case: case.name)


def right_censored(loss, limit):
    y = loss.given(F).sample(rng=0)
    return gibbs.Censored(np.minimum(y, limit), np.where(y > limit, np.inf, y))


def boosted(loss, labels, y=None, **options):
    start = starting_score(loss, labels if y is None else y, **options)
    data = lightgbm.Dataset(X, labels, init_score=np.full(len(X), start))
    return start + lightgbm.train(TREES | {"objective": objective(loss, y=y, **options)}, data, 25).predict(X)


@each_case
def test_a_regressor_is_a_fit_and_a_booster_reaches_its_likelihood(case):
    # A wide noise on a short interval would leave f undetermined.
    loss, fixed = case.loss, {"scale": 0.4} if case.loss._family.has_scale else {}
    y = loss.given(F, **fixed).sample(rng=0)
    model = pickle.loads(pickle.dumps(GibbsRegressor(loss, learn=(), **fixed).fit(X, y)))
    best = log_likelihood_scorer(model, X, y)
    assert best >= loss.given(F, **fixed).log_prob(y).mean() - 1e-9
    assert np.isfinite(model.predict(X[[0, -1]])).all()
    assert -metric(loss, **fixed)(y, boosted(loss, y, **fixed)) == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize(
    "loss", [gibbs.Gamma(3.0), gibbs.ZeroInflated(gibbs.Poisson(), 0.3), gibbs.Ordinal([-1, 0, 1])], ids=repr
)
def test_a_regressor_learns_the_shapes_that_a_fit_does(loss):
    y = loss.given(F).sample(rng=0)
    ours, expected = GibbsRegressor(loss).fit(X, y).score_samples(X, y), gibbs.fit(loss, X, y).given(X)
    np.testing.assert_allclose(ours, expected.log_prob(y), rtol=1e-6)


@pytest.mark.parametrize("loss", [gibbs.Weibull(), gibbs.Normal()], ids=repr)
def test_censored_outcomes(loss):
    y = right_censored(loss, 1.2)
    expected = gibbs.fit(loss, X, y)
    np.testing.assert_allclose(GibbsRegressor(loss).fit(X, y).coef_, expected.coef, rtol=1e-7)
    folds = KFold(2, shuffle=True, random_state=0)
    scores = [gibbs.fit(loss, X[a], y[a]).given(X[b]).log_prob(y[b]).mean() for a, b in folds.split(X)]
    found = cross_val_score(GibbsRegressor(loss), X, y, cv=folds, scoring=log_likelihood_scorer)
    np.testing.assert_allclose(found, scores, rtol=1e-7)
    np.testing.assert_allclose(boosted(loss, y.low, y), expected.predict(X), atol=2e-3)
    data, log = xgboost.DMatrix(X, label_lower_bound=y.low, label_upper_bound=y.high), {}
    options = {"obj": objective(loss), "custom_metric": metric(loss), "verbose_eval": False}
    params = {
        "n_jobs": 1,
        "eta": 0.5,
        "base_score": starting_score(loss, y),
        "disable_default_eval_metric": 1,
    }
    xgboost.train(params, data, 25, evals=[(data, "own")], evals_result=log, **options)
    assert log["own"]["nll"][-1] == pytest.approx(-expected.given(X).log_prob(y).mean(), abs=1e-4)
    with pytest.raises(ValueError, match="other rows"):
        pickle.loads(pickle.dumps(metric(loss, y=y)))(y.low[::-1], F)


def test_trials_by_row():
    trials = 1 + np.arange(len(X)) % 9
    loss = gibbs.Binomial(trials)
    y = loss.given(F).sample(rng=0)
    shares = np.repeat(y.reshape(2, -1).sum(1) / trials.reshape(2, -1).sum(1), 60)
    model = GibbsRegressor(gibbs.Binomial()).fit(X, y, trials=trials)
    np.testing.assert_allclose(model.predict(X, trials=trials), trials * shares, rtol=1e-7)
    assert (model.predict_interval(X, trials=trials)[1] <= trials).all()
    with pytest.raises((TypeError, ValueError), match="trials"):
        model.predict(X)
    np.testing.assert_allclose(1 / (1 + np.exp(-boosted(loss, y))), shares, rtol=1e-4)
    with config_context(enable_metadata_routing=True):
        rows, options = np.arange(len(X)), {"scoring": log_likelihood_scorer, "params": {"trials": trials}}
        (score,) = cross_val_score(model.set_fit_request(trials=True), X, y, cv=[(rows, rows)], **options)
    assert score == pytest.approx(loss.given(np.log(shares / (1 - shares))).log_prob(y).mean())


def test_noise_on_a_link():
    y = gibbs.LogNormal().given(np.repeat(F, 20), scale=0.8).sample(rng=0)
    model = NoiseRegressor(
        GammaRegressor(alpha=0), gibbs.LogNormal(), cv=KFold(3, shuffle=True, random_state=0)
    )
    model.fit(np.repeat(X, 20, axis=0), y)
    assert model.scale_ == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(model.predict_dist(X).icdf(0.5), np.exp(F), rtol=0.06)
    with pytest.raises(ValueError, match="predictions must be strictly between 0"):
        NoiseRegressor(LinearRegression(), gibbs.Gamma()).fit(np.arange(10.0)[:, None], 2.0 ** np.arange(10))


def test_a_mixture_is_refused_with_a_pointer():
    loss = gibbs.Mixture(gibbs.Normal())
    for call in lambda: objective(loss), lambda: GibbsRegressor(loss).fit(X, F):
        with pytest.raises(TypeError, match="NLLLoss"):
            call()
