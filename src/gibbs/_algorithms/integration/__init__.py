"""Numeric normalisation: log Z, integrals and expectations of any scalar loss on any support."""

from .integrals import (
    PartitionEstimate,
    expectation_kernel,
    extreme_kernel,
    integrate_partition,
    log_integral_kernel,
    mode_kernel,
    quadrature_kernel,
)
from .layout import Survey, survey
from .problem import bounds_of, breakpoints_in_y, needs_dense_scan

__all__ = [
    "PartitionEstimate",
    "Survey",
    "bounds_of",
    "breakpoints_in_y",
    "expectation_kernel",
    "extreme_kernel",
    "integrate_partition",
    "log_integral_kernel",
    "mode_kernel",
    "needs_dense_scan",
    "quadrature_kernel",
    "survey",
]
