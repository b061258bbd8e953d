"""from_norm against SciPy's multivariate distributions and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs


def student(k):
    return gibbs.from_norm(lambda r, df: (df + k) / 2 * np.log1p(r * r / df), df=3.0)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 7, 8, 9, 50, 1000])
def test_a_multivariate_t(k, isa):
    rng = np.random.default_rng(k)
    y, f = rng.normal(size=(2, 11, k))
    logp, grad = student(k).given(f, scale=1.7).log_prob_and_grad(y)
    assert_allclose(logp, stats.multivariate_t(np.zeros(k), 1.7**2, df=3).logpdf(y - f), rtol=1e-10)
    assert_allclose(grad, (3 + k) * (y - f) / (3 * 1.7**2 + ((y - f) ** 2).sum(1, keepdims=True)), rtol=1e-13)


def test_the_unsquared_norm():
    log_z = gibbs.from_norm(lambda r: r).given(np.zeros(50)).log_partition()
    assert log_z == pytest.approx(119.09240887502752, rel=1e-10)


def test_a_hundred_thousand_dimensions():
    log_z = gibbs.from_norm(lambda r: r * r).given(np.zeros(100_000)).log_partition()
    assert log_z == pytest.approx(50_000 * math.log(math.pi), rel=1e-10)


def test_a_tail_must_outgrow_the_dimension():
    loss = gibbs.from_norm(lambda r: 1.5 * np.log1p(r * r))
    assert loss.given(np.zeros(2)).log_partition() == pytest.approx(math.log(2 * math.pi), rel=1e-10)
    with pytest.raises(gibbs.NotNormalizableError):
        loss.given(np.zeros(3)).log_partition()


def test_a_ball_whose_radius_is_a_shape():
    p = gibbs.from_norm(lambda r, c: np.where(r <= c, 0, np.inf), c=2.0).given(np.zeros(3))
    assert_allclose(p.log_prob_and_grad([1, 1, 1], "c"), [-math.log(4 / 3 * math.pi * 8), -1.5], rtol=1e-9)
    assert p.log_prob([2, 2, 2]) == -np.inf


def test_every_derivative_with_a_scale_and_shape_per_sample():
    rng = np.random.default_rng(0)
    point = dict(zip("yf", rng.normal(size=(2, 5, 3)), strict=True))
    point |= {"scale": rng.uniform(0.5, 2, 5), "c": rng.uniform(1, 3, 5)}

    def exact(y, f, scale, c):
        log_z = math.log(4 * math.pi) + special.gammaln(3 / c) - np.log(c) + 3 * np.log(scale)
        return -((np.linalg.norm(y - f, axis=1) / scale) ** c) - log_z

    p = gibbs.from_norm(lambda r, c: r**c, c=2).given(point["f"], scale=point["scale"], c=point["c"])
    logp, gradients = p.log_prob_and_grad(point["y"], tuple(point))
    assert_allclose(logp, exact(**point), rtol=1e-10)
    assert_allclose(p.log_partition(), -logp - p.energy(point["y"]), rtol=1e-13)
    curvature = p.log_prob_grad_hess(point["y"])[2]
    for (name, x), gradient in zip(point.items(), gradients, strict=True):
        for j, step in enumerate(1e-4 * np.eye(3) if x.ndim == 2 else [1e-4]):
            above, below = (exact(**point | {name: x + sign * step}) for sign in (1, -1))
            assert_allclose(gradient[:, j] if x.ndim == 2 else gradient, (above - below) / 2e-4, rtol=1e-6)
            if name == "f":
                assert_allclose(curvature[:, j], (above + below - 2 * exact(**point)) / 1e-8, rtol=1e-4)


def test_at_the_prediction_and_at_the_ends_of_the_range(isa):
    y = np.array([[0, 0], [3e200, 4e200], [3e-200, 4e-200], [np.nan, 0], [np.inf, 0]])
    p = gibbs.from_norm(lambda r: r).given(np.zeros((5, 2)))
    assert_allclose(p.energy(y), [0, 5e200, 5e-200, np.nan, np.inf], rtol=1e-15)
    assert_allclose(
        p.log_prob_and_grad(y)[1], [[0, 0], [0.6, 0.8], [0.6, 0.8], [np.nan] * 2, [0, 0]], rtol=1e-15
    )
    assert_array_equal(gibbs.from_norm(np.square).given(np.zeros(2)).log_prob_grad_hess([0, 0])[2], -2)


def test_weights_types_and_broadcasting():
    y = np.random.default_rng(1).normal(size=(700, 3))
    weights = np.arange(700.0)
    logp, grad = student(3).given(np.zeros((700, 3))).log_prob_and_grad(y)
    total, slope = student(3).given(np.zeros(3, "f4")).log_prob_and_grad(y, weights=weights, reduce="sum")
    assert (total.dtype, slope.shape) == (np.float32, (3,))
    assert_allclose([total, *slope], [weights @ logp, *weights @ grad], rtol=1e-6)


def test_an_untraced_profile():
    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_norm(lambda r, df: (df + 2) / 2 * math.log1p(r**2 / df), df=3.0)
    got, expected = (
        each.given([0.0, 1.0]).log_prob_and_grad([2.0, 0.5], ("f", "df")) for each in (loss, student(2))
    )
    assert_allclose(np.hstack([got[0], *got[1]]), np.hstack([expected[0], *expected[1]]), rtol=1e-7)


def test_bad_arguments():
    with pytest.raises(ValueError, match="last axis"):
        student(1).given(0.0).log_prob(1.0)
    with pytest.raises(ValueError, match="must end in"):
        student(2).given(np.zeros(2)).log_prob(np.zeros(3))
    with pytest.raises(ValueError, match="support"):
        gibbs.from_norm(np.square, support=(0, 1))
