"""A scalar scipy.stats distribution, with the methods that the checks use."""

from __future__ import annotations

import numpy as np
from scipy import stats

from gibbs._algorithms.special import log_complement
from gibbs._base.arrays import Array
from gibbs._base.frames import Data
from gibbs._families.relations.variables import is_random_variable
from gibbs._model.censored import Censored, Observed, ends
from gibbs._model.support import Integers, Reals

_FAMILIES = stats.rv_continuous | stats.rv_discrete


class Peer:
    """From a frozen distribution, or from a random variable such as ``stats.Normal()``."""

    event_shape = ()

    def __init__(self, p: Data) -> None:
        p = p() if isinstance(p, _FAMILIES) and not p.shapes else p
        if is_variable := is_random_variable(p):
            is_discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(p).__mro__)
            self.name, self._log_sf, self._std = type(p).__name__, p.logccdf, p.standard_deviation
        elif isinstance(getattr(p, "dist", None), _FAMILIES):
            is_discrete = isinstance(p.dist, stats.rv_discrete)
            self.name, self._log_sf, self._std = f"scipy.stats.{p.dist.name}", p.logsf, p.std
        else:
            raise TypeError(
                "p must be a Distribution, such as loss.given(f, scale=s), or a scipy.stats distribution "
                f"with its parameters, which is scalar or multivariate_normal; got {type(p).__name__}"
            )
        self._p, self._log_prob = p, p.logpmf if is_discrete else p.logpdf
        low, high = (np.asarray(end, float) for end in p.support())
        limits = np.fmin.reduce(low, None, initial=np.inf), np.fmax.reduce(high, None, initial=-np.inf)
        if not limits[0] <= limits[1]:
            raise ValueError(f"p has parameters outside the domain of {self.name}")
        self.support = Integers(*np.floor(limits)) if is_discrete else Reals(*limits)
        # SciPy's discrete variables interpolate between their outcomes.
        self._floors = is_variable and is_discrete
        self.batch_shape: tuple[int, ...] = np.shape(self.log_cdf(np.zeros(())))

    def log_cdf(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return self._p.logcdf(np.floor(y) if self._floors else y)

    def log_sf(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return self._log_sf(np.floor(y) if self._floors else y)

    def cdf(self, grid: Array) -> Array:
        return self._p.cdf(grid)

    def log_prob(self, y: Observed) -> Array:
        low, high = ends(y)
        with np.errstate(all="ignore"):
            exact = np.where(self._floors & (high % 1 > 0), -np.inf, self._log_prob(high))
            if not isinstance(y, Censored):
                return exact
            below, above = self.log_cdf(high), self.log_sf(low)
            outer = np.minimum(below, above)
            inner = np.where(below < above, self.log_cdf(low), self.log_sf(high))
            return np.where(low == high, exact, outer + log_complement(np.fmin(inner - outer, 0)))

    def covariates(self) -> dict[str, Array]:
        """The mean, and the spread if it does not just follow the mean."""
        if not self.batch_shape:
            return {}
        with np.errstate(all="ignore"):
            mean = np.broadcast_to(self._p.mean(), self.batch_shape)
            std = np.broadcast_to(self._std(), self.batch_shape)
        named = {"prediction": mean if np.isfinite(mean).all() else self._p.median()}
        steps = np.diff(std.ravel()[np.argsort(mean, axis=None)])
        varies = (
            np.isfinite(std).all() and min(steps.max(initial=0), -steps.min(initial=0)) > 1e-9 * std.max()
        )
        return named | ({"scale": std} if varies or np.ptp(named["prediction"]) == 0 else {})
