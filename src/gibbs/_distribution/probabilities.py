"""Probabilities, quantiles and draws of a Distribution."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, Seed, read_rng
from gibbs._core import Argument
from gibbs._distribution.likelihood import Likelihood, batch_of
from gibbs._model.family import Batch
from gibbs._native import table

_LEVEL = Argument("level", 0, 1, "in [0, 1]")


class Probabilities(Likelihood):
    """The methods of a Distribution that rest on its cumulative distribution function."""

    __slots__ = ()

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of an outcome of at most ``y``, accurate relative to its size however small.

        Parameters
        ----------
        y
            Any real values, also for a discrete outcome. They broadcast against the batch.

        Examples
        --------
        >>> gibbs.Pinball(tau=0.9).given(3.0).cdf([3.0, 30.0]).round(4)
        array([0.9, 1. ])
        """
        return self._cumulative("cdf", table.CDF, y=y)

    def sf(self, y: ArrayLike) -> Array:
        """The probability of an outcome above ``y``: ``1 - cdf(y)``, without the loss of digits.

        Examples
        --------
        >>> print(f"{gibbs.SquaredError().given(0.0).sf(8.0):.4e}")
        5.6121e-30
        """
        return self._cumulative("sf", table.SF, y=y)

    def log_cdf(self, y: ArrayLike) -> Array:
        """The logarithm of `cdf`, which stays finite where that underflows.

        Examples
        --------
        >>> print(gibbs.AbsoluteError().given(0.0).log_cdf(-1000.0).round(3))
        -1000.693
        """
        return self._cumulative("log_cdf", table.LOG_CDF, y=y)

    def log_sf(self, y: ArrayLike) -> Array:
        """The logarithm of `sf`, which stays finite where that underflows.

        Examples
        --------
        >>> print(gibbs.SquaredError().given(0.0).log_sf(80.0).round(3))
        -6405.648
        """
        return self._cumulative("log_sf", table.LOG_SF, y=y)

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The log-probability of ``low < outcome <= high``, however narrow or remote that range is.

        This is the log-likelihood of a censored, rounded or binned observation.

        Parameters
        ----------
        low, high
            The limits, with ``low <= high``. Either may be infinite.

        Examples
        --------
        >>> print(gibbs.AbsoluteError().given(0.0).log_mass(1000.0, 1001.0).round(3))
        -1001.152
        """
        return self._cumulative("log_mass", table.LOG_MASS, low=low, high=high)

    def icdf(self, q: ArrayLike) -> Array:
        """The quantile: the least outcome ``y`` with ``cdf(y) >= q``.

        Parameters
        ----------
        q
            Probabilities. 0 and 1 give the ends of the support, or walls of infinite loss before them.

        Examples
        --------
        >>> gibbs.StudentT(df=1.0).given(10.0, scale=2.0).icdf([0.25, 0.5, 0.75])
        array([ 8., 10., 12.])
        """
        return self._cumulative("icdf", table.ICDF, q=q)

    def isf(self, q: ArrayLike) -> Array:
        """The least outcome ``y`` with ``sf(y) <= q``: ``icdf(1 - q)``, even for a tiny ``q``.

        Examples
        --------
        >>> print(gibbs.AbsoluteError().given(0.0).isf(1e-100).round(3))
        229.565
        """
        return self._cumulative("isf", table.ISF, q=q)

    def interval(self, level: ArrayLike) -> tuple[Array, Array]:
        """The prediction interval that leaves ``(1 - level) / 2`` of the probability on each side.

        Parameters
        ----------
        level
            In [0, 1]. For a discrete outcome the interval holds at least this much, ends included.

        Returns
        -------
        low, high

        Examples
        --------
        >>> low, high = gibbs.Huber().given([0.0, 10.0]).interval(0.9)
        >>> low.round(2), high.round(2)
        (array([-2.42,  7.58]), array([ 2.42, 12.42]))
        """
        return self._apply("interval", _interval, level=level)

    def sample(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> Array:
        """Draw outcomes.

        Parameters
        ----------
        size
            How many draws to take from each distribution of the batch.
        rng
            A seed or a `numpy.random.Generator`. The same seed gives the same draws on any number of threads.

        Returns
        -------
        ndarray
            Of shape ``size + batch_shape + event_shape``. Class labels are integers, unless some row of
            logits is NaN or all masked: then they are floats, and NaN for that row.

        Examples
        --------
        >>> gibbs.Huber().given([0.0, 10.0, 20.0]).sample(1000, rng=0).shape
        (1000, 3)
        """
        from gibbs._algorithms.laws import law_of

        return law_of(batch_of(self)).sample(_checked_size(size), read_rng(rng))

    def _cumulative(self, name: str, operation: int, **points: ArrayLike) -> Array:
        return self._apply(name, partial(_cumulative, name, operation), **points)


def _cumulative(name: str, operation: int, batch: Batch, *points: ArrayLike) -> Array:
    from gibbs._algorithms.laws import law_of

    if batch.event_ndim and batch.family.is_scalar and math.prod(batch.event_shape) == 1:
        batch = Batch(batch.family, batch.aligned())  # a single output has an order
    return law_of(batch).cumulative(name, operation, *points)


def _interval(batch: Batch, level: ArrayLike) -> tuple[Array, Array]:
    level = _LEVEL.read(level)
    _LEVEL.check(level)
    tail = (1 - np.asarray(level, np.float64)) / 2
    return _cumulative("interval", table.ICDF, batch, tail), _cumulative("interval", table.ISF, batch, tail)


def _checked_size(size: int | Iterable[int]) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, size if isinstance(size, Iterable) else (size,)))
    except TypeError:
        raise TypeError(f"size must be a whole number or a tuple of them; got {size!r}") from None
    if any(length < 0 for length in lengths):
        raise ValueError(f"size must not be negative; got {size!r}")
    return lengths
