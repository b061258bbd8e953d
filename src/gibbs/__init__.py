"""The distribution that a loss induces: p(y | f) = exp(−ℓ(y, f)) / Z.

A `Loss`, given predictions, is a `Distribution`; everything statistical is built on distributions.
"""

import importlib as _importlib
import typing as _typing

from gibbs._native.runtime import build_info, get_num_threads, set_num_threads

# The runtime comes first, to see the CPUs before OpenMP is loaded.
# isort: split
from gibbs._algorithms.logsumexp import logsumexp
from gibbs._base import deferred as _deferred
from gibbs._base import lazy as _lazy
from gibbs._base.errors import (
    ConvergenceWarning,
    IntegrationError,
    NoMaximumError,
    NotNormalizableError,
    SlowLossWarning,
)
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._families.absolute_error import AbsoluteError
from gibbs._families.barron import Barron
from gibbs._families.beta import Beta
from gibbs._families.binary_cross_entropy import BinaryCrossEntropy
from gibbs._families.binomial import Binomial
from gibbs._families.cross_entropy import CrossEntropy
from gibbs._families.epsilon_insensitive import EpsilonInsensitive
from gibbs._families.gamma import Gamma
from gibbs._families.huber import Huber
from gibbs._families.log_cosh import LogCosh
from gibbs._families.log_normal import LogNormal
from gibbs._families.mahalanobis import Mahalanobis
from gibbs._families.negative_binomial import NegativeBinomial
from gibbs._families.normal import Normal
from gibbs._families.pinball import Pinball
from gibbs._families.poisson import Poisson
from gibbs._families.power import Power
from gibbs._families.squared_error import SquaredError
from gibbs._families.student_t import StudentT
from gibbs._families.weibull import Weibull
from gibbs._model.censored import Censored
from gibbs._model.support import Finite, Integers

if _typing.TYPE_CHECKING:
    from gibbs._algorithms.cubature import log_partition
    from gibbs._families.combinators.mixture import Mixture
    from gibbs._families.combinators.transformed import Transformed
    from gibbs._families.combinators.zeros import Hurdle, ZeroInflated
    from gibbs._families.ordinal import Ordinal
    from gibbs._families.relations.divergences import cross_entropy, kl_divergence
    from gibbs._families.tweedie import Tweedie
    from gibbs._families.user import from_loss, from_norm, from_residual
    from gibbs._families.user.logits import from_logits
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
    from gibbs._stats.conformal import Conformal, conformalize
    from gibbs._stats.diagnostics import Diagnosis, diagnose
    from gibbs._stats.fitting import Anova, Fit, fit, fit_model, fit_noise
    from gibbs._stats.inference import HypothesisTest, lr_test, score_test, vuong_test
    from gibbs._stats.surprise import surprise

__version__ = "0.2.0"

_deferred.plug_in("dask", "gibbs._adapters.dask")
_lazy.TRACERS.update(jax="gibbs._adapters.jax.tracing", torch="gibbs._adapters.pytorch.tracing")

# These load when first used, which keeps SciPy out of `import gibbs`.
_LAZY = {
    "_families.ordinal": ("Ordinal",),
    "_families.tweedie": ("Tweedie",),
    "_families.combinators.zeros": ("Hurdle", "ZeroInflated"),
    "_families.combinators.transformed": ("Transformed",),
    "_families.combinators.mixture": ("Mixture",),
    "_families.user.logits": ("from_logits",),
    "_families.user": ("from_loss", "from_norm", "from_residual"),
    "_algorithms.cubature": ("log_partition",),
    "_families.relations.divergences": ("cross_entropy", "kl_divergence"),
    "_stats.surprise": ("surprise",),
    "_stats.conformal": ("Conformal", "conformalize"),
    "_stats.fitting": ("Anova", "Fit", "fit", "fit_model", "fit_noise"),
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
    "Anova",
    "Barron",
    "Beta",
    "BinaryCrossEntropy",
    "Binomial",
    "Censored",
    "Comparison",
    "Conformal",
    "ConvergenceWarning",
    "CrossEntropy",
    "CrossValidation",
    "Diagnosis",
    "Distribution",
    "EpsilonInsensitive",
    "Finite",
    "Fit",
    "Gamma",
    "Huber",
    "Hurdle",
    "HypothesisTest",
    "Integers",
    "IntegrationError",
    "LearningCurve",
    "LogCosh",
    "LogNormal",
    "Loss",
    "Mahalanobis",
    "Mixture",
    "NegativeBinomial",
    "NoMaximumError",
    "Normal",
    "NotNormalizableError",
    "Ordinal",
    "Pinball",
    "Poisson",
    "Power",
    "Ranking",
    "SlowLossWarning",
    "SquaredError",
    "StudentT",
    "Transformed",
    "Tweedie",
    "Weibull",
    "ZeroInflated",
    "build_info",
    "compare",
    "conformalize",
    "cross_entropy",
    "cross_validate",
    "diagnose",
    "fit",
    "fit_model",
    "fit_noise",
    "from_logits",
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
