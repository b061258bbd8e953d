"""Do a model's errors follow the noise that its loss assumes?

``examine`` turns outcomes into ``residuals`` and runs the ``residual_checks`` or ``class_checks``, overall
and by ``covariates``. A ``diagnosis`` weighs that ``evidence``, and ``advice`` puts it into words.
"""

from .api import diagnose, diagnose_estimated
from .covariates import check_by
from .diagnosis import Diagnosis

__all__ = ["Diagnosis", "check_by", "diagnose", "diagnose_estimated"]
