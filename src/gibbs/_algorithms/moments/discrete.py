"""The summaries of classes, binary outcomes and Poisson counts."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbs._algorithms.moments.law import Law
from gibbs._base.batches import in_pieces, is_float32
from gibbs._core import Argument, Signature, evaluate
from gibbs._families import CrossEntropy, Poisson
from gibbs._model.loss import BATCH_SCALE
from gibbs._native.divergence import ENTROPY, LogitDivergence

if TYPE_CHECKING:
    from gibbs._base.arrays import Array
    from gibbs._distribution.likelihood import Likelihood

_KERNELS = {
    (binary, first): LogitDivergence(binary, first) for binary in (False, True) for first in (False, True)
}
_SIGNATURES = {
    binary: Signature(*[Argument("f", row_axes=0 if binary else 1)] * 2, BATCH_SCALE, BATCH_SCALE)
    for binary in (False, True)
}
# Poisson entropy is summed below this rate, and above it has this series in 1 / rate.
_LARGE_RATE = 80.0
_ENTROPY_SERIES = (-33953 / 5040, -1375 / 1008, -863 / 2520, -9 / 80, -19 / 360, -1 / 24, -1 / 12, 0.0)


def from_logits(quantity: int, q: Likelihood, p: Likelihood) -> Any:
    """Entropy, cross-entropy or KL by the fused kernel: float32 only if both logits are."""
    binary = q.loss._outcome == "binary"
    # The result has the type of the second argument.
    q_first = not is_float32(p._args[0])
    first, second = (q._args, p._args) if q_first else (p._args, q._args)
    kernel, signature = _KERNELS[binary, q_first], _SIGNATURES[binary]

    def run(a: Any, b: Any) -> Any:
        return evaluate(kernel, quantity, (a, b, first[1], second[1]), (), q._event_ndim, signature=signature)

    values = run(first[0], second[0])
    if not binary and np.isnan(values).any() and any(np.any(a[0] == np.inf) for a in (first, second)):
        return run(_certainties_as_masks(first[0]), _certainties_as_masks(second[0]))
    return values


def _certainties_as_masks(logits: Any) -> Array:
    """A row's one logit of +inf masks its other classes."""
    certain = logits == np.inf
    rows = (certain.sum(axis=-1, keepdims=True) == 1) & ~np.isnan(logits)
    return np.where(rows, np.where(certain, np.float32(0), np.float32(-np.inf)), logits)


class ClassLaw(Law):
    def summary(self, name: str, *outcomes: Any) -> Any:
        if name == "entropy":
            return from_logits(ENTROPY, self.distribution, self.distribution)
        if name not in ("mode", "fisher"):
            raise TypeError(
                f"{name} has no meaning for a class, since labels have no order or size: "
                "use mode(), entropy() or log_prob()"
            )
        f, temperature = self.distribution._args
        BATCH_SCALE.check(temperature)
        if not np.ndim(f) or not np.shape(f)[-1]:
            raise ValueError(f"f needs a last axis of at least one element; got shape {np.shape(f)}")
        f = np.broadcast_to(f, self.loop_shape + np.shape(f)[-1:])
        labels = np.asarray(f.argmax(axis=-1), dtype=np.int64)
        if name == "fisher":
            # The second derivative does not depend on the label.
            rows = CrossEntropy().given(f, scale=temperature, event_ndim=self.event_ndim)
            return 0 - rows.log_prob_grad_hess(labels)[2]
        top = np.take_along_axis(f, labels[..., None], -1)[..., 0]
        undefined = ~(top > -np.inf) | np.isnan(temperature)[(..., *[None] * self.event_ndim)]
        return (np.where(undefined, np.nan, labels) if undefined.any() else labels)[()]


class BinaryLaw(Law):
    @cached_property
    def _chances(self) -> tuple[Array, Array]:
        """Of 0 and of 1."""
        logit = self.args[0] / self.args[1]
        return special.expit(-logit), special.expit(logit)

    def summary(self, name: str, *outcomes: Any) -> Any:
        if name == "entropy":
            return from_logits(ENTROPY, self.distribution, self.distribution)
        return super().summary(name, *outcomes)

    def mean(self) -> Array:
        return self._chances[1]

    def spread(self) -> tuple[Array | float, Array]:
        return 1.0, self._chances[0] * self._chances[1]

    def std(self) -> Array:
        root_odds = np.exp(-np.abs(self.args[0] / self.args[1]) / 2)
        return np.asarray(root_odds / (1 + root_odds**2))

    def mode(self) -> Array:
        return np.where(self.args[0] > 0, 1.0, 0.0)

    def fisher(self) -> Array:
        return np.asarray(self.var() / self.args[1] / self.args[1])

    def crps(self, y: Array) -> Array:
        inside = np.clip(y, 0, 1)
        no, yes = self._chances
        return np.asarray(inside * no**2 + (1 - inside) * yes**2 + np.abs(y - inside))


class PoissonLaw(Law):
    def mean(self) -> Array:
        return np.asarray(np.exp(self.args[0]))

    def spread(self) -> tuple[Array | float, Array]:
        return 1.0, self.mean()

    def std(self) -> Array:
        return np.asarray(np.exp(self.args[0] / 2))

    def mode(self) -> Array:
        return np.asarray(np.floor(self.mean()))

    def fisher(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        return in_pieces(_poisson_entropy, self.args[0])

    def crps(self, y: Array) -> Array:
        return in_pieces(_poisson_crps, y, self.args[0])


def _poisson_entropy(f: Array) -> Array:
    rate = np.exp(f)
    entropy = np.array((np.log(2 * np.pi) + 1 + f) / 2 + np.polyval(_ENTROPY_SERIES, 1 / rate))
    small = rate < _LARGE_RATE
    if small.any():
        f, rate = np.maximum(f[small], -1e4), rate[small]
        total = np.zeros(len(f))
        for count in range(int(rate.max() + 9 * np.sqrt(rate.max()) + 14)):
            surprise = rate - count * f + special.gammaln(count + 1)
            total += np.exp(-surprise) * surprise
        entropy[small] = total
    return entropy


def _poisson_crps(y: Array, f: Array) -> Array:
    rate, count, counts = np.exp(f), np.floor(y), Poisson().given(f)
    half_gini = rate * (special.i0e(2 * rate) + special.i1e(2 * rate))
    distance = (y - rate) * (2 * counts.cdf(count) - 1) + 2 * rate * np.exp(counts.log_prob(count))
    score = np.array(distance - half_gini)
    # These terms cancel at a tiny rate, where the integral needs only a few cells.
    tiny = np.broadcast_to(rate < 0.01, score.shape)
    if tiny.any():
        at, cells = np.broadcast_to(y, tiny.shape)[tiny, None], np.arange(8)
        above = special.pdtrc(cells, np.broadcast_to(rate, tiny.shape)[tiny, None])
        left = np.clip(at - cells, 0, 1)
        outside = np.abs(at - np.clip(at, 0, len(cells)))[:, 0]
        score[tiny] = (left * (1 - above) ** 2 + (1 - left) * above**2).sum(axis=1) + outside
    return np.where(np.isinf(y - rate), np.inf, score)
