"""Train a network with Optax under Student's t noise, whose scale and df are learned with it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gibbs
import gibbs.jax

LOSS = gibbs.StudentT()


def network(params, x):
    return jnp.tanh(x[:, None] * params["slopes"] + params["shifts"]) @ params["weights"]


def nll(params, x, y):
    scale, df = jnp.exp(params["log_noise"])
    return -gibbs.jax.log_prob(LOSS, y, network(params, x), scale=scale, df=df).mean()


def train(n=1000, steps=400):
    """The curve's root mean squared error, and the noise's scale and df, which are truly 0.2 and 3."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, n)
    y = gibbs.StudentT(3.0).given(np.sin(x), scale=0.2).sample(rng=rng)
    slopes, shifts = rng.normal(size=(2, 12))
    params = {"slopes": slopes, "shifts": shifts, "weights": np.zeros(12), "log_noise": np.log([1.0, 10.0])}
    optimiser = optax.adam(0.03)

    @jax.jit
    def step(params, state, x, y):
        updates, state = optimiser.update(jax.grad(nll)(params, x, y), state)
        return optax.apply_updates(params, updates), state

    state = optimiser.init(params)
    for _ in range(steps):
        params, state = step(params, state, x, y)
    return np.sqrt(np.mean((network(params, x) - np.sin(x)) ** 2)), *np.exp(params["log_noise"])


if __name__ == "__main__":
    print("error of the curve {:.3f}, scale {:.3f}, df {:.2f}".format(*train()))
