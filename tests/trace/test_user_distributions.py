"""The distributions of users' losses, against the built-ins and against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs
from gibbs._algorithms import outcomes
from gibbs._distribution.likelihood import batch_of

TWINS = {
    "df": (gibbs.StudentT(3.0), lambda u, df: (df + 1) / 2 * np.log1p(u * u / df)),
    "delta": (gibbs.Huber(1.3), lambda u, delta: special.huber(delta, u)),
    "tau": (gibbs.Pinball(0.8), lambda u, tau: u * (tau - (u < 0))),
    "epsilon": (gibbs.EpsilonInsensitive(0.4), lambda u, epsilon: np.maximum(np.abs(u) - epsilon, 0)),
    "p": (gibbs.Power(2.5), lambda u, p: np.abs(u) ** p),
}
Y, F = np.array([-4, -0.3, 0.5, 1.2, 9]), np.array([0, 0.2, 0.5, -1, 2])


def all_derivatives(loss, name):
    wanted = [("f",), ("scale",), (name,), ("f", "f"), ("f", "scale"), ("scale", name), (name, name)]
    return np.hstack(outcomes.derivatives(batch_of(loss.given(F, scale=1.5)), Y, wanted))


@pytest.mark.parametrize("name", TWINS)
def test_a_traced_twin_of_a_built_in(name, isa):
    built_in, function = TWINS[name]
    twin = gibbs.from_residual(function, **built_in.shape)
    assert_allclose(all_derivatives(twin, name), all_derivatives(built_in, name), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", TWINS)
def test_an_untraced_twin_of_a_built_in(name):
    built_in, function = TWINS[name]
    with pytest.warns(gibbs.SlowLossWarning):
        twin = gibbs.from_residual(
            lambda u, **shape: function(np.asarray(u, float), **shape), **built_in.shape
        )
    got, expected = (
        loss.given(F, scale=1.5).log_prob_and_grad(Y, ("f", "scale", name)) for loss in (twin, built_in)
    )
    assert_allclose(got[0], expected[0], rtol=1e-9)
    assert_allclose(np.hstack(got[1]), np.hstack(expected[1]), rtol=1e-6, atol=1e-8)


def test_a_general_loss_is_a_poisson():
    loss = gibbs.from_loss(lambda y, f: special.gammaln(y + 1) - y * f, support=gibbs.Integers(0))
    y, f = np.array([0, 3, 40]), np.array([-1, 1, 3.5])
    expected = stats.poisson.logpmf(y, np.exp(f)), y - np.exp(f), -np.exp(f)
    assert_allclose(loss.given(f).log_prob_grad_hess(y), expected, rtol=1e-8)


def test_a_heavy_tail_beyond_an_overflow_error():
    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_residual(lambda u: 0.51 * math.log1p(u**2))
    assert loss.given(0.0).log_partition() == pytest.approx(4.61887100303692, rel=1e-8)


def test_an_error_in_the_function_comes_out_of_the_integrator():
    def function(u):
        if u > 50:
            raise LookupError("too far")
        return u * u

    with pytest.warns(gibbs.SlowLossWarning), pytest.raises(LookupError, match="too far"):
        gibbs.from_residual(function).given(0.0).log_partition()


def test_the_same_bits_on_any_number_of_threads(set_threads):
    y = np.random.default_rng(0).integers(-5, 5, 100_000) / 2
    results = []
    for count in (1, 3):
        set_threads(count)
        p = gibbs.from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=2.5).given(np.zeros_like(y))
        logp, gradients = p.log_prob_and_grad(y, ("f", "c"), reduce="sum")
        results.append(np.hstack([logp, *gradients]))
    assert_array_equal(*results)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", TWINS)
def test_subtracting_log_z_in_the_program_changes_no_bit(name, dtype):
    built_in, function = TWINS[name]
    p = gibbs.from_residual(function, **built_in.shape).given(F.astype(dtype), scale=1.5)
    logp, (grad, _) = p.log_prob_and_grad(Y.astype(dtype), ("f", name))
    assert_array_equal(p.log_prob_and_grad(Y.astype(dtype)), (logp, grad))


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("wrt", [("f",), ("f", "scale")])
@pytest.mark.parametrize("prepare", [lambda u: u, lambda u: np.asarray(u, float)])
def test_an_infinite_outcome_is_outside_the_support(prepare, wrt):
    p = gibbs.from_residual(lambda u: prepare(u) ** 2 - u).given([0, 0, np.nan], scale=2.0)
    logp, (grad, *_) = p.log_prob_and_grad([np.inf, -np.inf, np.inf], wrt)
    assert_array_equal([logp, grad], [[-np.inf, -np.inf, np.nan], [0, 0, np.nan]])


def test_a_narrow_component_far_from_the_rest():
    loss = gibbs.from_residual(lambda u: -np.logaddexp(-np.log1p(u * u), -((u - 1234.5) ** 2)))
    assert loss.given(0.0).log_partition() == pytest.approx(math.log(math.pi + math.sqrt(math.pi)), rel=1e-10)


def test_more_kinks_than_the_integrator_takes_breakpoints():
    knots = np.linspace(-1, 1, 300)
    loss = gibbs.from_residual(lambda u: sum(np.abs(u - knot) for knot in knots) / 300)
    heights = np.abs(knots[:, None] - knots).mean(axis=1)
    rises = np.diff(heights)
    inside = np.exp(-heights[:-1]) * np.diff(knots) * special.exprel(-rises)
    assert loss.given(0.0).log_partition() == pytest.approx(
        math.log(inside.sum() + 2 * math.exp(-1)), rel=1e-9
    )
