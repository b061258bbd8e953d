"""The numeric methods of a class, whose probabilities are the softmax of f / scale."""

import math

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.laws.law import Law
from gibbs._algorithms.logits import logit_divergence
from gibbs._base.arrays import Array
from gibbs._core import ENERGY, LOG_PROB, evaluate
from gibbs._model.family import Batch
from gibbs._native.builtin import Softmax
from gibbs._native.divergence import ENTROPY

_LOGITS_AT_ONCE = 1 << 16


def with_own_logits(batch: Batch) -> Batch:
    """Classes whose arguments are their logits and temperature, whatever the family makes of f."""
    if not (formula := batch.family.formulas.class_logits):
        return batch
    logits = np.asarray(formula(*batch.aligned()), np.float32 if batch.is_float32 else np.float64)
    return batch._replace(args=(logits, 1.0))


class ClassLaw(Law):
    def summary(self, name: str, *outcomes: object) -> Array:
        batch = with_own_logits(self.batch)
        args, event_ndim = batch.args, batch.event_ndim
        if name == "entropy":
            return logit_divergence(ENTROPY, args, args, False, event_ndim)
        if name not in ("mode", "fisher"):
            raise TypeError(
                f"{name} has no meaning for a class, since labels have no order or size: "
                "use mode(), entropy() or log_prob()"
            )
        f, temperature = batch.aligned()
        if not np.ndim(f) or not np.shape(f)[-1]:
            raise ValueError(f"f needs a last axis of at least one element; got shape {np.shape(f)}")
        f = np.broadcast_to(f, self.batch.loop_shape + np.shape(f)[-1:])
        labels = np.asarray(f.argmax(axis=-1), dtype=np.int64)
        if name == "fisher" and self.formulas.class_logits:
            scaled = np.broadcast_to(self.batch.args[0], f.shape), self.batch.args[1]
            chances = np.exp(f - np.logaddexp.reduce(f, axis=-1, keepdims=True))
            return -likelihood.evaluate(self.family, LOG_PROB, (chances, *scaled), ((1, 1),), event_ndim)[1]
        if name == "fisher":
            # The second derivative does not depend on the label.
            signature = self.family.signature
            return evaluate(
                Softmax("labels"), ENERGY, (labels, f, args[1]), ((1, 1),), event_ndim, signature=signature
            )[1]
        top = np.take_along_axis(f, labels[..., None], -1)[..., 0]
        undefined = ~(top > -np.inf) | np.isnan(temperature)
        return (np.where(undefined, np.nan, labels) if undefined.any() else labels)[()]

    def sample(self, size: tuple[int, ...], generator: np.random.Generator) -> Array:
        """Labels, by bisection in each row's running sum of probabilities."""
        batch, (logits, temperature) = (
            self.batch.loop_shape,
            map(np.asarray, with_own_logits(self.batch).aligned()),
        )
        rows, classes = math.prod(batch), logits.shape[-1]
        uniform = generator.random((math.prod(size), rows))
        labels = np.empty(uniform.shape, np.int64)
        undefined = np.empty(rows, bool)
        logits, temperature = (
            np.broadcast_to(logits, (1, *batch, classes)),
            np.broadcast_to(temperature, (1, *batch)),
        )
        step = max(_LOGITS_AT_ONCE // classes, 1)
        for start in range(0, rows, step):
            window = slice(start, min(start + step, rows))
            index = np.unravel_index(np.arange(window.start, window.stop), (1, *batch))
            sums = _running_weights(logits[index].astype(np.float64), temperature[index])
            undefined[window] = np.isnan(sums[:, -1])
            labels[:, window] = _count_below(sums, (1 - uniform[:, window]) * sums[:, -1])
        drawn = np.where(undefined, np.nan, labels) if undefined.any() else labels
        return drawn.reshape(size + batch)[()]


def _running_weights(logits: Array, temperature: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        largest = logits.max(axis=1, keepdims=True)
        logits -= largest
        # A logit of +inf is certain, unless it has a rival. They are the only NaN that the shift makes.
        for row in np.flatnonzero(largest == np.inf):
            if np.count_nonzero(certain := np.isnan(logits[row])) == 1:
                logits[row, certain] = 0
        logits /= temperature[:, None]
        return np.cumsum(np.exp(logits, out=logits), axis=1, out=logits)


def _count_below(sums: Array, levels: Array) -> Array:
    """How many of row j's sums lie below ``levels[:, j]``. Levels are positive, so no masked class wins."""
    rows, remaining = sums.shape
    starts = np.arange(rows) * remaining
    found, flat = np.broadcast_to(starts, levels.shape).copy(), sums.ravel()
    while remaining > 1:
        half = remaining // 2
        found += half * (flat[found + (half - 1)] < levels)
        remaining -= half
    return found - starts
