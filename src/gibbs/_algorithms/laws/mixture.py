"""The numeric methods of a mixture, from those of its components."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.laws.law import Law, finish
from gibbs._algorithms.moments.mixtures import Mixtures
from gibbs._algorithms.quantiles.method import QUANTILES
from gibbs._algorithms.special import weighted
from gibbs._base.arrays import Array, broadcast_shape
from gibbs._base.lazy import special
from gibbs._core import Argument
from gibbs._model.family import Batch
from gibbs._native.table import CDF, ISF, LOG_MASS, LOG_SF, SF

_ROWS_AT_ONCE = 128
_Q = Argument("q", 0, 1, "in [0, 1]")


class MixtureLaw(Law):
    """Any distribution of a number is also one, with a single component."""

    def __init__(self, batch: Batch, law_of: Callable[[Batch], Law]) -> None:
        super().__init__(batch)
        self._law_of = law_of

    @cached_property
    def parts(self) -> tuple[Law, Array]:
        """The components, and the logs of their weights."""
        if (components := self.family.components) is None:
            return self._law_of(Batch(self.family, tuple(x[..., None] for x in self.args))), np.zeros(1)
        likelihood.log_partition(self.batch)  # checks the arguments' shapes
        (_, *args), logits = components.split(self.args, 0.0)
        logits = np.broadcast_to(logits, np.broadcast_shapes(np.shape(logits), self.args[0].shape[-1:]))
        logits = np.where(np.any(logits == np.inf, -1, keepdims=True), np.log(logits == np.inf), logits)
        ndim = max(map(np.ndim, (*args, logits)))
        padded = tuple(np.array(x, ndmin=ndim, copy=None) if np.ndim(x) else x for x in args)
        return self._law_of(Batch(components.family, padded)), logits - special.logsumexp(
            logits, -1, keepdims=True
        )

    def rows(self, shape: tuple[int, ...]) -> Mixtures:
        law, log_weights = self.parts

        def flat(values: Array, width: int) -> Array:
            return np.broadcast_to(values, (*shape, width)).reshape(-1, width)

        args = [
            flat(x, x.shape[-1]) if x.size != 1 or not i else x.reshape(()) for i, x in enumerate(law.args)
        ]
        return Mixtures(law.family, args, flat(log_weights, log_weights.shape[-1]))

    def undefined(self) -> Array:
        law, log_weights = self.parts
        return (np.isnan(log_weights) | (law.undefined() & (log_weights > -np.inf))).any(axis=-1)

    def by_rows(
        self, shape: tuple[int, ...], method: Callable[..., Array], *points: Array, step: int = _ROWS_AT_ONCE
    ) -> Array:
        """``method(rows, index, *points)`` for the samples that have no NaN, a few at a time."""
        rows, flat = self.rows(shape), [x.reshape(math.prod(shape), *x.shape[len(shape) :]) for x in points]
        is_defined = ~np.broadcast_to(self.undefined(), shape).ravel()
        for x in flat:
            is_defined &= ~np.isnan(x).all(axis=tuple(range(1, x.ndim)))
        pieces = [
            (index, method(rows, index, *(x[index] for x in flat))) for index in _pieces(is_defined, step)
        ]
        values = np.full((len(is_defined), *(pieces[0][1].shape[1:] if pieces else ())), np.nan)
        for index, piece in pieces:
            values[index] = piece
        return values.reshape(shape + values.shape[1:])

    def _met(
        self, arguments: list[Argument], points: tuple[object, ...]
    ) -> tuple[tuple[int, ...], list[Array]]:
        read = [np.asarray(argument.read(x), float) for argument, x in zip(arguments, points, strict=True)]
        for argument, x in zip(arguments, read, strict=True):
            argument.check(x)
        batch = self.batch
        shape = broadcast_shape(
            (*arguments, *self.family.signature.arguments[1:]), (*read, *batch.args), batch.event_ndim
        )
        return shape, [np.broadcast_to(x, shape) for x in read]

    def mean(self) -> Array:
        law, log_weights = self.parts
        return weighted(np.exp(log_weights), law.mean()).sum(axis=-1)

    def integrated_spread(self) -> tuple[float, Array]:
        (law, log_weights), mean = self.parts, self.mean()
        variance = weighted(np.exp(log_weights), law.var() + (law.mean() - mean[..., None]) ** 2).sum(axis=-1)
        return 1.0, np.where(np.isinf(mean), np.inf, variance)

    def summary(self, name: str, *outcomes: object) -> Array:
        shape, points = self._met([Argument("y")] * len(outcomes), outcomes)
        width = self.parts[1].shape[-1]
        if name == "mode":
            points = [np.broadcast_to(self.parts[0].summary("mode"), (*shape, width))]
        if name in ("mean", "var", "std"):
            values = np.where(self.undefined(), np.nan, getattr(self, name)())
        else:
            values = self.by_rows(shape, getattr(Mixtures, name), *points)
        if name == "fisher":
            values, shape = values.reshape(*shape, -1 if values.size else width), (*shape, width)
        return finish(
            values, shape, self.batch.event_ndim * (name in ("entropy", "crps")), self.batch.is_float32
        )

    def cumulative(self, name: str, operation: int, *points: object) -> Array:
        self.refuse_events(name)
        named = (
            [Argument("low"), Argument("high")]
            if operation == LOG_MASS
            else [_Q if operation in QUANTILES else Argument("y")]
        )
        shape, at = self._met(named, points)

        def answer(rows: Mixtures, index: Array, *at: Array) -> Array:
            if operation == LOG_MASS:
                return np.minimum(rows.mixed(rows.each(LOG_MASS, index, *at), index), 0)
            if operation in QUANTILES:
                return rows.quantile(at[0], index, operation == ISF)
            log_tail = rows.log_tail(at[0], index, operation in (SF, LOG_SF))
            return np.exp(log_tail) if operation in (CDF, SF) else log_tail

        with np.errstate(all="ignore"):
            return finish(self.by_rows(shape, answer, *at, step=1 << 13), shape, 0, self.batch.is_float32)

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        shape = size + self.batch.loop_shape
        with np.errstate(all="ignore"):
            (law, log_weights), undefined = self.parts, self.undefined()
        sums = np.cumsum(np.exp(log_weights), axis=-1)
        chosen = (sums < (1 - generator.random((*shape, 1))) * sums[..., -1:]).sum(axis=-1, keepdims=True)
        args = [
            np.take_along_axis(np.broadcast_to(x, (*shape, sums.shape[-1])), chosen, -1)[..., 0]
            if x.size != 1 or not i
            else x.reshape(())
            for i, x in enumerate(law.args)
        ]
        draws = self._law_of(Batch(law.family, tuple(args))).sample((), generator)
        return finish(np.where(undefined, np.nan, draws), shape, 0, self.batch.is_float32)


def _pieces(chosen: Array, step: int) -> Iterator[Array]:
    index = np.flatnonzero(chosen)
    return (index[start : start + step] for start in range(0, len(index), step))
