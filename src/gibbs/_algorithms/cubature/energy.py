"""The user's energy, with its answers checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gibbs._base.errors import IntegrationError, NotNormalizableError

if TYPE_CHECKING:
    from collections.abc import Callable

Array = NDArray[np.float64]

_VALUES_PER_CALL = 1 << 18
# This far above the mode's energy, a NaN further out is put down to overflow.
_NO_MASS = 100.0


def show(point: Array) -> str:
    """A point, short enough for an error message."""
    return np.array2string(point + 0.0, precision=4, threshold=8, separator=", ")


class Energy:
    """Calls a vectorised energy on points of any leading shape."""

    def __init__(self, function: Callable[[Array], ArrayLike], dim: int) -> None:
        if not callable(function):
            raise TypeError(f"energy must be a function, not {type(function).__name__}")
        self.function = function
        self.dim = dim
        self.eps = float(np.finfo(np.float64).eps)

    def among(self, starts: NDArray[np.intp]) -> Energy:
        """Every start of a descent has the same energy."""
        return self

    def probe(self, points: Array) -> Array:
        """Energies for a search, to which a NaN is a wall."""
        values = self._evaluate(points)
        return np.where(np.isnan(values), np.inf, values)

    def integrand(self, points: Array, centre: Array) -> Array:
        """Energies of points (n, dim) around a mode, where a NaN beside real mass is an error."""
        values = self._evaluate(points)
        if (values == -np.inf).any():
            raise self.bottomless(points[np.argmax(values == -np.inf)])
        undefined = np.isnan(values)
        if undefined.any():
            offsets = points[undefined] - centre
            for offset in offsets[np.argsort(np.abs(offsets).max(axis=1))[:4]]:
                inward = self._evaluate(centre + np.append(0.8 ** np.arange(1000), 0)[:, None] * offset)
                if inward[np.argmax(~np.isnan(inward))] < inward[-1] + _NO_MASS:
                    raise ValueError(
                        f"energy is NaN at {show(centre + offset)}; return inf where there is no mass"
                    )
        return np.where(undefined, np.inf, values)

    def bottomless(self, point: Array) -> Exception:
        """The error for an energy of -inf. At a pole, Z may still be finite."""
        if self.probe(point + 1e-6 * (1 + np.abs(point))) > -1e6:
            return IntegrationError(f"energy has a pole at {show(point)}: change variables to remove it")
        return NotNormalizableError(f"Z is infinite: energy falls without bound towards {show(point)}")

    def _evaluate(self, points: Array) -> Array:
        rows = points.reshape(-1, self.dim)
        values = np.full(len(rows), np.nan)
        finite = np.flatnonzero(np.isfinite(rows @ np.ones(self.dim)))
        step = _VALUES_PER_CALL // self.dim
        for start in range(0, len(finite), step):
            chosen = finite[start : start + step]
            values[chosen] = self._call(rows[chosen])
        return values.reshape(points.shape[:-1])

    def _call(self, rows: Array) -> Array:
        values = np.asarray(self.function(rows))
        if values.dtype.kind not in "fiub":
            raise TypeError(f"energy must return real numbers, not {values.dtype}")
        n = len(rows)
        # SciPy's multivariate distributions return a scalar for a single point.
        if values.shape not in ((n,), (n, 1)) and not (n == 1 and values.ndim == 0):
            raise ValueError(
                f"energy must map points of shape (n, {self.dim}) to shape (n,), "
                f"but for n = {n} it returned shape {values.shape}"
            )
        if values.dtype.kind == "f":
            self.eps = max(self.eps, float(np.finfo(values.dtype).eps))
        return values.reshape(n)
