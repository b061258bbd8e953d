"""A loss written in PyTorch or JAX is traced, and gives what the framework gives in float64."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gibbs

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
F, jnp, nn, special = torch.nn.functional, jax.numpy, jax.nn, pytest.importorskip("jax.scipy.special")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NONE = {"reduction": "none"}
WEIGHT = torch.nn.Parameter(torch.tensor(0.75))


def masked(y, f):
    out, is_far = torch.zeros_like(f), (y - f).abs() > 1
    out[is_far] = (y - f)[is_far].abs().log()
    out[~is_far] = 0.1
    return out


def in_place(y, f):
    r = f - y
    same = r.view(-1)
    r.mul_(0.1).clamp_(min=-0.05)
    same += y
    return r


def logaddexp(a, b):
    return a * b


IN_TORCH = {
    "functions": lambda y, f: (
        torch.log1p(torch.square(y - f)) + torch.exp(-f) * torch.lgamma(y) + torch.erf(f)
    ),
    "methods": lambda y, f: (y - f).abs().pow(1.5).clamp(max=2) + y.rsqrt() + f.sigmoid() + f.clamp_min(0.1),
    "where": lambda y, f: torch.where((f > y) & ~(f > 2), 0.1 * f, 1 - y) + torch.where(f < 0, 0.3, 0.7),
    "pinball": lambda y, f: torch.max(0.3 * (y - f), -0.7 * (y - f)) + torch.min(y, f) + torch.relu(f),
    "casts": lambda y, f: (f > y).float() * 0.1 + f.float() * 0.1 + f.long() + (f < 0).to(f.dtype),
    "constants": lambda y, f: torch.tensor(0.1).log() * f + WEIGHT * y + torch.full_like(y, 0.3) + 2**f,
    "only_constants": lambda y, f: (y - f) * torch.tensor(0.1),
    "options": lambda y, f: torch.add(y, f, alpha=0.3) + torch.div(f, y, rounding_mode="floor") + f % 0.7,
    "special": lambda y, f: torch.xlogy(y, y) + torch.special.log_ndtr(f) + torch.logit(y, 0.2) + y.hypot(f),
    "smooth_l1": lambda y, f: F.smooth_l1_loss(f, y, beta=0.3, **NONE),
    "huber": lambda y, f: torch.nn.HuberLoss(delta=0.7, **NONE)(f, y),
    "mse": lambda y, f: F.mse_loss(f, y, **NONE),
    "l1": lambda y, f: F.l1_loss(f, y, **NONE),
    "softplus": lambda y, f: F.softplus(f, beta=2) + F.softplus(f, threshold=1) + F.logsigmoid(f * y),
    "with_logits": lambda y, f: F.binary_cross_entropy_with_logits(
        f, y, pos_weight=torch.tensor(2.0), **NONE
    ),
    "cross_entropy": lambda y, f: F.binary_cross_entropy(f.sigmoid(), y, **NONE),
    "poisson": lambda y, f: F.poisson_nll_loss(f, 3 * y, full=True, **NONE),
    "gaussian": lambda y, f: F.gaussian_nll_loss(f, y, 0.3, **NONE),
    "margins": lambda y, f: F.soft_margin_loss(f, y, **NONE) + F.kl_div(f, y, **NONE),
    "activations": lambda y, f: (
        F.elu(f) + F.gelu(f) + F.silu(f) + F.leaky_relu(f) + F.softshrink(f) + F.mish(f)
    ),
    "distribution": lambda y, f: -torch.distributions.StudentT(3.0, f, 0.1).log_prob(y),
    "masked": masked,
    "in_place": in_place,
    "stack": lambda y, f: (
        torch.stack([y, f, y * f]).max(0).values
        + torch.stack([y, f], -1).square().mean(-1)
        + torch.stack([f, torch.ones_like(f)], dim=1).amin(dim=1)
        + torch.cat([y[:, None], f[:, None]], 1).argmax(1)
    ),
    "mixture": lambda y, f: (
        -torch.logsumexp(
            torch.tensor([0.9, 0.1]).log() - ((y - f)[..., None] / torch.tensor([1.0, 3.0])) ** 2, dim=-1
        )
    ),
}
IN_JAX = {
    "functions": lambda y, f: (
        jnp.log1p((y - f) ** 2) + jnp.abs(f) ** 1.5 + jnp.log(jnp.cosh(f)) / jnp.sqrt(y)
    ),
    "where": lambda y, f: (
        jnp.where((f > y) & ~(f > 2), 0.1 * f, 1 - y) + jnp.clip(f, -0.1, 0.3) + (f < 0) * 0.1
    ),
    "only_constants": lambda y, f: (y - f) * jnp.log(0.1),
    "steps": lambda y, f: (
        f % 0.7 + f // y + jnp.round(f) + f.astype(int) + jnp.copysign(y, f) + jnp.hypot(y, f)
    ),
    "nn": lambda y, f: (
        nn.softplus(f) + nn.log_sigmoid(f) + nn.relu(f) + nn.sigmoid(f) + nn.elu(f) + nn.gelu(f)
    ),
    "special": lambda y, f: special.xlogy(y, y) + special.log_ndtr(f) + special.gammaln(y) + special.ndtr(f),
    "betaln": lambda y, f: special.betaln(y, jnp.exp(f)) + special.logit(y) + special.entr(y),
    "stats": lambda y, f: -jax.scipy.stats.t.logpdf(y, 3.0, f, 0.1) - jax.scipy.stats.norm.logpdf(y, f),
    "cond": lambda y, f: jax.lax.cond(f > y, lambda: f - y, lambda: (y - f) ** 2),
    "select": lambda y, f: jnp.select([f < 0, f < y, f < 2], [-f, f * y, 0.3], y),
    "stack": lambda y, f: jnp.array([y, f, y * f]).max(0) + jnp.mean(jnp.stack([y, f], -1) ** 2, -1),
    "mixture": lambda y, f: (
        -nn.logsumexp(jnp.log(jnp.array([0.9, 0.1])) - ((y - f)[..., None] / jnp.array([1.0, 3.0])) ** 2, -1)
    ),
    "same_name": jax.jit(logaddexp),
}
Y, PREDICTIONS = np.linspace(0.05, 0.95, 12), np.linspace(2.6, -2.4, 12)


def traced_energy(fn):
    loss = gibbs.from_loss(fn, support=(0, 1))
    assert loss.compiled
    assert pickle.loads(pickle.dumps(loss)) == loss
    return loss.given(PREDICTIONS).energy(Y)


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_operations(name):
    found = traced_energy(IN_TORCH[name])
    assert torch.get_default_dtype() == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        expected = IN_TORCH[name](torch.tensor(Y), torch.tensor(PREDICTIONS)).detach()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_allclose(found, expected, rtol=1e-6 if name == "casts" else 1e-12, atol=1e-14)


@pytest.mark.parametrize("name", IN_JAX)
def test_jax_operations(name):
    found = traced_energy(IN_JAX[name])
    with jax.enable_x64(True):
        fn = jax.jit(jax.vmap(IN_JAX[name]), compiler_options={"xla_backend_optimization_level": 0})
        assert_allclose(found, fn(Y, PREDICTIONS), rtol=1e-12, atol=1e-14)


def huber_in_jax(u, delta):
    inside = jnp.minimum(jnp.abs(u), delta)
    return inside**2 / 2 + delta * (jnp.abs(u) - inside)


@pytest.mark.parametrize("fn", [lambda u, delta: F.huber_loss(u, 0 * u, delta=delta, **NONE), huber_in_jax])
def test_it_is_integrated_differentiated_and_fitted_as_the_family_is(fn):
    loss, family = gibbs.from_residual(fn, delta=0.7, bounds={"delta": (0, None)}), gibbs.Huber(0.7)
    results = [x.given(PREDICTIONS).log_prob_and_grad(Y, wrt=("f", "scale", "delta")) for x in (loss, family)]
    assert_allclose(results[0][0], results[1][0], rtol=1e-10)
    for found, expected in zip(results[0][1], results[1][1], strict=True):
        assert_allclose(found, expected, rtol=1e-8)
    X = np.random.default_rng(0).normal(size=(200, 1))
    y = family.given(2 * X[:, 0]).sample(rng=0)
    assert_allclose(gibbs.fit(loss, X, y).params, gibbs.fit(family, X, y).params, rtol=1e-6)


def test_the_other_functions_that_are_traced():
    assert gibbs.Transformed(gibbs.Normal(), torch.log) == gibbs.Transformed(gibbs.Normal(), np.log)
    loss = gibbs.from_loss(lambda y, f: y / f, support=(0, np.inf), log_z=lambda f: jnp.log(f))
    assert_allclose(loss.given(0.1).log_partition(), np.log(0.1), rtol=1e-15)


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda u: u**2 + torch.atan2(u, torch.ones_like(u)) - torch.atan(u), "PyTorch's atan2"),
        (lambda u: u**2 + jnp.arctan2(u, 1.0) - jnp.arctan(u), "JAX's atan2"),
        (lambda u: F.mse_loss(u, 0 * u), 'PyTorch\'s mean.*reduction="none"'),
        (lambda u: jnp.mean(u**2), "JAX's reduce_sum.*one sample"),
        (lambda u: u**2 if torch.abs(u) > 1 else u * u, "torch.where would"),
        (lambda u: u**2 if jnp.abs(u) > 1 else u * u, "jnp.where would"),
    ],
)
def test_what_cannot_be_traced_is_named_and_then_called_in_float64(fn, reason):
    with pytest.warns(gibbs.SlowLossWarning, match=reason):
        loss = gibbs.from_residual(fn)
    assert_allclose(loss.given(0.0).energy(Y[:5]), Y[:5] ** 2, rtol=1e-12)


@pytest.mark.parametrize(
    "fn",
    [
        lambda u: (u - torch.mean(u)) ** 2,
        lambda u: (u - jnp.mean(u)) ** 2,
        lambda u: (u - torch.stack([u, 2 * u]).mean()) ** 2,
        lambda u: (u - jnp.stack([u, 2 * u]).mean()) ** 2,
        lambda u: (u - torch.cat([u, 2 * u]).mean(0, keepdim=True)) ** 2,
        lambda u: (u - jnp.concatenate([u, 2 * u]).mean(0, keepdims=True)) ** 2,
        lambda u: ((u - torch.stack([u, 2 * u]).mean(1, keepdim=True)) ** 2).sum(0),
        lambda u: ((u - jnp.stack([u, 2 * u]).mean(1, keepdims=True)) ** 2).sum(0),
    ],
)
def test_a_function_that_mixes_samples_is_refused(fn):
    with pytest.raises(ValueError, match="each sample alone"):
        gibbs.from_residual(fn)


def test_a_mistake_in_the_function_is_raised_as_itself():
    with pytest.raises(NameError, match="missing"):
        gibbs.from_residual(lambda u: torch.abs(u) + missing)  # noqa: F821
