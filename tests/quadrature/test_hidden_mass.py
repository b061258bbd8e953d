"""Mass that leaves no mark at the points of any scan: narrow peaks at random places, in many spellings."""

import numpy as np
import pytest
from numpy import inf, log, pi
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gibbs

# Standard densities, with the distribution of each.
DENSITIES = {
    "normal": (lambda z: np.exp(-z * z / 2) / np.sqrt(2 * pi), stats.norm),
    "normal as a power": (lambda z: 2.0 ** (-0.5 * z * z / log(2)) / np.sqrt(2 * pi), stats.norm),
    "normal as a product": (lambda z: np.exp(-(z - 1) * (z + 1) / 2 - 0.5) / np.sqrt(2 * pi), stats.norm),
    "logistic": (lambda z: np.exp(z) / (1 + np.exp(z)) ** 2, stats.logistic),
    "logistic by expit": (lambda z: special.expit(z) * special.expit(-z), stats.logistic),
    "logistic by cosh": (lambda z: 0.25 / np.cosh(z / 2) ** 2, stats.logistic),
    "logistic by softplus": (lambda z: np.exp(-z - 2 * np.logaddexp(0, -z)), stats.logistic),
    "Gumbel": (lambda z: np.exp(-z - np.exp(-z)), stats.gumbel_r),
    "Student": (lambda z: 8 / (3 * pi * np.sqrt(5)) * (1 + z * z / 5) ** -3, stats.t(5)),
    "Cauchy": (lambda z: 1 / (pi * (1 + z * z)), stats.cauchy),
    "Laplace": (lambda z: np.exp(-np.sqrt(z * z)) / 2, stats.laplace),
    "skew-normal": (
        lambda z: np.exp(special.log_ndtr(3 * z) - z * z / 2) * np.sqrt(2 / pi),
        stats.skewnorm(3),
    ),
}


def random_mixture(seed):
    """A loss whose Z is 1 at every f, and its (weight, distribution, place, width) at f = 0."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 5)
    kinds = [
        list(DENSITIES.values())[k]
        for k in (seed % len(DENSITIES), *rng.integers(len(DENSITIES), size=count - 1))
    ]
    weights = 10 ** rng.uniform(-6 * (seed % 2), 0, count)
    places = rng.normal(size=count) * 10 ** rng.uniform(0, 3, count)
    widths = np.append(10 ** rng.uniform(-4, 0, count - 1), 10 ** rng.uniform(0, 2))
    parts = list(zip(weights / weights.sum(), kinds, places, widths, strict=True))

    def energy(y, f):
        terms = [w / s * pdf((y - f * 0.37 - m) / s) for w, (pdf, _), m, s in parts]
        return -np.log(sum(terms)) if seed % 3 else -np.logaddexp(np.log(terms[0]), np.log(sum(terms[1:])))

    return energy, [(w, law, m, s) for w, (_, law), m, s in parts]


@pytest.mark.parametrize("seed", range(24))
def test_a_random_mixture(seed):
    energy, parts = random_mixture(seed)
    loss, f = gibbs.from_loss(energy), np.linspace(-3, 3, 12)

    def cdf(y, f):
        with np.errstate(over="ignore"):
            return sum(w * law.cdf((y - f * 0.37 - m) / s) for w, law, m, s in parts)

    assert_allclose(loss.given(0.0).log_partition(), 0, atol=1e-10)
    assert_allclose(loss.given(f).log_partition(), 0, atol=1e-10)
    y = parts[0][2] + f * 0.37 + parts[0][3] * f
    assert_allclose(loss.given(f).cdf(y), cdf(y, f), rtol=1e-8, atol=1e-12)
    if all(law is not stats.cauchy for _, law, _, _ in parts):
        mean = sum(w * (m + s * law.mean()) for w, law, m, s in parts)
        assert_allclose(loss.given(f).mean(), mean + f * 0.37, rtol=1e-9, atol=1e-8)
    low, high = min(m for _, _, m, _ in parts) - 2, max(m for _, _, m, _ in parts) + 2
    bounded = gibbs.from_loss(energy, support=(low, high)).given(f)
    assert_allclose(bounded.log_partition(), np.log(cdf(high, f) - cdf(low, f)), rtol=1e-10, atol=1e-10)
    if seed % 6 == 0:
        q = np.linspace(0.001, 0.999, 300)
        assert_allclose(cdf(loss.given(0.0).icdf(q), 0.0), q, atol=1e-8)


def bump(y, place, width):
    z = (y - place) / width
    return np.exp(-z * z) / (width * np.sqrt(pi))


@pytest.mark.parametrize("weight", [1.0, 1e-4, 1e-8, -1e-5])
@pytest.mark.parametrize("count", [1, 700])
def test_a_faint_peak_or_hole_on_a_flat_density(weight, count, isa):
    f = np.random.default_rng(0).uniform(0.1, 0.9, count)
    loss = gibbs.from_loss(lambda y, f: -np.log1p(weight * bump(y, f * f, 1e-4)), support=(0, 1))
    assert_allclose(loss.given(f).log_partition(), np.log1p(weight), rtol=0, atol=1e-10)


def test_a_well_at_a_root_without_a_formula():
    def energy(u):
        return np.abs(u) - 20 * np.exp(-((300 * (u + np.tanh(u) + u**5 / 50 - 9)) ** 2))

    u = np.linspace(3, 3.04, 40001)
    u += u[np.argmin(energy(u))] - 3.02
    expected = log(2 + integrate.simpson(np.exp(-energy(u)) - np.exp(-u), x=u))
    assert expected > 5
    assert_allclose(gibbs.from_residual(energy).given(0.0).log_partition(), expected, atol=1e-10)


@pytest.mark.parametrize("place", [-300.0, -40.0, 60.0])
def test_a_peak_many_orders_of_magnitude_away(place):
    loss = gibbs.from_loss(
        lambda y, f: np.log(y) - np.log(bump(np.log(y), f, 1) + bump(np.log(y), place, 0.01)),
        support=(0, inf),
    )
    assert_allclose(loss.given([0.0, 1.0]).log_partition(), log(2), atol=1e-10)


def test_a_peak_too_light_for_z_still_counts_in_moments_and_tails():
    p = gibbs.from_residual(lambda u: -np.log(bump(u, 0, 1) + 1e-18 * bump(u, 3e6, 1))).given(0.0)
    assert_allclose(p.var(), 0.5 + 9e-6, rtol=1e-9)
    hidden = gibbs.from_residual(
        lambda u: -np.log(np.exp(-np.abs(u)) / 2 + 1e-20 * bump(u, 47.3, 1e-3))
    ).given(0.0)
    y = np.linspace(40, 47, 300)
    assert_allclose(hidden.sf(y), np.exp(-y) / 2 + 1e-20, rtol=1e-9)


def test_the_mode_and_the_derivatives_see_a_hidden_peak():
    loss = gibbs.from_loss(lambda y, f: -np.log(np.exp(-np.abs(y)) / 2 + f * bump(y, 3.3, 1e-4)))
    p = loss.given(np.linspace(0.5, 2, 12))
    assert_allclose(p.mode(), 3.3, atol=1e-7)
    assert_allclose(p.log_prob_and_grad(0.0)[1], -1 / (1 + np.linspace(0.5, 2, 12)), rtol=1e-8)


def test_a_divergence_sees_a_peak_of_the_other_density():
    q = gibbs.SquaredError().given(0.0)
    p = gibbs.from_residual(lambda u: u * u - np.log1p(bump(u, 0.7, 1e-4))).given(0.0)
    u = np.linspace(0.698, 0.702, 4001)
    gain = integrate.simpson(bump(u, 0, 1) * np.log1p(bump(u, 0.7, 1e-4)), x=u)
    assert_allclose(gibbs.kl_divergence(q, p), p.log_partition() - log(pi) / 2 - gain, rtol=1e-9)


def test_the_log_of_a_density_that_underflows():
    loss = gibbs.from_residual(lambda u: -np.logaddexp(np.log(np.exp(-abs(u)) / (1 + u * u)), -u * u))
    u = np.array([740.0, 2000.0])
    assert_allclose(loss.given(0.0).energy(u), u + np.log1p(u * u), rtol=1e-14)


def test_a_peak_narrower_than_floats_is_refused():
    loss = gibbs.from_residual(lambda u: -np.log(np.exp(-np.abs(u)) + bump(u, 3.3, 1e-17)))
    with pytest.raises(gibbs.IntegrationError):
        loss.given(0.0).log_partition()


def test_an_island_that_no_rung_lands_on():
    p = gibbs.from_residual(lambda u: -np.log(np.maximum(1e-6 - (u + np.tanh(u) - 60) ** 2, 0))).given(0.0)
    assert_allclose([p.log_partition(), p.icdf(1.0)], [log(4e-9 / 3), 59.001], rtol=1e-9)


HEAPS = {
    "%": lambda y: y % 2500 == 0,
    "floor": lambda y: np.floor(y / 2500) == y / 2500,
    "ceil": lambda y: 2500 * np.ceil(y / 2500) - y < 0.5,
    "round": lambda y: np.round(y, -4) == y,
    "isin": lambda y: np.isin(y, [777, 31415, 99999, 250001]),
    "cos": lambda y: np.cos(2 * pi * y / 7001) > 1 - 1e-8,
}


@pytest.mark.parametrize("name", HEAPS)
def test_heaped_counts(name):
    def energy(y, f):
        return np.abs(y - 41234) / f - 8.0 * HEAPS[name](y)

    loss, f, y = (
        gibbs.from_loss(energy, support=gibbs.Integers(0)),
        np.array([3e3, 2e4]),
        np.arange(9e5)[:, None],
    )
    terms = np.exp(-energy(y, f))
    mass = terms / terms.sum(0)
    assert loss.compiled
    assert_allclose(loss.given(f).log_partition(), np.log(terms.sum(0)), rtol=1e-10)
    assert_allclose(loss.given(f).mean(), (mass * y).sum(0), rtol=1e-9)
    assert_allclose(loss.given(f).cdf(5e4), mass[:50001].sum(0), rtol=1e-9)


def test_the_ends_of_a_support_with_gaps():
    loss = gibbs.from_loss(
        lambda y, f: np.where((y % 1000 == 617) & (y < f), y / 1e4, inf), support=gibbs.Integers(0)
    )
    assert loss.given(9e4).icdf([0.0, 1.0]).tolist() == [617, 89617]


SHAPE_FEATURES = {
    "alone": lambda u, c: u * u * (1 + np.exp(-(((c - 1.2345) * 1e4) ** 2))),
    "jointly": lambda u, c: u * u - np.exp(-u * u - ((c - 1.2345 + 1e-5 * u) * 1e4) ** 2),
    "by a kink": lambda u, c: u * u - np.maximum(0, 1 - u * u - ((c - 1.2345) * 1e4) ** 2),
    "where two notches meet": lambda u, c: u * u - 9.0 * ((abs(u - 1.2345) < 1e-4) & (abs(u - c) < 1e-4)),
}


@pytest.mark.parametrize("name", SHAPE_FEATURES)
def test_a_narrow_feature_in_a_shape_is_not_interpolated_over(name):
    loss, c = (
        gibbs.from_residual(SHAPE_FEATURES[name], c=1.2345),
        np.append(np.linspace(1.01, 1.9, 300), 1.2345),
    )
    found = loss.given(0.0, c=c).log_partition()
    assert abs(found[-1] - found[0]) > 0.05
    assert_allclose(found[-1], loss.given(0.0).log_partition(), atol=1e-10)


def jones_faddy(y, f, a, b=3.0):
    t = (y - f) / np.sqrt(a + b + (y - f) ** 2)
    return -(a + 0.5) * np.log(1 + t) - (b + 0.5) * np.log(1 - t)


def negative_binomial(y, f):
    return special.gammaln(y + 1) - special.gammaln(y + 2.5) - y * f + (y + 2.5) * np.log(2.5 + np.exp(f))


CANCELLING = {
    "skew-t": (
        lambda y, f: jones_faddy(y, f, 2.0),
        None,
        [0, 50],
        lambda f: log(2**4 * special.beta(2, 3) * np.sqrt(5)),
    ),
    "a heavier skew-t": (
        lambda y, f: jones_faddy(y, f, 1.5),
        None,
        [0],
        lambda f: log(24 * special.beta(1.5, 3)),
    ),
    "Fréchet": (
        lambda y, f: (y / f) ** -12.5 + 13.5 * np.log(y / f),
        (0, inf),
        [1, 1e4],
        lambda f: log(f / 12.5),
    ),
    "negative binomial": (
        negative_binomial,
        gibbs.Integers(0),
        [-5, 0, 3, 6, 9],
        lambda f: special.gammaln(2.5) - 2.5 * log(2.5),
    ),
    "binomial without an end": (
        lambda y, f: special.gammaln(y + 1) + special.gammaln(41 - y) - f * y,
        gibbs.Integers(0),
        [-2, 0, 5],
        lambda f: 40 * np.logaddexp(0, f) - special.gammaln(41),
    ),
    "Borel": (
        lambda y, f: special.gammaln(y + 1) + f * y - (y - 1) * np.log(f * y),
        gibbs.Integers(1),
        [0.1, 0.9],
        lambda f: 0,
    ),
    "Yule-Simon": (
        lambda y, f: -special.betaln(y, f + 1),
        gibbs.Integers(1),
        [0.5, 2, 9],
        lambda f: -np.log(f),
    ),
    "an expanded square": (lambda y, f: y * y - 2 * y * f + f * f, None, [0, 3, 100], lambda f: log(pi) / 2),
    "Planck": (
        lambda y, f: np.log(np.expm1(y * f)) - 3 * np.log(y),
        (0, inf),
        [0.1, 7],
        lambda f: log(pi**4 / 15 / f**4),
    ),
    "sinc": (
        lambda y, f: -4 * np.log(np.abs(np.sin(y - f) / (y - f))) + 0 * y,
        (-9, 9),
        [0],
        lambda f: log(integrate.quad(lambda x: np.sinc(x / pi) ** 4, -9, 9, epsabs=1e-13, epsrel=1e-13)[0]),
    ),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_terms_that_cancel_are_no_cause_for_refusal(name):
    energy, support, predictions, exact = CANCELLING[name]
    found = gibbs.from_loss(energy, support=support).given(np.array(predictions, float)).log_partition()
    assert_allclose(found, [exact(f) for f in predictions], rtol=1e-10, atol=1e-10)


ATOMS = {
    "==": (lambda y, f: np.where(y == 0, 2.0, f + y), (0, inf)),
    "> at an end": (lambda y, f: np.where(y > 0, y - f * np.log(y), 1.0), (0, inf)),
    "at 1": (lambda y, f: f * y + 3 * (y >= 1), (0, 1)),
    "inside": (lambda y, f: (y - f) ** 2 - (np.abs(y) > 0), None),
    "moving": (lambda y, f: (y - f) ** 2 + (y != f), None),
    "isin": (lambda y, f: f * y * y - np.isin(y, [2, 5]), (-9, 9)),
    "whole numbers": (lambda y, f: f * y - (y % 1 == 0), (0, inf)),
}


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("f", [0.5, np.linspace(0.5, 2, 300)], ids=["one", "many"])
def test_a_point_mass_on_a_continuous_support_is_refused(name, f):
    p = gibbs.from_loss(ATOMS[name][0], support=ATOMS[name][1]).given(f)
    for method in (p.log_partition, p.mean, lambda: p.cdf(0.5), lambda: p.icdf(0.5)):
        with pytest.raises(ValueError, match=r"singles out the point.*ZeroInflated"):
            method()


@pytest.mark.parametrize(
    ("guarded", "plain", "support"),
    [
        (lambda y, f: np.where(y == 0, 0, y * np.log(y)), lambda y, f: special.xlogy(y, y), (0, inf)),
        (lambda y, f: np.where(y == 0, 1, y / np.tanh(y)), lambda y, f: y / np.tanh(y), None),
        (lambda y, f: np.where(y > 0, y - np.log(y), inf), lambda y, f: y - np.log(y), (0, inf)),
        (lambda y, f: np.where(y > 0, y, 1e10), lambda y, f: y, (0, inf)),
        (lambda y, f: y * y + np.sign(y), lambda y, f: y * y + np.where(y < 0, -1, 1), None),
        (lambda y, f: y + (y > f), lambda y, f: y + 1, (0, 1)),
    ],
)
def test_a_removable_point_is_no_atom(guarded, plain, support):
    found, expected = (
        gibbs.from_loss(fn, support=support).given(0.0).log_partition() for fn in (guarded, plain)
    )
    assert_allclose(found, expected, atol=1e-10)
