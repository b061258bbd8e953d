"""The vector exp, expm1, log and log1p against mpmath."""

import runpy
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from gibbs import _core
from gibbs._native.builtin import VectorFunction

ROOT = Path(__file__).parents[2]
each_function = pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
both_types = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def apply(name, x):
    return _core.evaluate(VectorFunction(name), 0, (0.0, x))


def points(name, dtype, n):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    least, greatest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    sizes = np.exp(rng.uniform(least, greatest, n))
    near_one = np.exp(rng.uniform(np.log(float(info.eps)), 0, n))
    ends = [
        info.smallest_subnormal,
        info.tiny,
        info.max,
        info.max / 8,
        info.max / 7.9,
        info.max / 1.3,
        2**0.5,
        0.5**0.5,
    ]
    if name.startswith("exp"):
        steps = np.log(2) * np.outer([1, 1 / 16], np.arange(-40, 40) + 0.5).ravel()
        x = [
            rng.uniform(least - 2, greatest, n),
            rng.uniform(-2, 2, n),
            near_one,
            -sizes,
            sizes[sizes < 1],
            steps,
        ]
        x.append([greatest * (1 - 2 * float(info.eps)), least, 49.99, 50.01, -50.01])
    else:
        # Errors are largest half way between the entries of a table, and most so beside 1.
        between = np.arange(33, 128) / 64 * (1 + 1e-3 * rng.uniform(-1, 1, (n // 100, 1)))
        x = [sizes, rng.uniform(0, 3, n), 1 + near_one, 1 - near_one / 2, ends]
        x.append(between.ravel() - (name == "log1p"))
        x += [-sizes[sizes < 0.9], near_one - 1, rng.uniform(-0.5, 0.5, n)] if name == "log1p" else []
    x = np.concatenate(x).astype(dtype)
    return x[x > -1e4]


@cache
def truth(name, dtype):
    x = points(name, dtype, 1500)
    with mp.workdps(40):
        exact = [getattr(mp, name)(mp.mpf(float(v))) for v in x]
        nearest = np.array([float(e) for e in exact]).astype(dtype)
        ulp = np.spacing(np.abs(nearest))
        offsets = [float((e - float(v)) / float(u)) for e, v, u in zip(exact, nearest, ulp, strict=True)]
    return x, nearest, ulp, np.array(offsets)


@each_function
@both_types
def test_within_3_ulp(name, dtype, isa):
    x, nearest, ulp, offsets = truth(name, dtype)
    errors = np.abs((apply(name, x) - nearest) / ulp - offsets)
    assert errors.max() <= 3, x[errors.argmax()]


@each_function
def test_float32_densely(name, isa):
    x = points(name, np.float32, 200_000)
    exact = getattr(np, name)(x.astype(float))
    assert np.max(np.abs(apply(name, x) - exact) / np.spacing(np.abs(exact).astype(np.float32))) <= 3


@each_function
@both_types
def test_special_values(name, dtype, isa):
    huge = np.finfo(dtype).max
    x = [np.nan, np.inf, -np.inf, 0.0, -0.0, -huge, -1e4]
    x += {"log": [1, -1], "log1p": [-1, -1.5]}.get(name, [huge, 1e4, np.log(float(huge)) + 0.001])
    x = np.array(x, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    found = apply(name, x)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def test_coefficients_are_the_generators():
    generator = runpy.run_path(str(ROOT / "tools/make_coefficients.py"))
    assert generator["header"]() == generator["HEADER"].read_text()
    assert generator["module"]() == generator["MODULE"].read_text()
    assert generator["rules"]() == generator["RULES"].read_text()
