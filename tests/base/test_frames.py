"""Data as users hold it gives the answer of a clean copy, or an error that names the column."""

import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gibbs

NORMAL = gibbs.SquaredError()
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2)).round(2)
Y = X @ [1.0, -2.0] + RNG.normal(size=60)
COLUMNS = {"a": X[:, 0].tolist(), "b": X[:, 1].tolist()}
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])


@frames
def test_columns_are_named_and_matched_by_name(frame):
    fit, plain = gibbs.fit(NORMAL, frame(COLUMNS), frame({"y": Y})["y"]), gibbs.fit(NORMAL, X, Y)
    assert fit.names == ["intercept", "a", "b", "log_scale"]
    assert_allclose(fit.predict(frame({"id": ["x"] * 60, "b": X[:, 1], "a": X[:, 0]})), plain.predict(X))
    with pytest.raises(ValueError, match="named 'b'"):
        fit.predict(frame({"a": X[:, 0], "c": X[:, 1]}))


@frames
def test_decimals_booleans_and_missing_values(frame):
    held = frame({"price": [Decimal("1.25"), None], "sold": [None, True], "n": [None, 3]})
    assert_array_equal(NORMAL.given(held).mean(), [[1.25, np.nan, np.nan], [np.nan, 1, 3]])
    assert_array_equal(NORMAL.given(Decimal("0.25")).energy(held["price"]), [1, np.nan])


@frames
@pytest.mark.parametrize(
    ("column", "error"),
    [
        (["x"] * 60, TypeError),
        ([datetime.date(2020, 1, 1)] * 60, TypeError),
        ([1.0] * 59 + [None], ValueError),
    ],
)
def test_an_error_names_the_column(frame, column, error):
    held, f = frame({"a": X[:, 0], "odd": column}), np.zeros((60, 2))
    for call in (
        lambda: gibbs.fit(NORMAL, held, Y),
        lambda: gibbs.fit(NORMAL, X, held["odd"] if frame is pd.DataFrame else held),
        lambda: gibbs.fit_noise(NORMAL, f, held),
        lambda: gibbs.rank_losses(held, f),
        lambda: gibbs.diagnose(NORMAL.given(f), held),
    ):
        with pytest.raises(error, match="column 'odd'"):
            call()


@frames
@pytest.mark.parametrize("method", ["log_prob", "cdf"])
def test_a_bad_parameter_is_named_by_its_column(frame, method):
    p = NORMAL.given(np.zeros((2, 2)), scale=frame({"a": [1.0, 1.0], "odd": [1.0, -1.0]}))
    with pytest.raises(ValueError, match=r"scale must be positive.*column 'odd'"):
        getattr(p, method)(0.0)


def test_categories_are_no_amounts():
    codes = np.arange(60) % 3
    for held in (
        pd.DataFrame({"site": pd.Categorical(codes)}),
        pa.table({"site": pa.array(codes).dictionary_encode()}),
    ):
        with pytest.raises(TypeError, match="column 'site' of X is categorical"):
            gibbs.fit(NORMAL, held, Y)


def test_columns_may_share_a_name():
    assert_array_equal(NORMAL.given(pd.DataFrame(X, columns=["a", "a"])).mean(), X)


@frames
def test_checks_take_any_frame(frame):
    def train(X, y):
        return gibbs.fit(NORMAL, X, y).given

    found = gibbs.cross_validate(train, frame(COLUMNS), frame({"y": Y})["y"], rng=0)
    assert_allclose(found, gibbs.cross_validate(train, X, Y, rng=0))
    assert gibbs.compare(frame(COLUMNS)).stderr == gibbs.compare(COLUMNS).stderr
    by = {"a": COLUMNS["a"], "site": list("xyz") * 20}
    p = NORMAL.given(0.0)
    assert gibbs.diagnose(p, Y, by=frame(by)).pvalues == gibbs.diagnose(p, Y, by=by).pvalues


def test_plain_arrays_never_load_narwhals():
    code = (
        "import sys, gibbs; loss = gibbs.Huber(); loss.given([0, 1], scale=2).cdf(range(2));"
        "gibbs.fit(loss, [0, 1, 2, 3], [0, 2, 1, 4]).given([1]).log_prob([1]);"
        "assert 'narwhals' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrow_target_clipped_to_its_support_is_inside_it(dtype):
    loss, raw = gibbs.SquaredError(support=(-0.3, 0.3)), np.r_[-1, 1, 0.1 * X[:, 0]]
    y, clean = np.clip(raw.astype(dtype), -0.3, 0.3), np.clip(raw.astype(dtype).astype(float), -0.3, 0.3)
    assert float(y.max()) > 0.3 and float(y.min()) < -0.3
    p = loss.given(0.0, scale=np.sqrt(2) / 10)
    assert_allclose(p.log_prob(y), stats.truncnorm(-3, 3, scale=0.1).logpdf(clean), atol=1e-9)
    assert p.log_prob(np.nextafter(y.max(), dtype(1))) == -np.inf
    assert gibbs.fit_noise(loss, y, 0.0).scale == gibbs.fit_noise(loss, clean, 0.0).scale
    assert gibbs.rank_losses(y, 0.0, [loss], rng=0).scale == gibbs.fit_noise(loss, clean, 0.0).scale
    assert gibbs.diagnose(p, y).pvalues == gibbs.diagnose(p, clean).pvalues
