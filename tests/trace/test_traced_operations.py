"""Each traced operation against NumPy and SciPy, and its derivatives against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from trace_helpers import Exact, Traced, every_output, formula, in_u, outputs

from gibbs import _core

SPECIAL = [0.0, 1.0, -1.0, 2.0, -3.0, 0.5, 1e-310, 1e-200, -1e-9, 1e-9, 30.0, -30.0, 700.0, -700.0]
SPECIAL += [800.0, -800.0, 1e200, -1e200, np.inf, -np.inf]
POINTS = np.concatenate([SPECIAL, np.random.default_rng(0).normal(0, 3, 23)])

UNARY = "negative positive absolute fabs sign sqrt square reciprocal exp exp2 expm1 log log2 log10 log1p"
UNARY += " cosh sinh tanh sin cos tan arctan arcsinh arctanh cbrt deg2rad isnan isinf isfinite logical_not"
UNARY += " floor ceil rint trunc"
UNARY_SPECIAL = "log_ndtr gammaln expit log_expit logit erf erfc ndtr entr"
BINARY = "add subtract multiply divide power float_power hypot logaddexp logaddexp2 minimum maximum fmin fmax"
BINARY += " less less_equal greater greater_equal equal not_equal heaviside copysign"
BINARY += " logical_and logical_or logical_xor remainder"


@pytest.mark.parametrize(
    "ufunc",
    [getattr(np, name) for name in UNARY.split()]
    + [getattr(special, name) for name in UNARY_SPECIAL.split()],
    ids=lambda ufunc: ufunc.__name__,
)
def test_unary_values(ufunc, isa):
    points = POINTS[-np.inf != POINTS] if ufunc is special.gammaln else POINTS  # SciPy says -inf there
    points = points[points != 1e-310] if ufunc is special.gammaln else points  # and inf here
    with np.errstate(all="ignore"):
        expected = ufunc(points).astype(float)
    got = outputs(formula(ufunc).kernel, (0, -points, 1), [])[()]
    assert_allclose(got, expected, rtol=3e-13, atol=2e-14 if ufunc is special.gammaln else 1e-320)


@pytest.mark.parametrize(
    "ufunc",
    [getattr(np, name) for name in BINARY.split()] + [special.xlogy, special.xlog1py],
    ids=lambda ufunc: ufunc.__name__,
)
def test_binary_values(ufunc, isa):
    a, b = np.meshgrid(POINTS, POINTS)
    with np.errstate(all="ignore"):
        expected = ufunc(a, b).astype(float)
    got = outputs(formula(lambda _, a, b: ufunc(a, b), "a", "b").kernel, (0, 0, 1, a, b), [])[()]
    assert_allclose(got, expected, rtol=2e-13, atol=1e-16 if "logaddexp" in ufunc.__name__ else 1e-320)


@pytest.mark.parametrize("name", ["huber", "pseudo_huber", "rel_entr", "kl_div", "betaln"])
def test_scipy_losses(name):
    a, b = np.meshgrid([0.5, 1.345, 7.0] if name == "betaln" else [-1, 0.5, 1.345, 7], [0.01, 0.5, 3, 90])
    ufunc = getattr(special, name)
    got = outputs(formula(ufunc, residual=False).kernel, (a, b, 1), [])[()]
    assert_allclose(got, ufunc(a, b), rtol=1e-12)


def test_power_is_accurate_over_the_whole_range(isa):
    rng = np.random.default_rng(1)
    base, exponent = 10 ** rng.uniform(-300, 300, 4000), rng.uniform(-3, 3, 4000)
    with np.errstate(all="ignore"):
        expected = base**exponent
    got = outputs(formula(np.power, residual=False).kernel, (base, exponent, 1), [])[()]
    assert_allclose(got, expected, rtol=1.2e-15, atol=1e-322)


@pytest.mark.parametrize("exponent", [-4, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 7, 16, 17, 0.3])
def test_constant_powers(exponent):
    u = np.array([-2.5, 0, 0.3, 1, 11, np.inf])
    with np.errstate(all="ignore"):
        assert_allclose(in_u(formula(lambda u: u**exponent).kernel, u)[0], u**exponent, rtol=4e-15)


def test_arithmetic_rounds_as_numpy_does(isa):
    def function(u, c):
        return (u * c + 0.1) / 3 - (u - c) * u / 7 + u * u * c + 1 / (u + c)

    y, f, scale, c = np.random.default_rng(2).uniform(0.5, 2, (4, 1000))
    got = outputs(formula(function, "c").kernel, (y, f, scale, c), [(1,), (3,)])[()]
    assert_array_equal(got, function((y - f) / scale, c))


LOSSES = {
    "student": lambda x, u, c: (c + 1) / 2 * x.log1p(u * u / c),
    "power": lambda x, u, c: x.log1p(x.abs(u) ** c) + c**u,
    "constant powers": lambda x, u, c: x.abs(u) ** 1.5 + (u * c) ** 4 + (c + u * u) ** -0.3,
    "roots": lambda x, u, c: x.sqrt(c + u * u) + x.hypot(u, c) * x.hypot(c * u, u + 1),
    "exponentials": lambda x, u, c: x.exp(-u * c) - x.expm1(u / c) + x.logaddexp(u, -c * u),
    "hyperbolic": lambda x, u, c: x.log(x.cosh(c * u)) + x.tanh(u + c) * x.sinh(u) + x.cosh(u / c),
    "branches": lambda x, u, c: x.where(u < c, u**3, c * u) + x.maximum(u, -c * u) * x.minimum(u * u, c),
    "gamma": lambda x, u, c: x.gammaln(u * u + c) + x.xlogy(c * u, u * u) + x.xlog1py(u, c) + x.expit(u * c),
    "circular": lambda x, u, c: x.sin(c * u) * x.cos(u) + x.arctan(u / c) + x.arcsinh(u * c),
    "error functions": lambda x, u, c: x.erf(u * c) + x.erfc(u - c),
    "learned mixture": lambda x, u, c: -x.log(c * x.exp(-u * u) + (1 - c) * x.exp(-2 * u * u) / 9 + c / 50),
    "mixture": lambda x, u, c: -x.log(0.9 * x.exp(-u * u / 2) + 0.1 * x.exp(-((u / c) ** 2)) / 3),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("residual", [True, False])
def test_every_derivative_against_mpmath(name, residual):
    loss = LOSSES[name]
    if residual:
        kernel = formula(lambda u, c: loss(Traced(), u, c), "c").kernel
    else:
        kernel = formula(lambda y, f, c: loss(Traced(), y * y - f, c), "c", residual=False).kernel

    def exact(y, f, scale, c):
        return loss(Exact(), (y - f) / scale if residual else y * y - f, c)

    for point in [(0.3, 1.1, 0.7, 2.6), (1.9, -0.4, 1.3, 1.2)]:
        for output, got in outputs(kernel, point, every_output(4)).items():
            with mp.workdps(30):
                expected = mp.diff(exact, point, [output.count(i) for i in range(4)])
            assert got == pytest.approx(float(expected), rel=1e-12, abs=1e-13), output


def test_gammaln_reflects_below_zero():
    u = np.array([-0.3, -2.7, -10.5])
    expected = special.gammaln(u), special.digamma(u), special.polygamma(1, u)
    assert_allclose(in_u(formula(special.gammaln).kernel, u), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "u", "expected"),
    [
        (lambda u: np.log(np.cosh(u)), -1000, (1000 - np.log(2), -1, 0)),
        (lambda u: np.log(np.cosh(u)), 30, (30 - np.log(2), 1, 4 * np.exp(-60))),
        (lambda u: np.log(1 + np.exp(u)), 1000, (1000, 1, 0)),
        (lambda u: np.log1p(np.exp(u)), -700, (np.exp(-700),) * 3),
        (lambda u: np.logaddexp(u, -u), 1e300, (1e300, 1, 0)),
        (lambda u: np.log1p(u * u), 1e150, (300 * np.log(10), 2e-150, -2e-300)),
        (lambda u: np.log(1 + u * u), 1e-12, (1e-24, 2e-12, 2)),
        (lambda u: np.hypot(1, u), 1e200, (1e200, 1, 0)),
        (lambda u: np.hypot(1, u), 1e10, (1e10, 1, 1e-30)),
        (lambda u: 1 / (1 + np.exp(-u)), -800, (0, 0, 0)),
        (lambda u: 1 - np.exp(-(u**4)), 1e120, (1, 0, 0)),
        (lambda u: np.abs(u) ** 2.2, 1e-200, (0, 2.2e-240, 2.64e-40)),
        (lambda u: -np.log(0.5 * np.exp(-u * u) + 0.5 * np.exp(-np.abs(u))), 900, (900 + np.log(2), 1, 0)),
    ],
)
def test_far_out_and_close_in(function, u, expected):
    assert_allclose(in_u(formula(function).kernel, u), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "u", "slope", "curvature"),
    [
        (np.abs, 0, 0, 0),
        (lambda u: np.abs(u) + 2 * u, 0, 1, 0),
        (lambda u: np.abs(u) - 3 * u, 0, -2, 0),
        (lambda u: 0.5 * np.abs(u) + 0.4 * u, 0, 0, 0),
        (lambda u: np.maximum(0.9 * u, -0.1 * u), 0, 0, 0),
        (lambda u: u * (0.9 - (u < 0)), 0, 0, 0),
        (lambda u: np.where(u >= 0, 3 * u, 2 * u), 0, 2, 0),
        (lambda u: np.maximum(np.abs(u) - 0.5, 0), -0.5, 0, 0),
        (lambda u: np.maximum(np.abs(u) - 0.5, 0) ** 1.5, 0.2, 0, 0),
        (lambda u: np.sqrt(np.maximum(u, 0)), -1, 0, 0),
        (lambda u: np.minimum(u * u, 4), 2, 0, 2),
        (lambda u: special.huber(1.5, u), -1.5, -1.5, 1),
        (lambda u: special.huber(1.5, u), 0, 0, 1),
        (lambda u: np.clip(u, -1, 1) * u, 1, 1, 2),
        (lambda u: np.abs(u) ** 2, 0, 0, 2),
        (lambda u: (np.sign(u) * u) ** 2, 0, 0, 2),
        (lambda u: (np.maximum(u, 0) + np.maximum(-u, 0)) ** 2, 0, 0, 2),
        (lambda u: np.abs(-(u**2)), 0, 0, 2),
        (lambda u: np.sqrt(u * u), 0, 0, 0),
        (lambda u: np.sqrt(np.abs(u)), 0, 0, -np.inf),
        (lambda u: np.where(u < 0, 5 - u, 2 * u), 0, 2, 0),
        (lambda u: np.where(u == 0, 0, u * np.log(np.abs(u))), 0, 0, 0),
    ],
)
def test_a_kink_has_the_subgradient_nearest_zero(function, u, slope, curvature):
    assert in_u(formula(function).kernel, u)[1:] == (slope, curvature)


@pytest.mark.parametrize(("c", "curvature"), [(0.5, -np.inf), (1, 0), (1.5, np.inf), (2, 2), (3, 0)])
def test_a_power_of_zero(c, curvature):
    got = outputs(formula(lambda u, c: np.abs(u) ** c, "c").kernel, (2, 2, 1, c), every_output(4))
    assert [got.pop(output) for output in [(0, 0), (0, 1), (1, 1)]] == [curvature, -curvature, curvature]
    assert set(got.values()) == {0}


def test_a_branch_not_taken_leaks_no_nan():
    kernel = formula(lambda u, c: np.where(u > 1, c * np.sqrt(u - 1) + np.log(u), c * u * u), "c").kernel
    got = outputs(kernel, ([-2, 0], 0, 1, 3), every_output(4))
    assert np.isfinite(list(got.values())).all()
    assert_array_equal([got[()], got[1,], got[3,], got[1, 3]], [[12, 0], [12, 0], [4, 0], [4, 0]])


@pytest.mark.parametrize("position", range(4))
def test_nan_spoils_its_own_sample_and_no_other(position, isa):
    kernel = formula(lambda u, c: np.where(u < c, 1.0, 2.0), "c").kernel
    args = np.ones((4, 37))
    args[0] = 5
    clean = outputs(kernel, args, every_output(4))
    args[position, [3, 36]] = np.nan
    for output, got in outputs(kernel, args, every_output(4)).items():
        assert_array_equal(got, np.where(np.isnan(args[position]), np.nan, clean[output]))


def test_a_coefficient_may_underflow_where_its_product_does_not():
    got = outputs(formula(np.square).kernel, (1e300, 0, 1e170), [(2, 2)])[2, 2]
    assert got == pytest.approx(6e-80, rel=1e-14, abs=0)


def test_outside_the_domain_the_derivatives_are_nan_too():
    assert np.isnan(in_u(formula(np.log).kernel, -1)).all()


@pytest.mark.parametrize("n", [1, 7, 8, 9, 255, 257, 511, 512, 513, 1100])
def test_a_sample_does_not_depend_on_its_place_or_on_what_is_uniform(n, isa):
    kernel = formula(lambda u, c: np.log1p(np.abs(u) ** c) * np.exp(c), "c").kernel
    y = np.random.default_rng(n).integers(-3, 4, n).astype(float)
    value, slope = _core.evaluate(kernel, _core.ENERGY, (y, 1.0, 2.0, 1.5), ((0,),))
    table = outputs(kernel, (np.arange(-3, 4), np.full(7, 1), np.full(7, 2), np.full(7, 1.5)), [(0,)])
    assert_array_equal([value, slope], [table[output][y.astype(int) + 3] for output in [(), (0,)]])


@pytest.mark.parametrize(
    ("function", "is_native"),
    [
        (lambda u: 2.5 * np.log1p(u * u / 4), True),
        (lambda u: special.huber(1.5, u), True),
        (lambda u: np.maximum(np.abs(u) - 0.5, 0), True),
        (lambda u: np.abs(u) ** 1.25, True),
        (lambda u: 1e4 * (np.sqrt(1 + (u / 100) ** 2) - 1), False),
        (lambda u: special.gammaln(u * u + 3), False),
    ],
)
def test_float32_keeps_its_digits(function, is_native, isa):
    kernel = formula(function).kernel
    y = np.concatenate([np.random.default_rng(3).normal(0, 3, 100), [0, 1e25]]).astype("f4")
    got = _core.evaluate(kernel, _core.ENERGY, (y, np.zeros_like(y), 1.0), ((1,),))
    wide = outputs(kernel, (y, 0, 1), [(1,)])
    assert got[0].dtype == np.float32
    assert kernel.has_float32 or not is_native
    with np.errstate(over="ignore"):
        assert_allclose(got, np.array(list(wide.values()), "f4"), rtol=1e-6)


def test_a_mixture_with_a_learned_weight_does_not_underflow():
    kernel = formula(lambda u, w: -np.log((1 - w) * np.exp(-u * u) + w * np.exp(-u * u / 9)), "w").kernel
    got = outputs(kernel, ([300, 1, 1e200], 0, 1, [0.1, 0, 0.1]), [(0,), (3,)])
    assert_allclose(got[()], [10_000 - np.log(0.1), 1, np.inf], rtol=1e-14)
    assert_allclose([got[0,][:2], got[3,][:2]], [[600 / 9, 2], [-10, 1 - np.exp(8 / 9)]], rtol=1e-14)
