"""Ordered classes with proportional odds."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.composition.binning import binned
from gibbs._base.arrays import Array, Values
from gibbs._base.storage import public
from gibbs._expr.special import softplus
from gibbs._families.base import DeclaredLoss, ScalarLoss
from gibbs._model.family import NO_CUT, Bins, Family
from gibbs._model.parameter import LOGIT, F, Parameter, Range

_F = F._replace(link=LOGIT)
_CUTS = Parameter(
    "cuts",
    Range(-NO_CUT / 10, NO_CUT / 10, "finite, and at most 1e299 in size"),
    learned=True,
    row_axes=1,
    ordered=True,
)


@public
class Ordinal(ScalarLoss):
    """Ordered classes 0 to ``len(cuts)``, with logit P(y ≤ k) = cuts[k] − f. It has no scale.

    `fit` and `gibbs.torch.NLLLoss` learn the cuts by default, and they take the place of an intercept.

    Parameters
    ----------
    cuts
        Finite and in increasing order along the last axis. Any other axes broadcast against f. A class
        between two equal cuts is impossible.

    Examples
    --------
    >>> np.exp(gibbs.Ordinal([-1.0, 1.0]).given(0.0).log_prob([0, 1, 2])).round(4)
    array([0.2689, 0.4621, 0.2689])
    """

    def __init__(self, cuts: ArrayLike) -> None:
        frozen = _CUTS.frozen(cuts)
        self._family, self._shape = _family(np.shape(frozen)[-1]), {"cuts": frozen}
        self._labels = self._family.labelled(self._labels, 0, {"cuts": cuts})

    @property
    def cuts(self) -> Values:
        """The loss's own ``cuts``."""
        return self._shape["cuts"]


class _Between(DeclaredLoss):
    """The chance that f plus logistic noise lies in (low, high], as three factors that do not cancel."""

    _parameters = (_F, Parameter("low"), Parameter("high"))

    @staticmethod
    def _energy(y: Array, f: Array, low: Array, high: Array) -> Array:
        gap = low - high
        width = np.where(gap < -1, np.log1p(-np.exp(gap)), np.log(-np.expm1(gap)))
        above = np.where(low > -NO_CUT, softplus(low - f), 0)
        below = np.where(high < NO_CUT, softplus(f - high), 0)
        return np.where(low < high, above + below - width, math.inf)

    @staticmethod
    def _log_z(f: Array, low: Array, high: Array) -> float:
        return 0.0


@lru_cache(64)
def _family(n_cuts: int) -> Family:
    return binned("Ordinal", n_cuts, (_F, _CUTS), Bins(_Between._declared()), is_convex=lambda cuts: True)
