"""scikit-learn estimators that predict distributions, and a scorer of their log-likelihood."""

from gibbs._base.optional import require as _require

_require("gibbs.sklearn", "sklearn")

from gibbs._adapters.scikit.boosted.estimator import BoostedRegressor  # noqa: E402
from gibbs._adapters.scikit.linear import GibbsClassifier, GibbsRegressor  # noqa: E402
from gibbs._adapters.scikit.noise import NoiseRegressor  # noqa: E402
from gibbs._adapters.scikit.scorer import log_likelihood_scorer  # noqa: E402

__all__ = ["BoostedRegressor", "GibbsClassifier", "GibbsRegressor", "NoiseRegressor", "log_likelihood_scorer"]
