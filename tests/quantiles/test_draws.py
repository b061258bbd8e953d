import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from quantile_cases import WITH_FORMULAS
from scipy import integrate, special, stats

import gibbs

LEVEL = 1e-3
CONTINUOUS = [
    *WITH_FORMULAS,
    gibbs.Barron(0.5),
    gibbs.Barron(-2.0, support=(-4, 4)),
    gibbs.Huber(support=(2, np.inf)),
    gibbs.from_residual(lambda u: np.log1p(np.abs(u) ** 3)),
    gibbs.from_residual(lambda u: (u * u - 4) ** 2),
    gibbs.from_loss(lambda y, f: (np.log(y) - f) ** 2, support=(0, np.inf)),
]


def chi_square_pvalue(counts, probabilities):
    expected = probabilities * counts.sum()
    common = expected >= 5
    pooled = [np.append(x[common], x[~common].sum()) if not common.all() else x for x in (counts, expected)]
    return stats.chisquare(*pooled).pvalue


@pytest.mark.parametrize("size", [3000, 60_000])
@pytest.mark.parametrize("loss", CONTINUOUS, ids=repr)
def test_draws_follow_the_density(loss, size):
    """The bins' probabilities come from log_prob by Simpson's rule, not from the CDF that drew the sample."""
    p = loss.given(0.5)
    edges = np.quantile(p.sample(2000, rng=1), np.linspace(0.02, 0.98, 25))
    grid = np.linspace(edges[:-1], edges[1:], 401)
    inner = integrate.simpson(np.exp(p.log_prob(grid)), x=grid, axis=0)
    counts = np.histogram(p.sample(size, rng=2), edges)[0]
    assert (
        chi_square_pvalue(np.append(counts, size - counts.sum()), np.append(inner, 1 - inner.sum())) > LEVEL
    )


def test_every_parameter_per_sample():
    rng = np.random.default_rng(0)
    f, scale, df = rng.normal(size=3000), rng.uniform(0.5, 2, 3000), rng.uniform(1, 9, 3000)
    mine = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=4.0)
    for loss in (gibbs.StudentT(), mine):
        y = loss.given(f, scale=scale, df=df).sample(rng=3)
        assert stats.kstest(stats.t.cdf(y, df, f, scale), "uniform").pvalue > LEVEL
    y = gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, np.inf)).given(df).sample(rng=4)
    assert stats.kstest(stats.gamma.cdf(y, df), "uniform").pvalue > LEVEL


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("loss", "f", "outcomes"),
    [
        (gibbs.Poisson(), 1.5, np.arange(60.0)),
        (gibbs.BinaryCrossEntropy(), -1.0, np.arange(2.0)),
        (gibbs.AbsoluteError(support=gibbs.Integers()), 2.3, np.arange(-60.0, 60)),
        (gibbs.Huber(0.05, support=gibbs.Integers(-5)), 10.0, np.arange(-5.0, 900)),
        (gibbs.SquaredError(support=gibbs.Finite([-1, 0.25, 0.5, 2])), 0.4, np.array([-1, 0.25, 0.5, 2])),
    ],
    ids=["poisson", "binary", "integers", "wide", "finite"],
)
def test_discrete_draws(loss, f, outcomes, batched):
    # Predictions that differ in their last digits cannot share a list of outcomes.
    y = (
        loss.given(f + 1e-13 * np.arange(3000)).sample(rng=5)
        if batched
        else loss.given(f).sample(30_000, rng=5)
    )
    counts = (y == outcomes[:, None]).sum(axis=1)
    assert counts.sum() == len(y)
    assert chi_square_pvalue(counts, np.exp(loss.given(f).log_prob(outcomes))) > LEVEL


def test_poisson_at_huge_and_missing_rates():
    y = gibbs.Poisson().given([40.0, 0.0, np.nan, -np.inf]).sample(2000, rng=6)
    assert stats.kstest((y[:, 0] - np.exp(40)) / np.exp(20), "norm").pvalue > LEVEL
    assert np.isnan(y[:, 2]).all() and not y[:, 3].any()


def test_classes():
    logits = np.array([[-np.inf, 1.0, -np.inf, 3.0, 0.0, -np.inf], [900.0, 901, 902, 900, 899, 901]])
    temperature = np.array([2.0, 0.8])
    labels = gibbs.CrossEntropy().given(logits, scale=temperature).sample(20_000, rng=7)
    assert labels.dtype == np.int64
    for drawn, row in zip(labels.T, special.softmax(logits / temperature[:, None], axis=1), strict=True):
        counts = np.bincount(drawn, minlength=6)
        assert not counts[row == 0].any()
        assert chi_square_pvalue(counts[row > 0], row[row > 0]) > LEVEL


def test_a_row_with_no_class_is_nan_alone():
    labels = gibbs.CrossEntropy().given([[-np.inf, -np.inf], [np.nan, 0], [-np.inf, 0]]).sample(rng=0)
    assert_array_equal(labels, [np.nan, np.nan, 1])


def test_correlated_normal_vectors():
    cov, f, scale = (
        np.array([[3.0, 1, -1], [1, 2, 0], [-1, 0, 1]]),
        np.array([1.0, 2, 3]),
        np.array([1, 0.5, 2]),
    )
    u = (gibbs.Mahalanobis(cov).given(f, scale=scale).sample(20_000, rng=8) - f) / scale
    assert stats.kstest(np.einsum("ni,ij,nj->n", u, np.linalg.inv(cov), u), "chi2", args=(3,)).pvalue > LEVEL
    assert_allclose(np.cov(u.T), cov, atol=0.1)
    factors = np.linalg.cholesky(np.stack([cov, np.eye(3)]))
    y = gibbs.Mahalanobis(cov).given(np.zeros((2, 3)), chol=factors).sample(20_000, rng=9)
    assert_allclose([np.cov(y[:, i].T) for i in (0, 1)], [cov, np.eye(3)], atol=0.1)


@pytest.mark.parametrize("k", [1, 3, 50])
def test_spherical_vectors(k):
    scale = np.array([1.0, 4.0])
    y = (
        gibbs.from_norm(lambda r, c: c * r, c=1.0)
        .given(np.ones((2, k)), scale=scale, c=[1.0, 2.0])
        .sample(3000, 10)
    )
    radius = np.linalg.norm(y - 1, axis=-1)
    assert stats.kstest((radius / [1.0, 2.0]).ravel(), "gamma", args=(k,)).pvalue > LEVEL
    cosine = ((y[..., 0] - 1) / radius).ravel()
    assert stats.binomtest(int((cosine > 0).sum()), 6000).pvalue > LEVEL
    if k > 1:
        assert stats.kstest(cosine**2, "beta", args=(0.5, (k - 1) / 2)).pvalue > LEVEL


EVERY_KIND = [
    gibbs.StudentT().given(np.zeros(4)),
    gibbs.Barron(support=(0, 1)).given(np.zeros((4, 2)), event_ndim=1),
    gibbs.BinaryCrossEntropy().given(np.zeros((4, 2)), scale=np.ones(4), event_ndim=1),
    gibbs.Poisson().given(np.zeros(4)),
    gibbs.Huber(support=gibbs.Integers()).given(np.zeros(4)),
    gibbs.CrossEntropy().given(np.zeros((4, 3))),
    gibbs.Mahalanobis(np.eye(2)).given(np.zeros((4, 2))),
    gibbs.from_norm(lambda r: r).given(np.zeros((4, 2))),
]


@pytest.mark.parametrize("p", EVERY_KIND, ids=lambda p: type(p.loss).__name__)
def test_shape_and_seed(p):
    for size, axes in (((), ()), (5, (5,)), ((2, 3), (2, 3)), (0, (0,))):
        assert p.sample(size, rng=0).shape == (*axes, 4, *p.event_shape)
    generator = np.random.default_rng(1)
    assert_array_equal(p.sample(50, generator), p.sample(50, rng=1))
    assert np.any(p.sample(50, generator) != p.sample(50, rng=1))


@pytest.mark.parametrize("p", EVERY_KIND, ids=lambda p: type(p.loss).__name__)
def test_draws_do_not_depend_on_threads(p, set_threads):
    draws = []
    for threads in (1, 3):
        set_threads(threads)
        draws.append(p.sample(20_000, rng=11))
    assert_array_equal(*draws)


@pytest.mark.parametrize(("values", "dtype"), [([-1, 0.1, 3], np.float64), ([-1, 0.5, 3], np.float32)])
def test_float32_predictions_draw_the_very_values_of_a_finite_support(values, dtype):
    p = gibbs.Huber(support=gibbs.Finite(values)).given(np.zeros(50, np.float32))
    for y in (p.sample(rng=0), p.icdf(0.8)):
        assert y.dtype == dtype and np.isin(y, values).all()


def test_float32_draws_stay_inside_the_support():
    p = gibbs.SquaredError(support=(0.1, 0.3)).given(np.float32([-5, 5]), scale=1e-3)
    y = p.sample(300, rng=0)
    assert y.dtype == np.float32
    assert np.isfinite(p.log_prob(y)).all()


@pytest.mark.parametrize(
    ("arguments", "error", "name"),
    [
        ({"size": -1}, ValueError, "size"),
        ({"size": 2.5}, TypeError, "size"),
        ({"rng": "x"}, TypeError, "rng"),
    ],
)
def test_bad_arguments(arguments, error, name):
    with pytest.raises(error, match=name):
        gibbs.Huber().given(0.0).sample(**arguments)


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match=r"scale .* at index 1"):
        gibbs.CrossEntropy().given(np.zeros((2, 3)), scale=[1.0, 0.0]).sample()
    with pytest.raises(ValueError, match="chol"):
        gibbs.Mahalanobis(np.eye(2)).given(np.zeros((1, 2)), chol=-np.eye(2)[None]).sample()


def test_an_infinite_logit_is_certain_unless_it_has_a_rival():
    logits = [[0, np.inf, -np.inf], [np.inf, np.inf, 0], [np.nan, np.inf, 0]]
    assert_array_equal(gibbs.CrossEntropy().given(logits).sample(3, rng=0), [[1, np.nan, np.nan]] * 3)
