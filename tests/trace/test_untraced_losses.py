"""Losses that cannot be traced, against the same losses traced."""

import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special
from trace_helpers import every_output, in_u, outputs

import gibbs
from gibbs._algorithms import outcomes
from gibbs._distribution.likelihood import batch_of


def slow(function, constructor=gibbs.from_residual, **options):
    with pytest.warns(gibbs.SlowLossWarning):
        loss = constructor(function, **options)
    assert not loss.compiled
    return loss


def on_arrays(function):
    return lambda *args, **shape: function(*[np.asarray(x, dtype=float) for x in args], **shape)


def huber(u, c):
    return 0.5 * u * u if abs(u) <= c else c * (abs(u) - 0.5 * c)


def swallowing(u):
    try:
        return math.fabs(u)
    except Exception:
        return 0.0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda u: huber(u, 1), "branches on a value"),
        (lambda u: math.hypot(u, 1), "turns a value into a float"),
        (swallowing, "turns a value into a float"),
        (lambda u: np.interp(u, [-9, 0, 9], [9, 0, 9], period=20), "calls np.interp"),
        (lambda u: np.arctan2(u, 2) ** 2, "calls arctan2"),
        (lambda u: np.log(special.i0(u)), "calls i0"),
        (lambda u: u * u + np.zeros(u.shape), r"reads the attribute \.shape"),
        (interpolate.CubicSpline([-9, -1, 0, 9], [5, 1, 0, 7]), "turns a value into a float"),
    ],
)
def test_it_warns_once_with_the_reason_and_is_still_right(function, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loss = gibbs.from_residual(function)
        got = loss.given(1.0, scale=2.0).energy([-4.0, 2.0, 5.0])
    (warning,) = caught
    assert (warning.category, warning.filename) == (gibbs.SlowLossWarning, __file__)
    with pytest.raises(gibbs.SlowLossWarning, match=reason):
        raise warning.message
    assert_array_equal(got, [function(np.float64(u)) for u in (-2.5, 0.5, 2)])


SMOOTH = {
    "student": lambda u, c: (c + 1) / 2 * np.log1p(u * u / c),
    "pseudo-huber": lambda u, c: c * c * (np.sqrt(1 + (u / c) ** 2) - 1),
    "power": lambda u, c: np.log1p(np.abs(u) ** c),
    "huber": lambda u, c: special.huber(c, u),
    "log-cosh": lambda u, c: np.log(np.cosh(u / c)) + 100,
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("residual", [True, False])
def test_every_derivative(name, residual):
    constructor = gibbs.from_residual if residual else gibbs.from_loss
    function = SMOOTH[name] if residual else lambda y, f, c: SMOOTH[name](y - f, c) + np.sin(f)
    args = np.random.default_rng(0).uniform([-6, -1, 0.5, 1.2], [6, 1, 2, 3], (300, 4)).T
    expected = outputs(constructor(function, c=1)._family.energy.kernel, args, every_output(4))
    got = outputs(slow(on_arrays(function), constructor, c=1)._family.energy.kernel, args, every_output(4))
    for output in got:
        tolerance = [1e-13, 1e-8, 1e-5][len(output)]
        assert_allclose(got[output], expected[output], rtol=tolerance, atol=tolerance, err_msg=str(output))


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda u: np.abs(u) + 0.3 * u, [0, 1e-9, -1e-9, 1e-3, 1e12]),
        (lambda u: np.abs(u) + 2 * u + np.exp(u), [0, 1e-7, -1e-7]),
        (lambda u: special.huber(1, u), [1 - 1e-3, 1 + 1e-3, 0]),
        (lambda u: np.maximum(np.abs(u) - 0.5, 0), [0.5, 0.5 + 1e-9, 0.5 - 1e-9, 0.2]),
        (lambda u: u * u + 3 * (u > 1), [1, 1 + 1e-12, 0.99]),
        (lambda u: np.log1p((u / 1e-6) ** 2), [3e-7, -2e-6, 1e-3]),
        (lambda u: np.log1p((u - 1000) ** 2), [1000.5, 997]),
        (lambda u: np.log(u) ** 2, [1e-100, 1e-8, 0.01, 1e50]),
        (lambda u: np.sqrt(np.abs(u)), [1e-10, -1e-4]),
    ],
)
def test_slopes_beside_kinks_jumps_and_narrow_features(function, points):
    _, slope, curvature = in_u(slow(on_arrays(function))._family.energy.kernel, points)
    _, expected_slope, expected_curvature = in_u(gibbs.from_residual(function)._family.energy.kernel, points)
    assert_allclose(slope, expected_slope, rtol=1e-7, atol=1e-10)
    assert_allclose(curvature, expected_curvature, rtol=1e-4, atol=1e-6)


def test_element_by_element_with_a_shape_per_sample():
    args = (np.array([-3, 0.2, 4]), 0, 1, np.array([1, 2, 3]))
    got = outputs(slow(huber, c=1)._family.energy.kernel, args, [(1,), (3,)])
    assert_allclose(list(got.values()), [[2.5, 0.02, 7.5], [1, -0.2, -3], [2, 0, 1]], atol=1e-11)


def test_arrays_are_used_where_the_function_takes_them():
    sizes = []

    def function(u, c):
        sizes.append(np.size(u))
        return np.abs(u) / math.gamma(c)

    loss = slow(function, c=3)
    sizes.clear()
    assert_array_equal(loss.given(0.0).energy(np.full(100, 4.0)), 2)
    assert sizes == [100]
    assert_array_equal(loss.given(0.0, c=[1, 3]).energy(4.0), [4, 2])


def test_differences_stay_inside_the_domain():
    loss = slow(lambda y, f: (math.log(y) - f) ** 2, gibbs.from_loss)
    assert outputs(loss._family.energy.kernel, (1e-5, 0, 1), [(0,)])[0,] == pytest.approx(
        2e5 * math.log(1e-5), rel=1e-8
    )


def test_overflow_is_nan_and_other_errors_reach_the_user():
    def function(u):
        if u == 7:
            raise LookupError("seven")
        return math.exp(u) + math.sqrt(u)

    loss = slow(function)
    assert_array_equal(loss.given(0.0).energy([0, 800, np.nan]), [1, np.nan, np.nan])
    assert [loss._family.energy.count_overflows(y, 0.0, 1.0) for y in (1.0, 800.0)] == [0, 1]
    with pytest.raises(LookupError, match="seven"):
        loss.given(0.0).energy([1, 7])
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        loss.given(0.0).energy([1, -1])


def test_the_function_cannot_change_the_callers_arrays():
    def function(u):
        u = np.asarray(u, dtype=float)
        u *= u
        return u

    y = np.array([1.0, 3.0])
    assert_allclose(in_u(slow(function)._family.energy.kernel, y), [[1, 9], [2, 6], [2, 2]], rtol=1e-9)
    assert_array_equal(y, [1, 3])


def test_it_pickles_if_its_function_does():
    loss = slow(huber, c=2)
    restored = pickle.loads(pickle.dumps(loss))
    assert (restored, hash(restored), restored.compiled) == (loss, hash(loss), False)
    assert restored.given(0.0).energy(3.0) == 4
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps(slow(lambda u: huber(u, 1)))


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("width", [1e-12, 1e-6, 1e6, 1e12])
def test_slopes_keep_their_digits_in_any_units(width):
    loss = gibbs.from_loss(lambda y, f: math.pow((y - f) / width, 2))
    wanted = [(0,), (1,), (1, 1)]
    found = outputs(loss._family.energy.kernel, (2 * width, 0.0, 1.0), wanted)
    assert_allclose([found[output] for output in wanted[:2]], [4 / width, -4 / width], rtol=1e-8)
    assert_allclose(found[1, 1], 2 / width**2, rtol=1e-5)


def test_a_gradient_stays_within_the_range_of_an_interpolator():
    loss = slow(interpolate.interp1d([-1, 0, 1], [1, 0, 1]), support=(-1, 1))
    edge = 0.5 / np.expm1(1)
    assert_allclose(loss.given(0.0).log_prob_and_grad(0.5, wrt=("f", "scale"))[1], [1, 2 * edge - 0.5])
    assert_allclose(loss.given(0.0).log_prob_grad_hess(0.5)[2], 2 * edge, rtol=1e-7)


@pytest.mark.parametrize("support", [(-1, 2), (0, np.inf), (-np.inf, 0.5), (0.3, 0.3001)])
@pytest.mark.parametrize("wanted", [["f", "f f", "scale", "f scale", "scale scale", "df"], ["f df", "f"]])
def test_derivatives_on_an_interval_match_the_built_in(support, wanted):
    loss = slow(lambda u, df: (df + 1) * math.log(math.hypot(1, u / df**0.5)), df=0.5, support=support)
    found, expected = (
        outcomes.derivatives(
            batch_of(each.given([-3.0, 0.2], scale=[0.7, 2.0])), 0.3, [tuple(w.split()) for w in wanted]
        )
        for each in (loss, gibbs.StudentT(0.5, support=support))
    )
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-5, atol=1e-6)
