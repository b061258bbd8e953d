"""Numeric normalisation: log Z, integrals and expectations of any scalar loss on any support."""

from .integrals import (
    PartitionEstimate,
    expectation_kernel,
    integrate_partition,
    log_integral_kernel,
    mode_kernel,
    quadrature_kernel,
)
from .layout import Survey, Tail, survey
from .normalised import normalised_kernel
from .problem import breakpoints_in_y

__all__ = [
    "PartitionEstimate",
    "Survey",
    "Tail",
    "breakpoints_in_y",
    "expectation_kernel",
    "integrate_partition",
    "log_integral_kernel",
    "mode_kernel",
    "normalised_kernel",
    "quadrature_kernel",
    "survey",
]
