"""Amounts, counts, shares, censoring and mixtures: value and gradient, 2^20 rows, into reused arrays."""

import math

import numpy as np
import pytest
from peers import bare_pass, with_jax, with_torch

import gibbs

N = 2**20
SHAPE, SCALE, HALF_LOG_TAU = 2.5, 0.7, math.log(math.tau) / 2


def gamma(xp, y, f):
    ratio, constant = y * xp.exp(-f), SHAPE * math.log(SHAPE) - math.lgamma(SHAPE)
    return (SHAPE - 1) * xp.log(y) - SHAPE * (ratio + f) + constant, SHAPE * (ratio - 1)


def negative_binomial(xp, y, f):
    total, constant = xp.exp(f) + SHAPE, SHAPE * math.log(SHAPE) - math.lgamma(SHAPE)
    value = xp.lgamma(y + SHAPE) - xp.lgamma(y + 1) + y * f - (y + SHAPE) * xp.log(total) + constant
    return value, (y + SHAPE) * SHAPE / total - SHAPE


def beta(xp, y, f):
    mean, precision = xp.sigmoid(f), 8 * SHAPE
    a, log_y, log_rest = precision * mean, xp.log(y), xp.log1p(-y)
    b = precision - a
    value = (a - 1) * log_y + (b - 1) * log_rest - xp.lgamma(a) - xp.lgamma(b) + math.lgamma(precision)
    return value, a * (1 - mean) * (log_y - log_rest - xp.digamma(a) + xp.digamma(b))


def weibull(xp, y, f, is_exact):
    log_y = xp.log(y)
    u = (log_y - f) * (1 / SCALE)
    hazard = xp.exp(u)
    return is_exact * (u - log_y - math.log(SCALE)) - hazard, (hazard - is_exact) * (1 / SCALE)


def log_normal(xp, y, f, is_exact):
    # erfc is vectorised where log_ndtr is not, at the price of the far tail.
    log_y = xp.log(y)
    u = (log_y - f) * (1 / SCALE)
    log_density, tail = -0.5 * u * u - HALF_LOG_TAU, 0.5 * xp.erfc(u * math.sqrt(0.5))
    value = xp.where(is_exact > 0, log_density - log_y - math.log(SCALE), xp.log(tail))
    return value, xp.where(is_exact > 0, u, xp.exp(log_density) / tail) * (1 / SCALE)


def mixture(xp, y, f, scale, logits):
    u, log_weights = (y[:, None] - f) / scale, xp.log_softmax(logits, 1)
    terms = log_weights - 0.5 * u * u - xp.log(scale)
    total = xp.logsumexp(terms, 1)
    shares = xp.exp(terms - total[:, None])
    slopes = shares * u / scale, shares * (u * u - 1) / scale, shares - xp.exp(log_weights)
    return total - HALF_LOG_TAU, slopes


def data(loss, **options):
    f = np.random.default_rng(0).normal(size=N) / 2 + 0.5
    return loss.given(f, **options).sample(rng=1), f, (np.empty(N), np.empty(N))


FAMILIES = {
    "Gamma": (gibbs.Gamma(SHAPE), gamma),
    "Negative binomial": (gibbs.NegativeBinomial(SHAPE), negative_binomial),
    "Beta": (gibbs.Beta(8 * SHAPE), beta),
}
CENSORED = {"Weibull": (gibbs.Weibull(), weibull), "log-normal": (gibbs.LogNormal(), log_normal)}


@pytest.mark.parametrize("work", FAMILIES)
def test_family(race, work):
    loss, formula = FAMILIES[work]
    y, f, out = data(loss)
    peers = {"torch.compile": with_torch(formula, y, f, compiled=True), "JAX": with_jax(formula, y, f)}
    limit = bare_pass(y, f, *out)
    race(
        work, lambda: loss.given(f).log_prob_and_grad(y, out=out), peers, target=2.5, limit=limit, atol=1e-11
    )


@pytest.mark.parametrize("work", CENSORED)
def test_censored(race, work):
    loss, formula = CENSORED[work]
    times, f, out = data(loss, scale=SCALE)
    ends = np.random.default_rng(2).exponential(4.0, N)
    y = gibbs.Censored(np.minimum(times, ends), np.where(times < ends, times, np.inf))
    peers = {"torch.compile": with_torch(formula, y.low.copy(), f, (times < ends) * 1.0, compiled=True)}
    race(
        f"Right-censored {work}",
        lambda: loss.given(f, scale=SCALE).log_prob_and_grad(y, out=out),
        peers,
        target=2,
        limit=bare_pass(y.low.copy(), y.high.copy(), f, *out),
        atol=1e-11,
    )


def test_mixture(race):
    rng, loss = np.random.default_rng(0), gibbs.Mixture(gibbs.Normal())
    y, (f, log_scale, logits) = rng.normal(size=N), rng.normal(size=(3, N, 5))
    scale, out = np.exp(log_scale / 2), (np.empty(N), tuple(np.empty((3, N, 5))))

    def ours():
        return loss.given(f, scale=scale, logits=logits).log_prob_and_grad(
            y, ("f", "scale", "logits"), out=out
        )

    peers = {"torch.compile": with_torch(mixture, y, f, scale, logits, compiled=True)}
    race("Mixture of five normals, in f, scale and logits", ours, peers, target=2, atol=1e-11)
