"""Random traced expressions against NumPy, and their derivatives against finite differences."""

import numpy as np
import scipy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from trace_helpers import every_output, formula, outputs

from gibbs._expr.expression import Expression

# Each is bounded in slope for moderate arguments, so that errors are not amplified without limit.
OPERATIONS = {
    "add": lambda a, b, _: a + b,
    "subtract": lambda a, b, _: a - b,
    "multiply": lambda a, b, _: a * b,
    "divide": lambda a, b, _: a / (1 + b * b),
    "negative": lambda a, *_: -a,
    "absolute": lambda a, *_: abs(a),
    "square": lambda a, *_: a**2,
    "power": lambda a, b, _: (abs(a) + 0.5) ** np.tanh(b),
    "sqrt": lambda a, *_: np.sqrt(a * a + 0.3),
    "hypot": lambda a, b, _: np.hypot(a, np.hypot(b, 0.5)),
    "exp": lambda a, *_: np.exp(-a * a),
    "expm1": lambda a, *_: np.expm1(np.tanh(a)),
    "log": lambda a, *_: np.log(2 + a * a),
    "log1p": lambda a, *_: np.log1p(abs(a)),
    "logaddexp": lambda a, b, _: np.logaddexp(a, b),
    "logcosh": lambda a, *_: np.log(np.cosh(np.clip(a, -20, 20))),
    "minimum": lambda a, b, _: np.minimum(a, b),
    "maximum": lambda a, b, _: np.maximum(a, b),
    "where": lambda a, b, c: np.where(a > 0.37, b, c),
    "guard": lambda a, b, _: np.where(a > 0.61, np.log(a), b),
    "sign": lambda a, b, _: np.sign(a - 0.23) * b,
    "gammaln": lambda a, *_: special.gammaln(1 + np.hypot(a, 1)),
    "xlogy": lambda a, b, _: special.xlogy(a, 1.5 + b * b),
    "huber": lambda a, b, _: special.huber(1 + abs(a), b),
}
recent = st.integers(0, 6)
recipes = st.lists(
    st.tuples(st.sampled_from(list(OPERATIONS)), recent, recent, recent), min_size=1, max_size=7
)
seeded = settings(
    max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def cook(recipe, *arguments):
    values = [0.7, -1.3, *arguments[::-1]]
    for name, *operands in recipe:
        values.append(OPERATIONS[name](*[values[-1 - i % len(values)] for i in operands]))
    return values[-1]


def traced(recipe, residual):
    if residual:
        return formula(lambda u, c: cook(recipe, u, c), "c")
    return formula(lambda y, f, c: cook(recipe, y, f, c), "c", residual=False)


def by_numpy(recipe, residual, y, f, scale, c):
    with np.errstate(all="ignore"):
        return (cook(recipe, (y - f) / scale, c) if residual else cook(recipe, y, f, c)) + 0 * y


@seeded
@given(recipes, st.booleans())
def test_values_and_derivatives(recipe, residual):
    args = np.random.default_rng(0).uniform([-1.5, -1, 0.8, -1], [1.5, 1, 2, 2], (21, 4)).T
    kernel = traced(recipe, residual).kernel
    got = outputs(kernel, args, every_output(4))
    size = 1 + np.abs(list(got.values())).max(axis=0)
    assert_allclose(got[()] / size, by_numpy(recipe, residual, *args) / size, rtol=0, atol=1e-13)
    step = 1e-6
    for i in range(4):
        moved = [args + sign * step * np.eye(4)[:, [i]] for sign in (1, -1)]
        above, below = (outputs(kernel, point, [(j,) for j in range(4)]) for point in moved)
        above[()], below[()] = (by_numpy(recipe, residual, *point) for point in moved)
        for lower in above:
            expected = (above[lower] - below[lower]) / (2 * step)
            assert_allclose(got[tuple(sorted((i, *lower)))] / size, expected / size, rtol=0, atol=1e-7)


@seeded
@given(recipes)
def test_the_slope_at_a_tie_is_the_subgradient_nearest_zero(recipe):
    y, step = np.array([-1.3, -1, 0, 0.7, 1]), 1e-7
    left, middle, right = (by_numpy(recipe, True, y + offset, 0, 1, 1.0) for offset in (-step, 0, step))
    slopes = np.sort([(middle - left) / step, (right - middle) / step], axis=0)
    got = outputs(traced(recipe, True).kernel, (y, 0, 1, 1), [(0,)])[0,]
    continuous = np.abs(slopes).max(axis=0) < 1e3
    assert_allclose(got[continuous], np.clip(0, *slopes)[continuous], rtol=1e-4, atol=1e-4)


@seeded
@given(recipes)
def test_solved_roots_miss_no_sign_change(recipe):
    grid = np.linspace(-4, 4, 801) + 1e-4 * np.pi
    for switch in traced(recipe, True).switches:
        if switch.roots is not None:
            signs = np.sign(outputs(switch.kernel, (grid, 0.2, 1.1, 0.9), [])[()].round(12))
            roots = np.array([outputs(root, (0, 0.2, 1.1, 0.9), [])[()] for root in switch.roots])
            for i in np.flatnonzero(signs[:-1] * signs[1:] < 0):
                ends = outputs(switch.kernel, (np.linspace(grid[i], grid[i + 1], 101), 0.2, 1.1, 0.9), [])[()]
                jumps = np.abs(np.diff(ends)).max() > 0.3 * np.ptp(ends)
                assert jumps or ((grid[i] <= roots) & (roots <= grid[i + 1])).any()


@seeded
@given(recipes)
def test_the_text_of_an_expression_is_its_python(recipe):
    original = traced(recipe, True)
    assert Expression.checked(original.expression.steps, [0, 3]) == original.expression
    text = original.text({0: "u", 3: "c"})
    if "..." not in text:
        u = np.linspace(-2, 2, 9)
        with np.errstate(all="ignore"):
            got = eval(text, {"np": np, "scipy": scipy})(u, 0.9)
        assert_allclose(got, by_numpy(recipe, True, u, 0, 1, 0.9), rtol=1e-13)
