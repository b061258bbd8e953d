"""gibbs.sklearn against scikit-learn's own checks and estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.datasets import load_diabetes, load_wine
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import gibbs
from gibbs.sklearn import GibbsClassifier, GibbsRegressor, NoiseRegressor, log_likelihood_scorer

X, y = load_diabetes(return_X_y=True)


@pytest.mark.filterwarnings("ignore::gibbs.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        GibbsRegressor(),
        GibbsRegressor(gibbs.Huber(), ridge=0.1),
        GibbsRegressor(gibbs.StudentT(), learn=("df",)),
        GibbsRegressor(gibbs.AbsoluteError()),
        GibbsRegressor(gibbs.from_residual(lambda u: np.sqrt(1 + u * u))),
        GibbsClassifier(),
        GibbsClassifier(ridge=1.0),
        NoiseRegressor(Ridge()),
        NoiseRegressor(DecisionTreeRegressor(random_state=0), gibbs.StudentT(), cv=3),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    failures = {r["check_name"]: str(r["exception"])[:400] for r in results if r["status"] == "failed"}
    assert not failures, "\n".join(map(str, failures.items()))
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_the_default_is_least_squares_with_normal_noise():
    weights = np.arange(len(y)) % 3
    ours, theirs = GibbsRegressor().fit(X, y, weights), LinearRegression().fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-8)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-10)
    noise = stats.norm(theirs.predict(X), np.average((y - theirs.predict(X)) ** 2, weights=weights) ** 0.5)
    np.testing.assert_allclose(ours.predict_interval(X, 0.9), noise.interval(0.9), rtol=1e-7)
    np.testing.assert_allclose(ours.score_samples(X, y[:, None]), noise.logpdf(y), rtol=1e-9)
    np.testing.assert_allclose(ours.score_samples(X), -noise.entropy(), rtol=1e-9)
    expected = np.average(noise.logpdf(y), weights=weights)
    assert log_likelihood_scorer(ours, X, y, weights) == pytest.approx(expected)
    ridge = GibbsRegressor(scale=np.sqrt(2), ridge=0.5, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(ridge.coef_, Ridge(0.5, fit_intercept=False).fit(X, y).coef_, rtol=1e-8)


def test_it_predicts_the_mean_or_else_the_median():
    counts = GibbsRegressor(gibbs.Poisson()).fit(X, y)
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(counts.predict(X), theirs.predict(X), rtol=1e-8)
    skewed = GibbsRegressor(gibbs.Pinball(0.8)).fit(X, y)
    shift = skewed.scale_ * (1 / 0.8 - 1 / 0.2)
    np.testing.assert_allclose(skewed.predict(X), X @ skewed.coef_ + skewed.intercept_ + shift, rtol=1e-9)
    cauchy = GibbsRegressor(gibbs.StudentT(1.0)).fit(X, y)
    np.testing.assert_allclose(cauchy.predict(X), X @ cauchy.coef_ + cauchy.intercept_, rtol=1e-9)


def test_several_outputs():
    Y = np.column_stack([y, X[:, 0]])
    ours, theirs = GibbsRegressor().fit(X[:, 1:], Y), LinearRegression().fit(X[:, 1:], Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-7)
    f = theirs.predict(X[:, 1:])
    noise = stats.norm(f, (Y - f).std(axis=0))
    np.testing.assert_allclose(ours.predict_interval(X[:, 1:]), noise.interval(0.95), rtol=1e-6)
    np.testing.assert_allclose(ours.score_samples(X[:, 1:], Y), noise.logpdf(Y).sum(axis=1), atol=1e-8)
    joint = GibbsRegressor(gibbs.Mahalanobis(), learn=["chol"]).fit(X[:, 1:], Y)
    np.testing.assert_allclose(joint.loss_.cov, np.cov((Y - f).T, bias=True), rtol=1e-6)
    np.testing.assert_allclose(joint.predict(X[:, 1:]), f, rtol=1e-6)


@pytest.mark.parametrize("case", ["collinear", "wide", "one-hot"])
def test_degenerate_data_gives_the_fit_of_least_norm(case):
    A, b = {
        "collinear": (np.column_stack([X, 2 * X[:, 0]]), y),
        "wide": (X[:6], y[:6]),
        "one-hot": (np.eye(3)[np.arange(len(y)) % 3], y),
    }[case]
    with pytest.warns(gibbs.ConvergenceWarning):
        ours = GibbsRegressor().fit(A, b)
    np.testing.assert_allclose(ours.coef_, LinearRegression().fit(A, b).coef_, rtol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_is_logistic_regression(n_classes):
    features, labels = load_wine(return_X_y=True)
    features = StandardScaler().fit_transform(features)
    labels, weights = np.array(["red", "blue", "green"])[labels % n_classes], 1 + np.arange(len(labels)) % 3
    ours = GibbsClassifier(ridge=2.0).fit(features, labels, weights)
    theirs = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12).fit(features, labels, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    probabilities = theirs.predict_proba(features)
    np.testing.assert_allclose(ours.predict_proba(features), probabilities, atol=1e-7)
    assert log_likelihood_scorer(ours, features, pd.Series(labels)) == pytest.approx(
        -log_loss(labels, probabilities)
    )
    assert ours.score_samples(features[:1], ["white"]) == -np.inf
    with pytest.warns(gibbs.ConvergenceWarning, match="separat"):
        assert GibbsClassifier().fit(features, labels).score(features, labels) == 1


def test_a_class_without_weight_has_no_probability():
    labels = np.digitize(y, [100, 200])
    probabilities = GibbsClassifier().fit(X, labels, labels > 0).predict_proba(X)
    expected = GibbsClassifier().fit(X[labels > 0], labels[labels > 0]).predict_proba(X)
    np.testing.assert_allclose(probabilities, np.column_stack([0 * y, expected]), atol=1e-9)


def test_a_search_over_a_pipeline_chooses_the_loss():
    rng = np.random.default_rng(0)
    target = 100 * X[:, 0] + rng.laplace(size=len(X))
    losses = [None, gibbs.AbsoluteError(), gibbs.from_residual(lambda u: u**4)]
    pipeline = make_pipeline(StandardScaler(), GibbsRegressor())
    search = GridSearchCV(pipeline, {"gibbsregressor__loss": losses}, scoring=log_likelihood_scorer, cv=3)
    search = pickle.loads(pickle.dumps(search.fit(X[:, :2], target)))
    assert search.best_index_ == 1
    assert search.best_score_ == pytest.approx(-1 - np.log(2), abs=0.15)
    assert log_likelihood_scorer(search, X[:, :2], target) == search.score(X[:, :2], target)
    with pytest.raises(TypeError, match="NoiseRegressor"):
        cross_val_score(Ridge(), X, y, scoring=log_likelihood_scorer, error_score="raise")


def test_the_noise_is_that_of_held_out_errors():
    tree, groups = DecisionTreeRegressor(random_state=0), np.arange(len(y)) % 7
    model = NoiseRegressor(tree, gibbs.AbsoluteError(), cv=GroupKFold(3)).fit(X, y, groups=groups)
    errors = y - cross_val_predict(tree, X, y, cv=GroupKFold(3), groups=groups)
    assert model.scale_ == pytest.approx(np.abs(errors).mean())
    np.testing.assert_array_equal(model.predict(X), y)
    np.testing.assert_allclose(model.predict_interval(X, 0.5), stats.laplace(y, model.scale_).interval(0.5))
    assert not hasattr(tree, "tree_")


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize("in_dict", [False, True])
def test_a_search_scores_with_the_weights(routed, in_dict):
    weights, fold = np.arange(len(y)) % 3, (np.arange(300), np.arange(300, len(y)))
    values = GibbsRegressor().fit(X[:300], y[:300], weights[:300]).score_samples(X[300:], y[300:])

    def score(scorer):
        model = GibbsRegressor().set_fit_request(sample_weight=True) if routed else GibbsRegressor()
        scoring, refit = ({"a": scorer, "b": scorer}, "a") if in_dict else (scorer, True)
        search = GridSearchCV(model, {"ridge": [0]}, scoring=scoring, refit=refit, cv=[fold])
        return pickle.loads(pickle.dumps(search)).fit(X, y, sample_weight=weights).best_score_

    with config_context(enable_metadata_routing=routed):
        if routed:
            assert score(log_likelihood_scorer.set_score_request(sample_weight=False)) == pytest.approx(
                values.mean()
            )
        assert score(log_likelihood_scorer) == pytest.approx(np.average(values, weights=weights[300:]))


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_groups_reach_the_folds_and_an_inner_search(routed, in_pipeline):
    groups = pd.Series(np.arange(len(y)) % 7, index=np.arange(len(y))[::-1])
    search = GridSearchCV(Ridge(), {"alpha": [0.01, 0.03, 0.1]}, cv=GroupKFold(2))
    errors = y - cross_val_predict(search, X, y, cv=GroupKFold(3), groups=groups, params={"groups": groups})
    with config_context(enable_metadata_routing=routed):
        model = NoiseRegressor(
            make_pipeline("passthrough", search) if in_pipeline else search, gibbs.AbsoluteError(), cv=3
        )
        assert model.fit(X, y, groups=groups).scale_ == pytest.approx(np.abs(errors).mean())
        assert NoiseRegressor(Ridge()).fit(X, y, groups=groups).scale_ > 0


def test_noise_with_any_splitter_and_any_input():
    for cv, n_obs in [(TimeSeriesSplit(3, test_size=100), 300), (RepeatedKFold(n_repeats=2), len(y))]:
        assert NoiseRegressor(Ridge(), cv=cv).fit(X, y).fit_.n_obs == pytest.approx(n_obs)
    by_kernel = NoiseRegressor(KernelRidge(kernel="precomputed")).fit(X @ X.T, y)
    assert by_kernel.scale_ == pytest.approx(NoiseRegressor(KernelRidge()).fit(X, y).scale_)
    words = pd.DataFrame({"size": np.where(y > 140, "large", "small")})
    model = NoiseRegressor(make_pipeline(OneHotEncoder(), LinearRegression())).fit(words, y, sample_weight=y)
    assert model.predict(words[:1]) == pytest.approx(np.average(y[y > 140], weights=y[y > 140]))
    with pytest.warns(gibbs.ConvergenceWarning):
        assert NoiseRegressor(Ridge()).fit(X, np.ones(len(y))).scale_ < 1e-9


def test_a_pickle_holds_no_data_and_no_private_name():
    for model in (GibbsRegressor(gibbs.Huber()), GibbsClassifier(), NoiseRegressor(Ridge())):
        stored = pickle.dumps(model.fit(X, (y > 140).astype(int)))
        assert b"gibbs._" not in stored
        assert len(stored) < X.nbytes
        np.testing.assert_array_equal(pickle.loads(stored).fit_.stderr(), model.fit_.stderr())


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (GibbsRegressor("huber"), TypeError, "loss must be a gibbs loss"),
        (GibbsRegressor(gibbs.CrossEntropy()), ValueError, "GibbsClassifier"),
        (GibbsRegressor(ridge=-1), ValueError, "ridge"),
        (GibbsRegressor(fit_intercept="no"), TypeError, "fit_intercept"),
        (NoiseRegressor(Ridge(), gibbs.Binomial()), ValueError, "use GibbsRegressor"),
    ],
)
def test_bad_parameters(estimator, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(X, y)


def test_column_names_reach_the_summary():
    frame = pd.DataFrame(X[:, :2], columns=["age", "sex"])
    assert GibbsRegressor().fit(frame, y).fit_.names == ["intercept", "age", "sex", "log_scale"]
    assert GibbsClassifier().fit(frame, y > 140).fit_.names[-1].endswith("sex")


def test_a_search_can_vary_a_shape_of_the_loss():
    def scores(grid):
        pipeline = make_pipeline(StandardScaler(), GibbsRegressor(gibbs.Huber()))
        search = GridSearchCV(pipeline, grid, scoring=log_likelihood_scorer, cv=2).fit(X, y)
        return search.cv_results_["mean_test_score"].tolist()

    whole = scores({"gibbsregressor__loss": [gibbs.Huber(0.5), gibbs.Huber(2.0)]})
    assert scores({"gibbsregressor__loss__delta": [0.5, 2.0]}) == whole
    assert NoiseRegressor(Ridge()).set_params(loss__df=3, loss=gibbs.StudentT()).loss == gibbs.StudentT(3)
    with pytest.raises(ValueError, match="loss__df is not a shape of Huber"):
        GibbsRegressor(gibbs.Huber()).set_params(loss__df=3)


def test_correlated_outputs_get_their_marginal_intervals():
    Y = np.column_stack([y, y / 10 + 100 * X[:, 9]])
    errors = Y - (mean := LinearRegression().fit(X[:, :3], Y).predict(X[:, :3]))
    model = GibbsRegressor(gibbs.Mahalanobis(), learn=["chol"]).fit(X[:, :3], Y)
    expected = stats.norm.interval(0.9, mean, errors.std(axis=0))
    np.testing.assert_allclose(model.predict_interval(X[:, :3], 0.9), expected, rtol=1e-6, atol=1e-6)
