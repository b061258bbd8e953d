"""Any gibbs loss as a log-probability in JAX's own operations."""

from gibbs._base.optional import require as _require

_require("gibbs.jax", "jax")

from gibbs._adapters.jax.entry import log_prob  # noqa: E402

__all__ = ["log_prob"]
