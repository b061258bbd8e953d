"""Long sums with irregular terms that recur, against adding every term."""

import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose
from scipy import special

import gibbs

pytestmark = pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")

PATTERNS = {
    "y % 3": lambda y: y % 3,
    "weekly": lambda y: -1.0 * (y % 7 == 3),
    "hundreds": lambda y: -1.0 * (y % 100 == 0),
    "thousands": lambda y: -5.0 * (y % 1000 == 617),
    "faint": lambda y: 1e-5 * (y % 100 == 0),
    "towering": lambda y: -60.0 * (y % 50 == 49),
    "steps": lambda y: 0.5 * (y % 365 < 4),
    "cos": np.cos,
    "traced spikes": lambda y: -2.0 * (np.cos(2 * np.pi * y / 250) > 0.99999),
    "smooth bumps": lambda y: -3 * np.exp(2000 * (np.cos(2 * np.pi * y / 800) - 1)),
    "even only": lambda y: np.where(y % 2 == 0, 0, inf),
    "hundreds only": lambda y: np.where(y % 100 == 37, 0, inf),
    "all but hundreds": lambda y: np.where(y % 100 == 0, inf, 0),
}


def by_every_term(energy, y):
    log_z = special.logsumexp(-energy(y))
    return log_z, np.exp(-energy(y) - log_z)


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize(("width", "copies"), [(1.0, 1), (40.0, 9), (2400.0, 1), (2400.0, 9)])
@pytest.mark.parametrize("is_traced", [True, False])
def test_log_z(name, width, copies, is_traced):
    def energy(y, f=width):
        return y / f + PATTERNS[name](y if is_traced else np.asarray(y, float))

    expected, _ = by_every_term(energy, np.arange(120 * width + 2000))
    loss = gibbs.from_loss(energy, support=gibbs.Integers(0))
    found = loss.given(width * (1 + 1e-15 * np.arange(copies))).log_partition()
    assert_allclose(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["hundreds", "hundreds only", "traced spikes"])
def test_all_that_rests_on_the_sum(name):
    def energy(y, f=1e5):
        return ((y - f) / 3e4) ** 2 + PATTERNS[name](y)

    y = np.arange(-2e5, 4e5)
    log_z, mass = by_every_term(energy, y)
    p, mean = gibbs.from_loss(energy, support=gibbs.Integers()).given(1e5), mass @ y
    assert_allclose([p.log_partition(), p.mean(), p.var()], [log_z, mean, mass @ (y - mean) ** 2], rtol=1e-10)
    assert_allclose(p.cdf(9e4), mass[y <= 9e4].sum(), rtol=1e-10)
    assert_allclose(p.log_prob_and_grad(37.0)[1], 2 * (37 - mean) / 9e8, rtol=1e-9)
    assert energy(p.mode()) == energy(y).min()


def test_a_power_law_with_a_pattern():
    loss = gibbs.from_loss(lambda y, f: f * np.log(y) - (y % 10 == 0), support=gibbs.Integers(1))
    expected = np.log(special.zeta(4) * (1 + (np.e - 1) / 1e4))
    assert_allclose(loss.given(4.0).log_partition(), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["hundreds", "hundreds only"])
def test_too_many_terms_are_refused(name):
    loss = gibbs.from_loss(lambda y, f: y / f + PATTERNS[name](y), support=gibbs.Integers(0))
    with pytest.raises(gibbs.IntegrationError, match="term by term"):
        loss.given(1e8).log_partition()


def test_a_few_kinks_or_a_slow_wave_leave_a_sum_to_the_panels():
    kinked = gibbs.from_loss(
        lambda y, f: f * np.log(np.maximum(np.asarray(y, float), 700)), support=gibbs.Integers(1)
    )
    expected = np.log(699 * 700**-1.5 + special.zeta(1.5, 700))
    assert_allclose(kinked.given(1.5).log_partition(), expected, rtol=0, atol=1e-10)
    wave = gibbs.from_loss(lambda y, f: (y / f) ** 2 + np.cos(y / 1e7), support=gibbs.Integers())
    expected = np.log(1e9 * np.sqrt(np.pi) * special.i0(1))
    assert_allclose(wave.given(1e9).log_partition(), expected, rtol=0, atol=1e-10)
