"""First and second derivatives of log Z, against mpmath's derivatives of closed forms."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy import inf
from scipy import special

import gibbs
from gibbs import _core
from gibbs._algorithms import likelihood, outcomes
from gibbs._distribution.likelihood import batch_of


def derivatives_of_log_z(loss, point, copies):
    """Every derivative in the arguments of `point`; more than a few copies take the per-sample path."""
    names = loss._family.signature.names
    positions = [names.index(name) for name in point]
    wanted = [(i,) for i in positions] + list(itertools.combinations_with_replacement(positions, 2))
    values = {"y": 0.0, "f": 0.0, "scale": 1.0, **loss.shape}
    args = tuple(np.full(copies, float((values | point)[name])) for name in names)
    results = likelihood.evaluate(loss._family, _core.LOG_PARTITION, args, tuple(wanted))
    orders = [[pair.count(i) for i in positions] for pair in [(), *wanted]]
    return orders, [result[-1] for result in results]


def check(loss, point, exact, copies, tolerance):
    orders, found = derivatives_of_log_z(loss, point, copies)
    with mp.workdps(30):
        expected = [float(mp.diff(exact, [mp.mpf(x) for x in point.values()], order)) for order in orders]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def lower_gamma(p, x):
    return mp.gammainc(1 / p, 0, x**p) / p


def huber_mass(x, delta):
    core = mp.sqrt(mp.pi / 2) * mp.erf(delta / mp.sqrt(2))
    return core + (mp.exp(-(delta**2) / 2) - mp.exp(delta**2 / 2 - delta * x)) / delta


RESIDUAL = {
    "power": (
        lambda u, c: np.abs(u) ** c,
        None,
        {"scale": 2, "c": 0.6},
        lambda s, c: mp.log(2 * s * mp.gamma(1 + 1 / c)),
    ),
    "heavy tail": (
        lambda u, c: c * np.log1p(u * u),
        None,
        {"c": 0.51},
        lambda c: mp.log(mp.beta(0.5, c - 0.5)),
    ),
    "moving kinks": (
        lambda u, c: np.maximum(np.abs(u) - c, 0),
        None,
        {"c": 0.5},
        lambda c: mp.log(2 + 2 * c),
    ),
    "moving jumps": (
        lambda u, c, d: np.abs(u) + np.where(np.abs(u) > c * c, d, 0),
        None,
        {"scale": 0.5, "c": 0.8, "d": 1.5},
        lambda s, c, d: mp.log(2 * s * (1 - mp.exp(-c * c) + mp.exp(-c * c - d))),
    ),
    "jump without a closed form": (
        lambda u, c: np.abs(u) + (u + np.exp(u) > c),
        None,
        {"c": 2},
        lambda c: mp.log(2 - (1 - 1 / mp.e) * mp.exp(mp.lambertw(mp.exp(c)) - c)),
    ),
    "moving walls": (
        lambda u, c: np.where(np.abs(u) < c, u * u, inf),
        None,
        {"c": 0.9},
        lambda c: mp.log(mp.sqrt(mp.pi) * mp.erf(c)),
    ),
    "normal on an interval": (
        lambda u: u * u,
        (0, 1),
        {"f": -0.4, "scale": 0.3},
        lambda f, s: mp.log(s * mp.sqrt(mp.pi) / 2 * (mp.erfc(-f / s) - mp.erfc((1 - f) / s))),
    ),
    "Laplace on a half-line": (
        np.abs,
        (1, inf),
        {"f": 1.3, "scale": 0.7},
        lambda f, s: mp.log(s * (2 - mp.exp((1 - f) / s))),
    ),
    "cusp on an interval": (
        lambda u, c: np.abs(u) ** c,
        (0, 1),
        {"f": 0.3, "scale": 0.5, "c": 0.5},
        lambda f, s, c: mp.log(s * (lower_gamma(c, f / s) + lower_gamma(c, (1 - f) / s))),
    ),
    "mild cusp on an interval": (
        lambda u, c: np.abs(u) ** c,
        (0, 1),
        {"f": 0.3, "scale": 0.5, "c": 1.5},
        lambda f, s, c: mp.log(s * (lower_gamma(c, f / s) + lower_gamma(c, (1 - f) / s))),
    ),
    "jump on an interval": (
        lambda u, c: np.where(u > c, 1.0, 0.0),
        (0, 3),
        {"f": 0.5, "scale": 0.7, "c": 1.2},
        lambda f, s, c: mp.log(f + s * c + (3 - f - s * c) / mp.e),
    ),
    "Laplace on the integers": (
        np.abs,
        gibbs.Integers(),
        {"f": 7.3, "scale": 900},
        lambda f, s: mp.log((mp.exp((7 - f) / s) + mp.exp((f - 8) / s)) / -mp.expm1(-1 / s)),
    ),
    "finite": (
        lambda u: u * u,
        gibbs.Finite([-1, 0.5, 2]),
        {"f": 0.2, "scale": 1.5},
        lambda f, s: mp.log(sum(mp.exp(-(((y - f) / s) ** 2)) for y in (-1, 0.5, 2))),
    ),
}

GENERAL = {
    "gamma with a pole": (
        lambda y, f, c: c * y - (f - 1) * np.log(y),
        (0, inf),
        {"f": 0.3, "c": 2},
        lambda f, c: mp.loggamma(f) - f * mp.log(c),
    ),
    "beta": (
        lambda y, f, c: (1 - f) * np.log(y) + (1 - c) * np.log1p(-y),
        (0, 1),
        {"f": 0.4, "c": 0.7},
        lambda f, c: mp.log(mp.beta(f, c)),
    ),
    "kink at exp(f)": (
        lambda y, f: 2 * np.abs(np.log(y) - f),
        (0, inf),
        {"f": 0.7},
        lambda f: f + mp.log(mp.mpf(4) / 3),
    ),
    "moving cusp": (
        lambda y, f: np.sqrt(np.abs(y - f)),
        (0, 1),
        {"f": 0.3},
        lambda f: mp.log(lower_gamma(0.5, f) + lower_gamma(0.5, 1 - f)),
    ),
    "moving pole": (
        lambda y, f: 0.5 * np.log(np.abs(y - f)),
        (0, 1),
        {"f": 0.3},
        lambda f: mp.log(2 * mp.sqrt(f) + 2 * mp.sqrt(1 - f)),
    ),
    "kink beside an end": (
        lambda y, f: np.abs(y - f),
        (0, 1),
        {"f": 1e-7},
        lambda f: mp.log(2 - mp.exp(-f) - mp.exp(f - 1)),
    ),
    "step": (
        lambda y, f: y + 3 * (y < f),
        (0, inf),
        {"f": 1.1},
        lambda f: mp.log(mp.exp(-f) - mp.exp(-3) * mp.expm1(-f)),
    ),
    "zeta": (lambda y, f: f * np.log(y), gibbs.Integers(1), {"f": 1.03}, lambda f: mp.log(mp.zeta(f))),
    "Poisson": (lambda y, f: special.gammaln(y + 1) - f * y, gibbs.Integers(0), {"f": 5}, mp.exp),
    "nothing depends on f": (
        lambda y, f: np.abs(y - f) ** 1.2,
        None,
        {"f": 1e3},
        lambda f: mp.log(2 * mp.gamma(1 + 1 / mp.mpf(1.2))),
    ),
}


def shapes_of(point):
    return {name: float(value) for name, value in point.items() if name not in ("f", "scale")}


@pytest.mark.parametrize("copies", [1, 9])
@pytest.mark.parametrize("name", [*RESIDUAL, *GENERAL])
def test_traced_derivatives_are_exact(name, copies):
    function, support, point, exact = (RESIDUAL | GENERAL)[name]
    make = gibbs.from_residual if name in RESIDUAL else gibbs.from_loss
    check(make(function, support=support, **shapes_of(point)), point, exact, copies, 1e-9)


@pytest.mark.parametrize("name", sorted((RESIDUAL | GENERAL).keys() - {"kink beside an end"}))
def test_untraced_derivatives_include_kinks_and_jumps(name):
    function, support, point, exact = (RESIDUAL | GENERAL)[name]
    make = gibbs.from_residual if name in RESIDUAL else gibbs.from_loss

    def opaque(*args, **shape):
        return function(*(np.asarray(arg, float) for arg in args), **shape)

    with pytest.warns(gibbs.SlowLossWarning):
        loss = make(opaque, support=support, **shapes_of(point))
    check(loss, point, exact, 1, 1e-5)


@pytest.mark.parametrize("copies", [1, 9])
@pytest.mark.parametrize(
    ("loss", "point", "exact"),
    [
        (
            gibbs.Huber(support=(-2, 3)),
            {"f": 0.2, "scale": 0.7, "delta": 1.1},
            lambda f, s, d: mp.log(s * (huber_mass((f + 2) / s, d) + huber_mass((3 - f) / s, d))),
        ),
        (
            gibbs.Pinball(support=(0, inf)),
            {"f": 0.6, "scale": 0.4, "tau": 0.8},
            lambda f, s, t: mp.log(s * (1 / t - mp.expm1((t - 1) * f / s) / (1 - t))),
        ),
        (
            gibbs.EpsilonInsensitive(support=(0, inf)),
            {"f": 2, "scale": 1.5, "epsilon": 0.3},
            lambda f, s, e: mp.log(s * (2 + 2 * e - mp.exp(e - f / s))),
        ),
        (
            gibbs.Power(support=(-1, 1)),
            {"f": 0.25, "scale": 2, "p": 0.7},
            lambda f, s, p: mp.log(s * (lower_gamma(p, (f + 1) / s) + lower_gamma(p, (1 - f) / s))),
        ),
        (
            gibbs.StudentT(support=(0, inf)),
            {"f": -0.5, "scale": 2, "df": 0.3},
            lambda f, s, n: mp.log(s * mp.sqrt(n) / 2 * mp.betainc(n / 2, 0.5, 0, n / (n + (f / s) ** 2))),
        ),
    ],
)
def test_built_ins_on_intervals(loss, point, exact, copies):
    check(loss, point, exact, copies, 1e-9)


def test_hessian_far_outside_the_support_does_not_cancel():
    # Beyond 0 the density is nearly exponential with rate 2|f|, and the Hessian is -4 times its variance.
    f = -3e3
    hess = gibbs.SquaredError(support=(0, 1)).given(f).log_prob_grad_hess(1e-4)[2]
    assert hess == pytest.approx(-1 / f**2, rel=1e-6)


@pytest.mark.parametrize("reach", [40.0, 4e3, 4e5])
def test_a_kink_that_rounding_moves_is_still_counted(reach):
    # y - f is coarse beside y, so the kink is not quite where it is declared.
    f = reach + np.random.default_rng(0).uniform(0.05, 0.95, 40)
    kink = f - reach
    z = 2 - kink - np.exp(-kink)
    slope, curve = np.expm1(-kink) / z, -np.exp(-kink) / z
    flat_top = gibbs.EpsilonInsensitive(reach, support=(0, 1))
    general = gibbs.from_loss(lambda y, f: np.maximum(np.abs(y - f) - reach, 0), support=(0, 1))
    for loss in (flat_top, general):
        found = loss.given(f).log_prob_grad_hess(1.0)
        np.testing.assert_allclose(found, [-np.log(z), -slope, slope**2 - curve], atol=1e-9)
    p = gibbs.Huber(reach, support=(0, 1)).given(f, scale=0.9991650794931899, delta=np.full(40, reach))
    assert np.isfinite(outcomes.derivatives(batch_of(p), 0.5, [("f",), ("delta",), ("f", "delta")])).all()


@pytest.mark.parametrize("f", [0.02, 0.05, 0.1, 0.2])
def test_barely_integrable_poles(f):
    loss = gibbs.from_loss(lambda y, f: (1 - f) * np.log(y * (1 - y)), support=(0, 1))
    # The second derivative comes from differences of log Z here, as the manual says.
    check(loss, {"f": f}, lambda f: mp.log(mp.beta(f, f)), 1, 1e-6)
    slope = np.log(0.25) - 2 * (special.digamma(f) - special.digamma(2 * f))
    assert loss.given(f).log_prob_and_grad(0.5)[1] == pytest.approx(slope, rel=1e-9)


def test_a_moving_cusp_where_there_is_no_mass():
    loss = gibbs.from_loss(lambda y, f: y * y + np.sqrt(np.abs(y - 50 - f)))
    check(
        loss,
        {"f": 0.5},
        lambda f: mp.log(mp.quad(lambda y: mp.exp(-y * y - mp.sqrt(50 + f - y)), [-9, 0, 9])),
        1,
        1e-9,
    )


def test_a_derivative_that_underflows_where_most_of_the_mass_is():
    skewed = gibbs.from_residual(lambda u, a: u * u / 2 - special.log_ndtr(a * u), a=1.0)
    for a in np.geomspace(10, 500, 40):
        assert abs(skewed.given(0.0, a=a).log_prob_and_grad(0.0, wrt="a")[1]) < 1e-10
