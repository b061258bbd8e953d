"""The workings of `gibbs.jax`, and the tracing of losses that are written in JAX."""
