"""The summaries of a Distribution: moments, mode, entropy, Fisher information and CRPS."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array
from gibbs._distribution.likelihood import Likelihood
from gibbs._model.family import Batch


def _summary(name: str, batch: Batch, *y: ArrayLike) -> Array:
    from gibbs._algorithms.laws import law_of

    # Infinite and undefined moments are answers, not accidents.
    with np.errstate(all="ignore"):
        return law_of(batch).summary(name, *y)


class Summaries(Likelihood):
    __slots__ = ()

    def _summary(self, name: str, **y: ArrayLike) -> Array:
        return self._apply(name, partial(_summary, name), **y)

    def mean(self) -> Array:
        """E[y], of shape batch + event. On a bounded support or under an asymmetric loss it is not f.

        It is infinite if one tail is too heavy for a mean, and NaN if both are.

        Examples
        --------
        >>> gibbs.Pinball(tau=0.25).given([0.0, 1.0], scale=3.0).mean()
        array([8., 9.])
        """
        return self._summary("mean")

    def var(self) -> Array:
        """The variance of each coordinate: infinite if a tail is too heavy for it, and NaN if the mean is.

        Examples
        --------
        >>> gibbs.StudentT().given(0.0, df=[4.0, 2.0, 1.0]).var()
        array([ 2., inf, nan])
        """
        return self._summary("var")

    def std(self) -> Array:
        """The standard deviation of each coordinate.

        Examples
        --------
        >>> round(float(gibbs.SquaredError().given(0.0, scale=np.sqrt(2)).std()), 12)
        1.0
        """
        return self._summary("std")

    def mode(self) -> Array:
        """The most probable outcome, or one of them if several tie.

        Classes are int64, or float64 with NaN if a row of logits is NaN or wholly masked.

        Examples
        --------
        >>> gibbs.CrossEntropy().given([[0.0, 2.0, 1.0], [3.0, 2.0, 1.0]]).mode()
        array([1, 0])
        """
        return self._summary("mode")

    def entropy(self) -> Array:
        """−E[log p] of each sample, in nats. For a density it may be negative.

        Examples
        --------
        >>> round(float(gibbs.CrossEntropy().given([0.0, -np.inf, 0.0]).entropy()), 6)
        0.693147
        """
        return self._summary("entropy")

    def fisher(self) -> Array:
        """The expected information about each element of f: the variance of ∂ log p / ∂f.

        It is right at a kink, where the second derivative is not, and infinite if a jump moves with f.

        Examples
        --------
        >>> gibbs.AbsoluteError().given([0.0, 1.0], scale=0.5).fisher()
        array([4., 4.])
        """
        return self._summary("fisher")

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score ∫ (cdf(x) − [y ≤ x])² dx, in y's units. Lower is better.

        Examples
        --------
        >>> gibbs.AbsoluteError().given(0.0).crps([0.0, 100.0])
        array([ 0.25, 99.25])
        """
        return self._summary("crps", y=y)
