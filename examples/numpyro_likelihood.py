"""A loss written in jax.numpy as the likelihood of a NumPyro model. Its log Z identifies the scale."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import gibbs
import gibbs.jax

# The "fair" loss of robust regression.
LOSS = gibbs.from_residual(lambda u: jnp.abs(u) - jnp.log1p(jnp.abs(u)))


def data(n=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return x, LOSS.given(2 * x, scale=0.5).sample(rng=rng)


def model(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    scale = numpyro.sample("scale", dist.HalfNormal(5))
    numpyro.factor("y", gibbs.jax.log_prob(LOSS, y, slope * x, scale=scale).sum())


def posterior(x, y):
    sampler = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    sampler.run(jax.random.key(0), x, y)
    return sampler.get_samples()


if __name__ == "__main__":
    for name, draws in posterior(*data()).items():
        print(f"{name} {draws.mean():.3f} ± {draws.std():.3f}")
