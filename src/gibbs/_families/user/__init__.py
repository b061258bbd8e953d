"""Losses that users write as functions."""

from gibbs._families.user.constructors import from_loss, from_norm, from_residual

__all__ = ["from_loss", "from_norm", "from_residual"]
