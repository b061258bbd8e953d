"""Any gibbs loss as an objective and a metric for LightGBM and XGBoost.

Each callable here serves both libraries, in their native and their scikit-learn interfaces.
"""

from gibbs._base.optional import require as _require

_require("gibbs.boosting", "lightgbm", "xgboost")

from gibbs._adapters.boosters.callbacks import metric, objective, starting_score  # noqa: E402
from gibbs._adapters.boosters.units import RawScore  # noqa: E402

__all__ = ["RawScore", "metric", "objective", "starting_score"]
