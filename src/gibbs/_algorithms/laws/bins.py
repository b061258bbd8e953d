"""The numeric methods of an outcome that cuts divide: a mass is one evaluation, and a summary is a sum."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.composition.binning import Cuts
from gibbs._algorithms.laws.law import finish
from gibbs._algorithms.laws.scalar import ScalarLaw
from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import weighted
from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._base.batches import same_ndim
from gibbs._core import LOG_PROB
from gibbs._model.energy import Derivatives, Results
from gibbs._native.table import CDF, ICDF, ISF, LOG_MASS, LOG_SF, SF


class BinnedLaw(ScalarLaw):
    @cached_property
    def cuts(self) -> Cuts:
        return Cuts(self.args[2], int(self.family.support.limits[1]))

    def log_mass(self, low: Values, high: Values, wanted: Derivatives = ()) -> Results:
        """Of (low, high], for whole numbers or infinities."""
        assert self.family.bins
        (local, n_columns, _), (f, scale, _, *others) = self.family.bins, self.args
        _, columns = self.cuts.around(low, high, n_columns)
        f = np.broadcast_to(f, self.batch.loop_shape) if wanted else f
        return likelihood.evaluate(local, LOG_PROB, same_ndim(0.0, f, scale, *columns, *others), wanted)

    def undefined(self) -> Array:
        f, _, cuts, *others = map(np.isnan, self.args)
        return np.asarray(reduce(np.logical_or, [f, cuts.any(axis=-1), *others]))

    def _cumulative(self, operation: int, *points: object) -> Array:
        arguments = dispatch.signature_for(self.family.signature, operation).arguments
        own = (arguments[0], arguments[-1])[: len(points)]
        read = [np.asarray(argument.read(x), np.float64) for argument, x in zip(own, points, strict=True)]
        own_and_given = (*own, *self.family.signature.arguments[1:])
        shape = broadcast_shape(own_and_given, (*read, *self.args))
        own[0].check(x := read[0])
        if operation == LOG_MASS:
            dispatch.check_order(*read)
            values = self.log_mass(*np.floor(np.broadcast_arrays(*read)))
        elif operation in (ICDF, ISF):
            values = self._quantile(np.broadcast_to(x, shape), operation == ISF)
        else:
            values = self._log_tail(np.floor(x), operation in (SF, LOG_SF))
            values = np.exp(values) if operation in (CDF, SF) else values
        return finish(values + 0.0, shape, 0, self.batch.is_float32)

    def _log_tail(self, k: Values, upper: bool) -> Array:
        return np.minimum(self.log_mass(k, np.inf) if upper else self.log_mass(-np.inf, k), 0.0)

    def _quantile(self, q: Array, upper: bool) -> Array:
        too_small, enough = np.full(q.shape, -1.0), np.full(q.shape, float(self.cuts.count))
        for _ in range(self.cuts.count.bit_length()):
            middle = np.ceil((too_small + enough) / 2)
            tail = np.exp(self._log_tail(middle, upper))
            passed = (tail <= q) & (q > 0) if upper else (tail >= q) & (q < 1)
            too_small, enough = np.where(passed, too_small, middle), np.where(passed, middle, enough)
        return np.where(self.undefined() | np.isnan(q), np.nan, enough)

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        shape = size + self.batch.loop_shape
        return finish(
            self._quantile(generator.random(shape) + 2.0**-54, False), shape, 0, self.batch.is_float32
        )

    def _expect(self, g: Callable[..., Values], wanted: Derivatives = ()) -> Array:
        """E[g(y, log p, *its derivatives)]."""
        total = np.zeros(())
        for k in range(self.cuts.count + 1):
            found = self.log_mass(k - 1, k, wanted) if wanted else [self.log_mass(k - 1, k)]
            total = total + weighted(np.exp(found[0]), g(k, *found))
        return total

    def mean(self) -> Array:
        return self._expect(lambda k, _: k)

    def integrated_spread(self) -> tuple[Values, Values]:
        mean = self.mean()
        return 1.0, self._expect(lambda k, _: (k - mean) ** 2)

    def entropy(self) -> Array:
        return self._expect(lambda _, log_p: -log_p)

    def fisher(self) -> Array:
        return self._expect(lambda k, _, slope: slope**2, ((1,),))

    def mode(self) -> Array:
        mode, best = np.zeros(()), self.log_mass(-1, 0)
        for k in range(1, self.cuts.count + 1):
            log_p = self.log_mass(k - 1, k)
            mode, best = np.where(log_p > best, k, mode), np.maximum(log_p, best)
        return mode

    def crps(self, y: Array) -> Array:
        score = np.abs(y - np.clip(y, 0, self.cuts.count))
        for k in range(self.cuts.count):
            left, (below, above) = np.clip(y - k, 0, 1), (self._log_tail(k, side) for side in (False, True))
            score = score + left * np.exp(2 * below) + (1 - left) * np.exp(2 * above)
        return np.asarray(score)
