"""Maximum likelihood for any loss.

``api`` and ``estimation`` turn the ``arguments`` into an ``objective``, ``search`` for its maximum, and
return the ``results``. Nothing in ``objective`` imports the other three.
"""

from .api import fit, fit_model, fit_noise
from .estimation import estimate_linear, estimate_noise
from .results.anova import Anova
from .results.fit import Fit

__all__ = ["Anova", "Fit", "estimate_linear", "estimate_noise", "fit", "fit_model", "fit_noise"]
