"""gibbs.boosting in LightGBM and XGBoost, against their own objectives and metrics."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import special, stats
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.metrics import log_loss, mean_pinball_loss

import gibbs
from gibbs.boosting import metric, objective, starting_score

X, y = load_diabetes(return_X_y=True)
WEIGHTS = 0.5 + np.arange(len(y)) % 4
LIGHTGBM = {"verbose": -1, "n_jobs": 1, "max_depth": 3}
XGBOOST = {"n_jobs": 1, "max_depth": 3, "learning_rate": 0.1}


def train(library, goal, y, *, start, weights=None, rounds=20, X=X, new=X, **params):
    """Raw scores of the ``new`` rows, from the native interface."""

    def offset(rows):
        return np.broadcast_to(start, (len(rows), *np.shape(start))).astype(float)

    if library == "lightgbm":
        data = lightgbm.Dataset(X, y, weight=weights, init_score=offset(X))
        booster = lightgbm.train(LIGHTGBM | params | {"objective": goal}, data, rounds)
        return booster.predict(new, raw_score=True) + start
    data = xgboost.DMatrix(X, y, weight=weights, base_margin=offset(X))
    params = XGBOOST | params | ({} if callable(goal) else {"objective": goal})
    booster = xgboost.train(params, data, rounds, obj=goal if callable(goal) else None)
    return booster.predict(xgboost.DMatrix(new, base_margin=offset(new)), output_margin=True)


@pytest.fixture(params=["lightgbm", "xgboost"])
def library(request):
    return request.param


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("scale", [1.0, 1e6, None])
def test_squared_error_is_their_own_at_any_scale(library, scale, weights):
    start = starting_score(gibbs.SquaredError(), y, scale, weights=weights)
    assert start == pytest.approx(np.average(y, weights=weights))
    own = {"lightgbm": "regression", "xgboost": "reg:squarederror"}[library]
    options = {"start": start, "weights": weights, "reg_lambda": 5.0}
    ours = train(library, objective(gibbs.SquaredError(), scale), y, **options)
    np.testing.assert_allclose(ours, train(library, own, y, **options), rtol=1e-6)


def test_classes_and_counts_are_their_own(library):
    is_light = library == "lightgbm"
    binary, labels = (y > 140).astype(int), np.digitize(y, [100, 200])
    start = starting_score(gibbs.BinaryCrossEntropy(), binary, weights=WEIGHTS)
    assert start == pytest.approx(special.logit(np.average(binary, weights=WEIGHTS)))
    ours, theirs = (
        train(library, goal, binary, start=start, weights=WEIGHTS)
        for goal in (objective(gibbs.BinaryCrossEntropy()), "binary" if is_light else "binary:logistic")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

    start = starting_score(gibbs.CrossEntropy(), labels)
    np.testing.assert_allclose(special.softmax(start), np.bincount(labels) / len(y))
    # Their own curvatures are multiples of the information, which is a change of the learning rate.
    options = {
        "start": start,
        "weights": WEIGHTS,
        "num_class": 3,
        "reg_lambda": 0,
        "min_child_weight": 0,
        "rounds": 3,
    }
    rate = 0.1 / (1.5 if is_light else 2)
    ours = train(library, objective(gibbs.CrossEntropy()), labels, learning_rate=rate, **options)
    theirs = train(library, "multiclass" if is_light else "multi:softprob", labels, **options)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

    start = starting_score(gibbs.Poisson(), y)
    assert start == pytest.approx(np.log(y.mean()))
    if is_light:
        theirs = train(library, "poisson", y, start=start, poisson_max_delta_step=1e-12)
    else:
        theirs = train(library, "count:poisson", y, start=start, max_delta_step=0, base_score=1)
    np.testing.assert_allclose(train(library, objective(gibbs.Poisson()), y, start=start), theirs, atol=1e-5)


def test_several_outputs_in_xgboost():
    Y = np.column_stack([y, 1000 * X[:, 2]])
    options = {"start": starting_score(gibbs.SquaredError(), Y), "weights": WEIGHTS}
    theirs = train("xgboost", "reg:squarederror", Y, **options)
    for goal in (objective(gibbs.SquaredError(), [1.0, 50.0]), objective(gibbs.Mahalanobis())):
        np.testing.assert_allclose(train("xgboost", goal, Y, **options), theirs, atol=1e-3)


@pytest.mark.parametrize("scale", [50.0, None])
def test_student_t_beats_squared_error_on_contaminated_data(library, scale):
    rng = np.random.default_rng(0)
    dirty = np.where(rng.uniform(size=300) < 0.1, 10 * y[:300], y[:300])

    def error(loss):
        start = starting_score(loss, dirty, scale)
        f = train(library, objective(loss, scale), dirty, start=start, rounds=40, X=X[:300], new=X[300:])
        return np.sqrt(np.mean((f - y[300:]) ** 2))

    assert error(gibbs.StudentT(df=3.0)) < min(0.5 * error(gibbs.SquaredError()), 0.85 * y[300:].std())


@pytest.mark.parametrize(
    "loss",
    [
        gibbs.AbsoluteError(),
        gibbs.Pinball(0.9),
        gibbs.EpsilonInsensitive(),
        gibbs.Barron(0.0),
        gibbs.StudentT(support=(0, 400)),
        gibbs.from_residual(lambda u: 2 * np.log1p(np.abs(u))),
    ],
    ids=repr,
)
def test_kinked_and_robust_losses_descend(library, loss):
    goal, score, start = objective(loss, 20.0), metric(loss, 20.0), starting_score(loss, y, 20.0)
    assert (goal(y, np.full(len(y), start))[1] > 0).all()
    values = [score(y, train(library, goal, y, start=start, rounds=rounds)) for rounds in (1, 5, 25)]
    assert values[0] > values[1] > values[2]


def test_a_step_is_the_gradient_over_the_information():
    df, scale, f = 3.0, 7.0, np.full(len(y), 150.0)
    gradient, curvature = objective(gibbs.StudentT(df), scale)(y, f, WEIGHTS)
    slope = (stats.t.logpdf(y, df, f - 1e-4, scale) - stats.t.logpdf(y, df, f + 1e-4, scale)) / 2e-4
    np.testing.assert_allclose(gradient / curvature, slope * scale**2 * (df + 3) / (df + 1), atol=1e-6)
    np.testing.assert_allclose(curvature, WEIGHTS)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_metric_in_all_four_interfaces(weights):
    loss = gibbs.StudentT()
    goal, score = objective(loss, 40.0), metric(loss, 40.0)
    logs = [{}, {}]
    data = lightgbm.Dataset(X, y, weight=weights)
    record = [lightgbm.record_evaluation(logs[0])]
    light = lightgbm.train(LIGHTGBM | {"objective": goal}, data, 5, [data], ["a"], score, callbacks=record)
    data = xgboost.DMatrix(X, y, weight=weights)
    options = {"obj": goal, "custom_metric": score, "evals_result": logs[1], "verbose_eval": False}
    extreme = xgboost.train(XGBOOST, data, 5, evals=[(data, "a")], **options)
    light_model = lightgbm.LGBMRegressor(objective=goal, n_estimators=5, **LIGHTGBM)
    light_model.fit(X, y, weights, eval_set=[(X, y)], eval_sample_weight=[weights], eval_metric=score)
    extreme_model = xgboost.XGBRegressor(objective=goal, eval_metric=score, n_estimators=5, **XGBOOST)
    extreme_model.fit(
        X, y, sample_weight=weights, eval_set=[(X, y)], sample_weight_eval_set=[weights], verbose=False
    )
    predictions = [light.predict(X), extreme.predict(data), light_model.predict(X), extreme_model.predict(X)]
    np.testing.assert_allclose(predictions[:2], predictions[2:], rtol=1e-6)
    for log, f in zip(
        [*logs, light_model.evals_result_, extreme_model.evals_result()], predictions, strict=True
    ):
        (values,) = (metrics["nll"] for metrics in log.values())
        assert values[-1] == pytest.approx(
            -np.average(stats.t.logpdf(y, 4, f, 40), weights=weights), abs=2e-6
        )
    for model in (light_model, extreme_model):
        stored = pickle.dumps(model)
        assert b"_Objective" not in stored
        np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


@pytest.mark.parametrize("loss", [gibbs.Huber(), gibbs.Pinball(0.8), gibbs.Poisson()], ids=repr)
def test_early_stopping_minimises_the_metric(loss):
    goal, score = objective(loss), metric(loss, name="prediction")
    held_out = [(X[300:], y[300:])]
    light = lightgbm.LGBMRegressor(objective=goal, early_stopping_rounds=5, **LIGHTGBM)
    light.fit(X[:300], y[:300], eval_set=held_out, eval_metric=score)
    assert list(light.evals_result_["valid_0"]) == ["prediction"]
    assert light.best_iteration_ - 1 == np.argmin(light.evals_result_["valid_0"]["prediction"]) > 5
    extreme = xgboost.XGBRegressor(objective=goal, eval_metric=score, early_stopping_rounds=5, **XGBOOST)
    extreme.fit(X[:300], y[:300], eval_set=held_out, verbose=False)
    assert extreme.best_iteration == np.argmin(extreme.evals_result()["validation_0"]["nll_prediction"]) > 5


def test_an_exact_fit_stops_the_steps():
    gradient, curvature = objective(gibbs.StudentT(), None)(y, y)
    assert not gradient.any()
    assert (curvature == 1).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: objective("huber"), TypeError, "gibbs loss"),
        (lambda: objective(gibbs.Huber(), 0.0), ValueError, "scale must be positive"),
        (lambda: objective(gibbs.Poisson(), 2.0), TypeError, "no scale"),
        (lambda: metric(gibbs.Huber(), name="a-b"), ValueError, "name must"),
        (lambda: objective(gibbs.Poisson())([1, 0.5], [0, 0]), ValueError, "got 0.5 .* at index 1"),
        (lambda: objective(gibbs.CrossEntropy())([1, 0], [0, 0]), ValueError, "num_class"),
        (lambda: objective(gibbs.Power(0.4))([1.0], [0.0]), ValueError, "not finite"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("cut", [100, 120, 200])
def test_the_starting_score_is_read_in_each_xgboost_models_own_units(cut):
    loss, labels, still = gibbs.BinaryCrossEntropy(), y > cut, {"n_estimators": 1, "learning_rate": 0}
    start = starting_score(loss, labels)
    assert float(str(start)) == pytest.approx(special.logit(labels.mean()))
    for goal, base in [
        (objective(loss), start),
        (objective(loss), special.expit(start)),
        ("binary:logistic", start),
    ]:
        model = pickle.loads(
            pickle.dumps(clone(xgboost.XGBClassifier(objective=goal, base_score=base, **still)))
        )
        np.testing.assert_allclose(model.fit(X, labels).predict_proba(X)[:, 1], labels.mean(), rtol=1e-5)
    start = starting_score(gibbs.Poisson(), y)
    for goal, expected in [(objective(gibbs.Poisson()), start), ("count:poisson", y.mean())]:
        model = xgboost.XGBRegressor(objective=goal, base_score=start, **still)
        np.testing.assert_allclose(model.fit(X, y).predict(X), expected, rtol=1e-5)


COUNTS = gibbs.from_loss(lambda y, f: np.exp(f) - y * f + special.gammaln(y + 1), support=gibbs.Integers(0))


@pytest.mark.parametrize("loss", [gibbs.Poisson(), COUNTS], ids=["built-in", "traced"])
def test_a_rare_large_count_does_not_make_xgboost_diverge(loss):
    x = np.arange(400.0)[:, None] % 100
    counts = np.where(x[:, 0] == 99, 900.0, 1.0)
    model = xgboost.XGBRegressor(objective=objective(loss), base_score=np.log(10), n_estimators=40, n_jobs=1)
    np.testing.assert_allclose(np.exp(model.fit(x, counts).predict(x[[0, 99]])), [1, 900], rtol=0.01)


@pytest.mark.parametrize("tau", [0.02, 0.95])
def test_tail_quantiles_are_as_good_as_their_own(library, tau):
    features, target = make_friedman1(3000, 5, noise=1.0, random_state=0)
    options = {"X": features[:1500], "new": features[1500:], "rounds": 100, "max_depth": 5, "max_bin": 32}
    options["start"] = starting_score(gibbs.Pinball(tau), target[:1500])
    own = (
        ("quantile", {"alpha": tau})
        if library == "lightgbm"
        else ("reg:quantileerror", {"quantile_alpha": tau})
    )
    ours, theirs = (
        mean_pinball_loss(target[1500:], train(library, goal, target[:1500], **options, **params), alpha=tau)
        for goal, params in [(objective(gibbs.Pinball(tau)), {}), own]
    )
    assert ours < 1.15 * theirs


@pytest.mark.parametrize("loss", [gibbs.Huber(), gibbs.StudentT(), gibbs.Pinball(0.9)], ids=repr)
def test_the_default_does_not_depend_on_the_units_of_y(loss):
    small, large = (
        train("lightgbm", objective(loss), unit * y, start=starting_score(loss, unit * y), rounds=5) / unit
        for unit in (2.0**-10, 2.0**10)
    )
    np.testing.assert_allclose(small, large, rtol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "classes", "counts"])
def test_the_metric_under_their_own_objectives(library, kind):
    loss, target = {
        "binary": (gibbs.BinaryCrossEntropy(), y > 140),
        "classes": (gibbs.CrossEntropy(), np.digitize(y, [100, 200])),
        "counts": (gibbs.Poisson(), y),
    }[kind]
    score, is_count = metric(loss), kind == "counts"
    if library == "lightgbm":
        model = lightgbm.LGBMRegressor(objective="poisson") if is_count else lightgbm.LGBMClassifier()
        model.set_params(n_estimators=3, **LIGHTGBM).fit(X, target, eval_set=[(X, target)], eval_metric=score)
    else:
        model = xgboost.XGBRegressor(objective="count:poisson") if is_count else xgboost.XGBClassifier()
        model.set_params(n_estimators=3, eval_metric=score, **XGBOOST).fit(
            X, target, eval_set=[(X, target)], verbose=False
        )
    expected = (
        -stats.poisson.logpmf(y, model.predict(X)).mean()
        if is_count
        else log_loss(target, model.predict_proba(X))
    )
    (log,) = model.evals_result_.values()
    assert log["nll"][-1] == pytest.approx(expected, rel=1e-5)


def test_the_metric_inside_a_users_callback_and_with_an_unknown_link():
    score, data = metric(gibbs.Poisson()), xgboost.DMatrix(X, y)

    def last(callback):
        options = {"custom_metric": callback, "evals_result": (log := {}), "verbose_eval": False}
        xgboost.train(XGBOOST | {"objective": "count:poisson"}, data, 2, evals=[(data, "a")], **options)
        return log["a"]["nll"][-1]

    assert (
        last(lambda *args: score(*args))
        == last(score)
        == pytest.approx(last(lambda rates, d: score(np.log(rates), d)))
    )
    with pytest.raises(ValueError, match="link of this loss is not known"):
        last(metric(COUNTS))


@pytest.mark.parametrize(
    ("loss", "target"),
    [(gibbs.Pinball(0.9), y + 1e4), (gibbs.Gamma(), y), (gibbs.BinaryCrossEntropy(), y > 250)],
    ids=["quantile", "gamma", "binary"],
)
@pytest.mark.parametrize("rounds", [1, 5])
def test_without_a_start_it_is_the_best_constant_and_in_the_predictions(library, loss, target, rounds):
    goal, score, fit = objective(loss), metric(loss), {"eval_set": [(X[:99], target[:99])]}
    expected = train(library, goal, target, start=starting_score(loss, target), rounds=rounds)
    if library == "lightgbm":
        model = lightgbm.LGBMRegressor(objective=goal, n_estimators=rounds, **LIGHTGBM)
        model.fit(X, target, eval_metric=score, **fit)
    else:
        model = xgboost.XGBRegressor(objective=goal, n_estimators=rounds, eval_metric=score, **XGBOOST)
        model.fit(X, target, verbose=False, **fit)
    f = pickle.loads(pickle.dumps(model)).predict(X)
    # Rounding breaks ties between splits in other ways.
    assert score(target, f) == pytest.approx(score(target, expected), abs=2e-3)
    (log,) = model.evals_result_.values()
    assert log["nll"][-1] == pytest.approx(score(target[:99], f[:99]), rel=1e-5)


# DART's random choices differ under a custom objective, so here it drops every tree, back to scores of 0.
DROP_ALL = {"boosting_type": "dart", "skip_drop": 0, "drop_rate": 1, "uniform_drop": True}
# Restoring a penalty resets its step length for one round.
DROP_ALL |= {"cat_l2": 0, "cat_smooth": 0}


@pytest.mark.parametrize(
    "options", [{}, DROP_ALL, {"subsample": 0.5, "subsample_freq": 1}], ids=["plain", "dart", "bagged"]
)
def test_the_start_changes_neither_predictions_nor_gains_from_lightgbm_s_own(options):
    ours, theirs = (
        lightgbm.LGBMRegressor(
            objective=goal, n_estimators=9, importance_type="gain", **LIGHTGBM, **options
        ).fit(X, y + 1e3, sample_weight=WEIGHTS)
        for goal in (objective(gibbs.SquaredError()), "regression")
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-3)


@pytest.mark.parametrize(
    "penalty", [{"reg_lambda": 1e9}, {"reg_alpha": 1e9}, {"max_delta_step": 1e-9}], ids=str
)
@pytest.mark.parametrize("categories", ["auto", [0]])
def test_a_penalty_spares_the_start_and_acts_on_the_later_trees(penalty, categories):
    codes = np.digitize(X[:, [2]], np.linspace(-0.05, 0.05, 7))
    spared, penalised = (
        lightgbm.LGBMRegressor(objective=objective(gibbs.SquaredError()), **LIGHTGBM, **options)
        .fit(codes, y + 1e4, categorical_feature=categories)
        .predict(codes)
        for options in ({"n_estimators": 1}, {"n_estimators": 5} | penalty)
    )
    assert spared.mean() == pytest.approx(y.mean() + 1e4, abs=0.01)
    np.testing.assert_allclose(penalised, spared, atol=0.01)


@pytest.mark.parametrize("rows", [30, 400])
def test_the_start_counts_once_if_the_first_tree_has_no_split(rows):
    few_rows_a_leaf = lightgbm.reset_parameter(min_data_in_leaf=[300, 300, 20, 20, 20])
    data = lightgbm.Dataset(X[:rows], y[:rows] + 1e3, params={"feature_pre_filter": False})
    booster = lightgbm.train(
        LIGHTGBM | {"objective": objective(gibbs.SquaredError())}, data, 5, callbacks=[few_rows_a_leaf]
    )
    assert booster.feature_importance().any() == (rows == 400)
    assert booster.predict(X[:rows]).mean() == pytest.approx(y[:rows].mean() + 1e3)


def test_classes_start_at_their_shares_and_a_start_of_the_users_is_kept():
    labels, still = np.digitize(y, [100, 300]), {"n_estimators": 1, "learning_rate": 1e-5}
    model = lightgbm.LGBMClassifier(objective=objective(gibbs.CrossEntropy()), **still, **LIGHTGBM)
    shares = special.softmax(model.fit(X, labels).predict(X[:1], raw_score=True)[0])
    np.testing.assert_allclose(shares, np.bincount(labels) / len(y), atol=1e-3)
    goal = objective(gibbs.Huber())
    for model in (
        lightgbm.LGBMRegressor(objective=goal, boost_from_average=False, **still, **LIGHTGBM),
        xgboost.XGBRegressor(objective=goal, base_score=0.0, **still),
    ):
        assert np.abs(model.fit(X, y).predict(X)).max() < 0.01


def test_counts_that_are_all_zero_have_no_best_constant_but_are_boosted():
    with pytest.raises(gibbs.NoMaximumError):
        starting_score(gibbs.Poisson(), 0 * y)
    model = xgboost.XGBRegressor(objective=objective(gibbs.Poisson()), n_estimators=5, **XGBOOST)
    assert model.fit(X, 0 * y).predict(X).max() < 0
