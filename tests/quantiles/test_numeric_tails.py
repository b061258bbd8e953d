"""The table and the quadrature, each forced, against the closed forms, SciPy and mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from quantile_cases import OPERATIONS, WITH_FORMULAS, by_formula, by_quadrature, by_table, floats
from scipy import special, stats

import gibbs
from gibbs._algorithms.quantiles import tabulate
from gibbs._native import table

TAILS = np.concatenate([10.0 ** -np.array([280, 200, 90, 40, 17, 9, 5, 3, 2.0]), np.linspace(0.03, 0.49, 12)])
PROBABILITIES = ["cdf", "sf", "log_cdf", "log_sf"]


def spread_points(p, reach=1e140):
    y = np.concatenate([p.icdf(TAILS), p.isf(TAILS)])
    return y[np.abs(y) < reach]


@pytest.mark.parametrize("method", [by_table, by_quadrature])
@pytest.mark.parametrize("loss", WITH_FORMULAS, ids=repr)
def test_numeric_paths_match_the_formulas(loss, method):
    p = loss.given(0.25, scale=2.0)
    reach = 1e28 if method is by_table else 1e140
    y = spread_points(p, reach)
    for name in PROBABILITIES:
        assert_allclose(
            method(p, OPERATIONS[name], y), by_formula(p, OPERATIONS[name], y), rtol=1e-10, err_msg=name
        )
    for name, inverse in (("icdf", p.cdf), ("isf", p.sf)):
        q = np.append(TAILS[np.abs(p.icdf(TAILS)) < reach], [0.5, 0.7, 0.999])
        assert_allclose(inverse(method(p, OPERATIONS[name], q)), q, rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("loss", WITH_FORMULAS, ids=repr)
def test_many_samples_and_few_agree(loss, isa):
    """A large batch is answered from the table, and what lies beyond it by the formula."""
    p = loss.given(0.0)
    y = np.append(spread_points(p), [-1e200, 1e6, np.inf, -np.inf, np.nan])
    for name in PROBABILITIES:
        assert_allclose(getattr(p, name)(np.tile(y, 2000))[: len(y)], getattr(p, name)(y), rtol=1e-11)
    q = np.append(TAILS, [0, 1, np.nan])
    assert_allclose(p.icdf(np.tile(q, 2000))[: len(q)], p.icdf(q), rtol=1e-11, atol=1e-14)


def wells(u):
    return (mp.erfc(u) + mp.erfc(u - 1000)) / 4


def cusp(u):
    root = mp.sqrt(abs(u - 0.5))
    return (1 + root) * mp.exp(-root) / 2 if u > 0.5 else 1 - (1 + root) * mp.exp(-root) / 2


def step(u):
    return (mp.erfc(u) - (1 - mp.exp(-3)) * mp.erfc(max(u, 0.7))) / (2 - (1 - mp.exp(-3)) * mp.erfc(0.7))


def very_heavy(u):
    half = mp.betainc(mp.mpf(0.51) - 0.5, 0.5, 0, 1 / (1 + u * u), regularized=True) / 2
    return half if u > 0 else 1 - half


# A loss, its exact survival function, and where to look.
AWKWARD = {
    "far peak": (lambda u: (u - 1000) ** 2, lambda u: mp.erfc(u - 1000) / 2, [997, 1000.1, 1020]),
    "remote peak": (
        lambda u: (u - 1e8) ** 2,
        lambda u: mp.erfc(u - 10**8) / 2,
        [1e8 - 2, 1e8 + 0.1, 1e8 + 20],
    ),
    "narrow peak": (lambda u: (u / 1e-6) ** 2, lambda u: mp.erfc(u / 1e-6) / 2, [-2e-6, 1e-7, 2e-5]),
    "wide peak": (lambda u: (u / 1e9) ** 2, lambda u: mp.erfc(u / 1e9) / 2, [-2e9, 1.0, 2e10]),
    "offset": (lambda u: u * u + 1000, lambda u: mp.erfc(u) / 2, [-3, 0.1, 20]),
    "two wells": (lambda u: np.minimum(u * u, (u - 1000) ** 2), wells, [-1, 2, 999, 1015]),
    "cusp": (lambda u: np.sqrt(np.abs(u - 0.5)), cusp, [-40, 0.4999, 0.5, 0.5 + 1e-11, 0.6, 1e5]),
    "jump": (lambda u: u * u + np.where(u > 0.7, 3.0, 0.0), step, [-1, 0.69, 0.7, 0.71, 9]),
    "very heavy": (lambda u: 0.51 * np.log1p(u * u), very_heavy, [-1e100, -3, 1e5, 1e140, 1e250]),
    "gumbel": (lambda u: u + np.exp(-u), lambda u: -mp.expm1(-mp.exp(-u)), [-2, 0, 30, 600]),
    "overflow": (lambda u: np.log(np.cosh(u)), lambda u: 2 / mp.pi * mp.atan(mp.exp(-u)), [-3, 1, 300, 690]),
    "walls": (
        lambda u: np.where(np.abs(u) < 1, 0.0, np.inf),
        lambda u: (1 - u) / 2,
        [-0.9, 0.2, 1 - 2.0**-12],
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_losses(name):
    function, survival, y = AWKWARD[name]
    p, expected = gibbs.from_residual(function).given(0.0), floats(survival, y)
    assert tabulate.density_table(p.loss._family, (0.0, 1.0), -np.inf, np.inf) is not None
    assert_allclose(p.sf(y), expected, rtol=1e-10)
    assert_allclose(p.cdf(y), floats(lambda u: 1 - survival(u), y), rtol=1e-10)
    assert_allclose(floats(survival, p.isf(expected)), expected, rtol=1e-10)
    # Around 1e8 the doubles are too sparse for the integrator's tolerance.
    if name != "remote peak":
        assert_allclose(floats(survival, by_quadrature(p, table.ISF, expected)), expected, rtol=1e-10)


@pytest.mark.parametrize("name", AWKWARD)
def test_cdf_and_quantile_never_decrease(name):
    p = gibbs.from_residual(AWKWARD[name][0]).given(0.0)
    y = p.icdf(np.linspace(0.002, 0.998, 2001))
    assert np.all(np.diff(y) > 0)
    neighbours = y[::20, None] + np.spacing(np.abs(y[::20, None])) * np.arange(-40, 40)
    grid = np.sort(
        np.concatenate([neighbours.ravel(), np.linspace(2 * y[0] - y[-1], 2 * y[-1] - y[0], 20_000)])
    )
    assert np.all(np.diff(p.cdf(grid)) >= 0)
    assert np.all(np.diff(p.sf(grid)) <= 0)


def test_a_pole_inside_the_support():
    p = gibbs.from_residual(lambda u: np.log(np.abs(u - 1)) / 2 + np.abs(u - 1)).given(0.0)
    distance = np.array([2.0**-20, 0.5, 30])
    tail = special.gammaincc(0.5, distance) / 2
    assert_allclose(by_table(p, table.CDF, 1 - distance), tail, rtol=1e-10)
    assert_allclose(by_table(p, table.ISF, tail), 1 + distance, rtol=1e-10)


def test_quantiles_right_beside_a_pole():
    arcsine = gibbs.from_loss(lambda y, f: f * np.log(y * (1 - y)), support=(0, 1)).given(0.5)
    q = np.array([1e-100, 1e-7, 1e-3])
    assert_allclose(arcsine.icdf(q), np.sin(np.pi / 2 * q) ** 2, rtol=1e-10)
    assert_allclose(arcsine.isf(q), np.cos(np.pi / 2 * q) ** 2, rtol=1e-15)
    gamma = gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, np.inf)).given(0.01)
    assert_allclose(gamma.icdf([1e-5, 1e-3, 0.1]), stats.gamma.ppf([1e-5, 1e-3, 0.1], 0.01), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
def test_hidden_kinks_deep_in_a_tail():
    """They hold too little mass for the integrator to mark them, so the table has to find them."""
    knots, slopes = np.arange(0, 45.0) * 7.3, 1 + np.arange(44) % 3
    heights = np.append(0, np.cumsum(7.3 * slopes))
    p = gibbs.from_residual(
        lambda u: (
            np.interp(np.abs(np.asarray(u, float)), knots, heights) + np.maximum(np.abs(u) - knots[-1], 0)
        )
    )
    pieces = np.append(-np.diff(np.exp(-heights)) / slopes, np.exp(-heights[-1]))
    beyond = np.cumsum(pieces[::-1])[::-1]
    expected = (beyond[1:] + np.exp(-heights[1:]) * np.expm1(0.01 * slopes) / slopes) / (2 * beyond[0])
    assert_allclose(by_table(p.given(0.0), table.SF, knots[1:] - 0.01), expected, rtol=1e-10)


def test_the_quantile_search_finds_a_peak_far_from_the_prediction():
    p = gibbs.from_loss(lambda y, f: (y - 1e6 * f) ** 2).given([1.0, -2.0])
    assert_allclose(p.icdf(0.3) - [1e6, -2e6], special.ndtri(0.3) / np.sqrt(2), atol=1e-9)


def test_a_users_tails_go_on_past_underflow():
    p, y = gibbs.from_residual(lambda u: u * u).given(0.0), np.array([8.0, 27.0, 27.5, 28.0, 80.0, 1e4, 1e9])
    assert_allclose(p.log_cdf(-8.0), -67.3526191513651, rtol=1e-13)
    assert_allclose(p.log_sf(y), special.log_ndtr(-np.sqrt(2) * y), rtol=1e-13)
    assert_allclose(p.log_cdf(y[:1]), special.log_ndtr(np.sqrt(2) * y[:1]), rtol=1e-11)
    assert p.cdf([-1e300, -80.0, 80.0, 1e300]).tolist() == [0, 0, 1, 1]


def test_mass_in_a_valley_and_of_a_sliver():
    p = gibbs.from_residual(lambda u: np.minimum(u * u, (u - 20) ** 2)).given(0.0)
    assert_allclose(
        by_table(p, table.LOG_MASS, 8.0, 9.5), np.log((math.erfc(8) - math.erfc(9.5)) / 4), rtol=1e-13
    )
    shifted, high = p.loss.given(-0.1, scale=3.0), 1 + 2.0**-45
    assert_allclose(
        by_table(shifted, table.LOG_MASS, 1.0, high), shifted.log_prob(1.0) + np.log(2.0**-45), 1e-13
    )


def truncated_normal(f, scale, low, high):
    def mass(a, b):
        a, b = ((mp.mpf(x) - f) / scale for x in (a, b))
        return mp.erfc(a) - mp.erfc(b) if a + b > 0 else mp.erfc(-b) - mp.erfc(-a)

    return (lambda y: mass(low, y) / mass(low, high)), (lambda y: mass(y, high) / mass(low, high))


@pytest.mark.parametrize(
    ("f", "scale", "support"),
    [
        (0.3, 0.5, (0.0, 1.0)),
        (-1.0, 0.1, (0.0, 1.0)),
        (3.0, 0.1, (0.0, 1.0)),
        (0.4, 1e7, (0.0, 1.0)),
        (0.4, 1e-3, (0.0, 1.0)),
        (-6.0, 0.1, (0.0, 1.0)),
        (-2000.0, 1.0, (0.0, np.inf)),
        (1.0, 1.0, (-np.inf, 0.0)),
        (5.0, 1.0, (0.0, 1e-9)),
    ],
)
def test_truncated_normal(f, scale, support):
    p = gibbs.SquaredError(support=support).given(f, scale=scale)
    cdf, sf = truncated_normal(f, scale, *support)
    q = np.array([1e-25, 1e-9, 1e-3, 0.2, 0.5, 0.9])
    # Only beside an end at 0 are doubles dense enough to hit a tiny tail.
    near_zero, tail = (p.icdf, cdf) if support[0] == 0 else (p.isf, sf)
    y = near_zero(q)
    assert_allclose(floats(tail, y), q, rtol=1e-10)
    assert_allclose(p.cdf(y), floats(cdf, y), rtol=1e-10)
    assert_allclose(p.sf(y), floats(sf, y), rtol=1e-10)
    assert_allclose(
        p.log_sf(y), floats(lambda x: mp.log1p(-cdf(x)) if cdf(x) < 0.5 else mp.log(sf(x)), y), 1e-10
    )
    assert_allclose(p.log_mass(*sorted(y[2:4])), np.log(q[3] - q[2]), rtol=1e-10)
    assert p.icdf([0, 1]).tolist() == list(support)
    assert p.cdf([support[0] - 1, support[0], support[1], support[1] + 1]).tolist() == [0, 0, 1, 1]


def test_truncation_with_a_prediction_per_sample_matches_scipy(isa):
    rng = np.random.default_rng(0)
    f, sigma, q = rng.normal(0.5, 2, 3000), rng.uniform(0.3, 3, 3000), rng.uniform(0.001, 0.999, 3000)
    p = gibbs.SquaredError(support=(-1, 2)).given(f, scale=np.sqrt(2) * sigma)
    peer = stats.truncnorm((-1 - f) / sigma, (2 - f) / sigma, f, sigma)
    y = by_table(p, table.ICDF, q)
    assert_allclose(y, peer.ppf(q), atol=1e-11)
    assert_allclose(by_table(p, table.CDF, y), q, rtol=1e-11)


def test_a_bounded_loss_on_a_bounded_support():
    loss = gibbs.from_residual(lambda u: 5 * (1 - np.exp(-u * u)), support=(-3, 9))
    p, y = loss.given(np.array([0.0, 4.0, 30.0])), np.array([0.5, -2.0, 8.0])

    def mass(f, high):
        return mp.quad(lambda t: mp.exp(-5 * (1 - mp.exp(-((t - f) ** 2)))), mp.linspace(-3, high, 13))

    expected = [float(mass(f, high) / mass(f, 9)) for f, high in zip((0, 4, 30), y, strict=True)]
    assert_allclose(by_table(p, table.CDF, y), expected, rtol=1e-11)
    assert_allclose(p.icdf(expected), y, rtol=1e-10)


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize(
    ("function", "support", "f", "peer"),
    [
        (
            lambda y, f: (np.log(y) - f) ** 2 + np.log(y),
            (0, np.inf),
            9.0,
            stats.lognorm(0.5**0.5, scale=np.exp(9)),
        ),
        (lambda y, f: y - (f - 1) * np.log(y), (0, np.inf), 0.5, stats.gamma(0.5)),
        (lambda y, f: y - (f - 1) * np.log(y), (0, np.inf), 40.0, stats.gamma(40)),
        (lambda y, f: -(f - 1) * np.log(y) - 2 * np.log1p(-y), (0, 1), 0.7, stats.beta(0.7, 3)),
        (lambda y, f: f * np.log(y), (1, np.inf), 2.5, stats.pareto(1.5)),
    ],
    ids=["lognormal", "gamma with a pole", "gamma", "beta", "pareto"],
)
def test_losses_of_y_and_f(function, support, f, peer, copies):
    """One copy goes by quadrature, and many by a table of their own."""
    p, q = (
        gibbs.from_loss(function, support=support).given(f),
        np.tile([1e-5, 0.01, 0.4, 0.8, 1 - 1e-6], copies),
    )
    y = peer.ppf(q)
    assert_allclose(p.cdf(y), peer.cdf(y), rtol=1e-10)
    assert_allclose(p.sf(y), peer.sf(y), rtol=1e-10)
    assert_allclose(p.icdf(q), y, rtol=1e-9)
    if copies > 1:
        assert_allclose(by_table(p, table.CDF, y), peer.cdf(y), rtol=1e-10)


@pytest.mark.parametrize("distinct", [3, 400])
def test_a_users_shape_per_sample(distinct):
    rng = np.random.default_rng(1)
    df = rng.permutation(np.resize(rng.uniform(0.7, 30, distinct), 900))
    f, q = rng.normal(size=900), rng.uniform(size=900) ** 6
    p = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=4.0).given(
        f, scale=2.0, df=df
    )
    y = p.icdf(q)
    assert_allclose(stats.t.cdf(y, df, f, 2), q, rtol=1e-10)
    assert_allclose(p.cdf(y), q, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
def test_an_untraced_loss_with_an_undeclared_kink():
    loss = gibbs.from_residual(lambda u: math.fabs(u - 0.3))
    y = np.array([-40.0, 0.1, 0.31, 5.0])
    assert_allclose(by_table(loss.given(0.0), table.CDF, y), stats.laplace.cdf(y, 0.3), rtol=1e-10)


@pytest.mark.parametrize("call", [lambda p: p.cdf(0.0), lambda p: p.icdf(0.3), lambda p: p.sample(rng=0)])
def test_a_loss_with_no_distribution_says_so(call):
    with pytest.raises(gibbs.NotNormalizableError):
        call(gibbs.from_residual(lambda u: np.minimum(u * u, 100)).given(0.0))


def test_the_cache_is_bounded_and_does_not_change_answers():
    first = gibbs.Barron(0.7).given(0.0).cdf(1.0)
    for alpha in np.linspace(1.1, 1.9, tabulate.CACHED_TABLES + 1):
        gibbs.Barron(alpha).given(0.0).cdf(1.0)
    assert tabulate.density_table.cache_info().currsize == tabulate.CACHED_TABLES
    assert gibbs.Barron(0.7).given(0.0).cdf(1.0) == first


def test_a_doubly_exponential_tail_up_to_its_overflow():
    y = np.array([-5, -20, -30, -36, -40, -50, -100, -400, -600, -690, -700, -709.0])
    p = gibbs.from_residual(lambda u: u + np.exp(-u)).given(0.0)
    assert_allclose(p.log_cdf(y), -np.exp(-y), rtol=1e-12)
    mirrored = gibbs.from_residual(lambda u: np.exp(u) - u).given(0.0)
    assert_allclose(mirrored.log_sf(-y), -np.exp(-y), rtol=1e-12)
