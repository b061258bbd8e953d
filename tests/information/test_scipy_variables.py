"""SciPy's random variables as q, against the frozen distributions that they equal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gibbs

NORMAL = gibbs.SquaredError().given(0.5)
Gamma, Pareto = stats.make_distribution(stats.gamma), stats.make_distribution(stats.pareto)


@pytest.mark.parametrize(
    ("variable", "frozen"),
    [
        (stats.Normal(), stats.norm()),
        (stats.Normal(mu=[1, 2], sigma=[[3], [0.1]]), stats.norm([1, 2], [[3], [0.1]])),
        (stats.Uniform(a=[-1, 0], b=2), stats.uniform([-1, 0], [3, 2])),
        (Gamma(a=[[0.5], [3.0]]), stats.gamma([[0.5], [3.0]])),
        (2 * Gamma(a=3.0) + 1, stats.gamma(3, 1, 2)),
        (stats.truncate(stats.Normal(), -1, 2), stats.truncnorm(-1, 2)),
        (Pareto(b=[2.0, 2.02, 3.0]), stats.pareto([2.0, 2.02, 3.0])),
    ],
)
def test_a_variable_equals_its_frozen_form(variable, frozen):
    for divergence in (gibbs.kl_divergence, gibbs.cross_entropy):
        assert_allclose(divergence(variable, NORMAL), divergence(frozen, NORMAL), rtol=1e-9, strict=True)


def test_a_mixture_with_a_far_narrow_part():
    q = stats.Mixture([stats.Normal(), stats.Normal(mu=1000.0, sigma=0.01)], weights=[0.75, 0.25])
    expected = q.variance() + (q.mean() - 0.5) ** 2 + np.log(np.pi) / 2
    assert_allclose(gibbs.cross_entropy(q, NORMAL), expected, rtol=1e-9)


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="SciPy has discrete variables from 1.16 on")
@pytest.mark.parametrize("p", [gibbs.Poisson().given(1.0), gibbs.CrossEntropy().given(np.arange(12.0))])
def test_a_discrete_variable(p):
    found = gibbs.kl_divergence(stats.Binomial(n=[4, 10], p=0.3), p)
    assert_allclose(found, gibbs.kl_divergence(stats.binom([4, 10], 0.3), p), rtol=1e-10)


def test_invalid_parameters_give_nan_as_they_do_in_scipy():
    for q in (stats.Normal(sigma=[1.0, -1.0]), Gamma(a=[2.0, -1.0])):
        assert np.isnan(gibbs.kl_divergence(q, NORMAL)).tolist() == [False, True]


def test_a_family_is_no_variable():
    with pytest.raises(TypeError, match="q must be a Distribution"):
        gibbs.kl_divergence(stats.Normal, NORMAL)
