"""A loss of your own whose Z depends on the prediction: 2^16 rows, value and gradient"""

import itertools
import math

import numpy as np
import pytest
from harness import optional
from peers import with_torch
from scipy import special

import gibbs

N, K = 2**16, 2.5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
F = 0.5 + X @ [0.4, -0.3, 0.2, 0.1]
COUNTS = RNG.negative_binomial(K, K / (K + np.exp(F))).astype(float)


def gamma(y, f, k):
    return k * y * np.exp(-f) - (k - 1) * np.log(y)


def negative_binomial(y, f, k):
    return special.gammaln(y + 1) - special.gammaln(y + k) + y * np.logaddexp(0, np.log(k) - f)


def conway_maxwell(y, f, k):
    return k * special.gammaln(y + 1) - y * f


def closed_gamma(xp, y, f):
    ratio = y * xp.exp(-f)
    return (K - 1) * xp.log(y) - K * (ratio + f) + (K * math.log(K) - math.lgamma(K)), K * (ratio - 1)


def closed_negative_binomial(xp, y, f):
    mean = xp.exp(f)
    value = xp.lgamma(y + K) - xp.lgamma(y + 1) + y * f - (y + K) * xp.log(K + mean)
    return value + (K * math.log(K) - math.lgamma(K)), K * (y - mean) / (K + mean)


def summed_conway_maxwell(xp, y, f):
    counts = xp.arange(64, dtype=f.dtype)
    terms = xp.exp(f[:, None] * counts - K * xp.lgamma(counts + 1))
    z = terms.sum(1)
    return y * f - K * xp.lgamma(y + 1) - xp.log(z), y - (terms * counts).sum(1) / z


CASES = {
    "Gamma": (gamma, (0, np.inf), COUNTS + 0.5, closed_gamma, 0.5),
    "Negative binomial": (negative_binomial, gibbs.Integers(0), COUNTS, closed_negative_binomial, 0.5),
    "Conway–Maxwell–Poisson": (conway_maxwell, gibbs.Integers(0), COUNTS, summed_conway_maxwell, 10),
}


@pytest.mark.parametrize("name", CASES)
def test_against_the_formula(race, name):
    energy, support, y, formula, target = CASES[name]
    loss = gibbs.from_loss(energy, support=support, k=K)
    peers = {"torch.compile": with_torch(formula, y, F, compiled=True)}
    race(
        f"{name} through from_loss",
        lambda: loss.given(F).log_prob_and_grad(y),
        peers,
        target=target,
        atol=1e-9,
    )


def test_a_shape_that_changes_in_each_step(race):
    loss, steps = gibbs.from_loss(gamma, support=(0, np.inf), k=K), itertools.count()
    race(
        "Gamma, with a new shape in each call",
        lambda: loss.given(F, k=K + 1e-4 * next(steps)).log_prob_and_grad(COUNTS + 0.5, ("f", "k")),
        limit=("a fixed shape", lambda: loss.given(F).log_prob_and_grad(COUNTS + 0.5, ("f", "k"))),
    )


def test_a_regression(race):
    sm = optional("statsmodels.api")

    def ours():
        loss = gibbs.from_loss(negative_binomial, support=gibbs.Integers(0), k=1.0)
        return gibbs.fit(loss, X, COUNTS, learn=["k"]).params[:5]

    def theirs():
        fitted = sm.NegativeBinomial(COUNTS, sm.add_constant(X)).fit(method="newton", disp=False)
        return fitted.params[:5]

    race(
        "Count regression by from_loss, θ learned", ours, {"statsmodels": sm and theirs}, target=1, atol=1e-6
    )
