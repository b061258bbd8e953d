"""JAX's operations give what the kernels give, for every loss."""

import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matrix import BY_NAME, CASES
from numpy.testing import assert_allclose

import gibbs
from gibbs.jax import log_prob

INF, NAN = math.inf, math.nan
EXACT = {"rtol": 1e-8, "atol": 1e-8}
EXAMPLES = Path(__file__).parents[2] / "examples"


def compiled(function, *args):
    """XLA's optimisations would take most of the time."""
    lowered = jax.jit(function).lower(*args)
    assert "callback" not in lowered.as_text()
    return lowered.compile({"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False})(*args)


def with_gradients(loss, y, given):
    value, pull_back = jax.vjp(lambda given: log_prob(loss, y, **given), given)
    return value, pull_back(jnp.ones_like(value))[0]


def assert_agree(loss, y, given, **tolerance):
    value, gradients = compiled(lambda *args: with_gradients(loss, *args), y, given)
    assert value.dtype == given["f"].dtype
    wide = {name: x.astype(float) for name, x in given.items()}
    expected, slopes = loss.given(**wide).log_prob_and_grad(y, wrt=tuple(given))
    assert_allclose(value, expected, **tolerance)
    for name, slope in zip(given, slopes, strict=True):
        assert_allclose(gradients[name], slope, **tolerance, err_msg=name)


def arguments(case, n=6, dtype=np.float64):
    y, f, _ = case.draw(n, dtype)
    return y, {"f": f, **case.per_sample(n, dtype)}


def some(*names):
    return pytest.mark.parametrize("case", [BY_NAME[name] for name in names], ids=names)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients(case, x64):
    assert_agree(case.loss, *arguments(case), **EXACT)


@some("huber", "few_classes", "interval")
def test_float32_is_the_default(case):
    assert_agree(case.loss, *arguments(case, dtype=np.float32), rtol=2e-5, atol=5e-6)


def test_float32_keeps_its_digits_where_the_plain_formula_cancels():
    given = {"f": np.zeros(7, np.float32), "concentration": np.float32(10 ** np.arange(7))}
    assert_agree(gibbs.Gamma(), np.full(7, 1.001, np.float32), given, rtol=1e-5, atol=1e-6)


@some("weibull", "ordinal", "tweedie")
def test_censored(case, x64):
    y, given = arguments(case)
    y = gibbs.Censored(y - np.array([0, 0, INF, 1, 0.01, INF]), y + np.array([0, INF, 0, 1, 0, INF]))
    assert_agree(case.loss, y, given, **EXACT)


def test_a_narrow_range_in_float32():
    y = gibbs.Censored(np.float32(1), np.float32(1 + 10.0 ** np.arange(-6, 0)))
    assert_agree(gibbs.Normal(), y, {"f": np.zeros(6, np.float32)}, rtol=1e-4)


def test_a_mixture(x64):
    f, scale, logits = np.random.default_rng(0).uniform(0.5, 2, (3, 4, 2))
    assert_agree(
        gibbs.Mixture(gibbs.Huber()), np.arange(4.0), {"f": f, "scale": scale, "logits": logits}, **EXACT
    )


@some("student", "few_classes", "interval")
def test_vmap_of_a_hessian(case, x64):
    y, f, options = case.draw(4)
    name = next(iter(case.shape), "scale")
    x = np.full(4, {**options, **case.shape}[name])
    hessian = jax.vmap(jax.hessian(lambda f, x, y: log_prob(case.loss, y, f, **{name: x}), (0, 1)))
    (_, mixed), (_, curvature) = compiled(hessian, f, x, y)
    up, down = (
        case.loss.given(f, **{name: x + h}).log_prob_and_grad(y, wrt=("f", name))[1] for h in (1e-5, -1e-5)
    )
    for found, a, b in zip((mixed, curvature), up, down, strict=True):
        assert_allclose(found, (a - b) / 2e-5, rtol=1e-5, atol=1e-7)


def test_a_traced_covariance(x64):
    y, f, _ = BY_NAME["mahalanobis"].draw(4)
    covs = np.array([np.eye(3) + 0.5, np.tri(3), -np.eye(3)])
    found = compiled(jax.vmap(lambda cov: log_prob(BY_NAME["mahalanobis"].loss, y, f, cov=cov)), covs)
    assert_allclose(found[0], gibbs.Mahalanobis(covs[0]).given(f).log_prob(y), **EXACT)
    assert np.isnan(found[1:]).all()


def test_a_bad_sample_is_nan_and_spoils_no_gradient_once_it_is_masked(x64):
    def total(f, y, scale):
        value = log_prob(gibbs.Huber(), y, f, scale=scale)
        return jnp.where(jnp.arange(3) == 0, value, 0).sum(), value

    gradient, value = compiled(
        jax.grad(total, has_aux=True), 0.0, np.array([0.5, NAN, 1]), np.array([1.0, 1, -1])
    )
    assert gradient == 0.5
    assert np.isnan(value).tolist() == [False, True, True]


def test_a_series_for_log_z_is_not_extrapolated(x64):
    loss, f = gibbs.SquaredError(support=(0, 1)), np.append(np.linspace(-3, 3, 300), 1e6)
    value = compiled(lambda f: log_prob(loss, 0.3, f), f)
    assert_allclose(value[:-1], loss.given(f[:-1]).log_prob(0.3), **EXACT)
    assert np.isnan(value[-1])


def test_any_number_of_integrals(x64):
    f = np.linspace(-1, 2, 4400).reshape(2, -1)
    given = {"f": f, "scale": np.linspace(0.2, 2, 2200), "delta": np.array(0.7)}
    assert_agree(gibbs.Huber(support=(0, 1)), np.array(0.5), given, **EXACT)


def test_a_function_of_the_logits(x64):
    def focal(z):
        log_p = z - gibbs.logsumexp(z)[:, None]
        return -((1 - np.exp(log_p)) ** 2) * log_p

    given = {"f": np.array([[0, 1.5, -INF], [0.3, -2, 1]]), "scale": np.array(0.8)}
    assert_agree(gibbs.from_logits(focal), np.array([0, 2]), given, **EXACT)


def test_a_square_that_overflows_in_float32():
    given = {"f": np.float32([0, 1e20]), "scale": np.float32([1, 2]), "df": np.float32([4, 0.5])}
    assert_agree(gibbs.StudentT(), np.float32([1e30, 0]), given, rtol=1e-5)


def test_plain_numbers_lists_and_half_types():
    assert log_prob(gibbs.Normal(), 1, 0) == pytest.approx(-0.5 - math.log(math.tau) / 2)
    assert log_prob(gibbs.Normal(), [1, 2], [jnp.zeros(()), 0], event_ndim=1).shape == ()
    assert log_prob(gibbs.Normal(), 1.0, jnp.zeros(2, jnp.bfloat16)).dtype == np.float32
    with jax.enable_x64(True):
        assert log_prob(gibbs.Normal(), np.ones(2), jnp.zeros(2, np.float32)).dtype == np.float32
        assert log_prob(gibbs.Normal(), jnp.ones(2), jnp.zeros(2, np.float32)).dtype == np.float64


def test_what_is_refused():
    f, normal = jnp.zeros(2), gibbs.Normal()
    with pytest.warns(gibbs.SlowLossWarning):
        untraced = gibbs.from_residual(lambda u: math.fabs(u))
    with pytest.raises(TypeError, match="could not be traced"):
        log_prob(untraced, f, f)
    with pytest.raises(TypeError, match=r"calls np\.sort"):
        log_prob(gibbs.from_logits(np.sort), 0, f)
    with pytest.raises(ValueError, match="scale must be positive"):
        log_prob(normal, f, f, scale=-1)
    with pytest.raises(ValueError, match="broadcast"):
        log_prob(normal, jnp.zeros(3), f)
    with pytest.raises(ValueError, match="y has no derivative"):
        jax.grad(lambda y: log_prob(gibbs.Poisson(), y, 0.0))(1.0)
    with pytest.raises(ValueError, match="Censored y has no derivative"):
        jax.grad(lambda y: log_prob(normal, gibbs.Censored(y, INF), 0.0))(1.0)
    with pytest.raises(NotImplementedError, match="not a third"):
        jax.make_jaxpr(jax.grad(jax.hessian(lambda f: log_prob(normal, 1.0, f))))(0.0)


def test_optax_learns_the_curve_and_the_noise():
    example = runpy.run_path(str(EXAMPLES / "optax_network.py"))
    error, scale, df = example["train"]()
    assert error < 0.06
    assert (scale, df) == pytest.approx((0.2, 3.0), rel=0.2)


def test_numpyros_posterior_agrees_with_the_fit():
    example = runpy.run_path(str(EXAMPLES / "numpyro_likelihood.py"))
    x, y = example["data"]()
    slopes, fit = (
        example["posterior"](x, y)["slope"],
        gibbs.fit(example["LOSS"], x[:, None], y, intercept=False),
    )
    assert abs(slopes.mean() - fit.params[0]) < fit.stderr()[0] / 2
    assert slopes.std() == pytest.approx(fit.stderr()[0], rel=0.3)
