"""Mixture, against sums and integrals of SciPy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import gibbs
from gibbs import Censored, Mixture

F, SCALE, DF = np.array([-3.0, 0.5, 40.0]), np.array([1.0, 2.0, 0.01]), np.array([4.0, 30.0, 8.0])
WEIGHTS = np.array([0.3, 0.6, 0.1])
FROZEN, LOSS = stats.t(DF, F, SCALE), Mixture(gibbs.StudentT())
GIVEN = {"f": F, "scale": SCALE, "df": DF, "logits": np.log(WEIGHTS) + 5}


def pdf(y):
    return FROZEN.pdf(np.asarray(y)[..., None]) @ WEIGHTS


def cdf(y):
    return FROZEN.cdf(np.asarray(y)[..., None]) @ WEIGHTS


def whole(function):
    edges = [-np.inf, -3, 1, 39, 40, 41, np.inf]
    return sum(integrate.quad(function, *edges[i : i + 2], epsabs=1e-13, limit=200)[0] for i in range(6))


def test_probabilities_and_summaries():
    p, y = LOSS.given(**GIVEN), np.array([-50.0, 0.0, 39.99, 1e3])
    assert (p.batch_shape, p.event_shape, p.log_partition()) == ((), (), 0)
    assert_allclose(
        [p.log_prob(y), -p.energy(y), np.log(p.cdf(y))],
        np.log([pdf(y), pdf(y), cdf(y)]),
        rtol=1e-11,
        atol=1e-15,
    )
    assert_allclose(p.sf(1e3), FROZEN.sf(1e3) @ WEIGHTS, rtol=1e-11)
    assert_allclose(p.icdf(cdf(y[:3])), y[:3], rtol=1e-9, atol=1e-12)
    assert_allclose(p.isf(p.sf(y[1:])), y[1:], rtol=1e-9, atol=1e-12)
    assert_allclose(p.log_mass(0.0, 40.0), np.log(cdf(40.0) - cdf(0.0)), rtol=1e-11)
    mean = F @ WEIGHTS
    assert_allclose([p.mean(), p.var()], [mean, (FROZEN.var() + (F - mean) ** 2) @ WEIGHTS], rtol=1e-12)
    assert_allclose(p.entropy(), whole(lambda y: special.entr(pdf(y))), rtol=1e-9)
    assert_allclose(p.crps(1.0), whole(lambda x: (cdf(x) - (x >= 1)) ** 2), rtol=1e-9)
    assert_allclose(p.fisher()[1], whole(lambda y: p.log_prob_and_grad(y)[1][1] ** 2 * pdf(y)), rtol=1e-8)
    assert_allclose(p.mode(), 40, atol=1e-6)
    assert stats.kstest(p.sample(3000, rng=0), cdf).pvalue > 0.001
    single, frozen = gibbs.StudentT(3.0).given(1.0, scale=9.0), stats.t(3, 1, 9)
    assert_allclose(
        gibbs.kl_divergence(p, single), whole(lambda y: special.rel_entr(pdf(y), frozen.pdf(y))), rtol=1e-8
    )
    assert_allclose(
        gibbs.cross_entropy(single, p), whole(lambda y: -frozen.pdf(y) * np.log(pdf(y))), rtol=1e-7
    )
    assert gibbs.kl_divergence(p, gibbs.Huber(support=(0, np.inf)).given(0.0)) == np.inf


def test_a_mode_between_the_components_and_kinks_inside_a_panel():
    p = Mixture(gibbs.Huber()).given([0.0, 0.9], logits=[0.0, 0.3])
    best = optimize.minimize_scalar(p.energy, bracket=(0, 0.5, 0.9), tol=1e-12).x
    assert_allclose(p.mode(), best, atol=1e-6)
    expected = integrate.quad(
        lambda y: special.entr(np.exp(p.log_prob(y))), -60, 60, points=[-1, -0.1, 1, 1.9], epsabs=1e-13
    )
    assert_allclose(p.entropy(), expected[0], rtol=1e-9)


@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.parametrize("inner", [gibbs.StudentT(), gibbs.Barron()], ids=repr)
def test_gradients_match_differences(inner, censored):
    rng, (shape,) = np.random.default_rng(0), inner.shape
    n = 6 if censored else 300
    given = {
        "f": rng.normal(size=(n, 3)),
        "scale": rng.uniform(1, 2, (n, 1)),
        "logits": rng.normal(size=(n, 3)),
    }
    given[shape], y = np.array([0.6, 1.0, 1.5]), rng.normal(size=n)
    y = Censored(y, y + np.resize([0, np.inf, 1], n)) if censored else y
    loss = Mixture(inner)
    for name, values in given.items():
        direction = rng.normal(size=values.shape)
        moved = [
            loss.given(**given | {name: values + h * direction}).log_prob(y, reduce="sum")
            for h in (-1e-5, 1e-5)
        ]
        found = loss.given(**given).log_prob_and_grad(y, name)[1]
        assert_allclose(np.sum(found * direction), np.diff(moved)[0] / 2e-5, rtol=1e-6, err_msg=name)
    moved = [
        loss.given(**given | {"f": given["f"] + [0, h, 0]}).log_prob_and_grad(y)[1][:, 1]
        for h in (-1e-5, 1e-5)
    ]
    assert_allclose(
        loss.given(**given).log_prob_grad_hess(y)[2][:, 1], (moved[1] - moved[0]) / 2e-5, atol=1e-7
    )


def test_a_masked_component_counts_for_nothing():
    p = LOSS.given([1.0, np.nan], logits=[0.0, -np.inf])
    single = gibbs.StudentT().given(1.0)
    value, (in_f, in_logits) = p.log_prob_and_grad(3.0, ("f", "logits"))
    assert_allclose([value, *in_f, *in_logits], [*single.log_prob_and_grad(3.0), 0, 0, 0], rtol=1e-14)
    for name, args in [
        ("cdf", [2.0]),
        ("icdf", [0.3]),
        ("var", []),
        ("entropy", []),
        ("crps", [2.0]),
        ("mode", []),
    ]:
        assert_allclose(getattr(p, name)(*args), getattr(single, name)(*args), rtol=1e-9, err_msg=name)
    assert np.isfinite(p.sample(50, rng=0)).all()
    spoilt = LOSS.given([[0.0, 1.0], [0.0, np.nan], [0.0, 1.0]], logits=[[0, 0], [0, 0], [-np.inf, -np.inf]])
    for values in spoilt.log_prob(0.0), spoilt.cdf(0.0), spoilt.entropy(), spoilt.sample(rng=0):
        assert_array_equal(np.isnan(values), [False, True, True])


def test_counts_and_many_components():
    rates, k = np.linspace(0.5, 30, 700), np.arange(120.0)
    p, table = (
        Mixture(gibbs.Poisson()).given(np.log(rates)),
        stats.poisson.pmf(k[:, None], rates).mean(axis=1),
    )
    assert_allclose(np.exp(p.log_prob(k)), table, rtol=1e-11)
    assert p.log_prob_and_grad(0.5)[0] == -np.inf
    assert_allclose(p.entropy(), stats.entropy(table), rtol=1e-11)
    assert_allclose(p.crps(3.5), abs(k - 3.5) @ table - table @ abs(k - k[:, None]) @ table / 2, rtol=1e-10)
    assert (p.icdf(0.4), p.mode()) == (np.sum(table.cumsum() < 0.4), table.argmax())


def test_combinators_go_over_it_and_under_it():
    inner, y, zero = gibbs.StudentT(), np.array([0.0, 0.5, 7.0]), np.array([0.1, 0.2, 0.3])
    plain = LOSS.given(**GIVEN).log_prob(np.log(y[1:])) - np.log(y[1:])
    p = gibbs.ZeroInflated(gibbs.Transformed(Mixture(inner), np.log)).given(**GIVEN, zero=zero)
    value, slope = p.log_prob_and_grad(y, "zero")
    assert_allclose(value, [np.log(0.1), *(np.log1p(-zero[1:]) + plain)], rtol=1e-12)
    assert_allclose(slope, [10, -1 / 0.8, -1 / 0.7], rtol=1e-12)
    assert_allclose(p.cdf(1.0), zero + (1 - zero) * cdf(0.0), rtol=1e-11)
    assert_array_equal(p.icdf(0.05), 0)
    with pytest.raises(TypeError, match="write Mixture"):
        gibbs.Hurdle(Mixture(gibbs.Poisson()))
    with pytest.raises(TypeError, match="no meaning"):
        Mixture(LOSS)
