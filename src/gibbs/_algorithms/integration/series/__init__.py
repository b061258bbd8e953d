"""log Z from Chebyshev series in the arguments that vary, with a checked error and a cache across calls."""

from .selection import series_for
from .smoothness import is_analytic
from .statistics import interpolated
from .truncation import truncated_series

__all__ = ["interpolated", "is_analytic", "series_for", "truncated_series"]
