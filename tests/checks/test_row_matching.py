"""Rows are matched by position, and each counts once."""

import numpy as np
import pandas as pd
import pytest

import gibbs

ROWS = pd.Series(np.random.default_rng(0).normal(size=60))
OTHER = pd.Series(np.random.default_rng(1).normal(size=60))
NORMAL = gibbs.SquaredError()
WAVE = np.sin(np.arange(60))


def line(**options):
    return gibbs.fit(NORMAL, WAVE, ROWS, **options)


def unlabelled(loss, X):
    return gibbs.fit(loss, X, ROWS.to_numpy())


def train(X, y):
    return gibbs.fit(NORMAL, np.asarray(X), np.asarray(y)).given


@pytest.mark.parametrize(
    "call",
    [
        lambda other: gibbs.rank_losses(ROWS, other, [NORMAL]),
        lambda other: gibbs.rank_losses(ROWS, 0.0, [NORMAL], groups=other.round()),
        lambda other: gibbs.compare({"a": ROWS, "b": other}),
        lambda other: gibbs.compare({"a": [ROWS, other]}),
        lambda other: gibbs.compare({"a": ROWS}, groups=other.round()),
        lambda other: gibbs.compare({"a": ROWS}, log_jacobian={"a": other}),
        lambda other: gibbs.diagnose(NORMAL.given(0.0), ROWS, by=other),
        lambda other: gibbs.diagnose(NORMAL.given(0.0), ROWS, by={"x": other}),
        lambda other: gibbs.cross_validate(train, other, ROWS),
        lambda other: gibbs.learning_curve(train, other, ROWS),
        lambda other: gibbs.compare({"a": ROWS.set_axis(range(60, 120)), "b": ROWS, "c": other}),
        lambda other: gibbs.fit(NORMAL, WAVE, ROWS, scale=np.exp(other)),
        lambda other: gibbs.fit_noise(NORMAL, ROWS, 0.0, scale=np.exp(other)),
        lambda other: gibbs.fit_model(NORMAL, lambda w: w * WAVE, [1.0], ROWS, weights=np.exp(other)),
        lambda other: line().stderr(groups=other.round()),
        lambda other: line().summary(groups=other.round()),
        lambda other: line().conf_int(method="bootstrap", groups=other.round(), n_resamples=2, rng=0),
        lambda other: line().diagnose(by={"x": other}, n_resamples=20, rng=0),
        lambda other: line(scale_X=WAVE).given(ROWS, scale_X=other),
        lambda other: gibbs.score_test(line(), pd.DataFrame({"a": WAVE, "b": other})),
        lambda other: gibbs.score_test(line(), np.c_[WAVE, OTHER], groups=other.round()),
        lambda other: gibbs.lr_test(line(), unlabelled(NORMAL, np.c_[WAVE, OTHER]), groups=other.round()),
        lambda other: gibbs.vuong_test(unlabelled(gibbs.LogCosh(), WAVE), line(), groups=other.round()),
    ],
)
def test_pandas_rows_in_different_orders_are_refused(call):
    call(OTHER)
    with pytest.raises(ValueError, match="same index labels in different orders"):
        call(OTHER[::-1])


@pytest.mark.parametrize(
    ("p", "y"),
    [
        (NORMAL.given(np.zeros((4, 60))), ROWS),
        (NORMAL.given(np.zeros((60, 2)), event_ndim=1), ROWS.to_numpy()[:, None]),
        (gibbs.CrossEntropy().given(np.zeros((4, 60, 3))), np.arange(60) % 3),
    ],
)
def test_diagnose_does_not_count_an_outcome_once_for_each_member_of_an_ensemble(p, y):
    with pytest.raises(ValueError, match="each outcome once"):
        gibbs.diagnose(p, y)
