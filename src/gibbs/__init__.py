"""The distribution that a loss induces: p(y | f) = exp(−ℓ(y, f)) / Z.

A `Loss`, given predictions, is a `Distribution`; everything statistical is built on distributions.
"""

import importlib as _importlib
import typing as _typing

from gibbs._base.errors import (
    ConvergenceWarning,
    IntegrationError,
    NoMaximumError,
    NotNormalizableError,
    SlowLossWarning,
)
from gibbs._distribution.distribution import Distribution
from gibbs._families import (
    AbsoluteError,
    Barron,
    BinaryCrossEntropy,
    CrossEntropy,
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Mahalanobis,
    Pinball,
    Poisson,
    Power,
    SquaredError,
    StudentT,
    logsumexp,
)
from gibbs._model.loss import Loss
from gibbs._native.runtime import build_info, get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from gibbs._algorithms.cubature import log_partition
    from gibbs._algorithms.information import cross_entropy, kl_divergence, surprise
    from gibbs._families.user import from_loss, from_norm, from_residual
    from gibbs._model.support import Finite, Integers
    from gibbs._stats.comparing import (
        Comparison,
        CrossValidation,
        LearningCurve,
        Ranking,
        compare,
        cross_validate,
        learning_curve,
        rank_losses,
    )
    from gibbs._stats.diagnostics import Diagnosis, diagnose
    from gibbs._stats.fitting import Fit, fit, fit_model, fit_noise
    from gibbs._stats.inference import HypothesisTest, lr_test, score_test, vuong_test

__version__ = "0.1.0"

# These load when first used, which keeps SciPy out of `import gibbs`.
_LAZY = {
    "_model.support": ("Finite", "Integers"),
    "_families.user": ("from_loss", "from_norm", "from_residual"),
    "_algorithms.cubature": ("log_partition",),
    "_algorithms.information": ("cross_entropy", "kl_divergence", "surprise"),
    "_stats.fitting": ("Fit", "fit", "fit_model", "fit_noise"),
    "_stats.inference": ("HypothesisTest", "lr_test", "score_test", "vuong_test"),
    "_stats.diagnostics": ("Diagnosis", "diagnose"),
    "_stats.comparing": (
        *("compare", "cross_validate", "learning_curve", "rank_losses"),
        *("Comparison", "CrossValidation", "LearningCurve", "Ranking"),
    ),
}


def __getattr__(name: str) -> _typing.Any:
    for module, names in _LAZY.items():
        if name in names:
            globals()[name] = value = getattr(_importlib.import_module(f"gibbs.{module}"), name)
            return value
    raise AttributeError(f"module 'gibbs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "AbsoluteError",
    "Barron",
    "BinaryCrossEntropy",
    "Comparison",
    "ConvergenceWarning",
    "CrossEntropy",
    "CrossValidation",
    "Diagnosis",
    "Distribution",
    "EpsilonInsensitive",
    "Finite",
    "Fit",
    "Huber",
    "HypothesisTest",
    "Integers",
    "IntegrationError",
    "LearningCurve",
    "LogCosh",
    "Loss",
    "Mahalanobis",
    "NoMaximumError",
    "NotNormalizableError",
    "Pinball",
    "Poisson",
    "Power",
    "Ranking",
    "SlowLossWarning",
    "SquaredError",
    "StudentT",
    "build_info",
    "compare",
    "cross_entropy",
    "cross_validate",
    "diagnose",
    "fit",
    "fit_model",
    "fit_noise",
    "from_loss",
    "from_norm",
    "from_residual",
    "get_num_threads",
    "kl_divergence",
    "learning_curve",
    "log_partition",
    "logsumexp",
    "lr_test",
    "rank_losses",
    "score_test",
    "set_num_threads",
    "surprise",
    "vuong_test",
]
