"""JAX: the mean log-likelihood and its gradients under jit, against the formula written by hand."""

import math

import numpy as np
import pytest

import gibbs

jax = pytest.importorskip("jax")

from gibbs.jax import log_prob  # noqa: E402

jnp, lgamma = jax.numpy, jax.lax.lgamma
N = 2**20


def student(y, f, scale, df):
    log_z = lgamma(df / 2) - lgamma((df + 1) / 2) + jnp.log(df * math.pi) / 2
    return -(df + 1) / 2 * jnp.log1p(((y - f) / scale) ** 2 / df) - jnp.log(scale) - log_z


def normal(y, f, scale):
    return -(((y - f) / scale) ** 2) / 2 - jnp.log(scale) - math.log(math.tau) / 2


@pytest.mark.parametrize(
    ("work", "loss", "formula", "shape"),
    [
        ("Student's t with a scale per row and a learned df", gibbs.StudentT(), student, {"df": 4.0}),
        ("Normal with a scale per row", gibbs.Normal(), normal, {}),
    ],
)
def test_value_and_gradients(race, work, loss, formula, shape):
    y, f, log_scale = np.random.default_rng(0).normal(size=(3, N))
    given = {"f": f, "scale": np.exp(log_scale / 4), **shape}
    y, given = jax.tree.map(lambda x: jnp.asarray(x, np.float32), (y, given))

    def step(function):
        compiled = jax.jit(jax.value_and_grad(lambda given, y: function(y, **given).mean()))
        return lambda: jax.block_until_ready(jax.tree.leaves(compiled(given, y)))

    ours = step(lambda y, **given: log_prob(loss, y, **given))
    race(
        f"{work}, 2^20 float32, in JAX", ours, {"by hand": step(formula)}, target=0.834, rtol=1e-3, atol=1e-11
    )
