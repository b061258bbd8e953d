"""Maximum likelihood for any loss.

``api`` and ``estimation`` check the arguments and ``prepare`` a ``problem``: a ``model`` with its ``rows``.
``solve`` finds its maximum, by ``newton``, ``continuation`` or a ``linear_program``, or one of the
``failures``. A ``result`` is a ``record`` of the estimates, and the ``evidence`` for their errors.
"""

from .api import fit, fit_model, fit_noise
from .estimation import estimate_linear, estimate_noise, fit_rows
from .result import Fit
from .rows import Block, Rows, sum_block

__all__ = [
    "Block",
    "Fit",
    "Rows",
    "estimate_linear",
    "estimate_noise",
    "fit",
    "fit_model",
    "fit_noise",
    "fit_rows",
    "sum_block",
]
