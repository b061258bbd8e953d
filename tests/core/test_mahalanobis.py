import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gibbs


def covariances(rng, *shape):
    root = rng.normal(size=(*shape, shape[-1]))
    return root @ np.swapaxes(root, -1, -2) + np.eye(shape[-1])


@pytest.mark.parametrize("k", [*range(1, 10), 16, 17, 70])
def test_matches_scipy(k, isa):
    rng = np.random.default_rng(k)
    y, f, scale, cov = *rng.normal(size=(2, 21, k)), rng.uniform(1, 2, k), covariances(rng, 21, k)
    for p, used in (
        (gibbs.Mahalanobis(cov[0]).given(f, scale=scale), cov[[0] * 21]),
        (gibbs.Mahalanobis().given(f, scale=scale, chol=np.linalg.cholesky(cov)), cov),
        (gibbs.Mahalanobis().given(f, scale=scale, cov=cov), cov),
        (gibbs.Mahalanobis().given(f, scale=scale), [np.eye(k)] * 21),
    ):
        full = used * np.outer(scale, scale)
        precision = np.linalg.inv(full)
        value, grad, hess = p.log_prob_grad_hess(y)
        assert_allclose(
            value, [stats.multivariate_normal(f[i], full[i]).logpdf(y[i]) for i in range(21)], 1e-12
        )
        assert_allclose(grad, np.einsum("nij,nj->ni", precision, y - f), rtol=1e-10, atol=1e-13)
        assert_array_equal(p.log_prob_and_grad(y)[1], grad)
        assert_allclose(hess, -np.einsum("nii->ni", precision), rtol=1e-10)


@pytest.mark.parametrize("k", [3, 8])
def test_a_sample_does_not_depend_on_its_neighbours(k, isa):
    rng = np.random.default_rng(k)
    y, f, weights = *rng.normal(size=(2, 301, k)), rng.random(301)
    loss, scale = gibbs.Mahalanobis(covariances(rng, k)), rng.uniform(1, 2, k)
    expected = loss.given(f, scale=scale).log_prob_and_grad(y, weights=weights)
    f[-1] = np.nan
    for n in (1, 9, 129, 301):
        found = loss.given(f[:n], scale=scale).log_prob_and_grad(y[:n], weights=weights[:n])
        for ours, whole in zip(found, expected, strict=True):
            assert_array_equal(ours[:300], whole[: min(n, 300)])


def test_known_value(isa):
    found = gibbs.Mahalanobis([[3, 1], [1, 2]]).given([0.0, 0.0]).log_prob([1.0, -1.0])
    assert_allclose(found, -3.3425960226263958, rtol=1e-12)


def test_determinant_does_not_overflow(isa):
    p = gibbs.Mahalanobis(1e200 * np.eye(20)).given(np.zeros(20))
    assert_allclose(p.log_partition(), 10 * np.log(2 * np.pi * 1e200))


@pytest.mark.parametrize("n", [1, 20])
def test_difference_that_overflows_before_it_is_scaled(n, isa):
    y, wide = np.full((n, 2), 1e308), 1e300 * np.eye(2)
    for p in gibbs.Mahalanobis().given(-y, scale=1e300), gibbs.Mahalanobis().given(-y, chol=wide):
        value, grad = p.log_prob_and_grad(y)
        assert_allclose(value, -4e16 - np.log(2 * np.pi) - 600 * np.log(10), rtol=1e-15)
        assert_allclose(grad, 2e-292, rtol=1e-15)


def test_infinite_outcome(isa):
    p = gibbs.Mahalanobis([[3, 1], [1, 2]]).given(np.zeros((2, 2)))
    value, grad = p.log_prob_and_grad([[np.inf, np.inf], [np.inf, np.nan]])
    assert_array_equal(value, [-np.inf, np.nan])
    assert_array_equal(grad, [[0, 0], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("cov", "message"),
    [
        ([[2, 1], [0, 2]], r"symmetric; got 1\.0 at index \(0, 1\)"),
        ([[2e-20, 1e-20], [0, 2e-20]], "symmetric"),
        ([[1, 2], [2, 1]], "positive definite; its least eigenvalue is -1"),
        ([[1, 1], [1, 1]], "positive definite"),
        (
            np.outer([0.1, 0.3, 0.7], [0.1, 0.3, 0.7]) + np.outer([1, 0.2, 0.9], [1, 0.2, 0.9]),
            "positive definite",
        ),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        ([[np.inf, 0], [0, 1]], "finite"),
        ([1, 2], "a square matrix"),
    ],
)
def test_bad_covariance(cov, message):
    with pytest.raises(ValueError, match=f"cov must be {message}"):
        gibbs.Mahalanobis(cov)


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        ((0, 1), 0.5, "lower triangular"),
        ((1, 1), 0.0, "positive on its diagonal"),
        ((1, 0), np.inf, "finite"),
    ],
)
def test_bad_factor(entry, value, message, isa):
    chol = np.tile(np.eye(2), (30, 1, 1))
    chol[17][entry] = value
    with pytest.raises(ValueError, match=rf"chol must be {message}; got {value} at index \(17, "):
        gibbs.Mahalanobis().given(np.zeros((30, 2)), chol=chol).log_prob(np.zeros(2))
    with pytest.raises(ValueError, match=message):
        gibbs.Mahalanobis().given(np.zeros((30, 2)), chol=chol[17]).log_partition()
    with pytest.raises(ValueError, match=message):
        gibbs.Mahalanobis(chol=chol[17])


def test_sizes_must_match():
    with pytest.raises(ValueError, match=r"chol has shape \(2, 2\), but must end in \(3, 3\)"):
        gibbs.Mahalanobis(np.eye(2)).given(np.zeros(3)).log_prob(np.zeros(3))
    with pytest.raises(ValueError, match=r"y has shape \(4, 1\)"):
        gibbs.Mahalanobis(np.eye(2)).given(np.zeros((4, 2))).log_prob(np.zeros((4, 1)))


def test_the_matrix_is_copied():
    cov = np.eye(2)
    loss = gibbs.Mahalanobis(cov)
    cov[0, 0] = 9
    assert loss == gibbs.Mahalanobis(np.eye(2))
    with pytest.raises(ValueError, match="read-only"):
        loss.chol[0, 0] = 9
