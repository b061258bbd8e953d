"""Arrays are paired by position, so labels that disagree are refused wherever they meet."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import gibbs

ROWS = pd.Series(np.random.default_rng(0).normal(size=60))
OTHER = pd.Series(np.random.default_rng(1).normal(size=60))
FRAME = pd.DataFrame({"p": ROWS, "q": 5 * OTHER})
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
        lambda other: NORMAL.given(ROWS, scale=np.exp(other)),
        lambda other: gibbs.Huber().given(ROWS, delta=np.exp(other)),
        lambda other: gibbs.Huber(np.exp(other)).given(ROWS),
        lambda other: gibbs.from_residual(lambda u, c: c * u * u, c=np.exp(other)).given(ROWS),
        lambda other: gibbs.ZeroInflated(gibbs.Poisson(), np.tanh(other) ** 2).given(ROWS),
        lambda other: NORMAL.given(ROWS).energy(other),
        lambda other: NORMAL.given(0.0, scale=np.exp(ROWS)).log_prob_and_grad(other, ("f", "scale")),
        lambda other: NORMAL.given(0.0).log_prob(ROWS, weights=np.exp(other)),
        lambda other: NORMAL.given(FRAME, event_ndim=1).log_prob(0.0, weights=np.exp(other)),
        lambda other: gibbs.Censored(ROWS - 9, other),
        lambda other: NORMAL.given(ROWS).log_prob(gibbs.Censored(other, np.inf)),
        lambda other: NORMAL.given(ROWS).cdf(other),
        lambda other: NORMAL.given(ROWS).crps(other),
        lambda other: NORMAL.given(ROWS).interval(np.tanh(other) ** 2),
        lambda other: NORMAL.given(0.0).log_mass(ROWS - 9, other),
        lambda other: gibbs.CrossEntropy().given(FRAME).log_prob(other > 0),
        lambda other: gibbs.CrossEntropy().given(FRAME, scale=np.exp(other)),
        lambda other: pickle.loads(pickle.dumps(NORMAL.given(ROWS))).log_prob(other),
        lambda other: gibbs.kl_divergence(NORMAL.given(ROWS), NORMAL.given(other)),
        lambda other: gibbs.kl_divergence(stats.norm(ROWS), NORMAL.given(other)),
        lambda other: gibbs.surprise(NORMAL.given(ROWS), other),
        lambda other: gibbs.diagnose(NORMAL.given(ROWS), other),
        lambda other: gibbs.diagnose(NORMAL.given(ROWS.to_frame()), other),
        lambda other: gibbs.diagnose(NORMAL.given(FRAME), FRAME.to_numpy() ** 2, by=other),
        lambda other: gibbs.compare(
            {k: gibbs.cross_validate(train, WAVE, y) for k, y in enumerate([ROWS, other])},
            log_jacobian={1: 0.0},
        ),
        lambda other: gibbs.fit(NORMAL, other, ROWS),
        lambda other: gibbs.fit_model(NORMAL, lambda w: w[0] * other, [1.0], ROWS),
        lambda other: line(scale_X=WAVE).prediction_interval(ROWS, scale_X=other),
        lambda other: gibbs.fit_noise(NORMAL, ROWS, other.to_frame()),
        lambda other: line().given(ROWS).log_prob(other),
        lambda other: gibbs.fit(NORMAL, WAVE, FRAME).given(ROWS).log_prob(0.0, weights=np.exp(other)),
        lambda other: gibbs.fit_noise(NORMAL, ROWS, 0.0).given(ROWS).log_prob(other),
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
        lambda other: gibbs.compare({"a": ROWS.to_numpy(), "b": ROWS, "c": other}),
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
    with pytest.raises(ValueError, match=r"different index labels: .* at position 4"):
        call(OTHER.set_axis(np.delete(np.arange(61), 4)))


def test_indices_that_agree_or_say_nothing():
    days = pd.date_range("2020", periods=60, tz="UTC")
    for a, b in (
        (days, days.tz_convert("Asia/Tokyo")),
        (days, range(60)),
        (range(60), pd.array(range(60), "Int64")),
    ):
        assert NORMAL.given(ROWS.set_axis(a)).energy(ROWS.set_axis(b), reduce="sum") == 0
    assert NORMAL.given(ROWS[:1]).energy(ROWS)[0] == 0
    with pytest.raises(ValueError, match="different index labels"):
        NORMAL.given(ROWS.set_axis(days)).energy(ROWS.set_axis(days.shift(366)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "call",
    [
        lambda other: NORMAL.given(FRAME).log_prob(other),
        lambda other: NORMAL.given(other, scale=FRAME.std()),
        lambda other: gibbs.Mahalanobis().given(FRAME).log_prob(other),
        lambda other: gibbs.Mahalanobis().given(other, cov=FRAME.cov()),
        lambda other: gibbs.Mahalanobis(FRAME.cov()).given(other),
        lambda other: gibbs.fit_noise(gibbs.Huber(FRAME.std()), other, 0.0),
        lambda other: gibbs.kl_divergence(*map(gibbs.CrossEntropy().given, (FRAME, other))),
        lambda other: gibbs.kl_divergence(
            gibbs.Mahalanobis().given(FRAME), NORMAL.given(other, event_ndim=1)
        ),
        lambda other: gibbs.diagnose(NORMAL.given(FRAME**2), other),
        lambda other: gibbs.fit_noise(NORMAL, FRAME**2, other),
        lambda other: gibbs.fit_noise(NORMAL, other, FRAME.mean()),
        lambda other: gibbs.fit(NORMAL, WAVE, other, scale=FRAME.std()),
        lambda other: pickle.loads(pickle.dumps(gibbs.fit(NORMAL, WAVE, FRAME))).given(WAVE).log_prob(other),
        lambda other: gibbs.fit_noise(NORMAL, FRAME.to_numpy() ** 2, FRAME).given(other),
        lambda other: gibbs.fit_noise(NORMAL, FRAME, 0.0).prediction_interval(other),
        lambda other: gibbs.rank_losses(FRAME**2, other, [NORMAL]),
        lambda other: pickle.loads(pickle.dumps(gibbs.rank_losses(FRAME, 0.0, [NORMAL]))).given(other),
    ],
)
def test_swapped_columns_are_refused(frame, call):
    call(frame({name: FRAME[name].to_numpy() for name in "pq"}))
    with pytest.raises(ValueError, match=r"same columns in different orders: '[pq]' meets '[pq]'"):
        call(frame({name: FRAME[name].to_numpy() for name in "qp"}))


def test_columns_may_have_other_names_but_not_those_of_the_rows():
    assert NORMAL.given(FRAME.add_suffix("_hat")).energy(FRAME, reduce="sum") == 0
    square = FRAME[:2].set_axis(["x", "y"])
    for call in lambda: NORMAL.given(square).energy(square.T), lambda: NORMAL.given(square).cdf(square["p"]):
        with pytest.raises(ValueError, match=r"different (index labels|axes)"):
            call()


@pytest.mark.parametrize("dims", [None, ("lat", "lon")])
@pytest.mark.parametrize(
    "call",
    [
        lambda y, f: NORMAL.given(f).log_prob(y),
        lambda y, f: gibbs.diagnose(NORMAL.given(f), y),
        lambda y, f: gibbs.fit_noise(NORMAL, y, f),
        lambda y, f: gibbs.rank_losses(y, f, [NORMAL]),
    ],
)
def test_named_dimensions(dims, call):
    y = xr.DataArray(WAVE[:36].reshape(6, 6), [range(6), range(6)], dims)
    call(y, y / 2)
    call(y, y.mean(y.dims[0]))
    for f in y.T / 2, y.mean(y.dims[1]), y[::-1] / 2, y[:, ::-1] / 2:
        with pytest.raises(ValueError, match=r"dimension|different orders"):
            call(y, f)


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
