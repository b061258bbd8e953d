"""Which model, or which loss, does better on held-out rows?"""

from .comparison import Comparison, compare
from .cross_fitting import rank_losses
from .cross_validation import CrossValidation, cross_validate
from .learning import LearningCurve, learning_curve
from .ranking import Ranking

__all__ = [
    "Comparison",
    "CrossValidation",
    "LearningCurve",
    "Ranking",
    "compare",
    "cross_validate",
    "learning_curve",
    "rank_losses",
]
