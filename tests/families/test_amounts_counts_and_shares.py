"""Normal, LogNormal, Weibull, Gamma, Beta, NegativeBinomial and Binomial, against SciPy and mpmath."""

import itertools
from itertools import combinations_with_replacement
from math import exp, inf, log

import mpmath as mp
import numpy as np
import pytest
from matrix import BY_NAME, hurdle, inflated, without_formulas
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs
from gibbs._algorithms import outcomes
from gibbs._distribution.likelihood import batch_of

# The name of the second parameter, and SciPy's distribution.
PEERS = {
    "normal": ("scale", stats.norm),
    "log_normal": ("scale", lambda f, s: stats.lognorm(s, scale=np.exp(f))),
    "weibull": ("scale", lambda f, s: stats.weibull_min(1 / s, scale=np.exp(f))),
    "gamma": ("concentration", lambda f, k: stats.gamma(k, scale=np.exp(f) / k)),
    "beta": ("precision", lambda f, s: stats.beta(s * special.expit(f), s * special.expit(-f))),
    "negative_binomial": ("theta", lambda f, t: stats.nbinom(t, t / (t + np.exp(f)))),
    "binomial": ("trials", lambda f, n: stats.binom(n, special.expit(f))),
}
each_family = pytest.mark.parametrize("name", PEERS)
USUAL = {"scale": [0.2, 1.0, 1.7], "trials": [1.0, 12.0, 900.0], "precision": [3.0, 9.0, 2500.0]}


def given(name, f, second):
    return BY_NAME[name].loss.given(f, **{PEERS[name][0]: second})


def usual(name):
    return np.array([0.4, -0.7, 1.5]), np.array(USUAL.get(PEERS[name][0], [0.6, 3.0, 2500.0]))


def surprise(name):
    """A function of (y, f, the second parameter)."""
    energy = BY_NAME[name].energy
    if name == "normal":
        return lambda y, f, s: energy(y, f, s) + mp.log(s * mp.sqrt(2 * mp.pi))
    return energy if PEERS[name][0] == "scale" else lambda y, f, second: energy(y, f, 1, second)


def assert_derivatives(p, y, exact, point, names, rtol=1e-10, atol=1e-300):
    """log p and its first two derivatives, where ``exact`` is log p as a function of ``point``."""
    wanted = [x for order in (1, 2) for x in combinations_with_replacement(names, order)]
    with mp.workdps(80):
        at = [mp.mpf(x) for x in point]
        orders = [[x.count(name) for name in names] for x in wanted]
        expected = [
            exact(*at),
            *(mp.diff(exact, at, order + [0] * (len(at) - len(names))) for order in orders),
        ]
    for label, a, b in zip(
        [(), *wanted], outcomes.derivatives(batch_of(p), y, wanted), expected, strict=True
    ):
        assert_allclose(a, float(b), rtol=rtol, atol=atol, err_msg=f"{label} at {y}, {point}")


@each_family
def test_against_scipy(name):
    f, second = (x[None] for x in usual(name))
    p, peer = given(name, f, second), PEERS[name][1](f, second)
    levels = np.array([[1e-9], [0.03], [0.45], [0.8]])
    y = peer.ppf(levels)
    assert_allclose(p.log_prob(y), (getattr(peer, "logpmf", None) or peer.logpdf)(y), rtol=1e-10)
    pairs = {"cdf": y, "sf": y, "icdf": levels, "isf": levels}
    for method, at in pairs.items():
        assert_allclose(getattr(p, method)(at), getattr(peer, method.replace("icdf", "ppf"))(at), rtol=1e-10)
    for method in "mean", "var", "std", "entropy":
        assert_allclose(getattr(p, method)(), getattr(peer, method)(), rtol=1e-10, err_msg=method)


@each_family
def test_draws_follow_the_distribution(name):
    p, rng = given(name, *usual(name)), np.random.default_rng(1)
    draws = p.sample(4000, rng=0)
    step = np.exp(p.log_prob(draws)) * p.loss._family.support.is_discrete
    assert stats.kstest(p.cdf(draws) - step * rng.random(draws.shape), "uniform").pvalue.min() > 1e-3
    assert np.isnan(given(name, [np.nan, 0.0], [2.0, np.nan]).sample(rng=0)).all()


@pytest.mark.parametrize("name", ["gamma", "beta"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_draw_is_never_rounded_onto_an_end(name, dtype):
    p = given(name, np.zeros(200, dtype), 0.002)
    assert np.isfinite(p.log_prob(p.sample(rng=0))).all()


CORNERS = {
    "log_normal": [(1e-300, 2, 0.5), (1e300, -3, 1e-3)],
    "weibull": [(1e-300, 2, 0.5), (50, 0, 0.01)],
    "gamma": [
        (1 + 2e-6, 0, 1e12),
        (1 - 3e-7, 0, 1e12),
        (2, 0.3, 1e12),
        (1e-40, 1, 1e-6),
        (3, 1, 999),
        (3, 1, 1000),
        (1e300, 800, 2),
    ],
    "beta": [
        *[(0.3, f, precision) for f in (-50, 50) for precision in (0.01, 7, 1e12)],
        *[(0.500002, 0, 1e12), (1e-200, -3, 999), (1 - 1e-15, 2, 1000), (0.3, -800, 7), (1e-21, -50, 1e24)],
    ],
    "negative_binomial": [
        *[(y, 1.2, theta) for y in (0, 1, 7, 40) for theta in (1e-6, 500, 1e12)],
        *[(y, f, 2.5) for y in (0, 2, 3000) for f in (-30, 50, -800, 800)],
        *[(1_002_000, log(1e6), 1e12), (1e12, log(2e12), 0.5), (1e9 + 1e5, log(1e9), 1e9), (0, -30, 1e12)],
    ],
    "binomial": [
        *[(y, f, n) for n in (9, 1e6) for y in (0, 2, n) for f in (-50, 50)],
        *[(5e11 + 1e6, 0, 1e12), (4, -26, 1e12), (3, -800, 600), (1, 0, 1)],
    ],
}


@pytest.mark.parametrize("name", CORNERS)
def test_where_the_textbook_formula_cancels(name):
    names = ["f"] if name == "binomial" else ["f", PEERS[name][0]]
    for y, f, second in CORNERS[name]:
        # At f = ±800 the second derivatives underflow, and so are beyond the differences.
        atol = 1e-70 if abs(f) == 800 else 1e-300
        p = given(name, float(f), second)
        assert_derivatives(
            p, y, lambda *x, y=y: -surprise(name)(mp.mpf(y), *x), (f, second), names, atol=atol
        )


def test_an_infinite_theta_is_poisson():
    y, f = np.array([[0], [1], [40], [2000]]), np.array([[-30, 0.5, 7.5, 700, -inf, inf]])
    p, poisson = gibbs.NegativeBinomial(inf).given(f), gibbs.Poisson().given(f)
    assert_allclose(p.log_prob(y), poisson.log_prob(y), rtol=1e-12)
    p, poisson = p.loss.given(f[:, :3]), poisson.loss.given(f[:, :3])
    for found, expected in zip(p.log_prob_grad_hess(y), poisson.log_prob_grad_hess(y), strict=True):
        assert_allclose(found, expected, rtol=1e-12)
    assert p.log_prob_and_grad(y, "theta")[1] == 0
    calls = dict.fromkeys(("log_cdf", "log_sf", "crps"), (y,)) | {"icdf": (0.3,)}
    for method, args in (calls | dict.fromkeys(("var", "std", "mode", "fisher", "entropy"), ())).items():
        assert_allclose(
            getattr(p, method)(*args), getattr(poisson, method)(*args), rtol=1e-10, atol=1e-20, err_msg=method
        )


def log_tails(a, b, t):
    """Of a beta at the logit t or, if b is None, of a gamma at log x = t, by quadrature."""

    def log_density(t):
        if b is None:
            return a * t - mp.exp(t) - mp.loggamma(a)
        return a * t - (a + b) * mp.log1p(mp.exp(t)) - mp.loggamma(a) - mp.loggamma(b) + mp.loggamma(a + b)

    count = mp.exp(t) if b is None else (a + b) * mp.sigmoid(t)
    unit = mp.sign(count - a) / (abs(count - a) + mp.sqrt(count * (1 if b is None else mp.sigmoid(-t))))
    constant = log_density(t)
    nodes, weights = special.roots_sh_legendre(20)
    pieces = [(0, 2), (2, 4), (6, 10), (16, 34)]
    share = mp.fsum(
        width * w * mp.exp(log_density(t + unit * (start + width * mp.mpf(x))) - constant)
        for start, width in pieces
        for x, w in zip(nodes, weights, strict=True)
    )
    small = constant + mp.log(share * abs(unit))
    return (small, mp.log1p(-mp.exp(small)))[:: 1 if unit < 0 else -1]


TAILS = {
    "gamma": (
        lambda y, f, k: log_tails(k, None, mp.log(k * y) - f),
        [(1 + z * 1e-6, 0, 1e12) for z in (-40, -5, 0.01, 3)]
        + [(1e4, 1, 0.5), (1e-300, 200, 3), (1.01, 0, 9e5)],
    ),
    "beta": (
        lambda y, f, s: log_tails(s * mp.sigmoid(f), s * mp.sigmoid(-f), mp.log(y / (1 - y))),
        [(0.5 + z * 5e-7, 0, 1e12) for z in (-5, 0.01, 40)]
        + [(1e-300, 0, 9), (1 - 1e-15, -1, 900), (0.3, -50, 1e4), (0.9, 2, 5000), (3e-11, -25, 1e12)],
    ),
    "negative_binomial": (
        lambda y, f, t: log_tails(y + 1, t, f - mp.log(t))[::-1],
        [
            (1e5, 1, 2.5),
            (0, -30, 2.5),
            (3, -800, 2.5),
            (3, 800, 2.5),
            (9, 1, 1e12),
            (500, 1, 1e12),
            (1e6, 13.81, 1e7),
        ],
    ),
    "binomial": (
        lambda y, f, n: log_tails(y + 1, n - y, f)[::-1],
        [(3, -50, 40), (3, 50, 40), (39, 800, 40), (5e11 + 1e6, 0, 1e12), (9, -26, 1e12), (100, 0, 5000)],
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_tails_keep_their_digits(name):
    exact, points = TAILS[name]
    y, f, second = np.array(points).T
    with mp.workdps(40):
        expected = np.array([exact(*map(mp.mpf, point)) for point in points], float)
    p = given(name, f, second)
    assert_allclose(np.transpose([p.log_cdf(y), p.log_sf(y)]), expected, rtol=1e-10)


@pytest.mark.parametrize("f", [-50, -800])
def test_a_beta_that_is_nearly_all_at_one_end(f):
    with mp.workdps(30):
        expected = float(mp.log(7 * mp.sigmoid(f) * mp.quad(lambda y: (1 - y) ** 6 / y, [0.25, 1])))
    assert_allclose(
        [given("beta", f, 7).log_sf(0.25), given("beta", -f, 7).log_cdf(0.75)], expected, rtol=1e-12
    )


def test_a_beta_with_two_tiny_shapes():
    with mp.workdps(50):
        a, b = mp.sigmoid(-50) / 16, mp.sigmoid(50) / 16
        expected = [float(mp.log(mp.betainc(a, b, y, 1, regularized=True))) for y in (1e-305, 0.1, 0.9)]
    p = given("beta", -50, 1 / 16)
    assert_allclose(p.log_sf([1e-305, 0.1, 0.9]), expected, rtol=1e-12)
    assert_array_equal(p.isf([0.3, 1e-30]), [0, 1])


@pytest.mark.parametrize("name", ["gamma", "beta"])
@pytest.mark.parametrize("second", [0.05, 3.0, 999.0, 4000.0, 1e12, 1e15])
def test_quantiles_invert_the_tails(name, second):
    p, levels = (
        given(name, np.array([[-9.0, 0.0, 4.0]]), second),
        np.array([[1e-300], [1e-20], [0.01], [0.5]]),
    )
    for quantile, tail, sign in (p.icdf, p.log_cdf, 1), (p.isf, p.log_sf, -1):
        y = quantile(levels)
        reach = sign * (1e-11 * y + 1e-320)
        assert np.all((tail(y - reach) <= np.log(levels)) & (np.log(levels) <= tail(y + reach)))


@each_family
def test_many_samples_of_one_distribution(name):
    """They are answered from a table."""
    for f, second in zip(*usual(name), strict=True):
        p, levels = given(name, f, second), np.geomspace(1e-12, 0.999, 5000)
        y = p.icdf(levels)
        assert_allclose(y[::100], p.icdf(levels[::100]), rtol=1e-9)
        assert_allclose(p.cdf(y)[::100], p.cdf(y[::100]), rtol=1e-9)


@pytest.mark.parametrize("name", list(PEERS)[1:])
def test_outside_the_support(name):
    p = given(name, 0.3, 1.0)
    ends = {"beta": [0, 1, 1.5], "negative_binomial": [0.5], "binomial": [0.5, 2, 1e9]}.get(name, [0.0, -0.0])
    y = np.array([-inf, -1.0, inf, *ends])
    value, *slopes = p.log_prob_grad_hess(y)
    assert_array_equal(value, -inf)
    assert_array_equal(slopes, 0)
    assert_array_equal(p.cdf([-inf, -1, inf]), [0, 0, 1])
    assert_array_equal(p.icdf([0, 1]), [0, 1 if name in ("beta", "binomial") else inf])
    assert_allclose(p.crps([-inf, -2, inf]), [inf, p.crps(0.0) + 2, inf])
    with pytest.raises(ValueError, match=r"(index|row) 2"):
        gibbs.fit(p.loss, np.arange(9.0)[:, None], np.insert(p.sample(8, rng=0), 2, -1.0))


@pytest.mark.parametrize("name", list(PEERS)[1:])
def test_an_infinite_prediction(name):
    p, is_count = given(name, np.array([-inf, inf]), 3.0), "binomial" in name
    assert_array_equal(p.log_prob(1 if is_count else 0.5), -inf)
    assert_array_equal(p.cdf(0.5), [1, 0])
    if is_count:
        assert_array_equal(p.log_prob([0, 3]), [0, 0 if name == "binomial" else -inf])


def test_trials_are_data():
    for bad in 2.5, -1, inf:
        with pytest.raises(ValueError, match="trials must be a whole number"):
            gibbs.Binomial(bad)
        with pytest.raises(ValueError, match=r"trials must be a whole number.* index 1"):
            gibbs.ZeroInflated(gibbs.Binomial()).given(0.0, trials=[3, bad]).log_prob(1)
    with pytest.raises(ValueError, match="wrt must be one of f "):
        gibbs.Binomial(3).given(0.0).log_prob_and_grad(1, "trials")
    p = gibbs.Binomial([0, 2, 5]).given(0.0)
    assert_allclose(np.exp([p.log_prob(0), p.log_prob(2)]), [[1, 1 / 4, 1 / 32], [0, 1 / 4, 10 / 32]])
    assert_allclose([p.log_mass(1, 9), p.log_sf(1)], [[-inf, log(1 / 4), log(26 / 32)]] * 2)
    for q in p, gibbs.ZeroInflated(p.loss).given(0.0):
        assert_array_equal([q.isf(0.0), q.isf(1e-300)], [[0, 2, 5]] * 2)
    for model in gibbs.Binomial(50), gibbs.Hurdle(gibbs.Binomial(50)), gibbs.Mixture(gibbs.Binomial(50)):
        assert np.all(gibbs.kl_divergence(gibbs.Poisson().given(-3.0), model.given([-7.0, -6.0])) == inf)
    assert_array_equal(np.isinf(gibbs.kl_divergence(p, gibbs.Binomial(2).given(1.0))), [False, False, True])


@each_family
def test_kl_within_a_family(name):
    f, second = usual(name)
    q = given(name, f, second)
    for p in given(name, f + 0.4, second), given(name, f - 0.1, np.ceil(second * 1.3)):
        assert_allclose(gibbs.kl_divergence(q, p), gibbs.kl_divergence(q, without_formulas(p)), rtol=1e-8)
    assert_array_equal(gibbs.kl_divergence(q, q), 0)
    # To second order it is half the information.
    step = 2.0**-36
    assert_allclose(
        gibbs.kl_divergence(q, given(name, f + step, second)), q.fisher() * step**2 / 2, rtol=1e-8
    )


def test_kl_between_close_shapes():
    with mp.workdps(60):
        for k in mp.mpf(0.01), mp.mpf(25), mp.mpf(1e12):
            for other in (mp.mpf(float(k * ratio)) for ratio in (1 + 1e-9, 1.06, 1.07)):
                gap = mp.loggamma(other) - mp.loggamma(k) - (other - k) * mp.digamma(k)
                expected = gap - other * mp.log(other / k) + other - k
                found = gibbs.kl_divergence(*(given("gamma", 0.0, float(x)) for x in (k, other)))
                assert_allclose(found, float(expected), rtol=1e-10)


@pytest.mark.parametrize("name", list(PEERS)[1:])
def test_summaries_of_a_narrow_distribution_are_a_normals(name):
    p = given(name, 27.0 if name == "negative_binomial" else 0.0, 1e-6 if PEERS[name][0] == "scale" else 1e12)
    if name == "weibull":
        assert_allclose(p.std(), 1e-6 * np.pi / 6**0.5, rtol=1e-5)
        return
    normal, y = gibbs.Normal().given(p.mean(), scale=p.std()), p.icdf(0.8)
    assert_allclose([p.entropy(), p.crps(y)], [normal.entropy(), normal.crps(y)], rtol=1e-5)


TAIL_FORMULAS = {
    "normal": lambda y, f, s, side: mp.log(mp.ncdf(-side * (y - f) / s)),
    "log_normal": lambda y, f, s, side: mp.log(mp.ncdf(-side * (mp.log(y) - f) / s)),
    "weibull": lambda y, f, s, side: (
        -((y / mp.exp(f)) ** (1 / s)) if side > 0 else mp.log(-mp.expm1(-((y / mp.exp(f)) ** (1 / s))))
    ),
}


@pytest.mark.parametrize("name", TAIL_FORMULAS)
@pytest.mark.parametrize("side", [-1, 1])
def test_censoring_far_out_in_a_tail(name, side):
    for u in -3, 0.5, 1.5, 45, 600, 1e4 if side < 0 else 650:
        f, scale = 0.3, 0.05
        end = f + scale * side * u if name == "normal" else exp(f + scale * side * u)
        y = gibbs.Censored(end, inf) if side > 0 else gibbs.Censored(-inf, end)

        def exact(f, s, end=end):
            return TAIL_FORMULAS[name](mp.mpf(end), f, s, side)

        assert_derivatives(given(name, f, scale), y, exact, (f, scale), ["f", "scale"], atol=1e-60)


@pytest.mark.parametrize("name", ["log_normal", "weibull"])
def test_censoring_at_the_start_says_nothing(name):
    assert_array_equal(given(name, np.zeros(2), 1.0).log_prob_grad_hess(gibbs.Censored([0.0, -1.0], inf)), 0)


@pytest.mark.parametrize("width", [1, 2, 5, 16, 17, 56, 57, 600])
def test_a_mixture_of_any_width(width, isa):
    rng = np.random.default_rng(0)
    y, (f, logits) = rng.normal(size=131), rng.normal(size=(2, 131, width))
    logits[::3, 1:], f[::3, 1:] = -inf, np.nan
    p = gibbs.Mixture(gibbs.Normal()).given(f, logits=logits)
    value, slopes = p.log_prob_and_grad(y, ("f", "logits"))
    residuals, weights = np.nan_to_num(y[:, None] - f), special.softmax(logits, 1)
    terms = weights * stats.norm.pdf(residuals)
    shares = terms / terms.sum(1, keepdims=True)
    assert_allclose(value, np.log(terms.sum(1)), rtol=1e-13)
    assert_allclose(slopes, [shares * residuals, shares - weights], rtol=1e-12, atol=1e-15)


def test_a_gamma_censored_far_out():
    def exact(f, k):
        return mp.log(mp.gammainc(k, 900 * k / mp.exp(f), mp.inf, regularized=True))

    y = gibbs.Censored(900.0, inf)
    assert_derivatives(given("gamma", 0.2, 2.5), y, exact, (0.2, 2.5), ["f", "concentration"])


@pytest.mark.parametrize(
    ("name", "second"), [("negative_binomial", 2.5), ("negative_binomial", 1e12), ("binomial", 700)]
)
@pytest.mark.parametrize(("combinator", "rule"), [(gibbs.Hurdle, hurdle), (gibbs.ZeroInflated, inflated)])
def test_zeros_beside_a_tiny_rate(name, second, combinator, rule):
    p = combinator(BY_NAME[name].loss, 0.25).given(-30.0, **{PEERS[name][0]: second})
    names = ["f", "theta"][: 1 + (name != "binomial")]
    for y in 0, 1, 3:

        def exact(f, second, y=y):
            return -rule(surprise(name))(y, f, second, mp.mpf(0.25))

        assert_derivatives(p, y, exact, (-30, second), names, atol=1e-14)
    assert_allclose(p.sf(0), np.exp(p.log_prob(np.arange(1, 9))).sum(), rtol=1e-12)


@each_family
def test_under_the_combinators(name):
    loss, (key, peer), (f, second) = BY_NAME[name].loss, PEERS[name], usual(name)
    is_count, peers = "binomial" in name, peer(f, second)
    y = peers.ppf(0.7) + is_count * (second > 1)
    log_p = (peers.logpmf if is_count else peers.logpdf)(y)
    for combinator in gibbs.ZeroInflated, gibbs.Hurdle:
        p = combinator(loss, 0.25).given(f, **{key: second})
        weight = 0.75 / (peers.sf(0) if is_count and combinator is gibbs.Hurdle else 1)
        assert_allclose(p.log_prob(y), np.log(weight) + log_p, rtol=1e-10)
        assert_allclose(p.sf(np.abs(y)), weight * peers.sf(np.abs(y)), rtol=1e-10)
        assert_allclose(p.mean(), weight * peers.mean(), rtol=1e-9)
        assert_allclose(p.log_prob(0.0), np.log(1 - weight * (peers.sf(0) if is_count else 1)), rtol=1e-10)
    weights, at = np.array([0.2, 0.5, 0.3]), y[:, None]
    p = gibbs.Mixture(loss).given(f, logits=np.log(weights), **{key: second})
    assert_allclose(np.exp(p.log_prob(y)), (peers.pmf if is_count else peers.pdf)(at) @ weights, rtol=1e-10)
    assert_allclose(np.exp(p.log_prob(gibbs.Censored(y, inf))), peers.sf(at) @ weights, rtol=1e-10)
    assert_allclose(p.mean(), peers.mean() @ weights, rtol=1e-10)


def _share_below(a, b, y):
    return mp.betainc(a, b, 0, y, regularized=True)


# A CDF in mpmath, the ends of some ranges, and two shapes.
RANGES = {
    "gamma": (
        lambda y, f, k: mp.gammainc(k, 0, y * k / mp.exp(f), regularized=True),
        [0.0, 1e-3, 0.9, 1.0, 4.0, inf],
        (0.2, 6.0),
    ),
    "beta": (
        lambda y, f, k: _share_below(k / (1 + mp.exp(-f)), k / (1 + mp.exp(f)), y),
        [0.0, 0.01, 0.5, 0.55, 0.97, 1.0],
        (0.4, 9.0),
    ),
    "negative_binomial": (
        lambda y, f, k: _share_below(k, y + 1, k / (k + mp.exp(f))) if y >= 0 else mp.mpf(0),
        [-1.0, 0.0, 3.0, 25.0, inf],
        (0.3, 4.0),
    ),
}


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("which", [0, 1])
def test_derivatives_of_any_range(name, which):
    (cdf, ends, shapes), key, steps = RANGES[name], PEERS[name][0], (-1, 0, 1)
    first, last = np.array(list(itertools.combinations(range(len(ends)), 2))[:-1]).T
    with mp.workdps(50):
        h, second = mp.mpf(10) ** -10, shapes[which]
        below = [
            [[cdf(y, 0.3 + i * h, second + j * h) for y in ends[:-1]] + [1] for j in steps] for i in steps
        ]
        v = np.vectorize(mp.log)(np.array(below)[..., last] - np.array(below)[..., first])
        expected = {
            ("f",): (v[2, 1] - v[0, 1]) / (2 * h),
            (key,): (v[1, 2] - v[1, 0]) / (2 * h),
            ("f", "f"): (v[2, 1] - 2 * v[1, 1] + v[0, 1]) / h**2,
            ("f", key): (v[2, 2] - v[2, 0] - v[0, 2] + v[0, 0]) / (4 * h**2),
            (key, key): (v[1, 2] - 2 * v[1, 1] + v[1, 0]) / h**2,
        }
    p = given(name, np.full(len(first), 0.3), np.full(len(first), second))
    y = gibbs.Censored(np.take(ends, first), np.take(ends, last))
    found = outcomes.derivatives(batch_of(p), y, list(expected))
    assert_allclose(found, np.array([v[1, 1], *expected.values()], float), rtol=1e-9, atol=1e-12)
