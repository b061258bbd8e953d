"""The built-in scalar losses keep their relative accuracy from the tiny to the huge."""

from functools import cache
from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
import pytest
from matrix import BY_NAME
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal

import gibbs
from gibbs import _core

LOG_Z = {
    "squared": lambda: mp.log(mp.pi) / 2,
    "absolute": lambda: mp.log(2),
    "log_cosh": lambda: mp.log(mp.pi),
    "huber": lambda d: mp.log(mp.sqrt(2 * mp.pi) * mp.erf(d / mp.sqrt(2)) + 2 / d * mp.exp(-d * d / 2)),
    "pinball": lambda tau: -mp.log(tau * (1 - tau)),
    "student": lambda df: mp.log(df * mp.pi) / 2 + mp.loggamma(df / 2) - mp.loggamma((df + 1) / 2),
    "epsilon": lambda epsilon: mp.log(2 * (1 + epsilon)),
    "power": lambda p: mp.log(2) + mp.loggamma(1 + 1 / p),
}
SHAPES = {
    "huber": [1e-9, 0.3, 1.345, 30.0],
    "pinball": [1e-12, 0.3, 1 - 2**-40],
    "student": [1e-6, 1.0, 4.5, 19.5, 20.5, 1e4, 2.0**50],
    "epsilon": [1e-9, 0.4, 1e6],
    "power": [0.05, 0.7, 1.5, 2.0, 3.0],
    "barron": [-30.0, -2.0, -0.14, -1e-9, 1e-40, 1e-9, 0.5, 1.0, 2 - 1e-9, 2 + 1e-3, 4.0],
}
SETTINGS = [(name, (value,)) for name, values in SHAPES.items() for value in values]
SETTINGS += [("squared", ()), ("absolute", ()), ("log_cosh", ())]


def exactly(function, args, orders=None):
    with mp.workdps(120):
        args = [mp.mpf(float(a)) for a in args]
        return float(
            function(*args) if orders is None else mp.diff(function, args, orders, h=mp.mpf(10) ** -32)
        )


@cache
def energy_and_slope(name, shape, dtype):
    sizes = [
        1e-140,
        1e-20,
        1e-7,
        0.01,
        0.7,
        3,
        9.9,
        10.1,
        21,
        1e3,
        1e9,
        1e60,
        1e150,
        1e153,
        1.2e154,
        1e160,
        1e300,
    ]
    with np.errstate(over="ignore"):
        u = np.array([s * sign for s in sizes for sign in (1, -1)]).astype(dtype)
    u = u[np.isfinite(u) & (u != 0)]
    energy = BY_NAME[name].energy
    with mp.workdps(400):
        args, step = [mp.mpf(0), mp.mpf(1), *map(mp.mpf, shape)], mp.mpf(10) ** -30
        points = [mp.mpf(float(x)) for x in u]
        values = [energy(x, *args) for x in points]
        slopes = [
            (energy(x * (1 + step), *args) - v) / (x * step) for x, v in zip(points, values, strict=True)
        ]
    return u, np.array(values, float), np.array(slopes, float)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("name", "shape"), SETTINGS, ids=str)
def test_energy_and_slope_over_the_whole_range(name, shape, dtype, isa):
    u, value, slope = energy_and_slope(name, shape, dtype)
    loss = BY_NAME[name].loss
    found = _core.evaluate(
        loss._family.energy.kernel,
        _core.ENERGY,
        (u, dtype(0), 1.0, *shape),
        ((0,),),
        signature=loss._family.signature,
    )
    for got, expected in zip(found, (value, slope), strict=True):
        with np.errstate(over="ignore"):
            expected = expected.astype(dtype)
        assert_allclose(got, expected, rtol=1e-12 if dtype == np.float64 else 2e-5, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize(("name", "shape"), [s for s in SETTINGS if s[0] in LOG_Z], ids=str)
def test_log_z_and_its_derivatives(name, shape, isa):
    loss = BY_NAME[name].loss
    wanted = ((3,), (3, 3)) if shape else ((2,),)
    for args in shape, [np.full(2, value) for value in shape]:
        found = _core.evaluate(
            loss._family.energy.kernel, _core.LOG_PARTITION, (0.0, 0.0, 1.0, *args), wanted
        )
        assert_allclose(found[0], exactly(LOG_Z[name], shape), rtol=1e-13)
        for order in (1, 2) if shape else ():
            assert_allclose(found[order], exactly(LOG_Z[name], shape, [order]), rtol=1e-11, atol=1e-80)


@cache
def all_derivatives(name, point):
    wanted = [(i,) for i in range(len(point))] + list(combinations_with_replacement(range(len(point)), 2))
    orders = [[w.count(i) for i in range(len(point))] for w in wanted]
    return tuple(wanted), [exactly(BY_NAME[name].energy, point, order) for order in orders]


@pytest.mark.parametrize(("name", "shape"), [*SETTINGS, ("binary", ())], ids=str)
def test_every_first_and_second_derivative(name, shape, isa):
    for f in -0.2, 7.0:
        point = (0.75, f, 1.5, *shape)
        wanted, expected = all_derivatives(name, point)
        found = _core.evaluate(BY_NAME[name].loss._family.energy.kernel, _core.ENERGY, point, wanted)[1:]
        assert_allclose(found, expected, rtol=1e-9, atol=1e-45)


@pytest.mark.parametrize("n", [5, 300])
def test_barron_subtracts_its_one_log_z_in_the_kernel(n, isa):
    y = np.append(np.linspace(-9, 9, n), [inf, np.nan])
    loss, root = gibbs.Barron(2.0), np.hypot(1, y[:n] / 3)
    assert_allclose(loss.given(0.0).log_prob(y[:n]), -(y[:n] ** 2 + np.log(2 * np.pi)) / 2, rtol=1e-10)
    # The same object at another alpha: pseudo-Huber, whose Z is 2 e K1(1).
    expected = -root - float(mp.log(6 * mp.besselk(1, 1))), y[:n] / 9 / root
    p = loss.given(np.zeros(n + 2), scale=3.0, alpha=1.0)
    assert_allclose(p.log_prob_and_grad(y), np.hstack([expected, [[-inf, np.nan], [0, np.nan]]]), rtol=1e-10)


def test_barron_at_its_special_points(isa):
    u = np.array([0.0, 0.5, -3.0, 1e200])
    assert_allclose(
        gibbs.Barron(0.0).given(0.0).energy(u), [0, *np.log1p(u[1:3] ** 2 / 2), 400 * np.log(10) - np.log(2)]
    )
    assert_array_equal(gibbs.Barron(2.0).given(0.0).energy(u), [0, 0.125, 4.5, inf])
    at_two, inside = (
        _core.evaluate(
            gibbs.Barron()._family.energy.kernel, _core.ENERGY, (3.0, 0.0, 1.0, alpha), ((3,), (3, 3))
        )[1:]
        for alpha in (2.0, 2 - 1e-6)
    )
    assert at_two == inside


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (gibbs.AbsoluteError(), 0.0),
        (gibbs.Pinball(0.9), 0.0),
        (gibbs.EpsilonInsensitive(0.5), -0.5),
        (gibbs.Power(1.0), 0.0),
        (gibbs.Power(0.5), 0.0),
    ],
    ids=repr,
)
def test_gradient_at_a_kink_is_the_subgradient_nearest_zero(loss, y, isa):
    assert loss.given(0.0).log_prob_and_grad(y, ("f", "y", "scale"))[1] == (0, 0, -1)


@pytest.mark.parametrize("name", [*LOG_Z, "barron", "poisson"])
def test_infinite_outcome_is_outside_the_support(name, isa):
    value, grad, hess = BY_NAME[name].loss.given([0.0, 0.0]).log_prob_grad_hess([inf, -inf])
    assert_array_equal([value, grad, hess], [[-inf, -inf], [0, 0], [0, 0]])
    assert_array_equal(BY_NAME[name].loss.given([inf, -inf]).log_prob(1.0), -inf)


@pytest.mark.parametrize("name", [*LOG_Z, "binary", "poisson"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sample_does_not_depend_on_its_neighbours(name, dtype, isa):
    y, f, options = BY_NAME[name].draw(100, dtype)
    expected = BY_NAME[name].loss.given(f, **options).log_prob_grad_hess(y)
    f[-1] = np.nan
    for n in (1, 7, 33, 65, 100):
        found = BY_NAME[name].loss.given(f[:n], **options).log_prob_grad_hess(y[:n])
        assert_array_equal(np.array(found)[:, :99], np.array(expected)[:, : min(n, 99)])


@pytest.mark.parametrize("name", ["log_cosh", "power", "barron", "binary", "poisson"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_two_passes_agree_with_one_at_the_ends_of_a_strip(name, dtype, isa):
    y, f, options = BY_NAME[name].draw(512, dtype)
    y *= 5 if name == "poisson" else 1
    # A NaN sends its block through the careful loop, which makes one pass.
    spoilt = BY_NAME[name].loss.given(np.append(f[:-1], dtype(np.nan)), **options).log_prob_and_grad(y)
    for n in (63, 64, 65, 127, 129, 255, 256, 257, 289, 511):
        found = BY_NAME[name].loss.given(f[:n], **options).log_prob_and_grad(y[:n])
        assert_array_equal(found, np.array(spoilt)[:, :n])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_root_of_the_largest_numbers(dtype, isa):
    # One at a time, since a neighbour that is not finite would bring the careful loop.
    p = gibbs.Power(0.5).given(dtype(0))
    for y in (np.finfo(dtype).max * np.linspace(0.5, 1, 33)).astype(dtype):
        assert_allclose(p.energy(y), np.sqrt(y), rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [5e-324, 1e-310, 1e-300, 1e300, 1.5e308])
def test_extreme_scales(scale, isa):
    for given in scale, np.array([scale, scale]):
        found = gibbs.AbsoluteError().given(0.0, scale=given).log_prob([0.0, scale])
        assert_allclose(found, -np.log(2) - np.log(scale) - np.array([0, 1]), rtol=1e-14)


def test_difference_that_overflows_before_it_is_scaled(isa):
    assert_allclose(gibbs.SquaredError().given(-1e308, scale=1e308).energy(1e308), 4, rtol=1e-14)
    assert_allclose(gibbs.SquaredError().given(np.float32(-3e38), scale=1e5).energy(np.float32(3e38)), inf)
    assert_allclose(gibbs.AbsoluteError().given(np.float32(-3e38), scale=4).energy(np.float32(3e38)), 1.5e38)


def test_student_at_infinite_and_huge_df(isa):
    for df in inf, 1e300:
        value, grads = gibbs.StudentT(df).given(0.0).log_prob_and_grad(3.0, ("f", "df"))
        assert_allclose([value, *grads], [-4.5 - np.log(2 * np.pi) / 2, 3, 0], rtol=1e-15, atol=1e-300)
    assert_allclose(gibbs.StudentT(2.0**50).given(0.0).log_prob(1.0), -1.4189385332046731, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_confident_binary_predictions(dtype, isa):
    z = np.array([-80.0, -40, -17, -1e-3, 0, 5, 40, 80], dtype)
    for y in 0, 1:
        value, grad, hess = gibbs.BinaryCrossEntropy().given(z).log_prob_grad_hess(np.full(8, y))
        for order, found in enumerate([value, grad, hess]):
            expected = [-exactly(BY_NAME["binary"].energy, (y, x, 1), [0, order, 0]) for x in z]
            assert_allclose(found, expected, rtol=1e-14 if dtype == np.float64 else 1e-6)


def test_infinite_binary_logits(isa):
    p = gibbs.BinaryCrossEntropy().given([-inf, inf, -inf, inf], scale=np.ones(4))
    value, grads = p.log_prob_and_grad([0, 1, 1, 0], ("f", "scale"))
    assert_array_equal(value, [0, 0, -inf, -inf])
    assert_array_equal(grads, 0)


def test_poisson_from_tiny_to_huge_rates(isa):
    for f in -800.0, -720.0, -700.0, -30.0, 0.3, 2.2, 3.3, 3.5, 9.0, 25.0, 31.7, 35.0:
        rate = np.exp(f)
        y = np.unique(np.round([*range(35), rate + 3 * rate**0.5, *rate * np.linspace(0.5, 2, 16)]))
        expected = [-exactly(BY_NAME["poisson"].energy, (k, f, 1)) for k in y]
        # A rounding of the rate moves the answer by that times y - rate.
        allowed = 1e-14 * np.abs(expected) + 1e-15 * np.abs(y - rate)
        assert np.all(np.abs(gibbs.Poisson().given(f).log_prob(y) - expected) <= allowed)
    assert_array_equal(gibbs.Poisson().given([-inf, -inf, 800.0]).log_prob([0, 1, 3]), [0, -inf, -inf])
    assert_array_equal(
        gibbs.Poisson().given([-inf, inf, inf]).log_prob([40, 40, np.nan]), [-inf, -inf, np.nan]
    )
    assert_array_equal(gibbs.Poisson().given([1.0, 1.0]).log_prob_and_grad([-1, 0.5]), [[-inf, -inf], [0, 0]])


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: gibbs.SquaredError().given(np.zeros(3), event_ndim=1).log_partition(), 1.7170948287741004),
        (
            lambda: gibbs.AbsoluteError().given(np.zeros(3), event_ndim=1).log_prob(np.ones(3)),
            -5.079441541679836,
        ),
        (lambda: gibbs.Huber(1.345).given(0.0, scale=0.125).log_partition(), -1.100843347107999),
        (lambda: gibbs.Pinball(0.9).given(1.0, scale=2.0).log_prob(-3.0), -3.3010927892118174),
        (
            lambda: gibbs.LogCosh().given(0.0).energy([1e-06, 1000]),
            [4.999999999999166e-13, 999.3068528194401],
        ),
        (lambda: gibbs.Poisson().given(25.0).log_prob(72004899337), -13.418938533204184),
        (lambda: gibbs.BinaryCrossEntropy().given(-4000.0).energy(1), 4000.0),
        (
            lambda: gibbs.BinaryCrossEntropy().given([-40.0, 40.0, -inf]).energy([0, 1, 0]),
            [4.248354255291589e-18, 4.248354255291589e-18, 0.0],
        ),
    ],
)
def test_known_values(compute, expected, isa):
    assert_allclose(compute(), expected, rtol=1e-12)
