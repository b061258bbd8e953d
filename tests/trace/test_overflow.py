"""A result that fits in a float is right, although a step on the way to it does not fit."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from trace_helpers import Exact, Traced, formula, in_u

import gibbs

LOSSES = {
    "cauchy": lambda x, u, c: x.log1p(u * u),
    "student": lambda x, u, c: (c + 1) / 2 * x.log(1 + u**2 / c),
    "pseudo-huber": lambda x, u, c: x.sqrt(1 + u * u) - 1,
    "soft power": lambda x, u, c: x.log1p(x.abs(u) ** c),
    "barron": lambda x, u, c: (1 + u * u / c) ** (c / 9),
    "odd powers": lambda x, u, c: x.log(c + x.abs(u**5 - u**3)) + x.arcsinh(u**19) / 50,
    "quotient": lambda x, u, c: u / x.sqrt(c + u * u) * u,
    "capped": lambda x, u, c: x.minimum(x.log1p(u * u), 5000),
    "mixture": lambda x, u, c: -x.logaddexp(-x.log1p(u * u), -c * x.log1p(x.abs(u))),
    "underflow": lambda x, u, c: -x.log((1 + x.abs(u)) ** -c),
    "hypot": lambda x, u, c: x.log(x.hypot(u * u, c * u * u + 1)),
    "gamma": lambda x, u, c: x.log(x.gammaln(u * u + 3)),
    "choice": lambda x, u, c: x.log(x.where(u * u < c * u * u, x.maximum(u * u, c * u * u), 1)),
}


def exact_derivatives(function, u):
    with mp.workdps(800):
        u = mp.mpf(float(u))
        left, middle, right = (function(u + k * u * mp.mpf(10) ** -50) for k in (-1, 0, 1))
        return float(middle), float((right - left) / (2 * u * mp.mpf(10) ** -50))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    ("dtype", "far", "rtol"), [("f8", [2e154, -1e200, 1e300], 1e-13), ("f4", [2e19, -1e25, 1e30], 1e-6)]
)
def test_far_outcomes(name, dtype, far, rtol, isa):
    loss = gibbs.from_residual(lambda u, c: LOSSES[name](Traced(), u, c), c=2.5)
    y = np.resize([*far, 3], 203).astype(dtype)
    value, slope = np.transpose(
        [exact_derivatives(lambda u: LOSSES[name](Exact(), u, 2.5), u) for u in y[:4]]
    )
    p = loss.given(np.zeros_like(y))
    assert_allclose(p.energy(y), np.resize(value, 203), rtol=rtol)
    assert_allclose(in_u(loss._family.energy.kernel, y, 2.5)[1], np.resize(slope, 203), rtol=10 * rtol)


@pytest.mark.parametrize(("dtype", "far", "rtol"), [("f8", 1e200, 1e-13), ("f4", 1e30, 1e-6)])
@pytest.mark.parametrize("wrt", [("f",), ("f", "scale", "df")])
def test_the_log_probability_of_a_far_outcome(dtype, far, rtol, wrt):
    loss = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=3.0)
    y = np.array([far], dtype)
    logp, gradients = loss.given(np.zeros_like(y)).log_prob_and_grad(y, wrt)
    assert_allclose(logp, stats.t.logpdf(0, 3) - 4 * math.log(far) + 2 * math.log(3), rtol=rtol)
    assert_allclose(np.hstack(gradients[:2]), [4 / far, 3][: len(wrt)], rtol=rtol)


@pytest.mark.parametrize(
    ("function", "u", "expected"),
    [
        (lambda u: np.log(np.exp(u) + u * u), 1e12, (1e12, 1)),
        (lambda u: np.log(np.expm1(u)), 800, (800, 1)),
        (lambda u: np.log(np.cosh(u) + 1), -2000, (2000 - math.log(2), -1)),
        (lambda u: np.log(np.log1p(u * u)), 1e-200, (-400 * math.log(10), 2e200)),
        (lambda u: np.log(np.sin(u * u) * np.expm1(u * u)), 1e-200, (-800 * math.log(10), 4e200)),
        (lambda u: u * u, 1e200, (np.inf, 2e200)),
        (lambda u: np.log(-(u**21)), -1e100, (2100 * math.log(10), -21e-100)),
        (lambda u: np.log(u**21), -1e100, (np.nan, np.nan)),
    ],
)
def test_other_steps_out_of_range(function, u, expected):
    assert_allclose(in_u(formula(function).kernel, u)[:2], expected, rtol=1e-13)


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("prepare", [lambda u: u, lambda u: np.asarray(u, float)])
@pytest.mark.parametrize(("dtype", "size", "rtol"), [("f8", 1e308, 1e-9), ("f4", 3e38, 1e-6)])
def test_a_difference_that_overflows_before_it_is_scaled(prepare, dtype, size, rtol):
    y = np.array([size], dtype)
    p = gibbs.from_residual(lambda u: prepare(u) ** 2 / 2).given(-y, scale=y / 4)
    logp, (grad, stretch) = p.log_prob_and_grad(y, ("f", "scale"))
    assert_allclose(logp, stats.norm.logpdf(8) - math.log(size / 4), rtol=rtol)
    assert_allclose([grad * y, stretch * y], [[32], [252]], rtol=rtol)
    assert_allclose(
        gibbs.from_residual(lambda u: np.tanh(prepare(u) / 8)).given(-y, scale=y / 4).energy(y),
        math.tanh(1),
        rtol=rtol,
    )


@pytest.mark.parametrize("k", [1, 3, 70])
def test_a_length_that_overflows_before_it_is_scaled(k, isa):
    sizes = np.array([1.0, 1e308, 1.0])
    y = np.ones((3, k)) * sizes[:, None]
    p = gibbs.from_norm(lambda r: r * r / 2).given(-y, scale=sizes / 4)
    logp, (grad, stretch) = p.log_prob_and_grad(y, ("f", "scale"))
    assert_allclose(logp, k * (stats.norm.logpdf(8) - np.log(sizes / 4)), rtol=1e-10)
    assert_allclose(grad * y, 32, rtol=1e-13)
    assert_allclose(stretch * sizes, 252 * k, rtol=1e-13)
    heavy = gibbs.from_norm(lambda r: np.log1p(r * r)).given(-y[1])
    assert_allclose(heavy.energy(y[1]), math.log(4 * k) + 616 * math.log(10), rtol=1e-14)


def test_a_wall_beyond_an_overflow_still_ends_the_mass():
    loss = gibbs.from_residual(lambda u: np.where(np.abs(u) > 1e200, np.inf, 0.5 * np.log1p(u * u)))
    assert loss.given(0.0).log_partition() == pytest.approx(math.log(2 * math.asinh(1e200)), rel=1e-10)
