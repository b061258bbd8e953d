"""The forms that do not cancel keep the relative accuracy of their value and two derivatives."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special as scipy_special
from trace_helpers import formula, in_u, outputs

import gibbs
from gibbs._expr import special

SIZES = [1e-30, 1e-9, 1e-3, 0.27, 0.29, 0.34, 0.36, 0.9, 1.1, 9.9, 10.1, 33.0]
SIGNED = [*SIZES, *(-x for x in SIZES)]


def remainder(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def pairs(first, second):
    return [(a, b) for a in first for b in second]


def derivative(function, point, output):
    """By central differences whose step is relative, and far below the double's precision."""
    with mp.workdps(260):
        point = [mp.mpf(x) for x in point]

        def moved(*logs):
            return function(*[x * (1 + t) for x, t in zip(point, logs, strict=True)])

        orders = [output.count(i) for i in range(len(point))]
        return float(mp.diff(moved, [0] * len(point), orders, h=1e-30) / mp.fprod(point[i] for i in output))


OF_ONE = {
    "log1pmx": (lambda x: mp.log1p(x) - x, [x for x in SIGNED if x > -1] + [1e9]),
    "expm1mx": (lambda x: mp.expm1(x) - x, SIGNED),
    "exprel": (lambda x: mp.expm1(x) / x, SIGNED),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), SIGNED),
    "logcosh": (lambda x: mp.log(mp.cosh(x)), SIGNED),
    "stirling": (remainder, [*SIZES, 1e12]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), [*SIGNED, -5, -20, -1e6]),
}
OF_TWO = {
    "log1p_scaled": (lambda x, n: n * mp.log1p(x / n), pairs([1e-9, 0.3, 40], [1e-3, 1.2, 1e15])),
    "expm1_scaled": (lambda x, c: mp.expm1(c * x) / c, pairs([1e-9, 3], [-2, -1e-20, 0.3, 5])),
    "logistic_loss": (lambda x, y: mp.log1p(mp.exp(x)) - x * y, pairs([-40, 0.3, 40], [1e-25, 0.3, 1])),
    "poisson_deviance": (lambda y, m: y * mp.log(y / m) + m - y, pairs([3, 1e12], [0.1, 3.5, 1e12 + 1e6])),
    "log_gamma_ratio": (
        lambda x, a: mp.loggamma(x + a) - mp.loggamma(x) - a * mp.log(x),
        pairs([0.01, 2.5, 11, 1e12], [0.3, 7, 300]),
    ),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), pairs([0.01, 3, 1e15], [3, 40, 1e9])),
}


@pytest.mark.parametrize("name", OF_ONE)
def test_functions_of_one_number(name):
    exact, points = OF_ONE[name]
    expected = [[derivative(exact, [x], [0] * order) for x in points] for order in range(3)]
    assert_allclose(in_u(formula(getattr(special, name)).kernel, points), expected, rtol=1e-12)


@pytest.mark.parametrize("name", OF_TWO)
def test_functions_of_two(name):
    exact, points = OF_TWO[name]
    kernel = formula(getattr(special, name), residual=False).kernel
    found = outputs(kernel, (*np.transpose(points), 1), [(0,), (1,), (0, 0), (0, 1), (1, 1)])
    for output, values in found.items():
        expected = [derivative(exact, point, output) for point in points]
        assert_allclose(values, expected, rtol=1e-11, atol=1e-150, err_msg=str(output))


def test_limits_at_infinity_and_zero():
    def value(function, *point):
        return outputs(formula(function, residual=False).kernel, (*point, 1), [(0,), (1,)]).values()

    assert list(value(special.log1p_scaled, 3.0, np.inf)) == [3, 1, 0]
    assert list(value(special.expm1_scaled, 3.0, 0.0)) == [3, 1, 4.5]
    assert list(value(special.log_gamma_ratio, np.inf, 3.0)) == [0, 0, 0]
    assert next(iter(value(special.poisson_deviance, 0.0, 3.0))) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u % 5,
        lambda u: u % -0.1,
        lambda u: u // 3,
        lambda u: np.fmod(u, 2.5),
        lambda u: np.round(u),
        lambda u: u.round(1) + np.round(u, -1),
        lambda u: np.ceil(u) * np.floor(u),
        lambda u: np.isin(u, [0, 2.5, 7]) + 2.0 * np.isin(u, [1], invert=True),
    ],
)
def test_step_functions(function, isa):
    u = np.concatenate([np.arange(-40, 40) / 4, [1e15 + 0.5, 5e15, -1e-20, 1.2345e15]])
    loss = gibbs.from_residual(function)
    assert loss.compiled
    assert_array_equal(loss.given(0.0).energy(u), function(u))


def test_a_step_function_is_flat_and_a_remainder_is_not():
    kernel = formula(lambda u, c: np.floor(u) * u + u % c, "c").kernel
    assert list(outputs(kernel, (7.5, 0, 1, 2), [(0,), (3,)]).values()) == [54, 8, -3]


def test_log_cosh_near_zero_in_float32():
    p = gibbs.from_residual(lambda u: np.log(np.cosh(u))).given(np.float32(0))
    assert_allclose(p.energy(np.float32([1e-7, 1e-3])), [5e-15, 4.999999e-7], rtol=1e-6)


def test_a_power_law_written_with_betaln_has_its_sum():
    loss = gibbs.from_loss(lambda y, f: -scipy_special.betaln(y, f + 1), support=gibbs.Integers(1))
    assert_allclose(loss.given([1.5, 4.0]).log_partition(), -np.log([1.5, 4.0]), rtol=1e-8)
