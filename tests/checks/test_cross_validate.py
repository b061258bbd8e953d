import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit, cross_val_predict

import gibbs

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X @ [1.0, -1.0] + np.random.default_rng(1).normal(size=60)
GROUPS = np.arange(60) // 5


def least_squares(X, y):
    model = LinearRegression().fit(X, y)
    return lambda X: gibbs.SquaredError().given(model.predict(X), scale=np.sqrt(2))


def constant(X, y):
    return lambda X: gibbs.SquaredError().given(np.mean(y), scale=2.5)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
def test_matches_scikit_learn(convert):
    cv = KFold(4, shuffle=True, random_state=0)
    expected = stats.norm.logpdf(Y, cross_val_predict(LinearRegression(), X, Y, cv=cv))
    y = pd.Series(Y, index=np.arange(30, 90)[::-1])  # labels that are not positions
    held = pd.DataFrame(X, y.index) if convert is pd.DataFrame else convert(X)
    np.testing.assert_allclose(gibbs.cross_validate(least_squares, held, y, cv=cv), expected, rtol=1e-6)


@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_a_group_is_never_on_both_sides(cv):
    held_out = []

    def train(seen, y):
        def predict(new):
            assert not set(seen) & set(new)
            held_out.extend(new)
            return gibbs.SquaredError().given(0.0)

        return predict

    gibbs.cross_validate(train, GROUPS, Y, cv=cv, groups=GROUPS, rng=0)
    assert sorted(held_out) == GROUPS.tolist()


def test_compare_clusters_by_the_groups_of_the_cross_validation():
    scores = {
        t.__name__: gibbs.cross_validate(t, X, Y, groups=GROUPS, rng=0) for t in (least_squares, constant)
    }
    plain = {name: np.asarray(values) for name, values in scores.items()}
    assert (
        gibbs.compare(scores).stderr
        == gibbs.compare(plain, groups=GROUPS).stderr
        != gibbs.compare(plain).stderr
    )


def test_a_time_series_feeds_compare_with_the_data_s_row_numbers():
    y = Y.copy()
    y[57] = 40.0
    scores = {
        t.__name__: gibbs.cross_validate(t, X, y, cv=TimeSeriesSplit(4)) for t in (least_squares, constant)
    }
    assert scores["constant"].rows.tolist() == list(range(12, 60))
    result = gibbs.compare(scores, groups=GROUPS, log_jacobian={"constant": np.zeros(60)})
    assert result.n == 48
    assert list(result.deciding_rows(count=1)) == [57]


def test_different_held_out_rows_are_refused():
    rows = np.arange(60)
    a, b = (gibbs.cross_validate(constant, X, Y, cv=[(r[:30], r[30:])]) for r in (rows, rows[::-1]))
    with pytest.raises(ValueError, match="different rows"):
        gibbs.compare({"a": a, "b": b})


def test_repeats_are_averaged():
    splits = list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(X))
    both, first, second = (
        gibbs.cross_validate(constant, X, Y, cv=s) for s in (splits, splits[:3], splits[3:])
    )
    np.testing.assert_allclose(both, (first + second) / 2)


def test_folds_follow_the_seed():
    a, b, c = (gibbs.cross_validate(constant, X, Y, rng=seed) for seed in (0, 0, 1))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_result_is_an_ordinary_array():
    result = gibbs.cross_validate(constant, X, Y, rng=0)
    assert type(result - 1) is type(result[:5]) is np.ndarray
    assert type(result.mean()) is type(result.std()) is type(result[0]) is np.float64
    assert repr(np.sort(result)).startswith("array(")
    assert str(pickle.loads(pickle.dumps(result))) == str(copy.deepcopy(result)) == str(result)
    assert pd.Series(result).mean() == pytest.approx(result.mean())


def test_several_outputs_are_summed_per_row():
    def train(X, y):
        return gibbs.AbsoluteError().given

    np.testing.assert_allclose(gibbs.cross_validate(train, X, 2 * X), stats.laplace.logpdf(X).sum(axis=1))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cv": 1}, ValueError, "cv must be at least 2"),
        ({"cv": 61}, ValueError, "at least 61 rows"),
        ({"cv": 13, "groups": GROUPS}, ValueError, "at least 13 groups"),
        ({"cv": 2.5}, TypeError, "cv must be"),
        ({"cv": "five"}, TypeError, "cv must be"),
        ({"cv": []}, ValueError, "no splits"),
        ({"cv": [([0, 1, 2], [2, 3])]}, ValueError, "row 2 in both"),
        ({"cv": [([0, 1], [60])]}, ValueError, "row numbers"),
        ({"y": Y[:-1]}, ValueError, "X has 60 rows but y has 59"),
        ({"train": lambda X, y: LinearRegression().fit(X, y)}, TypeError, "returned a LinearRegression"),
        ({"train": lambda X, y: LinearRegression().fit(X, y).predict}, TypeError, "must give a Distribution"),
        ({"train": lambda X, y: 1 / 0}, ZeroDivisionError, "fold 0"),
    ],
)
@pytest.mark.parametrize("function", ["cross_validate", "learning_curve"])
def test_bad_input_is_reported(function, change, error, message):
    with pytest.raises(error, match=message):
        getattr(gibbs, function)(**{"train": constant, "X": X, "y": Y, **change})


def test_learning_curve_at_full_size_is_cross_validation():
    curve = gibbs.learning_curve(least_squares, X, Y, sizes=[0.25, 1.0], cv=KFold(3), rng=0)
    assert curve.sizes.tolist() == [10, 40]
    assert curve.held_out[1] == pytest.approx(-gibbs.cross_validate(least_squares, X, Y, cv=KFold(3)).mean())
    training = [-least_squares(X[r], Y[r])(X[r]).log_prob(Y[r]).mean() for r, _ in KFold(3).split(X)]
    assert (curve.train[1], curve.train_stderr[1]) == pytest.approx((np.mean(training), stats.sem(training)))


@pytest.mark.parametrize("sizes", [[], [0], [49], [0.5, 10], [np.nan], 10])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match="sizes must be"):
        gibbs.learning_curve(constant, X, Y, sizes=sizes)


def test_default_sizes_too_small_to_train_on_are_left_out():
    wide = np.random.default_rng(2).normal(size=(100, 25))

    def train(X, y):
        return gibbs.fit(gibbs.SquaredError(), X, y).given

    curve = gibbs.learning_curve(train, wide[:, 1:], wide[:, 0], rng=0)
    chosen = gibbs.learning_curve(train, wide[:, 1:], wide[:, 0], sizes=[40, 80], rng=0)
    assert curve.sizes.tolist() == [40, 80] and "Sizes up to 20 are left out" in str(curve)
    np.testing.assert_array_equal(curve.held_out, chosen.held_out)
    with pytest.raises(ValueError, match="too few rows"):
        gibbs.learning_curve(train, wide[:, 1:], wide[:, 0], sizes=[20, 80])
    with pytest.raises(ValueError, match="too few rows"):
        gibbs.learning_curve(train, wide[:26, 1:], wide[:26, 0])
