"""The summaries of vector and class outcomes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs

inf, nan = np.inf, np.nan
COV = np.array([[3.0, 1.0, 0.0], [1.0, 2.0, -0.5], [0.0, -0.5, 1.0]])
F = np.array([[1.0, 2.0, 3.0], [0.0, 0.0, -1.0]])


def test_correlated_normal():
    scale = np.array([1.0, 2.0, 0.5])
    p = gibbs.Mahalanobis().given(F, scale=scale, cov=[COV, 2 * COV])
    covs = np.array([COV, 2 * COV]) * np.outer(scale, scale)
    assert_array_equal([p.mean(), p.mode()], [F, F])
    assert_allclose([p.var(), p.std() ** 2], [np.diagonal(covs, axis1=1, axis2=2)] * 2)
    assert_allclose(p.fisher(), np.diagonal(np.linalg.inv(covs), axis1=1, axis2=2))
    assert_allclose(p.entropy(), [stats.multivariate_normal(cov=cov).entropy() for cov in covs])


def test_a_multivariate_t():
    loss = gibbs.from_norm(lambda r, df: (df + 3) / 2 * np.log1p(r * r / df), df=4.0)
    df = np.array([0.5, 1.5, 5.0])
    p = loss.given(F[0], scale=2.0, df=df)
    assert_allclose(p.mean(), [[nan] * 3, F[0], F[0]])
    assert_allclose(p.var(), np.repeat([[nan], [inf], [4 * 5 / 3]], 3, axis=1), rtol=1e-9)
    assert_array_equal(p.mode(), [F[0]] * 3)
    assert_allclose(p.fisher(), np.outer((df + 3) / (df + 5) / 4, np.ones(3)), rtol=1e-9)
    assert_allclose(
        p.entropy(), [stats.multivariate_t(shape=4 * np.eye(3), df=d).entropy() for d in df], rtol=1e-9
    )


def test_a_cone_a_ring_and_a_ball():
    cone = gibbs.from_norm(lambda r: r).given(np.zeros(50))
    assert_allclose(
        [cone.var()[0], cone.fisher()[0], cone.entropy()], [51, 1 / 50, 169.09240887502752], rtol=1e-10
    )
    assert_allclose(gibbs.from_norm(lambda r: (r - 3) ** 2).given([1.0, 1.0], scale=2.0).mode(), [7, 1])
    ball = gibbs.from_norm(lambda r: np.where(r < 1, 0, inf)).given([0.0, 0.0])
    assert_allclose([*ball.var(), *ball.fisher(), ball.entropy()], [0.25, 0.25, inf, inf, np.log(np.pi)])


@pytest.mark.parametrize(
    "loss", [gibbs.Mahalanobis(COV), gibbs.from_norm(lambda r: r)], ids=["normal", "norm"]
)
def test_vector_shapes_and_types(loss):
    f = np.stack([F, F, F, F]).astype("f4")
    f[0, 1, 2] = nan
    p = loss.given(f, event_ndim=1)
    for name in ("mean", "var", "std", "mode", "fisher"):
        values = getattr(p, name)()
        assert (values.shape, values.dtype) == (f.shape, np.float32)
        assert_array_equal(np.isnan(values).any(axis=-1), np.isnan(f).any(axis=-1))
    assert_allclose(p.entropy(), [nan, *[2 * loss.given(F[0]).entropy()] * 3], rtol=1e-6)
    with pytest.raises(TypeError, match="no CDF"):
        p.crps(f)
    with pytest.raises(ValueError, match="scale must be"):
        loss.given(F, scale=np.zeros(1)).mean()


def test_a_norm_s_scale_belongs_to_the_batch():
    p = gibbs.from_norm(lambda r: r).given(np.zeros((2, 4, 3)), scale=[1.0, 2.0], event_ndim=1)
    assert_allclose(p.var(), np.broadcast_to([[[4.0]], [[16.0]]], (2, 4, 3)))
    assert_allclose(np.diff(p.entropy()), 12 * np.log(2))


def test_classes():
    temperature = np.array([1.0, 2.0])
    p = gibbs.CrossEntropy(ignore_index=2).given(F, scale=temperature)
    chances = special.softmax(F / temperature[:, None], axis=1)
    assert_allclose(p.entropy(), stats.entropy(chances, axis=1))
    assert_allclose(p.fisher(), chances * (1 - chances) / temperature[:, None] ** 2)
    assert_array_equal(p.mode(), np.array([2, 0]), strict=True)
    assert_allclose(gibbs.CrossEntropy().given([0.0, -inf, 0.0]).entropy(), 0.6931471805599453, rtol=1e-15)
    assert_allclose(gibbs.CrossEntropy().given([0.0, -50.0]).fisher(), np.exp(-50.0), rtol=1e-13)
    assert_array_equal(gibbs.CrossEntropy().given([[0, 1], [nan, 1], [-inf, -inf]]).mode(), [1, nan, nan])
    assert gibbs.CrossEntropy().given(F[0], scale=temperature).fisher().shape == (2, 3)


def test_an_infinite_logit_is_a_certainty():
    p = gibbs.CrossEntropy().given([[0.0, inf], [0.0, 0.0]])
    assert_allclose(p.entropy(), [0, np.log(2)])
    assert_array_equal(p.mode(), [1, 0])
    assert_allclose(gibbs.kl_divergence(p, gibbs.CrossEntropy().given([0.0, 0.0])), [np.log(2), 0])


@pytest.mark.parametrize("name", ["mean", "var", "std", "crps"])
def test_a_class_is_no_number(name):
    with pytest.raises(TypeError, match=f"{name} has no meaning for a class"):
        getattr(gibbs.CrossEntropy().given(F), name)(*([0] if name == "crps" else []))
