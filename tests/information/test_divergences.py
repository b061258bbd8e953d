"""Cross-entropy and KL between numbers and between vectors."""

from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from matrix import without_formulas
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import gibbs
from gibbs import cross_entropy
from gibbs import kl_divergence as kl
from gibbs._algorithms.special import exp_remainder

inf, nan = np.inf, np.nan
normal, laplace, student = gibbs.SquaredError().given, gibbs.AbsoluteError().given, gibbs.StudentT().given
gamma = gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, inf)).given
gumbel = gibbs.from_residual(lambda u: u + np.exp(-u)).given
box = gibbs.from_residual(lambda u: np.where(np.abs(u) < 1, 0, inf)).given


def check_identity(q, p, expected_cross_entropy, rtol=1e-9):
    assert_allclose(cross_entropy(q, p), expected_cross_entropy, rtol=rtol)
    assert_allclose(kl(q, p), expected_cross_entropy - q.entropy(), rtol=10 * rtol)


def test_hard_cases():
    assert_allclose(kl(gibbs.Huber(1.345).given(0.0), laplace(1.0)), 0.3686918583361516, rtol=1e-10)
    assert kl(student(0.0, df=1.5), normal(0.0)) == inf


@pytest.mark.parametrize(
    ("q", "p", "points"),
    [
        (normal(1.0, scale=2.0), normal(-1.0, scale=0.5), [-40, 40]),
        (laplace(1.0, scale=2.0), laplace(-1.0, scale=0.5), [-90, -1, 1, 90]),
        (normal(1.0), student(0.0, scale=1e-3), [-9, -0.1, 0, 0.1, 9]),
        (student(1.0, df=3), laplace(0.0), [-inf, 0, inf]),
        (student(0.0, df=1), student(5.0, df=7), [-inf, 0, 5, inf]),
        (gibbs.Pinball(0.2).given(0.0), gibbs.Huber().given(30.0), [-60, 0, 29, 31, 200]),
        (normal(0.0), gumbel(1.0), [-12, 12]),
        (gumbel(0.0), normal(1.0), [-5, 60]),
        (gamma(2.5), normal(1.0), [0, 1, 70]),
        (gamma(2.5), gamma(0.5), [0, 1, 70]),
        (gibbs.Huber(support=(0, 1)).given(-3.0), gibbs.Barron(support=(-1, 1)).given(0.3), [0, 1]),
        (box(0.5), gibbs.Huber(support=(-1, 2)).given(0.3), [-0.5, 1.3, 1.5]),
        (gibbs.Huber(support=(0, 1)).given(0.0), box(0.0, scale=2.0), [0, 1]),
    ],
)
def test_against_quadrature(q, p, points):
    def integrand(y):
        return -np.exp(q.log_prob(y)) * p.log_prob(y)

    pieces = [integrate.quad(integrand, a, b, epsabs=1e-12, epsrel=1e-12)[0] for a, b in pairwise(points)]
    check_identity(q, p, sum(pieces))


@pytest.mark.parametrize("loss", [gibbs.SquaredError(), gibbs.AbsoluteError(), gibbs.Poisson()], ids=repr)
def test_the_integrator_agrees_with_the_formulas(loss):
    f = np.array([1.0, 1 + 1e-6, 1.01, 2.0, -30.0, 12.0])
    scales = {} if loss == gibbs.Poisson() else {"scale": np.array([1.0, 1 - 1e-6, 1.0, 1e-4, 1e5, 2.0])}
    pairs = [(loss.given(1.0), loss.given(f, **scales)), (loss.given(f, **scales), loss.given(1.0))]
    by_formula = [(kl(*pair), cross_entropy(*pair)) for pair in pairs]
    pairs = [tuple(map(without_formulas, pair)) for pair in pairs]
    assert_allclose([(kl(*pair), cross_entropy(*pair)) for pair in pairs], by_formula, rtol=1e-8, atol=1e-28)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8, 1e-13])
def test_formulas_when_q_is_nearly_p(gap):
    with mp.workdps(60):
        shift, r = mp.mpf(1 + gap) - 1, 1 / mp.mpf(1 + gap)
        expected = [
            -mp.log(r) + (r * r - 1) / 2 + (shift * r) ** 2,
            -mp.log(r) + r * (mp.exp(-shift) + shift) - 1,
            mp.e * (mp.expm1(shift) - shift),
        ]
    pairs = [(given(1.0), given(1 + gap, scale=1 + gap)) for given in (normal, laplace)]
    pairs.append((gibbs.Poisson().given(1.0), gibbs.Poisson().given(1 + gap)))
    assert_allclose([kl(*pair) for pair in pairs], np.array(expected, float), rtol=1e-13)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8])
def test_integrals_when_q_is_nearly_p(gap):
    # Between Cauchys, KL = log(1 + shift² / 4).
    assert_allclose(
        kl(student(0.0, df=1), student(gap, df=1)), np.log1p(gap**2 / 4), rtol=1e-14 / gap + 1e-10
    )
    assert_allclose(kl(gumbel(0.0), gumbel(gap)), exp_remainder(np.array(gap)), rtol=1e-14 / gap + 1e-10)


def test_jumps_that_nearly_coincide():
    given = gibbs.from_residual(lambda u: u * u + (u > 0.3), support=(-inf, 3)).given
    q, p = given(-19.2, scale=65.0), given(-19.2 + 6.5e-5, scale=65.0)
    # To first order, KL is the sliver between the jumps, where p is e times q.
    assert_allclose(kl(q, p), np.exp(q.log_prob(0.30003)) * 6.5e-5 * (np.e - 2), rtol=1e-4)


def test_kl_is_never_negative():
    f = np.random.default_rng(0).normal(size=30)
    same = kl(gibbs.Power(2.0).given(f), normal(f)), kl(gibbs.Barron(2.0).given(f), student(f, df=inf))
    assert np.all((np.array(same) >= 0) & (np.array(same) < 1e-25))


def test_far_apart_and_far_from_zero():
    assert_allclose(kl(gibbs.Power(2.0).given(0.0), normal(1e8)), 1e16, rtol=1e-10)
    assert_allclose(kl(student(1e12, scale=1e-9), laplace(1e12, scale=1e-9)), kl(student(0.0), laplace(0.0)))


@pytest.mark.parametrize("divergence", [kl, cross_entropy])
@pytest.mark.parametrize(
    ("q", "p"),
    [
        (student(0.0, df=2), normal(0.0)),
        (student(0.0, df=1), laplace(0.0)),
        (student(0.0, df=30), gibbs.Power(30).given(0.0)),
        (student(0.0, df=30), gumbel(0.0)),
        (laplace(0.0), gumbel(0.0)),
        (normal(0.0), gibbs.SquaredError(support=(-100, inf)).given(0.0)),
        (normal(0.0), box(0.0, scale=3.0)),
        (normal(0.0), box(0.0, scale=100.0)),
        (gumbel(0.0), gamma(2.0)),
        (gibbs.Poisson().given(0.0), gibbs.Huber(support=gibbs.Integers(0, 500)).given(0.0)),
        (gibbs.Poisson().given(0.0), gibbs.Huber(support=gibbs.Integers(1)).given(0.0)),
        (gibbs.Poisson().given(0.0), gibbs.BinaryCrossEntropy().given(0.0)),
        (gibbs.Poisson().given(0.0), gibbs.Poisson().given(-inf)),
        (gibbs.Poisson().given(0.0), gibbs.Poisson().given(inf)),
        (gibbs.Huber(support=gibbs.Finite([0, 0.5])).given(0.0), gibbs.Poisson().given(0.0)),
        (gibbs.StudentT(0.9, support=gibbs.Integers(0)).given(0.0), gibbs.Poisson().given(0.0)),
        (stats.levy(), laplace(0.0)),
    ],
)
def test_infinite(divergence, q, p):
    assert divergence(q, p) == inf


def test_finite_though_p_s_energy_overflows():
    df = np.array([2.02, 3.0])
    check_identity(student(0.0, df=df), normal(0.0), df / (df - 2) + np.log(np.pi) / 2, rtol=1e-8)
    # E exp(−y / s) is 1 / (1 − 1 / s²) for a Laplace y.
    check_identity(laplace(0.0), gumbel(0.0, scale=1.25), 1 / (1 - 0.64) + np.log(1.25))


DISCRETE = [
    gibbs.BinaryCrossEntropy().given(0.3),
    gibbs.Huber(support=gibbs.Finite([0, 1, 4])).given(0.5),
    gibbs.Huber(support=gibbs.Integers(0, 5)).given(2.5),
    gibbs.Poisson().given(1.0),
    gibbs.AbsoluteError(support=gibbs.Integers()).given(0.3),
]


@pytest.mark.parametrize(("q", "p"), [(q, p) for i, q in enumerate(DISCRETE) for p in DISCRETE[i + 1 :]])
def test_discrete_families(q, p):
    values = np.arange(2 if q is DISCRETE[0] else 60)
    values = values[np.isfinite(q.log_prob(values))]
    check_identity(q, p, -np.exp(q.log_prob(values)) @ p.log_prob(values))
    assert kl(p, q) == inf


@pytest.mark.parametrize(
    ("q", "p"),
    [
        (stats.norm(1, 2), laplace(0.0)),
        (stats.t(5, scale=2), normal(0.0)),
        (stats.laplace(loc=1), student(0.0)),
        (stats.gamma(2.5, 1, 3), student(0.0)),
        (stats.beta(0.7, b=3), gibbs.Huber(support=(0, 1)).given(0.0)),
        (stats.uniform(-1, 3), normal(0.0)),
        (stats.lognorm(0.5), gamma(2.0)),
        (stats.logistic(), gibbs.LogCosh().given(0.5)),
        (stats.skewnorm(4), normal(0.0)),
        (stats.poisson(3), gibbs.Poisson().given(0.0)),
        (stats.binom(10, 0.3), gibbs.Poisson().given(1.0)),
        (stats.nbinom(5, 0.4, loc=2), gibbs.Poisson().given(1.0)),
        (stats.bernoulli(0.3), gibbs.BinaryCrossEntropy().given(1.0)),
        (stats.binom(2, 0.3), gibbs.CrossEntropy().given([0.0, 1.0, 2.0, 3.0])),
        (stats.rv_discrete(values=([0, 3], [0.25, 0.75])), gibbs.Poisson().given(1.0)),
    ],
)
def test_scipy_distributions(q, p):
    options = {"epsabs": 1e-11, "epsrel": 1e-11} if hasattr(q, "pdf") else {}
    check_identity(q, p, q.expect(lambda y: -p.log_prob(y), **options), rtol=1e-8)


def test_scipy_batches():
    a, loc = np.array([1.0, 2.0, 3.5]), np.array([0.0, -1.0, 4.0])
    expected = a + (a + loc) ** 2 + np.log(np.pi) / 2
    check_identity(stats.gamma(a, loc), normal(0.0), expected)
    assert_allclose(
        cross_entropy(stats.gamma(a, loc), normal(np.zeros((2, 3)), event_ndim=1)), [expected.sum()] * 2
    )
    assert_array_equal(np.isinf(kl(stats.gamma(a, loc), gamma(2.0))), [False, True, False])


def test_batches_events_types_and_nan():
    f = np.array([[0.5, 1.0, 2.0], [0.25, nan, 2.0]])
    for given in (normal, student, gibbs.Huber(support=(-9, 9)).given):
        values = kl(given(f), normal(np.ones(3)))
        assert_array_equal(np.isnan(values), np.isnan(f))
        assert_allclose(kl(given(0.25), normal(1.0)), values[1, 0], rtol=1e-9)
        assert_allclose(kl(given(f, event_ndim=1), normal(np.ones(3), event_ndim=1)), values.sum(axis=1))
        assert kl(given(f.astype("f4")), normal(np.float32(1))).dtype == np.float32
        assert kl(given(f[:0]), normal(1.0)).shape == (0, 3)
        assert kl(given(np.ones((2, 1))), normal(np.ones((1, 3)))).shape == (2, 3)


@pytest.mark.parametrize(
    ("q", "p", "error", "message"),
    [
        (normal(0.0), gibbs.Poisson().given(0.0), TypeError, "same kind of outcome"),
        (stats.poisson(1), normal(0.0), TypeError, "same kind of outcome"),
        (gibbs.CrossEntropy().given([0, 0]), gibbs.CrossEntropy().given([0, 0, 0]), TypeError, "2 classes"),
        (normal([0, 0]), gibbs.Mahalanobis().given([0, 0]), ValueError, "event_shape"),
        (normal(np.zeros(3)), normal(np.zeros((3, 1))), ValueError, "would broadcast"),
        (normal(np.zeros(3)), normal(np.zeros(2)), ValueError, "do not broadcast"),
        (normal(0.0), stats.norm(), TypeError, "p must be a Distribution"),
        (gibbs.Huber(), normal(0.0), TypeError, "q must be a Distribution"),
        (stats.gamma(-1), normal(0.0), ValueError, "outside the domain"),
        (normal(0.0), normal(0.0, scale=[1, -1]), ValueError, "scale must be"),
        (normal(0.0), gibbs.Barron(-1).given(0.0), gibbs.NotNormalizableError, "."),
    ],
)
def test_bad_pairs(q, p, error, message):
    with pytest.raises(error, match=message):
        kl(q, p)


COV = np.array([[3.0, 1.0, 0.0], [1.0, 2.0, -0.5], [0.0, -0.5, 1.0]])
F = np.array([0.5, -1.0, 0.25])


def test_correlated_normals():
    other = np.array([np.diag([1.0, 4.0, 9.0]), COV[::-1, ::-1]])
    precision = np.linalg.inv(other)
    expected = (
        np.trace(precision @ COV, axis1=1, axis2=2)
        + precision @ F @ F
        - 3
        - np.linalg.slogdet(precision @ COV)[1]
    )
    q, p = gibbs.Mahalanobis(COV).given(F), gibbs.Mahalanobis(other).given(np.zeros(3))
    check_identity(q, p, expected / 2 + q.entropy(), rtol=1e-14)
    assert_allclose(kl(stats.multivariate_normal(F, COV), p), expected / 2)
    assert_allclose(kl(q, normal(np.zeros(3), scale=np.sqrt([2, 8, 18]), event_ndim=1)), expected[0] / 2)
    assert_allclose(kl(q, gibbs.Mahalanobis(COV).given(F, scale=1 + 1e-7)), 3e-14, rtol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_round_vectors_against_the_normal_formula(size):
    round_normal = gibbs.from_norm(lambda r: r * r / 2).given
    f, zeros = np.linspace(1, 2, size), np.zeros(size)
    q, p = gibbs.Mahalanobis().given(f, scale=0.7), gibbs.Mahalanobis().given(zeros, scale=1.5)
    coordinates = gibbs.Barron(2.0).given(zeros, scale=1.5, event_ndim=1)
    for same_q in (q, round_normal(f, scale=0.7)):
        for same_p in (p, round_normal(zeros, scale=1.5), coordinates):
            check_identity(same_q, same_p, cross_entropy(q, p), rtol=1e-8)


def test_vectors_at_the_same_centre():
    cone = gibbs.from_norm(lambda r: r).given
    assert_allclose(
        kl(cone(F), cone(F, scale=[2.0, 1.001])),
        3 * (np.log([2, 1.001]) + 1 / np.array([2, 1.001]) - 1),
        rtol=1e-8,
    )
    assert 0 <= kl(cone(F), cone(F)) < 1e-25
    assert_allclose(kl(cone(F), cone(F + np.array([1e-5, 0, 0]))), 1e-10 / 6, rtol=1e-4)


def test_infinite_between_vectors():
    cauchy = gibbs.from_norm(lambda r: 2 * np.log1p(r * r)).given(F)
    assert kl(cauchy, gibbs.Mahalanobis(COV).given(F)) == inf
    assert kl(cauchy, gibbs.from_norm(lambda r: r).given(F + 1)) == inf
    assert kl(cauchy, gibbs.Huber(support=(-9, 9)).given(F, event_ndim=1)) == inf


def test_what_would_take_many_dimensions_is_refused():
    with pytest.raises(NotImplementedError, match="surprise"):
        kl(laplace(F, event_ndim=1), gibbs.from_norm(lambda r: r).given(F))


@pytest.mark.parametrize(
    ("q", "p"),
    [
        (student(1.0, df=6), gibbs.Huber().given(0.0)),
        (gibbs.Poisson().given(1.0), DISCRETE[-1]),
        (gibbs.CrossEntropy().given(F), gibbs.CrossEntropy().given(-F, scale=2.0)),
        (gibbs.Mahalanobis(COV).given(F), student(-F, event_ndim=1)),
        (laplace(F, event_ndim=1), gibbs.Mahalanobis(COV).given(-F)),
        (gibbs.from_norm(lambda r: r).given(F), laplace(-F, event_ndim=1)),
        (gibbs.from_norm(lambda r: r**1.5).given(F), gibbs.from_norm(lambda r: r).given(-F)),
    ],
)
def test_mean_surprise_converges_to_the_cross_entropy(q, p):
    few, many = (gibbs.surprise(p, q.sample(n, rng=n)) for n in (1000, 100_000))
    for found in (few, many):
        assert abs(found.mean - cross_entropy(q, p)) < 4 * found.stderr
    assert 8 < few.stderr / many.stderr < 12.5


def test_surprise():
    logits = np.random.default_rng(0).normal(size=(5, 3))
    labels = np.array([0, -100, 2, 1, 1])
    nats = -special.log_softmax(logits, axis=1)[[0, 2, 3, 4], [0, 2, 1, 1]]
    found = gibbs.surprise(gibbs.CrossEntropy(-100).given(logits), labels, unit="bits")
    assert_allclose(found, [nats.mean() / np.log(2), stats.sem(nats) / np.log(2), np.exp(nats.mean())])
    assert gibbs.surprise(normal(0.0), [1.0, 2.0]).perplexity is None
    assert_array_equal(gibbs.surprise(normal(0.0), [])[:2], [nan, nan])
    assert_array_equal(gibbs.surprise(gibbs.Poisson().given(0.0), [1, -1]), [inf, nan, inf])
    with pytest.raises(ValueError, match="unit must be"):
        gibbs.surprise(normal(0.0), 1.0, unit="dits")
