"""The kinks and jumps that a trace shows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from trace_helpers import formula, outputs


def places(traced, f=0.0, *shapes):
    roots = np.array(traced.roots(f, shapes), float)
    return np.unique(roots[np.isfinite(roots)].round(12))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda u, c: np.abs(u - c), [2]),
        (lambda u, c: np.maximum(np.abs(u) - c, 0), [-2, 0, 2]),
        (lambda u, c: special.huber(c, u), [-2, 0, 2]),
        (lambda u, c: np.minimum(u * u, 100), [-10, 10]),
        (lambda u, c: np.minimum(u * u, (u - 1000) ** 2), [500]),
        (lambda u, c: np.maximum(0.9 * u, -0.1 * u), [0]),
        (lambda u, c: np.maximum(u * u, u + c), [-1, 2]),
        (lambda u, c: np.sqrt(np.abs(u - 0.5)), [0.5]),
        (lambda u, c: np.clip(u / c, -1, 3) ** 2, [-2, 6]),
        (lambda u, c: np.where((u > 1) & (u < c), 0, u * u), [1, 2]),
        (lambda u, c: np.abs(np.abs(u) - c) ** c, [-2, 0, 2]),
        (lambda u, c: np.minimum(np.log1p(u * u), np.log(10)), [-3, 3]),
        (lambda u, c: np.maximum(np.hypot(u, 3), 5), [-4, 4]),
        (lambda u, c: np.abs(u * (u - c) * (u + 7)), [-7, 0, 2]),
        (lambda u, c: np.minimum(np.abs(u) ** 3, 8), [-2, 0, 2]),
        (lambda u, c: np.maximum(np.abs(u), -c), [0]),
    ],
)
def test_roots_in_closed_form(function, expected):
    assert_allclose(places(formula(function, "c"), 0.0, 2.0), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, c: np.log1p(u * u / c),
        lambda u, c: np.sqrt(1 + u * u),
        lambda u, c: np.sqrt(c * c + u * u),
        lambda u, c: (1 + (u / c) ** 2) ** c,
        lambda u, c: np.abs(c) * u**4 + np.maximum(np.exp(u), 0),
    ],
)
def test_a_smooth_loss_has_no_switches(function):
    assert formula(function, "c").switches == ()


def test_kinks_are_told_from_jumps_and_inner_switches_come_first():
    inner, outer = formula(lambda u, c: np.abs(u) + (np.abs(u) > c), "c").switches
    assert (inner.jump, inner.moves, outer.jump, outer.moves) == (False, {1, 2}, True, {1, 2, 3})
    assert outputs(outer.kernel, (7, 1, 2, 0.5), [(1,), (3,)]) == {(): 2.5, (1,): -0.5, (3,): -1}
    moves = [outputs(root, (np.nan, 1, 2, 0.5), [(1,), (2,), (3,)]) for root in outer.roots]
    assert [list(move.values()) for move in moves] == [[0, 1, -0.5, -2], [2, 1, 0.5, 2]]


def test_roots_follow_each_sample_of_a_general_loss():
    (root,) = formula(lambda y, f: np.abs(np.log(y) - f), residual=False).roots(np.array([0, 1.5]), ())
    assert_allclose(root, np.exp([0, 1.5]), rtol=1e-15)


def test_a_switch_with_no_closed_form_says_so():
    (switch,) = formula(lambda u: np.maximum(u * u, np.exp(u))).switches
    assert switch.roots is None
