"""Does a loss fit a model's errors, and which model is better?"""

from gibbs._stats.checks.comparison import Comparison, compare
from gibbs._stats.checks.cross_validation import CrossValidation, cross_validate
from gibbs._stats.checks.diagnosis import Diagnosis
from gibbs._stats.checks.diagnostics import diagnose
from gibbs._stats.checks.learning import LearningCurve, learning_curve
from gibbs._stats.checks.ranking import Ranking, rank_losses

__all__ = [
    "Comparison",
    "CrossValidation",
    "Diagnosis",
    "LearningCurve",
    "Ranking",
    "compare",
    "cross_validate",
    "diagnose",
    "learning_curve",
    "rank_losses",
]
