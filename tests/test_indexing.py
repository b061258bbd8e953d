"""Parts of a Distribution: ``p[rows]`` and ``p.marginal(j)``."""

import pickle
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pytest
from matrix import CASES, COV
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gibbs

RNG = np.random.default_rng(0)
MASK = RNG.random((4, 3)) < 0.5
INDICES = [
    2,
    (-1, 0),
    np.s_[::-2],
    (..., 1),
    [3, 0, 3],
    ([0, 1], [2, 0]),
    (None, 1),
    MASK,
    MASK[:, 0],
    [],
    (),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_rows_of_every_family(case):
    y, f, _ = case.draw(6)
    p = case.loss.given(f, **case.per_sample(6))
    for rows in 4, slice(1, 4), [5, 0]:
        assert_allclose(p[rows].log_prob(y[rows]), p.log_prob(y)[rows], rtol=1e-9)


def normal(*shape):
    return RNG.normal(size=shape)


@pytest.mark.parametrize(
    "p",
    [
        gibbs.StudentT().given(normal(4, 1), scale=[[2.0]], df=[[3.0, 4.0, 5.0]]),
        gibbs.Huber().given(np.float32(1), scale=np.exp(normal(4, 3))),
        gibbs.Huber().given(normal(4, 3, 3), scale=[1, 2, 3], event_ndim=1),
        gibbs.CrossEntropy().given(normal(4, 3, 3, 5), scale=[1, 2, 3], event_ndim=1),
        gibbs.Mahalanobis(COV).given(normal(4, 3, 3), scale=np.exp(normal(4, 1, 1))),
        gibbs.Mixture(gibbs.Huber()).given(normal(4, 3, 3), scale=[1, 2, 3], logits=normal(4, 1, 3)),
    ],
)
def test_an_index_means_what_it_does_to_numpy(p):
    y = p.sample(rng=0)
    for rows in INDICES:
        expected, own = p.log_prob(y)[rows], (slice(None),) * len(p.event_shape)
        assert (p[rows].batch_shape, p[rows].event_shape) == (expected.shape, p.event_shape)
        found = p[rows].log_prob(y[(*np.index_exp[rows], *own)])
        assert_allclose(found, expected, rtol=1e-6)
        assert found.dtype == expected.dtype
    for rows in 4, (0, 0, 0), "a", 0.5, [True, False]:
        with pytest.raises(IndexError):
            p[rows]


def test_a_distribution_is_no_sequence():
    p = gibbs.Huber().given(np.zeros(3))
    assert not isinstance(p, Iterable) and not pd.api.types.is_list_like(p) and bool(p)
    assert np.asarray(p).shape == () and np.array([p, p]).shape == (2,)
    for use in list, len, lambda p: 0 in p:
        with pytest.raises(TypeError):
            use(p)


def test_labels_follow_the_rows():
    f = pd.DataFrame(normal(4, 3), list("abcd"), list("xyz"))
    p = gibbs.Huber().given(f)
    parts = [
        (p[[2, 0]], f.iloc[[2, 0]]),
        (p[f.x > f.x.min()], f[f.x > f.x.min()]),
        (p[:, 1], f.y),
        (p[1], f.iloc[1]),
    ]
    parts += [
        (loss.given(f, event_ndim=n)[1:].marginal(2), f.z[1:])
        for loss, n in [(p.loss, 1), (gibbs.Mahalanobis(), 0)]
    ]
    for part, y in parts:
        assert not part.energy(y).any()
        with pytest.raises(ValueError, match="different orders"):
            part.energy(y[::-1])
    with pytest.raises(ValueError, match="different orders"):
        p[(f.x > 0)[::-1]]
    y = gibbs.Censored(f.y, np.inf)
    assert_allclose(p[:2, 1].log_prob(y[:2]), np.log(0.5))
    with pytest.raises(ValueError, match="different index"):
        p[:2, 1].log_prob(y[2:])


def test_marginals_of_a_normal_and_of_independent_coordinates():
    f, scale, y = normal(5, 3), np.array([1.0, 2.0, 3.0]), normal(5)
    for j in 0, 2, -2:
        found = gibbs.Mahalanobis(COV).given(f, scale=scale).marginal(j).log_cdf(y)
        assert_allclose(found, stats.norm.logcdf(y, f[:, j], scale[j] * COV[j][j] ** 0.5))
        found = gibbs.AbsoluteError().given(f, scale=scale, event_ndim=1).marginal(j).cdf(y)
        assert_allclose(found, stats.laplace.cdf(y, f[:, j], scale[j]))
    logits, temperature = normal(3, 3, 2, 4), scale
    found = gibbs.CrossEntropy().given(logits, scale=temperature, event_ndim=2).marginal((1, 0)).log_prob(3)
    assert_allclose(found, special.log_softmax(logits[:, 1, 0] / temperature[:, None], 1)[:, 3])


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize(
    ("rho", "truth"),
    [
        (lambda r, c, k: r * r * c / 8, stats.norm()),
        (lambda r, c, k: (c + k) / 2 * np.log1p(r * r / c), stats.t(4)),
    ],
    ids=["normal", "t"],
)
def test_marginals_of_a_norm(k, rho, truth):
    f, u = normal(4, k), np.array([0.0, -0.7, 3.0, 20.0])
    p = gibbs.from_norm(lambda r, c: rho(r, c, k), c=4.0).given(f, scale=2.0).marginal(-1)
    assert_allclose(p.log_prob(f[:, -1] + 2 * u), truth.logpdf(u) - np.log(2), rtol=1e-8)
    assert_allclose(pickle.loads(pickle.dumps(p)).cdf(f[:, -1] + 2 * u), truth.cdf(u), rtol=1e-8)
    assert b"gibbs._" not in pickle.dumps(p.loss)


def test_the_marginal_of_a_kinked_norm():
    joint = gibbs.from_norm(lambda r: np.maximum(r - 1, 0)).given([0.0, 0.0])
    half = integrate.quad(lambda s: np.exp(joint.log_prob([0.6, s])), 0, 60, points=[0.8])[0]
    assert_allclose(np.exp(joint.marginal(0).log_prob(0.6)), 2 * half, rtol=1e-8)


def test_the_marginal_of_a_ball():
    p = gibbs.from_norm(lambda r: np.where(r < 2, 0, np.inf)).given(np.zeros(3)).marginal(1)
    assert_allclose(np.exp(p.log_prob([0, 1, 3])), [3 / 8, 9 / 32, 0], rtol=1e-8)


def test_marginal_refuses_with_the_cause():
    p = gibbs.Mahalanobis().given(np.zeros((4, 2)))
    with pytest.warns(gibbs.SlowLossWarning):
        slow = gibbs.from_norm(lambda r: float(r))
    for call, error, message in [
        (lambda: p.marginal(2), IndexError, r"shape \(2,\)"),
        (lambda: p.marginal([0, 1]), TypeError, "must be an integer"),
        (lambda: p.marginal(0).marginal(0), TypeError, "needs a vector outcome"),
        (lambda: slow.given([0.0, 0.0]).marginal(0), TypeError, "compiles"),
    ]:
        with pytest.raises(error, match=message):
            call()
