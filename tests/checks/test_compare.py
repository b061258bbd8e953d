import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests

import gibbs


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    shared = 5 * rng.normal(size=400)
    return {name: shared + gain + rng.normal(size=400) for name, gain in {"a": 0, "b": 0.3, "c": 0.2}.items()}


def test_matches_paired_t_tests_under_holm(scores):
    result = gibbs.compare(scores)
    pairs = [("a", "b"), ("c", "a"), ("b", "c")]
    expected = multipletests([stats.ttest_rel(scores[a], scores[b]).pvalue for a, b in pairs], method="holm")[
        1
    ]
    for (a, b), pvalue in zip(pairs, expected, strict=True):
        gaps = scores[a] - scores[b]
        assert result.pair(a, b) == pytest.approx((gaps.mean(), stats.sem(gaps), pvalue), rel=1e-10)
    assert result.names == sorted(scores, key=lambda name: -scores[name].mean())
    assert result.difference["a"] == result.pair("a", result.best).difference < 0


@pytest.mark.parametrize("label", [int, str, float])
def test_clustered_error_matches_statsmodels(scores, label):
    groups = np.random.default_rng(1).integers(25, size=400)
    ols = sm.OLS(scores["a"] - scores["b"], np.ones(400))
    expected = ols.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    result = gibbs.compare({name: scores[name] for name in "ab"}, groups=[label(g) for g in groups])
    assert result.pair("a", "b")[1:] == pytest.approx((expected.bse[0], expected.pvalues[0]), rel=1e-9)


def test_any_false_rejection_among_equal_models_is_rare():
    rng = np.random.default_rng(2)
    tables = (dict(enumerate(rng.normal(size=(6, 50)))) for _ in range(600))
    assert 0.015 < np.mean([min(gibbs.compare(table).pvalue.values()) < 0.05 for table in tables]) < 0.07


@pytest.mark.parametrize("seed_effect", [0.0, 0.05, 0.5])
def test_size_holds_with_several_runs(seed_effect):
    rng = np.random.default_rng(3)

    def runs():
        return rng.normal(size=200) + seed_effect * rng.normal(size=(4, 1)) + 0.5 * rng.normal(size=(4, 200))

    rejected = [gibbs.compare({"a": runs(), "b": runs()}).pair("a", "b").pvalue < 0.05 for _ in range(800)]
    assert 0.025 < np.mean(rejected) < 0.075


def test_seed_spread_overturns_the_verdict_of_one_run():
    rng = np.random.default_rng(4)
    a, b = (
        np.array(means)[:, None] + 0.1 * rng.normal(size=(3, 5000))
        for means in ([0.3, 0, -0.2], [0, 0.1, -0.1])
    )
    assert gibbs.compare({"a": a[0], "b": b[0]}).pvalue["b"] < 1e-10
    result = gibbs.compare({"a": list(a), "b": b})
    welch = stats.ttest_ind(a.mean(axis=1), b.mean(axis=1), equal_var=False)
    assert result.pvalue["b"] == pytest.approx(welch.pvalue, rel=0.01)
    assert result.rows_needed() == np.inf
    assert "add runs" in " ".join(str(result).split())


def test_rows_needed_gives_the_promised_power():
    rng = np.random.default_rng(5)
    pilot = gibbs.compare({"a": rng.normal(size=20_000), "b": np.zeros(20_000)})
    n = pilot.rows_needed(0.2)
    power = np.mean(stats.ttest_1samp(rng.normal(0.2, size=(3000, n)), 0, axis=1).pvalue < 0.05)
    assert power == pytest.approx(0.8, abs=0.03)
    assert pilot.rows_needed(0.0) == np.inf


def test_names_the_row_that_decides():
    a, b = np.zeros(300), np.full(300, 0.01)
    b[17] = -50
    result = gibbs.compare({"a": a, "b": b})
    assert result.deciding_rows(count=1) == {17: 50.0}
    assert result.deciding_rows("b", "a", count=1) == {17: -50.0}
    assert "do not confirm" in " ".join(str(result).split())
    assert "Leaving out 1 row would reverse" in " ".join(str(result).split())


def test_log_jacobian_makes_a_model_of_log_y_a_density_of_y():
    y = np.random.default_rng(6).lognormal(3, 0.5, 500)
    models = {
        "log y": stats.norm(3, 0.5).logpdf(np.log(y)),
        "y": stats.lognorm(0.5, scale=np.exp(3)).logpdf(y),
    }
    kept = models["log y"].copy()
    result = gibbs.compare(models, log_jacobian={"log y": -np.log(y)})
    assert result.pair("log y", "y").difference == pytest.approx(0, abs=1e-14)
    assert result.pair("log y", "y").pvalue == 1
    np.testing.assert_array_equal(models["log y"], kept)


def test_takes_a_data_frame_lists_and_float32(scores):
    expected = gibbs.compare(scores).stderr
    assert gibbs.compare(pd.DataFrame(scores)).stderr == expected
    assert gibbs.compare({name: values.tolist() for name, values in scores.items()}).stderr == expected
    assert gibbs.compare({name: np.float32(v) for name, v in scores.items()}).stderr == pytest.approx(
        expected
    )


def test_one_model_and_identical_models_print():
    values = np.arange(5.0)
    assert "only" in str(gibbs.compare({"only": values}))
    assert "cannot tell a from b" in str(gibbs.compare({"a": values, "b": values}))


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        ([0, np.nan, 0], {}, "'b' is NaN at row 1"),
        ([0, 0, -np.inf], {}, "'b' is -inf at row 2.*impossible"),
        ([[0, 0, 0], [np.inf, 0, 0]], {}, "inf at row 0 of run 1"),
        ([0, 0], {}, "lengths differ: {'a': 3, 'b': 2}"),
        ([[0, 0, 0], [0, 0]], {}, "runs of 'b' differ in length"),
        (np.zeros((3, 1)), {}, r"shape \(3, 1\)"),
        (0.0, {}, r"shape \(\)"),
        ([0, 0, 0], {"groups": [1, 2]}, "groups must have one label"),
        ([0, 0, 0], {"groups": [1, 1, 1]}, "single group"),
        ([0, 0, 0], {"groups": ["x", None, "y"]}, "missing at index 1"),
        ([0, 0, 0], {"log_jacobian": {"c": 0}}, "names 'c'"),
        ([0, 0, 0], {"log_jacobian": {"b": [0, np.inf, 0]}}, "inf at index 1"),
        ([0, 0, 0], {"log_jacobian": {"b": [0, 0]}}, r"shape \(3,\)"),
    ],
)
def test_bad_input_is_reported(b, options, message):
    with pytest.raises(ValueError, match=message):
        gibbs.compare({"a": [1.0, 2.0, 3.0], "b": b}, **options)


@pytest.mark.parametrize("models", [[[1.0, 2.0]], {"a": ["x", "y"]}, {"a": np.ma.array([1.0, 2.0])}])
def test_wrong_types_are_refused(models):
    with pytest.raises(TypeError, match="models"):
        gibbs.compare(models)


@pytest.mark.parametrize("sizes", [[200, 20, 20, 20, 20, 20], [60, 50, 40] + [3] * 30, [20] * 8])
def test_size_holds_when_a_few_groups_have_most_of_the_rows(sizes):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    pvalues = []
    for _ in range(1000):
        a = rng.normal(size=len(groups)) + rng.normal(size=len(sizes))[groups]
        pvalues.append(gibbs.compare({"a": a, "b": np.zeros_like(a)}, groups=groups).pair("a", "b").pvalue)
    assert 0.01 < np.mean(np.array(pvalues) < 0.05) < 0.075  # the rule for unequal groups is cautious


def test_a_group_with_most_rows_is_noted_and_one_with_over_two_thirds_is_refused():
    models = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 100)), strict=True))
    assert "One group" not in str(gibbs.compare(models, groups=np.arange(100) // 10))
    assert "One group holds 66%" in str(gibbs.compare(models, groups=np.maximum(np.arange(100), 65)))
    groups, y = np.maximum(np.arange(100), 66), models["a"]
    fit, other = (gibbs.fit_noise(loss, y, 0.0) for loss in (gibbs.SquaredError(), gibbs.LogCosh()))
    for call in (
        lambda: gibbs.compare(models, groups=groups),
        lambda: gibbs.rank_losses(y, 0.0, groups=groups),
        lambda: fit.stderr(groups=groups),
        lambda: fit.conf_int(method="bootstrap", groups=groups),
        lambda: gibbs.vuong_test(fit, other, groups=groups),
        lambda: gibbs.fit_noise(fit.loss, y, 0.0, weights=[201] + [1] * 99).cov(groups=np.arange(100)),
    ):
        with pytest.raises(ValueError, match=r"67\.0% of the rows in one group"):
            call()
