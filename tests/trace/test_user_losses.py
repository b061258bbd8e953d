"""from_residual and from_loss as objects: what traces, equality, repr, pickles and bad arguments."""

import copy
import math
import pickle
import pickletools

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import gibbs

U = np.array([-3, -1, -0.2, 0, 0.5, 1, 2.5])


def by_masks(u):
    out = np.empty_like(u)
    inside = np.abs(u) < 1
    out[inside] = 0.5 * u[inside] ** 2
    out[~inside] = np.abs(u[~inside]) - 0.5
    out[u > 2] += 1
    return out


def in_place(u):
    alias = u
    alias *= 2
    np.square(u, out=u, where=u > 0)
    return u


@pytest.mark.parametrize(
    "function",
    [
        by_masks,
        in_place,
        np.abs,
        lambda u: 3,
        lambda u: np.log1p(np.asarray(u) ** 2),
        lambda u: np.abs(np.asarray(u)) + u,
        lambda u: np.array([2.0]) * u * np.float32(0.1) + np.int64(3),
        lambda u: u * ((u > 0) + (u > -1)) + (u > 0) * 2 + ((u > 0) ^ (u > 1)).astype(float),
        lambda u: np.where(u, 1, 2) + np.where(~(u > 0) | (u > 2), u, 0),
        lambda u: np.select([u < 0, u < 1], [-u, u * u], 7),
        lambda u: np.piecewise(u, [u < 1, u < 0], [np.square, 4, lambda v: 3 * v]),
        lambda u: np.polyval([2, 0, -1, 3], u) + np.polyval(np.array([1.0, 2.0]), u),
        lambda u: u.clip(-1, 1) + np.clip(u, None, 0.3) + np.clip(u, 2, 1) + u.clip(max=0),
        lambda u: np.ones_like(u) + np.zeros_like(u) + np.full_like(u, 2.5) * np.copy(u),
    ],
)
def test_numpy_idioms_trace(function):
    loss = gibbs.from_residual(function)
    assert loss.compiled
    assert_allclose(loss.given(0.0).energy(U), function(U.copy()) + 0 * U, rtol=1e-14)


def test_the_function_is_called_once_and_its_closure_is_frozen():
    calls, width = [], np.array(2.0)

    def function(u):
        calls.append(u)
        return (u / width) ** 2

    loss = gibbs.from_residual(function)
    width[...] = 10
    assert loss.given(0.0).energy(4.0) == 4
    assert len(calls) == 1
    assert loss != gibbs.from_residual(function)


def test_losses_compare_by_their_expression():
    def stepwise(v, c):
        np.exp(v)
        size = np.abs(v)
        return np.log1p(size**c)

    loss = gibbs.from_residual(lambda u, c: np.log1p(abs(u) ** c), c=3)
    same = gibbs.from_residual(stepwise, c=3.0)
    assert (loss, hash(loss)) == (same, hash(same))
    others = [
        gibbs.from_residual(stepwise, c=2),
        gibbs.from_residual(stepwise, c=[3, 3]),
        gibbs.from_residual(stepwise, c=3, support=(0, 1)),
        gibbs.from_residual(stepwise, c=3, breakpoints=[1]),
        gibbs.from_residual(stepwise, c=3, bounds={"c": (1, np.inf)}),
        gibbs.from_residual(lambda u, c: np.log(abs(u) ** c), c=3),
        gibbs.from_norm(stepwise, c=3),
        gibbs.from_loss(lambda y, f, c: stepwise(y, c), c=3),
    ]
    assert len({loss, *others}) == 1 + len(others)


def examples():
    return [
        gibbs.from_residual(
            lambda u, c: np.where(u < -c, np.inf, -u * (1 - u) ** 2), c=3, bounds={"c": (1, None)}
        ),
        gibbs.from_residual(lambda u, c: scipy.special.xlogy(c, u * u), c=[1, 2, 3], breakpoints=[2, -1]),
        gibbs.from_loss(
            lambda y, f, c: abs(y - f) / c, c=2, support=(0, np.inf), breakpoints=lambda f, c: [f - c]
        ),
        gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1)),
        gibbs.from_norm(lambda r, c: r**c, c=1.5, breakpoints=lambda c: np.array([c, 2 * c])),
    ]


@pytest.mark.parametrize("index", range(5))
def test_a_lambda_pickles_by_public_names_and_its_repr_evaluates_back(index):
    loss = examples()[index]
    data = pickle.dumps(loss, protocol=2)
    names = {argument for op, argument, _ in pickletools.genops(data) if op.name == "GLOBAL"}
    assert all(name.startswith("gibbs ") and " _" not in name for name in names)
    restored = pickle.loads(data)
    assert (
        restored
        == loss
        == eval(
            repr(loss),
            vars(gibbs)
            | {n: getattr(gibbs, n) for n in gibbs.__all__ if "from" in n or n == "Integers"}
            | {"np": np, "scipy": scipy},
        )
    )
    assert_array_equal(*(each.given(np.full(3, 1.5)).energy([1, 2, 4]) for each in (restored, loss)))
    assert copy.deepcopy(loss) == loss


def test_the_first_pickle_format_opens():
    record = {
        "format": 1,
        "expression": (
            ("input", 0),
            ("absolute", 0),
            ("input", 3),
            ("power", 1, 2),
            ("constant", "0.5"),
            ("add", 3, 4),
        ),
        "shape": {"c": 3.0},
        "bounds": {"c": (1.0, math.inf)},
        "breakpoints": [(("input", 3),)],
        "support": None,
    }
    expected = gibbs.from_residual(
        lambda u, c: abs(u) ** c + 0.5, c=3, bounds={"c": (1, None)}, breakpoints=lambda c: c
    )
    assert gibbs.from_residual(record) == expected
    assert expected.__reduce__() == (gibbs.from_residual, (record,))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"format": 2}, "upgrade"),
        ({"expression": ()}, "corrupt"),
        ({"expression": None}, "corrupt"),
        ({"expression": (("input", 1),)}, "corrupt"),
        ({"expression": (("input", 4),)}, "corrupt"),
        ({"expression": (("constant", 1.0),)}, "corrupt"),
        ({"expression": (("constant", "one"),)}, "corrupt"),
        ({"expression": (("input", 0), ("exp", 1))}, "corrupt"),
        ({"expression": (("input", 0), ("exp", -1))}, "corrupt"),
        ({"expression": (("input", 0), ("add", 0))}, "corrupt"),
        ({"expression": (("input", 0), ("trap_nan", 0))}, "corrupt"),
        ({"expression": (("input", 0),) * 5000}, "too large"),
        ({"breakpoints": [(("input", 0),)]}, "corrupt"),
        ({"breakpoints": 3}, "corrupt"),
        ({"shape": None}, "corrupt"),
        ({"shape": {"c": math.nan}}, "c must be a number"),
    ],
)
def test_a_corrupt_pickle_is_refused(damage, message):
    constructor, (record,) = gibbs.from_residual(lambda u, c: c * u * u, c=1).__reduce__()
    with pytest.raises(ValueError, match=message):
        constructor(record | damage)


def test_an_endless_expression_is_refused():
    def endless(u):
        while True:
            u = u * u + 1

    with pytest.raises(ValueError, match="more than 4096 operations"):
        gibbs.from_residual(endless)


def test_a_repr_stays_short_however_often_values_are_reused():
    def doubling(u):
        for _ in range(200):
            u = np.tanh(u) + u
        return u

    assert len(repr(gibbs.from_residual(doubling))) < 500


def test_a_loss_is_immutable_and_shows_its_shapes():
    c = np.array([1.0, 2.0])
    loss = gibbs.from_residual(lambda u, c: c * u * u, c=c)
    c[0] = 5
    assert_array_equal([loss.c, loss.shape["c"]], [[1, 2], [1, 2]])
    with pytest.raises(AttributeError, match="immutable"):
        loss.c = 3
    with pytest.raises(AttributeError, match="no attribute 'd'"):
        loss.d  # noqa: B018


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        *[
            ({name: 1}, ValueError, f"may not be named '{name}'")
            for name in ("scale", "f", "y", "event_ndim", "weights")
        ],
        ({"c": "big"}, TypeError, "c must hold real numbers"),
        ({"c": np.nan}, ValueError, "c must be a number"),
        ({"c": []}, ValueError, "empty"),
        ({f"c{i}": 1 for i in range(11)}, ValueError, "at most 10"),
        ({"bounds": {"d": (0, 1)}}, ValueError, "bounds names 'd'"),
        ({"c": 1, "bounds": {"c": (2, 1)}}, ValueError, "low < high"),
        ({"c": 1, "bounds": {"c": 3}}, ValueError, "low < high"),
        ({"bounds": (0, 1)}, TypeError, "bounds must be a dict"),
        ({"breakpoints": [0, np.nan]}, ValueError, "breakpoints must be numbers; got nan at index 1"),
        ({"breakpoints": [[0], [1]]}, ValueError, "flat"),
        ({"breakpoints": "0"}, TypeError, "breakpoints must hold real numbers"),
        ({"breakpoints": lambda d: [d]}, TypeError, "'d'"),
        ({"support": (1, 0)}, ValueError, "support"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        gibbs.from_residual(lambda u, **_: u * u, **options)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (2.0, TypeError, "fn must be a function"),
        (lambda u, c: c * u, TypeError, "missing 1 required positional argument: 'c'"),
        (lambda u: None, TypeError, "must return real numbers"),
        (lambda u: 1j * u, TypeError, "must return real numbers"),
        (lambda u: np.arange(5) * u, ValueError, "must be a named shape"),
        (lambda u: (u - np.mean(u)) ** 2, ValueError, "each sample alone"),
        (lambda u: {}["key"], KeyError, "key"),
    ],
)
def test_bad_functions(function, error, message):
    with pytest.raises(error, match=message):
        gibbs.from_residual(function)


def test_a_general_loss_has_no_scale():
    with pytest.raises(TypeError, match="no scale"):
        gibbs.from_loss(lambda y, f: (y - f) ** 2).given(0.0, scale=2.0)


def test_breakpoints_follow_f_and_the_shapes():
    def smooth(y, f, c, d):
        return (y - f) ** 2

    f = np.array([0.0, 10.0])
    for points in (
        lambda f, c: [f - c, f + c],
        lambda f, **shape: [f - math.fabs(shape["c"]), f + shape["c"]],
    ):
        loss = gibbs.from_loss(smooth, breakpoints=points, c=1, d=0)
        assert_array_equal(
            loss._family.energy.breakpoints(f, loss.shape | {"c": np.array([1.0, 2.0])}), [[-1, 8], [1, 12]]
        )
    assert gibbs.from_loss(smooth, breakpoints=lambda d: d + 1, c=1, d=2)._family.energy.breakpoints(
        f, {"c": 1, "d": 2}
    ) == [3]
    ragged = gibbs.from_loss(smooth, breakpoints=lambda f: [1, f] if f > 0 else [1], c=1, d=0)
    assert_array_equal(ragged._family.energy.breakpoints(f, ragged.shape), [[1, 1], [np.nan, 10]])


def test_overflow_is_told_from_a_wall():
    loss = gibbs.from_residual(lambda u: np.where(u < 0, np.inf, u * u / 1e100))
    assert [loss._family.energy.count_overflows(y, 0.0, 1.0) for y in (-1.0, 1e200, 1e250)] == [0, 0, 1]


def test_underflow_is_told_from_a_wall():
    loss = gibbs.from_residual(lambda u: -np.log(np.exp(-u) ** 3))
    assert [loss._family.energy.count_overflows(y, 0.0, 1.0) for y in (1000.0, 1e200)] == [0, 1]
