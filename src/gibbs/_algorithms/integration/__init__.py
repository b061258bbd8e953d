"""Numeric normalisation: log Z, integrals and expectations of any scalar loss on any support."""

from .integrals import (
    FEW,
    PartitionEstimate,
    expectation_kernel,
    extreme_kernel,
    integrate_partition,
    log_integral_kernel,
    mode_kernel,
    quadrature_kernel,
)
from .layout import Survey, survey
from .problem import breakpoints_in_y

__all__ = [
    "FEW",
    "PartitionEstimate",
    "Survey",
    "breakpoints_in_y",
    "expectation_kernel",
    "extreme_kernel",
    "integrate_partition",
    "log_integral_kernel",
    "mode_kernel",
    "quadrature_kernel",
    "survey",
]
