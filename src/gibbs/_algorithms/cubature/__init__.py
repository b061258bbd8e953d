"""log Z of any energy over several dimensions."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gibbs._algorithms.cubature.energy import Energy
from gibbs._base.errors import IntegrationError

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

__all__ = ["log_partition"]

_CUBATURE_UP_TO = 3
_LARGEST_DIM = 100


class LogPartition(NamedTuple):
    """An estimate of log Z and its absolute error."""

    log_z: float
    error: float


def log_partition(
    energy: Callable[[NDArray[np.float64]], ArrayLike],
    dim: int,
    *,
    modes: ArrayLike | None = None,
    rng: np.random.Generator | int | None = None,
) -> LogPartition:
    """The logarithm of ``Z = ∫ exp(-energy(x)) dx`` over all of ``R^dim``.

    Searches for the modes and measures their shapes, then integrates around them: by adaptive cubature up
    to 3 dimensions, and by quasi-Monte Carlo importance sampling above that.

    Parameters
    ----------
    energy : callable
        Maps points of shape ``(n, dim)`` to energies of shape ``(n,)``. An energy of ``inf`` means no mass.
    dim : int
        The number of dimensions, from 1 to 100.
    modes : array_like of shape (dim,) or (m, dim), optional
        More starts for the search. It needs them for a narrow mode of an energy that is compiled, or
        computed in PyTorch or JAX, since it can follow only terms that are NumPy arrays.
    rng : numpy.random.Generator or int, optional
        The source of all randomness.

    Returns
    -------
    result
        ``result.log_z`` and its absolute ``result.error``. From cubature the error is an estimated bound;
        from sampling it is one standard error.

    Raises
    ------
    NotNormalizableError
        If Z is infinite.
    IntegrationError
        If the estimate cannot be trusted.

    Examples
    --------
    >>> import gibbs
    >>> result = gibbs.log_partition(lambda x: (x**2).sum(axis=1), 2, rng=0)
    >>> round(result.log_z, 8)  # log(pi)
    1.14472989
    """
    from gibbs._algorithms.cubature.adaptive import integrate_adaptively
    from gibbs._algorithms.cubature.modes import find_modes
    from gibbs._algorithms.cubature.sampling import importance_sample

    dim = _checked_dim(dim)
    hints = _checked_modes(modes, dim)
    checked = Energy(energy, dim)
    generator = np.random.default_rng(rng)
    # The search goes out to where energies overflow, on purpose.
    with np.errstate(all="ignore"):
        found, complete = find_modes(checked, hints, generator)
        sampled = importance_sample(checked, found, complete, generator)
        if dim <= _CUBATURE_UP_TO and complete:
            log_z, error = integrate_adaptively(checked, found, sampled.log_z, sampled.doubt is not None)
            # Sampling shares no nodes with the cubature, so it can show mass that the cubature missed.
            agrees = abs(log_z - sampled.log_z) <= 8 * sampled.error + error + 1e-5
            if sampled.doubt is None and not agrees:
                raise IntegrationError(
                    f"cubature gives log Z = {log_z:.8g} ± {error:.1g} but sampling gives "
                    f"{sampled.log_z:.8g} ± {sampled.error:.1g}: energy has a feature that one of them misses"
                )
            if error <= (3 * sampled.error if sampled.doubt is None else 1e-5):
                return LogPartition(log_z, error)
            if sampled.doubt is not None:
                sampled = sampled._replace(doubt=f"the cubature did not converge, and {sampled.doubt}")
    if sampled.doubt is not None:
        raise IntegrationError(
            f"log Z cannot be trusted: {sampled.doubt}. Z may be infinite, or the density is far from a "
            "mixture of ellipses: change variables to make it rounder, or pass its modes as modes="
        )
    return LogPartition(sampled.log_z, sampled.error)


def _checked_dim(dim: int) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise TypeError(f"dim must be an integer, not {dim!r}")
    if not 1 <= dim <= _LARGEST_DIM:
        raise ValueError(f"dim must be from 1 to {_LARGEST_DIM}, not {dim}")
    return operator.index(dim)


def _checked_modes(modes: ArrayLike | None, dim: int) -> NDArray[np.float64]:
    if modes is None:
        return np.empty((0, dim))
    points = np.atleast_2d(modes)
    if points.dtype.kind not in "fiu":
        raise TypeError(f"modes must hold real numbers, not {points.dtype}")
    if points.ndim != 2 or points.shape[1] != dim:
        raise ValueError(f"modes must have shape ({dim},) or (m, {dim}), not {np.shape(modes)}")
    if not np.isfinite(points).all():
        raise ValueError(f"modes must be finite, but holds {points[~np.isfinite(points)][0]}")
    return points.astype(np.float64)
