"""A distribution's log-odds, or their inverse, on a grid of points and values of one parameter."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gibbs._algorithms.integration.problem import FIRST_SHAPE
from gibbs._algorithms.integration.series import is_analytic
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._model.family import Family
from gibbs._model.parameter import Link

from .integrals import Integrals
from .method import Columns
from .stated import stated_method
from .tables import single_values

# The proof that no feature lies between the parameter's nodes reaches to one of these log-odds.
DEPTHS = (32, 128, 700)
PROVEN_PIECES = 6
MOST_NEWTON_STEPS = 8
# In log-odds. The error after a step is about its square.
LAST_STEP = 1e-7


class Surface(NamedTuple):
    """``fixed`` has the arguments (y, f, scale, *shapes), with None for the one that varies.

    The outcome is taken to the line by the link of its support, and standardised if it can be.
    """

    family: Family
    fixed: tuple[float | None, ...]
    is_inverse: bool

    @property
    def which(self) -> int:
        return self.fixed.index(None)

    @property
    def link(self) -> Link:
        return Link(*self.family.support.limits)

    @property
    def is_stated(self) -> bool:
        return stated_method(self.family) is not None

    def on_grid(self, x: Array, parameter: Array) -> tuple[Array, Values]:
        """What patches.h asks for, in a row for each value of the parameter; and the log-odds' slope in it.

        x increases, and has one sign.
        """
        grid = np.broadcast_to(x, (len(parameter), len(x)))
        if self.is_inverse:
            log_odds, values = grid, np.arcsinh(self.link(self._quantiles(grid, parameter)))
            slopes = np.abs(np.gradient(x) / np.gradient(values, axis=1))
        else:
            log_odds = values = self._log_odds(np.asarray(self.link.inverse(grid)[0]), parameter)[0]
            slopes = np.ones(1)
        depth = next((depth for depth in DEPTHS if np.abs(log_odds).max() <= depth), None)
        if depth is None:
            return values * np.nan, slopes
        if not (self.is_stated or _is_smooth(self._replace(is_inverse=False), *parameter[[0, -1]], depth)):
            raise IntegrationError("the distribution may have a narrow feature in this argument")
        return values, slopes

    def columns(self, parameter: Array, repeats: int) -> Columns:
        varying = np.repeat(parameter, repeats)
        return tuple(varying if value is None else np.full_like(varying, value) for value in self.fixed[1:])

    def _log_odds(self, y: Array, parameter: Array) -> tuple[Array, Array]:
        """And the log of the integral of exp(−ℓ) F (1 − F), which is NaN by a formula."""
        if method := stated_method(self.family):
            below, above = method.log_tails(y.ravel(), self.columns(parameter, y.shape[1]))
            return (below - above).reshape(y.shape), y * np.nan
        # Short integrals between the points are quicker than two tails for each, and their sums are monotone.
        edges = np.pad(y, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        own = self.columns(parameter, y.shape[1] + 1)
        pieces = Integrals(self.family).log_integral(edges[:, :-1].ravel(), edges[:, 1:].ravel(), own)
        pieces = pieces.reshape(len(y), -1)
        below = np.logaddexp.accumulate(pieces, axis=1)[:, :-1]
        above = np.logaddexp.accumulate(pieces[:, ::-1], axis=1)[:, -2::-1]
        return below - above, below + above - np.logaddexp(below, above)

    def _quantiles(self, log_odds: Array, parameter: Array) -> Array:
        upper, tails = bool(log_odds[0, -1] > 0), 1 / (1 + np.exp(np.abs(log_odds)))
        if method := stated_method(self.family):
            own = self.columns(parameter, log_odds.shape[1])
            return method.quantile(tails.ravel(), upper, own).reshape(log_odds.shape)
        # Newton's method, from a line between the ends of each row.
        integrals, own = Integrals(self.family), self.columns(parameter, log_odds.shape[1])
        ends = integrals.quantile(tails[:, [0, -1]].ravel(), upper, self.columns(parameter, 2))
        first, last = np.arcsinh(self.link(ends)).reshape(-1, 2).T[:, :, None]
        t = first + (last - first) * (log_odds - log_odds[:, :1]) / np.ptp(log_odds)
        for _ in range(MOST_NEWTON_STEPS):
            y, stretch, _ = self.link.inverse(np.sinh(t))
            if not np.all(np.diff(y) > 0):
                break
            reached, log_size = self._log_odds(np.asarray(y), parameter)
            run = np.exp(log_size + integrals.energy(np.ravel(y), own).reshape(t.shape))
            t = t + (log_odds - reached) * run / (stretch * np.cosh(t))
            if np.abs(log_odds - reached).max() < LAST_STEP:
                return np.asarray(self.link.inverse(np.sinh(t))[0])
        return t * np.nan


def surface_of(family: Family, args: tuple[Values, ...], is_inverse: bool) -> Surface | None:
    """None unless the outcome has a density that can be bounded, and just one parameter varies."""
    first = FIRST_SHAPE if family.is_location_scale else 1
    varying = [i for i in range(first, len(args)) if np.size(args[i]) > 1]
    if len(varying) != 1 or family.support.is_discrete or family.regular or family.has_atom:
        return None
    if not (stated_method(family) or family.energy.formula):
        return None
    others = single_values([args[i] for i in range(first, len(args)) if i not in varying])
    if others is None or not all(map(math.isfinite, others)):
        return None
    fixed: list[float | None] = [*(0.0, 0.0, 1.0)[:first], *others]
    fixed.insert(varying[0], None)
    return Surface(family, tuple(fixed), is_inverse)


@lru_cache(256)
def _is_smooth(surface: Surface, low: float, high: float, depth: int) -> bool:
    cuts = np.linspace(low, high, PROVEN_PIECES + 1)
    log_z = Integrals(surface.family).log_integral(-np.inf, np.inf, surface.columns(cuts, 1))
    ranges = [(low, high) if x is None else (x, x) for x in surface.fixed]
    return is_analytic(surface.family, ranges, surface.which, cuts, np.minimum(log_z[:-1], log_z[1:]) - depth)
