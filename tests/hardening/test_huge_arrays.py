"""Right answers past 2^31 elements. Zeros that are only read take no memory; a few planted values do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gibbs

pytestmark = pytest.mark.huge
N = 2**31 + 4099
PLACES = [0, 2**29 + 1, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 1, N - 1]
VALUES = np.arange(1.0, 8)


def planted(dtype, n=N):
    array = np.zeros(n, dtype)
    array[PLACES] = VALUES
    return array


@pytest.mark.parametrize("loss", [gibbs.SquaredError(), gibbs.from_residual(lambda u: u * u)], ids=repr)
@pytest.mark.parametrize(("dtype", "step"), [(np.float64, 1), (np.int8, -1)])
def test_sums(loss, dtype, step):
    value, slope = loss.given(0.0).log_prob_and_grad(planted(dtype)[::step], reduce="mean")
    assert_allclose(value, -np.log(np.pi) / 2 - (VALUES**2).sum() / N, rtol=1e-10)
    assert_allclose(slope, 2 * VALUES.sum() / N, rtol=1e-12)


def test_a_grid_past_two_to_the_32():
    f, y = np.arange(70_000.0) % 3, np.arange(70_001.0) % 2
    expected = len(y) * (f**2).sum() + len(f) * (y**2).sum() - 2 * f.sum() * y.sum()
    assert gibbs.SquaredError().given(f[:, None]).energy(y[None], reduce="sum") == expected


def test_a_result_per_sample():
    _, slope = gibbs.SquaredError().given(planted(np.float32)).log_prob_and_grad(1.0, reduce="sum")
    assert_array_equal(slope[PLACES], 2 - 2 * VALUES)
    slope[PLACES] = 2
    assert slope.min() == slope.max() == 2


def test_a_table():
    cdf = gibbs.from_residual(lambda u: u * u / 2).given(planted(np.float32)).cdf(0.0)
    assert_allclose(cdf[PLACES], stats.norm.cdf(-VALUES), rtol=1e-6)
    cdf[PLACES] = 0.5
    assert cdf.min() == cdf.max() == 0.5


@pytest.mark.parametrize("classes", [10, 50_257])
def test_logits(classes):
    rows = N // classes + 1
    logits = planted(np.float32, rows * classes).reshape(rows, classes)
    touched = np.unique(np.array(PLACES) // classes)
    exponentials = np.exp(logits[touched].astype(float))
    softmax = exponentials / exponentials.sum(axis=1, keepdims=True)
    logp, slope = gibbs.CrossEntropy().given(logits).log_prob_and_grad(np.ones(rows, np.int8))
    assert_allclose(logp[touched], np.log(softmax[:, 1]), rtol=1e-5)
    assert_allclose(slope[touched], (np.arange(classes) == 1) - softmax, rtol=1e-5)
    logp[touched], slope[touched] = logp[1], slope[1]
    assert_allclose([logp.min(), logp.max()], -np.log(classes), rtol=1e-6)
    assert_allclose([slope.min(), slope.max()], [-1 / classes, 1 - 1 / classes], rtol=1e-6)


def test_one_row():
    assert_allclose(gibbs.logsumexp(planted(np.float32)), np.log(N + np.expm1(VALUES).sum()), rtol=2e-7)


def test_an_error_names_its_index():
    weights = np.zeros(N, np.int8)
    weights[N - 2] = -1
    with pytest.raises(ValueError, match=str(N - 2)):
        gibbs.Huber().given(0.0).log_prob(planted(np.int8), weights=weights, reduce="sum")
