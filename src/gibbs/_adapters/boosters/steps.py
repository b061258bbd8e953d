"""The curvature by which a booster divides the gradient, which sets the length of its steps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gibbs._base.arrays import Array, Values

# A step that is no longer than this is safe on the scale of a link.
_SAFE_STEP = 3.0
# A kink is rounded off within this share of the median residual, and less as its two slopes differ more.
_KINK_WIDTH = 0.4
_SAMPLE = 4096


def across_kinks(slope: Array, residual: Array) -> Array:
    """For a piecewise linear loss, the curvature of the parabola that leads each row to its kink.

    No one length suits a quantile: most rows pull weakly from far away, and a few pull hard from nearby.
    """
    size, distance = np.abs(slope), np.abs(np.nan_to_num(residual))
    pulls, every = np.ma.masked_equal(size, 0), len(size) // _SAMPLE + 1
    median = np.ma.median(np.ma.masked_where(size[::every] == 0, distance[::every]), axis=0)
    width = np.ma.filled(_KINK_WIDTH * median * (pulls.min(axis=0) / pulls.max(axis=0)) ** 2, 1.0)
    return np.where(size > 0, size, size.mean(axis=0)) / np.maximum(distance, width)


def without_overshoot(slope: Array, curvature: Values, slope_at: Callable[[Array], Array]) -> Array:
    """More curvature for each row whose step would go far past its own optimum, as under an exponential.

    ``slope_at`` gives the slopes after a move of f.
    """
    size, reach = np.abs(slope), _SAFE_STEP
    curvature, is_open = np.broadcast_to(curvature, size.shape), np.isfinite(size)
    while (is_open := is_open & (size > reach * curvature)).any():
        is_past = is_open & ~(slope_at(np.where(is_open, np.copysign(reach, slope), 0.0)) * slope > 0)
        # Added, so that steps still differ: LightGBM grows no tree, and stays put, where all are equal.
        curvature = curvature + np.where(is_past, size / max(reach / 2, _SAFE_STEP), 0.0)
        is_open, reach = is_open & ~is_past, 2 * reach
    return curvature
