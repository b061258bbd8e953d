"""The CRPS against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gibbs

inf = np.inf


def by_integral(reference, y):
    low, high = reference.support()
    inside = np.clip(y, low, high)
    options = {"epsabs": 1e-13, "epsrel": 1e-11, "limit": 200}
    left = integrate.quad(lambda x: reference.cdf(x) ** 2, low, inside, **options)[0]
    return left + integrate.quad(lambda x: reference.sf(x) ** 2, inside, high, **options)[0] + abs(y - inside)


def by_sum(values, masses, y):
    """E|X − y| − E|X − X'| / 2."""
    cdf = np.cumsum(masses)
    return np.abs(values - np.reshape(y, (-1, 1))) @ masses - (cdf * (1 - cdf))[:-1] @ np.diff(values)


@pytest.mark.parametrize(
    ("p", "reference"),
    [
        (gibbs.SquaredError().given(1.0, scale=np.sqrt(8)), stats.norm(1, 2)),
        (gibbs.StudentT(1).given(1.0, scale=2.0), stats.cauchy(1, 2)),
        (gibbs.StudentT(3.5).given(1.0), stats.t(3.5, 1)),
        (gibbs.LogCosh().given(1.0), stats.hypsecant(1)),
        (gibbs.SquaredError(support=(0, 1)).given(-1.0, scale=np.sqrt(2)), stats.truncnorm(1, 2, -1)),
        (
            gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, inf)).given(0.2),
            stats.gamma(0.2),
        ),
        (gibbs.from_residual(lambda u: np.where(np.abs(u) < 1, 0, inf)).given(0.5), stats.uniform(-0.5, 2)),
    ],
)
def test_continuous(p, reference):
    y = [-2.0, 1e-3, 0.7, 9.0]
    with np.errstate(over="ignore"):
        assert_allclose(p.crps(y), [by_integral(reference, each) for each in y], rtol=1e-9)


@pytest.mark.parametrize(
    ("p", "values"),
    [
        (gibbs.Poisson().given(-5.0), np.arange(20)),
        (gibbs.Poisson().given(1.0), np.arange(60)),
        (gibbs.Poisson().given(9.0), np.arange(7000, 9300)),
        (gibbs.BinaryCrossEntropy().given(0.7), np.arange(2)),
        (gibbs.Huber(support=gibbs.Integers()).given(0.3, scale=2.0), np.arange(-100, 100)),
        (gibbs.Huber(support=gibbs.Integers(0, 4)).given(0.3, scale=2.0), np.arange(5)),
        (gibbs.SquaredError(support=gibbs.Integers(0)).given(2.0, scale=1e5), np.arange(700_000)),
        (gibbs.Huber(support=gibbs.Finite([-1, 0.5, 8])).given(2.0, scale=4.0), np.array([-1, 0.5, 8])),
    ],
)
def test_discrete(p, values):
    y = np.array([-3.5, 0, 0.25, 1, 2.5, 8100, 1e6])
    assert_allclose(p.crps(y), by_sum(values, np.exp(p.log_prob(values)), y), rtol=1e-9)


def test_a_slow_sum():
    # Its tail, S(k) ~ 1 / (k ζ(2)), is summed to a million and then integrated.
    p = gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1)).given([2.0, 1.5])
    above = special.polygamma(1, np.arange(2, 1e6 + 1)) / special.zeta(2)
    expected = ((1 - above[:2]) ** 2).sum() + (above[2:] ** 2).sum() + 1e-6 / special.zeta(2) ** 2
    assert_allclose(p.crps(3), [expected, inf], rtol=1e-8)


@pytest.mark.parametrize("loss", [gibbs.Poisson(), gibbs.StudentT([[1.0, 3.0]])], ids=repr)
def test_a_long_grid_equals_its_rows(loss):
    y, p = np.linspace(0, 9, 40_000)[:, None], loss.given([[0.5, 2.0]])
    assert_allclose(p.crps(y)[::999], p.crps(y[::999]), rtol=1e-14)


def test_an_infinite_prediction_spoils_only_its_own_sample():
    scores = gibbs.Huber(support=(0, 1)).given([inf, 0.5]).crps(0.5)
    assert np.isnan(scores).tolist() == [True, False]


def test_two_far_wells():
    p = gibbs.from_residual(lambda u: np.minimum(u * u, (u - 1000) ** 2)).given(0.0)
    assert_allclose(p.crps(500), 250 - 0.5 / np.sqrt(2 * np.pi), rtol=1e-10)


def test_many_samples_in_any_order():
    rng = np.random.default_rng(0)
    f, y = rng.integers(300, size=20_000) / 100, rng.normal(size=20_000)
    wide = gibbs.SquaredError(support=(-100, 100)).given(f)
    assert_allclose(wide.crps(y), gibbs.SquaredError().given(f).crps(y), rtol=1e-10)


@pytest.mark.parametrize(
    "loss", [gibbs.Huber(), gibbs.StudentT(), gibbs.Poisson(), gibbs.Huber(support=(0, 1))]
)
def test_extreme_outcomes_and_grids(loss):
    assert_allclose(loss.given(0.0).crps([-inf, inf, np.nan, 1e200]), [inf, inf, np.nan, 1e200])
    assert loss.given(np.zeros((3, 1))).crps(np.zeros((1, 2))).shape == (3, 2)
    with pytest.raises(ValueError, match="would broadcast"):
        loss.given(np.zeros((3, 1))).crps(np.zeros(3))


@pytest.mark.parametrize(("a", "b"), [(3.3, 0.07), (0.02, 2.0), (0.1, 0.15), (2.0, 1.5)])
def test_beside_the_poles_of_a_beta(a, b):
    loss = gibbs.from_loss(lambda y, f: (1 - f) * np.log(y) + (1 - b) * np.log1p(-y), support=(0, 1))
    y = np.array([0, 1e-9, 0.3, 0.999, 1])
    spread = 2 * special.beta(2 * a, 2 * b) / (a * special.beta(a, b) ** 2)
    exact = y * (2 * special.betainc(a, b, y) - 1) + a / (a + b) * (
        1 - 2 * special.betainc(a + 1, b, y) - spread
    )
    assert_allclose(loss.given(a).crps(y), exact, rtol=1e-8)


@pytest.mark.parametrize(("k", "start"), [(0.003, 0), (0.05, 0), (0.6, 0), (0.1, 3)])
@pytest.mark.parametrize("sides", [1, 2])
def test_beside_the_pole_of_a_gamma(k, start, sides):
    support = (start, np.inf) if sides == 1 else None
    loss = gibbs.from_loss(lambda y, f: abs(y - start) - (k - 1) * np.log(abs(y - start)), support=support)
    y = np.array([0, 0.01, 2.0])
    spread = 1 / special.beta(0.5, k)
    exact = y * (2 * special.gammainc(k, y) - 1) - k * (2 * special.gammainc(k + 1, y) - 1) - spread
    if sides == 2:  # the mean of the distances to either half, less half the mean distance of two draws
        exact = (exact + spread + y + k) / 2 - (spread + k) / 2
    assert_allclose(loss.given(0.0).crps(start + y), exact, rtol=1e-8)


@pytest.mark.parametrize("power", [0.5, 1, 3])
@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
def test_beside_a_wall(power, is_traced):
    read = (lambda u: u) if is_traced else (lambda u: np.asarray(u, float))
    loss = gibbs.from_residual(lambda u: -power * np.log(np.maximum(1 - np.abs(read(u)), 0)))
    assert_allclose(loss.given(5.0, scale=2.0).crps(5.0), 1 / (2 * power + 3), rtol=1e-9)
