"""Where Z depends on the prediction, a large batch reads log Z from series, and gets the same answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gibbs
from gibbs._algorithms.integration.interpolation import interpolant

N = 2**13
RNG = np.random.default_rng(0)
F, Y = RNG.uniform(-1, 2, N), RNG.poisson(2, N) + 1.0


def gamma(y, f, k):
    return k * y * np.exp(-f) - (k - 1) * np.log(y)


def negative_binomial(y, f, k):
    return special.gammaln(y + 1) - special.gammaln(y + k) + y * np.logaddexp(0, np.log(k) - f)


CASES = {
    "gamma": (
        gibbs.from_loss(gamma, support=(0, np.inf), k=2.5),
        lambda y, f, k: stats.gamma.logpdf(y, k, scale=np.exp(f) / k),
    ),
    "negative binomial": (
        gibbs.from_loss(negative_binomial, support=gibbs.Integers(0), k=2.5),
        lambda y, f, k: stats.nbinom.logpmf(y, k, k / (k + np.exp(f))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_closed_forms(name, isa):
    loss, truth = CASES[name]
    assert interpolant(loss._family, (Y, F, 1.0, 2.5), N, ((1,), (3,))) is not None
    f = np.r_[F[:-4], -1.0, 0.0, 2.0, np.nan]
    value, (in_f, in_k) = loss.given(f, k=np.broadcast_to(2.5, N)).log_prob_and_grad(Y, ("f", "k"))
    assert_allclose(value, truth(Y, f, 2.5), rtol=0, atol=1e-10)
    assert_allclose(in_f, (truth(Y, f + 1e-5, 2.5) - truth(Y, f - 1e-5, 2.5)) / 2e-5, rtol=1e-7, atol=1e-7)
    assert_allclose(in_k, (truth(Y, f, 2.50001) - truth(Y, f, 2.49999)) / 2e-5, rtol=1e-7, atol=1e-7)


def test_a_narrow_feature_in_the_prediction_is_not_smoothed_over():
    def bump(f):
        return 3 * np.exp(-(((f - 0.7) * 1e5) ** 2))

    loss = gibbs.from_loss(lambda y, f: y * np.exp(-f) - bump(f), support=(0, np.inf))
    f = np.r_[np.linspace(0, 1, 2**11), 0.7, 0.70001]
    assert_allclose(loss.given(f).log_partition(), f + bump(f), rtol=0, atol=1e-10)


def test_a_prediction_with_no_finite_z_is_refused_in_a_large_batch():
    loss = gibbs.from_loss(lambda y, f: y * f, support=(0, np.inf))
    f = np.linspace(1, 2, 2**13)
    assert_allclose(loss.given(f).log_partition(), -np.log(f), rtol=0, atol=1e-10)
    with pytest.raises(gibbs.NotNormalizableError):
        loss.given(np.r_[f, -0.5]).log_partition()
