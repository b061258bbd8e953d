"""A proposal with independent coordinates, for energies that are nearly a sum over them."""

from __future__ import annotations

import numpy as np

from gibbs._algorithms.cubature.energy import Array, Energy
from gibbs._algorithms.cubature.frames import Mode

_LOG_OFFSETS = np.concatenate([np.arange(-6, 6, 0.005), np.arange(6, 30, 0.05), np.arange(30, 230, 0.5)])
_OFFSETS = np.concatenate([-np.exp(_LOG_OFFSETS[::-1]), [0.0], np.exp(_LOG_OFFSETS)])


class Product:
    """Each coordinate follows a histogram of the density along its line through a mode."""

    share = 1.0

    def __init__(self, energy: Energy, mode: Mode) -> None:
        self._centre = mode.centre
        self._widths = np.linalg.norm(mode.axes, axis=0)
        lines = np.array([energy.probe(mode.centre + np.outer(_OFFSETS, a)) for a in np.diag(self._widths)])
        # The higher end of each cell sets its height, so that a cell which holds a wall is covered.
        log_heights = lines.min(axis=1, keepdims=True) - np.minimum(lines[:, 1:], lines[:, :-1])
        cumulative = np.cumsum(np.exp(log_heights) * np.diff(_OFFSETS), axis=1)
        self._log_heights = log_heights - np.log(cumulative[:, -1:] * self._widths[:, None])
        self._cdf = np.pad(cumulative / cumulative[:, -1:], ((0, 0), (1, 0)))

    def draw(self, uniform: Array) -> Array:
        """Map points of the unit cube, which has a dimension to spare, to draws."""
        columns = [np.interp(u, cdf, _OFFSETS) for u, cdf in zip(uniform.T, self._cdf, strict=False)]
        return np.asarray(self._centre + self._widths * np.column_stack(columns))

    def log_density(self, points: Array) -> Array:
        """At points of shape (n, dim)."""
        cells = np.searchsorted(_OFFSETS[1:-1], ((points - self._centre) / self._widths).T)
        return np.asarray(np.take_along_axis(self._log_heights, cells, axis=1).sum(axis=0))
