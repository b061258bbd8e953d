import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gibbs

both_types = pytest.mark.parametrize("dtype", [np.float64, np.float32])
# Short rows are vectorised across samples and long ones along the row: each case runs both ways.
both_paths = pytest.mark.parametrize("extra", [0, 300])
LOSS = gibbs.CrossEntropy()


def widened(logits, extra, with_=-inf, dtype=np.float64):
    logits = np.asarray(logits, dtype)
    return np.concatenate([logits, np.full((*logits.shape[:-1], extra), with_, dtype)], axis=-1)


@both_types
@pytest.mark.parametrize("k", [*range(1, 18), 31, 33, 64, 65, 255, 256, 257, 1000, 1025, 5003])
def test_matches_scipy(k, dtype, isa):
    rng = np.random.default_rng(k)
    n = 35 if k < 300 else 5
    f, t = (3 * rng.normal(size=(n, k))).astype(dtype), rng.uniform(0.5, 2, n).astype(dtype)
    f[0] = f[0, 0]
    labels, soft = rng.integers(k, size=n), rng.dirichlet(np.ones(k), n).astype(dtype)
    z = f.astype(float) / t[:, None]
    log_p, close = special.log_softmax(z, 1), {"rtol": 1e-11, "atol": 1e-13}
    close = close if dtype == np.float64 else {"rtol": 2e-5, "atol": 1e-5}
    p, probability = LOSS.given(f, scale=t), np.exp(log_p)
    for y, q in (labels, np.eye(k)[labels]), (soft, soft.astype(float)):
        grad = (q - q.sum(1, keepdims=True) * probability) / t[:, None]
        value, grads = p.log_prob_and_grad(y, ("f", "scale"))
        assert_allclose(value, (q * log_p).sum(1), **close)
        assert_allclose(p.energy(y), -value, **close)
        assert_allclose(grads[0], grad, **close)
        assert_allclose(p.log_prob_and_grad(y)[1], grad, **close)
        assert_allclose(grads[1], -(grad * z).sum(1), **close)
        assert_allclose(p.log_prob_and_grad(y, "scale")[1], grads[1], **close)
        assert_allclose(
            p.log_prob_grad_hess(y)[2], -probability * (1 - probability) / t[:, None] ** 2, **close
        )
    assert_allclose(p.log_prob_and_grad(soft, "y")[1], log_p, **close)
    assert_allclose(gibbs.logsumexp(f), special.logsumexp(f.astype(float), 1), **close)


@both_paths
@both_types
def test_confident_class_keeps_its_tiny_loss_and_derivatives(extra, dtype, isa):
    p, tiny = LOSS.given(widened([3.0, -42.0, -47.0], extra, dtype=dtype)), 2.8818060790290327e-20
    rtol = 1e-12 if dtype == np.float64 else 1e-6
    for y in 0, widened([1, 0, 0], extra, 0, dtype):
        value, grad, hess = p.log_prob_grad_hess(y)
        assert_allclose(
            [value, grad[0], hess[0], p.log_prob_and_grad(y)[1][0]], [-tiny, tiny, -tiny, tiny], rtol
        )
        assert_allclose(p.log_prob_and_grad(y, "scale")[1], -float(45 * mp.exp(-45) + 50 * mp.exp(-50)), rtol)
    assert_allclose(gibbs.logsumexp(widened([0.0, -45.0, -50.0], extra, dtype=dtype)), tiny, rtol)


@both_paths
def test_masked_classes(extra, isa):
    p = LOSS.given(widened([1.0, -inf, 3.0], extra))
    assert_allclose(p.energy(widened([0.25, 0.0, 0.75], extra, 0)), 0.6269280110429725, rtol=1e-12)
    for impossible in 1, widened([0.5, 0.5, 0.0], extra, 0):
        value, (grad, grad_scale) = p.log_prob_and_grad(impossible, ("f", "scale"))
        assert (value, grad.any(), grad_scale) == (-inf, False, 0)
        assert not p.log_prob_and_grad(impossible)[1].any()
    for certain in [-inf, -inf, 3.0], [0.0, 1.0, inf]:
        for result in LOSS.given(widened(certain, extra)).log_prob_grad_hess(2):
            assert_array_equal(result, 0)


@both_paths
def test_rows_without_a_distribution_are_nan(extra, isa):
    f = widened([[-inf, -inf], [inf, inf], [nan, 0], [0, nan], [nan, nan], [nan, -inf], [0, 0]], extra)
    value, grad = LOSS.given(f).log_prob_and_grad(np.zeros(7, int))
    assert_array_equal(value, [nan] * 6 + [-np.log(2)])
    assert np.isnan(grad[:6]).all()
    assert_array_equal(gibbs.logsumexp(f), [-inf, inf, nan, nan, nan, nan, np.log(2)])
    assert np.isnan(LOSS.given(f[0]).log_partition())


@both_paths
def test_huge_logits(extra, isa):
    assert_allclose(
        gibbs.logsumexp(widened([[-inf, -inf], [4000.0, 4000.0]], extra)), [-inf, 4000.69314718056]
    )
    value, grad = LOSS.given(widened([1e300, -1e300], extra)).log_prob_and_grad(1)
    assert (value, *grad[:2]) == (-2e300, -1, 1)


@both_paths
@pytest.mark.parametrize("ignored", [-100, 1])
def test_ignore_index(extra, ignored, isa):
    f = widened(np.random.default_rng(0).normal(size=(2, 3, 4)), extra)
    y, weights = np.array([[0, ignored, 3], [ignored] * 3]), np.array([[1.0, 5, 3], [2, 2, 2]])
    f[1, 1] = nan
    kept, loss = y != ignored, gibbs.CrossEntropy(ignore_index=ignored)
    expected = LOSS.given(f[kept]).log_prob_and_grad(y[kept], weights=weights[kept], reduce="mean")
    value, grad = loss.given(f).log_prob_and_grad(y, weights=weights, reduce="mean")
    assert_allclose(value, expected[0])
    assert_allclose(grad[kept], expected[1])
    assert not grad[~kept].any()
    assert not loss.given(f).energy(y)[~kept].any()
    # A sequence counts as a sample unless all of it is ignored.
    total = loss.given(f).log_prob(y, reduce="sum")
    assert_allclose(loss.given(f, event_ndim=1).log_prob(y, reduce="mean"), total)
    value, grad = loss.given(f[1]).log_prob_and_grad(y[1], reduce="mean")
    assert np.isnan(value)
    assert not grad.any()


def test_long_float32_row_sums_in_double(isa):
    f = np.full(2_000_000, -0.1, np.float32)
    f[0] = 0
    assert_allclose(gibbs.logsumexp(f), special.logsumexp(f.astype(float)), rtol=2e-7)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (), None])
def test_logsumexp_axes(axis):
    x = np.random.default_rng(0).normal(size=(3, 70, 5))
    assert_allclose(gibbs.logsumexp(x, axis), np.log(np.exp(x).sum(axis)), rtol=1e-13, atol=1e-15)
    assert_array_equal(gibbs.logsumexp(np.zeros((2, 0))), [-inf, -inf])


@both_paths
@both_types
@pytest.mark.parametrize("label", [-1, 400, 0.5, 1 + 1e-12, 1e-300, 2**40, inf, -100 + 1e-9])
def test_bad_label_is_named(label, extra, dtype, isa):
    p = gibbs.CrossEntropy(-100).given(np.zeros((40, 3 + extra), dtype))
    with pytest.raises(ValueError, match=r"y must be a whole-number label .* at index 21"):
        p.log_prob_and_grad([0] * 21 + [label] * 19)


def test_bad_targets():
    p = LOSS.given(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="one-hot targets must be floats"):
        p.log_prob([[0, 1, 0], [1, 0, 0]])
    with pytest.raises(ValueError, match="one-hot targets must be floats"):
        LOSS.given(np.zeros(3)).log_prob([0, 1, 0])
    with pytest.raises(ValueError, match=r"must sum to 1; got a sum of 0\.9999 at index 1"):
        p.log_prob([[0, 1, 0], [0.9999, 0, 0]])
    with pytest.raises(ValueError, match=r"got -0\.5 at index \(0, 2\)"):
        p.log_prob([[0.5, 1, -0.5], [1, 0, 0]])
    with pytest.raises(ValueError, match=r"y of shape \(2, 1\) and f of shape \(2, 3\)"):
        p.log_prob([[0], [1]])
    with pytest.raises(ValueError, match="labels have no gradient"):
        p.log_prob_and_grad([0, 1], "y")
    for f in 1.0, np.zeros((2, 0)):
        with pytest.raises(ValueError, match="f needs a last axis"):
            LOSS.given(f).log_prob(0)
    with pytest.raises(ValueError, match=r"y must be a binary target.* got 2 at index 1"):
        gibbs.BinaryCrossEntropy().given(np.zeros(2, np.float32)).log_prob([1, 2])


def test_binary_is_two_classes(isa):
    f, y, t = np.linspace(-30, 30, 12).reshape(4, 3), np.linspace(0, 1, 12).reshape(4, 3), np.arange(1.0, 5)
    two = LOSS.given(np.stack([0 * f, f], -1), scale=t, event_ndim=1)
    one = gibbs.BinaryCrossEntropy().given(f, scale=t, event_ndim=1)
    expected = two.log_prob_and_grad(np.stack([1 - y, y], -1), "scale")
    assert_allclose(one.log_prob_and_grad(y, "scale"), expected, rtol=1e-12)
