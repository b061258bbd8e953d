"""Cross-entropy, KL divergence and surprise."""

from gibbs._model.information.divergences import cross_entropy, kl_divergence
from gibbs._model.information.estimates import surprise

__all__ = ["cross_entropy", "kl_divergence", "surprise"]
