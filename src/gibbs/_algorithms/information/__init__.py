"""Cross-entropy, KL divergence and surprise."""

from gibbs._algorithms.information.divergences import cross_entropy, kl_divergence
from gibbs._algorithms.information.estimates import surprise

__all__ = ["cross_entropy", "kl_divergence", "surprise"]
