"""The families of docs/gallery.md against SciPy, or their published densities."""

import re
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gibbs

PAGE = Path(__file__).parents[2] / "docs/gallery.md"


@cache
def gallery():
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)[:-1]:
        exec(block, names)
    return {name: loss for name, loss in names.items() if isinstance(loss, gibbs.Loss)}


class Through:
    """The distribution of y if z(y) has another, where z increases."""

    def __init__(self, other, z, slope):
        self.logpdf = lambda y: other.logpdf(z(y)) + np.log(slope(y))
        self.cdf = lambda y: other.cdf(z(y))


class Density:
    def __init__(self, logpdf, low):
        self.logpdf = logpdf
        self.cdf = np.vectorize(
            lambda y: integrate.quad(lambda x: np.exp(logpdf(x)), low, y, epsrel=1e-12)[0]
        )


class Summed:
    def __init__(self, term):
        terms = [term(mp.mpf(k)) for k in range(60)]
        total = mp.fsum(terms)
        chances = np.array([term / total for term in terms], float)
        self.logpmf = lambda y: np.log(chances[y.astype(int)])
        self.cdf = lambda y: chances.cumsum()[y.astype(int)]


def sinh_arcsinh(f, skew, tail):
    def t(y):
        return tail * np.arcsinh(y - f) - skew

    return Through(stats.norm, lambda y: np.sinh(t(y)), lambda y: tail * np.cosh(t(y)) / np.hypot(1, y - f))


def powers(other, f, c, less=0):
    return Through(other, lambda y: (y / np.exp(f)) ** c - less, lambda y: c * (y / np.exp(f)) ** c / y)


def simplex(f, s):
    mean = special.expit(f)

    def logpdf(y):
        deviance = (y - mean) ** 2 / (y * (1 - y) * mean**2 * (1 - mean) ** 2)
        return -deviance / (2 * s * s) - np.log(2 * np.pi * s * s * (y * (1 - y)) ** 3) / 2

    return Density(logpdf, 0)


def double_poisson(f, s):
    return Summed(lambda y: mp.exp(-y) * y**y / mp.factorial(y) * (mp.exp(1 + f) / (y or 1)) ** (y / s))


REFERENCES = {
    "logistic": stats.logistic,
    "gumbel": stats.gumbel_r,
    "skew_normal": lambda f, a: stats.skewnorm(a, f),
    "ex_gaussian": lambda f, k: stats.exponnorm(k, f),
    "johnson_su": lambda f, a, b: stats.johnsonsu(a, b, f),
    "skew_t": lambda f, a, b: stats.jf_skew_t(a, b, f),
    "sinh_arcsinh": sinh_arcsinh,
    "inverse_gaussian": lambda f, k: stats.invgauss(np.exp(f) / k, scale=k),
    "inverse_gamma": lambda f, a: stats.invgamma(a, scale=np.exp(f)),
    "generalised_gamma": lambda f, a, c: stats.gengamma(a, c, scale=np.exp(f)),
    "generalised_inverse_gaussian": lambda f, p, b: Density(stats.geninvgauss(p, b, 0, np.exp(f)).logpdf, 0),
    "pareto": lambda f, a: stats.lomax(a, scale=np.exp(f)),
    "generalised_beta": lambda f, c, a, b: powers(stats.betaprime(a, b), f, c),
    "box_cox": lambda f, s, nu: powers(stats.truncnorm(-1 / (nu * s), np.inf, 0, nu * s), f, nu, 1),
    "simplex": simplex,
    "von_mises": lambda f, k: Density(stats.vonmises(k, f).logpdf, -np.pi),
    "beta_binomial": lambda f, k: stats.betabinom(20, k * special.expit(f), k * special.expit(-f)),
    "beta_negative_binomial": lambda f, r, a: stats.betanbinom(r, a, np.exp(f)),
    "conway_maxwell_poisson": lambda f, nu: Summed(lambda y: (mp.exp(f * y) / mp.factorial(y)) ** nu),
    "double_poisson": double_poisson,
}


def test_every_family_has_a_reference():
    assert gallery().keys() == REFERENCES.keys()
    assert all(loss.compiled for loss in gallery().values())


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("f", [-1.5, 1.25])
def test_family(name, f):
    loss, levels = gallery()[name], np.array([1e-3, 0.3, 0.8, 0.9999])
    p, args = loss.given(f), {"f": f, **loss.shape}
    y, is_discrete = p.icdf(levels), isinstance(loss.support, gibbs.Integers)

    def log_prob(**changed):
        reference = REFERENCES[name](*(args | changed).values())
        return reference.logpmf(y) if is_discrete else reference.logpdf(y)

    cdf = REFERENCES[name](*args.values()).cdf(y)
    assert_allclose(p.log_prob(y), log_prob(), rtol=1e-10, atol=1e-10)
    assert_allclose(p.cdf(y), cdf, rtol=1e-9)
    assert_allclose(np.minimum(cdf, levels) if is_discrete else cdf, levels, rtol=1e-9)
    many = loss.given(f * np.linspace(-1, 1, 40))
    assert (many.cdf(many.icdf(levels[:, None] + np.zeros(40))) >= levels[:, None] * (1 - 1e-9)).all()
    # SciPy's beta negative binomial takes only a whole r.
    for wrt in args.keys() - {"r"}:
        a, b, c, d = (log_prob(**{wrt: args[wrt] + k * 1e-3}).sum() for k in (-2, -1, 1, 2))
        assert_allclose(p.log_prob_and_grad(y, wrt)[1], (a - 8 * b + 8 * c - d) / 12e-3, rtol=1e-7, atol=1e-8)


def test_a_density_that_vanishes_steeply_at_an_end():
    """There the tail is the density over its logarithm's slope."""
    p, y = gallery()["simplex"].given(0.2), 1 - 10 ** -np.arange(6, 13, 0.25)
    value, slope = p.log_prob_and_grad(y, "y")
    assert_allclose(p.log_sf(y), value - np.log(-slope), rtol=1e-10)
    assert (p.cdf(y) == 1).all()
