"""Entropy, cross-entropy and KL of classes and of binary outcomes, by a fused kernel on their logits."""

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.batches import is_float32, same_ndim
from gibbs._core import Argument, Signature, evaluate
from gibbs._model.parameter import TEMPERATURE
from gibbs._native.divergence import KL, LogitDivergence

_KERNELS = {
    (binary, first): LogitDivergence(binary, first) for binary in (False, True) for first in (False, True)
}
_SIGNATURES = {
    binary: Signature(*[Argument("f", row_axes=0 if binary else 1)] * 2, *[TEMPERATURE.argument] * 2)
    for binary in (False, True)
}


def logit_divergence(
    quantity: int, q: tuple[Values, ...], p: tuple[Values, ...], binary: bool, event_ndim: int = 0
) -> Array:
    """From the (logits, temperature) of each. It is float32 only if both logits are."""
    # The result has the type of the second argument.
    q_first = not is_float32(p[0])
    first, second = (q, p) if q_first else (p, q)
    kernel, signature = _KERNELS[binary, q_first], _SIGNATURES[binary]

    def run(a: Values, b: Values) -> Array:
        return evaluate(kernel, quantity, (a, b, first[1], second[1]), (), event_ndim, signature=signature)

    values = run(first[0], second[0])
    if not binary and np.isnan(values).any() and any(np.any(a[0] == np.inf) for a in (first, second)):
        return run(_certainties_as_masks(first[0]), _certainties_as_masks(second[0]))
    return values


def binary_kl(q: Array, p: Array) -> Array:
    first, second = same_ndim(q, p)
    return logit_divergence(KL, (first, 1.0), (second, 1.0), binary=True)


def _certainties_as_masks(logits: Values) -> Array:
    """A row's one logit of +inf masks its other classes."""
    certain = np.equal(logits, np.inf)
    rows = (certain.sum(axis=-1, keepdims=True) == 1) & ~np.isnan(logits)
    return np.where(rows, np.where(certain, np.float32(0), np.float32(-np.inf)), logits)
